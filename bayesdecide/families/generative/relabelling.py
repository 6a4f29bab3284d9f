"""Giving each cluster one number in all draws, and telling rival clusterings from renumberings.

A mixture's posterior is the same however its clusters are numbered. The method of Stephens (2000),
"Dealing with label switching in mixture models", renumbers each draw so that its memberships are
nearest, in Kullback-Leibler divergence, to their mean over the renumbered draws.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from ...core.aliases import Floats
from ...core.blocks import BLOCK_VALUES, row_blocks
from ...core.samples import keyed_rng
from ...kernels.softmax import softmax
from .conjugate import MixtureParameters
from .encoding import EncodedRows
from .imputation import log_joint

RIVAL_SHARE = 0.1  # of the rows, which a rival clustering puts firmly in another cluster

_POOL = 20_000  # rows looked at
_EACH = 100  # rows kept of each cluster
_FIRM = 0.8  # the change in a membership that moves a row
_PILOT_DRAWS, _ROUNDS = 200, 10
_TIE = 0.2  # standard deviations between two shares: four times their largest Monte Carlo error


class Relabeller:
    """Numbers clusters after those of a pivot, judging by some rows of each of its clusters."""

    def __init__(self, rows: EncodedRows, pivot: MixtureParameters) -> None:
        pool = rows.take(keyed_rng(0, "pivot").permutation(rows.cases)[:_POOL])
        memberships = softmax(log_joint(pool, _flat(pivot)))[0]
        labels = memberships.argmax(axis=0)
        chosen = np.concatenate([np.flatnonzero(labels == at)[:_EACH] for at in np.unique(labels)])
        self.rows, self.pivot = pool.take(chosen), memberships[:, chosen]
        self.weights = np.maximum(np.bincount(labels) / _EACH, 1)[labels[chosen]] / pool.cases

    def __call__(self, draws: MixtureParameters) -> MixtureParameters:
        """Renumber draws over (chain, draw, ...), the largest cluster first."""
        flat = _flat(draws)
        mean = self._consensus(flat)
        orders = np.concatenate([self._orders(block, mean) for block in self._memberships(flat)])
        orders = orders[:, _largest_first(np.take_along_axis(flat.share, orders, 1))]
        return reordered(draws, orders.reshape(draws.share.shape))

    def moved(self, draws: MixtureParameters) -> Floats:
        """Return, for each draw, the share of rows that it puts firmly elsewhere than the pivot."""
        blocks = (self._aligned(block, self.pivot) for block in self._memberships(_flat(draws)))
        firm = (abs(block - self.pivot).max(axis=1) > _FIRM for block in blocks)
        return np.concatenate([rows @ self.weights for rows in firm])

    def is_rival(self, point: MixtureParameters) -> bool:
        """Tell whether these parameters group the rows in another way than the pivot."""
        return bool(self.moved(point)[0] > RIVAL_SHARE)

    def _consensus(self, flat: MixtureParameters) -> Floats:
        """Find the mean memberships, by iterating on some of the draws."""
        count = min(_PILOT_DRAWS, 32 * BLOCK_VALUES // self.pivot.size + 1)
        step = math.ceil(len(flat.share) / count)
        some = MixtureParameters(*(array[::step].copy() for array in flat))
        memberships, mean = softmax(log_joint(self.rows, some)), self.pivot
        for _ in range(_ROUNDS):
            last, mean = mean, self._aligned(memberships, mean).mean(axis=0)
            if np.array_equal(last, mean):
                break
        return mean

    def _memberships(self, flat: MixtureParameters) -> Iterator[Floats]:
        for part in row_blocks(len(flat.share), BLOCK_VALUES // self.pivot.size):
            yield softmax(log_joint(self.rows, MixtureParameters(*(array[part] for array in flat))))

    def _orders(self, memberships: Floats, mean: Floats) -> NDArray[np.intp]:
        """Return, for each draw, which of its clusters takes each number."""
        costs = -np.log(mean + 1e-12) * self.weights @ memberships.mT
        return np.array([linear_sum_assignment(cost)[1] for cost in costs])

    def _aligned(self, memberships: Floats, mean: Floats) -> Floats:
        draws = np.arange(len(memberships))[:, None]
        return memberships[draws, self._orders(memberships, mean)]


def reordered(draws: MixtureParameters, orders: NDArray[np.intp]) -> MixtureParameters:
    """Permute the clusters of each draw. `orders` has the shape of the shares."""
    axis, batch_shape = orders.ndim - 1, np.indices(orders.shape, sparse=True)[:-1]
    return MixtureParameters(*(x[*batch_shape, orders] if x.shape[axis] > 1 else x for x in draws))


def _flat(draws: MixtureParameters) -> MixtureParameters:
    """Put any axes in front of the states on one."""
    count, axes = draws.share[..., 0].size, draws.share.ndim - 1
    return MixtureParameters(
        *(np.ascontiguousarray(x).reshape(count, *x.shape[axes:]) for x in draws)
    )


def _largest_first(shares: Floats) -> list[int]:
    """Sort by mean share. Ties keep the pivot's order, so that no seed decides them."""
    order: list[int] = []
    for cluster in range(shares.shape[1]):
        differences = shares[:, [cluster]] - shares[:, order]
        smaller = np.flatnonzero(differences.mean(axis=0) > _TIE * differences.std(axis=0))
        order.insert(smaller[0] if len(smaller) else len(order), cluster)
    return order
