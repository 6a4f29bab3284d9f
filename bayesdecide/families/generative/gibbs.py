"""Drawing from the posterior: exactly if every case is settled, and otherwise by Gibbs sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple, Self

import numpy as np

from ...core.aliases import Floats
from ...core.blocks import BLOCK_VALUES, progress, row_blocks, run_blocks
from ...core.samples import keyed_rng
from ...inference.settings import Sampling
from .completion import complete, log_joint
from .conjugate import ConjugateParameters, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows
from .priors import log_scale_prior, scaled
from .sweeps import sweep

_BLOCK_WORK = 2**22  # multiplications in one block of rows: a few milliseconds
_CALL_WORK = 2**27


def exact_draws(posterior: ConjugateParameters, sampling: Sampling) -> MixtureParameters:
    """Return independent draws over (chain, draw, ...)."""
    count = sampling.chains * sampling.draws
    draws = _room_for(posterior, (count,))

    def fill(part: slice) -> None:
        drawn = posterior.draw(keyed_rng(sampling.seed, part.start), (part.stop - part.start,))
        for whole, values in zip(draws, drawn, strict=True):
            whole[part] = values

    run_blocks(fill, row_blocks(count, BLOCK_VALUES // sum(map(np.size, posterior))))
    return MixtureParameters(
        *(x.reshape(sampling.chains, sampling.draws, *x.shape[1:]) for x in draws)
    )


class Mixture(NamedTuple):
    """The unsettled rows, and the posterior given all others. For clusters that is the prior."""

    belief: ConjugateParameters
    rows: EncodedRows

    @property
    def work(self) -> int:
        """Roughly the multiplications in one sweep."""
        states, blocks, size = self.belief.centre.shape
        each = blocks * size * size + len(self.rows.codes) + 16
        return states * (self.rows.cases + 8 * size + 32) * each


class MixtureMode(NamedTuple):
    """The mean tally, scales and parameters within a mode, and its log marginal likelihood."""

    tally: SufficientStatistics
    scales: Floats
    point: MixtureParameters
    score: float


class RivalModes(NamedTuple):
    """The modes between which chains jump, on a first axis."""

    tally: SufficientStatistics
    logs: Floats  # of the scales


class GibbsDraws(NamedTuple):
    """Draws over (chain, draw, ...)."""

    point: MixtureParameters
    scales: Floats

    @property
    def length(self) -> int:
        return self.scales.shape[1]

    def every(self, step: int) -> "GibbsDraws":
        """Keep one draw in `step`, and among them the last."""
        kept = slice((self.length - 1) % step, None, step)
        return GibbsDraws(
            MixtureParameters(*(x[:, kept] for x in self.point)), self.scales[:, kept]
        )

    def then(self, later: "GibbsDraws") -> "GibbsDraws":
        """Append later draws of the same chains."""
        pairs = zip([*self.point, self.scales], [*later.point, later.scales], strict=True)
        *point, scales = (np.concatenate(pair, axis=1) for pair in pairs)
        return GibbsDraws(MixtureParameters(*point), scales)


@dataclass
class GibbsChains:
    """Gibbs chains, which alternate between the parameters and what the rows lack."""

    mixture: Mixture
    tally: SufficientStatistics  # (chain, ...): the rows as last completed
    scales: Floats  # (chain, scale)
    rng: np.random.Generator
    rivals: RivalModes | None = None

    def __post_init__(self) -> None:
        self.surprise = np.zeros(len(self.scales))  # minus the log probability of that completion
        self._streams = self.rng.spawn(len(self.scales))

    @classmethod
    def at(cls, mixture: Mixture, modes: Sequence[MixtureMode], sampling: Sampling) -> Self:
        """Start in each of the modes in turn, and jump between them."""
        starts = list(islice(cycle(modes), sampling.chains))
        tally, scales = (
            SufficientStatistics.stack([m.tally for m in starts]),
            np.stack([m.scales for m in starts]),
        )
        rivals = RivalModes(
            SufficientStatistics.stack([m.tally for m in modes]), np.log([m.scales for m in modes])
        )
        rng = keyed_rng(sampling.seed, "gibbs")
        return cls(mixture, tally, scales, rng, rivals if len(modes) > 1 else None)

    def add_rivals(self) -> None:
        """Let the chains also jump to where each of them is now."""
        tally, logs = self.rivals or RivalModes(self.tally.take(slice(0)), self.scales[:0])
        both = SufficientStatistics(*map(np.concatenate, zip(tally, self.tally, strict=True)))
        self.rivals = RivalModes(both, np.r_[logs, np.log(self.scales)])

    def run(self, count: int, thin: int) -> GibbsDraws:
        """Go on for `count` draws, keeping one sweep in `thin`."""
        front = (len(self.scales), count)
        run = GibbsDraws(
            _room_for(self.mixture.belief, front), np.empty((*front, self.scales.shape[1]))
        )
        # Short calls keep the progress bar and Ctrl-C alive.
        step = 1 if self.rivals else _CALL_WORK // (thin * self.mixture.work)
        with progress("Sampling", count) as bar:
            for draws in row_blocks(count, step):
                run_blocks(partial(self._advance, run, draws, thin), range(front[0]))
                if self.rivals:
                    self._jump(
                        self.rivals, MixtureParameters(*(x[:, draws.start] for x in run.point))
                    )
                bar.update(draws.stop - draws.start)
        return run

    def _advance(self, run: GibbsDraws, draws: slice, thin: int, chain: int) -> None:
        self.surprise[chain] = sweep(
            *self.mixture,
            self.tally.take(slice(chain, chain + 1)),
            self.scales[chain],
            self._streams[chain],
            thin,
            MixtureParameters(*(array[chain, draws] for array in run.point)),
            run.scales[chain, draws],
        )

    def _jump(self, rivals: RivalModes, current: MixtureParameters) -> None:
        """Take a Metropolis-Hastings step to the posterior given one of the modes' tallies.

        Gibbs steps move a row at a time, so they never cross between clusterings that lie apart.
        The scales suit one clustering, so new ones are proposed too, near those of the mode.
        """
        (belief, rows), chains = self.mixture, len(self.scales)
        chosen = self.rng.integers(len(rivals.logs), size=chains)
        spread = (2.5 / (belief.dof[:, :1].sum() - 1)) ** 0.5  # a little over their conditional one
        scales = np.exp(self.rng.normal(rivals.logs[chosen], spread))
        proposed = scaled(belief, scales).updated(rivals.tally.take(chosen)).draw(self.rng)
        both = MixtureParameters(*map(np.concatenate, zip(current, proposed, strict=True)))
        each, logs = rivals.tally.take((slice(None), None)), np.log(np.r_[self.scales, scales])
        # The parameters' prior is a factor of both the posterior and the proposal, and cancels.
        offered = both.log_likelihood(each) - scaled(belief, np.exp(logs)).log_marginal(each)
        offered -= (((logs - rivals.logs[:, None]) / spread) ** 2).sum(axis=-1) / 2
        weights = log_scale_prior(logs) - np.logaddexp.reduce(offered, axis=0)
        for part in split_rows(rows, both.share.size):
            weights += np.logaddexp.reduce(log_joint(part, both), axis=1).sum(axis=-1)
        taken = weights[chains:] - weights[:chains] > -self.rng.standard_exponential(chains)
        if taken.any():
            tally = complete(
                rows, MixtureParameters(*(array[taken] for array in proposed)), self.rng
            )
            for whole, new in zip([*self.tally, self.scales], [*tally, scales[taken]], strict=True):
                whole[taken] = new


def split_rows(rows: EncodedRows, densities: int) -> list[EncodedRows]:
    """Split into blocks of like size that are quick to score under so many densities."""
    blocks, size, _ = rows.numbers.shape
    work = densities * (blocks * size * size + len(rows.codes) + 32)
    count = math.ceil(rows.cases / max(_BLOCK_WORK // work, 128))
    return [rows.take(part) for part in row_blocks(rows.cases, -(-rows.cases // max(count, 1)))]


def _room_for(belief: ConjugateParameters, front: tuple[int, ...]) -> MixtureParameters:
    like = belief.shares, belief.centre, belief.scatter, belief.levels
    return MixtureParameters(*(np.empty((*front, *array.shape)) for array in like))
