"""Runs of split HMC, each longer than the last, and their draws laid out as chains."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import progress
from .adaptation import Tuned, warm_up
from .modes import Start
from .proposal import Proposal
from .settings import Sampling

_WALKERS = 16
_LEAST_LENGTH = 250  # R-hat of shorter chains exceeds 1.01 by chance
_SLOW_FACTOR = 3e6  # nanoseconds
_MOST_THINNING = 16


class Run(NamedTuple):
    """Draws over (parameter, draw), and statistics over draws, with walkers laid end to end."""

    hyper: Floats
    theta: Floats
    stats: dict[str, NDArray[Any]]
    walkers: int  # in each chain
    thin: int

    def may_converge(self, r_hat: float) -> bool:
        """Return whether the longest run could pass. R-hat's excess falls with the length."""
        return (r_hat - 1) * self.thin / _MOST_THINNING < 0.03


def split_hmc_runs(start: Start, sampling: Sampling) -> Iterator[Run]:
    """Yield a run, and on demand the same one twice as long, again and again, thinned to size."""
    rng, slow = np.random.default_rng(sampling.seed), _slow_factors(start)
    each = 1 if slow else _walkers_a_chain(sampling)
    with progress("Warming up", 0) as bar, np.errstate(all="ignore"):
        tuned = warm_up(start, each * sampling.chains, rng, sampling.target_accept, bar)
    if slow:  # long chains pass R-hat with fewer moves
        tuned = tuned._replace(
            effort=tuned.effort._replace(
                jumps=tuned.effort.jumps / 3, shifts=tuned.effort.shifts / 3
            )
        )
    if sampling != sampling.enough():
        yield _run(tuned, sampling.draws // each, 1, each)
    length, thin = -(-sampling.enough().draws // each), 1
    yield (run := _run(tuned, length, thin, each))
    while thin < _MOST_THINNING:
        tuned = _more_careful(tuned, run)
        run, thin = _joined(run, _run(tuned, length, thin, each), length), 2 * thin
        yield run


def _more_careful(tuned: Tuned, run: Run) -> Tuned:
    """Take smaller steps, and add local moves, which free a walker that no jump can."""
    effort = tuned.effort._replace(steps=1.1 * tuned.effort.steps)
    if not tuned.proposal:
        return tuned._replace(effort=effort)
    effort = effort._replace(shifts=max(effort.shifts, effort.jumps))
    return Tuned(tuned.walkers, Proposal.fitted(run.hyper), effort)


def _joined(first: Run, second: Run, length: int) -> Run:
    """Go on from each walker's first run to its second, and keep every other draw."""

    def join(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
        shape = (*one.shape[:-1], one.shape[-1] // length, length)
        halves = one.reshape(shape)[..., 1::2], other.reshape(shape)[..., 1 - length % 2 :: 2]
        return np.concatenate(halves, axis=-1).reshape(one.shape)

    stats = {name: join(values, second.stats[name]) for name, values in first.stats.items()}
    return Run(
        join(first.hyper, second.hyper),
        join(first.theta, second.theta),
        stats,
        first.walkers,
        2 * first.thin,
    )


def _slow_factors(start: Start) -> bool:
    return bool(len(start.hyper)) and start.approximation.pattern.cost > _SLOW_FACTOR


def _walkers_a_chain(sampling: Sampling) -> int:
    most = max(min(-(-_WALKERS // sampling.chains), sampling.draws // _LEAST_LENGTH), 1)
    return max(count for count in range(1, most + 1) if sampling.draws % count == 0)


def _run(tuned: Tuned, length: int, thin: int, each: int) -> Run:
    walkers, proposal, effort = tuned
    size, count = walkers.point.theta.shape
    hyper, theta = (
        np.empty((len(walkers.frame.hyper), count, length)),
        np.empty((length, size, count)),
    )
    due = np.diff(
        np.arange(length * thin + 1)[:, None] * [effort.jumps, effort.shifts] // 1, axis=0
    )
    jumps, stats = walkers.jumps(proposal, int(due[:, 0].sum())) if proposal else iter(()), []
    with progress("Sampling", length) as bar, np.errstate(all="ignore"):
        for draw, counts in enumerate(due.astype(int).reshape(length, thin, 2).tolist()):
            for jump_count, shift_count in counts:
                for _ in range(jump_count):
                    next(jumps)
                for _ in range(shift_count):
                    walkers.shift(proposal, effort.shift_size)  # type: ignore[arg-type]
                if proposal and effort.interweaves:
                    walkers.interweave(proposal)
                transition = walkers.turn(effort.steps)
            hyper[..., draw], theta[draw] = walkers.frame.hyper, walkers.point.theta
            stats.append(transition)
            bar.update()
    columns = {
        name: np.stack(values, axis=1).ravel()
        for name, values in zip(transition._fields, zip(*stats, strict=True), strict=True)
    }
    # For given scales the density has no funnel, so a failed trajectory is only a rejection.
    columns["diverging"] = np.zeros(count * length, bool)
    effects = theta.transpose(1, 2, 0).reshape(size, -1)
    return Run(hyper.reshape(len(hyper), count * length), effects, columns, each, thin)
