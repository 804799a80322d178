"""The built-in town: seeded SUMO streets and traffic, written as a data set in the NAVSIM layout."""

# It rises whenever the same seed gives other data or other routes, since scores on different versions do not compare.
# In version 1 the data showed yellow lights as green, and most left turns of the closed loop met no hazard.
TOWN_VERSION = 2
