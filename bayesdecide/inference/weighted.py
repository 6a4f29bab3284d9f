"""Finding the distribution and the weights in a term such as ``weights * pm.logp(dist, y)``.

PyMC keeps no trace of `dist` there. So its log density is written afresh for each distribution that
the fast sampler knows, and the paths from that to its inputs are followed in the user's graph.
"""

from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Op, Variable
from pytensor.graph.traversal import ancestors

from .affine import holds_generator, operation
from .nodes import NotLinear, is_a, require

type _Path = tuple[tuple[type, int], ...]  # each operation's class, and the input to take

_PRODUCTS = ("Mul", "TrueDiv", "Dot", "DimShuffle")


class Weighted(NamedTuple):
    """The operation of a random variable, its parameters, the observed value and its weights."""

    op: Op
    parameters: list[Variable]
    value: Variable
    weights: Variable


def weighted_distribution(term: Variable) -> Weighted | None:
    """Read a term of a log density. The result is a guess, until `density` has checked it."""
    with suppress(NotLinear):
        inner, weights = _unweighted(term)
        for op, check, paths in _templates():
            if operation(inner) == check:
                *parameters, value = (_follow(inner, path) for path in paths)
                return Weighted(op, parameters, value, weights)
    return None


def _unweighted(term: Variable) -> tuple[Variable, Variable]:
    """Split a term into the part that depends on parameters, and the product of its weights."""
    weights = pt.as_tensor(1.0).astype(float)
    while is_a(operation(term), "Sum", "ViewOp", "Identity", *_PRODUCTS):
        op = operation(term)
        varying = [x for x in term.owner.inputs if any(map(holds_generator, ancestors([x])))]
        require(len(varying) == 1)
        for factor in (x.squeeze() for x in term.owner.inputs if x not in varying):
            weights = weights / factor if is_a(op, "TrueDiv") else weights * factor
        term = varying[0]
    return term, weights


@cache
def _templates() -> list[tuple[Op, Op, list[_Path]]]:
    """Return each known distribution's op, its density's last op, and the paths to its inputs."""
    real, other, whole = pt.vector(), pt.vector(), pt.lvector()
    templates = []
    for dist in (
        pm.Bernoulli.dist(real),
        pm.Binomial.dist(whole, real),
        pm.Categorical.dist(pt.matrix()),
        pm.Poisson.dist(real),
        pm.NegativeBinomial.dist(n=real, p=other),
        pm.Normal.dist(real, other),
    ):
        value = dist.type()
        density = pm.logp(dist, value)
        inputs = [*dist.owner.op.dist_params(dist.owner), value]
        templates.append((dist.owner.op, operation(density), [_path(density, x) for x in inputs]))
    return templates


def _path(output: Variable, target: Variable) -> _Path:
    """Find the shortest path from `output` back to `target`."""
    queue: deque[tuple[Variable, _Path]] = deque([(output, ())])
    while True:
        variable, path = queue.popleft()
        variable = _unwrapped(variable)
        if variable is _unwrapped(target):
            return path
        inputs = variable.owner.inputs if variable.owner else []
        queue.extend((x, (*path, (type(operation(variable)), at))) for at, x in enumerate(inputs))


def _follow(variable: Variable, path: _Path) -> Variable:
    for kind, at in path:
        variable = _unwrapped(variable)
        require(type(operation(variable)) is kind)
        variable = variable.owner.inputs[at]
    return variable


def _unwrapped(variable: Variable) -> Variable:
    """Skip the broadcasts and casts, which differ with the inputs' types."""
    op = operation(variable)
    if is_a(op, "Cast") or getattr(op, "is_left_expand_dims", False):
        return _unwrapped(variable.owner.inputs[0])
    return variable
