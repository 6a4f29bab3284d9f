"""Risk against probability, and the risks of one case."""

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing, plain
from ..core.labels import position
from ..core.samples import find_sample_dims
from ..decision.discriminants import thresholds
from ..decision.loss_tables import Loss, checked_loss
from ..decision.summaries import Measure, criterion_of
from ..fit.fitted import Fit
from .drawing import Panel, finite
from .figures import Draw, Plot, figure
from .inputs import case_name, find, one_case, require_fit, require_result
from .scales import PERCENT, Scale
from .styles import CHOSEN, INK, MAX_ACTIONS, Style, Target, loss_styles
from .wording import percent, value_text, with_interval, wrapped

_RARE = 0.03  # a band of probability that a linear axis would hide
_NEAR = 0.2  # if all thresholds are so near one end, only that part of the axis is shown


def plot_risk(
    loss: Loss,
    *,
    state: Hashable = None,
    fit: Fit | None = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show each action's risk against a state's probability, and the band in which it wins.

    Of more than twelve actions it shows only the least risk.

    Parameters
    ----------
    loss : DataArray or mapping
        The costs of one case, for two states. Draws of costs are averaged.
    state : optional
        The state whose probability is on the axis; by default the costlier to miss, or on a tie
        the last one listed.
    fit : Fit, optional
        It names the target, and makes its rarer state the default, as in the fit's other plots.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``risk`` (action, probability), and ``lower`` and ``upper`` as
        `thresholds` gives them.
    """
    loss = checked_loss(loss)
    loss = loss.astype(float).mean(find_sample_dims(loss))
    costs = one_case(loss.to_dataset(name="cost"), ["action", "state"])["cost"]
    if costs.sizes["state"] != 2:
        raise ValueError(
            f"One probability describes two states, but the loss has "
            f"{listing(costs['state'].values)}. With more, use plot_case or plot_regions."
        )
    if fit is not None:
        require_fit(fit)
        costs = costs.isel(state=find(costs["state"].values, fit.states, "fit's states"))
    target = Target.of_loss(costs) if fit is None else Target.of_fit(fit)
    at = target.position(state)
    bands = thresholds(costs).isel(state=at)
    cuts = np.unique(bands["upper"].values[(bands["upper"] > 0) & (bands["upper"] < 1)])
    scale, grid, window = PERCENT, np.linspace(0, 1, 1001), np.array([0.0, 1.0])
    # The axis is stretched at 0 or at 1 if thresholds lie close to that end alone.
    rare = (cuts < _RARE).any(), (cuts > 1 - _RARE).any()
    if rare[0] != rare[1] and costs.sizes["action"] <= MAX_ACTIONS:
        end = float(rare[1])
        scale = Scale(end, abs(cuts - end).min() / 3, percent=True)
        grid = np.r_[0, scale.between(0, 1, grid[1:-1]), 1]
    elif len(cuts) and cuts.max() < _NEAR:
        window[1] = np.ceil(25 * cuts.max()) / 10
    elif len(cuts) and cuts.min() > 1 - _NEAR:
        window[0] = 1 - np.ceil(25 * (1 - cuts.min())) / 10
    probability = xr.DataArray(grid, {"probability": grid})
    # A forbidden state that is impossible costs nothing; inf * 0 is NaN.
    cost_if_state, cost_otherwise = (
        costs.isel(state=at, drop=True),
        costs.isel(state=1 - at, drop=True),
    )
    risk = (cost_if_state * probability).fillna(0) + (cost_otherwise * (1 - probability)).fillna(0)
    data = bands.assign(risk=risk).assign_coords(costs["action"].coords)

    def draw(panel: Panel) -> None:
        panel.scale("x", scale)
        risk, title = "expected loss", "The action of least expected loss"
        if costs.sizes["action"] > MAX_ACTIONS:
            panel.line(grid, data["risk"].min("action"))
            title = f"The least expected loss of {costs.sizes['action']:,} actions"
        else:
            _draw_lines(panel, data, loss_styles(costs, target), window)
            _tick_cuts(panel, scale, cuts, window)
        panel.limits("x", *window)
        if (costs < 0).any():
            risk += " (a gain is negative)"
        panel.describe(x=f"probability of {target.text(at)}", y=risk, title=title)

    return figure(data, {"risk": draw}, plot_collection, backend, legend="action")


def _draw_lines(
    panel: Panel, data: xr.Dataset, styles: dict[Hashable, Style], window: Floats
) -> None:
    shown = data["risk"].sel(probability=slice(*window))
    risk = finite(shown)
    low, high = np.nanmin(risk), np.nanmax(risk)
    # One costly mistake would flatten the crossings, which are what matters.
    high = min(high, low + 3 * (np.nanmax(finite(shown.min("action"))) - low) or high)
    span, scale = high - low or 1, panel.scale("x", PERCENT)
    low, strip, top = low - 0.03 * span, high + 0.03 * span, high + 0.16 * span
    for at, (action, style) in enumerate(styles.items()):
        one = data.isel(action=at)
        lower, upper = np.clip([one["lower"].item(), one["upper"].item()], *window)
        if upper > lower:
            panel.band([lower, upper], low, top, style, alpha=0.1)
            panel.band([lower, upper], strip, top, style, alpha=0.25)
        name = wrapped(action, 20)
        room = np.ptp(scale.transform([lower, upper])) / np.ptp(scale.transform(window))
        if room > 0.017 * max(map(len, name.split("\n"))):
            panel.text(scale.between(lower, upper, 0.5), (strip + top) / 2, name)
        panel.line(one["probability"], one["risk"].where(one["risk"] <= high), style, label=action)
    panel.limits("y", low, top)


def _tick_cuts(panel: Panel, scale: Scale, cuts: Floats, window: Floats) -> None:
    """Tick the probabilities at which the decision changes, and round ones where there is room."""
    room = 0.11 * np.ptp(scale.transform(window))

    def spaced(values: Iterable[float]) -> list[float]:
        kept: list[float] = []
        for value in values:
            if (abs(scale.transform(kept) - scale.transform(value)) > room).all():
                kept.append(value)
        return kept

    upper = spaced(
        [*cuts, *(np.linspace(window[0], window[1], 6) if scale.is_linear else scale.ticks(window))]
    )
    lower = spaced(cut for cut in cuts if cut not in upper)  # on a second line
    ticks = sorted(upper + lower)
    # Three digits would round a threshold near 1 up to it.
    texts = [f"{100 - float(f'{100 - 100 * x:.2g}'):g}%" if x > 0.99 else percent(x) for x in ticks]
    texts = [f"\n{text}" if x in lower else text for x, text in zip(ticks, texts, strict=True)]
    panel.ticks("x", ticks, texts)


def plot_case(
    result: xr.Dataset, *, plot_collection: Plot | None = None, backend: str | None = None
) -> Plot:
    """Show each action's risk for one case, with its interval, and how often it is the best.

    Of more than twelve actions, numbers are drawn as curves; of labels, the twelve of least risk.
    If the decision is expected to gain, the risks are shown as gains.

    Parameters
    ----------
    result : Dataset
        One case of `decide`, `Fit.decide` or `choose`, such as ``result.sel(obs=17)``.
    """
    if isinstance(result, xr.Dataset) and "at_bound" in result:
        raise ValueError(
            "This decision is an amount, so the result holds the risk of that amount alone. To "
            "see the risk against the amount, call plot_risk_curve(fit, case, loss, bounds=...)."
        )
    require_result(result, ["decision", "risk", "risk_ci", "p_best"], "decide")
    case = one_case(result, ["action", "state", "ci_bound"])
    referred = case.attrs.get("reject_unfamiliar") and case.get("unfamiliar", False)
    decision = plain(case["decision"].values[()])
    title = f"{case_name(case)}: the decision is {value_text(decision)}"
    title += " (unfamiliar)" if referred else ""
    risks, chosen = case["risk"].values.copy(), position(case["action"].values, decision)
    measure, count = Measure.of(risks[chosen], criterion_of(case)), case.sizes["action"]
    draws: tuple[Draw, Draw]
    if count > MAX_ACTIONS and case["action"].dtype.kind in "iuf":
        case, height = case.sortby("action"), 400
        draws = partial(_risk_curve, case=case, measure=measure), partial(_best_curve, case=case)
    else:
        if count > MAX_ACTIONS:
            risks[chosen] = -np.inf
            case = case.isel(action=np.argsort(risks, kind="stable")[:MAX_ACTIONS])
            title += f" (best {MAX_ACTIONS} of {count:,})"
        height = 160 + 45 * case.sizes["action"]
        draws = partial(_risk_rows, case=case, measure=measure), partial(_best_rows, case=case)

    def draw_risks(panel: Panel) -> None:
        draws[0](panel)
        panel.describe(title=title, width=44)

    panels = {"risk": draw_risks, "p_best": draws[1]}
    return figure(case, panels, plot_collection, backend, size=(860, height), width_ratios=[3, 2])


def _row_styles(case: xr.Dataset) -> list[Style]:
    """Set the decision apart. The colours are left to the states, which a result does not rank."""
    chosen = position(case["action"].values, case["decision"].values[()])
    return [CHOSEN if at == chosen else Style("B3") for at in range(case.sizes["action"])]


def _risk_rows(panel: Panel, case: xr.Dataset, measure: Measure) -> None:
    for row, style in enumerate(_row_styles(case)):
        shown = measure.sign * case[["risk", "risk_ci"]].isel(action=row)
        panel.ranges(shown["risk"], shown["risk_ci"], row, style, size=70)
    notes = np.where(np.isinf(case["risk"]), "\n(forbidden)", "")
    panel.rows([wrapped(x) + note for x, note in zip(case["action"].values, notes, strict=True)])
    panel.describe(x=with_interval(measure.name, case))


def _best_rows(panel: Panel, case: xr.Dataset) -> None:
    for row, (style, share) in enumerate(
        zip(_row_styles(case), case["p_best"].values, strict=True)
    ):
        panel.bar(share, row, style)
        panel.text(share + 0.03, row, f"{share:.0%}", horizontal_align="left")
    panel.rows([""] * case.sizes["action"])
    panel.ticks("x", [0, 0.5, 1], ["0%", "50%", "100%"])
    panel.limits("x", 0, 1.25)
    panel.describe(x="probability of being best")


def _risk_curve(panel: Panel, case: xr.Dataset, measure: Measure) -> None:
    shown, chosen = measure.sign * case[["risk", "risk_ci"]], case["decision"].item()
    panel.curve(case["action"], shown["risk"], shown["risk_ci"], panel.series())
    panel.points(chosen, shown["risk"].sel(action=chosen), CHOSEN, size=70)
    panel.describe(x="action", y=with_interval(measure.name, case))


def _best_curve(panel: Panel, case: xr.Dataset) -> None:
    best = case.isel(action=case["p_best"].values > 0)
    panel.scale("y", PERCENT)
    panel.segments((best["action"],) * 2, (0, best["p_best"]), INK)
    panel.points(best["action"], best["p_best"], INK, size=20)
    panel.describe(x="action", y="probability of being best")
