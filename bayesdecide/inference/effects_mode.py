"""The mode of the effects at given hyperparameters, and the choice among several.

A Student t prior keeps a mode of its own, however far the data pull.
"""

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

_WEAKENING = 1e-12  # the weight of a prior that is set aside
_APART = 3.0  # scales of the prior, between two modes
_MOST_BIMODAL = 20  # coefficients
_PATH = np.r_[0, np.geomspace(1e-3, 0.5, 12), 1 - np.geomspace(0.4, 1e-3, 11), 1]
_LIKE_WEIGHT, _DEEP_VALLEY = 5, 6  # in log density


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
    """Return the mode, having tried each coefficient of a Student t prior on the data's side too.

    A mode that was `found` stands if there is no such prior. At the `final` hyperparameters, two
    separate modes of like weight raise.
    """
    slack, priors = 0.01 if final else 1, list(filter(_is_student_t, model.likelihood.parts))
    if not priors:
        return found or effects_mode(model, hyper, None, slack)
    scales = model.hyper(hyper)[1]
    best = near = effects_mode(model, hyper, found, slack, np.zeros((model.size, 1)))

    def standardised(mode: Approximation) -> Floats:
        values = model.columns.values(scales, mode.theta)
        return np.concatenate([prior.predictor(values).ravel() for prior in priors])

    def mode_from_data(freed: NDArray[np.bool_]) -> Approximation:
        try:
            free = effects_mode(_without_priors(model, freed), hyper, near, 1, near.theta)
            return effects_mode(model, hyper, near, slack, free.theta)
        except (SamplerFailed, np.linalg.LinAlgError):  # the data alone have no mode
            return near

    freed = np.zeros(len(standardised(near)), bool)
    far = mode_from_data(~freed)
    bimodal = np.flatnonzero(abs(standardised(far) - standardised(near)) > _APART)
    if final and len(bimodal) > _MOST_BIMODAL and _compared(near, far, scales)[1] > _DEEP_VALLEY:
        raise SeparateModes
    for at in bimodal[:_MOST_BIMODAL]:
        freed[at] = True
        other = mode_from_data(freed)
        gain, depth = _compared(best, other, scales)
        if final and abs(gain) < _LIKE_WEIGHT and depth > _DEEP_VALLEY:
            raise SeparateModes
        best, freed[at] = (other, True) if gain > 0 else (best, False)
    return best


def _is_student_t(part: object) -> bool:
    return isinstance(part, Cases) and isinstance(part.distribution, StudentT)


def _without_priors(model: LatentModel, freed: NDArray[np.bool_]) -> LatentModel:
    """Set aside some of the Student t priors, which are counted through all the parts."""
    parts, factors = [], np.where(freed, _WEAKENING, 1)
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
