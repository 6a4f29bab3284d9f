"""Baskets from Dask collections and chunked Datasets, without loading them."""

from functools import partial
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ..core.partitions import Partitions, chunked_variable, compute, delayed, persist, shared
from .aliases import Int32s, Int64s, Labels, UInt32s
from .basket_codes import BROKEN_BASKETS, CodedBaskets, select
from .basket_lists import encode_lists
from .partitioned import PartitionedBaskets
from .results import item_labels
from .table_items import from_long

if TYPE_CHECKING:
    from dask.array import Array
    from dask.bag import Bag
    from dask.dataframe import Series

type Extents = tuple[Int64s, Int64s]  # the start and the length of each basket


def from_collection(baskets: "Bag | Series") -> PartitionedBaskets:
    """Read a Dask bag or Series of lists."""
    return PartitionedBaskets.of([delayed(encode_lists, part) for part in baskets.to_delayed()])


def from_chunked_long(table: xr.Dataset) -> tuple[PartitionedBaskets, Labels]:
    """Read a row for each item bought. Rows are first sent to a part by their basket's hash."""
    cut = Partitions(table, rows=2**20, regular=True)
    count = len(cut.rows)
    scattered = cut.map(partial(_scatter, count))
    pieces = ([delayed(itemgetter(at), part) for part in scattered] for at in range(count))
    grouped = persist([delayed(_group, *own) for own in pieces])
    ids = np.concatenate(compute([delayed(itemgetter(1), part) for part in grouped]))
    return PartitionedBaskets.of([delayed(itemgetter(0), part) for part in grouped]), ids


def from_chunked_baskets(data: xr.Dataset) -> PartitionedBaskets:
    """Read the result of `baskets`, chunked."""
    labels, codes = shared(item_labels(data)), data["code"].data
    extents = xr.Dataset({name: data.variables[name] for name in ("start", "length")})
    runs = Partitions(extents, rows=2**19, regular=True).map(_extents)
    spans = compute([delayed(_span, run) for run in runs])
    pairs = zip(runs, spans, strict=True)
    return PartitionedBaskets.of(
        [delayed(_select, run, codes[span], labels) for run, span in pairs]
    )


def chunked_arrays(partitioned: PartitionedBaskets) -> "tuple[Array, Array, Array]":
    """Return each basket's start and length, and the codes, as Dask arrays."""
    like = xr.Variable("obs", np.empty(0, np.int64))
    lengths = chunked_variable(
        [delayed(_lengths, part) for part in partitioned.parts], partitioned.sizes, like
    )
    parts = [delayed(attrgetter("codes"), part) for part in partitioned.parts]
    codes = chunked_variable(parts, partitioned.entries, like.astype(np.int32))
    return lengths.data.cumsum(0) - lengths.data, lengths.data, codes.data


def _extents(baskets: xr.Dataset) -> Extents:
    if baskets["length"].isnull().any():
        raise ValueError(BROKEN_BASKETS)
    return baskets["start"].values, baskets["length"].values


def _span(extents: Extents) -> slice:
    first, lengths = extents
    return slice(int(first.min()), int((first + lengths).max()))


def _select(extents: Extents, codes: Int32s, labels: Labels) -> CodedBaskets:
    first, lengths = extents
    return select(first - first.min(), lengths, codes, labels)


def _lengths(part: CodedBaskets) -> UInt32s:
    return np.diff(part.starts)


def _scatter(count: int, table: xr.Dataset) -> list[xr.Dataset]:
    *keys, _ = table.data_vars
    hashes = np.zeros(table.sizes["obs"], np.uint64)
    for key in keys:
        hashes = hashes * np.uint64(31) + pd.util.hash_array(table[key].values)
    where = hashes % np.uint64(count)
    return [table.isel(obs=np.flatnonzero(where == at)) for at in range(count)]


def _group(*tables: xr.Dataset) -> tuple[CodedBaskets, Labels]:
    return from_long(xr.concat(tables, "obs"))
