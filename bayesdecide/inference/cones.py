"""Linear inequality constraints as the support of a PyMC variable."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from scipy import sparse

from ..core.aliases import Floats


class Cone(Transform):
    """Confines a matrix variable x to ``rows @ x.ravel() > 0``, as ``ordered`` does a vector.

    The rows must be independent. NUTS samples the logarithms of those products, and split HMC
    reflects off the walls where they are 0.
    """

    name = "cone"
    ndim_supp = 2

    def __init__(self, rows: sparse.csr_array) -> None:
        self.rows, self._dense = rows, rows.toarray()
        self._inverse = np.linalg.solve((rows @ rows.T).toarray(), self._dense)

    def inside(self, depth: float) -> Floats:
        """Return the raveled x of least norm whose products with the rows are all `depth`."""
        return depth * self._inverse.sum(axis=0)

    def forward(self, value: pt.TensorVariable, *inputs: pt.TensorVariable) -> pt.TensorVariable:
        return self._changed(value, pt.log)

    def backward(self, value: pt.TensorVariable, *inputs: pt.TensorVariable) -> pt.TensorVariable:
        return self._changed(value, pt.exp)

    def log_jac_det(
        self, value: pt.TensorVariable, *inputs: pt.TensorVariable
    ) -> pt.TensorVariable:
        return pt.dot(self._dense, value.ravel()).sum()

    def _changed(
        self, value: pt.TensorVariable, function: Callable[[pt.TensorVariable], pt.TensorVariable]
    ) -> pt.TensorVariable:
        products = pt.dot(self._dense, value.ravel())
        return value + pt.dot(function(products) - products, self._inverse).reshape(value.shape)
