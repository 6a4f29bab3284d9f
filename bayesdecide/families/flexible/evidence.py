"""Whether the data call for interactions, and among which inputs: empirical Bayes.

The kernel's hyperparameters maximise the Laplace approximation of the marginal likelihood (the
evidence). A weight for each input gives automatic relevance determination. Each state is set
against the rest, on the most informative cases.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from ...core.aliases import Floats
from .contrast import Contrast
from .inputs import AdditiveFit, Input, positions, step_inputs
from .kernel import Kernel
from .levels import level_inputs


class Stage(NamedTuple):
    """Some steps of the ascent, with at most so many inducing points."""

    points: int
    steps: int
    learning_rate: float
    pooling: float = 0.0  # the precision of each log weight about their mean
    sparsity: float = 0.0  # a penalty on each log weight, which removes those that help by chance


_CASES, _LEAST_CASES = 10_000, 2500  # of all contrasts together, and of each
_MOST_CONTRASTS = 8
_TRIALS = [Stage(128, 6, 0.4, pooling=0.3), Stage(160, 6, 0.35, pooling=0.3)]
_EDGE_SCORE = 13.0  # the chi-square at which the process gets a step
_SPARSIFYING = [Stage(300, 4, 0.45, sparsity=0.7), Stage(450, 6, 0.45, sparsity=0.7)]
_POLISHING = Stage(640, 4, 0.25)
_FIRST_STEP = 0.4  # a new step's weight, as a share of the ramp's that it sharpens
_PENALTY_PER_INPUT = 1.5  # in log marginal likelihood, as are the gains
_DROPPED_LOG_WEIGHT = -15.0
_FIRST_ROUNDING, _ROUNDING_PRECISION = 0.01, 0.2  # the prior of its log
_LEAST_GAIN = 10.0  # in log marginal likelihood
_GAIN_BY_CHANCE = 0.25  # for each weight that is tuned, unless a score test is significant
_WIDENING = 1.25  # of the scale at the maximum
_LEAST_VALUE_SHARE = 0.3  # of the squared weights of a number's rank and value
_FALSE_ALARMS = 0.001
_LEAST_SHARE = 0.002  # of the additive model's log loss


@dataclass(frozen=True)
class LearnedKernel:
    """The inputs and their kernel, in which one that was dropped has a weight of 0."""

    inputs: list[Input]
    kernel: Kernel
    curvature: Floats  # the likelihood's in each case, or 0 if it was left out


def learn_kernel(
    fit: AdditiveFit, inputs: list[Input], rng: np.random.Generator
) -> LearnedKernel | None:
    """Learn the inputs' weights, and add any steps. Return None if nothing interacts."""
    inputs = inputs + level_inputs(fit, inputs)
    cases = positions(inputs, fit.data).astype(np.float32)
    columns = np.array([each.column for each in inputs])
    counts = fit.observed.sum(axis=0)
    states = [1] if len(counts) == 2 else np.argsort(-counts, kind="stable")
    most = max(_CASES // len(states), _LEAST_CASES)
    contrasts = [Contrast.of(fit, cases, state, most, rng) for state in states]
    by_state = np.array(
        [np.maximum(x.pair_scores(columns), x.triple_scores(columns)) for x in contrasts]
    )
    # A Bonferroni correction, for the pairs of inputs and for the choice among states.
    tests = 2 * len(inputs) ** 2 * max(len(states) / _MOST_CONTRASTS, 1)
    significant = by_state > chdtri(1, _FALSE_ALARMS / tests)
    chosen = _chosen_states(by_state * significant)
    contrasts, scores = [contrasts[at] for at in chosen], by_state[chosen].max(axis=0)
    share = 1.0 if len(states) == 1 else 1 - 1 / len(counts)  # contrasts repeat one another
    loss = -fit.weights @ np.log(fit.probabilities[fit.observed].clip(1e-9))
    needed = _LEAST_GAIN
    if not significant.any():
        needed += _GAIN_BY_CHANCE * len(inputs) + share * sum(x.additive_gain() for x in contrasts)
    needed = max(needed, _LEAST_SHARE * float(loss))
    start = np.maximum(scores - 6, 0) + 1
    logs = np.log(np.r_[np.sqrt(start / start.sum()), 2.0, _FIRST_ROUNDING])
    ascent = _Ascent(fit, inputs, contrasts, share, logs)
    for stage, least in zip(_TRIALS, (needed / 2, needed), strict=True):
        if ascent.run(stage, rng) < least:
            return None
    for stage in _SPARSIFYING:
        ascent.add_steps(rng)
        ascent.run(stage, rng)
    kept = ascent.prune(rng)
    ascent.run(_POLISHING, rng)
    curvature = np.sum([np.bincount(x.rows, x.curvature, len(cases)) for x in contrasts], axis=0)
    kernel = Kernel.from_logs(ascent.logs)
    kernel = _hedged(kernel._replace(weights=kernel.weights * kept), ascent.inputs)
    return LearnedKernel(ascent.inputs, kernel, curvature / min(len(contrasts), 2))


def _hedged(kernel: Kernel, inputs: list[Input]) -> Kernel:
    """Allow for the doubt that a maximum ignores, which would leave intervals too narrow.

    The scale's likelihood falls slowly above its maximum. And the evidence chooses between a
    number's rank and its value by the bulk of the cases, though only the value carries a trend on.
    """
    squares = kernel.weights**2
    for at, (rank, value) in enumerate(pairwise(inputs)):
        if rank.column == value.column and value.is_ramp and len(value.knots or ()) == 2:
            moved = max(_LEAST_VALUE_SHARE * squares[at : at + 2].sum() - squares[at + 1], 0)
            squares[at : at + 2] += [-moved, moved]
    return Kernel(np.sqrt(squares), _WIDENING * kernel.scale, kernel.rounding)


class _Ascent:
    """Adam (Kingma and Ba 2015) on the log hyperparameters, in the order of `Kernel.from_logs`.

    The inducing points are placed afresh every other step, which makes the gradient noisy.
    """

    def __init__(
        self,
        fit: AdditiveFit,
        inputs: list[Input],
        contrasts: list[Contrast],
        share: float,
        logs: Floats,
    ) -> None:
        self.fit, self.inputs = fit, inputs
        self.contrasts, self.share, self.logs = contrasts, share, logs
        self._mean, self._square, self._steps = 0 * logs, 0 * logs, 0

    def run(self, stage: Stage, rng: np.random.Generator) -> float:
        """Run a stage, and return the better gain in evidence of its last two sets of points."""
        gains = []
        for step in range(stage.steps):
            kernel = Kernel.from_logs(self.logs)
            if step % 2 == 0:
                points = [each.points(kernel.weights, stage.points, rng) for each in self.contrasts]
            pairs = zip(self.contrasts, points, strict=True)
            found = [each.gradient(own, kernel) for each, own in pairs]
            gain, gradient = (self.share * sum(part) for part in zip(*found, strict=True))
            log_prior, by_prior = _log_prior(self.logs, stage)
            gains.append(gain + log_prior)
            self._move(gradient + by_prior, stage.learning_rate * min(1, (stage.steps - step) / 3))
        return float(max(gains[::2][-2:]))

    def add_steps(self, rng: np.random.Generator) -> None:
        """Add a step wherever the process changes along a number faster than it can follow.

        Such an edge need not show in the number's own effect. The test is of a step in the input,
        which moves a case's log odds by the process's slope there.
        """
        kernel, count = Kernel.from_logs(self.logs), len(self.fit.observed)
        slopes = [
            each.slopes(each.points(kernel.weights, _SPARSIFYING[0].points, rng), kernel)
            for each in self.contrasts
        ]
        information = sum(
            x.curvature @ own**2 for x, own in zip(self.contrasts, slopes, strict=True)
        )
        # Each numeric column's most informative gradual input: the last one in this order.
        ramps = {
            self.inputs[at].column: at for at in np.argsort(information) if self.inputs[at].is_ramp
        }
        for column, at in sorted(ramps.items()):
            weights, response = np.zeros((2, count, len(slopes)))
            for state, (each, own) in enumerate(zip(self.contrasts, slopes, strict=True)):
                weights[each.rows, state] = each.curvature * own[:, at] ** 2
                response[each.rows, state] = each.residual * own[:, at]
            if len(slopes) == 1:  # the one contrast stands for both states
                weights, response = weights.repeat(2, axis=1), response.repeat(2, axis=1)
            for step in step_inputs(column, self.fit.data[column], weights, response, _EDGE_SCORE):
                if all((x.column, x.knots) != (column, step.knots) for x in self.inputs):
                    self._add(step, self.logs[at] + np.log(_FIRST_STEP))

    def _add(self, new: Input, log_weight: float) -> None:
        self.inputs = [*self.inputs, new]
        values = new(self.fit.data[new.column]).astype(np.float32)
        for each in self.contrasts:
            each.cases = np.c_[each.cases, values[each.rows]]
        self.logs = np.insert(self.logs, -2, log_weight)
        self._mean, self._square = np.insert(self._mean, -2, 0), np.insert(self._square, -2, 0)

    def prune(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Drop the weakest inputs while the penalised evidence allows. Return which are kept."""
        kernel = Kernel.from_logs(self.logs)
        pairs = [
            (each, each.points(kernel.weights, _SPARSIFYING[-1].points, rng))
            for each in self.contrasts
        ]
        spreads = positions(self.inputs, self.fit.data).std(axis=0)
        columns = np.array([each.column for each in self.inputs])
        ranks = np.argsort(np.argsort(-kernel.weights * spreads, kind="stable"))
        best, kept, count = -np.inf, ranks >= 0, len(ranks)
        while len(set(columns[ranks < count])) >= 2:
            tried = ranks < count
            fewer = kernel._replace(weights=kernel.weights * tried)
            gain = self.share * sum(each.gain(points, fewer) for each, points in pairs)
            penalised = gain - _PENALTY_PER_INPUT * count
            if penalised < best - _LEAST_GAIN:
                break
            if penalised > best:
                best, kept = penalised, tried
            count = int(0.7 * count)
        self.logs[:-2][~kept] = _DROPPED_LOG_WEIGHT
        return kept

    def _move(self, gradient: Floats, learning_rate: float) -> None:
        self._steps += 1
        self._mean += 0.5 * (gradient - self._mean)
        self._square += 0.3 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.5**self._steps), self._square / (1 - 0.7**self._steps)
        step = learning_rate * mean / np.sqrt(square + 0.1)
        step[-1] *= 2  # the rounding is a squared distance
        self.logs = self.logs + step


def _chosen_states(scores: Floats) -> list[int]:
    """Choose the states that shape the kernel, given their significant (state, input) scores.

    Each next is the one that adds most to the inputs' best scores so far. Of equals it is the one
    with the highest score, and then the first.
    """
    left, best = list(range(len(scores))), np.zeros(scores.shape[1])
    for _ in range(min(len(scores), _MOST_CONTRASTS)):
        added = np.maximum(scores - best, 0).sum(axis=1)
        state = left.pop(np.lexsort((-scores[left].max(axis=1), -added[left]))[0])
        best = np.maximum(best, scores[state])
    return sorted(set(range(len(scores))) - set(left))


def _log_prior(logs: Floats, stage: Stage) -> tuple[float, Floats]:
    """Return the log prior density of the log hyperparameters, and its gradient."""
    weights, scale, rounding = logs[:-2], logs[-2] - 1, logs[-1] - np.log(_FIRST_ROUNDING)
    deviations = weights - weights.mean()
    value = (
        -(stage.pooling * deviations @ deviations + scale**2 + _ROUNDING_PRECISION * rounding**2)
        / 2
        - stage.sparsity * weights.sum()
    )
    by_weights = stage.pooling * deviations + stage.sparsity
    return float(value), -np.r_[by_weights, scale, _ROUNDING_PRECISION * rounding]
