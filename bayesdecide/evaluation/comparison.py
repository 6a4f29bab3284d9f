"""Ranking models by what their decisions cost out of sample."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import label_array, locate, match, positions
from ..core.probabilities import Probabilities
from ..core.tables import Table, as_table, require_columns
from ..decision.policy import Bound, Do, Policy, on_obs
from ..decision.pricing import ListedPricing
from ..fit.fitted import Fit
from ..predictive import QuantityPredictive, StatePredictive
from .copies import shared_groups
from .framing import (
    BaseRates,
    ScoredLoss,
    fit_task,
    is_unlabelled,
    probabilities_task,
    require_no_options,
    scorable_pair,
    scoring_policy,
    states_of,
)
from .loo import FOLDS, CrossValidation, require_kept_columns
from .moments import Mean, SamplingDesign, bessel
from .tasks import StateTask, Task
from .totals import MEASURES, Totals
from .uncertainty import CellCosts, mean_bounds

_SIMULATIONS = 20_000
_FAMILYWISE_ERROR = 0.05  # the chance of telling any model from the best, if all are as good


def compare(
    fits: Mapping[Hashable, Fit | Probabilities],
    loss: ScoredLoss = None,
    *,
    data: Table | None = None,
    folds: int | None = None,
    actions: Iterable[Hashable] | None = None,
    bounds: tuple[Bound, Bound] | None = None,
    do: Do = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    target: Hashable | None = None,
    states: Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """Rank models by their out-of-sample risk, best first.

    Parameters
    ----------
    fits : mapping
        ``{name: fit}``, all of the same target and, without `data`, of the same rows. With `data`,
        any may instead be another model's probabilities for those cases, as in `evaluate`.
    loss : optional
        As in `evaluate`. Without one, models are ranked by log loss.
    data : table, optional
        Held-out cases to score on, in place of `loo_risk`.
    folds : int, optional
        As in `loo_risk`. If one model needs K-fold, all get it, with the same folds: it trains on
        fewer rows, which would count against that model alone.
    actions, bounds, do, prior, reject_unfamiliar : optional
        As in `loo_risk`, or with `data` in `evaluate`. The last two apply to the fits alone.
    target : str, optional
        The column of `data` that the probabilities predict; by default the target of the fits.
    states : sequence, optional
        The labels of any unlabelled arrays of probabilities.

    Returns
    -------
    DataFrame
        A row for each model: ``risk`` and ``se``; ``difference`` from the best, and
        ``difference_se``, which pairs the cases; ``p_best``, the probability that its true risk is
        the least, by a normal approximation; ``too_close``, which marks the models that these
        cases cannot tell from the best, and then the best too; ``log_loss``, unless it would set a
        mass against a density; ``method``; and ``training_risk``, unless `data` is given.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> x = np.linspace(-2, 2, 40)
    >>> past = pd.DataFrame({"x": x, "y": x**2 + np.random.default_rng(1).normal(0, 0.3, 40)})
    >>> fits = {d: bd.fit(past, "y", model="regression", degree=d, seed=1) for d in (1, 2)}
    >>> compare(fits, "squared").index.tolist()
    [2, 1]
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("compare takes a dict of one or more fits: {name: fit}.")
    if data is not None and folds is not None:
        raise ValueError("Give data= to score on held-out cases, or folds=, but not both.")
    own = {name: fit for name, fit in fits.items() if isinstance(fit, Fit)}
    if not own:
        require_no_options(prior, reject_unfamiliar)
    options: dict[str, Any] = {"actions": actions, "bounds": bounds, "do": do, "prior": prior}
    options["reject_unfamiliar"] = reject_unfamiliar
    if data is None:
        _require_fits(fits, loss, bounds)
        policy = scoring_policy(loss, next(iter(own.values())).data, **options)
        groups = dict(zip(own, shared_groups(list(own.values())), strict=True))
        runs = {name: CrossValidation.of(fit, policy, groups[name]) for name, fit in own.items()}
        tasks = {name: run.task for name, run in runs.items()}
    else:
        tasks = _held_out_tasks(fits, data, scoring_policy(loss, data, **options), target, states)
    _require_same_target(tasks)
    comparable = _log_losses_comparable(tasks)
    _require_same_cases(tasks)
    tasks = _with_same_weights(tasks)
    if data is None:
        runs = {name: replace(run, task=tasks[name]) for name, run in runs.items()}
        results = _cross_validated(runs, folds)
    else:
        results = [_held_out(task) for task in tasks.values()]
    names = pd.Index(list(fits), name="model", tupleize_cols=False)
    table = _ranked(results, list(tasks.values()), names)
    return table if comparable else table.drop(columns="log_loss")


def _ranked(results: list[xr.Dataset], tasks: list[Task], names: pd.Index) -> pd.DataFrame:
    """Return the table of `compare`, from each model's loss on each case."""
    first, sides = results[0], ("one fit", "another")
    losses = np.column_stack([match(result["loss"], first, names=sides) for result in results])
    shown = [x for x in ("risk", "se", "training_risk", "log_loss", "method") if x in first]
    table = pd.DataFrame([{x: result[x].item() for x in shown} for result in results], names)
    best = table["risk"].to_numpy().argmin()
    with np.errstate(invalid="ignore"):
        differences = np.where(losses == losses[:, [best]], 0, losses - losses[:, [best]])
    design = tasks[0].design
    mean = design.mean(differences)
    table.insert(2, "difference", mean.value)
    table.insert(3, "difference_se", mean.se)
    table.insert(4, "p_best", _probability_best(differences, design, mean))
    costs = [_costs_by_state(*pair, first) for pair in zip(tasks, results, strict=True)]
    pairs = max(len(names) * (len(names) - 1) / 2, 1)
    prob = 1 - _FAMILYWISE_ERROR / pairs  # Bonferroni's correction
    close = np.zeros(len(names), bool)
    for at, difference in enumerate(differences.T):
        if at != best:
            close[at] = not _lower_bound(difference, design, costs[at], costs[best], prob) > 0
    close[best] = close.any()
    table.insert(5, "too_close", close)
    return table.sort_values("risk", kind="stable")


def _costs_by_state(task: Task, result: xr.Dataset, first: xr.Dataset) -> xr.DataArray | None:
    """Return what each decision would cost in each state, on the labels of the first result."""
    if task.scoring_rule or not isinstance(task, StateTask):
        return None
    choice, listed = result["decision"].values, "action" in result.dims
    if isinstance(task.pricing, ListedPricing):
        choice = positions(task.pricing.ordered, choice)
    costs = result["probability"].copy(data=task.costs_by_state(choice))
    costs = costs.assign_coords(choice=("obs", choice if listed else np.zeros(len(choice), int)))
    return match(costs, first["probability"], names=("one fit", "another"))


def _lower_bound(
    differences: Floats,
    design: SamplingDesign,
    ours: xr.DataArray | None,
    best: xr.DataArray | None,
    prob: float,
) -> float:
    """Return the lower confidence bound of a model's mean difference from the best."""
    cells = None
    if ours is not None and best is not None:
        own, other = ours["choice"].values, best["choice"].values
        pairs, distinct = pd.factorize(own * (other.max() + 1) + other)
        with np.errstate(invalid="ignore"):
            cells = CellCosts.of(ours.values - best.values, pairs, len(distinct))
    return mean_bounds(design.mean(differences, skew=True), prob, cells)[0]


def _require_fits(
    fits: Mapping[Hashable, Fit | Probabilities],
    loss: ScoredLoss,
    bounds: tuple[Bound, Bound] | None,
) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ValueError(
                f"{name!r} is a {type(fit).__name__}, not a Fit. Probabilities from elsewhere need "
                "held-out cases, since those for a model's own training cases would win unfairly. "
                "Predict cases that no model has seen, and pass them as data=."
            )
        require_kept_columns(fit, loss, bounds)


def _held_out_tasks(
    models: Mapping[Hashable, Fit | Probabilities],
    data: Table,
    policy: Policy,
    target: Hashable | None,
    states: Sequence[Hashable] | None,
) -> dict[Hashable, Task]:
    table = as_table(data).compute()
    fits = [fit for fit in models.values() if isinstance(fit, Fit)]
    target = fits[0].target if target is None and fits else target
    known = fits[0].states if fits else states_of(policy)

    def task(model: Fit | Probabilities) -> Task:
        if isinstance(model, Fit):
            return fit_task(model, table, policy)
        if target is None:
            raise ValueError("Say which column of data the probabilities predict, with target=.")
        require_columns(table, [target], "as the target")
        given = model
        if isinstance(model, xr.DataArray):
            given = on_obs(model, data)
        elif isinstance(model, Mapping):
            given = {
                k: on_obs(x, data) if isinstance(x, xr.DataArray) else x for k, x in model.items()
            }
        labels = states if is_unlabelled(model) else None
        y, probabilities = scorable_pair(table[target], given, known, labels)
        # A model's own cases come with their table, in their own order.
        columns = table if isinstance(probabilities, xr.DataArray) else None
        return probabilities_task(y, probabilities, policy, columns)

    return {name: task(model) for name, model in models.items()}


def _predicted(task: Task) -> tuple[str, NDArray[np.generic]]:
    """Return what a model predicts: words for a message, and the labels that must agree."""
    predictive = task.predictive
    if isinstance(predictive, StatePredictive) and predictive.kind == "states":
        return "predicts the states", predictive.states
    if predictive.kind == "quantity":
        return "predicts", label_array(["a quantity"])
    return "is a density of the columns", label_array(predictive.inputs or ())


def _require_same_target(tasks: Mapping[Hashable, Task]) -> None:
    (name, (kind, labels)), *others = ((name, _predicted(task)) for name, task in tasks.items())
    for other, (other_kind, theirs) in others:
        if kind != other_kind or len(labels) != len(theirs) or positions(labels, theirs).min() < 0:
            raise ValueError(
                f"{name!r} {kind} {listing(labels)}, but {other!r} {other_kind} "
                f"{listing(theirs)}. Compare models of the same target."
            )


def _base_measure(task: Task) -> str:
    """Describe the measure with respect to which a model's densities are defined."""
    predictive = task.predictive
    if not isinstance(predictive, QuantityPredictive) or predictive.distribution.discrete:
        return "a probability for each outcome"
    atoms = predictive.distribution.atoms
    ends = [end for end, atom in zip(("least", "greatest"), atoms, strict=True) if atom]
    return "a density" + (f" with a mass at its {' and '.join(ends)} value" if ends else "")


def _log_losses_comparable(tasks: Mapping[Hashable, Task]) -> bool:
    """Tell whether the log losses can be compared, and raise if not and they are the risk."""
    for (name, ours), (other, theirs) in pairwise(tasks.items()):
        if _base_measure(ours) != _base_measure(theirs):
            if not ours.scoring_rule:
                return False
            raise ValueError(
                f"{name!r} gives {_base_measure(ours)}, but {other!r} gives "
                f"{_base_measure(theirs)}, so their log losses cannot be compared. Rank them by a "
                "loss, such as 'squared'."
            )
    return True


def _observed(task: Task) -> dict[str, xr.DataArray]:
    """Return what a task scores, with the labels of its cases."""
    predictive = task.predictive
    if predictive.kind == "none":
        assert predictive.table is not None
        return {f"the column {x!r}": predictive.table[x] for x in predictive.inputs or ()}
    y = predictive.states[task.outcome] if isinstance(predictive, StatePredictive) else task.outcome
    return {"the target": xr.DataArray(y, {"obs": predictive.layout["obs"].variable}, "obs")}


def _require_same_cases(tasks: Mapping[Hashable, Task]) -> None:
    """Raise unless the scored rows have the same labels and the same outcomes in every model."""
    observed = {name: _observed(task) for name, task in tasks.items()}
    for (name, ours), (other, theirs) in pairwise(observed.items()):
        for what, values in ours.items():
            try:
                counterpart = match(theirs[what], values, names=(repr(other), repr(name)))
            except ValueError as error:
                raise ValueError(
                    f"The fits {name!r} and {other!r} are of different rows, so their risks cannot "
                    f"be paired. Fit both to the same rows, or pass held-out data=. {error}"
                ) from error
            codes, distinct = pd.factorize(values.values)
            differs = values.copy(data=positions(distinct, counterpart.values) != codes)
            if differs.any():
                raise ValueError(
                    f"The fits {name!r} and {other!r} are of different rows or targets: they "
                    f"differ in {what} at {locate(differs)}. Fit both to the same table."
                )


def _with_same_weights(tasks: dict[Hashable, Task]) -> dict[Hashable, Task]:
    """Score every model on the population that any of them was weighted to."""
    weighted = [name for name, task in tasks.items() if task.design.weights is not None]
    if not weighted:
        return tasks
    first = tasks[weighted[0]]
    given = _observed(first)["the target"].copy(data=first.design.weights)

    def reweighted(name: Hashable, task: Task) -> Task:
        weights = match(given, _observed(task)["the target"], names=("one fit", "another")).values
        own = task.design.weights
        if own is not None and not np.allclose(own / own.mean(), weights / weights.mean()):
            raise ValueError(
                f"{weighted[0]!r} and {name!r} are weighted to different populations, so their "
                "risks cannot be compared. Give compare one prior=, or fit with the same weights."
            )
        strata = None if first.design.strata is None else task.outcome
        return replace(task, design=replace(task.design, weights=weights, strata=strata))

    return {name: reweighted(name, task) for name, task in tasks.items()}


def _cross_validated(
    runs: Mapping[Hashable, CrossValidation], folds: int | None
) -> list[xr.Dataset]:
    all_folded = folds is None and any(run.can_refit and run.needs_folds for run in runs.values())
    return [
        run.result(FOLDS if all_folded and run.can_refit else folds, True, None)
        for run in runs.values()
    ]


def _held_out(task: Task) -> xr.Dataset:
    scored = task.score(task.forecast())
    result = Totals.of(task, scored, ranked=False).finish().assign(method="held_out")
    return scored.drop_vars(MEASURES, errors="ignore").assign(result)


def _probability_best(differences: Floats, design: SamplingDesign, mean: Mean) -> Floats:
    """Return each column's probability of having the least true mean. Equal columns split it.

    The means are simulated as jointly normal. The R of the centred differences' QR decomposition
    is a square root of their covariance, even if that is singular.
    """
    probs = np.zeros(differences.shape[1])
    if mean.summed("count") < 1.5:
        return probs + np.nan
    finite = np.isfinite(mean.se)
    duplicates, _ = pd.factorize(
        pd.Series([difference.tobytes() for difference in differences.T[finite]], dtype=object)
    )
    distinct = np.flatnonzero(finite)[np.unique(duplicates, return_index=True)[1]]
    centred = [
        (differences[rows][:, distinct] - mean.strata[stratum].mean[distinct])
        * np.sqrt(bessel(count) * (1 if weights is None else weights[1][:, None]))
        for stratum, rows, count, weights in design.parts(len(differences))
    ]
    factor = np.linalg.qr(np.concatenate(centred), mode="r") / mean.summed("weight")
    noise = np.random.default_rng(0).standard_normal((_SIMULATIONS, len(factor))) @ factor
    means = mean.value[distinct] + noise
    wins = np.bincount(means.argmin(axis=1), minlength=len(distinct)) / _SIMULATIONS
    probs[finite] = (wins / np.bincount(duplicates))[duplicates]
    return probs
