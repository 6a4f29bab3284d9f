import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd

LOSSES = pd.Series(np.random.default_rng(0).exponential(size=40), index=np.arange(100, 140))


def test_the_plain_mean_and_its_error():
    result = bd.empirical_risk(LOSSES, ci_prob=0.95)
    assert result.risk == pytest.approx(LOSSES.mean())
    assert result.se == pytest.approx(stats.sem(LOSSES))
    even = np.random.default_rng(0).normal(size=20_000)
    usual = stats.t.interval(0.95, len(even) - 1, even.mean(), stats.sem(even))
    assert bd.empirical_risk(even, ci_prob=0.95).risk_ci.values == pytest.approx(usual, rel=0.005)


def test_weights_match_by_label_and_their_scale_is_nothing():
    weights = pd.Series({"c": 2e9, "b": 1e9, "a": 1e9, "d": 0})
    result = bd.empirical_risk(pd.Series({"a": 0, "b": 0, "c": 4, "d": np.inf}), weights=weights)
    assert (result.risk, result.cases) == (2, 3)
    assert result.se == pytest.approx(np.sqrt(3 / 2 * (4 + 4 + 16)) / 4)


def test_groups_agree_with_pandas():
    groups = pd.Series(["v", "u"] * 20, LOSSES.index)
    frame = bd.to_frame(bd.empirical_risk(LOSSES, groups=groups[::-1]))
    expected = LOSSES.groupby(groups).agg(["mean", "sem"])
    assert frame.index.tolist() == ["u", "v"]
    np.testing.assert_allclose(frame[["risk", "se"]], expected)


def test_draws_are_kept_and_infinity_stays():
    result = bd.empirical_risk(xr.DataArray([[1, 3], [1, np.inf]], dims=("draw", "day")))
    assert result.risk.values.tolist() == [2, np.inf]
    assert result.se.values.tolist() == [1, np.inf]


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([1, np.nan], {}, "obs=1"),
        ([], {}, "no cases"),
        ([1, 2], {"weights": [1, -1]}, "weight of obs=1"),
        ([1, 2], {"weights": [0, 0]}, "all 0"),
        ([1, 2], {"groups": ["a", None]}, "is missing"),
        (LOSSES, {"weights": pd.Series(np.ones(40))}, "differ"),
    ],
)
def test_bad_input_names_its_cause(losses, options, message):
    with pytest.raises(ValueError, match=message):
        bd.empirical_risk(losses, **options)


def test_a_long_sample_agrees_with_scipy_even_if_its_first_half_has_no_weight():
    losses = 1e6 + np.sort(np.random.default_rng(1).exponential(size=600_000))
    for weights, kept in [(None, losses), (np.arange(600_000) >= 300_000, losses[300_000:])]:
        result = bd.empirical_risk(losses, weights=weights)
        assert result.cases == len(kept)
        assert result.risk.item() == pytest.approx(kept.mean(), rel=1e-13)
        assert result.se.item() == pytest.approx(stats.sem(kept), rel=1e-7)
    assert bd.empirical_risk(np.append(losses, np.inf)).risk == np.inf
    assert np.isinf(bd.empirical_risk(np.full(600_000, 0.1)).risk_ci).all()
