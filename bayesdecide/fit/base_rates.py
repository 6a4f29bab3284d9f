"""Predicting where the states' base rates are not those of training."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..core.errors import listing
from ..core.labels import label_array, match, position
from ..core.probabilities import invalid_probabilities
from ..core.samples import keyed_rng
from ..kernels.softmax import log_softmax, softmax
from ..predictive import Predictive, StatePredictive
from .training import Training

_MOST_ROWS = 4096  # enough to tell how the mean probability moves from draw to draw


def under_prior(
    predictive: Predictive, prior: Any, states: list[Any], base_rate: Callable[[], Floats]
) -> StatePredictive:
    """Swap the base rate: P'(k|x) is proportional to P(k|x) P'(k) / P(k), in every draw.

    `base_rate` gives P(k) over (state, draw), for a model that has no parameter for it.
    """
    if not isinstance(predictive, StatePredictive):
        raise ValueError("prior= swaps the base rate of a classifier; a quantity has none.")
    logs = predictive.log_probabilities
    old = base_rate() if predictive.base_rate is None else predictive.base_rate
    with np.errstate(divide="ignore"):
        shift = np.log(prior_rates(prior, states))[:, None] - np.log(old)
    return replace(
        predictive,
        probabilities=lambda rows: softmax(logs(rows) + shift),
        exact_logs=lambda rows: log_softmax(logs(rows) + shift),
    )


def training_base_rate(
    training: Training, predict: Callable[[xr.Dataset], Any], seed: int
) -> Floats:
    """Return each state's rate in the training population, over (state, draw).

    It is the draw's mean probability over the training cases, so it moves with the intercept, and
    dividing by it cancels the doubt about a base rate that is being replaced. The cases are only a
    sample of their population, which adds the error of a mean.
    """
    if training.target is None:
        raise ValueError("prior= swaps the base rate of a classifier, and this fit has none.")
    counts = training.state_counts()
    if not counts.all():
        raise ValueError("prior= needs training cases of every state, to know the old base rate.")
    return np.asarray(training.summary("base_rate", partial(_base_rate, training, predict, seed)))


def _base_rate(training: Training, predict: Callable[[xr.Dataset], Any], seed: int) -> Floats:
    counts = training.state_counts()
    rng, rows = keyed_rng(seed, "base rate"), int(counts.sum())
    some = np.sort(rng.choice(rows, min(rows, _MOST_ROWS), replace=False))
    predictive = predict(training.table.isel(obs=some))

    def sums(block: slice) -> tuple[Floats, Floats]:
        probabilities = predictive.probabilities(block)
        return probabilities.sum(axis=0), probabilities.mean(axis=-1)

    by_draw, by_case = zip(*map_blocks(sums, predictive.blocks()), strict=True)
    rates, cases = np.sum(by_draw, axis=0), np.concatenate(by_case)
    relative = cases / cases.mean(axis=0)
    errors = rng.multivariate_normal(
        np.zeros(len(counts)), np.cov(relative.T) / rows, rates.shape[1], check_valid="ignore"
    )
    rates *= np.exp(errors - errors.mean(axis=0)).T
    return rates * (counts / rows / rates.mean(axis=1))[:, None]


def prior_rates(prior: Any, states: list[Any]) -> Floats:
    """Return the probability that a `prior` argument gives each state."""
    if isinstance(prior, str) and prior == "uniform":
        return np.full(len(states), 1 / len(states))
    if isinstance(prior, xr.DataArray) and prior.ndim == 1:
        prior = prior.to_series()
    given = dict(prior) if isinstance(prior, Mapping | pd.Series) else {}
    if not given or np.array(list(given.values())).dtype.kind not in "biuf":
        raise ValueError(f"prior is {prior!r}; give 'uniform' or {{state: probability}}.")
    if len(given) == 1 and len(states) == 2 and (at := position(states, *given)) >= 0:
        given[states[1 - at]] = 1 - sum(given.values())
    rates = xr.DataArray(
        np.array(list(given.values()), float), coords={"state": label_array(given)}
    )
    known = xr.Dataset(coords={"state": label_array(states)})
    values = match(rates, known, names=("the prior", "the model")).values
    if invalid_probabilities(values) is not None:
        raise ValueError(f"The prior is {listing(values)}; give probabilities that sum to 1.")
    return values
