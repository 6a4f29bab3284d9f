"""Baskets as a sparse Dataset, from whatever form they come in."""

import json
import os
from collections.abc import Hashable, Iterable, Mapping, Sized
from operator import call
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..core.errors import listing
from ..core.partitions import Partitions, delayed, is_chunked
from ..core.tables import Table, as_table, is_dask_frame, is_frame, row_labels
from ..io.atomic import FilePath
from ..io.formats import format_of
from ..io.options import Options
from ..io.tables import read_table
from ..io.totals import is_row_of_sums
from .aliases import Labels
from .basket_codes import BROKEN_BASKETS, CodedBaskets, join, select
from .basket_files import read_lines
from .basket_lists import encode_lists
from .basket_parquet import list_readers
from .chunked import chunked_arrays, from_chunked_baskets, from_chunked_long, from_collection
from .matrix_items import from_dense, from_sparse, from_sparse_frame, is_one_hot, is_sparse_frame
from .partitioned import PartitionedBaskets
from .quantities import warn_of_sums, without_sums
from .results import coded_dataset, item_labels
from .table_items import Bins, basket_columns, choose_reader, from_long, long_columns

type Columns = Hashable | list[Hashable]

_LINE_OPTIONS = (
    "sep",
    "header",
    "skip",
    "missing",
    "case",
    "encoding",
    "sheet",
    "totals",
    "chunks",
)
_MINED_COLUMNS = ("items", "itemsets", "antecedent", "antecedents", "consequent")


class Encoded(NamedTuple):
    """Baskets, their own labels if they have any, and the attrs that record a table's bins."""

    coded: CodedBaskets | PartitionedBaskets
    ids: pd.Index | Labels | None = None
    attrs: Mapping[str, Any] = {}


def baskets(
    data: object, *, basket: Columns = None, item: Columns = None, bins: Bins = None
) -> xr.Dataset:
    """Hold baskets in a sparse Dataset. An item counts once in a basket; NaN is no item.

    Parameters
    ----------
    data : lists, table or matrix
        Lists of items, also in a Series or a mapping; a long table, with `basket` and `item`; a
        one-hot table or array; a table of quantities; a SciPy sparse matrix; or any other table,
        whose cells become items such as ``housing=rent`` and ``age=[27, 33)``.
    basket, item : optional
        The columns of a long table; `basket` may list several, such as a customer and a day. For
        a matrix, `item` lists the labels of its columns.
    bins : int or mapping, optional
        Numbers are cut at their quantiles into this many bins, by default 4. A mapping gives a
        column its own number of bins, a list of edges, or ``"values"`` for an item a value.

    Returns
    -------
    Dataset
        ``length`` (obs), and the coordinates ``start`` (obs) and ``code`` (entry): a basket holds
        the `length` codes from its `start`, each a position in ``item``. Select baskets on ``obs``.

    Examples
    --------
    >>> shop = baskets([["tea", "jam", "tea"], ["oil", None]])
    >>> shop.length.values.tolist(), shop["item"].values.tolist()
    ([2, 1], ['tea', 'jam', 'oil'])
    """
    return _as_dataset(encode(data, basket=basket, item=item, bins=bins))


def read_baskets(
    path: FilePath, *, basket: Columns = None, item: Hashable = None, **options: Any
) -> xr.Dataset:
    """Read baskets from a text file, which may be compressed, a spreadsheet or Parquet.

    Parameters
    ----------
    path : str or Path
        A file with a basket on each line, as FIMI and SPMF files have, or a long table. Lines
        without items are skipped, and items are text, without the spaces around them. Parquet,
        a file or a folder, may hold a column of lists.
    basket, item : optional
        The columns of a long table, with a row for each item bought; `basket` may list several.
        `item` alone picks one of several columns of lists.
    **options
        ``sep``, ``header``, ``skip``, ``missing``, ``case``, ``encoding``, ``sheet``, ``totals``
        and ``chunks``, as in `read_table`, and for a long table ``names``. An error names the
        one that a file calls for.

    Returns
    -------
    Dataset
        As from `baskets`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "shop.csv"
    >>> _ = path.write_text("tea;jam;\\noil;;\\n")
    >>> read_baskets(path).length.values.tolist()
    [2, 1]
    """
    allowed = _LINE_OPTIONS if basket is None else (*_LINE_OPTIONS, "names")
    if unused := [name for name in options if name not in allowed]:
        raise ValueError(
            f"{listing(unused)} cannot apply to baskets, whose items are read as text. Leave that "
            f"out, or read a table with read_table (--table). The options are "
            f"{listing(allowed, most=10)}."
        )
    if basket is None and format_of(Path(path)) == "parquet":
        chunks, readers = options.pop("chunks", None), list_readers(path, item)
        if options:
            raise ValueError(f"Parquet lists are read as they are. Leave out {listing(options)}.")
        if chunks:
            return _as_dataset(Encoded(PartitionedBaskets.of([delayed(read) for read in readers])))
        return _as_dataset(Encoded(join(list(map_blocks(call, readers, label="Reading")))))
    if basket is None and item is None:
        chunks = options.pop("chunks", None)
        found = _as_dataset(Encoded(read_lines(path, Options(**options))))
        return found.chunk(obs=chunks, entry=8 * chunks) if chunks else found
    names = basket_columns(basket, item)
    table = read_table(path, columns=names, categorical=names, **options)
    return baskets(table, basket=basket, item=item)


def encode(
    data: Any, *, basket: Columns = None, item: Columns = None, bins: Bins = None
) -> Encoded:
    """Do the work of `baskets`, without building its Dataset."""
    _refuse_mined(data)
    if is_table(data):
        encoded = _from_table(data, basket, item, bins)
    elif basket is not None or bins is not None:
        raise ValueError("basket= and bins= apply only to a table, such as a data frame.")
    elif hasattr(data, "tocsr"):
        encoded = Encoded(from_sparse(data, item))
    elif _is_matrix(data, item):
        encoded = _from_matrix(data, item)
    elif item is not None:
        raise ValueError("item= applies only to a long table or a matrix.")
    elif isinstance(data, xr.Dataset):
        encoded = _from_dataset(data)
    elif hasattr(type(data), "to_delayed"):
        encoded = Encoded(from_collection(data))
    else:
        encoded = _from_lists(data)
    if not encoded.coded.size:
        raise ValueError("There are no baskets: the data is empty.")
    return encoded


def is_table(data: object) -> TypeGuard[Table]:
    """Return whether `data` is a table, and not, say, the Dataset that `baskets` returns."""
    if isinstance(data, xr.Dataset):
        return "entry" not in data.dims or "start" not in data.coords
    return is_frame(data) or is_dask_frame(data)


def _refuse_mined(data: object) -> None:
    """Refuse itemsets or rules, also as a frame or its column of tuples."""
    if isinstance(data, xr.Dataset):
        mined = "item_code" in data.coords and not {"itemset", "rule"}.isdisjoint(data.coords)
    elif isinstance(data, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(data.head(1))
        marked = "support" in frame or frame.index.name in ("itemset", "rule")
        cells = frame.filter(_MINED_COLUMNS).to_numpy().ravel()
        mined = marked and any(map(pd.api.types.is_list_like, cells))
    else:
        mined = False
    if mined:
        raise ValueError(
            "Expected baskets, but got itemsets or rules that were mined from them. Pass the "
            "baskets themselves: apriori finds the itemsets that it needs."
        )


def _from_table(data: Table, basket: Columns, item: Columns, bins: Bins) -> Encoded:
    if basket is not None or item is not None:
        table = long_columns(as_table(data), basket, item, bins)
        coded, ids = from_chunked_long(table) if is_chunked(table) else from_long(table)
        return Encoded(coded, ids)
    if bins is None and is_sparse_frame(data):
        return Encoded(from_sparse_frame(data), row_labels(data.index))
    table = without_sums(as_table(data))
    read, edges = choose_reader(table, bins)
    coded = PartitionedBaskets.of(Partitions(table).map(read)) if is_chunked(table) else read(table)
    attrs = {} if edges is None else {"bins": json.dumps(edges)}
    return Encoded(coded, table.indexes["obs"], attrs)


def _is_matrix(data: object, item: Columns) -> bool:
    """Return whether `data` has a column for each item, and not rows that list their items."""
    if isinstance(data, np.ndarray):
        return data.ndim == 2 and (item is not None or is_one_hot(data))
    return getattr(data, "ndim", None) == 2


def _from_matrix(data: object, item: Columns) -> Encoded:
    matrix = data if isinstance(data, xr.DataArray) else xr.DataArray(data)
    matrix = matrix.transpose(..., "item", missing_dims="ignore")
    if not is_chunked(matrix) and matrix.dtype.kind in "iuf" and _ends_in_sums(matrix.values):
        warn_of_sums(matrix.get_index(matrix.dims[0])[-1:])
        matrix = matrix[:-1]
    ids, columns = (matrix.get_index(dim) for dim in matrix.dims)
    labels = columns if item is None else item
    if not is_chunked(matrix):
        return Encoded(from_dense(matrix.values, labels), row_labels(ids))
    rows = Partitions(xr.DataArray(matrix.data, dims=("obs", "item")))
    return Encoded(
        PartitionedBaskets.of(rows.map(lambda x: from_dense(x.values, labels))), row_labels(ids)
    )


def _ends_in_sums(matrix: Floats) -> bool:
    counted = (matrix[-1:] > 1).any()
    return bool(counted and is_row_of_sums(matrix[-1], matrix.sum(axis=0), len(matrix)))


def _from_lists(data: object) -> Encoded:
    if isinstance(data, Mapping):
        data = pd.Series(data, dtype=object)
    if isinstance(data, pd.Series):
        return Encoded(encode_lists(data), row_labels(data.index))
    if isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable):
        raise ValueError(
            f"Expected baskets (lists of items, a table or a matrix), but got {data!r:.60}. "
            "To read a file, call read_baskets(path) first."
        )
    return Encoded(encode_lists(data.tolist() if isinstance(data, np.ndarray) else data))


def _as_dataset(encoded: Encoded) -> xr.Dataset:
    coded, ids, attrs = encoded
    if isinstance(coded, PartitionedBaskets):
        arrays: Iterable[Sized] = chunked_arrays(coded)
    else:
        unsigned = coded.starts[:-1], np.diff(coded.starts), coded.codes
        arrays = [array.view(np.int32) for array in unsigned]
    starts, lengths, codes = arrays
    coords = {"start": ("obs", starts), "code": ("entry", codes)}
    rows = "obs", pd.RangeIndex(coded.size) if ids is None else pd.Index(ids, tupleize_cols=False)
    attrs = {**attrs, "n_entries": len(codes)}
    return coded_dataset({"length": ("obs", lengths)}, coords, rows, coded.labels, attrs)


def _from_dataset(data: xr.Dataset) -> Encoded:
    if data.sizes["entry"] != data.attrs.get("n_entries", data.sizes["entry"]):
        raise ValueError(BROKEN_BASKETS)
    ids = data.indexes["obs"] if "obs" in data.indexes else np.atleast_1d(data["obs"].values)
    attrs = {name: value for name, value in data.attrs.items() if name == "bins"}
    if is_chunked(data) and data.sizes.get("obs"):
        return Encoded(from_chunked_baskets(data), ids, attrs)
    first, lengths = (np.atleast_1d(data.variables[name].values) for name in ("start", "length"))
    return Encoded(
        select(first, lengths, data.variables["code"].values, item_labels(data)), ids, attrs
    )
