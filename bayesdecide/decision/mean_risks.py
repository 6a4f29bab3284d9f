"""The Bayes action and the risks alone, for calls that need nothing else of `decide`.

The loops run over the cases innermost, a few hundred at a time, so they vectorise in the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel
from .risk_kernel import equalise_ties, expected_cost, first_least, rounding

_TILE = 512  # cases


class BayesActions(NamedTuple):
    """Each case's `best` action and its `least` risk, and all the `risks` over (action, case)."""

    best: NDArray[np.intp]
    least: Floats
    risks: Floats


def bayes_actions(
    count: int, probabilities: Floats, costs: Floats, precision: float
) -> BayesActions:
    """Choose as `decide` does, from (case, state) probabilities and (case, action, state) costs.

    In either, one row may stand for all `count` cases.
    """
    if len(probabilities) != count:
        probabilities = np.repeat(probabilities, count, axis=0)
    found = BayesActions(
        np.empty(count, np.intp), np.empty(count), np.empty((costs.shape[1], count))
    )
    largest = np.abs(costs).max(initial=0, where=costs < np.inf)
    _choose(
        *(np.require(x, float, ["C", "W"]) for x in (probabilities, costs)),
        precision,
        largest,
        *found,
    )
    return found


@kernel
def _choose(
    probabilities: Floats,
    costs: Floats,
    precision: float,
    largest: float,  # of the finite costs, in size
    best: NDArray[np.intp],  # this and the rest: written
    least: Floats,
    risks: Floats,
) -> None:
    actions, states = costs.shape[1:]
    # Only a case whose two least risks are this near can be a tie to within rounding.
    near = 4 * rounding(np.ones(states), np.full((states, 1), largest), precision)
    tolerance, flat_costs = np.empty(actions), costs.reshape(len(costs), -1)
    for start in range(0, len(best), _TILE):
        rows = slice(start, start + _TILE)
        probs = _transposed(probabilities[rows])
        cost = _transposed(flat_costs[rows] if len(costs) > 1 else flat_costs)
        cost = cost.reshape(actions, states, -1)
        first, lowest = best[rows], least[rows]
        runner_up = np.full(len(first), np.inf)
        first[:], lowest[:] = 0, np.inf
        for action in range(actions):
            own = risks[action][rows]
            expected_cost(probs, cost[action], own)
            if cost.shape[2] > 1:
                _keep_constant_costs(cost[action], own)
            _rank(action, own, first, lowest, runner_up)
        if _none_near(lowest, runner_up, near):
            continue
        for case in range(len(first)):
            if runner_up[case] - lowest[case] <= near:
                at, risk = min(case, cost.shape[2] - 1), risks[:, start + case]
                for action in range(actions):
                    price = cost[action, :, at : at + 1]
                    tolerance[action] = rounding(probs[:, case], price, precision)
                first[case] = first_least(risk, tolerance, -1)
                equalise_ties(risk, tolerance)
                lowest[case] = risk[first[case]]


@kernel
def _rank(
    action: int, risks: Floats, best: NDArray[np.intp], least: Floats, runner_up: Floats
) -> None:
    """Update each case's best action and its two least risks with one more action's."""
    for case in range(len(risks)):
        risk, lowest, second = risks[case], least[case], runner_up[case]
        beaten = lowest if risk < lowest else risk
        best[case] += (action - best[case]) * (risk < lowest)
        runner_up[case] = beaten if beaten < second else second
        least[case] = risk if risk < lowest else lowest


@kernel
def _none_near(least: Floats, runner_up: Floats, near: float) -> bool:
    count = 0
    for case in range(len(least)):
        count += runner_up[case] - least[case] <= near
    return count == 0


@kernel
def _transposed(rows: Floats) -> Floats:
    columns = np.empty((rows.shape[1], len(rows)))
    for column in range(len(columns)):
        for row in range(len(rows)):
            columns[column, row] = rows[row, column]
    return columns


@kernel
def _keep_constant_costs(costs: Floats, risks: Floats) -> None:
    """Where a case's cost is the same in every state, make that its risk, free of rounding."""
    constant = np.ones(len(risks), np.bool_)
    for state in range(1, len(costs)):
        for case in range(len(risks)):
            constant[case] &= costs[state, case] == costs[0, case]
    for case in range(len(risks)):
        risks[case] = costs[0, case] if constant[case] else risks[case]
