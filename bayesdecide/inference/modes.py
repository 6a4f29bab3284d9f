"""Where to start: the effects' mode, and the mode of the hyperparameters' Laplace approximation."""

from typing import NamedTuple

import numpy as np

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from .approximation import Approximation
from .effects_mode import effects_mode, heaviest_mode
from .latent import LatentModel, SamplerFailed
from .whitening import Whitened

_STARTS = np.array([0.0, -2.0, 3.0])
_MULTIPLES = np.array([0, 1 / 64, 1 / 8, 1 / 2, 1, 2, 5])  # of Newton's step
_LONGEST_STEP = 2.0
_DIFFERENCE = 1e-3
_MOST_ROUNDS = 50
_SCAN = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12])  # from the mode, along each axis


class Start(NamedTuple):
    """The approximation at the mode, with the hyperparameters there and their covariance."""

    approximation: Approximation
    hyper: Floats  # (hyperparameter, 1)
    covariance: Floats


def find_start(model: LatentModel) -> Start:
    """Alternate Newton's method on the effects and on the hyperparameters, from a few starts."""
    points = np.tile(_STARTS, (model.hyper_count, 1))
    approximation = heaviest_mode(model, points[:, :1], None, final=not model.hyper_count)
    if not model.hyper_count:
        return Start(approximation, points[:, :1], np.zeros((0, 0)))
    for _ in range(_MOST_ROUNDS):
        space = Whitened.of(approximation, float)
        gradients, curvatures = _derivatives(space, points)
        tried = points[..., None] + _steps(gradients, curvatures)[..., None] * _MULTIPLES
        log_marginals = _log_marginals(space, tried)
        gains = log_marginals.max(axis=1) - np.nan_to_num(log_marginals[:, 0])
        points = tried[:, np.arange(len(log_marginals)), log_marginals.argmax(axis=1)]
        kept = _distinct(points, log_marginals.max(axis=1), gains, curvatures)
        points, gains, curvatures = points[:, kept], gains[kept], curvatures[kept]
        approximation = effects_mode(model, points[:, :1], approximation, 0.3)
        if (gains < 0.1).all():
            if len(kept) > 1 and _has_valley(space, points):
                raise SamplerFailed("the hyperparameters have several modes")
            _require_falling(space, points[:, 0])
            approximation = heaviest_mode(model, points[:, :1], approximation, final=True)
            return Start(approximation, points[:, :1], np.linalg.inv(curvatures[0]))
    raise SamplerFailed("no mode of the hyperparameters was found")


def _log_marginals(space: Whitened, points: Floats) -> Floats:
    """Return the Laplace approximation of the log marginal density, at (hyperparameter, ...)."""
    approximation, flat = space.approximation, points.reshape(len(points), -1)
    log_density, scales = approximation.model.hyper(flat)
    log_marginals = []
    for some in row_blocks(flat.shape[1], approximation.pattern.batch):
        frame = space.frame(flat[:, some], log_density[some], scales[:, some])
        log_marginals.append(space.at(frame, np.zeros(frame.mean.shape)).log_density)
    return np.concatenate(log_marginals).reshape(points.shape[1:])


def _derivatives(space: Whitened, points: Floats) -> tuple[Floats, Floats]:
    """Return finite-difference gradients, and negative Hessians made positive definite."""
    size = len(points)
    eye = np.eye(size)
    rows, columns = np.triu_indices(size, 1)
    stencil = np.hstack([np.zeros((size, 1)), eye, -eye, eye[:, rows] + eye[:, columns]])
    log_marginals = _log_marginals(space, points[..., None] + _DIFFERENCE * stencil[:, None])
    rises = np.nan_to_num(log_marginals[:, 1:] - log_marginals[:, :1], nan=0, posinf=0, neginf=0)
    up, down, both = np.split(rises, [size, 2 * size], axis=1)
    hessians = (up + down)[..., None] * eye
    hessians[:, columns, rows] = both - up[:, rows] - up[:, columns]
    values, vectors = np.linalg.eigh(hessians / _DIFFERENCE**2)
    curvatures = vectors * np.maximum(abs(values), 0.05)[:, None] @ vectors.mT
    return (up - down) / (2 * _DIFFERENCE), curvatures


def _steps(gradients: Floats, curvatures: Floats) -> Floats:
    steps = np.linalg.solve(curvatures, gradients[..., None])[..., 0].T
    return steps / np.maximum(abs(steps).max(axis=0) / _LONGEST_STEP, 1)


def _has_valley(space: Whitened, points: Floats) -> bool:
    """Return whether the density between the highest mode and another is too low to cross."""
    paths = points[:, :1, None] + (points[:, 1:, None] - points[:, :1, None]) * np.linspace(0, 1, 9)
    log_marginals = _log_marginals(space, paths)
    return bool((log_marginals.min(axis=1) < log_marginals[:, -1] - 4).any())


def _require_falling(space: Whitened, mode: Floats) -> None:
    """Raise if the marginal density along some axis has a second peak, or stays level.

    Data far from a prior's mean give such a peak, where a large scale explains them as noise. A
    flat prior on the scale of two groups gives a level density, which is improper.
    """
    axes = np.hstack([np.eye(len(mode)), -np.eye(len(mode))])
    log_marginals = _log_marginals(space, mode[:, None, None] + axes[..., None] * _SCAN)
    matters = log_marginals > log_marginals[:, :1] - 8
    if (matters & (log_marginals > np.minimum.accumulate(log_marginals, axis=1) + 2)).any():
        raise SamplerFailed("the hyperparameters have several modes")
    # The sampler cannot pass where the Cholesky factor fails, so the density must fall before that.
    reached = np.isfinite(log_marginals).cumprod(axis=1).sum(axis=1) - 1
    last, before = (log_marginals[np.arange(len(log_marginals)), reached - back] for back in (0, 2))
    if ((reached > 4) & (last > log_marginals[:, 0] - 8) & (last > before - 0.2)).any():
        raise SamplerFailed("the density does not fall off with some hyperparameter")


def _distinct(
    points: Floats, log_marginals: Floats, gains: Floats, curvatures: Floats
) -> list[int]:
    """Keep the highest point, and others over 3 standard deviations away that may rival it."""
    if not np.isfinite(log_marginals.max()):
        raise SamplerFailed("no starting point is possible")
    kept: list[int] = []
    for at in np.argsort(-log_marginals, kind="stable"):
        differences = {k: points[:, at] - points[:, k] for k in kept}
        apart = [d @ curvatures[k] @ d > 9 for k, d in differences.items()]
        if all(apart) and log_marginals[at] + 10 * gains[at] > log_marginals.max() - 8:
            kept.append(at)
    return kept
