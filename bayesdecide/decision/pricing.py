"""Pricing: the risk of each action under a predictive, a block of cases at a time."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import run_blocks
from ..core.labels import name_case
from ..kernels.intervals import CI_BOUND, Interval
from .loss_tables import abstaining, tie_order
from .mean_risks import BayesActions, bayes_actions
from .risk_kernel import summarise, summarise_one_draw, to_listed_order

type ResultColumns = dict[str, tuple[Any, ...]]  # by name: (values with a row for each case, *dims)


@dataclass(frozen=True, kw_only=True)
class Pricing(ABC):
    """A predictive and a policy, matched by label, from which risks and decisions are computed.

    Attributes
    ----------
    cases, samples : DataArray
        The dims and labels of the cases, and of the draws.
    unfamiliar : array, optional
        Which cases are unlike any in training, if they come from a model.
    """

    cases: xr.DataArray
    samples: xr.DataArray
    unfamiliar: NDArray[np.bool_] | None = None

    @cached_property
    def count(self) -> int:
        """The number of cases."""
        return self.cases.size

    @cached_property
    def draws(self) -> int:
        """The number of draws."""
        return self.samples.size

    @property
    def case_sizes(self) -> dict[Hashable, int]:
        """The dims that tell cases apart."""
        return dict(self.cases.sizes)

    def name_case(self, position: int) -> str:
        """Name one of the flattened cases by its labels."""
        return name_case(self.cases, self.cases.dims, position)

    def block(self, rows: slice) -> Self:
        """Return a pricing that reads these rows of the predictive once, for several uses."""
        return self

    def over(self, samples: xr.DataArray) -> Self:
        """Return a pricing that has no draws, broadcast over these `samples`."""
        return replace(self, samples=samples)

    @abstractmethod
    def blocks(self) -> list[slice]:
        """Split the cases into blocks of a bounded number of values."""

    @abstractmethod
    def result(self, interval: Interval) -> xr.Dataset:
        """Decide every case, and say how sure each decision is."""

    @abstractmethod
    def choose(self, rows: slice, weights: Floats | None = None) -> NDArray[Any]:
        """Return the decisions of `result` alone, or those under (case, draw) weights on the draws.

        A listed action is given as its position in the order of precedence.
        """

    @abstractmethod
    def charge(self, rows: slice, choices: NDArray[Any], outcome: NDArray[Any]) -> Floats:
        """Return the realised loss of (case, policy) choices, given each case's outcome.

        Uncertain costs are averaged. One row of choices stands for all cases. A state is given as
        its position.
        """

    @abstractmethod
    def simulate(
        self, rows: slice, choices: NDArray[Any], seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        """Return what (case, policy) choices cost these cases together, over (policy, draw).

        The first total is with an outcome drawn for each case, the same for all policies, and the
        second is its mean given the draw. The cases start at `first_row` of the whole table.
        """

    def require_allowed(self, forbidden: NDArray[np.bool_], first_row: int) -> None:
        """Raise if any of some cases was given an action of infinite risk."""
        if forbidden.any():
            raise ValueError(
                f"The action taken for {self.name_case(first_row + int(forbidden.argmax()))} is "
                "forbidden: its risk is infinite. Give that case an action with finite costs."
            )

    def _labelled(self, columns: ResultColumns, interval: Interval) -> xr.Dataset:
        """Label (values, *dims) columns that have a row for each case."""
        if self.unfamiliar is not None:
            columns = columns | {"unfamiliar": (self.unfamiliar.copy(),)}
        variables = {
            name: (
                (*self.cases.dims, *dims),
                values.reshape((*self.cases.shape, *values.shape[1:])),
            )
            for name, (values, *dims) in columns.items()
        }
        labels = self._labels | {"ci_bound": ("ci_bound", CI_BOUND)}
        return xr.Dataset(labels | variables, self.cases.coords, interval.attrs)

    @property
    def _labels(self) -> dict[str, object]:
        """The labels of the result's own dims."""
        return {}


class RiskArrays(NamedTuple):
    """The kernels' output arrays, in the order of their arguments, with a row for each case."""

    best: NDArray[np.int64]
    risk: Floats
    p_best: Floats
    evpi: Floats
    margin_mcse: Floats
    probability: Floats


@dataclass(frozen=True, kw_only=True)
class ListedPricing(Pricing):
    """A choice among listed `actions`. Blocks hold them in their order of precedence in a tie.

    `precision` is the relative rounding error of the inputs. With `reject_unfamiliar`, an
    unfamiliar case gets the action that abstains.
    """

    actions: xr.DataArray
    precision: float = float(np.finfo(float).eps)
    reject_unfamiliar: bool = False

    @cached_property
    def precedence(self) -> NDArray[np.intp]:
        """The actions' positions, in the order in which they win a tie."""
        return tie_order(self.actions)

    @cached_property
    def ordered(self) -> NDArray[Any]:
        """The actions' labels in that order."""
        return self.actions.values[self.precedence]

    @property
    def states(self) -> NDArray[Any] | None:
        """The labels of the states in `read`, or None if it gives one certain state."""
        return None

    @abstractmethod
    def risks(self, rows: slice) -> Floats:
        """Return each action's expected loss given each draw, over (case, action, draw)."""

    def read(self, rows: slice) -> tuple[Floats, Floats]:
        """Return (case, state, draw) probabilities and (case, action, state, draw) costs.

        Any axis may have length 1 and be broadcast, except the draws of the probabilities.
        """
        return np.ones((1, 1, self.draws)), self.risks(rows)[:, :, None]

    def result(self, interval: Interval) -> xr.Dataset:
        summary = self._empty(self.count)
        risk_ci, regret = np.empty((*summary.risk.shape, 2)), np.empty(summary.risk.shape)
        places = np.argsort(self.precedence)

        def assess(blocks: tuple[slice, ...]) -> None:
            for rows in blocks:
                own = RiskArrays._make(column[rows] for column in summary)
                risk_ci[rows] = self._summarise(rows, interval, own)
                to_listed_order(
                    own.best, own.evpi, places, own.risk, own.p_best, risk_ci[rows], regret[rows]
                )

        # A block takes under a millisecond, so several make a task worth waking a thread for.
        blocks = self.blocks()
        run_blocks(assess, list(batched(blocks, min(len(blocks) // 32 + 1, 8))), label="Deciding")
        if summary.risk.max(initial=0) == np.inf:
            self.require_some_action(np.isinf(summary.risk))
        result = self._labelled(self._columns(summary, risk_ci, regret), interval)
        if "abstain" in self.actions.coords:
            result = result.assign_coords(abstain=self.actions["abstain"].variable)
        return result.assign_attrs(reject_unfamiliar=1) if self.reject_unfamiliar else result

    def require_some_action(self, forbidden: NDArray[np.bool_], first_row: int = 0) -> None:
        """Raise if a case has no action left, given which are forbidden as (case, action)."""
        if (stuck := forbidden.all(axis=1)).any():
            raise ValueError(
                "Every action has an infinite risk for "
                f"{self.name_case(first_row + int(stuck.argmax()))}, so each is forbidden. "
                "Add one that is always allowed, such as reject."
            )

    def best_allowed(self, rows: slice, probabilities: Floats, costs: Floats) -> BayesActions:
        """Return `bayes_actions` of these rows, or raise if a case has none that is allowed."""
        found = bayes_actions(rows.stop - rows.start, probabilities, costs, self.precision)
        if found.least.max(initial=0) == np.inf:
            self.require_some_action(np.isinf(found.risks.T), rows.start)
        return found

    def _choose_from_means(
        self, rows: slice, probabilities: Floats, costs: Floats
    ) -> NDArray[np.int64]:
        """Choose from (case, state) mean probabilities and (case, action, state) mean costs."""
        found = self.best_allowed(rows, probabilities, costs)
        return self._abstain_if_unfamiliar(found.best, rows)

    def _abstain_if_unfamiliar(self, best: NDArray[np.int64], rows: slice) -> NDArray[np.int64]:
        if not self.reject_unfamiliar or self.unfamiliar is None:
            return best
        assert self.precedence[0] == abstaining(self.actions)
        return np.where(self.unfamiliar[rows], 0, best)

    def _empty(self, count: int, states: int | None = None) -> RiskArrays:
        states = states or (1 if self.states is None else len(self.states))
        risk, p_best = np.empty((2, count, len(self.precedence)))
        evpi, mcse = np.empty((2, count))
        best, probability = np.empty(count, np.int64), np.empty((count, states))
        return RiskArrays(best, risk, p_best, evpi, mcse, probability)

    def _summarise(self, rows: slice, interval: Interval, summary: RiskArrays) -> Floats:
        """Fill in the summary of a block and return the intervals of its risks."""
        return self._summarise_draws(*self.read(rows), interval, summary)

    def _summarise_draws(
        self, probabilities: Floats, costs: Floats, interval: Interval, summary: RiskArrays
    ) -> Floats:
        if self.draws == 1:
            summarise_one_draw(probabilities, costs, self.precision, *summary)
            return summary.risk[..., None]
        risks = np.empty((*summary.risk.shape, self.draws))
        summarise(probabilities, costs, self.precision, risks, *summary)
        return interval.bounds(risks, overwrite=True)

    def _columns(self, summary: RiskArrays, risk_ci: Floats, regret: Floats) -> ResultColumns:
        return {
            "decision": (self.ordered[self._abstain_if_unfamiliar(summary.best, slice(None))],),
            "risk": (summary.risk, "action"),
            "risk_ci": (risk_ci, "action", "ci_bound"),
            "p_best": (summary.p_best, "action"),
            "regret": (regret, "action"),
            "evpi": (summary.evpi,),
            "margin_mcse": (summary.margin_mcse,),
        }

    @property
    def _labels(self) -> dict[str, object]:
        return {"action": ("action", self.actions.values)}
