"""Reading cases together with the columns that name them."""

import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import pyarrow as pa
import xarray as xr

from .atomic import FilePath
from .columns import RowLabels
from .options import Options
from .reader import Reader, about_file
from .spellings import respelt
from .typed import TypedColumn, TypedFile, is_text

_SAMPLE_ROWS, _FEW_ROWS = 2000, 20
_SURE_NAME = re.compile(r"(^|[\W_])(?i:id|uu?id|guid)($|[\W_])|[a-z](ID|Id)$")
_LIKELY_NAME = re.compile(
    r"(^|[\W_])(key|ref|reference|number|no|nr|name|e?mail|customer|applicant|client|account|case)"
    r"\W*$|(?<![abou])(?<!val|lip|sol)(?<!ac|gr)id$",  # userid, but not paid or valid
    re.IGNORECASE,
)
_INTEGER = re.compile(r"\d+")
# An amount, a date or a sentence may differ in every row too.
_MEASURE = re.compile(
    r"[-+(]?[\d.,e+-]*[.,][\d.,e+-]*\)?|-\d+|([^\w#]+|\D{1,3} )[\d.,' ]+|[\d.,' ]+( \D+|[^\w]+)"
    r"|\d{1,4}([-/.])\w{1,3}\3\d{1,4}([ T].*)?|\d\d?:\d\d.*|(\S+ ){4}.*"
)


def iter_identified(
    path: FilePath, *, unwanted: Collection[Hashable] = (), rows: int = 100_000, **options: Any
) -> Iterator[xr.Dataset]:
    """Yield the pieces of `iter_table`, with the other columns that identify the rows as coords.

    They are read in the same pass, exactly as they are written. Columns in `unwanted` are never
    chosen, and none are added if the rows already have a named index.
    """
    with about_file(path, folder=True) as file:
        reader = Reader(file, Options(**options))
        names = _identifiers(reader, unwanted)
        for name in names:
            if isinstance(reader.source, TypedFile):
                reader.columns[name] = TypedColumn(reader.source, name, {})
            else:  # a case that lacks its identifier is still decided
                reader.columns[name] = RowLabels(name, reader.options, required=False)
        yield from (piece.set_coords(names) for piece in reader.pieces(rows))


def _identifiers(reader: Reader, unwanted: Collection[Hashable]) -> list[str]:
    """Return the unused columns whose names mark them as ids, or else the likeliest one."""
    if reader.index and not re.match(r"__index_level_|column_1$|Unnamed", reader.index):
        return []
    names, source = reader.names, reader.source
    taken = {*map(reader.stored, reader.columns), *(respelt(str(x), names) for x in unwanted)}
    unused = [x for x in names if x not in taken and x != "obs" and names.count(x) == 1]
    if not unused:
        return []
    if isinstance(source, TypedFile):
        blocks = source.blocks(unused)
    else:
        blocks = (block.rename_columns(names) for block in source.blocks())
    block = next(filter(len, blocks), None)
    if block is None:
        return []
    block = block[
        : min(max(len(block) - 1, _FEW_ROWS + 1), _SAMPLE_ROWS)
    ]  # the last row may be of sums
    scores = {
        name: _id_score(name, _texts(block[name]), len(block), name == names[0]) for name in unused
    }
    best = max(unused, key=scores.__getitem__)
    return [name for name in unused if scores[name] > 2] or ([best] if scores[best] else [])


def _texts(cells: pa.ChunkedArray) -> list[str]:
    """Return the cells that are not empty, or none if their type is not one for names."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):  # integers with missing values
        numbers = [x for x in cells.to_pylist() if x is not None and x == x]
        return [f"{x:.0f}" for x in numbers] if all(float(x).is_integer() for x in numbers) else []
    if not (is_text(kind) or pa.types.is_integer(kind)):
        return []
    texts = (str(x).strip() for x in cells.to_pylist() if x is not None)
    return [text for text in texts if text]


def _id_score(name: str, cells: list[str], rows: int, first: bool) -> float:
    """Score a column as an id: over 2 if its name says so, over 1 if that hints, 0 if not."""
    texts = set(cells)
    share = len(texts) / rows
    # A few rows may lack an identifier, or come twice; the name then vouches for it.
    if _SURE_NAME.search(name) and (share >= 0.5 or (texts and name.lower() == "id")):
        return 2 + share
    if share <= 0.9:
        return 0
    if any(map(_MEASURE.fullmatch, texts)):
        return 0
    if _LIKELY_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)):
        return 1 + share
    if not all(map(_INTEGER.fullmatch, texts)):
        coded = first and all(re.search(r"\d", text) for text in texts)
        return share if rows > _FEW_ROWS or coded else 0
    numbers, widths = [int(text) for text in texts], {len(text) for text in texts}
    padded = len(widths) == 1 and any(re.match(r"0\d", text) for text in texts)
    # Measurements in so narrow a range would have ties, so these are serial numbers.
    serial = rows > _FEW_ROWS and share == 1 and max(numbers) - min(numbers) < 2 * rows
    return share if padded or serial else 0
