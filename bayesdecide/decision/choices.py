"""Choosing from draws of each action's loss."""

from collections.abc import Hashable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..core.arrays import as_array, stack_cells
from ..core.errors import listing
from ..core.labels import label_array
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import as_table, is_frame
from ..kernels.intervals import Interval
from ..kernels.monte_carlo import mean_error
from . import risk_aversion
from .chains import as_draws
from .loss_tables import checked_loss
from .pairing import price_losses


def choose(
    losses: xr.DataArray | pd.DataFrame | Mapping[Any, ArrayLike],
    *,
    expected_shortfall: float | None = None,
    utility: risk_aversion.Utility | None = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Choose the action of least mean loss, from draws of each action's loss.

    Parameters
    ----------
    losses : DataArray, mapping or data frame
        Draws over (sample dims, action); any further dim holds separate cases. Or
        ``{action: draws}``, or a data frame with a column for each action and a row for each
        draw. To maximise a gain, pass its negative.
    expected_shortfall : float, optional
        A level such as 0.95: minimise the mean of the worst 5% of the losses instead.
    utility : callable, optional
        An increasing function of an array of gains, which are minus the losses: maximise its
        mean instead. A concave one is averse to risk.
    action_dim : str
        The dim that holds the actions, if it has another name.
    sample_dims, ci_prob, ci_kind : optional
        As in `decide`.

    Returns
    -------
    Dataset
        ``decision``; ``risk`` (action), the mean loss; ``risk_ci`` (action, ci_bound); ``p_best``
        (action), the share of draws in which the action is best, with ties shared; ``regret``
        (action), its mean loss against the best action of each draw; ``evpi``, what knowing the
        parameters would save, which is the least regret; ``margin_mcse``, the Monte Carlo error of
        the difference between the two best actions.

        With `expected_shortfall`, that measure replaces the mean in ``risk``, ``regret``, ``evpi``
        and ``margin_mcse``. With `utility`, every loss is restated as minus its utility, and
        ``certainty_equivalent`` (action) is the sure loss that is as bad as the action. Both add
        ``mean_loss`` (action) and the loss's own interval ``loss_ci``. The criterion is one number
        for all the draws, so its ``risk_ci`` is its Monte Carlo interval.

    Examples
    --------
    >>> result = choose({"insure": 2.0, "gamble": [0.0, 0.0, 0.0, 12.0]})
    >>> result.decision.item(), result.p_best.values, result.evpi.item()
    ('insure', array([0.25, 0.75]), 1.5)
    >>> losses = {"insure": 4.0, "gamble": [0.0, 0.0, 0.0, 12.0]}
    >>> choose(losses).decision.item(), choose(losses, expected_shortfall=0.5).decision.item()
    ('gamble', 'insure')
    """
    interval = Interval.resolve(ci_prob, ci_kind)
    losses = as_losses(losses, action_dim)
    if expected_shortfall is not None and utility is not None:
        raise ValueError("Both expected_shortfall and utility are given. Choose one criterion.")
    dims = find_sample_dims(losses, named=sample_dims)
    result = _least_mean(losses, dims, interval)
    of_loss = {"mean_loss": result["risk"], "loss_ci": result["risk_ci"]}
    if utility is not None:
        result = _least_criterion(risk_aversion.disutility_draws(losses, utility), dims, interval)
        sure = risk_aversion.certainty_equivalent(losses, result["risk"], utility, dims)
        return result.assign(of_loss | {"certainty_equivalent": sure})
    if expected_shortfall is not None:
        level = expected_shortfall
        risk_aversion.require_level(level, "expected_shortfall")
        tail = _least_criterion(risk_aversion.shortfall_draws(losses, level, dims), dims, interval)
        known = risk_aversion.shortfall_if_known(losses, level, dims)
        regret = (tail["risk"] - known.variable).clip(min=0)
        result.update(tail[["decision", "risk", "risk_ci", "margin_mcse"]])
        return result.assign(of_loss | {"regret": regret, "evpi": regret.min("action")})
    return result


def _least_criterion(draws: xr.DataArray, dims: list[Hashable], interval: Interval) -> xr.Dataset:
    """Choose from draws whose mean is a criterion. `risk_ci` is its Monte Carlo interval."""
    result = _least_mean(draws, dims, interval)
    risk = result["risk"]
    values = draws.transpose(*risk.dims, *dims).values.astype(float).reshape(*risk.shape, -1)
    error = mean_error(np.where(np.isfinite(risk.values)[..., None], values, 0))
    half_width = np.nan_to_num(error)[..., None] * NormalDist().inv_cdf((1 + interval.prob) / 2)
    return result.assign(
        risk_ci=result["risk_ci"].copy(data=risk.values[..., None] + half_width * [-1, 1])
    )


def _least_mean(losses: xr.DataArray, dims: list[Hashable], interval: Interval) -> xr.Dataset:
    result = price_losses(losses, dims).result(interval)
    return result.drop_vars(["probability", "error", "state"])


def as_losses(losses: object, action_dim: Hashable = "action") -> xr.DataArray:
    """Return draws of each action's loss as a checked DataArray with an ``action`` dim."""
    if is_frame(losses):
        losses = dict(as_table(losses).rename(obs="sample"))
    if isinstance(losses, Mapping) and losses:
        cells = {f"the loss of {action!r}": _as_draws(draws) for action, draws in losses.items()}
        losses = stack_cells(cells).rename(cell="action").assign_coords(action=label_array(losses))
    if not isinstance(losses, xr.DataArray):
        raise ValueError(
            f"The losses are a {type(losses).__name__} with no named action. Give a DataArray "
            "over (sample dims, action), or {action: draws}."
        )
    if action_dim not in losses.dims:
        raise ValueError(
            f"The losses have no dim {action_dim!r}; their dims are {listing(losses.dims)}. "
            "Say which one holds the actions with action_dim=."
        )
    if action_dim != "action":
        losses = losses.rename({action_dim: "action"})
    losses = checked_loss(losses, ("action",))
    return losses if losses.dtype.kind == "f" else losses.astype(float)


def _as_draws(draws: ArrayLike) -> ArrayLike:
    if isinstance(draws, pd.Series):
        return as_array(draws, "the losses", "sample")
    if not isinstance(draws, xr.DataArray) and np.ndim(draws) == 1:
        return xr.DataArray(np.asarray(draws), dims="sample")
    return as_draws(draws, "losses")
