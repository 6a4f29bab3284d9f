import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesdecide as bd

BOUNDS = {"a": (0, 200), "b": (0, 200)}


def demands(seed, count=1000):
    rng = np.random.default_rng(seed)
    return {"a": rng.normal(100, 20, count), "b": rng.normal(60, 30, count)}


def waste(draws, a, b):
    short = [np.maximum(draws[name] - x, 0) for name, x in {"a": a, "b": b}.items()]
    return 5 * short[0] + 10 * short[1] + a - draws["a"] + b - draws["b"]


@pytest.mark.parametrize("top", [200, 1e7])
def test_without_constraints_each_amount_is_a_quantile(top):
    draws = demands(0)
    best = bd.minimize(waste, draws, bounds={"a": (0, top), "b": (0, top)})
    exact = np.quantile(draws["a"], 0.8), np.quantile(draws["b"], 0.9)
    assert_allclose(best.decision, exact, atol=0.3)
    assert best.risk == pytest.approx(waste(draws, *exact).mean(), rel=1e-5)
    assert not best.at_bound.any()


def test_a_bound_and_an_equality_hold_and_are_reported():
    equal = [lambda a, b: 250 - a - b, lambda a, b: a + b - 250, lambda b: b]
    best = bd.minimize(waste, demands(0), bounds=BOUNDS | {"a": (0, 90)}, constraints=equal)
    assert_allclose(best.decision, [90, 160], atol=1e-6)
    assert best.at_bound.values.tolist() == [True, False]
    assert best.binding.values.tolist() == [True, True, False]


def test_a_curved_constraint_gives_the_nearest_point():
    draws = xr.Dataset(
        {name: (("chain", "draw"), x.reshape(4, -1)) for name, x in demands(0).items()}
    )
    best = bd.minimize(
        lambda d, a, b: (d.a - a) ** 2 + (d.b - b) ** 2,
        xr.DataTree.from_dict({"posterior": draws}),
        bounds=BOUNDS,
        constraints=[lambda a, b: 50**2 - a**2 - b**2],
    )
    mean = draws.mean().to_dataarray().values
    assert_allclose(best.decision, 50 * mean / np.linalg.norm(mean), rtol=1e-4)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_the_error_is_the_spread_over_other_draws(names):
    def loss(draws, a, b=50):
        return waste(draws, a, b)

    bounds = {name: BOUNDS[name] for name in names}
    runs = xr.concat([bd.minimize(loss, demands(s), bounds=bounds) for s in range(12)], "run")
    # A sample quantile's error is sqrt(q (1 - q) / n) over the density there.
    exact = [np.sqrt(0.16 / 1000) / 0.28 * 20, np.sqrt(0.09 / 1000) / 0.1755 * 30]
    assert_allclose(runs.decision_mcse.mean("run"), exact[: len(names)], rtol=0.25)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (waste, {"constraints": [lambda a, b: a + b - 500]}, "meet the constraints"),
        (waste, {"constraints": [lambda c: c]}, r"takes \['c'\]"),
        (waste, {"constraints": [lambda a, b: a + b <= 140]}, "as 180 - a - b"),
        (waste, {"constraints": {"type": "ineq"}}, "give a function"),
        (lambda d, x, y: d["a"], {}, "Name its arguments"),
        (lambda d, a, b: waste(d, a, b) + (np.inf if a + b > 140 else 0), {}, "such an edge"),
        (waste, {"bounds": {"a": (0, None), "b": (0, 1)}}, "finite"),
        (lambda d, a, b: waste(d, a, b).mean(), {}, "one loss for each draw"),
        (lambda d, a, b: np.c_[d["a"], d["b"]], {}, "1,000 chains"),
        (lambda d, a, b: np.sort(d["a"]).reshape(4, -1) + a + b, {}, "R-hat"),
        (lambda d, a, b: d["a"] * np.nan, {}, "NaN"),
    ],
)
def test_bad_input_names_its_cause(loss, options, message):
    with pytest.raises(ValueError, match=message):
        bd.minimize(loss, demands(0), **{"bounds": BOUNDS} | options)


@pytest.mark.parametrize("bounds", [(0, 200), (0, 1e9), (-1e9, 1e9)])
@pytest.mark.parametrize(
    "constraint",
    [
        lambda a, b: 140 - a - b,
        lambda a, b: 140**2 - (a + b) ** 2,
        lambda a, b: np.exp(35) - np.exp((a + b) / 4),
    ],
)
def test_neither_wide_bounds_nor_a_constraints_scale_move_the_optimum(bounds, constraint):
    draws = demands(0, 400)
    best = bd.minimize(
        lambda d, a, b: (d["a"] - a) ** 2 + (d["b"] - b) ** 2,
        draws,
        bounds={"a": bounds, "b": bounds},
        constraints=[constraint],
    )
    gap = draws["a"] - draws["b"]
    assert_allclose(best.decision, [70 + gap.mean() / 2, 70 - gap.mean() / 2], atol=1e-3)
    assert_allclose(best.decision_mcse, gap.std() / 2 / 20, rtol=0.5)
    assert not best.at_bound.any()


def test_one_heavy_term_does_not_hide_another_amount():
    draws = demands(0)
    best = bd.minimize(
        lambda d, a, b: 1e6 * (d["a"] - a) ** 2 + (d["b"] - b) ** 2, draws, bounds=BOUNDS
    )
    assert_allclose(best.decision, [draws["a"].mean(), draws["b"].mean()], atol=0.01)
    assert_allclose(best.decision_mcse, np.array([20, 30]) / np.sqrt(1000), rtol=0.5)
