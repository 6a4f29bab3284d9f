"""How one feature's effect depends on another's value, in a flexible fit."""

from collections.abc import Hashable
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from ..core.labels import label_array
from ..families.flexible.family import Flexible
from ..families.flexible.fitted import FlexibleFit
from ..fit.columns import Column
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..kernels.intervals import CI_BOUND, Interval
from .drawing import Panel, figure, with_interval
from .inputs import find, require_fit
from .scorecards import _draw_shape, _points

_CHANCES = [0.05, 0.5, 0.95]
_MOST_LINES = 4


def plot_interaction(
    fit: Fit,
    first: Hashable | None = None,
    second: Hashable | None = None,
    *,
    state: Any = None,
    backend: str | None = None,
) -> PlotCollection:
    """Show what two features add to the log odds together, averaged over the other features.

    Lines that are not parallel are the interaction.

    Parameters
    ----------
    fit : Fit
        Of ``model="flexible"``, with interactions on.
    first, second : str, optional
        The feature along the axis, and the one that has a line for each of a few values: its
        commonest, or a low, a middle and a high one. By default, the pair that interacts most.
    state : optional
        Whose log odds; by default the rarest state's.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``contribution`` and ``contribution_ci`` over (point, line). The
        coordinates ``value`` and ``line`` hold the two features' values.
    """
    require_fit(fit)
    if not isinstance(fit, FlexibleFit) or not fit.has_interactions:
        raise ValueError(
            "This fit has no interactions, so plot_shapes shows all of it. Only model='flexible' "
            "has any, and only where the data call for them."
        )
    if first is None and second is None:
        first, second = _strongest_pair(fit)
    if first is None or second is None or first == second:
        raise ValueError(f"Got the features {first!r} and {second!r}; give two, or neither.")
    rarest = fit.training.state_counts().argmin()
    at = int(rarest if state is None else find(fit.states, [state], "state")[0])
    data = _joint_effect(fit, find(fit.training.features, [first, second], "features").tolist(), at)
    panel = partial(_draw, data=data, first=first, state=fit.states[at])
    return figure(data, {"interaction": panel}, backend, size=(760, 440), legend=str(second))


def _strongest_pair(fit: FlexibleFit) -> list[Hashable]:
    """The feature with the more values goes along the axis."""
    top, margins = fit.interactions().isel(pair=0), fit.training.margins()
    names = top["first"].item(), top["second"].item()
    return sorted(
        names, key=lambda x: (margins[x].kind == "label", -(len(margins[x].values) or 99))
    )


def _joint_effect(fit: FlexibleFit, columns: list[int], state: int) -> xr.Dataset:
    card, margins = cast(Flexible, fit.family), fit.training.margins()
    first, second = (card.columns[at] for at in columns)
    values, kinds = _points(margins[first.name], card, columns[0])
    lines, count = _lines(margins[second.name], second), len(kinds)
    table = {name: x.typed([x.typical] * count * len(lines)) for name, x in margins.items()}
    table |= {first.name: np.repeat(values, len(lines)), second.name: np.tile(lines, count)}
    interval = Interval.resolve()
    cases = xr.Dataset({name: ("obs", x) for name, x in table.items()})
    summary = fit.joint_effect(cases, columns, interval)[:, state].reshape(count, len(lines), 3)
    return xr.Dataset(
        {
            "contribution": (("point", "line"), summary[..., 0]),
            "contribution_ci": (("point", "line", "ci_bound"), summary[..., 1:]),
        },
        {
            "value": ("point", np.fromiter(values, object)),
            "kind": ("point", kinds),
            "line": lines,
            "ci_bound": CI_BOUND,
        },
        interval.attrs,
    )


def _lines(margin: Margin, column: Column) -> Any:
    """Choose the values at which the second feature is held."""
    if column.levels is not None or 0 < len(margin.values) <= _MOST_LINES:
        values = margin.values[:_MOST_LINES]
        values = values if margin.kind == "label" else sorted(values)
    else:
        values = margin.quantile(_CHANCES)
        values = np.unique(values if np.ptp(values) else margin.quantile([0, 0.5, 1])).tolist()
    return margin.typed(values + [np.nan] * (margin.missing >= _CHANCES[0]))


def _draw(panel: Panel, data: xr.Dataset, first: Hashable, state: Any) -> None:
    """The lines take the place that the states have in a feature's shape."""
    shape = data.rename(line="state").assign_coords(feature=str(first))
    shape = shape.assign_coords(state=label_array(map(_text, data["line"].values)))
    ci = data["contribution_ci"]
    _draw_shape(panel, shape, (float(ci.min()), float(ci.max())))
    odds = with_interval(f"log odds of {state}", data)
    if data["kind"].isin(["curve", "value"]).any():
        panel.describe(y=odds)
    else:
        panel.describe(x=odds)


def _text(value: Any) -> str:
    if pd.isna(value):
        return "(missing)"
    return (
        f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00.000000")
    )
