import arviz as az  # noqa: F401 (registers the accessor)
import numpy as np
import pytest
import xarray as xr

from bayesdecide.evaluation.psis import loo_weights


@pytest.mark.parametrize(("draws", "efficiency"), [(4000, 1.0), (1000, 0.3), (100, 1.0)])
def test_weights_and_k_equal_those_of_arviz(draws, efficiency):
    rng = np.random.default_rng(0)
    log_likelihood = rng.normal(size=(12, draws)) * np.geomspace(1e-3, 30, 12)[:, None]
    log_likelihood[:, 1::9] = log_likelihood[:, :-1:9]  # a sampler repeats some draws
    array = xr.DataArray(log_likelihood, dims=("obs", "sample"))
    log_weights, k = array.azstats.psislw(r_eff=efficiency, dim="sample")
    ours = loo_weights(log_likelihood, efficiency)
    np.testing.assert_allclose(ours.k, k, rtol=1e-7)
    np.testing.assert_allclose(np.sort(ours.weights), np.sort(np.exp(log_weights)), rtol=1e-7)
    means = (np.exp(log_weights) * array).sum("sample")
    np.testing.assert_allclose((ours.weights * log_likelihood).sum(axis=1), means, rtol=1e-6)


def test_degenerate_tails_are_told_apart():
    rows = np.zeros((5, 4000))
    rows[1, ::2] = -1  # two values, both common
    rows[2, 0] = -20  # one draw holds all the weight
    rows[3, 0] = -np.inf
    rows[4] = np.random.default_rng(0).normal(0, 1000, 4000)
    found = loo_weights(rows)
    assert found.reliable.tolist() == [True, True, False, False, False]
    np.testing.assert_allclose(found.weights.sum(axis=1), 1)
    assert not loo_weights(rows[:1, :20]).reliable.any()


def test_a_heavy_tail_of_trifles_is_sound():
    # With the posterior of the logit Normal(m, s), the exact answer is 1 / (1 + exp(s^2/2 - m)).
    logit = np.random.default_rng(0).normal(16, 4, (1, 4000))
    found = loo_weights(-np.logaddexp(0, -logit))
    assert found.k > 0.7
    assert found.reliable
    left_out = (found.weights / (1 + np.exp(-logit))).sum()
    assert left_out == pytest.approx(1 / (1 + np.exp(8 - 16)), abs=1e-3)
