"""A scene's four camera views: read from their files, or drawn from its map, boxes and lights."""
