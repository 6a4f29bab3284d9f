"""Allocation under budgets or several limits, as an integer program that HiGHS solves exactly.

Put a price on each limit and every case has a cheapest action. Their total bounds the optimum from
below, and any other action raises that bound by its surcharge. So once a solution lies within some
gap of the bound, no action with a larger surcharge can improve it: only close calls go to HiGHS.
"""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from ..core.aliases import Floats
from ..core.errors import LimitError
from ..decision.risk_kernel import first_least
from ..kernels.compiling import kernel
from .count_limit import Ties
from .limits import Limit

type Choices = NDArray[np.intp]

SOLVER_SECONDS = 60
_FIRST_CORE = 48
_LEAP = 1e3  # from one regret to the next, beyond which the two are solved on scales of their own
_ROUNDING = 1e-9  # in units of a typical weight, or of a typical regret


def solve(risk: Floats, limits: list[Limit], ties: Ties, tolerance: float) -> Choices:
    """Return each case's action, or name the limits that cannot be met."""
    allowed = np.isfinite(risk)
    for limit in limits:
        lowest = np.where(allowed, limit.usage, np.inf).min(axis=1).sum()
        limit.require_reachable(lowest, np.where(allowed, limit.usage, -np.inf).max(axis=1).sum())
    choices = _least(risk, limits, tolerance)
    if choices is not None:
        program = _Program.of(risk, limits)
        _settle_ties(risk, *ties, program.usage, program.tally(choices)[1], choices)
        return choices
    clash = limits
    for limit in limits:
        others = [other for other in clash if other is not limit]
        if others and _optimum(_Program.of(risk, others), np.inf) is None:
            clash = others
    raise ValueError(
        f"No decisions meet the limit{'s' * (len(clash) > 1)} {' and '.join(map(str, clash))}. "
        "Relax one, or allow another action."
    )


def unit_worth(
    risk: Floats, limits: list[Limit], limit: Limit, choices: Choices, tolerance: float
) -> float:
    """Return what one more place saves, or the rate at which a larger budget saves."""
    if limit.most == np.inf:
        return 0.0
    # A sliver more budget picks the rate of the next case, not that of the last one served.
    step = 1 if limit.is_count else 1e-4 * _scale(limit)
    wider = [replace(limit, most=limit.most + step), *(x for x in limits if x is not limit)]
    if not limit.is_count:
        finer = _without_huge(risk, choices)
        unused = finer is not None and not finer[1].any()
        program = _Program.of(finer[0] if finer and unused else risk, wider, tighten=False)
        return float(program.prices()[0] * program.unit / _scale(limit))
    cases = np.arange(len(risk))
    saved = risk[cases, choices] - risk[cases, _least(risk, wider, tolerance)]
    return max(float(saved.sum()), 0.0)


def _least(risk: Floats, limits: list[Limit], tolerance: float) -> Choices | None:
    """Solve on the scale of a typical regret, and again on that of any far smaller ones."""
    choices = _optimum(_Program.of(risk, limits), tolerance)
    if choices is None or (finer := _without_huge(risk, choices)) is None:
        return choices
    better, cases = _least(finer[0], limits, tolerance), np.arange(len(risk))
    if better is None or (risk[cases, better] - risk[cases, choices]).sum() > 0:
        return choices
    return better


def _without_huge(risk: Floats, choices: Choices) -> tuple[Floats, NDArray[np.bool_]] | None:
    """Forbid the actions of huge regret, if they set the scale, and say which cases chose one.

    Those cases keep their choice. The solver's tolerances hid the differences among the rest.
    """
    regret = risk - risk.min(axis=1, keepdims=True)
    sizes = regret[(regret > 0) & (regret < np.inf)]
    if not sizes.size or sizes.min() > np.median(sizes) / _LEAP:
        return None
    sizes = np.sort(sizes)[: len(sizes) // 2 + 1]
    if not len(leaps := np.flatnonzero(sizes[1:] / _LEAP > sizes[:-1])):
        return None
    huge = regret > sizes[leaps[-1]]
    chosen = np.arange(risk.shape[1]) == choices[:, None]
    held = huge[chosen]
    return np.where(np.where(held[:, None], ~chosen, huge), np.inf, risk), held


@dataclass(frozen=True)
class _Program:
    """Least total `regret` (case, action) with `usage` (row, case, action) at most `room` (row)."""

    regret: Floats
    usage: Floats
    room: Floats
    unit: float

    @classmethod
    def of(cls, risk: Floats, limits: list[Limit], *, tighten: bool = True) -> Self:
        """Scale risks and weights to about 1, as the solver's tolerances assume."""
        rows, room = [], []
        for limit in limits:
            scale, step = _scale(limit), _common_divisor(limit.usage) if tighten else 0
            for sign, bound in ((1, limit.most), (-1, -limit.least)):
                if bound < np.inf:
                    nudged = bound + 1e-13 * abs(bound)
                    room.append((step * np.floor(nudged / step) if step else bound) / scale)
                    rows.append(_capped(sign * limit.usage / scale, room[-1], risk.shape))
        regret = risk - risk.min(axis=1, keepdims=True)
        unit = _typical(regret)
        return cls(regret / unit, np.reshape(rows, (-1, *risk.shape)), np.array(room), unit)

    def charged(self, prices: Floats) -> Floats:
        """Return the regrets with the limits' prices added."""
        return self.regret + np.tensordot(prices, self.usage, 1)

    def tally(self, choices: Choices) -> tuple[float, Floats]:
        """Return the total regret, and by how much each row passes its room."""
        flat = np.arange(len(choices)) * self.regret.shape[1] + choices
        used = np.array([row.take(flat).sum() for row in self.usage])
        return self.regret.take(flat).sum(), used - self.room

    def prices(self) -> Floats:
        """Return the prices that give the highest bound, by cutting planes in a growing box."""
        best: Floats = np.zeros(len(self.room))
        trial = best
        cuts, highest, reach = [], -np.inf, 1.0
        for _ in range(100 * len(self.room)):
            total, excess = self.tally(self.charged(trial).argmin(axis=1))
            cuts.append([total, *excess])
            if (bound := float(total + trial @ excess)) > highest:
                reach *= 4 if np.abs(trial - best).max() > 0.99 * reach else 1
                best, highest = trial, bound
            planes = np.array(cuts)
            step = optimize.linprog(
                np.r_[-1, np.zeros(len(best))],
                A_ub=np.column_stack([np.ones(len(cuts)), -planes[:, 1:]]),
                b_ub=planes @ np.r_[1, best] - highest,
                bounds=[(None, None), *((-min(price, reach), reach) for price in best)],
            )
            if not step.success or -step.fun <= _ROUNDING + 1e-13 * highest or reach > 1e9:
                break
            trial = (best + step.x[1:]).clip(min=0)
        return best


def _typical(values: Floats) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 1.0


def _scale(limit: Limit) -> float:
    """Return a typical weight, among those that are not far too large for the limit."""
    room = max((abs(end) for end in (limit.least, limit.most) if np.isfinite(end)), default=0)
    fitting = limit.usage[abs(limit.usage) <= _LEAP * room]
    return _typical(fitting if fitting.any() else limit.usage)


def _capped(usage: Floats, room: float, shape: tuple[int, ...]) -> Floats:
    """Cut down weights that would never fit, which HiGHS might take for infinite."""
    usage = np.broadcast_to(usage, shape)
    freed = -usage.min(axis=1).clip(max=0).sum() if usage.min(initial=0) < 0 else 0
    return np.minimum(usage, _LEAP**2 * (abs(room) + freed + 1))


def _common_divisor(usage: Floats) -> float:
    """Return the step in which weights of whole hundredths add up, or 0."""
    cents = (100 * usage).round()
    whole = (usage == cents / 100).all() and np.abs(cents).max(initial=0) < 2**53
    return np.gcd.reduce(cents.astype(np.int64), axis=None) / 100 if whole else 0.0


@kernel
def _settle_ties(
    risk: Floats,
    precedence: NDArray[np.intp],
    unit_slack: float,
    usage: Floats,
    excess: Floats,
    choices: Choices,
) -> None:
    """Give each case the action that the tie rule picks among those that the limits leave it.

    The solver takes any of several optima. A move may make room for another, so this repeats.
    """
    values, slack, moved = np.empty(len(precedence)), np.empty(len(precedence)), True
    while moved:
        moved = False
        for case in range(len(risk)):
            now, reached = choices[case], False
            for place, action in enumerate(precedence):
                # Moving only to earlier actions makes sure that this ends.
                fits = not reached and risk[case, action] < np.inf
                for row in range(len(excess)):
                    more = usage[row, case, action] - usage[row, case, now]
                    fits &= more <= 0 or excess[row] + more <= _ROUNDING
                values[place] = risk[case, action] if fits else np.inf
                slack[place] = unit_slack * abs(values[place]) if fits else 0.0
                reached |= action == now
            best = choices[case] = precedence[first_least(values, slack, -1)]
            for row in range(len(excess)):
                excess[row] += usage[row, case, best] - usage[row, case, now]
            moved |= best != now


def _optimum(program: _Program, tolerance: float) -> Choices | None:
    prices = program.prices()
    charged = program.charged(prices)
    base = charged.argmin(axis=1)
    total, excess = program.tally(base)
    bound = total + prices @ excess
    worst = np.where(np.isfinite(program.regret), program.regret, 0).max(axis=1).sum()
    if bound > worst * (1 + 1e-6) + 1e-3:
        return None
    surcharge = charged - charged.min(axis=1, keepdims=True)
    surcharge[np.arange(len(base)), base] = np.inf
    steps = np.sort(surcharge[np.isfinite(surcharge)])
    size, allowance = min(_FIRST_CORE, len(steps)), tolerance / program.unit
    while True:
        core = surcharge <= (steps[size - 1] if size else -1)
        size = int(core.sum())
        choices = _solve_core(program, base, core, allowance)
        gap = np.inf if choices is None else program.tally(choices)[0] - bound - allowance
        needed = int(np.searchsorted(steps, gap - _ROUNDING))
        if needed <= size:
            return choices
        size = min(needed, 4 * size)


def _solve_core(
    program: _Program, base: Choices, core: NDArray[np.bool_], allowance: float
) -> Choices | None:
    """Find the best changes to `base` among those in `core`. Cases that are alike move as one."""
    excess, cases = program.tally(base)[1], np.flatnonzero(core.any(axis=1))
    if not len(cases):
        return base if (excess <= _ROUNDING).all() else None
    terms = np.concatenate([program.regret[None, cases], program.usage[:, cases]])
    changes = terms - np.take_along_axis(terms, base[None, cases, None], axis=2)
    changes = np.where(core[cases], changes, 0)
    traits = np.column_stack([core[cases], *changes])
    _, first, kind, sizes = np.unique(traits, True, True, True, axis=0)
    group, action = np.nonzero(core[cases[first]])
    columns = changes[:, first[group], action]
    members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    rows = sparse.vstack([sparse.csr_array(columns[1:]), members])
    moved = _highs(columns[0], rows, np.r_[-excess, sizes], sizes[group], allowance, program.unit)
    if moved is None:
        return None
    choices, queue, starts = (
        base.copy(),
        cases[np.argsort(kind, kind="stable")],
        sizes.cumsum() - sizes,
    )
    for at in np.flatnonzero(moved):
        choices[queue[starts[group[at]] :][: moved[at]]] = action[at]
        starts[group[at]] += moved[at]
    return choices


def _highs(
    costs: Floats, rows: Any, room: Floats, most: Any, allowance: float, unit: float
) -> Choices | None:
    options = {
        "mip_rel_gap": 0,
        "mip_abs_gap": min(allowance, 1e20),
        "mip_feasibility_tolerance": _ROUNDING,
        "time_limit": SOLVER_SECONDS,
        "presolve": False,
    }
    constraints = optimize.LinearConstraint(rows, ub=room)
    run = partial(optimize.milp, costs, integrality=1, bounds=(0, most), constraints=constraints)
    with warnings.catch_warnings():
        # SciPy warns that it hands two of these options to HiGHS unchecked.
        warnings.filterwarnings("ignore", "Unrecognized options")
        result = _interruptible(partial(run, options=options))
    if result.status == 2:
        return None
    if not result.success:
        raise LimitError(
            f"HiGHS did not prove an allocation the best within its limit of {SOLVER_SECONDS} s. "
            "Say how far above the least total risk you will accept, such as "
            f"tolerance={max(0.1, 10 * allowance) * unit:.1g}."
        )
    return result.x.round().astype(np.intp)


def _interruptible[T](call: Callable[[], T]) -> T:
    """Wait for compiled code from outside it, so that Ctrl-C is heard."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
