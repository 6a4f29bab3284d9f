import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bayesdecide as bd
from bayesdecide.inference.graphs import NUMPY_MODE


def test_draws_and_model_are_the_updated_beta():
    coin = bd.fit_coin(7, 10, prior=(2, 5), seed=1)
    exact = stats.beta(9, 8)
    assert stats.kstest(coin.idata.posterior["p"].values.ravel(), exact.cdf).pvalue > 0.01
    logp = pm.model.transform.remove_value_transforms(coin.model).compile_logp(mode=NUMPY_MODE)
    assert logp({"p": 0.3}) - logp({"p": 0.6}) == pytest.approx(
        exact.logpdf(0.3) - exact.logpdf(0.6)
    )
    assert (coin.ml.item(), coin.map.item()) == pytest.approx((0.7, 8 / 15))
    assert coin.predict().dims == ("chain", "draw", "state")
    assert_allclose(coin.predict().sel(state="heads"), coin.idata.posterior["p"])


@pytest.mark.parametrize(
    ("heads", "tosses", "prior", "ml", "mode"),
    [
        (0, 0, (1, 1), np.nan, np.nan),
        (0, 0, (0.5, 0.5), np.nan, np.nan),
        (0, 0, (0.2, 0.5), np.nan, np.nan),
        (0, 3, (1, 1), 0, 0),
        (3, 3, (0.5, 0.5), 1, 1),
        (0, 0, (3, 3), np.nan, 0.5),
    ],
)
def test_estimates_at_the_edges(heads, tosses, prior, ml, mode):
    coin = bd.fit_coin(heads, tosses, prior=prior, draws=5)
    assert_allclose([coin.ml, coin.map], [ml, mode])


@pytest.mark.parametrize(
    "sequence",
    [
        "HtH",
        [1, 0, 1],
        np.array([1.0, 0, 1]),
        pd.Series([True, False, True]),
        ["heads", "Tails", "heads"],
        xr.DataArray([1, 0, 1]),
    ],
)
def test_sequences_are_counted(sequence):
    expected = bd.fit_coin(2, 3, seed=1).idata
    xr.testing.assert_identical(bd.fit_coin(sequence, seed=1).idata, expected)


def test_ab_test_is_one_choose_and_counts_match_by_label():
    coins = bd.fit_coin(
        {"A": 10, "B": 15, "C": 0}, {"C": 999, "B": 100, "A": 100}, seed=1, draws=50_000
    )
    result = bd.choose(-coins.idata.posterior["p"], action_dim="coin")
    assert result.p_best.sel(action="B") == pytest.approx(0.85328379, abs=0.003)
    assert result.evpi == pytest.approx(0.00357809, abs=1e-4)


def test_decides_on_each_coin_and_on_rows(tmp_path):
    heads = xr.DataArray([90, 10], coords={"mint": ["x", "y"]})
    bd.fit_coin(heads, 100, seed=1).save(tmp_path / "coins.nc")
    coins = bd.load(tmp_path / "coins.nc")
    loss = bd.zero_one_table(coins.states)
    assert coins.decide(None, loss).decision.to_series().to_dict() == {"x": "heads", "y": "tails"}
    rows = coins.decide(pd.DataFrame({"mint": ["y", "y", "x"]}), loss)
    assert list(rows.decision.values) == ["tails", "tails", "heads"]
    assert_allclose(coins.ml, [0.9, 0.1])
    assert "0.9000" in repr(coins)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((11, 10), {}, "11 heads in 10"),
        ((-1, 10), {}, "whole numbers"),
        ((0.5, 10), {}, "whole numbers"),
        (({"a": 1, "b": np.nan}, 10), {}, "coin='b'"),
        (({"a": 1}, {"A": 2}), {}, "'A'.*'a'"),
        ((3,), {}, "heads and tosses"),
        (([3, 4],), {}, "give tosses too"),
        (([1, 0, None],), {}, "None"),
        ((1, 2), {"prior": (0, 1)}, "positive"),
        ((1, 2), {"draws": 0}, "draws"),
        ((1, 2), {"seed": -1}, "seed"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        bd.fit_coin(*arguments, **options)


def test_coins_tend_to_land_on_the_side_they_started(public_data):
    people = bd.read_table(public_data / "tables" / "dat.bartos2023.txt", sep=" ")
    p = bd.fit_coin(people["same"].sum(), people["flips"].sum(), seed=1).idata.posterior["p"]
    assert np.round([p.mean(), *p.quantile([0.025, 0.975])], 3).tolist() == [0.508, 0.506, 0.509]


def test_cookie_cats(public_data):
    players = bd.read_table(public_data / "tables" / "cookie_cats.csv").to_dataframe()
    kept = players.groupby("version")["retention_7"]
    gates = bd.fit_coin(kept.sum(), kept.count(), seed=1, draws=100_000)
    assert_allclose(gates.ml, [8502 / 44700, 8279 / 45489])
    result = bd.choose(-gates.idata.posterior["p"], action_dim="version")
    assert result.p_best.sel(action="gate_30") == pytest.approx(0.99922, abs=1.5e-4)


@pytest.mark.parametrize("tosses", [3 * 10**9, 10**13])
def test_huge_counts_stay_whole_everywhere(tosses, tmp_path):
    heads = {"a": tosses // 100, "b": tosses - tosses // 10 + 1}
    bd.fit_coin(heads, tosses, seed=1).save(tmp_path / "coin.nc")
    fit, rates = bd.load(tmp_path / "coin.nc"), np.array([0.01, 0.9])
    draws = fit.posterior["p"].values.reshape(-1, 2)
    assert draws.mean(axis=0) == pytest.approx(rates, rel=1e-4)
    assert draws.std(axis=0) == pytest.approx(np.sqrt(rates * (1 - rates) / tosses), rel=0.05)
    assert fit.model.rvs_to_values[fit.model["heads"]].eval().tolist() == list(heads.values())
    groups = fit.with_groups("posterior_predictive", "prior_predictive")
    assert groups["observed_data"]["heads"].values.tolist() == list(heads.values())
    replicated = groups["posterior_predictive"]["heads"].mean(("chain", "draw")).values
    assert replicated / tosses == pytest.approx(rates, rel=1e-4)
    assert groups["prior_predictive"]["heads"].mean() / tosses == pytest.approx(0.5, abs=0.05)
    curves = bd.plots.plot_coin(fit, backend="none").data
    assert np.trapezoid(curves["posterior"], curves["p"]) == pytest.approx(1, rel=0.01)


def test_the_log_likelihood_of_huge_counts_is_right_or_refused():
    fit = bd.fit_coin(3 * 10**9, 5 * 10**9, draws=5, seed=1)
    found = fit.with_groups("log_likelihood")["log_likelihood"]["heads"].values
    expected = np.log(stats.binom.pmf(3 * 10**9, 5 * 10**9, fit.posterior["p"]))
    assert found.reshape(4, 5) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="log_likelihood"):
        bd.fit_coin(10**14, 10**15, seed=1).with_groups("log_likelihood")


@pytest.mark.parametrize("tosses", [2**53 + 1, 10**30, 1e19, {"a": 2**63}])
def test_counts_that_cannot_be_exact_are_refused(tosses):
    with pytest.raises(bd.LimitError, match="not exact"):
        bd.fit_coin(5, tosses)
