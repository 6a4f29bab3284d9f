import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import roc_auc_score

import bayesdecide as bd
from bayesdecide.evaluation.ranking import Ranking


def tied(rows, seed):
    rng = np.random.default_rng(seed)
    chances = rng.beta(1, 3, rows).round(1)
    return rng.random(rows) < 0.05 + 0.8 * chances, chances


@pytest.mark.parametrize("useful", [True, False])
def test_auc_and_ks_equal_scikit_learn_and_scipy(useful):
    bad, chances = tied(400, 1)
    chances = chances if useful else 1 - chances
    result = bd.evaluate(np.where(bad, "bad", "good"), {"bad": chances})
    assert result.auc == pytest.approx(roc_auc_score(bad, chances), abs=1e-14)
    assert result.gini == pytest.approx(stats.somersd(bad * 1, chances).statistic)
    assert result.ks == pytest.approx(stats.ks_2samp(chances[bad], chances[~bad]).statistic)
    wins = (1 + np.sign(chances[bad][:, None] - chances[~bad])) / 2
    delong = stats.sem(wins.mean(axis=0)) ** 2 + stats.sem(wins.mean(axis=1)) ** 2
    assert result.auc_se == pytest.approx(np.sqrt(delong))


def test_the_errors_are_the_spread_over_samples():
    samples = (tied(1500, seed) for seed in range(300))
    found = pd.DataFrame(Ranking.of(np.c_[1 - p, p], y, None).variables() for y, p in samples)
    assert_allclose(found[["auc_se", "ks_se"]].mean(), found[["auc", "ks"]].std(), rtol=0.15)


def test_weighted_ranks():
    (bad, chances), times = tied(200, 2), np.arange(200) % 4
    found = Ranking.of(np.c_[1 - chances, chances], bad, 1.0 * times).variables()
    assert found["auc"] == pytest.approx(roc_auc_score(bad, chances, sample_weight=times))
    bad, chances = bad.repeat(times), chances.repeat(times)
    assert found["ks"] == pytest.approx(stats.ks_2samp(chances[bad], chances[~bad]).statistic)


def test_ranks_at_the_edges(fit):
    assert bd.evaluate(["a", "b"], {"a": [1e-20, 1e-30], "b": [1, 1]}).auc == 1
    constant = bd.evaluate(["a", "b", "b"], {"a": [0.3] * 3})
    assert (constant.auc, constant.ks) == (0.5, 0)
    assert bd.evaluate(["a", "a"], {"a": [0.3, 0.4], "b": [0.7, 0.6]}).auc.isnull()
    assert "auc" not in bd.loo_risk(fit)


@pytest.fixture
def cases(applicants):
    """Groups with a gap, rows with no outcome, and a group that has only those."""
    table = applicants.to_dataframe()
    table["team"] = np.resize(np.array(["b", "a", None, "a", 7], object), 300)
    table.loc[:809, "status"] = None
    table.loc[:801, "team"] = "new"
    return table


def priced(table):
    amount = table["amount"][::-1]
    costs = {"approve": {"good": -0.1 * amount, "bad": 0.5 * amount}, "decline": 0}
    return bd.loss_table(costs, reject=-20)


def test_each_group_is_evaluated_as_if_alone(fit, cases):
    result = bd.evaluate(fit, cases, priced(cases), by="team", prior={"bad": 0.2})
    assert list(result.group.values) == [7, "a", "b", "missing", "new"]
    for label, own in cases[2:].groupby(cases["team"].fillna("missing"), sort=False):
        alone = bd.evaluate(fit, own, priced(own), prior={"bad": 0.2})
        found = result.sel(group=label, drop=True)
        xr.testing.assert_allclose(found.drop_vars("share"), alone)
        assert_allclose(found.share, alone.confusion.sum("state") / alone.cases)
    empty = result.sel(group="new")
    assert (empty.cases, empty.unlabelled, empty.confusion.sum()) == (0, 2, 0)
    assert empty.risk.isnull()
    assert len(bd.to_frame(result)) == 5


def test_groups_in_every_form(fit, cases):
    loss, chances = priced(cases), fit.predict(cases)
    expected = bd.evaluate(fit, cases, loss, by="team")
    chunked = xr.Dataset.from_dataframe(cases).chunk(obs=(1, 5, 94, 200))
    for found in [
        bd.evaluate(fit, cases, loss, by=cases["team"][::-1]),
        bd.evaluate(fit, cases, loss, by=list(cases["team"])),
        bd.evaluate(fit, chunked, loss, by="team"),
        bd.evaluate(fit, cases, loss, by=chunked["team"]),
        bd.evaluate(cases["status"], chances, loss, by=cases["team"][::-1]),
        bd.evaluate(cases["status"], chances.chunk(obs=99), loss, by=cases["team"]),
        bd.evaluate(cases["status"][::-1], fit.cases(cases), loss, by="team"),
    ]:
        xr.testing.assert_allclose(found, expected)


def test_periods_of_a_quantity(curve):
    past, new = curve[0], curve[1][:60]
    fit = bd.fit(past, "y", model="regression", seed=1)
    new = new.assign(month=np.resize(pd.to_datetime(["2024-11-01", "2024-02-01"]), 60), k=2)
    options = {"loss": lambda y, a, k: k * abs(y - a), "actions": [-1, 0, 1]}
    result = bd.evaluate(fit, new, by="month", **options)
    assert list(result.group.values) == ["2024-02-01", "2024-11-01"]
    assert result.risk[0] == pytest.approx(bd.evaluate(fit, new[1::2], **options).risk.item())
    decided = fit.decide(new[1::2], **options).decision.values
    assert_allclose(result.share[0], [np.mean(decided == action) for action in (-1, 0, 1)])


def test_bad_groups_are_refused(fit, cases):
    for by, message in [("teem", "lacks.*'teem'"), (["team", "region"], "2 values for 300")]:
        with pytest.raises(ValueError, match=message):
            bd.evaluate(fit, cases, by=by)
    with pytest.raises(ValueError, match="no columns"):
        bd.evaluate([0, 1], {1: [0.1, 0.2]}, by="team")
    with pytest.raises(bd.LimitError, match="bands"):
        bd.evaluate([0, 1] * 600, {1: [0.1] * 1200}, by=range(1200))


@pytest.mark.parametrize("edges", [[0.1, 0.3, 0.35], [0, 0.1, 0.3, 0.35, 1]])
def test_calibration_in_given_bands(edges):
    bad, chances = tied(500, 3)
    curve = bd.calibration(bad, {True: chances.astype("f4")}, bins=edges).sel(state=True)
    bands = pd.cut(chances, [-1, 0.1, 0.3, 0.35, 1])
    expected = pd.Series(bad).groupby(bands, observed=False).agg(["size", "mean"])
    assert_array_equal(curve.cases, expected["size"])
    assert_allclose(curve.observed, expected["mean"])
    assert list(curve.upper) == [0.1, 0.3, 0.35, 1]
    for wrong in ([0.3, 0.1], [500, 600], [], 2.5, ["a"]):
        with pytest.raises(ValueError, match="bins is"):
            bd.calibration(bad, {True: chances}, bins=wrong)


def psi(old, new):
    old, new = (pd.Series(x).value_counts(normalize=True, dropna=False) for x in (old, new))
    return ((new - old) * np.log(new / old)).sum(skipna=False)


def test_drift_is_the_index_over_deciles_and_labels(fit, loans, tmp_path):
    new = bd.simulate_loans(3000, seed=5)
    region = new.region.where(new.obs > 900, new.region[0].item())
    new = new.assign(amount=2.3 * new.amount, region=region)
    fit.save(tmp_path / "fit.nc")
    found = bd.drift(bd.load(tmp_path / "fit.nc"), new.drop_vars("status"))
    xr.testing.assert_allclose(found, bd.drift(fit, new))
    xr.testing.assert_allclose(found, bd.drift(fit, new.chunk(obs=700)))
    assert found.psi.sel(feature="region") == pytest.approx(psi(loans.region, new.region))

    def over_deciles(old, new):
        deciles = np.quantile(old, np.arange(1, 10) / 10, method="inverted_cdf")
        edges = [(x + old[old > x].min().item()) / 2 for x in deciles]
        return psi(np.searchsorted(edges, old), np.searchsorted(edges, new))

    expected = over_deciles(loans.amount, new.amount)
    assert found.psi.sel(feature="amount") == pytest.approx(expected)
    scores = (fit.decide(x, "zero_one").probability[:, 0] for x in (loans, new))
    assert found.score_psi == pytest.approx(over_deciles(*scores), rel=0.15)
    same = bd.drift(fit, loans)
    assert same.psi.max() == same.score_psi == 0


def test_drift_sees_what_deciles_would_hide():
    rng = np.random.default_rng(0)
    past = pd.DataFrame({"x": rng.normal(size=1000), "shop": rng.choice(["a", "b"], 1000)})
    past = past.assign(limit=np.where(past.index < 50, past["x"], 9), fee=0.1, y=past.index % 3)
    fit = bd.fit(past, "y", model="naive", seed=1)
    assert bd.drift(fit, past.astype({"fee": "f4", "limit": "f4"})).psi.max() == 0
    new = past.assign(limit=past["limit"].mask(past.index < 500, 5), fee=0.2)
    new.loc[:199, ["x", "shop"]] = np.nan, "c"
    found = bd.drift(fit, new)
    assert found.psi.sel(feature="limit") == pytest.approx(psi([0] + [1] * 19, [0, 1]))
    assert found.psi.min() > 1
    assert_allclose(found.missing, [0.2, 0, 0, 0])
    assert found.score_psi.dims == ("state",)
    assert found.unfamiliar >= 0.2
    with pytest.raises(ValueError, match="no rows"):
        bd.drift(fit, past[:0])


def test_chance_alone_gives_psi_null():
    def sample(rows, seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(rng.normal(size=(rows, 61)))

    fit = bd.fit(sample(600, 0), 60, model="regression", seed=1)
    found = bd.drift(fit, sample(300, 1))
    assert found.psi.mean() == pytest.approx(found.psi_null.mean().item(), rel=0.15)
