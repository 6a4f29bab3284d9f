"""Risk against probability, and the risks of one case."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import listing, plain
from ..core.labels import position
from ..core.samples import find_sample_dims
from ..decision.discriminants import thresholds
from ..decision.loss_tables import Loss, checked_loss
from .drawing import (
    MOST_ACTIONS,
    Panel,
    action_looks,
    figure,
    finite,
    number,
    with_interval,
    wrapped,
)
from .inputs import case_name, find, one_case, require_result


def plot_risk(loss: Loss, *, state: Any = None, backend: str | None = None) -> PlotCollection:
    """Show each action's risk against a state's probability, and the band in which it wins.

    Of more than twelve actions it shows only the least risk.

    Parameters
    ----------
    loss : DataArray or mapping
        The costs of one case, for two states. Draws of costs are averaged.
    state : optional
        The state whose probability is on the axis; by default the last one listed.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``risk`` (action, probability), and ``lower`` and ``upper`` as
        `thresholds` gives them.
    """
    data = risk_lines(loss, state)
    draw = draw_risk if data.sizes["action"] <= MOST_ACTIONS else _draw_least_risk
    return figure(data, {"risk": partial(draw, data=data)}, backend, legend="action")


def risk_lines(loss: Loss, state: Any) -> xr.Dataset:
    """Return each action's risk over a grid of probabilities, and its band."""
    loss = checked_loss(loss)
    loss = loss.astype(float).mean(find_sample_dims(loss))
    costs = one_case(loss.to_dataset(name="cost"), ["action", "state"])["cost"]
    if costs.sizes["state"] != 2:
        raise ValueError(
            f"One probability describes two states, but the loss has "
            f"{listing(costs['state'].values)}. With more, use plot_case or plot_regions."
        )
    at = 1 if state is None else find(costs["state"].values, [state], "state")[0]
    chance = xr.DataArray(np.linspace(0, 1, 1001), {"probability": np.linspace(0, 1, 1001)})
    # A forbidden state that is impossible costs nothing; inf * 0 is NaN.
    here, there = costs.isel(state=at, drop=True), costs.isel(state=1 - at, drop=True)
    risk = (here * chance).fillna(0) + (there * (1 - chance)).fillna(0)
    return thresholds(costs).isel(state=at).assign(risk=risk).assign_coords(costs["action"].coords)


def draw_risk(panel: Panel, data: xr.Dataset) -> None:
    risk = finite(data["risk"])
    low, high = np.nanmin(risk), np.nanmax(risk)
    # One dear mistake would flatten the crossings, which are what matters.
    high = min(high, low + 3 * (np.nanmax(finite(data["risk"].min("action"))) - low) or high)
    span = high - low or 1
    low, top = low - 0.03 * span, high + 0.16 * span
    for at, (action, style) in enumerate(action_looks(data).items()):
        own = data.isel(action=at)
        lower, upper = own["lower"].item(), own["upper"].item()
        if upper > lower:
            panel.band([lower, upper], low, top, style, alpha=0.14)
            panel.band([lower, upper], high, top, style, alpha=0.25)
        name = wrapped(action, 20)
        if upper - lower > 0.017 * max(map(len, name.split("\n"))):  # if it has room
            panel.text((lower + upper) / 2, high + 0.08 * span, name, size=10)
        panel.line(own["probability"], own["risk"].where(own["risk"] <= high), style, label=action)
    cuts = np.unique(data["upper"].where((data["upper"] > 0) & (data["upper"] < 1), drop=True))
    ticks = [*cuts[np.diff(cuts, prepend=-1) > 0.06]]
    ticks += [tick for tick in np.linspace(0, 1, 5) if (abs(cuts - tick) > 0.08).all()]
    panel.ticks("x", sorted(ticks), [f"{tick:.2g}" for tick in sorted(ticks)])
    panel.limits("x", 0, 1)
    panel.limits("y", low, top)
    panel.describe(x=f"probability of {plain(data['state'].item())}", y="risk (expected loss)")


def _draw_least_risk(panel: Panel, data: xr.Dataset) -> None:
    panel.line(data["probability"], data["risk"].min("action"))
    panel.limits("x", 0, 1)
    chance = f"probability of {plain(data['state'].item())}"
    panel.describe(x=chance, y=f"least risk of {data.sizes['action']:,} actions")


def plot_case(result: xr.Dataset, *, backend: str | None = None) -> PlotCollection:
    """Show each action's risk for one case, with its interval, and how often it is the best.

    Of more than twelve actions, numbers are drawn as curves; of labels, the twelve of least risk.

    Parameters
    ----------
    result : Dataset
        One case of `decide`, `Fit.decide` or `choose`, such as ``result.sel(obs=17)``.
    """
    if isinstance(result, xr.Dataset) and "at_bound" in result:
        raise ValueError(
            "This decision is an amount, so the result holds the risk of that amount alone. To "
            "see the risk against the amount, decide with actions=np.linspace(low, high, 100)."
        )
    require_result(result, ["decision", "risk", "risk_ci", "p_best"], "decide")
    case = one_case(result, ["action", "state", "ci_bound"])
    referred = case.attrs.get("reject_unfamiliar") and case.get("unfamiliar", False)
    title = f"{case_name(case)}: {case['decision'].item()}{' (unfamiliar)' if referred else ''}"
    if (count := case.sizes["action"]) > MOST_ACTIONS:
        if case["action"].dtype.kind in "iuf":
            return _plot_amounts(case.sortby("action"), title, backend)
        risks = case["risk"].values.copy()
        risks[position(case["action"].values, case["decision"].item())] = -np.inf
        case = case.isel(action=np.argsort(risks, kind="stable")[:MOST_ACTIONS])
        title += f" (best {MOST_ACTIONS} of {count:,})"
    styles = action_looks(case)

    def draw_risks(panel: Panel) -> None:
        for row, style in enumerate(styles.values()):
            own = case.isel(action=row)
            panel.ranges(own["risk"], own["risk_ci"], row, style, size=70)
        notes = np.where(np.isinf(case["risk"]), "\n(forbidden)", "")
        panel.rows([wrapped(action) + note for action, note in zip(styles, notes, strict=True)])
        panel.describe(x=with_interval("risk", case), title=title)

    def draw_shares(panel: Panel) -> None:
        for row, (style, share) in enumerate(zip(styles.values(), case["p_best"], strict=True)):
            panel.band([0, share], row - 0.25, row + 0.25, style, alpha=0.8)
            panel.text(share.item() + 0.03, row, number(share.round(2)), horizontal_align="left")
        panel.rows([""] * len(styles))
        panel.ticks("x", [0, 0.5, 1], ["0", "0.5", "1"])
        panel.limits("x", 0, 1.25)
        panel.describe(x="probability of being best")

    panels = {"risk": draw_risks, "p_best": draw_shares}
    return figure(case, panels, backend, size=(860, 150 + 45 * len(styles)), width_ratios=[3, 2])


def _plot_amounts(case: xr.Dataset, title: str, backend: str | None) -> PlotCollection:
    """Do `plot_case` for many actions that are numbers."""
    amounts, chosen = case["action"], case["decision"].item()

    def draw_risks(panel: Panel) -> None:
        panel.curve(amounts, case["risk"], case["risk_ci"])
        panel.points(chosen, case["risk"].sel(action=chosen), size=70)
        panel.describe(x="action", y=with_interval("risk", case), title=title)

    def draw_shares(panel: Panel) -> None:
        best = case.isel(action=case["p_best"].values > 0)
        panel.segments((best["action"],) * 2, (0, best["p_best"]))
        panel.points(best["action"], best["p_best"], size=20)
        panel.describe(x="action", y="probability of being best")

    panels = {"risk": draw_risks, "p_best": draw_shares}
    return figure(case, panels, backend, size=(860, 380), width_ratios=[3, 2])
