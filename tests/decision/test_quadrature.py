"""Losses averaged over a quantity, against SciPy's distribution functions."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesdecide as bd
from bayesdecide.core.layouts import empty_layout
from bayesdecide.decision.quadrature.quantities import outcomes_of
from bayesdecide.predictive import Distribution, QuantityPredictive

DRAWS = 1000


class FromScipy(Distribution):
    def __init__(self, frozen, support=(-np.inf, np.inf)):
        self.frozen, self.ends = frozen, support
        self.discrete = hasattr(frozen(*[np.array(0.5)] * frozen.__code__.co_argcount), "logpmf")

    def log_density(self, y, *parameters):
        frozen = self.frozen(*parameters)
        return frozen.logpmf(y) if self.discrete else frozen.logpdf(y)

    def draw(self, rng, size, *parameters):
        return self.frozen(*parameters).rvs(size, random_state=rng)

    def mean(self, *parameters):
        return None

    def centre(self, *parameters):
        return self.frozen(*parameters).mean()

    def support(self, *parameters):
        return self.ends


def around(centre, spread, seed=0):
    return centre * np.exp(spread * np.random.default_rng(seed).standard_normal((1, DRAWS)))


def predictive(distribution, *parameters):
    count = max(len(values) for values in parameters)
    return QuantityPredictive(
        layout=empty_layout({"obs": count, "sample": DRAWS}, {"obs": range(count)}),
        sample_dims=["sample"],
        distribution=distribution,
        parameters=lambda rows: [x[rows] if len(x) > 1 else x for x in parameters],
    )


def waste(y, stock):
    return 4 * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)


POSITIVE = (0, np.inf)
NORMAL = FromScipy(lambda mu, sd: stats.norm(mu, sd))
POISSON = FromScipy(lambda mu: stats.poisson(mu), POSITIVE)
GAMMA = FromScipy(lambda a, scale: stats.gamma(a, scale=scale), POSITIVE)
CASES = {
    "normal": (NORMAL, around(100, 0.02), around(10, 0.05, 1)),
    "far from zero": (NORMAL, 1e9 + around(1, 0.1), around(1, 0.05, 1)),
    "tiny units": (NORMAL, around(1e-12, 0.02), around(1e-13, 0.05, 1)),
    "as much doubt as noise": (NORMAL, around(100, 0.1), around(10, 0.1, 1)),
    "more doubt than noise": (NORMAL, around(100, 0.1), around(2, 0.3, 1)),
    "heavy tails": (
        FromScipy(lambda mu, sd: stats.t(3, mu, sd)),
        around(5, 0.05),
        around(2, 0.05, 1),
    ),
    "lognormal": (
        FromScipy(lambda m, s: stats.lognorm(s, scale=m), POSITIVE),
        around(50, 0.1),
        around(1, 0.05, 1),
    ),
    "gamma": (GAMMA, around(9, 0.1), around(9, 0.02, 1) / around(1, 0.1)),
    "a pole at zero": (GAMMA, around(0.3, 0.05), around(10, 0.05, 1)),
    "beta": (FromScipy(lambda a, b: stats.beta(a, b), (0, 1)), around(2, 0.1), around(0.7, 0.1, 1)),
    "rare counts": (POISSON, around(0.4, 0.2)),
    "counts": (POISSON, around(100, 0.03)),
    "large counts": (POISSON, around(1e5, 0.001)),
    "overdispersed": (
        FromScipy(lambda n, mu: stats.nbinom(n, n / (n + mu)), POSITIVE),
        around(0.8, 0.1),
        around(40, 0.1, 1),
    ),
    "binomial": (FromScipy(lambda p: stats.binom(30, p), (0, 30)), 1 - around(0.1, 0.2)),
}
SIMULATED = {
    "hardly any noise": (NORMAL, around(100, 0.1), around(1e-3, 0.05, 1)),
    "an unstated support": (FromScipy(lambda top: stats.uniform(0, top)), around(10, 0.02)),
}


def exact_waste(frozen, stock, discrete):
    """In each draw, E waste = 5 E(stock - y)+ + 4 (mean - stock), and the first is an integral."""
    low = frozen.ppf(1e-9).min()
    if discrete:
        points = np.arange(low, np.ceil(stock))[:, None]
        under = (frozen.cdf(points) * np.minimum(stock - points, 1)).sum(axis=0)
    else:
        points = stock - (stock - low) * np.linspace(1, 0, 1500)[:, None] ** 4
        under = np.trapezoid(frozen.cdf(points), points, axis=0)
    return (5 * under + 4 * (frozen.mean() - stock)).ravel()


@pytest.mark.parametrize("name", [*CASES, *SIMULATED])
def test_the_best_stock_is_the_predictive_quantile(name):
    distribution, *parameters = (CASES | SIMULATED)[name]
    frozen, slack = distribution.frozen(*parameters), 4 if name in SIMULATED else 1
    low, high = frozen.ppf(0.01).min() - distribution.discrete, frozen.ppf(0.99).max()
    best = optimize.brentq(lambda y: frozen.cdf(y).mean() - 0.8, low, high, xtol=1e-300)
    sd = np.sqrt(frozen.var().mean() + frozen.mean().var())
    found = bd.decide(predictive(distribution, *parameters), waste).isel(obs=0)
    risks = exact_waste(frozen, found.decision.item(), distribution.discrete)
    assert abs(found.decision - best) < 0.02 * sd * slack
    assert found.risk == pytest.approx(risks.mean(), rel=5e-3)
    interval = np.quantile(risks, [0.055, 0.945])
    assert_allclose(found.risk_ci, interval, atol=0.07 * slack * np.ptp(interval))
    assert abs(found.decision - best) < 4 * found.decision_mcse + 1e-9 * sd


@pytest.mark.parametrize("name", CASES)
def test_moments_are_those_of_each_draw(name):
    distribution, *parameters = CASES[name]
    frozen, cases = distribution.frozen(*parameters), predictive(distribution, *parameters)
    variance = frozen.var().mean() + frozen.mean().var()
    found = bd.decide(cases, "squared").isel(obs=0)
    assert abs(found.decision - frozen.mean().mean()) < 2e-3 * np.sqrt(variance)
    assert found.risk == pytest.approx(variance, rel=0.01)


@pytest.mark.parametrize("name", [*CASES, *SIMULATED])
def test_outcomes_are_simulated_only_where_the_density_does_not_add_up(name):
    outcomes = outcomes_of(predictive(*(CASES | SIMULATED)[name]), slice(0, 1))
    assert bool(outcomes.simulated) == (name in SIMULATED)


def test_the_summary_of_listed_actions_is_about_the_parameters():
    rates, stocks = around(100, 0.03), np.arange(90, 125)
    frozen = stats.poisson(rates)
    risks = xr.DataArray([exact_waste(frozen, stock, True) for stock in stocks], dims=("a", "draw"))
    found = bd.decide(predictive(POISSON, rates), waste, actions=stocks).isel(obs=0)
    assert found.decision == stocks[risks.mean("draw").argmin("a")]
    assert_allclose(found.risk, risks.mean("draw"), rtol=1e-4)
    assert_allclose(found.regret, (risks - risks.min("a")).mean("draw"), rtol=0.02)
    assert_allclose(found.p_best, np.bincount(risks.argmin("a"), minlength=35) / DRAWS, atol=0.015)
    assert_allclose(found.risk_ci, risks.quantile([0.055, 0.945], "draw").T, rtol=0.01)


def test_a_loss_that_jumps_gets_finer_nodes():
    mu, sd = around(100, 0.02), around(10, 0.05, 1)
    cases = predictive(NORMAL, mu, sd)

    def flood(y, wall):
        return wall + 1000 * (y > wall)

    def risk(wall):
        return wall + 1000 * stats.norm(mu, sd).sf(wall).mean()

    best = optimize.minimize_scalar(risk, bounds=(100, 200))
    found = bd.decide(cases, flood, bounds=(0, 1000)).isel(obs=0)
    assert abs(found.decision - best.x) < 3 * found.decision_mcse < 2
    assert found.risk == pytest.approx(best.fun, abs=0.1)
    listed = bd.decide(cases, flood, actions=[110, 120]).risk.isel(obs=0)
    assert_allclose(listed, [risk(110), risk(120)], rtol=2e-3)


def test_a_case_does_not_depend_on_the_others():
    mu = np.vstack([around(100, spread) for spread in (0.001, 0.05, 0.2, 0.0, 0.01)])
    sd = np.vstack([around(size, 0.05, 1) for size in (10, 10, 3, 1, 1e-4)])
    together = bd.decide(predictive(NORMAL, mu, sd), waste, bounds=(0, 500))
    for case in range(5):
        alone = bd.decide(predictive(NORMAL, mu[[case]], sd[[case]]), waste, bounds=(0, 500))
        xr.testing.assert_allclose(
            alone.isel(obs=0, drop=True), together.isel(obs=case, drop=True), rtol=1e-9
        )


def test_the_error_of_an_amount_is_its_spread_over_other_draws():
    mu = np.vstack([around(100, 0.08, seed) for seed in range(200)])
    found = bd.decide(predictive(NORMAL, mu, np.full((1, 1), 10.0)), waste, bounds=(0, 500))
    assert found.decision.values.std() == pytest.approx(found.decision_mcse.values.mean(), rel=0.2)


def test_a_rare_and_distant_part_of_the_outcome_is_not_dropped():
    class Inflated(FromScipy):
        def log_density(self, y, rate):
            return np.log(8e-4 * stats.poisson.pmf(y, rate) + (1 - 8e-4) * (y == 0))

        def draw(self, rng, size, rate):
            return rng.poisson(rate, size) * (rng.random(size) < 8e-4)

        def centre(self, rate):
            return 8e-4 * rate

    cases = predictive(Inflated(lambda mu: stats.poisson(mu), POSITIVE), around(500, 0.001))
    found = bd.decide(cases, lambda y, insure: np.where(insure, 0.1, y), actions=[0, 1])
    assert found.decision == 1
    assert abs(found.risk.sel(action=0) - 0.4) < 3 * found.margin_mcse < 0.4
