"""Ranking models by what their decisions cost out of sample."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import locate, match
from ..core.tables import Table
from ..fit.fitted import Fit
from .framing import frame_task, require_scorable
from .loo import FOLDS, Validation
from .totals import Totals
from .uncertainty import Moments

_SIMULATIONS = 20_000


def compare(
    fits: Mapping[Hashable, Fit], loss: Any = None, *, data: Table = None, folds: int | None = None
) -> pd.DataFrame:
    """Rank models by their out-of-sample risk, best first.

    Parameters
    ----------
    fits : mapping
        ``{name: fit}``, all of the same target and, without `data`, of the same rows.
    loss : optional
        As in `evaluate`. Without one, models are ranked by log loss.
    data : table, optional
        Held-out cases to score on, in place of `loo_risk`.
    folds : int, optional
        As in `loo_risk`. If one model needs K-fold, all get it, with the same folds: it trains on
        fewer rows, which would count against that model alone.

    Returns
    -------
    DataFrame
        A row for each model: ``risk`` and ``se``; ``difference`` from the best, and
        ``difference_se``, which pairs the cases; ``p_best``, the probability that its true risk is
        the least, by a normal approximation; ``log_loss``; ``method``; and ``training_risk``,
        unless `data` is given.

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
    _require_same_question(fits)
    results = _validated(fits, loss, folds) if data is None else _held_out(fits, loss, data)
    first = next(iter(results.values()))
    names = ("one fit", "another")
    losses = np.column_stack([match(r["loss"], first, names=names) for r in results.values()])
    shown = [x for x in ("risk", "se", "training_risk", "log_loss", "method") if x in first]
    table = pd.DataFrame(
        [{name: result[name].item() for name in shown} for result in results.values()],
        pd.Index(list(fits), name="model", tupleize_cols=False),
    )
    best = table["risk"].to_numpy().argmin()
    with np.errstate(invalid="ignore"):
        gaps = np.where(losses == losses[:, [best]], 0, losses - losses[:, [best]])
    moments = Moments.of(gaps)
    table.insert(2, "difference", moments.mean)
    table.insert(3, "difference_se", moments.se)
    table.insert(4, "p_best", _chance_of_least(gaps, moments))
    return table.sort_values("risk", kind="stable")


def _require_same_question(fits: Mapping[Hashable, Fit]) -> None:
    def question(fit: Fit) -> tuple[str, list[Any]]:
        require_scorable(fit)
        if fit.target is None:
            return "is a density of the columns", list(fit.data)
        return ("predicts the states", fit.states) if fit.states else ("predicts", ["a quantity"])

    (name, (kind, labels)), *others = ((name, question(fit)) for name, fit in fits.items())
    for other, (other_kind, other_labels) in others:
        if (kind, set(labels)) != (other_kind, set(other_labels)):
            raise ValueError(
                f"{name!r} {kind} {listing(labels)}, but {other!r} {other_kind} "
                f"{listing(other_labels)}. Compare models of the same target."
            )


def _require_same_cases(cases: Mapping[Hashable, xr.Dataset], fits: Mapping[Hashable, Fit]) -> None:
    """Raise unless the scored rows have the same labels and the same outcomes in every fit."""
    for (name, ours), (other, theirs) in pairwise(cases.items()):
        targets = fits[name].target, fits[other].target
        pairs = [(x, x) for x in fits[name].data] if targets[0] is None else [targets]
        for column, counterpart in pairs:
            try:
                values = match(theirs[counterpart], ours, names=(repr(other), repr(name)))
            except ValueError as error:
                raise ValueError(
                    f"The fits {name!r} and {other!r} are of different rows, so their risks cannot "
                    f"be paired. Fit both to the same rows, or pass held-out data=. {error}"
                ) from error
            codes, _ = pd.factorize(np.concatenate([ours[column], values], dtype=object))
            differs = values.copy(data=np.not_equal(*codes.reshape(2, -1)))
            if differs.any():
                raise ValueError(
                    f"The fits {name!r} and {other!r} are of different rows or targets: {column!r} "
                    f"and {counterpart!r} differ at {locate(differs)}. Fit both to the same table."
                )


def _validated(
    fits: Mapping[Hashable, Fit], loss: Any, folds: int | None
) -> dict[Hashable, xr.Dataset]:
    runs = {name: Validation.of(fit, loss) for name, fit in fits.items()}
    _require_same_cases({name: run.task.table for name, run in runs.items()}, fits)
    all_folded = folds is None and any(run.can_refit and run.needs_folds for run in runs.values())
    return {
        name: run.result(FOLDS if all_folded and run.can_refit else folds, True, None)
        for name, run in runs.items()
    }


def _held_out(fits: Mapping[Hashable, Fit], loss: Any, data: Table) -> dict[Hashable, xr.Dataset]:
    tasks = {name: frame_task(fit, data, loss)[0] for name, fit in fits.items()}
    _require_same_cases(
        {name: task.table for name, task in tasks.items() if fits[name].target is not None}, fits
    )
    results = {}
    for name, task in tasks.items():
        scored = task.score(task.forecast(fits[name]))
        result = Totals.of(task, scored, 0).finish()
        results[name] = result.assign(loss=scored["loss"], method="held_out")
    return results


def _chance_of_least(gaps: Floats, moments: Moments) -> Floats:
    """Return each column's chance of the least true mean. Equal columns share theirs."""
    chances = np.zeros(gaps.shape[1])
    if moments.count < 2:
        return chances + np.nan
    finite = np.isfinite(moments.se)
    kinds, _ = pd.factorize(pd.Series([gap.tobytes() for gap in gaps.T[finite]], dtype=object))
    distinct = np.flatnonzero(finite)[np.unique(kinds, return_index=True)[1]]
    factor = np.linalg.qr(gaps[:, distinct] - moments.mean[distinct], mode="r")
    noise = np.random.default_rng(0).standard_normal((_SIMULATIONS, len(factor))) @ factor
    means = moments.mean[distinct] + noise / np.sqrt(moments.count * (moments.count - 1))
    wins = np.bincount(means.argmin(axis=1), minlength=len(distinct)) / _SIMULATIONS
    chances[finite] = (wins / np.bincount(kinds))[kinds]
    return chances
