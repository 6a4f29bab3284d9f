"""The flexible model: the additive scorecard plus a Gaussian process for interactions."""
