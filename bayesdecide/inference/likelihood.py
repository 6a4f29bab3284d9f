"""The likelihood of a linear predictor's coefficients, with its gradient and curvature.

Coefficients are over (coefficient, walker), or are one vector. Sums run over fixed blocks of cases,
so that no rounding depends on the number of cores, or on Dask.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import batched, chain
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.partitions import PART_ROWS, computed, kept, later
from .design import Design, Matrix, gram
from .distributions import Distribution

type Gradient = Callable[[Floats, Floats], tuple[Floats, Floats]]

NO_SCALES = np.ones((1, 1))
_ROWS_A_BLOCK = 2**12  # with 16 walkers, its arrays stay in the second cache
_WAVE = 16  # Hessians in flight


@dataclass(frozen=True)
class Cases:
    """Some cases in memory, of one distribution."""

    distribution: Distribution
    design: sparse.csr_array  # (case * row, coefficient)
    offset: Floats  # (case, row)
    observed: Floats  # (case,)
    weights: Floats  # (case,): each case's log density counts this many times

    def take(self, cases: slice) -> Self:
        """Return a run of the cases."""
        count, rows = self.offset.shape
        if cases == slice(0, count):
            return self
        return replace(
            self,
            design=self.design[cases.start * rows : cases.stop * rows],
            offset=self.offset[cases],
            observed=self.observed[cases],
            weights=self.weights[cases],
        )

    def pointwise(self, points: Floats, scales: Floats) -> Floats:
        """Return the log likelihood over (case, walker)."""
        terms = self.distribution(self.predictor(points), self.observed[:, None, None], scales)[0]
        return self.weights[:, None] * terms[:, 0]

    def value(self, points: Floats, scales: Floats) -> Floats:
        """Return the log likelihood of each walker."""
        return self.pointwise(points, scales).sum(axis=0)

    def derivatives(self, points: Floats, scales: Floats, dense: bool) -> tuple[Floats, Matrix]:
        """Return the gradient and the negative Hessian, each averaged over the walkers."""

        def of_block(cases: slice) -> tuple[Floats, Matrix]:
            block = self.take(cases)
            at = block.predictor(points), block.observed[:, None, None], scales
            weights = block.weights[:, None, None]
            residuals = (weights * block.distribution(*at)[1]).mean(axis=2)
            curvature = weights * block.distribution.curvature(*at)
            return residuals.ravel() @ block.design, gram(block.design, curvature, dense=dense)

        # A block is worth far more work than the matrix that it allocates, and fits in memory.
        count, rows = self.offset.shape
        work_a_case = (self.design.nnz / count) ** 2 + rows**2
        size = min(max(2e7, 16 * len(points) ** 2) / work_a_case, 2**23 / rows**2)
        return _added(map_blocks(of_block, row_blocks(count, max(int(size), 2**10))))

    def around(self, centre: Floats, dtype: DTypeLike) -> "_Near":
        """Prepare to evaluate many points near `centre`, which single precision may then do."""
        count, rows = self.offset.shape
        blocks = map(self.take, row_blocks(count, _ROWS_A_BLOCK // rows))
        return _Near([block._block(centre, dtype) for block in blocks])

    def _block(self, centre: Floats, dtype: DTypeLike) -> "_Block":
        return _Block(
            self.distribution,
            Design.of(self.design, dtype),
            self.predictor(centre[:, None]).astype(dtype),
            self.observed[:, None, None].astype(dtype),
            self.weights.astype(dtype),
            bool((self.weights != 1).any()),
        )

    def predictor(self, points: Floats) -> Floats:
        """Return the linear predictor over (case, row, walker)."""
        return (self.design @ points).reshape(*self.offset.shape, -1) + self.offset[..., None]


class _Block(NamedTuple):
    distribution: Distribution
    design: Design
    centre: Floats  # the predictor there
    observed: Floats
    weights: Floats
    weighted: bool

    def at(self, steps: Floats, scales: Floats) -> tuple[Floats, Floats]:
        walkers = steps.shape[1]
        predictor = self.design.times(steps.astype(self.centre.dtype, order="C"))
        predictor = predictor.reshape(*self.centre.shape[:2], walkers)
        predictor += self.centre
        with np.errstate(all="ignore"):  # a wild proposal is merely rejected
            terms, residuals = self.distribution(predictor, self.observed, scales)
            if self.weighted:
                residuals *= self.weights[:, None, None]
            gradient = self.design.transposed_times(residuals.reshape(-1, walkers))
            return (self.weights @ terms[:, 0]).astype(float), gradient


class _Near(NamedTuple):
    blocks: list[_Block]

    def at(self, steps: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihoods and gradients at (coefficient, walker) steps."""
        return _added(map_blocks(methodcaller("at", steps, scales), self.blocks))


@dataclass(frozen=True)
class Likelihood:
    """The sum over runs of up to `PART_ROWS` cases, each in memory or on Dask's workers."""

    parts: list[Any]

    @classmethod
    def of(cls, *wholes: Cases) -> Self:
        """Split cases in memory into the runs that Dask would have."""
        return cls([w.take(run) for w in wholes for run in row_blocks(len(w.offset), PART_ROWS)])

    def value(self, points: Floats, scales: Floats = NO_SCALES) -> Any:
        """Return the log likelihood of one vector, or of each walker."""
        values = self._each(methodcaller("value", _columns(points), scales), self.parts)
        return sum(values, np.zeros(_columns(points).shape[1])).reshape(points.shape[1:])[()]

    def pointwise(self, points: Floats, scales: Floats = NO_SCALES) -> Floats:
        """Return the log likelihood of each case."""
        terms = self._each(methodcaller("pointwise", _columns(points), scales), self.parts)
        return np.concatenate(list(terms)).reshape(-1, *points.shape[1:])

    def derivatives(
        self, points: Floats, scales: Floats = NO_SCALES, *, dense: bool = True
    ) -> tuple[Floats, Any]:
        """Return the gradient and the negative Hessian, averaged if there are several walkers."""
        job = methodcaller("derivatives", _columns(points), scales, dense)
        return _added(self._each(job, self.parts, _WAVE))

    def around(self, centre: Floats, dtype: DTypeLike = np.float32) -> Gradient:
        """Return a function of steps from `centre` and scales: each walker's value and gradient."""
        prepare = methodcaller("around", centre, dtype)
        if self._remote:
            near = kept([later(prepare, part) for part in self.parts])
        else:
            near = list(map(prepare, self.parts))
        return lambda steps, scales: _added(self._each(methodcaller("at", steps, scales), near))

    @property
    def _remote(self) -> bool:
        return not all(isinstance(part, Cases) for part in self.parts)

    def _each(
        self, job: Callable[[Any], Any], parts: list[Any], wave: int | None = None
    ) -> Iterator[Any]:
        if not self._remote:
            return map(job, parts)
        waves = batched(parts, wave or len(parts))
        return chain.from_iterable(computed([later(job, part) for part in some]) for some in waves)


def _columns(points: Floats) -> Floats:
    return points.reshape(len(points), -1)


def _added(pairs: Iterable[tuple[Any, Any]]) -> tuple[Any, Any]:
    return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), pairs)
