"""Reading a spreadsheet as text cells, so that it meets the same checks as a CSV file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..core.errors import listing
from .delimited import text_table
from .layout import HEAD_ROWS, find_layout
from .options import Options

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


class Sheet:
    """One sheet of a workbook: its `names`, and its rows as one block of text columns."""

    sep = ","  # as in a CSV file with commas, 1.234 has a decimal point

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        mark = options.decimal or "."
        rows = [
            [cell_text(value, mark) for value in row]
            for row in cell_values(path, options.sheet)[options.skip :]
        ]
        layout = find_layout(rows[:HEAD_ROWS], options, expected)
        self.names, self.index = layout.names, layout.index
        self._table = text_table([r for r in rows[layout.above :] if any(r)], len(self.names))

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with the columns in the order of `names`."""
        yield self._table


def cell_values(path: Path, name: str | None) -> list[list[Any]]:
    """Return the cells of a sheet, by default the first that holds any."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            if name is not None and name not in book.sheet_names:
                raise ValueError(f"There is no sheet {name!r}, only {listing(book.sheet_names)}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            titles = shown if name is None else [name]
            sheets = (book.get_sheet_by_name(title, load_merged_cells=False) for title in titles)
            sheet = next((sheet for sheet in sheets if sheet.height), None)
            if sheet is None or sheet.start is None:
                return []
            return [[""] * sheet.width] * sheet.start[0] + sheet.to_python(preserve_errors=True)
    except CalamineError as error:
        raise ValueError(f"The file is damaged, or is not a workbook: {error}.") from None


def cell_text(value: Any, decimal: str) -> str:
    """Return a cell as a CSV file would hold it."""
    if not isinstance(value, float):
        return str(getattr(value, "value", value))  # an error cell holds its text, such as #REF!
    if value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return repr(value).replace(".", decimal)
