"""What a column of text holds, and whether that makes it numbers or labels."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .amounts import is_multiple, is_unit
from .cells import DATES, NUMBERS, WORDS, Form, TextCells, label_text

MOST_LABELS = 10_000  # with more distinct texts a column is ids or free text, and left as it is
_MANY_VALUES, _FEW_WORDS = 30, 10  # so many distinct values beside so few words are no labels
_FEW_AMOUNTS, _FEW_UNITS = 12, 5  # "36 months" is a label, and so is "12 Mill Lane"
_MOST_UNITS = 50  # further ones are counted as one
_WORDED = (*WORDS, Form.BOOLEAN, Form.VOID)
_BAND = re.compile(
    r"(?i)(([<>≤≥]=?|over|under|(more|less) than) ?\W?\d+"
    r"|\W?\d+\W? ?(\+|or \w+|([-\u2013/]|to) ?\W?\d+))\W?( [a-z]+)?"
    r"|[a-z]{3}-\d"  # beside May-5, Jun-15 is a day and no month
)


@dataclass
class CellGroup:
    """The cells of a column that have one shape and one unit, with some of their texts."""

    shape: Form
    unit: str | None
    example: str
    rows: int = 0
    texts: Counter[str] = field(default_factory=Counter)


class ColumnProfile(list[CellGroup]):
    """What the blocks of a column have held so far."""

    def add(self, cells: TextCells) -> None:
        """Take note of a block."""
        codes, texts = cells.coded
        rows = np.bincount(codes)
        keys = np.minimum(pd.factorize(cells.units)[0], _MOST_UNITS) * len(Form) + cells.shapes
        for key in pd.unique(keys):
            at = (here := np.flatnonzero(keys == key))[0]
            group = self._group(Form(cells.shapes[at]), cells.units[at], cells.place(at))
            group.rows += int(rows[here].sum())
            worded = group.unit is not None or group.shape in _WORDED
            if len(group.texts) <= (most := MOST_LABELS if worded else _MANY_VALUES):
                some = here[: 2 * most]
                for text, count in zip(texts.take(some).to_pylist(), rows[some], strict=True):
                    group.texts[text] += count

    def add_plain(self, shape: Form, values: NDArray[Any]) -> None:
        """Take note of a block of plain values."""
        if gaps := 0 if values.dtype.kind == "i" else int(np.count_nonzero(np.isnan(values))):
            self._group(Form.GAP, None, "gaps").rows += gaps
        if len(values) > gaps:
            group = self._group(shape, None, "dates" if shape == Form.DATE else "numbers")
            group.rows += len(values) - gaps
            if len(group.texts) < _MANY_VALUES:
                group.texts.update(map(label_text, np.unique(values[:2000])[:_MANY_VALUES]))

    def _group(self, shape: Form, unit: str | None, example: str) -> CellGroup:
        if not (found := [group for group in self.of(shape) if group.unit == unit]):
            self.extend(found := [CellGroup(shape, unit, example)])
        return found[0]

    def of(self, *shapes: Form) -> list[CellGroup]:
        """Return the groups that have one of these shapes."""
        return [group for group in self if group.shape in shapes]

    def rows(self, *shapes: Form) -> int:
        """Count the cells that have one of these shapes."""
        return sum(group.rows for group in self.of(*shapes))

    def only(self, *shapes: Form) -> bool:
        """Tell whether every cell has one of these shapes."""
        return len(self.of(*shapes)) == len(self)

    def texts(self, shapes: Collection[Form] = _WORDED) -> Counter[str]:
        """Count the texts that were kept of these shapes, by default those of words."""
        return Counter({text: n for group in self.of(*shapes) for text, n in group.texts.items()})

    def units(self) -> dict[str, str]:
        """Return each unit with an example."""
        return {group.unit: group.example for group in self if group.unit is not None}

    def literal(self) -> "ColumnProfile":
        """Return the tally in which amounts are words."""
        return ColumnProfile(
            g if g.unit is None else replace(g, shape=Form.WORD, unit=None) for g in self
        )

    def outweighs_words(self, shapes: list[Form]) -> bool:
        """Tell whether the words are strays: fewer than these values, or of far fewer kinds."""
        few = _FEW_WORDS if len(self.texts(NUMBERS + DATES)) >= _MANY_VALUES else 2
        count = self.rows(*shapes)
        return count > 0 and (count >= self.rows(*WORDS) or len(self.texts()) <= few)

    def is_banded(self) -> bool:
        """Tell classes such as ``0, 1, 2, 3+``, and seasons such as ``2011-12, 2012-13``."""
        bands = (_BAND.fullmatch(word) for word in self.texts() if re.search(r"\d", word))
        classes = self.of(Form.INTEGER, Form.MONTH) == self.of(*NUMBERS, *DATES)
        few = len(self.texts(NUMBERS + DATES)) < _MANY_VALUES or not self.of(*NUMBERS)
        return classes and few and next(bands, None) is not None and all(bands)

    def is_amounts(self) -> bool:
        """Tell ``$1,200`` and ``39.1 mm`` from labels like ``36 months``, ``12B`` and ``21st``."""
        if not (units := set(self.units())) or not self.outweighs_words(NUMBERS):
            return False
        # A few whole numbers with one of these letters may be tenors or networks: 3m, 4g.
        if all(map(is_unit, units)) and not units <= set("glm"):
            return True
        if len(units) > _FEW_UNITS or units <= {"st", "nd", "rd", "th"}:
            return False
        if self.of(*NUMBERS) != self.of(Form.INTEGER, Form.DIGITS, Form.POWER):
            return True
        # These belong to codes, as in 12B, SKU 12, 12a and 940xx, unless they stand for thousands.
        codes = any(re.fullmatch("[A-Z]{1,3}|[a-c]|xx+", u) and not is_multiple(u) for u in units)
        numbers = {re.sub(r"[^\d-]", "", text) for text in self.texts(NUMBERS)}
        return len(numbers) > _FEW_AMOUNTS and not codes
