"""The Bayes action and the risks alone, for calls that need nothing else of `decide`.

Cases lie on the last axis here, so that the loops run over many of them at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel
from .risk_kernel import equalise_ties, expected_cost, first_least, rounding


class BayesActions(NamedTuple):
    """Each case's `best` action and its `least` risk, and all the `risks` over (action, case)."""

    best: NDArray[np.intp]
    least: Floats
    risks: Floats


def cases_last(rows: slice, probabilities: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """Transpose (case, state) probabilities and (case, action, state) costs for `bayes_actions`.

    An axis of one case stands for all.
    """
    probabilities = np.broadcast_to(probabilities, (rows.stop - rows.start, costs.shape[-1]))
    return np.array(probabilities.T, float, order="C"), np.array(
        costs.transpose(1, 2, 0), float, order="C"
    )


def bayes_actions(probabilities: Floats, costs: Floats, precision: float) -> BayesActions:
    """Choose as `decide` does, from arrays in the shapes of `cases_last`."""
    cases = probabilities.shape[1]
    found = BayesActions(np.empty(cases, np.intp), np.empty(cases), np.empty((len(costs), cases)))
    largest = np.abs(costs).max(initial=0, where=costs < np.inf)
    _choose(probabilities, costs, precision, largest, *found)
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
    states, cases = probabilities.shape
    runner_up = np.full(cases, np.inf)
    best[:], least[:] = 0, np.inf
    for action in range(len(costs)):
        own = risks[action]
        expected_cost(probabilities, costs[action], own)
        if costs.shape[2] > 1:
            _keep_constant_costs(costs[action], own)
        for case in range(cases):
            best[case] = action if own[case] < least[case] else best[case]
            runner_up[case] = min(runner_up[case], max(own[case], least[case]))
            least[case] = min(own[case], least[case])
    # Only a case whose two least risks are this near can be a tie to within rounding.
    near = 4 * rounding(np.ones(states), np.full((states, 1), largest), precision)
    tolerance = np.empty(len(costs))
    for case in range(cases):
        if runner_up[case] - least[case] <= near:
            at = min(case, costs.shape[2] - 1)
            for action in range(len(costs)):
                cost = costs[action, :, at : at + 1]
                tolerance[action] = rounding(probabilities[:, case], cost, precision)
            best[case] = first_least(risks[:, case], tolerance, -1)
            equalise_ties(risks[:, case], tolerance)
            least[case] = risks[best[case], case]


@kernel
def _keep_constant_costs(costs: Floats, risks: Floats) -> None:
    """Where a case's cost is the same in every state, make that its risk, free of rounding."""
    constant = np.ones(len(risks), np.bool_)
    for state in range(1, len(costs)):
        for case in range(len(risks)):
            constant[case] &= costs[state, case] == costs[0, case]
    for case in range(len(risks)):
        risks[case] = costs[0, case] if constant[case] else risks[case]
