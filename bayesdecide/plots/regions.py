"""Decision regions over two features."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from scipy import ndimage

from ..core.errors import listing
from ..core.labels import position, positions
from ..core.tables import as_table
from ..decision.loss_tables import Loss, abstaining, checked_loss, zero_one_table
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from .drawing import MOST_ACTIONS, Panel, action_looks, figure, look, wrapped
from .inputs import find, require_fit, spread_rows

_STEPS, _MOST_POINTS, _SURE = 70, 300, 0.9


def plot_regions(
    fit: Fit,
    x: Hashable,
    y: Hashable,
    loss: Loss | None = None,
    *,
    at: Mapping[Hashable, Any] | None = None,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    backend: str | None = None,
) -> PlotCollection:
    """Show the decision over two numeric features, with some of the training cases.

    A region is faint where its action is best in fewer than 90% of the draws, so the faint strips
    show how far the boundaries could lie from where they are drawn.

    Parameters
    ----------
    fit : Fit
    x, y : str
        The features on the axes.
    loss : DataArray, optional
        The same costs for every case; by default 0/1 loss.
    at : mapping, optional
        Values for the other features, by default their medians or commonest labels.
    prior, reject_unfamiliar : optional
        As in `Fit.decide`.

    Returns
    -------
    PlotCollection
        Its ``data`` is the result of `Fit.decide` over the dims ``x`` and ``y``.
    """
    data = regions(fit, x, y, loss, at or {}, prior=prior, reject_unfamiliar=reject_unfamiliar)
    panels = {"regions": partial(draw_regions, fit=fit, data=data)}
    return figure(data, panels, backend, size=(760, 480))


def regions(
    fit: Fit,
    x: Hashable,
    y: Hashable,
    loss: Loss | None,
    at: Mapping[Hashable, Any],
    **options: Any,
) -> xr.Dataset:
    """Decide on a grid that spans the training cases, less any far outliers."""
    require_fit(fit)
    if not fit.states:
        raise ValueError("Regions need a fit with states, and this one predicts a quantity.")
    if x == y or not {x, y} <= set(axis_features(fit)):
        raise ValueError(
            f"Regions need two different numeric features, but got "
            f"{listing([x, y])}; this fit has {listing(axis_features(fit), most=30)}."
        )
    others = [column.name for column in fit.family.inputs() if column.name not in (x, y)]
    if at:
        find(others, at, "values in at= for")
    loss = zero_one_table(fit.states) if loss is None else checked_loss(loss)
    if "obs" in loss.dims:
        raise ValueError("These costs differ by case. Take one case's, as in loss.isel(obs=0).")
    margins = fit.training.margins()
    axes = {"x": _span(margins[x]), "y": _span(margins[y])}
    across, up = np.meshgrid(*axes.values(), indexing="ij")
    fixed = {name: margins[name].typed([margins[name].typical])[0] for name in others} | dict(at)
    grid = as_table(pd.DataFrame({x: across.ravel(), y: up.ravel(), **fixed}))
    result = fit.decide(grid, loss.drop_vars("obs", errors="ignore"), **options).drop_vars("obs")
    result = result.coarsen(obs=_STEPS).construct(obs=("x", "y"))
    return result.assign_coords(axes).assign_attrs(x=x, y=y, at=fixed)


def axis_features(fit: Fit) -> list[Hashable]:
    """Return the features that can be an axis: numbers that vary."""
    numbers = [column.name for column in fit.family.inputs() if column.kind == "number"]
    margins = fit.training.margins() if numbers else {}
    return [name for name in numbers if len(set(margins[name].quantiles)) > 1]


def draw_regions(panel: Panel, fit: Fit, data: xr.Dataset) -> None:
    x, y = data["x"].values, data["y"].values
    risk = data["risk"].transpose("action", "x", "y").values
    risk = np.minimum(risk, 1 + 2 * abs(risk[np.isfinite(risk)]).max())
    styles, p_best = action_looks(data), data["p_best"].transpose("action", "x", "y").values
    decided = positions(data["action"].values, data["decision"].values.ravel()).reshape(len(x), -1)
    if data.attrs.get("reject_unfamiliar"):
        abstains = (np.arange(len(risk)) == abstaining(data))[:, None, None]
        risk = np.where(data["unfamiliar"].values, np.where(abstains, risk.min(), risk.max()), risk)
        p_best = np.where(data["unfamiliar"].values, abstains, p_best)
    for at, style in enumerate(styles.values()):
        if not (decided == at).any():
            continue
        lead = np.delete(risk, at, axis=0).min(axis=0, initial=risk.max() + 1) - risk[at]
        sure = p_best[at] - _SURE
        for height, alpha in ((lead, 0.12), (np.minimum(sure, np.sign(lead)), 0.25)):
            if height.max() > 0:
                levels = [0, 2 * height.max()]
                panel.draw("contourf", x, y, height, levels=levels, color=style.color, alpha=alpha)
        if lead.min() < 0 < lead.max():
            panel.draw("contour", x, y, lead, levels=[0], color="B2")
    if fit.training.has_rows:
        _draw_cases(panel, fit, data, styles)
    for at, (action, style) in enumerate(styles.items()):
        if (chosen := decided == at).any():
            if len(np.unique(decided)) <= MOST_ACTIONS:  # this band is only for the legend
                panel.band(x[:2], y[0], y[0], style, alpha=0.35, label=action)
            # The name goes where its region is widest, if it has room there.
            depth = ndimage.distance_transform_edt(np.pad(chosen, 1))[1:-1, 1:-1]
            depth[:7] = depth[-7:] = 0
            across, up = np.unravel_index(depth.argmax(), depth.shape)
            if depth.max() >= 4:
                panel.text(x[across], y[up], wrapped(action, 14), size=11, color="B1")
    held = "; other features held fixed" if data.attrs["at"] else ""
    title = f"faint: under {_SURE:.0%} sure{held}"
    panel.describe(x=data.attrs["x"], y=data.attrs["y"], title=title, width=50)
    panel.limits("x", x[0], x[-1])
    panel.limits("y", y[0], y[-1])


def _draw_cases(panel: Panel, fit: Fit, data: xr.Dataset, styles: dict[Any, Any]) -> None:
    cases = fit.data.isel(obs=spread_rows(fit.data.sizes["obs"], _MOST_POINTS))
    x, y = (cases[data.attrs[axis]].values for axis in "xy")
    outcome = np.full(len(x), -1)
    if fit.target is not None:
        outcome = fit.training.outcome(cases, allow_unlabelled=True)
    for at, state in [*enumerate(fit.states), (-1, None)]:
        if (rows := outcome == at).any():
            own = look(max(at, 0))._replace(color=f"C{len(styles) + at}" if at >= 0 else "B2")
            action = position(styles, state) if at >= 0 else -1
            style = list(styles.values())[action] if action >= 0 else own
            panel.points(x[rows], y[rows], style, size=20, alpha=0.75, width=1, label=state)


def _span(margin: Margin) -> Any:
    least, low, high, most = margin.quantile([0, 0.01, 0.99, 1])
    reach = (high - low) / 4 or most - least
    return np.linspace(max(least, low - reach), min(most, high + reach), _STEPS)
