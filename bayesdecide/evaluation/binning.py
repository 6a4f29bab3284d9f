"""Sums over the cases whose probabilities lie between cuts. A column of None counts the cases."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel


def sum_between(edges: Floats, chances: Floats, columns: list[Any]) -> Floats:
    """Return sums over (column, bin). The edges rise, and each belongs to the bin below it."""
    padded = np.full(2 ** len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    bins = _edges_below(padded, chances)
    return np.array([np.bincount(bins, column, len(edges) + 1) for column in columns], dtype=float)


def sum_either_side(cuts: Floats, chances: Floats, columns: list[Any]) -> tuple[Floats, Floats]:
    """Return sums over (column, cut), of the cases up to each cut and of those beyond it."""
    edges, places = np.unique(cuts, return_inverse=True)
    sums = sum_between(edges, chances, columns)
    return sums.cumsum(axis=1)[:, places], sums[:, ::-1].cumsum(axis=1)[:, ::-1][:, places + 1]


@kernel
def _edges_below(edges: Floats, values: Floats) -> NDArray[np.intp]:
    """Bisect a power of two of edges without branches, which `searchsorted` would mispredict."""
    places = np.zeros(len(values), np.intp)
    step = len(edges) // 2
    while step:
        for at in range(len(values)):
            places[at] += step * (edges[places[at] + step - 1] < values[at])
        step //= 2
    return places
