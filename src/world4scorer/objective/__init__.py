"""The paper's objective: its batches, its augmentation and its four weighted losses. A recipe extends it."""
