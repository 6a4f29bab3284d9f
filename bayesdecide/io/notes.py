"""Telling the cases below a header from empty rows, headings and notes."""

import re

import pyarrow as pa

from ..core.errors import listing
from .cells import are_values
from .totals import is_total

NOTE = re.compile(r"(?i)(source|note|quelle|fuente|fonte)s? ?:|[*©†#] ")
_MARKS = re.compile(r"\w:( |$)|^[*(©†]|^# |^[-=_#`]{3}")

type Row = list[str]


class TableBody:
    """The rows below a header, judged by how the `first` cases begin."""

    def __init__(self, names: list[str], head: list[Row]) -> None:
        self.width = len(names)
        self.named = max((at + 1 for at, name in enumerate(names) if name), default=self.width)
        self.first = [row for row in head if self._fits(row) and not self.may_be_no_case(row)]
        self._openings = [row[0].strip() for row in self.first]

    def cases(self, rows: list[tuple[int, Row]], *, last: bool = True) -> pa.Table:
        """Return the cases among numbered rows, which may be the `last` of the file."""
        foot = len(rows)
        while last and foot and self.may_be_no_case(rows[foot - 1][1]):
            foot -= 1
        cases, gap, spaced = [], False, False  # where every row is `spaced`, a gap says nothing
        for at, (line, row) in enumerate(rows):
            apart = gap and not spaced
            heading = apart and filled(row) == 1 and (self.named > 2 or len(row) == 1)
            if not row or (self.width > 1 and not "".join(row).strip()):
                gap = True
            elif len(row) != self.width and is_comment(row):
                continue
            elif (heading or at >= foot) and self._is_note(line, row, apart):
                gap, spaced = True, False
            elif self._fits(row):
                cases.append(row)
                gap, spaced = False, gap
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

    def may_be_no_case(self, row: Row) -> bool:
        """Tell a row that is empty, or starts with words and lacks the cells of a case."""
        text = _opening(row)
        sparse = filled(row) <= (self.width / 2 if text.endswith(":") else 1)
        if not text or self.width == 1 or (self._fits(row) and not sparse):
            return not text
        return bool(re.search(r"[^\W\d]{2}|^[-=_*#`]{3}", text)) and not are_values([text])[0]

    def _fits(self, row: Row) -> bool:
        """Separators may be missing or left over at the end of a row."""
        return len(row) >= self.named and not "".join(row[self.width :]).strip()

    def _is_note(self, line: int, row: Row, apart: bool) -> bool:
        """Tell a note from a case that lacks cells. Raise at a row that may be either."""
        text, openings = _opening(row), self._openings
        if not openings or text in openings or not self.may_be_no_case(row):
            return False
        marked, words = bool(_MARKS.search(text)), len(text.split())
        longest = max(len(other.split()) for other in openings)  # names may be long too
        unlike = words > 1 and bool(are_values(openings).mean() > 0.5)
        if apart and (marked or (is_total(text) and not self._fits(row))):
            return True
        if apart and filled(row) == 1:
            if words > longest + 3 or _style(text) not in map(_style, openings):
                return True
            raise ValueError(
                f"Line {line}, {text[:60]!r}, may be a note or a case that lacks values. "
                "Delete it or, if it is a case, the empty line above it."
            )
        plain = sum(not word.istitle() for word in text.split())
        if not self._fits(row):
            return marked or unlike or (plain > 1 and words > max(3 - apart, longest))
        wordy = unlike or (words > 2 if marked else plain > 2 and words > max(4, longest + 1))
        return filled(row) == 1 and text == row[0].strip() and (wordy or bool(NOTE.match(text)))


def is_comment(row: Row) -> bool:
    """Tell a row that opens with ``#``, unless that starts an id such as ``#12`` or ``#N/A``."""
    opening = row[0].lstrip()
    return opening.startswith("#") and (len(row) == 1 or opening[1:2] in ("", " ", "#"))


def filled(row: Row) -> int:
    """Count the cells that hold anything."""
    return sum(map(bool, map(str.strip, row)))


def _opening(row: Row) -> str:
    return next(filter(None, map(str.strip, row)), "")


def _style(text: str) -> tuple[bool, ...]:
    """Describe a text as one would to tell a name, a code, a label and a sentence apart."""
    letters = text[:1].isupper(), text.istitle(), text.isupper(), text.islower()
    return *letters, " " in text, bool(re.search(r"\d", text))
