"""The linear system I − γP_π of a policy: values from one side, visits from the other."""
