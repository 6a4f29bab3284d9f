"""From the sample to its population: the arguments ``prior=`` and ``weights=``.

A sampling weight is split in two. The divisor of the case's state shifts the log odds exactly
(Prentice and Pyke 1979). What is left weights the likelihood, and sums in each state to the
effective sample size (Kish 1965).

That scaling is right for the whole table, but makes the likelihood far too sharp in a small segment
of heavy rows. So such a segment is tempered: its weights are divided by its design effect. The
factor depends on the features alone, which leaves P(state | features) as it is.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.errors import listing
from ..core.labels import label_array, match, position
from ..core.probabilities import invalid_probabilities
from .columns import as_floats, column_of
from .summaries import Margin

NO_BASE_RATE = "prior= swaps the base rate of a classifier; a quantity has none."
_MOST_DESIGN_EFFECT = 2.0  # below it, chance alone would temper some bin of uneven weights

type PriorRates = str | Mapping[Any, float] | pd.Series | xr.DataArray  # the text is "uniform"
type Tempering = Sequence[Any]  # a feature's name, its `Margin` as a dict, and each bin's factor


def population_rates(prior: PriorRates, states: list[Any] | None) -> dict[Any, float]:
    """Return the prior that a fit keeps, which must allow every state that its table holds."""
    if not states:
        raise ValueError(NO_BASE_RATE)
    if not (rates := prior_rates(prior, states)).all():
        raise ValueError(
            f"prior gives the state {states[rates.argmin()]!r} no chance. Give it a base rate "
            "above 0, or drop its cases."
        )
    return dict(zip(states, rates.tolist(), strict=True))


def prior_rates(prior: PriorRates, states: list[Any]) -> Floats:
    """Return the probability that a `prior` argument gives each state."""
    if isinstance(prior, str) and prior == "uniform":
        return np.full(len(states), 1 / len(states))
    if isinstance(prior, xr.DataArray) and prior.ndim == 1:
        prior = prior.to_series()
    given = dict(prior) if isinstance(prior, Mapping | pd.Series) else {}
    if not given or np.array(list(given.values())).dtype.kind not in "biuf":
        raise ValueError(f"prior is {prior!r}; give 'uniform' or {{state: probability}}.")
    # Of two states, one's rate implies the other's.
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


def case_weights(table: xr.Dataset, name: Hashable) -> Floats:
    """Return a table's column of sampling weights."""
    weights = as_floats(column_of(table, name, load=True))
    if (wrong := ~(weights >= 0)).any():
        raise ValueError(
            f"{wrong.sum():,} rows have a negative or no value in the weights {name!r}: obs "
            f"{listing(table['obs'].values[wrong], most=5)}. Give how many cases each stands for."
        )
    return weights


def state_divisors(weights: Floats, outcome: NDArray[np.int32], states: list[Any]) -> Floats:
    """Return for each state the divisor that makes its weights sum to its effective sample size."""
    unit = weights.max() or 1.0
    sums, squares = (np.bincount(outcome, (weights / unit) ** power) for power in (1, 2))
    if not squares.all():
        absent = states[squares.argmin()]
        raise ValueError(f"Every case of {absent!r} has the weight 0. Drop them, or weigh them.")
    return unit * squares / sums


def systematic_resample(weights: Floats) -> Indexes:
    """Return as many rows as there are weights, each about as often as its weight says."""
    order = np.random.default_rng(0).permutation(len(weights))
    order = order[np.argsort(weights[order], kind="stable")]
    running = np.cumsum(weights[order])
    steps = (np.arange(len(order)) + 0.5) * (running[-1] / len(order))
    return np.sort(order[np.searchsorted(running, steps)])


def temperings(
    table: xr.Dataset, features: Sequence[Hashable], weights: Floats, outcome: NDArray[np.int32]
) -> Iterator[Tempering]:
    """Find the labels and deciles with a large design effect, the worst feature first."""
    if weights.max() <= _MOST_DESIGN_EFFECT:
        return

    def factors(name: Hashable) -> tuple[Margin, Floats]:
        column = column_of(table, name, load=True)
        margin = Margin.of(column)
        effects = _design_effects(margin.places(column), margin.count, weights, outcome)
        return margin, np.where(effects > _MOST_DESIGN_EFFECT, effects, 1.0)

    worst = {name: factors(name)[1].max() for name in features}
    for name in sorted((x for x in features if worst[x] > 1), key=lambda x: -worst[x]):
        margin, own = factors(name)
        if own.max() > 1:
            found = [name, asdict(margin), own.tolist()]
            yield found
            weights = tempered(weights, table, [found])


def tempered(weights: Floats, table: xr.Dataset, found: Sequence[Tempering]) -> Floats:
    """Divide the weights of some cases by the factors of their bins."""
    for name, margin, factors in found:
        places = Margin(**margin).places(column_of(table, name, load=True))
        weights = weights / np.array(factors)[places]
    return weights


def _design_effects(
    places: Indexes, count: int, weights: Floats, outcome: NDArray[np.int32]
) -> Floats:
    """Return the variance of each bin's weighted log odds, over that which the likelihood implies.

    A state whose weights sum to S, and their squares to Q, adds Q / S^2 to the first and 1 / S to
    the second.
    """
    states = int(outcome.max()) + 1
    sums, squares = (
        np.bincount(places * states + outcome, weights**power, count * states).reshape(count, -1)
        for power in (1, 2)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        implied = np.where(squares > 0, 1 / sums, np.nan)
        return np.nansum(squares * implied**2, axis=1) / np.nansum(implied, axis=1)
