"""What arviz-plots leaves to each backend: plain text, sizes, and a legend of drawn marks."""

import html
from typing import Any

from arviz_base import rcParams

from ..core.errors import listing

type Size = tuple[float, float]  # in hundredths of an inch, or pixels


class Backend:
    """The ``none`` backend, which only records what is drawn."""

    name = "none"

    def plain(self, text: str) -> str:
        """Return text that is shown as it is, never read as markup."""
        return text

    def figure_options(self, size: Size) -> dict[str, Any]:
        return {"figsize": size, "figsize_units": "dots"}

    def mark_options(self, label: str | None, hover: list[str] | None) -> dict[str, Any]:
        """Return what names a mark in the legend, and its points under the pointer."""
        return {} if label is None else {"label": label}

    def finish(self, figure: Any, marks: dict[str, Any], title: str) -> None:
        """Add the legend of the labelled `marks`."""


class Matplotlib(Backend):
    name = "matplotlib"

    def plain(self, text: str) -> str:
        import matplotlib

        return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text

    def figure_options(self, size: Size) -> dict[str, Any]:
        return {"figsize": (size[0] / 100, size[1] / 100), "layout": "constrained"}

    def finish(self, figure: Any, marks: dict[str, Any], title: str) -> None:
        from matplotlib.ticker import AutoLocator

        # Matplotlib counts on short tick labels, and in narrow panels long ones would collide.
        for axes in figure.axes if figure.axes[0].get_gridspec().ncols > 1 else ():
            if isinstance(axes.xaxis.get_major_locator(), AutoLocator):
                axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
        if marks:
            figure.legend(
                marks.values(), marks, title=title, loc="outside right upper", frameon=False
            )


class Plotly(Backend):
    name = "plotly"

    def plain(self, text: str) -> str:
        # Between two dollar signs a notebook would run MathJax.
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    def figure_options(self, size: Size) -> dict[str, Any]:
        gaps = {"plot_hspace": 130 / size[0], "vertical_spacing": 100 / size[1]}
        return super().figure_options(size) | gaps

    def mark_options(self, label: str | None, hover: list[str] | None) -> dict[str, Any]:
        options = {"name": label or "", "showlegend": label is not None}
        return options | ({"hovertext": hover, "hovertemplate": "%{hovertext}"} if hover else {})

    def finish(self, figure: Any, marks: dict[str, Any], title: str) -> None:
        figure.update_xaxes(automargin=True, zeroline=False, title_standoff=8)
        figure.update_yaxes(automargin=True, zeroline=False, title_standoff=8)
        figure.update_layout(
            legend={"title_text": title, "traceorder": "normal"},
            margin={"l": 60, "r": 30, "t": 45, "b": 60},
        )


def find_backend(name: str | None) -> Backend:
    """Return the backend of this name, or the one that ArviZ's rcParams choose."""
    known = {backend.name: backend for backend in (Matplotlib, Plotly, Backend)}
    name = rcParams["plot.backend"] if name is None else name
    if name not in known:
        raise ValueError(f"The backend is {name!r}; give backend= one of {listing(known)}.")
    return known[name]()
