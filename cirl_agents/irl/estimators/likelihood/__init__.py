"""The likelihood estimator: the model of the choices, its maximum, and its error bars."""
