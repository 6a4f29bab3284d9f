"""Logarithms of probabilities that stay exact where the probabilities round to 0 or 1.

A probability's graph is rewritten as a pair, log p and log(1 - p), down to its link function.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Op, Variable

from .operations import class_names, scalar_kind

_MOVES = {"ViewOp", "DimShuffle", "Subtensor", "AdvancedSubtensor"}


def log_pair(probability: Variable, blockers: list[Variable]) -> tuple[Variable, Variable]:
    """Return the logarithms of a probability and of its complement."""

    @cache
    def pair(p: Variable) -> tuple[Variable, Variable]:
        if p.owner is None or p in blockers:
            return _plain(p)
        op, (first, *others) = p.owner.op, p.owner.inputs or [None]
        kind, names = scalar_kind(p), class_names(op)
        if names & _MOVES:
            return _each(op, [(x, *others) for x in pair(first)])
        if "Join" in names:
            return _each(op, list(zip(*map(pair, p.owner.inputs), strict=True)))
        if kind == "Second":
            return _each(op, [(first, x) for x in pair(others[0])])
        if kind == "Sigmoid":
            return -pt.softplus(-first), -pt.softplus(first)
        if kind == "Sub" and _is_constant(first, 1):
            return pair(others[0])[::-1]
        if kind == "Sub" and first.owner and first.owner.inputs[0] in _parents(others[0]):
            return _with_complement(_log_difference(pair(first), pair(others[0])))
        if kind == "Mul" and _is_constant(first, 0.5) and [*map(scalar_kind, others)] == ["Erfc"]:
            z, normal = others[0].owner.inputs[0] * np.sqrt(2), pm.Normal.dist()
            return pm.logcdf(normal, -z), pm.logcdf(normal, z)
        if kind == "Exp":
            return _with_complement(first)
        if "Softmax" in names:
            return _with_complement(pt.special.log_softmax(first, axis=op.axis))
        return _plain(p)

    return pair(probability)


def _plain(p: Variable) -> tuple[Variable, Variable]:
    return pt.log(p.astype("float64")), pt.log1p(-p.astype("float64"))


def _each(op: Op, inputs: list[tuple[Variable, ...]]) -> tuple[Variable, Variable]:
    return op(*inputs[0]), op(*inputs[1])


def _with_complement(log: Variable) -> tuple[Variable, Variable]:
    return log, pt.log1mexp(log)


def _parents(variable: Variable) -> list[Variable]:
    """Ordered states take the differences between two slices of their cumulative probabilities."""
    sliced = variable.owner and "Subtensor" in class_names(variable.owner.op)
    return variable.owner.inputs[:1] if sliced else []


def _log_difference(high: tuple[Variable, Variable], low: tuple[Variable, Variable]) -> Variable:
    """Return log(high - low), from the complements if the two are above one half."""
    larger = pt.where(low[0] < low[1], high[0], low[1])
    smaller = pt.where(low[0] < low[1], low[0], high[1])
    return pt.where(pt.isinf(larger), larger, larger + pt.log1mexp(smaller - larger))


def _is_constant(variable: Variable, value: float) -> bool:
    while variable.owner and "DimShuffle" in class_names(variable.owner.op):
        variable = variable.owner.inputs[0]
    return (
        "Constant" in class_names(variable) and variable.data.size == 1 and variable.data == value
    )
