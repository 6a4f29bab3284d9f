"""A loss as a function of the outcome, the action and any columns of the cases."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Floats, Indexes
from ..core.errors import listing
from ..core.labels import match, name_case
from ..core.tables import require_columns
from ..losses.of_points import SHAPES

type Function = Callable[..., Any]

_MISUSE = TypeError, ValueError, AttributeError, IndexError  # from arguments of another kind


def unwrapped(
    loss: str | Function, parameters: dict[str, object] | None = None
) -> tuple[Function, dict[str, object]]:
    """Return the function behind a name or a ``functools.partial``, and its parameters."""
    if isinstance(loss, str) and loss in losses.__all__:
        loss = getattr(losses, loss)
    if not callable(loss):
        given = repr(loss) if isinstance(loss, str) else f"a {type(loss).__name__}"
        raise ValueError(
            f"loss is {given}; give one of {listing(losses.__all__)}, a function loss(y, action), "
            "or for states a table from loss_table({action: {state: cost}})."
        )
    parameters = parameters or {}
    if isinstance(loss, partial) and not loss.args:
        parameters, loss = loss.keywords | parameters, loss.func
    if loss in SHAPES:
        accepted = inspect.signature(SHAPES[loss]).parameters
        if parameters.keys() - accepted:
            raise ValueError(
                f"The {loss.__name__} loss takes {listing(accepted)}, not {listing(parameters)}."
            )
    return loss, parameters


@dataclass(frozen=True)
class LossFunction:
    """A function with its fixed `parameters`, and the cases to which it is applied.

    `cases` has their dims and labels, and `columns` holds what the function asks of each by name.
    """

    function: Function
    parameters: dict[str, object]
    cases: xr.DataArray
    columns: Mapping[str, NDArray[Any]]

    @classmethod
    def bind(cls, loss: Function, cases: xr.DataArray, table: xr.Dataset | None = None) -> Self:
        """Find the columns that the function names after its first two arguments.

        An argument with a default takes a column of its name if there is one. One that is fixed by
        ``functools.partial`` never does.
        """
        function, parameters = unwrapped(loss)
        if function in (losses.log, losses.brier):
            raise ValueError(
                f"The {function.__name__} loss scores a whole distribution, so it picks no action. "
                "Use it in evaluate, or give a function loss(y, action)."
            )
        table = xr.Dataset() if table is None else table
        names = [
            name
            for name, required in _further_arguments(function).items()
            if name not in parameters and (required or name in table.data_vars)
        ]
        require_columns(table, names, "by the loss function, which names them as arguments")
        for name in names:
            if (missing := pd.isna(table[name].values)).any():
                raise ValueError(
                    f"The loss needs the column {name!r}, which has no value at obs "
                    f"{listing(table['obs'].values[missing], most=5)}. Fill it in, or drop those "
                    "rows."
                )
        return cls(
            function, parameters, cases, {name: _widened(table[name].values) for name in names}
        )

    def __call__(self, y: NDArray[Any], action: NDArray[Any], rows: slice | Indexes) -> Floats:
        """Return (case, action, outcome) losses for the cases at `rows`, a slice or positions.

        `y` is (case, outcome) and `action` is (case, action); either may have one row for all.
        """
        columns = {name: values[rows, None, None] for name, values in self.columns.items()}
        arguments = [y[:, None], action[..., None], *columns.values()]
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        shape = (count, action.shape[1], y.shape[1])
        if not all(shape):
            return np.empty(shape)
        with np.errstate(all="ignore"):
            try:
                result = self._on_arrays(arguments, shape)
            except _MISUSE:
                result = self._on_other_types([np.broadcast_to(x, shape) for x in arguments], rows)
        if result is None:
            raise ValueError(
                "The loss function must return a loss for each element of its arguments, from that "
                "element alone: not a mean or a sum over them, and nothing random."
            )
        return result

    def checked(self, values: Floats, rows: slice | Indexes, actions: NDArray[Any]) -> Floats:
        """Return (case, action) risks or costs, unless one is NaN or -inf."""
        if (bad := ~(values > -np.inf)).any():
            case, action = np.argwhere(bad)[0][:2]
            place = name_case(self.cases, self.cases.dims, np.arange(self.cases.size)[rows][case])
            taken = listing([np.broadcast_to(actions, bad.shape[:2])[case, action]])[1:-1]
            raise ValueError(
                f"The loss function gives NaN or -inf at {place}, for the action {taken}. It must "
                "give a number for every outcome that the model allows, or inf to forbid an action."
            )
        return values

    def _call(self, y: Any, action: Any, *columns: object) -> Any:
        if self.function in SHAPES:
            error = np.asarray(np.subtract(action, y, dtype=float))
            return SHAPES[self.function](**self.parameters)(error)
        if self.function is losses.zero_one:
            return y != action
        named = dict(zip(self.columns, columns, strict=True))
        return self.function(y, action, **named, **self.parameters)

    def _on_arrays(self, arguments: list[NDArray[Any]], shape: tuple[int, ...]) -> Floats | None:
        """Call it on whole arrays. Return None if two spot checks show it is not elementwise."""
        for values in arguments:
            values.flags.writeable = False  # these are views: the originals stay writeable
        result = self._call(*arguments)
        result = np.asarray(result, dtype=float)
        if result.ndim not in (0, 3):
            return None
        result = np.broadcast_to(result, shape)
        for at in (0, -1):
            end = slice(1) if at == 0 else slice(-1, None)
            alone = np.asarray(self._call(*(x[end, end, end] for x in arguments)), float).item()
            if abs(result[at, at, at] - alone) > 1e-9 * abs(alone):
                return None
        return result

    def _on_other_types(
        self, arguments: list[NDArray[Any]], rows: slice | Indexes
    ) -> Floats | None:
        """Call a function that was written for DataArrays, or for single numbers."""
        try:
            return self._on_labelled(arguments, np.arange(self.cases.size)[rows])
        except _MISUSE as error:
            on_arrays = error
        try:
            return np.vectorize(self._on_scalars, otypes=[float])(*arguments)
        except (*_MISUSE, ArithmeticError) as error:
            raise ValueError(
                f"The loss function failed on arrays ({on_arrays}) and on numbers ({error}). "
                "It gets the outcome, the action, and the columns that its other arguments name, "
                "as arrays that broadcast, and must return a loss for each element. Write it with "
                "NumPy's functions, and put what differs between cases in a column."
            ) from error

    def _on_scalars(self, *arguments: object) -> float:
        return float(self._call(*arguments))

    def _on_labelled(self, arguments: list[NDArray[Any]], positions: Indexes) -> Floats | None:
        """Call it on DataArrays that carry the cases' labels. Return None on a wrong shape."""
        cases = self.cases if self.cases.ndim else self.cases.expand_dims("case")
        if cases.ndim > 1 and len(positions) > 1:
            each = ([x[at : at + 1] for x in arguments] for at in range(len(positions)))
            found = [x for x in map(self._on_labelled, each, positions[:, None]) if x is not None]
            return np.concatenate(found) if found else None
        own = cases.isel(
            dict(zip(cases.dims, np.unravel_index(positions, cases.shape), strict=True))
        )
        shape, dims = (*own.shape, *arguments[0].shape[1:]), (*own.dims, "candidate", "sample")
        labelled = [xr.DataArray(x.reshape(shape), own.coords, dims) for x in arguments]
        result = self._call(*labelled)
        if isinstance(result, xr.DataArray) and set(result.dims) == set(dims):
            result = match(result, own, names=("the loss function's result", "the cases"))
            result = result.transpose(*dims)
        if np.shape(result) != shape:
            return None
        return np.asarray(result, dtype=float).reshape(arguments[0].shape)


def required_columns(loss: str | Function) -> list[str]:
    """Return the columns that a loss cannot do without."""
    function, parameters = unwrapped(loss)
    arguments = _further_arguments(function)
    return [name for name, required in arguments.items() if required and name not in parameters]


def _further_arguments(function: Function) -> dict[str, bool]:
    """Return the names of the arguments after the first two, and whether each needs a value."""
    if function in SHAPES or function is losses.zero_one:
        return {}
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:  # some that are written in C do not say
        return {}
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {x.name: x.default is x.empty for x in arguments[2:] if x.kind in named}


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    """Keep narrow and unsigned integers from wrapping around in a user's arithmetic."""
    return values.astype(np.int64) if values.dtype.kind in "iu" else values
