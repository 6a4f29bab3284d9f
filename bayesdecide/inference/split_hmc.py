"""Hamiltonian Monte Carlo that moves the posterior's Gaussian part exactly.

In coordinates whitened at the mode, the posterior is a standard normal times a remainder. Under
the normal alone the dynamics are a rotation, and a quarter turn gives an independent draw; the
remainder only adds a few kicks on the way. A Metropolis test on the full density makes it exact.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ..core.aliases import Floats
from ..core.blocks import progress
from ..kernels.lanes import WIDTH
from .laplace import Mode, Posterior
from .likelihood import LaneGradient

_WARM_UP = 40
_TARGET_ACCEPTANCE = 0.85
_MOST_ROUNDS = 8
_MOST_STEPS = 12
_MOST_ROUNDING = 0.02  # in log density, from single precision


class Unsuited(Exception):
    """This sampler cannot serve the posterior; another has to."""


class Run(NamedTuple):
    """Draws over (chain, draw, parameter), and the sampler's statistics over (chain, draw)."""

    draws: Floats
    stats: dict[str, NDArray[Any]]


class _Point(NamedTuple):
    """One column for each walker."""

    whitened: Floats
    step: Floats  # from the centre, in the model's own coordinates
    log_density: Floats
    kick: Floats  # the gradient of the remainder


@dataclass(frozen=True)
class _Whitened:
    posterior: Posterior
    centre: Floats
    unwhiten: Floats
    prior_pull: Floats  # the prior's gradient at the centre, whitened
    prior_precision: Floats  # whitened
    likelihood: LaneGradient

    @classmethod
    def of(cls, posterior: Posterior, centre: Floats, unwhiten: Floats) -> Self:
        pull = unwhiten.T @ (posterior.precision @ (posterior.mean - centre))
        precision = unwhiten.T @ posterior.precision @ unwhiten
        return cls(
            posterior,
            centre,
            unwhiten,
            pull[:, None],
            precision,
            posterior.likelihood.around(centre),
        )

    def at(self, whitened: Floats) -> _Point:
        step = self.unwhiten @ whitened
        log_likelihood, gradient = self.likelihood(step)
        pull = self.prior_pull - self.prior_precision @ whitened
        log_prior = np.einsum("ij,ij->j", whitened, pull + self.prior_pull) / 2
        kick = self.unwhiten.T @ gradient + pull + whitened
        return _Point(whitened, step, log_likelihood + log_prior, kick)

    def check_rounding(self, point: _Point) -> None:
        exact = [self.posterior.log_density(self.centre + step) for step in point.step.T[:4]]
        if not np.ptp(exact - point.log_density[:4]) < _MOST_ROUNDING:
            raise Unsuited


def sample_split_hmc(
    posterior: Posterior, mode: Mode, *, chains: int, draws: int, thin: int, seed: int
) -> Run:
    """Run `WIDTH` independent walkers together, and lay them end to end in `chains` chains."""
    rng = np.random.default_rng([seed, thin])
    length = -(-chains * draws // WIDTH)
    unwhiten = linalg.lapack.dtrtri(mode.cholesky, lower=True)[0].T
    space = _Whitened.of(posterior, mode.theta, unwhiten)
    kept, stats = np.empty((WIDTH, length, len(mode.theta))), []
    with (
        progress("Sampling", (_WARM_UP + length) * thin) as bar,
        np.errstate(over="ignore", invalid="ignore"),
    ):
        space, point, steps = _warm_up(space, rng, thin, bar)
        space.check_rounding(point)
        for draw in range(length):
            for _ in range(thin):
                point, stat = _transition(space, point, steps, rng)
                bar.update()
            kept[:, draw] = point.step.T
            stats.append(stat)

    def as_chains(values: NDArray[Any]) -> NDArray[Any]:
        tail = values.shape[2:]
        return values.reshape(-1, *tail)[: chains * draws].reshape(chains, draws, *tail)

    kept += space.centre
    columns = {name: as_chains(np.stack([s[name] for s in stats], axis=1)) for name in stats[0]}
    return Run(as_chains(kept), columns)


def _warm_up(
    space: _Whitened, rng: np.random.Generator, thin: int, bar: Any
) -> tuple[_Whitened, _Point, float]:
    """Leave the starting points behind, fit the Gaussian part, and find the kicks a turn needs."""
    point = space.at(rng.standard_normal((len(space.centre), WIDTH)))
    steps = 4.0
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        history, visited = [], []
        for _ in range(_WARM_UP * thin):
            point, stat = _transition(space, point, steps, rng)
            shortfall = _TARGET_ACCEPTANCE - stat["acceptance_rate"].mean()
            steps = float(np.clip(steps * np.exp(2 * shortfall), 1, _MOST_STEPS))
            history.append(steps)
            visited.append(point.whitened)
            bar.update()
        widened = rounds_left and _widened(space, point, np.hstack(visited[len(visited) // 4 :]))
        if not widened:
            break
        space, point = widened
        bar.total += _WARM_UP * thin
    return space, point, float(np.mean(history[len(history) // 2 :])) * thin**0.5


def _widened(space: _Whitened, point: _Point, visited: Floats) -> tuple[_Whitened, _Point] | None:
    """Stretch the Gaussian part in any direction where the walkers spread far beyond it.

    One extreme value can put a wall beside the mode, whose curvature hides the width behind it.
    """
    size, count = visited.shape
    noise = (1 + (size / count) ** 0.5) ** 2  # the largest variance that a standard normal shows
    squares, directions = linalg.eigh(
        visited @ visited.T / count, subset_by_value=(2.5 * noise, np.inf)
    )
    if not len(squares):
        return None
    along = directions.T @ visited
    shift, stretch = directions @ along.mean(axis=1), np.maximum(along.std(axis=1), 1)
    unwhiten = space.unwhiten + space.unwhiten @ directions * (stretch - 1) @ directions.T
    wider = _Whitened.of(space.posterior, space.centre + space.unwhiten @ shift, unwhiten)
    moved = point.whitened - shift[:, None]
    return wider, wider.at(moved + directions * (1 / stretch - 1) @ (directions.T @ moved))


def _transition(
    space: _Whitened, start: _Point, mean_steps: float, rng: np.random.Generator
) -> tuple[_Point, dict[str, NDArray[Any]]]:
    steps = int(mean_steps + rng.random())
    # A little over a quarter turn makes draws antithetic, which offsets the rejections.
    angle = np.pi / 2 * rng.uniform(0.9, 1.3, WIDTH) / steps
    cosine, sine = np.cos(angle), np.sin(angle)
    momentum = rng.standard_normal(start.whitened.shape)
    energy = _energy(start, momentum)
    point = start
    for _ in range(steps):
        momentum = momentum + angle / 2 * point.kick
        turned = cosine * momentum - sine * point.whitened
        point = space.at(cosine * point.whitened + sine * momentum)
        momentum = turned + angle / 2 * point.kick
    error = np.nan_to_num(_energy(point, momentum) - energy, nan=np.inf, posinf=np.inf)
    acceptance = np.exp(-np.maximum(error, 0))
    accepted = rng.random(WIDTH) < acceptance
    point = _Point(*(np.where(accepted, new, old) for new, old in zip(point, start, strict=True)))
    return point, {
        # The density is log-concave, so a large finite error is a wall and hides no funnel.
        "diverging": np.isinf(error),
        "acceptance_rate": acceptance,
        "energy": energy + np.where(accepted, error, 0),
        "lp": point.log_density,
        "n_steps": np.full(WIDTH, steps),
    }


def _energy(point: _Point, momentum: Floats) -> Floats:
    return np.einsum("ij,ij->j", momentum, momentum) / 2 - point.log_density
