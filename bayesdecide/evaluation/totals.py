"""Sufficient statistics of scored cases. They add up across tables, and then give the result."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.labels import positions
from .tasks import NO_CASES, Task
from .uncertainty import Moments, normal_interval

# Each is the mean of the cases' own values of the same name.
MEASURES = ("log_loss", "brier", "error", "reject_rate", "mse")


@dataclass(frozen=True)
class Totals:
    """All that `evaluate` keeps of a table. Those of its parts add up to that of the whole.

    `sums` holds `Moments` and arrays by name; `constants` labels the constant actions.
    """

    unlabelled: int = 0
    sums: dict[str, Any] = field(default_factory=dict)
    constants: NDArray[Any] | None = None

    @classmethod
    def of(cls, task: Task, scored: xr.Dataset, unlabelled: int) -> Self:
        """Reduce what `Task.score` returned."""
        sums: dict[str, Any] = {
            name: Moments.of(scored[name].values) for name in ("loss", *MEASURES) if name in scored
        }
        if "decision" in scored:
            sums["confusion"] = _confusion(scored)
        if (draws := task.cost_draws(scored)) is not None:
            sums["cost_draws"] = draws.values
        if (constants := task.constants()) is None:
            return cls(unlabelled, sums)
        sums["baseline"] = Moments.of(constants.values)
        with np.errstate(invalid="ignore"):
            sums["savings"] = Moments.of(constants.values - scored["loss"].values[:, None])
        return cls(unlabelled, sums, constants["action"].values)

    def __add__(self, other: "Totals") -> "Totals":
        both = {
            name: self.sums[name] + other.sums[name] for name in self.sums if name in other.sums
        }
        constants = other.constants if self.constants is None else self.constants
        return Totals(self.unlabelled + other.unlabelled, self.sums | other.sums | both, constants)

    def finish(self, ci_prob: float | None = None) -> xr.Dataset:
        """Return the result of `evaluate`."""
        if not self.sums:
            raise ValueError(NO_CASES)
        loss = self.sums["loss"]
        result = xr.Dataset({"risk": loss.mean, "se": loss.se})
        result["risk_ci"] = normal_interval(result["risk"], result["se"], ci_prob)
        if "cost_draws" in self.sums:
            finite = np.isfinite(loss.total)
            result["cost_sd"] = self.sums["cost_draws"].std() / loss.count if finite else np.inf
        if self.constants is not None:
            best = self.sums["baseline"].mean.argmin()
            result["baseline_action"] = self.constants[best]
            result["baseline_risk"] = self.sums["baseline"].mean[best]
            result["savings"] = self.sums["savings"].mean[best]
            result["savings_se"] = self.sums["savings"].se[best]
        for name in (name for name in MEASURES if name in self.sums):
            result[name], result[f"{name}_se"] = self.sums[name].mean, self.sums[name].se
        if "confusion" in self.sums:
            result["confusion"] = self.sums["confusion"]
        return result.assign(cases=loss.count, unlabelled=self.unlabelled)


def _confusion(scored: xr.Dataset) -> xr.DataArray:
    labels = {dim: scored[dim].values for dim in ("action", "state")}
    counts = np.zeros([len(values) for values in labels.values()], dtype=np.int64)
    chosen = positions(labels["action"], scored["decision"].values)
    np.add.at(counts, (chosen, positions(labels["state"], scored["outcome"].values)), 1)
    return xr.DataArray(counts, labels)
