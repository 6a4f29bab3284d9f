"""Time to default, for loans that were watched for a limited time. Copy this file and edit it.

It takes the columns ``score`` (a credit score), ``debt_ratio``, ``follow_up`` (the months for
which the loan was watched) and ``months``, the target: the time to default, or ``follow_up``
itself if there was no default by then.

    fit = bayesdecide.fit(loans, target="months", model=build, seed=1)
    fit.predict(applicants.assign(follow_up=36))

A new loan sets ``follow_up`` to its term, so an outcome equal to the term is a loan repaid in full.
For a past loan that defaulted, it is how long the loan would have been watched: the limit has to
be known apart from the outcome.
"""

import numpy as np
import pymc as pm
import xarray as xr


def build(data: xr.Dataset) -> pm.Model:
    """Model ``months`` as a Weibull time, censored at ``follow_up``."""
    features = ["score", "debt_ratio"]
    values = np.column_stack([data[name].values for name in features]).astype(float)
    typical_follow_up = float(data["follow_up"].mean())

    with pm.Model(coords={"obs": data["obs"].values, "feature": features}) as model:
        x = pm.Data("x", values, dims=("obs", "feature"))
        follow_up = pm.Data("follow_up", data["follow_up"].values.astype(float), dims="obs")

        intercept = pm.Normal("intercept", np.log(typical_follow_up) + 1, 1.5)
        slopes = pm.Normal("slopes", 0, 1, dims="feature")
        shape = pm.LogNormal("shape", 0, 0.5)  # above 1, the hazard rises as a loan ages

        scale = pm.math.exp(intercept + ((x - values.mean(0)) / values.std(0)) @ slopes)
        pm.Censored(
            "months",
            pm.Weibull.dist(alpha=shape, beta=scale),
            lower=None,
            upper=follow_up,
            observed=data["months"].values,
            dims="obs",
        )
    return model
