"""The out-of-sample risk of a fit, from its own training cases."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.blocks import map_blocks, progress
from ..core.errors import UnfamiliarWarning, listing, warn
from ..fit import fitting as fitters
from ..fit.fitted import Fit
from ..kernels.intervals import Interval
from .framing import frame_task, require_scorable
from .psis import k_limit, loo_weights
from .tasks import Forecast, Task, joined
from .totals import MEASURES, Totals

FOLDS = 10
_MOST_EXACT_REFITS = 100  # where nothing is sampled, a refit costs little


def loo_risk(
    fit: Fit,
    loss: Any = None,
    *,
    folds: int | None = None,
    refit: bool = True,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Estimate what the fit's decisions will cost on new cases, by leaving out each case in turn.

    Pareto smoothed importance sampling (PSIS) reweights the draws by 1 / p(case | draw), which
    gives the posterior without that case. That fails where Pareto k is above 0.7 and the weights
    are uneven, and then the model is fitted again without the case. With over 10 such cases (100
    if the draws are exact), 10-fold cross-validation runs instead.

    Parameters
    ----------
    fit : Fit
    loss : optional
        As in `evaluate`. Costs that vary by case carry the labels of the training rows.
    folds : int, optional
        Ask for K-fold cross-validation, with each state spread evenly over the folds. Everything
        is learned again in each fold. The number of cases gives exact leave-one-out.
    refit : bool
        If False, fit nothing: cases with a bad k give a warning, and ``reliable`` is False.
    ci_prob : float, optional
        The mass of ``risk_ci``.

    Returns
    -------
    Dataset
        The variables of `evaluate`; ``training_risk`` and ``training_log_loss``, the same on the
        cases as they were fitted; ``method``, one of ``"psis"``, ``"psis+refit"`` and
        ``"kfold"``; and ``reliable``. Over ``obs``: ``loss``, ``pareto_k``, ``refitted``,
        ``outcome``, and ``decision`` and ``probability`` or, for a regression, ``prediction``.

    Raises
    ------
    ValueError
        If cases need a refit and the fit came from `Fit.from_pymc`, which cannot be refitted.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> fit = bd.fit(bd.simulate_loans(500, seed=1), "status", model="logistic", seed=1)
    >>> result = loo_risk(fit)
    >>> result.method.item(), bool(result.risk > result.training_risk)
    ('psis', True)
    """
    Interval.resolve(ci_prob)
    return Validation.of(fit, loss).result(folds, refit, ci_prob)


@dataclass(frozen=True)
class Validation:
    """A fit and the task of its own labelled cases, which lie at `rows` of the training table."""

    fit: Fit
    task: Task
    rows: NDArray[np.intp]

    @classmethod
    def of(cls, fit: Fit, loss: Any) -> "Validation":
        require_scorable(fit)
        task, known = frame_task(fit, fit.data, loss)
        return cls(fit, task, np.flatnonzero(known))

    @property
    def can_refit(self) -> bool:
        return self.fit.options is not None

    @property
    def needs_folds(self) -> bool:
        """Whether there are too many bad cases to refit each."""
        exact = self.fit.diagnostics.sampler == "exact"
        return len(self._bad) > (_MOST_EXACT_REFITS if exact else FOLDS)

    def result(self, folds: int | None, refit: bool, ci_prob: float | None) -> xr.Dataset:
        """Return the result of `loo_risk`."""
        method, groups = self._plan(folds, refit)
        training, forecast, diagnosis = self._weighted
        forecast = {name: values.copy() for name, values in forecast.items()}
        refitted = np.zeros(len(self.rows), dtype=bool)
        with progress("Refitting", len(groups)) as bar:
            for cases in groups:
                for name, values in self._without(cases).items():
                    forecast[name][cases] = values
                refitted[cases] = True
                bar.update()
        scored = self.task.score(forecast)
        unlabelled = self.fit.data.sizes["obs"] - len(self.rows)
        result = Totals.of(self.task, scored, unlabelled).finish(ci_prob)
        result["training_risk"] = self.task.score(training)["loss"].mean(skipna=False)
        result["training_log_loss"] = training["log_loss"].mean()
        result = result.assign(method=method, reliable=refitted[self._bad].all())
        each = scored.drop_vars(MEASURES, errors="ignore")
        return result.assign(
            each.assign(pareto_k=("obs", diagnosis["k"]), refitted=("obs", refitted))
        )

    @cached_property
    def _weighted(self) -> list[Forecast]:
        """Forecast each case from the plain and the reweighted draws, and judge the weights."""
        read = self.task.reader(self.fit)
        efficiency = min(self.fit.diagnostics.ess_bulk / self.fit.draws, 1.0)

        def work(rows: slice) -> list[Forecast]:
            block = read(rows)
            weights, k, sound = loo_weights(block.log_joint(), efficiency)
            return [block.forecast(None), block.forecast(weights), {"k": k, "sound": sound}]

        parts = map_blocks(work, self.task.blocks(self.fit), label="Leaving out")
        return [joined(list(kind)) for kind in zip(*parts, strict=True)]

    @cached_property
    def _bad(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self._weighted[2]["sound"])

    def _plan(self, folds: int | None, refit: bool) -> tuple[str, list[NDArray[np.intp]]]:
        """Return the method's name, and the groups of cases to fit the model without."""
        if folds is not None:
            return "kfold", self._folds(folds)
        if not len(self._bad):
            return "psis", []
        if not refit:
            warn(f"{self._trouble()} The risk is not reliable, and probably too low.")
            return "psis", []
        if not self.can_refit:
            raise ValueError(
                f"{self._trouble()} A model from Fit.from_pymc cannot be fitted without them. "
                "Write it as a function build(data) and call fit(data, target, model=build), or "
                "evaluate on held-out data. loo_risk(..., refit=False) shows the unreliable figure."
            )
        if self.needs_folds:
            return "kfold", self._folds(FOLDS)
        return "psis+refit", list(self._bad[:, None])

    def _trouble(self) -> str:
        cases = self.task.table["obs"].values[self._bad]
        return (
            f"Pareto k is above {k_limit(self.fit.draws):.2g} for {len(cases):,} of "
            f"{len(self.rows):,} cases with uneven weights, obs {listing(cases, most=5)}, so "
            "reweighting the draws cannot leave them out."
        )

    def _folds(self, folds: int) -> list[NDArray[np.intp]]:
        """Deal the cases out by stratum. Fits of the same rows get the same folds, in any order."""
        count = len(self.rows)
        if not isinstance(folds, Integral) or not 2 <= folds <= count:
            raise ValueError(f"folds is {folds!r}; give a whole number from 2 to {count:,}.")
        by_label = np.argsort(list(map(str, self.task.table["obs"].values)), kind="stable")
        order = np.random.default_rng(0).permutation(by_label)
        order = order[np.argsort(self.task.strata()[order], kind="stable")]
        return [np.sort(order[fold::folds]) for fold in range(folds)]

    def _without(self, cases: NDArray[np.intp]) -> Forecast:
        kept = np.delete(np.arange(self.fit.data.sizes["obs"]), self.rows[cases])
        with warnings.catch_warnings():
            # A level that only the left-out cases have is unfamiliar, as it would be in use.
            warnings.simplefilter("ignore", UnfamiliarWarning)
            try:
                return self.task.take(cases).forecast(fitters.refit(self.fit, kept))
            except ValueError as error:
                left_out = listing(self.task.table["obs"].values[cases], most=5)
                raise ValueError(f"Fitting again without obs {left_out} failed. {error}") from error
