import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bayesdecide as bd

Z = stats.norm.ppf((np.random.default_rng(0).permutation(20_000) + 0.5) / 20_000)
LOSSES = {"bold": 2 * Z, "safe": 1 + Z / 2, "never": np.inf}


def test_the_expected_shortfall_of_normal_losses():
    result, tail = bd.choose(LOSSES, expected_shortfall=0.95), stats.norm.pdf(1.6448536) / 0.05
    assert (bd.choose(LOSSES).decision, result.decision) == ("bold", "safe")
    assert_allclose(result.risk, [2 * tail, 1 + tail / 2, np.inf], rtol=1e-3)
    assert_allclose(result.mean_loss, [0, 1, np.inf], atol=1e-9)


def test_the_shortfall_splits_an_atom_and_each_case_has_its_own():
    draws = xr.DataArray([[0, 0, 0, 12], [1, 1, 1, 1]], dims=["obs", "draw"])
    result = bd.choose({"gamble": draws, "insure": 4}, expected_shortfall=0.5)
    assert_allclose(result.risk, [[6, 4], [1, 4]])
    assert result.decision.values.tolist() == ["insure", "gamble"]
    assert_allclose(result.evpi, [2, 0])


@pytest.mark.parametrize(("tolerance", "best"), [(1, "safe"), (10, "bold")])
def test_exponential_utility_adds_half_the_variance_over_the_tolerance(tolerance, best):
    losses = {"bold": 1.6 * Z, "safe": 1 + Z / 2, "never": np.inf}
    result = bd.choose(losses, utility=lambda gain: -np.exp(-gain / tolerance))
    assert result.decision == best
    sure = [1.28 / tolerance, 1 + 0.125 / tolerance, np.inf]
    assert_allclose(result.certainty_equivalent, sure, rtol=0.005)


def test_sure_losses_stay_as_they_are():
    assert_allclose(bd.choose({"a": 2, "b": 1}, expected_shortfall=0.9).risk, [2, 1])
    assert_allclose(bd.choose({"a": 2, "b": 1}, utility=np.tanh).certainty_equivalent, [2, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected_shortfall": 95}, "between 0 and 1"),
        ({"expected_shortfall": 0.9, "utility": np.tanh}, "one criterion"),
        ({"utility": np.log}, "NaN or inf at action='bold'"),
        ({"utility": np.negative}, "must increase"),
        ({"utility": np.mean}, "one utility for each gain"),
    ],
)
def test_bad_criteria_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.choose(LOSSES, **options)


def test_losses_may_be_booleans():
    failed = xr.DataArray([[1, 0, 0, 0], [1, 1, 0, 0]], {"action": ["a", "b"]}, ("action", "draw"))
    assert bd.choose(failed > 0, expected_shortfall=0.5).risk.values.tolist() == [0.5, 1]


def test_ruin_has_a_utility_of_minus_infinity():
    losses = {"all in": [0, 0, -5], "hold": -2}
    result = bd.choose(losses, utility=np.log)
    assert result.risk.values == pytest.approx([np.inf, -np.log(2)])


def test_a_utility_that_rounds_to_a_constant_is_refused():
    with pytest.raises(ValueError, match="is 1 for every gain"):
        bd.choose({"a": [-1e4, -2e4], "b": [-3e4, -4e4]}, utility=lambda x: 1 - np.exp(-x / 100))


@pytest.mark.parametrize(
    ("criterion", "truth"),
    [
        ({"expected_shortfall": 0.95}, stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05),
        ({"utility": lambda gain: -np.exp(-gain)}, np.exp(0.5)),
    ],
)
def test_a_criterion_has_an_interval_of_its_own(criterion, truth):
    bet = xr.DataArray(np.random.default_rng(0).normal(size=(2000, 300)), dims=("sample", "obs"))
    result = bd.choose({"bet": bet, "hold": 3, "never": np.inf}, **criterion)
    lower, upper = result.risk_ci.transpose("ci_bound", ...)
    assert ((lower <= result.risk) & (result.risk <= upper)).all()
    assert 0.84 < ((lower < truth) & (truth < upper)).sel(action="bet").mean() < 0.95
    spread = result.loss_ci.sel(action="bet").mean("obs").values
    assert spread == pytest.approx(stats.norm.interval(0.89), abs=0.02)
