"""Reading the argument ``prior=``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import label_array, match, position
from ..core.probabilities import invalid_probabilities

NO_BASE_RATE = "prior= swaps the base rate of a classifier; a quantity has none."


def population_rates(prior: Any, states: list[Any] | None) -> dict[Any, float]:
    """Return the prior that a fit keeps, which must allow every state that its table holds."""
    if not states:
        raise ValueError(NO_BASE_RATE)
    if not (rates := prior_rates(prior, states)).all():
        raise ValueError(
            f"prior gives the state {states[rates.argmin()]!r} no chance. Give it a base rate "
            "above 0, or drop its cases."
        )
    return dict(zip(states, rates.tolist(), strict=True))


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
