"""Keeping a small segment of heavy rows from counting as more cases than it holds.

Kish's scaling makes a weighted likelihood as sharp as it should be over the whole table, and far
too sharp in such a segment. Dividing the segment's weights by its design effect mends that. The
factor follows from the features alone, so it leaves P(state | features) as it is.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from .columns import column_of
from .summaries import Margin

_LIMIT = 2.0  # a design effect; below it, chance alone would temper some bin of uneven weights

type Tempering = Sequence[Any]  # a feature's name, its `Margin` as a dict, and each bin's factor


def temperings(
    table: xr.Dataset, features: Sequence[Hashable], weights: Floats, outcome: NDArray[np.int32]
) -> Iterator[Tempering]:
    """Find the labels and deciles whose rows count too much, and take the worst feature first."""
    if weights.max() <= _LIMIT:
        return

    def factors(name: Hashable) -> tuple[Margin, Floats]:
        margin = Margin.of(column := column_of(table, name, load=True))
        effects = _design_effects(margin.places(column), margin.count, weights, outcome)
        return margin, np.where(effects > _LIMIT, effects, 1.0)

    worst = {name: factors(name)[1].max() for name in features}
    for name in sorted((x for x in features if worst[x] > 1), key=lambda x: -worst[x]):
        margin, own = factors(name)
        if own.max() > 1:
            yield (found := [name, asdict(margin), own.tolist()])
            weights = tempered(weights, table, [found])


def tempered(weights: Floats, table: xr.Dataset, found: Sequence[Tempering]) -> Floats:
    """Divide the weights of some cases by the factors of their bins."""
    for name, margin, factors in found:
        places = Margin(**margin).places(column_of(table, name, load=True))
        weights = weights / np.array(factors)[places]
    return weights


def _design_effects(
    places: NDArray[np.intp], count: int, weights: Floats, outcome: NDArray[np.int32]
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
