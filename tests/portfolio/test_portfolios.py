from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesdecide as bd
from bayesdecide.decision.probabilities import as_predictive

COUNT = {"hold": {"good": 0, "bad": 1}}
CREDIT = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


@pytest.fixture
def problem():
    """Three states, and costs that vary by case and by draw."""
    rng = np.random.default_rng(1)
    coords = {"chain": [0, 1], "draw": range(1000), "obs": range(100, 160), "state": list("xyz")}
    p = xr.DataArray(rng.dirichlet([2, 1, 1], (2, 1000, 60)), coords)
    amount = xr.DataArray(rng.uniform(1, 5, 60), {"obs": p.obs})[::-1]
    rate = xr.DataArray(rng.uniform(0.5, 1.5, (2, 1000)), dims=["chain", "draw"])
    costs = {"a": {"z": amount * rate, "y": 1, "x": -1}, "b": {"x": 2, "y": 0, "z": -amount}}
    return p, bd.loss_table(costs, reject=0.2)


def test_exchangeable_cases_are_beta_binomial():
    p = xr.DataArray(np.random.default_rng(1).beta(3, 7, 40_000), dims="draw")
    book = bd.portfolio({"bad": p.expand_dims(obs=30)}, COUNT, level=0.9, seed=1)
    exact, defaults = stats.betabinom(30, 3, 7), np.arange(31)
    seen = (book.total.values[:, None] <= defaults).mean(axis=0)
    assert abs(seen - exact.cdf(defaults)).max() < 0.008
    assert book.sd == pytest.approx(exact.std(), rel=0.015)
    assert book.value_at_risk == exact.ppf(0.9)
    shortfall = exact.ppf(np.linspace(0.9, 1, 2001)[:-1] + 2.5e-5).mean()
    assert abs(book.expected_shortfall - shortfall) < 3 * book.expected_shortfall_mcse


def test_plain_probabilities_give_independent_outcomes():
    book = bd.portfolio({"bad": np.full(2000, 0.3)}, COUNT, seed=2)
    assert book.total.sizes == {"sample": 4000}
    assert book.risk == pytest.approx(600)
    assert book.sd == pytest.approx(np.sqrt(2000 * 0.21), rel=0.04)
    assert abs(np.corrcoef(book.total[1:], book.total[:-1])[0, 1]) < 0.05


def test_tail_errors_are_honest():
    amounts = np.random.default_rng(1).uniform(1, 2, 40)
    loss = bd.loss_table({"hold": {"good": 0, "bad": amounts}})
    books = xr.concat([bd.portfolio({"bad": 0.3}, loss, seed=s) for s in range(40)], "seed")
    for name in ("value_at_risk", "expected_shortfall"):
        assert 0.7 < books[name].std() / books[f"{name}_mcse"].mean() < 1.4


def test_per_case_and_uncertain_costs(problem):
    p, loss = problem
    result, book = bd.decide(p, loss), bd.portfolio(p, loss, seed=3)
    costs = loss.sel(action=result.decision, obs=p.obs)
    means = (p * costs).sum("state")
    assert_allclose(book.expected_total, means.sum("obs"))
    luck = ((p * costs**2).sum("state") - means**2).sum("obs")
    scores = (book.total - book.expected_total) / np.sqrt(luck)
    assert abs(scores.mean()) < 0.07
    assert scores.std() == pytest.approx(1, abs=0.05)
    assert book.cases.to_series().to_dict() == result.decision.to_series().value_counts().to_dict()


def test_policies_share_draws_and_outcomes(problem):
    p, loss = problem
    result = bd.decide(p, loss)
    policies = {
        "bayes": None,
        "result": result,
        "shuffled": result.decision.to_series()[::-1],
        "listed": result.decision.values.tolist(),
        "refer": "reject",
        "capped": bd.allocate(result, {"reject": 0}),
    }
    books = bd.portfolio(p, loss, policies, seed=4)
    alone = bd.portfolio(p, loss, seed=4).total
    for name in list(policies)[:4]:
        assert_array_equal(books.total.sel(policy=name), alone)
    assert_allclose(books.total.sel(policy="refer"), 12)
    assert books.risk.sel(policy="capped") == pytest.approx(policies["capped"].total_risk.item())
    assert_allclose(books.difference, books.risk - books.risk[0], atol=1e-9)
    assert_allclose(books.difference_ci.sel(policy="listed"), 0)
    assert books.p_best.sum() == pytest.approx(1)


def test_parts_add_up_and_each_block_is_read_once(problem):
    p, loss = problem

    cases, read = as_predictive(p), []
    lazy = replace(
        cases, probabilities=lambda rows: read.extend(np.r_[rows]) or cases.probabilities(rows)
    )
    whole = bd.portfolio(lazy, loss, {"bayes": None, "a": "a"}, seed=5).total.sel(policy="bayes")
    parts = bd.portfolio(p.chunk(obs=(23, 37)), loss, seed=5)
    assert_allclose(parts.total, whole, atol=1e-10)
    assert sorted(read) == list(range(60))


def test_ties_and_impossible_states_go_as_in_decide():
    tie = bd.portfolio({"a": [0.9, 0.7]}, bd.zero_one_table(["a", "b"], reject=0.1), seed=1)
    assert tie.cases.sel(action="reject") == 2
    loss = {"go": {"bad": np.inf, "good": -1}, "stop": 0}
    assert_array_equal(bd.portfolio({"bad": [0, 0.5]}, loss, seed=1).total, -1)
    with pytest.raises(ValueError, match="obs=1 is forbidden"):
        bd.portfolio({"bad": [0, 0.5]}, loss, "go")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "Approve"}, "'Approve'.*'approve'"),
        ({"policy": ["approve"] * 3}, "length of 'obs' is 3"),
        ({"policy": xr.DataArray(["approve"] * 2, {"obs": [1, 2]})}, "labels of the policy"),
        ({"policy": {}}, "empty"),
        ({"level": 95}, "level is 95"),
        ({"books": 1}, "books is 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.portfolio({"bad": xr.DataArray([0.1, 0.2], {"obs": [0, 1]})}, CREDIT, **options)
