"""The out-of-sample risk of a fit, from its own training cases."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Indexes
from ..core.blocks import map_blocks, progress
from ..core.errors import UnfamiliarWarning, listing, warn
from ..decision.loss_functions import required_columns
from ..decision.policy import Bound, Do, Policy
from ..fit import fitting as fitters
from ..fit.columns import factorize
from ..fit.copies import first_equal
from ..fit.fitted import Fit
from ..kernels.intervals import Interval
from ..predictive import Unfamiliar
from .copies import Copies
from .framing import (
    BaseRates,
    ScoredLoss,
    fit_task,
    policy_of_rows,
    require_scorable,
    scoring_policy,
)
from .moments import SamplingDesign
from .psis import k_limit, loo_weights
from .tasks import Forecast, Task, at_mean_costs, concatenate_forecasts
from .totals import MEASURES, Totals

FOLDS = 10
_MOST_EXACT_REFITS = 100  # where nothing is sampled, a refit costs little


def loo_risk(
    fit: Fit,
    loss: ScoredLoss = None,
    *,
    actions: Iterable[Hashable] | None = None,
    bounds: tuple[Bound, Bound] | None = None,
    do: Do = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    folds: int | None = None,
    refit: bool = True,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Estimate what the fit's decisions will cost on new cases, by leaving out each case in turn.

    Pareto smoothed importance sampling (PSIS; Vehtari, Gelman and Gabry 2017) reweights the draws
    by 1 / p(case | draw), which gives the posterior without that case. That fails where Pareto k
    is above 0.7 and the weights are uneven, and then the model is fitted again without the case.
    With over 10 such cases (100 if the draws are exact), 10-fold cross-validation runs instead.
    Rows that are copies of one another are left out together, and count as one case in the errors.

    Parameters
    ----------
    fit : Fit
    loss, actions, bounds, do, reject_unfamiliar : optional
        As in `evaluate`. Costs that vary by case carry the labels of the training rows, and the
        columns that a loss names must be features.
    prior : optional
        The states' base rates among new cases. It changes the decisions as in `Fit.decide`, and
        each case counts as its state's prior over that state's share of the training cases.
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
        The variables of `evaluate`, but for ``auc``, ``gini`` and ``ks``;
        ``training_risk`` and ``training_log_loss``, the same on the cases as they were fitted;
        ``method``, one of ``"psis"``, ``"psis+refit"`` and ``"kfold"``; and ``reliable``.
        Over ``obs``: ``loss``, ``pareto_k``, ``refitted``, ``outcome``, ``decision``, and
        ``probability`` or, for an estimate of a quantity, ``prediction``. With a `prior` or
        sampling weights, also each case's ``weight``.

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
    require_kept_columns(fit, loss, bounds)
    options: dict[str, Any] = {"actions": actions, "bounds": bounds, "do": do, "prior": prior}
    policy = scoring_policy(loss, fit.data, reject_unfamiliar=reject_unfamiliar, **options)
    return CrossValidation.of(fit, policy).result(folds, refit, ci_prob)


def require_kept_columns(fit: Fit, loss: ScoredLoss, bounds: tuple[Bound, Bound] | None) -> None:
    """Raise unless the fit can be scored, and holds each column that the loss or bounds name."""
    require_scorable(fit)
    names = required_columns(loss) if callable(loss) else []
    if isinstance(bounds, tuple | list):
        names += [x for x in bounds if isinstance(x, str)]
    if absent := [name for name in names if name not in fit.data.data_vars]:
        raise ValueError(
            f"The loss or its bounds need {listing(absent)}, but a fit keeps only its features "
            "and target. Make that a feature, or score held-out cases that have it. A loss table "
            "and bounds also take the values themselves, on the labels of the training rows."
        )


def _has_unique_level(fit: Fit, groups: Indexes) -> NDArray[np.bool_]:
    """Mark each training case whose group is the only one with some level or missing value."""
    alone = np.zeros(len(groups), dtype=bool)
    for column in fit.family.inputs():
        codes = factorize(fit.data[column.name])[0] + 1  # 0 is a missing value
        code_group_pairs = np.unique(codes.astype(np.int64) * len(groups) + groups)
        groups_with_code = np.bincount(code_group_pairs // len(groups))
        is_level = (codes == 0) | (column.levels is not None)
        alone |= (groups_with_code[codes] == 1) & is_level
    return alone


class _Reweighted(NamedTuple):
    training: Forecast  # from the draws as they are
    left_out: Forecast  # from the draws reweighted to leave each case out
    diagnostics: Forecast  # Pareto ``k``, and whether the weights are ``reliable``


@dataclass(frozen=True)
class CrossValidation:
    """A fit and the task of its own labelled cases, which lie at `rows` of the training table.

    Training rows with the same number in `groups` are left out together.
    """

    fit: Fit
    task: Task
    rows: Indexes
    groups: Indexes

    @classmethod
    def of(cls, fit: Fit, policy: Policy, groups: Indexes | None = None) -> "CrossValidation":
        """By default the groups are the fit's own copies."""
        task = fit_task(fit, fit.data, policy)
        groups = fit.training.copies() if groups is None else groups
        copies = np.bincount(groups[task.known])[groups[task.known]]
        weights = fit.training.population_weights(policy.prior)
        design = SamplingDesign(
            weights=None if weights is None else weights[task.known],
            strata=None if policy.prior is None and fit.training.prior is None else task.outcome,
            copies=copies if copies.max(initial=1) > 1 else None,
        )
        seen = task.predictive.unfamiliar
        if policy.reject_unfamiliar and seen:
            # Reweighting the draws does not make the model forget a level.
            unfamiliar = Unfamiliar(seen.cases | _has_unique_level(fit, groups)[task.known])
            task = replace(task, predictive=replace(task.predictive, unfamiliar=unfamiliar))
        return cls(fit, replace(task, design=design), np.flatnonzero(task.known), groups)

    @property
    def can_refit(self) -> bool:
        return self.fit.options is not None

    @property
    def needs_folds(self) -> bool:
        """Whether there are too many bad cases to refit each."""
        exact = self.fit.diagnostics.sampler == "exact"
        return len(np.unique(self._group[self._bad])) > (_MOST_EXACT_REFITS if exact else FOLDS)

    def forecast(self, folds: int | None, refit: bool) -> tuple[str, Forecast]:
        """Return the method's name, and each case's forecast without that case."""
        method, groups = self._plan(folds, refit)
        forecast = {
            name: values.copy() for name, values in self._importance_sampled.left_out.items()
        }
        forecast["refitted"] = np.zeros(len(self.rows), dtype=bool)
        with progress("Refitting", len(groups)) as bar:
            for cases in groups:
                for name, values in self._without(cases).items():
                    forecast[name][cases] = values
                forecast["refitted"][cases] = True
                bar.update()
        return method, forecast

    def result(self, folds: int | None, refit: bool, ci_prob: float | None) -> xr.Dataset:
        """Return the result of `loo_risk`."""
        method, forecast = self.forecast(folds, refit)
        training, _, diagnosis = self._importance_sampled
        scored, fitted = self.task.score(forecast), self.task.score(training)
        result = Totals.of(self.task, scored, ranked=False).finish(ci_prob)
        for name, each in [("training_risk", "loss"), ("training_log_loss", "log_loss")]:
            result[name] = self.task.design.mean(fitted[each].values).value
        refitted = forecast["refitted"]
        result = result.assign(method=method, reliable=refitted[self._bad].all())
        scored = scored.drop_vars([*MEASURES, "choice"], errors="ignore")
        if self.task.design.weights is not None:
            scored["weight"] = "obs", self.task.design.weights
        return result.assign(
            scored.assign(pareto_k=("obs", diagnosis["k"]), refitted=("obs", refitted))
        )

    @cached_property
    def table(self) -> xr.Dataset:
        """The columns of the task's cases."""
        assert self.task.predictive.table is not None
        return self.task.predictive.table

    @cached_property
    def _importance_sampled(self) -> _Reweighted:
        """Forecast each case from the plain and the reweighted draws, and judge the weights."""
        efficiency = min(self.fit.diagnostics.ess_bulk / self.fit.draws, 1.0)
        # Importance ratios need the likelihood as it was fitted, before any change of base rates.
        fitted, counts = None, self.fit.training.likelihood_weights()
        if self.task.policy.prior is not None or self.fit.as_sampled is not self.fit:
            fitted = fit_task(self.fit.as_sampled, self.table, Policy(losses.log))
        copies = None
        if self.task.design.copies is not None:
            same_features = first_equal(self.fit.data, self.fit.training.features)[self.rows]
            copies = Copies.of(fitted or self.task, self._group, same_features)

        def work(rows: slice) -> list[Forecast]:
            block = self.task.block(rows)
            logs = (fitted.block(rows) if fitted else block).log_joint()
            if copies and (copies.sizes[rows] > 1).any():
                copied = copies.sizes[rows] > 1
                logs = logs.copy()
                logs[copied] = copies.log_joint(self._group[rows][copied])
            logs = logs if counts is None else logs * counts[rows, None]
            weights, k, reliable = loo_weights(logs, efficiency)
            return [block.forecast(None), block.forecast(weights), {"k": k, "reliable": reliable}]

        parts = map_blocks(work, self.task.blocks(), label="Leaving out")
        return _Reweighted(*(concatenate_forecasts(list(x)) for x in zip(*parts, strict=True)))

    @cached_property
    def _group(self) -> Indexes:
        """The group of each of the task's cases."""
        return self.groups[self.rows]

    @cached_property
    def _bad(self) -> Indexes:
        """The cases whose importance weights are unreliable."""
        return np.flatnonzero(~self._importance_sampled.diagnostics["reliable"])

    def _plan(self, folds: int | None, refit: bool) -> tuple[str, list[Indexes]]:
        """Return the method's name, and the groups of cases to fit the model without."""
        if folds is not None:
            return "kfold", self._folds(folds)
        if not len(self._bad):
            return "psis", []
        if not refit:
            warn(f"{self._describe_bad()} The risk is not reliable, and probably too low.")
            return "psis", []
        if not self.can_refit:
            raise ValueError(
                f"{self._describe_bad()} A model from Fit.from_pymc cannot be fitted without them. "
                "Write it as a function build(data) and call fit(data, target, model=build), or "
                "evaluate on held-out data. loo_risk(..., refit=False) shows the unreliable figure."
            )
        if self.needs_folds:
            return "kfold", self._folds(FOLDS)
        return "psis+refit", [
            np.flatnonzero(self._group == group) for group in np.unique(self._group[self._bad])
        ]

    def _describe_bad(self) -> str:
        cases = self.table["obs"].values[self._bad]
        return (
            f"Pareto k is above {k_limit(self.fit.draws):.2g} for {len(cases):,} of "
            f"{len(self.rows):,} cases with uneven weights, obs {listing(cases, most=5)}, so "
            "reweighting the draws cannot leave them out."
        )

    def _folds(self, folds: int) -> list[Indexes]:
        """Split the groups into stratified folds, which do not depend on the order of the rows."""
        count = len(self.rows)
        if not isinstance(folds, Integral) or not 2 <= folds <= count:
            raise ValueError(f"folds is {folds!r}; give a whole number from 2 to {count:,}.")
        by_label = np.argsort(list(map(str, self.table["obs"].values)), kind="stable")
        order = np.random.default_rng(0).permutation(by_label)
        order = order[np.argsort(self.task.strata()[order], kind="stable")]
        group_rank = np.empty(count, np.intp)
        group_rank[order], groups = pd.factorize(self._group[order])
        return [
            np.flatnonzero(group_rank % folds == fold) for fold in range(min(folds, len(groups)))
        ]

    def _without(self, cases: Indexes) -> Forecast:
        """Refit without some cases and their copies, and forecast those cases."""
        kept = np.flatnonzero(~np.isin(self.groups, self._group[cases]))
        chosen = np.isin(np.arange(len(self.rows)), cases)
        policy = policy_of_rows(at_mean_costs(self.task.policy), self.table["obs"], chosen)
        with warnings.catch_warnings():
            # A level that only the left-out cases have is unfamiliar, as it would be in use.
            warnings.simplefilter("ignore", UnfamiliarWarning)
            try:
                refitted = fitters.refit(self.fit, kept)
                return fit_task(refitted, self.table.isel(obs=cases), policy).forecast()
            except ValueError as error:
                left_out = listing(self.table["obs"].values[cases], most=5)
                raise ValueError(f"Fitting again without obs {left_out} failed. {error}") from error
