"""Deciding what a column is: numbers, dates, booleans or labels.

A `Column` first sees every block of a file, then settles on a kind, then converts the blocks. So
the kind does not depend on where the file is cut, and a block is never read by a guess.
"""

import json
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..core.tables import CATEGORICAL
from .amounts import is_currency, is_multiple, is_unit
from .cells import DATES, GAPS, NUMBERS, WORDS, Cells, Shape, matches, short_years, to_dates
from .options import READ_AS, Options, option
from .spellings import KnownLabels, merge_spellings
from .tally import FEW_UNITS, MOST_LABELS, Tally


class Column:
    """One column of text on its way to values."""

    def __init__(self, name: str, options: Options, *, is_typed: bool = False) -> None:
        self.name, self.options, self.subject = name, options, f"Column {name!r}"
        self.before = options.recall(name)
        self.record = recorded_options(options, self.before)
        self.case, missing = self.record.get("case"), self.record.get("missing")
        self.is_typed = is_typed
        self.gaps = GAPS if missing is None else tuple(missing)
        if is_typed:  # such a file marks its own gaps, so NA is a label; nan is a float's NaN
            self.gaps = ("nan", *(missing or ()))
        self.seen = Tally()
        self.bare: Tally | None = None  # the same without units, once there have been any
        self.units: dict[str, str] = {}  # each with an example
        self.notes: dict[str, str] = {}  # examples of what may turn out to be wrong
        self.kind, self.unit, self.decimal, self.dayfirst = "labels", "", ".", False
        self.exceeds_one = False  # which a share without its % seldom does
        self.merged: dict[str, str] = {}
        self.short_years: set[int] = set()  # those written with two digits
        self.numeric = name in (options.numeric or ())
        self.marked = name in (*(options.categorical or ()), *options.levels) and not self.numeric
        self.wanted = "numbers" if self.numeric else self.before.get("kind")
        self.forced = self.marked or self.wanted == "labels"
        given = options.categorical if isinstance(options.categorical, Mapping) else {}
        labels = given[name] if len(given.get(name, ())) else options.levels.get(name, ())
        if self.forced and not len(labels) and name in options.like:
            labels = pd.Series(options.like[name][:100_000].values).dropna().unique()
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
        if self.before.get("unit") == "%":
            sizes = np.fmin(np.abs(cells.numbers(".")), np.abs(cells.numbers(",")))
            self.exceeds_one |= bool((sizes > 1).any())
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
        for at, unit in pd.Series(units).dropna().drop_duplicates()[: FEW_UNITS + 1].items():
            self.units.setdefault(unit, cells.place(at))
        if self.units:
            self.bare = self.bare or deepcopy(self.seen)
            self.bare.add(bare)
        if (dated := np.isin(cells.shapes, DATES)).any():
            self.short_years.update(np.unique(short_years(cells.coded[1].filter(dated))).tolist())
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
        elif self.bare and (self.wanted == "numbers" or self.bare.is_amounts(self.units)):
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

    def _become(self, kind: str) -> None:
        allowed = (*(NUMBERS if kind == "numbers" else DATES), Shape.GAP, Shape.VOID)
        strays = [text for shape, text in self.seen.examples.items() if shape not in allowed]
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
        rescaled = self.unit == "%" or self.exceeds_one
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
        if first := self.record.get("first_year"):
            early = (short_years(texts) >= first % 100) & (dates >= np.datetime64("2000"))
            dates[early] = pd.DatetimeIndex(dates[early]) - pd.DateOffset(years=100)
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
        return values.take(codes)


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
