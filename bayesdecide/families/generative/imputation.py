"""Kernels that score cases and impute what they lack, given each chain's parameters."""

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...kernels.compiling import kernel
from ...kernels.softmax import _any_states, _two_states
from .conjugate import LOG_TWO_PI, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows

_CASES = 1024  # imputed at a time, within the cache


def log_joint(rows: EncodedRows, parameters: MixtureParameters, *, fill: bool = False) -> Floats:
    """Return log p(x, state) over (chain, state, case), with missing values integrated out.

    With `fill`, a missing number adds its expected log density instead.
    """
    joint = np.log(parameters.share)[..., None].repeat(rows.cases, axis=-1)
    log_constants, levels = parameters.log_constants(), np.log(parameters.levels)
    _add_blocks(rows.numbers, parameters.mean, parameters.precision, log_constants, fill, joint)
    _add_levels(rows.codes, levels, joint)
    return joint


def impute(
    rows: EncodedRows, parameters: MixtureParameters, rng: np.random.Generator
) -> SufficientStatistics:
    """Draw the missing labels and values, and return each chain's sufficient statistics."""
    chains, states, levels = parameters.levels.shape
    stats = SufficientStatistics.empty(rows, states, levels, (chains,))
    impute_into(stats, rows, parameters, parameters.log_constants(), rng)
    return stats


@kernel
def impute_into(
    stats: SufficientStatistics,
    rows: EncodedRows,
    point: MixtureParameters,
    log_constants: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Add the imputed rows to `stats`, and return the negative log density of what was drawn."""
    chains, states = point.share.shape
    neg_log_density, log_levels = np.zeros(chains), np.log(point.levels)
    for first in range(0, len(rows.labels), _CASES):
        numbers = _case_block(rows.numbers, first)
        codes, given = _case_block(rows.codes, first), rows.labels[first : first + _CASES]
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
            _add_blocks(numbers, point.mean, point.precision, log_constants, False, joint)
            _add_levels(codes, log_levels, joint)
            if states == 2:
                _two_states(joint)
            else:
                _any_states(joint)
            _draw_labels(joint, rng, labels, neg_log_density)
        _accumulate_blocks(
            numbers, labels, point.mean, point.precision, rng, neg_log_density, stats
        )
        _accumulate_labels(codes, labels, stats.cases, stats.levels)
    return neg_log_density


@kernel
def _case_block[T: np.generic](array: NDArray[T], first: int) -> NDArray[T]:
    """Return up to `_CASES` cases from `first` on, in C order."""
    cases = array.shape[-1]
    if cases <= _CASES:
        return array
    run = np.empty((*array.shape[:-1], min(_CASES, cases - first)), array.dtype)
    source, target = array.reshape(-1), run.reshape(-1)
    for row in range(run.size // run.shape[-1]):
        source_row, target_row = source[row * cases + first :], target[row * run.shape[-1] :]
        for case in range(run.shape[-1]):
            target_row[case] = source_row[case]
    return run


@kernel(fastmath={"contract"})
def _add_blocks(
    numbers: Floats,
    mean: Floats,
    precision: Floats,
    log_constants: Floats,
    fill: bool,
    joint: Floats,
) -> None:
    """Add each block's Gaussian log density to the (chain, state, case) `joint`."""
    blocks, size, cases = numbers.shape
    residual = np.empty((size, cases))
    missing, work = np.empty(size, np.intp), np.empty((size + 1, size))
    for block in range(blocks):
        values = numbers[block]
        with_missing = np.flatnonzero(_count_missing(values))
        for chain, state in np.ndindex(joint.shape[:2]):
            group = state % precision.shape[1]
            centre, matrix = mean[chain, state, block], precision[chain, group, block]
            total, log_constant = joint[chain, state], log_constants[chain, group, block]
            for row in range(size):
                for case in range(cases):
                    step = values[row, case] - centre[row]
                    residual[row, case] = 0.0 if np.isnan(step) else step
                for column in range(row + 1):
                    weight = matrix[row, column] * (0.5 if row == column else 1.0)
                    for case in range(cases):
                        total[case] -= weight * residual[row, case] * residual[column, case]
            for case in range(cases):
                total[case] += log_constant
            for at in with_missing:
                for entry in range(_condition(values, at, centre, matrix, missing, work)):
                    spread = -0.5 if fill else LOG_TWO_PI / 2 - np.log(work[entry, entry])
                    total[at] += work[size, entry] ** 2 / 2 + spread


@kernel
def _count_missing(values: Floats) -> NDArray[np.intp]:
    counts = np.zeros(values.shape[1], np.intp)
    for row in range(len(values)):
        for case in range(len(counts)):
            counts[case] += np.isnan(values[row, case])
    return counts


@kernel
def _condition(
    values: Floats,
    case: int,
    mean: Floats,
    precision: Floats,
    missing: NDArray[np.intp],
    work: Floats,
) -> int:
    """List the positions of a case's missing values in `missing`, and return their number.

    `work` gets L, the Cholesky factor of their conditional precision, and in its last row the y for
    which their conditional mean is ``mean + solve(L.T, y)``.
    """
    size, count = len(mean), 0
    for member in range(size):
        if np.isnan(values[member, case]):
            missing[count] = member
            count += 1
    for row in range(count):
        gradient = 0.0
        for member in range(size):
            if not np.isnan(values[member, case]):
                gradient -= precision[missing[row], member] * (values[member, case] - mean[member])
        for column in range(row + 1):
            entry = precision[missing[row], missing[column]]
            for earlier in range(column):
                entry -= work[row, earlier] * work[column, earlier]
            work[row, column] = np.sqrt(entry) if row == column else entry / work[column, column]
        for earlier in range(row):
            gradient -= work[row, earlier] * work[size, earlier]
        work[size, row] = gradient / work[row, row]
    return count


@kernel
def _add_levels(codes: NDArray[np.int32], log_levels: Floats, joint: Floats) -> None:
    for chain, state in np.ndindex(joint.shape[:2]):
        for category, case in np.ndindex(codes.shape):
            if codes[category, case] >= 0:
                joint[chain, state, case] += log_levels[chain, state, codes[category, case]]


@kernel
def _draw_labels(
    probabilities: Floats,
    rng: np.random.Generator,
    labels: NDArray[np.int32],
    neg_log_density: Floats,
) -> None:
    """Draw each label that is -1, and add its negative log probability to `neg_log_density`."""
    for chain in range(len(labels)):
        product = 1.0  # many cases share one logarithm
        for case in range(labels.shape[1]):
            if labels[chain, case] >= 0:
                continue
            label, left = 0, rng.random()
            for state in range(probabilities.shape[1] - 1):
                left -= probabilities[chain, state, case]
                label += left > 0
            labels[chain, case] = label
            product *= max(probabilities[chain, label, case], 1e-50)
            if product < 1e-250:
                neg_log_density[chain] -= np.log(product)
                product = 1.0
        neg_log_density[chain] -= np.log(product)


@kernel(fastmath={"contract"})
def _accumulate_blocks(
    numbers: Floats,
    labels: NDArray[np.int32],
    mean: Floats,
    precision: Floats,
    rng: np.random.Generator,
    neg_log_density: Floats,
    stats: SufficientStatistics,
) -> None:
    """Add the numbers to `stats`, after imputing any block that is partly missing."""
    present, sums, squares = stats.present, stats.sums, stats.squares
    blocks, size, cases = numbers.shape
    filled, missing, work = np.empty(size), np.empty(size, np.intp), np.empty((size + 1, size))
    for block in range(blocks):
        values = numbers[block]
        missing_counts = _count_missing(values)
        for chain, case in np.ndindex(len(labels), cases):
            if missing_counts[case] == size:
                continue
            state = labels[chain, case]
            for member in range(size):
                filled[member] = values[member, case]
            if missing_counts[case]:
                centre = mean[chain, state, block]
                matrix = precision[chain, state % precision.shape[1], block]
                count = _condition(values, case, centre, matrix, missing, work)
                neg_log_density[chain] += _draw_missing(
                    centre, missing, work, rng.standard_normal(count), filled
                )
            present[chain, state, block] += 1
            for row in range(size):
                sums[chain, state, block, row] += filled[row]
                for column in range(size):
                    squares[chain, state, block, row, column] += filled[row] * filled[column]


@kernel
def _draw_missing(
    mean: Floats, missing: NDArray[np.intp], work: Floats, noise: Floats, filled: Floats
) -> float:
    """Draw the values that `_condition` prepared, and return their negative log density."""
    neg_log_density = 0.0
    for row in range(len(noise) - 1, -1, -1):
        step = work[len(mean), row] + noise[row]
        for later in range(row + 1, len(noise)):
            step -= work[later, row] * (filled[missing[later]] - mean[missing[later]])
        filled[missing[row]] = mean[missing[row]] + step / work[row, row]
        neg_log_density += (noise[row] ** 2 + LOG_TWO_PI) / 2 - np.log(work[row, row])
    return neg_log_density


@kernel
def _accumulate_labels(
    codes: NDArray[np.int32], labels: NDArray[np.int32], cases: Floats, levels: Floats
) -> None:
    for chain, case in np.ndindex(labels.shape):
        cases[chain, labels[chain, case]] += 1
        for category in range(len(codes)):
            if codes[category, case] >= 0:
                levels[chain, labels[chain, case], codes[category, case]] += 1
