"""The softmax likelihood of a sparse linear predictor, with its gradient and curvature.

Each case has one row of the design for each state but the first, whose logit is 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched, chain, pairwise
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..core.aliases import Floats
from ..core.blocks import core_count, map_blocks, row_blocks, thread_pool
from ..core.partitions import PART_ROWS, computed, kept, later
from ..kernels.buffers import aligned
from ..kernels.lanes import WIDTH
from .softmax_kernels import add_curvature, lane_gradients

type LaneGradient = Callable[[Floats], tuple[Floats, Floats]]

_ENTRIES_A_BLOCK = 2**15
_ENTRIES_A_THREAD = 2**17  # with fewer, waking a thread costs more than it saves
_MOST_BLOCKS = 256
_WAVE = 16  # Hessians in flight


@dataclass(frozen=True)
class SoftmaxLikelihood:
    """The likelihood of some cases in memory. Sums run over fixed blocks, whatever the cores."""

    design: sparse.csr_array  # (case * (states - 1), parameter)
    offset: Floats  # (case, states - 1)
    outcome: NDArray[np.int32]  # (case,), 0 for the first state

    def value(self, theta: Floats) -> float:
        """Return the log likelihood."""
        return float(np.sum(self.pointwise(theta)))

    def pointwise(self, theta: Floats) -> Floats:
        """Return the log likelihood of each case."""
        logits, log_total = self._logits(theta)
        chosen = np.take_along_axis(logits, self.outcome[:, None] - 1, axis=1)[:, 0]
        return np.where(self.outcome > 0, chosen, 0) - log_total

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return its gradient and its negative Hessian."""
        logits, log_total = self._logits(theta)
        chances = np.exp(logits - log_total[:, None])
        residual = (self.outcome[:, None] == np.arange(1, logits.shape[1] + 1)) - chances
        size = len(theta)

        def block_curvature(cases: slice) -> Floats:
            half = np.zeros((size, size))
            add_curvature(*self._arrays(), chances, cases.start, cases.stop, half)
            return half

        # A block is worth far more work than the matrix that it allocates.
        work_a_case = (self.design.nnz / len(logits)) ** 2 + 1
        blocks = row_blocks(len(logits), int(max(4e6, 16 * size**2) / work_a_case))
        half = sum(map_blocks(block_curvature, blocks), np.zeros((size, size)))
        return residual.ravel() @ self.design, half + half.T

    def around(self, centre: Floats) -> "LaneLikelihood":
        """Prepare to evaluate many points near `centre`."""
        starts, columns, values = self._arrays()
        logits = self._logits(centre)[0].astype(np.float32)
        return LaneLikelihood(starts, columns, values.astype(np.float32), logits, self.outcome)

    def _logits(self, theta: Floats) -> tuple[Floats, Floats]:
        logits = (self.design @ theta).reshape(self.offset.shape) + self.offset
        top = logits.max(axis=1, initial=0)
        total = np.exp(-top) + np.exp(logits - top[:, None]).sum(axis=1)
        return logits, top + np.log(total)

    def _arrays(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]:
        """Unsigned indices spare Numba a test for negative ones."""
        starts, columns = (
            indices.astype(np.int32, copy=False).view(np.uint32)
            for indices in (self.design.indptr, self.design.indices)
        )
        return starts, columns, self.design.data


class LaneLikelihood(NamedTuple):
    """The design in single precision, with the logits at a centre."""

    starts: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    values: NDArray[np.float32]
    logits: NDArray[np.float32]
    outcome: NDArray[np.int32]

    def at(self, step: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihoods and gradients at (parameter, lane) steps from the centre."""
        entries = len(self.values) + self.logits.size
        blocks = min(entries // _ENTRIES_A_BLOCK + 1, _MOST_BLOCKS)
        threads = min(core_count(), entries // _ENTRIES_A_THREAD + 1)
        edges = np.arange(blocks + 1) * len(self.logits) // blocks
        shares = list(pairwise(blocks * thread // threads for thread in range(threads + 1)))
        sums, gradients = np.empty((blocks, WIDTH)), aligned((blocks + 1, *step.shape), np.float32)
        gradients[-1] = step
        work = partial(lane_gradients, *self, gradients[-1], edges, sums, gradients)
        others = [thread_pool().submit(work, *share) for share in shares[1:]]
        work(*shares[0])
        for other in others:
            other.result()
        return sums.sum(axis=0), gradients[:-1].sum(axis=0).astype(float)


@dataclass(frozen=True)
class Likelihood:
    """The sum of the likelihoods of runs of `PART_ROWS` cases, in memory or on Dask's workers.

    The runs are the same either way, and so is every rounding.
    """

    parts: list[Any]

    @classmethod
    def of(cls, whole: SoftmaxLikelihood) -> Self:
        """Split the likelihood of cases in memory."""
        cases, logits = whole.offset.shape
        if cases <= PART_ROWS:
            return cls([whole])
        return cls(
            [
                SoftmaxLikelihood(
                    whole.design[r.start * logits : r.stop * logits],
                    whole.offset[r],
                    whole.outcome[r],
                )
                for r in row_blocks(cases, PART_ROWS)
            ]
        )

    def value(self, theta: Floats) -> float:
        """Return the log likelihood."""
        return sum(self._each(methodcaller("value", theta), self.parts))

    def pointwise(self, theta: Floats) -> Floats:
        """Return the log likelihood of each case."""
        return np.concatenate(list(self._each(methodcaller("pointwise", theta), self.parts)))

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return its gradient and its negative Hessian."""
        return _added(self._each(methodcaller("derivatives", theta), self.parts, _WAVE))

    def around(self, centre: Floats) -> LaneGradient:
        """Return the function `LaneLikelihood.at` for all the cases."""
        prepare = methodcaller("around", centre)
        if self._remote:
            lanes = kept([later(prepare, part) for part in self.parts])
        else:
            lanes = list(map(prepare, self.parts))
        return lambda step: _added(self._each(methodcaller("at", step), lanes))

    @property
    def _remote(self) -> bool:
        return not isinstance(self.parts[0], SoftmaxLikelihood)

    def _each(
        self, job: Callable[[Any], Any], parts: list[Any], wave: int | None = None
    ) -> Iterator[Any]:
        if not self._remote:
            return map(job, parts)
        waves = batched(parts, wave or len(parts))
        return chain.from_iterable(computed([later(job, part) for part in some]) for some in waves)


def _added(pairs: Iterator[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), pairs)
