"""Draws of the losses and of the parameters behind them, matched draw by draw."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array
from ..core.errors import listing, plain
from ..core.labels import locate, match, name_case
from ..core.layouts import block_reader, coords_within, empty_layout
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import DataFrameLike, as_table, is_frame
from ..decision.chains import require_mixed
from ..decision.choices import as_losses
from ..decision.pairing import price_losses
from ..decision.pricing import ListedPricing
from ..decision.risk_kernel import first_least, rounding
from ..kernels.compiling import kernel

type ParameterDraws = xr.DataArray | xr.DataTree | DataFrameLike | Mapping[Any, object] | ArrayLike

FEWEST_DRAWS = 100
_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
_COMMONEST_LABELS = 20  # R-hat is checked for this many levels of a categorical parameter


class Regrets(NamedTuple):
    """One case's allowed actions, in their order of precedence in a tie."""

    values: Floats  # (action, draw): the loss less that of the Bayes action
    actions: NDArray[Any]
    tolerance: Floats  # the rounding error of each action's risk

    def least(self, expected: Floats) -> NDArray[np.intp]:
        """Choose by the tie rule of `decide`, from expected regrets over (action, ...)."""
        rows = np.ascontiguousarray(expected.reshape(len(expected), -1).T)
        best: NDArray[np.intp] = _argmin_rows(rows, self.tolerance)
        return best.reshape(expected.shape[1:])


@kernel
def _argmin_rows(risks: Floats, tolerance: Floats) -> NDArray[np.intp]:
    best = np.empty(len(risks), np.intp)
    for row in range(len(risks)):
        best[row] = first_least(risks[row], tolerance, -1)
    return best


@dataclass(frozen=True)
class LossDraws:
    """Draws of each action's loss, ready for a regression on parameters."""

    losses: xr.DataArray
    dims: list[Hashable]
    priced: ListedPricing

    @classmethod
    def read(cls, losses: Any, action_dim: Hashable, sample_dims: SampleDims) -> Self:
        """Check and label losses in any form that `choose` takes."""
        losses = as_losses(losses, action_dim)
        dims = find_sample_dims(losses, named=sample_dims)
        priced = price_losses(losses, dims)
        if priced.draws < FEWEST_DRAWS:
            raise ValueError(
                f"The losses hold {priced.draws} draw(s), on the dims {listing(dims)}; at least "
                f"{FEWEST_DRAWS} are needed. Draw more, or name their dims with sample_dims=."
            )
        forbidden = np.isinf(losses).all(dims)
        partly_infinite = np.isinf(losses).any(dims) & ~forbidden
        bad = partly_infinite | forbidden.all("action")
        if bad.any():
            raise ValueError(
                f"The loss is infinite at {locate(bad)}, but a regression needs finite draws. "
                "Give a large cost instead; only an action with inf in every draw is left out."
            )
        return cls(losses, dims, priced)

    def regrets(self, case: int) -> Regrets:
        """Return each allowed action's loss less that of the Bayes action."""
        rows = slice(case, case + 1)
        block = self.priced.block(rows)
        losses = block.risks(rows)[0]
        allowed = np.isfinite(losses[:, 0])
        tolerance = [rounding(np.ones(1), own[None], block.precision) for own in losses[allowed]]
        values = losses[allowed] - losses[block.choose(rows)[0]]
        return Regrets(values, block.ordered[allowed], np.array(tolerance))

    def aligned(
        self, parameters: ParameterDraws, what: str = "parameter"
    ) -> dict[Hashable, xr.DataArray]:
        """Return each variable with its sample dims first, in the order of the losses' draws."""
        variables = {
            name: self._aligned(values, f"the {what} {name!r}")
            for name, values in _by_name(parameters).items()
        }
        if not any(values.size for values in variables.values()):
            raise ValueError(f"No {what} is given. Give draws, such as idata.posterior['p'].")
        return variables

    def columns(
        self, parameters: ParameterDraws, what: str = "parameter"
    ) -> dict[str, NDArray[Any]]:
        """Return the draws of each scalar, under a name such as ``beta[age]``."""
        columns = {}
        for name, array in self.aligned(parameters, what).items():
            others = array.dims[len(self.dims) :]
            values = array.values.reshape(self.priced.draws, -1)
            # Numbers held as objects would each be taken for a label.
            kind = pd.api.types.infer_dtype(values.ravel(), skipna=False)
            values = values.astype(float if kind in _NUMBERS else object)
            bad = ~np.isfinite(values) if kind in _NUMBERS else pd.isna(values)
            if bad.any():
                place = name_case(array, array.dims, int(bad.argmax()))
                raise ValueError(
                    f"The {what} {name!r} is NaN or infinite at {place}. Fix that draw."
                )
            for at, column in zip(np.ndindex(array.shape[len(self.dims) :]), values.T, strict=True):
                labels = [
                    str(plain(array[dim].values[i])) for dim, i in zip(others, at, strict=True)
                ]
                columns[f"{name}[{', '.join(labels)}]" if labels else str(name)] = column
        return columns

    def _aligned(self, values: object, name: str) -> xr.DataArray:
        sizes = {dim: self.losses.sizes[dim] for dim in self.dims}
        if isinstance(values, pd.Series) and len(sizes) == 1:
            values = as_array(values, "the values", self.dims[0])
        if not isinstance(values, xr.DataArray):
            values = np.asarray(values)
            if values.shape[: len(sizes)] != tuple(sizes.values()):
                raise ValueError(
                    f"The shape of {name} is {values.shape}, but the losses' draws are {sizes}. "
                    "Give one value for each draw of the losses."
                )
            extra = [f"{name} {axis}" for axis in range(values.ndim - len(sizes))]
            values = xr.DataArray(values, dims=[*sizes, *extra])
        if set(find_sample_dims(values)) - set(sizes) or set(sizes) - set(values.dims):
            raise ValueError(
                f"The dims of {name} are {listing(values.dims)}, but the losses hold their "
                f"{math.prod(sizes.values()):,} draws on {listing(sizes)}. Use the same draws."
            )
        first = self.losses.isel({d: 0 for d in self.losses.dims if d not in sizes}, drop=True)
        self._require_mixed(values, name)
        return match(values, first, names=(name, "the losses")).transpose(*sizes, ...)

    def _require_mixed(self, array: xr.DataArray, name: str) -> None:
        samples = self.priced.samples
        sizes = {dim: array.sizes[dim] for dim in samples.dims}
        if "chain" in array.coords or sizes != dict(samples.sizes):
            samples = empty_layout(sizes, coords_within(array, sizes))
        numbers = array if array.dtype.kind in "biuf" else _as_numbers(array)
        others = [dim for dim in numbers.dims if dim not in sizes]
        if numbers.size:
            read = require_mixed(block_reader(numbers, {}, others, sizes), array, samples, name)
            read(slice(1))  # reading runs the check


def _as_numbers(array: xr.DataArray) -> xr.DataArray:
    """Return numbers that are held as objects, or an indicator for each common label."""
    flat = array.values.ravel()
    if pd.api.types.infer_dtype(flat, skipna=False) in _NUMBERS:
        return array.astype(float)
    codes = pd.factorize(flat, use_na_sentinel=False)[0]
    common = np.argsort(-np.bincount(codes), kind="stable")[:_COMMONEST_LABELS]
    return xr.DataArray(codes.reshape(array.shape)[..., None] == common, dims=[*array.dims, "__is"])


def holds_several(parameters: ParameterDraws) -> bool:
    """Tell whether these are several variables, as opposed to a single array."""
    return isinstance(parameters, Mapping) or is_frame(parameters) or _is_list_of_arrays(parameters)


def _is_list_of_arrays(parameters: object) -> TypeGuard[Sequence[xr.DataArray]]:
    if not isinstance(parameters, list | tuple):
        return False
    return all(isinstance(item, xr.DataArray) for item in parameters)


def _by_name(parameters: ParameterDraws | None) -> Mapping[Any, object]:
    if isinstance(parameters, xr.DataTree):
        return parameters.children.get("posterior", parameters).to_dataset()
    if is_frame(parameters):
        return {name: column.to_series() for name, column in as_table(parameters).items()}
    if _is_list_of_arrays(parameters):
        names = [item.name for item in parameters]
        distinct = None not in names and len(set(names)) == len(names)
        return dict(zip(names if distinct else range(len(names)), parameters, strict=True))
    if isinstance(parameters, Mapping):
        return parameters
    if parameters is None:
        return {}
    return {getattr(parameters, "name", None) or "x": parameters}
