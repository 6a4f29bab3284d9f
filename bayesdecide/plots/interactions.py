"""How one feature's effect depends on another's value, in a flexible fit."""

from collections.abc import Hashable
from typing import cast

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..families.flexible.family import Flexible
from ..families.flexible.fitted import FlexibleFit
from ..fit.columns import Column
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..kernels.intervals import CI_BOUND, Interval
from .drawing import Panel
from .feature_grids import FeatureGrid
from .figures import Plot, figure
from .inputs import find, require_fit
from .scales import roundest
from .shapes import EffectLine, draw_shape, feature_points
from .styles import Target, nth_style
from .wording import value_text, with_interval

_QUANTILES = [0.05, 0.5, 0.95]
_MAX_LINES = 4


def plot_interaction(
    fit: Fit,
    first: Hashable | None = None,
    second: Hashable | None = None,
    *,
    state: Hashable = None,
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
            EffectLine(
                data.isel(line=k), nth_style(k)._replace(color=f"C{k + 2}"), value_text(value)
            )
            for k, value in enumerate(data["line"].values)
        ]
        ci = data["contribution_ci"]
        draw_shape(panel, along, lines, (float(ci.min()), float(ci.max())), narrow=False)
        odds = with_interval(f"effect on the log odds of {target.text(at)}", data)
        panel.describe(x=first, y=odds, title=f"{first} and {second} together")

    panels = {"interaction": draw}
    return figure(data, panels, plot_collection, backend, size=(820, 460), legend=str(second))


def _strongest_pair(fit: FlexibleFit) -> list[Hashable]:
    """Return the pair that interacts most, with the feature that has more values first."""
    top, margins = fit.interactions().isel(pair=0), fit.training.margins()
    names = top["first"].item(), top["second"].item()

    def order(name: Hashable) -> tuple[bool, int]:
        distinct = len(margins[name].values) or 99  # a continuous column lists no values
        return margins[name].kind == "label", -distinct

    return sorted(names, key=order)


def _joint_effect(
    fit: FlexibleFit, columns: list[int], along: FeatureGrid, state: int
) -> xr.Dataset:
    family, margins = cast(Flexible, fit.family), fit.training.margins()
    first, second = (family.columns[at] for at in columns)
    values, kinds = along.values, along.kinds
    lines, count = _line_values(margins[second.name], second), len(kinds)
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


def _line_values(margin: Margin, column: Column) -> NDArray[np.generic]:
    """Choose the values at which the second feature is held."""
    if column.levels is not None or 0 < len(margin.values) <= _MAX_LINES:
        values = margin.values[:_MAX_LINES]
        values = values if margin.kind == "label" else sorted(values)
    else:
        held = margin.quantile(_QUANTILES)
        held = np.unique(held if np.ptp(held) else margin.quantile([0, 0.5, 1]))
        slack, (least, most) = np.diff(held).min() / 20, margin.quantile([0, 1])
        values = [roundest(max(x - slack, least), min(x + slack, most)) for x in held]
    if margin.missing >= _QUANTILES[0]:
        values = [*values, np.nan]
    return margin.typed(values)
