"""Drawing from a truncated distribution that has no quantile function.

PyMC redraws in a loop that cannot take a batch, and that gives up where little mass is left.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply

from ...core.aliases import Floats
from .operations import Array, RandomStream
from .program import BatchedFunction, is_generator

_ROUNDS = 8
_HALVINGS = 60


class TruncatedDraws:
    """The operation of a truncated variable: some rounds of rejection, then bisection."""

    def __init__(self, node: Apply) -> None:
        op = node.op.base_rv_op
        original = op.make_node(*node.inputs[:-2])
        own = op.dist_params(original)
        self._places = [original.inputs.index(parameter) for parameter in own]
        self._size = original.inputs.index(op.size_param(original))
        self._outputs, self._discrete = len(node.outputs), node.outputs[0].dtype.startswith("int")
        parameters, value = [pt.scalar(dtype=v.dtype) for v in own], pt.scalar()
        if hasattr(op, "rv_op"):
            base = op.rv_op(*parameters)
        else:
            base = op.make_node(original.inputs[0].type(), None, *parameters).default_output()
        rngs = [v for v in base.owner.inputs if is_generator(v)]
        self._generators = len(rngs)
        self._draw = BatchedFunction([base], parameters + rngs, batch=2)
        tails = [pm.logcdf(base, value), pm.logccdf(base, value)]
        self._tails = BatchedFunction(tails, [*parameters, value], batch=1)

    def __call__(self, *values: Any) -> list[Array | RandomStream]:
        stream = next(x for x in values if isinstance(x, RandomStream))
        shape = (*values[self._size].ravel(), *stream.batch)
        given = [*(values[at] for at in self._places), *values[-2:]]
        *parameters, lower, upper = (np.broadcast_to(x, shape).ravel() for x in given)
        drawn, pending = np.empty(len(lower)), np.arange(len(lower))
        for _ in range(_ROUNDS):
            tries = RandomStream(stream.rng, (len(pending), len(drawn) // len(pending)))
            (x,) = self._draw(*(p[pending, None] for p in parameters), *[tries] * self._generators)
            inside = (x >= lower[pending, None]) & (x <= upper[pending, None])
            drawn[pending] = x[np.arange(len(x)), inside.argmax(axis=1)]
            pending = pending[~inside.any(axis=1)]
            if not len(pending):
                break
        else:
            uniforms, own = stream.rng.random(len(pending)), [p[pending] for p in parameters]
            drawn[pending] = self._quantiles(
                uniforms, own, lower[pending] * 1.0, upper[pending] * 1.0
            )
        return [drawn.reshape(shape), *[stream] * (self._outputs - 1)]

    def _quantiles(
        self, uniforms: Floats, parameters: Sequence[Array], lower: Floats, upper: Floats
    ) -> Floats:
        """Solve on the scale of log odds, which keeps both tails exact."""

        def tails(x: Floats) -> Floats:
            x = np.floor(x) if self._discrete else x
            ends = np.where([x < 0, x > 0], -np.inf, 0)
            return np.where(np.isinf(x), ends, np.broadcast_arrays(*self._tails(*parameters, x)))

        if self._discrete:
            lower = lower - 1
        mixed = np.logaddexp(np.log1p(-uniforms) + tails(lower), np.log(uniforms) + tails(upper))

        def reached(x: Floats) -> Array:
            return np.subtract(*tails(x)) >= mixed[0] - mixed[1]

        # Widen a bracket until it holds the quantile, and then bisect it.
        start, width = np.where(np.isinf(lower), upper, lower), np.ones(len(lower))
        for _ in range(_HALVINGS):
            low, high = np.maximum(lower, start - width), np.minimum(upper, start + width)
            narrow = (reached(low) & (low > lower)) | (~reached(high) & (high < upper))
            if not narrow.any():
                break
            width[narrow] *= 4
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            past = reached(middle)
            low, high = np.where(past, low, middle), np.where(past, middle, high)
            if self._discrete and (high - low).max() < 1:
                break
        return np.floor(high) if self._discrete else high
