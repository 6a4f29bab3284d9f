"""A regression's predictive: Normal noise around a sum of terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.linear import LinearPredictor
from ...fit.terms import Term
from ...predictive import Distribution, QuantityPredictive


@dataclass(frozen=True)
class Normal(Distribution):
    """Its parameters are the mean and the standard deviation. `origin` is the target's mean."""

    origin: float

    def log_density(self, y: Floats, *parameters: Floats) -> Floats:
        mean, sigma = parameters
        with np.errstate(all="ignore"):
            return -0.5 * np.square((y - mean) / sigma) - np.log(sigma * np.sqrt(2 * np.pi))

    def draw(self, rng: np.random.Generator, size: int, *parameters: Floats) -> Floats:
        mean, sigma = parameters
        return mean + sigma * rng.standard_normal(size)

    def mean(self, *parameters: Floats) -> Floats:
        return parameters[0]

    def centre(self, *parameters: Floats) -> Floats:
        return parameters[0]

    def identity(self, *parameters: Floats) -> Sequence[Floats]:
        """Standardise the mean, so that units change no draw."""
        mean, sigma = parameters
        return [(mean - self.origin) / sigma]


class RegressionPredictor(LinearPredictor):
    """A regression's posterior. Its mean is a linear predictor, like a scorecard's logit."""

    def __init__(
        self,
        columns: Sequence[Column],
        terms: Sequence[Term],
        unseen_scales: Sequence[float],
        posterior: xr.Dataset,
        seed: int,
        normal: Normal,
    ) -> None:
        super().__init__(columns, terms, unseen_scales, posterior.expand_dims("state"), seed)
        self.normal = normal
        self.sigma = posterior["sigma"].transpose("chain", "draw").values.reshape(1, -1)

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> QuantityPredictive:
        sums, unfamiliar = self.logits(table)
        return QuantityPredictive(
            layout=layout,
            distribution=self.normal,
            parameters=lambda rows: (sums(rows)[:, 1], self.sigma),
            unfamiliar=unfamiliar,
        )

    def prior_effect(self, column: int, label: Hashable) -> Floats:
        return super().prior_effect(column, label) * self.sigma
