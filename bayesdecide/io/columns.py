"""Deciding what a column is: numbers, dates, booleans or labels.

A `Column` first sees every block of a file, then settles on a kind, then converts the blocks. So
the kind does not depend on where the file is cut, and a block is never read by a guess.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..core.tables import CATEGORICAL
from .amounts import is_currency, is_multiple, is_unit
from .cells import DATES, GAPS, NUMBERS, PROOF, WORDS, Cells, Shape, label_text, matches, to_dates
from .options import READ_AS, Options, option
from .spellings import KnownLabels, merge_spellings

MOST_LABELS = 10_000  # with more distinct texts a column is ids or free text, and left as it is
_MANY_VALUES, _FEW_WORDS = 30, 10  # so many distinct values beside so few words are no labels
_FEW_AMOUNTS, _FEW_UNITS = 12, 5  # "36 months" is a label, and so is "12 Mill Lane"
_ORDERS = {True: Shape.DAY_FIRST, False: Shape.MONTH_FIRST}
_BAND = re.compile(
    r"(?i)(([<>≤≥]=?|over|under|(more|less) than) ?\W?\d+"
    r"|\W?\d+\W? ?(\+|or \w+|([-\u2013/]|to) ?\W?\d+))\W?( [a-z]+)?"
)


class Tally:
    """What the blocks of a column have held so far."""

    def __init__(self) -> None:
        self.counts: Counter[Shape] = Counter()
        self.examples: dict[Shape, str] = {}
        self.words: Counter[str] = Counter()
        self.values: set[str] = set()  # some of the distinct numbers or dates beside the words

    def count(self, shapes: Iterable[Shape]) -> int:
        """Count the cells that have one of these shapes."""
        return sum(self.counts[shape] for shape in shapes)

    def add_plain(self, shape: Shape, values: NDArray[Any]) -> None:
        """Take note of a block of plain values."""
        gaps = 0 if values.dtype.kind == "i" else np.count_nonzero(np.isnan(values))
        self.counts.update({shape: len(values) - gaps, Shape.GAP: gaps})
        if len(self.values) < _MANY_VALUES:
            self.values.update(map(label_text, np.unique(values[:2000])[:_MANY_VALUES]))

    def add(self, cells: Cells) -> None:
        """Take note of any other block."""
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

    def outweighs_words(self, count: int) -> bool:
        """Tell whether the words are strays: fewer than `count` values, or of far fewer kinds."""
        few = _FEW_WORDS if len(self.values) >= _MANY_VALUES else 2
        return count > 0 and (count >= self.count(WORDS) or len(self.words) <= few)

    def is_banded(self) -> bool:
        """Tell classes such as ``0, 1, 2, 3+``, and seasons such as ``2011-12, 2012-13``."""
        bands = [word for word in self.words if re.search(r"\d", word)]
        classes = self.count([Shape.INTEGER, Shape.MONTH]) == self.count(NUMBERS + DATES)
        few = len(self.values) < _MANY_VALUES
        return bool(bands) and classes and few and all(map(_BAND.fullmatch, bands))


class Column:
    """One column of text on its way to values."""

    def __init__(self, name: str, options: Options, gaps: tuple[str, ...] | None = None) -> None:
        self.name, self.options, self.subject = name, options, f"Column {name!r}"
        self.before = options.recall(name)
        self.record = recorded_options(options, self.before)
        self.case, missing = self.record.get("case"), self.record.get("missing")
        self.gaps = (*(gaps or ()), *(missing or ())) if gaps or missing is not None else GAPS
        self.seen = Tally()
        self.bare: Tally | None = None  # the same without units, once there have been any
        self.units: dict[str, str] = {}  # each with an example
        self.notes: dict[str, str] = {}  # examples of what may turn out to be wrong
        self.kind, self.unit, self.decimal, self.dayfirst = "labels", "", ".", False
        self.merged: dict[str, str] = {}
        self.numeric = name in (options.numeric or ())
        self.marked = name in (options.categorical or ())
        self.wanted = "numbers" if self.numeric else self.before.get("kind")
        self.forced = self.marked or self.wanted == "labels"
        labels = (
            options.categorical.get(name, ()) if isinstance(options.categorical, Mapping) else ()
        )
        if self.forced and not len(labels) and name in options.like:
            labels = pd.Series(options.like[name].values[:100_000]).dropna().unique()
            labels = labels if len(labels) <= MOST_LABELS else ()
        self.known = KnownLabels(labels, self.case) if len(labels) else None

    @property
    def attrs(self) -> dict[str, Any]:
        """What the column's variable carries."""
        unit = {"unit": self.unit} if self.unit else {}
        record = json.dumps({"kind": self.kind} | unit | self.record, ensure_ascii=False)
        return {READ_AS: record} | ({CATEGORICAL: 1} if self.marked else {})

    @property
    def takes_plain(self) -> bool:
        """Whether cells that Arrow can cast need no closer look."""
        return not self.forced and self.options.decimal != "," and self.wanted != "dates"

    def observe(self, cells: Cells) -> None:
        """Take note of what one block holds."""
        if self.before.get("unit") == "%" and (np.abs(cells.numbers(".")) > 1).any():
            self.notes["above 1"] = ""
        if self.takes_plain and cells.plain and (cells.plain[0] != Shape.DATE or not self.wanted):
            for tally in filter(None, (self.seen, self.bare)):
                tally.add_plain(*cells.plain)
            if cells.plain[0] != Shape.DATE and (np.abs(cells.plain[1][:2000]) > 0).any():
                self.notes["no unit"] = "numbers"
            return
        if not self.forced:
            self._observe_values(cells)
        self.seen.add(cells)

    def _observe_values(self, cells: Cells) -> None:
        bare, units = cells.amounts
        for at, unit in pd.Series(units).dropna().drop_duplicates()[: _FEW_UNITS + 1].items():
            self.units.setdefault(unit, cells.place(at))
        if self.units:
            self.bare = self.bare or deepcopy(self.seen)
            self.bare.add(bare)
        sure = np.isin(cells.shapes, DATES) & (cells.shapes != Shape.EITHER_DATE)
        unitless = np.isin(cells.shapes, NUMBERS) & ~matches(cells.coded[1], "[0.,]+")
        for note, found in (("no date", sure & np.isnat(cells.dates)), ("no unit", unitless)):
            if found.any():
                self.notes.setdefault(note, cells.place(np.argmax(found)))

    def settle_kind(self) -> None:
        """Choose the kind, once every block has been seen."""
        seen = self.seen
        numbers, dates, words = (seen.count(shapes) for shapes in (NUMBERS, DATES, WORDS))
        if seen.counts[Shape.BOOLEAN] and not (numbers or dates or words or self.known):
            self.kind = "booleans"
        elif self.forced:
            self.kind = "labels"
        elif self.wanted == "dates":
            self._become("dates")
        elif self.wanted != "numbers" and (self._is_ids() or (self.bare or seen).is_banded()):
            self.kind = "labels"
        elif self.bare and (self.wanted == "numbers" or self._is_amounts(self.bare)):
            self.seen = self.bare
            self._become("numbers")
        elif self.wanted != "numbers" and dates > numbers and seen.outweighs_words(dates):
            self._become("dates")
        elif self.wanted == "numbers" or seen.outweighs_words(numbers):
            self._become("numbers")
        elif seen.counts.total() == seen.counts[Shape.GAP]:
            self.kind = "numbers"
        if self.kind == "labels" and not self.known and len(seen.words) <= MOST_LABELS:
            self.merged = merge_spellings(self.name, seen.words, self.case)

    def _is_ids(self) -> bool:
        """Tell whole numbers that are names: padded with zeros, very long, or among codes."""
        seen = self.seen
        digits, integers = seen.counts[Shape.DIGITS], seen.counts[Shape.INTEGER]
        whole = seen.count(NUMBERS) == digits + integers
        if whole and digits and integers >= (20 if digits == 1 else 100 * digits):
            raise ValueError(
                f"{self.subject} holds numbers, but {seen.examples[Shape.DIGITS]} looks like "
                f"an id. Pass {option('numeric', self.name)} or {option('categorical', self.name)}."
            )
        return whole and (digits > 0 or seen.counts[Shape.CODE] >= 3)

    def _is_amounts(self, bare: Tally) -> bool:
        """Tell ``$1,200`` and ``39.1 mm`` from labels like ``36 months``, ``12B`` and ``21st``."""
        if not bare.outweighs_words(bare.count(NUMBERS)):
            return False
        if all(map(is_unit, self.units)):
            return True
        if len(self.units) > _FEW_UNITS or self.units.keys() <= {"st", "nd", "rd", "th"}:
            return False
        if bare.count(NUMBERS) > bare.count([Shape.INTEGER, Shape.DIGITS]):
            return True
        # One or two capitals end a code and three start one, unless they stand for thousands.
        codes = any(re.fullmatch("[A-Z]{1,3}", u) and not is_multiple(u) for u in self.units)
        return len(bare.values) > _FEW_AMOUNTS and not codes

    def _become(self, kind: str) -> None:
        allowed = (*(NUMBERS if kind == "numbers" else DATES), Shape.GAP, Shape.VOID)
        strays = [text for shape, text in self.seen.examples.items() if shape not in allowed]
        if kind == "numbers" and self.seen.count(DATES) and not strays:
            strays = ["dates"]
        if kind == "dates" and self.seen.count(NUMBERS) and not strays:
            strays = ["numbers"]
        if kind == "numbers" and self.seen is self.bare and "no unit" in self.notes:
            strays += [text for unit, text in self.units.items() if not is_unit(unit)]
        if strays:
            raise ValueError(
                f"{self.subject} should hold {kind}, but has {strays[0]}. Correct that "
                "cell; or, if it means 'no value', list it in missing (--missing); or, if the "
                f"column holds labels, pass {option('categorical', self.name)}."
            )
        if kind == "dates" and "no date" in self.notes:
            raise self._no_date(self.notes["no date"])
        if kind == "numbers":
            self._settle_unit()
        self.kind = kind

    def _settle_unit(self) -> None:
        units = {unit: text for unit, text in self.units.items() if unit}
        self.unit = next(iter(units), "")
        # Money is often typed without its sign, but 5 beside 5% or 5 kg may be on another scale.
        if self.unit and not is_currency(self.unit) and "no unit" in self.notes:
            units[""] = f"{self.notes['no unit']} without a unit"
        if len(units) > 1 or is_multiple(self.unit):
            raise ValueError(
                f"{self.subject} has {' and '.join(list(units.values())[:3])}. Write its numbers "
                f"in full and in one unit or, if they are labels, pass "
                f"{option('categorical', self.name)}."
            )
        if not self.before or self.unit == (before := self.before.get("unit", "")):
            return
        rescaled = self.unit == "%" or "above 1" in self.notes
        if (self.unit and before) or (rescaled and not self.numeric):
            was, now = (
                f"in {unit!r}" if unit else "in plain numbers" for unit in (before, self.unit)
            )
            escape = f", or pass {option('numeric', self.name)} if 50% is 0.5 there"
            raise ValueError(
                f"{self.subject} is {now}, but it was {was} in the table that it is read like. "
                f"Convert it{'' if self.unit and before else escape}."
            )
        self.unit = self.unit or ("" if before == "%" else before)

    def _no_date(self, place: str) -> ValueError:
        return ValueError(f"{self.subject} has {place}, which is no date. Correct that cell.")

    def settle_decimal(self, marks: set[str], sep: str) -> None:
        """Choose the decimal mark, given the `marks` that the file's columns have proved."""
        given, seen = self.options.decimal, self.seen
        own = [mark for mark, shape in PROOF.items() if seen.counts[shape]]
        if own and own != [given or own[0]]:
            wrong = PROOF["." if given == "," else ","]
            raise ValueError(
                f"{self.subject} has {seen.examples[wrong]}, but its decimal mark is "
                f"{given or '.'!r}{'' if given else ' elsewhere'}. Use one mark throughout."
            )
        doubts = [s for s in (Shape.EITHER_COMMA, Shape.EITHER_POINT) if seen.counts[s]]
        mark = given or next(iter(own), None)
        if not mark and (marks == {"."} or (marks == {","} and sep != ",")):
            (mark,) = marks
        if not mark and not marks:
            # Semicolons where there were commas mean that another program saved this file.
            same = (self.before.get("sep") == ";") == (sep == ";")
            mark = (same and self.before.get("decimal")) or self._mark_of_money(doubts, sep)
        usual = doubts == [Shape.EITHER_POINT] and sep not in ";\t" and not is_currency(self.unit)
        if not mark and doubts and (marks or not usual):
            choices = (option("decimal", mark, self.options.flag_prefix) for mark in PROOF)
            raise ValueError(
                f"{self.subject} has {seen.examples[doubts[0]]}, whose mark may set off "
                f"decimals or thousands. Name the decimal mark: {' or '.join(choices)}."
            )
        self.decimal = mark or "."
        self.record |= {"decimal": mark, "sep": sep} if mark else {}

    def _mark_of_money(self, doubts: list[Shape], sep: str) -> str | None:
        """Money has no three decimals in ``$1,200``, nor in ``1.200 €`` beside ``800 €``."""
        if not is_currency(self.unit) or len(doubts) != 1:
            return None
        hundreds = any(re.fullmatch(r"-?\d{3}", value) for value in self.seen.values)
        if doubts == [Shape.EITHER_POINT]:
            return "," if hundreds else None
        pointed = self.unit in ("$", "£", "¥", "₹", "CHF") and sep != ";"
        return "." if hundreds or pointed else None

    def settle_date_order(self, orders: set[bool]) -> None:
        """Choose between day first and month first, given the `orders` that the file has proved."""
        given, seen = self.options.dayfirst, self.seen
        own = {order for order, shape in _ORDERS.items() if seen.counts[shape]}
        chosen = own | {given} if given is not None else own
        if len(chosen) > 1:
            raise ValueError(
                f"{self.subject} has {' and '.join(seen.examples[_ORDERS[o]] for o in own)}, "
                f"so its dates are not all {'month' if given is False else 'day'} first."
            )
        if len(chosen := chosen or orders or {self.before.get("dayfirst")} - {None}) == 1:
            (self.dayfirst,) = chosen
            self.record["dayfirst"] = self.dayfirst
        elif seen.counts[Shape.EITHER_DATE]:
            raise ValueError(
                f"{self.subject} has {seen.examples[Shape.EITHER_DATE]}, where the day or "
                f"the month may come first. Pass {option('dayfirst', True)} or "
                f"{option('dayfirst', False)}; or, for codes, {option('categorical', self.name)}."
            )

    def convert(self, cells: Cells) -> NDArray[Any]:
        """Return the values of one block."""
        return getattr(self, f"_{self.kind}")(cells)

    def _numbers(self, cells: Cells) -> NDArray[Any]:
        values = (cells.amounts[0] if self.bare and not cells.plain else cells).numbers(
            self.decimal
        )
        values = values / 100 if self.unit == "%" else values
        if codes := number_codes(self.gaps):
            return np.where(np.isin(values, codes), np.nan, values)
        whole = self.seen.counts[Shape.INTEGER] == self.seen.counts.total() and self.unit != "%"
        return values.astype(np.int64 if whole else np.float64, copy=False)

    def _dates(self, cells: Cells) -> NDArray[Any]:
        if cells.plain and cells.plain[0] == Shape.DATE:
            return cells.plain[1]
        (codes, texts), dates = cells.coded, cells.dates.copy()
        if (either := cells.shapes == Shape.EITHER_DATE).any():
            dates[either] = to_dates(texts.filter(either), self.dayfirst)
            if (wrong := either & np.isnat(dates)).any():
                raise self._no_date(cells.place(np.argmax(wrong)))
        return dates[codes]

    def _booleans(self, cells: Cells) -> NDArray[Any]:
        codes, texts = cells.coded
        values = matches(texts, "(?i:true)")
        if self.seen.counts[Shape.BOOLEAN] == self.seen.counts.total():
            return values[codes]
        return np.where(cells.shapes == Shape.BOOLEAN, values.astype(object), np.nan)[codes]

    def _labels(self, cells: Cells) -> NDArray[Any]:
        codes, texts = cells.coded
        # A program that meets a gap among the codes 1 and 2 saves them as 1.0 and 2.0.
        labels = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
        values = labels.to_numpy(zero_copy_only=False)
        if self.merged:
            values[:] = [self.merged.get(label, label) for label in values]
        values[cells.shapes == Shape.GAP] = np.nan
        if self.known:
            values[:] = [*map(self.known.find, texts.to_pylist(), values)]
        return values[codes]


class RowLabels(Column):
    """The column of row labels: integers if that changes none of them, otherwise text."""

    takes_plain = False

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, Options(missing=()))
        self.whole = name not in (options.categorical or ())

    def observe(self, cells: Cells) -> None:
        if cells.plain and cells.plain[1].dtype.kind == "i":
            return
        texts = cells.coded[1]
        self.whole = self.whole and bool(matches(texts, r"0|-?[1-9]\d{0,14}").all())
        if (empty := pc.index(texts, "").as_py()) >= 0:
            self.notes.setdefault("empty", cells.place(empty))

    def settle_kind(self) -> None:
        if empty := self.notes.get("empty"):
            raise ValueError(
                f"{self.subject} labels the rows, but has {empty}. Give every row a label."
            )

    def convert(self, cells: Cells) -> NDArray[Any]:
        if self.whole and cells.plain:
            return cells.plain[1]
        codes, texts = cells.coded
        return (texts.cast(pa.int64()) if self.whole else texts).to_numpy(False)[codes]


def recorded_options(options: Options, before: dict[str, Any]) -> dict[str, Any]:
    """Return the options that hold for a column and go into its record: given, or else recalled."""
    missing = None if options.missing is None else [str(code) for code in options.missing]
    given = {"missing": missing, "case": options.case}
    chosen = {name: before.get(name) if value is None else value for name, value in given.items()}
    return {name: value for name, value in chosen.items() if value is not None}


def number_codes(gaps: Iterable[str]) -> list[float]:
    """Return the missing codes that are numbers, since -999 also stands for -999.0."""
    return [float(gap) for gap in gaps if re.fullmatch(r"-?\d+(\.\d+)?", gap)]


def settle(columns: Iterable[Column], sep: str) -> None:
    """Settle every column. One that proves a decimal mark or a date order helps the others.

    One error names all the columns that cannot be settled.
    """
    columns, faults = list(columns), []

    def each(kind: str | None, step: Callable[[Column], None]) -> None:
        for column in (column for column in columns if kind in (None, column.kind)):
            try:
                step(column)
            except ValueError as error:
                faults.append(str(error))

    def proved[T](kind: str, proofs: dict[T, Shape]) -> set[T]:
        tallies = [column.seen.counts for column in columns if column.kind == kind]
        return {fact for fact, shape in proofs.items() if any(t[shape] for t in tallies)}

    each(None, lambda column: column.settle_kind())
    marks, orders = proved("numbers", PROOF), proved("dates", _ORDERS)
    each("numbers", lambda column: column.settle_decimal(marks, sep))
    each("dates", lambda column: column.settle_date_order(orders))
    if faults:
        heading = [f"{len(faults)} columns cannot be read."] if len(faults) > 1 else []
        raise ValueError("\n- ".join(heading + faults))
