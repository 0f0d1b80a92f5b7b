"""Unknown constraints: which of many candidate costs an expert pays to avoid."""
