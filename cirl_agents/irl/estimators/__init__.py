"""Ways from demonstrations to weights, behind one protocol."""
