"""Quantities of any likelihood, and losses that are functions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from bayesdecide.predictive import Distribution, QuantityPredictive


def waste(y, stock, margin):
    return margin * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)


def newsvendor(y, stock):
    return waste(y, stock, 3)


def sales(count, seed):
    rng = np.random.default_rng(seed)
    x, margin = rng.normal(size=count), rng.uniform(1, 5, count)
    sold = rng.normal(50 + 8 * x, 5)
    table = pd.DataFrame({"x": x, "margin": margin, "cap": 50 + 2 * margin, "sold": sold})
    return table.set_axis(np.arange(count) + 1000 * seed)


PAST, NEW = sales(150, 1), sales(120, 2)


@pytest.fixture(scope="module")
def line():
    return bd.fit(PAST, "sold", model="regression", features=["x"], draws=250, seed=1)


class Poisson(Distribution):
    discrete = True

    def log_density(self, y, rate):
        return stats.poisson.logpmf(y, rate)

    def draw(self, rng, size, rate):
        return rng.poisson(rate, size)

    def mean(self, rate):
        return rate

    def centre(self, rate):
        return rate

    def support(self, rate):
        return 0, np.inf


COUNTS = pd.DataFrame({"sold": np.random.default_rng(0).poisson(6, 40), "x": np.arange(40.0)})
SHAPE, RATE = 1 + COUNTS.sold.sum(), len(COUNTS)


@pytest.fixture(scope="module")
def normal():
    return bd.fit(COUNTS, "sold", model="regression", seed=1)


@pytest.fixture(scope="module")
def poisson(normal):
    """A fit that predicts from the exact Gamma posterior of a Poisson rate under a flat prior."""
    rates = stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, SHAPE) / RATE
    fit = replace(normal, options=None)
    fit._predictor = lambda table, layout: QuantityPredictive(
        layout=layout, distribution=Poisson(), parameters=lambda rows: [rates[None]]
    )
    return fit


def test_a_count_is_scored_by_its_negative_binomial_predictive(poisson):
    y, exact = np.arange(15), stats.nbinom(SHAPE, RATE / (RATE + 1))
    result = bd.evaluate(poisson, pd.DataFrame({"sold": y}), newsvendor, actions=range(30))
    assert result.risk == pytest.approx(newsvendor(y, exact.ppf(0.75)).mean())
    assert result.log_loss == pytest.approx(-exact.logpmf(y).mean(), rel=1e-4)
    assert result.mse == pytest.approx(np.square(y - exact.mean()).mean(), rel=1e-4)
    assert (result.baseline_action, result.baseline_risk) == (11, newsvendor(y, 11).mean())


def test_leaving_out_a_count_gives_the_conjugate_answer(poisson):
    y = COUNTS.sold.values
    exact = stats.nbinom(SHAPE - y, (RATE - 1) / RATE)
    result = bd.loo_risk(poisson, newsvendor, actions=range(30))
    np.testing.assert_array_equal(result.decision, exact.ppf(0.75))
    assert result.log_loss == pytest.approx(-exact.logpmf(y).mean(), rel=1e-3)
    np.testing.assert_allclose(bd.loo_risk(poisson, "squared").prediction, exact.mean(), rtol=1e-3)


@pytest.mark.parametrize("data", [None, COUNTS])
def test_a_mass_is_not_set_against_a_density(poisson, normal, data):
    fits = {"count": poisson, "normal": normal}
    with pytest.raises(ValueError, match="log losses cannot be compared"):
        bd.compare(fits, data=data)
    table = bd.compare(fits, newsvendor, actions=iter(range(30)), data=data)
    assert ("log_loss" in table, len(table)) == (False, 2)


@pytest.mark.parametrize(
    "options",
    [{"actions": range(20, 90)}, {"bounds": (0, 55)}, {"bounds": (0, "cap")}, {}],
    ids=str,
)
def test_the_decisions_are_those_of_decide_eagerly_and_in_partitions(line, options):
    cases = NEW.assign(sold=NEW.sold[7:])
    result = bd.evaluate(line, cases, waste, **options)
    costs = waste(NEW.sold, line.decide(NEW, waste, **options).decision.values, NEW.margin)[7:]
    assert (result.risk, result.se) == pytest.approx((costs.mean(), stats.sem(costs)), rel=1e-6)
    assert (result.cases, result.unlabelled) == (113, 7)
    lazy = bd.evaluate(line, cases.to_xarray().chunk(index=50), waste, **options)
    xr.testing.assert_allclose(lazy, result, rtol=1e-5)


def test_the_baseline_is_the_best_constant(line):
    def costs(stocks):
        return waste(NEW.sold.values[:, None], stocks, NEW.margin.values[:, None]).mean(axis=0)

    listed = bd.evaluate(line, NEW, waste, actions=range(20, 90))
    assert listed.baseline_action == 20 + costs(np.arange(20, 90)).argmin()
    # This loss has its kinks at the outcomes, so one of them is the best amount.
    amount, each = bd.evaluate(line, NEW, waste, bounds=(0, 200)), costs(NEW.sold.values)
    assert amount.baseline_action == pytest.approx(NEW.sold.values[each.argmin()], abs=1e-3)
    assert amount.savings == pytest.approx(each.min() - amount.risk.item(), rel=1e-6)
    capped = bd.evaluate(line, NEW, waste, bounds=(0, "cap"))
    each = costs(np.minimum([*NEW.sold, *NEW.cap], NEW.cap.values[:, None]))
    assert capped.baseline_risk == pytest.approx(each.min(), rel=1e-6)


def test_a_loss_without_columns_takes_its_constant_from_training(line):
    best = np.quantile(PAST.sold, 0.75, method="inverted_cdf")
    assert bd.evaluate(line, NEW, newsvendor).baseline_action == pytest.approx(best)
    assert bd.evaluate(line, NEW, newsvendor, bounds=(0, 40)).baseline_action == pytest.approx(40)


def test_there_is_no_baseline_if_no_amount_is_allowed_in_every_case(line):
    def near(y, stock, x):
        return np.where(abs(stock - 50 - 8 * x) < 6, abs(y - stock), np.inf)

    result = bd.evaluate(line, NEW, near)
    assert (np.isfinite(result.risk), "savings" in result) == (True, False)


def test_a_classifier_takes_columns_and_amounts(fit, applicants):
    def lost(status, action, amount):
        return np.where(action == "approve", (status == "bad") * amount, 900)

    table = {"approve": {"good": 0, "bad": applicants.amount}, "decline": 900}
    result = bd.evaluate(fit, applicants, lost, actions=["approve", "decline"])
    xr.testing.assert_allclose(result, bd.evaluate(fit, applicants, table))
    said = bd.evaluate(fit, applicants, lambda y, p: (p - (y == "bad")) ** 2, bounds=(0, 1))
    assert said.risk == pytest.approx(said.brier.item(), rel=1e-3)
    assert said.baseline_action == pytest.approx((applicants.status == "bad").mean().item())


def test_refits_keep_each_case_its_bounds(line):
    result = bd.loo_risk(line, "squared", bounds=(0, PAST.cap[::-1]), folds=3)
    means = bd.loo_risk(line, "squared", folds=3).prediction
    np.testing.assert_allclose(result.decision, np.minimum(means, PAST.cap.values), rtol=1e-4)


def test_what_cannot_be_scored_is_refused(line):
    for call, message in [
        (lambda: bd.loo_risk(line, waste), r"\['margin'\].*keeps only its features"),
        (lambda: bd.compare({1: line}, newsvendor, bounds=(0, "cap")), r"\['cap'\].*keeps only"),
        (lambda: bd.evaluate(line, NEW, newsvendor, bounds=(0, 1), do="x"), "another action"),
        (lambda: bd.loo_risk(line, newsvendor, bounds=(0, 1), do="x"), "another action"),
        (lambda: bd.compare({1: line}, newsvendor, bounds=(0, 1), do="x"), "portfolio"),
        (lambda: bd.evaluate(line, NEW, actions=[1, 2]), "takes no actions="),
        (lambda: bd.evaluate(line, NEW, "brier"), "is for labels"),
        (lambda: bd.loo_risk(line, prior="uniform"), "a quantity has none"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
