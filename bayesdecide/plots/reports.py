"""The pictures that the commands save. Each function leaves out those that do not apply."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from ..core.errors import UnfamiliarWarning, plain
from ..core.tables import Table, as_table
from ..decision.loss_tables import Loss, checked_loss
from ..evaluation import curves
from ..evaluation.predictions import predictions
from ..fit.fitted import Fit
from ..io.atomic import FilePath, replacing
from .decisions import plot_case, plot_risk
from .evaluation import (
    plot_approval,
    plot_calibration,
    plot_cost_curve,
    plot_net_benefit,
    plot_reject_curve,
    plot_roc,
)
from .figures import Plot
from .models import MAX_COINS, plot_coin, plot_convergence
from .reasons import plot_reasons
from .regions import axis_features, plot_regions
from .rules import plot_rule_graph, plot_rules, plot_top_rules
from .shapes import plot_shapes, strongest_features
from .styles import Target

type Plots = dict[str, Callable[..., Plot]]

_DPI = 200  # enough for a slide


def save_fit_plots(fit: Fit, folder: FilePath) -> list[Path]:
    """Write ``convergence.png``, and a scorecard's ``shapes.png`` or a coin's ``coin.png``."""
    plots: Plots = {"convergence": partial(plot_convergence, fit)}
    if "shapes" in fit.family.plots and fit.diagnostics.ok:
        plots["shapes"] = partial(plot_shapes, fit)
    if "coin" in fit.family.plots and fit.data.sizes["obs"] <= MAX_COINS:
        plots["coin"] = partial(plot_coin, fit)
    return _save(plots, folder)


def save_decision_plots(
    fit: Fit,
    cases: Table,
    loss: Loss,
    result: xr.Dataset,
    folder: FilePath,
    *,
    names: xr.DataArray | None = None,
    **options: Any,
) -> list[Path]:
    """Write ``risk.png`` and ``regions.png``, and the closest call's ``case.png``, ``reasons.png``.

    `result` is ``fit.decide(cases, loss, **options)``. `names` is the column that names the cases.
    """
    loss = checked_loss(loss)
    plots: Plots = {}
    if "obs" not in loss.dims and len(fit.states) == 2:
        plots["risk"] = partial(plot_risk, loss, fit=fit)
    axes = [] if "obs" in loss.dims else _axes(fit)
    if len(axes) == 2:
        plots["regions"] = partial(plot_regions, fit, axes[0], axes[1], loss, **options)
    if result.sizes.get("obs"):
        closest = result["p_best"].max("action").values.argmin()
        names = result["obs"].rename("case") if names is None else names
        label = {"obs": [f"The closest call ({names.name} {plain(names.values[closest])})"]}
        plots["case"] = partial(plot_case, result.isel(obs=[closest]).assign_coords(label))
        if "reasons" in fit.family.plots:
            case = as_table(cases).isel(obs=[closest]).assign_coords(label)
            plots["reasons"] = partial(_quiet_reasons, fit, case)
    return _save(plots, folder)


def save_evaluation_plots(
    fit: Fit,
    table: Table | None,
    loss: Loss | None,
    folder: FilePath,
    *,
    prior: Any = None,
    reject_unfamiliar: bool = False,
) -> list[Path]:
    """Write a classifier's ``calibration.png`` and ``reject_curve.png``.

    Two states add ``net_benefit.png`` and ``roc.png`` of the rarer, and two actions
    ``cost_curve.png`` and ``approval.png``. With no `table`, the training cases are left out in
    turn.
    """
    if fit.kind != "states":
        return []
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):  # as evaluating did
        given = predictions(fit, table, prior, reject_unfamiliar, loss)
    plots: Plots = {}
    binary, rarer = len(fit.states) == 2, fit.states[Target.of_fit(fit).event]
    has_threshold = (
        binary and given.costs is not None and len(curves.threshold_actions(given.costs)) == 2
    )

    def add(name: str, plot: Callable[..., Plot], curve: xr.Dataset) -> None:
        plots[name] = partial(plot, curve.assign_attrs(curves.plot_attrs(fit, given)))

    if given.referred is None or not given.referred.all():
        add("calibration", plot_calibration, curves.calibration(given))
        add("reject_curve", plot_reject_curve, curves.reject_curve(given))
        if binary:
            add("net_benefit", plot_net_benefit, curves.net_benefit(given, state=rarer))
        if binary and len(set(given.familiar().truth)) == 2:
            add("roc", plot_roc, curves.roc_curve(given, state=rarer))
        if has_threshold:
            add("approval", plot_approval, curves.approval_curve(given, None, given.costs))
    if has_threshold:
        assert given.costs is not None
        add("cost_curve", plot_cost_curve, curves.cost_curve(given, None, given.costs))
    return _save(plots, folder)


def save_rule_plots(rules: xr.Dataset, folder: FilePath) -> list[Path]:
    """Write ``rules.png``, ``top_rules.png`` and ``rule_graph.png``, if there are any rules."""
    plots = {"rules": plot_rules, "top_rules": plot_top_rules, "rule_graph": plot_rule_graph}
    if not rules["count"].size:
        return []
    return _save({name: partial(plot, rules) for name, plot in plots.items()}, folder)


def _axes(fit: Fit) -> list[Hashable]:
    """Choose two numeric features: a scorecard's strongest, or else the first."""
    numeric = axis_features(fit)
    ordered = strongest_features(fit) if "reasons" in fit.family.plots else numeric
    return [name for name in ordered if name in numeric][:2]


def _quiet_reasons(fit: Fit, case: xr.Dataset, backend: str) -> Plot:
    # Deciding has warned of an unfamiliar case already.
    with warnings.catch_warnings(action="ignore", category=UnfamiliarWarning):
        return plot_reasons(fit, case, backend=backend)


def _save(plots: Mapping[str, Callable[..., Plot]], folder: FilePath) -> list[Path]:
    from matplotlib import pyplot

    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder for the plots.")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.png" for name in plots]
    for path, plot in zip(paths, plots.values(), strict=True):
        with pyplot.ioff(), replacing(path) as scratch:
            collection = plot(backend="matplotlib")
            collection.savefig(scratch, dpi=_DPI)
            pyplot.close(collection.get_viz("figure"))
    return paths
