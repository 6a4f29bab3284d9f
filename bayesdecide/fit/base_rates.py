"""Predicting where the states' base rates are not those of training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import label_array, match, position
from ..core.probabilities import invalid_probabilities
from ..kernels.softmax import log_softmax, softmax
from ..predictive import Predictive, StatePredictive
from .training import Training


def under_prior(predictive: Predictive, prior: Any, training: Training) -> StatePredictive:
    """Swap the base rate: P'(k|x) is proportional to P(k|x) P'(k) / P(k), in every draw."""
    if not isinstance(predictive, StatePredictive):
        raise ValueError("prior= swaps the base rate of a classifier; a quantity has none.")
    states, old, logs = training.states or [], predictive.base_rate, predictive.log_probabilities
    if old is None:
        if training.target is None:
            raise ValueError("prior= swaps the base rate of a classifier, and this fit has none.")
        old = training.state_counts().astype(float)[:, None]
    if not (old > 0).all():
        raise ValueError("prior= needs training cases of every state, to know the old base rate.")
    with np.errstate(divide="ignore"):
        shift = np.log(prior_rates(prior, states))[:, None] - np.log(old)
    return replace(
        predictive,
        probabilities=lambda rows: softmax(logs(rows) + shift),
        exact_logs=lambda rows: log_softmax(logs(rows) + shift),
    )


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
