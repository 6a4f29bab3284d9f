"""The loops over a sparse design behind the softmax likelihood."""

from typing import Any

import numpy as np

from ..core.aliases import Floats
from ..kernels.compiling import kernel
from ..kernels.lanes import (
    WIDTH,
    add_to,
    exp_of_negative,
    filled,
    load,
    maximum,
    multiply_into,
    store,
)


@kernel
def add_curvature(
    starts: Any, columns: Any, values: Any, chances: Floats, first: int, stop: int, half: Floats
) -> None:
    """Add to a matrix that, with its transpose, makes the negative Hessian."""
    logits = chances.shape[1]
    for case in range(first, stop):
        for one in range(logits):
            row = case * logits + one
            for other in range(one + 1):
                weight = chances[case, one] * ((one == other) - chances[case, other])
                begin, end = starts[row - one + other], starts[row - one + other + 1]
                for at in range(starts[row], starts[row + 1]):
                    target, scale = half[columns[at]], weight * values[at]
                    if one == other:
                        end = np.uint32(at)
                        target[columns[at]] += scale * values[at] / 2
                    for partner in range(begin, end):
                        target[columns[partner]] += scale * values[partner]


@kernel
def lane_gradients(
    starts: Any,
    columns: Any,
    values: Any,
    centre_logits: Any,
    outcome: Any,
    steps: Any,
    edges: Any,
    sums: Floats,
    gradients: Any,
    first_block: int,
    stop_block: int,
) -> None:
    """Write the log likelihood and its gradient for each block and lane.

    Terms are single precision and their sum is double. Cases go 32 at a time through three
    loops, so that the CPU overlaps them, and share one logarithm.
    """
    logits = centre_logits.shape[1]
    flat_logits = centre_logits.ravel()
    work = np.empty((32 * logits, WIDTH), np.float32)
    product = np.empty((1, WIDTH))
    for block in range(first_block, stop_block):
        gradient = gradients[block]
        gradient[:] = 0
        sums[block] = 0
        product[:] = 1
        for first in range(edges[block], edges[block + 1], 32):
            stop = min(first + 32, edges[block + 1])
            base = first * logits
            for row in range(base, stop * logits):
                logit = filled(0)
                for at in range(starts[row], starts[row + 1]):
                    logit = logit + load(steps, columns[at]) * values[at]
                store(work, row - base, logit + flat_logits[row])
            for case in range(first, stop):
                _softmax_residuals(
                    work, (case - first) * logits, logits, outcome[case], sums, block, product
                )
            for row in range(base, stop * logits):
                residual = load(work, row - base)
                for at in range(starts[row], starts[row + 1]):
                    column = columns[at]
                    store(gradient, column, load(gradient, column) + residual * values[at])
            for lane in range(WIDTH):
                if product[0, lane] > 1e200 or stop == edges[block + 1]:
                    sums[block, lane] -= np.log(product[0, lane])
                    product[0, lane] = 1


@kernel(inline="always")
def _softmax_residuals(
    work: Any, first: int, logits: int, outcome: int, sums: Floats, block: int, product: Floats
) -> None:
    """Turn a case's logits into residuals, and count its log likelihood in `sums` and `product`."""
    top = filled(0)
    for row in range(first, first + logits):
        top = maximum(load(work, row), top)
    chosen = load(work, first + max(outcome - 1, 0)) * (outcome > 0)
    add_to(sums, block, chosen - top)
    total = exp_of_negative(0.0 - top)
    for row in range(first, first + logits):
        weight = exp_of_negative(load(work, row) - top)
        store(work, row, weight)
        total = total + weight
    multiply_into(product, 0, total)
    for row in range(first, first + logits):
        store(work, row, (row - first + 1 == outcome) - load(work, row) / total)
