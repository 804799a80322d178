"""The driver that the town and CARLA share: a planner, a route, and a controller."""
