"""The PyMC model: conjugate priors, and each case's likelihood with its unknowns summed out."""

import math
from collections.abc import Hashable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.transforms import CholeskyCovTransform
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from ...core.aliases import Floats
from .conjugate import LOG_TWO_PI, ConjugateParameters
from .encoding import EncodedRows, Encoding
from .priors import SCALE_PRIOR
from .variables import coordinates, level_variables

# The Potentials that are the likelihood. Variable other belongs to the prior.
CASE_TERMS = _LABELLED, _UNLABELLED = "labelled", "unlabelled"


class _Magnified(Transform):
    """NUTS starts up to 1 from the initial point, which must not be enough to swap two means."""

    name, ndim_supp, times = "magnified", 0, 10

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return value * self.times

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return value / self.times

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.full_like(value, -math.log(self.times))


def generative_model(
    encoding: Encoding,
    prior: ConjugateParameters,
    rows: EncodedRows,
    states: list[Hashable],
    centres: list[list[float]] | None,
) -> pm.Model:
    """Build the model. ``mean`` and ``precision`` are those of the standardised numeric columns.

    With `centres`, the prior is a `cluster_prior`, and sampling starts from those means.
    """
    with pm.Model(coords=coordinates(encoding, states)) as model:
        joint = pt.zeros((len(states), rows.cases))
        if len(states) > 1:
            joint += pt.log(pm.Dirichlet("share", prior.shares, dims="state"))[:, None]
        if encoding.gaussians:
            numbers = rows.numbers.reshape(-1, rows.cases)
            density = _independent if encoding.independent else _correlated
            scales = None
            if centres is not None:
                # From its mean, NUTS would start with clusters so wide that they merge.
                median = np.full(len(numbers), math.exp(SCALE_PRIOR[0]))
                scales = pm.LogNormal("scatter", *SCALE_PRIOR, dims="feature", initval=median)
            start = prior.centre.reshape(len(states), -1) if centres is None else centres
            joint += density(prior, scales, numbers, _mean_options(start, numbers, rows.labels))
        if encoding.categories:
            joint += _categories(encoding, prior, rows)
        labelled, unlabelled = np.flatnonzero(rows.labels >= 0), np.flatnonzero(rows.labels < 0)
        if len(labelled):
            pm.Potential(_LABELLED, joint[rows.labels[labelled], labelled])
        if len(unlabelled):
            pm.Potential(_UNLABELLED, pt.logsumexp(joint[:, unlabelled], axis=0))
    return model


def _mean_options(
    centres: ArrayLike, numbers: Floats, labels: NDArray[np.int32]
) -> dict[str, object]:
    """Start a mixture's means where the labels and the `centres` put them."""
    options: dict[str, object] = {"dims": ("state", "feature")}
    if labels.min() < 0:
        start = np.array(centres)
        for state in np.unique(labels[labels >= 0]):
            start[state] = np.nan_to_num(numbers[:, labels == state]).mean(axis=1)
        options |= {"initval": start, "default_transform": _Magnified()}
    return options


def _independent(
    prior: ConjugateParameters, scales: Variable | None, numbers: Floats, options: dict[str, object]
) -> Variable:
    """Return the (state, case) log density of columns that are independent within a class."""
    own, dims = (0, ()) if prior.shared else (slice(None), ("state",))
    shape, rate = prior.dof[own] / 2, prior.scatter[own, :, 0, 0] / 2
    rate = rate if scales is None else rate + scales / 2
    precision = pm.Gamma("precision", shape, rate, dims=(*dims, "feature"))
    spread = (prior.weight * precision) ** -0.5
    mean = pm.Normal("mean", prior.centre[..., 0], spread, **options)
    missing = np.isnan(numbers)
    residual = (np.nan_to_num(numbers) if missing.any() else numbers) - mean[..., None]
    terms = (pt.log(precision) - LOG_TWO_PI)[..., None] - precision[..., None] * residual**2
    return (terms * ~missing if missing.any() else terms).sum(axis=1) / 2


def _correlated(
    prior: ConjugateParameters, scales: Variable | None, numbers: Floats, options: dict[str, object]
) -> Variable:
    """Return the (state, case) log density of jointly Gaussian columns."""
    own, dims = (0, ()) if prior.shared else (slice(None), ("state",))
    dof, least = prior.dof[own, 0], int(prior.dof.min())
    scale = np.linalg.cholesky(np.linalg.inv(prior.scatter[own, 0]))
    if scales is not None:  # the scatter is then diagonal
        scale = scale / pt.sqrt(1 + scales / prior.scatter[0, 0].diagonal())
    precision = pm.Wishart(
        "precision",
        least,
        scale_chol=scale,
        dims=(*dims, "feature", "other_feature"),
        # PyMC's own reads its size off the scale, and so leaves a random variable in the density.
        default_transform=CholeskyCovTransform(n=len(numbers)),
    )
    root = pt.linalg.cholesky(precision)
    if (dof > least).any():  # PyMC's Wishart takes one whole number for all classes
        pm.Potential("further_dof", (dof - least) * _log_determinant(root))
    # MvNormal would invert the precision, which is slow to compile, and its tau= takes no batch.
    mean = pm.Flat("mean", **options)
    deviation = (mean - prior.centre[:, 0])[..., None]
    pm.Potential("mean_prior", _log_normal(deviation, root * np.sqrt(prior.weight)[..., None]))
    missing = np.isnan(numbers)
    residual = (np.nan_to_num(numbers) if missing.any() else numbers) - mean[..., None]
    density = _log_normal(residual, root)
    if not missing.any():
        return density
    # p(seen) = p(seen, missing) / p(missing | seen), whatever values fill the missing places.
    with_missing = np.flatnonzero(missing.any(axis=0))
    gradient = precision @ residual[..., with_missing]
    return density[:, with_missing].inc(
        -_log_conditional(missing[:, with_missing].T, gradient, precision)
    )


def _log_normal(residual: Variable, root: Variable) -> Variable:
    """Return the log density of (state, feature, case) residuals, given the precision's root."""
    squares = ((root.mT @ residual) ** 2 + LOG_TWO_PI).sum(axis=1)
    return _log_determinant(root)[..., None] - squares / 2


def _log_conditional(
    missing: NDArray[np.bool_], gradient: Variable, precision: Variable
) -> Variable:
    """Return log p(missing | seen) over (state, case), from the missing values' precision.

    `missing` is (case, feature). `gradient` is the precision times the (state, feature, case)
    residuals.
    """
    (cases, size), counts = missing.shape, missing.sum(axis=1)
    places = np.argsort(~missing, axis=1, kind="stable")[:, : counts.max()]
    real = np.take_along_axis(missing, places, 1)[..., None]  # the rest pads with standard normals
    matrix = _pick(precision, size * size, places[..., None] * size + places[:, None])
    root = pt.linalg.cholesky(matrix * (real & real.mT) + ~real * np.eye(counts.max()))
    gradient = (
        _pick(gradient, size * cases, places * cases + np.arange(cases)[:, None]) * real[..., 0]
    )
    steps = pt.linalg.solve_triangular(root, gradient, lower=True, b_ndim=1)
    return _log_determinant(root) - ((steps**2).sum(axis=-1) + counts * LOG_TWO_PI) / 2


def _pick(matrices: Variable, size: int, places: NDArray[np.intp]) -> Variable:
    """Index each of some matrices of `size` entries as if it were flat."""
    count = matrices.shape[0] if matrices.ndim == 3 else 1
    return matrices.reshape((count, size))[:, places.ravel()].reshape((count, *places.shape))


def _log_determinant(root: Variable) -> Variable:
    return pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def _categories(encoding: Encoding, prior: ConjugateParameters, rows: EncodedRows) -> Variable:
    """Return the (state, case) log probability of the levels. A missing one adds log(1)."""
    levels = [
        pm.Dirichlet(name, prior.levels[:, at], dims=("state", f"{name}_level"))
        for name, at in level_variables(encoding).items()
    ]
    table = pt.log(pt.concatenate([*levels, np.ones((len(prior.shares), 1))], axis=1))
    return table[:, rows.codes].sum(axis=1)
