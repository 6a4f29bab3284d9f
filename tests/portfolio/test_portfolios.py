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
        ({"correlation": 15}, "correlation is 15"),
        ({"books": 1}, "books is 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.portfolio({"bad": xr.DataArray([0.1, 0.2], {"obs": [0, 1]})}, CREDIT, **options)


def test_a_large_book_has_the_tail_of_vasicek():
    loans = {"bad": np.full(1000, 0.05)}
    book = bd.portfolio(loans, COUNT, correlation=0.15, level=0.99, books=30_000, seed=1)
    # A thousand loans' own luck adds about 0.002 to the limit.
    assert book.value_at_risk / 1000 == pytest.approx(0.2099, abs=0.008)
    assert book.risk == pytest.approx(50)
    assert (book.correlation, book.books) == (0.15, 30_000)
    assert "0.15" in book.assumption


@pytest.mark.parametrize("state", ["bad", "good"])
def test_two_loans_default_together_as_a_bivariate_normal_says(state):
    p = xr.DataArray(np.random.default_rng(1).uniform(0.9, 1.1, (50, 1)), dims=["draw", "obs"])
    p = p.isel(obs=[0, 0]) * [0.1, 0.4]
    book = bd.portfolio(
        {state: p if state == "bad" else 1 - p}, COUNT, correlation=0.6, books=50_020, seed=1
    )
    both = stats.multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).cdf(stats.norm.ppf(p)).mean()
    assert book.total.sizes == {"sample": 50_020}
    assert (book.total == 2).mean() == pytest.approx(both, abs=0.004)
    assert book.total.mean() == pytest.approx(p.sum("obs").mean().item(), abs=0.01)


def test_more_books_than_draws_have_honest_errors():
    def book(seed):
        p = xr.DataArray(np.random.default_rng(seed).beta(3, 7, 200), dims="draw")
        loss = bd.loss_table({"hold": {"good": 0, "bad": np.linspace(1, 2, 30)}})
        return bd.portfolio({"bad": p.expand_dims(obs=30)}, loss, level=0.9, books=6100, seed=seed)

    books = xr.concat([book(seed) for seed in range(40)], "seed")
    assert len(np.unique(books.total[0])) > 1000
    for name in ("risk", "value_at_risk", "expected_shortfall"):
        assert 0.7 < books[name].std() / books[f"{name}_mcse"].mean() < 1.4


@pytest.mark.parametrize("books", [None, 700, 5000])
def test_the_factor_is_shared_by_partitions_and_policies_and_changes_no_decision(problem, books):
    p = problem[0].sel(state="x", drop=True)
    p = xr.concat([p, 1 - p], xr.DataArray(["good", "bad"], dims="state", name="state"))
    options = {"correlation": 0.3, "books": books, "seed": 1}
    policies = {"bayes": None, "all": "approve"}
    whole = bd.portfolio(p, CREDIT, policies, **options)
    parts = bd.portfolio(p.chunk(obs=(23, 37)), CREDIT, "approve", **options)
    assert_allclose(parts.total, whole.total.sel(policy="all"))
    plain = bd.portfolio(p, CREDIT, policies, seed=1)
    same = ["risk", "cases", "difference"]
    xr.testing.assert_allclose(whole[same], plain[same])
    assert (whole.sd > 2 * plain.sd).all()
    assert "independent" in plain.assumption


def test_every_kind_of_action_meets_the_same_factor():
    loans = bd.simulate_loans(300, seed=1)
    fit = bd.fit(loans, "status", model="logistic", features=["amount", "income"], seed=1)
    cases = loans.head(obs=20).assign(amount=("obs", np.full(20, 9000.0)))
    options = {"correlation": 0.4, "books": 8000, "seed": 2}
    expected = fit.portfolio(cases, COUNT, **options).total

    def defaults(y, amount):
        return (y == "bad") * (amount / 9000)

    for policy in [
        {"actions": [9000]},
        {"bounds": (8000, 9000)},
        {"bounds": (8000, 9000), "do": "amount"},
        {"actions": [8000, 9000], "do": "amount"},
    ]:
        assert_allclose(fit.portfolio(cases, defaults, 9000, **policy, **options).total, expected)
    plain, some = {"good": [0.9, 0.7], "bad": [0.1, 0.3]}, {"correlation": 0.4, "seed": 1}
    amounts = bd.portfolio(plain, defaults, 9000, bounds=(0, 9000), **some)
    assert_allclose(amounts.total, bd.portfolio(plain, COUNT, **some).total)


def test_a_factor_needs_two_states(problem):
    with pytest.raises(ValueError, match=r"two states.*'x', 'y', 'z'"):
        bd.portfolio(*problem, correlation=0.1)
