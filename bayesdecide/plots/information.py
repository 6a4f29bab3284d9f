"""The expected net gain of a study, and the distribution of a portfolio's total loss."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from .drawing import Panel
from .figures import Plot, figure
from .inputs import require_result
from .scales import LOG, PERCENT
from .styles import CHOSEN, INK, nth_style
from .wording import number

_BINS = 60
_MARKS = {
    "risk": "mean",
    "value_at_risk": "value at risk",
    "expected_shortfall": "expected shortfall",
}


def plot_sample_size(
    study: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show a study's net gain against its size, within two Monte Carlo errors, and the best size.

    Parameters
    ----------
    study : Dataset
        From `sample_size`, or some of its sizes.
    label : optional
        The study's name in the legend.
    """
    require_result(study, ["net_gain", "net_gain_mcse", "best_n"], "sample_size")
    sizes = study if "n" in study.dims else study.expand_dims("n")
    tried = sizes.isel(n=sizes["n"].values > 0).dropna("n", subset=["net_gain"]).sortby("n")
    if not tried.sizes["n"]:
        raise ValueError("No study was tried. Give sample_size some sizes above 0 as n=.")
    best = int(study["best_n"].max())  # ``where`` repeats it along n, as a float
    gain, error = tried["net_gain"], 2 * tried["net_gain_mcse"]

    def draw(panel: Panel) -> None:
        panel.scale("x", LOG)
        x, style = tried["n"], panel.series()
        panel.band(x, gain - error, gain + error, style)
        draw_gain = panel.line if len(x) > 1 else panel.points
        draw_gain(x, gain, style, label=label)
        panel.guide(y=0)
        if best == 0:
            title = "No study is worth its cost"
        elif best in x:
            most = gain.sel(n=best).item()
            panel.points(best, most, CHOSEN, size=70)
            title = f"The best size is {best:,}, which gains {number(most)}"
        else:
            title = f"The best size is {best:,}, which is not shown"
        panel.describe(x="sample size", y="expected net gain", title=title)

    return figure(study, {"net_gain": draw}, plot_collection, backend, inside=True)


def plot_portfolio(
    book: xr.Dataset, *, plot_collection: Plot | None = None, backend: str | None = None
) -> Plot:
    """Show the distribution of the total loss, with its tail beyond the value at risk shaded.

    Parameters
    ----------
    book : Dataset
        From `portfolio`. Several policies get a panel each, on the same scale.
    """
    require_result(book, ["total", *_MARKS], "portfolio")
    edges = _edges(book["total"].values.ravel())
    names = book["policy"].values if "policy" in book.dims else ["total"]
    axis = "total loss (a gain is negative)" if book["total"].min() < 0 else "total loss"
    axis += f", if {book.attrs['assumption']}" if "assumption" in book.attrs else ""
    panels = {
        name: partial(
            _draw_book,
            book=book.isel(policy=at, missing_dims="ignore"),
            edges=edges,
            axis=axis if at == len(names) - 1 else None,
        )
        for at, name in enumerate(names)
    }
    return figure(
        book, panels, plot_collection, backend, size=(980, 190 + 210 * len(panels)), columns=1
    )


def _draw_book(panel: Panel, book: xr.Dataset, edges: Floats, axis: str | None) -> None:
    panel.scale("y", PERCENT)
    shares = np.histogram(book["total"], edges)[0] / book["total"].size
    x, y, start = np.repeat(edges, 2)[1:-1], np.repeat(shares, 2), book["value_at_risk"].item()
    cut = np.searchsorted(x, start, "right")
    x, y = np.insert(x, cut, start), np.insert(y, cut, y[cut - 1])
    panel.band(x[: cut + 1], 0, y[: cut + 1], nth_style(0), alpha=0.35)
    tail = f"worst {100 * (1 - book.attrs['level']):g}%"
    panel.band(x[cut:], 0, y[cut:], nth_style(1), alpha=0.9, label=tail)
    for at, (name, label) in enumerate(_MARKS.items()):
        style = INK._replace(linestyle=f"C{at}")
        panel.line([book[name]] * 2, [0, 1.05 * shares.max()], style, width=1.5, label=label)
    policy = f"{book['policy'].item()}: " if "policy" in book.coords else ""
    mean, worst = (_outcome(book[name].item()) for name in ("risk", "expected_shortfall"))
    title = f"{policy}mean {mean}; in the {tail}, {worst}"
    panel.describe(x=axis, y="probability", title=title, width=84)


def _outcome(loss: float) -> str:
    return f"{'gain' if loss < 0 else 'loss'} {number(abs(loss))}"


def _edges(totals: Floats) -> Floats:
    """Return bin edges. If the totals lie on a lattice, each bin covers equally many points."""
    low, span = totals.min(), np.ptp(totals) or 1.0
    gaps = np.diff(np.unique(np.round((totals - low) / span, 9))) * span
    step = gaps.min() if len(gaps) else span
    width = step * np.ceil(span / _BINS / step)
    return low - step / 2 + width * np.arange(np.ceil((span + step) / width) + 1)
