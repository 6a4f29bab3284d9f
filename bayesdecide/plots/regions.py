"""Decision regions over two features."""

from collections.abc import Hashable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import positions
from ..core.samples import find_sample_dims
from ..core.tables import as_table
from ..decision.loss_tables import Loss, abstaining, checked_loss, zero_one_table
from ..fit.columns import Column
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from .drawing import Panel
from .feature_grids import few_values, grid
from .figures import Plot, figure
from .inputs import find, require_fit, sample_rows
from .scales import Scale
from .styles import MAX_ACTIONS, Style, Target, loss_styles
from .wording import value_text, wrapped

_STEPS, _MAX_POINTS, _SURE = 70, 400, 0.9


class _GridAxis(NamedTuple):
    """One axis of the plot.

    Decisions are computed at the `values`. Each point of the drawn `mesh` takes the decision of the
    `nearest` value. Cases are jittered if the feature has only a few values.
    """

    values: Floats
    mesh: Floats
    nearest: NDArray[np.intp]
    scale: Scale
    jitter: float

    @classmethod
    def of(cls, margin: Margin, column: Column) -> Self:
        few = np.array(few_values(margin, column))
        if len(few) < 2:
            values, scale = grid(margin, column, _STEPS)
            return cls(values, values, np.arange(_STEPS), scale, 0)
        # No case lies between these values, so each fills a strip.
        scale = Scale.for_data(few)
        coordinates = scale.transform(few)
        before, after = np.diff(coordinates)[[0, -1]] / 2
        mesh = np.linspace(coordinates[0] - before, coordinates[-1] + after, 4 * _STEPS)
        nearest = np.searchsorted((coordinates[1:] + coordinates[:-1]) / 2, mesh)
        return cls(few, scale.inverse(mesh), nearest, scale, 0.35 * np.diff(coordinates).min())


def plot_regions(
    fit: Fit,
    x: Hashable,
    y: Hashable,
    loss: Loss | None = None,
    *,
    at: Mapping[Hashable, object] | None = None,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the decision over two numeric features, with some of the training cases.

    A region is pale where its action is best in fewer than 90% of the draws, so the pale strips
    show how far the boundaries could lie from where they are drawn. A single value that has an
    effect of its own, such as a balance of exactly 0, has no area and is not shown.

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
    _require_axes(fit, x, y)
    columns, margins = {each.name: each for each in fit.family.inputs()}, fit.training.margins()
    others = [name for name in columns if name not in (x, y)]
    if at:
        find(others, at, "values in at= for")
    if loss is None:
        loss, prefix = zero_one_table(fit.states), "cluster " if fit.target is None else "predict "
    else:
        loss, prefix = checked_loss(loss), ""
    if "obs" in loss.dims:
        raise ValueError("These costs differ by case. Take one case's, as in loss.isel(obs=0).")
    sides = [_GridAxis.of(margins[name], columns[name]) for name in (x, y)]
    across, up = np.meshgrid(*(side.values for side in sides), indexing="ij")
    fixed = dict(at or {})
    fixed |= {x: margins[x].typed([margins[x].typical])[0] for x in others if x not in fixed}
    cases = as_table(pd.DataFrame({x: across.ravel(), y: up.ravel(), **fixed}))
    loss = loss.drop_vars("obs", errors="ignore")
    data = fit.decide(cases, loss, prior=prior, reject_unfamiliar=reject_unfamiliar)
    data = data.drop_vars("obs").coarsen(obs=len(sides[1].values)).construct(obs=("x", "y"))
    data = data.assign_coords(x=sides[0].values, y=sides[1].values).assign_attrs(x=x, y=y, at=fixed)
    styles = loss_styles(loss.mean(find_sample_dims(loss)), Target.of_fit(fit))

    def draw(panel: Panel) -> None:
        _draw(panel, fit, data, sides, [(f"{prefix}{x}", style) for x, style in styles.items()])

    size = 820 + 7 * min(len(str(fit.target)), 30), 560
    return figure(data, {"regions": draw}, plot_collection, backend, size=size)


def axis_features(fit: Fit) -> list[Hashable]:
    """Return the features that can be an axis: numbers that vary."""
    numbers = [column.name for column in fit.family.inputs() if column.kind == "number"]
    margins = fit.training.margins() if numbers else {}
    return [name for name in numbers if len(set(margins[name].quantiles)) > 1]


def _require_axes(fit: Fit, x: Hashable, y: Hashable) -> None:
    require_fit(fit)
    if not fit.states:
        raise ValueError("Regions need a fit with states, and this one predicts a quantity.")
    if x == y or not {x, y} <= set(axis_features(fit)):
        raise ValueError(
            f"Regions need two different numeric features, but got "
            f"{listing([x, y])}; this fit has {listing(axis_features(fit), most=30)}."
        )


def _draw(
    panel: Panel,
    fit: Fit,
    data: xr.Dataset,
    sides: list[_GridAxis],
    actions: list[tuple[str, Style]],
) -> None:
    for axis, side in zip("xy", sides, strict=True):
        panel.scale(axis, side.scale)
        panel.limits(axis, *side.scale.between(side.mesh[0], side.mesh[-1], [-0.003, 1.003]))
        if side.jitter:
            ticks = side.values if len(side.values) == 2 else side.scale.ticks(side.values, most=15)
            panel.ticks(axis, ticks, side.scale.texts(ticks))
    data = data.isel(x=sides[0].nearest, y=sides[1].nearest)
    x, y = (side.mesh for side in sides)
    decided = positions(data["action"].values, data["decision"].values.ravel()).reshape(len(x), -1)
    _fill(panel, data, panel.coordinates(x, y), decided, [style for _, style in actions])
    taken = [(at, *pair) for at, pair in enumerate(actions) if (decided == at).any()]
    if len(taken) <= MAX_ACTIONS:  # these bands are only for the legend
        for _, action, style in taken:
            panel.band(x[:2], y[0], y[0], style, alpha=0.35, label=action)
        pale = f"pale shades: under {_SURE:.0%} sure"
        panel.band(x[:2], y[0], y[0], taken[0][2], alpha=0.12, label=pale)
    free = np.ones(decided.shape, bool)
    if fit.training.has_rows:
        across, up = _draw_cases(panel, fit, data, sides)
        free[np.searchsorted(x[:-1], across), np.searchsorted(y[:-1], up)] = False
    for at, action, _ in taken:
        # The name goes where its region has the most room, if that is enough.
        room, name = np.pad((decided == at) & free, 1), wrapped(action, 14, 3)
        depth = ndimage.distance_transform_edt(room, (0.45 / len(x), 1 / len(y)))[1:-1, 1:-1]
        if depth.max() > np.clip(0.0028 * len(name), 0.015, 0.035):
            column, row = np.unravel_index(depth.argmax(), depth.shape)
            size = 12 if depth.max() > 0.035 else 10
            panel.text(x[column], y[row], name, size=size, color="B1")
    note = _fixed_values(data.attrs["at"])
    panel.describe(x=data.attrs["x"], y=data.attrs["y"], title="The best decision", note=note)


def _fixed_values(fixed: Mapping[Hashable, object]) -> str | None:
    """Say where the features that are on neither axis stand."""
    texts = [f"{name} = {value_text(value)}" for name, value in fixed.items()]
    fits = max(sum(length < 100 for length in accumulate(len(text) + 2 for text in texts)), 1)
    more = f" and {len(texts) - fits:,} more" if len(texts) > fits else ""
    return f"Held fixed: {', '.join(texts[:fits])}{more}" if texts else None


def _fill(
    panel: Panel,
    data: xr.Dataset,
    mesh: tuple[Floats, Floats],
    decided: NDArray[np.integer],
    styles: list[Style],
) -> None:
    """Shade each action's region, darker where it is sure, and draw the boundaries.

    A region is where the action's `lead` over the next best is positive, so its contour at 0 is the
    boundary.
    """
    risk, p_best = (data[name].transpose("action", "x", "y").values for name in ("risk", "p_best"))
    risk = np.minimum(risk, 1 + 2 * abs(risk[np.isfinite(risk)]).max())
    if data.attrs.get("reject_unfamiliar"):
        abstains = (np.arange(len(risk)) == abstaining(data))[:, None, None]
        risk = np.where(data["unfamiliar"].values, np.where(abstains, risk.min(), risk.max()), risk)
        p_best = np.where(data["unfamiliar"].values, abstains, p_best)
    for at in np.unique(decided):
        lead = np.delete(risk, at, axis=0).min(axis=0, initial=risk.max() + 1) - risk[at]
        sure = np.minimum(p_best[at] - _SURE, np.sign(lead))
        for height, alpha in ((lead, 0.12), (sure, 0.2)):
            if height.max() > 0:
                style = {"levels": [0, 2 * height.max()], "color": styles[at].color, "alpha": alpha}
                panel.draw("contourf", *mesh, height, **style)
        if lead.min() < 0 < lead.max():
            panel.draw("contour", *mesh, lead, levels=[0], color="B2")


def _draw_cases(panel: Panel, fit: Fit, data: xr.Dataset, sides: list[_GridAxis]) -> Floats:
    """Draw some training cases, the rarest state on top, and return their (axis, case) values."""
    cases = fit.data.isel(obs=sample_rows(fit.data.sizes["obs"], _MAX_POINTS))
    values = np.array([cases[data.attrs[axis]].values for axis in "xy"], dtype=float)
    noise = np.random.default_rng(0).uniform(-1, 1, values.shape)
    for row, side in enumerate(sides):
        values[row] = side.scale.inverse(
            side.scale.transform(values[row]) + side.jitter * noise[row]
        )
    outcome, target = np.full(values.shape[1], -1), Target.of_fit(fit)
    if fit.target is not None:
        outcome = fit.training.outcome(cases, allow_unlabelled=True)
    for at in sorted(np.unique(outcome), key=lambda at: at == target.event):
        style, label = (target.style(at), target.text(at)) if at >= 0 else (Style("B2"), None)
        x, y = values[:, outcome == at]
        panel.points(x, y, style, size=20, alpha=0.8, width=0, label=label)
    return values[:, ~np.isnan(values).any(axis=0)]
