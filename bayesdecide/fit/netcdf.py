"""Keeping what netCDF would refuse or change: mixed labels, missing values, odd names and attrs.

Each such thing is written in a form that any reader can use, with its exact value beside it as
JSON in the attr ``bayesdecide``.
"""

import json
from collections.abc import Callable, Hashable, Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import plain
from ..core.tables import columns_of

ATTR = "bayesdecide"


def to_json(value: object) -> str:
    """Write JSON that keeps tuples, times, bins and keys of any type. Other objects become text."""
    return json.dumps(_tagged(value), default=str)


def from_json(text: str) -> Any:
    """Read what `to_json` wrote."""
    return json.loads(text, object_hook=_untagged)


def schema_of(table: xr.Dataset) -> list[Any]:
    """Describe a table without its rows: each column's name, dtype and attrs."""
    return [[name, column.dtype.str, column.attrs] for name, column in columns_of(table).items()]


def empty_table(schema: list[Any]) -> xr.Dataset:
    """Return the table of no rows that `schema_of` describes."""
    columns = {
        name: xr.Variable("obs", np.empty(0, dtype), attrs, fastpath=True)
        for name, dtype, attrs in schema
    }
    return xr.Dataset(columns, {"obs": pd.RangeIndex(0)})


def pack_table(table: xr.Dataset) -> xr.Dataset:
    """Number the columns, whose names may be anything, and store their labels as codes."""
    columns = {f"column_{at}": _packed(*x) for at, x in enumerate(columns_of(table).items())}
    return pack_group(table.coords.to_dataset()).assign(columns)


def _packed(name: Hashable, column: xr.Variable) -> xr.Variable:
    values, notes = column.values, {"name": name, "attrs": column.attrs}
    if values.dtype == object:
        values, labels = pd.factorize(values)
        values, notes["labels"] = values.astype(np.int32), list(labels)
    elif values.dtype.kind in "Mm":
        values, notes["dtype"] = values.view(np.int64), values.dtype.str
    return xr.Variable("obs", values, {ATTR: to_json(notes)})


def unpack_table(packed: xr.Dataset) -> xr.Dataset:
    """Undo `pack_table`."""
    packed = unpack_group(packed)
    columns = {}
    for at in range(len(packed.data_vars)):
        column = packed.variables[f"column_{at}"]
        values, notes = column.values, from_json(column.attrs[ATTR])
        if "labels" in notes:
            values = np.fromiter([*notes["labels"], np.nan], dtype=object)[values]
        if "dtype" in notes:
            values = values.view(notes["dtype"])
        columns[notes["name"]] = xr.Variable("obs", values, notes["attrs"], fastpath=True)
    return xr.Dataset(columns, coords=packed.coords)


def pack_group(group: xr.Dataset) -> xr.Dataset:
    """Make one group of a DataTree storable, and still readable by ArviZ."""
    packed = group.copy()
    stacked = [dim for dim in group.dims if isinstance(group.indexes.get(dim), pd.MultiIndex)]
    packed = packed.reset_index(stacked)
    for name, variable in list(packed.variables.items()):
        if variable.dtype == object and set(map(type, variable.values.flat)) != {str}:
            texts = np.array([str(x) for x in variable.values.flat], object).reshape(variable.shape)
            packed[name] = (
                variable.dims,
                texts,
                {ATTR: to_json({"exact": list(variable.values.flat)})},
            )
        elif variable.dtype.kind == "M" and _beyond_nanoseconds(variable.values):
            notes = {ATTR: to_json({"dtype": variable.dtype.str})}
            packed[name] = (variable.dims, variable.values.astype(str).astype(object), notes)
    attrs = group.attrs
    simple = {k: v for k, v in attrs.items() if isinstance(v, str | float) or type(v) is int}
    return (
        packed.drop_encoding().drop_attrs(deep=False).assign_attrs(simple | {ATTR: to_json(attrs)})
    )


def _beyond_nanoseconds(dates: NDArray[np.datetime64]) -> bool:
    """Tell whether any date, such as 9999-12-31, overflows the nanoseconds that ArviZ reads."""
    years = dates.astype("M8[Y]")
    return bool(((years < np.datetime64("1678")) | (years > np.datetime64("2261"))).any())


def unpack_group(packed: xr.Dataset) -> xr.Dataset:
    """Undo `pack_group`."""
    group = (
        packed.drop_encoding()
        .drop_attrs(deep=False)
        .assign_attrs(from_json(packed.attrs.get(ATTR, "{}")))
    )
    for name, variable in packed.variables.items():
        notes = from_json(variable.attrs.get(ATTR, "{}"))
        if "dtype" in notes and variable.dtype.kind in "OU":
            group[name] = (variable.dims, variable.values.astype(notes["dtype"]))
        if exact := notes.get("exact"):
            group[name] = (variable.dims, np.fromiter(exact, object).reshape(variable.shape))
    return group


def _tagged(value: object) -> object:
    """Return a value for JSON, with each type that JSON lacks as ``{"$": type, "of": content}``."""
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, np.datetime64 | datetime):
        return {"$": "timestamp", "of": str(value)}
    if isinstance(value, date | time):
        return {"$": "date" if isinstance(value, date) else "time", "of": value.isoformat()}
    if isinstance(value, np.timedelta64 | timedelta):
        return {"$": "duration", "of": str(pd.Timedelta(value))}
    if isinstance(value, pd.Period):
        return {"$": "period", "of": [str(value.start_time), value.freqstr]}
    if isinstance(value, pd.Interval):
        return {"$": "interval", "of": _tagged([value.left, value.right, value.closed])}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != "$" for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {"$": "dict", "of": [[_tagged(k), _tagged(v)] for k, v in value.items()]}
    if isinstance(value, tuple):
        return {"$": "tuple", "of": list(map(_tagged, value))}
    if isinstance(value, list | set | frozenset | range | np.ndarray | pd.Index | pd.Series):
        return list(map(_tagged, value))
    return plain(value)


def _untagged(value: dict[str, Any]) -> object:
    readers: dict[str, Callable[..., object]] = {
        "timestamp": pd.Timestamp,
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "duration": pd.Timedelta,
        "period": lambda parts: pd.Period(*parts),
        "interval": lambda parts: pd.Interval(*parts),
        "dict": dict,
        "tuple": tuple,
    }
    return readers[value["$"]](value["of"]) if "$" in value else value
