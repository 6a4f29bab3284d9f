import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import bayesdecide as bd


def test_a_rare_condition_stays_unlikely_after_a_positive_test():
    result = bd.bayes_rule({"well": 1 - 1e-6, "ill": 1e-6}, {"ill": 0.99, "well": 1e-3})
    assert result.posterior.sel(state="ill") == pytest.approx(0.000989022, abs=1e-9)
    assert result.evidence == pytest.approx(0.99e-6 + 1e-3 * (1 - 1e-6))


def test_likelihoods_too_small_for_a_float_give_the_posterior():
    result = bd.bayes_rule({"a": 0.5}, {"a": -2000, "b": -2001}, log=True)
    assert result.posterior.sel(state="a") == pytest.approx(expit(1))
    assert result.log_evidence == pytest.approx(np.logaddexp(-2000, -2001) - np.log(2))


def test_cases_broadcast_and_keep_their_labels():
    likelihood = pd.DataFrame({"b": [0.1, 0.0], "a": [0.3, 2.0]}, index=["x", "y"])
    result = bd.bayes_rule(pd.Series({"a": 0.25, "b": 0.75}), likelihood)
    assert result.posterior.sel(state="a").to_series().to_dict() == pytest.approx(
        {"x": 0.5, "y": 1}
    )


def test_arrays_take_their_labels_from_states():
    result = bd.bayes_rule([0.5, 0.3, 0.2], [0.6, 0.3, 0.1], states=["dry", "wet", "soaking"])
    xr.testing.assert_allclose(result.evidence, xr.DataArray(0.41))


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        ({"a": 0.5, "b": 0.6}, {"a": 1, "b": 1}, "sum to 1"),
        ({"a": 1.5, "b": -0.5}, {"a": 1, "b": 1}, "negative"),
        ({"a": 0.5, "b": 0.5}, {"a": np.nan, "b": 1}, "state='a'"),
        ({"a": 0.5, "b": 0.5}, {"a": -1, "b": 1}, "log=True"),
        ({"a": 0.5, "b": 0.5}, {"A": 1, "b": 1}, "'A'.*'a'"),
        ({"a": 1, "b": 0}, {"a": [1, 0], "b": 1}, "obs=1 is 0"),
    ],
)
def test_bad_input_is_named(prior, likelihood, message):
    with pytest.raises(ValueError, match=message):
        bd.bayes_rule(prior, likelihood)


def test_chunked_likelihoods():
    ill = xr.DataArray([0.9, 0.1], dims="obs").chunk(obs=1)
    result = bd.bayes_rule({"ill": 0.1}, {"ill": ill, "well": 0.1})
    assert result.posterior.sel(state="ill").values == pytest.approx([0.5, 0.1])
