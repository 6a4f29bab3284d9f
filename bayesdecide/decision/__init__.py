"""From a predictive and a policy to the Bayes action."""
