"""The loops that draw states and charge for them. An axis of length 1 is broadcast.

A uniform is a hash of the seed, the case's position in the whole table and the draw, so it does not
depend on how the cases are split.
"""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel
from .risk_kernel import expected_cost

_STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel
def add_cases(
    probabilities: Floats,  # (case, state, draw)
    costs: Floats,  # (case, action, state, draw)
    choices: NDArray[np.intp],  # (case, policy); a negative one adds nothing
    seed: int,
    first_row: int,
    simulated: Floats,  # (policy, draw), added to
    expected: Floats,  # (policy, draw), added to
) -> int:
    """Add the cases to the totals. Return the first that is given a forbidden action, or -1."""
    draws = simulated.shape[1]
    uniform, work, cumulative = np.empty(draws), np.empty(draws), np.empty(draws)
    for case in range(len(choices)):
        probs = probabilities[min(case, len(probabilities) - 1)]
        cost = costs[min(case, len(costs) - 1)]
        _fill_uniforms(seed, first_row + case, uniform)
        for policy in range(len(simulated)):
            action = choices[case, policy]
            if action < 0:
                continue
            expected_cost(probs, cost[action], work)
            if cost[action].max() == np.inf and work.max() == np.inf:
                return case
            _add(work, expected[policy])
            _realised_cost(probs, cost[action], uniform, cumulative, work)
            _add(work, simulated[policy])
    return -1


@kernel
def _realised_cost(
    probs: Floats, cost: Floats, uniform: Floats, cumulative: Floats, paid: Floats
) -> None:
    """Draw each state by inverting its cumulative probabilities, and write its cost."""
    cumulative[:] = 0.0
    for state in range(len(probs)):
        p, prices, price = probs[state], cost[state], cost[state, 0]
        if len(prices) > 1:
            for draw in range(len(paid)):
                reached = (uniform[draw] >= cumulative[draw]) & (p[draw] > 0)
                paid[draw] = prices[draw] if reached else paid[draw]
        else:
            for draw in range(len(paid)):
                reached = (uniform[draw] >= cumulative[draw]) & (p[draw] > 0)
                paid[draw] = price if reached else paid[draw]
        if state + 1 < len(probs):
            _add(p, cumulative)


@kernel
def _add(values: Floats, total: Floats) -> None:
    for draw in range(len(total)):
        total[draw] += values[draw]


@kernel
def uniforms(seed: int, first_row: int, cases: int, draws: int) -> Floats:
    """Return the (case, draw) uniforms with which `add_cases` draws states."""
    uniform = np.empty((cases, draws))
    for case in range(cases):
        _fill_uniforms(seed, first_row + case, uniform[case])
    return uniform


@kernel
def _fill_uniforms(seed: int, row: int, uniform: Floats) -> None:
    start = _mix(_mix(np.uint64(seed) + _STEP) + np.uint64(row) * _STEP)
    for draw in range(len(uniform)):
        bits = _mix(start + np.uint64(draw) * _STEP)
        uniform[draw] = np.int64(bits >> np.uint64(11)) * 2.0**-53


@kernel(inline="always")
def _mix(bits: np.uint64) -> np.uint64:
    """Scramble 64 bits with the output function of SplitMix64 (Steele et al. 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
