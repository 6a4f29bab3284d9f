"""Reading cases together with the columns that name them."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import xarray as xr

from .atomic import FilePath
from .columns import RowLabels
from .options import Options
from .reader import Reader, about_file
from .spellings import respelt
from .typed import TypedColumn, TypedFile, is_text

_SAMPLE, _FEW = 2000, 20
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
    path: FilePath, *, unwanted: Collection[Any] = (), rows: int = 100_000, **options: Any
) -> Iterator[xr.Dataset]:
    """Yield the pieces of `iter_table`, with the other columns that identify the rows as coords.

    They are read in the same pass, exactly as they are written. None is `unwanted`, and there are
    none if the rows have labels of a name already.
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


def _identifiers(reader: Reader, unwanted: Collection[Any]) -> list[str]:
    """Return the spare columns that are named as identifiers, or else the likeliest other one."""
    if reader.index and not re.match(r"__index_level_|column_1$|Unnamed", reader.index):
        return []
    names, source = reader.names, reader.source
    taken = {*map(reader.stored, reader.columns), *(respelt(str(x), names) for x in unwanted)}
    spare = [x for x in names if x not in taken and x != "obs" and names.count(x) == 1]
    if not spare:
        return []
    if isinstance(source, TypedFile):
        blocks = source.blocks(spare)
    else:
        blocks = (block.rename_columns(names) for block in source.blocks())
    if (block := next(filter(len, blocks), None)) is None:
        return []
    block = block[: min(max(len(block) - 1, _FEW + 1), _SAMPLE)]  # the last row may be of sums
    ranks = {name: _rank(name, _texts(block[name]), len(block), name == names[0]) for name in spare}
    best = max(spare, key=ranks.__getitem__)
    return [name for name in spare if ranks[name] > 2] or ([best] if ranks[best] else [])


def _texts(cells: pa.ChunkedArray) -> list[str]:
    """Return the cells that are not empty, or none if their type is not one for names."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):  # as a gap makes of integers
        numbers = [x for x in cells.to_pylist() if x is not None and x == x]
        return [f"{x:.0f}" for x in numbers] if all(float(x).is_integer() for x in numbers) else []
    if not (is_text(kind) or pa.types.is_integer(kind)):
        return []
    return [text for x in cells.to_pylist() if x is not None and (text := str(x).strip())]


def _rank(name: str, cells: list[str], rows: int, first: bool) -> float:
    """Say how surely a column identifies the rows; 0 if it does not."""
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
        return share * (rows > _FEW or coded)
    numbers, widths = [int(text) for text in texts], {len(text) for text in texts}
    padded = len(widths) == 1 and any(re.match(r"0\d", text) for text in texts)
    # Amounts that lay this close together would have come out equal here and there.
    serial = rows > _FEW and share == 1 and max(numbers) - min(numbers) < 2 * rows
    return share * (padded or serial)
