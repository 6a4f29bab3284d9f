"""Reading a spreadsheet as text cells, so that it meets the same checks as a CSV file."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ..core.errors import listing
from .layout import HEAD_ROWS, find_layout
from .options import WORKBOOK, Options, option

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


class Sheet:
    """One sheet of a workbook: its `names`, and its rows as one block of text columns."""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        options.refuse("A workbook", "sep", "encoding")
        values = cell_values(path, options.sheet, expected, options.flag_prefix)[options.skip :]
        fractions = any(isinstance(x, float) and x % 1 for row in values for x in row)
        self.sep = WORKBOOK if fractions else ","  # text alone is read as in a CSV file with commas
        rows = [[cell_text(value, options.decimal or ".") for value in row] for row in values]
        self.names, above, self.index, body = find_layout(rows[:HEAD_ROWS], options, expected)
        below = (row if any(row) else [] for row in rows[above:])
        self._table = body.cases([*enumerate(below, options.skip + above + 1)])

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with the columns in the order of `names`."""
        yield self._table


def cell_values(
    path: Path, name: str | None, expected: Collection[str] = (), flag_prefix: str = ""
) -> list[Sequence[object]]:
    """Return the cells of a sheet: by default the one that holds a table of `expected` columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            if name is not None and name not in book.sheet_names:
                raise ValueError(f"There is no sheet {name!r}, only {listing(book.sheet_names)}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            titles = shown if name is None else [name]
            sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
            tables = _candidate_sheets([sheet for sheet in sheets if sheet.height], expected)
            if len(tables) > 1:
                raise ValueError(
                    f"The sheets {listing((sheet.name for sheet in tables), most=30)} each hold a "
                    f"table. Choose one, as in {option('sheet', tables[0].name, flag_prefix)}."
                )
            if not tables:
                return []
            (sheet,) = tables
            # Empty rows on top are kept, so that skip and messages count rows as the sheet does.
            top = sheet.start[0] if sheet.start else 0
            return [*[[""] * sheet.width] * top, *sheet.to_python(preserve_errors=True)]
    except CalamineError as error:
        raise ValueError(f"The file is damaged, or is not a workbook: {error}.") from None


def _candidate_sheets(
    sheets: list["CalamineSheet"], expected: Collection[str]
) -> list["CalamineSheet"]:
    """Set aside the sheets that lack the expected names, and those with just a column of notes."""

    def has_names(sheet: "CalamineSheet") -> bool:
        cells = (cell for row in sheet.to_python(nrows=HEAD_ROWS) for cell in row)
        texts = {cell_text(cell, ".").strip().casefold() for cell in cells}
        return {str(name).casefold() for name in expected} <= texts

    sheets = [sheet for sheet in sheets if has_names(sheet)] or sheets
    return [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets


def cell_text(value: object, decimal: str) -> str:
    """Return a cell as a CSV file would hold it."""
    if not isinstance(value, float):
        return str(getattr(value, "value", value))  # an error cell holds its text, such as #REF!
    if value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return repr(value).replace(".", decimal)
