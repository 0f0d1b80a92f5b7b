"""From a fit to a decision: what a change would do, and what to observe next."""
