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

# Gaps in any column. "None" is not one: it is an ordinary answer to many questions.
GAPS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?")


class Form(IntEnum):
    """The forms of a cell."""

    GAP = 0
    INTEGER = auto()
    DIGITS = auto()  # 007, or more digits than a float holds
    POWER = auto()  # 1E5, which may be a code
    EITHER_POINT = auto()  # 1.234, which may be 1234
    EITHER_COMMA = auto()  # 1,234
    NEUTRAL = auto()  # 1e5, 1 234, inf: the same under either decimal mark
    POINT = auto()
    COMMA = auto()
    VOID = auto()  # a gap among numbers, but maybe a label among labels
    BOOLEAN = auto()
    DATE = auto()
    MONTH = auto()  # Jun-2010, 2010-06
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    EITHER_DATE = auto()
    CODE = auto()  # C536379
    WORD = auto()


NUMBERS = [shape for shape in Form if Form.INTEGER <= shape <= Form.COMMA]
DATES = [shape for shape in Form if Form.DATE <= shape <= Form.EITHER_DATE]
WORDS = [Form.CODE, Form.WORD]
VALUES = [*NUMBERS, Form.BOOLEAN, *DATES]
PROOF = {".": Form.POINT, ",": Form.COMMA}  # the shape that proves each decimal mark


def _number(point: str, group: str) -> str:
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
_SPELT = (
    rf"{_WEEKDAY}({_DAY}{_BETWEEN}{{0,2}}{_MONTH}{_BETWEEN}{{0,2}}{_YEAR}"
    rf"|{_MONTH}{_BETWEEN}{{1,2}}{_DAY}(, \d\d|{_BETWEEN}{{1,2}}\d{{4}})"
    rf"|\d{{4}}{_BETWEEN}{_MONTH}{_BETWEEN}\d\d?)"
)
_RECENT = r"(19|20)\d\d"
_LOW, _HIGH = r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])"

# The year may come first in these too, so they never prove an order.
_PAIRS = r"((0[1-9]|1[0-2])[.-][0-3]\d|[1-3]\d[.-](0[1-9]|1[0-2]))[.-]\d\d"


def _slashed(first: str, second: str) -> str:
    return rf"({first}/{second}/(\d\d|\d{{4}})|{first}-{second}-\d{{4}}){_TIME}"


_VOID = r"(?i:na|n/a|n\.a\.|#n/a|<na>|-?nan|nat|null|none|\?|\.|\\N)"

# A cell has the first shape that it matches.
_PATTERNS = {
    Form.DIGITS: r"0\d+|[+-]?\d{16,}",
    Form.INTEGER: r"[+-]?\d+",
    Form.POWER: r"\d+E\d+|\d\d+e\d+",
    Form.EITHER_POINT: r"[+-]?[1-9]\d{0,2}\.\d{3}",
    Form.EITHER_COMMA: r"[+-]?[1-9]\d{0,2},\d{3}",
    Form.NEUTRAL: r"[+-]?(\d+[eE][+-]?\d+|[1-9]\d{0,2}([ ']\d{3})+|(?i:inf|infinity))",
    Form.POINT: _number(r"\.", ","),
    Form.COMMA: _number(",", r"\."),
    Form.VOID: _VOID,
    Form.BOOLEAN: "(?i:true|false)",
    Form.DATE: (
        rf"(\d{{4}}(-\d\d?-|/\d\d?/|\.\d\d?\.)\d\d?|\d\d?\.\d\d?\.\d{{4}}"
        rf"|{_SPELT}){_TIME}"
    ),
    Form.MONTH: (
        rf"{_MONTH}({_BETWEEN}{{0,2}}{_RECENT}|-\d\d)|{_RECENT}([/-](0[1-9]|1[0-2])|[ -]{_MONTH})"
        rf"|{_LOW}/{_RECENT}"
    ),
    Form.DAY_FIRST: _slashed(_HIGH, _LOW),
    Form.MONTH_FIRST: _slashed(_LOW, _HIGH),
    Form.EITHER_DATE: rf"{_slashed(_LOW, _LOW)}|{_PAIRS}{_TIME}",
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


def matches(texts: Any, pattern: str) -> NDArray[np.bool_]:
    """Tell which texts match the whole of a pattern."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def tidy(texts: Any) -> Any:
    """Remove what the eye cannot see: padding, odd spaces, the two encodings of an accent.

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


def _shapes(texts: Any, gaps: tuple[str, ...] = GAPS) -> NDArray[np.int8]:
    """Give each tidy text its `Form`."""
    found = np.full(len(texts), Form.WORD, np.int8)
    is_gap = np.asarray(pc.is_in(texts, pa.array(["", *gaps], texts.type)))
    found[is_gap] = Form.GAP
    left = np.flatnonzero(~is_gap)
    # Words are set aside at once, so that a million names do not meet every pattern.
    rough = r".*\d.*|(?i:[+-]?inf.*|true|false)|" + _VOID  # far quicker to compile
    left = left[matches(texts, "|".join(_PATTERNS.values()) if len(left) > 9999 else rough)[left]]
    for shape, pattern in _PATTERNS.items():
        if not len(left):
            break
        hit = matches(texts.take(left), pattern)
        found[left[hit]] = shape
        left = left[~hit]
    return found


def row_shapes(texts: list[str]) -> NDArray[np.int8]:
    """Give each of a few texts its `Form`. An amount is a number only if its unit is sure."""
    cells = TextCells(pa.chunked_array([texts], pa.string()))
    sure = [unit is None or is_unit(unit) for unit in cells.units]
    return np.where(sure, cells.shapes, Form.WORD)[cells.coded[0]]


def are_values(texts: list[str]) -> NDArray[np.bool_]:
    """Tell numbers, dates and booleans from words and gaps."""
    return np.isin(row_shapes(texts), VALUES)


def to_dates(texts: Any, dayfirst: bool) -> NDArray[np.datetime64]:
    """Read texts that all have a date's shape, in UTC. One that is on no calendar gives NaT."""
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


def short_years(dates: Any) -> NDArray[np.int64]:
    """Return the year of each date's text if it has two digits, and otherwise -1."""
    days = pc.replace_substring_regex(dates, r"[T :]\d\d?:\d\d.*", "")
    short = matches(days, r".*\D\d\d") & ~matches(days, r".*\d{4}.*")
    return np.asarray(pc.if_else(short, pc.utf8_slice_codeunits(days, -2), "-1").cast(pa.int64()))


def label_text(label: Any) -> str:
    """Spell a label as a file would, the same for 1, 1.0 and "1.0", and for True and "TRUE"."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))
    return text.lower() if text.lower() in ("true", "false") else text


class TextCells:
    """One column of a block of rows: text, which may be coded, or floats that are already read.

    Plain numbers and ISO dates are cast in one go. Anything else is worked out once for each
    distinct text.
    """

    def __init__(self, texts: Any, start: int | None = None, gaps: tuple[str, ...] = GAPS) -> None:
        self.texts, self.start, self.gaps = texts, start, gaps

    @cached_property
    def plain(self) -> tuple[Form, NDArray[Any]] | None:
        """The shape and the values, if the cells are all gaps or plain values of one type."""
        if pa.types.is_floating(self.texts.type):
            return Form.POINT, _joined(self.texts)
        if pa.types.is_dictionary(self.texts.type):
            return None
        head = self.texts[:200].combine_chunks()
        trimmed = pc.ascii_trim_whitespace(head)
        gaps = pa.array(["", *self.gaps])
        sample = trimmed.filter(pc.invert(pc.is_in(trimmed, gaps)))
        if (shape := _plain_shape(sample)) is None:
            return None
        texts = self.texts if trimmed.equals(head) else pc.ascii_trim_whitespace(self.texts)
        if len(sample) < len(head) or (shape == Form.DATE and self.gaps != GAPS):
            texts = pc.if_else(pc.is_in(texts, gaps), None, texts)
        if (values := _cast(texts, shape)) is None:
            values = _cast(pc.if_else(pc.is_in(texts, gaps), None, texts), shape)
        return None if values is None else (shape, _joined(values))

    @cached_property
    def coded(self) -> tuple[NDArray[np.int64], Any]:
        """The distinct texts, tidied, in order of appearance, after each row's place among them."""
        encoded = pc.dictionary_encode(self.texts).combine_chunks()
        return np.asarray(encoded.indices.cast(pa.int64())), tidy(encoded.dictionary)

    @cached_property
    def _split(self) -> tuple[NDArray[np.int8], NDArray[Any], Any]:
        texts = self.coded[1]
        shapes, units = _shapes(texts, self.gaps), np.full(len(texts), None)
        rough = matches(texts, r"(.{0,7}[^a-z\d]|.{0,3}(kr|Kr|F[tr]|R[sp]|lei))?[\d-].*")
        if len(some := np.flatnonzero((shapes == Form.WORD) & rough)):
            numbers, found = split_amounts(texts.take(some))
            forms = _shapes(numbers, ())
            sound = np.isin(forms, NUMBERS) & (forms != Form.DIGITS)
            shapes[some[sound]], units[some[sound]] = forms[sound], found[sound]
            texts = pc.replace_with_mask(texts, pd.notna(units), numbers.filter(sound))
        return shapes, units, texts

    @property
    def shapes(self) -> NDArray[np.int8]:
        """The shape of each distinct text. An amount has that of its number."""
        return self._split[0]

    @property
    def units(self) -> NDArray[Any]:
        """The unit of each distinct text that is an amount, and None for the rest."""
        return self._split[1]

    @cached_property
    def dates(self) -> NDArray[np.datetime64]:
        """The date of each distinct text that shows its own order of day and month, or NaT."""
        dates = np.full(len(self.shapes), "NaT", "datetime64[us]")
        for shape in set(DATES) - {Form.EITHER_DATE}:
            if (here := self.shapes == shape).any():
                dates[here] = to_dates(self.coded[1].filter(here), shape == Form.DAY_FIRST)
        return dates

    def numbers(self, decimal: str) -> NDArray[Any]:
        """Return each row's number under this decimal mark, or NaN if it has none."""
        if self.plain and self.plain[0] in (Form.INTEGER, PROOF[decimal]):
            return self.plain[1]
        if pa.types.is_floating(self.texts.type):
            return np.full(len(self.texts), np.nan)
        shapes, _, texts = self._split
        present = np.isin(shapes, NUMBERS) & (shapes != PROOF["." if decimal == "," else ","])
        texts = texts.filter(present)
        for mark in ", '" if decimal == "." else ". '":
            texts = pc.replace_substring(texts, mark, "")
        values = np.full(len(shapes), np.nan)
        values[present] = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        return values[self.coded[0]]

    def place(self, distinct: Any) -> str:
        """Name one of the distinct texts and the first row that holds it, counting from 1."""
        row = int(np.argmax(self.coded[0] == distinct))
        text = repr(self.texts[row].as_py().strip()[:60])
        return text if self.start is None else f"{text} in row {self.start + row + 1}"


def _plain_shape(sample: Any) -> Form | None:
    """Tell what Arrow could cast a column to, from its first cells."""
    if not len(sample):
        return None
    if _cast(sample, Form.POINT) is None:
        return None if _cast(sample, Form.DATE) is None else Form.DATE
    # The sample has to prove that the point is a decimal one: 1.234 does not.
    pointed = sample.filter(pc.match_substring(sample, "."))
    return Form.INTEGER if matches(pointed, _PATTERNS[Form.EITHER_POINT]).all() else Form.POINT


def _cast(texts: Any, shape: Form) -> Any:
    kinds = {Form.POINT: pa.float64(), Form.INTEGER: pa.int64(), Form.DATE: pa.timestamp("us")}
    try:
        values = texts.cast(kinds[shape])
    except pa.ArrowInvalid:
        return None
    return None if shape == Form.INTEGER and any(map(_has_id, texts.chunks)) else values


def _has_id(texts: pa.StringArray) -> bool:
    """Tell whether whole numbers include a padded or a very long one, from Arrow's own buffers."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    if not len(texts) or starts[0] == starts[-1]:
        return False
    lengths, firsts = np.diff(starts), np.frombuffer(data, np.uint8).take(starts[:-1], mode="clip")
    odd = (lengths > 15) | ((firsts == ord("0")) & (lengths > 1))
    return bool(odd.any() and pc.any(texts.filter(odd).is_valid()).as_py())


def _joined(values: pa.ChunkedArray) -> NDArray[Any]:
    """Copy once, into memory that Arrow has just freed; `to_numpy` may give a read-only view."""
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in values.chunks]
    dtype = np.result_type(*{part.dtype for part in parts})
    return np.concatenate(parts, out=np.frombuffer(pa.allocate_buffer(8 * len(values)), dtype))
