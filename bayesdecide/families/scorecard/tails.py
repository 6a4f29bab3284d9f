"""Heavy tails for the effects of a category's levels.

An effect comes from the category's own Normal or, rarely, from a wide one. Each level's variance
moves toward the wide one as far as its cases call for. The prior that is sampled stays Gaussian.
"""

import numpy as np
from scipy.special import expit, logit, logsumexp

from ...core.aliases import Floats, Indexes

_WIDE = 2.5**2  # the variance of an exception, in log odds
_EXCEPTIONS, _LEVELS = 1.0, 20.0  # the prior on their share: as if 1 of 20 levels had been one
_GRID = np.linspace(-4, 4, 41)


def level_variances(
    variance: float, counts: Indexes | Floats, effects: Floats, gradient: Floats, curvature: Floats
) -> Floats | None:
    """Return each level's prior variance, or None if the shared one is wide already.

    `counts` is over (level, state), the `effects` at the posterior's mode and the likelihood's
    `gradient` there are over (level, logit), and its `curvature` is over (level, logit, logit).
    """
    if variance >= _WIDE:
        return None
    wide, usual = (
        _log_evidence(v, counts, effects, gradient, curvature) for v in (_WIDE, variance)
    )
    log_factors = logsumexp(wide - usual, axis=1) - np.log(counts.shape[1])
    share = _EXCEPTIONS / _LEVELS
    for _ in range(20):  # EM for the share of exceptions
        responsibilities = expit(log_factors + logit(share))
        share = (responsibilities.sum() + _EXCEPTIONS) / (len(responsibilities) + _LEVELS)
    return variance * (_WIDE / variance) ** responsibilities


def _log_evidence(
    variance: float, counts: Indexes | Floats, effects: Floats, gradient: Floats, curvature: Floats
) -> Floats:
    """Integrate each level's effect on each state against the rest, over (level, state).

    The likelihood is binomial, with the gradient and curvature found at the mode. A Gaussian
    one would be far out for a level that shrinkage has kept from its cases.
    """
    sizes = np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)  # a level may have no weight
    curvature = np.c_[curvature.sum(axis=(1, 2)), curvature.diagonal(axis1=1, axis2=2)]
    fitted = ((counts - np.c_[-gradient.sum(axis=1), gradient]) / sizes).clip(1e-9, 1 - 1e-9)
    effects = np.pad(effects, ((0, 0), (1, 0)))
    effects -= (effects.sum(axis=1, keepdims=True) - effects) / gradient.shape[1]
    # Cases of varied risk respond to a shift less than equal ones of the same mean would.
    damping = (curvature / (sizes * fitted * (1 - fitted))).clip(0.01, 1)
    # The grid is as fine as the prior or the cases need, whichever is the sharper.
    peak = effects + (logit((counts + 0.5) / (sizes + 1)) - logit(fitted)) / damping
    information = damping * (counts + 0.5) * (sizes - counts + 0.5) / (sizes + 1)
    precision = information + 1 / variance
    width = 2 / np.sqrt(precision)
    tried = peak * information / precision + width * _GRID[:, None, None]
    logits = logit(fitted) + damping * (tried - effects)
    logs = (counts * logits - sizes * np.logaddexp(0, logits)) / damping - tried**2 / variance / 2
    return logsumexp(logs, axis=0) + np.log(width / np.sqrt(variance))
