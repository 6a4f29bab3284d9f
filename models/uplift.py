"""Who buys because of a mailing. Copy this file and edit it.

It takes the columns ``mailed`` (0 or 1), ``recency`` (months since the last purchase), ``spend``
(last year's, 0 or more) and ``bought`` (0 or 1, or False and True), which is the target.

    fit = bayesdecide.fit(customers, target="bought", model=build, seed=1)
    fit.decide(new, loss, do={"mail": {"mailed": 1}, "none": {"mailed": 0}})

The mailing's effect varies with the customer, and may be negative. It is the effect of mailing
only if those who were mailed were chosen at random, or by ``recency`` and ``spend`` alone.
"""

import numpy as np
import pymc as pm
import xarray as xr


def build(data: xr.Dataset) -> pm.Model:
    """Model the chance that ``bought`` is 1, with and without the mailing."""
    months, log_spend = data["recency"].values, np.log1p(data["spend"].values)

    with pm.Model(coords={"obs": data["obs"].values, "trait": ["recency", "spend"]}) as model:
        mailed = pm.Data("mailed", data["mailed"].values, dims="obs")
        recency = pm.Data("recency", data["recency"].values, dims="obs")
        spend = pm.Data("spend", data["spend"].values, dims="obs")
        traits = pm.math.stack(
            [
                (recency - months.mean()) / months.std(),
                (pm.math.log(1 + spend) - log_spend.mean()) / log_spend.std(),
            ],
            axis=1,
        )

        intercept = pm.Normal("intercept", 0, 2.5)
        slopes = pm.Normal("slopes", 0, 1, dims="trait")
        lift = pm.Normal("lift", 0, 1)
        lift_slopes = pm.Normal("lift_slopes", 0, 0.5, dims="trait")

        log_odds = intercept + traits @ slopes + mailed * (lift + traits @ lift_slopes)
        pm.Bernoulli("bought", logit_p=log_odds, observed=data["bought"].values, dims="obs")
    return model
