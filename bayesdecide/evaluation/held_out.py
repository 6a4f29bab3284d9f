"""Evaluating a fit on cases that it has not seen."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from ..core.partitions import Partitions, computed, is_chunked
from ..core.tables import Table, as_table
from ..fit.fitted import Fit
from ..kernels.intervals import Interval
from .framing import frame_task, require_scorable
from .totals import Totals


def evaluate(
    fit: Fit, data: Table, loss: Any = None, *, ci_prob: float | None = None
) -> xr.Dataset:
    """Decide each held-out case, and report what those decisions cost given what happened.

    Parameters
    ----------
    fit : Fit
    data : table
        Cases that the fit has not seen, with the target column.
    loss : DataArray, str or callable, optional
        A loss table, whose costs may vary by case or be draws; or a function of
        `bayesdecide.losses`, its name, or your own ``loss(y, prediction)``, which is charged for
        the Bayes estimate under it. Without one, the risk is the log loss.
    ci_prob : float, optional
        The mass of ``risk_ci``, by default that of ArviZ's rcParams.

    Returns
    -------
    Dataset
        ``risk``, the mean loss of a case, with ``se`` and ``risk_ci``; ``log_loss``; ``cases``;
        and ``unlabelled``, the rows left out for want of an outcome. With a loss:
        ``baseline_action``, the best constant action, its ``baseline_risk``, and ``savings``,
        that less the risk. For a classifier: ``brier``, ``error`` (of the likeliest state),
        ``reject_rate`` and ``confusion`` (action, state). For a regression: ``mse``. Each mean has
        its standard error in ``*_se``. If costs are draws, ``cost_sd`` is the risk's spread over
        them.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> fit = bd.fit(bd.simulate_loans(500, seed=1), "status", model="logistic", seed=1)
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> result = evaluate(fit, bd.simulate_loans(2000, seed=2), loss)
    >>> result.baseline_action.item(), bool(result.savings > 2 * result.savings_se)
    ('decline', True)
    """
    Interval.resolve(ci_prob)
    require_scorable(fit)
    if not is_chunked(table := as_table(data)):
        return totals(fit, data, loss).finish(ci_prob)
    if isinstance(loss, xr.DataArray | Mapping):
        loss = fit.policy(data, loss).loss
    parts = Partitions(portable(fit), table, loss).map(totals)
    return sum(computed(parts), Totals()).finish(ci_prob)


def portable(fit: Fit) -> Fit:
    """Return what a worker needs for `totals`. A regression's baseline comes from its target."""
    return fit.portable(with_target=not fit.states)


def totals(fit: Fit, data: Table, loss: Any) -> Totals:
    """Return the sufficient statistics of one table, which may be a part of a larger one."""
    task, known = frame_task(fit, data, loss)
    unlabelled = int((~known).sum())
    if not known.any():
        return Totals(unlabelled)
    return Totals.of(task, task.score(task.forecast(fit)), unlabelled)
