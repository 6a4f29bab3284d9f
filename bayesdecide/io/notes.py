"""Separating the data rows below a header from empty rows, headings and notes."""

import re

import pyarrow as pa

from ..core.errors import listing
from .cells import are_values
from .totals import is_total

NOTE = re.compile(r"(?i)(source|note|quelle|fuente|fonte)s? ?:|[*©†#] ")
_NOTE_MARKS = re.compile(r"\w:( |$)|^[*(©†]|^# |^[-=_#`]{3}")

type Row = list[str]


class TableBody:
    """The rows below a header. A note is recognised by comparison with the `first` data rows."""

    def __init__(self, names: list[str], head: list[Row]) -> None:
        self.width = len(names)
        # The number of columns up to the last that has a name.
        self.named = max((at + 1 for at, name in enumerate(names) if name), default=self.width)
        self.first = [row for row in head if self._fits(row) and not self.may_be_note(row)]
        self._first_cells = [row[0].strip() for row in self.first]

    def cases(self, rows: list[tuple[int, Row]], *, last: bool = True) -> pa.Table:
        """Return the data among (line number, row) pairs. `last` says that they end the file."""
        footer = len(rows)
        while last and footer and self.may_be_note(rows[footer - 1][1]):
            footer -= 1
        # An empty line sets a row apart, unless the data rows have empty lines between them too.
        cases, after_blank, double_spaced = [], False, False
        for at, (line, row) in enumerate(rows):
            set_apart = after_blank and not double_spaced
            heading = set_apart and count_filled(row) == 1 and (self.named > 2 or len(row) == 1)
            if not row or (self.width > 1 and not "".join(row).strip()):
                after_blank = True
            elif len(row) != self.width and is_comment(row):
                continue
            elif (heading or at >= footer) and self._is_note(line, row, set_apart):
                after_blank, double_spaced = True, False
            elif self._fits(row):
                cases.append(row)
                after_blank, double_spaced = False, after_blank
            else:
                raise ValueError(
                    f"Line {line} has {len(row)} cells where the table has {self.width}: "
                    f"{listing((cell[:40] for cell in row), most=5)}. Correct or delete it. "
                    "A cell that holds the separator needs quotes, and a quote must be closed."
                )
        return self.table(cases)

    def table(self, rows: list[Row]) -> pa.Table:
        """Turn rows into columns of text."""
        rows = [row if len(row) >= self.width else row + [""] * self.width for row in rows]
        columns = [[row[at] for row in rows] for at in range(self.width)]
        return pa.table({str(at): pa.array(x, pa.string()) for at, x in enumerate(columns)})

    def may_be_note(self, row: Row) -> bool:
        """Return whether a row is empty, or starts with words and has too few cells for data."""
        text = _first_text(row)
        sparse = count_filled(row) <= (self.width / 2 if text.endswith(":") else 1)
        if not text or self.width == 1 or (self._fits(row) and not sparse):
            return not text
        return bool(re.search(r"[^\W\d]{2}|^[-=_*#`]{3}", text)) and not are_values([text])[0]

    def _fits(self, row: Row) -> bool:
        """Return whether a row has the table's width, give or take separators at its end."""
        return len(row) >= self.named and not "".join(row[self.width :]).strip()

    def _is_note(self, line: int, row: Row, set_apart: bool) -> bool:
        """Return whether a row is a note, and not a case that lacks cells. Raise if unclear.

        The evidence is an empty line above it (`set_apart`), marks such as ``Source:`` or ``*``,
        and more words than the first cell of a case has.
        """
        text, first_cells = _first_text(row), self._first_cells
        if not first_cells or text in first_cells or not self.may_be_note(row):
            return False
        marked, words = bool(_NOTE_MARKS.search(text)), len(text.split())
        longest = max(len(other.split()) for other in first_cells)  # names may be long too
        among_values = words > 1 and bool(are_values(first_cells).mean() > 0.5)
        if set_apart and (marked or (is_total(text) and not self._fits(row))):
            return True
        if set_apart and count_filled(row) == 1:
            if words > longest + 3 or _style(text) not in map(_style, first_cells):
                return True
            raise ValueError(
                f"Line {line}, {text[:60]!r}, may be a note or a case that lacks values. "
                "Delete it or, if it is a case, the empty line above it."
            )
        lower_case = sum(not word.istitle() for word in text.split())
        if not self._fits(row):
            return (
                marked
                or among_values
                or (lower_case > 1 and words > max(2 if set_apart else 3, longest))
            )
        wordy = among_values or (
            words > 2 if marked else lower_case > 2 and words > max(4, longest + 1)
        )
        return (
            count_filled(row) == 1 and text == row[0].strip() and (wordy or bool(NOTE.match(text)))
        )


def is_comment(row: Row) -> bool:
    """Return whether a row starts with ``#``, other than in a value like ``#12`` or ``#N/A``."""
    opening = row[0].lstrip()
    return opening.startswith("#") and (len(row) == 1 or opening[1:2] in ("", " ", "#"))


def count_filled(row: Row) -> int:
    """Count the cells that hold anything."""
    return sum(map(bool, map(str.strip, row)))


def _first_text(row: Row) -> str:
    return next(filter(None, map(str.strip, row)), "")


def _style(text: str) -> tuple[bool, ...]:
    """Return the features of a text that set names, codes, labels and sentences apart."""
    letters = text[:1].isupper(), text.istitle(), text.isupper(), text.islower()
    return *letters, " " in text, bool(re.search(r"\d", text))
