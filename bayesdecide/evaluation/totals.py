"""Sufficient statistics of scored cases. They add up across tables, and then give the result."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from .baselines import baseline_of
from .ranking import Ranking
from .tasks import NO_CASES, Task
from .uncertainty import mean_interval

# Each is the mean of the cases' own values of the same name.
MEASURES = ("log_loss", "brier", "error", "reject_rate", "mse")


@dataclass(frozen=True)
class Totals:
    """All that `evaluate` keeps of a table. Those of its parts add up to that of the whole.

    `sums` holds by name whatever adds up: each `Mean`, counts, `CellCosts`, the baseline and
    the `Ranking`.
    """

    unlabelled: int = 0
    sums: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, scored: xr.Dataset | None = None, *, ranked: bool = True) -> Self:
        """Reduce what `Task.score` returned, by default for the draws as they are.

        Cases are `ranked` only if one fit predicts them all. Leaving a case out moves its
        probability away from its own state, which would break every tie against the truth.
        """
        unlabelled = len(task.known) - len(task.outcome)
        if not len(task.outcome):
            return cls(unlabelled)
        scored = task.score(task.forecast()) if scored is None else scored
        means = [name for name in ("loss", *MEASURES) if name in scored]
        sums: dict[str, Any] = {
            x: task.design.mean(scored[x].values, skew=x == "loss") for x in means
        }
        sums |= {
            "cells": task.cells(scored),
            "cases": len(task.outcome),
            "confusion": task.confusion(scored),
            "cost_draws": task.cost_draws(scored),
            "baseline": baseline_of(task, scored),
        }
        if ranked and scored.sizes.get("state") == 2:
            probability = scored["probability"].values
            sums["ranking"] = Ranking.of(probability, task.outcome, task.design.weights)
        return cls(unlabelled, {name: value for name, value in sums.items() if value is not None})

    def __add__(self, other: "Totals") -> "Totals":
        both = {
            name: self.sums[name] + other.sums[name] for name in self.sums if name in other.sums
        }
        return Totals(self.unlabelled + other.unlabelled, self.sums | other.sums | both)

    @property
    def empty(self) -> bool:
        """Whether no case has both an outcome and some weight."""
        return not (self.sums and self.sums["loss"].strata)

    def finish(self, ci_prob: float | None = None) -> xr.Dataset:
        """Return the result of `evaluate`."""
        if self.empty:
            raise ValueError(NO_CASES)
        loss = self.sums["loss"]
        result: dict[str, Any] = {"risk": loss.value, "se": loss.se}
        result["risk_ci"] = mean_interval(loss, xr.DataArray(), ci_prob, self.sums.get("cells"))
        if "cost_draws" in self.sums:
            spread = self.sums["cost_draws"].std() if np.isfinite(loss.value) else np.inf
            result["cost_sd"] = spread / loss.summed("weight")
        if "baseline" in self.sums:
            result |= self.sums["baseline"].variables()
        for name in MEASURES:
            if name in self.sums:
                result[name], result[f"{name}_se"] = self.sums[name].value, self.sums[name].se
        if "ranking" in self.sums:
            result |= self.sums["ranking"].variables()
        if "confusion" in self.sums:
            result["confusion"] = self.sums["confusion"]
        return xr.Dataset(result | {"cases": self.sums["cases"], "unlabelled": self.unlabelled})
