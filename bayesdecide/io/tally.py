"""What a column of text holds, and whether that makes it numbers or labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .amounts import is_multiple, is_unit
from .cells import DATES, NUMBERS, WORDS, Cells, Shape, label_text

MOST_LABELS = 10_000  # with more distinct texts a column is ids or free text, and left as it is
_MANY_VALUES, _FEW_WORDS = 30, 10  # so many distinct values beside so few words are no labels
_FEW_AMOUNTS, FEW_UNITS = 12, 5  # "36 months" is a label, and so is "12 Mill Lane"
_BAND = re.compile(
    r"(?i)(([<>≤≥]=?|over|under|(more|less) than) ?\W?\d+"
    r"|\W?\d+\W? ?(\+|or \w+|([-\u2013/]|to) ?\W?\d+))\W?( [a-z]+)?"
    r"|[a-z]{3}-\d"  # beside May-5, Jun-15 is a day and no month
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
        if len(values) > gaps:
            self.examples.setdefault(shape, "dates" if shape == Shape.DATE else "numbers")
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
        bands = (_BAND.fullmatch(word) for word in self.words if re.search(r"\d", word))
        classes = self.count([Shape.INTEGER, Shape.MONTH]) == self.count(NUMBERS + DATES)
        few = len(self.values) < _MANY_VALUES or not self.count(NUMBERS)
        return classes and few and next(bands, None) is not None and all(bands)

    def is_amounts(self, units: Collection[str]) -> bool:
        """Tell ``$1,200`` and ``39.1 mm`` from labels like ``36 months``, ``12B`` and ``21st``."""
        if not self.outweighs_words(self.count(NUMBERS)):
            return False
        # A few whole numbers with one of these letters may be tenors or networks: 3m, 4g.
        if all(map(is_unit, units)) and not set(units) <= set("glm"):
            return True
        if len(units) > FEW_UNITS or set(units) <= {"st", "nd", "rd", "th"}:
            return False
        if self.count(NUMBERS) > self.count([Shape.INTEGER, Shape.DIGITS]):
            return True
        # These belong to codes, as in 12B, SKU 12, 12a and 940xx, unless they stand for thousands.
        codes = any(re.fullmatch("[A-Z]{1,3}|[a-c]|xx+", u) and not is_multiple(u) for u in units)
        return len(self.values) > _FEW_AMOUNTS and not codes
