"""Batched assignments, against PyTensor's own loop over the batch."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph

from bayesdecide.inference.affine import run_graph

ASSIGNMENTS = {
    "a row": lambda x, y: x[1].set(y),
    "rows from one on": lambda x, y: x[1:].inc(y),
    "a column": lambda x, y: x[:, 2].inc(y[0]),
    "elements": lambda x, y: x[[0, 1, 2], [2, 0, 1]].set(y),
    "one row twice": lambda x, y: x[[0, 0, 2]].inc(y),
    "columns": lambda x, y: x[:, [2, 0, 2]].inc(y),
}


@pytest.mark.parametrize("batched", ["x", "y", "xy"])
@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_to_each_array_of_a_batch(name, batched):
    rng = np.random.default_rng(0)
    values = {"x": rng.normal(size=(3, 3, 3)), "y": rng.normal(size=(3, 3))}
    values = {key: value if key in batched else value[0] for key, value in values.items()}
    x, y = pt.matrix(shape=(3, 3)), pt.vector(shape=(3,))
    given = {x: pt.as_tensor(values["x"]), y: pt.as_tensor(values["y"])}
    output = vectorize_graph(ASSIGNMENTS[name](x, y), given)
    np.testing.assert_allclose(run_graph([output])[0], output.eval(mode="FAST_COMPILE"))
