"""Allocation under one limit on a count: the cases that gain most get the places."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..decision.risk_kernel import first_least, rounding
from ..kernels.compiling import kernel
from .limits import Limit

type Codes = NDArray[np.int32]


class Ties(NamedTuple):
    """What `first_least` needs to choose among sure risks as `choose` would."""

    precedence: NDArray[np.intp]
    slack: float  # the rounding error of a risk of 1

    @classmethod
    def of(cls, precedence: NDArray[np.intp], precision: float) -> Self:
        """Take the actions' `tie_order`, and the relative rounding error of the risks."""
        return cls(precedence, rounding(np.ones(1), np.ones((1, 1)), precision))


class Sides(NamedTuple):
    """Each case's best action within a set of actions and outside it."""

    benefit: Floats  # the risk that going inside saves
    inside: Codes
    outside: Codes
    choices: Codes  # the better of the two
    counts: NDArray[np.int64]  # of cases that must, would and may go inside
    least_total: float


def compare_sides(risk: Floats, limit: Limit, ties: Ties) -> Sides:
    """Compare the actions that draw on a limit with the others."""
    benefit, counts = np.empty(len(risk)), np.zeros(3, np.int64)
    inside, outside, choices = np.empty((3, len(risk)), np.int32)
    limited = limit.usage.any(axis=0)
    total = _compare(risk, limited, *ties, benefit, inside, outside, choices, counts)
    return Sides(benefit, inside, outside, choices, counts, total)


def fill_places(sides: Sides, limit: Limit) -> tuple[Codes, int, float]:
    """Return the choices, revised in place, the places used, and what one more place would save."""
    must, would, may = sides.counts.tolist()
    limit.require_reachable(must, may)
    places = int(np.clip(would, limit.least, limit.most))
    if places == would:
        return sides.choices, places, 0.0
    left_out = len(sides.benefit) - places
    runner_up, free = -np.inf, places
    if left_out:
        ordered = np.partition(sides.benefit, left_out - 1)
        runner_up = ordered[left_out - 1]
        free = int(np.count_nonzero(ordered[left_out:] == runner_up))
    held = 0
    if runner_up == 0:
        indifferent = (sides.benefit == 0) & (sides.choices == sides.inside)
        held = min(free, int(indifferent.sum()))
    _admit(sides.benefit, sides.inside, sides.outside, runner_up, held, free - held, sides.choices)
    return sides.choices, places, max(float(runner_up), 0.0)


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
    """Fill in `Sides`. The total is not finite if a risk is NaN or a case has no allowed action."""
    total, must, would, may = 0.0, 0, 0, 0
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
        goes = saved > 0
        if close | (abs(saved) <= near * abs(min(within, without))):
            first_in, first_out, goes, saved = _close_call(
                risk[case], limited, precedence, unit_slack, work
            )
        benefit[case] = saved
        inside[case], outside[case] = precedence[first_in], precedence[first_out]
        choices[case] = precedence[first_in if goes else first_out]
        total += risk[case, choices[case]]
        must, would, may = must + (saved == np.inf), would + goes, may + (saved > -np.inf)
    counts[0], counts[1], counts[2] = must, would, may
    return total


@kernel
def _close_call(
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
    goes = limited[precedence[first]]
    first_in = first if goes else first_least(within, slack, -1)
    first_out = first_least(without, slack, -1) if goes else first
    saved = without[first_out] - within[first_in]
    tied = abs(saved) <= slack[first_in] + slack[first_out]
    return first_in, first_out, goes, 0.0 if tied else saved


@kernel
def _admit(
    benefit: Floats, inside: Codes, outside: Codes, bar: float, held: int, free: int, choices: Codes
) -> None:
    """Admit the cases above the bar, and the first of those that are level with it.

    `held` places are for cases that the tie rule put inside, and `free` ones for the others.
    """
    for case in range(len(benefit)):
        level = benefit[case] == bar
        if level and bar == 0 and choices[case] == inside[case]:
            level, held = held > 0, held - 1
        elif level:
            level, free = free > 0, free - 1
        choices[case] = inside[case] if level | (benefit[case] > bar) else outside[case]
