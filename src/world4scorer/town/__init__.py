"""The built-in town: seeded SUMO streets and traffic, written as a data set in the NAVSIM layout."""
