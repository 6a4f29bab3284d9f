"""A scorecard's shape functions: each feature's effect on the log odds, over its histogram."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import UnfamiliarWarning
from ..families.flexible.fitted import FlexibleFit
from ..families.scorecard.family import Scorecard
from ..fit.columns import as_floats, kind_of
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..fit.terms import Spikes
from .drawing import Panel, bounds
from .feature_grids import FeatureGrid, points
from .figures import Plot, figure, small_panels
from .inputs import find, require_fit
from .scales import LINEAR, Scale
from .styles import GUIDE, Style, Target
from .wording import labelled, value_text, with_interval, wrapped

_MAX_PANELS, _MAX_SPIKES, _POINTS_PER_BAR = 12, 4, 4
_RARE = 0.01
_STRIP = 0.22  # the height of the bars of cases, against that of the effects


class EffectLine(NamedTuple):
    """One line of a shape function: ``contribution`` and its interval over the points."""

    effect: xr.Dataset
    nth_style: Style
    label: Hashable


def plot_shapes(
    fit: Fit,
    features: Sequence[Hashable] | None = None,
    *,
    state: Hashable = None,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show what each value of a feature adds to the log odds, against the average training case.

    Grey bars show where the training cases are. A skewed feature gets a logarithmic axis.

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
        chosen = strongest_features(fit)[:_MAX_PANELS]
    else:
        chosen = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    margins, target = fit.training.margins(), Target.of_fit(fit)
    columns = find(fit.training.features, chosen, "features").tolist()
    grids = [feature_points(fit, margins, at) for at in columns]
    several = state is None and len(fit.states) > 2
    shown = list(range(len(fit.states))) if several else [target.position(state)]
    data = _shapes(fit, margins, columns, grids).isel(state=shown)
    # Panels share a range, but the wide interval of a rare value stretches only its own.
    usual = data["contribution_ci"].where((data["kind"] == "curve") | (data["share"] >= _RARE))
    panel_layout = small_panels(len(chosen), legend=several or label is not None)
    odds = f"log odds of {f'each {fit.target}' if several else target.text(shown[0])}"
    title = with_interval(f"What each value adds to the {odds}", data)
    title = (
        f"{wrapped(title, 30 * panel_layout.get('columns', 2))}\nGrey bars are the training cases"
    )
    if plot_collection is None:
        odds = "log odds"

    def draw(panel: Panel, row: int) -> None:
        effect = data.isel(feature=row, point=slice(len(grids[row].kinds)))
        names = [labelled(label, target.states[at] if several else None) for at in shown]
        lines = [
            EffectLine(effect.isel(state=k), target.style(at), names[k])
            for k, at in enumerate(shown)
        ]
        ends = np.r_[usual.values.ravel(), effect["contribution_ci"].values.ravel()]
        narrow = bool(panel_layout) or plot_collection is not None
        draw_shape(panel, grids[row], lines, (np.nanmin(ends), np.nanmax(ends)), narrow=narrow)
        name = _axis_name(chosen[row], margins[chosen[row]], grids[row])
        is_first_column = row % panel_layout.get("columns", 1) == 0
        panel.describe(
            x=name,
            y=f"effect on the {odds}" if is_first_column else None,
            width=28 if panel_layout else 60,
        )

    panels = {name: partial(draw, row=row) for row, name in enumerate(chosen)}
    legend = str(fit.target) if several else ""
    return figure(
        data, panels, plot_collection, backend, legend=legend, title=title, **panel_layout
    )


def _axis_name(feature: Hashable, margin: Margin, grid: FeatureGrid) -> str:
    shown = grid.kinds.count("level")
    if 0 < shown < len(margin.values):
        return f"{feature} ({shown} of {len(margin.values):,} levels)"
    return f"{feature} in days" if margin.kind == "duration" else str(feature)


def strongest_features(fit: Fit) -> list[Hashable]:
    """Order a scorecard's features by how much their contributions vary over training cases."""
    table = {name: ("obs", x.spread(200)) for name, x in fit.training.margins().items()}
    parts = _explained(fit, xr.Dataset(table))["contribution"]
    spread = abs(parts).mean(("obs", "state")).values
    return parts["feature"].values[np.argsort(-spread, kind="stable")].tolist()


def feature_points(fit: Fit, margins: dict[Hashable, Margin], at: int) -> FeatureGrid:
    """Return the points at which to read the shape of a scorecard's feature."""
    family = cast(Scorecard, fit.family)
    shapes = [term.shape for term in family.terms if term.column == at]
    spikes = [x for shape in shapes if isinstance(shape, Spikes) for x in shape.values]
    return points(margins[family.columns[at].name], family.columns[at], spikes)


def _explained(fit: Fit, table: xr.Dataset) -> xr.Dataset:
    """Explain rows that are the plot's own choice, and so call for no warning."""
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        if isinstance(fit, FlexibleFit):
            return fit.main_effects(table)
        return fit.explain(table)[["contribution", "contribution_ci"]]


def _shapes(
    fit: Fit, margins: dict[Hashable, Margin], columns: list[int], grids: list[FeatureGrid]
) -> xr.Dataset:
    length = max(len(grid.kinds) for grid in grids)
    table = xr.Dataset(
        {name: ("obs", x.typed([x.typical] * length)) for name, x in margins.items()}
    )
    values = np.full((len(columns), length), None)
    kinds, shares = np.full(values.shape, "", dtype="U7"), np.full(values.shape, np.nan)
    for row, (at, grid) in enumerate(zip(columns, grids, strict=True)):
        table[fit.training.features[at]] = ("obs", np.resize(grid.values, length))
        used = row, slice(len(grid.kinds))
        values[used], kinds[used], shares[used] = list(grid.values), grid.kinds, grid.shares
    data = _explained(fit, table).isel(feature=columns).rename(obs="point")
    dims = ("feature", "point")
    data = data.assign_coords(value=(dims, values), kind=(dims, kinds), share=(dims, shares))
    return data.where(data["kind"] != "").transpose(*dims, ...)


def draw_shape(
    panel: Panel,
    grid: FeatureGrid,
    lines: list[EffectLine],
    span: tuple[float, float],
    *,
    narrow: bool,
) -> None:
    """Draw effects, which lie within `span`, over the bars of the cases."""
    kinds = np.array(grid.kinds)
    is_number = np.isin(kinds, ["curve", "value"]).any()
    x, scale = (_number_axis if is_number else _level_axis)(panel, grid, narrow)
    height = span[1] - span[0] or 1
    base, top = span[0] - (_STRIP + 0.04) * height, span[1] + 0.08 * height
    if not panel.colors:  # the first fit's cases stand for those of any drawn over it
        _draw_cases(panel, scale, x, grid, base, _STRIP * height)
    smooth, ordered = kinds == "curve", kinds == "value"
    coordinates = scale.transform(x)
    room = 0.1 * np.ptp(coordinates) if smooth.any() else 0.5 * min(np.diff(coordinates), default=1)
    for at, (effect, wanted, label) in enumerate(lines):
        style, y, ci = panel.series(wanted), effect["contribution"], effect["contribution_ci"]
        marked = _marked(kinds, coordinates, y.values, _MAX_SPIKES // len(lines))
        # A spike keeps its place on the curve: moved aside, it could cross a step.
        shifts = room * ((at + 0.5) / len(lines) - 0.5) * ~(ordered & smooth.any())
        apart = scale.inverse((coordinates + shifts)[marked])
        if smooth.any():
            panel.curve(x[smooth], y[smooth], ci[smooth], style, label=label)
        elif ordered.sum() > 2:
            panel.line(apart[ordered], y[ordered], style, width=1)
        if len(apart):
            panel.segments((apart, apart), bounds(ci[marked]), style, width=1.5)
            panel.points(apart, y[marked], style, size=28, label=label)
    if is_number and kinds[-1] == "missing":
        highest = max(float(line.effect["contribution_ci"][-1].max()) for line in lines)
        panel.text(x[-1], highest, "missing", size=9, vertical_align="bottom")
    panel.limits("y", base, top)
    ticks = LINEAR.ticks(span, most=6)
    panel.ticks("y", ticks, LINEAR.texts(ticks))
    panel.guide(y=0)


def _marked(kinds: NDArray[np.str_], x: Floats, y: Floats, most: int) -> NDArray[np.bool_]:
    """Choose the points to mark: all that are on no curve, but only the few spikes farthest off."""
    smooth, marked = kinds == "curve", kinds != "curve"
    if smooth.any():
        spikes = np.flatnonzero(kinds == "value")
        distance = abs(y[spikes] - np.interp(x[spikes], x[smooth], y[smooth]))
        marked[spikes[np.argsort(-distance)[most:]]] = False
    return marked


def _level_axis(panel: Panel, grid: FeatureGrid, narrow: bool) -> tuple[Floats, Scale]:
    lines = 3 if len(grid.kinds) < 5 else 2 if len(grid.kinds) < 8 else 1
    names = [wrapped(value_text(value), 14 if lines > 1 else 22, lines) for value in grid.values]
    longest = max(len(line) for name in names for line in name.split("\n"))
    crowded = (longest + 1) * len(names) > (34 if narrow else 80)
    panel.names(
        "x", names, size=9 if crowded else 10, **(panel.backend.slanted() if crowded else {})
    )
    panel.limits("x", -0.6, len(names) - 0.4)
    return np.arange(len(names), dtype=float), LINEAR


def _number_axis(panel: Panel, grid: FeatureGrid, narrow: bool) -> tuple[Floats, Scale]:
    """Tick a numeric axis. Return its values, and one beyond them if any are missing."""
    scale, values = panel.scale("x", grid.scale), grid.values[np.array(grid.kinds) != "missing"]
    column = xr.DataArray(values)
    x = as_floats(column, kind_of(column))
    low, high, has_missing = x.min(), x.max(), len(x) < len(grid.kinds)
    if values.dtype.kind == "M":
        ends = [x.argmin(), abs(x - x.mean()).argmin(), x.argmax()]
        panel.ticks("x", x[ends], np.datetime_as_string(values[ends], "D"), size=9)
    else:
        characters = 24 if has_missing else 30
        if not narrow:
            characters = 60
        ticks = x if len(x) == 2 else scale.ticks(x, characters, 9 if "curve" in grid.kinds else 15)
        panel.ticks("x", ticks, scale.texts(ticks))
    margin = 0.04 if "curve" in grid.kinds else 0.6 / max(len(x) - 1, 1)
    beyond = 1 + max(0.16, 1.6 * margin)
    start, missing, stop = scale.between(low, high, [-margin, beyond, beyond + max(0.13, margin)])
    panel.limits("x", start, stop if has_missing else scale.between(low, high, 1 + margin).item())
    return np.r_[x, missing] if has_missing else x, scale


def _draw_cases(
    panel: Panel, scale: Scale, x: Floats, grid: FeatureGrid, base: float, height: float
) -> None:
    """Draw the histogram of the training cases, up to `height` above `base`."""
    coordinates, shares, kinds = scale.transform(x), np.array(grid.shares), np.array(grid.kinds)
    smooth = kinds == "curve"
    if smooth.any():
        missing = kinds == "missing"
        coordinates = np.r_[
            coordinates[smooth].reshape(-1, _POINTS_PER_BAR).mean(axis=1), coordinates[missing]
        ]
        shares = np.r_[shares[smooth].reshape(-1, _POINTS_PER_BAR).sum(axis=1), shares[missing]]
    width = max(np.diff(coordinates).min(), np.ptp(coordinates) / 40) if len(coordinates) > 1 else 1
    half = width * (0.45 if smooth.any() else 0.35)
    sides = scale.inverse(coordinates - half), scale.inverse(coordinates + half)
    panel.bars(sides, base, base + height * shares / shares.max(), GUIDE, alpha=0.4)
