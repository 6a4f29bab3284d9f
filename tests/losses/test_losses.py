import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics

from bayesdecide import losses

RNG = np.random.default_rng(0)
Y, F = RNG.normal(size=(2, 50))


def test_point_losses_agree_with_scikit_learn():
    assert losses.squared(Y, F).mean() == pytest.approx(metrics.mean_squared_error(Y, F))
    assert losses.absolute(Y, F).mean() == pytest.approx(metrics.mean_absolute_error(Y, F))
    pinball = metrics.mean_pinball_loss(Y, F, alpha=0.9)
    assert losses.pinball(Y, F, 0.9).mean() == pytest.approx(pinball)
    wrong = metrics.zero_one_loss(Y > 0, F > 0)
    assert losses.zero_one(Y > 0, F > 0).mean() == pytest.approx(wrong)


@pytest.mark.parametrize("states", [["a", "b"], ["a", "b", "c"]])
def test_scoring_rules_agree_with_scikit_learn_in_any_order(states):
    rng = np.random.default_rng(1)
    y, p = rng.choice(states, 60), rng.dirichlet(np.ones(len(states)), 60)
    shuffled = pd.DataFrame(p, columns=states).iloc[::-1, ::-1]
    assert losses.log(pd.Series(y), shuffled).mean() == pytest.approx(metrics.log_loss(y, p))
    brier = metrics.brier_score_loss(y, p, labels=states)
    assert losses.brier(pd.Series(y), shuffled).mean() == pytest.approx(brier)
    assert losses.brier(y, p, states=states).mean() == pytest.approx(brier)


def test_log_loss_follows_labels_that_are_not_sorted():
    p = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=["good", "bad"])
    assert losses.log(["good", "bad"], p).mean() == pytest.approx(0.16425, abs=1e-5)
    one_state = p.to_xarray().to_dataarray("state").rename(index="obs").sel(state="bad")
    assert losses.log(["good", "bad"], one_state).mean() == pytest.approx(0.16425, abs=1e-5)


def test_log_loss_clips_only_when_asked():
    assert losses.log(0, {0: 0.0, 1: 1.0}) == np.inf
    assert losses.log(0, {0: 0.0, 1: 1.0}, clip=1e-3) == pytest.approx(np.log(1000))
    assert losses.log([0, 0], {1: [50, 5000]}, logits=True).values.tolist() == [50, 5000]


def test_linex_is_asymmetric_and_overflows_quietly():
    assert losses.linex(0, [1, -1, 1e3], a=2).values == pytest.approx(
        [np.e**2 - 3, np.e**-2 + 1, np.inf]
    )


def test_small_integers_do_not_wrap():
    assert losses.squared(np.uint8([200]), np.uint8([0])).item() == 40_000


def test_draws_broadcast_by_label():
    draws = xr.DataArray(np.ones((2, 3, 1)) * [1, 2], {"obs": ["a", "b"]}, ("chain", "draw", "obs"))
    result = losses.squared(pd.Series({"b": 5, "a": 1}), draws)
    assert result.dims == ("chain", "draw", "obs")
    assert (result.sel(obs=["a", "b"]) == [0, 9]).all()
    assert losses.absolute([0, 0], draws.rename(obs="day")).dims == ("chain", "draw", "day")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.log(["Bad", "good"], {"bad": [1, 0], "good": [0, 1]}), "'Bad'.*'bad'"),
        (lambda: losses.log(["Bad", "good"], {"bad": [1, 0]}), "'Bad'.*'bad'"),
        (lambda: losses.zero_one(["Bad", "good"], ["bad", "good"]), "same labels"),
        (lambda: losses.zero_one([0, 1], ["no", "yes"]), "same labels"),
        (lambda: losses.zero_one(["a", np.nan], ["a", "a"]), "missing at obs=1"),
        (lambda: losses.log([0, 1], {0: [0.5, 0.5], 1: [0.5, 0.6]}), "not valid at obs=1"),
        (lambda: losses.brier([0, 1], {1: [np.nan, 0.6]}), "not valid at obs=0"),
        (lambda: losses.log([0, 1], [0.2, 0.7]), "no labels.*states="),
        (lambda: losses.log([0, 1], np.eye(2)), "states="),
        (lambda: losses.squared([1, 2], pd.Series({"u": 1, "v": np.nan})), "obs='v'"),
        (lambda: losses.squared(pd.Series({1: 0}), pd.Series({2: 0})), "labels .* differ"),
        (lambda: losses.squared([1, 2], [1, 2, 3]), "length"),
        (lambda: losses.squared([1, 2], np.ones((2, 1))), "one column"),
        (lambda: losses.squared([1, 2], ["a", "b"]), "numbers"),
        (lambda: losses.squared(xr.DataArray(Y, dims="i"), xr.DataArray(F, dims="j")), "Rename"),
        (lambda: losses.pinball(1, 1, 90), "between 0 and 1"),
        (lambda: losses.linex(1, 1, 0), "other than 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_draws_are_priced_and_checked_to_the_last(order):
    y, draws = np.arange(700), np.random.default_rng(1).normal(size=(900, 700)).copy(order)
    prediction = xr.DataArray(draws, dims=("sample", "obs"))
    np.testing.assert_array_equal(losses.squared(y, prediction), (draws - y) ** 2)
    prediction[-1, -1] = np.nan
    with pytest.raises(ValueError, match="not finite at obs=699"):
        losses.absolute(y, prediction)
