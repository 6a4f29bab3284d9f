"""Hamiltonian Monte Carlo that moves the posterior's Gaussian part exactly (Shahbaba et al. 2014).

In whitened coordinates the effects' posterior is a standard normal times a remainder. Under the
normal alone the dynamics are a rotation, and a quarter turn gives an independent draw; the
remainder only adds a few kicks on the way. Between such moves the hyperparameters get a Metropolis
move with the whitened effects held fixed, which carries the effects along and so meets no funnel.
A rotation reflects off any linear constraints. Both moves are tested on the full density, which
makes the sampler exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from .proposal import Proposal
from .whitening import Frame, Point, Whitened


class Transition(NamedTuple):
    """What a turn did, for each walker. These are the sampler's statistics."""

    acceptance_rate: Floats
    energy: Floats
    lp: Floats  # of the hyperparameters and the effects, up to a constant
    n_steps: Floats


@dataclass
class Walkers:
    """Independent Markov chains that move together, as the columns of one array."""

    space: Whitened
    frame: Frame
    point: Point
    rng: np.random.Generator

    def turn(self, mean_steps: float) -> Transition:
        """Move the effects."""
        start, rng = self.point, self.rng
        count, steps = len(start.log_density), int(mean_steps + rng.random())
        # A little over a quarter turn makes draws antithetic, which offsets the rejections.
        angle = np.pi / 2 * rng.uniform(0.9, 1.3, count) / steps
        cosine, sine = np.cos(angle), np.sin(angle)
        momentum = rng.standard_normal(start.whitened.shape)
        energy, point = _energy(start, momentum), start
        for _ in range(steps):
            momentum = momentum + angle / 2 * point.kick
            position = cosine * point.whitened + sine * momentum
            turned = cosine * momentum - sine * point.whitened
            if walls := self.space.walls:
                pushes = walls.reflections(point.whitened, momentum, angle)
                position, turned = position + pushes[0], turned + pushes[1]
            point = self.space.at(self.frame, position)
            momentum = turned + angle / 2 * point.kick
        error = _energy(point, momentum) - energy
        acceptance, accepted = self._test(-error)
        self.point = point.where(accepted, start)
        energy += np.where(accepted, error, 0)
        lp = self.point.log_density + self.frame.factor.log_determinant
        return Transition(acceptance, energy, lp, np.full(count, steps))

    def jumps(self, proposal: Proposal, moves: int) -> Iterator[float]:
        """Propose new hyperparameters before each of `moves` items: the mean acceptance."""
        for frame, log_chance in self._proposed(proposal, moves):
            yield self._move(proposal, frame, log_chance)

    def shift(self, proposal: Proposal, step: float) -> float:
        """Propose hyperparameters near the present ones, and return the mean acceptance."""
        hyper = proposal.nearby(self.frame.hyper, step, self.rng)
        frame = self.space.frame(hyper, *self.space.approximation.model.hyper(hyper))
        return self._move(proposal, frame, proposal.log_density(hyper))

    def interweave(self, proposal: Proposal) -> None:
        """Move the hyperparameters with the effects themselves held fixed (Yu and Meng 2011).

        Where events are rare, the whitened effects form a funnel again at large scales.
        """
        hyper = proposal.nearby(self.frame.hyper, 1, self.rng)
        frame = self.space.frame(hyper, *self.space.approximation.model.hyper(hyper))
        point = self.space.at(frame, self.space.whiten(frame, self.point.theta))
        log_jacobian = frame.factor.log_determinant - self.frame.factor.log_determinant
        self._move(proposal, frame, proposal.log_density(hyper) - log_jacobian, point)

    def _move(
        self, proposal: Proposal, frame: Frame, log_chance: Floats, point: Point | None = None
    ) -> float:
        point = point or self.space.at(frame, self.point.whitened)
        gain = point.log_density - self.point.log_density
        acceptance, accepted = self._test(
            gain + proposal.log_density(self.frame.hyper) - log_chance
        )
        self.frame = frame.where(accepted, self.frame)
        self.point = point.where(accepted, self.point)
        return float(acceptance.mean())

    def _proposed(self, proposal: Proposal, moves: int) -> Iterator[tuple[Frame, Floats]]:
        """The proposals depend on no walker, so many can be drawn and factored at once."""
        approximation, count = self.space.approximation, len(self.point.log_density)
        hyper = proposal.draw(count * moves, self.rng)
        arrays, log_chances = (
            (hyper, *approximation.model.hyper(hyper)),
            proposal.log_density(hyper),
        )
        for batch in row_blocks(
            count * moves, count * max(approximation.pattern.batch // count, 1)
        ):
            frames = self.space.frame(*(array[..., batch] for array in arrays))
            for some in row_blocks(batch.stop - batch.start, count):
                yield frames.take(some), log_chances[batch][some]

    def _test(self, log_ratio: Floats) -> tuple[Floats, np.ndarray]:
        acceptance = np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0))  # NaN is a rejection
        return acceptance, self.rng.random(len(acceptance)) < acceptance


def _energy(point: Point, momentum: Floats) -> Floats:
    return np.einsum("ij,ij->j", momentum, momentum) / 2 - point.log_density
