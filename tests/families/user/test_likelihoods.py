"""Every likelihood against PyMC's own density and draws, on rows that training did not hold."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesdecide.inference.graphs import NUMPY_MODE
from tests.families.user.helpers import evaluated, wrapped

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.distributions.mixture.MixtureTransformWarning",
    "ignore::bayesdecide.UnfamiliarWarning",
)


def log_normal(mu, sigma, size):
    return pm.math.exp(pm.Normal.dist(mu, sigma, size=size))


def laplace_logp(value, mu, b):
    return -abs(value - mu) / b - pt.log(2 * b)


def laplace_random(mu, b, rng=None, size=None):
    return rng.laplace(mu, b, size)


def weights():
    return pm.Dirichlet("w", [5, 5, 5])


# Each takes a positive mean that varies by row, a positive scalar, and a column of whole numbers.
LIKELIHOODS = {
    "normal": lambda m, s, n: (pm.Normal, m, s),
    "lognormal": lambda m, s, n: (pm.LogNormal, pt.log(m), s / 3),
    "student": lambda m, s, n: (pm.StudentT, 4 + s, {"mu": m, "sigma": s}),
    "gamma": lambda m, s, n: (pm.Gamma, {"mu": m, "sigma": s * m / 2}),
    "beta": lambda m, s, n: (pm.Beta, 1 + m, 1 + s),
    "weibull": lambda m, s, n: (pm.Weibull, 1 + s, m),
    "exponential": lambda m, s, n: (pm.Exponential, 1 / m),
    "uniform": lambda m, s, n: (pm.Uniform, -m, m + 2),
    "skew": lambda m, s, n: (pm.SkewNormal, {"mu": m, "sigma": s, "alpha": 2}),
    "poisson": lambda m, s, n: (pm.Poisson, m * n),
    "negative binomial": lambda m, s, n: (pm.NegativeBinomial, m, 1 + s),
    "binomial": lambda m, s, n: (pm.Binomial, n, m / (1 + m)),
    "beta binomial": lambda m, s, n: (pm.BetaBinomial, {"n": n, "alpha": m, "beta": s}),
    "geometric": lambda m, s, n: (pm.Geometric, m / (1 + m)),
    "zero-inflated": lambda m, s, n: (pm.ZeroInflatedPoisson, s / (1 + s), m),
    "zero-inflated trials": lambda m, s, n: (pm.ZeroInflatedBinomial, m / (1 + m), n, 0.4),
    "hurdle gamma": lambda m, s, n: (pm.HurdleGamma, m / (1 + m), 2 + s, 1 / m),
    "hurdle poisson": lambda m, s, n: (pm.HurdlePoisson, s / (1 + s), m),
    "truncated normal": lambda m, s, n: (pm.Truncated, pm.Normal.dist(m, s), 0, n),
    "truncated gamma": lambda m, s, n: (pm.Truncated, pm.Gamma.dist(2, 1 / m), 0.5, n),
    "truncated weibull": lambda m, s, n: (pm.Truncated, pm.Weibull.dist(1 + s, m), None, n),
    "censored": lambda m, s, n: (pm.Censored, pm.Weibull.dist(1 + s, 9 * m), None, n),
    "tobit": lambda m, s, n: (pm.Censored, pm.Normal.dist(m - 1, s), 0, None),
    "censored counts": lambda m, s, n: (pm.Censored, pm.Poisson.dist(9 * m), None, n),
    "mixture": lambda m, s, n: (pm.NormalMixture, weights(), m[:, None] + np.arange(3), s),
    "unlike mixture": lambda m, s, n: (
        pm.Mixture,
        weights(),
        [pm.Normal.dist(m, s), pm.Gamma.dist(2, s), pm.Laplace.dist(n, 1)],
    ),
    "custom graph": lambda m, s, n: (pm.CustomDist, pt.log(m), s / 3, {"dist": log_normal}),
    "censored custom graph": lambda m, s, n: (
        pm.Censored,
        pm.CustomDist.dist(pt.log(m), s / 3, dist=log_normal),
        0.75,
        None,
    ),
    "custom with a vector": lambda m, s, n: (
        pm.CustomDist,
        m,
        pm.LogNormal("v", 0, 0.2, shape=2),
        {"dist": lambda m, v, size: pm.Normal.dist(m * v[0], v[1], size=size)},
    ),
    "far tail": lambda m, s, n: (pm.Truncated, pm.Poisson.dist(m / 1000), 1, None),
    "narrow window": lambda m, s, n: (pm.Truncated, pm.Gamma.dist(2 + s, 1 / m), 0.99, 1.01),
    "custom density": lambda m, s, n: (
        pm.CustomDist,
        m,
        s,
        {"logp": laplace_logp, "random": laplace_random},
    ),
}


def model_of(name, table):
    with pm.Model() as model:
        x, n = pm.Data("x", table["x"].to_numpy()), pm.Data("n", table["n"].to_numpy())
        mean = pt.exp(pm.Normal("a", 0, 0.2) + pm.Normal("b", 0, 0.3) * x)
        kind, *arguments = LIKELIHOODS[name](mean, pm.LogNormal("s", 0, 0.2), n)
        options = arguments.pop() if isinstance(arguments[-1], dict) else {}
        kind("y", *arguments, **options, observed=table["y"].to_numpy())
    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_density_support_mean_and_draws_are_pymcs(name):
    rng = np.random.default_rng(0)
    y = 0.5 if name == "beta" else 1
    table = pd.DataFrame({"x": rng.random(12), "n": rng.integers(2, 6, 12), "y": y})
    new = pd.DataFrame({"x": [-1.5, 0.3, 2.0], "n": [7, 3, 2], "y": y})
    fit = wrapped(model_of(name, table), draws=5)
    predictive, rows = fit.scores(new), slice(0, 3)
    distribution, parameters = predictive.distribution, predictive.parameters(rows)
    assert all(x.shape in [(3, 5), (1, 5), (3, 1)] and x.flags.c_contiguous for x in parameters)

    other = model_of(name, new)
    points = [-1, 0, 1, 2, 3, 7] + ([] if distribution.discrete else [0.25, 0.75, 2.5])
    expected = evaluated(other, fit, other["y"], np.outer(points, [1] * 3))
    found = distribution.log_density(np.array(points, float), *(x[..., None] for x in parameters))
    assert_allclose(found, expected.transpose(2, 1, 0), rtol=1e-6, atol=1e-7)

    one = {v.name: fit.posterior[v.name].values[0, 0] for v in other.free_RVs}
    many = model_of(name, new.iloc[[0] * 3000])
    theirs = pm.draw(pm.do(many, one)["y"], random_seed=1, mode=NUMPY_MODE)
    first = [x[0, :1] for x in parameters]
    ours = distribution.draw(rng, 3000, *first)
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3
    lower, upper = distribution.support(*first)
    assert lower <= min(ours.min(), theirs.min())
    assert max(ours.max(), theirs.max()) <= upper
    assert lower <= distribution.centre(*first) <= upper
    if not distribution.discrete:
        assert distribution.atoms == ((theirs == lower).any(), name == "censored")
    if (mean := distribution.mean(*first)) is not None:
        assert mean == pytest.approx(theirs.mean(), abs=4 * stats.sem(theirs))
