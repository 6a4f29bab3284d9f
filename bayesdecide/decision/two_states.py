"""`risk_kernel.summarise` for two states and sure, finite costs.

Every risk is then a line in one probability. The best action changes at a few points, so the draws
need only be counted on each side of those, and not priced one by one.
"""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import SUMS, kernel
from ..kernels.monte_carlo import spread_and_error
from ..kernels.selection import row_quantiles
from ..kernels.simd import DOUBLE_WIDTH
from ..kernels.words import popcount
from .risk_kernel import exact_mean, expect, first_least, level_ties, rounding

MOST_ACTIONS = 8  # the points grow as the square of the actions


@kernel
def summarise_lines(
    probabilities: Floats,  # (case, 2, draw)
    costs: Floats,  # (case, action, 2, 1)
    precision: float,
    tail: float,
    risk_ci: Floats,  # (case, action, 2), written: the equal-tailed interval
    best: NDArray[np.int64],  # this and the rest: as in `summarise`
    risk: Floats,
    p_best: Floats,
    evpi: Floats,
    margin_mcse: Floats,
    probability: Floats,
) -> None:
    actions, draws = costs.shape[1], probabilities.shape[2]
    slack, line, points = np.empty(actions), np.empty((actions, 2)), np.empty(actions**2 + 1)
    work, held, ends = np.empty((1, draws), np.float32), np.empty(draws + DOUBLE_WIDTH), np.empty(2)
    for case in range(len(best)):
        cost, means = costs[min(case, len(costs) - 1)], probability[case]
        # The smaller probability has the more digits.
        rare = int(probabilities[case, 1, 0] < probabilities[case, 0, 0])
        chance = probabilities[case, rare]
        mean = exact_mean(chance)
        means[rare], means[1 - rare] = mean, 1 - mean
        for action in range(actions):
            expect(means.reshape(2, 1), cost[action], risk[case, action : action + 1])
            slack[action] = rounding(means, cost[action], precision)
            line[action, 0] = cost[action, 1 - rare, 0]
            line[action, 1] = cost[action, rare, 0] - line[action, 0]
        first = best[case] = first_least(risk[case], slack, -1)
        second = first_least(risk[case], slack, first)
        evpi[case] = _share_stretches(chance, mean, line, slack, first, points, p_best[case])
        level_ties(risk[case], slack)
        spread, error = _in_single_precision(chance, mean, work)
        margin_mcse[case] = abs(line[second, 1] - line[first, 1]) * error if second >= 0 else 0.0
        row_quantiles(chance, tail, mean, spread, held, ends)
        for action in range(actions):
            low, high = (
                line[action, 0] + line[action, 1] * ends[0],
                line[action, 0] + line[action, 1] * ends[1],
            )
            risk_ci[case, action, 0], risk_ci[case, action, 1] = min(low, high), max(low, high)


@kernel
def _in_single_precision(
    chance: Floats, mean: float, work: NDArray[np.float32]
) -> tuple[float, float]:
    """Return `spread_and_error`, for which single precision is ample."""
    unit, centred = 1 / max(mean, 1e-300), work[0]
    for draw in range(len(chance)):
        centred[draw] = (chance[draw] - mean) * unit
    spread, error = spread_and_error(work)
    return spread / unit, error / unit


@kernel
def _share_stretches(
    chance: Floats,
    mean: float,
    line: Floats,
    slack: Floats,
    chosen: int,
    points: Floats,
    shares: Floats,
) -> float:
    """Write the share of draws that each action wins, and return the mean regret of `chosen`."""
    count = 0
    for one in range(len(line)):
        for other in range(len(line)):
            gap = line[other, 0] - line[one, 0] + slack[one] + slack[other]
            point = gap / (line[one, 1] - line[other, 1])
            if 0 < point < 1:
                points[count] = point
                count += 1
    points[count] = 1.0
    for at in range(1, count):  # Numba's sort takes longer to start than this does to finish
        while at and points[at - 1] > points[at]:
            points[at - 1], points[at] = points[at], points[at - 1]
            at -= 1
    shares[:] = 0.0
    risks = np.empty(len(line))
    draws, regret = len(chance), 0.0
    start, winners, left, left_sum = 0.0, 0, draws, mean * draws
    for at in range(count + 2):
        following = _winners(line, slack, (start + points[at]) / 2, risks) if at <= count else 0
        if winners and following != winners:
            above, above_sum = _above(chance, start) if following else (0, 0.0)
            winner = chosen
            for action in range(len(line) - 1, -1, -1):
                if winners >> action & 1:
                    shares[action] += (left - above) / draws / popcount(winners)
                    winner = action
            if left > above and not winners >> chosen & 1:
                regret += (line[chosen, 0] - line[winner, 0]) * (left - above)
                regret += (line[chosen, 1] - line[winner, 1]) * (left_sum - above_sum)
            left, left_sum = above, above_sum
        start, winners = points[min(at, count)], following
    return max(regret / draws, 0.0)


@kernel
def _winners(line: Floats, slack: Floats, chance: float, risks: Floats) -> int:
    """Return a bit for each action that is least at this chance, to within rounding."""
    for action in range(len(line)):
        risks[action] = line[action, 0] + line[action, 1] * chance
    first, winners = first_least(risks, slack, -1), 0
    level_ties(risks, slack)
    for action in range(len(line)):
        winners |= (risks[action] == risks[first]) << action
    return winners


@kernel(fastmath=SUMS)
def _above(values: Floats, bound: float) -> tuple[int, float]:
    count, total = 0, 0.0
    for at in range(len(values)):
        count += values[at] > bound
        total += values[at] if values[at] > bound else 0.0
    return count, total
