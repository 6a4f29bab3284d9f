"""Allocation under one limit on a count: the cases that gain most get the places."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..decision.risk_kernel import first_least, rounding
from ..kernels.compiling import kernel
from .limits import Limit

type Codes = NDArray[np.int32]


class TieRule(NamedTuple):
    """What `first_least` needs to break ties between known risks as `choose` would."""

    precedence: NDArray[np.intp]
    slack: float  # the rounding error of a risk of 1

    @classmethod
    def of(cls, precedence: NDArray[np.intp], precision: float) -> Self:
        """Take the actions' `tie_order`, and the relative rounding error of the risks."""
        return cls(precedence, rounding(np.ones(1), np.ones((1, 1)), precision))


class BestActions(NamedTuple):
    """Each case's best action among the limited actions (inside) and among the rest (outside)."""

    benefit: Floats  # the risk that going inside saves
    inside: Codes
    outside: Codes
    choices: Codes  # the better of the two
    counts: NDArray[np.int64]  # of cases that are forced inside, prefer it, and are allowed it
    least_total: float  # the total risk without the limit


def best_actions(risk: Floats, limit: Limit, ties: TieRule) -> BestActions:
    """Compare the actions that draw on a limit with the others."""
    benefit, counts = np.empty(len(risk)), np.zeros(3, np.int64)
    inside, outside, choices = np.empty((3, len(risk)), np.int32)
    limited = limit.usage.any(axis=0)
    total = _compare(risk, limited, *ties, benefit, inside, outside, choices, counts)
    return BestActions(benefit, inside, outside, choices, counts, total)


def fill_places(best: BestActions, limit: Limit) -> tuple[Codes, int, float]:
    """Return the choices, revised in place, the places used, and what one more place would save."""
    forced, preferred, allowed = best.counts.tolist()
    limit.require_reachable(forced, allowed)
    places = int(np.clip(preferred, limit.least, limit.most))
    if places == preferred:
        return best.choices, places, 0.0
    # The cutoff is the benefit of the best case left out. Cases tied with it share `free` places.
    left_out = len(best.benefit) - places
    runner_up, free = -np.inf, places
    if left_out:
        ordered = np.partition(best.benefit, left_out - 1)
        runner_up = ordered[left_out - 1]
        free = int(np.count_nonzero(ordered[left_out:] == runner_up))
    held = 0
    if runner_up == 0:
        indifferent = (best.benefit == 0) & (best.choices == best.inside)
        held = min(free, int(indifferent.sum()))
    _admit(best.benefit, best.inside, best.outside, runner_up, held, free - held, best.choices)
    return best.choices, places, max(float(runner_up), 0.0)


@kernel
def total_risk(risk: Floats, choices: Codes) -> float:
    """Return the sum of the chosen actions' risks."""
    total = 0.0
    for case in range(len(risk)):
        total += risk[case, choices[case]]
    return total


@kernel
def _compare(
    risk: Floats,
    limited: NDArray[np.bool_],
    precedence: NDArray[np.intp],
    unit_slack: float,
    benefit: Floats,
    inside: Codes,
    outside: Codes,
    choices: Codes,
    counts: NDArray[np.int64],
) -> float:
    """Fill in `BestActions`. The total is not finite if a risk is NaN or a case has no action."""
    total, forced, preferred, allowed = 0.0, 0, 0, 0
    work, near = np.empty((4, len(precedence))), 4 * unit_slack
    for case in range(len(risk)):
        # Plain minima need no branch, and are the tie rule's choice unless two risks are close.
        within, without, first_in, first_out, close = np.inf, np.inf, 0, 0, False
        for place in range(len(precedence)):
            value = risk[case, precedence[place]]
            if not value > -np.inf:
                return np.nan
            if limited[precedence[place]]:
                gain = within - value
                within, first_in = min(within, value), (place if gain > 0 else first_in)
            else:
                gain = without - value
                without, first_out = min(without, value), (place if gain > 0 else first_out)
            close |= (gain > 0) & (gain <= near * abs(value))
        saved = without - within
        goes_inside = saved > 0
        if close | (abs(saved) <= near * abs(min(within, without))):
            first_in, first_out, goes_inside, saved = _break_tie(
                risk[case], limited, precedence, unit_slack, work
            )
        benefit[case] = saved
        inside[case], outside[case] = precedence[first_in], precedence[first_out]
        choices[case] = precedence[first_in if goes_inside else first_out]
        total += risk[case, choices[case]]
        forced, preferred, allowed = (
            forced + (saved == np.inf),
            preferred + goes_inside,
            allowed + (saved > -np.inf),
        )
    counts[0], counts[1], counts[2] = forced, preferred, allowed
    return total


@kernel
def _break_tie(
    risk: Floats,
    limited: NDArray[np.bool_],
    precedence: NDArray[np.intp],
    unit_slack: float,
    work: Floats,
) -> tuple[int, int, bool, float]:
    """Return the places of the best inside and outside, whether inside wins, and what it saves."""
    ordered, within, without, slack = work[0], work[1], work[2], work[3]
    for place, action in enumerate(precedence):
        value = ordered[place] = risk[action]
        within[place], without[place] = (value, np.inf) if limited[action] else (np.inf, value)
        slack[place] = unit_slack * abs(value) if value < np.inf else 0.0
    first = first_least(ordered, slack, -1)
    goes_inside = limited[precedence[first]]
    first_in = first if goes_inside else first_least(within, slack, -1)
    first_out = first_least(without, slack, -1) if goes_inside else first
    saved = without[first_out] - within[first_in]
    tied = abs(saved) <= slack[first_in] + slack[first_out]
    return first_in, first_out, goes_inside, 0.0 if tied else saved


@kernel
def _admit(
    benefit: Floats,
    inside: Codes,
    outside: Codes,
    cutoff: float,
    held: int,
    free: int,
    choices: Codes,
) -> None:
    """Admit the cases whose benefit is above the cutoff, and the first of those tied with it.

    Among the tied, `held` places are for cases that the tie rule put inside, and `free` for others.
    """
    for case in range(len(benefit)):
        admitted = benefit[case] == cutoff
        if admitted and cutoff == 0 and choices[case] == inside[case]:
            admitted, held = held > 0, held - 1
        elif admitted:
            admitted, free = free > 0, free - 1
        choices[case] = inside[case] if admitted | (benefit[case] > cutoff) else outside[case]
