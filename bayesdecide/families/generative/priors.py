"""The priors of classes, and that of clusters.

Classes are drawn towards what they have in common. Each prior's strength, its weight in cases,
is the one of greatest marginal likelihood (empirical Bayes). It is at most the size of an average
class, because its target was estimated from the same cases.

Clusters get a weak prior whose scales are sampled too, after Richardson and Green (1997): how wide
clusters are is not known before they are found.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from .conjugate import ConjugateParameters, SufficientStatistics, outer, within_category

# A mean's prior barely moves it: the classes may be from three to a hundred SDs apart.
_MEAN_WEIGHTS = np.geomspace(1e-4, 0.1, 7)
_LEVEL_COUNT = 0.5  # Jeffreys's prior, which keeps every level possible in every class
_STEPS = 12
# A centre may lie some 30 of its cluster's SDs from the overall mean. A vaguer prior charges
# so much for each cluster that two species of iris become one; a firmer one fills spare clusters.
_CLUSTER_WEIGHT = 1e-3
LEAST_SCATTER = 1e-8  # keeps the density of a cluster of tied values finite

# The mean and the standard deviation of the logarithm of each of the clusters' scales.
SCALE_PRIOR = (-2.0, 3.0)


def fitted_prior(
    stats: SufficientStatistics, edges: NDArray[np.intp], *, shared: bool
) -> ConjugateParameters:
    """Return the prior for these standardised cases. It is the same for every class."""
    states, _, size = stats.sums.shape
    occupied = max(int(np.count_nonzero(stats.cases)), 1)
    most = max(stats.cases.sum() / occupied, 1.0)
    strengths = np.geomspace(1, most, _STEPS).round()  # whole, for PyMC's Wishart
    target = _pooled_variances(stats)[..., None] * np.eye(size)
    prior = ConjugateParameters(
        shares=np.ones(states),
        weight=np.ones(stats.present.shape),
        centre=np.zeros(stats.sums.shape),
        dof=np.full((1, len(target)), size + 2.0),
        scatter=target[None],
        levels=np.full(stats.levels.shape, _LEVEL_COUNT),
        edges=edges,
    )
    if not stats.cases.any():
        return prior if shared else _with_covariance(prior, target, np.ones(1), states)
    prior = _fit_weight(prior, stats, _MEAN_WEIGHTS)
    if size > 1 or shared:
        # Correlations shrink towards none, but only where they outnumber the cases. Then each
        # class's covariance shrinks towards the pooled one.
        needed = strengths[strengths <= max(size**2 / stats.cases.sum(), 1)]
        prior = _fit_covariance(prior, stats, target, needed[:, None, None])
        pooled = prior.updated(stats)
        target = pooled.scatter[0] / (pooled.dof[0] - size - 1)[:, None, None]
    if not shared:
        # A rare class has too few cases to show that it differs, so limit how far it is shrunk.
        limits = np.maximum(stats.cases // 2, 2 * size + 2)[:, None]
        prior = _fit_covariance(prior, stats, target, np.minimum(strengths[:, None, None], limits))
    return _fit_levels(prior, stats, strengths - 1)


def cluster_prior(
    like: SufficientStatistics, edges: NDArray[np.intp], *, shared: bool
) -> ConjugateParameters:
    """Return the prior of clusters, which is the same for each and for any standardised cases.

    The diagonal of its scatter is unknown, and `scaled` fills it in.
    """
    states, blocks, size = like.sums.shape
    groups = 1 if shared else states
    return ConjugateParameters(
        shares=np.ones(states),
        weight=np.full(like.present.shape, _CLUSTER_WEIGHT),
        centre=np.zeros(like.sums.shape),
        dof=np.full((groups, blocks), size + 3.0),
        scatter=np.tile(LEAST_SCATTER * np.eye(size), (groups, blocks, 1, 1)),
        levels=np.full(like.levels.shape, _LEVEL_COUNT),
        edges=edges,
    )


def scaled(prior: ConjugateParameters, scales: Floats) -> ConjugateParameters:
    """Complete a `cluster_prior` with its scales, one for each numeric column.

    Any other prior has no scales, and stays as it is.
    """
    if not scales.shape[-1]:
        return prior
    _, blocks, size = prior.centre.shape
    diagonal = scales.reshape(*scales.shape[:-1], 1, blocks, size, 1) * np.eye(size)
    return prior._replace(scatter=prior.scatter + diagonal)


def log_scale_prior(logs: Floats) -> Floats:
    """Return the log prior density of the scales' logarithms, less a constant."""
    return -(((logs - SCALE_PRIOR[0]) / SCALE_PRIOR[1]) ** 2).sum(axis=-1) / 2


def _pooled_variances(stats: SufficientStatistics) -> Floats:
    """Pool within classes, with one more case of the overall variance so that none is 0."""
    means = stats.sums / np.maximum(stats.present, 1e-9)[..., None]
    scatter = (stats.squares - outer(stats.sums, means)).sum(axis=0)
    cases = np.maximum(stats.present - 1, 0).sum(axis=0)
    return (np.diagonal(scatter, axis1=-2, axis2=-1) + 1) / (cases[:, None] + 1)


def _fit_weight(
    prior: ConjugateParameters, stats: SufficientStatistics, weights: Floats
) -> ConjugateParameters:
    grid = prior._replace(weight=weights[:, None, None] * prior.weight)
    grid = grid._replace(dof=np.broadcast_to(grid.dof, (len(weights), *grid.dof.shape)))
    best = grid.log_marginals(stats)[1].argmax(axis=0)
    return prior._replace(weight=weights[best] * prior.weight)


def _fit_covariance(
    prior: ConjugateParameters, stats: SufficientStatistics, target: Floats, strengths: Floats
) -> ConjugateParameters:
    """Choose for each block among strengths over (choice, group, 1)."""
    groups = strengths.shape[1]
    best = _with_covariance(prior, target, strengths, groups).log_marginals(stats)[1].argmax(axis=0)
    return _with_covariance(prior, target, strengths[best, :, 0].T, groups)


def _with_covariance(
    prior: ConjugateParameters, target: Floats, strength: Floats, groups: int
) -> ConjugateParameters:
    """Give each group's covariance the prior mean `target`."""
    strength = strength * np.ones((groups, len(target)))
    return prior._replace(
        dof=strength + target.shape[-1] + 1, scatter=strength[..., None, None] * target
    )


def _fit_levels(
    prior: ConjugateParameters, stats: SufficientStatistics, strengths: Floats
) -> ConjugateParameters:
    if not stats.levels.size:
        return prior
    pooled = within_category(stats.levels.sum(axis=0) + _LEVEL_COUNT, prior.edges)
    grid = prior._replace(levels=prior.levels + strengths[:, None, None] * pooled)
    best = grid.log_marginals(stats)[2].argmax(axis=0)
    return prior._replace(
        levels=prior.levels + strengths[best].repeat(np.diff(prior.edges)) * pooled
    )
