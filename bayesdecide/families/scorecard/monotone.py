"""Monotone effects: their constraints, and curves on which a flat stretch stays flat.

A Gaussian prior truncated to rising curves makes each step of a flat stretch a little positive, and
the steps add up. So neighbouring steps that the data cannot tell from 0 are merged.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.terms import Curve, Levels, Line, Term
from .knots import knot_shares

_CLEAR = 1.0  # standard deviations above 0, for a step that stands alone
_SHARP, _MOST_JUMPS = 4.0, 4  # standard deviations, for a step that gets knots of its own
_WINDOWS, _LEAST_WINDOW = 40, 100  # in a column, and rows in each


def constraints(
    terms: Sequence[Term], columns: Sequence[Column], states: int
) -> sparse.csr_array | None:
    """Return the rows whose products with the (coefficient, state) log odds must be positive.

    A state's probability never falls, whatever the other features, if its logit rises at least as
    fast as every other state's.
    """
    rises = [columns[term.column].rises if term.column >= 0 else None for term in terms]
    if all(state is None for state in rises):
        return None
    blocks = [
        sparse.csr_array((0, term.shape.count * (states - 1)))
        if state is None
        else sparse.csr_array(np.kron(_steps(term), _contrasts(state, states)))
        for term, state in zip(terms, rises, strict=True)
    ]
    return sparse.block_diag(blocks, "csr")


def jumps(values: Floats, in_state: NDArray[np.bool_]) -> Floats:
    """Return the pairs of neighbouring values between which a state's rate jumps upward.

    The rate is taken in two windows of rows on either side. A smooth rise would differ as much
    between the windows of one side as across the middle.
    """
    known = ~np.isnan(values)
    distinct, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    rows, hits = (np.r_[0, x.cumsum()] for x in (counts, np.bincount(places, in_state[known])))
    width, cuts = max(rows[-1] / _WINDOWS, _LEAST_WINDOW), rows[1:-1]
    edges = cuts[:, None] + width * np.arange(-2, 3)
    # A window that would pass an end stops there. On the arcsine scale its variance is 1 / width.
    starts = edges[:, :-1].clip(0, max(rows[-1] - width, 0))
    rates = (np.interp(starts + width, rows, hits) - np.interp(starts, rows, hits)) / width
    stabilised = 2 * np.arcsin(np.sqrt(rates.clip(0, 1)))
    before, z_scores, after = np.diff(stabilised).T * (width / 2) ** 0.5
    z_scores[(z_scores < _SHARP) | (z_scores < 2 * np.maximum(before, after))] = 0
    found: list[int] = []
    while len(found) < _MOST_JUMPS and z_scores.any():
        found.append(int(z_scores.argmax()))
        z_scores[abs(cuts - cuts[found[-1]]) < width] = 0
    return distinct[np.array(found, int)[:, None] + [0, 1]]


def with_flat_stretches(
    term: Term, values: Floats, rises: int, mean: Floats, covariance: Floats
) -> Term:
    """Merge the unclear steps of a curve, given its posterior without the constraints."""
    from ...inference.walls import Walls

    curve, logits = term.shape, len(mean) // term.shape.count
    assert isinstance(curve, Curve)
    contrasts, root = _contrasts(rises, logits + 1), linalg.cholesky(covariance, lower=True)
    rows = np.kron(_steps(term), contrasts)
    mode = mean + root @ Walls.of(rows @ root, rows @ mean).nearest(np.zeros((len(mean), 1)))[:, 0]
    heights = mode.reshape(curve.count, logits) @ contrasts.T
    spreads = contrasts @ root.reshape(curve.count, logits, -1)
    free = list(range(curve.count))
    while len(free) > 2:
        errors = np.linalg.norm(np.diff(spreads[free], axis=0), axis=-1)
        scores = (np.diff(heights[free], axis=0) / errors).max(axis=1)
        pairs = np.maximum(scores[:-1], scores[1:])
        if pairs.min() >= _CLEAR:
            break
        del free[1 + int(pairs.argmin())]
    if len(free) == curve.count:
        return term
    # The prior is that of the nearest such curve, over the training rows.
    merged, weights = replace(curve, free=free), np.sqrt(knot_shares(curve, values))
    basis = np.maximum(1 - abs(merged.places[:, None] - np.arange(len(free))), 0)
    nearest = np.linalg.pinv(weights[:, None] * basis) * weights
    return Term(term.column, merged, nearest @ term.prior @ nearest.T)


def _steps(term: Term) -> Floats:
    """Return the (step, coefficient) rises of a term. A monotone category is false, then true."""
    each = np.eye(term.shape.count)
    if isinstance(term.shape, Curve):
        return np.diff(each, axis=0)
    if isinstance(term.shape, Levels):
        return np.diff(each[:2], axis=0)
    return each if isinstance(term.shape, Line) else each[:0]


def _contrasts(state: int, states: int) -> Floats:
    """Return a state's logit less each other's, from the logits against the first state."""
    logits = np.eye(states)[:, 1:]
    return logits[state] - np.delete(logits, state, axis=0)
