"""Chains that are stuck fail their checks, and entries that cannot move do not."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_base import from_dict

import bayesdecide as bd
from bayesdecide.core.diagnostics import Standard
from bayesdecide.inference.convergence import diagnose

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
