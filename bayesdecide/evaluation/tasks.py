"""What is scored: a table's cases, their known outcomes and a loss, for each kind of model.

A task reads a fit's draws in blocks, reduces them to a forecast under any weights on the draws,
and scores forecasts. Held-out, leave-one-out and K-fold evaluation differ only in those weights
and in which fit is read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import special

from .. import losses
from ..core.aliases import Floats
from ..core.blocks import BLOCK_VALUES, map_blocks, row_blocks
from ..core.labels import locate
from ..decision.estimates import estimate
from ..decision.loss_functions import Function, LossFunction
from ..fit.fitted import Fit

type Forecast = dict[str, NDArray[Any]]  # a row for each case

NO_CASES = "There is no case to score: no row has a value in the target. Give known outcomes."


@dataclass(frozen=True)
class Block:
    """Some cases under each draw.

    `log_joint` gives the (case, draw) log likelihood of all that the model learned from the case.
    `forecast` takes (case, draw) weights, or None for equal ones, and includes ``log_loss``.
    """

    log_joint: Callable[[], Floats]
    forecast: Callable[[Floats | None], Forecast]

    @classmethod
    def of_logs(cls, logs: Floats, predict: Callable[[Floats | None], Forecast]) -> Self:
        """Score cases by the same log likelihood that the model learned from."""
        return cls(lambda: logs, lambda w: predict(w) | {"log_loss": log_loss(logs, w)})


def log_loss(logs: Floats, weights: Floats | None) -> Floats:
    """Return minus the log of the mean likelihood, from (case, draw) log likelihoods."""
    peak = logs.max(axis=1)
    peak[np.isinf(peak)] = 0
    with np.errstate(divide="ignore"):
        return 0 - peak - np.log(average(np.exp(logs - peak[:, None]), weights))


def average(draws: Floats, weights: Floats | None) -> Floats:
    """Average (case, ..., draw) values over the draws, under (case, draw) weights that sum to 1."""
    if weights is None:
        return draws.mean(axis=-1)
    return np.vecdot(draws, np.expand_dims(weights, tuple(range(1, draws.ndim - 1))))


def joined(parts: list[Forecast]) -> Forecast:
    """Put the forecasts of successive cases end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Task(ABC):
    """The cases to score, and their outcomes: positions among the states, or quantities."""

    table: xr.Dataset
    outcome: NDArray[Any]

    def take(self, rows: NDArray[Any]) -> Self:
        """Return the task of some of the cases."""
        return replace(self, table=self.table.isel(obs=rows), outcome=self.outcome[rows])

    def blocks(self, fit: Fit) -> list[slice]:
        """Split the cases, so that a block's draws take little memory."""
        per_case = max(len(fit.states), 1) * fit.draws
        return row_blocks(len(self.outcome), BLOCK_VALUES // per_case)

    def forecast(self, fit: Fit) -> Forecast:
        """Forecast every case from the fit's posterior as it is."""
        if not len(self.outcome):
            raise ValueError(NO_CASES)
        read = self.reader(fit)
        work = map_blocks(
            lambda rows: read(rows).forecast(None), self.blocks(fit), label="Evaluating"
        )
        return joined(list(work))

    def strata(self) -> NDArray[Any]:
        """Return the groups of cases that every fold should hold in the same shares."""
        return np.zeros(len(self.outcome), dtype=int)

    def constants(self) -> xr.DataArray | None:
        """Return what each action that ignores the features costs, over (obs, action)."""
        return None

    def cost_draws(self, scored: xr.Dataset) -> xr.DataArray | None:
        """Return the total cost under each draw of the costs, if they are uncertain."""
        return None

    def _on_cases(self, **columns: Any) -> xr.Dataset:
        variables = {name: ("obs", values) for name, values in columns.items()}
        return xr.Dataset(variables, {"obs": self.table["obs"].variable})

    @abstractmethod
    def reader(self, fit: Fit) -> Callable[[slice], Block]:
        """Return the function that gives a block of these cases under the fit's draws."""

    @abstractmethod
    def score(self, forecast: Forecast) -> xr.Dataset:
        """Return each case's ``loss``, ``log_loss`` and whatever else the kind of model has."""


@dataclass(frozen=True)
class Density(Task):
    """A model of the features alone, scored by -log p(x)."""

    def reader(self, fit: Fit) -> Callable[[slice], Block]:
        evidence = cast(Any, fit.scores(self.table)).log_evidence
        assert evidence is not None

        def read(rows: slice) -> Block:
            return Block.of_logs(evidence(rows), lambda weights: {})

        return read

    def score(self, forecast: Forecast) -> xr.Dataset:
        return self._on_cases(loss=forecast["log_loss"], log_loss=forecast["log_loss"])


@dataclass(frozen=True)
class Quantity(Task):
    """A regression, scored by the loss of its Bayes estimate, or by log loss if there is none."""

    loss: Function | None
    past: Floats  # the training targets, which give the best constant prediction

    def reader(self, fit: Fit) -> Callable[[slice], Block]:
        predictive: Any = fit.scores(self.table)
        sigma = predictive.parameters(slice(0, 1))[1][0]
        # Evenly spread noise gives quantiles of far less Monte Carlo error than random noise.
        spread = special.ndtri((np.arange(len(sigma)) + 0.5) / len(sigma))
        noise = np.random.default_rng(fit.seed).permutation(spread)

        def read(rows: slice) -> Block:
            mean = predictive.parameters(rows)[0]
            z = (self.outcome[rows, None] - mean) / sigma
            log_density = -0.5 * np.square(z) - np.log(sigma * np.sqrt(2 * np.pi))
            return Block.of_logs(log_density, partial(self._predict, rows, mean, sigma, noise))

        return read

    def _predict(
        self, rows: slice, mean: Floats, sigma: Floats, noise: Floats, weights: Floats | None
    ) -> Forecast:
        centre = average(mean, weights)
        if self.loss in (None, losses.squared):
            return {"mean": centre, "prediction": centre}
        if weights is not None:
            steps = (np.arange(len(noise)) + 0.5) / len(noise)
            picks = np.stack([np.searchsorted(row, steps) for row in weights.cumsum(axis=1)])
            mean, sigma = np.take_along_axis(mean, picks, axis=1), sigma[picks]
        cases = {"obs": self.table["obs"].variable[rows]}
        draws = xr.DataArray(mean + sigma * noise, cases, ("obs", "sample"))
        return {"mean": centre, "prediction": estimate(draws, self.loss).values}

    def score(self, forecast: Forecast) -> xr.Dataset:
        predicted = forecast["prediction"]
        return self._on_cases(
            loss=forecast["log_loss"] if self.loss is None else self._cost(predicted),
            log_loss=forecast["log_loss"],
            mse=np.square(self.outcome - forecast["mean"]),
            prediction=predicted,
            outcome=self.outcome,
        )

    def constants(self) -> xr.DataArray | None:
        if self.loss is None:
            return None
        try:
            best = estimate(self.past, self.loss).item()
        except ValueError:  # a loss with a price for each case cannot price the training cases
            return None
        return xr.DataArray(self._cost(best)[:, None], {"action": [best]}, ("obs", "action"))

    def _cost(self, predicted: Any) -> Floats:
        assert self.loss is not None
        y = self._on_cases(y=self.outcome)["y"]
        loss, actions = LossFunction.bind(self.loss, y), np.reshape(predicted, (-1, 1))
        costs = y.copy(data=loss(y.values[:, None], actions, slice(0, y.size))[:, 0, 0])
        if (bad := ~(costs > -np.inf)).any():
            raise ValueError(f"The loss function gives NaN or -inf at {locate(bad)}.")
        return costs.values
