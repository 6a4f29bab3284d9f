"""Conjugate algebra: Dirichlet shares and levels, and normal-Wishart blocks of numeric columns.

A *block* is a set of jointly Gaussian columns, its *members*. A *group* is the classes that share a
precision: one class each, or all of them in linear discriminant analysis. Any array may have
leading batch axes, for chains, draws or a grid of priors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from ...core.aliases import Floats
from ...core.blocks import BLOCK_VALUES, row_blocks
from .encoding import EncodedRows

LOG_TWO_PI = float(np.log(2 * np.pi))


class SufficientStatistics(NamedTuple):
    """Counts, sums and sums of products of some cases, for each state."""

    cases: Floats  # (state)
    present: Floats  # (state, block): the cases in which the block is not missing
    sums: Floats  # (state, block, member)
    squares: Floats  # (state, block, member, member)
    levels: Floats  # (state, level)

    @classmethod
    def empty(
        cls, rows: EncodedRows, states: int, levels: int, batch_shape: tuple[int, ...] = ()
    ) -> "SufficientStatistics":
        """Return zeros, in the shape for such rows."""
        blocks, size, _ = rows.numbers.shape
        shapes = [(), (blocks,), (blocks, size), (blocks, size, size), (levels,)]
        return cls(*(np.zeros((*batch_shape, states, *shape)) for shape in shapes))

    @classmethod
    def of(
        cls, rows: EncodedRows, chosen: NDArray[np.bool_], states: int, levels: int
    ) -> "SufficientStatistics":
        """Sum over the chosen rows in one pass. None of them may be `incomplete`."""
        stats = cls.empty(rows, states, levels)
        width = 1 + rows.numbers.shape[0] * rows.numbers.shape[1]
        for block in row_blocks(rows.cases, BLOCK_VALUES // width):
            labels = np.where(chosen[block], rows.labels[block], -1)
            for state in np.flatnonzero(np.bincount(labels + 1)[1:]):
                own = np.flatnonzero(labels == state)
                numbers, codes = rows.numbers[..., block][..., own], rows.codes[:, block][:, own]
                missing = np.isnan(numbers)
                numbers[missing] = 0
                stats.cases[state] += len(own)
                stats.present[state] += len(own) - missing[:, 0].sum(axis=-1)
                stats.sums[state] += numbers.sum(axis=-1)
                stats.squares[state] += numbers @ numbers.mT
                stats.levels[state] += np.bincount(codes[codes >= 0], minlength=levels)
        return stats

    @classmethod
    def stack(cls, all_stats: Sequence["SufficientStatistics"]) -> "SufficientStatistics":
        """Join along a new first axis."""
        return cls(*map(np.stack, zip(*all_stats, strict=True)))

    def plus(self, other: "SufficientStatistics", times: float = 1.0) -> "SufficientStatistics":
        return SufficientStatistics(
            *(ours + times * theirs for ours, theirs in zip(self, other, strict=True))
        )

    def times(self, factor: float) -> "SufficientStatistics":
        return SufficientStatistics(*(factor * array for array in self))

    def take(
        self, positions: int | slice | NDArray[np.intp] | tuple[slice, None] | None
    ) -> "SufficientStatistics":
        """Index the first axis."""
        return SufficientStatistics(*(array[positions] for array in self))


class MixtureParameters(NamedTuple):
    """The model's unknowns, for standardised numeric columns."""

    share: Floats  # (state)
    mean: Floats  # (state, block, member)
    precision: Floats  # (group, block, member, member)
    levels: Floats  # (state, level)

    def log_constants(self) -> Floats:
        """Return the log normalising constant of each (group, block): its density at its mean."""
        return (np.linalg.slogdet(self.precision)[1] - self.mean.shape[-1] * LOG_TWO_PI) / 2

    def log_likelihood(self, stats: SufficientStatistics) -> Floats:
        """Return the log density of some cases and their labels, from their statistics."""
        centred = 2 * stats.sums - stats.present[..., None] * self.mean
        squares = (self.precision * (stats.squares - outer(centred, self.mean))).sum(axis=(-2, -1))
        blocks = (stats.present * self.log_constants() - squares / 2).sum(axis=-1)
        levels = (stats.levels * np.log(self.levels)).sum(axis=-1)
        return (stats.cases * np.log(self.share) + blocks + levels).sum(axis=-1)


class ConjugateParameters(NamedTuple):
    """The parameters of a prior or a posterior.

    ``share ~ Dirichlet(shares)``, ``precision ~ Wishart(dof, inverse of scatter)``,
    ``mean ~ Normal(centre, inverse of weight * precision)``, and each category's levels, which
    lie between two `edges`, follow ``Dirichlet(levels)``.
    """

    shares: Floats  # (state)
    weight: Floats  # (state, block): the mean's prior weight, in cases
    centre: Floats  # (state, block, member)
    dof: Floats  # (group, block)
    scatter: Floats  # (group, block, member, member)
    levels: Floats  # (state, level)
    edges: NDArray[np.intp]

    @property
    def shared(self) -> bool:
        """Whether all classes have one precision."""
        return self.dof.shape[-2] == 1

    def updated(self, stats: SufficientStatistics) -> "ConjugateParameters":
        """Return the posterior, given cases with these statistics."""
        weight = self.weight + stats.present
        before = self.weight[..., None] * self.centre
        after = before + stats.sums
        centre = after / weight[..., None]
        cases, scatter = stats.present, stats.squares + outer(before, self.centre)
        scatter = scatter - outer(after, centre)
        if self.shared:
            cases, scatter = cases.sum(axis=-2, keepdims=True), scatter.sum(axis=-4, keepdims=True)
        shares, levels = self.shares + stats.cases, self.levels + stats.levels
        return ConjugateParameters(
            shares, weight, centre, self.dof + cases, self.scatter + scatter, levels, self.edges
        )

    def draw(
        self, rng: np.random.Generator, batch_shape: tuple[int, ...] = ()
    ) -> MixtureParameters:
        """Draw exactly, with these leading axes."""
        root = np.linalg.cholesky(np.linalg.inv(self.scatter)) @ self._bartlett(rng, batch_shape)
        noise = (
            rng.standard_normal((*batch_shape, *self.centre.shape))
            / np.sqrt(self.weight)[..., None]
        )
        for at in reversed(range(noise.shape[-1])):  # solve by the root's transpose
            noise[..., at] -= np.einsum("...i,...i", root[..., at + 1 :, at], noise[..., at + 1 :])
            noise[..., at] /= root[..., at, at]
        shares = rng.standard_gamma(self.shares, (*batch_shape, *self.shares.shape))
        levels = rng.standard_gamma(self.levels, (*batch_shape, *self.levels.shape))
        # NumPy's special case for a matrix times its own transpose is slow on small ones.
        return self._normalised(shares, self.centre + noise, root @ root.mT.copy(), levels)

    def expected(self) -> MixtureParameters:
        """Return the mean of each parameter."""
        precision = self.dof[..., None, None] * np.linalg.inv(self.scatter)
        return self._normalised(self.shares, self.centre, precision, self.levels)

    def log_marginals(self, stats: SufficientStatistics) -> tuple[Floats, Floats, Floats]:
        """Return the log marginal likelihood of the labels, of each block and of each category."""
        before, after = self._log_normalisers(), self.updated(stats)._log_normalisers()
        labels, blocks, categories = (new - old for new, old in zip(after, before, strict=True))
        values = stats.present.sum(axis=-2) * self.centre.shape[-1]
        return labels, blocks - values * LOG_TWO_PI / 2, categories

    def log_marginal(self, stats: SufficientStatistics) -> Floats:
        """Return the sum of `log_marginals`."""
        labels, blocks, categories = self.log_marginals(stats)
        return labels + blocks.sum(axis=-1) + categories.sum(axis=-1)

    def _log_normalisers(self) -> tuple[Floats, Floats, Floats]:
        size = self.centre.shape[-1]
        wishart = gammaln((self.dof[..., None] - np.arange(size)) / 2).sum(axis=-1)
        wishart = wishart - self.dof / 2 * np.linalg.slogdet(self.scatter / 2)[1]
        blocks = wishart.sum(axis=-2) - size / 2 * np.log(self.weight).sum(axis=-2)
        labels = gammaln(self.shares).sum(axis=-1) - gammaln(self.shares.sum(axis=-1))
        categories = by_category(gammaln(self.levels), self.edges)
        categories -= gammaln(by_category(self.levels, self.edges))
        return labels, blocks, categories.sum(axis=-2)

    def _bartlett(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> Floats:
        """Draw the Cholesky factor of a standard Wishart matrix, by Bartlett's decomposition."""
        size, shape = self.scatter.shape[-1], (*batch_shape, *self.dof.shape)
        root = np.zeros((*shape, size, size))
        for row in range(size):
            root[..., row, :row] = rng.standard_normal((*shape, row))
            root[..., row, row] = np.sqrt(rng.chisquare(self.dof - row, shape))
        return root

    def _normalised(
        self, shares: Floats, mean: Floats, precision: Floats, levels: Floats
    ) -> MixtureParameters:
        share = shares / shares.sum(axis=-1, keepdims=True)
        return MixtureParameters(share, mean, precision, within_category(levels, self.edges))


def outer(left: Floats, right: Floats) -> Floats:
    """Return the outer products of the last axes."""
    return left[..., :, None] * right[..., None, :]


def by_category(levels: Floats, edges: NDArray[np.intp]) -> Floats:
    """Sum the last axis within each category."""
    return np.add.reduceat(levels, edges[:-1], axis=-1)


def within_category(levels: Floats, edges: NDArray[np.intp]) -> Floats:
    """Scale the last axis to sum to 1 within each category."""
    return levels / by_category(levels, edges).repeat(edges[1:] - edges[:-1], axis=-1)
