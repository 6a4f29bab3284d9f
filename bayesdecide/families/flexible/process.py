"""A Gaussian process as a few basis functions with standard normal coefficients."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats, Indexes, Singles
from ...core.blocks import BLOCK_VALUES, row_blocks, run_blocks
from ...fit.terms import ColumnData
from .inputs import Input, positions
from .kernel import correlation
from .products import RightFactor, squares_to

_STAND_INS = 16  # the typical values averaged over, in place of one that training lacked
_ARRAYS = ("points", "projection", "background")


@dataclass(frozen=True, eq=False)
class Process:
    """The interactions' prior. A case's position is its weighted `inputs`, whose mean is 0.

    Attributes
    ----------
    points : array over (point, input)
        The inducing points. Each is a mean of several cases.
    projection : array over (point, basis function)
        From a case's correlations with the points to the basis functions.
    background : array over (point, input)
        Other such means, spread like the cases, over which effects are averaged.
    rounding : float
        What the kernel adds to each squared distance.
    least_variance : float
        The least prior variance that the basis gives a training case.
    """

    inputs: Sequence[Input]
    points: Singles
    projection: Singles
    background: Singles
    rounding: float
    least_variance: float = 0.0

    @property
    def count(self) -> int:
        return self.projection.shape[1]

    @cached_property
    def owners(self) -> Indexes:
        """The column of each input."""
        return np.array([each.column for each in self.inputs])

    def positions(self, data: ColumnData) -> Floats:
        """Return the (case, input) positions, given the data of each column."""
        return positions(self.inputs, data)

    def squares(self, cases: Floats, inputs: NDArray[np.bool_] | slice = slice(None)) -> Floats:
        """Return the (case, point) squared distances, along all the inputs or some."""
        return squares_to(np.ascontiguousarray(cases[:, inputs], float), self._by_input[inputs])

    def correlation(self, squares: Floats) -> Floats:
        """Turn squared distances into the kernel's values, in place."""
        return correlation(squares, self.rounding)

    def project(self, correlations: Floats) -> Singles:
        """Turn (case, point) correlations, or any sums of them, into basis functions."""
        return self._projection.times(correlations)

    def averaged[T: np.floating](
        self, function: Callable[[Floats], NDArray[T]], cases: Floats
    ) -> NDArray[T]:
        """Apply a function of each position. Where one has NaN, average over typical values.

        The mean of those values would not do: the process need not be typical between two levels.
        """
        unknown = np.isnan(cases)
        if not unknown.any():
            return function(cases)
        result = function(np.nan_to_num(cases))
        patterns, which = np.unique(unknown, axis=0, return_inverse=True)
        for at in np.flatnonzero(patterns.any(axis=1)):
            typical = self.background * patterns[at]
            order = np.lexsort(typical.T[np.argsort(typical.var(axis=0), kind="stable")])
            step, known = len(order) // _STAND_INS, np.nan_to_num(cases[which == at])
            stand_ins = typical[order[step // 2 :: step]]
            result[which == at] = sum(function(known + x) for x in stand_ins) / len(stand_ins)
        return result

    def basis(self, cases: Floats) -> Singles:
        """Return the basis functions at some positions."""
        basis = np.empty((len(cases), self.count), np.float32)

        def fill(rows: slice) -> None:
            values = self.averaged(lambda x: self.correlation(self.squares(x)), cases[rows])
            basis[rows] = self.project(values)

        run_blocks(fill, row_blocks(len(cases), BLOCK_VALUES // len(self.points)))
        return basis

    def residual_sd(self, basis: Singles) -> Floats:
        """Return the prior standard deviation that the basis lacks, beyond any training case's.

        The basis fades away from the data, where the process itself is as uncertain as ever.
        """
        return np.sqrt(np.maximum(self.least_variance - _variances(basis), 0))

    def covering(self, cases: Floats) -> Self:
        """Return the process with no `residual_sd` at these training positions."""
        return replace(self, least_variance=float(_variances(self.basis(cases)).min()))

    def settings(self) -> dict[str, Any]:
        """Return what `restore` needs. Decimal text would take four times the space."""
        settings = asdict(self)
        for name in _ARRAYS:
            text = base64.b64encode(settings[name].astype("<f4").tobytes()).decode()
            settings[name] = {"shape": list(settings[name].shape), "float32": text}
        return settings

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        """Rebuild from `settings`."""
        fields = dict(settings)
        fields["inputs"] = [Input(**each) for each in settings["inputs"]]
        for name in _ARRAYS:
            values = np.frombuffer(base64.b64decode(settings[name]["float32"]), "<f4")
            fields[name] = values.astype(np.float32).reshape(settings[name]["shape"])
        return cls(**fields)

    @cached_property
    def _by_input(self) -> Floats:
        return np.ascontiguousarray(self.points.T, float)

    @cached_property
    def _projection(self) -> RightFactor:
        return RightFactor(self.projection)


def _variances(basis: Singles) -> Floats:
    return np.einsum("ij,ij->i", basis, basis, dtype=float)
