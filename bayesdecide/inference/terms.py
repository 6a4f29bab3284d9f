"""Each prior and likelihood of a PyMC model as a standard distribution of one expression.

The expression is a linear predictor, or a variable standardised by its mean and scale. Whether it
is linear is found later, by running it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Op, Variable, graph_replace
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ..core.aliases import Floats
from .affine import MOVES, operation, run_graph
from .cones import Cone
from .elimination import Indices
from .nodes import NotLinear, is_a, require
from .weighted import weighted_distribution


class DensityTerm(NamedTuple):
    """`weights` times the log density of `observed` under `distribution`, plus `log_normaliser`."""

    distribution: str
    expression: Variable
    observed: Floats
    weights: Floats
    scales: Sequence[Variable] = ()  # which must not depend on an effect
    log_normaliser: Variable = 0.0


class Effect(NamedTuple):
    """A free variable that can be an effect: `basis` times some `coefficients` with a prior."""

    coefficients: Variable
    shape: tuple[int, ...]
    basis: sparse.csr_array
    prior: DensityTerm | None
    constraints: sparse.csr_array | None = None  # A, where A @ coefficients >= 0


def distribution_parameters(variable: Variable) -> list[Variable]:
    """Return the symbolic parameters of a random variable's distribution."""
    return list(variable.owner.op.dist_params(variable.owner))


def transform_name(model: pm.Model, variable: Variable) -> str | None:
    """Name a variable's transform. Any but its distribution's own may narrow its support."""
    transform = model.rvs_to_transforms[variable]
    return None if transform is None else type(transform).__name__


def as_effect(model: pm.Model, variable: Variable, shape: tuple[int, ...]) -> Effect | None:
    """Read a free variable's prior, if it is one that an effect may have."""
    op, transform = variable.owner.op, transform_name(model, variable)
    if is_a(op, "ZeroSumNormalRV") and transform == "ZeroSumTransform":
        return _zero_sum(variable, shape)
    read = next((read for name, read in _PRIORS.items() if is_a(op, name)), None)
    own = model.rvs_to_transforms[variable]
    cone = own if type(own) is Cone else None
    if read is None or (transform is not None and cone is None):
        return None
    prior = read(variable, np.ones(shape), *distribution_parameters(variable))
    basis = sparse.eye_array(int(np.prod(shape)), format="csr")
    return Effect(variable, shape, basis, prior, cone and cone.rows)


def as_likelihood(model: pm.Model, variable: Variable) -> DensityTerm | None:
    """Read an observed variable or a Potential, if it has one of the known distributions."""
    if variable in model.observed_RVs and _reader(variable.owner.op):
        op, parameters = variable.owner.op, distribution_parameters(variable)
        value, weights = model.rvs_to_values[variable], pt.as_tensor(1.0)
    elif found := weighted_distribution(log_density(model, variable)):
        op, parameters, value, weights = found
    else:
        return None
    observed, counts = (np.asarray(x, float) for x in run_graph([value, weights]))
    require(
        observed.size and np.isfinite(observed).all() and (counts >= 0).all(),
        "the data must be finite, with weights of 0 or more",
    )
    parameters = with_observations(model, parameters)
    read = _reader(op)
    assert read is not None
    return read(observed, np.broadcast_to(counts, observed.shape), *parameters)


def with_observations(model: pm.Model, outputs: list[Variable]) -> list[Variable]:
    """Put its data in the place of any observed variable that `outputs` use."""
    used = set(ancestors(outputs, blockers=model.basic_RVs))
    observed = {v: model.rvs_to_values[v] for v in model.observed_RVs if v in used}
    return graph_replace(outputs, observed) if observed else outputs


def log_density(model: pm.Model, variable: Variable) -> Variable:
    """Return what an observed variable or a Potential adds to the model's log density."""
    if variable in model.potentials:
        return variable
    return pm.logp(variable, model.rvs_to_values[variable], warn_rvs=False)


def _reader(op: Op) -> Callable[..., DensityTerm] | None:
    return next((read for name, read in _LIKELIHOODS.items() if is_a(op, name)), None)


def _standardised(
    distribution: str, value: Variable | Floats, weights: Floats, mean: Variable, scale: Variable
) -> DensityTerm:
    scale = pt.atleast_Nd(scale.astype(float), n=weights.ndim)
    constant_axes = tuple(np.flatnonzero(scale.type.broadcastable).tolist())
    normaliser = -pt.sum(pt.log(scale) * weights.sum(axis=constant_axes, keepdims=True))
    residual = (pt.as_tensor(value).astype(float) - mean) / scale
    return DensityTerm(
        distribution, residual, np.zeros(weights.shape), weights, [scale], normaliser
    )


def _student_t(
    value: Variable, weights: Floats, freedom: Variable | int, *mean_and_scale: Variable
) -> DensityTerm | None:
    term = _standardised("StudentT", value, weights, *mean_and_scale)
    (freedom,) = run_graph([pt.as_tensor(freedom)])
    require((freedom > 0).all())
    return term._replace(observed=np.broadcast_to(freedom, weights.shape))


def _multivariate_normal(
    value: Variable, weights: Floats, mean: Variable, covariance: Variable
) -> DensityTerm:
    require(all(covariance.type.broadcastable[:-2]))
    size, covariance = weights.shape[-1], covariance[(0,) * (covariance.ndim - 2)]
    inverse, log_determinant = _inverted(pt.linalg.cholesky(covariance.astype(float)))
    residual = ((value - mean).reshape((-1, size)) @ inverse.T).reshape(weights.shape)
    normaliser = weights.size / size * log_determinant
    return DensityTerm("Normal", residual, 0 * weights, weights, [inverse], normaliser)


def _matrix_normal(
    value: Variable, weights: Floats, mean: Variable, *factors: Variable
) -> DensityTerm:
    require(weights.ndim == 2)
    (rows, by_column), (columns, by_row) = (_inverted(x.astype(float)) for x in factors)
    normaliser = weights.shape[1] * by_column + weights.shape[0] * by_row
    residual = rows @ (value - mean) @ columns.T
    return DensityTerm("Normal", residual, 0 * weights, weights, [rows, columns], normaliser)


def _inverted(factor: Variable) -> tuple[Variable, Variable]:
    """Return the inverse of a lower Cholesky factor, and the logarithm of its determinant."""
    inverse = pt.linalg.solve_triangular(factor, pt.eye(factor.shape[0]), lower=True)
    return inverse, -pt.log(pt.diagonal(factor)).sum()


def _zero_sum(variable: Variable, shape: tuple[int, ...]) -> Effect:
    """In an orthonormal basis of the vectors that sum to zero, the prior is independent."""
    batch = len(shape) - variable.owner.op.ndim_supp
    basis = sparse.eye_array(int(np.prod(shape[:batch])), format="csr")
    for size in shape[batch:]:
        basis = sparse.kron(basis, _haar_basis(size), "csr")
    basis.eliminate_zeros()
    free = (*shape[:batch], *(size - 1 for size in shape[batch:]))
    coefficients = pt.tensor(shape=free)
    sigma = distribution_parameters(variable)[0]
    prior = _standardised("Normal", coefficients, np.ones(free), 0, sigma)
    return Effect(coefficients, free, basis, prior)


def _haar_basis(size: int) -> sparse.csr_array:
    """Return a sparse orthonormal basis: contrast the halves of the levels, then their halves."""
    spans = [(0, size)]
    contrasts: list[tuple[Floats, Indices, Indices]] = []
    for start, stop in spans:
        if stop - start > 1:
            left = (stop - start) // 2
            right = stop - start - left
            spans += [(start, start + left), (start + left, stop)]
            values = (
                np.repeat([right, -left], [left, right]) / (left * right * (left + right)) ** 0.5
            )
            contrasts.append((values, np.arange(start, stop), np.full(len(values), len(contrasts))))
    require(contrasts)
    values, rows, columns = map(np.concatenate, zip(*contrasts, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=(size, size - 1))


def _binomial(
    successes: Floats, weights: Floats, trials: Variable | int, probability: Variable
) -> DensityTerm:
    (trials,) = run_graph([pt.as_tensor(trials)])
    require(_are_counts(successes) and (successes <= trials).all())
    share = successes / np.maximum(trials, 1)
    return DensityTerm("Bernoulli", _argument(probability, "Sigmoid"), share, weights * trials)


def _categorical(states: Floats, weights: Floats, probabilities: Variable) -> DensityTerm:
    require(_are_counts(states))
    return DensityTerm("Categorical", _argument(probabilities, "Softmax"), states, weights)


def _poisson(counts: Floats, weights: Floats, rate: Variable) -> DensityTerm:
    require(_are_counts(counts))
    return DensityTerm("Poisson", _logarithm(rate), counts, weights)


def _negative_binomial(
    counts: Floats, weights: Floats, alpha: Variable, probability: Variable
) -> DensityTerm:
    """PyMC writes the probability as the sigmoid of log(alpha) - log(mean)."""
    require(_are_counts(counts))
    mean = _argument(_subtrahend(_argument(probability, "Sigmoid")), "Log")
    return DensityTerm("NegativeBinomial", _logarithm(mean), counts, weights, [alpha.astype(float)])


def _subtrahend(difference: Variable) -> Variable:
    if is_a(operation(difference), "Sub"):
        return difference.owner.inputs[1]
    return _through_indexing(difference, _subtrahend)


def _are_counts(values: Floats) -> bool:
    return bool(((values >= 0) & (values % 1 == 0)).all())


def _argument(variable: Variable, function: str) -> Variable:
    """Return what `function` acts on to give `variable`, with any later indexing done first."""
    op = operation(variable)
    if is_a(op, function):
        require(function != "Softmax" or op.axis == (variable.ndim - 1,))
        return variable.owner.inputs[0]
    if is_a(op, "Switch"):
        return _argument(_unguarded(variable), function)
    if function == "Sigmoid" and is_a(op, "TrueDiv"):
        return _sigmoid_argument(*variable.owner.inputs)
    return _through_indexing(variable, partial(_argument, function=function), function != "Softmax")


def _sigmoid_argument(numerator: Variable, denominator: Variable) -> Variable:
    """Return x from 1 / (1 + exp(-x)) or exp(x) / (1 + exp(x)). `density` checks the rest."""
    require(is_a(operation(denominator), "Add"))
    powers = [term for term in denominator.owner.inputs if is_a(operation(term), "Exp")]
    require(len(powers) == 1)
    exponent = powers[0].owner.inputs[0]
    return exponent if is_a(operation(numerator), "Exp") else -exponent


def _unguarded(switch: Variable) -> Variable:
    """Skip the switch by which Bambi keeps a probability from rounding to exactly 0 or 1."""
    condition, substitute, probability = switch.owner.inputs
    require(is_a(operation(condition), "EQ") and condition.owner.inputs[0] is probability)
    require((abs(np.subtract(*run_graph([condition.owner.inputs[1], substitute]))) < 1e-15).all())
    return probability


def _through_indexing(
    variable: Variable, undo: Callable[[Variable], Variable], elementwise: bool = True
) -> Variable:
    """Apply `undo` before an indexing or a reshaping: f(x)[index] becomes undo(f(x))[index]."""
    op = operation(variable)
    require(is_a(op, *MOVES, "Identity"), f"{op} is not the inverse link that is needed")
    source, *others = variable.owner.inputs
    if not elementwise:  # the last axis must come through whole
        by_rows = is_a(op, "AdvancedSubtensor") and op.idx_list == (0,) and source.ndim > 1
        widened = is_a(op, "DimShuffle") and op.is_left_expand_dims
        require(by_rows or widened or is_a(op, "ViewOp", "Identity"))
    return variable.owner.op(undo(source), *others)


def _logarithm(variable: Variable) -> Variable:
    """Undo the exponentials in a product, which leaves an exposure as an offset."""
    op = operation(variable)
    if is_a(op, "Exp"):
        return variable.owner.inputs[0]
    if is_a(op, "Mul", "TrueDiv"):
        logs = map(_logarithm, variable.owner.inputs)
        return pt.add(*logs) if is_a(op, "Mul") else pt.sub(*logs)
    try:
        return _through_indexing(variable, _logarithm)
    except NotLinear:
        return pt.log(variable.astype(float))


_PRIORS: dict[str, Callable[..., DensityTerm | None]] = {
    "NormalRV": partial(_standardised, "Normal"),
    "MvNormalRV": _multivariate_normal,
    "MatrixNormalRV": _matrix_normal,
    "StudentTRV": _student_t,
    "CauchyRV": lambda value, weights, *rest: _student_t(value, weights, 1, *rest),
    "FlatRV": lambda value, weights: None,
}
_LIKELIHOODS: dict[str, Callable[..., DensityTerm]] = {
    "BernoulliRV": lambda value, weights, probability: _binomial(value, weights, 1, probability),
    "BinomialRV": _binomial,
    "CategoricalRV": _categorical,
    "PoissonRV": _poisson,
    "NegBinomialRV": _negative_binomial,
    "NormalRV": partial(_standardised, "Normal"),
}
