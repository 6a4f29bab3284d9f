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
from .cells import (
    DATES,
    MISSING_CODES,
    NUMBERS,
    WORDS,
    Form,
    TextCells,
    matches,
    short_years,
    to_dates,
)
from .options import READ_AS, Options, option
from .profiles import MAX_LABELS, ColumnProfile
from .spellings import KnownLabels, merge_spellings

_EMPTY = (Form.MISSING, Form.NULL_WORD)


class TextColumn:
    """A column of text: `observe` each block, `infer_kind` once, then `convert` each block.

    `previous` says how the column was read in the table given as ``like``, and `record` gathers the
    same for this table.
    """

    def __init__(self, name: str, options: Options, *, is_typed: bool = False) -> None:
        self.name, self.options, self.subject = name, options, f"Column {name!r}"
        self.previous = options.previous_format(name)
        self.record = recorded_options(options, self.previous)
        self.case, missing = self.record.get("case"), self.record.get("missing")
        self.is_typed = is_typed
        self.missing_codes = MISSING_CODES if missing is None else tuple(missing)
        if is_typed:  # Parquet and netCDF have nulls, so NA is a label; nan is a float's NaN
            self.missing_codes = ("nan", *(missing or ()))
        self.profile = ColumnProfile()
        self.bad_cell = ""  # the first invalid cell, quoted for a message
        self.kind, self.unit, self.decimal, self.dayfirst = "labels", "", ".", False
        self.exceeds_one = False  # if so, its numbers are hardly proportions
        self.spellings: dict[str, str] = {}  # from a rarer spelling of a label to the commonest
        self.short_years: set[int] = set()  # those written with two digits
        self.numeric = name in (options.numeric or ())
        self.declared_categorical = (
            name in (*(options.categorical or ()), *options.levels) and not self.numeric
        )
        self.expected_kind = "numbers" if self.numeric else self.previous.get("kind")
        self.as_labels = self.declared_categorical or self.expected_kind == "labels"
        self.known = self._known_labels()

    def _known_labels(self) -> KnownLabels | None:
        """Return the labels given in ``categorical``, or else those of ``like``."""
        name, options = self.name, self.options
        given = options.categorical if isinstance(options.categorical, Mapping) else {}
        labels = given[name] if len(given.get(name, ())) else options.levels.get(name, ())
        if self.as_labels and not len(labels) and name in options.like:
            labels = pd.Series(options.like[name][:100_000].values).dropna().unique()
            labels = labels if len(labels) <= MAX_LABELS else ()
        return KnownLabels(labels, self.case) if len(labels) else None

    @property
    def attrs(self) -> dict[str, object]:
        """The attrs of the column's variable."""
        unit = {"unit": self.unit} if self.unit else {}
        record = json.dumps({"kind": self.kind} | unit | self.record, ensure_ascii=False)
        return {READ_AS: record} | ({CATEGORICAL: 1} if self.declared_categorical else {})

    @property
    def allows_cast(self) -> bool:
        """Whether cells that Arrow can cast need no closer look."""
        return not self.as_labels and self.options.decimal != "," and self.expected_kind != "dates"

    def cells(self, values: pa.ChunkedArray, start: int | None = None) -> TextCells:
        """Return a block's values in the form that `observe` and `convert` take."""
        texts = values.cast(pa.string()).fill_null("") if self.is_typed else values
        return TextCells(texts, start, self.missing_codes)

    def observe(self, cells: TextCells) -> None:
        """Add one block to the column's profile."""
        if self.previous.get("unit") == "%":
            sizes = np.fmin(np.abs(cells.numbers(".")), np.abs(cells.numbers(",")))
            self.exceeds_one |= bool((sizes > 1).any())
        cast = cells.cast_values if self.allows_cast else None
        if cast and (cast[0] != Form.DATE or not self.expected_kind):
            self.profile.add_cast(*cast)
            return
        self.profile.add(cells)
        dated = np.isin(cells.forms, DATES)
        if not self.as_labels and dated.any():
            years = short_years(cells.factorized[1].filter(dated))
            self.short_years.update(np.unique(years).tolist())
            wrong = dated & (cells.forms != Form.AMBIGUOUS_DATE) & np.isnat(cells.dates)
            if wrong.any():
                self.bad_cell = self.bad_cell or cells.locate(np.argmax(wrong))

    def infer_kind(self) -> None:
        """Choose the kind, once every block has been seen."""
        kind = self._likely_kind()
        if kind in ("numbers", "dates"):
            self._reject_other_forms(kind)
        elif kind == "labels" and not self.known:
            words = self.profile.amounts_as_words().texts()
            if len(words) <= MAX_LABELS:
                self.spellings = merge_spellings(self.name, words, self.case)
        if kind == "numbers":
            self._infer_unit()
        self.kind = kind

    def _likely_kind(self) -> str:
        profile = self.profile.amounts_as_words()
        if profile.of(Form.BOOLEAN) and profile.only(Form.BOOLEAN, *_EMPTY) and not self.known:
            return "booleans"
        if self.as_labels:
            return "labels"
        if self.expected_kind in ("numbers", "dates"):
            return str(self.expected_kind)
        if self._holds_ids(profile) or self.profile.holds_bands():
            return "labels"
        if self.profile.holds_amounts():
            for unit, example in self.profile.units().items():
                if is_name(unit) and self.profile.only(Form.INTEGER, *_EMPTY):
                    raise self._id_error(example)
            return "numbers"
        self.profile = profile
        if profile.rows(*DATES) > profile.rows(*NUMBERS) and profile.outweighs_words(DATES):
            return "dates"
        return (
            "numbers"
            if profile.outweighs_words(NUMBERS) or profile.only(Form.MISSING)
            else "labels"
        )

    def _holds_ids(self, profile: ColumnProfile) -> bool:
        """Return whether the integers are ids: padded with zeros, very long, or among codes."""
        if profile.of(*NUMBERS) != profile.of(Form.INTEGER, Form.ID_DIGITS, Form.EXPONENT):
            return False
        digits, powers = profile.rows(Form.ID_DIGITS), profile.of(Form.EXPONENT)
        if digits and profile.rows(Form.INTEGER) >= (20 if digits == 1 else 100 * digits):
            raise self._id_error(profile.of(Form.ID_DIGITS)[0].example)
        ids = digits > 0 or profile.rows(Form.CODE) >= 3
        if powers and not ids and not profile.of(*WORDS):
            raise self._id_error(powers[0].example)
        return ids

    def _id_error(self, example: str) -> ValueError:
        return ValueError(
            f"{self.subject} may hold numbers, but {example} looks like an id. "
            f"Pass {option('numeric', self.name)} or {option('categorical', self.name)}."
        )

    def _reject_other_forms(self, kind: str) -> None:
        """Raise if a column of numbers or of dates has a cell that is something else."""
        allowed = (*(NUMBERS if kind == "numbers" else DATES), *_EMPTY)
        strays = [group.example for group in self.profile if group.form not in allowed]
        if self._bare_number():
            strays += [text for unit, text in self.profile.units().items() if not is_unit(unit)]
        if strays:
            raise ValueError(
                f"{self.subject} should hold {kind}, but has {strays[0]}. Correct that "
                "cell; or, if it means 'no value', list it in missing (--missing); or, if the "
                f"column holds labels, pass {option('categorical', self.name)}."
            )
        if self.bad_cell:
            raise self._date_error(self.bad_cell)

    def _bare_number(self) -> str | None:
        """Return a number other than 0 that has no unit."""
        texts = (text for g in self.profile.of(*NUMBERS) if g.unit is None for text in g.texts)
        return next((text for text in texts if re.search("[1-9]|(?i:inf)", text)), None)

    def _infer_unit(self) -> None:
        """Find the column's one unit. Raise if it has several, or another than in ``like``."""
        units = {unit: text for unit, text in self.profile.units().items() if unit}
        self.unit = next(iter(units), "")
        # Money is often typed without its sign, but 5 beside 5% or 5 kg may be on another scale.
        if self.unit and not is_currency(self.unit) and (bare := self._bare_number()):
            units[""] = f"{bare!r} without a unit"
        if len(units) > 1 or is_multiple(self.unit):
            raise ValueError(
                f"{self.subject} has {' and '.join(list(units.values())[:3])}. Write its numbers "
                f"in full and in one unit or, if they are labels, pass "
                f"{option('categorical', self.name)}."
            )
        previous = self.previous.get("unit", "")
        if not self.previous or self.unit == previous:
            return
        rescaled = self.unit == "%" or self.exceeds_one
        if (self.unit and previous) or (rescaled and not self.numeric):
            was, now = (
                f"in {unit!r}" if unit else "in plain numbers" for unit in (previous, self.unit)
            )
            escape = f", or pass {option('numeric', self.name)} if 50% is 0.5 there"
            raise ValueError(
                f"{self.subject} is {now}, but it was {was} in the table that it is read like. "
                f"Convert it{'' if self.unit and previous else escape}."
            )
        self.unit = self.unit or ("" if previous == "%" else previous)

    def _date_error(self, locate: str) -> ValueError:
        return ValueError(f"{self.subject} has {locate}, which is no date. Correct that cell.")

    def convert(self, cells: TextCells) -> NDArray[np.generic]:
        """Return the values of one block."""
        return getattr(self, f"_{self.kind}")(cells)

    def _numbers(self, cells: TextCells) -> NDArray[np.generic]:
        values = cells.numbers(self.decimal)
        if codes := number_codes(self.missing_codes):
            values = np.where(np.isin(values, codes), np.nan, values)
        if self.unit == "%":  # 8.3 / 100 is not the float that 0.083 is in another file
            places, distinct = pd.factorize(values / 100, use_na_sentinel=False)
            return np.array([float(f"{share:.15g}") for share in distinct])[places]
        whole = self.profile.only(Form.INTEGER) and not codes
        return values.astype(np.int64 if whole else np.float64, copy=False)

    def _dates(self, cells: TextCells) -> NDArray[np.datetime64]:
        if cells.cast_values and cells.cast_values[0] == Form.DATE:
            return without_date_codes(cells.cast_values[1], self.missing_codes)
        (codes, texts), dates = cells.factorized, cells.dates.copy()
        ambiguous = cells.forms == Form.AMBIGUOUS_DATE
        if ambiguous.any():
            dates[ambiguous] = to_dates(texts.filter(ambiguous), self.dayfirst)
            wrong = ambiguous & np.isnat(dates)
            if wrong.any():
                raise self._date_error(cells.locate(np.argmax(wrong)))
        if first := self.record.get("first_year"):  # from it on, two digits mean the 1900s
            early = (short_years(texts) >= first % 100) & (dates >= np.datetime64("2000"))
            dates[early] = pd.DatetimeIndex(dates[early]) - pd.DateOffset(years=100)
        return without_date_codes(dates, self.missing_codes)[codes]

    def _booleans(self, cells: TextCells) -> NDArray[np.generic]:
        codes, texts = cells.factorized
        values = matches(texts, "(?i:true)")
        if self.profile.only(Form.BOOLEAN):
            return values[codes]
        return np.where(cells.forms == Form.BOOLEAN, values.astype(object), np.nan)[codes]

    def _labels(self, cells: TextCells) -> NDArray[np.object_]:
        codes, texts = cells.factorized
        # A program that meets a missing value among the codes 1 and 2 saves them as 1.0 and 2.0.
        labels = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
        values = labels.to_numpy(zero_copy_only=False)
        if self.spellings:
            values[:] = [self.spellings.get(label, label) for label in values]
        values[pc.is_in(labels, pa.array(self.missing_codes, labels.type))] = np.nan
        values[cells.forms == Form.MISSING] = np.nan
        if self.known:
            values[:] = [*map(self.known.find, texts.to_pylist(), values)]
        return values.take(codes)


class RowLabels(TextColumn):
    """The column of row labels: integers if that changes none of them, otherwise text."""

    allows_cast = False

    def __init__(self, name: str, options: Options, *, required: bool = True) -> None:
        super().__init__(name, Options(missing=()))
        self.required = required
        self.whole = name not in (options.categorical or ())

    def observe(self, cells: TextCells) -> None:
        if cells.cast_values and cells.cast_values[1].dtype.kind == "i":
            return
        texts = cells.factorized[1]
        self.whole = self.whole and bool(matches(texts, r"0|-?[1-9]\d{0,14}").all())
        empty = pc.index(texts, "").as_py()
        if empty >= 0:
            self.bad_cell = self.bad_cell or cells.locate(empty)

    def infer_kind(self) -> None:
        if self.bad_cell and self.required:
            raise ValueError(
                f"{self.subject} labels the rows, but has {self.bad_cell}. Give every row a label."
            )

    def convert(self, cells: TextCells) -> NDArray[np.generic]:
        if self.whole and cells.cast_values:
            return cells.cast_values[1]
        codes, texts = cells.factorized
        return (texts.cast(pa.int64()) if self.whole else texts).to_numpy(False)[codes]


def recorded_options(options: Options, previous: dict[str, Any]) -> dict[str, Any]:
    """Return a column's ``missing`` and ``case`` options: as given, or else as in ``like``."""
    missing = None if options.missing is None else [str(code) for code in options.missing]
    given = {"missing": missing, "case": options.case}
    chosen = {name: previous.get(name) if value is None else value for name, value in given.items()}
    return {name: value for name, value in chosen.items() if value is not None}


def number_codes(missing_codes: Iterable[str]) -> list[float]:
    """Return the missing codes that are numbers, since -999 also stands for -999.0."""
    return [float(code) for code in missing_codes if re.fullmatch(r"-?\d+(\.\d+)?", code)]


def without_date_codes(
    dates: NDArray[np.datetime64], missing_codes: Iterable[str]
) -> NDArray[np.datetime64]:
    """Set to NaT the dates that are missing codes, such as 9999-12-31, at any time of day."""
    codes = [code for code in missing_codes if re.fullmatch(r"\d{4}-\d\d-\d\d", code)]
    if not codes:
        return dates
    days = pd.to_datetime(codes, format="ISO8601", errors="coerce").to_numpy("M8[D]")
    return np.where(np.isin(dates.astype("M8[D]"), days), np.array("NaT", dates.dtype), dates)
