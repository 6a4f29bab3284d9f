"""Split Hamiltonian Monte Carlo (Shahbaba et al. 2014), with Metropolis moves of the scales.

In whitened coordinates the effects' posterior is a standard normal times a remainder. Under the
normal alone, the Hamiltonian dynamics are a rotation, and one of 90 degrees gives an independent
draw. The integrator alternates exact rotations with momentum updates by the remainder's gradient. A
trajectory reflects off any linear constraints (Pakman and Paninski 2014).

The hyperparameters get Metropolis-Hastings moves with the whitened effects held fixed. The effects
themselves then move with them, which avoids the funnel of a hierarchical model. Every move is
accepted or rejected by the full density, so the sampler is exact.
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
    """The sampler's statistics of one HMC move, for each walker."""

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
    _proposed_by: tuple[Proposal, Floats] | None = None  # with its log density at `frame`

    def hmc_move(self, mean_steps: float) -> Transition:
        """Move the effects along one trajectory, of this many integration steps on average."""
        start, rng = self.point, self.rng
        count, steps = len(start.log_density), int(mean_steps + rng.random())
        # A little over 90 degrees makes draws antithetic, which offsets the rejections.
        angle = np.pi / 2 * rng.uniform(0.9, 1.3, count) / steps
        cosine, sine = np.cos(angle), np.sin(angle)
        momentum = rng.standard_normal(start.whitened.shape)
        energy, point = _energy(start, momentum), start
        for _ in range(steps):
            momentum = momentum + angle / 2 * point.remainder_gradient
            position = cosine * point.whitened + sine * momentum
            rotated = cosine * momentum - sine * point.whitened
            if walls := self.space.walls:
                corrections = walls.reflections(point.whitened, momentum, angle)
                position, rotated = position + corrections[0], rotated + corrections[1]
            point = self.space.at(self.frame, position)
            momentum = rotated + angle / 2 * point.remainder_gradient
        error = _energy(point, momentum) - energy
        acceptance, accepted = self._metropolis_test(-error)
        self.point = point.where(accepted, start)
        energy += np.where(accepted, error, 0)
        lp = self.point.log_density + self.frame.factor.log_determinant
        return Transition(acceptance, energy, lp, np.full(count, steps))

    def independence_moves(self, proposal: Proposal, moves: int) -> Iterator[float]:
        """Make an independence move of the hyperparameters for each item, its mean acceptance."""
        for frame, log_proposal in self._proposed(proposal, moves):
            yield self._accept_or_reject(proposal, frame, log_proposal)

    def local_move(self, proposal: Proposal, step: float) -> float:
        """Propose hyperparameters near the present ones, and return the mean acceptance."""
        hyper = proposal.nearby(self.frame.hyper, step, self.rng)
        frame = self.space.frame(hyper, *self.space.approximation.model.hyper(hyper))
        return self._accept_or_reject(proposal, frame, proposal.log_density(hyper))

    def interweave(self, proposal: Proposal) -> None:
        """Move the hyperparameters with the effects themselves held fixed (Yu and Meng 2011).

        Where events are rare, the whitened effects form a funnel again at large scales.
        """
        hyper = proposal.nearby(self.frame.hyper, 1, self.rng)
        frame = self.space.frame(hyper, *self.space.approximation.model.hyper(hyper))
        point = self.space.at(frame, self.space.whiten(frame, self.point.theta))
        log_jacobian = frame.factor.log_determinant - self.frame.factor.log_determinant
        self._accept_or_reject(proposal, frame, proposal.log_density(hyper), point, log_jacobian)

    def _accept_or_reject(
        self,
        proposal: Proposal,
        frame: Frame,
        log_proposal: Floats,
        point: Point | None = None,
        log_jacobian: Floats | float = 0.0,
    ) -> float:
        """Test the hyperparameters of `frame`, and return the mean acceptance."""
        if self._proposed_by is None or self._proposed_by[0] is not proposal:
            self._proposed_by = proposal, proposal.log_density(self.frame.hyper)
        _, log_present = self._proposed_by
        point = point or self.space.at(frame, self.point.whitened)
        gain = point.log_density - self.point.log_density + log_jacobian
        acceptance, accepted = self._metropolis_test(gain + log_present - log_proposal)
        self.frame = frame.where(accepted, self.frame)
        self.point = point.where(accepted, self.point)
        self._proposed_by = proposal, np.where(accepted, log_proposal, log_present)
        return float(acceptance.sum()) / len(acceptance)

    def _proposed(self, proposal: Proposal, moves: int) -> Iterator[tuple[Frame, Floats]]:
        """The proposals depend on no walker, so many can be drawn and factored at once."""
        approximation, count = self.space.approximation, len(self.point.log_density)
        hyper = proposal.draw(count * moves, self.rng)
        arrays = hyper, *approximation.model.hyper(hyper)
        log_proposals = proposal.log_density(hyper)
        batch_size = count * max(approximation.pattern.batch // count, 1)
        for batch in row_blocks(count * moves, batch_size):
            frames = self.space.frame(*(array[..., batch] for array in arrays))
            for some in row_blocks(batch.stop - batch.start, count):
                yield frames.take(some), log_proposals[batch][some]

    def _metropolis_test(self, log_ratio: Floats) -> tuple[Floats, np.ndarray]:
        acceptance = np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0))  # NaN is a rejection
        return acceptance, self.rng.random(len(acceptance)) < acceptance


def _energy(point: Point, momentum: Floats) -> Floats:
    return np.einsum("ij,ij->j", momentum, momentum) / 2 - point.log_density
