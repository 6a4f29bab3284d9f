"""Outcomes that move together: the one-factor Gaussian model, after Vasicek (2002).

A case is in the second of two states if sqrt(r) Z + sqrt(1 - r) e falls below the normal quantile
of its probability. Z is shared by a book's cases and e is each one's own.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from ..core.aliases import Floats
from ..core.errors import listing
from ..decision.interventions import InterventionPricing
from ..decision.pricing import Pricing
from ..predictive import Predictive, StatePredictive


def require_correlation(correlation: object) -> None:
    """Raise unless this is a correlation that one factor can give."""
    if not isinstance(correlation, Real) or not 0 <= float(correlation) < 1:
        raise ValueError(
            f"correlation is {correlation!r}; give a number from 0 up to but not including 1, "
            "such as 0.15."
        )


def given_factor(pricing: Any, correlation: float) -> Callable[[Floats], Pricing]:
    """Return a function from each draw's factor to the pricing in which outcomes follow it."""
    if isinstance(pricing, InterventionPricing):
        parts: list[Any] = [given_factor(part, correlation) for part in pricing.parts]
        return lambda factor: replace(pricing, parts=[part(factor) for part in parts])
    conditional = _conditional(pricing.predictive, correlation)
    return lambda factor: replace(pricing, predictive=conditional(factor))


def _conditional(predictive: Predictive, correlation: float) -> Callable[[Floats], Predictive]:
    if not isinstance(predictive, StatePredictive) or len(predictive.states) != 2:
        found = listing(predictive.states) if isinstance(predictive, StatePredictive) else "numbers"
        raise ValueError(
            f"correlation= ties together outcomes of two states, such as default or not, but these "
            f"are {found}. Merge states into two, or put the shared shock into the model."
        )
    loading, residual_sd = math.sqrt(correlation), math.sqrt(1 - correlation)

    @cache
    def thresholds(rows: slice) -> Floats:
        return ndtri(predictive.probabilities(rows)[:, 1].clip(0, 1)) / residual_sd

    def given(factor: Floats) -> Predictive:
        def probabilities(rows: slice) -> Floats:
            second = ndtr(thresholds(rows) - loading / residual_sd * factor)
            return np.stack([1 - second, second], axis=1)

        def predict(table: xr.Dataset) -> Predictive:  # under an action that sets an input
            assert predictive.predict is not None
            return _conditional(predictive.predict(table), correlation)(factor)

        return replace(
            predictive, probabilities=probabilities, exact_logs=None, logits=None, predict=predict
        )

    return given
