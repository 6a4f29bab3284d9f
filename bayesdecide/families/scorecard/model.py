"""The PyMC model of a scorecard."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import xarray as xr
from scipy import linalg, sparse

from ...core.aliases import Floats
from ...fit.terms import Term, state_covariance
from ...fit.training import Training
from ...inference.affine import GraphFunction
from ...inference.cones import Cone
from ...inference.likelihood import Likelihood
from ...inference.nodes import require
from ...inference.terms import log_density
from .monotone import constraints

if TYPE_CHECKING:
    from .family import Scorecard

_START_INSIDE = 1e-4  # log odds
_DENSE_FROM = 0.25  # the share of non-zero entries above which a dense product is the faster


def scorecard_model(
    training: Training,
    design: sparse.csr_array,
    labels: list[str],
    terms: Sequence[Term],
    card: "Scorecard",
) -> pm.Model:
    """Build the model. ``intercept`` and ``coefficient`` are log odds against the first state.

    With sampling weights they are those of the sample, and ``outcome`` is a Potential.
    """
    others, intercept_scale = (training.states or [])[1:], card.intercept_scale
    state_root = linalg.cholesky(state_covariance(len(others) + 1), lower=True)
    coords = {"obs": training.table["obs"].values, "feature": labels, "state": others}
    with pm.Model(coords=coords) as model:
        if len(others) == 1:
            logits = pm.Normal("intercept", 0, intercept_scale, dims="state")[None, :]
        else:
            chol = intercept_scale * state_root
            logits = pm.MvNormal("intercept", 0, chol=chol, dims="state")[None, :]
        if terms:
            rows = constraints(terms, card.columns, len(others) + 1)
            coefficients = _coefficients(terms, state_root, None if rows is None else Cone(rows))
            logits = logits + _product(design, coefficients, binary=len(others) == 1)
        if len(others) == 1:
            kind, logits = pm.Bernoulli, logits[:, 0]
        else:
            first = np.zeros((design.shape[0] if terms else 1, 1))
            kind, logits = pm.Categorical, pt.concatenate([first, logits], axis=1)
        if (weights := training.likelihood_weights()) is None:
            kind("outcome", logit_p=logits, observed=training.outcome(), dims="obs")
        else:
            terms_of_cases = pm.logp(kind.dist(logit_p=logits), training.outcome())
            pm.Potential("outcome", weights * terms_of_cases, dims="obs")
    return model


def check_likelihood(model: pm.Model, likelihood: Likelihood, posterior: xr.Dataset) -> None:
    """Raise `NotLinear` unless each case has the model's density, at a draw and a tenth of it."""
    density = GraphFunction(model.free_RVs, [log_density(model, model["outcome"])])
    draw = [posterior[variable.name].values[0, -1] for variable in model.free_RVs]
    for share in (0.1, 1):
        ours = likelihood.pointwise(share * np.concatenate([value.ravel() for value in draw]))
        (theirs,) = density(*(share * value for value in draw))
        # Uncompiled, the model's log density loses its digits as a case becomes very unlikely.
        require(np.allclose(np.exp(ours), np.exp(theirs), atol=1e-12))


def _coefficients(
    terms: Sequence[Term], state_root: Floats, cone: Cone | None
) -> pt.TensorVariable:
    options: dict[str, object] = {"dims": ("feature", "state")}
    mean = np.zeros((sum(term.shape.count for term in terms), len(state_root)))
    if cone:  # NUTS starts at the mean, which must not lie on a constraint's boundary
        options["transform"] = cone
        mean = cone.inside(_START_INSIDE).reshape(mean.shape)
    if len(state_root) == 1 and all(np.ndim(term.prior) < 2 for term in terms):
        variances = np.concatenate([np.broadcast_to(t.prior, t.shape.count) for t in terms])
        return pm.Normal("coefficient", mean, np.sqrt(variances)[:, None], **options)
    factor = linalg.block_diag(*map(_prior_root, terms))
    return pm.MatrixNormal("coefficient", mean, rowchol=factor, colchol=state_root, **options)


def _prior_root(term: Term) -> Floats:
    covariance = term.covariance()
    return np.linalg.cholesky(covariance) if np.ndim(term.prior) == 2 else np.sqrt(covariance)


def _product(
    design: sparse.csr_array, coefficients: pt.TensorVariable, *, binary: bool
) -> pt.TensorVariable:
    if design.nnz >= _DENSE_FROM * np.prod(design.shape):
        if binary:  # BLAS is faster on a vector than on one column
            return pt.dot(design.toarray(), coefficients[:, 0])[:, None]
        return pt.dot(design.toarray(), coefficients)
    constant = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
    return pytensor.sparse.structured_dot(constant, coefficients)
