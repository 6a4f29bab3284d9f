"""The few marks from which every plot is drawn, on arviz-plots' backend primitives."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.ticker import MaxNLocator

from ..core.aliases import Floats
from ..core.errors import plain
from ..decision.loss_tables import abstaining
from .backends import Backend, Size, find_backend

type Draw = Callable[["Panel"], None]


class Look(NamedTuple):
    """A series' colour, dash and marker, as aliases that the active style resolves."""

    color: str
    linestyle: str = "C0"
    marker: str = "C0"


MAIN = Look("C0")
INK = Look("B1")
GUIDE = Look("B3", "C1")
NEUTRAL = Look("B3", "C2", "C3")  # grey, dotted, crossed: abstaining, wherever it is drawn

MOST_ACTIONS = 12  # more are not told apart by their looks

_DASHES = ("C0", "C1", "C3")
_MARKERS = ("C0", "C2", "C5", "C4", "C1")


def look(position: int) -> Look:
    """Return the look of the series at a position. It differs from others by more than colour."""
    return Look(f"C{position}", _DASHES[position % 3], _MARKERS[position % 5])


def looks(labels: Iterable[Any], neutral: int = -1) -> dict[Any, Look]:
    """Give each label its look. The one at the position `neutral` takes none of the colours."""
    return {
        plain(label): NEUTRAL if at == neutral else look(at - (0 <= neutral < at))
        for at, label in enumerate(labels)
    }


def action_looks(actions: xr.DataArray | xr.Dataset) -> dict[Any, Look]:
    """Give the actions of a loss or a result their looks. The one that abstains is grey."""
    return looks(actions["action"].values, abstaining(actions))


def wrapped(text: Any, width: int = 24, lines: int = 2) -> str:
    """Wrap a label. If it is too long its middle goes, since names often differ at the end."""
    words = " ".join(str(plain(text)).split())
    keep = min(len(words), width * lines)
    while True:
        short = words if keep == len(words) else f"{words[: keep // 2]}…{words[-(keep // 2) :]}"
        if len(parts := textwrap.wrap(short, width)) <= lines:
            return "\n".join(parts)
        keep -= 2


def finite(values: Any) -> Floats:
    """Return the values with NaN, which is not drawn, for infinities."""
    values = np.atleast_1d(np.asarray(values, dtype=float))
    return np.where(np.isfinite(values), values, np.nan)


@dataclass
class Panel:
    """One plot of a figure. All text that passes through it stays plain text."""

    target: Any
    backend: Backend
    marks: dict[str, Any] = field(default_factory=dict)  # the figure's legend

    def draw(
        self, primitive: str, *values: Any, label: Any = None, hover: Any = None, **options: Any
    ) -> None:
        """Call a primitive of arviz-plots. A `label` enters the legend, once for the figure."""
        name = None if label is None else self.backend.plain(wrapped(label, lines=3))
        name = None if name in self.marks else name
        if primitive in ("line", "scatter", "fill_between_y"):
            hover = hover and [self.backend.plain(text) for text in hover]
            options |= self.backend.mark_options(name, hover)
        module = import_module(f"arviz_plots.backend.{self.backend.name}")
        mark = getattr(module, primitive)(*values, target=self.target, **options)
        if name is not None:
            self.marks[name] = mark

    def line(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        style = {"color": look.color, "linestyle": look.linestyle, "width": 2}
        self.draw("line", finite(x), finite(y), **style | options)

    def points(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        style = {"color": look.color, "marker": look.marker, "size": 45}
        self.draw("scatter", finite(x), finite(y), **style | options)

    def band(self, x: Any, lower: Any, upper: Any, look: Look = MAIN, **options: Any) -> None:
        x, lower, upper = np.broadcast_arrays(finite(x), finite(lower), finite(upper))
        known = ~np.isnan(x + lower + upper)
        style = {"color": look.color, "alpha": 0.2}
        self.draw("fill_between_y", x[known], lower[known], upper[known], **style | options)

    def segments(self, x: Any, y: Any, look: Look = MAIN, **options: Any) -> None:
        """Draw many solid segments as one mark. `x` and `y` are each a (start, stop) pair."""
        ends = np.broadcast_arrays(*(finite(end) for end in (*x, *y, np.nan)))
        xs, ys = (np.stack([*pair, ends[4]], axis=1).ravel() for pair in (ends[:2], ends[2:4]))
        self.line(xs, ys, look._replace(linestyle="C0"), **options)

    def curve(self, x: Any, y: Any, ci: xr.DataArray, look: Look = MAIN, **options: Any) -> None:
        """Draw a line within its interval."""
        self.band(x, *bounds(ci), look)
        self.line(x, y, look, **options)

    def ranges(self, x: Any, ci: xr.DataArray, row: Any, look: Look = MAIN, **options: Any) -> None:
        """Draw estimates on their rows, each with its interval across."""
        self.segments(bounds(ci), (row, row), look)
        self.points(x, row, look, **options)

    def guide(self, *, x: float | None = None, y: float | None = None) -> None:
        """Draw a reference line across the panel. Plotly needs other marks to come first."""
        primitive, place = ("hline", y) if x is None else ("vline", x)
        self.draw(primitive, place, color=GUIDE.color, linestyle=GUIDE.linestyle, width=1)

    def text(self, x: float, y: float, text: str, **options: Any) -> None:
        self.draw("text", x, y, self.backend.plain(text), **{"size": 11} | options)

    def describe(self, *, x: Any = None, y: Any = None, title: Any = None, width: int = 44) -> None:
        """Label the axes and the panel, in lines of at most `width` letters."""
        for primitive, text in (("xlabel", x), ("ylabel", y), ("title", title)):
            if text is not None:
                size = {"size": 12} if primitive == "title" else {}
                self.draw(primitive, self.backend.plain(wrapped(text, width)), **size)

    def limits(self, axis: str, lower: float, upper: float) -> None:
        self.draw(f"{axis}lim", (float(lower), float(upper)))

    def ticks(self, axis: str, places: Any, texts: Iterable[str], **options: Any) -> None:
        texts = [self.backend.plain(text) for text in texts]
        self.draw(f"{axis}ticks", np.asarray(places, dtype=float), texts, **options)

    def rows(self, texts: Sequence[str], size: int = 11) -> None:
        """Name the rows 0, 1, ... from the top down."""
        self.ticks("y", range(len(texts)), texts, size=size)
        self.limits("y", len(texts) - 0.4, -0.6)

    def log_x(self, values: Any) -> Floats:
        """Return places on a logarithmic x axis, and tick it; arviz-plots has none for Plotly."""
        places = np.log10(finite(values))
        low, high = np.nanmin(places) - 0.04, np.nanmax(places) + 0.04
        decades = 10.0 ** np.arange(math.floor(low), math.ceil(high) + 1)
        ticks = np.outer(decades, [1] if high - low > 2.5 else [1, 2, 5]).ravel()
        if high - low < 0.9:
            ticks = round_numbers(10**low, 10**high, 5)
        ticks = ticks[(ticks >= 10**low) & (ticks <= 10**high)]
        self.ticks("x", np.log10(ticks), map(number, ticks))
        return places


def round_numbers(low: float, high: float, most: int) -> Floats:
    """Return ticks between two values, for axes too narrow for the backend's own."""
    ticks = np.array(MaxNLocator(most, steps=[1, 2, 5]).tick_values(low, high))
    ticks = ticks[abs(ticks - (low + high) / 2) <= 0.53 * (high - low)]
    return ticks[:: 1 + (len(ticks) > most + 1)]


def number(value: Any) -> str:
    """Write a number in three digits, or in full if it is large."""
    return f"{float(value):,.0f}" if abs(value) >= 1000 else f"{float(value):.3g}"


def bounds(ci: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    return ci.sel(ci_bound="lower"), ci.sel(ci_bound="upper")


def with_interval(text: str, source: xr.Dataset | xr.DataArray) -> str:
    """Add the mass of a result's intervals to an axis label."""
    mass = source.attrs.get("ci_prob")
    return text if mass is None else f"{text} ({100 * mass:g}% interval)"


def figure(
    data: xr.Dataset,
    panels: Mapping[Any, Draw],
    backend: str | None,
    *,
    size: Size = (720, 400),
    columns: int = 3,
    legend: str = "",
    **figure_options: Any,
) -> PlotCollection:
    """Lay out a figure on the dim ``panel``, map the drawing over it, and attach its `data`."""
    chosen, draws = find_backend(backend), list(panels.values())
    layout = xr.Dataset(
        {"position": ("panel", np.arange(len(draws)))}, {"panel": [str(name) for name in panels]}
    )
    collection = PlotCollection.wrap(
        layout,
        cols=["panel"],
        col_wrap=columns,
        backend=chosen.name,
        figure_kwargs=chosen.figure_options(size) | figure_options,
    )
    marks: dict[str, Any] = {}

    def draw_panel(position: xr.DataArray, target: Any) -> None:
        draws[position.item()](Panel(target, chosen, marks))

    collection.map(draw_panel, store_artist=False)
    chosen.finish(collection.get_viz("figure"), marks, chosen.plain(wrapped(legend)))
    collection.data = data
    return collection


def grid_size(panels: int, legend: bool) -> Size:
    """Return the size of a figure of small panels, three to a row."""
    if panels == 1:
        return 720, 400
    return 340 * min(panels, 3) + 170 * legend, 40 + 270 * math.ceil(panels / 3)
