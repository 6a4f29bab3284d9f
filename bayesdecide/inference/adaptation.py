"""Warm-up of split HMC: tuning the Gaussian approximation, the proposal and the step counts."""

import math
from itertools import repeat
from typing import NamedTuple

import numpy as np
from scipy import linalg
from tqdm import tqdm

from ..core.aliases import Floats
from .approximation import Approximation
from .cholesky import Stretch
from .latent import LatentModel, SamplerFailed
from .modes import Start
from .proposal import Proposal
from .split_hmc import Walkers
from .whitening import Whitened

_WINDOWS = (12, 20, 40)  # iterations; the last is repeated while it improves the approximation
_LEAST_WALKERS = 8  # with fewer, the windows are longer
_MOST_WINDOWS = 9
_AVERAGED = 64  # draws, for the approximation
_TARGET_ACCEPTANCE = 0.85
_LEAST_ACCEPTANCE = 0.6  # of HMC moves, after tuning
_MOST_STEPS = 64
_GOOD_INDEPENDENCE_RATE = 0.55  # the acceptance above which no local moves are needed
_LEAST_INDEPENDENCE_RATE = 0.2  # the acceptance, times the number of hyperparameters
_TARGET_LOCAL_RATE = 0.45
_FEW_EFFECTS = 64
_LONG_TAIL = 0.55  # on the log scale, from the median to the 95% point
_MOST_ROUNDING = 0.02  # in log density, from single precision


class MoveSchedule(NamedTuple):
    """The moves of one iteration. The counts are means, so they need not be whole."""

    steps: float  # of integration, in the effects' HMC move
    independence_moves: float = 0  # of the hyperparameters
    local_moves: float = 0
    local_step_size: float = 0.7
    interweaves: bool = False


class Tuned(NamedTuple):
    """The result of warm-up: walkers in the posterior's bulk, and how to move them."""

    walkers: Walkers
    proposal: Proposal | None
    schedule: MoveSchedule


class _WarmupWindow(NamedTuple):
    """The draws after a window's first quarter, over (..., draw), and its acceptance rates."""

    hyper: Floats
    scales: Floats
    whitened: Floats
    theta: Floats
    hmc_acceptance: float
    independence_acceptance: float


def warm_up(
    start: Start, count: int, rng: np.random.Generator, target: float | None, bar: tqdm
) -> Tuned:
    """Run `count` walkers in windows, refitting the approximation and the proposal after each."""
    model, target = start.approximation.model, max(target or 0, _TARGET_ACCEPTANCE)
    proposal = Proposal.around(start.hyper, start.covariance) if model.hyper_count else None
    hyper = start.hyper.repeat(count if proposal else 1, axis=1)
    whitened = rng.standard_normal((model.size, count))
    space = _in_enough_precision(start.approximation, hyper, whitened)
    walkers = start_walkers(space, hyper, whitened, rng)
    schedule = MoveSchedule(steps=4.0 if model.likelihood.parts else 1.0)
    visited = []
    for number in range(_MOST_WINDOWS):
        length = _WINDOWS[min(number, 2)] * math.ceil(_LEAST_WALKERS / count)
        window, schedule = _run_window(Tuned(walkers, proposal, schedule), target, length, bar)
        least_windows = 2
        if proposal:
            visited.append(window.hyper)
            proposal = Proposal.fitted(np.hstack(visited[(number + 1) // 3 :]))
            if _needs_interweaving(model, window):
                schedule = schedule._replace(interweaves=True)
            rate = window.independence_acceptance
            if number > 2 and rate < _LEAST_INDEPENDENCE_RATE / model.hyper_count:
                raise SamplerFailed("the hyperparameters are far from their approximation")
            least_windows = 3 if rate > _GOOD_INDEPENDENCE_RATE else 6
        if number == _MOST_WINDOWS - 1:
            break
        if refitted := _refitted(walkers, window, relinearise=number < 2 and schedule.steps > 1.3):
            walkers = refitted
        elif number + 1 >= least_windows:
            break
    if window.hmc_acceptance < _LEAST_ACCEPTANCE:
        raise SamplerFailed("the posterior is far from its Gaussian approximation")
    if proposal:
        # Enough independence moves for three walkers in four to accept one, but at most two.
        rate = window.independence_acceptance
        moves = float(np.log(0.25) / np.log1p(-np.clip(rate, 0.5, 0.75)))
        schedule = schedule._replace(
            independence_moves=moves, local_moves=_local_moves_needed(rate)
        )
    return Tuned(walkers, proposal, schedule)


def _needs_interweaving(model: LatentModel, window: _WarmupWindow) -> bool:
    """Return whether a scale has a long upper tail, in a small model that is not Gaussian."""
    if not model.likelihood.parts or model.size > _FEW_EFFECTS:
        return False
    return bool(
        (np.diff(np.quantile(window.hyper, [0.5, 0.95], axis=1), axis=0) > _LONG_TAIL).any()
    )


def _refitted(walkers: Walkers, window: _WarmupWindow, *, relinearise: bool) -> Walkers | None:
    """Return the walkers under a better approximation, if the window's draws give one.

    With `relinearise` the likelihood is expanded anew about those draws. Otherwise the
    approximation is widened where they show that it is too narrow.
    """
    space, hyper, whitened = walkers.space, walkers.frame.hyper, walkers.point.whitened
    if relinearise:
        old = space.approximation
        some = slice(None, None, window.theta.shape[1] // _AVERAGED + 1)
        new = Approximation(old.model, window.scales[:, some], window.theta[:, some], old.pattern)
        space = _in_enough_precision(new, hyper, whitened)
    else:
        visited = window.whitened
        if space.walls:  # constraints move the mean off centre, however good the approximation
            visited = visited - visited.mean(axis=1, keepdims=True)
        widening = _widening(visited)
        if widening is None:
            return None
        stretch, shift = widening
        space = space.stretched(stretch, shift)
        whitened = stretch.inverse().times(whitened - shift)
    return start_walkers(space, hyper, whitened, walkers.rng)


def start_walkers(
    space: Whitened, hyper: Floats, whitened: Floats, rng: np.random.Generator
) -> Walkers:
    """Start walkers. One at so low a density that it would never move is pulled to the centre."""
    frame = space.frame(hyper, *space.approximation.model.hyper(hyper))
    for _ in range(20):
        whitened = space.inside(whitened)
        point = space.at(frame, whitened)
        # Under a perfect approximation this is the same for every walker.
        remainder = point.log_density + np.sum(whitened**2, axis=0) / 2
        stranded = ~(remainder > np.max(remainder) - 30 - 3 * len(whitened) ** 0.5)
        if not stranded.any():
            break
        whitened = np.where(stranded, whitened * 0.7, whitened)
    return Walkers(space, frame, point, rng)


def _in_enough_precision(approximation: Approximation, hyper: Floats, whitened: Floats) -> Whitened:
    """Use single precision for the likelihood if its rounding is far too small to matter."""
    model, space = approximation.model, Whitened.of(approximation, np.float32)
    if space.likelihood is None:
        return space
    frame = space.frame(hyper, *model.hyper(hyper))
    columns = model.columns.values(frame.scales, space.at(frame, space.inside(whitened)).theta)
    single = space.likelihood(columns - approximation.quadratic.centre, frame.scales)[0]
    error = single - model.likelihood.value(columns, frame.scales)
    if np.ptp(error) < _MOST_ROUNDING + 1e-6 * np.ptp(single):
        return space
    return Whitened.of(approximation, float)


def _run_window(
    tuned: Tuned, target: float, length: int, bar: tqdm
) -> tuple[_WarmupWindow, MoveSchedule]:
    """Run the walkers while tuning the number of integration steps and the size of local moves."""
    walkers, proposal, schedule = tuned
    steps, step_size = schedule.steps, schedule.local_step_size
    independence_moves = walkers.independence_moves(proposal, length) if proposal else repeat(1.0)
    visited, history = [], []
    bar.total += length
    for _ in range(length):
        hmc_rate = walkers.hmc_move(steps).acceptance_rate.mean()
        independence_rate = next(independence_moves)
        steps = float(np.clip(steps * np.exp(1.5 * (target - hmc_rate)), 1, _MOST_STEPS))
        history.append((steps, hmc_rate, independence_rate))
        if proposal:
            _, _, recent_rate = np.mean(history[-4:], axis=0)
            for _ in range(round(_local_moves_needed(recent_rate))):
                local_rate = walkers.local_move(proposal, step_size)
                step_size = min(step_size * np.exp(local_rate - _TARGET_LOCAL_RATE), 1)
            if schedule.interweaves:
                walkers.interweave(proposal)
        frame, point = walkers.frame, walkers.point
        count = point.theta.shape[1]
        hyper, scales = (np.broadcast_to(x, (len(x), count)) for x in (frame.hyper, frame.scales))
        visited.append((hyper, scales, point.whitened, point.theta))
        bar.update()
    draws = map(np.hstack, zip(*visited[length // 4 :], strict=True))
    steps, *rates = np.mean(history[length // 2 :], axis=0)
    schedule = schedule._replace(steps=steps, local_step_size=step_size)
    return _WarmupWindow._make([*draws, *rates]), schedule


def _local_moves_needed(independence_acceptance: float) -> float:
    """Return how many local moves make up for independence moves that are seldom accepted."""
    return float(6 * max(1 - independence_acceptance / _GOOD_INDEPENDENCE_RATE, 0))


def _widening(visited: Floats) -> tuple[Stretch, Floats] | None:
    """Return a stretch and a shift for any directions in which the approximation is too narrow.

    One extreme observation can make the density fall steeply on one side of the mode. The curvature
    there then understates the width on the other side.
    """
    size, count = visited.shape
    noise = (1 + (size / count) ** 0.5) ** 2  # the largest variance that a standard normal shows
    gram = visited @ visited.T if size <= count else visited.T @ visited
    squares, vectors = linalg.eigh(gram / count, subset_by_value=(2.5 * noise, np.inf))
    if not len(squares):
        return None
    directions = vectors if size <= count else visited @ vectors / np.sqrt(count * squares)
    along = directions.T @ visited
    factors = np.maximum(along.std(axis=1, keepdims=True), 1)
    return Stretch(directions, factors), directions @ along.mean(axis=1, keepdims=True)
