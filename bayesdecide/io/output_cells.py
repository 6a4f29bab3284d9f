"""Turning a frame's columns into what a file can hold: one type each, and text that stays text."""

import json
import re
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import plain
from ..core.labels import require_distinct

FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+|[=@])\s*$"


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a frame, with the named levels of its index first."""
    index = frame.index
    levels = [at for at, name in enumerate(index.names) if name is not None]
    columns = [(index.names[at], pd.Series(index.get_level_values(at))) for at in levels]
    columns += frame.items()
    names = [str(name) for name, _ in columns]
    require_distinct(names, "The columns to write")
    return pa.table([_array(column) for _, column in columns], names=names)


def is_text(kind: pa.DataType) -> bool:
    """Tell a type of text, coded or not."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def defuse(texts: Any) -> Any:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(texts, FORMULA)
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _array(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = _array(pd.Series(column.cat.categories.to_numpy()))
        return labels.take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype):
        return _as_text(column)
    if column.dtype != object:
        return pa.array(column, from_pandas=True)
    kind = pd.api.types.infer_dtype(column)
    if kind == "mixed" and set(map(type, column.to_numpy())) <= {
        tuple,
        list,
        frozenset,
        np.ndarray,
    }:
        return _sets(column.to_numpy())
    if kind in ("mixed", "mixed-integer"):
        return _as_text(column)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _as_text(column)


def _as_text(column: pd.Series) -> pa.Array:
    codes, distinct = pd.factorize(column)
    texts = pa.array([_text(label) for label in distinct], pa.large_string())
    return texts.take(pa.array(codes, mask=codes < 0))


def _text(label: Any) -> str:
    if isinstance(label, tuple | frozenset):
        return "{" + ", ".join(map(_member, label)) + "}"
    return str(plain(label))


def _sets(rows: np.ndarray) -> pa.Array:
    """Spell tuples as `_text` does, but each distinct member only once."""
    offsets = np.cumsum(np.fromiter(chain([0], map(len, rows)), np.int64))
    members = np.fromiter(chain.from_iterable(rows), object, offsets[-1])
    codes, distinct = pd.factorize(members, use_na_sentinel=False)
    spelt = pa.array([_member(label) for label in distinct], pa.string()).take(codes)
    joined = pc.binary_join(pa.LargeListArray.from_arrays(offsets, spelt), ", ")
    return pc.binary_join_element_wise("{", joined, "}", "")


def _member(label: Any) -> str:
    text = _text(label)
    needs_quotes = re.search(r'[,{}"\n]|^\s|\s$|^$', text)
    return json.dumps(text, ensure_ascii=False) if needs_quotes else text
