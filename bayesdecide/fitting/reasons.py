"""Each feature's contribution to a case: the reasons for a decision."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.blocks import map_blocks, row_blocks
from ..core.cases import BLOCK_VALUES, Reader
from ..core.labels import label_array
from ..core.samples import CI_BOUND, Interval
from ..families.base import Scorer
from ..families.columns import Values
from ..families.scoring import ScorecardScorer
from ..families.training import Training


def contributions(
    scorer: Scorer,
    training: Training,
    table: xr.Dataset,
    ci_prob: float | None,
    ci_kind: str | None,
) -> xr.Dataset:
    """Summarise each column's part of the log odds, for `Fit.explain`."""
    if not isinstance(scorer, ScorecardScorer):
        raise ValueError("explain needs a scorecard: fit with model='additive' or 'logistic'.")
    interval = Interval.resolve(ci_prob, ci_kind)
    states = training.states or []
    values, _ = scorer.read(table)
    trained, _ = scorer.read(training.table)
    summary = np.empty((table.sizes["obs"], len(values), len(states), 3))
    baseline = scorer.coefficients[0].copy()
    per_case = len(states) * scorer.coefficients.shape[-1]
    for at, column in enumerate(values):
        # Cases that share a value share its contribution.
        distinct, places = np.unique(column.data, return_inverse=True)
        read, average = scorer.contribution(at, Values(distinct, column.unseen), trained[at])
        blocks = row_blocks(len(distinct), BLOCK_VALUES // per_case)
        if parts := list(map_blocks(partial(_summarise, read, interval), blocks)):
            summary[:, at] = np.concatenate(parts)[places]
        baseline += average
    dims = ("obs", "feature", "state")
    return xr.Dataset(
        {
            "contribution": (dims, summary[..., 0]),
            "contribution_ci": ((*dims, "ci_bound"), summary[..., 1:]),
            "baseline": ("state", _against_rest(np.r_[0, baseline.mean(axis=1)][None])[0]),
        },
        coords={
            "obs": table["obs"],
            "feature": label_array(column.name for column in scorer.columns),
            "state": label_array(states),
            "ci_bound": CI_BOUND,
        },
        attrs=interval.attrs,
    )


def _summarise(read: Reader, interval: Interval, rows: slice) -> NDArray[np.float64]:
    odds = _against_rest(read(rows))
    mean = odds.mean(axis=-1, keepdims=True)
    return np.concatenate([mean, interval.bounds(odds, overwrite=True)], axis=-1)


def _against_rest(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return logits - (logits.sum(axis=1, keepdims=True) - logits) / (logits.shape[1] - 1)
