"""Several coins from one mint: partial pooling. Copy this file and edit it.

Each coin's log odds of heads scatter around the mint's. A coin with few tosses borrows from the
others, and one with many speaks for itself. The data decide how alike the coins are.

    idata = bayesdecide.sample(build(heads, tosses), seed=1)
"""

import pandas as pd
import pymc as pm


def build(heads: pd.Series, tosses: pd.Series) -> pm.Model:
    """Model counts that are indexed by coin. The posterior variable ``p`` is over ``coin``."""
    with pm.Model(coords={"coin": heads.index}) as model:
        mint = pm.Normal("mint", 0, 1.5)
        spread = pm.HalfNormal("spread", 1)
        # Standard normals times the spread sample well even when the coins are nearly alike.
        quirk = pm.Normal("quirk", dims="coin")
        p = pm.Deterministic("p", pm.math.sigmoid(mint + spread * quirk), dims="coin")
        pm.Binomial("heads", tosses.loc[heads.index].to_numpy(), p, observed=heads, dims="coin")
    return model
