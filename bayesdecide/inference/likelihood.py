"""The likelihood of a linear predictor's coefficients, with its gradient and curvature.

Coefficients are one vector, or are over (coefficient, walker): a walker is one of the chains that
advance together. Sums run over fixed blocks of cases, so that no rounding depends on the number of
cores, or on Dask.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched, chain
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ..core.aliases import Floats, Singles
from ..core.blocks import core_count, map_blocks, row_blocks, thread_pool
from ..core.partitions import PART_ROWS, compute, delayed, persist
from .design import DesignArrays, Matrix, SplitDesign, WithBasis, for_each_state, gram
from .distributions import Bernoulli, Categorical, GLMDistribution

type Gradient = Callable[[Floats, Floats], tuple[Floats, Floats]]
type _KernelBlock = tuple[DesignArrays, Singles, Singles, Singles]  # and centre, observed, weights

NO_SCALES = np.ones((1, 1))
_ROWS_PER_BLOCK = 2**12  # with 16 walkers, its arrays stay in the L2 cache
_VALUES_PER_RUN = 2**17
_PRODUCTS_PER_ROW = 16  # that take as long as a distribution does
_PRODUCTS_PER_BLOCK = 2**18
_BASIS_SPEED = 4  # dense products in the time of a sparse one
_COMPILED_FROM = 2**19  # products; with fewer, NumPy is done before a kernel has loaded
_DENSE_IN_KERNEL = 0.3  # the share of a column's entries above which it is faster whole
_MOST_DISTINCT = 0.8  # the share of the cases below which merging the copies pays
_MOST_HESSIANS = 16  # that Dask holds at once


@dataclass(frozen=True)
class Cases:
    """Some cases in memory, of one distribution.

    A case has one row for each of its linear predictors, such as its logits. The design is over
    (case * row, coefficient), or over (case, column) if a case's rows share it and the coefficients
    are over (column, row). `compiled` asks for the Numba kernel however few the cases are.
    """

    distribution: GLMDistribution
    design: Matrix | WithBasis
    offset: Floats  # (case, row)
    observed: Floats  # (case,)
    weights: Floats  # (case,): each case's log density counts this many times
    compiled: bool = False

    def take(self, cases: slice) -> Self:
        """Return a run of the cases."""
        if cases == slice(0, len(self.offset)):
            return self
        each = self.design.shape[0] // len(self.offset)
        return replace(
            self,
            design=self.design[cases.start * each : cases.stop * each],
            offset=self.offset[cases],
            observed=self.observed[cases],
            weights=self.weights[cases],
        )

    def merged(self) -> Self:
        """Return the distinct cases, each with the weight of all its copies, if they are far fewer.

        A survey, or any table of categories alone, repeats most of its rows.
        """
        count, rng = len(self.offset), np.random.default_rng(0)
        if isinstance(self.design, WithBasis) or self.design.shape[0] != count:
            return self
        others = np.column_stack([self.offset, self.observed])
        keys = self.design @ rng.random(self.design.shape[1]) + others @ rng.random(len(others.T))
        if len(np.unique(keys)) > _MOST_DISTINCT * count:
            return self
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        if any((x[firsts[which]] != x).sum() for x in (self.design, others)):  # keys that collide
            return self
        return replace(
            self,
            design=self.design[firsts],
            offset=self.offset[firsts],
            observed=self.observed[firsts],
            weights=np.bincount(which, self.weights),
        )

    def full_design(self) -> sparse.csr_array:
        """Return the design over (case * row, coefficient), however it is held."""
        return for_each_state(self.design, self._states)

    def predictor(self, points: Floats) -> Floats:
        """Return the linear predictor over (case, row, walker)."""
        product = self.design @ points.reshape(self.design.shape[1], -1)
        return product.reshape(*self.offset.shape, -1) + self.offset[..., None]

    def pointwise(self, points: Floats, scales: Floats) -> Floats:
        """Return the log likelihood over (case, walker)."""
        return self.weights[:, None] * self._terms(points, scales)

    def value(self, points: Floats, scales: Floats) -> Floats:
        """Return the log likelihood of each walker."""

        def of_block(cases: slice) -> Floats:
            return self.weights[cases] @ self.take(cases)._terms(points, scales)

        return sum(map_blocks(of_block, self._runs(points)), np.zeros(1))

    def derivatives(self, points: Floats, scales: Floats, dense: bool) -> tuple[Floats, Matrix]:
        """Return the gradient and the negative Hessian, each averaged over the walkers."""

        def of_block(cases: slice) -> tuple[Floats, Matrix]:
            block = self.take(cases)
            runs = [block.take(run)._by_case(points, scales) for run in block._runs(points)]
            residuals, curvature = map(np.concatenate, zip(*runs, strict=True))
            gradient = residuals.reshape(block.design.shape[0], -1).T @ block.design
            return gradient.T.ravel(), gram(block.design, curvature, dense=dense)

        # A block is worth far more work than the matrix that it allocates, and fits in memory.
        count, rows = self.offset.shape
        work_per_case = (self._products / count) ** 2 + 100 * rows * points.shape[1]
        least = max(max(2e7, 64 * len(points) ** 2) / work_per_case, 2**11)
        blocks = max(int(count / least), -(-count * rows**2 // 2**23))
        return _sum_pairs(map_blocks(of_block, row_blocks(count, -(-count // blocks))))

    def around(
        self, centre: Floats, dtype: DTypeLike
    ) -> "_CentredLikelihood | _CompiledLikelihood":
        """Prepare to evaluate steps from `centre`: small numbers, which single precision holds."""
        if (merged := self.merged()) is not self:
            return merged.around(centre, dtype)
        count, rows = self.offset.shape
        work = self._products + _PRODUCTS_PER_ROW * count * rows
        labels = isinstance(self.distribution, Bernoulli | Categorical)
        if labels and dtype == np.float32 and (self.compiled or work >= _COMPILED_FROM):
            most = _PRODUCTS_PER_BLOCK * (_BASIS_SPEED if isinstance(self.design, WithBasis) else 1)
            size = -(-count // 2 ** max(round(np.log2(work / most)), 0))
            blocks = row_blocks(count, max(size, 2**7))
            return _CompiledLikelihood(
                list(map_blocks(partial(self._kernel_block, centre), blocks))
            )
        blocks = row_blocks(count, max(_ROWS_PER_BLOCK // rows, 2**9))
        return _CentredLikelihood(
            [self.take(block)._centred_block(centre, dtype) for block in blocks]
        )

    @property
    def _states(self) -> int:
        """How many predictors share a row of the design."""
        return self.offset.size // self.design.shape[0]

    @property
    def _products(self) -> int:
        return self.design.size * self._states

    def _runs(self, points: Floats) -> list[slice]:
        """Split the cases so that their predictors at these points stay in the cache."""
        count, rows = self.offset.shape
        return row_blocks(count, max(_VALUES_PER_RUN // (rows * points.shape[1]), 2**6))

    def _by_case(self, points: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the negative Hessian in each case's predictor."""
        at = self.predictor(points), self.observed[:, None, None], scales
        residuals = self.weights[:, None] * self.distribution(*at)[1].mean(axis=2)
        return residuals, self.weights[:, None, None] * self.distribution.curvature(*at)

    def _terms(self, points: Floats, scales: Floats) -> Floats:
        at = self.predictor(points), self.observed[:, None, None], scales
        return self.distribution(*at)[0][:, 0]

    def _centred_block(self, centre: Floats, dtype: DTypeLike) -> "_CentredBlock":
        return _CentredBlock(
            self.distribution,
            SplitDesign.of(self.design, dtype),
            self.predictor(centre[:, None]).astype(dtype),
            self.observed[:, None, None].astype(dtype),
            self.weights.astype(dtype),
            bool((self.weights != 1).any()),
        )

    def _kernel_block(self, centre: Floats, cases: slice) -> _KernelBlock:
        block = self.take(cases)
        design = SplitDesign.of(block.design, np.float32, _DENSE_IN_KERNEL)
        others = [block.predictor(centre[:, None])[..., 0], block.observed, block.weights]
        if isinstance(block.design, sparse.csr_array) and len(design.dense) == len(block.offset):
            # With rows of one length together, branch prediction knows where each loop ends.
            order = np.argsort(np.diff(design.rest.indptr), kind="stable")
            design, others = design.take(order), [array[order] for array in others]
        at_centre, observed, weights = (np.array(x, np.float32, order="C") for x in others)
        return design.arrays(self._states), at_centre, observed, weights


class _CentredBlock(NamedTuple):
    distribution: GLMDistribution
    design: SplitDesign
    centre: Floats  # the linear predictor at the centre
    observed: Floats
    weights: Floats
    weighted: bool

    def at(self, steps: Floats, scales: Floats) -> tuple[Floats, Floats]:
        rows, width = self.design.rest.shape
        predictor = self.design.times(steps.astype(self.centre.dtype, order="C").reshape(width, -1))
        predictor = predictor.reshape(*self.centre.shape[:2], -1)
        predictor += self.centre
        with np.errstate(all="ignore"):  # a divergent proposal is merely rejected
            terms, residuals = self.distribution(predictor, self.observed, scales)
            if self.weighted:
                residuals *= self.weights[:, None, None]
            gradient = self.design.transposed_times(residuals.reshape(rows, -1))
            return (self.weights @ terms[:, 0]).astype(float), gradient.reshape(steps.shape)


class _CentredLikelihood(NamedTuple):
    blocks: list[_CentredBlock]

    def at(self, steps: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihoods and gradients at (coefficient, walker) steps."""
        return _sum_pairs(_on_all_cores(methodcaller("at", steps, scales), self.blocks))


class _CompiledLikelihood(NamedTuple):
    blocks: list[_KernelBlock]

    def at(self, steps: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Do as `_CentredLikelihood` does, with a walker in each element of a SIMD vector."""
        from .design_kernels import in_vectors, labels_at

        def of_vector(vector: Floats) -> tuple[Floats, Floats]:
            return _sum_pairs(_on_all_cores(lambda block: labels_at(*block, vector), self.blocks))

        results = [of_vector(vector) for vector in in_vectors(steps)]
        values, gradients = map(np.hstack, zip(*results, strict=True))
        return values[: steps.shape[1]], gradients[:, : steps.shape[1]]


def _on_all_cores[T, R](work: Callable[[T], R], blocks: list[T]) -> list[R]:
    """Map over blocks that take less time than waking a thread does, so this thread works too."""
    if len(blocks) == 1:
        return [work(blocks[0])]
    own, *others = batched(blocks, -(-len(blocks) // core_count()))
    running: list[Future[list[R]]] = [thread_pool().submit(list, map(work, x)) for x in others]
    return [*map(work, own), *chain.from_iterable(share.result() for share in running)]


@dataclass(frozen=True)
class Likelihood:
    """The sum over runs of up to `PART_ROWS` cases, each in memory or on Dask's workers."""

    parts: list[Any]  # `Cases`, or Dask's handles to them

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
        return _sum_pairs(self._each(job, self.parts, _MOST_HESSIANS))

    def around(self, centre: Floats, dtype: DTypeLike = np.float32) -> Gradient:
        """Return a function of steps from `centre` and scales: each walker's value and gradient."""
        prepare = methodcaller("around", centre, dtype)
        if self._remote:
            centred = persist([delayed(prepare, part) for part in self.parts])
        else:
            centred = list(map(prepare, self.parts))
        return lambda steps, scales: _sum_pairs(
            self._each(methodcaller("at", steps, scales), centred)
        )

    @property
    def _remote(self) -> bool:
        return not all(isinstance(part, Cases) for part in self.parts)

    def _each[R](
        self, job: Callable[..., R], parts: list[Any], at_once: int | None = None
    ) -> Iterator[R]:
        if not self._remote:
            return map(job, parts)
        batches = batched(parts, at_once or len(parts))
        return chain.from_iterable(
            compute([delayed(job, part) for part in some]) for some in batches
        )


def _columns(points: Floats) -> Floats:
    return points.reshape(len(points), -1)


def _sum_pairs(pairs: Iterable[tuple[Floats, Matrix]]) -> tuple[Floats, Matrix]:
    return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), pairs)
