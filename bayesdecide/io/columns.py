"""Deciding what a column is: numbers, dates, booleans or labels.

A `Column` first sees every block of a file, then settles on a kind, then converts the blocks. So
the kind does not depend on where the file is cut, and a block is never read by a guess.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .cells import (
    DATES,
    GAPS,
    NUMBERS,
    WORDS,
    Cells,
    Shape,
    label_text,
    matches,
    to_dates,
    to_numbers,
)
from .options import Options, option
from .spellings import KnownLabels, merge_spellings

MOST_LABELS = 10_000  # with more distinct texts a column is ids or free text, and left as it is
_MANY_VALUES, _FEW_WORDS = 30, 10  # so many distinct values beside so few words are no labels
_MARKS = {".": Shape.POINT, ",": Shape.COMMA}  # the shape that proves each decimal mark
_ORDERS = {True: Shape.DAY_FIRST, False: Shape.MONTH_FIRST}
_WITH_UNIT = re.compile(r"[(-]?([$€£¥₹]? ?)-?(\d(?:[\d.,' ]*\d)?)( ?[$€£¥₹%]| ?[^\W\d]{1,8})?\)?")


class Column:
    """One column of text on its way to values."""

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.gaps = GAPS if options.missing is None else tuple(map(str, options.missing))
        self.counts: Counter[Shape] = Counter()
        self.examples: dict[Shape, str] = {}
        self.words: Counter[str] = Counter()
        self.values: set[str] = set()  # some of the distinct numbers or dates beside the words
        self.kind = "labels"
        self.decimal, self.dayfirst = ".", False
        self.merged: dict[str, str] = {}
        self.subject = f"Column {name!r}"
        self.forced = name in (options.categorical or ())
        self.known = None
        if isinstance(options.categorical, Mapping) and len(options.categorical.get(name, ())):
            self.known = KnownLabels(options.categorical[name], options.case)

    def count(self, shapes: Iterable[Shape]) -> int:
        """Count the cells seen so far that have one of these shapes."""
        return sum(self.counts[shape] for shape in shapes)

    def observe(self, cells: Cells) -> None:
        """Take note of what one block holds."""
        if not self.forced and self.options.decimal != "," and cells.plain:
            shape, values = cells.plain
            gaps = int(np.isnan(values).sum()) if values.dtype.kind == "f" else 0
            self.counts.update({shape: len(values) - gaps, Shape.GAP: gaps})
            if len(self.values) < _MANY_VALUES:
                self.values.update(map(label_text, np.unique(values[:2000])[:_MANY_VALUES]))
            return
        codes, texts = cells.coded
        rows = np.bincount(codes)
        for shape in map(Shape, np.unique(cells.shapes)):
            here = cells.shapes == shape
            self.counts[shape] += int(rows[here].sum())
            if shape not in self.examples:
                self.examples[shape] = cells.place(np.argmax(here))
        if len(self.values) < _MANY_VALUES:
            some = np.flatnonzero(np.isin(cells.shapes, NUMBERS + DATES))[:_MANY_VALUES]
            self.values.update(texts.take(some).to_pylist())
        if len(self.words) <= MOST_LABELS:
            worded = np.isin(cells.shapes, [*WORDS, Shape.BOOLEAN, Shape.VOID])
            some = np.flatnonzero(worded)[: 2 * MOST_LABELS]
            for text, count in zip(texts.take(some).to_pylist(), rows[some].tolist(), strict=True):
                self.words[text] += count

    def settle_kind(self) -> None:
        """Choose the kind, once every block has been seen."""
        numbers, dates, words = (self.count(shapes) for shapes in (NUMBERS, DATES, WORDS))
        booleans = self.counts[Shape.BOOLEAN]
        if booleans and not (numbers or dates or words or self.known):
            self.kind = "booleans"
        elif self.name in (self.options.numeric or ()):
            self._become("numbers", NUMBERS)
        elif self.forced or self._is_ids():
            self.kind = "labels"
        elif dates > numbers and self._outweighs_words(dates):
            self._become("dates", DATES)
        elif self._outweighs_words(numbers) or self.counts.total() == self.counts[Shape.GAP]:
            self._become("numbers", NUMBERS)
        else:
            self._refuse_units()
        if self.kind == "labels" and not self.known and len(self.words) <= MOST_LABELS:
            self.merged = merge_spellings(self.name, self.words, self.options.case)

    def _is_ids(self) -> bool:
        """Tell whole numbers that are names: padded with zeros, very long, or among codes."""
        whole = self.count(NUMBERS) == self.count([Shape.INTEGER, Shape.DIGITS])
        digits, integers = self.counts[Shape.DIGITS], self.counts[Shape.INTEGER]
        if whole and digits and integers >= (20 if digits == 1 else 100 * digits):
            raise ValueError(
                f"{self.subject} holds numbers, but {self.examples[Shape.DIGITS]} looks like "
                f"an id. Pass {option('numeric', self.name)} or {option('categorical', self.name)}."
            )
        return whole and (digits > 0 or self.counts[Shape.CODE] >= 3)

    def _outweighs_words(self, count: int) -> bool:
        """Tell whether the words are strays: fewer than the values, or of far fewer kinds."""
        few = _FEW_WORDS if len(self.values) >= _MANY_VALUES else 2
        return count > 0 and (count >= self.count(WORDS) or len(self.words) <= few)

    def _become(self, kind: str, shapes: list[Shape]) -> None:
        for shape, example in self.examples.items():
            if shape not in (*shapes, Shape.GAP, Shape.VOID):
                raise ValueError(
                    f"{self.subject} should hold {kind}, but has {example}. Correct that "
                    "cell; or, if it means 'no value', list it in missing (--missing); or, if the "
                    f"column holds labels, pass {option('categorical', self.name)}."
                )
        self.kind = kind

    def _refuse_units(self) -> None:
        """Refuse amounts such as ``$1,200`` or ``39.1 mm``, but not labels like ``36 months``."""
        found = {text: m for text in self.words if (m := _WITH_UNIT.fullmatch(text))}
        units = {(m[1] + (m[3] or "")).strip() for m in found.values()}
        if len(units) != 1 or 2 * len(found) <= len(self.words):
            return
        fractional = any(re.search("[.,]", m[2]) for m in found.values())
        if fractional or len(found) > 12 or not units.pop().isalpha():
            raise ValueError(
                f"{self.subject} holds numbers with a unit, such as {next(iter(found))!r}. "
                f"Save plain numbers or, if they are labels, pass "
                f"{option('categorical', self.name)}."
            )

    def settle_decimal(self, marks: set[str], sep: str) -> None:
        """Choose the decimal mark, given the `marks` that the file's columns have proved."""
        given = self.options.decimal
        own = [mark for mark, shape in _MARKS.items() if self.counts[shape]]
        if own and own != [given or own[0]]:
            wrong = _MARKS["." if given == "," else ","]
            raise ValueError(
                f"{self.subject} has {self.examples[wrong]}, but its decimal mark is "
                f"{given or '.'!r}{'' if given else ' elsewhere'}. Use one mark throughout."
            )
        doubts = [s for s in (Shape.EITHER_COMMA, Shape.EITHER_POINT) if self.counts[s]]
        if given or own or not doubts:
            self.decimal = given or (own or ["."])[0]
        elif marks == {"."} or (marks == {","} and sep != ","):
            (self.decimal,) = marks
        elif marks or doubts[0] == Shape.EITHER_COMMA or sep in ";\t":
            choices = (option("decimal", mark, self.options.flag_prefix) for mark in _MARKS)
            raise ValueError(
                f"{self.subject} has {self.examples[doubts[0]]}, whose mark may set off "
                f"decimals or thousands. Name the decimal mark: {' or '.join(choices)}."
            )

    def settle_date_order(self, orders: set[bool]) -> None:
        """Choose between day first and month first, given the `orders` that the file has proved."""
        given = self.options.dayfirst
        own = {order for order, shape in _ORDERS.items() if self.counts[shape]}
        chosen = own | {given} if given is not None else own
        if len(chosen) > 1:
            raise ValueError(
                f"{self.subject} has {' and '.join(self.examples[_ORDERS[o]] for o in own)}, "
                f"so its dates are not all {'month' if given is False else 'day'} first."
            )
        if len(chosen := chosen or orders) == 1:
            (self.dayfirst,) = chosen
        elif self.counts[Shape.EITHER_DATE]:
            raise ValueError(
                f"{self.subject} has {self.examples[Shape.EITHER_DATE]}, where the day or "
                f"the month may come first. Pass {option('dayfirst', True)} or "
                f"{option('dayfirst', False)}; or, for codes, {option('categorical', self.name)}."
            )

    def convert(self, cells: Cells) -> NDArray[Any]:
        """Return the values of one block."""
        if self.kind == "numbers":
            return self._numbers(cells)
        reader = {"dates": self._dates, "booleans": self._booleans, "labels": self._labels}
        return reader[self.kind](cells)[cells.coded[0]]

    def _numbers(self, cells: Cells) -> NDArray[Any]:
        if self.decimal == "." and cells.plain:
            values = cells.plain[1]
        else:
            codes, texts = cells.coded
            present = np.isin(cells.shapes, NUMBERS)
            values = np.full(len(texts), np.nan)
            values[present] = to_numbers(texts.filter(present), self.decimal)
            values = values[codes]
        # A code such as -999 also stands for -999.0.
        if coded := [float(gap) for gap in self.gaps if re.fullmatch(r"-?\d+(\.\d+)?", gap)]:
            return np.where(np.isin(values, coded), np.nan, values)
        whole = self.counts[Shape.INTEGER] == self.counts.total()
        return values.astype(np.int64 if whole else np.float64, copy=False)

    def _dates(self, cells: Cells) -> NDArray[Any]:
        present = np.isin(cells.shapes, DATES)
        dates = np.full(len(present), "NaT", "datetime64[us]")
        dates[present] = to_dates(cells.coded[1].filter(present), self.dayfirst)
        if (wrong := present & np.isnat(dates)).any():
            raise ValueError(
                f"{self.subject} has {cells.place(np.argmax(wrong))}, which is no date. "
                "Correct that cell."
            )
        return dates

    def _booleans(self, cells: Cells) -> NDArray[Any]:
        values = matches(cells.coded[1], "(?i:true)")
        if self.counts[Shape.BOOLEAN] == self.counts.total():
            return values
        return np.where(cells.shapes == Shape.BOOLEAN, values.astype(object), np.nan)

    def _labels(self, cells: Cells) -> NDArray[Any]:
        texts = cells.coded[1]
        # A program that meets a gap among the codes 1 and 2 saves them as 1.0 and 2.0.
        labels = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
        values = labels.to_numpy(zero_copy_only=False)
        if self.merged:
            values[:] = [self.merged.get(label, label) for label in values]
        values[cells.shapes == Shape.GAP] = np.nan
        if self.known:
            values[:] = [*map(self.known.find, texts.to_pylist(), values)]
        return values


class RowLabels(Column):
    """The column of row labels: integers if that changes none of them, otherwise text."""

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, Options(missing=()))
        self.whole = name not in (options.categorical or ())

    def observe(self, cells: Cells) -> None:
        if cells.plain and cells.plain[1].dtype.kind == "i":
            return
        texts = cells.coded[1]
        self.whole = self.whole and bool(matches(texts, r"0|-?[1-9]\d{0,14}").all())
        if (empty := pc.index(texts, "").as_py()) >= 0:
            raise ValueError(
                f"{self.subject} labels the rows, but has {cells.place(empty)}. "
                "Give every row a label."
            )

    def convert(self, cells: Cells) -> NDArray[Any]:
        if self.whole and cells.plain:
            return cells.plain[1]
        codes, texts = cells.coded
        return (texts.cast(pa.int64()) if self.whole else texts).to_numpy(False)[codes]


def settle(columns: Iterable[Column], sep: str) -> None:
    """Settle every column. One that proves a decimal mark or a date order helps the others."""
    columns = [column for column in columns if not isinstance(column, RowLabels)]
    for column in columns:
        column.settle_kind()
    numbers = [column for column in columns if column.kind == "numbers"]
    proved = {mark for mark, shape in _MARKS.items() if any(c.counts[shape] for c in numbers)}
    for column in numbers:
        column.settle_decimal(proved, sep)
    dates = [column for column in columns if column.kind == "dates"]
    shown = {order for order, shape in _ORDERS.items() if any(c.counts[shape] for c in dates)}
    for column in dates:
        column.settle_date_order(shown)
