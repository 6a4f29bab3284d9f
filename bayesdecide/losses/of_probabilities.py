"""Losses of predicted probabilities: the proper scoring rules."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.labels import positions
from ..core.probabilities import (
    PROBABILITY_RULE,
    Probabilities,
    invalid_probabilities,
    labelled_probabilities,
)
from .inputs import Labels, elementwise, label_mismatch, paired, refuse


def log(
    y: ArrayLike,
    probabilities: Probabilities,
    *,
    states: Sequence[object] | None = None,
    logits: bool = False,
    clip: float | None = None,
) -> xr.DataArray:
    """Return -log P(y), in nats. Its Bayes estimate is the predictive distribution.

    Parameters
    ----------
    y : labels
    probabilities : DataArray, data frame, mapping or array
        A DataArray with a ``state`` dim, a data frame with a column for each state,
        ``{state: probabilities}``, where one of two states is enough, or an (obs, state) array.
        Draws give a loss in each draw; average them first to score the posterior predictive.
    states : sequence, optional
        The labels of an unlabelled array's columns.
    logits : bool
        The values are logits or log probabilities, which stay exact where probabilities round.
    clip : float, optional
        The least probability to charge for. Without it, a probability of 0 costs infinity.

    Examples
    --------
    >>> log(["good", "bad"], {"good": [0.9, 0.2], "bad": [0.1, 0.8]}).mean().round(5).item()
    0.16425
    >>> log(0, {1: 50.0}, logits=True).item()
    50.0
    """
    if clip is not None and not 0 < clip < 1:
        raise ValueError(f"clip is {clip!r}; give a small probability, such as 1e-15.")

    def rule(codes: NDArray[np.intp], values: Floats) -> Floats:
        broadcast, places = np.broadcast_arrays(values, codes[..., None])
        of_y = np.take_along_axis(broadcast, places[..., :1], axis=-1)[..., 0]
        with np.errstate(divide="ignore"):
            loss = np.logaddexp.reduce(values, axis=-1) - of_y if logits else 0 - np.log(of_y)
        return loss if clip is None else np.minimum(loss, -np.log(clip))

    return _scored(rule, y, probabilities, states, logits)


def brier(
    y: ArrayLike, probabilities: Probabilities, *, states: Sequence[object] | None = None
) -> xr.DataArray:
    """Return the sum over states k of (P(k) - [y = k])^2, halved if there are two states.

    This is the score of Brier (1950). With two states it is (p - y)^2, as in scikit-learn. The
    arguments are those of `log`.

    Examples
    --------
    >>> brier(["rain", "sun"], {"rain": [0.5, 0.25]}).values
    array([0.25  , 0.0625])
    """
    return _scored(brier_scores, y, probabilities, states, logits=False)


def brier_scores(codes: NDArray[np.intp], values: Floats) -> Floats:
    """Do `brier` on the states' positions, and checked probabilities with the states last."""
    count = values.shape[-1]
    total = np.square(values[..., 0] - (codes == 0))
    for state in range(1, count):
        total += np.square(values[..., state] - (codes == state))
    return total / 2 if count == 2 else total


def state_codes(truth: Labels, states: Labels) -> NDArray[np.intp]:
    """Return each label's position among the states. If only one is given, the other is at 1."""
    codes, labels = pd.factorize(truth.ravel(), size_hint=8)
    found = positions(states, labels)
    unknown_allowed = 1 if len(states) == 1 else 0
    if (found < 0).sum() > unknown_allowed:
        raise label_mismatch(labels, states, "the probabilities are of")
    return np.where(found < 0, 1, found)[codes].reshape(truth.shape)


def completed(values: Floats, cases: ArrayLike, logits: bool = False) -> Floats:
    """Check values whose last axis is the state, and if it holds one add the other."""
    values = values.astype(float, copy=False)
    if values.shape[-1] == 1:
        values = np.concatenate([values, np.zeros_like(values) if logits else 1 - values], axis=-1)
    if logits:
        refuse(~np.isfinite(values.max(axis=-1)), cases, "A logit is not finite", "Give numbers.")
    else:
        require_valid(values, cases)
    return values


def require_valid(values: Floats, cases: ArrayLike) -> None:
    """Raise unless the last axis holds probabilities."""
    if (bad := invalid_probabilities(np.moveaxis(values, -1, 0))) is not None:
        refuse(bad, cases, "The probabilities are not valid", PROBABILITY_RULE)


def _scored(
    rule: Callable[[NDArray[np.intp], Floats], Floats],
    y: ArrayLike,
    probabilities: Probabilities,
    states: Sequence[object] | None,
    logits: bool,
) -> xr.DataArray:
    y, probabilities = paired(y, labelled_probabilities(probabilities, states=states))
    labels = probabilities["state"].values

    def formula(truth: Labels, values: Floats, cases: Labels) -> Floats:
        values = completed(values, cases, logits)
        return rule(state_codes(truth, labels), values)

    return elementwise(formula, y, probabilities, ["state"])
