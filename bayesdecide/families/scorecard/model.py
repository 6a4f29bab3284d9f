"""The PyMC model of a scorecard."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import xarray as xr
from scipy import linalg, sparse

from ...fit.terms import Term, state_covariance
from ...fit.training import Training
from ...inference.affine import GraphFunction, require
from ...inference.likelihood import Likelihood
from ...inference.terms import log_density

_DENSE_FROM = 0.25  # the share of non-zero entries above which a dense product is the faster


def scorecard_model(
    training: Training,
    design: sparse.csr_array,
    labels: list[str],
    terms: Sequence[Term],
    intercept_scale: float,
) -> pm.Model:
    """Build the model. ``intercept`` and ``coefficient`` are log odds against the first state."""
    others = (training.states or [])[1:]
    across = linalg.cholesky(state_covariance(len(others) + 1), lower=True)
    coords = {"obs": training.table["obs"].values, "feature": labels, "state": others}
    with pm.Model(coords=coords) as model:
        if len(others) == 1:
            logits = pm.Normal("intercept", 0, intercept_scale, dims="state")[None, :]
        else:
            chol = intercept_scale * across
            logits = pm.MvNormal("intercept", 0, chol=chol, dims="state")[None, :]
        if terms:
            logits = logits + _product(
                design, _coefficients(terms, across), binary=len(others) == 1
            )
        if len(others) == 1:
            pm.Bernoulli("outcome", logit_p=logits[:, 0], observed=training.outcome(), dims="obs")
        else:
            first = np.zeros((design.shape[0] if terms else 1, 1))
            logits = pt.concatenate([first, logits], axis=1)
            pm.Categorical("outcome", logit_p=logits, observed=training.outcome(), dims="obs")
    return model


def check_likelihood(model: pm.Model, likelihood: Likelihood, posterior: xr.Dataset) -> None:
    """Raise `OtherForm` unless it has the model's density, case by case, on the way to a draw."""
    density = GraphFunction(model.free_RVs, [log_density(model, model["outcome"])])
    draw = [posterior[variable.name].values[0, -1] for variable in model.free_RVs]
    for share in (0.1, 1):
        ours = likelihood.pointwise(share * np.concatenate([value.ravel() for value in draw]))
        (theirs,) = density(*(share * value for value in draw))
        # Uncompiled, the model's log density loses its digits as a case becomes very unlikely.
        require(np.allclose(np.exp(ours), np.exp(theirs), atol=1e-12))


def _coefficients(terms: Sequence[Term], across: Any) -> Any:
    dims = ("feature", "state")
    if len(across) == 1 and all(np.ndim(term.prior) < 2 for term in terms):
        variances = np.concatenate([np.broadcast_to(t.prior, t.shape.count) for t in terms])
        return pm.Normal("coefficient", 0, np.sqrt(variances)[:, None], dims=dims)
    factor = linalg.block_diag(*map(_root, terms))
    mean = np.zeros((len(factor), len(across)))
    return pm.MatrixNormal("coefficient", mean, rowchol=factor, colchol=across, dims=dims)


def _root(term: Term) -> Any:
    return (np.linalg.cholesky if np.ndim(term.prior) == 2 else np.sqrt)(term.covariance())


def _product(design: sparse.csr_array, coefficients: Any, *, binary: bool) -> Any:
    if design.nnz >= _DENSE_FROM * np.prod(design.shape):
        if binary:  # BLAS is faster on a vector than on one column
            return pt.dot(design.toarray(), coefficients[:, 0])[:, None]
        return pt.dot(design.toarray(), coefficients)
    constant = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
    return pytensor.sparse.structured_dot(constant, coefficients)
