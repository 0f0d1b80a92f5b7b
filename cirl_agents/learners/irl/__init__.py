"""Learning a reward from samples alone (Algorithm 1), where there is no model."""
