"""The few marks from which every plot is drawn, on arviz-plots' backend primitives."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain, count
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from ..core.errors import listing
from .backends import Backend
from .scales import LINEAR, Scale
from .styles import GUIDE, MAIN, Style, nth_style
from .wording import wrapped

type Pair = Sequence[ArrayLike]  # the starts and the stops


@dataclass
class Axis:
    """What a panel remembers of an axis, so that a second plot on it agrees with the first."""

    scale: Scale | None = None
    drawn: Floats = field(
        default_factory=lambda: np.full(2, np.nan)
    )  # lowest and highest coordinate
    limits: Floats | None = None
    names: list[str] | None = None  # of a categorical axis, at 0, 1, ...
    is_ticked: bool = False

    def transform(self, values: ArrayLike) -> Floats:
        """Return the coordinates of values, and widen the range that is `drawn` to hold them."""
        coordinates = (self.scale or LINEAR).transform(values)
        self.drawn = _span(np.r_[self.drawn, coordinates.ravel()])
        return coordinates


@dataclass(repr=False)
class Panel:
    """One plot of a figure. It takes values in the data's units, and escapes all its text."""

    target: Any
    backend: Backend
    marks: dict[str, object] = field(default_factory=dict)  # the legend, which panels may share
    axes: dict[str, Axis] = field(default_factory=lambda: {"x": Axis(), "y": Axis()})
    colors: set[str] = field(default_factory=set)

    def draw(
        self,
        primitive: str,
        *values: object,
        label: Hashable = None,
        hover: Any = None,
        **options: object,
    ) -> None:
        """Call a primitive of arviz-plots. A `label` enters the legend once."""
        name = None if label is None else self.backend.escape(wrapped(label, 34, 3))
        name = None if name in self.marks else name
        if primitive in ("line", "scatter", "fill_between_y"):
            hover = hover and [self.backend.escape(text) for text in hover]
            options |= self.backend.mark_options(name, hover)
        module = import_module(f"arviz_plots.backend.{self.backend.name}")
        mark = getattr(module, primitive)(*values, target=self.target, **options)
        if name is not None:
            self.marks[name] = mark

    def scale(self, axis: str, scale: Scale) -> Scale:
        """Give an axis a scale, unless something is drawn on it already. Return the one it has."""
        state = self.axes[axis]
        state.scale = state.scale or (scale if np.isnan(state.drawn).all() else LINEAR)
        return state.scale

    def series(self, wanted: Style = MAIN) -> Style:
        """Return the style for a new series: `wanted`, or another if its colour is taken."""
        # The first two colours are reserved for the states.
        free = next(
            x for x in chain([wanted], map(nth_style, count(2))) if x.color not in self.colors
        )
        style = free if self.colors else free._replace(linestyle="C0")
        self.colors.add(free.color)
        return style

    def line(self, x: ArrayLike, y: ArrayLike, style: Style = MAIN, **options: Any) -> None:
        defaults = {"color": style.color, "linestyle": style.linestyle, "width": 2}
        self.draw("line", *self.coordinates(x, y), **defaults | options)

    def points(self, x: ArrayLike, y: ArrayLike, style: Style = MAIN, **options: Any) -> None:
        defaults = {"color": style.color, "marker": style.marker, "size": 45}
        self.draw("scatter", *self.coordinates(x, y), **defaults | options)

    def band(
        self, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, style: Style = MAIN, **options: Any
    ) -> None:
        x, lower, upper = np.broadcast_arrays(
            *self.coordinates(x, lower), self.axes["y"].transform(upper)
        )
        known = ~np.isnan(x + lower + upper)
        defaults = {"color": style.color, "alpha": 0.2}
        self.draw("fill_between_y", x[known], lower[known], upper[known], **defaults | options)

    def bars(
        self, x: Pair, base: float, tops: ArrayLike, style: Style = MAIN, **options: Any
    ) -> None:
        """Draw upright bars as one mark."""
        heights = np.column_stack(np.broadcast_arrays(base, tops, tops, base)).ravel()
        self.band(np.repeat(np.column_stack(x), 2), base, heights, style, **options)

    def bar(self, length: float, row: float, style: Style = MAIN, **options: Any) -> None:
        """Draw a bar from 0 along a row."""
        self.band([0, length], row - 0.32, row + 0.32, style, **{"alpha": 0.75} | options)

    def segments(self, x: Pair, y: Pair, style: Style = MAIN, **options: Any) -> None:
        """Draw many solid segments as one mark."""
        # A NaN after each segment breaks the line there.
        ends = np.broadcast_arrays(*(LINEAR.transform(end) for end in (*x, *y, np.nan)))
        xs, ys = (np.stack([*pair, ends[4]], axis=1).ravel() for pair in (ends[:2], ends[2:4]))
        self.line(xs, ys, style._replace(linestyle="C0"), **options)

    def curve(
        self, x: ArrayLike, y: ArrayLike, ci: xr.DataArray, style: Style = MAIN, **options: Any
    ) -> None:
        """Draw a line within its interval."""
        self.band(x, *bounds(ci), style)
        (self.line if np.size(x) > 1 else self.points)(x, y, style, **options)

    def ranges(
        self, x: ArrayLike, ci: xr.DataArray, row: ArrayLike, style: Style = MAIN, **options: Any
    ) -> None:
        """Draw estimates on their rows, each with its interval across."""
        self.segments(bounds(ci), (row, row), style)
        self.points(x, row, style, **options)

    def guide(self, *, x: float | None = None, y: float | None = None) -> None:
        """Draw a reference line across the panel. Plotly needs other marks to come first."""
        primitive, axis, value = ("hline", "y", y) if x is None else ("vline", "x", x)
        assert value is not None
        place = self.axes[axis].transform(value).item()
        self.draw(primitive, place, color=GUIDE.color, linestyle=GUIDE.linestyle, width=1)

    def text(self, x: ArrayLike, y: ArrayLike, text: str, **options: Any) -> None:
        x, y = (place.item() for place in self.coordinates(x, y))
        self.draw("text", x, y, self.backend.escape(text), **{"size": 11} | options)

    def coordinates(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        return self.axes["x"].transform(x), self.axes["y"].transform(y)

    def describe(
        self,
        *,
        x: Hashable = None,
        y: Hashable = None,
        title: Hashable = None,
        note: str | None = None,
        width: int = 60,
    ) -> None:
        """Label the axes and the panel. The title wraps at `width` characters.

        A `note` goes under the label of x.
        """
        for axis, text, letters in (("x", x, width + 8), ("y", y, min(width, 42))):
            if text is not None:
                text = wrapped((self.axes[axis].scale or LINEAR).annotate(text), letters, 3)
                if note and axis == "x":
                    text += f"\n\n{wrapped(note, letters, 3)}"
                self.draw(f"{axis}label", self.backend.escape(text), size=11)
        if title is not None:
            self.draw("title", self.backend.escape(wrapped(title, width)), size=13)

    def limits(self, axis: str, lower: float, upper: float) -> None:
        """Show this range, and any that was asked for before."""
        state = self.axes[axis]
        coordinates = (state.scale or LINEAR).transform([lower, upper])
        state.limits = (
            coordinates if state.limits is None else _span(np.r_[state.limits, coordinates])
        )
        if state.limits[0] < state.limits[1]:
            self.draw(f"{axis}lim", tuple(state.limits.tolist()))

    def ticks(self, axis: str, values: ArrayLike, texts: Iterable[str], **options: Any) -> None:
        state, texts = self.axes[axis], [self.backend.escape(text) for text in texts]
        state.is_ticked = True
        self.draw(f"{axis}ticks", (state.scale or LINEAR).transform(values), texts, **options)

    def names(self, axis: str, texts: Sequence[str], **options: Any) -> None:
        """Make an axis categorical, with these names at 0, 1, ..."""
        state = self.axes[axis]
        if state.names not in (None, list(texts)):
            raise ValueError(
                f"This panel already shows {listing(state.names or [])}, and this plot has "
                f"{listing(texts)}. Give each a panel of its own, with plots.layout."
            )
        state.names = list(texts)
        self.ticks(axis, range(len(texts)), texts, **options)

    def rows(self, texts: Sequence[str], size: int = 11) -> None:
        """Name the rows 0, 1, ... from the top down."""
        self.names("y", texts, size=size)
        self.draw("ylim", (len(texts) - 0.4, -0.6))

    def finish(self) -> None:
        """Tick the axes that have no ticks of their own yet."""
        for name, axis in self.axes.items():
            scale, span = axis.scale or LINEAR, axis.drawn if axis.limits is None else axis.limits
            if axis.is_ticked or np.isnan(span).any():
                continue
            grouped = bool(1e4 <= abs(span).max() < 1e12)
            if not scale.is_linear:
                ticks = scale.ticks(scale.inverse(span))
                self.draw(f"{name}ticks", scale.transform(ticks), scale.texts(ticks))
            elif grouped or scale.percent:
                self.backend.format_ticks(
                    self.target, name, grouped=grouped, as_percent=scale.percent
                )
        self.backend.finish(self.target)


def bounds(ci: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    return ci.sel(ci_bound="lower"), ci.sel(ci_bound="upper")


def finite(values: ArrayLike) -> Floats:
    """Return the values with NaN, which is not drawn, for infinities."""
    return LINEAR.transform(values)


def _span(coordinates: Floats) -> Floats:
    return np.array([np.fmin.reduce(coordinates), np.fmax.reduce(coordinates)])
