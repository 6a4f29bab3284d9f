"""The softmax likelihood of a sparse linear predictor, with its gradient and curvature.

Each case has one row of the design for each state but the first, whose logit is 0.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..core.blocks import core_count, map_blocks, row_blocks
from ..core.kernels import kernel
from .lanes import WIDTH, add_to, exp_of_negative, filled, load, maximum, multiply_into, store

type Floats = NDArray[np.float64]
type LaneGradient = Callable[[Floats], tuple[Floats, Floats]]

_ENTRIES_A_BLOCK = 2**15
_ENTRIES_A_THREAD = 2**17  # with fewer, waking a thread costs more than it saves
_MOST_BLOCKS = 256


class Likelihood(Protocol):
    """What the mode search and the sampler need of the data."""

    def value(self, theta: Floats) -> float:
        """Return the log likelihood."""

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return its gradient and its negative Hessian."""

    def around(self, centre: Floats) -> Any:
        """Return a context that gives a `LaneGradient`.

        That takes (parameter, lane) steps away from `centre`, and returns the log likelihood of
        each lane and the gradients.
        """


@dataclass(frozen=True)
class SoftmaxLikelihood:
    """A `Likelihood` of cases in memory. Sums run over fixed blocks, whatever the cores."""

    design: sparse.csr_array  # (case * (states - 1), parameter)
    offset: Floats  # (case, states - 1)
    outcome: NDArray[np.int32]  # (case,), 0 for the first state

    def value(self, theta: Floats) -> float:
        logits, log_total = self._logits(theta)
        chosen = np.take_along_axis(logits, self.outcome[:, None] - 1, axis=1)[:, 0]
        return float(np.sum(np.where(self.outcome > 0, chosen, 0) - log_total))

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        logits, log_total = self._logits(theta)
        chances = np.exp(logits - log_total[:, None])
        residual = (self.outcome[:, None] == np.arange(1, logits.shape[1] + 1)) - chances
        size = len(theta)

        def block_curvature(cases: slice) -> Floats:
            half = np.zeros((size, size))
            _add_curvature(*self._arrays(), chances, cases.start, cases.stop, half)
            return half

        # A block is worth far more work than the matrix that it allocates.
        work_a_case = (self.design.nnz / len(logits)) ** 2 + 1
        blocks = row_blocks(len(logits), int(max(4e6, 16 * size**2) / work_a_case))
        half = sum(map_blocks(block_curvature, blocks), np.zeros((size, size)))
        return residual.ravel() @ self.design, half + half.T

    @contextmanager
    def around(self, centre: Floats) -> Iterator[LaneGradient]:
        starts, columns, values = self._arrays()
        logits = self._logits(centre)[0].astype(np.float32)
        data = starts, columns, values.astype(np.float32), logits, self.outcome
        entries = self.design.nnz + logits.size
        blocks = min(entries // _ENTRIES_A_BLOCK + 1, _MOST_BLOCKS)
        edges = np.linspace(0, len(logits), blocks + 1).astype(np.int64)
        threads = min(core_count(), entries // _ENTRIES_A_THREAD + 1)
        shares = [
            (int(s[0]), int(s[-1]) + 1) for s in np.array_split(range(blocks), threads) if len(s)
        ]
        sums = np.empty((blocks, WIDTH))
        gradients = _aligned((blocks, len(centre), WIDTH))
        steps = _aligned((len(centre), WIDTH))
        arguments = *data, steps, edges, sums, gradients

        with ThreadPoolExecutor(max(threads - 1, 1)) as pool:

            def evaluate(step: Floats) -> tuple[Floats, Floats]:
                steps[:] = step
                others = [pool.submit(_lane_gradients, *arguments, *share) for share in shares[1:]]
                _lane_gradients(*arguments, *shares[0])
                for other in others:
                    other.result()
                return sums.sum(axis=0), gradients.sum(axis=0).astype(float)

            yield evaluate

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


def _aligned(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Allocate so that each row of lanes is one cache line."""
    size = int(np.prod(shape))
    raw = np.empty(size + WIDTH, np.float32)
    skip = -(raw.ctypes.data // raw.itemsize) % WIDTH
    return raw[skip : skip + size].reshape(shape)


@kernel
def _add_curvature(
    starts: Any, columns: Any, values: Any, chances: Floats, first: int, stop: int, half: Floats
) -> None:
    """Add to a matrix that, with its transpose, makes the negative Hessian."""
    logits = chances.shape[1]
    for case in range(first, stop):
        for one in range(logits):
            row = case * logits + one
            for other in range(one + 1):
                weight = chances[case, one] * ((one == other) - chances[case, other])
                begin, end = starts[row - one + other], starts[row - one + other + 1]
                for at in range(starts[row], starts[row + 1]):
                    target, scale = half[columns[at]], weight * values[at]
                    if one == other:
                        end = np.uint32(at)
                        target[columns[at]] += scale * values[at] / 2
                    for partner in range(begin, end):
                        target[columns[partner]] += scale * values[partner]


@kernel
def _lane_gradients(
    starts: Any,
    columns: Any,
    values: Any,
    centre_logits: Any,
    outcome: Any,
    steps: Any,
    edges: Any,
    sums: Floats,
    gradients: Any,
    first_block: int,
    stop_block: int,
) -> None:
    """Write the log likelihood and its gradient for each block and lane.

    Terms are single precision and their sum is double. Cases go 32 at a time through three
    loops, so that the CPU overlaps them, and share one logarithm.
    """
    logits = centre_logits.shape[1]
    flat_logits = centre_logits.ravel()
    work = np.empty((32 * logits, WIDTH), np.float32)
    product = np.empty((1, WIDTH))
    for block in range(first_block, stop_block):
        gradient = gradients[block]
        gradient[:] = 0
        sums[block] = 0
        product[:] = 1
        for first in range(edges[block], edges[block + 1], 32):
            stop = min(first + 32, edges[block + 1])
            base = first * logits
            for row in range(base, stop * logits):
                logit = filled(0)
                for at in range(starts[row], starts[row + 1]):
                    logit = logit + load(steps, columns[at]) * values[at]
                store(work, row - base, logit + flat_logits[row])
            for case in range(first, stop):
                _softmax_residuals(
                    work, (case - first) * logits, logits, outcome[case], sums, block, product
                )
            for row in range(base, stop * logits):
                residual = load(work, row - base)
                for at in range(starts[row], starts[row + 1]):
                    column = columns[at]
                    store(gradient, column, load(gradient, column) + residual * values[at])
            for lane in range(WIDTH):
                if product[0, lane] > 1e200 or stop == edges[block + 1]:
                    sums[block, lane] -= np.log(product[0, lane])
                    product[0, lane] = 1


@kernel(inline="always")
def _softmax_residuals(
    work: Any, first: int, logits: int, outcome: int, sums: Floats, block: int, product: Floats
) -> None:
    """Turn a case's logits into residuals, and count its log likelihood in `sums` and `product`."""
    top = filled(0)
    for row in range(first, first + logits):
        top = maximum(load(work, row), top)
    chosen = load(work, first + max(outcome - 1, 0)) * (outcome > 0)
    add_to(sums, block, chosen - top)
    total = exp_of_negative(0.0 - top)
    for row in range(first, first + logits):
        weight = exp_of_negative(load(work, row) - top)
        store(work, row, weight)
        total = total + weight
    multiply_into(product, 0, total)
    for row in range(first, first + logits):
        store(work, row, (row - first + 1 == outcome) - load(work, row) / total)
