"""Deciding what a column is: numbers, dates, booleans or labels.

A `TextColumn` observes every block of a file, then infers its kind, and only then converts the
blocks. So the kind does not depend on where the file is cut into blocks.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..core.tables import CATEGORICAL
from .amounts import is_currency, is_multiple, is_name, is_unit
from .cells import DATES, GAPS, NUMBERS, WORDS, Form, TextCells, matches, short_years, to_dates
from .options import READ_AS, Options, option
from .profiles import MOST_LABELS, ColumnProfile
from .spellings import KnownLabels, merge_spellings

_BLANK = (Form.GAP, Form.VOID)


class TextColumn:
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
        self.seen = ColumnProfile()
        self.faulty = ""  # the first cell that cannot be what it seems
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

    def cells(self, values: pa.ChunkedArray, start: int | None = None) -> TextCells:
        """Return a block's values in the form that `observe` and `convert` take."""
        texts = values.cast(pa.string()).fill_null("") if self.is_typed else values
        return TextCells(texts, start, self.gaps)

    def observe(self, cells: TextCells) -> None:
        """Take note of what one block holds."""
        if self.before.get("unit") == "%":
            sizes = np.fmin(np.abs(cells.numbers(".")), np.abs(cells.numbers(",")))
            self.exceeds_one |= bool((sizes > 1).any())
        if self.takes_plain and cells.plain and (cells.plain[0] != Form.DATE or not self.wanted):
            self.seen.add_plain(*cells.plain)
            return
        self.seen.add(cells)
        if not self.forced and (dated := np.isin(cells.shapes, DATES)).any():
            self.short_years.update(np.unique(short_years(cells.coded[1].filter(dated))).tolist())
            if (wrong := dated & (cells.shapes != Form.EITHER_DATE) & np.isnat(cells.dates)).any():
                self.faulty = self.faulty or cells.place(np.argmax(wrong))

    def settle_kind(self) -> None:
        """Choose the kind, once every block has been seen."""
        kind = self._likely_kind()
        if kind in ("numbers", "dates"):
            self._refuse_strays(kind)
        elif not self.known and len(words := self.seen.literal().texts()) <= MOST_LABELS:
            self.merged = merge_spellings(self.name, words, self.case) if kind == "labels" else {}
        if kind == "numbers":
            self._settle_unit()
        self.kind = kind

    def _likely_kind(self) -> str:
        seen = self.seen.literal()
        if seen.of(Form.BOOLEAN) and seen.only(Form.BOOLEAN, *_BLANK) and not self.known:
            return "booleans"
        if self.forced or self.wanted in ("numbers", "dates"):
            return "labels" if self.forced else str(self.wanted)
        if self._is_ids(seen) or self.seen.is_banded():
            return "labels"
        if self.seen.is_amounts():
            for unit, example in self.seen.units().items():
                if is_name(unit) and self.seen.only(Form.INTEGER, *_BLANK):
                    raise self._may_be_id(example)
            return "numbers"
        self.seen = seen
        if seen.rows(*DATES) > seen.rows(*NUMBERS) and seen.outweighs_words(DATES):
            return "dates"
        return "numbers" if seen.outweighs_words(NUMBERS) or seen.only(Form.GAP) else "labels"

    def _is_ids(self, seen: ColumnProfile) -> bool:
        """Tell whole numbers that are names: padded with zeros, very long, or among codes."""
        if seen.of(*NUMBERS) != seen.of(Form.INTEGER, Form.DIGITS, Form.POWER):
            return False
        digits, powers = seen.rows(Form.DIGITS), seen.of(Form.POWER)
        if digits and seen.rows(Form.INTEGER) >= (20 if digits == 1 else 100 * digits):
            raise self._may_be_id(seen.of(Form.DIGITS)[0].example)
        ids = digits > 0 or seen.rows(Form.CODE) >= 3
        if powers and not ids and not seen.of(*WORDS):
            raise self._may_be_id(powers[0].example)
        return ids

    def _may_be_id(self, example: str) -> ValueError:
        return ValueError(
            f"{self.subject} may hold numbers, but {example} looks like an id. "
            f"Pass {option('numeric', self.name)} or {option('categorical', self.name)}."
        )

    def _refuse_strays(self, kind: str) -> None:
        allowed = (*(NUMBERS if kind == "numbers" else DATES), *_BLANK)
        strays = [group.example for group in self.seen if group.shape not in allowed]
        if self._unitless():
            strays += [text for unit, text in self.seen.units().items() if not is_unit(unit)]
        if strays:
            raise ValueError(
                f"{self.subject} should hold {kind}, but has {strays[0]}. Correct that "
                "cell; or, if it means 'no value', list it in missing (--missing); or, if the "
                f"column holds labels, pass {option('categorical', self.name)}."
            )
        if self.faulty:
            raise self._no_date(self.faulty)

    def _unitless(self) -> str | None:
        """Return a number other than 0 that has no unit."""
        texts = (text for g in self.seen.of(*NUMBERS) if g.unit is None for text in g.texts)
        return next((text for text in texts if re.search("[1-9]|(?i:inf)", text)), None)

    def _settle_unit(self) -> None:
        units = {unit: text for unit, text in self.seen.units().items() if unit}
        self.unit = next(iter(units), "")
        # Money is often typed without its sign, but 5 beside 5% or 5 kg may be on another scale.
        if self.unit and not is_currency(self.unit) and (bare := self._unitless()):
            units[""] = f"{bare!r} without a unit"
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

    def convert(self, cells: TextCells) -> NDArray[Any]:
        """Return the values of one block."""
        return getattr(self, f"_{self.kind}")(cells)

    def _numbers(self, cells: TextCells) -> NDArray[Any]:
        values = cells.numbers(self.decimal)
        if codes := number_codes(self.gaps):
            values = np.where(np.isin(values, codes), np.nan, values)
        if self.unit == "%":  # 8.3 / 100 is not the float that 0.083 is in another file
            places, distinct = pd.factorize(values / 100, use_na_sentinel=False)
            return np.array([float(f"{share:.15g}") for share in distinct])[places]
        whole = self.seen.only(Form.INTEGER) and not codes
        return values.astype(np.int64 if whole else np.float64, copy=False)

    def _dates(self, cells: TextCells) -> NDArray[Any]:
        if cells.plain and cells.plain[0] == Form.DATE:
            return without_date_codes(cells.plain[1], self.gaps)
        (codes, texts), dates = cells.coded, cells.dates.copy()
        if (either := cells.shapes == Form.EITHER_DATE).any():
            dates[either] = to_dates(texts.filter(either), self.dayfirst)
            if (wrong := either & np.isnat(dates)).any():
                raise self._no_date(cells.place(np.argmax(wrong)))
        if first := self.record.get("first_year"):
            early = (short_years(texts) >= first % 100) & (dates >= np.datetime64("2000"))
            dates[early] = pd.DatetimeIndex(dates[early]) - pd.DateOffset(years=100)
        return without_date_codes(dates, self.gaps)[codes]

    def _booleans(self, cells: TextCells) -> NDArray[Any]:
        codes, texts = cells.coded
        values = matches(texts, "(?i:true)")
        if self.seen.only(Form.BOOLEAN):
            return values[codes]
        return np.where(cells.shapes == Form.BOOLEAN, values.astype(object), np.nan)[codes]

    def _labels(self, cells: TextCells) -> NDArray[Any]:
        codes, texts = cells.coded
        # A program that meets a gap among the codes 1 and 2 saves them as 1.0 and 2.0.
        labels = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
        values = labels.to_numpy(zero_copy_only=False)
        if self.merged:
            values[:] = [self.merged.get(label, label) for label in values]
        values[pc.is_in(labels, pa.array(self.gaps, labels.type))] = np.nan
        values[cells.shapes == Form.GAP] = np.nan
        if self.known:
            values[:] = [*map(self.known.find, texts.to_pylist(), values)]
        return values.take(codes)


class RowLabels(TextColumn):
    """The column of row labels: integers if that changes none of them, otherwise text."""

    takes_plain = False

    def __init__(self, name: str, options: Options, *, required: bool = True) -> None:
        super().__init__(name, Options(missing=()))
        self.required = required
        self.whole = name not in (options.categorical or ())

    def observe(self, cells: TextCells) -> None:
        if cells.plain and cells.plain[1].dtype.kind == "i":
            return
        texts = cells.coded[1]
        self.whole = self.whole and bool(matches(texts, r"0|-?[1-9]\d{0,14}").all())
        if (empty := pc.index(texts, "").as_py()) >= 0:
            self.faulty = self.faulty or cells.place(empty)

    def settle_kind(self) -> None:
        if self.faulty and self.required:
            raise ValueError(
                f"{self.subject} labels the rows, but has {self.faulty}. Give every row a label."
            )

    def convert(self, cells: TextCells) -> NDArray[Any]:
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


def without_date_codes(dates: NDArray[Any], gaps: Iterable[str]) -> NDArray[Any]:
    """Make gaps of the missing codes that are ISO dates, such as 9999-12-31, at any time of day."""
    codes = [gap for gap in gaps if re.fullmatch(r"\d{4}-\d\d-\d\d", gap)]
    if not codes:
        return dates
    days = pd.to_datetime(codes, format="ISO8601", errors="coerce").to_numpy("M8[D]")
    return np.where(np.isin(dates.astype("M8[D]"), days), np.array("NaT", dates.dtype), dates)
