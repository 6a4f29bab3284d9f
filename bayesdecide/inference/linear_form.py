"""Recognising a PyMC model as a softmax regression with Gaussian priors, and taking its numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg, sparse

from ..core.aliases import Floats
from .affine import Affine, OtherForm, is_a, require, run_graph
from .laplace import MAX_PARAMETERS, Posterior
from .likelihood import Likelihood, SoftmaxLikelihood


@dataclass(frozen=True)
class LinearForm:
    """A model's posterior over a flat parameter vector, and each free variable in its terms."""

    posterior: Posterior
    variables: dict[str, Affine]

    def unpack(self, draws: Floats) -> dict[str, Floats]:
        """Turn (chain, draw, parameter) into the model's variables."""
        flat = draws.reshape(-1, draws.shape[-1])
        return {
            name: (value.matrix @ flat.T).T.reshape(*draws.shape[:-1], *value.shape)
            for name, value in self.variables.items()
        }


@dataclass(frozen=True)
class _Prior:
    """A Gaussian over some parameters, and the matrix that turns them into the variable."""

    shape: tuple[int, ...]
    mean: Floats
    precision: Floats
    basis: Any


def linear_form(model: pm.Model) -> LinearForm:
    """Return the model's linear form, or raise `OtherForm` if it has none."""
    if len(model.observed_RVs) != 1 or model.potentials or not model.free_RVs:
        raise OtherForm
    priors = [_prior(model, variable) for variable in model.free_RVs]
    bases = sparse.csr_array(sparse.block_diag([prior.basis for prior in priors]))
    if bases.shape[1] > MAX_PARAMETERS:
        raise OtherForm
    given, start = {}, 0
    for variable, prior in zip(model.free_RVs, priors, strict=True):
        stop = start + prior.basis.shape[0]
        given[variable] = Affine(bases[start:stop], np.zeros(prior.shape))
        start = stop
    posterior = Posterior(
        _likelihood(model, given),
        np.concatenate([prior.mean for prior in priors]),
        linalg.block_diag(*(prior.precision for prior in priors)),
    )
    if not (np.isfinite(posterior.mean).all() and np.isfinite(posterior.precision).all()):
        raise OtherForm
    return LinearForm(posterior, {variable.name: value for variable, value in given.items()})


def distribution_parameters(variable: Any) -> list[Any]:
    """Return the symbolic parameters of a random variable's distribution."""
    return list(variable.owner.op.dist_params(variable.owner))


def transform_name(model: pm.Model, variable: Any) -> str | None:
    """Name a variable's transform. Any but its distribution's own may narrow its support."""
    transform = model.rvs_to_transforms[variable]
    return None if transform is None else type(transform).__name__


def shape_of(variable: Any, parameters: list[Any]) -> tuple[int, ...]:
    """Return the batch shape of a random variable whose `parameters` are elementwise."""
    (size,) = run_graph([variable.owner.op.size_param(variable.owner)])
    return np.broadcast_shapes(*map(np.shape, parameters)) if size is None else (*map(int, size),)


def _logits(probability: Any, *, binary: bool) -> Any:
    """Return what the sigmoid, or the softmax over states, that gives `probability` acts on."""
    while probability.owner is not None:
        op, source = probability.owner.op, probability.owner.inputs[0]
        inner = getattr(op, "scalar_op", None)
        over_states = is_a(op, "Softmax") and op.axis == (source.ndim - 1,)
        if is_a(inner, "Sigmoid") if binary else over_states:
            return source
        widened = is_a(op, "DimShuffle") and op.is_left_expand_dims
        if not (widened or is_a(op, "ViewOp") or is_a(inner, "Identity")):
            break
        probability = source
    raise OtherForm


def _prior(model: pm.Model, variable: Any) -> _Prior:
    op = variable.owner.op
    if is_a(op, "ZeroSumNormalRV") and op.ndim_supp == 1:
        require(transform_name(model, variable) == "ZeroSumTransform")
        return _zero_sum_prior(variable)
    require(transform_name(model, variable) is None)
    require(is_a(op, "NormalRV", "MvNormalRV", "MatrixNormalRV"))
    mean, *spread = (np.asarray(x, float) for x in run_graph(distribution_parameters(variable)))
    if is_a(op, "NormalRV"):
        shape = shape_of(variable, [mean, *spread])
        require(np.prod(shape) <= MAX_PARAMETERS and (spread[0] > 0).all())
        precision = np.diag(np.broadcast_to(spread[0], shape).ravel() ** -2)
    elif is_a(op, "MvNormalRV"):
        size = mean.shape[-1]
        shape = (*shape_of(variable, [mean[..., 0]]), size)
        require(np.prod(shape) <= MAX_PARAMETERS and spread[0].size == size**2)
        factor = linalg.cholesky(spread[0].reshape(size, size), lower=True)
        precision = np.kron(np.eye(int(np.prod(shape[:-1]))), _precision(factor))
    else:
        shape = (spread[0].shape[-1], spread[1].shape[-1])
        require(variable.ndim == 2 and np.prod(shape) <= MAX_PARAMETERS)
        precision = np.kron(*map(_precision, spread))
    means = np.broadcast_to(mean, shape).ravel()
    return _Prior(shape, means, precision, sparse.eye_array(len(means)))


def _zero_sum_prior(variable: Any) -> _Prior:
    """All levels but the last are the parameters, which keeps the design sparse."""
    sigma, support = run_graph(distribution_parameters(variable))
    batch, free = shape_of(variable, [sigma[..., 0]]), int(support[0]) - 1
    require(free * np.prod(batch) <= MAX_PARAMETERS and (sigma > 0).all())
    weights = np.broadcast_to(sigma[..., 0].astype(float), batch).ravel() ** -2
    basis = sparse.kron(
        sparse.eye_array(len(weights)), np.vstack([np.eye(free), -np.ones(free)]), "csr"
    )
    precision = np.kron(np.diag(weights), np.eye(free) + 1)
    return _Prior((*batch, free + 1), np.zeros(len(precision)), precision, basis)


def _precision(factor: Floats) -> Floats:
    return linalg.cho_solve((factor, True), np.eye(len(factor)))


def _likelihood(model: pm.Model, given: dict[Any, Affine]) -> Likelihood:
    (observed,) = model.observed_RVs
    binary = is_a(observed.owner.op, "BernoulliRV")
    require(binary or is_a(observed.owner.op, "CategoricalRV"))
    symbolic = _logits(*distribution_parameters(observed), binary=binary)
    logits, outcome = run_graph([symbolic, model.rvs_to_values[observed]], given)
    require(isinstance(logits, Affine) and not isinstance(outcome, Affine) and outcome.size > 0)
    if binary:
        logits = logits.broadcast(outcome.shape)
    else:
        logits = logits.broadcast((*outcome.shape, logits.shape[-1]))
        places = logits.positions()
        logits = logits.take(places[..., 1:]).plus(logits.take(places[..., :1]).scaled(-1))
    offset = logits.offset.reshape(outcome.size, -1)
    require(offset.shape[1] > 0 and outcome.min() >= 0 and outcome.max() <= offset.shape[1])
    require(np.isfinite(offset).all() and np.isfinite(logits.matrix.data).all())
    logits.matrix.sort_indices()
    return Likelihood.of(SoftmaxLikelihood(logits.matrix, offset, outcome.ravel().astype(np.int32)))
