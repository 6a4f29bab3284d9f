"""Quadrature rules: weighted nodes that stand for each case's predictive distribution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats, Indexes
from ...core.blocks import row_blocks
from ..risk_kernel import exact_means

# Takes (case, amount) amounts and the cases' sorted positions, and yields the losses a few amounts
# at a time. The first item holds at least three, unless the amount changes the outcome.
type Objective = Callable[[Floats, Indexes], Iterable["Losses"]]

LEVELS = 3
_RARE = 5e-7  # a node is in the far tail if its weight is under this over the number of nodes
_CACHED_VALUES = 2**16
_TOLERANCE = 2e-3  # of the loss's sd; simulating an outcome for each of 4,000 draws errs by 16e-3


class Outcomes(ABC):
    """The outcomes of a block of cases."""

    @abstractmethod
    def rule(self, cases: Indexes, level: int = 0) -> "QuadratureRule":
        """Return the nodes and weights of some cases. Each level has more nodes than the last."""

    def coarse(self, rule: "QuadratureRule") -> "QuadratureRule":
        """Return a rule of fewer nodes, that is good for a first look."""
        return rule

    @abstractmethod
    def over_draws(self, rule: "QuadratureRule", values: Floats, mean: Floats) -> Floats:
        """Turn finite (case, action, node) values into their mean within each draw."""


@dataclass(frozen=True)
class QuadratureRule:
    """A quadrature rule for each of some `cases` of a block, as (case, node) arrays.

    `alternating` holds the weights with alternate signs, to estimate the error of a rule that is
    not exact. `noise` is 1 / sqrt(n) for a case whose nodes come from n simulated outcomes.
    """

    outcomes: Outcomes
    cases: Indexes
    nodes: NDArray[Any]
    weights: Floats
    alternating: Floats | None = None
    noise: Floats | None = None

    def take(self, at: Indexes) -> Self:
        """Return the rule of some of the cases, given in rising order."""
        if len(at) == len(self.cases):
            return self
        names = ("cases", "nodes", "weights", "alternating", "noise")
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: x[at] for name, x in arrays.items() if x is not None})

    def quantiles(self, levels: Floats) -> Floats:
        """Return the first node at which the weights reach each level, over (case, level)."""
        reached = self.weights.cumsum(axis=1)[:, None, :-1]
        places = np.count_nonzero(reached < levels[:, None], axis=2)
        return np.take_along_axis(self.nodes, places, axis=1)


@dataclass(frozen=True)
class Losses:
    """The loss of some actions at each node of a rule, over (case, action, node)."""

    rule: QuadratureRule
    values: Floats

    @cached_property
    def mean(self) -> Floats:
        """The risk, over (case, action). An impossible outcome adds 0, whatever it costs."""
        weights = self.rule.weights[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            mean = np.vecdot(self.values, weights)
            if np.isnan(mean).any():
                mean = np.vecdot(np.where(weights > 0, self.values, 0), weights)
        return mean

    @cached_property
    def sd(self) -> Floats:
        """The loss's standard deviation, or 0 if its mean is not finite."""
        return np.sqrt(np.vecdot(np.square(self._centred), self.rule.weights[:, None]))

    @cached_property
    def disagreement(self) -> Floats:
        """Half the difference between the `mean` on the even nodes and that on the odd ones."""
        if self.rule.alternating is None:
            return np.zeros(self.mean.shape)
        return np.vecdot(self._centred, self.rule.alternating[:, None])

    @property
    def error(self) -> Floats:
        """The size of the rule's error in `mean`."""
        return abs(self.disagreement)

    @property
    def noise(self) -> Floats:
        """The error in `mean` from simulating outcomes."""
        noise = self.rule.noise
        return np.zeros(self.mean.shape) if noise is None else self.sd * noise[:, None]

    def draws(self) -> Floats:
        """Return the risk given each draw of the parameters, over (case, action, draw)."""
        return self.rule.outcomes.over_draws(self.rule, self._centred, self.mean)

    def minus(self, other: "Losses") -> "Losses":
        """Return the differences, node by node."""
        with np.errstate(invalid="ignore"):
            return Losses(self.rule, self.values - other.values)

    @property
    def depends_on_tails(self) -> NDArray[np.bool_]:
        """Whether the far tails move the mean, so that those beyond the rule would too."""
        weights = self.rule.weights[:, None]
        if self.rule.alternating is None:
            return np.zeros(self.mean.shape, dtype=bool)
        sizes, rare = abs(self._centred), weights < _RARE / weights.shape[2]
        scale = abs(self.mean) + np.vecdot(sizes, weights)
        return np.vecdot(sizes, weights * rare) > 0.01 * scale

    @cached_property
    def _centred(self) -> Floats:
        with np.errstate(invalid="ignore"):
            centred = self.values - self.mean[..., None]
            if np.isfinite(centred.sum()):
                return centred
            return np.nan_to_num(centred, nan=0, posinf=0, neginf=0)


def by_amounts(
    loss: Callable[[Any, Floats, Indexes], Floats], rule: QuadratureRule, first_row: int
) -> Objective:
    """Return the losses of amounts under one rule, a few at a time so that they stay cached."""

    def losses(amounts: Floats, cases: Indexes) -> Iterable[Losses]:
        own = rule.take(cases)
        for some in row_blocks(amounts.shape[1], max(_CACHED_VALUES // own.weights.size, 3)):
            yield Losses(own, loss(own.nodes, amounts[:, some], first_row + own.cases))

    return losses


def refined(
    work: Callable[[Indexes, int], tuple[list[NDArray[Any]], Floats, Floats]], count: int
) -> list[NDArray[Any]]:
    """Run ``work(cases, level)``, and again on finer rules for the cases that need them.

    `work` returns arrays with a row for each case, the quadrature error, and the loss's sd. A
    continuous loss passes at once; a discontinuous one needs many more nodes.
    """
    cases = np.arange(count)
    results, error, sd = work(cases, 0)
    for level in range(1, LEVELS):
        cases = cases[(error > _TOLERANCE * sd) & (sd > 0)]
        if not len(cases):
            break
        finer, error, sd = work(cases, level)
        for result, values in zip(results, finer, strict=True):
            result[cases] = values
    return results


@dataclass(frozen=True)
class StateOutcomes(Outcomes):
    """States, with their (case, state, draw) probabilities and any (case, draw) weights."""

    states: NDArray[Any]
    probabilities: Floats
    draw_weights: Floats | None = None

    def rule(self, cases: Indexes, level: int = 0) -> QuadratureRule:
        weights = average(self.probabilities, self.draw_weights)[cases]
        return QuadratureRule(self, cases, np.broadcast_to(self.states, weights.shape), weights)

    def over_draws(self, rule: QuadratureRule, values: Floats, mean: Floats) -> Floats:
        return mean[..., None] + values @ self.probabilities[rule.cases]


@dataclass(frozen=True)
class DrawnOutcomes(Outcomes):
    """One outcome for each (case, draw), with nothing left to average out."""

    draws: NDArray[Any]

    def rule(self, cases: Indexes, level: int = 0) -> QuadratureRule:
        nodes = self.draws[cases]
        return QuadratureRule(self, cases, nodes, np.full(nodes.shape, 1 / nodes.shape[1]))

    def over_draws(self, rule: QuadratureRule, values: Floats, mean: Floats) -> Floats:
        return mean[..., None] + values


def average(draws: Floats, weights: Floats | None) -> Floats:
    """Average (case, ..., draw) values over the draws, under (case, draw) weights that sum to 1."""
    if weights is None:
        rows = np.require(draws, float, ["C", "W"]).reshape(-1, draws.shape[-1])
        return exact_means(rows).reshape(draws.shape[:-1])
    return np.vecdot(draws, np.expand_dims(weights, tuple(range(1, draws.ndim - 1))))
