"""Runs of split HMC, each longer than the last, and their draws laid out as chains."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.aliases import Floats
from ..core.blocks import progress
from .adaptation import Tuned, start_walkers, warm_up
from .modes import Start
from .proposal import Proposal
from .settings import Sampling

_WALKERS = 16
_LEAST_LENGTH = 250  # R-hat of shorter chains exceeds 1.01 by chance
_SLOW_FACTOR = 3e6  # nanoseconds
_MOST_THINNING = 16
_FEW_EFFECTS, _FEW_ROWS = 64, 256
_PARTING = 3  # iterations, after which a walker and its copy are as good as independent


class Run(NamedTuple):
    """Draws over (parameter, draw), and statistics over draws, with walkers laid end to end."""

    hyper: Floats
    theta: Floats
    stats: dict[str, np.ndarray]
    walkers: int  # in each chain
    thin: int

    def may_converge(self, r_hat: float) -> bool:
        """Return whether the longest run could pass. R-hat's excess falls with the length."""
        return (r_hat - 1) * self.thin / _MOST_THINNING < 0.03


def split_hmc_runs(start: Start, sampling: Sampling) -> Iterator[Run]:
    """Yield a run, then on demand ever longer ones, each thinned to the same number of draws."""
    rng, slow = np.random.default_rng(sampling.seed), _slow_factors(start)
    per_chain = 1 if slow else _walkers_a_chain(sampling)
    with progress("Warming up", 0) as bar, np.errstate(all="ignore"):
        tuned = warm_up(start, per_chain * sampling.chains, rng, sampling.target_accept, bar)
    if slow:  # long chains pass R-hat with fewer moves
        moves = tuned.schedule
        fewer = moves._replace(
            independence_moves=moves.independence_moves / 3, local_moves=moves.local_moves / 3
        )
        tuned = tuned._replace(schedule=fewer)
    if _is_small_and_easy(tuned) and sampling.draws % (2 * per_chain) == 0 and per_chain > 1:
        tuned, per_chain = _doubled(tuned), 2 * per_chain
    if sampling != sampling.enough():
        yield _run(tuned, sampling.draws // per_chain, 1, per_chain)
    length, thin = math.ceil(sampling.enough().draws / per_chain), 1
    run = _run(tuned, length, thin, per_chain)
    yield run
    while thin < _MOST_THINNING:
        tuned = _more_careful(tuned, run)
        run, thin = _joined(run, _run(tuned, length, thin, per_chain), length), 2 * thin
        yield run


def _is_small_and_easy(tuned: Tuned) -> bool:
    """Return whether a move costs little but Python's overhead, and is nearly always accepted."""
    model, moves = tuned.walkers.space.approximation.model, tuned.schedule
    if not tuned.proposal or model.size > _FEW_EFFECTS:
        return False
    rows = sum(part.offset.size for part in model.likelihood.parts)
    is_easy = moves.steps <= 2 and moves.independence_moves <= 1 and not moves.interweaves
    return rows <= _FEW_ROWS and is_easy


def _doubled(tuned: Tuned) -> Tuned:
    """Copy each walker, to run half as long. Surer moves keep R-hat of such short runs low."""
    walkers, proposal, schedule = tuned
    hyper, whitened = np.tile(walkers.frame.hyper, 2), np.tile(walkers.point.whitened, 2)
    moves = min(len(walkers.frame.hyper), 2)
    schedule = schedule._replace(steps=math.ceil(schedule.steps), independence_moves=moves)
    tuned = Tuned(start_walkers(walkers.space, hyper, whitened, walkers.rng), proposal, schedule)
    _run(tuned, _PARTING, 1, 1)
    return tuned


def _more_careful(tuned: Tuned, run: Run) -> Tuned:
    """Take smaller steps, and add local moves for any walker that rejects all distant proposals."""
    schedule = tuned.schedule._replace(steps=1.1 * tuned.schedule.steps)
    if not tuned.proposal:
        return tuned._replace(schedule=schedule)
    schedule = schedule._replace(local_moves=max(schedule.local_moves, schedule.independence_moves))
    return Tuned(tuned.walkers, Proposal.fitted(run.hyper), schedule)


def _joined(first: Run, second: Run, length: int) -> Run:
    """Append each walker's second run to its first, and keep every other draw."""

    def join(one: Floats, other: Floats) -> Floats:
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
    """Return whether the Cholesky factor that each proposal needs is expensive."""
    return bool(len(start.hyper)) and start.approximation.pattern.cost > _SLOW_FACTOR


def _walkers_a_chain(sampling: Sampling) -> int:
    most = max(min(math.ceil(_WALKERS / sampling.chains), sampling.draws // _LEAST_LENGTH), 1)
    return max(count for count in range(1, most + 1) if sampling.draws % count == 0)


def _run(tuned: Tuned, length: int, thin: int, per_chain: int) -> Run:
    walkers, proposal, schedule = tuned
    size, count = walkers.point.theta.shape
    hyper = np.empty((len(walkers.frame.hyper), count, length))
    theta = np.empty((length, size, count))
    # Whole numbers of independence and local moves, whose means are the schedule's.
    means = [schedule.independence_moves, schedule.local_moves]
    totals = np.arange(length * thin + 1)[:, None] * means // 1
    due = np.diff(totals, axis=0).astype(int)
    independence_moves = (
        walkers.independence_moves(proposal, int(due[:, 0].sum())) if proposal else iter(())
    )
    stats = []
    with progress("Sampling", length) as bar, np.errstate(all="ignore"):
        for draw, iterations in enumerate(due.reshape(length, thin, 2).tolist()):
            for independence_count, local_count in iterations:
                if proposal:
                    for _ in range(independence_count):
                        next(independence_moves)
                    for _ in range(local_count):
                        walkers.local_move(proposal, schedule.local_step_size)
                    if schedule.interweaves:
                        walkers.interweave(proposal)
                transition = walkers.hmc_move(schedule.steps)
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
    return Run(hyper.reshape(len(hyper), count * length), effects, columns, per_chain, thin)
