"""One Gibbs chain as a compiled loop. Overlapping clusters need very many small sweeps."""

import numpy as np

from ...core.aliases import Floats
from ...kernels.compiling import kernel
from .conjugate import LOG_TWO_PI, ConjugateParameters, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows
from .imputation import impute_into
from .priors import LEAST_SCATTER, SCALE_PRIOR

_SCALE_STEPS = 2


@kernel
def sweep(
    prior: ConjugateParameters,
    rows: EncodedRows,
    stats: SufficientStatistics,
    scales: Floats,
    rng: np.random.Generator,
    thin: int,
    draws: MixtureParameters,
    drawn_scales: Floats,
) -> float:
    """Fill the draws, each after `thin` sweeps, and update the chain's `stats` and `scales`.

    `stats` has a first axis of length 1. Return the negative log density of the last imputation.
    """
    log_constants, neg_log_density = np.empty((1, *prior.dof.shape)), 0.0
    for at in range(len(drawn_scales)):
        one = slice(at, at + 1)
        point = MixtureParameters(draws[0][one], draws[1][one], draws[2][one], draws[3][one])
        for _ in range(thin):
            _draw_probabilities(prior, stats, rng, point)
            _draw_blocks(prior, stats, scales, rng, point, log_constants[0])
            if len(scales):
                _draw_scales(prior.dof, point.precision[0], rng, scales)
            for array in (
                stats.cases.reshape(-1),
                stats.present.reshape(-1),
                stats.sums.reshape(-1),
                stats.squares.reshape(-1),
                stats.levels.reshape(-1),
            ):
                array[:] = 0.0
            neg_log_density = impute_into(stats, rows, point, log_constants, rng)[0]
        for scale in range(len(scales)):
            drawn_scales[at, scale] = scales[scale]
    return neg_log_density


@kernel
def _draw_probabilities(
    prior: ConjugateParameters,
    stats: SufficientStatistics,
    rng: np.random.Generator,
    point: MixtureParameters,
) -> None:
    _dirichlet(prior.shares, stats.cases[0], rng, point.share[0])
    for state, category in np.ndindex(len(prior.shares), len(prior.edges) - 1):
        own = slice(prior.edges[category], prior.edges[category + 1])
        alpha, counts = prior.levels[state][own], stats.levels[0, state][own]
        _dirichlet(alpha, counts, rng, point.levels[0, state][own])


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
    prior: ConjugateParameters,
    stats: SufficientStatistics,
    scales: Floats,
    rng: np.random.Generator,
    point: MixtureParameters,
    log_constants: Floats,
) -> None:
    """Draw the means and precisions from ``scaled(prior, scales).updated(stats)``."""
    (states, blocks, size), groups = prior.centre.shape, len(prior.dof)
    scatter, root, noise = np.empty((size, size)), np.empty((size, size)), np.empty(size)
    mean, weights, squares = point.mean[0], np.empty(states), stats.squares[0]
    for group, block in np.ndindex(groups, blocks):
        dof = prior.dof[group, block]
        for row in range(size):
            for column in range(row + 1):
                scatter[row, column] = prior.scatter[group, block, row, column]
            scatter[row, row] += scales[block * size + row] if len(scales) else 0.0
        for state in range(group, states, groups):
            weight = prior.weight[state, block]
            weights[state] = weight + stats.present[0, state, block]
            dof += stats.present[0, state, block]
            before, after = prior.centre[state, block], mean[state, block]
            for row in range(size):
                total = weight * before[row] + stats.sums[0, state, block, row]
                after[row] = total / weights[state]
                for column in range(row + 1):
                    step = weight * before[row] * before[column] - total * after[column]
                    scatter[row, column] += squares[state, block, row, column] + step
        log_constants[group, block] = _wishart(
            scatter, dof, rng, root, point.precision[0, group, block]
        )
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
    """Draw a precision and its upper triangular root, and return its Gaussian's `log_constants`.

    The lower triangle of `scatter` is read, and becomes its Cholesky factor.
    """
    size, log_constant = len(scatter), 0.0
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
        log_constant += np.log(root[row, row]) - LOG_TWO_PI / 2
        for column in range(row, size):
            entry = 0.0
            for later in range(column, size):
                entry += root[row, later] * root[column, later]
            precision[row, column] = precision[column, row] = entry
    return log_constant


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
    at, current = np.log(scale), -np.inf  # so that the first step only evaluates the start
    for step in range(_SCALE_STEPS + 1):
        tried = at + (2.4 * rng.standard_normal() / np.sqrt(shape) if step else 0.0)
        value = np.exp(tried)
        found = shape * np.log(LEAST_SCATTER + value) - rate * value
        found -= ((tried - centre) / spread) ** 2 / 2
        if found > current - rng.standard_exponential():
            at, current, scale = tried, found, value
    return scale
