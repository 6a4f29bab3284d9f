"""What a scorecard learned of each feature, and where the training cases are."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import UnfamiliarWarning
from ..families.flexible.fitted import FlexibleFit
from ..families.scorecard.family import Scorecard
from ..fit.columns import kind_of, quantities
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..fit.terms import Spikes
from .columns import Points, points
from .drawing import Panel, bounds
from .figures import Plot, figure, small_panels
from .inputs import find, require_fit
from .looks import GUIDE, Look, Target
from .scales import LINEAR, Scale
from .wording import labelled, value_text, with_interval, wrapped

_MOST_PANELS, _POINTS_A_BAR = 12, 4
_RARE = 0.01
_STRIP = 0.22  # the height of the bars of cases, against that of the effects


class Series(NamedTuple):
    """One line of a shape: ``contribution`` and its interval over the points."""

    effect: xr.Dataset
    look: Look
    label: Any


def plot_shapes(
    fit: Fit,
    features: Sequence[Hashable] | None = None,
    *,
    state: Any = None,
    label: Any = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show what each value of a feature adds to the log odds, against the average training case.

    Grey bars show where the training cases are. A skewed number gets a logarithmic axis.

    Parameters
    ----------
    fit : Fit
        Of ``model="flexible"``, ``"additive"`` or ``"logistic"``. It needs no training rows.
    features : sequence, optional
        By default the twelve whose contributions vary the most.
    state : optional
        Whose log odds; by default the rarer of two states, or all of more.
    label : optional
        The fit's name in the legend.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``contribution`` and ``contribution_ci`` over (feature, point, state).
        Each point has the feature's ``value``, the ``share`` of the cases nearest to it, and a
        ``kind``: ``"curve"``, ``"value"``, ``"level"``, ``"missing"``, or ``""`` where a feature
        has fewer points than others.
    """
    require_fit(fit)
    if "shapes" not in fit.family.plots:
        raise ValueError(
            "Shapes need features, and a fit with model='flexible', 'additive' or 'logistic'."
        )
    if features is None:
        chosen = strongest_features(fit)[:_MOST_PANELS]
    else:
        chosen = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    margins, target = fit.training.margins(), Target.of_fit(fit)
    columns = find(fit.training.features, chosen, "features").tolist()
    each = [feature_points(fit, margins, at) for at in columns]
    several = state is None and len(fit.states) > 2
    shown = list(range(len(fit.states))) if several else [target.position(state)]
    data = _shapes(fit, margins, columns, each).isel(state=shown)
    # Panels share a range, but the wide interval of a rare value stretches only its own.
    usual = data["contribution_ci"].where((data["kind"] == "curve") | (data["share"] >= _RARE))
    grid = small_panels(len(chosen), legend=several or label is not None)
    odds = f"log odds of {f'each {fit.target}' if several else target.text(shown[0])}"
    title = with_interval(f"What each value adds to the {odds}", data)
    title = f"{wrapped(title, 30 * grid.get('columns', 2))}\nGrey bars are the training cases"
    if plot_collection is None:
        odds = "log odds"

    def draw(panel: Panel, row: int) -> None:
        own = data.isel(feature=row, point=slice(len(each[row].kinds)))
        names = [labelled(label, target.states[at] if several else None) for at in shown]
        lines = [Series(own.isel(state=k), target.look(at), names[k]) for k, at in enumerate(shown)]
        ends = np.r_[usual.values.ravel(), own["contribution_ci"].values.ravel()]
        narrow = bool(grid) or plot_collection is not None
        draw_shape(panel, each[row], lines, (np.nanmin(ends), np.nanmax(ends)), narrow=narrow)
        name = _axis_name(chosen[row], margins[chosen[row]], each[row])
        leads = row % grid.get("columns", 1) == 0
        panel.describe(
            x=name, y=f"effect on the {odds}" if leads else None, width=28 if grid else 60
        )

    panels = {name: partial(draw, row=row) for row, name in enumerate(chosen)}
    legend = str(fit.target) if several else ""
    return figure(data, panels, plot_collection, backend, legend=legend, title=title, **grid)


def _axis_name(feature: Hashable, margin: Margin, own: Points) -> str:
    if 0 < (shown := own.kinds.count("level")) < len(margin.values):
        return f"{feature} ({shown} of {len(margin.values):,} levels)"
    return f"{feature}{' in days' * (margin.kind == 'duration')}"


def strongest_features(fit: Fit) -> list[Hashable]:
    """Order a scorecard's features by how much their contributions vary over training cases."""
    table = {name: ("obs", x.spread(200)) for name, x in fit.training.margins().items()}
    parts = _explained(fit, xr.Dataset(table))["contribution"]
    spread = abs(parts).mean(("obs", "state")).values
    return parts["feature"].values[np.argsort(-spread, kind="stable")].tolist()


def feature_points(fit: Fit, margins: dict[Hashable, Margin], at: int) -> Points:
    """Return the points at which to read the shape of a scorecard's feature."""
    card = cast(Scorecard, fit.family)
    shapes = [term.shape for term in card.terms if term.column == at]
    spikes = [x for shape in shapes if isinstance(shape, Spikes) for x in shape.values]
    return points(margins[card.columns[at].name], card.columns[at], spikes)


def _explained(fit: Fit, table: xr.Dataset) -> xr.Dataset:
    """Explain rows that are the plot's own choice, and so call for no warning."""
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        if isinstance(fit, FlexibleFit):
            return fit.main_effects(table)
        return fit.explain(table)[["contribution", "contribution_ci"]]


def _shapes(
    fit: Fit, margins: dict[Hashable, Margin], columns: list[int], each: list[Points]
) -> xr.Dataset:
    length = max(len(own.kinds) for own in each)
    table = xr.Dataset(
        {name: ("obs", x.typed([x.typical] * length)) for name, x in margins.items()}
    )
    values = np.full((len(columns), length), None)
    kinds, shares = np.full(values.shape, "", dtype="U7"), np.full(values.shape, np.nan)
    for row, (at, own) in enumerate(zip(columns, each, strict=True)):
        table[fit.training.features[at]] = ("obs", np.resize(own.values, length))
        used = row, slice(len(own.kinds))
        values[used], kinds[used], shares[used] = list(own.values), own.kinds, own.shares
    data = _explained(fit, table).isel(feature=columns).rename(obs="point")
    dims = ("feature", "point")
    data = data.assign_coords(value=(dims, values), kind=(dims, kinds), share=(dims, shares))
    return data.where(data["kind"] != "").transpose(*dims, ...)


def draw_shape(
    panel: Panel, own: Points, lines: list[Series], span: tuple[float, float], *, narrow: bool
) -> None:
    """Draw effects, which lie within `span`, over the bars of the cases."""
    kinds = np.array(own.kinds)
    is_number = np.isin(kinds, ["curve", "value"]).any()
    x, scale = (_number_axis if is_number else _level_axis)(panel, own, narrow)
    height = span[1] - span[0] or 1
    base, top = span[0] - (_STRIP + 0.04) * height, span[1] + 0.08 * height
    if not panel.colors:  # the first fit's cases stand for those of any drawn over it
        _draw_cases(panel, scale, x, own, base, _STRIP * height)
    smooth, ordered = kinds == "curve", kinds == "value"
    places = scale.place(x)
    room = 0.1 * np.ptp(places) if smooth.any() else 0.5 * min(np.diff(places), default=1)
    for at, (effect, wanted, label) in enumerate(lines):
        style, y, ci = panel.series(wanted), effect["contribution"], effect["contribution_ci"]
        apart = scale.value(places[~smooth] + room * ((at + 0.5) / len(lines) - 0.5))
        if smooth.any():
            panel.curve(x[smooth], y[smooth], ci[smooth], style, label=label)
        elif ordered.sum() > 2:
            panel.line(apart[ordered], y[ordered], style, width=1)
        if len(apart):
            panel.segments((apart, apart), bounds(ci[~smooth]), style, width=1.5)
            panel.points(apart, y[~smooth], style, size=28, label=label)
    if is_number and kinds[-1] == "missing":
        highest = max(float(line.effect["contribution_ci"][-1].max()) for line in lines)
        panel.text(x[-1], highest, "missing", size=9, vertical_align="bottom")
    panel.limits("y", base, top)
    ticks = LINEAR.ticks(span, most=6)
    panel.ticks("y", ticks, LINEAR.texts(ticks))
    panel.guide(y=0)


def _level_axis(panel: Panel, own: Points, narrow: bool) -> tuple[Floats, Scale]:
    lines = 3 if len(own.kinds) < 5 else 2 if len(own.kinds) < 8 else 1
    names = [wrapped(value_text(value), 14 if lines > 1 else 22, lines) for value in own.values]
    longest = max(len(line) for name in names for line in name.split("\n"))
    crowded = (longest + 1) * len(names) > (34 if narrow else 80)
    panel.names("x", names, size=10 - crowded, **(panel.backend.slanted() if crowded else {}))
    panel.limits("x", -0.6, len(names) - 0.4)
    return np.arange(len(names), dtype=float), LINEAR


def _number_axis(panel: Panel, own: Points, narrow: bool) -> tuple[Floats, Scale]:
    """Tick a number's axis. Return its values, with one beyond them that stands for missing."""
    scale, values = panel.scale("x", own.scale), own.values[np.array(own.kinds) != "missing"]
    x = quantities(column := xr.DataArray(values), kind_of(column))
    low, high, gap = x.min(), x.max(), len(x) < len(own.kinds)
    if values.dtype.kind == "M":
        ends = [x.argmin(), abs(x - x.mean()).argmin(), x.argmax()]
        panel.ticks("x", x[ends], np.datetime_as_string(values[ends], "D"), size=9)
    else:
        ticks = (
            x
            if len(x) == 2
            else scale.ticks(
                x, 60 if not narrow else 24 if gap else 30, 9 if "curve" in own.kinds else 15
            )
        )
        panel.ticks("x", ticks, scale.texts(ticks))
    margin = 0.04 if "curve" in own.kinds else 0.6 / max(len(x) - 1, 1)
    beyond = 1 + max(0.16, 1.6 * margin)
    start, missing, stop = scale.between(low, high, [-margin, beyond, beyond + max(0.13, margin)])
    panel.limits("x", start, stop if gap else scale.between(low, high, 1 + margin).item())
    return np.r_[x, [missing] * gap], scale


def _draw_cases(
    panel: Panel, scale: Scale, x: Floats, own: Points, base: float, height: float
) -> None:
    places, shares, kinds = scale.place(x), np.array(own.shares), np.array(own.kinds)
    if (smooth := kinds == "curve").any():
        gap = kinds == "missing"
        places = np.r_[places[smooth].reshape(-1, _POINTS_A_BAR).mean(axis=1), places[gap]]
        shares = np.r_[shares[smooth].reshape(-1, _POINTS_A_BAR).sum(axis=1), shares[gap]]
    width = max(np.diff(places).min(), np.ptp(places) / 40) if len(places) > 1 else 1
    half = width * (0.45 if smooth.any() else 0.35)
    sides = scale.value(places - half), scale.value(places + half)
    panel.bars(sides, base, base + height * shares / shares.max(), GUIDE, alpha=0.4)
