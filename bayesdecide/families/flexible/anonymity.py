"""Microaggregation: each point that a fit keeps is a mean of several people, not of one's rows.

Two cases may be one person's if they have the same position, and few others would by chance, or if
they nearly tie in a third of the numeric columns that could tell them apart.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...core.aliases import Floats, Indexes
from ...core.blocks import map_blocks, row_blocks
from ...fit.terms import ColumnData
from ...kernels.compiling import kernel
from .inputs import Input, positions
from .kernel import Matrix, squared_distances

LEAST_AVERAGED = 5  # people behind any point that a fit keeps
_NEAR_SHARE, _NEAR_ROWS = 0.007, 25  # values nearly tie if no more cases lie between them
_SHARES = np.array([3.5, 1.5, 1, 1, 1])  # of the nearest first, who has less than half


def anonymised(
    points: Matrix, inputs: Sequence[Input], data: ColumnData, rng: np.random.Generator
) -> Floats:
    """Replace each point by a mean of the nearest cases that are different people's.

    The weights are a little random, or in coarse columns the mean would often be a case.
    """
    cases = positions(inputs, data).astype(np.float32)
    cells = _rare_cells(cases, np.array([each.column for each in inputs]))
    numeric = sorted({each.column for each in inputs if each.is_ramp})
    ranks = np.empty((len(cases), len(numeric), 2), np.int32)
    for at, column in enumerate(numeric):
        ordered = np.sort(data[column])
        ranks[:, at, 0] = ordered.searchsorted(data[column])
        ranks[:, at, 1] = ordered.searchsorted(data[column], "right")
    near = min(max(_NEAR_SHARE * len(cases), _NEAR_ROWS), len(cases) / 10)
    shares = _SHARES * rng.uniform(0.9, 1.1, (len(points), LEAST_AVERAGED))

    def averaged(some: slice) -> Floats:
        squares = squared_distances(points[some].astype(np.float32), cases)
        nearest = _nearest_people(squares, cells, ranks, near)
        weights = shares[some] * (nearest >= 0)
        return np.einsum("ij,ijk->ik", weights / weights.sum(axis=1)[:, None], cases[nearest])

    return np.vstack(list(map_blocks(averaged, row_blocks(len(points), 32))))


def _rare_cells(cases: Matrix, owners: Indexes) -> Indexes:
    """Number the distinct positions, with -1 for one that many people hold.

    That is one where independent columns would put several cases, or that has a twentieth of all.
    """
    expected, cells = np.full(len(cases), float(len(cases))), np.zeros(len(cases), np.intp)
    for column in np.unique(owners):
        own = cases[:, owners == column]
        codes = pd.DataFrame(own).groupby(list(range(own.shape[1]))).ngroup().to_numpy()
        expected *= np.bincount(codes)[codes] / len(cases)
        cells = pd.factorize(cells * len(cases) + codes)[0]
    crowded = np.bincount(cells)[cells] > max(len(cases) / 20, _NEAR_ROWS)
    return np.where(crowded | (expected >= LEAST_AVERAGED), -1, cells)


@kernel
def _nearest_people(squares: Matrix, cells: Indexes, ranks: Matrix, near: float) -> Indexes:
    """Return each point's nearest cases of which no two may be one person's, or -1 for too few."""
    nearest = np.full((len(squares), LEAST_AVERAGED), -1)
    for point in range(len(squares)):
        chosen = nearest[point]
        for turn in range(LEAST_AVERAGED):
            least = np.inf
            for case in range(len(cells)):
                if squares[point, case] >= least:
                    continue
                for other in chosen[:turn]:
                    if other < 0 or _may_be_one(case, other, cells, ranks, near):
                        break
                else:
                    chosen[turn], least = case, squares[point, case]
    return nearest


@kernel
def _may_be_one(left: int, right: int, cells: Indexes, ranks: Matrix, near: float) -> bool:
    """`ranks` holds how many cases lie below a value and how many up to it, over (case, column)."""
    if left == right or cells[left] == cells[right] >= 0:
        return True
    telling = ties = 0
    for at in range(ranks.shape[1]):
        low, high = ranks[left, at, 0], ranks[left, at, 1]
        telling += high - low <= near
        ties += max(high, ranks[right, at, 1]) - min(low, ranks[right, at, 0]) <= near
    return ties > 0 and 3 * ties >= telling
