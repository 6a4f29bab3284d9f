"""A summary of the cells in a column of text, from which its kind is inferred."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .amounts import is_multiple, is_unit
from .cells import DATES, NUMBERS, WORDS, Form, TextCells, label_text

MAX_LABELS = 10_000  # with more distinct texts a column is ids or free text, and left as it is
_MANY_VALUES, _FEW_WORDS = 30, 10  # with so many values and so few words, the words are typos
_FEW_AMOUNTS, _FEW_UNITS = 12, 5  # "36 months" is a label, and so is "12 Mill Lane"
_MAX_UNITS = 50  # further ones are counted as one
_WORD_FORMS = (*WORDS, Form.BOOLEAN, Form.NULL_WORD)
_BAND = re.compile(
    r"(?i)(([<>≤≥]=?|over|under|(more|less) than) ?\W?\d+"
    r"|\W?\d+\W? ?(\+|or \w+|([-\u2013/]|to) ?\W?\d+))\W?( [a-z]+)?"
    r"|[a-z]{3}-\d"  # beside May-5, Jun-15 is a day and no month
)


@dataclass
class CellGroup:
    """The cells of a column that have one form and one unit, with some of their texts."""

    form: Form
    unit: str | None
    example: str
    rows: int = 0
    texts: Counter[str] = field(default_factory=Counter)


class ColumnProfile(list[CellGroup]):
    """The cells of a column seen so far, grouped by their form and unit."""

    def add(self, cells: TextCells) -> None:
        """Count the cells of a block, and keep a sample of each group's texts."""
        codes, texts = cells.factorized
        rows = np.bincount(codes)
        keys = np.minimum(pd.factorize(cells.units)[0], _MAX_UNITS) * len(Form) + cells.forms
        for key in pd.unique(keys):
            here = np.flatnonzero(keys == key)
            at = here[0]
            group = self._group(Form(cells.forms[at]), cells.units[at], cells.locate(at))
            group.rows += int(rows[here].sum())
            worded = group.unit is not None or group.form in _WORD_FORMS
            most = MAX_LABELS if worded else _MANY_VALUES
            if len(group.texts) <= most:
                some = here[: 2 * most]
                for text, count in zip(texts.take(some).to_pylist(), rows[some], strict=True):
                    group.texts[text] += count

    def add_cast(self, form: Form, values: NDArray[np.generic]) -> None:
        """Count a block of values that Arrow has cast."""
        missing = 0 if values.dtype.kind == "i" else int(np.count_nonzero(np.isnan(values)))
        if missing:
            self._group(Form.MISSING, None, "missing values").rows += missing
        if len(values) > missing:
            group = self._group(form, None, "dates" if form == Form.DATE else "numbers")
            group.rows += len(values) - missing
            if len(group.texts) < _MANY_VALUES:
                group.texts.update(map(label_text, np.unique(values[:2000])[:_MANY_VALUES]))

    def _group(self, form: Form, unit: str | None, example: str) -> CellGroup:
        for group in self.of(form):
            if group.unit == unit:
                return group
        self.append(CellGroup(form, unit, example))
        return self[-1]

    def of(self, *forms: Form) -> list[CellGroup]:
        """Return the groups that have one of these forms."""
        return [group for group in self if group.form in forms]

    def rows(self, *forms: Form) -> int:
        """Count the cells that have one of these forms."""
        return sum(group.rows for group in self.of(*forms))

    def only(self, *forms: Form) -> bool:
        """Return whether every cell has one of these forms."""
        return len(self.of(*forms)) == len(self)

    def texts(self, forms: Collection[Form] = _WORD_FORMS) -> Counter[str]:
        """Count the texts that were kept of these forms, by default those of words."""
        return Counter({text: n for group in self.of(*forms) for text, n in group.texts.items()})

    def units(self) -> dict[str, str]:
        """Return each unit with an example."""
        return {group.unit: group.example for group in self if group.unit is not None}

    def amounts_as_words(self) -> "ColumnProfile":
        """Return a copy in which numbers with a unit count as words."""
        return ColumnProfile(
            g if g.unit is None else replace(g, form=Form.WORD, unit=None) for g in self
        )

    def outweighs_words(self, forms: list[Form]) -> bool:
        """Return whether cells of these forms outnumber the words, or few words are distinct."""
        few = _FEW_WORDS if len(self.texts(NUMBERS + DATES)) >= _MANY_VALUES else 2
        count = self.rows(*forms)
        return count > 0 and (count >= self.rows(*WORDS) or len(self.texts()) <= few)

    def holds_bands(self) -> bool:
        """Return whether these are bands such as ``0, 1, 2, 3+``, or seasons like ``2011-12``."""
        bands = (_BAND.fullmatch(word) for word in self.texts() if re.search(r"\d", word))
        classes = self.of(Form.INTEGER, Form.MONTH) == self.of(*NUMBERS, *DATES)
        few = len(self.texts(NUMBERS + DATES)) < _MANY_VALUES or not self.of(*NUMBERS)
        return classes and few and next(bands, None) is not None and all(bands)

    def holds_amounts(self) -> bool:
        """Return whether these are amounts (``$1,200``), not labels (``36 months``, ``12B``)."""
        units = set(self.units())
        if not units or not self.outweighs_words(NUMBERS):
            return False
        # A few whole numbers with one of these letters may be tenors or networks: 3m, 4g.
        if all(map(is_unit, units)) and not units <= set("glm"):
            return True
        if len(units) > _FEW_UNITS or units <= {"st", "nd", "rd", "th"}:
            return False
        if self.of(*NUMBERS) != self.of(Form.INTEGER, Form.ID_DIGITS, Form.EXPONENT):
            return True
        # These belong to codes, as in 12B, SKU 12, 12a and 940xx, unless they stand for thousands.
        codes = any(re.fullmatch("[A-Z]{1,3}|[a-c]|xx+", u) and not is_multiple(u) for u in units)
        numbers = {re.sub(r"[^\d-]", "", text) for text in self.texts(NUMBERS)}
        return len(numbers) > _FEW_AMOUNTS and not codes
