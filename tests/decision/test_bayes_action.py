import subprocess
import sys

import arviz_stats
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from arviz_base import rc_context
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, special, stats
from sklearn.linear_model import LogisticRegression

import bayesdecide as bd

CREDIT = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
seeds = st.integers(0, 2**32)


def random_problem(seed, *, per_case=False, uncertain=False):
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(2, 5), rng.integers(2, 5)
    coords = {"obs": [30, 10, 20], "state": [f"s{k}" for k in range(states)]}
    p = xr.DataArray(
        rng.dirichlet(np.ones(states), (2, 25, 3)),
        dims=("chain", "draw", "obs", "state"),
        coords=coords,
    )
    dims = ["action", "state"] + ["obs"] * per_case + ["chain", "draw"] * uncertain
    sizes = {**p.sizes, "action": actions}
    loss = xr.DataArray(rng.normal(size=[sizes[dim] for dim in dims]), dims=dims)
    names = [*(f"a{k}" for k in range(actions - 1)), "reject"]
    return p, loss.assign_coords(action=names, **{d: coords[d] for d in coords if d in dims})


@given(seeds, st.booleans(), st.booleans(), st.sampled_from(["eti", "hdi"]))
def test_every_variable_equals_plain_xarray(seed, per_case, uncertain, kind):
    p, loss = random_problem(seed, per_case=per_case, uncertain=uncertain)
    draws = (p * loss).sum("state").transpose("chain", "draw", "obs", "action")
    risk = draws.mean(("chain", "draw"))
    result = bd.decide(p, loss, ci_kind=kind)
    assert list(result.decision.values) == list(risk.idxmin("action").values)
    assert_allclose(result.risk, risk)
    assert_allclose(result.risk_ci, getattr(arviz_stats, kind)(draws), atol=1e-12)
    assert_allclose(result.p_best, (draws == draws.min("action")).mean(("chain", "draw")))
    perfect = draws.min("action").mean(("chain", "draw"))
    assert_allclose(result.evpi, risk.min("action") - perfect, atol=1e-12)
    assert_allclose(result.probability, p.mean(("chain", "draw")))
    assert_allclose(result.error, 1 - p.mean(("chain", "draw")).max("state"))
    general = bd.choose(draws, ci_kind=kind)
    xr.testing.assert_allclose(general, result.drop_vars(["probability", "error", "state"]))


@given(seeds)
def test_order_of_labels_is_irrelevant(seed):
    p, loss = random_problem(seed, per_case=True)
    rng = np.random.default_rng(seed)
    shuffled = loss.isel({dim: rng.permutation(size) for dim, size in loss.sizes.items()}).T
    other = bd.decide(p.isel(state=slice(None, None, -1)).T, shuffled)
    xr.testing.assert_allclose(other.sel(action=loss.action, state=p.state), bd.decide(p, loss))


@given(seeds, st.sampled_from([1e-9, 1e9]))
def test_scale_of_losses_changes_no_decision(seed, scale):
    p, loss = random_problem(seed)
    kept = ["decision", "p_best"]
    xr.testing.assert_equal(bd.decide(p, loss * scale)[kept], bd.decide(p, loss)[kept])


@pytest.mark.parametrize(
    ("p1", "reject", "expected"),
    [
        (2 / 3 + 1e-9, None, "C1"),
        (2 / 3 - 1e-9, None, "C2"),
        (0.9 + 1e-9, 1, "C1"),
        (0.9 - 1e-9, 1, "reject"),
        (0.2 + 1e-9, 1, "reject"),
        (0.2 - 1e-9, 1, "C2"),
    ],
)
def test_textbook_thresholds(p1, reject, expected):
    loss = bd.loss_table({"C1": {"C1": 0, "C2": 10}, "C2": {"C1": 5, "C2": 0}}, reject=reject)
    assert bd.decide({"C1": p1}, loss).decision == expected


def test_german_credit_declines_above_one_sixth():
    result = bd.decide({"bad": [1 / 6 - 1e-9, 1 / 6 + 1e-9, 0.3]}, CREDIT)
    assert list(result.decision.values) == ["approve", "decline", "decline"]
    assert_allclose(result.risk[2], [1.5, 0.7])


def test_cancer_treatment_from_bayesian_data_analysis():
    months = {
        "radiotherapy": {"cancer": 16.7 - 1, "none": 34.8 - 1},
        "surgery": {"cancer": 0.65 * 20.3 - 1, "none": 0.65 * 34.8 - 1},
        "nothing": {"cancer": 5.6, "none": 34.8},
    }
    result = bd.decide({"cancer": 0.9}, -bd.loss_table(months))
    assert_allclose(-result.risk, [17.5, 13.5, 8.5], atol=0.4)
    assert_allclose(-result.risk[[0, 2]], [17.5, 8.5], atol=0.05)
    assert result.decision == "radiotherapy"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("draws", [1, 4000])
def test_reject_wins_a_tie_however_it_rounds(dtype, scale, draws):
    for percent in range(1, 50):
        cost = percent / 100
        rows = np.array([[1 - cost, cost], [(100 - percent) / 100, 1 - (100 - percent) / 100]])
        loss = bd.zero_one_table(["a", "b"], reject=cost) * scale
        result = bd.decide(np.tile(rows.astype(dtype), (draws, 1, 1)), loss, states=["a", "b"])
        assert (result.decision == "reject").all()
        assert (result.p_best == [0.5, 0, 0.5]).all()


def test_first_listed_wins_other_ties():
    assert bd.decide({"a": 0.5}, bd.zero_one_table(["b", "a"])).decision == "b"


def test_a_huge_cost_elsewhere_makes_no_tie():
    loss = bd.loss_table(CREDIT | {"absurd": 1e18}, reject=0.71)
    assert bd.decide({"bad": 0.3}, loss).decision == "decline"


def test_reject_is_always_taken_when_free_and_never_when_dear():
    p = np.vstack([np.random.default_rng(0).dirichlet([1, 1, 1], 200), np.eye(3)])
    for cost, share in [(0, 1), (2 / 3 + 1e-9, 0)]:
        result = bd.decide(p, bd.zero_one_table([1, 2, 3], reject=cost), states=[1, 2, 3])
        assert (result.decision == "reject").mean() == share
    assert list(result.decision.values) == list(p.argmax(axis=1) + 1)


def test_the_action_most_often_best_is_not_the_bayes_action():
    result = bd.choose({"safe": 1.0, "bold": [0, 0, 0, 100]})
    assert result.decision == "safe"
    assert result.p_best.sel(action="bold") == 0.75


def test_infinite_cost_forbids_only_where_the_state_is_possible():
    loss = bd.loss_table({"go": {"safe": 0, "fatal": np.inf}, "stay": 1})
    fatal = xr.DataArray([[0, 0, 0, 0], [0, 0, 1e-300, 0], [1, 1, 1, 1]], dims=("obs", "draw"))
    for kind in ("eti", "hdi"):
        result = bd.decide({"fatal": fatal}, loss, ci_kind=kind)
        assert list(result.decision.values) == ["go", "stay", "stay"]
        assert_allclose(result.risk.sel(action="go"), [0, np.inf, np.inf])
        assert_allclose(result.evpi, [0, 0.75, 0])
        assert not bd.to_frame(result).isna().any(axis=None)


def test_no_allowed_action_is_an_error():
    loss = {"a": {"x": np.inf, "y": 0}, "b": {"x": 0, "y": np.inf}}
    with pytest.raises(ValueError, match=r"infinite risk for obs=1"):
        bd.decide({"x": [1, 0.5]}, loss)


@pytest.mark.parametrize("correlation", [0, 0.9, -0.3])
def test_margin_error_matches_the_closed_form_of_an_autoregression(correlation):
    noise = np.random.default_rng(1).normal(size=(50, 4, 1000))
    gap = xr.DataArray(signal.lfilter([1], [1, -correlation], noise), dims=("obs", "chain", "draw"))
    result = bd.choose({"a": gap, "b": 0.0, "far": gap * 9 + 50})
    assert result.margin_mcse.mean() == pytest.approx(1 / (1 - correlation) / 4000**0.5, rel=0.06)


def test_ab_test_against_quadrature():
    rng = np.random.default_rng(2)
    rates = {"A": stats.beta(11, 91), "B": stats.beta(16, 86)}
    result = bd.choose({name: -rate.rvs(400_000, rng) for name, rate in rates.items()})
    assert result.decision == "B"
    assert result.p_best.sel(action="B") == pytest.approx(0.85328379, abs=2e-3)
    assert result.evpi == pytest.approx(0.00357809, abs=6e-5)
    regret_a = result.risk.sel(action="A") - result.risk.sel(action="B") + result.evpi
    assert regret_a == pytest.approx(0.05259770, abs=3e-4)


def test_intervals_follow_rcparams_at_call_time():
    with rc_context({"stats.ci_prob": 0.5}):
        result = bd.choose({"a": np.arange(101.0)})
    assert_allclose(result.risk_ci, [[25, 75]])


def test_all_forms_of_probabilities_agree():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(30, 1))
    classifier = LogisticRegression().fit(x, np.where(x[:, 0] > rng.normal(size=30), "bad", "good"))
    p = classifier.predict_proba(x)
    frame = pd.DataFrame(p, columns=classifier.classes_)
    named = xr.DataArray(p, dims=("__obs__", "y_dim"), coords={"y_dim": classifier.classes_})
    results = [
        bd.decide(p, CREDIT, states=classifier.classes_),
        *(bd.decide(form, CREDIT) for form in (frame, pl.from_pandas(frame), named)),
        bd.decide({"good": frame["good"]}, CREDIT),
    ]
    for result in results:
        assert_allclose(result.risk.sel(action="approve").transpose("obs"), 5 * p[:, 0])


def test_stacked_and_named_sample_dims():
    p, loss = random_problem(4, uncertain=True)
    expected = bd.decide(p, loss)
    stack = {"sample": ("chain", "draw")}
    xr.testing.assert_allclose(bd.decide(p.stack(stack), loss.stack(stack)), expected)
    renamed = bd.decide(p.rename(draw="i"), loss.rename(draw="i"), sample_dims=["chain", "i"])
    xr.testing.assert_allclose(renamed, expected)


def test_costs_per_case_match_by_label_and_broadcast_over_one_probability():
    amount = pd.Series([1.0, 100.0], index=["b", "a"])
    loss = bd.loss_table({"approve": {"good": 0, "bad": amount}, "decline": 5})
    result = bd.decide({"bad": pd.Series([0.1, 0.2], index=["a", "b"])}, loss)
    assert result.risk.sel(action="approve").to_series().to_dict() == {"a": 10.0, "b": 0.2}
    assert_allclose(bd.decide({"bad": 0.5}, loss).risk.sel(action="approve", obs="a"), 50)


def test_many_blocks_and_two_case_dims():
    bad = xr.DataArray(np.random.default_rng(5).random((40, 7, 1000)), dims=("obs", "shop", "draw"))
    amount = xr.DataArray(np.arange(40.0), dims="obs")
    result = bd.decide({"bad": bad}, {"approve": {"good": 0, "bad": amount}, "decline": 1})
    assert_allclose(result.risk.sel(action="approve"), (bad * amount).mean("draw"))


def test_no_cases_give_an_empty_result():
    result = bd.decide(pd.DataFrame({"good": [], "bad": []}), CREDIT)
    assert result.risk.shape == (0, 2)
    assert bd.to_frame(result).empty


def test_inputs_are_not_changed():
    p, loss = random_problem(6)
    p = p.isel(obs=0, chain=0).T.copy()
    before = p.copy()
    bd.decide(p, loss)
    xr.testing.assert_identical(p, before)


@pytest.mark.parametrize(
    ("probabilities", "loss", "message"),
    [
        ({"good": 0.7, "bad": 0.3}, {"go": {"good": 0, "Bad": 5}}, r"'Bad'.*'bad'"),
        ({"good": 0.7, "bad": 0.2, "ugly": 0.1}, CREDIT, "'ugly'"),
        (
            {"bad": pd.Series(0.1, index=range(800, 1000))},
            {"go": {"good": 0, "bad": pd.Series(5.0, index=range(200))}},
            r"\[0, 1, .*\[800, 801",
        ),
        ({"bad": [0.1, 0.2]}, {"go": {"good": 0, "bad": [1, 2, 3]}}, "is 3 .* but 2"),
        ({"bad": pd.Series([0.1, np.nan], index=["x", "y"])}, CREDIT, "obs='y'"),
        ({"bad": [0.1, 0.5], "good": [0.9, 0.6]}, CREDIT, "obs=1.*sum to 1"),
        ({"bad": [-0.1]}, CREDIT, "obs=0"),
        ({"bad": 0.1}, {"go": {"good": 0, "bad": [1, np.nan]}}, "state='bad', obs=1"),
        (np.array([[0.5, 0.5]]), CREDIT, "states="),
        (xr.DataArray([[0.5]], dims=("draw", "obs")), CREDIT, "say of which"),
        (
            {"bad": xr.DataArray([0.1, 0.2], dims="draw")},
            {"go": {"good": 0, "bad": xr.DataArray([1, 2], dims="sample")}},
            "draws on",
        ),
        (
            {"bad": [0.1, 0.2]},
            {"go": {"good": 0, "bad": xr.DataArray([1, 2], dims="loan")}},
            "cases on",
        ),
        ({"bad": 0.1}, {"a": {"good": 0, "bad": 1}, "b": {"good": 1}}, "every state"),
        ({"bad": 0.1}, {"a": {"good": 0, "bad": "5"}}, "Expected numbers"),
        ({"bad": 0.1}, np.eye(2), "labelled table"),
    ],
)
def test_bad_input_names_the_cause(probabilities, loss, message):
    with pytest.raises(ValueError, match=message):
        bd.decide(probabilities, loss)


def test_costs_on_different_cases_are_refused_when_the_table_is_built():
    one, other = pd.Series([1, 2], index=[0, 1]), pd.Series([1, 2], index=[1, 2])
    with pytest.raises(ValueError, match="only the first has"):
        bd.loss_table({"go": {"good": one, "bad": other}})


def test_reject_cannot_be_given_twice():
    with pytest.raises(ValueError, match="already an action 'reject'"):
        bd.zero_one_table(["accept", "reject"], reject=0.1)


def test_frame_has_a_row_for_each_case():
    frame = bd.to_frame(bd.decide({"bad": pd.Series([0.3], index=["007"])}, CREDIT))
    assert frame.loc["007", ["decision", "risk_approve", "risk_ci_decline_upper"]].tolist() == [
        "decline",
        1.5,
        0.7,
    ]


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys, bayesdecide as bd
assert not {"pymc", "numba", "dask", "matplotlib"} & set(sys.modules)
bd.decide({"a": 0.2}, bd.zero_one_table(["a", "b"]))
assert "pymc" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@given(seeds, st.integers(1, 8), st.sampled_from([0.3, 3, 30]))
def test_two_states_equal_the_general_case(seed, actions, spread):
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, spread, (6, 1)) + rng.normal(0, spread, (6, 500))
    p = xr.DataArray(special.expit([odds, -odds]), {"state": ["a", "b"]}, ("state", "obs", "draw"))
    costs = rng.integers(-3, 4, (actions, 2)) * rng.choice([1, 1e6], (actions, 2), p=[0.9, 0.1])
    loss = xr.DataArray(costs, {"action": range(actions), "state": ["a", "b"]})
    result, general = bd.decide(p, loss), bd.choose((p * loss).sum("state"))
    for name in ("risk", "risk_ci", "evpi"):
        assert_allclose(result[name], general[name], rtol=1e-9, atol=1e-8)
    if spread < 30:  # beyond that, risks differ by less than their rounding
        assert_allclose(result.p_best, general.p_best)
        assert_allclose(result.margin_mcse, general.margin_mcse, rtol=1e-3, atol=1e-9)


def test_a_named_sample_dim_may_belong_to_the_costs_alone():
    loss = {"approve": {"good": 0, "bad": xr.DataArray([2, 8], dims="run")}, "decline": 1.5}
    result = bd.decide({"bad": 0.25}, loss, sample_dims="run")
    assert result.risk.values.tolist() == [1.25, 1.5]
    assert result.evpi == 0.25


def test_a_series_over_the_states_is_a_row_of_the_table():
    loss = {"approve": pd.Series({"bad": 5, "good": 0}), "decline": {"good": 1, "bad": 0}}
    assert bd.decide({"bad": 0.25}, loss).risk.values.tolist() == [1.25, 0.75]


def test_series_of_draws_are_paired_by_label():
    draws = pd.Series([1.0, 5.0])
    result = bd.choose({"cheap": draws, "dear": (draws + 1)[::-1]})
    assert result.p_best.values.tolist() == [1, 0]
    assert result.evpi == 0


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_tied_draws_are_shared_and_regret_is_against_the_best_of_each_draw(order):
    draws = {"a": [0, 0, 1, 3], "b": [0, 0, 1, 0], "c": [0, 2, 0, 5]}
    result = bd.choose({name: draws[name] for name in order}).sel(action=list("abc"))
    assert result.p_best.values == pytest.approx(np.array([5, 11, 8]) / 24)
    assert result.regret.values == pytest.approx([1, 0.25, 1.75])


def test_equal_rows_of_a_table_share_their_draws():
    loss = {"a": {"x": 0, "y": 1}, "twin": {"x": 0, "y": 1}, "b": {"x": 1, "y": 0}}
    result = bd.decide({"x": xr.DataArray([0.9, 0.8, 0.5, 0.1], dims="draw")}, loss)
    assert result.p_best.values == pytest.approx([1 / 3, 1 / 3, 1 / 3])
    assert result.regret.values == pytest.approx([0.2, 0.2, 0.35])


def test_the_action_that_abstains_may_have_any_name():
    costs = {"accept": {"x": 0, "y": 2}, "reject": {"x": 2, "y": 0}}
    for loss in (
        bd.loss_table(costs | {"refer": 1}, abstain="refer"),
        bd.loss_table(costs, reject=1, abstain="refer") * xr.DataArray([3.0], dims="obs"),
    ):
        assert bd.decide({"x": [0.5]}, loss).decision == "refer"
        assert bd.decide({"x": [0.5]}, loss.sel(action=["accept", "reject"])).decision == "accept"
    with pytest.raises(ValueError, match="abstain is 'ask'"):
        bd.loss_table(costs, abstain="ask")


@pytest.mark.parametrize("ours", [(0, 1), (0.0, 1.0), (False, True), ("0", "1")])
def test_a_label_is_the_same_however_it_is_typed(ours):
    loss = {"go": {1: 5, 0: 0}, "stop": {0: 1, 1: 0}}
    for chances in ({ours[1]: 0.3}, {ours[0]: 0.7, ours[1]: 0.3}):
        assert bd.decide(chances, loss).risk.values == pytest.approx([1.5, 0.7])


@pytest.mark.parametrize("centre", [-700, -40, -6, 0, 6, 40])
def test_two_states_interval_is_numpys_however_skewed_the_draws(centre):
    spreads = np.array([0, 1e-9, 0.1, 1, 3, 30])
    odds = centre + np.random.default_rng(0).normal(size=(1001, 1)) * spreads
    both = np.exp(-np.logaddexp(0, odds[..., None] * [1, -1]))
    draws = xr.DataArray(both[None], {"state": [0, 1]}, ("chain", "draw", "obs", "state"))
    found = bd.decide(draws, {"stay": {0: 0, 1: 1}, "go": {0: 3, 1: 0}}).risk_ci.sel(action="stay")
    expected = np.quantile(both[..., 1], [0.055, 0.945], axis=0).T
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-15)
