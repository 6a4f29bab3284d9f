"""How one feature's effect depends on another's value, in a flexible fit."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np
import xarray as xr

from ..families.flexible.family import Flexible
from ..families.flexible.fitted import FlexibleFit
from ..fit.columns import Column
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..kernels.intervals import CI_BOUND, Interval
from .columns import Points
from .drawing import Panel
from .figures import Plot, figure
from .inputs import find, require_fit
from .looks import Target, look
from .scales import roundest
from .shapes import Series, draw_shape, feature_points
from .wording import value_text, with_interval

_CHANCES = [0.05, 0.5, 0.95]
_MOST_LINES = 4


def plot_interaction(
    fit: Fit,
    first: Hashable | None = None,
    second: Hashable | None = None,
    *,
    state: Any = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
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
    target, margins = Target.of_fit(fit), fit.training.margins()
    at = target.position(state)
    columns = find(fit.training.features, [first, second], "features").tolist()
    along = feature_points(fit, margins, columns[0])
    data = _joint_effect(fit, columns, along, at)

    def draw(panel: Panel) -> None:
        # The first two colours stand for the states.
        lines = [
            Series(data.isel(line=k), look(k)._replace(color=f"C{k + 2}"), value_text(value))
            for k, value in enumerate(data["line"].values)
        ]
        ci = data["contribution_ci"]
        draw_shape(panel, along, lines, (float(ci.min()), float(ci.max())), narrow=False)
        odds = with_interval(f"effect on the log odds of {target.text(at)}", data)
        panel.describe(x=first, y=odds, title=f"{first} and {second} together")

    panels = {"interaction": draw}
    return figure(data, panels, plot_collection, backend, size=(820, 460), legend=str(second))


def _strongest_pair(fit: FlexibleFit) -> list[Hashable]:
    """The feature with the more values goes along the axis."""
    top, margins = fit.interactions().isel(pair=0), fit.training.margins()
    names = top["first"].item(), top["second"].item()
    return sorted(
        names, key=lambda x: (margins[x].kind == "label", -(len(margins[x].values) or 99))
    )


def _joint_effect(fit: FlexibleFit, columns: list[int], along: Points, state: int) -> xr.Dataset:
    card, margins = cast(Flexible, fit.family), fit.training.margins()
    first, second = (card.columns[at] for at in columns)
    values, kinds = along.values, along.kinds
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
        held = margin.quantile(_CHANCES)
        held = np.unique(held if np.ptp(held) else margin.quantile([0, 0.5, 1]))
        slack, (least, most) = np.diff(held).min() / 20, margin.quantile([0, 1])
        values = [roundest(max(x - slack, least), min(x + slack, most)) for x in held]
    return margin.typed(values + [np.nan] * (margin.missing >= _CHANCES[0]))
