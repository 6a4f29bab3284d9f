"""Drawing from the posterior: exactly if every case is settled, and otherwise by Gibbs sampling."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...core.aliases import Floats
from ...core.blocks import BLOCK_VALUES, map_blocks, progress, row_blocks, run_blocks
from ...core.samples import keyed_rng
from ...inference.settings import Sampling
from .completion import complete
from .conjugate import Belief, Parameters, Tally
from .encoding import Rows

_BLOCK_WORK = 2**22  # multiplications in one block of rows: a few milliseconds
_WARM_UP = 100


class Sweep(NamedTuple):
    """One step of every chain: the parameters, then the rows as completed given them."""

    parameters: Parameters
    tally: Tally
    surprise: Floats


def exact_draws(posterior: Belief, sampling: Sampling) -> Parameters:
    """Return independent draws over (chain, draw, ...)."""
    count = sampling.chains * sampling.draws
    draws = _room_for(posterior, (count,))

    def fill(part: slice) -> None:
        drawn = posterior.draw(keyed_rng(sampling.seed, part.start), (part.stop - part.start,))
        for whole, values in zip(draws, drawn, strict=True):
            whole[part] = values

    run_blocks(fill, row_blocks(count, BLOCK_VALUES // sum(map(np.size, posterior))))
    return Parameters(*(x.reshape(sampling.chains, sampling.draws, *x.shape[1:]) for x in draws))


def gibbs_draws(
    settled: Belief, rows: Rows, start: Tally, sampling: Sampling, thin: int
) -> Parameters:
    """Return draws over (chain, draw, ...), keeping one sweep in `thin`.

    `settled` is the posterior given all cases but the `rows`; `start` is a tally of those.
    """
    starts = Tally(*(np.stack([array] * sampling.chains) for array in start))
    steps = sweeps(settled, rows, starts, keyed_rng(sampling.seed, thin))
    draws = _room_for(settled, (sampling.chains, sampling.draws))
    with progress("Sampling", sampling.draws) as bar:
        for at, sweep in enumerate(
            islice(steps, _WARM_UP * thin, (_WARM_UP + sampling.draws) * thin, thin)
        ):
            for whole, values in zip(draws, sweep.parameters, strict=True):
                whole[:, at] = values
            bar.update()
    return draws


def sweeps(settled: Belief, rows: Rows, tally: Tally, rng: np.random.Generator) -> Iterator[Sweep]:
    """Alternate for ever between the parameters and what the rows lack, from a tally a chain."""
    parts = split_rows(rows, tally.cases.size)
    streams = list(zip(parts, rng.spawn(len(parts)), strict=True))
    while True:
        parameters = settled.updated(tally).draw(rng)
        tally, surprise = complete_all(streams, parameters)
        yield Sweep(parameters, tally, surprise)


def complete_all(
    streams: list[tuple[Rows, np.random.Generator]], parameters: Parameters
) -> tuple[Tally, Floats]:
    """Complete several blocks of rows, each from its own stream, and add up the results."""
    done = map_blocks(lambda pair: complete(pair[0], parameters, pair[1]), streams)
    return reduce(lambda a, b: (a[0].plus(b[0]), a[1] + b[1]), done)


def split_rows(rows: Rows, densities: int) -> list[Rows]:
    """Split into blocks of like size that are quick to score under so many densities."""
    blocks, size, _ = rows.numbers.shape
    work = densities * (blocks * size * size + len(rows.codes) + 32)
    count = math.ceil(rows.cases / max(_BLOCK_WORK // work, 128))
    return [rows.take(part) for part in row_blocks(rows.cases, -(-rows.cases // max(count, 1)))]


def _room_for(belief: Belief, front: tuple[int, ...]) -> Parameters:
    like = belief.shares, belief.centre, belief.scatter, belief.levels
    return Parameters(*(np.empty((*front, *array.shape)) for array in like))
