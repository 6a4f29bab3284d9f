"""Finding the top of the table in a text file or a sheet: titles, header and names."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import compress, takewhile
from typing import NamedTuple

import numpy as np

from ..core.errors import listing
from .cells import VALUES, WORDS, Form, are_values, cell_forms, tidy_list
from .notes import Row, TableBody, count_filled, is_comment
from .options import Options, option

HEAD_ROWS = 200
_WHOLE, _YEAR = re.compile(r"-?\d+"), re.compile(r"19\d\d|20[0-5]\d")


class Layout(NamedTuple):
    """Where a table lies, and what its columns are called."""

    names: list[str]  # "" for a column without a name
    above: int  # rows above the data
    labels: str | None  # the unnamed first column in which pandas and R save row labels
    body: TableBody


def find_layout(head: list[Row], options: Options, expected: Collection[str]) -> Layout:
    """Work out the layout from the first rows, blank ones included.

    A row that holds all the `expected` names is the header.
    """
    used = [at for at, row in enumerate(head) if count_filled(row)]
    if not used:
        raise ValueError("The file is empty.")
    rows = [[cell.strip() for cell in head[at]] for at in used]
    widths = Counter(len(row) for row in rows if len(row) > 1 and not is_comment(row))
    width = widths.most_common(1)[0][0] if widths else 1
    named_row = _row_with_names(rows, width, expected) if options.names is None else None
    top = _count_notes(rows, width) if named_row is None else named_row
    first, *body = rows[top:]
    if len(first) < width and any(any(row[len(first) :]) for row in body):
        skip = option("skip", options.skip + used[top] + 1)
        raise ValueError(
            f"The table seems to start at {listing(first)}, with {len(first)} cells, but most rows "
            f"have {width}. If that is a title, pass {skip}; if it is the header, give every "
            "column a name there, row numbers too; if the columns are cut wrongly, name the "
            "separator with sep (--sep)."
        )
    first = tidy_list(first)
    body = [(row + [""] * len(first))[: len(first)] for row in body]
    header = options.header
    if header is None:
        header = named_row is not None or _has_header(first, body, options)
    names, above = _names(first, body, header, options), used[top] + header
    labelled = not names[0] and body and all(row[0] for row in body)
    return Layout(names, above, numbered(0) if labelled else None, TableBody(names, head[above:]))


def numbered(at: int) -> str:
    """Return the default name of the column at this position."""
    return f"column_{at + 1}"


def _row_with_names(rows: list[Row], width: int, expected: Collection[str]) -> int | None:
    """Find the row of the expected names: the first, or one below notes that are less full."""
    wanted = {str(name).casefold() for name in expected}
    for at, row in enumerate(rows if wanted else ()):
        if wanted <= {cell.casefold() for cell in row} and len(row) >= width:
            above = (other for other in rows[:at] if not is_comment(other))
            return at if all(count_filled(other) < count_filled(row) for other in above) else None
    return None


def _count_notes(rows: list[Row], width: int) -> int:
    """Count the titles and comments on top. No row that could be data is among them."""
    fullest = max((count_filled(row) for row in rows if not is_comment(row)), default=0)

    def is_sparse(row: Row) -> bool:
        return is_comment(row) or 2 * count_filled(row) <= fullest

    def is_title(row: Row) -> bool:
        if is_comment(row):
            return len(row) != width or width == 1
        return len(row) == 1 and width > 2 and not are_values(row).any()

    sparse = len(list(takewhile(is_sparse, rows[:-1])))
    if sparse and _is_plain_header(rows[sparse], rows[sparse + 1 :]):
        return sparse
    return len(list(takewhile(is_title, rows[:-1])))


def _is_plain_header(row: Row, body: list[Row]) -> bool:
    """Return whether `row` has words above columns of values."""
    body = [other for other in body if len(other) == len(row)]
    for_header, for_data = _header_votes(row, body)
    return for_header > for_data


def _header_votes(first: Row, body: list[Row]) -> tuple[int, int]:
    """Count the columns that suggest a header (a word above values), and those that do not."""
    cells = cell_forms([cell for row in (first, *body) for cell in row]).reshape(-1, len(first))
    top, below = cells[0], cells[1:]
    # A month above anything but months is a column's name.
    top[(top == Form.MONTH) & ~(below == Form.MONTH).any(axis=0)] = Form.WORD
    of_values = np.isin(below, VALUES).sum(axis=0) > np.isin(below, WORDS).sum(axis=0)
    return int((np.isin(top, WORDS) & of_values).sum()), int(np.isin(top, VALUES).sum())


def _has_header(first: Row, body: list[Row], options: Options) -> bool:
    given = [str(name).casefold() for name in options.names or ()]
    if given and given == [cell.casefold() for cell in first]:
        return True
    for_header, for_data = _header_votes(first, body)
    if for_header > for_data:
        return True
    if for_header == for_data == 0:
        if (verdict := _header_among_words(first, body, given)) is not None:
            return verdict
    elif not (for_header or _counts_up(first, named=bool(given)) or _stands_apart(first, body)):
        return False
    raise ValueError(
        f"The first row, {listing(first)}, may be column names or data. "
        f"Pass {option('header', True)} or {option('header', False)}."
    )


def _header_among_words(first: Row, body: list[Row], given: list[str]) -> bool | None:
    """Return whether a table of words alone has a header, or None if that is unclear.

    A label recurs in its column, and a name does not.
    """
    columns = [[row[at] for row in body] for at in range(len(first))]
    recurring = sum(cell in column for cell, column in zip(first, columns, strict=True) if cell)
    if not given and not recurring:
        return True
    if not given:  # in files that were joined end to end, the header recurs as a whole
        return False if 2 * recurring > len(first) and first not in body else None
    if recurring:
        return False
    repetitive = any(len(set(column)) < len(column) for column in columns)
    return None if repetitive or {cell.casefold() for cell in first} & set(given) else False


def _counts_up(first: Row, *, named: bool) -> bool:
    """Return whether a row's numbers could be names: consecutive years, or 0, 1, 2."""
    values = [*compress(first, are_values(first))]
    if len(values) < 2 or not all(value.isdecimal() and len(value) < 5 for value in values):
        return False
    numbers = [int(value) for value in values]
    if set(np.diff(numbers)) not in ({1}, {-1}):
        return False
    return not named or numbers[0] >= 1900 or numbers[:3] == [0, 1, 2]


def _stands_apart(first: Row, body: list[Row]) -> bool:
    """Return whether a row's numbers are unlike those below, as a wide table's years are."""
    is_value = are_values(first)
    tops, rows = [*compress(first, is_value)], [[*compress(row, is_value)] for row in body]
    below = [cell for row in rows for cell in row if cell]
    if len(body) < 2 or not below or not all(map(_WHOLE.fullmatch, tops)):
        return False
    numbers, labelled = np.array(tops, float), not is_value[0]
    rising = len(tops) > 1 and bool((np.diff(numbers) > 0).all())
    if all(map(_YEAR.fullmatch, tops)):
        years = np.mean([bool(_YEAR.fullmatch(cell)) for cell in below])
        return bool(years < 1 / 2 if rising else labelled and not years)
    if any(map(_WHOLE.fullmatch, below)):
        return False
    largest = max((abs(float(found[0])) for x in below if (found := _WHOLE.search(x))), default=0)
    return (rising and len(tops) > 2) or (labelled and len(tops) > 1 and min(numbers) > 2 * largest)


def _names(first: Row, body: list[Row], header: bool, options: Options) -> list[str]:
    if options.names is None and header:
        return first
    # Separators at the end of each row make no column.
    width = 1 + max((at for row in (first, *body) for at, x in enumerate(row) if x), default=0)
    given = options.names or options.training_names(width, len(first))
    names = [str(name) for name in given or map(numbered, range(width))]
    if not width <= len(names) <= len(first):
        raise ValueError(
            f"Got {len(names)} names, but the file has {width} columns; its first row is "
            f"{listing(first)}. Give one name for each column."
        )
    if header and names != first and sorted(names) == sorted(first):
        raise ValueError(
            f"The file has a header, {listing(first)}, with these names in another order. "
            "Leave names out: columns are found by name."
        )
    return names + [""] * (len(first) - len(names))
