"""Allocation under one limit on a count: the cases that gain most get the places."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..decision.loss_tables import TIE
from ..kernels.compiling import kernel
from .limits import Limit

type Codes = NDArray[np.int32]


class Sides(NamedTuple):
    """Each case's best action within a set of actions and outside it."""

    benefit: Floats  # the risk that going inside saves
    inside: Codes
    outside: Codes
    choices: Codes  # the better of the two
    counts: NDArray[np.int64]  # of cases that must, would and may go inside
    least_total: float


def compare_sides(risk: Floats, limit: Limit, precedence: NDArray[np.intp]) -> Sides:
    """Compare the actions that draw on a limit with the others."""
    benefit, counts = np.empty(len(risk)), np.zeros(3, np.int64)
    inside, outside, choices = np.empty((3, len(risk)), np.int32)
    limited = limit.usage.any(axis=0)
    total = _compare(risk, limited, precedence, benefit, inside, outside, choices, counts)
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
    _admit(sides.benefit, sides.inside, sides.outside, runner_up, free, sides.choices)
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
    benefit: Floats,
    inside: Codes,
    outside: Codes,
    choices: Codes,
    counts: NDArray[np.int64],
) -> float:
    """Fill in `Sides`. The total is not finite if a risk is NaN or a case has no allowed action."""
    total, must, would, may = 0.0, 0, 0, 0
    for case in range(len(risk)):
        size = 0.0
        for action in range(len(precedence)):
            value = risk[case, action]
            size = max(size, abs(value) if value < np.inf else 0.0)
            if np.isnan(value) or value == -np.inf:
                return np.nan
        slack = TIE * size
        within, without, first_in, first_out = np.inf, np.inf, 0, 0
        for place in range(len(precedence)):
            value = risk[case, precedence[place]]
            if limited[precedence[place]]:
                better = value < within - slack
                within, first_in = (value if better else within), (place if better else first_in)
            else:
                better = value < without - slack
                without, first_out = (
                    (value if better else without),
                    (place if better else first_out),
                )
        saved = without - within
        saved = 0.0 if abs(saved) <= slack else saved
        goes = (saved > 0) | ((saved == 0) & (first_in < first_out))
        benefit[case] = saved
        inside[case], outside[case] = precedence[first_in], precedence[first_out]
        choices[case] = precedence[first_in if goes else first_out]
        total += within if goes else without
        must, would, may = must + (saved == np.inf), would + goes, may + (saved > -np.inf)
    counts[0], counts[1], counts[2] = must, would, may
    return total


@kernel
def _admit(
    benefit: Floats, inside: Codes, outside: Codes, bar: float, free: int, choices: Codes
) -> None:
    """Admit the cases above the bar, and the first `free` of those that are level with it."""
    for case in range(len(benefit)):
        level = (benefit[case] == bar) & (free > 0)
        free -= level
        choices[case] = inside[case] if level | (benefit[case] > bar) else outside[case]
