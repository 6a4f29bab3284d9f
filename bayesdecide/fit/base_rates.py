"""Predicting where the states' base rates are not those of training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..core.samples import keyed_rng
from ..kernels.softmax import log_softmax, softmax
from ..predictive import Predictive, StatePredictive
from .population import PriorRates, prior_rates
from .training import Training

_MOST_ROWS = 4096  # enough to tell how the mean probability moves from draw to draw


def log_shift(
    training: Training, prior: PriorRates | None, base_rate: Callable[[], Floats]
) -> Floats | None:
    """Return what to add to each state's logit, over (state, draw), or None if nothing.

    Under a prior, P'(k|x) is proportional to P(k|x) P'(k) / P(k), where `base_rate` gives P(k).
    """
    prior = training.prior if prior is None else prior
    if prior is None:
        return None if training.divisors is None else np.log(training.divisors)[:, None]
    old = base_rate()
    with np.errstate(divide="ignore"):
        return np.log(prior_rates(prior, training.states or []))[:, None] - np.log(old)


def shifted(predictive: StatePredictive, shift: Floats) -> StatePredictive:
    """Add a `log_shift` to every case. It works in place, since each read gives a new block."""
    unshifted = predictive.logits or predictive.log_probabilities

    def logits(rows: slice) -> Floats:
        block = unshifted(rows)
        block += shift
        return block

    return replace(
        predictive,
        probabilities=lambda rows: softmax(logits(rows)),
        exact_logs=lambda rows: log_softmax(logits(rows)),
        logits=logits,
    )


def training_base_rate(
    training: Training, predict: Callable[[xr.Dataset], Predictive], seed: int
) -> Floats:
    """Return each state's rate in the training population, over (state, draw).

    It is the draw's mean probability over the training cases, so it moves with the intercept, and
    dividing by it cancels the uncertainty of a base rate that is being replaced. The cases are only
    a sample of their population, which adds the sampling error of a mean.
    """
    if training.target is None:
        raise ValueError("prior= swaps the base rate of a classifier, and this fit has none.")
    counts = training.state_counts()
    if not counts.all():
        raise ValueError("prior= needs training cases of every state, to know the old base rate.")
    return np.asarray(training.summary("base_rate", partial(_base_rate, training, predict, seed)))


def _base_rate(
    training: Training, predict: Callable[[xr.Dataset], Predictive], seed: int
) -> Floats:
    rng, cases = keyed_rng(seed, "base rate"), training.table.sizes["obs"]
    if (weights := training.weights_in_state()) is None:
        counts = training.state_counts().astype(float)
        some = np.sort(rng.choice(cases, min(cases, _MOST_ROWS), replace=False))
    else:
        counts = np.bincount(training.outcome(), weights).astype(float)
        some = np.sort(rng.choice(cases, _MOST_ROWS, p=weights / weights.sum()))
    rows = counts.sum()
    predictive = predict(training.table.isel(obs=some))
    assert isinstance(predictive, StatePredictive)

    def sums(block: slice) -> tuple[Floats, Floats]:
        probabilities = predictive.probabilities(block)
        return probabilities.sum(axis=0), probabilities.mean(axis=-1)

    by_draw, by_case = zip(*map_blocks(sums, predictive.blocks()), strict=True)
    rates, means = np.sum(by_draw, axis=0), np.concatenate(by_case)
    relative = means / means.mean(axis=0)
    errors = rng.multivariate_normal(
        np.zeros(len(counts)), np.cov(relative.T) / rows, rates.shape[1], check_valid="ignore"
    )
    rates *= np.exp(errors - errors.mean(axis=0)).T
    # Over the draws, each rate averages to the state's observed share.
    return rates * (counts / rows / rates.mean(axis=1))[:, None]
