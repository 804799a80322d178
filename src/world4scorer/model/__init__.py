"""The paper's network, in torch, and the smaller encoders that presets may give it."""
