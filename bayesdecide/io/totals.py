"""Finding a row of sums or means by its arithmetic, whatever its label and language.

`_scan` finds the cells that equal the sum of the rest of their column. Chance can do that too, so
`_is_totals_row` weighs the number of terms, the matching digits and the row's labels. A last row
that is surely totals is dropped, and a doubtful row anywhere raises an error.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..core.aliases import Floats
from ..core.errors import listing
from .cells import DECIMAL_FORMS, MISSING_CODES, Form, TextCells
from .options import option
from .spellings import KnownLabels

# The word settles what the sums alone would leave in doubt, as in a table of three rows.
_TOTAL = (
    r"(grand |sub-?)?tota+l(s|e|t)?|sum|summ[ae]|somme|s[ou]ma|(ins)?gesamt\w*|\w*ergebnis"
    "|razem|celkem|toplam|yhteensä|összesen|i alt|итого|всего|合計|合计|总计|합계"
)
_MEAN = re.compile(r"(?i)(average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio)\W*")
_SAMPLE_ROWS, _LABEL_ROWS = 1000, 50  # at each end of a table, to compare numbers and labels with
_MANY_TERMS, _MANY_DIGITS = 8, 4  # together they rule out chance
_ROUNDING = 1e-4  # the terms may be shown with fewer digits than went into the sum

type Tables = Callable[[], Iterator[pa.Table]]


class SumMatch(NamedTuple):
    """A cell that is about the `total` of the rest of its column, or of the cells above it."""

    value: float
    total: float
    terms: int
    largest: float


def is_total(text: str) -> bool:
    """Return whether a text is just a word for a total."""
    return bool(re.fullmatch(rf"(?i)\s*({_TOTAL}) ?:?\s*", text))


def mentions_total(label: object) -> bool:
    """Return whether a label has a word for a total, as ``North Total`` and ``Total Wine`` do."""
    return bool(re.search(rf"(?i)\b({_TOTAL})\b", str(label)))


def is_row_of_sums(last: Floats, totals: Floats, rows: int) -> bool:
    """Return whether the `last` row sums the others. The column `totals` include it."""
    adds_up = np.count_nonzero(last) > 1 and np.allclose(2.0 * last, totals, rtol=1e-6, atol=0)
    return bool(adds_up and last.max() > 1 and _beyond_chance(last[last != 0].tolist(), rows - 1))


def _beyond_chance(sums: list[float], terms: int) -> bool:
    """Return whether exact sums are too unlikely for chance. Each extra column adds a digit."""
    enough = terms >= (_MANY_TERMS if len(sums) == 1 else _MANY_TERMS / 2)
    return enough and sum(map(_significant_digits, sums)) + len(sums) - 1 >= _MANY_DIGITS


def _significant_digits(value: float) -> int:
    return len(f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0"))


def without_totals(
    tables: Tables, totals: bool | None, known: Collection[KnownLabels]
) -> Iterator[pa.Table]:
    """Yield the blocks, less a last row that is surely sums or means. Raise if it is unclear."""
    blocks = tables()
    last = next(blocks, None)
    if last is None:
        return
    head, count = last[:_SAMPLE_ROWS], len(last)
    for block in blocks:
        yield last
        last, count = block, count + len(block)
    if totals is None:
        again = (lambda: iter([last])) if count == len(last) else tables
        totals = _ends_in_totals(again, head, last[-min(_SAMPLE_ROWS, len(last)) :], count, known)
    if totals:  # a dictionary-encoded column would keep the row's label among its own
        types = [getattr(kind, "value_type", kind) for kind in last.schema.types]
        last = last[: len(last) - 1].cast(pa.schema(zip(last.column_names, types, strict=True)))
    yield last


def _ends_in_totals(
    tables: Tables, head: pa.Table, tail: pa.Table, count: int, known: Collection[KnownLabels]
) -> bool:
    """Return whether the last of `count` rows holds sums or means. Raise at a doubtful row."""
    first_rows, last_rows = _texts(head[:_LABEL_ROWS]), _texts(tail[-min(_LABEL_ROWS, len(tail)) :])

    def unseen(texts: list[str], row: int) -> list[str]:
        """Return the cells that the first cases do not have, and that are no known label."""
        others = first_rows[:row] + first_rows[row + 1 :]
        new = (x for at, x in enumerate(texts) if all(x != other[at] for other in others))
        return [x for x in new if all(labels.find(x, None) is None for labels in known)]

    last_unseen = unseen(last_rows[-1], count - 1)
    words = [text for text in last_rows[-1] if re.fullmatch(r"[^\W\d]\D*", text)]
    stands_out = set(words) <= set(last_unseen) and bool(words or "" in last_unseen)
    mean_rows = [  # "average" is a grade if it recurs
        row
        for row, texts in enumerate(last_rows[-5:], count - len(last_rows[-5:]))
        for word in filter(_MEAN.fullmatch, texts)
        if word in unseen(texts, row) and sum(word in other for other in last_rows) == 1
    ]
    # A long file is read once more only if its ends give a reason.
    scan = count <= 2 * _SAMPLE_ROWS or stands_out or mean_rows or _has_outsized_end(head, tail)
    found, means = _scan(tables) if scan else ({}, [])
    digits, unmatched = _digits_of_means(tail[-1:], means)
    sure = count - 1 in mean_rows and count > 2 and digits > 2 * unmatched
    if stands_out and count > 3 and digits > _MANY_DIGITS and not unmatched:
        mean_rows.append(count - 1)
    doubtful = {row: last_rows[row - count] for row in mean_rows if digits or count > _MANY_TERMS}
    if sure:
        del doubtful[count - 1]
    found.setdefault(count - 1, (last_rows[-1], {}))
    for row, (texts, sums) in found.items():
        verdict = _is_totals_row(texts, unseen(texts, row), sums, is_last=row == count - 1)
        if verdict is None:
            doubtful[row] = texts
        sure |= bool(verdict)
    if not doubtful:
        return sure
    row = min(doubtful)
    leave_out = f"pass {option('totals', True)}" if row == count - 1 else "delete it"
    raise ValueError(
        f"Row {row + 1}, {listing(doubtful[row], most=6)}, seems to be a row of totals or means. "
        f"If so, {leave_out}; if it is a case, pass {option('totals', False)}."
    )


def _texts(table: pa.Table) -> list[list[str]]:
    rows = (row.values() for row in table.to_pylist())
    return [
        ["" if x is None or x in MISSING_CODES else str(x).strip() for x in row] for row in rows
    ]


def _numbers(table: pa.Table) -> Iterator[Floats]:
    """Yield each column twice: read with a decimal point, then with a decimal comma."""
    for cells, mark in product(map(TextCells, table.columns), ".,"):
        other = cells.cast_values and cells.cast_values[0] not in (
            Form.INTEGER,
            DECIMAL_FORMS[mark],
        )
        values = np.full(len(table), np.nan) if other else cells.numbers(mark)
        yield np.where(np.abs(values) < 1e100, values, np.nan)


def _has_outsized_end(head: pa.Table, tail: pa.Table) -> bool:
    """Return whether the first row or one of the last has a number that dwarfs those near it."""
    sizes = np.abs(np.nan_to_num([*_numbers(pa.concat_tables([head, tail]))]))
    outer, inner = sizes[:, [0, -3, -2, -1]].max(axis=1), sizes[:, 1:-3]
    usual = np.minimum(inner.sum(axis=1), 3 * inner.max(axis=1, initial=0))
    return bool(((outer > 0) & (outer >= usual)).any())


def _scan(tables: Tables) -> tuple[dict[int, tuple[list[str], dict[int, SumMatch]]], list[float]]:
    """Find the cells that equal the sum of those above, or in the first row of those below.

    Returns ``{row: (its texts, {column: match})}``, and the mean of each array of `_numbers`.
    """
    found: dict[int, tuple[list[str], dict[int, SumMatch]]] = {}
    so_far: dict[int, tuple[float, int, float, int]] = {}  # sum, terms, largest, present
    start = 0
    for table in tables():
        if not start:
            top = table[:1]
        for at, numbers in enumerate(_numbers(table)):
            total, count, largest, present = so_far.get(at, (0.0, 0, 0.0, 0))
            values = np.nan_to_num(numbers)
            totals = np.cumsum(np.append(total, values))
            terms = np.cumsum(np.append(count, values != 0))
            sizes = np.maximum.accumulate(np.append(largest, np.abs(values)))
            close = np.isclose(values, totals[:-1], _ROUNDING, 0)
            hits = np.flatnonzero(close & (terms[:-1] > 1) & (values != 0)).tolist()
            for row in {*hits[:20], *hits[-3:]}:
                _, sums = found.setdefault(start + row, (_texts(table[row : row + 1])[0], {}))
                sums.setdefault(at // 2, SumMatch(values[row], totals[row], terms[row], sizes[row]))
            so_far[at] = totals[-1], terms[-1], sizes[-1], present + np.isfinite(numbers).sum()
        start += len(table)
    for at, (first,) in enumerate(_numbers(top)):
        total, count, largest, _ = so_far[at]
        if count > 2 and first and np.isclose(2 * first, total, _ROUNDING, 0):
            rest = SumMatch(first, total - first, count - 1, largest * (largest > abs(first)))
            found.setdefault(0, (_texts(top)[0], {}))[1].setdefault(at // 2, rest)
    return found, [total / max(present, 1) for total, _, _, present in so_far.values()]


def _digits_of_means(row: pa.Table, means: list[float]) -> tuple[int, bool]:
    """Return how many digits of a row match its columns' means, and whether any number fails."""
    digits: dict[int, int] = {}
    for at, ((value,), mean) in enumerate(zip(_numbers(row), means, strict=False)):
        if abs(value) > 0:
            shown = max(_significant_digits(value), len(f"{abs(value):.0f}"))
            matched = f"{value:.{shown}g}" == f"{mean:.{shown}g}"
            digits[at // 2] = digits.get(at // 2) or (shown if matched else 0)
    return sum(digits.values()), 0 in digits.values()


def _is_totals_row(
    texts: list[str], unseen: list[str], sums: dict[int, SumMatch], *, is_last: bool
) -> bool | None:
    """Return True for a last row of sums, False for a case, and None if it may be either.

    `unseen` are those of its `texts` that the first cases lack, and `sums` its matches by column.
    """
    rest = [text for at, text in enumerate(texts) if at not in sums]
    unseen_labels = [text for text in rest if text in unseen or (sums and is_total(text))]
    says_total = bool(sums) and any(map(mentions_total, unseen_labels))
    precise = sum(_significant_digits(found.value) for found in sums.values()) > 2
    if says_total and (precise or any(map(is_total, unseen_labels))):
        return (is_last and max(found.terms for found in sums.values()) > 2) or None
    exact = [found for found in sums.values() if np.isclose(found.value, found.total, 1e-9, 0)]
    many_digits = sum(_significant_digits(found.value) for found in exact) > _MANY_DIGITS
    # A chance sum of gains and losses is no larger than its terms.
    convincing = [
        x for x in sums.values() if abs(x.value) > x.largest or (many_digits and x in exact)
    ]
    terms = max((found.terms for found in convincing), default=0)
    labels = [text for text in texts if re.search(r"^[^\W\d]", text)]
    numbers = sum(bool(re.fullmatch(r"\W*[\d.,]*[1-9][\d.,]*\W*", text)) for text in texts)
    # A case has labels that other cases have too, and numbers that are no sums.
    stands_out = all(text in unseen_labels for text in labels) and numbers <= len(convincing)
    large = any(abs(found.value) >= 20 or found.value % 1 for found in convincing)
    if not is_last:
        doubt = (
            stands_out
            and large
            and terms > 4
            and ("" in unseen_labels or len(convincing) > 1 or terms > 20)
        )
        return None if doubt else False
    # Nor has a row of sums a date or an id, as the transfer of a day's takings has.
    has_date_or_id = any(re.search("[1-9]", text) for text in rest)
    proved = _beyond_chance([found.value for found in convincing if found in exact], terms)
    only_sums = stands_out and not has_date_or_id and (labels or "" in texts or terms > 20)
    if proved and (only_sums or (large and len(convincing) > (1 if terms >= _MANY_TERMS else 2))):
        return True
    # It is not surely totals. Each of these signs is enough to ask the user.
    opening = next(filter(None, texts), "")
    doubt = says_total or (proved and large) or (terms >= _MANY_TERMS and (large or stands_out))
    doubt |= stands_out and (large or terms > 2 if "" in unseen_labels else large and terms > 2)
    doubt |= opening in unseen_labels and (
        is_total(opening) or ("" in unseen_labels and mentions_total(opening))
    )
    return None if doubt else False
