"""The out-of-sample risk of a fit, from its own training cases."""

import warnings
from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Floats, Indexes
from ..core.blocks import map_blocks, progress
from ..core.errors import UnfamiliarWarning, listing, warn
from ..decision.loss_functions import required_columns
from ..decision.policy import Bound, Do, Policy
from ..fit import fitting as fitters
from ..fit.columns import factorize
from ..fit.copies import first_equal
from ..fit.family import Family
from ..fit.fitted import Fit
from ..fit.training import Training
from ..inference.settings import Sampling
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
_BATCH_SHARE, _MOST_BATCHED = 0.01, 50  # of all the cases, and how many, that one refit may lack
_MOST_EXPLAINED = 0.01  # of the variance of one's log likelihood, by those of the others
_OPTIMISM = 4.0  # in total log loss, for each weight of a kernel: the most seen on simulated truths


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
    Such cases share a refit if they say next to nothing about each other. Where that takes over
    10 refits (100 if the draws are exact), 10-fold cross-validation runs instead.
    Reweighting cannot take a case out of the flexible model's kernel. Unless the cases are so many
    that this hardly matters, two more fits each learn the kernel without a third of them.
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


@runtime_checkable
class Tuned(Protocol):
    """A family whose prior has so many fitted weights that it remembers single cases."""

    @property
    def tuned_count(self) -> int: ...

    def tuned_without(self, training: Training, rows: Indexes) -> Family: ...


def _tuned_without(fit: Fit, rows: Indexes) -> Fit:
    """Learn the prior without some training rows, and sample the posterior of all of them."""
    assert isinstance(fit.family, Tuned)
    family, sizes = fit.family.tuned_without(fit.training, rows), fit.posterior.sizes
    sampling = Sampling(sizes["draw"], sizes["chain"], fit.seed)
    _, idata, diagnostics = family.fit(fit.training, sampling)
    return replace(fit, family=family, idata=idata, diagnostics=diagnostics).checked()


def _unrelated_batches(log_likelihood: Floats, size: int) -> list[list[int]]:
    """Deal cases into batches of at most `size`, in which the others hardly bear on any one.

    To first order, leaving out one case moves another's log density by minus the covariance of
    their log likelihoods over the draws. Ranks stand in for those, which have heavy tails.
    """
    ranks = pd.DataFrame(log_likelihood).rank(axis=1).to_numpy()
    with np.errstate(invalid="ignore"):
        explained = np.corrcoef(ranks) ** 2 - 1 / ranks.shape[1]  # less what chance gives
    np.fill_diagonal(explained, 0)
    batches: list[list[int]] = []
    for case in range(len(ranks)):
        for batch in batches:
            among = explained[np.ix_([*batch, case], [*batch, case])]
            if len(batch) < size and (among.sum(axis=1) < _MOST_EXPLAINED).all():
                batch.append(case)
                break
        else:
            batches.append([case])
    return batches


class _Reweighted(NamedTuple):
    training: Forecast  # from the draws as they are
    left_out: Forecast  # from the draws reweighted to leave each case out
    diagnostics: Forecast  # Pareto ``k``, and whether the weights are ``reliable``


@dataclass(frozen=True)
class CrossValidation:
    """A fit and the task of its own labelled cases, which lie at `rows` of the training table.

    Training rows with the same number in `groups` are left out together. Given the `plain`
    forecasts of a `Tuned` family, it corrects them with priors that are learned again.
    """

    fit: Fit
    task: Task
    rows: Indexes
    groups: Indexes
    plain: _Reweighted | None = None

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
        """Whether the bad cases call for too many refits."""
        return self._run(None, True)._refits is None

    def forecast(self, folds: int | None, refit: bool) -> tuple[str, Forecast]:
        """Return the method's name, and each case's forecast without that case."""
        run = self._run(folds, refit)
        method, groups = run._plan(folds, refit)
        forecast = {name: x.copy() for name, x in run._importance_sampled.left_out.items()}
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
        run = self._run(folds, refit)
        training, _, diagnosis = run._importance_sampled
        scored, fitted = self.task.score(forecast), self.task.score(training)
        result = Totals.of(self.task, scored, ranked=False).finish(ci_prob)
        for name, each in [("training_risk", "loss"), ("training_log_loss", "log_loss")]:
            result[name] = self.task.design.mean(fitted[each].values).value
        refitted = forecast["refitted"]
        result = result.assign(method=method, reliable=refitted[run._bad].all())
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

    def _run(self, folds: int | None, refit: bool) -> "CrossValidation":
        """Return the validation whose reweighted draws are to be used."""
        return (self._corrected or self) if refit and folds is None else self

    @cached_property
    def _corrected(self) -> "CrossValidation | None":
        """A validation without the prior's optimism, if that may pass the log loss's error."""
        family = self.fit.family
        if not isinstance(family, Tuned) or not family.tuned_count:
            return None
        log_loss = self.task.score(self._importance_sampled.left_out)["log_loss"].values
        cases = len(np.unique(self._group))
        matters = _OPTIMISM * family.tuned_count > log_loss.std() * cases**0.5
        return replace(self, plain=self._importance_sampled) if matters else None

    @cached_property
    def _importance_sampled(self) -> _Reweighted:
        """Forecast each case from the plain and the reweighted draws, and judge the weights."""
        if self.plain is None:
            return self._reweighted()
        # A kernel that has seen a case flatters it, and one from two thirds of the cases is worse
        # than the fit's own by about half as much. With one third left as it is, the two cancel.
        result, folds = deepcopy(self.plain), self._folds(3)[:2]
        with progress("Refitting", len(folds)) as bar, warnings.catch_warnings():
            warnings.simplefilter("ignore", UnfamiliarWarning)
            for cases in folds:
                tuned = _tuned_without(self.fit, self.rows[cases])
                other = self.of(tuned, self.task.policy, self.groups)._reweighted()
                for ours, theirs in zip(result[1:], other[1:], strict=True):
                    for name, values in ours.items():
                        values[cases] = theirs[name][cases]
                bar.update()
        return result

    def _reweighted(self) -> _Reweighted:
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
            return "psis+refit" if self.plain else "psis", []
        if not refit:
            warn(f"{self._describe_bad()} The risk is not reliable, and probably too low.")
            return "psis", []
        if not self.can_refit:
            raise ValueError(
                f"{self._describe_bad()} A model from Fit.from_pymc cannot be fitted without them. "
                "Write it as a function build(data) and call fit(data, target, model=build), or "
                "evaluate on held-out data. loo_risk(..., refit=False) shows the unreliable figure."
            )
        if self._refits is None:
            return "kfold", self._folds(FOLDS)
        return "psis+refit", self._refits

    @cached_property
    def _refits(self) -> list[Indexes] | None:
        """The cases that each refit leaves out, or None if too many refits are needed."""
        groups, firsts = np.unique(self._group[self._bad], return_index=True)
        exact = self.fit.diagnostics.sampler == "exact"
        most = _MOST_EXACT_REFITS if exact else FOLDS
        size = 1 if exact else int(np.clip(_BATCH_SHARE * len(self.rows), 1, _MOST_BATCHED))
        if len(groups) > most * size:
            return None
        batches = [[at] for at in range(len(groups))]
        if size > 1 and len(groups) > 1:
            batches = _unrelated_batches(self._log_likelihood(self._bad[firsts]), size)
        if len(batches) > most:
            return None
        return [np.flatnonzero(np.isin(self._group, groups[batch])) for batch in batches]

    def _log_likelihood(self, cases: Indexes) -> Floats:
        """Return the log likelihood of some of the task's cases, over (case, draw)."""
        task = fit_task(self.fit.as_sampled, self.table.isel(obs=cases), Policy(losses.log))
        return np.concatenate([task.block(rows).log_joint() for rows in task.blocks()])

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
