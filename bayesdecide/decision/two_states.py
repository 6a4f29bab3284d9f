"""A faster `risk_kernel.summarise` for two states and fixed, finite costs.

Every risk is then linear in one probability: `line` holds each action's intercept and slope. The
best action changes only at the few points where two lines cross, so it is enough to count the draws
between those points.
"""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import SUMS, kernel
from ..kernels.monte_carlo import spread_and_error
from ..kernels.selection import normal_score, order_statistics
from ..kernels.simd import DOUBLE_WIDTH
from ..kernels.words import popcount
from .risk_kernel import equalise_ties, exact_mean, expected_cost, first_least, rounding

MOST_ACTIONS = 8  # the points grow as the square of the actions


@kernel
def summarise_two_states(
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
    tolerance, line, points = np.empty(actions), np.empty((actions, 2)), np.empty(actions**2 + 1)
    work, scratch, ends = (
        np.empty((1, draws), np.float32),
        np.empty(draws + DOUBLE_WIDTH),
        np.empty(2),
    )
    for case in range(len(best)):
        cost, means = costs[min(case, len(costs) - 1)], probability[case]
        # Work with the smaller probability, which is held more precisely.
        rare = int(probabilities[case, 1, 0] < probabilities[case, 0, 0])
        p = probabilities[case, rare]
        mean = exact_mean(p)
        means[rare], means[1 - rare] = mean, 1 - mean
        for action in range(actions):
            expected_cost(means.reshape(2, 1), cost[action], risk[case, action : action + 1])
            tolerance[action] = rounding(means, cost[action], precision)
            line[action, 0] = cost[action, 1 - rare, 0]
            line[action, 1] = cost[action, rare, 0] - line[action, 0]
        first = best[case] = first_least(risk[case], tolerance, -1)
        second = first_least(risk[case], tolerance, first)
        evpi[case] = _p_best_and_evpi(p, mean, line, tolerance, first, points, p_best[case])
        equalise_ties(risk[case], tolerance)
        spread, error = _in_single_precision(p, mean, work)
        margin_mcse[case] = abs(line[second, 1] - line[first, 1]) * error if second >= 0 else 0.0
        _probability_quantiles(p, tail, mean, spread, scratch, ends)
        for action in range(actions):
            low = line[action, 0] + line[action, 1] * ends[0]
            high = line[action, 0] + line[action, 1] * ends[1]
            risk_ci[case, action, 0], risk_ci[case, action, 1] = min(low, high), max(low, high)


@kernel
def _probability_quantiles(
    p: Floats, tail: float, mean: float, sd: float, scratch: Floats, bounds: Floats
) -> None:
    """Write what `row_quantiles` would, but start each search from a logit-normal's quantile.

    A small probability is so skewed that a search from a Normal's takes several times as long.
    """
    place, mean = tail * (len(p) - 1), min(max(mean, 1e-300), 1 - 1e-15)
    rank, variance = int(place), np.log1p((sd / mean) ** 2)
    centre, spread = np.log(mean / (1 - mean)) - variance / 2, np.sqrt(variance) / (1 - mean)
    z = normal_score((rank + 1) / len(p))
    for end, sign in enumerate((1.0, -1.0)):
        guess = 1 / (1 + np.exp(sign * z * spread - centre))
        slope = guess * (1 - guess) * spread
        outer, inner = order_statistics(p, sign, rank, sign * guess + z * slope, slope, scratch)
        bounds[end] = sign * (outer + (inner - outer) * (place - rank))


@kernel
def _in_single_precision(p: Floats, mean: float, work: NDArray[np.float32]) -> tuple[float, float]:
    """Return `spread_and_error`, for which single precision is ample."""
    unit, centred = 1 / max(mean, 1e-300), work[0]
    for draw in range(len(p)):
        centred[draw] = (p[draw] - mean) * unit
    spread, error = spread_and_error(work)
    return spread / unit, error / unit


@kernel
def _p_best_and_evpi(
    p: Floats,
    mean: float,
    line: Floats,
    tolerance: Floats,
    chosen: int,
    points: Floats,
    shares: Floats,
) -> float:
    """Write the share of draws that each action wins, and return the mean regret of `chosen`."""
    count = 0
    for one in range(len(line)):
        for other in range(len(line)):
            gap = line[other, 0] - line[one, 0] + tolerance[one] + tolerance[other]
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
    draws, regret = len(p), 0.0
    # Walk up the intervals between crossings. `left` draws, summing to `left_sum`, are uncounted.
    start, winners, left, left_sum = 0.0, 0, draws, mean * draws
    for at in range(count + 2):
        following = _winners(line, tolerance, (start + points[at]) / 2, risks) if at <= count else 0
        if winners and following != winners:
            above, above_sum = _above(p, start) if following else (0, 0.0)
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
def _winners(line: Floats, tolerance: Floats, p: float, risks: Floats) -> int:
    """Return a bit for each action that is least at the probability `p`, to within rounding."""
    for action in range(len(line)):
        risks[action] = line[action, 0] + line[action, 1] * p
    first, winners = first_least(risks, tolerance, -1), 0
    equalise_ties(risks, tolerance)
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
