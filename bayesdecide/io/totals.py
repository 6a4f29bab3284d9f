"""Finding a row of sums or means by its arithmetic, whatever its label and language."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..core.aliases import Floats
from ..core.errors import listing
from .cells import GAPS, PROOF, Form, TextCells
from .options import option
from .spellings import KnownLabels

# The word settles what the sums alone would leave in doubt, as in a table of three rows.
_TOTAL = (
    r"(grand |sub-?)?tota+l(s|e|t)?|sum|summ[ae]|somme|s[ou]ma|(ins)?gesamt\w*|\w*ergebnis"
    "|razem|celkem|toplam|yhteensä|összesen|i alt|итого|всего|合計|合计|总计|합계"
)
_MEAN = re.compile(r"(?i)(average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio)\W*")
_SAMPLE, _NEAR = 1000, 50  # rows at each end of a table, to compare numbers and labels with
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
    """Tell the label of a row that sums up the others."""
    return bool(re.fullmatch(rf"(?i)\s*({_TOTAL}) ?:?\s*", text))


def names_a_sum(label: Any) -> bool:
    """Tell a label with a word for a total in it, as ``North Total`` and ``Total Wine`` have."""
    return bool(re.search(rf"(?i)\b({_TOTAL})\b", str(label)))


def is_row_of_sums(last: Floats, totals: Floats, rows: int) -> bool:
    """Tell whether the `last` of these many `rows` sums up the others, given all their `totals`."""
    adds_up = np.count_nonzero(last) > 1 and np.allclose(2.0 * last, totals, rtol=1e-6, atol=0)
    return bool(adds_up and last.max() > 1 and _beyond_chance(last[last != 0].tolist(), rows - 1))


def _beyond_chance(sums: list[float], terms: int) -> bool:
    """Tell exact sums that no case would match. Each column past the first counts as a digit."""
    enough = terms >= (_MANY_TERMS if len(sums) == 1 else _MANY_TERMS / 2)
    return enough and sum(map(_digits, sums)) + len(sums) - 1 >= _MANY_DIGITS


def _digits(value: float) -> int:
    return len(f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0"))


def without_totals(
    tables: Tables, totals: bool | None, known: Collection[KnownLabels]
) -> Iterator[pa.Table]:
    """Yield the blocks, less a last row that is surely sums or means. Raise at one that may be."""
    blocks = tables()
    if (last := next(blocks, None)) is None:
        return
    head, count = last[:_SAMPLE], len(last)
    for block in blocks:
        yield last
        last, count = block, count + len(block)
    if totals is None:
        again = (lambda: iter([last])) if count == len(last) else tables
        totals = _ends_in_totals(again, head, last[-min(_SAMPLE, len(last)) :], count, known)
    if totals:  # a coded column would keep the row's label among its own
        types = [getattr(kind, "value_type", kind) for kind in last.schema.types]
        last = last[: len(last) - 1].cast(pa.schema(zip(last.column_names, types, strict=True)))
    yield last


def _ends_in_totals(
    tables: Tables, head: pa.Table, tail: pa.Table, count: int, known: Collection[KnownLabels]
) -> bool:
    near, end = _texts(head[:_NEAR]), _texts(tail[-min(_NEAR, len(tail)) :])

    def fresh(texts: list[str], row: int) -> list[str]:
        """Return the cells that the first cases do not have, and that are no known label."""
        others = near[:row] + near[row + 1 :]
        new = (x for at, x in enumerate(texts) if all(x != other[at] for other in others))
        return [x for x in new if all(labels.find(x, None) is None for labels in known)]

    own = fresh(end[-1], count - 1)
    words = [text for text in end[-1] if re.fullmatch(r"[^\W\d]\D*", text)]
    apart = set(words) <= set(own) and bool(words or "" in own)
    named = [  # "average" is a grade if it recurs
        row
        for row, texts in enumerate(end[-5:], count - len(end[-5:]))
        for word in filter(_MEAN.fullmatch, texts)
        if word in fresh(texts, row) and sum(word in other for other in end) == 1
    ]
    scan = count <= 2 * _SAMPLE or apart or named or _has_outsized_end(head, tail)
    found, means = _scan(tables) if scan else ({}, [])
    digits, unmatched = _digits_of_means(tail[-1:], means)
    sure = count - 1 in named and count > 2 and digits > 2 * unmatched
    if apart and count > 3 and digits > _MANY_DIGITS and not unmatched:
        named.append(count - 1)
    doubts = {row: end[row - count] for row in named if digits or count > _MANY_TERMS}
    if sure:
        del doubts[count - 1]
    found.setdefault(count - 1, (end[-1], {}))
    for row, (texts, sums) in found.items():
        verdict = _judge(texts, fresh(texts, row), sums, is_last=row == count - 1)
        doubts |= {row: texts} if verdict is None else {}
        sure |= bool(verdict)
    if not doubts:
        return sure
    row = min(doubts)
    leave_out = f"pass {option('totals', True)}" if row == count - 1 else "delete it"
    raise ValueError(
        f"Row {row + 1}, {listing(doubts[row], most=6)}, seems to be a row of totals or means. "
        f"If so, {leave_out}; if it is a case, pass {option('totals', False)}."
    )


def _texts(table: pa.Table) -> list[list[str]]:
    rows = (row.values() for row in table.to_pylist())
    return [["" if x is None or x in GAPS else str(x).strip() for x in row] for row in rows]


def _numbers(table: pa.Table) -> Iterator[Floats]:
    """Yield each column's numbers under either decimal mark, as none is settled."""
    for cells, mark in product(map(TextCells, table.columns), ".,"):
        other = cells.plain and cells.plain[0] not in (Form.INTEGER, PROOF[mark])
        values = np.full(len(table), np.nan) if other else cells.numbers(mark)
        yield np.where(np.abs(values) < 1e100, values, np.nan)


def _has_outsized_end(head: pa.Table, tail: pa.Table) -> bool:
    """Tell whether the first row or one of the last has a number that dwarfs those near it."""
    sizes = np.abs(np.nan_to_num([*_numbers(pa.concat_tables([head, tail]))]))
    outer, inner = sizes[:, [0, -3, -2, -1]].max(axis=1), sizes[:, 1:-3]
    usual = np.minimum(inner.sum(axis=1), 3 * inner.max(axis=1, initial=0))
    return bool(((outer > 0) & (outer >= usual)).any())


def _scan(tables: Tables) -> tuple[dict[int, tuple[list[str], dict[int, SumMatch]]], list[float]]:
    """Return the texts and the sums of each row that has any, and the means of `_numbers`."""
    found: dict[int, tuple[list[str], dict[int, SumMatch]]] = {}
    so_far: dict[int, tuple[float, int, float, int]] = {}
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
    """Count the digits in which a row shows its columns' means; tell if it has other numbers."""
    digits: dict[int, int] = {}
    for at, ((value,), mean) in enumerate(zip(_numbers(row), means, strict=False)):
        if abs(value) > 0:
            shown = max(_digits(value), len(f"{abs(value):.0f}"))
            matched = f"{value:.{shown}g}" == f"{mean:.{shown}g}"
            digits[at // 2] = digits.get(at // 2) or shown * matched
    return sum(digits.values()), 0 in digits.values()


def _judge(
    texts: list[str], new: list[str], sums: dict[int, SumMatch], *, is_last: bool
) -> bool | None:
    """Tell a last row that is surely sums from a case. A row that may be either gives None."""
    rest = [text for at, text in enumerate(texts) if at not in sums]
    fresh = [text for text in rest if text in new or (sums and is_total(text))]
    hinted = bool(sums) and any(map(names_a_sum, fresh))
    precise = sum(_digits(found.value) for found in sums.values()) > 2
    if hinted and (precise or any(map(is_total, fresh))):
        return (is_last and max(found.terms for found in sums.values()) > 2) or None
    exact = [found for found in sums.values() if np.isclose(found.value, found.total, 1e-9, 0)]
    telling = sum(_digits(found.value) for found in exact) > _MANY_DIGITS
    # A chance sum of gains and losses is no larger than its terms.
    sure = [x for x in sums.values() if abs(x.value) > x.largest or (telling and x in exact)]
    terms = max((found.terms for found in sure), default=0)
    labels = [text for text in texts if re.search(r"^[^\W\d]", text)]
    numbers = sum(bool(re.fullmatch(r"\W*[\d.,]*[1-9][\d.,]*\W*", text)) for text in texts)
    # A case has labels that other cases have too, and numbers that are no sums.
    apart = all(text in fresh for text in labels) and numbers <= len(sure)
    large = any(abs(found.value) >= 20 or found.value % 1 for found in sure)
    if not is_last:
        doubt = apart and large and terms > 4 and ("" in fresh or len(sure) > 1 or terms > 20)
        return None if doubt else False
    # Nor has a row of sums a date or an id, as the transfer of a day's takings has.
    dated = any(re.search("[1-9]", text) for text in rest)
    proved = _beyond_chance([found.value for found in sure if found in exact], terms)
    bare = apart and not dated and (labels or "" in texts or terms > 20)
    if proved and (bare or (large and len(sure) > (1 if terms >= _MANY_TERMS else 2))):
        return True
    opening = next(filter(None, texts), "")
    doubt = hinted or (proved and large) or (terms >= _MANY_TERMS and (large or apart))
    doubt |= apart and (large or terms > 2 if "" in fresh else large and terms > 2)
    doubt |= opening in fresh and (is_total(opening) or ("" in fresh and names_a_sum(opening)))
    return None if doubt else False
