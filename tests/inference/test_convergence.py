"""The figures are ArviZ's. Stuck chains fail their checks, and entries that cannot move do not."""

import subprocess
import sys
import tracemalloc

import arviz_stats as azs
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_base import from_dict
from numpy.testing import assert_allclose
from scipy import signal

import bayesdecide as bd
from bayesdecide.core.blocks import serially
from bayesdecide.core.diagnostics import Standard
from bayesdecide.inference.convergence import convergence_figures, diagnose

NOISE = np.random.default_rng(0).normal(size=(4, 1000, 3, 5))
SCALAR = NOISE[..., 0, 0]
UNITS = NOISE / np.linalg.norm(NOISE, axis=-1, keepdims=True)
CORRELATION = UNITS @ UNITS.mT


def problems(values, **others):
    """Diagnose under limits that any R-hat and ESS but those of no movement at all would pass."""
    idata = from_dict({"posterior": {"x": values, **others}})
    return " ".join(diagnose(idata, ["x", *others], "user", Standard(100, 1)).problems)


def changed(values, at, value):
    values = values.copy()
    values[at] = value
    return values


def arviz_figures(draws):
    array = xr.DataArray(draws, dims=("parameter", "chain", "draw"))
    with np.errstate(all="ignore"):
        tail = azs.ess(array, method="tail", prob=(0.05, 0.95))
        return np.array([azs.rhat(array), azs.ess(array), tail])


def varied_chains(rng, chains, length):
    noise = rng.normal(size=(7, chains, length))
    memories = [0, 0.5, 0.9, 0.999, -0.5, -0.99, rng.uniform(-1, 1)]
    smooth = [signal.lfilter([1], [1, -phi], x) for phi, x in zip(memories, noise, strict=True)]
    accepted = np.maximum.accumulate(np.arange(length) * (rng.random(length) < 0.6))
    return np.stack(
        [
            *smooth,
            noise[0] + rng.normal(size=(chains, 1)),
            noise[1] * rng.lognormal(size=(chains, 1)),
            smooth[1][:, accepted],
            smooth[2].round(),
            noise[2] > 0.3,
            np.exp(20 * noise[3]),
            1e9 + noise[4] * 1e-6,
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_figures_are_those_of_arviz(seed):
    rng = np.random.default_rng(seed)
    chains, length = rng.integers(1, 18), rng.integers(4, [14, 300][seed % 2])
    chains, length = {0: (2, 4501), 1: (1, 101), 2: (3, 87), 3: (16, 250)}.get(
        seed, (chains, length)
    )
    draws = varied_chains(rng, chains, length).astype(np.float32 if seed % 5 == 4 else float)
    ours, theirs = convergence_figures(draws), arviz_figures(draws)
    # ArviZ has no R-hat for one chain or a constant, and a rounding error for an infinite one.
    defined = theirs < 1e6
    assert defined[1:].all()
    assert_allclose(ours[defined], theirs[defined], rtol=1e-9 if draws.itemsize == 8 else 1e-5)
    assert (ours[theirs >= 1e6] >= 1e6).all()


def test_walkers_are_compared_as_chains():
    walkers = varied_chains(np.random.default_rng(0), 12, 125)[:3]
    idata = from_dict({"posterior": {"x": np.moveaxis(walkers.reshape(3, 4, 375), 0, -1)}})
    found, (r_hat, bulk, tail) = diagnose(idata, ["x"], "user", walkers=3), arviz_figures(walkers)
    expected = [r_hat.max(), bulk.min(), tail.min()]
    assert_allclose([found.r_hat, found.ess_bulk, found.ess_tail], expected, rtol=1e-9)


def test_one_stuck_walker_fails():
    idata = from_dict({"posterior": {"x": changed(SCALAR, (1, slice(250, 500)), 0.1)}})
    assert "never moved in 1 of 16" in diagnose(idata, ["x"], "user", walkers=4).problems[0]


def test_the_checks_do_not_copy_the_draws():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 20, 50))
    idata = from_dict({"posterior": {"x": draws}})
    tracemalloc.start()
    serially(diagnose, idata, ["x"], "user")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws.nbytes / 2


def test_the_checks_need_no_numba():
    script = """
import sys, numpy as np
from bayesdecide.inference.convergence import convergence_figures
convergence_figures(np.random.default_rng(0).normal(size=(40, 4, 1000)))
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("value", [0.0, 1.0, 7.0])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (3, 3)])
def test_a_posterior_that_never_moved_fails(shape, value):
    assert "never moved in 4 of 4 chains" in problems(np.full((4, 1000, *shape), value))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (changed(SCALAR, 2, 0), "x never moved in 1 of 4"),
        (changed(NOISE[..., 0], (..., 1), 0), "x[x_dim_0=1] never moved"),
        (changed(CORRELATION, (..., 0, 1), 0.3), "never moved"),
        (changed(CORRELATION, 0, np.eye(3)), "never moved in 1 of 4"),
        (np.tile(np.eye(3), (4, 1000, 1, 1)), "never moved"),
        (changed(SCALAR, (1, 5), np.nan), "x has NaN"),
        (SCALAR * np.nan, "x has NaN"),
    ],
)
def test_one_stuck_or_missing_part_fails(values, message):
    assert message in problems(values, other=SCALAR)


@pytest.mark.parametrize(
    "values",
    [
        CORRELATION,
        np.linalg.cholesky(CORRELATION),
        np.ones((4, 1000, 2, 1)),
        np.zeros((4, 1000, 1)),
        np.full((4, 1000, 3), 2),
        np.zeros((4, 1000, 0)),
    ],
    ids=["correlation", "factor", "simplex of one", "zero sum of one", "settled labels", "empty"],
)
def test_entries_that_cannot_move_pass(values):
    idata = from_dict({"posterior": {"x": values, "other": SCALAR}})
    assert diagnose(idata, ["x", "other"], "nutpie").problems == ()


def test_discrete_values_that_the_steps_cannot_leave_fail():
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5, shape=2)
        pm.Normal("difference", on[0] - on[1], 0.01, observed=0.0)
    with pytest.raises(bd.ConvergenceError, match="R-hat"):
        bd.sample(model, seed=1)


def test_a_discrete_value_that_is_certain_passes():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.01), 0.01, observed=1.0)
    on = bd.sample(model, seed=1).posterior["on"]
    xr.testing.assert_equal(on, xr.ones_like(on))
