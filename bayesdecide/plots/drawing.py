"""The few marks from which every plot is drawn, on arviz-plots' backend primitives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain, count
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from .backends import Backend
from .looks import GUIDE, MAIN, Look, look
from .scales import LINEAR, Scale
from .wording import wrapped


@dataclass
class Axis:
    """What a panel remembers of an axis, so that a second plot on it agrees with the first."""

    scale: Scale | None = None
    drawn: Floats = field(default_factory=lambda: np.full(2, np.nan))  # least and greatest place
    limits: Floats | None = None
    names: list[str] | None = None  # of the places 0, 1, ...
    is_ticked: bool = False

    def place(self, values: Any) -> Floats:
        places = (self.scale or LINEAR).place(values)
        self.drawn = _span(np.r_[self.drawn, places.ravel()])
        return places


@dataclass(repr=False)
class Panel:
    """One plot of a figure. It takes values, not places, and all its text stays plain text."""

    target: Any
    backend: Backend
    marks: dict[str, Any] = field(default_factory=dict)  # the legend, which panels may share
    axes: dict[str, Axis] = field(default_factory=lambda: {"x": Axis(), "y": Axis()})
    colors: set[str] = field(default_factory=set)

    def draw(
        self, primitive: str, *values: Any, label: Any = None, hover: Any = None, **options: Any
    ) -> None:
        """Call a primitive of arviz-plots. A `label` enters the legend once."""
        name = None if label is None else self.backend.plain(wrapped(label, 34, 3))
        name = None if name in self.marks else name
        if primitive in ("line", "scatter", "fill_between_y"):
            hover = hover and [self.backend.plain(text) for text in hover]
            options |= self.backend.mark_options(name, hover)
        module = import_module(f"arviz_plots.backend.{self.backend.name}")
        mark = getattr(module, primitive)(*values, target=self.target, **options)
        if name is not None:
            self.marks[name] = mark

    def scale(self, axis: str, scale: Scale) -> Scale:
        """Give an axis a scale, unless something is drawn on it already. Return the one it has."""
        own = self.axes[axis]
        own.scale = own.scale or (scale if np.isnan(own.drawn).all() else LINEAR)
        return own.scale

    def series(self, wanted: Look = MAIN) -> Look:
        """Return this look, or if its colour is taken one of those that stand for no state."""
        free = next(x for x in chain([wanted], map(look, count(2))) if x.color not in self.colors)
        style = free if self.colors else free._replace(linestyle="C0")
        self.colors.add(free.color)
        return style

    def line(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        style = {"color": look.color, "linestyle": look.linestyle, "width": 2}
        self.draw("line", *self.places(x, y), **style | options)

    def points(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        style = {"color": look.color, "marker": look.marker, "size": 45}
        self.draw("scatter", *self.places(x, y), **style | options)

    def band(self, x: Any, lower: Any, upper: Any, look: Look = MAIN, **options: Any) -> None:
        x, lower, upper = np.broadcast_arrays(*self.places(x, lower), self.axes["y"].place(upper))
        known = ~np.isnan(x + lower + upper)
        style = {"color": look.color, "alpha": 0.2}
        self.draw("fill_between_y", x[known], lower[known], upper[known], **style | options)

    def bars(self, x: Any, base: float, tops: Any, look: Look = MAIN, **options: Any) -> None:
        """Draw upright bars as one mark. `x` is a (start, stop) pair."""
        heights = np.column_stack(np.broadcast_arrays(base, tops, tops, base)).ravel()
        self.band(np.repeat(np.column_stack(x), 2), base, heights, look, **options)

    def bar(self, length: float, row: float, look: Look = MAIN, **options: Any) -> None:
        """Draw a bar from 0 along a row."""
        self.band([0, length], row - 0.32, row + 0.32, look, **{"alpha": 0.75} | options)

    def segments(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        """Draw many solid segments as one mark. `x` and `y` are each a (start, stop) pair."""
        ends = np.broadcast_arrays(*(LINEAR.place(end) for end in (*x, *y, np.nan)))
        xs, ys = (np.stack([*pair, ends[4]], axis=1).ravel() for pair in (ends[:2], ends[2:4]))
        self.line(xs, ys, look._replace(linestyle="C0"), **options)

    def curve(self, x: Any, y: Any, ci: xr.DataArray, look: Look = MAIN, **options: Any) -> None:
        """Draw a line within its interval."""
        self.band(x, *bounds(ci), look)
        (self.line if np.size(x) > 1 else self.points)(x, y, look, **options)

    def ranges(self, x: Any, ci: xr.DataArray, row: Any, look: Look = MAIN, **options: Any) -> None:
        """Draw estimates on their rows, each with its interval across."""
        self.segments(bounds(ci), (row, row), look)
        self.points(x, row, look, **options)

    def guide(self, *, x: float | None = None, y: float | None = None) -> None:
        """Draw a reference line across the panel. Plotly needs other marks to come first."""
        primitive, axis, value = ("hline", "y", y) if x is None else ("vline", "x", x)
        place = self.axes[axis].place(value).item()
        self.draw(primitive, place, color=GUIDE.color, linestyle=GUIDE.linestyle, width=1)

    def text(self, x: Any, y: Any, text: str, **options: Any) -> None:
        x, y = (place.item() for place in self.places(x, y))
        self.draw("text", x, y, self.backend.plain(text), **{"size": 11} | options)

    def places(self, x: Any, y: Any) -> tuple[Floats, Floats]:
        return self.axes["x"].place(x), self.axes["y"].place(y)

    def describe(self, *, x: Any = None, y: Any = None, title: Any = None, width: int = 60) -> None:
        """Label the axes and the panel. Across it, lines have at most `width` letters."""
        for axis, text, letters in (("x", x, width + 8), ("y", y, min(width, 42))):
            if text is not None:
                text = (self.axes[axis].scale or LINEAR).noted(text)
                self.draw(f"{axis}label", self.backend.plain(wrapped(text, letters, 3)), size=11)
        if title is not None:
            self.draw("title", self.backend.plain(wrapped(title, width)), size=13)

    def limits(self, axis: str, lower: float, upper: float) -> None:
        """Show this range, and any that was asked for before."""
        own = self.axes[axis]
        places = (own.scale or LINEAR).place([lower, upper])
        own.limits = places if own.limits is None else _span(np.r_[own.limits, places])
        if own.limits[0] < own.limits[1]:
            self.draw(f"{axis}lim", tuple(own.limits.tolist()))

    def ticks(self, axis: str, values: Any, texts: Iterable[str], **options: Any) -> None:
        own, texts = self.axes[axis], [self.backend.plain(text) for text in texts]
        own.is_ticked = True
        self.draw(f"{axis}ticks", (own.scale or LINEAR).place(values), texts, **options)

    def names(self, axis: str, texts: Sequence[str], **options: Any) -> None:
        """Name the places 0, 1, ... of an axis."""
        own = self.axes[axis]
        if own.names not in (None, list(texts)):
            raise ValueError(
                f"This panel already shows {listing(own.names or [])}, and this plot has "
                f"{listing(texts)}. Give each a panel of its own, with plots.layout."
            )
        own.names = list(texts)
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
            if not scale.is_linear:
                ticks = scale.ticks(scale.value(span))
                self.draw(f"{name}ticks", scale.place(ticks), scale.texts(ticks))
            elif (grouped := bool(1e4 <= abs(span).max() < 1e12)) or scale.percent:
                self.backend.format_ticks(
                    self.target, name, grouped=grouped, as_percent=scale.percent
                )
        self.backend.finish(self.target)


def bounds(ci: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    return ci.sel(ci_bound="lower"), ci.sel(ci_bound="upper")


def finite(values: Any) -> Floats:
    """Return the values with NaN, which is not drawn, for infinities."""
    return LINEAR.place(values)


def _span(places: Floats) -> Floats:
    return np.array([np.fmin.reduce(places), np.fmax.reduce(places)])
