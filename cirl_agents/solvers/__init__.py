"""The saddle point of equation 124, and the methods that solve it."""
