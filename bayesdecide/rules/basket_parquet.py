"""Baskets from a Parquet column of lists, without a Python object for each."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import listing
from ..io.atomic import FilePath
from ..io.reader import about_file
from ..io.typed import TypedFile, parquet_errors
from .basket_codes import CodedBaskets, recode, starts_of
from .basket_lists import number_items, unless_matrix_rows

if TYPE_CHECKING:
    from pyarrow.dataset import Fragment


def list_readers(path: FilePath, item: Hashable) -> list[Callable[[], CodedBaskets]]:
    """Return a call for each row group of the column `item`, by default the only one of lists."""
    with about_file(path, folder=True) as file:
        source = TypedFile(file)
        lists = [field.name for field in source.schema if hasattr(field.type, "value_field")]
        chosen = lists if item is None else [name for name in lists if name == item]
        if len(chosen) != 1:
            raise ValueError(
                f"The columns of lists are {listing(lists)}. Name one with item (--item); or, if "
                "the file has a row for each item bought, its two columns with basket and item "
                "(--basket, --item). For any other table use read_table (--table)."
            )
        groups = [group for group in source.row_groups() if group.row_groups[0].num_rows]
        if not groups:
            raise ValueError("The file holds no baskets.")
        return [partial(_read, group, source.files.schema, chosen[0]) for group in groups]


def _read(group: "Fragment", schema: pa.Schema, name: str) -> CodedBaskets:
    with parquet_errors():
        lists = group.to_table(schema, [name], use_threads=False)[name].combine_chunks()
    items = pc.list_flatten(lists)
    items = items.dictionary_decode() if pa.types.is_dictionary(items.type) else items
    if pa.types.is_nested(items.type):
        raise ValueError(f"The items of {name!r} are of the type {items.type}, not plain labels.")
    items = items.dictionary_encode(null_encoding="encode")
    codes, labels, renumber = number_items(
        items.dictionary.to_pandas(integer_object_nulls=True).to_numpy()
    )
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    places = items.indices.fill_null(0).to_numpy()
    return unless_matrix_rows(recode(starts_of(lengths), places, labels, renumber[codes]), lengths)
