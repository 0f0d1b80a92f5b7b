"""Gridworlds: the map format, the dynamics, the bundled maps and the random family."""
