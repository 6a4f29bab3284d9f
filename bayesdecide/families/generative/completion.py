"""Kernels over cases, for one value of the parameters in each chain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...kernels.compiling import kernel
from ...kernels.softmax import _any_states, _two_states
from .conjugate import LOG_TWO_PI, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows

_CASES = 1024  # completed at a time, within the cache


def log_joint(rows: EncodedRows, parameters: MixtureParameters, *, fill: bool = False) -> Floats:
    """Return log p(x, state) over (chain, state, case), with gaps integrated out.

    With `fill`, a quantity's gap adds the log density that its value would be expected to have.
    """
    joint = np.log(parameters.share)[..., None].repeat(rows.cases, axis=-1)
    heights, levels = parameters.log_heights(), np.log(parameters.levels)
    _add_blocks(rows.numbers, parameters.mean, parameters.precision, heights, fill, joint)
    _add_levels(rows.codes, levels, joint)
    return joint


def complete(
    rows: EncodedRows, parameters: MixtureParameters, rng: np.random.Generator
) -> SufficientStatistics:
    """Draw the labels and values that the rows lack, and tally them, for each chain."""
    chains, states, levels = parameters.levels.shape
    tally = SufficientStatistics.empty(rows, states, levels, (chains,))
    complete_into(tally, rows, parameters, parameters.log_heights(), rng)
    return tally


@kernel
def complete_into(
    tally: SufficientStatistics,
    rows: EncodedRows,
    point: MixtureParameters,
    heights: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Do the work of `complete`, and return minus the log probability of what was drawn."""
    chains, states = point.share.shape
    surprise, log_levels = np.zeros(chains), np.log(point.levels)
    for first in range(0, len(rows.labels), _CASES):
        numbers = _columns(rows.numbers, first)
        codes, given = _columns(rows.codes, first), rows.labels[first : first + _CASES]
        labels = np.empty((chains, len(given)), np.int32)
        lacks_labels = False
        for chain in range(chains):
            for case in range(len(given)):
                labels[chain, case] = given[case]
                lacks_labels |= given[case] < 0
        if lacks_labels:
            joint = np.empty((chains, states, len(given)))
            for chain, state in np.ndindex(chains, states):
                joint[chain, state] = np.log(point.share[chain, state])
            _add_blocks(numbers, point.mean, point.precision, heights, False, joint)
            _add_levels(codes, log_levels, joint)
            if states == 2:
                _two_states(joint)
            else:
                _any_states(joint)
            _draw_labels(joint, rng, labels, surprise)
        _tally_blocks(numbers, labels, point.mean, point.precision, rng, surprise, tally)
        _tally_labels(codes, labels, tally.cases, tally.levels)
    return surprise


@kernel
def _columns(array: NDArray[Any], first: int) -> NDArray[Any]:
    """Return a run of cases, in C order."""
    cases = array.shape[-1]
    if cases <= _CASES:
        return array
    run = np.empty((*array.shape[:-1], min(_CASES, cases - first)), array.dtype)
    source, target = array.reshape(-1), run.reshape(-1)
    for row in range(run.size // run.shape[-1]):
        inward, outward = source[row * cases + first :], target[row * run.shape[-1] :]
        for case in range(run.shape[-1]):
            outward[case] = inward[case]
    return run


@kernel(fastmath={"contract"})
def _add_blocks(
    numbers: Floats, mean: Floats, precision: Floats, heights: Floats, fill: bool, joint: Floats
) -> None:
    blocks, size, cases = numbers.shape
    residual, gaps, work = (
        np.empty((size, cases)),
        np.empty(size, np.intp),
        np.empty((size + 1, size)),
    )
    for block in range(blocks):
        values = numbers[block]
        gapped = np.flatnonzero(_count_gaps(values))
        for chain, state in np.ndindex(joint.shape[:2]):
            group = state % precision.shape[1]
            centre, matrix = mean[chain, state, block], precision[chain, group, block]
            total, height = joint[chain, state], heights[chain, group, block]
            for row in range(size):
                for case in range(cases):
                    step = values[row, case] - centre[row]
                    residual[row, case] = 0.0 if np.isnan(step) else step
                for column in range(row + 1):
                    weight = matrix[row, column] * (0.5 if row == column else 1.0)
                    for case in range(cases):
                        total[case] -= weight * residual[row, case] * residual[column, case]
            for case in range(cases):
                total[case] += height
            for at in gapped:
                for gap in range(_condition(values, at, centre, matrix, gaps, work)):
                    spread = -0.5 if fill else LOG_TWO_PI / 2 - np.log(work[gap, gap])
                    total[at] += work[size, gap] ** 2 / 2 + spread


@kernel
def _count_gaps(values: Floats) -> NDArray[np.intp]:
    counts = np.zeros(values.shape[1], np.intp)
    for row in range(len(values)):
        for case in range(len(counts)):
            counts[case] += np.isnan(values[row, case])
    return counts


@kernel
def _condition(
    values: Floats, case: int, mean: Floats, precision: Floats, gaps: Any, work: Floats
) -> int:
    """List a case's gaps and return how many there are.

    `work` gets L, the Cholesky factor of the gaps' precision, and in its last row the y for which
    the gaps' conditional mean is ``mean + solve(L.T, y)``.
    """
    size, count = len(mean), 0
    for member in range(size):
        if np.isnan(values[member, case]):
            gaps[count] = member
            count += 1
    for row in range(count):
        pull = 0.0
        for member in range(size):
            if not np.isnan(values[member, case]):
                pull -= precision[gaps[row], member] * (values[member, case] - mean[member])
        for column in range(row + 1):
            entry = precision[gaps[row], gaps[column]]
            for earlier in range(column):
                entry -= work[row, earlier] * work[column, earlier]
            work[row, column] = np.sqrt(entry) if row == column else entry / work[column, column]
        for earlier in range(row):
            pull -= work[row, earlier] * work[size, earlier]
        work[size, row] = pull / work[row, row]
    return count


@kernel
def _add_levels(codes: NDArray[np.int32], log_levels: Floats, joint: Floats) -> None:
    for chain, state in np.ndindex(joint.shape[:2]):
        for category, case in np.ndindex(codes.shape):
            if codes[category, case] >= 0:
                joint[chain, state, case] += log_levels[chain, state, codes[category, case]]


@kernel
def _draw_labels(chances: Floats, rng: np.random.Generator, labels: Any, surprise: Floats) -> None:
    for chain in range(len(labels)):
        product = 1.0  # many cases share one logarithm
        for case in range(labels.shape[1]):
            if labels[chain, case] >= 0:
                continue
            label, left = 0, rng.random()
            for state in range(chances.shape[1] - 1):
                left -= chances[chain, state, case]
                label += left > 0
            labels[chain, case] = label
            product *= max(chances[chain, label, case], 1e-50)
            if product < 1e-250:
                surprise[chain] -= np.log(product)
                product = 1.0
        surprise[chain] -= np.log(product)


@kernel(fastmath={"contract"})
def _tally_blocks(
    numbers: Floats,
    labels: Any,
    mean: Floats,
    precision: Floats,
    rng: np.random.Generator,
    surprise: Floats,
    tally: SufficientStatistics,
) -> None:
    present, sums, squares = tally.present, tally.sums, tally.squares
    blocks, size, cases = numbers.shape
    whole, gaps, work = np.empty(size), np.empty(size, np.intp), np.empty((size + 1, size))
    for block in range(blocks):
        values = numbers[block]
        lacking = _count_gaps(values)
        for chain, case in np.ndindex(len(labels), cases):
            if lacking[case] == size:
                continue
            state = labels[chain, case]
            for member in range(size):
                whole[member] = values[member, case]
            if lacking[case]:
                centre = mean[chain, state, block]
                matrix = precision[chain, state % precision.shape[1], block]
                count = _condition(values, case, centre, matrix, gaps, work)
                surprise[chain] += _impute(centre, gaps, work, rng.standard_normal(count), whole)
            present[chain, state, block] += 1
            for row in range(size):
                sums[chain, state, block, row] += whole[row]
                for column in range(size):
                    squares[chain, state, block, row, column] += whole[row] * whole[column]


@kernel
def _impute(mean: Floats, gaps: Any, work: Floats, noise: Floats, whole: Floats) -> float:
    """Fill the gaps that `_condition` prepared, and return minus the log density of the values."""
    surprise = 0.0
    for row in range(len(noise) - 1, -1, -1):
        step = work[len(mean), row] + noise[row]
        for later in range(row + 1, len(noise)):
            step -= work[later, row] * (whole[gaps[later]] - mean[gaps[later]])
        whole[gaps[row]] = mean[gaps[row]] + step / work[row, row]
        surprise += (noise[row] ** 2 + LOG_TWO_PI) / 2 - np.log(work[row, row])
    return surprise


@kernel
def _tally_labels(codes: NDArray[np.int32], labels: Any, cases: Floats, levels: Floats) -> None:
    for chain, case in np.ndindex(labels.shape):
        cases[chain, labels[chain, case]] += 1
        for category in range(len(codes)):
            if codes[category, case] >= 0:
                levels[chain, labels[chain, case], codes[category, case]] += 1
