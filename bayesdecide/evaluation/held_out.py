"""Evaluating a fit on cases that it has not seen, or any model's probabilities."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, cast

import numpy as np
import xarray as xr

from ..core.partitions import Partitions, compute, is_chunked
from ..core.probabilities import Probabilities
from ..core.tables import Table, as_table
from ..decision.policy import Bound, Do, Policy
from ..decision.probabilities import chunked_cases
from ..fit.fitted import Fit
from ..kernels.intervals import Interval
from .framing import (
    BaseRates,
    Outcomes,
    ScoredLoss,
    fit_task,
    probabilities_task,
    require_no_options,
    require_scorable,
    scorable_pair,
    scoring_policy,
    states_of,
)
from .segments import Segments, group_labels
from .tasks import Task
from .totals import Totals

type Reduced = Totals | Segments


def evaluate(
    fit: Fit | Outcomes,
    data: Table | Probabilities,
    loss: ScoredLoss = None,
    *,
    actions: Iterable[Hashable] | None = None,
    bounds: tuple[Bound, Bound] | None = None,
    do: Do = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    by: object = None,
    states: Sequence[Hashable] | None = None,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Decide each held-out case, and report what those decisions cost given what happened.

    Parameters
    ----------
    fit, data
        A fit and a table of cases that it has not seen, with the target column. Or outcomes y and
        any model's probabilities, in a form that `decide` takes; they match by label. If the fit
        has sampling weights and the table has their column, each case counts by its weight.
    loss : DataArray, str or callable, optional
        As in `Fit.decide`. Without one, the risk is the log loss.
    actions, bounds, prior, reject_unfamiliar : optional
        As in `Fit.decide`. A `prior` changes the probabilities and the decisions; the cost is
        still that of these cases.
    do : optional
        Refused: past outcomes do not show what another action would have brought.
    by : optional
        A column's name, or a label for each case. Every figure is then over ``group``, with each
        listed action's ``share`` of the group's cases. Cases with no label are ``"missing"``.
    states : sequence, optional
        The labels of an unlabelled array of probabilities.
    ci_prob : float, optional
        The mass of ``risk_ci``, by default that of ArviZ's rcParams.

    Returns
    -------
    Dataset
        ``risk``, the mean loss of a case, with ``se`` and ``risk_ci``; ``log_loss``; ``cases``;
        and ``unlabelled``, the rows left out for want of an outcome. With a loss:
        ``baseline_action``, the best constant action, its ``baseline_risk``, and ``savings``,
        that less the risk. For a classifier: ``brier``, ``error`` (of the likeliest state),
        ``reject_rate`` and ``confusion`` (action, state). For two states: ``auc``, ``gini`` and
        ``ks``. For a quantity: ``mse``. Each has its standard error in ``*_se``. If costs are
        draws, ``cost_sd`` is the risk's spread over them.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> fit = bd.fit(bd.simulate_loans(500, seed=1), "status", model="logistic", seed=1)
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> result = evaluate(fit, bd.simulate_loans(2000, seed=2), loss)
    >>> result.baseline_action.item(), bool(result.savings > 2 * result.savings_se)
    ('decline', True)
    >>> evaluate(["good", "bad"], {"bad": [0.3, 0.9]}, loss).risk.item()
    0.5
    """
    Interval.resolve(ci_prob)
    options: dict[str, Any] = {"actions": actions, "bounds": bounds, "do": do}
    if not isinstance(fit, Fit) and _is_outcomes(fit):
        require_no_options(prior, reject_unfamiliar)
        cases = fit.to_dataset(name="y") if isinstance(fit, xr.DataArray) else None
        policy = scoring_policy(loss, getattr(data, "table", cases), **options)
        return _probabilities_totals(fit, data, policy, states, by).finish(ci_prob)
    fit = require_scorable(fit)
    if states is not None:
        raise ValueError("states= labels an array of probabilities. A fit has its own states.")
    data = cast("Table", data)  # beside a fit it is the cases
    policy = scoring_policy(loss, data, prior=prior, reject_unfamiliar=reject_unfamiliar, **options)
    table = as_table(data)
    groups = None if by is None else group_labels(by, table, table["obs"])
    if not is_chunked(table):
        return totals(fit, table, policy, groups).finish(ci_prob)
    worker = fit.portable(with_target=fit.kind == "quantity" or prior is not None)
    rebuild, by_case = policy.split()
    return _summed(Partitions(worker, table, by_case, groups), fit_task, rebuild).finish(ci_prob)


def totals(fit: Fit, data: Table, policy: Policy, groups: xr.DataArray | None = None) -> Reduced:
    """Return the sufficient statistics of one table, which may be a part of a larger one."""
    return _reduced(fit_task(fit, data, policy), groups)


def _reduced(task: Task, groups: xr.DataArray | None) -> Reduced:
    return Totals.of(task) if groups is None else Segments.of(task, groups)


def _is_outcomes(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        hasattr(value, "shape") and np.ndim(value) == 1  # an array or a series of any library
    )


def _probabilities_totals(
    y: Outcomes, given: Probabilities, policy: Policy, states: Sequence[Hashable] | None, by: object
) -> Reduced:
    y, probabilities = scorable_pair(y, given, states_of(policy), states)
    groups = None if by is None else group_labels(by, getattr(given, "table", None), y)
    chunked = chunked_cases(probabilities, None, None)
    if not chunked:
        return _reduced(probabilities_task(y, probabilities, policy), groups)
    rebuild, by_case = policy.split()
    parts = Partitions(y, chunked[0], by_case, groups, rows=chunked[1])
    return _summed(parts, probabilities_task, rebuild)


def _summed(
    parts: Partitions, make_task: Callable[..., Task], rebuild: Callable[..., Policy]
) -> Reduced:
    return reduce(add, compute(parts.map(partial(_partition_totals, make_task, rebuild))))


def _partition_totals(
    make_task: Callable[..., Task],
    rebuild: Callable[..., Policy],
    fit_or_y: object,
    cases: object,
    by_case: xr.DataArray | None,
    groups: xr.DataArray | None,
) -> Reduced:
    return _reduced(make_task(fit_or_y, cases, rebuild(by_case)), groups)
