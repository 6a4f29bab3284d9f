"""Models with groups, against quadrature, long NUTS runs and calibration by simulation."""

import subprocess
import sys

import arviz_stats as azs
import group_models
import numpy as np
import pymc as pm
import pytest
from agreement import assert_same_posterior, flat
from harness import DATA
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdecide as bd
from bayesdecide.inference import sampling
from bayesdecide.inference.latent import SamplerFailed
from bayesdecide.inference.settings import Sampling

SHARES = np.array([0.02, 0.1, 0.5, 0.9, 0.98])
needs_data = pytest.mark.skipif(not (DATA / "groups").exists(), reason="no public data")


def fast(model, seed=1, **options):
    posterior = bd.sample(model, seed=seed, **options).posterior
    assert posterior.attrs["sampler"] == "split_hmc"
    return posterior


def assert_distributed(draws, grid, log_density):
    """Each share of the draws is within four Monte Carlo errors, at a third of their number."""
    weights = special.softmax(log_density)
    found = np.interp(np.quantile(draws, SHARES), grid, np.cumsum(weights) - weights / 2)
    assert (abs(found - SHARES) < 4 * np.sqrt(SHARES * (1 - SHARES) / (np.size(draws) / 3))).all()


def effects(name, mean, scale, count, centred):
    if centred:
        return pm.Normal(name, mean, scale, shape=count)
    return mean + scale * pm.Normal(name, shape=count)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("count", [2, 8])
def test_eight_schools_and_two(centred, count):
    seen = np.array([28, 8, -3, 7, -1, 1, 18, 12])[:count]
    errors = np.array([15, 10, 16, 11, 9, 11, 10, 18])[:count]
    with pm.Model() as model:
        theta = effects("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), count, centred)
        pm.Normal("y", theta, errors, observed=seen)
    logs = np.linspace(-9, 7, 600)
    marginal = [
        stats.multivariate_normal(cov=25 + np.diag(tau**2 + errors**2)).logpdf(seen)
        for tau in np.exp(logs)
    ]
    density = marginal + stats.halfcauchy(scale=5).logpdf(np.exp(logs)) + logs
    for seed in range(3):
        assert_distributed(np.log(fast(model, seed)["tau"]), logs, density)


@pytest.mark.parametrize(("size", "spread"), [(1, 1.0), (2, 0.0), (2, 2.0), (12, 0.0)])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_scale_of_small_groups(family, size, spread):
    rng = np.random.default_rng(size)
    true = spread * rng.normal(size=40) - 0.5
    with pm.Model() as model:
        predictor = effects("u", -0.5, pm.HalfNormal("scale", 1.5), 40, centred=True)
        if family == "binomial":
            seen = rng.binomial(size, special.expit(true))
            pm.Binomial("y", size, logit_p=predictor, observed=seen)
        else:
            seen = rng.poisson(size * np.exp(true))
            pm.Poisson("y", size * pm.math.exp(predictor), observed=seen)
    logs, z = np.linspace(-9, 2, 220), np.linspace(-6, 6, 1201)
    at, (values, repeats) = np.exp(logs)[:, None, None] * z - 0.5, np.unique_counts(seen)
    if family == "binomial":
        chances = stats.binom.pmf(values[:, None], size, special.expit(at))
    else:
        chances = stats.poisson.pmf(values[:, None], size * np.exp(at))
    marginal = np.log(chances @ stats.norm.pdf(z) + 1e-300) @ repeats
    density = marginal + stats.halfnorm(scale=1.5).logpdf(np.exp(logs)) + logs
    assert_distributed(np.log(fast(model, draws=2000)["scale"][:, ::2]), logs, density)


def test_a_dispersion_and_a_heavy_tailed_mean():
    seen = np.array([0, 0, 1, 3, 9, 14, 2, 0, 30, 4])
    with pm.Model() as model:
        mean = pm.math.exp(pm.Cauchy("log_mean", 0, 1))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.5), observed=seen)
    means, logs = np.linspace(-3, 9, 400), np.linspace(-5, 4, 300)[:, None]
    alpha = np.exp(logs)
    density = stats.nbinom.logpmf(seen[:, None, None], alpha, alpha / (alpha + np.exp(means)))
    density = density.sum(axis=0) + stats.cauchy.logpdf(means) - alpha / 2 + logs
    posterior = fast(model)
    assert_distributed(posterior["log_mean"], means, special.logsumexp(density, axis=0))
    assert_distributed(np.log(posterior["alpha"]), logs[:, 0], special.logsumexp(density, axis=1))


def test_a_covariance_that_no_data_reach_keeps_its_prior():
    """Under LKJ(eta) in n dimensions, (r + 1) / 2 is Beta(eta - 1 + n / 2, the same)."""
    with pm.Model() as model:
        scales = pm.LogNormal.dist(0, 0.5, shape=4)
        factor = pm.LKJCholeskyCov("L", n=4, eta=2, sd_dist=scales)[0]
        pm.MvNormal("u", 0, chol=factor, shape=(3, 4))
        pm.Normal("y", pm.Normal("mean"), observed=0)
    posterior, grid = fast(model), np.linspace(-0.999, 0.999, 1000)
    for row, column in zip(*np.tril_indices(4, -1), strict=True):
        draws = posterior["L_corr"].values[..., row, column]
        assert_distributed(draws, grid, stats.beta(3, 3).logpdf((grid + 1) / 2))
        assert_distributed(np.log(posterior["L_stds"][..., row]), 3 * grid, -2 * (3 * grid) ** 2)


def test_weights_count_as_repeats():
    x, seen, weights = np.array([-1, 0, 1, 2]), np.array([0, 1, 0, 1]), np.array([3, 0.5, 0, 7])
    with pm.Model() as model:
        coin = pm.Bernoulli.dist(logit_p=pm.Normal("b", 0, 2) * x)
        pm.Potential("y", weights * pm.logp(coin, seen))
    grid = np.linspace(-4, 12, 1000)
    density = special.log_expit(np.outer(grid, x * (2 * seen - 1))) @ weights - grid**2 / 8
    assert_distributed(fast(model)["b"], grid, density)


def test_a_large_mean_takes_no_digits_from_the_scale():
    seen = 1e8 + np.random.default_rng(0).normal(size=12)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), pm.HalfFlat("sigma"), observed=seen)
    logs = np.linspace(-2, 3, 500)
    density = -10 * logs - 12 * seen.var() / 2 * np.exp(-2 * logs)
    assert_distributed(np.log(fast(model)["sigma"]), logs, density)


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_simulation_based_calibration(family):
    """Crossed groupings of 3 and 12 levels on 24 rows, with scales that are often near zero."""
    rng, ranks = np.random.default_rng(5), []
    groups = {"few": np.arange(24) % 3, "small": np.arange(24) // 2}
    for seed in range(30):
        truth = {"mean": rng.normal(0, 0.5)}
        with pm.Model() as model:
            predictor, true = pm.Normal("mean", 0, 0.5), truth["mean"]
            for name, codes in groups.items():
                truth[f"{name}_scale"] = scale = rng.exponential(0.5)
                truth[name] = rng.normal(0, scale, len(set(codes)))
                spread = pm.Exponential(f"{name}_scale", 2)
                predictor += pm.Normal(name, 0, spread, shape=len(set(codes)))[codes]
                true = true + truth[name][codes]
            if family == "normal":
                pm.Normal("y", predictor, 0.5, observed=rng.normal(true, 0.5))
            elif family == "bernoulli":
                pm.Bernoulli("y", logit_p=predictor, observed=rng.logistic(size=24) < true)
            else:
                pm.Poisson("y", pm.math.exp(predictor), observed=rng.poisson(np.exp(true)))
        posterior = fast(model, seed)
        below = [
            (posterior[name].values < value).mean(axis=(0, 1)) for name, value in truth.items()
        ]
        ranks += [np.ravel(shares)[0] for shares in below]
    for statistic in (np.array(ranks), abs(2 * np.array(ranks) - 1)):
        assert stats.kstest(statistic, "uniform").pvalue > 0.01


@needs_data
@pytest.mark.filterwarnings("ignore:PyTensor could not link")
@pytest.mark.parametrize("write", [group_models.sleepstudy, group_models.grouseticks])
def test_agrees_with_a_long_nuts_run(write):
    model = group_models.model(write)
    names = [variable.name for variable in model.free_RVs]
    nuts = pm.sample(2500, chains=4, model=model, random_seed=1, quiet=True, target_accept=0.9)
    assert_same_posterior(flat(fast(model, draws=2500), names), flat(nuts["posterior"], names))


def test_the_upper_tail_of_a_scale_where_events_are_rare():
    logs, z = np.linspace(-9, 7, 161), np.linspace(-7, 7, 1401)
    means, nodes = np.linspace(-14, 6, 61), special.softmax(-z * z / 2)

    def log_marginal(scale):
        chances = special.expit(means[:, None] + scale * z)
        none, one = (chances**k * (1 - chances) ** (20 - k) @ nodes for k in (0, 1))
        return np.log(none**5 * one @ stats.norm(0, 2).pdf(means))

    exact = special.softmax(
        [log_marginal(scale) for scale in np.exp(logs)]
        + stats.halfcauchy.logpdf(np.exp(logs))
        + logs
    )
    top = np.exp(np.interp(0.95, np.cumsum(exact) - exact / 2, logs))
    with pm.Model() as model:
        logits = pm.Normal("mean", 0, 2) + pm.HalfCauchy("scale", 1) * pm.Normal("z", shape=6)
        pm.Binomial("y", 20, logit_p=logits, observed=[0, 0, 0, 1, 0, 0])
    above = [(fast(model, seed)["scale"] > top).mean() for seed in range(4)]
    assert np.mean(above) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize(
    "link", [lambda x: 1 / (1 + pm.math.exp(-x)), lambda x: pm.math.exp(x) / (pm.math.exp(x) + 1)]
)
def test_a_logistic_function_that_is_written_out(link):
    with pm.Model() as model:
        pm.Binomial("y", 10, link(pm.Normal("b", 0, 2)), observed=8)
    grid = np.linspace(-4, 8, 600)
    density = stats.binom.logpmf(8, 10, special.expit(grid)) - grid**2 / 8
    assert_distributed(fast(model)["b"], grid, density)


def test_an_observed_variable_as_a_predictor():
    seen, then = np.array([1.0, 2, -1]), np.array([2.0, 3, -2])
    with pm.Model() as model:
        first = pm.Normal("first", pm.Normal("a"), observed=seen)
        pm.Normal("then", pm.Normal("b") * first, observed=then)
    grid = np.linspace(-1, 4, 500)
    assert_distributed(fast(model)["b"], grid, stats.norm(10 / 7, 7**-0.5).logpdf(grid))


def test_lp_is_the_models_log_density():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, pm.HalfNormal("scale"), shape=3), observed=[1, -2, 3])
    idata = bd.sample(model, seed=1)
    u, scale = (idata.posterior[name].values for name in ("u", "scale"))
    exact = stats.norm.logpdf(u, 0, scale[..., None]) + stats.norm.logpdf([1, -2, 3], u)
    assert np.ptp(idata.sample_stats["lp"].values - exact.sum(axis=-1) + scale**2 / 2) < 1e-6


def separate_modes():
    """The mean is near its prior and the noise huge, or near the data and the noise small."""
    pm.Normal("y", pm.Normal("mean"), pm.LogNormal("sigma", 0, 3), observed=[9.4, 9.5, 9.6] * 3)


def heavy_tails_under_separation():
    x = np.random.default_rng(0).normal(size=(60, 3))
    pm.Bernoulli("y", logit_p=x @ pm.Cauchy("b", 0, 2.5, shape=3), observed=x[:, 0] > 0)


def a_mode_at_a_huge_scale():
    """Quadrature puts 99% of the mass near a scale of 130, and the rest near 10."""
    heights = 170 + 10 * stats.norm.ppf((np.arange(50) + 0.5) / 50)
    pm.Normal("y", pm.Normal("mean", 0, 10), pm.HalfCauchy("sigma", 5), observed=heights)


def all_successes_under_a_cauchy():
    pm.Binomial("y", 10, logit_p=pm.Cauchy("b", 0, 2.5), observed=10)


def a_flat_scale_of_two_groups():
    means = pm.Flat("mean") + pm.Normal("u", 0, pm.HalfFlat("scale"), shape=2)
    pm.Normal("y", means, 0.3, observed=[1, 2])


@pytest.mark.parametrize(
    "write",
    [
        separate_modes,
        heavy_tails_under_separation,
        a_mode_at_a_huge_scale,
        all_successes_under_a_cauchy,
        a_flat_scale_of_two_groups,
    ],
)
def test_it_notices_where_its_approximation_is_poor(write):
    with pm.Model() as model:
        write()
    with pytest.raises(SamplerFailed):
        next(sampling._split_hmc_attempts(model, Sampling(1000, 4, 1), None))


@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (3, 1500), (2, 2003)])
def test_diagnostics_are_arvizs_over_the_walkers(chains, draws):
    with pm.Model() as model:
        rates = pm.Normal("u", 0, pm.HalfNormal("scale"), shape=5)
        pm.Binomial("y", 9, logit_p=rates, observed=[1, 8, 4, 5, 0])
    idata, found = sampling.sample_checked(model, Sampling(draws, chains, 1))
    posterior = idata["posterior"]
    assert (posterior.sizes["chain"], posterior.sizes["draw"]) == (chains, draws)
    walkers = flat(posterior, ["u", "scale"]).reshape(chains * posterior.attrs["walkers"], -1, 6)
    assert_allclose(found.r_hat, azs.rhat(walkers, chain_axis=0, draw_axis=1).max(), rtol=1e-9)
    assert_allclose(found.ess_bulk, azs.ess(walkers, chain_axis=0, draw_axis=1).min(), rtol=1e-9)


def test_nothing_is_compiled(tmp_path):
    script = f"""
import os
os.environ["PYTENSOR_FLAGS"] = "base_compiledir={tmp_path.as_posix()}"
import sys, numpy as np, pymc as pm, bayesdecide as bd
with pm.Model():
    factor = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))[0]
    slopes = pm.MvNormal("slopes", 0, chol=factor, shape=(20, 2))
    pm.Binomial("y", 9, logit_p=slopes, observed=np.arange(40).reshape(20, 2) % 7)
    sampler = bd.sample(seed=1).posterior.attrs["sampler"]
    print(sampler, "bayesdecide.kernels.compiling" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["split_hmc", "False"]
    assert not [file for file in tmp_path.rglob("*") if file.suffix in (".so", ".nbc")]
