"""Finding the posterior's best modes, where Gibbs chains then start.

Short chains run from many starts. Each is scored by log p(x, z) - log p(z | x, parameters), where z
is what was imputed; its mean is a lower bound on the log marginal likelihood within that mode. The
search has a seed of its own, so every seed of the user's starts from the same modes.
"""

import math
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.samples import keyed_rng
from .conjugate import ConjugateParameters, MixtureParameters, SufficientStatistics
from .encoding import EncodedRows
from .gibbs import GibbsChains, Mixture, MixtureMode
from .priors import SCALE_PRIOR, fitted_prior, log_scale_prior, scaled
from .relabelling import Relabeller, reordered

_STARTS = 16
_MOST_ROWS = 4000  # searched; the best modes are then carried over to them all
_SWEEPS = 40
_SCORED = 10  # sweeps, from the second half of a run
_LLOYD_STEPS = 10
_MOST_MODES = 8
_LOG_ODDS = 8.0  # against a mode that is still worth visiting, with room for the scores' noise


def class_mode(
    rows: EncodedRows, complete: SufficientStatistics, edges: NDArray[np.intp], *, shared: bool
) -> tuple[ConjugateParameters, MixtureMode]:
    """Find a mode for the incomplete `rows`, and the prior fitted there.

    The starts run under the prior of the complete cases, then under that of the best so far.
    """
    searched, rng = _subsample(rows), keyed_rng(0, "classes")
    with_missing = searched.take(searched.labels >= 0)
    count = _STARTS if with_missing.cases < searched.cases else 1
    starts = _rough_statistics(with_missing, [with_missing.labels] * count, *complete.levels.shape)
    prior = fitted_prior(complete, edges, shared=shared)

    def refit(
        prior: ConjugateParameters, some: EncodedRows, stats: SufficientStatistics
    ) -> tuple[ConjugateParameters, MixtureMode]:
        mixture, scales = Mixture(prior.updated(complete), some), np.empty((len(stats.cases), 0))
        mode = max(_run_to_modes(GibbsChains(mixture, stats, scales, rng), _SWEEPS), key=_score)
        return fitted_prior(complete.plus(mode.stats), edges, shared=shared), mode

    for _ in range(3):
        prior, mode = refit(prior, searched, starts)  # the chains move `starts` along
    if searched is rows:
        return prior, mode
    return refit(prior, rows, SufficientStatistics.stack([mode.stats]))


def cluster_modes(mixture: Mixture) -> list[MixtureMode]:
    """Find the best clustering, with its largest cluster first, and then its rivals.

    Spare clusters are slow to empty, so some starts have them empty already.
    """
    searched, k = mixture._replace(rows=_subsample(mixture.rows)), len(mixture.prior.shares)
    found: list[list[MixtureMode]] = []
    for count in range(k, 0, -1):
        found.append(_search_clusters(searched, count))
        if np.argmax([max(map(_score, modes)) for modes in found]) < len(found) - 2:
            break
    modes = [mode for modes in found for mode in modes]
    if searched.rows is not mixture.rows:
        # A sample can put clusterings that tie on all the rows this far apart.
        modes = _distinct(modes, searched.rows, 3 * math.sqrt(searched.rows.cases))
        stats, scales = (
            SufficientStatistics.stack([m.stats for m in modes]),
            np.stack([m.scales for m in modes]),
        )
        modes = _run_to_clusterings(
            GibbsChains(mixture, stats, scales, keyed_rng(0, "clusters")), _SWEEPS
        )
    return _distinct(modes, searched.rows, _LOG_ODDS)


def _search_clusters(mixture: Mixture, count: int) -> list[MixtureMode]:
    rng, rows = keyed_rng(0, "clusters", count), mixture.rows
    starts = range(_STARTS if count > 1 else 1)
    partitions = [_kmeans(rows, count, start % 2, rng) for start in starts]
    stats = _rough_statistics(rows, partitions, *mixture.prior.levels.shape)
    scales = np.full((len(starts), rows.numbers[..., 0].size), math.exp(SCALE_PRIOR[0]))
    return _run_to_clusterings(GibbsChains(mixture, stats, scales, rng), 3 * _SWEEPS)


def _run_to_clusterings(chains: GibbsChains, sweeps: int) -> list[MixtureMode]:
    """Find modes with their largest cluster first, and add the log count of their relabellings."""
    modes = []
    for mode in _run_to_modes(chains, sweeps):
        cases = mode.stats.cases
        sums = mode.stats.sums.reshape(len(cases), -1).T
        order = np.lexsort([*-mode.stats.levels.T[::-1], *sums[::-1], -cases.round()])
        ways = math.log(math.perm(len(cases), np.count_nonzero(cases > 0.5)))
        point = reordered(mode.point, order)
        modes.append(MixtureMode(mode.stats.take(order), mode.scales, point, mode.score + ways))
    return modes


def _run_to_modes(chains: GibbsChains, sweeps: int) -> list[MixtureMode]:
    """Run the chains, and return each one's mode over the second half of its run."""
    prior, all_stats, logs, scores = chains.mixture.prior, [], [], []
    chains.run(1, sweeps // 2)
    for _ in range(_SCORED):
        chains.run(1, sweeps // 2 // _SCORED)
        all_stats.append(chains.stats.times(1 / _SCORED))
        logs.append(np.log(chains.scales))
        marginal = scaled(prior, chains.scales).log_marginal(chains.stats)
        scores.append(marginal + log_scale_prior(logs[-1]) + chains.neg_log_density)
    stats, scales = reduce(SufficientStatistics.plus, all_stats), np.exp(np.mean(logs, axis=0))
    points = scaled(prior, scales).updated(stats).expected()
    return [
        MixtureMode(
            stats.take(at), scales[at], MixtureParameters(*(array[at] for array in points)), score
        )
        for at, score in enumerate(np.mean(scores, axis=0))
    ]


def _distinct(modes: list[MixtureMode], rows: EncodedRows, log_odds: float) -> list[MixtureMode]:
    """Keep the best mode, and those near it in score that group the rows in other ways."""
    best, *others = sorted(modes, key=_score, reverse=True)
    kept, judges = [best], [Relabeller(rows, best.point)]
    for mode in others:
        if mode.score < best.score - log_odds or len(kept) == _MOST_MODES:
            break
        if all(judge.is_rival(mode.point) for judge in judges):
            kept.append(mode)
            judges.append(Relabeller(rows, mode.point))
    return kept


def _score(mode: MixtureMode) -> float:
    return mode.score


def _subsample(rows: EncodedRows) -> EncodedRows:
    """Sample the labelled and the unlabelled rows apart, so that scarce labels are all kept."""
    if rows.cases <= _MOST_ROWS:
        return rows
    order = keyed_rng(0, "rows").permutation(rows.cases)
    labelled = rows.labels[order] >= 0
    return rows.take(np.r_[order[labelled][:_MOST_ROWS], order[~labelled][:_MOST_ROWS]])


def _rough_statistics(
    rows: EncodedRows, labellings: list[NDArray[np.int32]], states: int, levels: int
) -> SufficientStatistics:
    """Return the statistics of each labelling, with missing values set to the overall mean."""
    filled, every = rows._replace(numbers=np.nan_to_num(rows.numbers)), np.ones(rows.cases, bool)
    each = [
        SufficientStatistics.of(filled._replace(labels=own), every, states, levels)
        for own in labellings
    ]
    return SufficientStatistics.stack(each)


def _kmeans(
    rows: EncodedRows, count: int, whiten: int, rng: np.random.Generator
) -> NDArray[np.int32]:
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
