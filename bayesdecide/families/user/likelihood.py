"""The distribution of a numeric outcome, as the model's own graph defines it.

The outcome is rebuilt for one row with an input for each scalar parameter. Its density, mean and
draws are then PyMC's own graphs, run by NumPy for whole arrays of cases and draws.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Apply, Variable, graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors

from ...core.aliases import Floats
from ...predictive import Distribution
from .axes import is_random
from .graph import UserGraph, is_component, size_of
from .operations import Array, RandomStream, broadcast_like, class_names
from .program import BatchedFunction, generators

_COUNTS = {"PoissonRV", "NegBinomialRV", "GeometricRV", "HyperGeometricRV", "DiscreteWeibullRV"}
_TRIALS = {"BinomialRV", "BetaBinomialRV"}


class OutcomeDistribution(Distribution):
    """The outcome's distribution. `example` holds each parameter of the graph for one row."""

    def __init__(
        self, graph: UserGraph, outcome: Variable, example: Mapping[Variable, Array]
    ) -> None:
        self._name = graph.outcome.name
        self._elements: list[tuple[int, tuple[int, ...]]] = []
        self._inputs: list[Variable] = []
        stand_ins = {v: self._stand_in(graph, v, x[..., 0, 0]) for v, x in example.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # any were given when the model was built
            variable = _for_one_row(graph.model, outcome, stand_ins, (1,))
            self._value = pt.tensor(dtype=variable.dtype, shape=(1,))
            density = pm.logp(variable, self._value)
            bounds = _support(variable)
            self._graphs = {
                "draw": [variable],
                "density": [_rewritten(density, "stabilize")],
                "centre": [
                    _without_shape_rvs(pt.clip(_centre(variable), bounds.lower, bounds.upper))
                ],
                "support": [pt.as_tensor(bounds.lower), pt.as_tensor(bounds.upper)],
            }
            with suppress(NotImplementedError, pm.exceptions.UndefinedMomentException):
                self._graphs["mean"] = [_without_shape_rvs(mean(variable))]
        self._require_closed(graph)
        self.discrete = is_discrete(variable)
        self.atoms = (False, False) if self.discrete else bounds.atoms
        self._functions: dict[tuple[str, int], tuple[BatchedFunction, int]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_programs": {}}

    def scalars(self, parameters: Sequence[Array]) -> list[Floats]:
        """Split the graph's parameters into arrays over (case, draw)."""
        return [np.ascontiguousarray(parameters[at][place], float) for at, place in self._elements]

    def log_density(self, y: Floats, *parameters: Floats) -> Floats:
        (logs,) = self._run("density", parameters, y)
        logs = broadcast_like(logs, y, *parameters)
        if self.discrete and (y != np.floor(y)).any():
            return np.where(y != np.floor(y), -np.inf, logs)
        is_own_array = logs.flags.c_contiguous and logs.flags.writeable and logs.size > 1
        return logs if is_own_array else logs.copy()

    def draw(self, rng: np.random.Generator, size: int, *parameters: Floats) -> Array:
        try:
            function, count = self._function("draw", 1)
            values = [np.asarray(x).reshape(-1) for x in parameters]
            (drawn,) = function(*values, *[RandomStream(rng, (size,))] * count)
        except NotImplementedError as error:
            raise ValueError(
                f"The outcome {self._name!r} cannot be drawn from. Give a CustomDist dist= or "
                "random=."
            ) from error
        return np.broadcast_to(drawn[0], size)

    def mean(self, *parameters: Floats) -> Floats | None:
        return self._full("mean", parameters) if "mean" in self._graphs else None

    def centre(self, *parameters: Floats) -> Floats:
        return self._full("centre", parameters)

    def support(self, *parameters: Floats) -> tuple[Floats | float, Floats | float]:
        lower, upper = (x.astype(float) for x in self._run("support", parameters))
        return (
            lower.item() if lower.size == 1 else lower,
            upper.item() if upper.size == 1 else upper,
        )

    def log_tail(self, upper: bool, y: Floats, *parameters: Floats) -> Floats:
        """Return the log probability of `y` or more if `upper`, and else of `y` or less."""
        name = "above" if upper else "below"
        if name not in self._graphs:
            tail = (pm.logccdf if upper else pm.logcdf)(self._graphs["draw"][0], self._value)
            self._graphs[name] = [_rewritten(tail, "stabilize")]
        if upper and self.discrete:  # logccdf leaves out the value itself
            y = y - 1
        return self._run(name, parameters, y)[0]

    def _stand_in(self, graph: UserGraph, parameter: Variable, example: Array) -> Variable:
        """Return a parameter made of new inputs, or of constants if nothing changes it."""
        varying = {*graph.rows, *graph.model.free_RVs}
        if varying.isdisjoint(ancestors([parameter])):
            return pt.constant(example, dtype=parameter.dtype)
        # Weights sum to 1, so that the first follows from the others.
        weights = parameter in _mixture_weights(graph.outcome) and example.size == example.shape[-1]
        places = list(np.ndindex(example.shape))
        if weights:
            places = places[1:]
        self._elements += [(graph.parameters.index(parameter), place) for place in places]
        elements = [pt.scalar(dtype=parameter.dtype) for _ in places]
        self._inputs += elements
        if weights:
            elements = [pt.maximum(1 - sum(elements), 0), *elements]
        joined = pt.stack(elements) if len(elements) > 1 else elements[0]
        if example.size == len(elements) == (example.shape or [1])[-1]:
            return pt.atleast_Nd(joined, n=example.ndim) if example.ndim else joined
        return joined.reshape(example.shape)

    def _require_closed(self, graph: UserGraph) -> None:
        own = {variable.name for variable in (*graph.model.basic_RVs, *graph.model.data_vars)}
        used = ancestors(self._graphs["density"])
        if any(v.name in own and (is_random(v) or v in graph.model.data_vars) for v in used):
            raise ValueError(
                f"The density of {self._name!r} uses variables of the model that are not among "
                "its parameters. Pass each to the CustomDist as an argument."
            )

    def _function(self, name: str, batch: int) -> tuple[BatchedFunction, int]:
        """Return a program and its number of generators. Threads that race build equal ones."""
        if (name, batch) not in self._functions:
            outputs = self._graphs[name]
            more = [self._value] if name in ("density", "above", "below") else generators(outputs)
            function = BatchedFunction(outputs, [*self._inputs, *more], batch=batch)
            self._functions[name, batch] = function, len(more)
        return self._functions[name, batch]

    def _run(self, name: str, parameters: Sequence[Floats], *y: Floats) -> list[Array]:
        arrays = [np.asarray(x) for x in (*parameters, *y)]
        ndim = max((x.ndim for x in arrays), default=0)
        batch = max(ndim, 1)
        arrays = [
            x[(None,) * (batch - x.ndim + (at == len(parameters)))] for at, x in enumerate(arrays)
        ]
        results = self._function(name, batch)[0](*arrays)
        return [x.reshape(x.shape[x.ndim - ndim :]) for x in results]

    def _full(self, name: str, parameters: Sequence[Floats]) -> Floats:
        (values,) = self._run(name, parameters)
        return broadcast_like(values.astype(float, copy=False), *parameters)


def _for_one_row(
    model: pm.Model,
    variable: Variable,
    stand_ins: Mapping[Variable, Variable],
    size: tuple[int, ...],
) -> Variable:
    """Rebuild a distribution with another size and other parameters."""
    node, own_size = variable.owner, size
    if _is_mixture(variable) and len(node.inputs) == 3:  # the components lie along a last axis
        own_size = (*size, stand_ins[node.inputs[1]].type.shape[-1])

    def replaced(old: Variable) -> Variable:
        if is_component(model, old):
            return _for_one_row(model, old, stand_ins, own_size)
        return pt.constant(np.array(size)) if old is size_of(node) else stand_ins.get(old, old)

    if "CustomSymbolicDistRV" in class_names(node.op):
        # PyMC resizes this one with the parameters that it was first given, and insists on types.
        own = {old: _typed_as(stand_ins[old], old) for old in node.inputs if old in stand_ins}
        return graph_replace(change_dist_size(variable, size), own, strict=False)
    # PyMC rebuilds from a node's inputs, so this one need not agree with the types of its op.
    draft = Apply(node.op, [*map(replaced, node.inputs)], [old.type() for old in node.outputs])
    rebuilt = change_dist_size(draft.outputs[variable.index], size)
    used = set(ancestors([rebuilt]))  # resizing a component that is such a CustomDist undid it
    left = {old: _typed_as(new, old) for old, new in stand_ins.items() if old in used}
    return graph_replace(rebuilt, left, strict=False) if left else rebuilt


def _typed_as(new: Variable, old: Variable) -> Variable:
    view = pt.as_tensor(new).copy()
    return Apply(view.owner.op, [new], [old.type()]).outputs[0]


def _rewritten(variable: Variable, *rewrites: str) -> Variable:
    return rewrite_graph(variable, ("ShapeOpt", "canonicalize", *rewrites), clone=True)


def _without_shape_rvs(variable: Variable) -> Variable:
    """Remove the random variables that are there only for their shapes."""
    return _rewritten(variable) if any(map(is_random, ancestors([variable]))) else variable


def _is_mixture(variable: Variable) -> bool:
    return is_random(variable) and "_BaseMixtureRV" in class_names(variable.owner.op)


def _mixture_weights(outcome: Variable) -> list[Variable]:
    return [v.owner.inputs[1] for v in ancestors([outcome]) if _is_mixture(v)]


def _is_censored(variable: Variable) -> bool:
    return "CensoredRV" in class_names(variable.owner.op)


def is_discrete(variable: Variable) -> bool:
    """Return whether a distribution is on the integers."""
    if _is_censored(variable):  # a limit that is a float makes floats of the counts
        return is_discrete(variable.owner.inputs[0])
    return not variable.dtype.startswith("float")


def _centre(variable: Variable) -> Variable:
    """PyMC's point for a censored variable goes by its limits alone, which may be far away."""
    if _is_censored(variable):
        base, lower, upper = variable.owner.inputs
        return pt.clip(_centre(base), lower, upper)
    return support_point(variable)


@dataclass(frozen=True)
class _SupportBounds:
    """The limits of a distribution, as numbers or as variables, and whether each has mass."""

    lower: Variable | float = -np.inf
    upper: Variable | float = np.inf
    atoms: tuple[bool, bool] = (False, False)


def _support(variable: Variable) -> _SupportBounds:
    node, names = variable.owner, class_names(variable.owner.op)
    if _is_censored(variable):
        base, (lower, upper) = _support(node.inputs[0]), map(_constant_if_fixed, node.inputs[1:])
        low, high = (not (isinstance(x, float) and np.isinf(x)) for x in (lower, upper))
        atoms = (low or base.atoms[0], high or base.atoms[1])
        return _SupportBounds(lower if low else base.lower, upper if high else base.upper, atoms)
    if "TruncatedRV" in names:
        base = _support(node.op.base_rv_op.make_node(*node.inputs[:-2]).default_output())
        return _SupportBounds(
            pt.maximum(base.lower, node.inputs[-2]), pt.minimum(base.upper, node.inputs[-1])
        )
    if _is_mixture(variable):
        return _of_mixture([_support(component) for component in node.inputs[2:]], variable.ndim)
    if "DiracDeltaRV" in names:
        return _SupportBounds(
            _constant_if_fixed(node.inputs[-1]), _constant_if_fixed(node.inputs[-1]), (True, True)
        )
    if names & _TRIALS:
        return _SupportBounds(0.0, node.op.dist_params(node)[0])
    if names & _COUNTS:
        return _SupportBounds(0.0)
    if "BernoulliRV" in names:
        return _SupportBounds(0.0, 1.0)
    return _of_transform(variable)


def narrows_support(model: pm.Model, variable: Variable) -> bool:
    """Return whether a free variable has a transform, such as an order, beyond its default."""
    transform = model.rvs_to_transforms[variable]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        default = _default_transform(variable.owner.op, variable)
    return transform is not None and type(transform) is not type(default)


def _of_transform(variable: Variable) -> _SupportBounds:
    """The sampler's default transform maps the whole line onto the support."""
    transform = _default_transform(variable.owner.op, variable)
    names = class_names(transform)
    if "IntervalTransform" in names:
        lower, upper = transform.args_fn(*variable.owner.inputs)
        return _SupportBounds(
            -np.inf if lower is None else lower, np.inf if upper is None else upper
        )
    known = {
        "LogTransform": _SupportBounds(0.0),
        "LogOddsTransform": _SupportBounds(0.0, 1.0),
        "CircularTransform": _SupportBounds(-np.pi, np.pi),
    }
    return next((bounds for name, bounds in known.items() if name in names), _SupportBounds())


def _of_mixture(parts: list[_SupportBounds], ndim: int) -> _SupportBounds:
    """Return the outermost limits of some components."""
    bounds, atoms = [], []
    for side, (extreme, pairwise) in enumerate([(pt.min, pt.minimum), (pt.max, pt.maximum)]):
        limits = [_constant_if_fixed((part.lower, part.upper)[side]) for part in parts]
        if all(isinstance(limit, float) for limit in limits):
            end = (min, max)[side](limits)
            atom = any(p.atoms[side] and x == end for p, x in zip(parts, limits, strict=True))
        else:
            end, *others = (extreme(x, -1) if np.ndim(x) > ndim else x for x in limits)
            for other in others:
                end = pairwise(end, other)
            atom = all(part.atoms[side] for part in parts)
        bounds.append(end)
        atoms.append(atom)
    return _SupportBounds(bounds[0], bounds[1], (atoms[0], atoms[1]))


def _constant_if_fixed(limit: Variable | float) -> Variable | float:
    """Return a limit as a float, if it is always the same."""
    if isinstance(limit, float):
        return limit
    limit = pt.as_tensor(limit)
    if all(v.owner or hasattr(v, "data") for v in ancestors([limit])):
        values = BatchedFunction([limit], [], batch=1)()[0]
        if values.min() == values.max():
            return float(values.min())
    return limit
