"""Draws that come from no fit are still checked, by whatever takes them."""

import numpy as np
import pytest
import xarray as xr

import bayesdecide as bd

LOSS = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
rng = np.random.default_rng(0)
MIXED = xr.DataArray(rng.uniform(0.1, 0.3, (4, 200, 300)), dims=("chain", "draw", "obs"))
SHIFTS = {
    "one chain apart": 0.1 * (MIXED.chain == 3) * (MIXED.obs == 250),
    "all drifting": MIXED.draw / 1000,
    "stuck apart": MIXED.chain / 10 - MIXED,
}
CALLS = {
    "decide": lambda x: bd.decide({"bad": x}, LOSS),
    "stacked": lambda x: bd.decide({"bad": x.stack(sample=("chain", "draw"))}, LOSS),
    "named": lambda x: bd.decide({"bad": x}, LOSS, sample_dims=("draw", "chain")),
    "costs": lambda x: bd.decide({"bad": 0.5}, LOSS | {"decline": x}),
    "choose": lambda x: bd.choose({"go": x, "stop": 0}),
    "portfolio": lambda x: bd.portfolio({"bad": x}, LOSS),
    "mean": lambda x: bd.estimate(x),
    "mode": lambda x: bd.estimate(x[..., 249:251], "zero_one"),
    "search": lambda x: bd.estimate(x, lambda y, a: abs(y - a)),
    "distribution": lambda x: bd.estimate(xr.concat([x, 1 - x], "state"), "log"),
}


@pytest.mark.parametrize("call", CALLS)
def test_chains_must_agree(call):
    CALLS[call](MIXED)
    for shift in SHIFTS.values():
        with pytest.raises(bd.ConvergenceError, match="R-hat is"):
            CALLS[call](MIXED + shift)


def test_short_or_constant_chains_are_not_refused_by_chance():
    short = xr.DataArray(rng.normal(size=(2, 20, 20_000)), dims=("chain", "draw", "obs"))
    assert bd.estimate(short).values == pytest.approx(short.mean(("chain", "draw")).values)
    assert bd.estimate(0.3 + 0 * MIXED).values == pytest.approx(0.3)


@pytest.mark.parametrize("call", [bd.estimate, lambda x: bd.choose({"go": x, "stop": 0})])
def test_draws_of_several_cases_are_not_taken_for_chains(call):
    draws = rng.normal([0, 10, 20], 1, (4000, 3))
    with pytest.raises(ValueError, match="4,000 chains of 3 draws"):
        call(draws)
    with pytest.raises(bd.ConvergenceError):
        call(draws.T)
