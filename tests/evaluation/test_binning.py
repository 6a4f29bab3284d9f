import numpy as np
import pytest

from bayesdecide.evaluation.binning import sum_between


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 9, 100])
def test_bins_are_those_of_searchsorted(count):
    rng = np.random.default_rng(count)
    edges, chances = np.sort(rng.random(count).round(1)), rng.random(500).round(1)
    expected = np.bincount(np.searchsorted(edges, chances), minlength=count + 1)
    assert sum_between(edges, chances, [None])[0].tolist() == expected.tolist()
