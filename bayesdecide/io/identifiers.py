"""Finding the column of a file that names its rows."""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from .atomic import FilePath
from .cells import Cells
from .options import Options
from .output_cells import is_text
from .reader import Reader, about_file
from .spellings import respelt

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


def find_identifier(path: FilePath, used: Collection[Any], **options: Any) -> str | None:
    """Return the column, not among those `used`, whose name and first values identify the rows.

    There is none if the rows have labels of a name already.
    """
    with about_file(path, folder=True) as file:
        reader = Reader(file, Options(**options, columns=[]))
        if reader.index and not re.match(r"__index_level_|column_1$|Unnamed", reader.index):
            return None
        taken = {reader.index, *(respelt(str(name), reader.names) for name in used)}
        spare = [x for x in reader.names if x not in taken and reader.names.count(x) == 1]
        if not spare:
            return None
        block = next(Reader(file, Options(**options, columns=spare)).blocks(_SAMPLE))
    ranks = {
        name: _rank(name, _distinct(block.columns[name]), block.size, name == reader.names[0])
        for name in spare
    }
    best = max(spare, key=ranks.__getitem__)
    return best if ranks[best] else None


def _distinct(cells: Cells | pa.ChunkedArray) -> list[str]:
    """Return the different texts of a column, or none if its type is not one for names."""
    if isinstance(cells, Cells):
        values = cells.coded[1]
    else:
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        values = cells if is_text(kind) or pa.types.is_integer(kind) else cells[:0]
    return list({str(value) for value in values.to_pylist() if value not in (None, "")})


def _rank(name: str, texts: list[str], rows: int, first: bool) -> float:
    """Say how surely a column identifies the rows; 0 if it does not."""
    share = len(texts) / rows
    if share <= 0.9:
        return 0
    if _SURE_NAME.search(name):
        return 2 + share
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
