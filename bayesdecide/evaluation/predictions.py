"""What a curve is drawn from: each case's true state and probabilities, from a fit or as given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.labels import label_array, positions
from ..core.layouts import precision_of
from ..core.probabilities import labelled_probabilities
from ..core.samples import find_sample_dims
from ..decision.bayes_action import decide
from ..decision.loss_tables import Loss, checked_loss
from ..fit.fitted import Fit
from ..losses.inputs import case_dims, paired, refuse
from ..losses.of_probabilities import completed, state_codes
from .classification import Classification, matched_loss
from .framing import frame_task
from .loo import Validation


@dataclass(frozen=True)
class Predictions:
    """Cases whose state is known."""

    truth: NDArray[np.intp]  # positions among the states
    probability: xr.DataArray  # (obs, state)
    precision: float  # the rounding error of the probabilities as they were given
    named: Any = None  # the state whose probability was given alone, if one was

    @property
    def states(self) -> list[Any]:
        return self.probability["state"].values.tolist()

    def position(self, state: Any) -> int:
        """Find the state that a threshold applies to."""
        if state not in self.states:
            raise ValueError(
                f"state is {state!r}; say which of {listing(self.states)} the threshold applies to."
            )
        return self.states.index(state)

    def chosen(self, loss: xr.DataArray) -> NDArray[np.intp]:
        """Return the position of each case's Bayes action."""
        return positions(loss["action"].values, decide(self.probability, loss)["decision"].values)


def predictions(fit: Any, data: Any) -> Predictions:
    """Read a fit and held-out cases, a fit and None for leave-one-out, or y and probabilities."""
    if not isinstance(fit, Fit):
        return _given(fit, data)
    scored, _ = _scored(fit, data, None)
    return _given(scored["outcome"], scored["probability"])


def priced_predictions(
    fit: Any, data: Any, loss: Loss
) -> tuple[Predictions, xr.DataArray, NDArray[np.intp]]:
    """Return `predictions`, the loss table in their order, and each Bayes action's position."""
    loss = checked_loss(loss)
    if isinstance(fit, Fit):
        scored, loss = _scored(fit, data, loss)
        chosen = positions(loss["action"].values, scored["decision"].values)
        return _given(scored["outcome"], scored["probability"]), loss, chosen
    cases = _given(fit, data, loss["state"].values.tolist())
    loss = matched_loss(loss, cases.states, cases.probability)
    return cases, loss, cases.chosen(loss)


def _scored(fit: Fit, data: Any, loss: Loss | None) -> tuple[xr.Dataset, xr.DataArray]:
    if not fit.states or fit.target is None:
        raise ValueError("This curve needs a classifier: a fit with a target that holds labels.")
    if data is None:
        run = Validation.of(fit, loss)
        task, scored = run.task, run.result(None, True, None)
    else:
        task, _ = frame_task(fit, data, loss)
        scored = task.score(task.forecast(fit))
    return scored, cast(Classification, task).loss


def _given(y: Any, probabilities: Any, known: Sequence[Any] = ()) -> Predictions:
    """Pair outcomes and probabilities. `known` names a second state that no outcome shows."""
    if probabilities is None or isinstance(probabilities, np.ndarray | list | tuple):
        raise ValueError(
            "Outcomes need probabilities that name their states: {state: probabilities}, where "
            "one of two states is enough, a data frame with a column for each, or a DataArray."
        )
    y, array = paired(y, labelled_probabilities(probabilities))
    precision = precision_of(array)
    if dims := find_sample_dims(array):
        array = array.mean(dims, skipna=False, dtype=float)
    if y.ndim != 1 or not y.size or case_dims(array) != list(y.dims):
        raise ValueError(
            f"A curve needs an outcome and probabilities for each case, but y has the shape "
            f"{dict(y.sizes)} and the probabilities {dict(array.sizes)}."
        )
    cases, states = y[y.dims[0]].values, array["state"].values
    refuse(pd.isna(y.values), cases, "y has a gap", "Drop the cases whose outcome is unknown.")
    truth = state_codes(y.values, states)
    values = completed(array.transpose(..., "state").values, cases)
    named = plain(states[0]) if len(states) == 1 else None
    if named is not None:
        candidates = [plain(y.values[truth.argmax()]), *known, "other"]
        states = label_array([named, next((x for x in candidates if x != named), "another")])
    labelled = y if y.dims[0] in y.indexes else array
    coords = {"obs": ("obs", labelled[y.dims[0]].values)} if y.dims[0] in labelled.indexes else {}
    probability = xr.DataArray(values, coords | {"state": states}, ("obs", "state"))
    return Predictions(truth, probability, precision, named)
