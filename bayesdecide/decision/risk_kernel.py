"""The loop under `decide`, `choose` and `Fit.decide`: from draws to the summary of each case.

Actions arrive in their order of precedence in a tie. An axis of length 1 is broadcast. Each
action has a `tolerance`, the rounding error of its risk, and risks tie if their ranges overlap.
"""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import SUMS, kernel
from ..kernels.monte_carlo import spread_and_error

_EPSILON = float(np.finfo(np.float64).eps)


@kernel
def summarise(
    probabilities: Floats,  # (case, state, draw)
    costs: Floats,  # (case, action, state, draw)
    precision: float,
    risk_draws: Floats,  # (case, action, draw), written
    best: NDArray[np.int64],  # this and the rest: one row a case, written
    risk: Floats,
    p_best: Floats,
    evpi: Floats,
    margin_mcse: Floats,
    probability: Floats,
) -> None:
    """Write each case's risks, best action, p_best, EVPI and MCSE, from the draws."""
    actions, draws = risk_draws.shape[1:]
    tolerance = np.empty(actions)
    work = np.empty(draws)
    for case in range(len(best)):
        probs = probabilities[min(case, len(probabilities) - 1)]
        cost = costs[min(case, len(costs) - 1)]
        risks = risk_draws[case]
        for state in range(len(probs)):
            probability[case, state] = exact_mean(probs[state])
        for action in range(actions):
            expected_cost(probs, cost[action], risks[action])
            risk[case, action] = exact_mean(risks[action])
            tolerance[action] = rounding(probability[case], cost[action], precision)
        first = first_least(risk[case], tolerance, -1)
        second = first_least(risk[case], tolerance, first)
        best[case] = first
        evpi[case] = _regret(risks, first, work)
        _share_best(risks, tolerance, work, p_best[case])
        margin_mcse[case] = 0.0
        if second >= 0 and risk[case, second] < np.inf:
            margin = risk[case, second] - risk[case, first]
            margin_mcse[case] = _margin_mcse(risks[second], risks[first], margin, work)
        equalise_ties(risk[case], tolerance)


@kernel
def summarise_one_draw(
    probabilities: Floats,  # (case, state, 1)
    costs: Floats,  # (case, action, state, 1)
    precision: float,
    best: NDArray[np.int64],
    risk: Floats,
    p_best: Floats,
    evpi: Floats,
    margin_mcse: Floats,
    probability: Floats,
) -> None:
    """`summarise` where there is one draw, and so nothing is uncertain."""
    tolerance = np.empty(costs.shape[1])
    for case in range(len(best)):
        row, priced = min(case, len(probabilities) - 1), min(case, len(costs) - 1)
        for state in range(probability.shape[1]):
            probability[case, state] = probabilities[row, state, 0]
        for action in range(len(tolerance)):
            expected_cost(
                probabilities[row], costs[priced, action], risk[case, action : action + 1]
            )
            tolerance[action] = rounding(probability[case], costs[priced, action], precision)
        first = best[case] = first_least(risk[case], tolerance, -1)
        share = 1 / equalise_ties(risk[case], tolerance)
        for action in range(len(tolerance)):
            p_best[case, action] = share * (risk[case, action] == risk[case, first])
        evpi[case], margin_mcse[case] = 0.0, 0.0


@kernel
def to_listed_order(
    best: NDArray[np.int64],
    evpi: Floats,
    places: NDArray[np.intp],  # of each action, as listed, in the order of precedence
    risk: Floats,  # this and the next two: put in the listed order
    p_best: Floats,
    risk_ci: Floats,
    regret: Floats,  # written, in that order
) -> None:
    """Move a block's results from the order of precedence to the listed one; add `regret`."""
    copy = np.empty((len(places), 4))
    for case in range(len(best)):
        least = risk[case, best[case]]
        for action, place in enumerate(places):
            copy[action, 0], copy[action, 1] = risk[case, place], p_best[case, place]
            copy[action, 2], copy[action, 3] = risk_ci[case, place, 0], risk_ci[case, place, 1]
        for action in range(len(places)):
            risk[case, action], p_best[case, action] = copy[action, 0], copy[action, 1]
            risk_ci[case, action, 0], risk_ci[case, action, 1] = copy[action, 2], copy[action, 3]
            regret[case, action] = copy[action, 0] - least + evpi[case]


@kernel
def expected_costs(probabilities: Floats, costs: Floats, risks: Floats) -> None:
    """Write the `risk_draws` of `summarise` alone."""
    for case in range(len(risks)):
        probs = probabilities[min(case, len(probabilities) - 1)]
        for action in range(risks.shape[1]):
            expected_cost(probs, costs[min(case, len(costs) - 1), action], risks[case, action])


@kernel(fastmath=SUMS)
def exact_mean(values: Floats) -> float:
    # Summing differences makes the mean of a constant exact.
    origin = values[0] if values[0] < np.inf else 0.0
    total = 0.0
    for draw in range(len(values)):
        total += values[draw] - origin
    return origin + total / len(values)


@kernel
def exact_means(rows: Floats) -> Floats:
    """Return the mean of each row, as `summarise` takes it."""
    means = np.empty(len(rows))
    for row in range(len(rows)):
        means[row] = exact_mean(rows[row])
    return means


@kernel(forceinline=True)
def expected_cost(probs: Floats, cost: Floats, risks: Floats) -> None:
    """Write the expected cost in each draw. An impossible state adds 0, whatever it costs."""
    constant = cost.shape[1] == 1
    for state in range(1, len(cost)):
        constant &= cost[state, 0] == cost[0, 0]
    risks[:] = cost[0, 0] if constant else 0.0
    if constant:
        return
    for state in range(len(probs)):
        p, price = probs[state], cost[state, 0]
        if cost.shape[1] > 1:
            for draw in range(len(risks)):
                risks[draw] += cost[state, draw] * p[draw] if p[draw] > 0 else 0.0
        elif price != 0:
            for draw in range(len(risks)):
                risks[draw] += price * p[draw] if p[draw] > 0 else 0.0


@kernel(fastmath=SUMS, forceinline=True)
def rounding(probability: Floats, cost: Floats, precision: float) -> float:
    """Bound the rounding error of an action's risk: that of the inputs, and that of 1 - p."""
    tolerance = 0.0
    for state in range(len(probability)):
        size = 0.0
        for draw in range(cost.shape[1]):
            size += abs(cost[state, draw]) if cost[state, draw] < np.inf else 0.0
        if probability[state] > 0:
            tolerance += size / cost.shape[1] * (4 * precision * probability[state] + 8 * _EPSILON)
    return tolerance


@kernel(forceinline=True)
def first_least(risk: Floats, tolerance: Floats, skipped: int) -> int:
    """Return the first action, other than `skipped`, that is least to within rounding."""
    bound = np.inf
    for action in range(len(risk)):
        if action != skipped:
            bound = min(bound, risk[action] + tolerance[action])
    for action in range(len(risk)):
        if action != skipped and risk[action] - tolerance[action] <= bound:
            return action
    return -1


@kernel(forceinline=True)
def equalise_ties(risk: Floats, tolerance: Floats) -> int:
    """Give the actions that tie for the least risk the very same one, and count them.

    Whatever reads the risks later then sees the tie, without knowing how precise the inputs were.
    """
    bound, least, count = np.inf, np.inf, 0
    for action in range(len(risk)):
        if risk[action] + tolerance[action] < bound:
            bound, least = risk[action] + tolerance[action], risk[action]
    for action in range(len(risk)):
        if risk[action] - tolerance[action] <= bound:
            risk[action] = least
            count += 1
    return count


@kernel(fastmath=SUMS)
def _regret(risks: Floats, chosen: int, work: Floats) -> float:
    """Return the mean over the draws of the chosen action's risk less the least risk."""
    work[:] = 0.0
    for action in range(len(risks)):
        if action != chosen:
            for draw in range(len(work)):
                saved = risks[chosen, draw] - risks[action, draw]
                work[draw] = saved if saved > work[draw] else work[draw]
    return exact_mean(work)


@kernel
def _share_best(risks: Floats, tolerance: Floats, bound: Floats, shares: Floats) -> None:
    """Write the share of draws in which each action is least. Those that tie share a draw."""
    bound[:] = np.inf
    for action in range(len(risks)):
        allowance = tolerance[action]
        for draw in range(len(bound)):
            value = risks[action, draw] + allowance
            bound[draw] = value if value < bound[draw] else bound[draw]
    total = 0
    for action in range(len(risks)):
        allowance, wins = tolerance[action], 0
        for draw in range(len(bound)):
            wins += risks[action, draw] - allowance <= bound[draw]
        shares[action], total = wins / len(bound), total + wins
    if total == len(bound):
        return
    ties = np.zeros(len(bound))
    for action in range(len(risks)):
        for draw in range(len(bound)):
            ties[draw] += risks[action, draw] - tolerance[action] <= bound[draw]
    for action in range(len(risks)):
        allowance, won = tolerance[action], 0.0
        for draw in range(len(bound)):
            won += (risks[action, draw] - allowance <= bound[draw]) / ties[draw]
        shares[action] = won / len(bound)


@kernel
def _margin_mcse(higher: Floats, lower: Floats, margin: float, centred: Floats) -> float:
    """Return the Monte Carlo error of a mean difference, taking the chains end to end."""
    for draw in range(len(centred)):
        centred[draw] = higher[draw] - lower[draw] - margin
    return spread_and_error(centred.reshape(1, -1))[1]
