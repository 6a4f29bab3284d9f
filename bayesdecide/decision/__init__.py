"""From a predictive and a policy to the Bayes action.

A `Policy` holds the loss and the actions. `pairing.price` matches it with a predictive and returns
a `Pricing`, which computes each action's *risk*, its expected loss. Actions are either *listed*, or
an *amount*: a continuous action, found by numerical minimisation.
"""
