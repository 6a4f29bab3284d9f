"""Batches of small matrices give what PyTensor gives for each alone."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from bayesdecide.inference.nodes import perform


def assert_as_each_alone(output, *arrays):
    node = output.owner
    whole = [np.broadcast_to(x, (40, *x.shape[1:])) for x in arrays]
    core = node.op.core_op.make_node(*(pt.as_tensor(x[0]) for x in arrays))
    expected = [perform(core, [x.copy() for x in each])[0] for each in zip(*whole, strict=True)]
    assert_allclose(perform(node, list(arrays))[0], expected, rtol=1e-8)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_cholesky(size):
    noise = np.random.default_rng(0).normal(size=(40, size, size))
    matrices = noise + 3 * np.eye(size)  # not symmetric, and not all positive definite
    matrices[0] = 0
    assert_as_each_alone(pt.linalg.cholesky(pt.tensor3()), matrices)


@pytest.mark.parametrize("shape", [(40, 3), (1, 3), (40, 3, 2), (1, 3, 3)])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
def test_solve_triangular(shape, lower, unit):
    rng = np.random.default_rng(0)
    matrices, right = rng.normal(size=(40, 3, 3)), rng.normal(size=shape)
    matrices[0, 1, 1] = 0
    options = {"lower": lower, "unit_diagonal": unit, "b_ndim": right.ndim - 1}
    output = pt.linalg.solve_triangular(pt.tensor3(), pt.as_tensor(right), **options)
    assert_as_each_alone(output, matrices, right)
