"""Finding a row of sums by its arithmetic, so that its label may be in any language, or absent."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.aliases import Floats
from ..core.errors import listing
from .cells import GAPS, Cells
from .options import option
from .spellings import KnownLabels

# The word settles what the sums alone would leave in doubt, as in a table of three rows.
_TOTAL = (
    r"(grand |sub-?)?tota+l(s|e|t)?|sum|summ[ae]|somme|s[ou]ma|(ins)?gesamt\w*|\w*ergebnis"
    "|razem|celkem|toplam|yhteensä|összesen|i alt|итого|всего|合計|合计|总计|합계"
)
_SAMPLE = 1000  # rows at each end of a table
_MANY_TERMS, _MANY_DIGITS = 8, 4  # together they rule out chance
_ROUNDING = 1e-4  # the terms may be shown with fewer digits than went into the sum

type Tables = Callable[[], Iterator[pa.Table]]


@dataclass
class Sum:
    """A cell that equals the sum of the rest of its column, or of the cells above it."""

    value: float
    terms: int
    exact: bool
    outsized: bool  # larger than any term, which a chance sum of gains and losses is not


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
    """Yield the blocks, less a last row that is surely sums. Raise at a row that may be."""
    blocks = tables()
    if (last := next(blocks, None)) is None:
        return
    head, count = last[:_SAMPLE], len(last)
    for block in blocks:
        yield last
        last, count = block, count + len(block)
    if totals is None:
        ends = pa.concat_tables([head, last[-min(_SAMPLE, len(last)) :]])
        whole = count <= 2 * _SAMPLE
        again = (lambda: iter([last])) if count == len(last) else tables
        sums = _find_sums(again) if whole or _has_outsized_end(ends) else {}
        sums.setdefault(count - 1, (_texts(last, len(last) - 1), {}))
        verdicts = [_judge(at, *sums[at], count, head, known) for at in sorted(sums)]
        totals = verdicts[-1]
    if totals:  # a coded column would keep the row's label among its own
        types = [getattr(kind, "value_type", kind) for kind in last.schema.types]
        last = last[: len(last) - 1].cast(pa.schema(zip(last.column_names, types, strict=True)))
    yield last


def _texts(table: pa.Table, row: int) -> list[str]:
    cells = (column[row].as_py() for column in table.columns)
    return ["" if cell is None or cell in GAPS else str(cell).strip() for cell in cells]


def _numbers(column: Any) -> Iterator[Floats]:
    """Yield a column's numbers under each decimal mark, as none is settled; 0 for the rest."""
    cells = Cells(column)
    bare = cells if cells.plain else cells.amounts[0]
    if cells.plain and cells.plain[1].dtype.kind == "M":
        return
    for mark in "." if cells.plain else ".,":
        values = bare.numbers(mark)
        yield np.where(np.abs(values) < 1e100, values, 0.0)


def _has_outsized_end(ends: pa.Table) -> bool:
    """Tell whether the first row or one of the last has a number that dwarfs those near it."""
    for column in ends.columns:
        for sizes in map(np.abs, _numbers(column)):
            outer, inner = max(sizes[0], sizes[-3:].max()), sizes[1:-3]
            if outer > 0 and outer >= min(inner.sum(), 3 * inner.max()):
                return True
    return False


def _find_sums(tables: Tables) -> dict[int, tuple[list[str], dict[int, Sum]]]:
    """Return, by row, its texts and the columns in which it has a sum."""
    found: dict[int, tuple[list[str], dict[int, Sum]]] = {}
    so_far: dict[tuple[int, int], tuple[float, int, float]] = defaultdict(lambda: (0.0, 0, 0.0))
    firsts: dict[tuple[int, int], float] = {}
    top: list[str] = []
    start = 0

    def note(row: int, texts: list[str], at: int, value: float, *rest: Any) -> None:
        total, terms, largest = rest
        exact = bool(np.isclose(value, total, rtol=1e-9, atol=0))
        cell = Sum(value, terms, exact, outsized=abs(value) > largest)
        found.setdefault(row, (texts, {}))[1].setdefault(at, cell)

    for table in tables():
        top = top or _texts(table, 0)
        for at, column in enumerate(table.columns):
            readings = list(_numbers(column)) or [np.zeros(len(table))]
            for key, values in (((at, 0), readings[0]), ((at, 1), readings[-1])):
                firsts.setdefault(key, values[0])
                totals = np.cumsum(np.append(so_far[key][0], values))
                terms = np.cumsum(np.append(so_far[key][1], values != 0))
                sizes = np.maximum.accumulate(np.append(so_far[key][2], np.abs(values)))
                hits = np.isclose(values, totals[:-1], _ROUNDING, 0) & (terms[:-1] > 1)
                hits = np.flatnonzero(hits & (values != 0))
                for row in {*hits[:20].tolist(), *hits[-3:].tolist()}:
                    above = totals[row], terms[row], sizes[row]
                    note(start + row, _texts(table, row), at, values[row], *above)
                so_far[key] = totals[-1], terms[-1], sizes[-1]
        start += len(table)
    for key, (total, count, largest) in so_far.items():
        first = firsts[key]
        if count > 2 and first and np.isclose(2 * first, total, _ROUNDING, 0):
            note(0, top, key[0], first, total - first, count - 1, largest * (largest > abs(first)))
    return found


def _judge(
    row: int,
    texts: list[str],
    sums: dict[int, Sum],
    count: int,
    head: pa.Table,
    known: Collection[KnownLabels],
) -> bool:
    """Tell a last row that is surely sums from a case, and raise at a row that may be either."""
    others = [_texts(head, at) for at in range(min(len(head), 50)) if at != row]
    fresh = [
        text
        for at, text in enumerate(texts)
        if at not in sums
        and all(text != other[at] for other in others)
        and all(labels.find(text, None) is None for labels in known)
    ]
    is_last, opening = row == count - 1, next(filter(None, texts), "")
    terms = max((found.terms for found in sums.values()), default=0)
    hinted = bool(sums) and any(map(names_a_sum, fresh))
    precise = sum(_digits(found.value) for found in sums.values()) > 2
    named = hinted and (precise or any(map(is_total, fresh)))
    if is_last and named and terms > 2:
        return True
    telling = sum(_digits(found.value) for found in sums.values() if found.exact) > _MANY_DIGITS
    sums = {at: found for at, found in sums.items() if found.outsized or (found.exact and telling)}
    terms = max((found.terms for found in sums.values()), default=0)
    labels = [text for text in texts if re.search(r"^[^\W\d]", text)]
    numbers = sum(bool(re.fullmatch(r"\W*[\d.,]*[1-9][\d.,]*\W*", text)) for text in texts)
    # A case has labels that other cases have too, and numbers that are no sums.
    apart = all(text in fresh for text in labels) and numbers <= len(sums)
    large = any(abs(found.value) >= 20 or found.value % 1 for found in sums.values())
    if is_last:
        # Nor has a row of sums a date or an id, as the transfer of a day's takings has.
        dated = any(re.search("[1-9]", text) for at, text in enumerate(texts) if at not in sums)
        proved = _beyond_chance([found.value for found in sums.values() if found.exact], terms)
        bare = apart and not dated and (labels or "" in texts or terms > 20)
        if proved and (bare or (large and len(sums) > (1 if terms >= _MANY_TERMS else 2))):
            return True
        doubt = hinted or (proved and large) or (terms >= _MANY_TERMS and (large or apart))
        doubt |= apart and (large or terms > 2 if "" in fresh else large and terms > 2)
        doubt |= opening in fresh and (is_total(opening) or ("" in fresh and names_a_sum(opening)))
    else:
        doubt = apart and large and terms > 4 and ("" in fresh or len(sums) > 1 or terms > 20)
    if doubt or named:
        leave_out = f"pass {option('totals', True)}" if is_last else "delete it"
        raise ValueError(
            f"Row {row + 1}, {listing(texts, most=6)}, seems to be a row of totals. If so, "
            f"{leave_out}; if it is a case, pass {option('totals', False)}."
        )
    return False
