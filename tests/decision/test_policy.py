"""Loss functions, amounts and actions that change the outcome, on the built-in models."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesdecide as bd

DRAWS = ("chain", "draw")
NEW = pd.DataFrame({"warm": [-1.0, 0.0, 2.0], "margin": [1, 4, 9]}, index=[7, 3, 5])
MAIL = {"mail": {"mailed": 1}, "none": {"mailed": 0}}
GAINS = {"mail": {"buys": -9, "no": 1}, "none": {"buys": -10, "no": 0}}


def waste(y, stock, margin):
    return margin * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)


def revenue(y, price):
    return -(price - 20) * y


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    past = pd.DataFrame({"price": rng.uniform(20, 80, 300), "warm": rng.normal(size=300)})
    past["sold"] = 200 - 2 * past.price + 10 * past.warm + rng.normal(0, 8, 300)
    return bd.fit(past, "sold", model="regression", seed=1)


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    past = pd.DataFrame({"mailed": rng.integers(2, size=2000), "warm": rng.normal(size=2000)})
    past["y"] = np.where(rng.logistic(size=2000) < 0.6 * past.mailed + 2 * past.warm, "buys", "no")
    return bd.fit(past, "y", model="logistic", seed=1)


def test_each_case_gets_its_own_quantile(sales):
    new = NEW.assign(price=50)
    mean, sd = sales.predict(new, noise=False), sales.idata.posterior["sigma"]
    exact = [
        optimize.brentq(
            lambda y, m=m, at=at: stats.norm.cdf(y, mean[..., at], sd).mean() - m / (m + 1), 0, 300
        )
        for at, m in enumerate(NEW.margin)
    ]
    amount = sales.decide(new, waste, bounds=(0, 1e6))
    assert list(amount.obs) == [7, 3, 5]
    assert_allclose(amount.decision, exact, atol=0.15)
    listed = sales.decide(new, waste, actions=range(200))
    assert_allclose(listed.decision, exact, atol=0.55)
    assert_allclose(listed.risk.min("action"), amount.risk, rtol=3e-3)


def test_bounds_may_be_columns_or_labelled_and_say_when_they_hold(sales):
    new = NEW.assign(price=50, shelf=[500, 100, 500])
    found = sales.decide(new, waste, bounds=(pd.Series({3: 0, 5: 0, 7: 95}), "shelf"))
    assert found.decision.values[:2].tolist() == [95, 100]
    assert found.at_bound.values.tolist() == [True, True, False]
    assert found.decision_mcse.values[:2].tolist() == [0, 0]


def test_the_best_price_of_a_line_is_half_way_to_its_root(sales):
    cheap, dear = (sales.predict(NEW.assign(price=p), noise=False) for p in (50, 51))
    free = cheap + 50 * (cheap - dear)
    dear = free + dear - cheap
    exact = (free.mean(DRAWS) / (free - dear).mean(DRAWS) + 20) / 2
    found = sales.decide(NEW, revenue, bounds=(20, 80), do="price")
    assert_allclose(found.decision, exact, atol=0.01)
    draws = revenue(free + (dear - free) * found.decision, found.decision)
    assert_allclose(found.risk_ci, draws.quantile([0.055, 0.945], DRAWS).T, rtol=1e-4)
    listed = sales.decide(NEW.assign(price=np.nan), revenue, actions=range(50, 70), do="price")
    assert_allclose(listed.decision, exact.round())


def test_an_action_that_sets_inputs_equals_probabilities_with_an_action_dim(customers):
    each = [customers.predict(NEW.assign(mailed=mailed)) for mailed in (0, 1)]
    chances = xr.concat(each, "action").assign_coords(action=["none", "mail"])
    risks = (chances * bd.loss_table(GAINS)).sum("state")
    found = customers.decide(NEW, GAINS, do=MAIL)
    assert found.decision.values.tolist() == ["none", "mail", "none"]
    xr.testing.assert_allclose(found.risk, risks.mean(DRAWS).T.sel(action=found.action))
    assert_allclose(
        found.evpi, risks.mean(DRAWS).min("action") - risks.min("action").mean(DRAWS), atol=1e-12
    )
    assert_allclose(found.probability.sel(action="mail"), each[1].mean(DRAWS))
    for given in (chances, {"buys": chances.sel(state="buys", drop=True)}):
        other = bd.decide(given, GAINS).sel(state=found.state)
        xr.testing.assert_allclose(other, found.drop_vars("unfamiliar"))
    as_function = customers.decide(
        NEW, lambda y, mailed: mailed - 10 * (y == "buys"), actions=[1, 0], do="mailed"
    )
    assert_allclose(as_function.risk, found.risk)


def test_abstaining_at_a_fixed_cost_needs_no_inputs(customers):
    found = customers.decide(NEW, bd.loss_table(GAINS, reject=-5, abstain="ask"), do=MAIL)
    assert found.decision.values.tolist() == ["ask", "mail", "none"]


@pytest.mark.parametrize("options", [{"bounds": (20, 80)}, {"actions": [50, 60]}])
def test_a_book_of_prices_has_the_predictive_mean_and_variance(sales, options):
    new = pd.DataFrame({"warm": np.linspace(-1, 1, 30)})
    policies = {"best": None, "fifty": 50}
    books = sales.portfolio(new, revenue, policies, do="price", seed=1, **options)
    expected = revenue(sales.predict(new.assign(price=50), noise=False), 50).sum("obs")
    variance = expected.var() + 30 * 30**2 * sales.idata.posterior["variance"].mean()
    assert_allclose(books.expected_total.sel(policy="fifty"), expected, rtol=1e-4)
    assert books.sd.sel(policy="fifty") == pytest.approx(np.sqrt(variance.item()), rel=0.04)
    assert xr.corr(*books.total.T) > 0.95  # common random numbers
    decided = sales.decide(new, revenue, do="price", **options).risk
    assert_allclose(books.risk[0], decided.min(decided.dims[1:]).sum())


def test_a_book_of_mailings_gives_each_case_the_outcome_of_its_own_action(customers):
    new = pd.DataFrame({"warm": np.linspace(-2, 2, 100)})
    books = customers.portfolio(new, GAINS, {"mail": "mail", "none": "none"}, do=MAIL, seed=1)
    for action, setting in MAIL.items():
        alone = customers.portfolio(new.assign(**setting), GAINS, action, seed=1)
        assert_allclose(books.total.sel(policy=action), alone.total)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (waste, {"bounds": (0, "shelf")}),
        (waste, {"actions": range(80, 130, 5)}),
        (revenue, {"bounds": (20, 80), "do": "price"}),
    ],
)
def test_partitions_give_the_same_result(sales, loss, options):
    new = NEW.assign(price=50, shelf=[500, 100, 500]).rename_axis("obs").to_xarray()
    lazy = sales.decide(new.chunk(obs=2), loss, **options)
    assert lazy.decision.chunks
    xr.testing.assert_allclose(lazy.compute(), sales.decide(new, loss, **options), rtol=1e-9)
    books = (sales.portfolio(x, loss, seed=1, **options) for x in (new, new.chunk(obs=2)))
    xr.testing.assert_allclose(*books)


def test_a_loss_may_be_written_for_numbers_or_labelled_arrays(sales):
    new, margin = NEW.assign(price=50), NEW.margin.rename_axis("obs").to_xarray()[::-1]
    spellings = [
        lambda y, stock, margin: margin * (y - stock) if y > stock else stock - y,
        lambda y, stock: waste(y, stock, margin),
        lambda y, stock, *, margin=100: waste(y, stock, margin),
    ]
    expected = sales.decide(new, waste, actions=[90, 110]).risk
    for loss in spellings:
        assert_allclose(sales.decide(new, loss, actions=[90, 110]).risk, expected)
    fixed = sales.decide(new, partial(waste, margin=4), actions=[90, 110]).risk
    assert_allclose(fixed.sel(obs=3), expected.sel(obs=3))
    assert fixed.sel(obs=7, action=90) > expected.sel(obs=7, action=90)


def test_an_infinite_loss_forbids_an_action_or_a_range(sales):
    def capped(y, stock, margin):
        return np.where(stock > 95, np.inf, waste(y, stock, margin))

    new = NEW.assign(price=50)
    assert sales.decide(new, capped, actions=[90, 95, 100]).decision.values.tolist() == [90, 95, 95]
    assert_allclose(sales.decide(new, capped, bounds=(0, 200)).decision[1:], 95, atol=0.05)


@pytest.mark.parametrize(("size", "cost"), [(6, 20), (10, 30), (3, 2)])
def test_a_cost_for_each_pallet_finds_the_best_full_one(sales, size, cost):
    def loss(y, stock, margin):
        return waste(y, stock, margin) + cost * np.ceil(stock / size)

    new = pd.DataFrame({"warm": np.linspace(-1.5, 1.5, 30), "margin": 9, "price": 50})
    listed = sales.decide(new, loss, actions=range(60, 150)).risk.min("action")
    assert_allclose(sales.decide(new, loss, bounds=(0, 200)).risk, listed, atol=0.05)


def test_a_case_is_unfamiliar_at_the_amount_chosen():
    rng = np.random.default_rng(0)
    past = pd.DataFrame({"price": rng.uniform(20, 80, 300), "y": rng.random(300) < 0.5})
    fit, new = bd.fit(past, "y", model="naive", seed=1), pd.DataFrame({"low": [-5000, 30]})
    with warnings.catch_warnings(action="ignore", category=bd.UnfamiliarWarning):
        far = fit.decide(new, lambda y, a: -a, bounds=("low", 1000), do="price")
    near = fit.decide(
        new.to_xarray().chunk(1), lambda y, a: abs(a - 50), bounds=("low", 80), do="price"
    )
    assert far.unfamiliar.all()
    assert not near.unfamiliar.any()


def test_the_lower_of_two_local_minima_wins(sales):
    def loss(y, a):
        return 0 * y + np.minimum((a - 12.5) ** 2 + 1e-3, (a - 81) ** 2)

    found = sales.decide(NEW.assign(price=50), loss, bounds=(0, 100))
    assert_allclose(found.decision, 81)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda y, a, cost: y, {"actions": [1]}, r"lacks \['cost'\]"),
        (lambda y, a: (y - a).mean(), {"actions": [1]}, "each element"),
        (lambda y, a: abs(y - y.mean() - a), {"bounds": (0, 1)}, "each element"),
        (lambda y, a: np.log(100 - y) + a, {"actions": [1]}, "NaN or -inf at obs=7"),
        (lambda y, a: y - a, {}, "keeps falling"),
        (lambda y, a, margin: y * a * margin / margin.max(), {"actions": [1]}, "each element"),
        (lambda y, a: -np.log(y - a) - a / 10, {"bounds": (0, 200)}, "NaN for every amount"),
        (lambda y, a: y / float(a), {"actions": [0, 1]}, "division by zero"),
        ("linex", {}, "depends on outcomes"),
        (lambda y, a: np.exp(a - y) - a, {"actions": [90, 91]}, "depends on outcomes"),
        (partial(bd.losses.pinball, q=0.9), {}, r"takes \['quantile'\]"),
        (waste, {"actions": [1], "bounds": (0, 1)}, "one or the other"),
        (waste, {"actions": [1, 1]}, "repeat"),
        (waste, {"actions": []}, "empty"),
        (waste, {"actions": range(10**9)}, "limit"),
        (waste, {"bounds": (2, 1)}, "lower first"),
        (waste, {"bounds": (0, pd.Series([1, 2, 3]))}, "labels"),
        (waste, {"bounds": (0, 1), "reject_unfamiliar": True}, "needs an action that abstains"),
        (waste, {"bounds": (0, 1), "prior": "uniform"}, "base rate"),
        (revenue, {"do": "price"}, "finite bounds"),
        (revenue, {"bounds": (0, 1), "do": "margin"}, "would change no outcome"),
        (revenue, {"actions": [1, 2], "do": {1: {"price": 1}}}, "Give each"),
        (GAINS, {}, "predicts a quantity"),
        (GAINS, {"actions": ["mail"]}, "lists its own actions"),
        ("log", {}, "picks no action"),
    ],
)
def test_bad_input_names_its_cause(sales, loss, options, message):
    with pytest.raises(ValueError, match=message):
        sales.decide(NEW.assign(price=50), loss, **options)


def test_an_action_cannot_set_a_level_that_training_never_showed():
    fit = bd.fit(bd.simulate_loans(200, seed=1), "status", model="logistic", features=["housing"])
    loss = {"a": {"good": 0, "bad": 1}, "b": {"good": 0, "bad": 1}}
    with pytest.raises(ValueError, match=r"'Rent'.*knows only"):
        fit.decide(None, loss, do={"a": {"housing": "own"}, "b": {"housing": "Rent"}})
    with pytest.raises(ValueError, match="any amount"):
        fit.decide(None, lambda y, a: a, bounds=(0, 1), do="housing")
