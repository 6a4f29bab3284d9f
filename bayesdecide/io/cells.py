"""What the text of a cell can be, and its value. Everything here works on whole Arrow arrays."""

import re
import unicodedata
from enum import IntEnum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .amounts import is_unit, split_amounts

# Missing in any column. "None" is not listed: it is an ordinary answer to many questions.
MISSING_CODES = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?")


class Form(IntEnum):
    """What a cell's text looks like. A column's kind is inferred from the forms of its cells."""

    MISSING = 0
    INTEGER = auto()
    ID_DIGITS = auto()  # 007, or more digits than a float holds
    EXPONENT = auto()  # 1E5, which may be a code
    AMBIGUOUS_POINT = auto()  # 1.234, which may be 1234
    AMBIGUOUS_COMMA = auto()  # 1,234
    NEUTRAL = auto()  # 1e5, 1 234, inf: the same under either decimal mark
    POINT = auto()  # 1.5, 1,234.5: the decimal mark must be a point
    COMMA = auto()  # 1,5, 1.234,5: it must be a comma
    NULL_WORD = auto()  # None, ".": missing among numbers, but maybe a label among labels
    BOOLEAN = auto()
    DATE = auto()
    MONTH = auto()  # Jun-2010, 2010-06
    DAY_FIRST = auto()  # 31/01/2024
    MONTH_FIRST = auto()  # 01/31/2024
    AMBIGUOUS_DATE = auto()  # 01/02/2024
    CODE = auto()  # C536379
    WORD = auto()


NUMBERS = [form for form in Form if Form.INTEGER <= form <= Form.COMMA]
DATES = [form for form in Form if Form.DATE <= form <= Form.AMBIGUOUS_DATE]
WORDS = [Form.CODE, Form.WORD]
VALUES = [*NUMBERS, Form.BOOLEAN, *DATES]
DECIMAL_FORMS = {".": Form.POINT, ",": Form.COMMA}  # the form that proves each decimal mark


def _number(point: str, group: str) -> str:
    """Return the pattern of a number with this decimal mark and this thousands separator."""
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}\d{{3}})+|( \d{{3}})+|('\d{{3}})+))"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}(\.\d*)?" if group == "," else ""
    return rf"[+-]?({whole}({point}\d*)?|{point}\d+{lakhs})([eE][+-]?\d+)?"


_TIME = r"([T :]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?)?"
_MONTH = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_WEEKDAY = "(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]{0,2} )?"
_DAY, _YEAR, _BETWEEN = r"\d\d?(?i:st|nd|rd|th)?", r"(\d\d|\d{4})", "[ ./,-]"
_WITH_MONTH_NAME = (
    rf"{_WEEKDAY}({_DAY}{_BETWEEN}{{0,2}}{_MONTH}{_BETWEEN}{{0,2}}{_YEAR}"
    rf"|{_MONTH}{_BETWEEN}{{1,2}}{_DAY}(, \d\d|{_BETWEEN}{{1,2}}\d{{4}})"
    rf"|\d{{4}}{_BETWEEN}{_MONTH}{_BETWEEN}\d\d?)"
)
_YYYY = r"(19|20)\d\d"
_UP_TO_12, _OVER_12 = r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])"

# The year may come first in these too, so they never prove an order.
_PAIRS = r"((0[1-9]|1[0-2])[.-][0-3]\d|[1-3]\d[.-](0[1-9]|1[0-2]))[.-]\d\d"


def _slashed(first: str, second: str) -> str:
    return rf"({first}/{second}/(\d\d|\d{{4}})|{first}-{second}-\d{{4}}){_TIME}"


_NULL_WORDS = r"(?i:na|n/a|n\.a\.|#n/a|<na>|-?nan|nat|null|none|\?|\.|\\N)"

# A cell has the first form that it matches.
_PATTERNS = {
    Form.ID_DIGITS: r"0\d+|[+-]?\d{16,}",
    Form.INTEGER: r"[+-]?\d+",
    Form.EXPONENT: r"\d+E\d+|\d\d+e\d+",
    Form.AMBIGUOUS_POINT: r"[+-]?[1-9]\d{0,2}\.\d{3}",
    Form.AMBIGUOUS_COMMA: r"[+-]?[1-9]\d{0,2},\d{3}",
    Form.NEUTRAL: r"[+-]?(\d+[eE][+-]?\d+|[1-9]\d{0,2}([ ']\d{3})+|(?i:inf|infinity))",
    Form.POINT: _number(r"\.", ","),
    Form.COMMA: _number(",", r"\."),
    Form.NULL_WORD: _NULL_WORDS,
    Form.BOOLEAN: "(?i:true|false)",
    Form.DATE: (
        rf"(\d{{4}}(-\d\d?-|/\d\d?/|\.\d\d?\.)\d\d?|\d\d?\.\d\d?\.\d{{4}}"
        rf"|{_WITH_MONTH_NAME}){_TIME}"
    ),
    Form.MONTH: (
        rf"{_MONTH}({_BETWEEN}{{0,2}}{_YYYY}|-\d\d)|{_YYYY}([/-](0[1-9]|1[0-2])|[ -]{_MONTH})"
        rf"|{_UP_TO_12}/{_YYYY}"
    ),
    Form.DAY_FIRST: _slashed(_OVER_12, _UP_TO_12),
    Form.MONTH_FIRST: _slashed(_UP_TO_12, _OVER_12),
    Form.AMBIGUOUS_DATE: rf"{_slashed(_UP_TO_12, _UP_TO_12)}|{_PAIRS}{_TIME}",
    Form.CODE: r"[A-Z]{1,2}\d{5,}|\d{5,}[A-Z]{1,2}",
}
_UNTIDY = r"[^!-~ ]|^[ ']| $|  "
_WIDE_NUMBER = r"[\x{ff0b}-\x{ff0e}\x{ff10}-\x{ff19}\d.,-]+"  # as an East Asian keyboard types it
_TIDYING = {
    r"[\x00\x1a\x{200b}\x{feff}]": "",
    r"[\p{Zs}\t]+": " ",
    "^' ?([=+@-])": r"\1",
    r"^\x{2212}([\d.,]+)$": r"-\1",  # the typeset minus
    r"\x{2019}(\d{3})": r"'\1",  # Swiss thousands
}


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return which texts match the whole of a pattern."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def tidy(texts: pa.Array) -> pa.Array:
    """Normalise invisible differences: padding, unusual spaces, and the encoding of accents.

    The apostrophe that keeps ``'=text`` from being a spreadsheet formula goes too.
    """
    if not pc.any(pc.match_substring_regex(texts, _UNTIDY)).as_py():
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.any(pc.match_substring_regex(texts, _UNTIDY)).as_py():
        return texts
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        # Arrow's own utf8_normalize leaves accents decomposed, whichever form is asked for.
        forms = np.where(matches(texts, _WIDE_NUMBER), "NFKC", "NFC").tolist()
        texts = pa.array([*map(unicodedata.normalize, forms, texts.to_pylist())])
    for pattern, replacement in _TIDYING.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.utf8_trim_whitespace(texts)


def tidy_list(texts: list[str]) -> list[str]:
    """Apply `tidy` to a short list."""
    return tidy(pa.array(texts, pa.string())).to_pylist()


def _classify(texts: pa.Array, missing_codes: tuple[str, ...] = MISSING_CODES) -> NDArray[np.int8]:
    """Return the `Form` of each text, which must have been through `tidy`."""
    found = np.full(len(texts), Form.WORD, np.int8)
    is_missing = np.asarray(pc.is_in(texts, pa.array(["", *missing_codes], texts.type)))
    found[is_missing] = Form.MISSING
    pending = np.flatnonzero(~is_missing)
    # Words are set aside at once, so that a million names do not meet every pattern.
    rough = r".*\d.*|(?i:[+-]?inf.*|true|false)|" + _NULL_WORDS  # far quicker to compile
    prefilter = "|".join(_PATTERNS.values()) if len(pending) > 9999 else rough
    pending = pending[matches(texts, prefilter)[pending]]
    for form, pattern in _PATTERNS.items():
        if not len(pending):
            break
        hit = matches(texts.take(pending), pattern)
        found[pending[hit]] = form
        pending = pending[~hit]
    return found


def cell_forms(texts: list[str]) -> NDArray[np.int8]:
    """Return the `Form` of each of a few texts. One with an unknown unit counts as a word."""
    cells = TextCells(pa.chunked_array([texts], pa.string()))
    sure = [unit is None or is_unit(unit) for unit in cells.units]
    return np.where(sure, cells.forms, Form.WORD)[cells.factorized[0]]


def are_values(texts: list[str]) -> NDArray[np.bool_]:
    """Return which texts are numbers, dates or booleans."""
    return np.isin(cell_forms(texts), VALUES)


def to_dates(texts: pa.Array, dayfirst: bool) -> NDArray[np.datetime64]:
    """Parse texts that all have the form of a date, in UTC. An impossible date gives NaT."""
    day_and_month = r"^(\d\d?[/.-]\d\d?[/.-]|\D*\d\d?\D+)"
    rewrites = {
        r"^(\d\d[A-Za-z]{3}\d+):": r"\1 ",  # SAS has a colon before the time
        r"^([A-Za-z]+)[ ./,-]*(\d\d|\d{4})$": r"1 \1 \2",  # a month is its first day
        r"^(\d{4})[ /-](\d\d|[A-Za-z]+)$": r"\1-\2-01",
        r"^(\d\d?)/(\d{4})$": r"\2-\1-01",
        r"^(\d\d)\.(\d\d)\.(\d\d)($|[T ])": r"\1/\2/\3\4",
        day_and_month + r"(69|[7-9]\d)($|[T ])": r"\119\2\3",  # two-digit years, as in strptime
        day_and_month + r"(\d\d)($|[T ])": r"\120\2\3",
        r"^(\d\d?)\.(\d\d?)\.(\d{4})": r"\3-\2-\1",
        r"^(\d\d?)[/-](\d\d?)[/-](\d{4})": r"\3-\2-\1" if dayfirst else r"\3-\1-\2",
    }
    for pattern, replacement in rewrites.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    written = texts.to_pandas()
    spelt = written.str.contains("[A-SU-Ya-z]").to_numpy()  # month names, AM and PM
    dates = np.empty(len(written), "datetime64[us]")
    for some, style in ((~spelt, "ISO8601"), (spelt, "mixed")):
        parsed = pd.to_datetime(written[some], format=style, utc=True, errors="coerce")
        dates[some] = parsed.dt.tz_convert(None).to_numpy()
    return dates


def short_years(dates: pa.Array) -> NDArray[np.int64]:
    """Return the year of each date's text if it has two digits, and otherwise -1."""
    days = pc.replace_substring_regex(dates, r"[T :]\d\d?:\d\d.*", "")
    short = matches(days, r".*\D\d\d") & ~matches(days, r".*\d{4}.*")
    return np.asarray(pc.if_else(short, pc.utf8_slice_codeunits(days, -2), "-1").cast(pa.int64()))


def label_text(label: object) -> str:
    """Spell a label as a file would, the same for 1, 1.0 and "1.0", and for True and "TRUE"."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))
    return text.lower() if text.lower() in ("true", "false") else text


class TextCells:
    """One column of a block of rows: text, which may be dictionary-encoded, or parsed floats.

    Plain numbers and ISO dates are cast by Arrow in one go. Anything else is parsed once for each
    distinct text. `start` is the block's first row in the file, for messages.
    """

    def __init__(
        self,
        texts: pa.ChunkedArray,
        start: int | None = None,
        missing_codes: tuple[str, ...] = MISSING_CODES,
    ) -> None:
        self.texts, self.start, self.missing_codes = texts, start, missing_codes

    @property
    def text_bytes(self) -> int:
        """The size of the text that is left to parse."""
        return 0 if pa.types.is_floating(self.texts.type) else self.texts.get_total_buffer_size()

    @cached_property
    def cast_values(self) -> tuple[Form, NDArray[Any]] | None:
        """The form and the values, if Arrow can cast all the cells to one type; otherwise None."""
        if pa.types.is_floating(self.texts.type):
            return Form.POINT, _to_numpy(self.texts)
        if pa.types.is_dictionary(self.texts.type):
            return None
        head = self.texts[:200].combine_chunks()
        trimmed = pc.ascii_trim_whitespace(head)
        missing_codes = pa.array(["", *self.missing_codes])
        sample = trimmed.filter(pc.invert(pc.is_in(trimmed, missing_codes)))
        form = _castable_form(sample)
        if form is None:
            return None
        texts = self.texts if trimmed.equals(head) else pc.ascii_trim_whitespace(self.texts)
        if len(sample) < len(head) or (form == Form.DATE and self.missing_codes != MISSING_CODES):
            texts = pc.if_else(pc.is_in(texts, missing_codes), None, texts)
        values = _cast(texts, form)
        if values is None:  # there may be missing codes below the sample
            values = _cast(pc.if_else(pc.is_in(texts, missing_codes), None, texts), form)
        return None if values is None else (form, _to_numpy(values))

    @cached_property
    def factorized(self) -> tuple[NDArray[np.int64], pa.Array]:
        """Each row's index into the distinct texts, and those, tidied, in order of appearance."""
        encoded = pc.dictionary_encode(self.texts).combine_chunks()
        return np.asarray(encoded.indices.cast(pa.int64())), tidy(encoded.dictionary)

    @cached_property
    def _parsed(self) -> tuple[NDArray[np.int8], NDArray[np.object_], pa.Array]:
        """The form and the unit of each distinct text, and the text without its unit."""
        texts = self.factorized[1]
        forms, units = _classify(texts, self.missing_codes), np.full(len(texts), None)
        has_number = matches(texts, r"(.{0,7}[^a-z\d]|.{0,3}(kr|Kr|F[tr]|R[sp]|lei))?[\d-].*")
        amounts = np.flatnonzero((forms == Form.WORD) & has_number)
        if len(amounts):
            numbers, found = split_amounts(texts.take(amounts))
            number_forms = _classify(numbers, ())
            valid = np.isin(number_forms, NUMBERS) & (number_forms != Form.ID_DIGITS)
            forms[amounts[valid]], units[amounts[valid]] = number_forms[valid], found[valid]
            texts = pc.replace_with_mask(texts, pd.notna(units), numbers.filter(valid))
        return forms, units, texts

    @property
    def forms(self) -> NDArray[np.int8]:
        """The form of each distinct text. An amount has that of its number."""
        return self._parsed[0]

    @property
    def units(self) -> NDArray[np.object_]:
        """The unit of each distinct text that is an amount, and None for the rest."""
        return self._parsed[1]

    @cached_property
    def dates(self) -> NDArray[np.datetime64]:
        """The date of each distinct text that shows its own order of day and month, or NaT."""
        dates = np.full(len(self.forms), "NaT", "datetime64[us]")
        for form in set(DATES) - {Form.AMBIGUOUS_DATE}:
            here = self.forms == form
            if here.any():
                dates[here] = to_dates(self.factorized[1].filter(here), form == Form.DAY_FIRST)
        return dates

    def numbers(self, decimal: str) -> NDArray[np.number]:
        """Return each row's number under this decimal mark, or NaN if it has none."""
        if self.cast_values and self.cast_values[0] in (Form.INTEGER, DECIMAL_FORMS[decimal]):
            return self.cast_values[1]
        if pa.types.is_floating(self.texts.type):
            return np.full(len(self.texts), np.nan)
        forms, _, texts = self._parsed
        present = np.isin(forms, NUMBERS) & (forms != DECIMAL_FORMS["." if decimal == "," else ","])
        texts = texts.filter(present)
        for mark in ", '" if decimal == "." else ". '":
            texts = pc.replace_substring(texts, mark, "")
        values = np.full(len(forms), np.nan)
        values[present] = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        return values[self.factorized[0]]

    def locate(self, distinct: int | np.integer) -> str:
        """Quote the distinct text at this index, with the first row that holds it, from 1."""
        row = int(np.argmax(self.factorized[0] == distinct))
        text = repr(self.texts[row].as_py().strip()[:60])
        return text if self.start is None else f"{text} in row {self.start + row + 1}"


def _castable_form(sample: pa.Array) -> Form | None:
    """Return the form to which Arrow could cast a column, judging by its first cells."""
    if not len(sample):
        return None
    if _cast(sample, Form.POINT) is None:
        return None if _cast(sample, Form.DATE) is None else Form.DATE
    # The sample has to prove that the point is a decimal one: 1.234 does not.
    pointed = sample.filter(pc.match_substring(sample, "."))
    return Form.INTEGER if matches(pointed, _PATTERNS[Form.AMBIGUOUS_POINT]).all() else Form.POINT


def _cast(texts: pa.Array, form: Form) -> pa.Array | None:
    kinds = {Form.POINT: pa.float64(), Form.INTEGER: pa.int64(), Form.DATE: pa.timestamp("us")}
    try:
        values = texts.cast(kinds[form])
    except pa.ArrowInvalid:
        return None
    return None if form == Form.INTEGER and any(map(_has_padded_or_long, texts.chunks)) else values


def _has_padded_or_long(texts: pa.StringArray) -> bool:
    """Return whether any integer has a leading zero or over 15 digits, as an id may."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    if not len(texts) or starts[0] == starts[-1]:
        return False
    lengths, firsts = np.diff(starts), np.frombuffer(data, np.uint8).take(starts[:-1], mode="clip")
    odd = (lengths > 15) | ((firsts == ord("0")) & (lengths > 1))
    return bool(odd.any() and pc.any(texts.filter(odd).is_valid()).as_py())


def _to_numpy(values: pa.ChunkedArray) -> NDArray[np.generic]:
    """Copy once, into memory that Arrow has just freed; `to_numpy` may give a read-only view."""
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in values.chunks]
    dtype = np.result_type(*{part.dtype for part in parts})
    return np.concatenate(parts, out=np.frombuffer(pa.allocate_buffer(8 * len(values)), dtype))
