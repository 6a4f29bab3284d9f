"""Figures: a new ``PlotCollection``, or the panels of one that the user has made."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..core.errors import listing
from ..core.labels import require_distinct
from .backends import Size, find_backend
from .drawing import Panel
from .wording import wrapped

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type Draw = Callable[[Panel], None]
type Plot = PlotCollection  # arviz_plots loads pyplot and adds a log handler, so only drawing does


def layout(
    panels: Iterable[Hashable],
    *,
    columns: int = 2,
    size: Size | None = None,
    backend: str | None = None,
    **figure_kwargs: Any,
) -> Plot:
    """Return a figure of empty panels, to pass to several plots as ``plot_collection``.

    Its ``coords`` choose where the next plot goes, as in ``pc.coords = {"panel": "left"}``. A plot
    of several panels takes a list of as many.

    Parameters
    ----------
    panels : sequence
        Their names, row by row.
    columns : int
        How many stand side by side.
    size : pair, optional
        The figure's width and height, in pixels or hundredths of an inch.
    backend, **figure_kwargs
        As in ``PlotCollection.wrap``.
    """
    from arviz_plots import PlotCollection

    renderer, names = find_backend(backend), [str(name) for name in panels]
    if isinstance(panels, str) or not names or columns < 1:
        raise ValueError(f"Got {panels!r} in {columns} columns; give a list of the panels' names.")
    require_distinct(names, "The panels")
    size = size or (600 * min(columns, len(names)), 420 * math.ceil(len(names) / columns))
    return PlotCollection.wrap(
        xr.Dataset({"position": ("panel", np.arange(len(names)))}, {"panel": names}),
        cols=["panel"],
        col_wrap=columns,
        backend=renderer.name,
        figure_kwargs=renderer.figure_options(size) | figure_kwargs,
    )


def figure(
    data: xr.Dataset,
    draws: Mapping[Any, Draw],
    collection: Plot | None,
    backend: str | None,
    *,
    size: Size = (760, 440),
    columns: int = 3,
    legend: str = "",
    inside: bool = False,
    title: str | None = None,
    **figure_kwargs: Any,
) -> Plot:
    """Draw each panel, in the given collection or in a new one that holds `data`.

    The legend, whose title is `legend`, goes `inside` the first panel or beside the first row. A
    `title` is for a new figure alone.
    """
    if collection is None:
        collection = layout(draws, columns=columns, size=size, backend=backend, **figure_kwargs)
        collection.data = data
        if title:
            collection.add_title(find_backend(backend).escape(title), size=13)
        targets = list(collection.viz["plot"].values)
    else:
        targets = _targets(collection, backend, [str(name) for name in draws])
    renderer = find_backend(collection.backend)
    # The collection keeps each panel's state, so that a later plot can draw over this one.
    known = collection.viz.attrs.setdefault("panels", {})
    panels = [known.setdefault(id(target), Panel(target, renderer)) for target in targets]
    legend_panel = panels[0 if inside else min(columns, len(panels)) - 1]
    for panel, draw in zip(panels, draws.values(), strict=True):
        panel.marks = legend_panel.marks
        panel.draw("ticklabel_props", size=10)
        draw(panel)
        panel.finish()
    if legend_panel.marks:
        renderer.legend(
            legend_panel.target, legend_panel.marks, renderer.escape(wrapped(legend)), inside
        )
    return collection


def small_panels(count: int, legend: bool) -> dict[str, Any]:
    """Return the size and the columns of a figure of small panels."""
    if count == 1:
        return {}
    columns = 4 if count > 6 else min(count, 3)
    if count == 4:
        columns = 2
    size = 40 + 320 * columns + (170 if legend else 0), 70 + 250 * math.ceil(count / columns)
    return {"size": size, "columns": columns}


def _targets(collection: Plot, backend: str | None, names: list[str]) -> list[object]:
    """Return the axes that the collection's ``coords`` select, one for each name."""
    from arviz_plots import PlotCollection

    if not isinstance(collection, PlotCollection):
        raise ValueError(
            f"plot_collection is a {type(collection).__name__}; give a PlotCollection, as "
            "plots.layout or another plot returns it."
        )
    if backend not in (None, collection.backend):
        raise ValueError(
            f"backend is {backend!r}, but plot_collection was made with {collection.backend!r}. "
            "Leave backend= out."
        )
    found = collection.get_viz("plot")
    if isinstance(found, xr.DataArray) and found.dims == ("panel",):
        found = found.sel(panel=names) if set(names) <= set(found["panel"].values) else found
    if isinstance(found, xr.Dataset | xr.DataArray):
        arrays = found.values() if isinstance(found, xr.Dataset) else [found]
        targets = [target for array in arrays for target in array.values.flat]
    else:
        targets = [found]
    if len(targets) != len(names):
        raise ValueError(
            f"This plot has the panels {listing(names)}, but plot_collection offers "
            f"{len(targets)}. Select {len(names)} with its coords, as in pc.coords = "
            "{'panel': name}, or with a list of names."
        )
    return targets
