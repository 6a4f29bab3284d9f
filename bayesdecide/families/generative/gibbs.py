"""Drawing from the posterior: exactly if every case is complete, and else by Gibbs sampling."""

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
from .conjugate import ConjugateParameters, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows
from .imputation import impute, log_joint
from .priors import log_scale_prior, scaled
from .sweeps import sweep

_BLOCK_WORK = 2**22  # multiplications in one block of rows: a few milliseconds
_CALL_WORK = 2**27


def exact_draws(posterior: ConjugateParameters, sampling: Sampling) -> MixtureParameters:
    """Return independent draws over (chain, draw, ...)."""
    count = sampling.chains * sampling.draws
    draws = _empty_draws(posterior, (count,))

    def fill(part: slice) -> None:
        drawn = posterior.draw(keyed_rng(sampling.seed, part.start), (part.stop - part.start,))
        for whole, values in zip(draws, drawn, strict=True):
            whole[part] = values

    run_blocks(fill, row_blocks(count, BLOCK_VALUES // sum(map(np.size, posterior))))
    return MixtureParameters(
        *(x.reshape(sampling.chains, sampling.draws, *x.shape[1:]) for x in draws)
    )


class Mixture(NamedTuple):
    """The incomplete rows, and their prior: the posterior given any complete rows."""

    prior: ConjugateParameters
    rows: EncodedRows

    @property
    def work(self) -> int:
        """Roughly the multiplications in one sweep."""
        states, blocks, size = self.prior.centre.shape
        each = blocks * size * size + len(self.rows.codes) + 16
        return states * (self.rows.cases + 8 * size + 32) * each


class MixtureMode(NamedTuple):
    """The mean statistics, scales and parameters in a mode, and its log marginal likelihood."""

    stats: SufficientStatistics
    scales: Floats
    point: MixtureParameters
    score: float


class RivalModes(NamedTuple):
    """The modes between which chains jump, on a first axis."""

    stats: SufficientStatistics
    log_scales: Floats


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
    """Gibbs chains, which alternate between the parameters and the missing labels and values."""

    mixture: Mixture
    stats: SufficientStatistics  # (chain, ...): of the rows as last imputed
    scales: Floats  # (chain, scale)
    rng: np.random.Generator
    rivals: RivalModes | None = None

    def __post_init__(self) -> None:
        self.neg_log_density = np.zeros(len(self.scales))  # of that imputation
        self._streams = self.rng.spawn(len(self.scales))

    @classmethod
    def at(cls, mixture: Mixture, modes: Sequence[MixtureMode], sampling: Sampling) -> Self:
        """Start in each of the modes in turn, and jump between them."""
        starts = list(islice(cycle(modes), sampling.chains))
        stats, scales = (
            SufficientStatistics.stack([m.stats for m in starts]),
            np.stack([m.scales for m in starts]),
        )
        rivals = RivalModes(
            SufficientStatistics.stack([m.stats for m in modes]), np.log([m.scales for m in modes])
        )
        rng = keyed_rng(sampling.seed, "gibbs")
        return cls(mixture, stats, scales, rng, rivals if len(modes) > 1 else None)

    def add_rivals(self) -> None:
        """Let the chains also jump to where each of them is now."""
        stats, log_scales = self.rivals or RivalModes(self.stats.take(slice(0)), self.scales[:0])
        both = SufficientStatistics(*map(np.concatenate, zip(stats, self.stats, strict=True)))
        self.rivals = RivalModes(both, np.r_[log_scales, np.log(self.scales)])

    def run(self, count: int, thin: int) -> GibbsDraws:
        """Go on for `count` draws, keeping one sweep in `thin`."""
        batch_shape = (len(self.scales), count)
        run = GibbsDraws(
            _empty_draws(self.mixture.prior, batch_shape),
            np.empty((*batch_shape, self.scales.shape[1])),
        )
        # Short calls keep the progress bar and Ctrl-C alive.
        step = 1 if self.rivals else _CALL_WORK // (thin * self.mixture.work)
        with progress("Sampling", count) as bar:
            for draws in row_blocks(count, step):
                run_blocks(partial(self._advance, run, draws, thin), range(batch_shape[0]))
                if self.rivals:
                    self._jump(
                        self.rivals, MixtureParameters(*(x[:, draws.start] for x in run.point))
                    )
                bar.update(draws.stop - draws.start)
        return run

    def _advance(self, run: GibbsDraws, draws: slice, thin: int, chain: int) -> None:
        self.neg_log_density[chain] = sweep(
            *self.mixture,
            self.stats.take(slice(chain, chain + 1)),
            self.scales[chain],
            self._streams[chain],
            thin,
            MixtureParameters(*(array[chain, draws] for array in run.point)),
            run.scales[chain, draws],
        )

    def _jump(self, rivals: RivalModes, current: MixtureParameters) -> None:
        """Take a Metropolis-Hastings step to the posterior given one of the modes' statistics.

        Gibbs steps move a row at a time, so they never cross between clusterings that lie apart.
        The scales suit one clustering, so new ones are proposed too, near those of the mode.
        """
        (prior, rows), chains = self.mixture, len(self.scales)
        chosen = self.rng.integers(len(rivals.log_scales), size=chains)
        sd = (2.5 / (prior.dof[:, :1].sum() - 1)) ** 0.5  # a little over their conditional one
        scales = np.exp(self.rng.normal(rivals.log_scales[chosen], sd))
        proposed = scaled(prior, scales).updated(rivals.stats.take(chosen)).draw(self.rng)

        # Evaluate the current points and then the proposed ones, under each mode's proposal.
        both = MixtureParameters(*map(np.concatenate, zip(current, proposed, strict=True)))
        log_scales = np.log(np.r_[self.scales, scales])
        by_mode = rivals.stats.take((slice(None), None))
        # The parameters' prior is a factor of both the posterior and the proposal, and cancels.
        log_marginal = scaled(prior, np.exp(log_scales)).log_marginal(by_mode)
        log_proposal = both.log_likelihood(by_mode) - log_marginal
        log_proposal -= (((log_scales - rivals.log_scales[:, None]) / sd) ** 2).sum(axis=-1) / 2
        log_weights = log_scale_prior(log_scales) - np.logaddexp.reduce(log_proposal, axis=0)
        for part in split_rows(rows, both.share.size):
            log_weights += np.logaddexp.reduce(log_joint(part, both), axis=1).sum(axis=-1)

        log_ratio = log_weights[chains:] - log_weights[:chains]
        accepted = log_ratio > -self.rng.standard_exponential(chains)
        if accepted.any():
            stats = impute(rows, MixtureParameters(*(x[accepted] for x in proposed)), self.rng)
            self.scales[accepted] = scales[accepted]
            for old, new in zip(self.stats, stats, strict=True):
                old[accepted] = new


def split_rows(rows: EncodedRows, densities: int) -> list[EncodedRows]:
    """Split into blocks of like size that are quick to score under so many densities."""
    blocks, size, _ = rows.numbers.shape
    work = densities * (blocks * size * size + len(rows.codes) + 32)
    count = math.ceil(rows.cases / max(_BLOCK_WORK // work, 128))
    return [
        rows.take(part) for part in row_blocks(rows.cases, math.ceil(rows.cases / max(count, 1)))
    ]


def _empty_draws(prior: ConjugateParameters, batch_shape: tuple[int, ...]) -> MixtureParameters:
    like = prior.shares, prior.centre, prior.scatter, prior.levels
    return MixtureParameters(*(np.empty((*batch_shape, *array.shape)) for array in like))
