"""The loop over a sparse design that SciPy's general product is too slow for."""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel


@kernel
def add_half_gram(
    starts: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    values: Floats,
    weights: Floats,
    half: Floats,
) -> None:
    """Add to a matrix that, with its transpose, makes ``X' W X``. `weights` are W's blocks."""
    cases, rows_a_case, _ = weights.shape
    for case in range(cases):
        for one in range(rows_a_case):
            row = case * rows_a_case + one
            for other in range(one + 1):
                begin, end = starts[row - one + other], starts[row - one + other + 1]
                for at in range(starts[row], starts[row + 1]):
                    target, scale = half[columns[at]], weights[case, one, other] * values[at]
                    if one == other:
                        end = np.uint32(at)
                        target[columns[at]] += scale * values[at] / 2
                    for partner in range(begin, end):
                        target[columns[partner]] += scale * values[partner]
