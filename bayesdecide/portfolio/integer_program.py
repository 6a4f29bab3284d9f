"""Allocation under budgets or several limits, as an integer program that HiGHS solves exactly.

The Lagrangian relaxation puts a price on each limit, and each case takes its cheapest action at
those prices. Their total is a lower bound, and any other action raises it by its reduced cost. Once
a solution is within some gap of the bound, no action of a larger reduced cost can improve it
(reduced-cost fixing). So only a core of the actions with small reduced costs goes to HiGHS.

An action's regret is its risk less the least risk of that case.
"""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from ..core.aliases import Floats, Indexes
from ..core.errors import LimitError
from ..decision.risk_kernel import first_least
from ..kernels.compiling import kernel
from .count_limit import TieRule
from .limits import Limit

SOLVER_SECONDS = 60
_FIRST_CORE = 48  # how many (case, action) pairs the first core holds
_SCALE_RATIO = 1e3  # regrets that differ by more than this factor are solved for separately
_ROUNDING = 1e-9  # in units of a typical weight, or of a typical regret


def solve(risk: Floats, limits: list[Limit], ties: TieRule, tolerance: float) -> Indexes:
    """Return each case's action, or name the limits that cannot be met."""
    allowed = np.isfinite(risk)
    for limit in limits:
        lowest = np.where(allowed, limit.usage, np.inf).min(axis=1).sum()
        limit.require_reachable(lowest, np.where(allowed, limit.usage, -np.inf).max(axis=1).sum())
    choices = _minimise(risk, limits, tolerance)
    if choices is not None:
        program = _Program.of(risk, limits)
        _settle_ties(risk, *ties, program.usage, program.evaluate(choices)[1], choices)
        return choices
    # Drop each limit without which the rest are still infeasible, to name only those in conflict.
    conflict = limits
    for limit in limits:
        others = [other for other in conflict if other is not limit]
        if others and _optimum(_Program.of(risk, others), np.inf) is None:
            conflict = others
    noun = "limits" if len(conflict) > 1 else "limit"
    raise ValueError(
        f"No decisions meet the {noun} {' and '.join(map(str, conflict))}. "
        "Relax one, or allow another action."
    )


def shadow_price(
    risk: Floats, limits: list[Limit], limit: Limit, choices: Indexes, tolerance: float
) -> float:
    """Return what one more place saves, or the rate at which a larger budget saves."""
    if limit.most == np.inf:
        return 0.0
    # A slightly larger budget gives the rate of the next case, not that of the last one served.
    step = 1 if limit.is_count else 1e-4 * _scale(limit)
    wider = [replace(limit, most=limit.most + step), *(x for x in limits if x is not limit)]
    if not limit.is_count:
        restricted = _forbid_huge_regrets(risk, choices)
        if restricted is not None:
            finer_risk, chose_huge = restricted
            if not chose_huge.any():
                risk = finer_risk
        program = _Program.of(risk, wider, tighten=False)
        return float(program.prices()[0] * program.unit / _scale(limit))
    cases = np.arange(len(risk))
    saved = risk[cases, choices] - risk[cases, _minimise(risk, wider, tolerance)]
    return max(float(saved.sum()), 0.0)


def _minimise(risk: Floats, limits: list[Limit], tolerance: float) -> Indexes | None:
    """Solve on the scale of a typical regret, and again on that of any far smaller ones."""
    choices = _optimum(_Program.of(risk, limits), tolerance)
    if choices is None:
        return None
    restricted = _forbid_huge_regrets(risk, choices)
    if restricted is None:
        return choices
    better, cases = _minimise(restricted[0], limits, tolerance), np.arange(len(risk))
    if better is None or (risk[cases, better] - risk[cases, choices]).sum() > 0:
        return choices
    return better


def _forbid_huge_regrets(risk: Floats, choices: Indexes) -> tuple[Floats, NDArray[np.bool_]] | None:
    """Forbid the actions of huge regret, if they set the scale, and say which cases chose one.

    Those cases keep their choice. The solver's tolerances hid the differences among the rest.
    """
    regret = risk - risk.min(axis=1, keepdims=True)
    sizes = regret[(regret > 0) & (regret < np.inf)]
    if not sizes.size or sizes.min() > np.median(sizes) / _SCALE_RATIO:
        return None
    sizes = np.sort(sizes)[: len(sizes) // 2 + 1]
    jumps = np.flatnonzero(sizes[1:] / _SCALE_RATIO > sizes[:-1])
    if not len(jumps):
        return None
    huge = regret > sizes[jumps[-1]]
    chosen = np.arange(risk.shape[1]) == choices[:, None]
    chose_huge = huge[chosen]
    forbidden = np.where(chose_huge[:, None], ~chosen, huge)
    return np.where(forbidden, np.inf, risk), chose_huge


@dataclass(frozen=True)
class _Program:
    """Minimise the total `regret` (case, action), keeping each row's total usage within capacity.

    `usage` is (row, case, action), with a row for each finite end of a limit. Regrets are in
    multiples of `unit`.
    """

    regret: Floats
    usage: Floats
    capacity: Floats
    unit: float

    @classmethod
    def of(cls, risk: Floats, limits: list[Limit], *, tighten: bool = True) -> Self:
        """Scale risks and weights to about 1, as the solver's tolerances assume.

        To `tighten` is to round each capacity down to a total that the weights can reach.
        """
        rows, capacity = [], []
        for limit in limits:
            scale, step = _scale(limit), _common_divisor(limit.usage) if tighten else 0
            for sign, bound in ((1, limit.most), (-1, -limit.least)):
                if bound < np.inf:
                    nudged = bound + 1e-13 * abs(bound)
                    capacity.append((step * np.floor(nudged / step) if step else bound) / scale)
                    rows.append(_capped(sign * limit.usage / scale, capacity[-1], risk.shape))
        regret = risk - risk.min(axis=1, keepdims=True)
        unit = _typical(regret)
        return cls(regret / unit, np.reshape(rows, (-1, *risk.shape)), np.array(capacity), unit)

    def lagrangian(self, prices: Floats) -> Floats:
        """Return the regrets with the limits' prices added."""
        return self.regret + np.tensordot(prices, self.usage, 1)

    def evaluate(self, choices: Indexes) -> tuple[float, Floats]:
        """Return the total regret, and by how much each row exceeds its capacity."""
        flat = np.arange(len(choices)) * self.regret.shape[1] + choices
        used = np.array([row.take(flat).sum() for row in self.usage])
        return self.regret.take(flat).sum(), used - self.capacity

    def prices(self) -> Floats:
        """Maximise the Lagrangian dual by cutting planes (Kelley 1960) in a trust region."""
        best: Floats = np.zeros(len(self.capacity))
        trial = best
        cuts, highest, radius = [], -np.inf, 1.0
        for _ in range(100 * len(self.capacity)):
            total, excess = self.evaluate(self.lagrangian(trial).argmin(axis=1))
            cuts.append([total, *excess])
            bound = float(total + trial @ excess)
            if bound > highest:
                if np.abs(trial - best).max() > 0.99 * radius:
                    radius *= 4
                best, highest = trial, bound
            planes = np.array(cuts)
            step = optimize.linprog(
                np.r_[-1, np.zeros(len(best))],
                A_ub=np.column_stack([np.ones(len(cuts)), -planes[:, 1:]]),
                b_ub=planes @ np.r_[1, best] - highest,
                bounds=[(None, None), *((-min(price, radius), radius) for price in best)],
            )
            if not step.success or -step.fun <= _ROUNDING + 1e-13 * highest or radius > 1e9:
                break
            trial = (best + step.x[1:]).clip(min=0)
        return best


def _typical(values: Floats) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 1.0


def _scale(limit: Limit) -> float:
    """Return a typical weight, among those that are not far too large for the limit."""
    capacity = max((abs(end) for end in (limit.least, limit.most) if np.isfinite(end)), default=0)
    fitting = limit.usage[abs(limit.usage) <= _SCALE_RATIO * capacity]
    return _typical(fitting if fitting.any() else limit.usage)


def _capped(usage: Floats, capacity: float, shape: tuple[int, ...]) -> Floats:
    """Cut down weights that would never fit, which HiGHS might take for infinite."""
    usage = np.broadcast_to(usage, shape)
    freed = -usage.min(axis=1).clip(max=0).sum() if usage.min(initial=0) < 0 else 0
    return np.minimum(usage, _SCALE_RATIO**2 * (abs(capacity) + freed + 1))


def _common_divisor(usage: Floats) -> float:
    """Return the greatest common divisor of weights that are whole hundredths, or else 0."""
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
    choices: Indexes,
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


def _optimum(program: _Program, tolerance: float) -> Indexes | None:
    """Solve on a core that grows until no action outside it can help. None means infeasible."""
    prices = program.prices()
    lagrangian = program.lagrangian(prices)
    base = lagrangian.argmin(axis=1)
    total, excess = program.evaluate(base)
    bound = total + prices @ excess
    worst = np.where(np.isfinite(program.regret), program.regret, 0).max(axis=1).sum()
    if bound > worst * (1 + 1e-6) + 1e-3:
        return None
    reduced_cost = lagrangian - lagrangian.min(axis=1, keepdims=True)
    reduced_cost[np.arange(len(base)), base] = np.inf
    steps = np.sort(reduced_cost[np.isfinite(reduced_cost)])
    size, allowance = min(_FIRST_CORE, len(steps)), tolerance / program.unit
    while True:
        core = reduced_cost <= (steps[size - 1] if size else -1)
        size = int(core.sum())
        choices = _solve_core(program, base, core, allowance)
        gap = np.inf if choices is None else program.evaluate(choices)[0] - bound - allowance
        needed = int(np.searchsorted(steps, gap - _ROUNDING))
        if needed <= size:
            return choices
        size = min(needed, 4 * size)


def _solve_core(
    program: _Program, base: Indexes, core: NDArray[np.bool_], allowance: float
) -> Indexes | None:
    """Find the best changes to `base` among those in `core`. Cases that are alike move as one."""
    excess, cases = program.evaluate(base)[1], np.flatnonzero(core.any(axis=1))
    if not len(cases):
        return base if (excess <= _ROUNDING).all() else None
    terms = np.concatenate([program.regret[None, cases], program.usage[:, cases]])
    changes = terms - np.take_along_axis(terms, base[None, cases, None], axis=2)
    changes = np.where(core[cases], changes, 0)
    signature = np.column_stack([core[cases], *changes])
    _, first, group_of, sizes = np.unique(
        signature, return_index=True, return_inverse=True, return_counts=True, axis=0
    )
    # Each integer variable counts the cases of one group that move to one action.
    group, action = np.nonzero(core[cases[first]])
    columns = changes[:, first[group], action]
    members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    rows = sparse.vstack([sparse.csr_array(columns[1:]), members])
    moved = _highs(columns[0], rows, np.r_[-excess, sizes], sizes[group], allowance, program.unit)
    if moved is None:
        return None
    choices = base.copy()
    by_group = cases[np.argsort(group_of, kind="stable")]
    starts = sizes.cumsum() - sizes
    for at in np.flatnonzero(moved):
        choices[by_group[starts[group[at]] :][: moved[at]]] = action[at]
        starts[group[at]] += moved[at]
    return choices


def _highs(
    costs: Floats,
    rows: sparse.csr_array,
    capacity: Floats,
    most: Indexes,
    allowance: float,
    unit: float,
) -> Indexes | None:
    options = {
        "mip_rel_gap": 0,
        "mip_abs_gap": min(allowance, 1e20),
        "mip_feasibility_tolerance": _ROUNDING,
        "time_limit": SOLVER_SECONDS,
        "presolve": False,
    }
    constraints = optimize.LinearConstraint(rows, ub=capacity)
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
    """Run compiled code in another thread, so that this one can still receive Ctrl-C."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
