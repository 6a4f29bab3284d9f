"""One Gibbs chain as a compiled loop. Overlapping clusters need very many small sweeps."""

import numpy as np

from ...core.aliases import Floats
from ...kernels.compiling import kernel
from .completion import complete_into
from .conjugate import LOG_TWO_PI, ConjugateParameters, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows
from .priors import LEAST_SCATTER, SCALE_PRIOR

_SCALE_STEPS = 2


@kernel
def sweep(
    belief: ConjugateParameters,
    rows: EncodedRows,
    tally: SufficientStatistics,
    scales: Floats,
    rng: np.random.Generator,
    thin: int,
    draws: MixtureParameters,
    drawn_scales: Floats,
) -> float:
    """Fill the draws, each after `thin` sweeps, and move the chain's tally and scales along.

    The tally has a first axis of length 1. Return the last result of `complete_into`.
    """
    heights, surprise = np.empty((1, *belief.dof.shape)), 0.0
    for at in range(len(drawn_scales)):
        one = slice(at, at + 1)
        point = MixtureParameters(draws[0][one], draws[1][one], draws[2][one], draws[3][one])
        for _ in range(thin):
            _draw_chances(belief, tally, rng, point)
            _draw_blocks(belief, tally, scales, rng, point, heights[0])
            if len(scales):
                _draw_scales(belief.dof, point.precision[0], rng, scales)
            for array in (
                tally.cases.reshape(-1),
                tally.present.reshape(-1),
                tally.sums.reshape(-1),
                tally.squares.reshape(-1),
                tally.levels.reshape(-1),
            ):
                array[:] = 0.0
            surprise = complete_into(tally, rows, point, heights, rng)[0]
        for scale in range(len(scales)):
            drawn_scales[at, scale] = scales[scale]
    return surprise


@kernel
def _draw_chances(
    belief: ConjugateParameters,
    tally: SufficientStatistics,
    rng: np.random.Generator,
    point: MixtureParameters,
) -> None:
    _dirichlet(belief.shares, tally.cases[0], rng, point.share[0])
    for state, category in np.ndindex(len(belief.shares), len(belief.edges) - 1):
        own = slice(belief.edges[category], belief.edges[category + 1])
        prior, counts = belief.levels[state][own], tally.levels[0, state][own]
        _dirichlet(prior, counts, rng, point.levels[0, state][own])


@kernel
def _dirichlet(prior: Floats, counts: Floats, rng: np.random.Generator, drawn: Floats) -> None:
    total = 0.0
    for at in range(len(drawn)):
        drawn[at] = rng.standard_gamma(prior[at] + counts[at])
        total += drawn[at]
    for at in range(len(drawn)):
        drawn[at] /= total


@kernel
def _draw_blocks(
    belief: ConjugateParameters,
    tally: SufficientStatistics,
    scales: Floats,
    rng: np.random.Generator,
    point: MixtureParameters,
    heights: Floats,
) -> None:
    """Draw the means and precisions from ``scaled(belief, scales).updated(tally)``."""
    (states, blocks, size), groups = belief.centre.shape, len(belief.dof)
    scatter, root, noise = np.empty((size, size)), np.empty((size, size)), np.empty(size)
    mean, weights, squares = point.mean[0], np.empty(states), tally.squares[0]
    for group, block in np.ndindex(groups, blocks):
        dof = belief.dof[group, block]
        for row in range(size):
            for column in range(row + 1):
                scatter[row, column] = belief.scatter[group, block, row, column]
            scatter[row, row] += scales[block * size + row] if len(scales) else 0.0
        for state in range(group, states, groups):
            weight = belief.weight[state, block]
            weights[state] = weight + tally.present[0, state, block]
            dof += tally.present[0, state, block]
            before, after = belief.centre[state, block], mean[state, block]
            for row in range(size):
                total = weight * before[row] + tally.sums[0, state, block, row]
                after[row] = total / weights[state]
                for column in range(row + 1):
                    step = weight * before[row] * before[column] - total * after[column]
                    scatter[row, column] += squares[state, block, row, column] + step
        heights[group, block] = _wishart(scatter, dof, rng, root, point.precision[0, group, block])
        for state in range(group, states, groups):
            for row in range(size):  # solve by the root's transpose
                noise[row] = rng.standard_normal()
                for earlier in range(row):
                    noise[row] -= root[earlier, row] * noise[earlier]
                noise[row] /= root[row, row]
                mean[state, block, row] += noise[row] / np.sqrt(weights[state])


@kernel(fastmath={"contract"})
def _wishart(
    scatter: Floats, dof: float, rng: np.random.Generator, root: Floats, precision: Floats
) -> float:
    """Draw a precision and its upper triangular root, and return its Gaussian's log height.

    The lower triangle of `scatter` is read, and becomes its Cholesky factor.
    """
    size, height = len(scatter), 0.0
    for row in range(size):
        for column in range(row + 1):
            entry = scatter[row, column]
            for earlier in range(column):
                entry -= scatter[row, earlier] * scatter[column, earlier]
            scatter[row, column] = (
                np.sqrt(entry) if row == column else entry / scatter[column, column]
            )
    for row in range(size - 1, -1, -1):  # Bartlett's triangle, solved by the factor's transpose
        for column in range(row, size):
            if row == column:
                entry = np.sqrt(2 * rng.standard_gamma((dof - (size - 1 - row)) / 2))
            else:
                entry = rng.standard_normal()
            for later in range(row + 1, column + 1):
                entry -= scatter[later, row] * root[later, column]
            root[row, column] = entry / scatter[row, row]
        height += np.log(root[row, row]) - LOG_TWO_PI / 2
        for column in range(row, size):
            entry = 0.0
            for later in range(column, size):
                entry += root[row, later] * root[column, later]
            precision[row, column] = precision[column, row] = entry
    return height


@kernel
def _draw_scales(dof: Floats, precision: Floats, rng: np.random.Generator, scales: Floats) -> None:
    """Move the scales of a `cluster_prior`, given the precisions."""
    groups, blocks, size, _ = precision.shape
    for block, row in np.ndindex(blocks, size):
        shape, rate, at = 0.0, 0.0, block * size + row
        for group in range(groups):
            shape += dof[group, block] / 2
            rate += precision[group, block, row, row] / 2
        scales[at] = _move_scale(scales[at], shape, rate, rng)


@kernel
def _move_scale(scale: float, shape: float, rate: float, rng: np.random.Generator) -> float:
    """Take Metropolis steps in the logarithm, under a likelihood of this shape and rate."""
    centre, spread = SCALE_PRIOR
    at, height = np.log(scale), -np.inf
    for step in range(_SCALE_STEPS + 1):
        tried = at + (2.4 * rng.standard_normal() / np.sqrt(shape) if step else 0.0)
        value = np.exp(tried)
        found = shape * np.log(LEAST_SCATTER + value) - rate * value
        found -= ((tried - centre) / spread) ** 2 / 2
        if found > height - rng.standard_exponential():
            at, height, scale = tried, found, value
    return scale
