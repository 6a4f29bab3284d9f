"""The few variables that are not effects: scales, correlations and dispersions.

They are sampled on an unconstrained scale, as in PyMC. Their log density, and all that the model
computes from them, come from its own graph, for many points at once.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable, graph_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from scipy import linalg, sparse

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from .affine import Affine, GraphFunction, Monomials, Value, run_graph
from .nodes import is_a, require

MAX_HYPERPARAMETERS = 24
_ROUNDING = 1e-9
_VALUES_A_BLOCK = 2**20


class _Expansion(NamedTuple):
    """A tensor's elements as ``constant + coefficients @ factors``, where factors are elements."""

    factors: NDArray[np.intp]  # the positions of those elements
    coefficients: Floats  # (element, factor)
    constant: Floats  # has the tensor's shape


class Hyperparameters:
    """The hyperparameters' log density, and the monomials through which they scale the effects.

    `shapes` lists the variables. `tensors` are the functions of them alone that the rest of the
    model uses, `log_terms` are further terms of their log density, and `effects` is a count.
    """

    def __init__(
        self,
        model: pm.Model,
        shapes: Mapping[Variable, tuple[int, ...]],
        tensors: Sequence[Variable],
        log_terms: Sequence[Variable],
        effects: int,
    ) -> None:
        self.names = [variable.name for variable in shapes]
        self._shapes = _unconstrained_shapes(model, shapes)
        sizes = [int(np.prod(shape)) for shape in self._shapes]
        self.count, self._splits = sum(sizes), np.cumsum(sizes)[:-1]
        require(self.count <= MAX_HYPERPARAMETERS, f"{self.names} are too many hyperparameters")
        inputs, values, jacobian = _constrained(model, list(shapes), self._shapes)
        own = {variable.type(): variable for variable in shapes}
        priors = [pm.logp(variable, value) for value, variable in own.items()]
        total = _unchecked(pt.add(0.0, 0.0, *map(pt.sum, [*priors, *log_terms])))
        batched = values | {value: values[variable] for value, variable in own.items()}
        density, *tensors = vectorize_graph([total, *tensors], batched)
        self._evaluate = GraphFunction(inputs, [density + jacobian, *tensors])
        self._constrain = GraphFunction(inputs, [pt.as_tensor(jacobian), *values.values()])
        probes = np.random.default_rng(0).normal(0, 0.5, (self.count, self.count + 8))
        self._expansions = list(map(_expanded, self._evaluate(*self._split(probes))[1:]))
        require(all(len(e.factors) <= self.count for e in self._expansions))
        self.monomials = Monomials(effects, sum(len(e.factors) for e in self._expansions))

    def tensors(self) -> list[Value]:
        """Return each of the tensors as an `Affine` in the monomials, or an array if constant."""
        monomials, results = self.monomials, []
        units = iter(np.eye(len(monomials.powers[0])))
        for factors, coefficients, constant in self._expansions:
            numbers = np.array([monomials.number(next(units)) for _ in factors], int)
            matrix = sparse.csr_array(coefficients)
            arrays = matrix.data, (numbers * monomials.block + monomials.effects)[matrix.indices]
            matrix = sparse.csr_array((*arrays, matrix.indptr), (constant.size, monomials.width))
            results.append(Affine(matrix, constant) if len(factors) else constant)
        return results

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the log density and the monomials, at (hyperparameter, point) values."""
        if not self.count:
            return np.zeros(points.shape[1]), np.ones((1, points.shape[1]))
        size = _VALUES_A_BLOCK // max([1, *(e.constant.size for e in self._expansions)])
        parts = [self._at(points[:, block]) for block in row_blocks(points.shape[1], size)]
        density, factors = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        with np.errstate(all="ignore"):
            scales = (factors ** np.array(self.monomials.powers)[..., None]).prod(axis=1)
        possible = np.isfinite(density) & (abs(scales) < 1e100).all(axis=0)
        return np.where(possible, density, -np.inf), np.where(possible, scales, 1)

    def constrained(self, points: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the log Jacobian, and the variables over (point, ...)."""
        jacobian, *values = self._constrain(*self._split(points))
        return jacobian, dict(zip(self.names, values, strict=True))

    def _split(self, points: Floats) -> list[Floats]:
        parts = zip(np.split(points, self._splits), self._shapes, strict=False)
        return [part.T.reshape(points.shape[1], *shape) for part, shape in parts]

    def _at(self, points: Floats) -> tuple[Floats, Floats]:
        density, *tensors = self._evaluate(*self._split(points))
        factors = [np.zeros((0, len(density)))]
        for tensor, (which, coefficients, constant) in zip(tensors, self._expansions, strict=True):
            elements = tensor.reshape(-1, constant.size).T
            own = elements[which].reshape(len(which), len(density))
            factors.append(own)
            # The expansion was fitted at a few points, so check that it holds at these too.
            with np.errstate(all="ignore"):
                error = abs(coefficients @ own + constant.reshape(-1, 1) - elements)
                size = abs(coefficients) @ abs(own) + abs(elements)
                require(not (error > 1e-6 * size + 1e-100).any())
        return density, np.concatenate(factors)


def _unconstrained_shapes(
    model: pm.Model, shapes: Mapping[Variable, tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """Only a transform of a whole vector or matrix can change the shape."""
    result = []
    for variable, shape in shapes.items():
        require(variable.dtype == "float64", f"{variable} is not in double precision")
        require(
            np.prod(shape) <= MAX_HYPERPARAMETERS * 3,
            f"{variable} is neither an effect nor small enough for a hyperparameter",
        )
        transform = model.rvs_to_transforms[variable]
        if transform is not None and variable.owner.op.ndim_supp:
            with np.errstate(all="ignore"):
                dummy = pt.as_tensor(np.ones(shape))
                shape = run_graph([transform.forward(dummy, *variable.owner.inputs)])[0].shape
        result.append(shape)
    return result


def _constrained(
    model: pm.Model, variables: Sequence[Variable], shapes: Sequence[tuple[int, ...]]
) -> tuple[list[Variable], dict[Variable, Variable], Variable]:
    """Return inputs with a first axis of points, the variables from them, and the log Jacobian."""
    inputs, values, jacobian = [], {}, 0.0
    for variable, shape in zip(variables, shapes, strict=True):
        batch = pt.tensor(shape=(None, *shape))
        inputs.append(batch)
        values[variable] = batch
        transform = model.rvs_to_transforms[variable]
        if is_a(transform, "CholeskyCovPacked"):
            require(len(shape) == 1)
            values[variable], term = packed_cholesky(batch, shape[0])
            jacobian += term
        elif transform is not None:
            one, parameters = pt.tensor(shape=shape), variable.owner.inputs
            outputs = transform.backward(one, *parameters), transform.log_jac_det(one, *parameters)
            values[variable], term = vectorize_graph(
                [outputs[0], outputs[1].sum()], values | {one: batch}
            )
            jacobian += term
    return inputs, values, jacobian


def packed_cholesky(points: TensorVariable, size: int) -> tuple[TensorVariable, TensorVariable]:
    """Return a covariance's packed Cholesky factor and the log Jacobian, from (point, entry).

    The entries are the logarithms of the scales, on the diagonal, and the inverse tanh of the
    partial correlations. PyMC's own are the factor's, whose posterior lies on curved shells.
    """
    rows, columns = np.tril_indices(int((2 * size) ** 0.5))
    diagonal, same_row = rows == columns, rows[:, None] == rows
    log_sech = (np.log(2) - abs(points) - pt.log1p(pt.exp(-2 * abs(points)))) * ~diagonal
    # What the entries before it leave of the row's length.
    log_length = (points * diagonal) @ same_row + log_sech @ np.triu(same_row, 1)
    factor = pt.exp(log_length) * pt.where(diagonal, 1, pt.tanh(points))
    return factor, log_length.sum(axis=1)


def _unchecked(density: Variable) -> Variable:
    """Make a failed check give -inf, as it does in PyMC's samplers, and not stop a whole batch."""
    checks = [node for node in toposort([density]) if is_a(node.op, "CheckParameterValue")]
    changes = {
        node.out: pt.switch(pt.all(node.inputs[1:]), node.inputs[0], -np.inf).astype(node.out.dtype)
        for node in checks
    }
    return graph_replace(density, changes) if changes else density


def _expanded(samples: Floats) -> _Expansion:
    """Find the fewest elements that give the rest linearly, by a pivoted QR of sampled values."""
    elements = samples.reshape(len(samples), -1)
    require(np.isfinite(elements).all())
    changes = (elements[1:] - elements[0]).astype(float)
    norms = np.linalg.norm(changes, axis=0)
    (varying,) = np.nonzero(norms > 1e-13 * abs(elements[0]))
    if not len(varying):
        return _Expansion(varying, np.zeros((elements.shape[1], 0)), samples[0])
    triangle, order = linalg.qr(changes[:, varying] / norms[varying], mode="r", pivoting=True)
    rank = np.count_nonzero(abs(triangle.diagonal()) > _ROUNDING)
    shares = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank]).T
    varying, coefficients = varying[order], np.zeros((elements.shape[1], rank))
    factors = varying[:rank]
    shares[abs(shares) < _ROUNDING] = 0
    coefficients[varying] = shares * norms[varying, None] / norms[factors]
    constant = elements[0] - coefficients @ elements[0, factors]
    constant[abs(constant) < _ROUNDING * abs(elements[0])] = 0
    return _Expansion(factors, coefficients, constant.reshape(samples.shape[1:]))
