"""Finding the best of the ways to complete the cases, where Gibbs chains then start.

Short chains run from many starts. Each is scored by log p(x, z) - log p(z | x, parameters), where
z is what was drawn; its mean is a lower bound on the log marginal likelihood within that mode.
The search has a seed of its own, so every seed of the user's samples the same mode.
"""

import math
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.samples import keyed_rng
from .conjugate import Belief, Tally
from .encoding import Rows
from .gibbs import sweeps
from .priors import fitted_prior

_STARTS = 16
_MOST_ROWS = 4000  # searched; the best mode is then carried over to them all
_SWEEPS = 40
_LLOYD_STEPS = 10
_ODDS = 20  # the Bayes factor that a further cluster must earn, well above the noise of the scores
_SPARE_WEIGHT = 1e-8


class Mode(NamedTuple):
    """The mean tally of the unsettled rows in one mode, the prior fitted there, and its score."""

    tally: Tally
    prior: Belief
    score: float


@dataclass(frozen=True)
class _Search:
    """The unsettled rows, a tally of the others, and the form of the prior."""

    rows: Rows
    settled: Tally
    edges: NDArray[np.intp]
    shared: bool

    def best(self, starts: Tally, rng: np.random.Generator) -> Mode:
        """Run the starts under a vague prior, then twice under that of the best so far."""
        prior = fitted_prior(self.settled, self.edges, shared=self.shared)
        for _ in range(3):
            starts, mode = self._run(starts, prior, rng)
            prior = mode.prior
        return mode

    def carry(self, mode: Mode, rng: np.random.Generator) -> Mode:
        """Carry over a mode that was found among some of the rows."""
        if self.rows.cases <= _MOST_ROWS:
            return mode
        return self._run(mode.tally.take(None), mode.prior, rng)[1]

    def _run(self, starts: Tally, prior: Belief, rng: np.random.Generator) -> tuple[Tally, Mode]:
        """Return where each chain ends, and the best one's mode over the second half of its run."""
        known, kept = prior.updated(self.settled), _SWEEPS // 2
        mean, scores = starts.times(0), np.zeros(len(starts.cases))
        for sweep in islice(sweeps(known, self.rows, starts, rng), _SWEEPS - kept, _SWEEPS):
            labels, blocks, levels = known.log_marginals(sweep.tally)
            scores += (labels + blocks.sum(axis=-1) + levels.sum(axis=-1) + sweep.surprise) / kept
            mean = mean.plus(sweep.tally, 1 / kept)
        best = mean.take(scores.argmax())
        refitted = fitted_prior(self.settled.plus(best), self.edges, shared=self.shared)
        return sweep.tally, Mode(best, refitted, scores.max())


def class_mode(rows: Rows, settled: Tally, edges: NDArray[np.intp], *, shared: bool) -> Mode:
    """Find a mode for the unsettled `rows`, starting from what the labelled cases show."""
    searched, rng = _some(rows), keyed_rng(0, "classes")
    gapped = searched.take(searched.labels >= 0)
    count = _STARTS if gapped.cases < searched.cases else 1
    starts = _tallies(gapped, [gapped.labels] * count, *settled.levels.shape)
    mode = _Search(searched, settled, edges, shared).best(starts, rng)
    return _Search(rows, settled, edges, shared).carry(mode, rng)


def cluster_mode(rows: Rows, k: int, edges: NDArray[np.intp], *, shared: bool) -> Mode:
    """Find the best mode of at most `k` clusters, the largest first. The others are left empty."""
    searched, modes = _some(rows), []
    for count in range(k, 0, -1):
        rng = keyed_rng(0, "clusters", count)
        partitions = [_partition(searched, count, start % 2, rng) for start in range(_STARTS)]
        search = _Search(searched, Tally.empty(rows, count, edges[-1]), edges, shared)
        mode = search.best(_tallies(searched, partitions, count, edges[-1]), rng)
        relabellings = math.lgamma(count + 1)
        modes.append(mode._replace(score=mode.score + relabellings - count * math.log(_ODDS)))
        if np.argmax([mode.score for mode in modes]) < len(modes) - 2:
            break
    mode = max(modes, key=lambda mode: mode.score)
    search = _Search(rows, mode.tally.times(0), edges, shared)
    found = search.carry(mode, keyed_rng(0, "clusters")).tally
    sums = found.sums.reshape(len(found.cases), -1).T
    order = np.lexsort([*-found.levels.T[::-1], *sums[::-1], -found.cases.round()])
    tally = Tally.empty(rows, k, edges[-1])
    for whole, part in zip(tally, found.take(order), strict=True):
        whole[: len(order)] = part
    prior = fitted_prior(tally, edges, shared=shared)
    # A spare cluster could be anywhere. Near the cases it would catch a few, and mix slowly.
    prior.weight[len(order) :] = _SPARE_WEIGHT
    return Mode(tally, prior, mode.score)


def _some(rows: Rows) -> Rows:
    """Sample the labelled and the unlabelled rows apart, so that scarce labels are all kept."""
    if rows.cases <= _MOST_ROWS:
        return rows
    order = keyed_rng(0, "rows").permutation(rows.cases)
    labelled = rows.labels[order] >= 0
    return rows.take(np.r_[order[labelled][:_MOST_ROWS], order[~labelled][:_MOST_ROWS]])


def _tallies(rows: Rows, labellings: list[NDArray[np.int32]], states: int, levels: int) -> Tally:
    """Tally each labelling, roughly: gaps hold the overall mean."""
    filled, every = rows._replace(numbers=np.nan_to_num(rows.numbers)), np.ones(rows.cases, bool)
    each = (Tally.of(filled._replace(labels=own), every, states, levels) for own in labellings)
    return Tally(*map(np.stack, zip(*each, strict=True)))


def _partition(rows: Rows, count: int, whiten: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Run k-means++. Whitening finds the long clusters that lie side by side."""
    points = np.nan_to_num(rows.numbers).reshape(-1, rows.cases).T
    if whiten and points.shape[1] > 1:
        spreads, axes = np.linalg.eigh(points.T @ points / rows.cases)
        points = points @ axes / np.sqrt(spreads + 1e-3)

    def mismatches(case: int) -> Floats:
        return 2.0 * (rows.codes != rows.codes[:, case, None]).sum(axis=0)

    seeds: list[int] = []
    nearest = np.full(rows.cases, np.inf)
    for _ in range(count):
        chances = nearest + 1e-9 if seeds else np.ones(rows.cases)
        seeds.append(rng.choice(rows.cases, p=chances / chances.sum()))
        distances = ((points - points[seeds[-1]]) ** 2).sum(axis=1) + mismatches(seeds[-1])
        nearest = np.minimum(nearest, distances)
    centres, apart = points[seeds], np.stack([mismatches(seed) for seed in seeds], axis=1)
    for _ in range(_LLOYD_STEPS):
        labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T + apart).argmin(axis=1)
        members = labels == np.arange(count)[:, None]
        centres = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return labels.astype(np.int32)
