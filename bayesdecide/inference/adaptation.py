"""Warming split HMC up: the approximation, the proposal and the effort that a posterior needs."""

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

_ROUNDS = (12, 20, 40)  # turns; the last is repeated while it finds more
_LEAST_WALKERS = 8  # or else the rounds are longer
_MOST_ROUNDS = 9
_AVERAGED = 64  # draws, for the approximation
_TARGET_ACCEPTANCE = 0.85
_LEAST_ACCEPTANCE = 0.6  # of a turn with the most steps
_MOST_STEPS = 64
_ENOUGH_JUMPS = 0.55  # the acceptance above which the hyperparameters need no local moves
_LEAST_JUMPS = 0.2  # their acceptance, times the number of hyperparameters
_TARGET_SHIFTS = 0.45
_FEW_EFFECTS, _LONG_TAIL = 64, 0.55  # the latter in log scale, from the median to the 95% point
_MOST_ROUNDING = 0.02  # in log density, from single precision


class MoveSchedule(NamedTuple):
    """How much work goes with each turn. The counts are means."""

    steps: float  # of integration
    jumps: float = 0  # independence moves of the hyperparameters
    shifts: float = 0  # local moves
    shift_size: float = 0.7
    interweaves: bool = False


class Tuned(NamedTuple):
    """Walkers in the posterior's bulk, and how to move them."""

    walkers: Walkers
    proposal: Proposal | None
    effort: MoveSchedule


class _WarmupWindow(NamedTuple):
    """What the walkers visited after the first quarter, over (..., draw), and how easily."""

    hyper: Floats
    scales: Floats
    whitened: Floats
    theta: Floats
    turned: float  # the mean acceptance of turns
    jumped: float  # and of jumps


def warm_up(
    start: Start, count: int, rng: np.random.Generator, target: float | None, bar: tqdm
) -> Tuned:
    """Leave the starting points behind, and fit the Gaussian part and the proposal to the bulk."""
    model, target = start.approximation.model, max(target or 0, _TARGET_ACCEPTANCE)
    proposal = Proposal.around(start.hyper, start.covariance) if model.hyper_count else None
    hyper = start.hyper.repeat(count if proposal else 1, axis=1)
    whitened = rng.standard_normal((model.size, count))
    walkers = _placed(
        _in_enough_precision(start.approximation, hyper, whitened), hyper, whitened, rng
    )
    effort, visited = MoveSchedule(4.0 if model.likelihood.parts else 1.0), []
    for number in range(_MOST_ROUNDS):
        length = _ROUNDS[min(number, 2)] * -(-_LEAST_WALKERS // count)
        done, effort = _round(Tuned(walkers, proposal, effort), target, length, bar)
        if proposal:
            visited.append(done.hyper)
            proposal = Proposal.fitted(np.hstack(visited[(number + 1) // 3 :]))
            effort = effort._replace(interweaves=effort.interweaves or _is_sparse(model, done))
            if number > 2 and done.jumped < _LEAST_JUMPS / model.hyper_count:
                raise SamplerFailed("the hyperparameters are far from their approximation")
        if number == _MOST_ROUNDS - 1:
            break
        if changed := _refitted(walkers, done, relinearise=number < 2 and effort.steps > 1.3):
            walkers = changed
        elif number >= (1 if not proposal else 2 if done.jumped > _ENOUGH_JUMPS else 5):
            break
    if done.turned < _LEAST_ACCEPTANCE:
        raise SamplerFailed("the posterior is far from its Gaussian approximation")
    if proposal:  # enough jumps for three walkers in four to move, or two
        jumps = np.log(0.25) / np.log1p(-np.clip(done.jumped, 0.5, 0.75))
        effort = effort._replace(jumps=float(jumps), shifts=_shifts(done.jumped))
    return Tuned(walkers, proposal, effort)


def _is_sparse(model: LatentModel, done: _WarmupWindow) -> bool:
    """Tell whether few effects, under a likelihood that is not Gaussian, leave a scale in doubt."""
    if not model.likelihood.parts or model.size > _FEW_EFFECTS:
        return False
    return bool((np.diff(np.quantile(done.hyper, [0.5, 0.95], axis=1), axis=0) > _LONG_TAIL).any())


def _refitted(walkers: Walkers, done: _WarmupWindow, *, relinearise: bool) -> Walkers | None:
    """Return the walkers under a better Gaussian part, if the round showed one."""
    space, hyper, whitened = walkers.space, walkers.frame.hyper, walkers.point.whitened
    if relinearise:
        some, old = slice(None, None, len(done.theta.T) // _AVERAGED + 1), space.approximation
        new = Approximation(old.model, done.scales[:, some], done.theta[:, some], old.pattern)
        space = _in_enough_precision(new, hyper, whitened)
    elif wider := _stretch(_centred(done.whitened) if space.walls else done.whitened):
        (stretch, shift), space = wider, space.stretched(*wider)
        whitened = stretch.inverse().times(whitened - shift)
    else:
        return None
    return _placed(space, hyper, whitened, walkers.rng)


def _centred(visited: Floats) -> Floats:
    """Walls keep the walkers off the centre of the Gaussian part, which is no fault of that."""
    return visited - visited.mean(axis=1, keepdims=True)


def _placed(space: Whitened, hyper: Floats, whitened: Floats, rng: np.random.Generator) -> Walkers:
    """Start walkers, and draw in any that stands where it could never take a step."""
    frame = space.frame(hyper, *space.approximation.model.hyper(hyper))
    for _ in range(20):
        point = space.at(frame, whitened := space.inside(whitened))
        # Under a perfect approximation this is the same for every walker.
        remainder = point.log_density + np.sum(whitened**2, axis=0) / 2
        lost = ~(remainder > np.max(remainder) - 30 - 3 * len(whitened) ** 0.5)
        if not lost.any():
            break
        whitened = np.where(lost, whitened * 0.7, whitened)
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
    return (
        space
        if np.ptp(error) < _MOST_ROUNDING + 1e-6 * np.ptp(single)
        else Whitened.of(approximation, float)
    )


def _round(
    tuned: Tuned, target: float, length: int, bar: tqdm
) -> tuple[_WarmupWindow, MoveSchedule]:
    """Run the walkers while tuning the number of integration steps and the size of local moves."""
    walkers, proposal, (steps, _, _, size, interweaves) = tuned
    jumps = walkers.jumps(proposal, length) if proposal else repeat(1.0)
    visited, history = [], []
    bar.total += length
    for _ in range(length):
        turned, jumped = walkers.turn(steps).acceptance_rate.mean(), next(jumps)
        steps = float(np.clip(steps * np.exp(1.5 * (target - turned)), 1, _MOST_STEPS))
        history.append((steps, turned, jumped))
        for _ in range(round(_shifts(np.mean(history[-4:], axis=0)[2])) if proposal else 0):
            size = min(size * np.exp(walkers.shift(proposal, size) - _TARGET_SHIFTS), 1)  # type: ignore[arg-type]
        if proposal and interweaves:
            walkers.interweave(proposal)
        frame, point = walkers.frame, walkers.point
        hyper, scales = (np.broadcast_to(x, (len(x), len(point.theta.T))) for x in frame[:2])
        visited.append((hyper, scales, point.whitened, point.theta))
        bar.update()
    kept = map(np.hstack, zip(*visited[length // 4 :], strict=True))
    steps, turned, jumped = np.mean(history[length // 2 :], axis=0)
    return _WarmupWindow._make([*kept, turned, jumped]), MoveSchedule(
        steps, 0, 0, size, interweaves
    )


def _shifts(jumped: float) -> float:
    """Return how many local moves make up for jumps that are this seldom accepted."""
    return float(6 * max(1 - jumped / _ENOUGH_JUMPS, 0))


def _stretch(visited: Floats) -> tuple[Stretch, Floats] | None:
    """Widen the Gaussian part in any direction where the walkers spread far beyond it.

    One extreme value can put a wall beside the mode, whose curvature hides the width behind it.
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
