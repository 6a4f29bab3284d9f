import os
import pickle
import subprocess
import sys
from functools import partial

import arviz_stats as azs
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import bayesdecide as bd
from bayesdecide.core import blocks
from bayesdecide.inference import sampling
from bayesdecide.inference.convergence import convergence_figures


def hard_cases(states):
    """Separation, a rare level, and, with two states, 1% positives."""
    rng = np.random.default_rng(states)
    x = rng.normal(size=600)
    cuts = np.quantile(x, [0.99] if states == 2 else [0.6, 0.95])
    level = np.where(np.arange(600) < 2, "rare", rng.choice(["a", "b"], 600))
    return pd.DataFrame(
        {"x": x, "z": rng.normal(size=600), "level": level, "y": np.digitize(x, cuts)}
    )


@pytest.mark.parametrize(("states", "model"), [(2, "logistic"), (3, "logistic"), (2, "additive")])
@pytest.mark.filterwarnings("ignore:Each of .* nearly gives")
def test_agrees_with_a_long_nuts_run(states, model):
    fit = bd.fit(hard_cases(states), "y", model=model, prior_scale=2.5, seed=1, draws=2000)
    assert fit.idata.posterior.attrs["sampler"] == fit.diagnostics.sampler == "split_hmc"
    nuts = pm.sample(
        3000, chains=4, model=fit.model, random_seed=1, quiet=True, nuts={"adaptation": "low_rank"}
    )
    ours, theirs = (azs.summary(idata, round_to="none") for idata in (fit.idata, nuts))
    for figure in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{figure}"], theirs[f"mcse_{figure}"])
        assert (abs(ours[figure] - theirs[figure]) / error).max() < 4


def test_agrees_with_quadrature_under_separation():
    x = np.array([-2.0, -1, 1, 2])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 5) * x, observed=x > 0)
    draws = bd.sample(model, seed=2, draws=5000).posterior["b"]
    grid = np.linspace(-10, 30, 8001)
    density = stats.norm.pdf(grid, 0, 5) * special.expit(np.outer(grid, abs(x))).prod(axis=1)
    cdf = np.cumsum(density) / density.sum()
    shares = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    assert_allclose(np.interp(np.quantile(draws, shares), grid, cdf), shares, atol=0.015)


def test_agrees_with_quadrature_where_an_outlier_puts_a_wall_beside_the_mode():
    x = np.append(np.random.default_rng(1).normal(0, 0.02, 200), 300)
    y = np.append(x[:-1] < 0.01, True)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=y)
    posterior = bd.sample(model, seed=1, draws=3000).posterior
    grid = np.linspace(-0.2, 5, 20_001)
    logs = special.log_expit(np.outer(grid, np.where(y, x, -x))).sum(axis=1) - grid**2 / 2
    cdf, shares = np.cumsum(special.softmax(logs)), np.array([0.02, 0.1, 0.5, 0.9, 0.98])
    assert posterior.attrs["sampler"] == "split_hmc"
    assert_allclose(np.interp(np.quantile(posterior["b"], shares), grid, cdf), shares, atol=0.025)


def test_simulation_based_calibration():
    """100 independent regressions, drawn from the prior and fitted five to a model."""
    rng = np.random.default_rng(3)
    ranks = []
    for seed in range(20):
        x, truth = rng.normal(size=(5, 25, 3)), rng.normal(0, 1.5, (5, 1, 3))
        seen = rng.logistic(size=(5, 25)) < (x * truth).sum(axis=-1)
        with pm.Model() as model:
            beta = pm.Normal("beta", 0, 1.5, shape=(5, 1, 3))
            pm.Bernoulli("y", logit_p=(x * beta).sum(axis=-1), observed=seen)
        posterior = bd.sample(model, seed=seed).posterior
        assert posterior.attrs["sampler"] == "split_hmc"
        ranks.append((posterior["beta"].values < truth).mean(axis=(0, 1)).ravel())
    for statistic in (np.ravel(ranks), abs(2 * np.ravel(ranks) - 1)):
        assert stats.kstest(statistic, "uniform").pvalue > 0.01


def test_same_draws_on_one_core_and_three(monkeypatch):
    loans = bd.simulate_loans(30_000, seed=1)
    fits = []
    for cores in (1, 3):
        monkeypatch.setattr(blocks, "core_count", lambda cores=cores: cores)
        fits.append(bd.fit(loans, "status", seed=7))
    xr.testing.assert_identical(fits[0].idata, fits[1].idata)


def test_too_few_draws_are_extended():
    fit = bd.fit(bd.simulate_loans(200, seed=1), "status", draws=10, seed=1)
    assert azs.summary(fit.idata, round_to="none")["ess_bulk"].min() >= 400


def test_goes_to_nutpie_when_the_fast_sampler_fails(monkeypatch):
    def stuck(*arguments):
        for run in working(*arguments):
            yield run._replace(theta=run.theta + np.arange(4).repeat(1000))

    working = sampling.split_hmc_runs
    monkeypatch.setattr(sampling, "split_hmc_runs", stuck)
    with pm.Model() as model:
        logit = pm.Normal("logit", 0, 100)
        pm.Deterministic("p", pm.math.sigmoid(logit))
        pm.Bernoulli("y", logit_p=logit, observed=np.arange(100) < 30)
    posterior = bd.sample(model, seed=1).posterior
    assert posterior.attrs["sampler"] == "nutpie"
    assert posterior["p"].mean() == pytest.approx(0.3, abs=0.005)


def test_a_posterior_that_never_converges_is_an_error():
    with pm.Model() as model:
        scale = pm.Normal("scale", 0, 6)
        pm.Normal("x", 0, pm.math.exp(scale), shape=9)
    with pytest.raises(bd.ConvergenceError, match=r"not reliable.*To fix it") as caught:
        bd.sample(model, seed=1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert not error.diagnostics.ok
    assert "scale" in error.idata.posterior


def test_discrete_parameters_go_to_pymcs_own_steps():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.3), 1, observed=1.0)
    posterior = bd.sample(model, seed=1).posterior
    odds = 0.3 / 0.7 * np.exp(0.5)
    assert posterior.attrs["sampler"] == "pymc"
    assert posterior["on"].mean() == pytest.approx(odds / (1 + odds), abs=0.03)


def test_beta_prior_is_drawn_exactly():
    with pm.Model() as model:
        rate = pm.Beta("rate", [1, 2], 3)
        pm.Bernoulli("y", rate[[0, 1, 1, 1]], observed=[1, 0, 0, 1])
    posterior = bd.sample(model, seed=1).posterior
    assert posterior.attrs["sampler"] == "exact"
    for at, expected in enumerate([(2, 3), (3, 5)]):
        draws = posterior["rate"].values[..., at].ravel()
        assert stats.kstest(draws, stats.beta(*expected).cdf).pvalue > 0.01


def test_diagnostics_equal_arviz():
    rng = np.random.default_rng(4)
    noise = rng.normal(size=(4, 500))
    draws = np.stack(
        [
            *(signal.lfilter([1], [1, -phi], noise) for phi in (0, 0.5, 0.9, -0.4)),
            noise + np.array([0, 0, 0, 0.3])[:, None],
            noise * np.array([1, 1, 1, 3])[:, None],
            np.repeat(noise[:, ::2], 2, axis=1),
        ]
    )
    array = xr.DataArray(draws, dims=("parameter", "chain", "draw"))
    r_hat, bulk, tail = convergence_figures(draws)
    assert_allclose(r_hat, azs.rhat(array), rtol=1e-9)
    assert_allclose(bulk, azs.ess(array), rtol=0.02)
    assert_allclose(tail, azs.ess(array, method="tail", prob=(0.05, 0.95)), rtol=0.02)


def test_a_cold_compile_cache_gives_the_same_draws_as_a_warm_one(tmp_path):
    script = """
import numpy as np, pymc as pm, bayesdecide as bd
x = np.linspace(1, 3, 200)
with pm.Model() as model:
    mean = pm.Normal("a") + pm.Normal("b") * pm.math.log(pm.Data("x", x) / 2)
    pm.Normal("y", mean, pm.HalfNormal("sd"), observed=np.sin(40 * x))
print(bd.sample(model, seed=1).posterior["a"].values.sum().hex())
"""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    run = partial(subprocess.check_output, [sys.executable, "-c", script], env=environment)
    assert run() == run()
