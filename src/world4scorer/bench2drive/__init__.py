"""The Bench2Drive benchmark: its CARLA agent, and its result files."""
