"""Evaluating each group of cases apart: segments, periods, protected groups."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.arrays import as_array
from ..core.errors import LimitError, listing
from ..core.labels import label_array, match, position, sorted_labels
from ..core.tables import require_columns
from ..decision.pricing import ListedPricing
from ..fit.columns import factorize
from .framing import policy_of_rows
from .tasks import NO_CASES, DecisionTask, Task
from .totals import Totals

MAX_GROUPS = 1000
MISSING = "missing"


def group_labels(by: object, table: xr.Dataset | None, cases: xr.DataArray) -> xr.DataArray:
    """Return each case's group, from the name of a column or from labels that match the cases."""
    if np.isscalar(by):
        if table is None:
            raise ValueError(
                f"by is {by!r}, but outcomes and probabilities have no columns. Give a label for "
                "each case, as in by=table['region']."
            )
        require_columns(table, [by], "by by=")
        return table[by]
    labels = as_array(by, "by")
    if labels.ndim != 1 or labels.size != cases.size:
        raise ValueError(
            f"by has {labels.size:,} values for {cases.size:,} cases. Give the name of one column, "
            "or a label for each case. To cross two columns, join their labels."
        )
    return match(labels.rename({labels.dims[0]: "obs"}), cases, names=("by", "the cases"))


@dataclass(frozen=True)
class Segments:
    """The `Totals` of each group. Those of the parts of a table add up."""

    groups: dict[Hashable, Totals] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_few(list(self.groups))

    @classmethod
    def of(cls, task: Task, labels: xr.DataArray) -> Self:
        """Split a task by the labels of all its table's rows, with or without an outcome."""
        codes, names = factorize(labels)
        _require_few(names)
        if (codes < 0).any():
            if MISSING not in names:
                names.append(MISSING)
            codes = np.where(codes < 0, position(names, MISSING), codes)
        unlabelled = np.bincount(codes[~task.known], minlength=len(names)).tolist()
        codes = codes[task.known]
        return cls(
            {
                name: Totals(unlabelled[at]) + _totals_of(task, codes == at)
                for at, name in enumerate(names)
            }
        )

    def __add__(self, other: "Segments") -> "Segments":
        both = {name: self.groups.get(name, Totals()) + x for name, x in other.groups.items()}
        return Segments(self.groups | both)

    def whole(self) -> Totals:
        """Return the totals of all the groups together."""
        return sum(self.groups.values(), Totals())

    def finish(self, ci_prob: float | None = None) -> xr.Dataset:
        """Return the result of `evaluate` over ``group``. One with no outcome has no figures."""
        labels = sorted_labels(list(self.groups))
        each = [self.groups[label] for label in labels]
        scored = [at for at, totals in enumerate(each) if not totals.empty]
        if not scored:
            raise ValueError(NO_CASES)
        results = [_with_shares(each[at], ci_prob) for at in scored]
        result = xr.concat(results, pd.Index(scored, name="group"), data_vars="all", join="exact")
        result = result.reindex(group=range(len(each)), fill_value={"cases": 0, "confusion": 0})
        result["unlabelled"] = "group", [totals.unlabelled for totals in each]
        return result.assign_coords(group=label_array(labels))


def _totals_of(task: Task, rows: NDArray[np.bool_]) -> Totals:
    """Score some of a task's cases, and count how many got each listed action."""
    if not rows.any():
        return Totals()
    part = replace(
        task,
        predictive=task.select(rows) if task.select else task.predictive.given({}, rows),
        policy=policy_of_rows(task.policy, task.predictive.layout["obs"], rows),
        outcome=task.outcome[rows],
        known=np.ones(rows.sum(), bool),
        design=task.design[rows],
    )
    forecast = part.forecast()
    totals = Totals.of(part, part.score(forecast))
    if isinstance(part, DecisionTask) and isinstance(pricing := part.pricing, ListedPricing):
        actions, chosen = pricing.actions.values, pricing.precedence.take(forecast["choice"])
        taken = np.bincount(chosen, part.design.weights, len(actions))
        totals.sums["taken"] = xr.DataArray(taken, {"action": actions})
    return totals


def _with_shares(totals: Totals, ci_prob: float | None) -> xr.Dataset:
    result, taken = totals.finish(ci_prob), totals.sums.get("taken")
    return result if taken is None else result.assign(share=taken / taken.sum())


def _require_few(groups: list[Hashable]) -> None:
    if len(groups) > MAX_GROUPS:
        raise LimitError(
            f"by has {len(groups):,} different values, {listing(groups, most=3)}; the limit is "
            f"{MAX_GROUPS:,} groups. Cut numbers into bands, and dates into periods."
        )
