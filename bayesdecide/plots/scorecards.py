"""What a scorecard learned: a case's reasons, and each feature's shape."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.aliases import Floats
from ..core.errors import UnfamiliarWarning
from ..families.flexible.fitted import FlexibleFit
from ..families.scorecard.family import Scorecard
from ..fit.columns import Column, kind_of, quantities
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from ..fit.terms import Spikes
from .drawing import (
    Look,
    Panel,
    bounds,
    figure,
    grid_size,
    look,
    looks,
    round_numbers,
    with_interval,
    wrapped,
)
from .inputs import case_name, find, one_case, require_fit, require_result, require_top

_MOST_PANELS, _MOST_LEVELS, _STEPS = 12, 10, 80
_BEYOND = 40  # steps past a curve's ends within which a spike is still shown


def plot_reasons(
    reasons: xr.Dataset, *, state: Any = None, top: int = 12, backend: str | None = None
) -> PlotCollection:
    """Show the features that move one case's log odds the most, with their intervals.

    Parameters
    ----------
    reasons : Dataset
        One case of `Fit.explain`.
    state : optional
        Whose log odds; by default the case's likeliest state.
    top : int
        How many features.
    """
    require_result(reasons, ["contribution", "contribution_ci", "baseline"], "Fit.explain")
    require_top(top)
    case = one_case(reasons, ["feature", "state", "ci_bound"])
    if "state" not in case.dims:
        case = case.expand_dims("state")
    odds = (case["baseline"] + case["contribution"].sum("feature")).values
    case = case.isel(state=odds.argmax() if state is None else _state_at(case, state))
    case = case.isel(feature=np.argsort(-abs(case["contribution"].values), kind="stable")[:top])
    name, values = case["state"].item(), case["contribution"].values

    def draw(panel: Panel) -> None:
        for at, (word, rows) in enumerate({"for": values >= 0, "against": values < 0}.items()):
            if rows.any():
                ci = case["contribution_ci"].isel(feature=rows)
                panel.ranges(values[rows], ci, rows.nonzero()[0], look(at), label=f"{word} {name}")
        panel.guide(x=0)
        panel.rows([wrapped(feature) for feature in case["feature"].values])
        change = with_interval(f"change in the log odds of {name}", case)
        panel.describe(x=change, title=f"{case_name(case)} against the average", width=52)

    return figure(case, {"reasons": draw}, backend, size=(760, 130 + 34 * len(values)))


def plot_shapes(
    fit: Fit,
    features: Sequence[Hashable] | None = None,
    *,
    state: Any = None,
    backend: str | None = None,
) -> PlotCollection:
    """Show what each value of a feature adds to the log odds, against the average training case.

    Parameters
    ----------
    fit : Fit
        A scorecard: ``model="additive"`` or ``"logistic"``.
    features : sequence, optional
        By default the twelve whose contributions vary the most.
    state : optional
        Whose log odds; by default the rarer of two states, or all of more.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``contribution`` and ``contribution_ci`` over (feature, point, state), the
        feature's ``value`` at each point, and the point's ``kind``: ``"curve"``, ``"value"``,
        ``"level"``, ``"missing"``, or ``""`` where a feature has fewer points than others.
    """
    require_fit(fit)
    card = cast(Scorecard, fit.family)
    if "shapes" not in card.plots:
        raise ValueError("Shapes need features, and a fit with model='additive' or 'logistic'.")
    if features is None:
        chosen = strongest_features(fit)[:_MOST_PANELS]
    else:
        chosen = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    data = _shapes(fit, card, find(fit.training.features, chosen, "features"))
    if state is None and len(fit.states) == 2:
        state = fit.states[fit.training.state_counts().argmin()]
    data = data if state is None else data.isel(state=[_state_at(data, state)])
    span = float(data["contribution_ci"].min()), float(data["contribution_ci"].max())
    panels = {
        name: partial(_draw_shape, shape=data.isel(feature=at), span=span)
        for at, name in enumerate(chosen)
    }
    size = grid_size(len(panels), legend=state is None)
    return figure(data, panels, backend, size=size, legend=str(fit.target))


def strongest_features(fit: Fit) -> list[Hashable]:
    """Order a scorecard's features by how much their contributions vary over training cases."""
    table = {name: ("obs", x.spread(200)) for name, x in fit.training.margins().items()}
    parts = _explained(fit, xr.Dataset(table))["contribution"]
    spread = abs(parts).mean(("obs", "state")).values
    return parts["feature"].values[np.argsort(-spread, kind="stable")].tolist()


def _explained(fit: Fit, table: xr.Dataset) -> xr.Dataset:
    """Explain rows that are the plot's own choice, and so call for no warning."""
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        if isinstance(fit, FlexibleFit):
            return fit.main_effects(table)
        return fit.explain(table).drop_vars("baseline")


def _state_at(data: xr.Dataset, state: Any) -> int:
    return int(find(data["state"].values, [state], "state")[0])


def _shapes(fit: Fit, card: Scorecard, chosen: Any) -> xr.Dataset:
    margins = fit.training.margins()
    points = [_points(margins[card.columns[at].name], card, at) for at in chosen]
    length = max(len(kinds) for _, kinds in points)
    table = xr.Dataset(
        {name: ("obs", x.typed([x.typical] * length)) for name, x in margins.items()}
    )
    values = np.full((len(chosen), length), None)
    kinds = np.full(values.shape, "", dtype="U7")
    for row, (at, (own, own_kinds)) in enumerate(zip(chosen, points, strict=True)):
        name = card.columns[at].name
        table[name] = ("obs", np.resize(own, length))
        values[row, : len(own)], kinds[row, : len(own)] = list(own), own_kinds
    data = _explained(fit, table).isel(feature=chosen).rename(obs="point")
    dims = ("feature", "point")
    data = data.assign_coords(value=(dims, values), kind=(dims, kinds))
    return data.where(data["kind"] != "").transpose(*dims, ...)


def _points(margin: Margin, card: Scorecard, at: int) -> tuple[Any, list[str]]:
    """Return the values at which to read a feature's shape, in its own type, and their kinds."""
    column, parts = card.columns[at], dict[str, Any]()
    if column.levels is not None:
        parts["level"] = margin.values[:_MOST_LEVELS]
    elif 0 < len(few := sorted(set(margin.values) - set(column.wild))) <= 15:
        parts["value"] = few
    else:
        parts["curve"] = _curve(margin.quantile(np.linspace(0, 1, 2001)), column)
        low, high = _extended(parts["curve"])[[0, -1]]
        own = [term.shape for term in card.terms if term.column == at]
        spikes = [x for shape in own if isinstance(shape, Spikes) for x in shape.values]
        parts["value"] = sorted(x for x in spikes if low <= x <= high)
    parts["missing"] = [np.nan] * (margin.missing > 0)
    values = margin.typed([value for part in parts.values() for value in part])
    return values, [kind for kind in parts for _ in parts[kind]]


def _curve(numbers: Floats, column: Column) -> Floats:
    """Spread points evenly over a column's values or, if it is skewed, over its cases."""
    if column.extent:
        numbers = numbers[(numbers >= column.extent.low) & (numbers <= column.extent.high)]
    # Irrational steps keep the curve off the round values that have an effect of their own.
    steps = np.linspace(np.pi / 1e4, 1 - np.sqrt(7) / 1e4, _STEPS)
    distinct, counts = np.unique(numbers, return_counts=True)
    # A very common value, such as 0, is one point and leaves the axis to the others.
    shares = np.cumsum(counts := np.minimum(counts, len(numbers) / 50)) - counts / 2
    shares = (shares - shares[0]) / np.ptp(shares)
    low, lower, upper, high = np.interp([0.005, 0.25, 0.75, 0.995], shares, distinct)
    low, high = min(low, np.quantile(numbers, 0.005)), max(high, np.quantile(numbers, 0.995))
    if upper - lower > (high - low) / 8:
        return low + (high - low) * steps
    first, last = np.interp([low, high], distinct, shares)
    return np.interp(first + (last - first) * steps, shares, distinct)


def _extended(curve: Floats) -> Floats:
    before, after = np.diff(curve)[[0, -1]] * _BEYOND
    return np.r_[curve[0] - before, curve, curve[-1] + after]


def _draw_shape(panel: Panel, shape: xr.Dataset, span: tuple[float, float]) -> None:
    shape = shape.isel(point=shape["kind"].values != "")
    states = looks(shape["state"].values)
    several = len(states) > 1
    odds = "log odds" if several else f"log odds of {next(iter(states))}"
    upright = bool(shape["kind"].isin(["curve", "value"]).any())
    places = _places(panel, shape) if upright else np.arange(shape.sizes["point"])
    for at, (state, style) in enumerate(states.items()):
        own, label = shape.isel(state=at), state if several else None
        if upright:
            _draw_quantity(panel, own, places, style, label)
        else:
            rows = places + 0.7 * ((at + 0.5) / len(states) - 0.5)
            panel.ranges(own["contribution"], own["contribution_ci"], rows, style, size=25)
            panel.line([], [], style, label=label)
    margin = 0.06 * (span[1] - span[0]) or 1
    panel.limits("y" if upright else "x", span[0] - margin, span[1] + margin)
    if upright:
        panel.guide(y=0)
        label = "value, spaced by cases" if _is_uneven(shape) else "value"
        panel.describe(x=label, y=odds, title=shape["feature"].item(), width=24)
    else:
        panel.guide(x=0)
        names = np.where(shape["kind"] == "missing", "(missing)", shape["value"])
        panel.rows([wrapped(name, 15, 1 + (len(names) < 6)) for name in names], size=9)
        panel.describe(x=odds, title=shape["feature"].item(), width=24)


def _places(panel: Panel, shape: xr.Dataset) -> Any:
    """Place a quantity's values along the axis, and its gap beyond them."""
    known = shape["kind"].values != "missing"
    values = np.array(shape["value"].values[known].tolist())
    places = quantities(column := xr.DataArray(values), kind_of(column))
    curve, uneven = places[shape["kind"].values[known] == "curve"], _is_uneven(shape)
    if uneven:
        places = np.interp(
            places, _extended(curve), [-_BEYOND, *range(_STEPS), _STEPS - 1 + _BEYOND]
        )
    if values.dtype.kind == "M":
        ends = [places.argmin(), abs(places - places.mean()).argmin(), places.argmax()]
        panel.ticks("x", places[ends], np.datetime_as_string(values[ends], "D"), size=9)
    elif uneven:
        ticks = np.unique([_roundest(*part[[0, -1]]) for part in np.array_split(curve, 10)[::3]])
        at = np.interp(ticks, curve, np.arange(len(curve)))
        panel.ticks("x", at, [f"{tick:.7g}" for tick in ticks], size=9)
    else:
        ticks = round_numbers(places.min(), places.max(), 3 if abs(places).max() >= 1e4 else 4)
        panel.ticks("x", ticks, [f"{tick:.7g}" for tick in ticks], size=10)
    if known.all():
        return places
    beyond = places.max() + 0.15 * np.ptp(places)
    top = bounds(shape["contribution_ci"])[1].isel(point=-1).max().item()
    panel.text(beyond, top, "missing", size=9, vertical_align="bottom")
    panel.limits("x", places.min() - 0.05 * np.ptp(places), beyond + 0.15 * np.ptp(places))
    return np.append(places, beyond)


def _is_uneven(shape: xr.Dataset) -> bool:
    """Tell whether a curve's points follow the cases, so that the axis is to follow them too."""
    steps = np.diff(shape["value"].values[shape["kind"].values == "curve"])
    return len(steps) > 0 and bool(steps.max() > 2 * steps.min())


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits between two others, or a hair below them."""
    low -= (high - low) / 50
    texts = (f"{(low + high) / 2:.{digits}g}" for digits in range(1, 18))
    return 0.0 if low <= 0 <= high else next(x for x in map(float, texts) if low <= x <= high)


def _draw_quantity(panel: Panel, own: xr.Dataset, x: Any, style: Look, label: Any) -> None:
    smooth = own["kind"].values == "curve"
    joined = smooth if smooth.any() else own["kind"].values == "value"
    line, apart = own.isel(point=joined), own.isel(point=~smooth)
    panel.curve(x[joined], line["contribution"], line["contribution_ci"], style, label=label)
    if not smooth.all():
        panel.segments((x[~smooth],) * 2, bounds(apart["contribution_ci"]), style, width=1)
        panel.points(x[~smooth], apart["contribution"], style, size=20)
