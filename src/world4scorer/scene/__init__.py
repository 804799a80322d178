"""What a scene is: a map, a log, one moment of that log, and the store that holds them."""
