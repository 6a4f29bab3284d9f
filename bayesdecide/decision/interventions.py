"""Listed actions that change the outcome, so that each has a predictive of its own."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.blocks import BLOCK_VALUES, row_blocks
from ..kernels.intervals import Interval
from .pricing import ListedPricing, ResultColumns, RiskArrays
from .risk_kernel import expected_costs

UNOBSERVED = (
    "Here the action changes the outcome, and past outcomes do not show what another action would "
    "have brought. Simulate what the policy costs with portfolio, and judge the predictions for "
    "the actions that were taken: evaluate them with no do= and no dim 'action'."
)


@dataclass(frozen=True, kw_only=True)
class InterventionPricing(ListedPricing):
    """`parts` prices one action each, in their order of precedence."""

    parts: list[ListedPricing]

    def blocks(self) -> list[slice]:
        # Each part costs a call, so a block is not cut to fit the cache.
        own = min((part.blocks() or [slice(1)])[0].stop for part in self.parts)
        return row_blocks(self.count, min(own, 16 * BLOCK_VALUES // (len(self.parts) * self.draws)))

    def block(self, rows: slice) -> Self:
        return replace(self, parts=[part.block(rows) for part in self.parts])

    def over(self, samples: xr.DataArray) -> Self:
        return replace(self, samples=samples, parts=[part.over(samples) for part in self.parts])

    def risks(self, rows: slice) -> Floats:
        return np.concatenate([part.risks(rows) for part in self.parts], axis=1)

    def choose(self, rows: slice, weights: Floats | None = None) -> NDArray[np.int64]:
        assert weights is None
        return self._choose_from_means(
            rows, np.ones((1, 1)), self.risks(rows).mean(axis=-1, keepdims=True)
        )

    def charge(self, rows: slice, choices: Indexes, outcome: NDArray[Any]) -> Floats:
        raise ValueError(UNOBSERVED)

    def simulate(
        self, rows: slice, choices: Indexes, seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        totals = np.zeros((2, choices.shape[1], self.draws))
        for action in np.unique(choices):
            own = np.where(choices == action, 0, -1)  # the part's only action, or no charge
            totals += self.parts[action].simulate(rows, own, seed, first_row)
        return totals[0], totals[1]

    def _empty(self, count: int, states: int | None = None) -> RiskArrays:
        own = self.parts[0].states
        if not states:  # room for the probabilities under every action
            states = 1 if own is None else len(self.parts) * len(own)
        return super()._empty(count, states)

    def _summarise(self, rows: slice, interval: Interval, summary: RiskArrays) -> Floats:
        count = len(summary.risk)
        if self.parts[0].states is None:
            return super()._summarise(rows, interval, summary)
        risks = np.empty((len(self.parts), count, 1, self.draws))
        means = summary.probability.reshape(count, len(self.parts), -1)
        for action, part in enumerate(self.parts):
            probabilities, costs = part.read(rows)
            expected_costs(probabilities, costs, risks[action])
            means[:, action] = probabilities.mean(axis=-1)
        certain, costs = np.ones((1, 1, self.draws)), np.ascontiguousarray(risks.swapaxes(0, 1))
        scratch = summary._replace(probability=np.empty((count, 1)))
        return self._summarise_draws(certain, costs, interval, scratch)

    def _columns(self, summary: RiskArrays, risk_ci: Floats, regret: Floats) -> ResultColumns:
        columns = super()._columns(summary, risk_ci, regret)
        if (states := self.parts[0].states) is not None:
            means = summary.probability.reshape(self.count, len(self.parts), len(states))
            columns["probability"] = means[:, np.argsort(self.precedence)], "action", "state"
        return columns

    @property
    def _labels(self) -> dict[str, object]:
        states = self.parts[0].states
        return super()._labels | ({} if states is None else {"state": ("state", states)})
