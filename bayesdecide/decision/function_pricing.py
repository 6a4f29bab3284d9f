"""A loss function averaged over the outcome, for listed actions and for amounts."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Floats, Indexes
from ..core.blocks import row_blocks, run_blocks
from ..core.layouts import Reader
from ..kernels.intervals import Interval
from ..losses.of_points import checked_quantile
from ..predictive import Predictive, QuantityPredictive, StatePredictive
from .loss_functions import LossFunction
from .optimum_errors import assess_optimum
from .pricing import ListedPricing, Pricing, ResultColumns, RiskArrays
from .quadrature.quantities import outcomes_of
from .quadrature.rules import Losses, QuadratureRule, by_amounts, refined
from .search import ScalarSearch
from .simulation_kernel import uniforms

_TOLERANCE = 5e-4
_QUANTILES = np.array([0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995])
# A block takes thousands of small NumPy calls, so it is far larger than the cache.
_BLOCK_VALUES, _MOST_CASES = 2**20, 256
_CACHED_VALUES = 2**16


def simulated_outcomes(
    predictive: Predictive, rows: slice, seed: int, first_row: int, draws: int
) -> NDArray[Any]:
    """Draw a (case, draw) outcome, seeded by the case's position in the whole table."""
    if isinstance(predictive, QuantityPredictive):
        return predictive.draw(rows, seed, first_row)
    assert isinstance(predictive, StatePredictive)
    cumulative = predictive.probabilities(rows)[:, :-1].cumsum(axis=1)
    uniform = uniforms(seed, first_row + rows.start, len(cumulative), draws)
    return predictive.states[(cumulative <= uniform[:, None]).sum(axis=1)]


def _blocks(count: int, values: int) -> list[slice]:
    return row_blocks(count, min(_BLOCK_VALUES // values, _MOST_CASES))


def _losses(
    loss: LossFunction, rule: QuadratureRule, actions: NDArray[Any], first_row: int
) -> Losses:
    return Losses(rule, loss(rule.nodes, actions, first_row + rule.cases))


def _read_once(predictive: Predictive, rows: slice) -> Predictive:
    """Return a predictive that has these rows in memory, and gives them for any slice."""
    if isinstance(predictive, StatePredictive):
        probabilities = predictive.probabilities(rows)
        return replace(predictive, probabilities=lambda _: probabilities)
    assert isinstance(predictive, QuantityPredictive)
    parameters = predictive.parameters(rows)
    return replace(predictive, parameters=lambda _: parameters)


def _require_light_tails(pricing: Pricing, bad: NDArray[np.bool_], places: Indexes) -> None:
    if bad.any():
        raise ValueError(
            f"The risk of {pricing.name_case(int(places[bad.argmax()]))} depends on outcomes with "
            "a chance under one in a billion, so it may be infinite and cannot be computed. Cap "
            "the loss, or let it grow more slowly in the tails."
        )


def _risk_draws(
    predictive: Predictive, loss: LossFunction, rows: slice, actions: NDArray[Any]
) -> Floats:
    """Return the risks of (case, action) actions in each draw."""
    outcomes = outcomes_of(predictive, rows)

    def work(cases: Indexes, level: int) -> tuple[list[Floats], Floats, Floats]:
        found = _losses(loss, outcomes.rule(cases, level), actions[cases], rows.start)
        return [found.draws()], found.error.max(axis=1), found.sd.max(axis=1)

    return loss.checked(refined(work, len(actions))[0], rows, actions)


@dataclass(frozen=True, kw_only=True)
class QuantityPricing(ListedPricing):
    """Listed actions, and an outcome that is a number."""

    predictive: Predictive
    loss: LossFunction

    def blocks(self) -> list[slice]:
        return _blocks(self.count, max(self.actions.size // 4, 1) * max(self.draws, 2048))

    def block(self, rows: slice) -> Self:
        return replace(self, predictive=_read_once(self.predictive, rows))

    def risks(self, rows: slice) -> Floats:
        return self._integrated(rows, None, draws=True)[0]

    def choose(self, rows: slice, weights: Floats | None = None) -> NDArray[np.int64]:
        risks = self._integrated(rows, weights, draws=False)[0]
        return self._choose_from_means(rows, np.ones((1, 1)), risks[..., None])

    def charge(self, rows: slice, choices: Indexes, outcome: Floats) -> Floats:
        actions = self.ordered[choices]
        return self.loss.checked(self.loss(outcome[:, None], actions, rows)[..., 0], rows, actions)

    def simulate(
        self, rows: slice, choices: Indexes, seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        """A negative choice adds nothing."""
        actions, taken = self.ordered[choices], choices[..., None] >= 0
        expected = np.where(taken, _risk_draws(self.predictive, self.loss, rows, actions), 0)
        self.require_allowed(np.isinf(expected).any(axis=(1, 2)), rows.start)
        y = simulated_outcomes(self.predictive, rows, seed, first_row, self.draws)
        return np.where(taken, self.loss(y, actions, rows), 0).sum(axis=0), expected.sum(axis=0)

    def _summarise(self, rows: slice, interval: Interval, summary: RiskArrays) -> Floats:
        risks, error = self._integrated(rows, None, draws=True)
        certain = np.ones((1, 1, self.draws))
        risk_ci = self._summarise_draws(certain, risks[:, :, None], interval, summary)
        np.hypot(summary.margin_mcse, error, out=summary.margin_mcse)
        return risk_ci

    def _integrated(self, rows: slice, weights: Floats | None, *, draws: bool) -> list[Floats]:
        """Return the risks, and the quadrature error in the difference between the best two."""
        outcomes = outcomes_of(self.predictive, rows, weights)

        def piece(rule: QuadratureRule) -> tuple[Floats, ...]:
            places, means, risks = rows.start + rule.cases, [], []
            for some in row_blocks(len(self.ordered), _CACHED_VALUES // rule.nodes.size):
                found = _losses(self.loss, rule, self.ordered[None, some], rows.start)
                means.append(self.loss.checked(found.mean, places, self.ordered[some]))
                risks.append(found.draws() if draws else found.mean)
            order = np.argsort(np.hstack(means), axis=1, kind="stable")
            best_two = order[:, [0, min(1, order.shape[1] - 1)]]
            two = _losses(self.loss, rule, self.ordered[best_two], rows.start)
            _require_light_tails(self, two.depends_on_tails.any(axis=1), places)
            margin = Losses(rule, two.values[:, 1:]).minus(Losses(rule, two.values[:, :1]))
            error = np.hypot(margin.error, margin.noise)[:, 0]
            return np.hstack(risks), error, two.error.max(axis=1), two.sd.max(axis=1)

        def work(cases: Indexes, level: int) -> tuple[list[Floats], Floats, Floats]:
            rule = outcomes.rule(cases, level)
            some = row_blocks(
                len(cases), _CACHED_VALUES // (self.actions.size * rule.nodes.shape[1])
            )
            parts = zip(*(piece(rule.take(np.r_[at])) for at in some), strict=True)
            risks, margin_error, error, sd = map(np.concatenate, parts)
            return [risks, margin_error], error, sd

        return refined(work, rows.stop - rows.start)


@dataclass(frozen=True, kw_only=True)
class AmountPricing(Pricing):
    """An action that is a number. `bounds` reads (case, 2, 1); `do` names the input it sets."""

    predictive: Predictive
    loss: LossFunction
    bounds: Reader
    do: Hashable | None = None

    def blocks(self) -> list[slice]:
        return _blocks(self.count, self.draws)

    def block(self, rows: slice) -> Self:
        if self.do is not None:
            return self
        return replace(self, predictive=_read_once(self.predictive, rows))

    def result(self, interval: Interval) -> xr.Dataset:
        best, mcse, risk = np.empty((3, self.count))
        risk_ci, at_bound = np.empty((self.count, 2)), np.empty(self.count, bool)

        def assess(rows: slice) -> None:
            best[rows], mcse[rows], at_bound[rows], draws = self._optimum(rows, None, draws=True)
            risk[rows], risk_ci[rows] = draws.mean(axis=1), interval.bounds(draws, overwrite=True)

        run_blocks(assess, self.blocks(), label="Deciding")
        columns: ResultColumns = {
            "decision": (best,),
            "decision_mcse": (mcse,),
            "risk": (risk,),
            "risk_ci": (risk_ci, "ci_bound"),
            "at_bound": (at_bound,),
        }
        if self.do is None:
            return self._labelled(columns, interval)
        unfamiliar = self.predictive.given({self.do: best}).unfamiliar
        assert unfamiliar is not None
        unfamiliar.announce()
        return replace(self, unfamiliar=unfamiliar.cases)._labelled(columns, interval)

    def choose(self, rows: slice, weights: Floats | None = None) -> Floats:
        return self._optimum(rows, weights, draws=False)[0]

    def charge(self, rows: slice, choices: Floats, outcome: NDArray[Any]) -> Floats:
        if isinstance(self.predictive, StatePredictive):
            outcome = self.predictive.states[outcome]
        return self.loss.checked(self.loss(outcome[:, None], choices, rows)[..., 0], rows, choices)

    def simulate(
        self, rows: slice, choices: Floats, seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        limits = self.bounds(rows)
        if (outside := ((choices < limits[:, 0]) | (choices > limits[:, 1])).any(axis=1)).any():
            case = self.name_case(rows.start + int(outside.argmax()))
            raise ValueError(f"The policy's amount for {case} is outside bounds=. Widen those.")
        totals = [self._simulated(rows, amounts, seed, first_row) for amounts in choices.T]
        return np.array([x[0] for x in totals]), np.array([x[1] for x in totals])

    def _simulated(
        self, rows: slice, amounts: Floats, seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        predictive, loss, own = self.predictive, self.loss, rows
        if self.do is not None:
            (predictive, loss), own = (
                self._with_amounts(amounts, np.r_[rows]),
                slice(0, len(amounts)),
            )
        expected = _risk_draws(predictive, loss, own, amounts[:, None])
        self.require_allowed(np.isinf(expected).any(axis=(1, 2)), rows.start)
        start = first_row + rows.start - own.start
        y = simulated_outcomes(predictive, own, seed, start, self.draws)
        return loss(y, amounts[:, None], own).sum(axis=(0, 1)), expected.sum(axis=(0, 1))

    def _with_amounts(self, amounts: Floats, places: Indexes) -> tuple[Predictive, LossFunction]:
        """Return the predictive and loss of some cases, with the input `do` set to `amounts`."""
        columns = {name: values[places] for name, values in self.loss.columns.items()}
        columns |= {name: amounts for name in columns if name == self.do}
        loss = replace(self.loss, cases=self.cases.isel(obs=places), columns=columns)
        return self.predictive.given({self.do: amounts}, places), loss

    def _intervened(
        self, places: Indexes, level: int, amounts: Floats, cases: Indexes
    ) -> Iterator[Losses]:
        """Yield the losses of each column of `amounts`, predicting the outcome anew for each."""
        for own in amounts.T:
            predictive, loss = self._with_amounts(own, places[cases])
            rule = outcomes_of(predictive, slice(0, len(own))).rule(np.arange(len(own)), level)
            yield _losses(loss, rule, own[:, None], 0)

    def _optimum(self, rows: slice, weights: Floats | None, *, draws: bool) -> list[NDArray[Any]]:
        """Return the best amounts; with `draws` also their MCSE, `at_bound` and risk draws."""
        count = rows.stop - rows.start
        low, high = np.broadcast_to(self.bounds(rows)[..., 0], (count, 2)).T
        outcomes = outcomes_of(self.predictive, rows, weights) if self.do is None else None

        def work(cases: Indexes, level: int) -> tuple[list[NDArray[Any]], Floats, Floats]:
            places, rule = rows.start + cases, outcomes.rule(cases, level) if outcomes else None
            objective, typical = partial(self._intervened, places, level), np.empty((len(cases), 0))
            search = ScalarSearch(
                objective, low[cases], high[cases], typical, _TOLERANCE, self.cases, places
            )
            if rule:
                coarse = rule.outcomes.coarse(rule) if level == 0 else rule
                fine, first_look = (by_amounts(self.loss, x, rows.start) for x in (rule, coarse))
                search = replace(
                    search,
                    losses=fine,
                    typical=_outcome_quantiles(coarse),
                    rough=None if coarse is rule else first_look,
                )
            best = self._closed_form(rule)
            if best is not None and not draws:
                no_error = np.zeros(len(cases))
                return [best.clip(search.low, search.high)], no_error, no_error
            best = search.minimum() if best is None else best.clip(search.low, search.high)
            found = assess_optimum(search, best, draws=draws)
            _require_light_tails(self, found.depends_on_tails, places)
            return [best, found.mcse, search.at_bound(best), found.draws], found.error, found.sd

        return refined(work, count)

    def _closed_form(self, rule: QuadratureRule | None) -> Floats | None:
        """Return the mean or quantile that minimises a standard loss, or None for any other."""
        function, parameters = self.loss.function, self.loss.parameters
        if rule and function is losses.squared:
            return np.vecdot(rule.nodes, rule.weights)
        if rule and function in (losses.absolute, losses.pinball) and rule.alternating is not None:
            level = checked_quantile(parameters.get("quantile", 0.5))
            return rule.quantiles(np.array([level]))[:, 0]
        return None


def _outcome_quantiles(rule: QuadratureRule) -> Floats:
    """Return quantiles of the outcome, if it is a number."""
    if rule.nodes.dtype.kind not in "iuf":
        return np.empty((len(rule.nodes), 0))
    return np.sort(rule.quantiles(_QUANTILES), axis=1).astype(float)
