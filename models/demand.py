"""Units sold at a price. Copy this file and edit it.

It takes the columns ``price``, which is positive, and ``sold``, the count that is the target.

    fit = bayesdecide.fit(sales, target="sold", model=build, seed=1)
    fit.decide(days, lambda y, price: -(price - 20) * y, bounds=(20, 80), do="price")

Demand has a constant elasticity: a price 1% higher changes it by ``elasticity`` percent. That is
the effect of setting a price only if past prices did not follow demand, as in an experiment.
"""

import numpy as np
import pymc as pm
import xarray as xr


def build(data: xr.Dataset) -> pm.Model:
    """Model ``sold`` as counts that scatter more widely than Poisson's."""
    typical_price = float(np.median(data["price"]))
    typical_sales = float(data["sold"].mean())

    with pm.Model(coords={"obs": data["obs"].values}) as model:
        price = pm.Data("price", data["price"].values, dims="obs")

        level = pm.Normal("level", np.log(typical_sales), 1)
        elasticity = pm.Normal("elasticity", -1, 2)
        dispersion = pm.LogNormal("dispersion", 2, 1.5)

        demand = pm.math.exp(level + elasticity * pm.math.log(price / typical_price))
        pm.NegativeBinomial(
            "sold", mu=demand, alpha=dispersion, observed=data["sold"].values, dims="obs"
        )
    return model
