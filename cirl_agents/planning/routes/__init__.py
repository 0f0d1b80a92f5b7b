"""Planning for all the destinations of a network at once, under `Entropy`."""
