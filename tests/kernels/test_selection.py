import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from bayesdecide.kernels.intervals import Interval
from bayesdecide.kernels.softmax import log_softmax, softmax

SHAPES = {
    "normal": lambda z: z,
    "far from 0": lambda z: 1e9 + z,
    "skewed": lambda z: np.exp(8 * z),
    "two heaps": lambda z: special.expit(30 * z),
    "ties": np.round,
    "mostly one value": lambda z: np.where(z > 2, z, 0),
    "constant": np.zeros_like,
    "sorted": np.sort,
    "huge": lambda z: 1e300 * z,
}


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=25)
@given(st.integers(1, 5000), st.floats(0.001, 0.999))
def test_equal_tails_are_numpys_quantiles(shape, size, prob):
    draws = SHAPES[shape](np.random.default_rng(size).normal(size=(20, size)))
    expected = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=1).T
    assert_allclose(Interval(prob, "eti").bounds(draws), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("infinite", "bounds"), [(10, [25, 75]), (40, [25, np.inf]), (101, [np.inf] * 2)]
)
def test_infinite_draws(infinite, bounds):
    draws = np.where(np.arange(101) < 101 - infinite, np.arange(101.0), np.inf)
    assert_allclose(Interval(0.5, "eti").bounds(draws), bounds)


@pytest.mark.parametrize("states", [2, 3])
def test_softmax_is_scipys(states):
    scores = (
        np.random.default_rng(1).normal(size=(4, states, 999)) * np.c_[[1e-9, 1, 10, 80]][..., None]
    )
    scores[0, 0, 0] = -np.inf
    assert_allclose(softmax(scores.copy()), special.softmax(scores, axis=1), rtol=1e-13)
    assert_allclose(log_softmax(scores.copy()), special.log_softmax(scores, axis=1), atol=1e-13)
