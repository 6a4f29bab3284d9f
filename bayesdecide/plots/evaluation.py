"""The curves of the evaluation layer.

Each plot takes a `label` for the legend, which tells models apart in one ``plot_collection``.
"""

from collections.abc import Callable, Hashable

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..evaluation.binning import RARE
from .drawing import Panel, bounds, finite
from .figures import Plot, figure
from .inputs import require_result
from .scales import PERCENT, Scale
from .styles import CHOSEN, GUIDE, INK, MAIN, Style, Target, state_text
from .wording import labelled, number, percent, with_interval

_CROWDED = 0.25  # of an axis: if most bins lie within so much of one end, it is stretched


def plot_calibration(
    curve: xr.Dataset,
    *,
    state: Hashable = None,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show how often each state occurred against its predicted probability.

    If most cases have a small probability, both axes are logarithmic, except close to 0.

    Parameters
    ----------
    curve : Dataset
        From `calibration`.
    state : optional
        The one state to show; by default the rarer of two, or all of more.
    label : optional
        The model's name in the legend.
    """
    require_result(curve, ["predicted", "observed", "observed_ci", "cases"], "calibration")
    data = curve if "state" in curve.dims else curve.expand_dims("state")
    target = Target.of_result(data, (data["observed"] * data["cases"]).sum("bin"))
    several = state is None and len(target.states) > 2
    shown = list(range(len(target.states))) if several else [target.position(state)]
    data = data.isel(state=shown)
    ends = np.r_[data["predicted"].values.ravel(), data["observed_ci"].values.ravel()]
    low, high = np.nanmin(ends), np.nanmax(ends)
    wanted = PERCENT if several else _calibration_scale(data["predicted"].values, low, high)

    def draw(panel: Panel) -> None:
        scale = panel.scale("y", panel.scale("x", wanted))
        diagonal = scale.between(low, high, np.linspace(0, 1, 50))
        panel.line(diagonal, diagonal, GUIDE, width=1, label="perfect calibration")
        for row, at in enumerate(shown):
            bins = data.isel(state=row).dropna("bin", subset=["predicted"])
            x, y, style = bins["predicted"], bins["observed"], panel.series(target.style(at))
            panel.segments((x, x), bounds(bins["observed_ci"]), style, width=1.5, alpha=0.6)
            panel.line(x, y, style._replace(linestyle="C0"), width=1)
            name = labelled(label, target.text(at) if several else None)
            panel.points(x, y, style, label=name or with_interval("observed", curve["observed_ci"]))
        for axis in "xy":
            panel.limits(axis, *scale.between(low, high, [-0.03, 1.03]))
        title = "Calibration" + ("" if several else f" for {target.text(shown[0])}")
        panel.describe(x="predicted probability", y="observed share", title=title, width=48)

    panels = {"calibration": draw}
    return figure(data, panels, plot_collection, backend, size=(620, 520), inside=True)


def _calibration_scale(predicted: Floats, low: float, high: float) -> Scale:
    """Return a scale that is stretched near 0 or 1 if most of the bins are there."""
    predicted = predicted[~np.isnan(predicted)]
    for end, reach in ((0, high), (1, 1 - low)):
        away = abs(predicted - end)
        middle = np.median(away)
        if 0 < middle < min(_CROWDED * reach, 0.1):
            return Scale(end, max(away.min(), middle / 10), percent=True)
    return PERCENT


def plot_roc(
    curve: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the receiver operating characteristic, with the area under it and its standard error.

    Parameters
    ----------
    curve : Dataset
        From `roc_curve`.
    label : optional
        The model's name in the legend.
    """
    require_result(curve, ["false_positive_rate", "true_positive_rate", "auc"], "roc_curve")

    def draw(panel: Panel) -> None:
        for axis in "xy":
            panel.scale(axis, PERCENT)
            panel.limits(axis, -0.01, 1.01)
        panel.line([0, 1], [0, 1], GUIDE, width=1, label="chance")
        se = curve["auc_se"].item()
        error = f" ± {se:.3f}" if np.isfinite(se) else ""
        area = labelled(label, f"AUC {curve['auc'].item():.3f}{error}")
        rates = curve["false_positive_rate"], curve["true_positive_rate"]
        panel.line(*rates, panel.series(_state_style(curve)), label=area)
        title = f"ROC curve for {_state(curve)}"
        panel.describe(x="false positive rate", y="true positive rate", title=title, width=48)

    return figure(curve, {"roc": draw}, plot_collection, backend, size=(580, 520), inside=True)


def plot_approval(
    curve: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the bad rate against the approval rate, and beside it any profit.

    The diamonds mark the threshold that the costs imply.

    Parameters
    ----------
    curve : Dataset
        From `approval_curve`.
    label : optional
        The model's name in the legend.
    """
    require_result(curve, ["approval_rate", "bad_rate", "expected_bad_rate"], "approval_curve")
    x = curve["approval_rate"]
    rate = curve["bayes_approval_rate"].item() if "profit" in curve else 0
    bayes = curve.isel(approval_rate=abs(x.values - rate).argmin()) if rate else None

    def mark(panel: Panel, name: str, title: str, text: Callable[[float], str]) -> str:
        """Mark the Bayes threshold, if there is one, and return the panel's title."""
        panel.limits("x", 0, 1.01)
        if bayes is None:
            return title
        panel.points(rate, bayes[name], CHOSEN, size=60, label="Bayes threshold")
        with_value = f"{title}: {text(bayes[name].item())} with {rate:.0%} approved"
        return with_value if label is None else title

    def draw_bad_rate(panel: Panel) -> None:
        panel.scale("y", panel.scale("x", PERCENT))
        style = panel.series(_state_style(curve))
        _observed_and_expected(panel, x, curve, "bad_rate", style, label)
        share = with_interval(f"{_state(curve)} among the approved", curve["bad_rate_ci"])
        title = mark(panel, "bad_rate", "Bad rate", percent)
        panel.describe(x="approval rate", y=share, title=title)

    def draw_profit(panel: Panel) -> None:
        panel.scale("x", PERCENT)
        style = panel.series(MAIN if label is None else _state_style(curve))
        panel.curve(x, curve["profit"], curve["profit_ci"], style)
        title = mark(panel, "profit", "Profit", number)
        panel.guide(y=0)
        profit = with_interval("profit per applicant against declining all", curve["profit_ci"])
        panel.describe(x="approval rate", y=profit, title=title)

    panels = {"bad_rate": draw_bad_rate} | ({"profit": draw_profit} if "profit" in curve else {})
    size = (1100 if "profit" in curve else 720, 440)
    return figure(curve, panels, plot_collection, backend, size=size, inside=True)


def plot_reject_curve(
    curve: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the error among the cases that are kept against the share rejected.

    Parameters
    ----------
    curve : Dataset
        From `reject_curve`.
    label : optional
        The model's name in the legend.
    """
    require_result(curve, ["reject_rate", "error", "error_ci", "expected_error"], "reject_curve")

    def draw(panel: Panel) -> None:
        panel.scale("y", panel.scale("x", PERCENT))
        _observed_and_expected(panel, curve["reject_rate"], curve, "error", panel.series(), label)
        error = with_interval("the likeliest state is wrong, in the rest", curve["error_ci"])
        title = "Errors as the least certain cases are referred"
        panel.describe(x="share of the cases referred to a person", y=error, title=title)

    return figure(curve, {"error": draw}, plot_collection, backend, inside=True)


def _observed_and_expected(
    panel: Panel, x: xr.DataArray, curve: xr.Dataset, name: str, style: Style, label: Hashable
) -> None:
    observed, ci, expected = curve[name], curve[f"{name}_ci"], curve[f"expected_{name}"]
    panel.curve(x, observed, ci, style, label="observed" if label is None else label)
    dotted = style._replace(linestyle="C2")
    panel.line(x, expected, dotted, label="expected by the model")
    # A few cases have intervals so wide that they would flatten the curve.
    most = np.nanmax([observed.max(), expected.max(), np.median(bounds(ci)[1])])
    panel.limits("y", -0.02 * most, 1.15 * most)


def plot_cost_curve(
    curve: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the realised cost against the threshold, and that of the Bayes decisions.

    If the best threshold is near 0 or 1, the axis is stretched there.

    Parameters
    ----------
    curve : Dataset
        From `cost_curve`.
    label : optional
        The model's name in the legend.
    """
    require_result(curve, ["threshold", "risk", "risk_ci", "bayes_threshold"], "cost_curve")
    x, crossing = curve["threshold"].values, curve["bayes_threshold"].item()
    near = [t for t in (crossing, x[curve["risk"].values.argmin()]) if 0 < min(t, 1 - t) < RARE]
    scale = Scale(round(near[0]), min(near[0], 1 - near[0]) / 10, True) if near else PERCENT

    def draw(panel: Panel) -> None:
        panel.scale("x", scale)
        name = "one threshold for all" if label is None else label
        panel.curve(x, curve["risk"], curve["risk_ci"], panel.series(), label=name)
        panel.points(crossing, curve["bayes_risk"], CHOSEN, size=70, label="Bayes decisions")
        if np.isfinite(crossing):
            panel.guide(x=crossing)
        if scale.is_linear:
            panel.limits("x", *_changing(x, finite(curve["risk"]), crossing))
        has_gains = np.nanmin(finite(curve["risk"])) < 0
        cost = "mean cost (a gain is negative)" if has_gains else "mean cost"
        panel.describe(
            x=f"{curve.attrs['action']} above this probability of {_state(curve)}",
            y=with_interval(cost, curve["risk_ci"]),
            title="What each threshold would have cost",
        )

    return figure(curve, {"cost": draw}, plot_collection, backend, inside=True)


def _changing(x: Floats, y: Floats, marked: float) -> Floats:
    """Return the range of `x` that holds the `marked` value, less most of any flat end of `y`."""
    slack = 0.02 * (np.nanmax(y) - np.nanmin(y))
    left, right = (x[~(abs(y - end) <= slack)] for end in y[[0, -1]])
    if not len(left) or not len(right):
        return np.array([x.min(), x.max()])
    low, high = np.nanquantile([left.min(), right.max(), marked], [0, 1])
    margin = max(0.3 * (high - low), 0.05)
    return np.clip([low - margin, high + margin], x.min() - 0.01, x.max() + 0.01)


def plot_net_benefit(
    curve: xr.Dataset,
    *,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the decision curve: the net benefit of the model, of treating all, and of treating none.

    This is the decision curve analysis of Vickers and Elkin (2006).

    Parameters
    ----------
    curve : Dataset
        From `net_benefit`.
    label : optional
        The model's name in the legend.
    """
    require_result(
        curve, ["threshold", "net_benefit", "net_benefit_ci", "treat_all"], "net_benefit"
    )

    def draw(panel: Panel) -> None:
        x, name = curve["threshold"].values, "model" if label is None else label
        panel.scale("x", PERCENT)
        everyone, no_one = (f"treat {who} as {_state(curve)}" for who in ("all", "none"))
        panel.line(x, curve["treat_all"], Style("B2", "C1"), width=1.5, label=everyone)
        panel.line(x, 0 * x, INK, width=1, label=no_one)
        style = panel.series(_state_style(curve))
        panel.curve(x, curve["net_benefit"], curve["net_benefit_ci"], style, label=name)
        # Treating all falls without bound, and is of no interest once it is below treating none.
        most = np.nanmax([curve["net_benefit_ci"].max(), curve["treat_all"].max(), 0.01])
        panel.limits("y", -0.25 * most, 1.1 * most)
        # Nor are the thresholds far above the last at which the model gains.
        gains = x[curve["net_benefit"].values > 0.01 * most]
        panel.limits("x", x.min(), min(x.max(), 1.5 * gains.max()) if gains.any() else x.max())
        benefit = with_interval("net benefit", curve["net_benefit_ci"])
        threshold = f"threshold probability of {_state(curve)}"
        panel.describe(x=threshold, y=benefit, title="Decision curve")

    return figure(curve, {"net_benefit": draw}, plot_collection, backend, inside=True)


def _state(curve: xr.Dataset) -> str:
    return state_text(curve.attrs.get("target"), curve.attrs["state"])


def _state_style(curve: xr.Dataset) -> Style:
    """Return the style of the state that a curve is about."""
    state = curve.attrs["state"]
    states = list(curve.attrs.get("states", [state]))
    event = states.index(curve.attrs.get("rarest", state))
    return Target(None, states, event).style(states.index(state))
