"""The loops over a large design that NumPy and SciPy are too slow for."""

import numpy as np

from ..core.aliases import Floats, Singles
from ..kernels.compiling import kernel
from ..kernels.simd import WIDTH, add_to, aligned, filled, load, rows_from, store
from .design import DesignArrays, Unsigned
from .distributions import bernoulli, categorical

_CHUNK = 64  # cases whose predictors stay in the L1 cache
_TOGETHER = 8  # rows that share each load, and keep the multipliers busy

_bernoulli = kernel(bernoulli, forceinline=True)
_categorical = kernel(categorical, forceinline=True)


def in_vectors(steps: Floats) -> list[Floats]:
    """Split (coefficient, walker) steps into arrays that are one SIMD vector wide."""
    vectors = []
    for first in range(0, steps.shape[1], WIDTH):
        some, vector = steps[:, first : first + WIDTH], aligned((len(steps), WIDTH), np.float32)
        vector[:, : some.shape[1]], vector[:, some.shape[1] :] = some, 0
        vectors.append(vector)
    return vectors


def labels_at(
    design: DesignArrays, centre: Singles, observed: Singles, weights: Singles, steps: Floats
) -> tuple[Floats, Floats]:
    """Return the Bernoulli or categorical log likelihood and gradient, for a vector of walkers."""
    scratch = aligned((len(steps) + _CHUNK * centre.shape[1], WIDTH), np.float32)
    sums, gradient, work = np.zeros(WIDTH), scratch[: len(steps)], scratch[len(steps) :]
    gradient.fill(0)
    _add_labels(design, centre, observed, weights, steps, work, sums, gradient)
    return sums, gradient


@kernel
def _add_labels(
    design: DesignArrays,
    centre: Singles,
    observed: Singles,
    weights: Singles,
    steps: Floats,
    work: Floats,
    sums: Floats,
    gradient: Floats,
) -> None:
    cases, rows = centre.shape
    each = len(design[0]) // cases  # the design's rows for a case
    for first in range(0, cases, _CHUNK):
        count = min(_CHUNK, cases - first)
        span, centres = (first * each, count * each, rows // each), centre[first:].ravel()
        _times(design, span, steps, centres, work)
        total = filled(0)
        if rows == 1:
            for at in range(count):
                term, residual = _bernoulli(load(work, at), observed[first + at])
                total = total + term * weights[first + at]
                store(work, at, residual * weights[first + at])
        else:
            for at in range(count):
                logits, weight = rows_from(work, at * rows), weights[first + at]
                total = total + _categorical(logits, rows, observed[first + at]) * weight
                for row in range(rows if weight != 1 else 0):
                    logits[row] = logits[row] * weight
        add_to(sums, total)
        _add_transposed_times(design, span, work, gradient)


@kernel
def _times(
    design: DesignArrays, span: tuple[int, int, int], steps: Floats, centres: Singles, work: Floats
) -> None:
    """Write the predictors of `count` rows from the `first`, each for `states` coefficients."""
    (dense, dense_columns, starts, columns, values), (first, count, states) = design, span
    starts, dense, whole = starts[first:], dense[first:], count - count % _TOGETHER
    for state in range(states):
        for row in range(np.uint64(count)):
            total = filled(centres[np.uint64(row * states + state)])
            for at in range(starts[row], starts[np.uint64(row + 1)]):
                total = total + load(steps, columns[at] + state) * values[at]
            for at in range(len(dense_columns) if row >= whole else 0):
                total = total + load(steps, dense_columns[at] + state) * dense[row, at]
            store(work, row * states + state, total)
        for group in range(whole // _TOGETHER):
            x, place = dense[_TOGETHER * group :], _TOGETHER * group * states + state
            a, b, c, d, e, f, g, h = _eight(work, place, states)
            for at in range(np.uint64(len(dense_columns))):
                step = load(steps, dense_columns[at] + state)
                a, b = a + step * x[0, at], b + step * x[1, at]
                c, d = c + step * x[2, at], d + step * x[3, at]
                e, f = e + step * x[4, at], f + step * x[5, at]
                g, h = g + step * x[6, at], h + step * x[7, at]
            for offset, total in enumerate((a, b, c, d, e, f, g, h)):
                store(work, place + offset * states, total)


@kernel(inline="always")
def _eight(work: Floats, first: int, stride: int) -> tuple[Floats, ...]:
    a, b = load(work, first), load(work, first + stride)
    c, d = load(work, first + 2 * stride), load(work, first + 3 * stride)
    e, f = load(work, first + 4 * stride), load(work, first + 5 * stride)
    return a, b, c, d, e, f, load(work, first + 6 * stride), load(work, first + 7 * stride)


@kernel
def _add_transposed_times(
    design: DesignArrays, span: tuple[int, int, int], work: Floats, gradient: Floats
) -> None:
    (dense, dense_columns, starts, columns, values), (first, count, states) = design, span
    starts, dense, whole = starts[first:], dense[first:], count - count % _TOGETHER
    for state in range(states):
        for row in range(np.uint64(0 if len(values) else whole), np.uint64(count)):
            residual = load(work, row * states + state)
            for at in range(starts[row], starts[np.uint64(row + 1)]):
                target = columns[at] + state
                store(gradient, target, load(gradient, target) + residual * values[at])
            for at in range(len(dense_columns) if row >= whole else 0):
                target = dense_columns[at] + state
                store(gradient, target, load(gradient, target) + residual * dense[row, at])
        for group in range(whole // _TOGETHER):
            x, place = dense[_TOGETHER * group :], _TOGETHER * group * states + state
            a, b, c, d, e, f, g, h = _eight(work, place, states)
            for at in range(np.uint64(len(dense_columns))):
                target = dense_columns[at] + state
                total = load(gradient, target) + a * x[0, at] + b * x[1, at] + c * x[2, at]
                total = total + d * x[3, at] + e * x[4, at] + f * x[5, at]
                store(gradient, target, total + g * x[6, at] + h * x[7, at])


@kernel(fastmath={"contract"})
def add_half_grams(
    starts: Unsigned, columns: Unsigned, values: Floats, weights: Floats, halves: Floats
) -> None:
    """Do `add_half_gram` for each column of `weights`, into ``halves[..., matrix]``."""
    for row in range(len(weights)):
        for at in range(starts[row], starts[row + 1]):
            for partner in range(starts[row], np.uint32(at + 1)):
                scale = values[at] * values[partner] * (0.5 if partner == at else 1.0)
                one, other = columns[at], columns[partner]
                for matrix in range(weights.shape[1]):
                    halves[one, other, matrix] += scale * weights[row, matrix]


@kernel
def add_half_gram(
    starts: Unsigned, columns: Unsigned, values: Floats, weights: Floats, half: Floats
) -> None:
    """Add to a matrix that, with its transpose, makes ``X' W X``. `weights` are W's blocks."""
    cases, rows_per_case, _ = weights.shape
    for case in range(cases):
        for one in range(rows_per_case):
            row = case * rows_per_case + one
            for other in range(one + 1):
                begin, end = starts[row - one + other], starts[row - one + other + 1]
                for at in range(starts[row], starts[row + 1]):
                    target, scale = half[columns[at]], weights[case, one, other] * values[at]
                    if one == other:
                        end = np.uint32(at)
                        target[columns[at]] += scale * values[at] / 2
                    for partner in range(begin, end):
                        target[columns[partner]] += scale * values[partner]
