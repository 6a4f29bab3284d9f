"""Models against each other, and new cases against those of training."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .drawing import Panel, finite
from .figures import Plot, figure
from .inputs import require_result, require_top
from .scales import PERCENT
from .styles import GUIDE, INK, Style, nth_style
from .wording import wrapped

# The customary readings of the population stability index (PSI).
_PSI_CUTS = [0.1, 0.25]
_SHIFTS = {
    "stable: under 0.1": (GUIDE, 0.5),
    "moderate: 0.1 to 0.25": (nth_style(1), 0.4),
    "large: over 0.25": (nth_style(1), 1.0),
}


def plot_compare(
    table: pd.DataFrame, *, plot_collection: Plot | None = None, backend: str | None = None
) -> Plot:
    """Show each model's out-of-sample risk beside its training risk, in the table's order.

    The bars reach one standard error. Those of the paired differences tell models apart.

    Parameters
    ----------
    table : DataFrame
        From `compare`. To see a model grow, pass ``table.sort_index()``.
    """
    if not isinstance(table, pd.DataFrame) or not {"risk", "se", "difference_se"} <= set(table):
        raise ValueError("Expected the data frame that bayesdecide's compare returns.")
    data = xr.Dataset.from_dataframe(table.rename_axis("model"))
    rows, trained = np.arange(len(table)), "training_risk" in table

    def draw_estimate(panel: Panel, name: str, error: str, **options: Any) -> None:
        value, se = finite(table[name]), finite(table[error])
        panel.segments((value - se, value + se), (rows, rows))
        panel.points(value, rows, **options)

    def draw_risks(panel: Panel) -> None:
        panel.rows([wrapped(model) for model in table.index])
        draw_estimate(panel, "risk", "se", label="out of sample" if trained else None)
        if trained:
            style = Style("B3", marker="C2")
            panel.points(table["training_risk"], rows + 0.2, style, label="in training")
        panel.describe(x="mean loss ± standard error", title="Loss out of sample")

    def draw_differences(panel: Panel) -> None:
        panel.rows([""] * len(rows))
        draw_estimate(panel, "difference", "difference_se")
        panel.guide(x=0)
        panel.describe(x="difference ± standard error", title="Against the best")

    panels = {"risk": draw_risks, "difference": draw_differences}
    size = (960, 160 + 42 * len(rows))
    return figure(data, panels, plot_collection, backend, size=size, width_ratios=[3, 2])


def plot_drift(
    drift: xr.Dataset,
    *,
    top: int = 15,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show how far the prediction and each feature have moved since training, the farthest first.

    If any of those features has missing values, a second panel has their share, then and now.

    Parameters
    ----------
    drift : Dataset
        From `drift`.
    top : int
        How many features.
    """
    require_result(drift, ["psi", "psi_null", "score_psi", "missing", "training_missing"], "drift")
    require_top(top)
    data = drift.isel(feature=np.argsort(-drift["psi"].values, kind="stable")[:top])
    scores = [f"prediction of {x}" for x in data["state"].values] if "state" in data.dims else []
    names = [*(f"[{x}]" for x in scores or ["prediction"]), *data["feature"].values]
    psi = np.r_[data["score_psi"].values, data["psi"].values]
    rows = np.arange(len(psi) - data.sizes["feature"], len(psi))

    def draw_index(panel: Panel) -> None:
        panel.rows([wrapped(name, 34, 1) for name in names])
        reach = max(psi.max(), _PSI_CUTS[-1])
        for at, (label, (style, alpha)) in enumerate(_SHIFTS.items()):
            for row in np.flatnonzero(np.digitize(psi, _PSI_CUTS) == at).tolist():
                panel.bar(psi[row], row, style, alpha=alpha, label=label)
        null = np.r_[np.zeros(rows[0]), data["psi_null"]]  # the predictions have none
        for row, value in enumerate(psi):
            end = max(value, null[row]) + 0.015 * reach
            panel.text(end, row, f"{value:.2f}", size=10, horizontal_align="left")
        chance = (data["psi_null"],) * 2, (rows - 0.32, rows + 0.32)
        panel.segments(*chance, INK, width=1.5, label="expected by chance")
        panel.limits("x", 0, 1.13 * reach)
        title = f"Drift of {data['cases'].item():,} new cases from training"
        panel.describe(x="population stability index", title=title)

    def draw_missing(panel: Panel) -> None:
        then, now = data["training_missing"].values, data["missing"].values
        some = then + now > 0
        panel.rows([""] * len(names))
        panel.scale("x", PERCENT)
        panel.segments((then[some], now[some]), (rows[some],) * 2, GUIDE, width=1)
        panel.points(then[some], rows[some], Style("B3", marker="C5"), label="in training")
        panel.points(now[some], rows[some], INK, label="now")
        panel.limits("x", *np.max([then, now]) * np.array([-0.05, 1.1]))
        panel.describe(x="share of the cases", title="Missing values")

    has_missing = bool((data["missing"] + data["training_missing"]).any())
    panels, width, ratios = {"psi": draw_index}, 820, [2]
    if has_missing:
        panels, width, ratios = panels | {"missing": draw_missing}, 1040, [2, 1]
    size = width, 140 + 28 * len(names)
    return figure(data, panels, plot_collection, backend, size=size, width_ratios=ratios)
