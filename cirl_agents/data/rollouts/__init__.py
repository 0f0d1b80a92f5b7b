"""Drawing episodes, from an environment or straight from a model."""
