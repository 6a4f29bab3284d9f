"""Choosing each run of NUTS from what the earlier ones showed.

The evidence is counted in steps and draws, never in seconds, so that a seed fixes the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..core.diagnostics import STRICT, Diagnostics
from .settings import Sampling

_SMALL_STEPS = 0.99
_TARGETS = (0.8, 0.95, _SMALL_STEPS, 0.999)
_MOST_ATTEMPTS = 6
_MOST_MULTIPLE = 8  # of the draws
_LONGER_TUNE = 1000
_LONG_TREE, _DEEPEST_TREE = 24, 700  # mean steps, where a tree has at most 1,023
_STRAY, _PERVASIVE = 0.0025, 0.05  # shares of the transitions that diverge


@dataclass(frozen=True)
class Attempt:
    """The settings of one run."""

    adaptation: Literal["diag", "low_rank"]
    target_accept: float
    tune: int
    draws: int
    chains: int


# Just long enough to show how long the trees of the usual adaptation grow.
PILOT = Attempt("diag", _TARGETS[0], tune=100, draws=40, chains=1)


@dataclass(frozen=True)
class Failure:
    """A run that missed the checks, and the mean number of leapfrog steps in its trees."""

    attempt: Attempt
    diagnostics: Diagnostics
    steps: float

    @property
    def divergent(self) -> float:
        """The share of the transitions that diverged."""
        return self.diagnostics.divergences / (self.attempt.draws * self.attempt.chains)

    @property
    def unmixed(self) -> bool:
        """Whether R-hat is that of an ESS under about 15, which more draws could not mend."""
        return self.diagnostics.r_hat > 1.2

    @property
    def shortfall(self) -> float:
        """How many times more draws R-hat and ESS seem to need; 1 or less if they passed."""
        ess = max(min(self.diagnostics.ess_bulk, self.diagnostics.ess_tail), 1)
        return min(max(STRICT.ess / ess, (self.diagnostics.r_hat - 1) / (STRICT.r_hat - 1)), 100)


def first_attempt(sampling: Sampling, parameters: int | None, steps: float) -> Attempt:
    """Sample as `pm.sample` would, unless the pilot's trees show strong correlations.

    `parameters` is None for PyMC's own steps, which have one adaptation and need a longer warm-up.
    """
    target = max(_TARGETS[0], sampling.target_accept or 0)
    if _low_rank_pays(parameters, steps):
        return Attempt("low_rank", target, 800, sampling.draws, sampling.chains)
    tune = _LONGER_TUNE if parameters is None else 400
    return Attempt("diag", target, tune, sampling.draws, sampling.chains)


def next_attempt(
    failures: Sequence[Failure], sampling: Sampling, parameters: int | None
) -> Attempt | None:
    """Return the remedy for the last failure, or None if no affordable run is likely to pass."""
    last, enough = failures[-1], sampling.enough().draws
    if last.attempt.draws < enough:  # too short to judge by
        return replace(last.attempt, draws=enough)
    failures = [failure for failure in failures if failure.attempt.draws >= enough]
    adaptation = _adaptation(failures, parameters)
    switched = adaptation != last.attempt.adaptation
    if len(failures) >= _MOST_ATTEMPTS or _hopeless(failures, switched, enough):
        return None
    target, draws = _target_accept(failures), last.attempt.draws
    if _funnel(failures) and target >= _SMALL_STEPS:
        # A short run with small steps can miss the neck altogether, and so look sound.
        draws = max(draws, 4 * enough)
    elif last.shortfall > 1 and last.divergent <= _STRAY and not (switched or last.unmixed):
        multiple = min(math.ceil(1.5 * last.shortfall), 4)
        draws = min(draws * multiple, enough * _MOST_MULTIPLE)
    attempt = Attempt(adaptation, target, _LONGER_TUNE, draws, sampling.chains)
    return None if any(attempt == failure.attempt for failure in failures) else attempt


def _low_rank_pays(parameters: int | None, steps: float, runs: float = 1) -> bool:
    """Return whether low-rank adaptation should beat `runs` diagonal runs with such trees.

    It shortens the trees that correlation makes long, but its own matrix algebra grows steeply
    with the parameters, and takes a minute or more for a few hundred.
    """
    # Along a very thin ridge the trees stay short, as they turn across it, and chains do not mix.
    correlated = steps >= _LONG_TREE or runs > _MOST_MULTIPLE
    return parameters is not None and correlated and steps * runs >= parameters**2 / 150


def _funnel(failures: Sequence[Failure]) -> bool:
    """Return whether poor mixing came with many divergences, or with any at smaller steps."""
    return any(
        failure.divergent > (_STRAY if failure.attempt.target_accept < _TARGETS[1] else 0)
        for failure in failures
        if failure.shortfall > 1
    )


def _target_accept(failures: Sequence[Failure]) -> float:
    """Return the next run's target acceptance rate, which divergences raise."""
    last = failures[-1]
    if last.divergent:
        least = next((t for t in _TARGETS if t > last.attempt.target_accept), 0)
        least = min(least, _SMALL_STEPS) if _funnel(failures) else least
    else:
        least = 0.9  # more draws are more chances of a stray divergence
    return max(least, last.attempt.target_accept)


def _adaptation(failures: Sequence[Failure], parameters: int | None) -> Literal["diag", "low_rank"]:
    """Choose the mass matrix. A low-rank one suits a funnel's mouth, and so misses its neck."""
    last = failures[-1]
    if last.attempt.adaptation == "low_rank":
        if any(failure.attempt.adaptation == "diag" for failure in failures):
            return "low_rank"
        persistent = len(failures) > 1 and (last.divergent > _STRAY or _funnel([last]))
        return "diag" if persistent or last.divergent > _PERVASIVE else "low_rank"
    if _funnel(failures) and last.steps < _DEEPEST_TREE / 2:  # small steps made the trees long
        return "diag"
    slow = last.shortfall > 1 and last.divergent <= _STRAY
    pays = _low_rank_pays(parameters, last.steps, last.shortfall)
    return "low_rank" if slow and pays else "diag"


def _hopeless(failures: Sequence[Failure], switched: bool, enough: int) -> bool:
    """Return whether a further run is unlikely to pass, or could pass only by luck."""
    *earlier, last = failures
    # One bad warm-up can strand a chain, so a first such run gets a second, if that is cheap.
    if last.unmixed and any(failure.unmixed for failure in earlier):
        return True
    if switched:
        return False
    if last.unmixed and last.steps >= _DEEPEST_TREE:
        return True
    # Trying a funnel again and again would end in a lucky run, with too few draws from its neck.
    spent = _funnel(failures) and last.attempt.draws >= 4 * enough
    return last.attempt.target_accept >= _SMALL_STEPS and (spent or last.divergent > _STRAY)
