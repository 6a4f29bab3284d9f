"""Hamiltonian Monte Carlo that moves the posterior's Gaussian part exactly.

In coordinates whitened at the mode, the posterior is a standard normal times a remainder. Under
the normal alone the dynamics are a rotation, and a quarter turn gives an independent draw; the
remainder only adds a few kicks on the way. A Metropolis test on the full density makes it exact.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ..core.blocks import progress
from ..core.lanes import WIDTH
from .laplace import Mode, Posterior
from .likelihood import Floats, LaneGradient

_WARM_UP = 40
_TARGET_ACCEPTANCE = 0.85
_MOST_STEPS = 48
_DIVERGENT_ENERGY = 1000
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
    step: Floats  # from the mode, in the model's own coordinates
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
    pull = unwhiten.T @ (posterior.precision @ (posterior.mean - mode.theta))
    precision = unwhiten.T @ posterior.precision @ unwhiten
    kept = np.empty((WIDTH, length, len(mode.theta)))
    stats, likelihood = [], posterior.likelihood.around(mode.theta)
    with (
        progress("Sampling", (_WARM_UP + length) * thin) as bar,
        np.errstate(over="ignore", invalid="ignore"),
    ):
        space = _Whitened(posterior, mode.theta, unwhiten, pull[:, None], precision, likelihood)
        point, steps = _warm_up(space, rng, thin, bar)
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

    kept += mode.theta
    columns = {name: as_chains(np.stack([s[name] for s in stats], axis=1)) for name in stats[0]}
    return Run(as_chains(kept), columns)


def _warm_up(
    space: _Whitened, rng: np.random.Generator, thin: int, bar: Any
) -> tuple[_Point, float]:
    """Leave the starting points behind, and find the mean number of kicks that a turn needs."""
    point = space.at(rng.standard_normal((len(space.centre), WIDTH)))
    steps, history = 4.0, []
    for _ in range(_WARM_UP * thin):
        point, stat = _transition(space, point, steps, rng)
        acceptance = stat["acceptance_rate"].mean()
        steps = np.clip(steps * np.exp(2 * (_TARGET_ACCEPTANCE - acceptance)), 1, _MOST_STEPS)
        history.append(steps)
        bar.update()
    steps = float(np.mean(history[len(history) // 2 :]))
    if steps > 0.9 * _MOST_STEPS:
        raise Unsuited
    return point, steps * thin**0.5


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
    error = np.nan_to_num(_energy(point, momentum) - energy, nan=np.inf)
    acceptance = np.exp(-np.maximum(error, 0))
    accepted = rng.random(WIDTH) < acceptance
    point = _Point(*(np.where(accepted, new, old) for new, old in zip(point, start, strict=True)))
    return point, {
        "diverging": error > _DIVERGENT_ENERGY,
        "acceptance_rate": acceptance,
        "energy": energy + np.where(accepted, error, 0),
        "lp": point.log_density,
        "n_steps": np.full(WIDTH, steps),
    }


def _energy(point: _Point, momentum: Floats) -> Floats:
    return np.einsum("ij,ij->j", momentum, momentum) / 2 - point.log_density
