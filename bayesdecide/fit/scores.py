"""A fit's predictions as a few numbers for each case, by which to detect population drift."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..core.samples import keyed_rng
from ..decision.quadrature.quantities import mean_draws
from ..predictive import Predictive, QuantityPredictive, StatePredictive
from .summaries import Margin
from .training import Training

_DRAWS = 25  # of each chain; old and new cases meet the same ones, so few will do
_MOST_ROWS = 50_000

type Scores = tuple[list[xr.DataArray], NDArray[np.bool_]]


def thinned[T: (xr.Dataset, xr.DataArray)](draws: T) -> T:
    """Return a few draws, evenly spaced along each chain."""
    return draws.isel(draw=slice(None, None, max(draws.sizes["draw"] // _DRAWS, 1)))


def mean_scores(predictive: Predictive) -> Scores:
    """Return the mean outcome or each mean probability, and which cases are unfamiliar.

    Of two states, the second stands for both.
    """

    def means(rows: slice) -> Floats:
        if isinstance(predictive, StatePredictive):
            first = 1 if states == 2 else 0
            return predictive.probabilities(rows).mean(axis=-1)[:, first:]
        assert isinstance(predictive, QuantityPredictive)
        mean = mean_draws(predictive, rows).mean(axis=-1, keepdims=True)
        return np.broadcast_to(mean, (rows.stop - rows.start, 1))

    states = predictive.layout.sizes.get("state", 1)
    none = np.empty((0, 1 if states == 2 else states))
    scores = np.concatenate([none, *map_blocks(means, predictive.blocks())])
    unfamiliar = (
        predictive.unfamiliar.cases if predictive.unfamiliar else np.zeros(len(scores), bool)
    )
    obs = {"obs": predictive.layout["obs"].variable}
    return [xr.DataArray(x, obs, "obs", "score") for x in scores.T], unfamiliar


def training_scores(
    training: Training, score: Callable[[xr.Dataset], Scores], seed: int
) -> list[Margin]:
    """Return the distribution of each score over the training cases, or a large sample of them."""

    def compute() -> list[dict[str, object]]:
        count = min(training.cases, _MOST_ROWS)
        rows = np.sort(keyed_rng(seed, "scores").choice(training.cases, count, replace=False))
        rows = np.arange(training.cases)[training.population_rows][rows]
        return [asdict(Margin.of(x)) for x in score(training.table.isel(obs=rows))[0]]

    return [Margin(**saved) for saved in training.summary("scores", compute)]
