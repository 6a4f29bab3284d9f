"""Quadrature rules for a numeric outcome: from its density, or failing that by simulation."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from ...core.aliases import Floats, Indexes
from ...core.samples import keyed_rng
from ...predictive import Predictive, QuantityPredictive, StatePredictive
from .grid import CELLS, NODES_A_CELL, Grid
from .masses import DirectMasses, Masses, ParameterBox, grouped_masses
from .rules import Outcomes, QuadratureRule, StateOutcomes

# The midpoint rule overshoots on a skewed outcome, but a total under 1 may mean a missed mode.
_LEAST_MASS, _MOST_MASS = 1 - 2e-4, 1 + 1e-3
_NEGLIGIBLE = 1e-10  # cells of less mass are dropped, so a loss need not be defined there
_SIMULATED = 2**15  # outcomes for a case


def outcomes_of(predictive: Predictive, rows: slice, weights: Floats | None = None) -> Outcomes:
    """Return the outcomes of some cases, under any (case, draw) weights on the draws."""
    if isinstance(predictive, StatePredictive):
        return StateOutcomes(predictive.states, predictive.probabilities(rows), weights)
    assert isinstance(predictive, QuantityPredictive)
    return QuantityOutcomes(predictive, rows, weights)


def mean_draws(predictive: QuantityPredictive, rows: slice) -> Floats:
    """Return the outcome's mean given each draw, over (case, draw)."""
    count = rows.stop - rows.start
    if (mean := predictive.distribution.mean(*predictive.parameters(rows))) is not None:
        return np.broadcast_to(mean, (count, predictive.draws))
    rule = QuantityOutcomes(predictive, rows, None).rule(np.arange(count))
    mean = np.vecdot(rule.nodes, rule.weights)[:, None]
    return rule.outcomes.over_draws(rule, (rule.nodes - mean)[:, None], mean)[:, 0]


class QuantityOutcomes(Outcomes):
    """Cells over each case's predictive distribution, and their masses in every draw.

    The cells are a grid if the density sums to 1 over it. That fails for a narrow spike, or when
    the noise is far smaller than the uncertainty in the parameters. The cells are then strata of
    simulated outcomes.
    """

    def __init__(self, predictive: QuantityPredictive, rows: slice, weights: Floats | None) -> None:
        self.distribution, self.weights = predictive.distribution, weights
        given, count = predictive.parameters(rows), rows.stop - rows.start
        self.parameters = ParameterBox.of(given, weights, count, predictive.draws)
        self.means = np.zeros((count, CELLS))
        self.simulated: dict[int, Floats] = {}
        self.parts: list[Masses] = []
        self.places = np.zeros((2, count), np.intp)  # each case's part, and its row there
        with np.errstate(all="ignore"):
            self.grid = Grid.around(self.distribution, given, count)
            for part in grouped_masses(self._grid_masses, self.parameters):
                self._keep(part)
                self.means[part.cases] = part.mean
            self._coarsest = self.grid.nodes(self.means, 0)
            mass = self._coarsest[1].sum(axis=(1, 2))
            lost = ~((mass > _LEAST_MASS) & (mass < _MOST_MASS))
            for case in np.flatnonzero(lost).tolist():
                self.simulated[case] = self._simulate(case, predictive.name_case(rows.start + case))
        if lost.any():
            self._keep(DirectMasses(self.parameters, np.flatnonzero(lost), self._simulated_masses))

    def rule(self, cases: Indexes, level: int = 0) -> QuadratureRule:
        with np.errstate(all="ignore"):
            if level or len(cases) < len(self.means):
                nodes, weights, skipped = self.grid.take(cases).nodes(self.means[cases], level)
            else:
                nodes, weights, skipped = self._coarsest
        weights = np.where(self.means[cases, :, None] > _NEGLIGIBLE, weights, 0.0)
        signs = _alternation(nodes.shape[2]) * skipped
        nodes, weights = nodes.reshape(len(cases), -1), weights.reshape(len(cases), -1)
        noise, signs = np.zeros(len(cases)), signs.reshape(len(signs), -1)
        for at in np.flatnonzero(np.isin(cases, list(self.simulated))):
            nodes[at], weights[at] = _strata(self.simulated[cases[at]], nodes.shape[1])
            noise[at] = len(self.simulated[cases[at]]) ** -0.5
        weights /= weights.sum(axis=1, keepdims=True)
        # Move nodes of no weight to where the loss is sure to be defined.
        likeliest = np.take_along_axis(nodes, weights.argmax(axis=1, keepdims=True), axis=1)
        nodes = np.where(weights > 0, nodes, likeliest)
        return QuadratureRule(
            self, cases, nodes, weights, weights * signs, noise if noise.any() else None
        )

    def coarse(self, rule: QuadratureRule) -> QuadratureRule:
        """Keep the middle node of each cell, with the whole cell's weight."""
        shape = len(rule.cases), CELLS, -1
        nodes, weights = rule.nodes.reshape(shape), rule.weights.reshape(shape)
        middles = np.count_nonzero(weights, axis=2, keepdims=True) // 2
        kept = np.take_along_axis(nodes, middles, axis=2)[..., 0]
        return QuadratureRule(self, rule.cases, kept, weights.sum(axis=2))

    def over_draws(self, rule: QuadratureRule, values: Floats, mean: Floats) -> Floats:
        count, actions, _ = values.shape
        weights = rule.weights.reshape(count, 1, CELLS, -1)
        in_cells = np.vecdot(values.reshape(count, actions, CELLS, -1), weights)
        in_cells /= weights.sum(axis=3).clip(min=1e-300)
        parts, places = self.places[:, rule.cases]
        if (parts == parts[0]).all():
            return self.parts[parts[0]].weigh(in_cells, mean, places)
        found = np.empty((count, actions, self.parameters.draws))
        for part in np.unique(parts):
            own = parts == part
            found[own] = self.parts[part].weigh(in_cells[own], mean[own], places[own])
        return found

    def _keep(self, part: Masses) -> None:
        self.places[0, part.cases] = len(self.parts)
        self.places[1, part.cases] = np.arange(len(part.cases))
        self.parts.append(part)

    def _grid_masses(self, cases: Indexes, parameters: Sequence[Floats]) -> Floats:
        middles, widths = (values[cases, None] for values in self.grid.cells)
        with np.errstate(all="ignore"):
            masses = np.exp(self.distribution.log_density(middles, *parameters)) * widths
        return masses if np.isfinite(masses.sum()) else np.where(masses < np.inf, masses, 0.0)

    def _simulate(self, case: int, name: str) -> Floats:
        """Return sorted outcomes. All cases share the random numbers, so that actions do too."""
        draws = self.parameters.draws
        size = draws * math.ceil(_SIMULATED / draws)
        shares = np.full(draws, 1 / draws) if self.weights is None else self.weights[case]
        picks = np.searchsorted(shares.cumsum(), (np.arange(size) + 0.5) / size).clip(max=draws - 1)
        parameters = self.parameters.of_cases(np.array([case]))[0][:, picks]
        outcomes = None
        if not np.isnan(parameters).any():
            outcomes = np.sort(self.distribution.draw(keyed_rng(0, "nodes"), size, *parameters))
        if outcomes is None or not np.isfinite(outcomes).all():
            raise ValueError(
                f"The model gives no finite outcome for {name}. Check that its inputs, and any "
                "action that sets one, lie where the model is defined."
            )
        return outcomes.astype(float)

    def _simulated_masses(self, cases: Indexes, parameters: Sequence[Floats]) -> Floats:
        """Reweight the cells from all the draws to each one, by importance sampling."""
        size = NODES_A_CELL[0]
        strata = np.array([_strata(self.simulated[case], CELLS * size) for case in cases.tolist()])
        nodes, weights = strata.reshape(len(cases), 2, 1, CELLS, size).swapaxes(0, 1)
        with np.errstate(all="ignore"):
            logs = self.distribution.log_density(nodes[..., size // 2], *parameters)
        logs = np.where(logs > -1e300, logs, -1e300)
        ratios = logs - special.logsumexp(logs, axis=1, keepdims=True)
        return special.softmax(ratios + np.log(weights.sum(axis=3)), axis=2)


def _alternation(size: int) -> Floats:
    """Return alternate signs for a cell's nodes, less at the ends so that a line sums to 0."""
    signs = np.resize([1.0, -1.0], size)
    signs[[0, -1]] *= 1 - size / 2 / (size - 1)
    return signs


def _strata(ordered: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the medians and weights of strata of sorted outcomes, narrower in the tails."""
    edges = np.round(len(ordered) * np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2).astype(int)
    middles = ((edges[:-1] + edges[1:]) // 2).clip(max=len(ordered) - 1)
    return ordered[middles], np.diff(edges) / len(ordered)
