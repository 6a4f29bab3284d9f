"""Drift: how far new cases have moved from those of training."""

from collections.abc import Hashable
from functools import partial, reduce
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.labels import label_array
from ..core.partitions import Partitions, compute, is_chunked
from ..core.tables import Table, as_table, require_columns
from ..fit.fitted import Fit
from ..fit.summaries import Margin
from .framing import require_scorable


def drift(fit: Fit, data: Table) -> xr.Dataset:
    """Compare new cases with what the fit remembers of training. No outcome is needed.

    The population stability index is the sum over bins of (new - old) log(new / old), in shares
    of the cases. A numeric column's bins are its training deciles, with one for each very common
    value. A categorical column has one for each label and one for all unseen labels. Missing
    values have their own.
    If the fit has sampling weights and the table has their column, each case counts by its weight.

    Returns
    -------
    Dataset
        Over ``feature``: ``psi``; ``psi_null``, what chance alone gives on average with so many
        cases and bins; and the shares ``missing`` and ``training_missing``. ``score_psi`` is that
        of the predicted probability or mean, over ``state`` if there are more than two.
        ``unfamiliar`` is the share of such cases, and ``cases`` their number in all.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> fit = bd.fit(bd.simulate_loans(500, seed=1), "status", model="logistic", seed=1)
    >>> new = bd.simulate_loans(500, seed=2)
    >>> drift(fit, new.assign(income=2 * new.income)).psi.idxmax().item()
    'income'
    """
    require_scorable(fit)
    table, names = as_table(data), [column.name for column in fit.family.inputs()]
    require_columns(table, names, "by the model")
    cases = table.sizes["obs"]
    if not cases:
        raise ValueError("The table has no rows to compare with training. Give some new cases.")
    features, scores = [fit.training.margins()[name] for name in names], fit.score_margins()
    count = partial(_counts, dict(zip(names, features, strict=True)), scores)
    if is_chunked(table):
        weighted = [name for name in table.data_vars if name == fit.training.weights]
        parts = compute(Partitions(fit.portable(), table[names + weighted]).map(count))
    else:
        parts = [count(fit, table)]
    *new, unfamiliar, total, squares = (reduce(np.add, x) for x in zip(*parts, strict=True))
    if not total:
        raise ValueError("Every row has the weight 0. Give some cases that count.")
    old = [margin.training_bins() for margin in [*features, *scores]]
    # Scale the new counts to their effective sample size (Kish 1965).
    psi = np.array(
        [_stability_index(x, y * (total / squares)) for x, y in zip(old, new, strict=True)]
    )
    # Without drift, the index is about chi-squared on (bins - 1) degrees of freedom, times this.
    null_scale = 1 / fit.training.effective_cases() + squares / total**2
    columns = {
        "psi": psi,
        "psi_null": [(np.count_nonzero(x) - 1) * null_scale for x in old],
        "missing": [x[-1] / total for x in new],
        "training_missing": [x[-1] / x.sum() for x in old],
    }
    result = xr.Dataset(
        {name: ("feature", np.asarray(x)[: len(names)]) for name, x in columns.items()},
        {"feature": label_array(names)},
    )
    if len(scores) > 1:
        result["score_psi"] = xr.DataArray(psi[len(names) :], {"state": label_array(fit.states)})
    else:
        result["score_psi"] = psi[-1]
    return result.assign(unfamiliar=unfamiliar / total, cases=cases)


def _counts(
    features: dict[Hashable, Margin], scores: list[Margin], fit: Fit, table: xr.Dataset
) -> list[Any]:
    """Return the weight in each feature's and score's bins, unfamiliar weight, sum w, sum w^2."""
    weights = fit.training.weights_of(table)
    weights = np.ones(table.sizes["obs"]) if weights is None else weights
    predicted, unfamiliar = fit.rough_scores(table)
    counts = [margin.bins(table[name], weights) for name, margin in features.items()]
    counts += [margin.bins(x, weights) for margin, x in zip(scores, predicted, strict=True)]
    return [*counts, weights[unfamiliar].sum(), weights.sum(), weights @ weights]


def _stability_index(old: NDArray[np.intp], new: Floats) -> float:
    """A bin that is empty on one side has half a case there, or the other side's share if less."""
    used = old + new > 0
    before, after = old[used] / old.sum(), new[used] / new.sum()
    before = np.where(before > 0, before, np.minimum(0.5 / old.sum(), after))
    after = np.where(after > 0, after, np.minimum(0.5 / new.sum(), before))
    return float((after - before) @ np.log(after / before))
