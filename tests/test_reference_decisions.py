"""Well-known decision analyses, each from its model to its published or exact answer."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd


def waste(y, stock, short=4):
    return short * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)


def evenly(distribution, count=200_000, seed=0):
    """Return shuffled quantiles, which have far less Monte Carlo error than draws."""
    return np.random.default_rng(seed).permutation(
        distribution.ppf((np.arange(count) + 0.5) / count)
    )


def test_the_newsvendor():
    with pm.Model() as model:
        pm.Poisson("sold", pm.Gamma("rate", 1e8, 1e6), observed=[97, 103])
    rate = evenly(stats.gamma(1e8 + 200, scale=1 / (1e6 + 2)), 4000).reshape(4, -1)
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"rate": (("chain", "draw"), rate)})})

    fit, day = bd.Fit.from_pymc(model, idata), pd.DataFrame(index=["monday"])
    listed = fit.decide(day, waste, actions=range(200))
    amount = fit.decide(day, waste, bounds=(0, 200))

    assert listed.decision.item() == amount.decision.item() == 108
    assert [listed.risk.min().item(), amount.risk.item()] == pytest.approx([14.18883] * 2, abs=1e-3)


def test_two_products_that_share_a_shelf():
    demand = {"a": evenly(stats.norm(100, 20)), "b": evenly(stats.norm(60, 30), seed=1)}

    best = bd.minimize(
        lambda demand, a, b: waste(demand["a"], a, 4) + waste(demand["b"], b, 9),
        demand,
        bounds={"a": (0, 200), "b": (0, 200)},
        constraints=[lambda a, b: 180 - a - b],
    )

    assert best.decision.values == pytest.approx([99.88, 80.12], abs=0.01)
    assert best.risk.item() == pytest.approx(105.229, abs=1e-3)


@pytest.mark.parametrize(("overbid", "exact"), [(30_000, 14_355), (150_000, 11_178)])
def test_the_price_is_right(overbid, exact):
    """Davidson-Pilon, Bayesian Methods for Hackers, chapter 5."""
    price = evenly(stats.norm(19899.33, 3712.06))

    def loss(price, bid):
        return np.where(bid > price, overbid, np.where(price - bid <= 250, -2 * price, price - bid))

    bid = bd.estimate(price, loss, bounds=(5000, 40_000))

    assert bid.item() == pytest.approx(exact, rel=2e-3)


def test_the_bioassay():
    """Gelman et al., Bayesian Data Analysis, section 3.7."""
    trial = pd.DataFrame({"dose": [-0.86, -0.3, -0.05, 0.73], "deaths": [0, 1, 3, 5]})

    def build(data):
        with pm.Model() as model:
            logit = pm.Flat("a") + pm.Flat("b") * pm.Data("dose", data["dose"].values)
            pm.Binomial("deaths", 5, logit_p=logit, observed=data["deaths"].values)
        return model

    fit = bd.fit(trial, "deaths", model=build, draws=10_000, seed=1)
    a, b = fit.idata.posterior["a"], fit.idata.posterior["b"]
    half = [bd.estimate(-a / b, "pinball", quantile=q).item() for q in (0.025, 0.5, 0.975)]
    dose = fit.decide(trial[:1], lambda y, dose: (y - 2.5) ** 2, bounds=(-0.8, 0.7), do="dose")

    assert [a.mean().item(), b.mean().item()] == pytest.approx([1.315, 11.64], rel=0.03)
    assert half == pytest.approx([-0.276, -0.112, 0.103], abs=0.01)
    # A binomial's mean squared distance from its middle is 1.25 + 20 (p - 1/2)^2.
    doses = xr.DataArray(np.linspace(-0.2, 0, 201), dims="dose")
    risks = (1.25 + 20 * (1 / (1 + np.exp(-a - b * doses)) - 0.5) ** 2).mean(("chain", "draw"))
    assert dose.decision.item() == pytest.approx(doses[risks.argmin("dose")].item(), abs=1e-3)
    assert dose.risk.item() == pytest.approx(risks.min().item(), rel=1e-4)
