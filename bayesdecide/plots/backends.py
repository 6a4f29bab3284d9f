"""What arviz-plots leaves to each backend: plain text, sizes, tick formats and legends."""

import html
from typing import Any

from arviz_base import rcParams

from ..core.errors import listing
from .wording import tick_text

type Size = tuple[float, float]  # in hundredths of an inch, or pixels


class Backend:
    """The ``none`` backend, which only records what is drawn. A `target` is a panel's axes."""

    name = "none"

    def escape(self, text: str) -> str:
        """Return text that is shown as it is, never read as markup."""
        return text

    def figure_options(self, size: Size) -> dict[str, object]:
        return {"figsize": size, "figsize_units": "dots"}

    def mark_options(self, label: str | None, hover: list[str] | None) -> dict[str, object]:
        """Return what names a mark in the legend, and its points under the pointer."""
        return {} if label is None else {"label": label}

    def slanted(self) -> dict[str, object]:
        """Return the options of ticks whose labels are too long to stand side by side."""
        return {"rotation": 40}

    def format_ticks(self, target: Any, axis: str, *, grouped: bool, as_percent: bool) -> None:
        """Say how the ticks that the backend chooses are written."""

    def finish(self, target: Any) -> None:
        """Tidy a panel."""

    def legend(self, target: Any, marks: dict[str, object], title: str, inside: bool) -> None:
        """Add a legend of the labelled `marks`, in a panel or beside it."""


class Matplotlib(Backend):
    name = "matplotlib"

    def escape(self, text: str) -> str:
        import matplotlib

        return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text

    def figure_options(self, size: Size) -> dict[str, object]:
        from matplotlib.layout_engine import ConstrainedLayoutEngine

        layout = ConstrainedLayoutEngine(w_pad=0.09, h_pad=0.09)
        return {"figsize": (size[0] / 100, size[1] / 100), "layout": layout}

    def slanted(self) -> dict[str, object]:
        return super().slanted() | {"ha": "right", "rotation_mode": "anchor"}

    def format_ticks(self, target: Any, axis: str, *, grouped: bool, as_percent: bool) -> None:
        ticked = getattr(target, f"{axis}axis")
        ticked.set_major_formatter(
            lambda x, _: tick_text(round(x, 14), grouped=grouped, as_percent=as_percent)
        )

    def finish(self, target: Any) -> None:
        from matplotlib.ticker import AutoLocator

        target.spines[["top", "right"]].set_visible(False)
        # Matplotlib counts on short tick labels, and in narrow panels long ones would collide.
        width = target.figure.get_figwidth() / target.get_gridspec().ncols
        for axis, bins in ((target.xaxis, 7 if width > 5 else 5), (target.yaxis, 7)):
            locator = axis.get_major_locator()
            if isinstance(locator, AutoLocator):
                locator.set_params(nbins=bins, steps=[1, 2, 5, 10])

    def legend(self, target: Any, marks: dict[str, object], title: str, inside: bool) -> None:
        place = {"loc": "best"} if inside else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        style = {"frameon": False, "alignment": "left", "fontsize": 10, "title_fontsize": 10}
        target.legend(marks.values(), marks, title=title, **style | place)


class Plotly(Backend):
    name = "plotly"

    def escape(self, text: str) -> str:
        # Between two dollar signs a notebook would run MathJax.
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    def figure_options(self, size: Size) -> dict[str, object]:
        spacing = {"plot_hspace": 100 / size[0], "vertical_spacing": 100 / size[1]}
        return super().figure_options(size) | spacing

    def mark_options(self, label: str | None, hover: list[str] | None) -> dict[str, object]:
        options = {"name": label or "", "showlegend": label is not None}
        return options | ({"hovertext": hover, "hovertemplate": "%{hovertext}"} if hover else {})

    def format_ticks(self, target: Any, axis: str, *, grouped: bool, as_percent: bool) -> None:
        getattr(target, f"update_{axis}axes")(tickformat=".4~%" if as_percent else ",~r")

    def finish(self, target: Any) -> None:
        target.update_xaxes(automargin=True, zeroline=False, title_standoff=8)
        target.update_yaxes(automargin=True, zeroline=False, title_standoff=8)
        target.figure.update_layout(margin={"l": 60, "r": 30, "t": 60, "b": 60})

    def legend(self, target: Any, marks: dict[str, object], title: str, inside: bool) -> None:
        # A figure has one legend, and beside a plot that left no room it would squeeze that.
        below = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
        legend = {"title_text": title, "traceorder": "normal"} | (below if inside else {})
        target.figure.update_layout(legend=legend)


def find_backend(name: str | None) -> Backend:
    """Return the backend of this name, or the one that ArviZ's rcParams choose."""
    known = {backend.name: backend for backend in (Matplotlib, Plotly, Backend)}
    name = rcParams["plot.backend"] if name is None else name
    if name not in known:
        raise ValueError(f"The backend is {name!r}; give backend= one of {listing(known)}.")
    return known[name]()
