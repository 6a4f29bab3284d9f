"""Scoring a classifier by what its decisions cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Floats
from ..core.arrays import with_obs
from ..core.errors import listing
from ..core.labels import REJECT, label_array, match, positions
from ..core.layouts import Reader, block_reader
from ..core.samples import find_sample_dims
from ..decision.bayes_action import decide
from ..decision.loss_tables import Loss, checked_loss, zero_one_table
from ..fit.fitted import Fit
from ..predictive import SAMPLE_DIMS
from .tasks import Block, Forecast, Task, average, log_loss

_SMALLEST = 1e-290  # below this a probability may have been rounded or capped


def matched_loss(loss: Loss, states: Any, cases: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """Return a checked loss table in the order of the states and the cases."""
    loss = with_obs(checked_loss(loss))
    if others := [
        d for d in loss.dims if d not in ("action", "state", "obs", *find_sample_dims(loss))
    ]:
        raise ValueError(
            f"The loss table has the dims {listing(others)}, which hold neither the cases ('obs') "
            "nor draws. Rename them, or select one label of each."
        )
    reference = xr.Dataset(coords={"state": label_array(states)})
    loss = match(loss, reference, names=("the loss table", "the model"))
    return match(loss, cases["obs"], names=("the loss table", "the cases")).astype(
        float, copy=False
    )


def mean_costs(loss: xr.DataArray, count: int) -> Floats:
    """Return the costs over (obs, action, state), averaged over their draws."""
    sizes = {"obs": count, "action": loss.sizes["action"], "state": loss.sizes["state"]}
    return loss.mean(find_sample_dims(loss), skipna=False).variable.set_dims(sizes).values


@dataclass(frozen=True)
class Classification(Task):
    """A classifier's cases. `rule` names the score that stands in if no table prices decisions."""

    loss: xr.DataArray
    rule: str | None

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(super().take(rows), loss=self.loss.isel(obs=rows, missing_dims="ignore"))

    def strata(self) -> NDArray[Any]:
        return self.outcome

    def reader(self, fit: Fit) -> Callable[[slice], Block]:
        scores: Any = fit.scores(self.table)
        costs = self._cost_reader(fit)

        def read(rows: slice) -> Block:
            probabilities, prices = scores.probabilities(rows), costs and costs(rows)
            own = np.arange(len(probabilities)), self.outcome[rows]

            def log_own() -> Floats:
                if (likelihood := probabilities[own]).min() > _SMALLEST:
                    return np.log(likelihood, out=likelihood)
                return scores.log_probabilities(rows)[own]

            def forecast(weights: Floats | None) -> Forecast:
                found = _predict(probabilities, prices, weights)
                if (chances := found["probability"][own]).min() > _SMALLEST:
                    return found | {"log_loss": 0 - np.log(chances)}
                return found | {"log_loss": log_loss(log_own(), weights)}

            if evidence := scores.log_evidence:
                return Block(lambda: log_own() + evidence(rows), forecast)
            return Block(log_own, forecast)

        return read

    def _cost_reader(self, fit: Fit) -> Reader | None:
        """Read uncertain costs draw for draw with the fit if they pair up, as `decide` does."""
        if not (dims := find_sample_dims(self.loss)):
            return None
        sizes = {dim: fit.idata["posterior"].sizes[dim] for dim in SAMPLE_DIMS}
        pairs = {dim: self.loss.sizes[dim] for dim in dims} == sizes
        loss = self.loss if pairs else self.loss.mean(dims, skipna=False)
        return block_reader(loss, {"obs": len(self.outcome)}, ["action", "state"], sizes)

    def score(self, forecast: Forecast) -> xr.Dataset:
        states, actions = self.loss["state"].values, self.loss["action"].values
        scored = self._on_cases(log_loss=forecast["log_loss"], outcome=states[self.outcome])
        scored = scored.assign_coords(state=states, action=actions)
        scored["probability"] = ("obs", "state"), forecast["probability"]
        loss = self.loss
        if "costs" in forecast:
            loss = xr.DataArray(forecast["costs"], scored.coords, ("obs", "action", "state"))
        scored["decision"] = decide(scored["probability"], loss)["decision"]
        likeliest = decide(scored["probability"], zero_one_table(states))["decision"]
        scored["error"] = "obs", 1.0 * (positions(states, likeliest.values) != self.outcome)
        scored["brier"] = losses.brier(scored["outcome"], scored["probability"])
        chosen = positions(actions, scored["decision"].values)
        scored["reject_rate"] = "obs", 1.0 * (chosen == positions(actions, [REJECT])[0])
        realised = self._realised()[np.arange(len(chosen)), chosen]
        return scored.assign(loss=scored[self.rule] if self.rule else ("obs", realised))

    def constants(self) -> xr.DataArray | None:
        if self.rule:
            return None
        return xr.DataArray(self._realised(), {"action": self.loss["action"]}, ("obs", "action"))

    def cost_draws(self, scored: xr.Dataset) -> xr.DataArray | None:
        if not find_sample_dims(self.loss):
            return None
        chosen = positions(self.loss["action"].values, scored["decision"].values)
        if "obs" in self.loss.dims:
            picks = {"action": chosen, "state": self.outcome, "obs": np.arange(len(chosen))}
            counts: NDArray[Any] = np.ones(len(chosen))
        else:
            cells, counts = np.unique([chosen, self.outcome], axis=1, return_counts=True)
            picks = {"action": cells[0], "state": cells[1]}
        costs = self.loss.isel({dim: xr.Variable("cell", at) for dim, at in picks.items()})
        return (costs * xr.Variable("cell", counts)).sum("cell", skipna=False)

    def _realised(self) -> Floats:
        """Return what each action costs in each case's true state, over (obs, action)."""
        count = len(self.outcome)
        return mean_costs(self.loss, count)[np.arange(count), :, self.outcome]


def _predict(probabilities: Floats, costs: Floats | None, weights: Floats | None) -> Forecast:
    mean = average(probabilities, weights)
    if costs is None:
        return {"probability": mean}
    # The mean cost given each state, so that its product with the mean probability is the risk.
    with np.errstate(invalid="ignore", divide="ignore"):
        given = average(probabilities[:, None] * costs, weights) / mean[:, None]
    return {"probability": mean, "costs": np.where(np.isfinite(given), given, costs.mean(axis=-1))}
