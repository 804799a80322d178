"""Manipulation: an outcome score inside the LeWM planner, on OGBench-Cube. See docs/cube.md."""
