"""`w4s doctor`: whether this machine scores exactly, and what it can train, with no data set or download."""
