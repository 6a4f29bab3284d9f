"""Seeded models of many shapes, whose predictions on new rows must be PyMC's own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesdecide.core.tables import as_table
from tests.families.user.helpers import evaluated, fitted, wrapped

SHOPS = list("abc")


def simulated(rng, rows, spread):
    return pd.DataFrame(
        {
            "x": rng.normal(2, spread, rows),
            "k": rng.integers(-3 * spread, 3 * spread, rows),
            "flag": rng.random(rows) < 0.5,
            "shop": rng.permutation(np.resize(SHOPS, rows)),
        }
    )


def assigned(x, k):
    columns = pt.set_subtensor(pt.zeros((x.shape[0], 2))[:, 0], x)
    return pt.inc_subtensor(columns[:, 1], k) @ pm.Normal("c", 0, 0.2, shape=2)


CURVES = [
    lambda x, k: pm.Normal("c", 0, 0.3) * x,
    lambda x, k: pt.stack([x, k, x * k], axis=1) @ pm.Normal("c", 0, 0.1, shape=3),
    lambda x, k: pm.Normal("c", 0, 0.2, shape=2) @ pt.stack([pt.tanh(x), k > 0]),
    lambda x, k: (pt.maximum(x[:, None] - [1, 2, 3], 0) * pm.Normal("c", 0, 0.2, shape=3)).sum(1),
    lambda x, k: pt.switch(x > pm.Normal("knot", 2), pm.Normal("c"), k / 7),
    lambda x, k: pm.Normal("c", shape=4)[pt.searchsorted(np.array([1.0, 2, 3]), x)],
    lambda x, k: pt.dot(x.reshape((-1, 1)), pm.Normal("c", 0, 0.3, shape=1)) + pt.softplus(k) / 9,
    lambda x, k: pt.cumsum(pm.HalfNormal("c", 0.3, shape=3))[k % 3] + pt.clip(x, 0, 3) / 3,
    assigned,
]


def correlated(g, x):
    factor, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.3))
    effects = pt.dot(factor, pm.Normal("z", dims=("term", "name"))).T
    return effects[g, 0] + effects[g, 1] * x


GROUPS = [
    lambda g, x: pm.Normal("e", 0, pm.HalfNormal("sd", 0.5), dims="name")[g],
    lambda g, x: (pm.HalfNormal("sd", 0.5) * pm.Normal("e", dims="name"))[g] * x / 3,
    lambda g, x: pt.concatenate([[0], pm.Normal("e", shape=2)])[g],
    lambda g, x: pm.ZeroSumNormal("e", 0.5, dims="name")[g],
    lambda g, x: (pm.Normal("e", 0, 0.2, dims=("term", "name"))[:, g] * pt.stack([x, x**2])).sum(0),
    correlated,
]


def ordered():
    return pm.Normal("cuts", [-2, 2], 0.3)


LIKELIHOODS = [
    (2, lambda eta: (pm.Bernoulli, {"logit_p": eta})),
    (2, lambda eta: (pm.Bernoulli, {"p": pm.math.invprobit(eta)})),
    (2, lambda eta: (pm.Binomial, {"n": 1, "p": 1 - pt.exp(-pt.exp(eta / 3))})),
    (3, lambda eta: (pm.Categorical, {"logit_p": eta[:, None] * pm.Normal("w", shape=3)})),
    (3, lambda eta: (pm.OrderedLogistic, {"eta": eta, "cutpoints": ordered()})),
    (3, lambda eta: (pm.OrderedProbit, {"eta": eta, "cutpoints": ordered()})),
    (5, lambda eta: (pm.Normal, {"mu": eta, "sigma": pt.softplus(eta) + 0.5})),
    (5, lambda eta: (pm.Poisson, {"mu": pt.exp(eta)})),
    (5, lambda eta: (pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": pm.Gamma("k_", 5, 1)})),
    (5, lambda eta: (pm.StudentT, {"nu": 4, "mu": eta, "sigma": pm.HalfNormal("s")})),
    (
        5,
        lambda eta: (
            pm.ZeroInflatedBinomial,
            {"psi": pm.Beta("s", 3, 3), "n": 6, "p": pt.sigmoid(eta)},
        ),
    ),
]


@pytest.mark.parametrize("seed", range(22))
@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_new_rows_get_what_pymc_gives_them(seed):
    rng = np.random.default_rng(seed)
    levels, likelihood = LIKELIHOODS[seed % len(LIKELIHOODS)]
    curve, groups = CURVES[seed % len(CURVES)], GROUPS[rng.integers(len(GROUPS))]
    dims, centred, name = rng.choice(["obs", None]), rng.random() < 0.5, rng.choice(["", "own"])
    table = simulated(rng, 30, 1).assign(y=np.arange(30) % levels)
    new = simulated(rng, 9, 2).assign(y=np.arange(9) % levels)

    def build(data, like=None):
        like, x = data if like is None else like, data["x"].values
        if centred:
            x = 2 + (x - like["x"].values.mean()) / like["x"].values.std()
        coords = {"name": SHOPS, "term": [0, 1]} | ({"obs": data["obs"].values} if dims else {})
        with pm.Model(str(name), coords=coords) as model:
            x, k = pm.Data("x", x, dims=dims), pm.Data("k", data["k"].values, dims=dims)
            shop = pm.Data("shop", pd.Index(SHOPS).get_indexer(data["shop"].values), dims=dims)
            flag = pm.Data("flag", data["flag"].values, dims=dims)
            eta = pm.Normal("a") * ~flag + curve(x, k) + groups(shop, x)
            kind, parameters = likelihood(pm.Deterministic("eta", eta, dims=dims))
            kind("y", **parameters, observed=data["y"].values, dims=dims)
        return model

    fit = fitted(table, "y", build, draws=4)
    other = build(as_table(new), as_table(table))
    y, rows = new["y"].to_numpy(), slice(0, 9)
    (expected,) = evaluated(other, fit, other["y"], [y])
    predictive = fit.scores(new.drop(columns="y"))
    # PyMC's logarithm of a difference or of a complement loses its digits far in a tail.
    assert_allclose(np.exp(predictive.log_density(rows, y)), np.exp(expected.T), 1e-6, 1e-14)
    if fit.states:
        assert_allclose(
            predictive.probabilities(rows)[range(9), y], np.exp(expected.T), 1e-6, 1e-14
        )


@pytest.mark.parametrize(
    ("likelihood", "exact"),
    [
        (0, lambda eta: special.log_expit([-eta, eta])),
        (1, lambda eta: stats.norm.logcdf([-eta, eta])),
        (
            4,
            lambda eta: [
                special.log_expit(-2 - eta),
                special.log_expit(2 - eta) + special.log_expit(eta + 2) + np.log1p(-np.exp(-4)),
                special.log_expit(eta - 2),
            ],
        ),
        (3, lambda eta: special.log_softmax([0 * eta, eta, 2 * eta], axis=0)),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_logs_stay_exact_at_extreme_logits(likelihood, exact):
    with pm.Model() as model:
        eta = pm.Normal("b") * pm.Data("x", np.arange(6.0))
        levels, own = LIKELIHOODS[likelihood]
        kind, parameters = {
            3: (pm.Categorical, {"logit_p": eta[:, None] * np.arange(3)}),
            4: (pm.OrderedLogistic, {"eta": eta, "cutpoints": np.array([-2.0, 2])}),
        }.get(likelihood) or own(eta)
        kind("y", **parameters, observed=np.arange(6) % levels)
    fit, x = wrapped(model), np.array([-900, -50, 1, 50, 900])
    found = fit.scores(pd.DataFrame({"x": x})).log_probabilities(slice(0, 5))
    expected = exact(x[:, None] * fit.posterior["b"].values)
    assert_allclose(found, np.swapaxes(expected, 0, 1), rtol=1e-6, atol=1e-12)
