import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from scipy import special, stats

import bayesdecide as bd
from bayesdecide.evaluation.moments import SamplingDesign
from bayesdecide.evaluation.uncertainty import (
    CellCosts,
    StratumSums,
    mean_bounds,
    proportion_bounds,
)

DEAR = {"approve": {"good": 0, "bad": 100}, "decline": {"good": 1, "bad": 0}}


def labels(bad):
    return np.where(bad, "bad", "good")


def covered(bounds, truth):
    bounds = np.asarray(bounds)
    return ((bounds[..., 0] <= truth) & (truth <= bounds[..., 1])).mean()


@pytest.mark.parametrize("misses", [0, 1, 4, 30])
def test_a_count_of_misses_has_the_bounds_of_a_beta(misses):
    result = bd.evaluate(labels(np.arange(2000) < misses), {"bad": np.zeros(2000)}, DEAR)
    lower = 100 * stats.beta.ppf(0.055, misses + 0.35, 2000 - misses) if misses else 0
    upper = 100 * stats.beta.ppf(0.945, misses + 0.7, 2000 - misses)
    assert result.risk_ci.values == pytest.approx([lower, upper], rel=0.01, abs=0.001)


@pytest.mark.parametrize("expected", [0.3, 1.5, 2, 3, 8])
@pytest.mark.parametrize("by_case", [False, True])
def test_rare_misses_are_covered(expected, by_case):
    rng, bounds = np.random.default_rng(1), []
    for _ in range(400):
        amount = rng.lognormal(-0.32, 0.8, 300) if by_case else np.ones(300)
        declined, bad = rng.random(300) < 0.2, rng.random(300) < expected / 240
        costs = np.where(declined[:, None], [1, 0], np.outer(amount, [0, 100]))
        mean = SamplingDesign().mean(np.where(bad, costs[:, 1], costs[:, 0]), skew=True)
        bounds.append(mean_bounds(mean, 0.89, CellCosts.of(costs, 1 * declined, 2)))
    assert 0.84 <= covered(bounds, 0.2 * (1 - expected / 240) + expected / 3) <= 0.975


@pytest.mark.parametrize(("cases", "sigma"), [(20, 0.1), (20, 1), (100, 1.5), (2000, 1)])
def test_skewed_losses_are_covered(cases, sigma):
    losses = np.random.default_rng(0).lognormal(0, sigma, (cases, 1000))
    losses = xr.DataArray(losses, dims=("obs", "run"))
    for sign in (1, -1):
        bounds = bd.empirical_risk(sign * losses).risk_ci
        assert 0.84 <= covered(bounds, sign * np.exp(sigma**2 / 2)) <= 0.97


def test_equal_losses_bound_nothing_unless_the_costs_are_known():
    assert bd.empirical_risk([0.1] * 7).risk_ci.values.tolist() == [-np.inf, np.inf]
    flat = {"wait": {"good": 0.1, "bad": 0.1}}
    result = bd.evaluate(labels(np.arange(7) < 2), {"bad": np.full(7, 0.3)}, flat)
    assert result.risk_ci.values == pytest.approx([0.1, 0.1])


def test_no_bound_lies_beyond_the_costs_of_the_table():
    result = bd.evaluate(["good", "bad"], {"bad": [0.001, 0.001]}, DEAR)
    assert result.risk_ci.values.tolist() == [0, 100]


def test_a_score_allows_for_a_state_that_did_not_occur():
    said = {"good": np.full(200, 0.995), "bad": np.full(200, 0.005)}
    entropy = stats.entropy([0.995, 0.005])
    assert covered(bd.evaluate(["good"] * 200, said).risk_ci, entropy)
    assert covered(bd.evaluate(["good"] * 200, said, "brier").risk_ci, 0.995 * 0.005)


def test_every_form_of_one_loss_has_one_interval():
    rng = np.random.default_rng(0)
    p = rng.beta(0.3, 20, 400)
    y = xr.DataArray(labels(rng.random(400) < p), dims="obs")
    said = xr.DataArray(np.c_[1 - p, p], {"state": ["good", "bad"]}, ("obs", "state"))
    expected = bd.evaluate(y, said, DEAR).risk_ci.values
    by_case = DEAR | {"approve": {"good": 0, "bad": np.full(400, 100.0)}}

    def function(y, action):
        return np.where(action == "approve", 100 * (y == "bad"), y == "good")

    others = [
        bd.evaluate(y, said, DEAR | {"sell": 1e300}),
        bd.evaluate(y, said.chunk(obs=70), DEAR),
        bd.evaluate(y, said.chunk(obs=70), by_case),
        bd.evaluate(y, said, function, actions=list(DEAR)),
        *(bd.cost_curve(y, said, x, thresholds=[1 / 101]).squeeze() for x in (DEAR, by_case)),
    ]
    for result in others:
        assert result.risk_ci.values == pytest.approx(expected)


def test_shares_under_fixed_strata_are_covered():
    rng, bounds = np.random.default_rng(0), []
    for kept in rng.binomial(300, [0.6, 0.5], (1000, 2)):
        strata = [
            StratumSums(hit, 300, 300 * powers, np.outer(powers, [kept[hit], hit * kept[hit]]))
            for hit, powers in enumerate(np.array([[1.6], [0.4]]) ** [1, 2, 3])
        ]
        bounds.append(proportion_bounds(strata, 0.89)[1])
    assert covered(bounds, 0.2 / 1.16) == pytest.approx(0.89, abs=0.03)


@pytest.mark.parametrize("rare", ["bad", "good"])
def test_the_cost_curve_finds_a_tiny_threshold(rare):
    rng = np.random.default_rng(0)
    p = special.expit(rng.normal(-7, 1.5, 200_000))
    y, loss = labels(rng.random(len(p)) < p), DEAR | {"approve": {"good": 0, "bad": 332}}
    curve = bd.cost_curve(y, {"bad": p, "good": 1 - p}, loss, state=rare)
    best = curve.risk.idxmin().item()
    assert (best if rare == "bad" else 1 - best) == pytest.approx(0.003, rel=0.4)
    assert curve.risk.sel(threshold=curve.bayes_threshold, method="nearest") == pytest.approx(
        curve.bayes_risk.item()
    )
    assert np.isin(np.arange(101) / 100, curve.threshold).all()
    drawn = bd.plots.plot_cost_curve(curve, backend="matplotlib").get_viz("figure")
    place, (left, right) = drawn.axes[0].lines[-1].get_xdata()[0], drawn.axes[0].get_xlim()
    pyplot.close(drawn)
    assert 0.1 < (place - left) / (right - left) < 0.9


def test_compare_marks_what_it_cannot_tell_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"y": labels(rng.random(3000) < special.expit(2 * x))})
    logits = {"high": 2 * x + 0.1, "low": 2 * x - 0.1, "blind": 0 * x}
    models = {name: {"bad": special.expit(logit)} for name, logit in logits.items()}
    for loss in (None, bd.zero_one_table(["bad", "good"])):
        ranked = bd.compare(models, loss, data=table, target="y")
        assert ranked.too_close.to_dict() == {"high": True, "low": True, "blind": False}
    del models["low"]
    assert not bd.compare(models, data=table, target="y").too_close.any()


def test_luck_with_a_rare_miss_is_no_win():
    models = {"bold": {"bad": np.zeros(300)}, "wary": {"bad": 0.5 * (np.arange(300) < 40)}}
    ranked = bd.compare(models, DEAR, data=pd.DataFrame({"y": ["good"] * 300}), target="y")
    assert ranked.difference["wary"] > 5 * ranked.difference_se["wary"]
    assert ranked.too_close.all()
