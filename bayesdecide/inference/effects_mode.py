"""The mode of the effects at given hyperparameters, and the choice among several.

A Student t prior keeps a mode of its own, however far the data pull.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from .approximation import Approximation
from .distributions import StudentT
from .laplace import newton
from .latent import LatentModel, SamplerFailed
from .likelihood import Cases, Likelihood
from .whitening import Whitened

_FREED, _PINNED = 1e-12, 1e6  # weights that set a prior aside, and that hold to its centre
_APART = 3.0  # scales of the prior, between two modes
_MOST_DOUBTFUL = 20  # coefficients
_PATH = np.r_[0, np.geomspace(1e-3, 0.5, 12), 1 - np.geomspace(0.4, 1e-3, 11), 1]
_LIKE_WEIGHT, _SHALLOW_VALLEY, _DEEP_VALLEY = 5, 2, 6  # in log density


class SeparateModes(ValueError):
    """The posterior has modes that no sampler here would weigh rightly."""

    def __init__(self) -> None:
        super().__init__(
            "The posterior has separate modes, near the centre of a Student t prior and where the "
            "data point, and no chain would cross between them. Widen that prior to the scale of "
            "the data, or use pm.sample_smc."
        )


def effects_mode(
    model: LatentModel,
    hyper: Floats,
    last: Approximation | None,
    slack: float,
    start: Floats | None = None,
) -> Approximation:
    """Run Newton's method from `start`, or else from where the `last` approximation points."""
    scales = model.hyper(hyper)[1]

    def step_of(approximation: Approximation) -> tuple[Floats, float, Approximation]:
        factor, mean = approximation.at(scales)
        gain = np.sum(mean**2) / 2
        if not np.isfinite(gain):
            raise SamplerFailed("the posterior is flat in some direction")
        if model.constraints is not None:
            # Project the Newton step onto the constraints.
            walls, unconstrained = Whitened(approximation, None).walls, mean
            assert walls is not None
            mean = mean + walls.nearest(np.zeros(mean.shape))
            gain = np.sum(mean * (unconstrained - mean / 2))
        return factor.solve_transposed(mean), float(gain), approximation

    def direction(theta: Floats) -> tuple[Floats, float, Approximation]:
        nonlocal last
        if last is None or not np.array_equal(theta, last.theta) or model.likelihood.parts:
            last = Approximation(model, scales, theta, last.pattern if last else None)
        return step_of(last)

    theta = np.zeros((model.size, 1)) if start is None else start
    if last is not None and start is None:
        step, gain, _ = step_of(last)
        # Gaussian terms are exact wherever their origin is, so long as it is not very far.
        if not model.likelihood.parts and gain < 1e6:
            return last
        theta = last.theta + step
    return newton(lambda at: model.log_effects(scales, at)[0], direction, theta, slack)


def heaviest_mode(
    model: LatentModel, hyper: Floats, found: Approximation | None, *, final: bool
) -> Approximation:
    """Return the mode, having tried each coefficient of a Student t prior on the other side too.

    A mode that was `found` stands if there is no such prior. At the `final` hyperparameters, a
    second mode of like weight is left to NUTS, or refused if no chain would cross to it.
    """
    slack = 0.01 if final else 1
    if not _priors(model):
        return found or effects_mode(model, hyper, None, slack)
    scales = model.hyper(hyper)[1]
    best = near = effects_mode(model, hyper, found, slack, np.zeros((model.size, 1)))

    def standardised(mode: Approximation) -> Floats:
        return _standardised(model, scales, mode.theta)[:, 0]

    def mode_of(model: LatentModel, start: Approximation, slack: float) -> Approximation:
        try:
            return effects_mode(model, hyper, near, slack, start.theta)
        except (SamplerFailed, np.linalg.LinAlgError):  # the data alone have no mode
            return near

    def mode_from(factors: Floats) -> Approximation:
        return mode_of(model, mode_of(_reweighted(model, factors), near, 1), slack)

    def neighbours(mode: Approximation) -> Iterator[Approximation]:
        """Move one coefficient to the other side, and then let the rest make up for it too."""
        is_far = abs(standardised(mode)) > _APART
        for at in doubtful:
            own = np.arange(len(is_far)) == at
            moved = np.where(own, _PINNED if is_far[at] else _FREED, np.where(is_far, _FREED, 1))
            yield mode_from(moved)
            if len(is_far) > 1:
                yield mode_from(np.where(own, moved, _FREED if is_far[at] else _PINNED))

    by_data = mode_of(_reweighted(model, np.full(len(standardised(near)), _FREED)), near, 1)
    far = mode_of(model, by_data, slack)
    apart = abs(standardised(far) - standardised(near)) > _APART
    if final and apart.sum() > _MOST_DOUBTFUL and _compared(near, far, scales)[1] > _DEEP_VALLEY:
        raise SeparateModes
    unsure = (abs(standardised(far)) > _APART) & _could_be_central(by_data, scales)
    doubtful = np.r_[np.flatnonzero(apart), np.flatnonzero(unsure & ~apart)][:_MOST_DOUBTFUL]
    while len(doubtful):
        others = [far, *neighbours(best)]
        gains, depths = np.transpose([_compared(best, other, scales) for other in others])
        if (gains > 1).any():
            best = others[np.nanargmax(gains)]
            continue
        depth = depths[gains > -_LIKE_WEIGHT].max(initial=0)
        if final and depth > _DEEP_VALLEY:
            raise SeparateModes
        if final and depth > _SHALLOW_VALLEY:
            raise SamplerFailed("a Student t prior gives the effects a second mode")
        break
    return best


def _priors(model: LatentModel) -> list[Cases]:
    return list(filter(_is_student_t, model.likelihood.parts))


def _standardised(model: LatentModel, scales: Floats, theta: Floats) -> Floats:
    """Return each coefficient of a Student t prior, in units of that prior, at each point."""
    values = model.columns.values(scales, theta)
    return np.vstack([x.predictor(values).reshape(-1, theta.shape[1]) for x in _priors(model)])


def _could_be_central(mode: Approximation, scales: Floats) -> NDArray[np.bool_]:
    """Tell which coefficients the data could give up for their prior's centre."""
    model, factor = mode.model, mode.at(scales)[0]
    noise = factor.solve_transposed(np.random.default_rng(0).standard_normal((model.size, 32)))
    draws = _standardised(model, scales, mode.theta + noise)
    distances, freedom = abs(draws.mean(axis=1)), [x.observed.ravel() for x in _priors(model)]
    saved = -StudentT()(distances, np.concatenate(freedom), scales)[0]
    lost = (distances / draws.std(axis=1).clip(1e-9)) ** 2 / 2
    return lost < 3 * (saved + _LIKE_WEIGHT)


def _is_student_t(part: object) -> bool:
    return isinstance(part, Cases) and isinstance(part.distribution, StudentT)


def _reweighted(model: LatentModel, factors: Floats) -> LatentModel:
    """Multiply the weights of the Student t priors, which are counted through all the parts."""
    parts = []
    for part in model.likelihood.parts:
        if _is_student_t(part):
            own, factors = np.split(factors, [len(part.weights)])
            part = replace(part, weights=part.weights * own)
        parts.append(part)
    return replace(model, likelihood=Likelihood(parts))


def _compared(one: Approximation, other: Approximation, scales: Floats) -> tuple[float, float]:
    """Return the log of the other mode's weight over the one's, and the valley's depth between."""
    path = one.model.log_effects(scales, one.theta + (other.theta - one.theta) * _PATH)
    weights = path[[0, -1]] - [mode.at(scales)[0].log_determinant[0] for mode in (one, other)]
    return weights[1] - weights[0], path[[0, -1]].min() - path.min()
