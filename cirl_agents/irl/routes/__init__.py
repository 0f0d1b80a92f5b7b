"""Trips on a network as tasks, and the flows of a plan for them."""
