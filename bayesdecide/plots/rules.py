"""Association rules: all of them at a glance, the best with intervals, and as a graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.intervals import Interval
from ..rules.frames import mined_frame
from ..rules.posterior import intervals
from ..rules.results import SIDES, on_rule_dim, read_rules, sort_key
from .drawing import Panel
from .figures import Plot, figure
from .inputs import require_top
from .scales import PERCENT, Scale
from .styles import GUIDE, INK
from .wording import number, with_interval, wrapped

_CELLS = 70  # along each axis; rules in one cell would hide each other


def plot_rules(
    rules: xr.Dataset, *, plot_collection: Plot | None = None, backend: str | None = None
) -> Plot:
    """Show each rule's support and confidence, with its lift as the mark's size and shade.

    Of rules that would cover each other, the one of highest lift is drawn. On Plotly a point
    names its rule under the pointer.

    Parameters
    ----------
    rules : Dataset
        From `apriori` or `credible`.
    """
    rules = _checked(rules)
    support, confidence, lift = (rules[name].values for name in ("support", "confidence", "lift"))

    def draw(panel: Panel) -> None:
        x = panel.scale("x", Scale(0, 0, percent=True)).transform(support)
        panel.scale("y", PERCENT)
        order = np.argsort(-lift, kind="stable")
        cells = _cell(x) * (_CELLS + 1) + _cell(confidence)
        seen = order[np.unique(cells[order], return_index=True)[1]]
        texts = np.array([f"{left} → {right}" for left, right in _sides(rules.isel(rule=seen))])
        for rows, options in _lift_classes(lift[seen]):
            hover, rows = texts[rows].tolist(), seen[rows]
            panel.points(support[rows], confidence[rows], hover=hover, **options)
        title = f"{len(lift):,} rules" if len(lift) > 1 else "1 rule"
        panel.describe(x="support", y="confidence", title=title)

    return figure(rules, {"rules": draw}, plot_collection, backend, size=(760, 460), legend="lift")


def plot_top_rules(
    rules: xr.Dataset,
    *,
    top: int = 12,
    by: str | None = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the confidence and the lift of the best rules, with intervals as in `credible`.

    Parameters
    ----------
    rules : Dataset
        From `apriori` or `credible`.
    top : int
        How many rules.
    by : str, optional
        The measure to rank by: ``shrunk_lift`` if the rules have it, or else ``lift``.
    """
    best = _best(rules, top, by)
    if not {"confidence_ci", "lift_ci"} <= set(best):
        best = best.assign(intervals(read_rules(best), Interval.resolve(), 0).data_vars)
    rows = np.arange(best.sizes["rule"])
    texts = [_rule_text(left, right) for left, right in _sides(best)]
    height = 30 + 14 * max(text.count("\n") for text in texts)

    def draw_confidence(panel: Panel) -> None:
        panel.scale("x", PERCENT)
        panel.ranges(best["confidence"], best["confidence_ci"], rows)
        panel.rows(texts)
        panel.describe(
            x=with_interval("confidence", best["confidence_ci"]), title="How often it holds"
        )

    def draw_lift(panel: Panel) -> None:
        panel.ranges(best["lift"], best["lift_ci"], rows)
        panel.guide(x=1)
        panel.limits("x", 0, 1.05 * np.max([best["lift_ci"].max(), best["lift"].max(), 1]))
        panel.rows([""] * len(rows))
        panel.describe(x=with_interval("lift", best["lift_ci"]), title="Times more than chance")

    panels = {"confidence": draw_confidence, "lift": draw_lift}
    return figure(best, panels, plot_collection, backend, size=(1200, 130 + height * len(rows)))


def plot_rule_graph(
    rules: xr.Dataset,
    *,
    top: int = 12,
    by: str | None = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the best rules as a graph: from the items on the left, through a rule, to the right.

    Parameters
    ----------
    rules, top, by
        As in `plot_top_rules`.
    """
    best = _best(rules, top, by)
    frame = mined_frame(best).reset_index(drop=True)
    order = frame.groupby("consequent", sort=False).ngroup().argsort(kind="stable")
    heights = pd.Series(_heights(len(frame)), order.values).sort_index()
    links = [frame[side].explode() for side in SIDES]
    columns = [_item_heights(link, heights) for link in links]

    def draw(panel: Panel) -> None:
        for x, link, items, align in zip((-1, 1), links, columns, ("right", "left"), strict=True):
            ends = heights[link.index], items.reindex(link.values)
            panel.segments((0, x), ends, GUIDE, width=1)
            panel.points(np.full(len(items), x), items, INK, size=20)
            for item, y in items.items():
                panel.text(1.06 * x, y, wrapped(item, 26), horizontal_align=align)
        for rows, options in _lift_classes(frame["lift"].to_numpy()):
            options["size"] *= 2.5
            panel.points(np.zeros(len(rows)), heights[rows], **options)
        for x, word in ((-1, "if"), (0, "rule →"), (1, "then")):
            panel.text(x, 1.01, word, size=13, vertical_align="bottom")
        panel.limits("x", -2.3, 2.3)
        panel.limits("y", 0, 1.05)
        panel.draw("remove_axis", axis="both")

    size = (960, 120 + 34 * max(len(frame), *map(len, columns)))
    return figure(best, {"graph": draw}, plot_collection, backend, size=size, legend="lift")


def _checked(rules: xr.Dataset) -> xr.Dataset:
    rules = on_rule_dim(rules)
    if not len(read_rules(rules).antecedent):
        raise ValueError("There are no rules to plot. Lower min_support or min_confidence.")
    return rules


def _best(rules: xr.Dataset, top: int, by: str | None) -> xr.Dataset:
    rules = _checked(rules)
    require_top(top)
    key = sort_key(rules, by or ("shrunk_lift" if "shrunk_lift" in rules else "lift"))
    return rules.isel(rule=np.argsort(key, kind="stable")[:top])


def _sides(rules: xr.Dataset) -> list[list[str]]:
    sides = mined_frame(rules)[list(SIDES)].to_numpy()
    return [
        [" + ".join(wrapped(item, 40, 1) for item in items) for items in rule] for rule in sides
    ]


def _rule_text(left: str, right: str) -> str:
    if len(left + right) <= 66:
        return f"{left} → {right}"
    return f"{wrapped(left, 68, 3)}\n→ {wrapped(right, 66)}"


def _cell(values: Floats) -> NDArray[np.int64]:
    return ((values - values.min()) / (np.ptp(values) or 1) * _CELLS).astype(np.int64)


def _lift_classes(lift: Floats) -> Iterator[tuple[NDArray[np.intp], dict[str, Any]]]:
    """Split rules into up to four classes of lift, which grow in size and darken."""
    cuts = np.unique([float(f"{cut:.3g}") for cut in np.quantile(lift, [0.4, 0.7, 0.9])])
    classes = np.digitize(lift, cuts)
    for at in np.unique(classes):
        rows = np.flatnonzero(classes == at)
        label = " to ".join(dict.fromkeys(map(number, (lift[rows].min(), lift[rows].max()))))
        grade = 3 - int(classes.max() - at)
        options = {"size": 14 + 18 * grade, "alpha": 0.3 + 0.22 * grade, "width": 0}
        yield rows, options | {"label": label}


def _heights(count: int) -> Floats:
    return 1 - (np.arange(count) + 0.5) / count


def _item_heights(links: pd.Series, heights: pd.Series) -> pd.Series:
    """Space the items evenly, ordered by their rules' mean heights, so that few lines cross."""
    mean_heights = heights[links.index].groupby(links.values, sort=False).mean()
    return pd.Series(
        _heights(len(mean_heights)), mean_heights.sort_values(ascending=False, kind="stable").index
    )
