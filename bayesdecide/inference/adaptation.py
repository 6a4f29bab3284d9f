"""Warming split HMC up: the approximation, the proposal and the effort that a posterior needs."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from tqdm import tqdm

from ..core.aliases import Floats
from .approximation import Approximation
from .cholesky import Stretch
from .latent import SamplerFailed
from .modes import Start
from .proposal import Proposal
from .split_hmc import Effort, Walkers
from .whitening import Whitened

_ROUNDS = (12, 20, 40)  # turns; the last is repeated while it finds more
_LEAST_WALKERS = 8  # or else the rounds are longer
_MOST_ROUNDS = 9
_AVERAGED = 64  # draws, for the approximation
_TARGET_ACCEPTANCE = 0.85
_MOST_STEPS = 64
_MOST_MOVES = 4
_LEAST_ACCEPTANCE = 0.08  # of a move of the hyperparameters
_MOST_ROUNDING = 0.02  # in log density, from single precision


class Tuned(NamedTuple):
    """Walkers in the posterior's bulk, and how to move them."""

    walkers: Walkers
    proposal: Proposal | None
    effort: Effort


class _Round(NamedTuple):
    """What the walkers visited after the first quarter, over (..., draw), and how easily."""

    hyper: Floats
    scales: Floats
    whitened: Floats
    theta: Floats
    steps: float
    acceptance: float  # of the hyperparameters' moves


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
    steps, visited = 4.0 if model.likelihood.parts else 1.0, np.zeros((len(hyper), 0))
    for number in range(_MOST_ROUNDS):
        length = _ROUNDS[min(number, 2)] * -(-_LEAST_WALKERS // count)
        done = _round(walkers, proposal, steps, target, length, bar)
        steps, visited = (
            done.steps,
            np.hstack([visited[:, : visited.shape[1] * (number > 1)], done.hyper]),
        )
        space, hyper, whitened = walkers.space, walkers.frame.hyper, walkers.point.whitened
        if proposal:
            proposal = Proposal.fitted(visited)
        if number < 2 and steps > 1.3:
            some = slice(None, None, len(done.theta.T) // _AVERAGED + 1)
            pattern = space.approximation.pattern
            refitted = Approximation(model, done.scales[:, some], done.theta[:, some], pattern)
            space = _in_enough_precision(refitted, hyper, whitened)
        elif wider := _stretch(done.whitened):
            (stretch, shift), space = wider, space.stretched(*wider)
            whitened = stretch._replace(factors=1 / stretch.factors).times(whitened - shift)
        elif number >= (2 if proposal else 1):
            return Tuned(
                walkers, proposal, Effort(steps, _moves(done.acceptance) if proposal else 0)
            )
        walkers = _placed(space, hyper, whitened, rng)
    raise SamplerFailed("the posterior is far wider than its Gaussian approximation")


def _placed(space: Whitened, hyper: Floats, whitened: Floats, rng: np.random.Generator) -> Walkers:
    """Start walkers, and draw in any that stands where it could never take a step."""
    frame = space.frame(hyper, *space.approximation.model.hyper(hyper))
    for _ in range(20):
        point = space.at(frame, whitened)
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
    columns = model.columns.values(frame.scales, space.at(frame, whitened).theta)
    single = space.likelihood(columns - approximation.quadratic.centre, frame.scales)[0]
    error = single - model.likelihood.value(columns, frame.scales)
    return space if np.ptp(error) < _MOST_ROUNDING else Whitened.of(approximation, float)


def _round(
    walkers: Walkers, proposal: Proposal | None, steps: float, target: float, length: int, bar: tqdm
) -> _Round:
    """Run the walkers while tuning the number of integration steps."""
    moves = walkers.moves(proposal, length) if proposal else None
    visited, history, chances = [], [], []
    bar.total += length
    for _ in range(length):
        shortfall = target - walkers.turn(steps).acceptance_rate.mean()
        steps = float(np.clip(steps * np.exp(1.5 * shortfall), 1, _MOST_STEPS))
        chances.append(next(moves).mean() if moves else 1)
        frame, point = walkers.frame, walkers.point
        hyper, scales = (np.broadcast_to(x, (len(x), len(point.theta.T))) for x in frame[:2])
        visited.append((hyper, scales, point.whitened, point.theta))
        history.append(steps)
        bar.update()
    kept = map(np.hstack, zip(*visited[length // 4 :], strict=True))
    return _Round._make([*kept, float(np.mean(history[length // 2 :])), float(np.mean(chances))])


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


def _moves(acceptance: float) -> float:
    """Return how many moves it takes for three walkers in four to have moved."""
    if acceptance < _LEAST_ACCEPTANCE:
        raise SamplerFailed("the hyperparameters hardly move")
    return float(np.clip(np.log(0.25) / np.log1p(-min(acceptance, 0.99)), 1, _MOST_MOVES))
