"""Order statistics in a tail of many draws, faster than a partition.

Counting the values under a threshold vectorises, and moving them does not. So a few counts narrow
down where the wanted ranks lie, and only the handful of values there are moved.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..core.aliases import Floats
from .compiling import SUMS, kernel
from .simd import DOUBLE_WIDTH, load, mask_within
from .words import popcount

_FEW_VALUES = 36
_MOST_COUNTS = 12


@kernel
def tail_quantiles(draws: Floats, tail: float, bounds: Floats) -> None:
    """Write the quantiles of each row at `tail` and at 1 - `tail`, interpolated as NumPy does."""
    scratch = np.empty(draws.shape[1] + DOUBLE_WIDTH)
    for row in range(len(draws)):
        mean, sd = _moments(draws[row])
        row_quantiles(draws[row], tail, mean, sd, scratch, bounds[row])


@kernel
def row_quantiles(
    values: Floats, tail: float, mean: float, sd: float, scratch: Floats, bounds: Floats
) -> None:
    """Write the `tail_quantiles` of one row. `mean` and `sd` only guide the search."""
    place = tail * (len(values) - 1)
    rank = int(place)
    for end, sign in enumerate((1.0, -1.0)):
        outer, inner = order_statistics(values, sign, rank, sign * mean, sd, scratch)
        between = outer + (inner - outer) * (place - rank)
        bounds[end] = sign * (outer if np.isnan(between) else between)


@kernel
def _moments(values: Floats) -> tuple[float, float]:
    origin = values[0]
    total, squares = sums_about(values, origin)
    mean = total / len(values)
    return origin + mean, np.sqrt(max(squares / len(values) - mean**2, 0.0))


@kernel
def order_statistics(
    values: Floats, sign: float, rank: int, mean: float, sd: float, scratch: Floats
) -> tuple[float, float]:
    """Return the elements of ``sign * values`` at `rank` and the next, in rising order."""
    size = len(values)
    if sd == 0 and (values == values[0]).all():
        return sign * values[0], sign * values[0]
    # The wanted values lie in [low, high). `under` values are below low, and `upto` below high.
    low, high, under, upto = -np.inf, np.inf, 0, size
    guess, scale = mean - normal_score((rank + 1) / size) * sd, sd
    last_guess, last_z = mean, 0.0
    for _ in range(_MOST_COUNTS if 0 < sd < np.inf else 0):
        count = _count_below(values, sign, guess)
        if count <= rank:
            low, under = guess, count
        elif count > rank + 1:
            high, upto = guess, count
        if upto - under <= _FEW_VALUES:
            break
        # A secant step, aimed a little past the rank on the side whose bound is further off.
        z = normal_score(count / size)
        secant = (last_guess - guess) / (z - last_z)
        scale = secant if 0 < secant < np.inf else 2 * scale
        aim = rank + 1 + (_FEW_VALUES // 3 if upto - rank > rank - under else -_FEW_VALUES // 3)
        last_guess, last_z = guess, z
        guess += scale * (z - normal_score(aim / size))
        if not low < guess < high:
            if np.isfinite(high - low):
                guess = (low + high) / 2
            else:
                guess = min(high - sd, max(guess, low + sd))
    count = _gather(values, sign, low, high, scratch)
    # Infinite values are not below an infinite bound, so they are the ones left out.
    first, second = rank - under, min(rank + 1, size - 1) - under
    if count > 2 * _FEW_VALUES:
        scratch[:count].sort()
        scratch[count] = np.inf
        return scratch[min(first, count)], scratch[min(second, count)]
    # The value at a rank is the greatest with no more than that many below it.
    outer = np.inf if first >= count else -np.inf
    inner = np.inf if second >= count else -np.inf
    scratch[count : count + DOUBLE_WIDTH] = np.inf
    for at in range(count):
        reached = 0
        for start in range(0, count, DOUBLE_WIDTH):
            reached += popcount(mask_within(load(scratch, start), -np.inf, scratch[at]))
        outer = max(outer, scratch[at] if reached <= first else -np.inf)
        inner = max(inner, scratch[at] if reached <= second else -np.inf)
    return outer, inner


@kernel
def normal_score(share: float) -> float:
    """Approximate the standard normal quantile at 1 - `share`."""
    share = min(max(share, 1e-4), 1 - 1e-4)
    odds = np.log((1 - share) / share)
    return odds / np.sqrt(2.5 + 0.25 * abs(odds))


@kernel
def _count_below(values: Floats, sign: float, bound: float) -> int:
    count = 0
    for at in range(len(values)):
        count += sign * values[at] < bound
    return count


@kernel
def _gather(values: Floats, sign: float, low: float, high: float, scratch: Floats) -> int:
    """Copy the elements of ``sign * values`` in [low, high) to `scratch`, and count them."""
    count, whole = 0, len(values) // DOUBLE_WIDTH * DOUBLE_WIDTH
    for start in range(0, whole, DOUBLE_WIDTH):
        found = mask_within(load(values, start) * sign, low, high)
        # Most vectors hold at most one, and taking it without a branch saves a misprediction.
        scratch[count] = sign * values[start + trailing_zeros(found | 1 << DOUBLE_WIDTH - 1)]
        count += found != 0
        found &= found - 1
        while found:
            scratch[count] = sign * values[start + trailing_zeros(found)]
            count += 1
            found &= found - 1
    for value in values[whole:]:
        scratch[count] = sign * value
        count += low <= sign * value < high
    return count


@kernel(fastmath=SUMS)
def sums_about(values: Floats, origin: float) -> tuple[float, float]:
    """Return the sum and the sum of squares of values less `origin`."""
    total = squares = 0.0
    for at in range(len(values)):
        total += values[at] - origin
        squares += (values[at] - origin) ** 2
    return total, squares
