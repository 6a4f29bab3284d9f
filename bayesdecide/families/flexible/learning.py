"""From the training cases and their additive model to the process, if they call for one."""

from collections.abc import Collection

import numpy as np
from scipy import linalg
from scipy.special import softmax

from ...core.aliases import Floats, Indexes
from ...core.blocks import BLOCK_VALUES, map_blocks, one_blas_thread, row_blocks
from ...fit.columns import read_columns
from ...fit.terms import ColumnData, design_matrix, state_covariance
from ...fit.training import Training
from ...inference.distributions import of_states
from ...inference.laplace import MAX_PARAMETERS, Posterior, find_mode
from ...inference.likelihood import Cases, Likelihood
from ..scorecard.family import Scorecard
from .anonymity import anonymised
from .contrast import importance
from .evidence import LearnedKernel, learn_kernel
from .inputs import AdditiveFit, candidate_inputs, positions
from .kernel import (
    Kernel,
    Matrix,
    correlation,
    inducing_points,
    squared_distances,
    whitening,
)
from .levels import level_errors
from .process import Process

_SEED = 0  # so that the model is the same under every seed of the user's
_LEAST_CASES, _MOST_CASES = 50, 60_000
_MOST_POINTS, _BACKGROUND = 1200, 128
_MOST_USUAL = 10_000  # cases of the population, from which the background is drawn
_LEAST_FUNCTIONS = 16
_CHEAP_COEFFICIENTS = 320  # kept in any case, over all states: weak ones still widen intervals
_MOST_COEFFICIENTS = 1500  # of the basis, for all states together
_MOST_TIED = 2200  # of the basis and the scorecard
# The most basis functions by the number of rows. Time and memory follow their product.
_ROWS, _MOST_FUNCTIONS = [25_000, 10**5, 10**6, 3 * 10**6], [900, 450, 240, 80]
_LEAST_INFORMATION = 0.3  # of a basis function, in units of its prior precision


@one_blas_thread()
def learn_process(
    card: Scorecard,
    training: Training,
    excluded: Collection[int] = (),
    weights: Floats | None = None,
) -> Process | None:
    """Return the prior of the interactions, or None where the evidence is for none.

    The columns at the `excluded` positions take no part in them. Each case's log likelihood counts
    `weights` times.
    """
    weights = np.ones(training.cases) if weights is None else weights
    logits = len(training.states or []) - 1
    room = MAX_PARAMETERS // logits - 1 - sum(term.shape.count for term in card.terms)
    if len(card.columns) - len(set(excluded)) < 2 or room < _LEAST_FUNCTIONS:
        return None
    rng = np.random.default_rng(_SEED)
    rows = _chosen_rows(training, weights, rng)
    if len(rows) < _LEAST_CASES:
        return None
    additive = _additive_fit(card, training.rows(rows), weights[rows])
    inputs = candidate_inputs(additive, excluded)
    if len({each.column for each in inputs}) < 2:
        return None
    if (found := learn_kernel(additive, inputs, rng)) is None:
        return None
    affordable = int(np.interp(np.log(training.cases), np.log(_ROWS), _MOST_FUNCTIONS))
    # The sampler eliminates the largest term cheaply. Its time goes with the square of the rest.
    tied = logits * sum(sorted(term.shape.count for term in card.terms)[:-1])
    coefficients = min(_MOST_COEFFICIENTS, _MOST_TIED - tied)
    most = min(room, affordable, max(coefficients // logits, _LEAST_FUNCTIONS))
    usual = read_columns(card.columns, training.population_sample(_MOST_USUAL))
    rows_per_case = weights.sum() / weights[rows].sum()
    return _process(additive, found, most, rows_per_case, [x.data for x in usual], rng)


def _chosen_rows(training: Training, weights: Floats, rng: np.random.Generator) -> Indexes:
    """Take one of each set of copies, which would pass for detail. Thin out the common states."""
    groups, outcome = training.copies(), training.outcome()
    order = rng.permutation(np.flatnonzero(weights))
    rows = rng.permutation(order[np.unique(groups[order], return_index=True)[1]])
    each = [rows[outcome[rows] == state] for state in range(len(training.states or []))]
    # The states take turns, so a rare one keeps all of its rows.
    turns = np.concatenate([np.arange(len(own)) for own in each])
    return np.sort(np.concatenate(each)[np.argsort(turns, kind="stable")[:_MOST_CASES]])


def _additive_fit(card: Scorecard, training: Training, weights: Floats) -> AdditiveFit:
    training = Training(training.table.compute(), training.target, training.states)
    states, outcome = len(training.states or []), training.outcome()
    covariances = [np.array([[card.intercept_scale**2]]), *(t.covariance() for t in card.terms)]
    precision = np.kron(
        linalg.block_diag(*map(linalg.inv, covariances)), linalg.inv(state_covariance(states))
    )
    data = [values.data for values in read_columns(card.columns, training.table)]
    design = design_matrix(card.terms, data, len(outcome))
    offset = np.zeros((len(outcome), states - 1))
    likelihood = Likelihood.of(
        Cases(of_states(states), design, offset, outcome.astype(float), weights)
    )
    mode = find_mode(Posterior(likelihood, np.zeros(len(precision)), precision), slack=0.1)
    coefficients = np.pad(mode.theta.reshape(-1, states - 1), ((0, 0), (1, 0)))
    probabilities, observed = (
        softmax(design @ coefficients, axis=1),
        outcome[:, None] == range(states),
    )
    return AdditiveFit(card.terms, data, coefficients, probabilities, observed, weights)


def _process(
    additive: AdditiveFit,
    found: LearnedKernel,
    most: int,
    rows_per_case: float,
    usual: ColumnData,
    rng: np.random.Generator,
) -> Process:
    """Place many inducing points, and keep the basis functions that the cases determine."""
    weighed = zip(found.inputs, found.kernel.weights.tolist(), strict=True)
    inputs = [each.scaled(weight) for each, weight in weighed if weight]
    inputs += level_errors(additive, inputs, most // 3)  # a level takes two functions or more
    exact = positions(inputs, additive.data)
    used = found.curvature > 0
    cases, curvature = exact[used].astype(np.float32), found.curvature[used]
    count = min(_MOST_POINTS, 4 * most, len(cases) // 3)
    points = inducing_points(cases, np.ones(1, np.float32), importance(curvature), count, rng)
    points = np.r_[points, _background(positions(inputs, usual), rng)]
    points, background = np.split(anonymised(points, inputs, additive.data, rng), [-_BACKGROUND])
    points = np.unique(points.astype(np.float32), axis=0).astype(float)
    weights = importance(curvature) * rows_per_case
    least = _CHEAP_COEFFICIENTS // additive.observed.shape[1]
    projection = _informed_projection(cases, weights, points, found.kernel, least)[:, :most]
    kept = [np.asarray(x, np.float32) for x in (points, projection, background)]
    return Process(inputs, kept[0], kept[1], kept[2], found.kernel.rounding).covering(exact)


def _background(cases: Floats, rng: np.random.Generator) -> Floats:
    """Return a few of the cases: of many samples, the one whose mean is nearest to theirs."""
    cases = np.nan_to_num(cases)  # a rare missing value may be in no case that gave the inputs
    samples = rng.integers(len(cases), size=(200, _BACKGROUND))
    errors = np.sum((cases[samples].mean(axis=1) - cases.mean(axis=0)) ** 2, axis=1)
    return cases[samples[errors.argmin()]]


def _informed_projection(
    cases: Matrix, curvature: Floats, points: Floats, kernel: Kernel, least: int
) -> Floats:
    """Rotate the whitened basis to the likelihood's principal axes, the best determined first."""
    whiten = kernel.scale * whitening(
        correlation(squared_distances(points, points), kernel.rounding)
    )
    single_points, single_whiten = points.astype(np.float32), whiten.astype(np.float32)

    def gram(rows: slice) -> Matrix:
        squares = squared_distances(cases[rows], single_points)
        basis = correlation(squares, kernel.rounding) @ single_whiten
        basis *= np.sqrt(curvature[rows, None])
        return basis.T @ basis

    blocks = row_blocks(len(cases), 4 * BLOCK_VALUES // len(points))
    information, axes = linalg.eigh(sum(map_blocks(gram, blocks), 0 * whiten), driver="evd")
    count = max(np.count_nonzero(information > _LEAST_INFORMATION), least)
    return whiten @ axes[:, ::-1][:, :count]
