"""Why one case got its prediction."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from ..core.tables import Table, as_table, require_columns
from ..fit.fitted import Fit
from .drawing import Panel, bounds
from .figures import Plot, figure
from .inputs import case_name, one_case, require_result, require_top
from .styles import GUIDE, INK, Target
from .wording import value_text, with_interval, wrapped


def plot_reasons(
    reasons: Fit | xr.Dataset,
    case: Table | None = None,
    *,
    state: Hashable = None,
    top: int = 12,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the features that move one case's log odds the most, with their values and intervals.

    Parameters
    ----------
    reasons : Fit or Dataset
        A fit, to explain `case`. Or one case of `Fit.explain`.
    case : table or dict, optional
        One row, whose values are shown beside the features' names.
    state : optional
        Whose log odds; by default the rarer of two states, or the case's likeliest of more.
    top : int
        How many features.
    """
    require_top(top)
    data = _explanation(reasons, case)
    target = Target.of_result(data, data["baseline"])
    odds = (data["baseline"] + data["contribution"].sum("feature")).values
    at = int(odds.argmax()) if state is None and len(odds) > 2 else target.position(state)
    data = data.isel(state=at)
    data = data.isel(feature=np.argsort(-abs(data["contribution"].values), kind="stable")[:top])
    values, names = data["contribution"].values, data["feature"].values
    if "value" in data.coords:
        names = np.array([f"{x} = {y}" for x, y in zip(names, data["value"].values, strict=True)])
    towards = target.style(at), f"towards {target.states[at]}"
    away = GUIDE, f"away from {target.states[at]}"
    if len(odds) == 2:
        away = target.style(1 - at), f"towards {target.states[1 - at]}"

    def draw(panel: Panel) -> None:
        rows = np.arange(len(values))
        for row in np.argsort(values < 0, kind="stable"):
            style, label = away if values[row] < 0 else towards
            panel.bar(values[row], row, style, label=label)
        panel.segments(bounds(data["contribution_ci"]), (rows, rows), INK, width=1)
        panel.guide(x=0)
        panel.rows([wrapped(name, 44) for name in names])
        change = with_interval(f"effect on the log odds of {target.text(at)}", data)
        panel.describe(x=change, title=f"{case_name(data)} against the average case", width=46)

    size = (860, 140 + 32 * len(values))
    return figure(data, {"reasons": draw}, plot_collection, backend, size=size)


def _explanation(source: Fit | xr.Dataset, case: Table | None) -> xr.Dataset:
    """Return one case's contributions over (feature, state), with its values as text."""
    row = None if case is None else as_table(case)
    if row is not None and row.sizes["obs"] != 1:
        raise ValueError(f"This plot shows one case, but case has {row.sizes['obs']:,} rows.")
    if isinstance(source, Fit):
        if row is None:
            raise ValueError("Give the case to explain, as in plot_reasons(fit, {'income': 900}).")
        target = Target.of_fit(source)
        source = source.explain(row).assign_attrs(
            target=str(target.name), rarest=str(target.states[target.event])
        )
    require_result(source, ["contribution", "contribution_ci", "baseline"], "Fit.explain")
    data = one_case(source, ["feature", "state", "ci_bound"])
    data = data if "state" in data.dims else data.expand_dims("state")
    if row is None:
        return data
    require_columns(row, data["feature"].values, "to show the case's values")
    texts = [value_text(row[name].values[0]) for name in data["feature"].values]
    data = data.drop_vars("obs", errors="ignore") if isinstance(case, dict) else data
    return data.assign_coords(value=("feature", texts))
