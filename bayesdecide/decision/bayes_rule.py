"""Bayes' rule over labelled states."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from ..core.labels import locate, match
from ..core.probabilities import SUM_TOLERANCE, Probabilities, labelled_probabilities


def bayes_rule(
    prior: Probabilities,
    likelihood: Probabilities,
    *,
    log: bool = False,
    states: Sequence[Hashable] | None = None,
) -> xr.Dataset:
    """Return P(k|x) = P(k) p(x|k) / p(x), where the evidence p(x) sums the numerator over k.

    The sums run in log space, so likelihoods too small for a float still give the posterior.

    Parameters
    ----------
    prior, likelihood : DataArray, mapping, data frame or array
        Over ``state``, in any form that `decide` takes for probabilities. Further dims, such as
        cases and draws, are matched by label and broadcast. A prior may name one of two states.
    log : bool
        Whether `likelihood` holds logarithms.
    states : sequence, optional
        The labels of unlabelled arrays.

    Returns
    -------
    Dataset
        ``posterior`` (state), ``evidence`` and ``log_evidence``.

    Examples
    --------
    >>> result = bayes_rule({"ill": 0.01}, {"ill": 0.9, "well": 0.1})
    >>> result.posterior.values.round(4), result.evidence.values.round(4).item()
    (array([0.0833, 0.9167]), 0.108)
    """
    likelihood = labelled_probabilities(likelihood, states=states).astype(float).compute()
    prior = labelled_probabilities(prior, likelihood["state"].values.tolist(), states=states)
    prior = prior.astype(float).compute()
    likelihood = match(likelihood, prior, names=("the likelihood", "the prior"))
    total = prior.sum("state", skipna=False)
    _require(prior >= 0, "The prior is negative or NaN at {}. Give probabilities.")
    _require(abs(total - 1) <= SUM_TOLERANCE, "The prior of {} does not sum to 1. Rescale it.")
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = likelihood if log else xr.apply_ufunc(np.log, likelihood)
        _require(
            logs < np.inf,
            "The likelihood at {} is NaN, infinite or negative. Give a probability or a density, "
            "or its logarithm with log=True.",
        )
        joint = (logs + np.log(prior)).transpose("state", ...)
    # NumPy is slow to reduce a short last axis, so the states come first in memory too.
    joint = joint.copy(data=np.ascontiguousarray(joint))
    top = joint.max("state", skipna=False)
    _require(
        top > -np.inf,
        "The evidence for {} is 0: no state with a prior above 0 could produce it. "
        "If the likelihoods underflowed, give their logarithms with log=True.",
    )
    weights = xr.apply_ufunc(np.exp, joint - top)
    total = weights.sum("state", skipna=False)
    log_evidence = top + np.log(total)
    with np.errstate(over="ignore"):
        evidence = np.exp(log_evidence)
    posterior = (weights / total).transpose(..., "state")
    result = {"posterior": posterior, "evidence": evidence, "log_evidence": log_evidence}
    return xr.Dataset(result).drop_attrs()


def _require(good: xr.DataArray, message: str) -> None:
    if not good.all():
        raise ValueError(message.format(locate(~good)))
