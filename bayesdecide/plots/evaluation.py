"""The curves of the evaluation layer, and models side by side."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from numpy.typing import NDArray
from scipy import special

from ..core.aliases import Floats
from ..evaluation.binning import RARE
from .drawing import GUIDE, INK, Panel, bounds, figure, finite, look, looks, with_interval, wrapped
from .inputs import find, require_result


def plot_calibration(
    curve: xr.Dataset, *, state: Any = None, backend: str | None = None
) -> PlotCollection:
    """Show how often each state occurred against its predicted probability.

    Parameters
    ----------
    curve : Dataset
        From `calibration`.
    state : optional
        The one state to show; by default the rarer of two, or all of more.
    """
    require_result(curve, ["predicted", "observed", "observed_ci", "cases"], "calibration")
    shown = curve if "state" in curve.dims else curve.expand_dims("state")
    if state is not None:
        shown = shown.isel(state=find(shown["state"].values, [state], "state"))
    elif shown.sizes["state"] == 2:
        shown = shown.isel(state=[(shown["observed"] * shown["cases"]).sum("bin").values.argmin()])
    styles = looks(shown["state"].values)
    several = len(styles) > 1

    def draw(panel: Panel) -> None:
        reach = np.nanmax([shown["predicted"].max(), shown["observed_ci"].max()])
        panel.line([0, reach], [0, reach], GUIDE, width=1, label="perfect")
        for at, (name, style) in enumerate(styles.items()):
            own = shown.isel(state=at).dropna("bin", subset=["predicted"])
            x, y = own["predicted"], own["observed"]
            panel.segments((x, x), bounds(own["observed_ci"]), style, width=1, alpha=0.6)
            panel.line(x, y, style, width=1)
            panel.points(x, y, style, label=name)
        of = "" if several else f" of {next(iter(styles))}"
        share = with_interval("observed share", curve["observed_ci"])
        panel.describe(x=f"predicted probability{of}", y=share)

    return figure(shown, {"calibration": draw}, backend, size=(680, 460))


def plot_reject_curve(curve: xr.Dataset, *, backend: str | None = None) -> PlotCollection:
    """Show the error among the cases that are kept against the share rejected.

    `curve` is from `reject_curve`.
    """
    require_result(curve, ["reject_rate", "error", "error_ci", "expected_error"], "reject_curve")

    def draw(panel: Panel) -> None:
        x = curve["reject_rate"]
        panel.curve(x, curve["error"], curve["error_ci"], label="observed")
        panel.line(x, curve["expected_error"], look(1), label="expected by the model")
        # The last few cases have intervals so wide that they would flatten the curve.
        start = curve["error_ci"].isel(reject_rate=0)
        most = np.max([*curve["error"].values, *curve["expected_error"].values, *start.values])
        panel.limits("y", -0.03 * most, 1.15 * most)
        error = with_interval("error of the rest", curve["error_ci"])
        panel.describe(x="share of cases rejected", y=error)

    return figure(curve, {"error": draw}, backend, size=(780, 400))


def plot_cost_curve(curve: xr.Dataset, *, backend: str | None = None) -> PlotCollection:
    """Show the realised cost against the threshold, and that of the Bayes decisions.

    `curve` is from `cost_curve`. If the best threshold is near 0 or 1, the axis is in log odds.
    """
    require_result(curve, ["threshold", "risk", "risk_ci", "bayes_threshold"], "cost_curve")

    def draw(panel: Panel) -> None:
        x, crossing = curve["threshold"].values, curve["bayes_threshold"].item()
        least = x[curve["risk"].values.argmin()]
        inner = (x > 0) & (x < 1)
        if inner.sum() > 1 and any(0 < min(t, 1 - t) < RARE for t in (crossing, least)):
            x, crossing = _logit_x(panel, x, inner), special.logit(crossing)
        panel.curve(x, curve["risk"], curve["risk_ci"], label="one threshold")
        place = crossing, curve["bayes_risk"]
        panel.points(*place, INK._replace(marker="C4"), size=70, label="Bayes decisions")
        if np.isfinite(crossing):
            panel.guide(x=crossing)
        rule = f"{curve.attrs['action']} above this probability of {curve.attrs['state']}"
        panel.describe(x=rule, y=with_interval("cost a case", curve["risk_ci"]), width=56)

    return figure(curve, {"cost": draw}, backend)


def _logit_x(panel: Panel, shares: Floats, inner: NDArray[np.bool_]) -> Floats:
    """Return places on an x axis that stretches towards 0 and 1, and tick it."""
    decades = 10.0 ** -np.arange(1, 13)
    ticks = np.sort([*decades, 0.5, *(1 - decades)])
    ticks = ticks[(ticks >= shares[inner].min()) & (ticks <= shares[inner].max())]
    ticks = ticks[:: len(ticks) // 9 + 1]
    panel.ticks("x", special.logit(ticks), [f"{tick:.12g}" for tick in ticks])
    return special.logit(shares)


def plot_net_benefit(curve: xr.Dataset, *, backend: str | None = None) -> PlotCollection:
    """Show the decision curve: the net benefit of the model, of treating all, and of treating none.

    `curve` is from `net_benefit`.
    """
    require_result(
        curve, ["threshold", "net_benefit", "net_benefit_ci", "treat_all"], "net_benefit"
    )

    def draw(panel: Panel) -> None:
        x = curve["threshold"]
        panel.curve(x, curve["net_benefit"], curve["net_benefit_ci"], label="model")
        panel.line(x, curve["treat_all"], look(1), label="treat all")
        panel.line(x, 0 * x, INK, width=1, label="treat none")
        # Treating all falls without bound, and is of no interest once it is below treating none.
        most = np.nanmax([curve["net_benefit_ci"].max(), curve["treat_all"].max(), 0.01])
        panel.limits("y", -0.25 * most, 1.1 * most)
        benefit = with_interval("net benefit", curve["net_benefit_ci"])
        panel.describe(x=f"threshold probability of {curve.attrs['state']}", y=benefit)

    return figure(curve, {"net_benefit": draw}, backend)


def plot_compare(table: pd.DataFrame, *, backend: str | None = None) -> PlotCollection:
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
    rows = np.arange(len(table))

    def draw_estimate(panel: Panel, name: str, error: str, **options: Any) -> None:
        value, se = finite(table[name]), finite(table[error])
        panel.segments((value - se, value + se), (rows, rows))
        panel.points(value, rows, **options)

    def draw_risks(panel: Panel) -> None:
        draw_estimate(panel, "risk", "se", label="out of sample")
        if "training_risk" in table:
            panel.points(table["training_risk"], rows + 0.2, look(1), label="training")
        panel.rows([wrapped(model) for model in table.index])
        panel.describe(x="risk (± 1 standard error)", y="model")

    def draw_differences(panel: Panel) -> None:
        draw_estimate(panel, "difference", "difference_se")
        panel.guide(x=0)
        panel.rows([""] * len(rows))
        panel.describe(x="difference from the best")

    panels = {"risk": draw_risks, "difference": draw_differences}
    return figure(data, panels, backend, size=(940, 140 + 42 * len(rows)), width_ratios=[3, 2])
