"""A credit model on income and savings, with an effect for each region. Copy this file and edit it.

    fit = bayesdecide.fit(loans, target="status", model=build, seed=1)
    bayesdecide fit loans.csv --target status --model credit.py -o fit.nc

Three habits let the fitted model score new applicants:

1. Each column enters through a ``pm.Data`` of the same name, and is transformed after that.
2. Means and scales come from ``data``, so that they stay those of training.
3. A category is only ever an index into a random variable. A region that training never showed
   then gets an effect drawn from the prior.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr


def build(data: xr.Dataset) -> pm.Model:
    """Model the chance that ``status`` is "bad"."""
    codes, regions = pd.factorize(data["region"].values, sort=True)
    typical_income = float(np.median(data["income"]))

    with pm.Model(coords={"obs": data["obs"].values, "regions": regions}) as model:
        income = pm.Data("income", data["income"].values, dims="obs")
        savings = pm.Data("savings", data["savings"].values, dims="obs")
        region = pm.Data("region", codes, dims="obs")

        intercept = pm.Normal("intercept", 0, 2.5)
        income_effect = pm.Normal("income_effect", 0, 2)
        savings_effect = pm.Normal("savings_effect", 0, 2)
        region_spread = pm.HalfNormal("region_spread", 0.5)
        region_z = pm.Normal("region_z", dims="regions")
        region_effect = pm.Deterministic("region_effect", region_spread * region_z, dims="regions")

        log_odds = (
            intercept
            + income_effect * pm.math.log(0.1 + income / typical_income)
            + savings_effect * pm.math.log(1 + savings / typical_income)
            + region_effect[region]
        )
        pm.Bernoulli(
            "status", logit_p=log_odds, observed=data["status"].values == "bad", dims="obs"
        )
    return model
