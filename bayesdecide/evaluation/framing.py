"""From a fit, a table and a loss as the user gave them, to the task of scoring that table."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.labels import label_array
from ..core.tables import Table, as_table
from ..decision.loss_functions import LossFunction, unwrapped
from ..decision.loss_tables import checked_loss, zero_one_table
from ..fit.fitted import Fit
from ..fit.training import target_values
from .classification import Classification, matched_loss
from .tasks import Density, Quantity, Task

_RULES: dict[Any, str] = {losses.log: "log_loss", losses.brier: "brier"}


def frame_task(fit: Fit, data: Table, loss: Any) -> tuple[Task, NDArray[np.bool_]]:
    """Return the task of the rows whose outcome is known, and which rows those are."""
    require_scorable(fit)
    table = as_table(data)
    if isinstance(loss, xr.DataArray | Mapping) and fit.states and fit.target is not None:
        loss = checked_loss(fit.policy(data, loss).loss)
    if fit.target is None:
        return _density(table, loss), np.ones(table.sizes["obs"], dtype=bool)
    if fit.kind == "quantity":
        y = target_values(table, fit.target, allow_gaps=True)
        known = ~np.isnan(y)
        past = target_values(fit.data, fit.target)
        return Quantity(table, y, _point_loss(loss), past).take(known), known
    outcome = fit.training.outcome(table, allow_unlabelled=True)
    known = outcome >= 0
    loss, rule = _table_or_rule(loss, fit.states)
    if loss.sizes.get("obs") == known.sum():  # costs for the rows with an outcome alone
        table, outcome = table.isel(obs=known), outcome[known]
    task = Classification(table, outcome, matched_loss(loss, fit.states, table), rule)
    return task if outcome.min(initial=0) >= 0 else task.take(known), known


def require_scorable(fit: Any) -> None:
    """Raise unless this is a converged fit with cases to score."""
    if not isinstance(fit, Fit):
        raise ValueError(
            f"Expected a Fit, but got a {type(fit).__name__}. Get one from fit or Fit.from_pymc; "
            "to score probabilities from elsewhere, use losses and empirical_risk."
        )
    if not fit.checked().family.rows_are_cases:
        raise ValueError(
            "A coin is fitted to counts, so it has no cases to hold out. Score new tosses with "
            "losses.log(tosses, fit.predict().mean(('chain', 'draw'))) and empirical_risk."
        )


def _density(table: xr.Dataset, loss: Any) -> Density:
    if loss is not None and (
        isinstance(loss, xr.DataArray | Mapping) or unwrapped(loss)[0] is not losses.log
    ):
        raise ValueError(
            "A cluster fit has no target, so no true state to price a decision by. Leave the loss "
            "out, to score it by -log p(x)."
        )
    return Density(table, np.zeros(table.sizes["obs"]))


def _point_loss(loss: Any) -> Any:
    function, parameters = unwrapped("log" if loss is None else loss)
    if function in (losses.brier, losses.zero_one):
        raise ValueError(
            f"The loss {function.__name__} is for labels, but a regression predicts a quantity. "
            "Use squared, absolute, pinball, linex, log, or a function loss(y, prediction)."
        )
    if function is losses.log:
        return None
    return partial(function, **parameters) if parameters else function


def _table_or_rule(loss: Any, states: list[Any]) -> tuple[xr.DataArray, str | None]:
    """Turn a loss function into a table whose actions are the states, or into a scoring rule."""
    if isinstance(loss, xr.DataArray):
        return loss, None
    if not isinstance(loss, str | None) and not callable(loss):
        return checked_loss(loss), None
    function, parameters = unwrapped("log" if loss is None else loss)
    table = zero_one_table(states)
    if function in _RULES and parameters:
        raise ValueError(f"The {function.__name__} loss of a fit takes no parameters.")
    if function in _RULES or function is losses.zero_one:
        return table, _RULES.get(function)
    labels = label_array(states)
    costs = LossFunction.bind(loss, xr.DataArray([0], dims="obs"))(
        labels[None], labels[None], slice(0, 1)
    )[0]
    return table.copy(data=costs), None
