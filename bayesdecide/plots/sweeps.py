"""Risk along a numeric action, and along a parameter of the loss."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import UnfamiliarWarning, listing
from ..core.labels import position, positions
from ..core.probabilities import Probabilities
from ..core.tables import Table, as_table, is_numeric
from ..decision.bayes_action import decide
from ..decision.choices import choose
from ..decision.loss_functions import Function, unwrapped
from ..decision.loss_tables import Loss, checked_loss
from ..decision.summaries import Measure, at_grid_end
from ..fit.fitted import Fit
from ..losses.of_points import SHAPES
from .drawing import Panel, bounds, finite
from .figures import Plot, figure
from .inputs import case_name, find, require_fit
from .scales import PERCENT
from .styles import CHOSEN, INK, MAX_ACTIONS, Style, Target, action_styles, loss_styles, nth_style
from .wording import labelled, number, value_text, with_interval

_STEPS, _MAX_CASES, _MAX_LINES = 101, 6, 6


def plot_risk_curve(
    fit: Fit,
    cases: Table,
    loss: Function,
    *,
    bounds: tuple[float, float] | None = None,
    actions: Iterable[float] | None = None,
    do: Hashable | None = None,
    prior: Any = None,
    ci_prob: float | None = None,
    label: Hashable = None,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the risk of each amount, such as a stock or a price, and mark the best.

    If the best amounts are expected to gain, the risks are shown as gains.

    Parameters
    ----------
    fit, cases, loss, do, prior, ci_prob
        As in `Fit.decide`. Each of up to six cases gets a curve.
    bounds : pair of numbers
        The least and the greatest amount.
    actions : sequence of numbers
        Or the amounts that can be chosen.
    label : optional
        The name of these curves in the legend.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``risk`` and ``risk_ci`` over (obs, action), and each case's ``decision``
        and ``least_risk``.
    """
    require_fit(fit)
    table = as_table(cases)
    if not 1 <= table.sizes["obs"] <= _MAX_CASES:
        raise ValueError(
            f"There are {table.sizes['obs']:,} cases, and each gets a curve. Give 1 to 6 of them."
        )
    decide_cases = partial(fit.decide, table.compute(), loss, do=do, prior=prior, ci_prob=ci_prob)
    curves = best = decide_cases(actions=_amounts(bounds, actions))
    least = curves["risk"].sel(action=curves["decision"]).values
    if bounds is not None:
        with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):  # said once
            best = decide_cases(bounds=bounds)
        least = best["risk"].values
    data = curves[["risk", "risk_ci"]].assign(decision=best["decision"], least_risk=("obs", least))
    measure, name = Measure.of(least.sum()), _action_name(loss, do)
    names = _case_names(table)
    at_bound = at_grid_end(best) if bounds is None else best["at_bound"].values

    def draw(panel: Panel) -> None:
        for at, case in enumerate(names):
            curve, style = data.isel(obs=at), panel.series(nth_style(at))
            risk, ci, top = (measure.sign * curve[x] for x in ("risk", "risk_ci", "least_risk"))
            amount = number(curve["decision"].item()) + (" (a bound)" if at_bound[at] else "")
            text = labelled(label, None if len(least) == 1 else case)
            if text:
                text = f"{text}, best at {amount}"
            panel.curve(data["action"], risk, ci, style, label=text)
            panel.points(curve["decision"], top, CHOSEN, size=60)
        title = f"The best {name}"
        if not text:
            title += f" is {amount}, with an {measure.name} of {number(top.item())}"
        panel.describe(x=name, y=with_interval(measure.name, curves), title=title)

    return figure(data, {"risk": draw}, plot_collection, backend, inside=True)


def _case_names(table: xr.Dataset) -> list[str]:
    """Name cases by their row labels, or if those only count the rows, by a column that differs."""
    rows = range(table.sizes["obs"])
    if table["obs"].values.tolist() == list(rows):
        for name in sorted(table.data_vars, key=lambda name: is_numeric(table[name])):
            texts = [f"{name} = {value_text(value)}" for value in table[name].values]
            if len(set(texts)) == len(texts):
                return texts
    return [case_name(table.isel(obs=at)) for at in rows]


def _amounts(bounds: Any, actions: Any) -> Floats:
    given = np.array(bounds if actions is None else list(actions))
    listed = given.ndim == 1 and len(given) > 1 and given.dtype.kind in "iuf"
    if (bounds is None) == (actions is None) or not listed or not np.isfinite(given).all():
        raise ValueError(
            "A curve needs either bounds=(low, high) or actions=[...], of finite numbers. For "
            "actions that are labels, use plot_case."
        )
    return np.unique(given if bounds is None else np.linspace(given[0], given[-1], _STEPS))


def _action_name(loss: Function, do: Hashable) -> str:
    """Call an amount what the model or the loss function calls it."""
    if isinstance(do, str):
        return do
    function = unwrapped(loss)[0]
    names = [] if function in SHAPES else list(inspect.signature(function).parameters)
    return names[1] if len(names) > 1 and len(names[1]) > 1 else "amount"


def plot_sensitivity(
    probabilities: Probabilities | None,
    loss: Loss | Function,
    vary: Hashable,
    values: Sequence[float],
    *,
    plot_collection: Plot | None = None,
    backend: str | None = None,
    **options: Any,
) -> Plot:
    """Show how the risks and the decisions change with one parameter of the loss.

    The second panel has, for one case, each action's probability of being best: the acceptability
    curve. For many cases it has the share that gets each action, and for an amount its mean.

    Parameters
    ----------
    probabilities
        As in `decide`, such as ``fit.cases(data)``. None if `loss` returns what `choose` takes.
    loss : callable or DataArray
        A function ``loss(y, action, ...)``, a loss table, or a function that takes the parameter
        and returns a table.
    vary : str or pair
        The name of the function's argument. For a table, the cell ``(action, state)``, or an action
        that is to cost the same in every state.
    values : sequence of numbers
        Those to try.
    **options
        Of `decide`, such as ``actions``, ``bounds`` or ``do``.

    Returns
    -------
    PlotCollection
        Its ``data`` has means over the cases, along ``value``: ``least_risk``, that of the Bayes
        decisions; for listed actions each one's ``risk``, ``p_best`` and ``share`` of the cases;
        and for numeric ones the ``decision``.
    """
    grid = _values(values)
    name, loss_at = _varied(loss, vary)
    decided = choose if probabilities is None else partial(decide, probabilities)
    means = [_means(decided(loss_at(value), **options).compute()) for value in grid.tolist()]
    data = xr.concat(means, "value", "all", coords="minimal", compat="override", join="exact")
    data = data.assign_coords(value=grid)
    measure, one_case = Measure.of(float(data["least_risk"].sum())), data.attrs["cases"] == 1
    is_amount = "decision" in data and not 0 < data.sizes.get("action", 0) <= MAX_ACTIONS
    amount = _action_name(loss, options.get("do")) if callable(loss) else "amount"
    typical = None if probabilities is None else loss_at(grid[len(grid) // 2].item())
    styles = {} if is_amount else _sweep_styles(data, typical)

    def draw_risks(panel: Panel) -> None:
        least = measure.sign * data["least_risk"].values
        if not one_case or is_amount:
            panel.line(grid, least, INK, width=3, label="the best for each" if styles else None)
        for action, style in styles.items():
            series = data.isel(action=position(data["action"].values, action))
            if one_case:
                panel.band(grid, *bounds(measure.sign * series["risk_ci"]), style)
            panel.line(grid, measure.sign * series["risk"], style, label=action)
        title = "Each action" if one_case else "One action for all, or the best for each"
        title = title if styles else f"With the best {amount}"
        risk = with_interval(measure.name, data) if one_case and styles else measure.name
        panel.describe(x=name, y=risk if one_case else f"{risk} per case", title=title)

    def draw_decisions(panel: Panel) -> None:
        if is_amount:
            panel.line(grid, data["decision"], panel.series())
            axis = amount if one_case else f"mean {amount}"
            panel.describe(x=name, y=axis, title=f"The best {amount}")
            return
        panel.scale("y", PERCENT)
        for action, style in styles.items():
            series = data.isel(action=position(data["action"].values, action))
            panel.line(grid, series["p_best" if one_case else "share"], style)
        panel.limits("y", -0.02, 1.02)
        share = "probability of being best" if one_case else "share of the cases"
        panel.describe(x=name, y=share, title="The best action")

    panels = {"risk": draw_risks, "decision": draw_decisions}
    return figure(data, panels, plot_collection, backend, size=(1060, 420))


def _values(values: Sequence[float]) -> Floats:
    grid = np.unique(values)
    if len(grid) < 2 or grid.dtype.kind not in "iuf" or np.isnan(finite(grid)).any():
        raise ValueError(f"values is {listing(grid)}; give two or more finite numbers to try.")
    return grid


def _varied(loss: Any, vary: Any) -> tuple[str, Callable[[float], Any]]:
    """Return the parameter's name, and a function from its value to the loss."""
    if isinstance(loss, str) or callable(loss):
        function, fixed = unwrapped(loss)
        arguments = inspect.signature(SHAPES.get(function, function)).parameters
        free = [x for x in arguments.values() if x.name not in {*fixed, vary}]
        # A function builds a table if it needs no other argument; a loss needs y and the action.
        builds = function not in SHAPES and all(x.default is not x.empty for x in free)
        skipped = 0 if builds or function in SHAPES else 2
        names = list(arguments)[skipped:]
        if vary not in names:
            raise ValueError(f"vary is {vary!r}; the loss has the parameters {listing(names)}.")
        if builds:
            return str(vary), lambda value: function(**fixed | {vary: value})
        return str(vary), lambda value: partial(function, **fixed | {vary: value})
    table = checked_loss(loss).astype(float)
    is_cell = isinstance(vary, tuple) and len(vary) == 2
    cell = xr.DataArray(True)
    for dim, label in zip(("action", "state"), vary if is_cell else [vary], strict=False):
        (at,) = find(table[dim].values, [label], dim)
        cell = cell & (table[dim] == table[dim].values[at])
    name = f"cost of {vary[0]} if {vary[1]}" if is_cell else f"cost of {vary}"
    return name, lambda value: table.where(~cell, value)


def _means(result: xr.Dataset) -> xr.Dataset:
    """Average a result of `decide` over its cases."""
    decision = result["decision"]
    if not decision.size:
        raise ValueError("There are no cases to decide. Give one or more.")
    means = xr.Dataset(attrs=result.attrs | {"cases": decision.size})
    if decision.dtype.kind in "iuf":
        means["decision"] = decision.values.mean()
    if "at_bound" in result:
        return means.assign(least_risk=result["risk"].values.mean())
    count = result.sizes["action"]
    chosen = positions(result["action"].values, decision.values.ravel())
    risks = result["risk"].transpose(*decision.dims, "action").values.reshape(-1, count)
    names = ["risk", "p_best", "risk_ci"] if decision.size == 1 else ["risk", "p_best"]
    return means.assign(result[names].mean(decision.dims).data_vars).assign(
        least_risk=risks[np.arange(len(chosen)), chosen].mean(),
        share=("action", np.bincount(chosen, minlength=count) / len(chosen)),
    )


def _sweep_styles(data: xr.Dataset, loss: object) -> dict[Hashable, Style]:
    """Choose the actions to draw: all, or of many those most often taken."""
    styles = action_styles(data)
    if isinstance(loss, xr.DataArray | Mapping):
        costs = checked_loss(loss)
        costs = costs.mean([dim for dim in costs.dims if dim not in ("action", "state")])
        styles = loss_styles(costs, Target.of_loss(costs))
    if len(styles) <= MAX_ACTIONS:
        return styles
    taken = data["share"].sum("value").values
    often = np.argsort(-taken, kind="stable")[: min(np.count_nonzero(taken), _MAX_LINES)]
    return action_styles(data.isel(action=np.sort(often)))
