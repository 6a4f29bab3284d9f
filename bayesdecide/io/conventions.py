"""What the columns of a file settle together: the decimal mark, and the order of day and month."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

from .amounts import is_currency
from .cells import PROOF, Form
from .columns import TextColumn
from .options import CELLS, option

_ORDERS = {True: Form.DAY_FIRST, False: Form.MONTH_FIRST}


def settle(columns: Iterable[TextColumn], sep: str) -> None:
    """Settle every column. One that proves a decimal mark or a date order helps the others.

    One error names all the columns that cannot be settled.
    """
    columns, faults = list(columns), []

    def each(kind: str | None, step: Callable[[TextColumn], None]) -> None:
        for column in (column for column in columns if kind in (None, column.kind)):
            try:
                step(column)
            except ValueError as error:
                faults.append(str(error))

    def proved[T](kind: str, proofs: dict[T, Form]) -> set[T]:
        tallies = [column.seen for column in columns if column.kind == kind]
        return {fact for fact, shape in proofs.items() if any(t.of(shape) for t in tallies)}

    each(None, lambda column: column.settle_kind())
    marks, orders = proved("numbers", PROOF), proved("dates", _ORDERS)
    each("numbers", lambda column: _settle_decimal(column, marks, sep))
    each("dates", lambda column: _settle_date_order(column, orders))
    each("dates", _settle_century)
    if faults:
        heading = [f"{len(faults)} columns cannot be read."] if len(faults) > 1 else []
        raise ValueError("\n- ".join(heading + faults))


def _settle_decimal(column: TextColumn, marks: set[str], sep: str) -> None:
    """Choose the decimal mark, given the `marks` that the file's columns have proved."""
    given, seen = column.options.decimal, column.seen
    own = [mark for mark, shape in PROOF.items() if seen.of(shape)]
    choices = [option("decimal", mark, column.options.flag_prefix) for mark in PROOF]
    if own and own != [given or own[0]]:
        wrong = PROOF["." if given == "," else ","]
        raise ValueError(
            f"{column.subject} has {seen.of(wrong)[0].example}, but its decimal mark is "
            f"{given or '.'!r}{'' if given else ' elsewhere'}. Use one mark throughout"
            + (f", or pass {choices[1]}." if sep == CELLS and not given else ".")
        )
    doubts = [s for s in (Form.EITHER_COMMA, Form.EITHER_POINT) if seen.of(s)]
    mark = given or next(iter(own), None)
    if not mark and (marks == {"."} or (marks == {","} and sep not in (",", CELLS))):
        (mark,) = marks
    if not mark and not marks:
        # Semicolons where there were commas mean that another program saved this file.
        same = (column.before.get("sep") == ";") == (sep == ";")
        mark = (same and column.before.get("decimal")) or _mark_of_money(column, doubts, sep)
    usual = doubts == [Form.EITHER_POINT] and sep not in ";\t" and not is_currency(column.unit)
    if sep == CELLS and mark == "," and not given and seen.of(Form.EITHER_POINT):
        # A workbook's own numbers come with a point, whatever mark its cells of text have.
        mark, usual, doubts = None, False, [Form.EITHER_POINT]
    if not mark and doubts and (marks or not usual):
        raise ValueError(
            f"{column.subject} has {seen.of(doubts[0])[0].example}, whose mark may set off "
            f"decimals or thousands. Name the decimal mark: {' or '.join(choices)}."
        )
    column.decimal = mark or "."
    column.record |= {"decimal": mark, "sep": sep} if mark else {}


def _mark_of_money(column: TextColumn, doubts: list[Form], sep: str) -> str | None:
    """Money has no three decimals in ``$1,200``, nor in ``1.200 €`` beside ``800 €``."""
    if not is_currency(column.unit) or len(doubts) != 1:
        return None
    hundreds = any(re.fullmatch(r"\D*\d{3}\D*", x) for x in column.seen.texts([Form.INTEGER]))
    if doubts == [Form.EITHER_POINT]:
        return "," if hundreds else None
    pointed = column.unit in ("$", "£", "¥", "₹", "CHF") and sep != ";"
    return "." if hundreds or pointed else None


def _settle_century(column: TextColumn) -> None:
    """Keep years of two digits that run across 68 and 69, as births do, in one century."""
    years, first = sorted(column.short_years - {-1}), column.before.get("first_year")
    if not first and any(a < 69 <= b <= a + 10 for a, b in pairwise(years)):
        gap, start = max((b - a, b) for a, b in pairwise([0, *years]) if b < 69)
        first = 1900 + start - gap // 4  # with room for the older cases of a later file
    column.record |= {"first_year": first} if first else {}


def _settle_date_order(column: TextColumn, orders: set[bool]) -> None:
    """Choose between day first and month first, given the `orders` that the file has proved."""
    given, seen = column.options.dayfirst, column.seen
    dotted = [text for text in seen.texts([Form.DATE]) if re.match(r"\d\d?\.\d", text)]
    if given is False and dotted and all(int(text.split(".")[0]) <= 12 for text in dotted):
        raise ValueError(
            f"{column.subject} has {dotted[0]!r}, and such dates are always read day first. "
            "Leave dayfirst out or, if the month comes first, write them with slashes."
        )
    own = {order for order, shape in _ORDERS.items() if seen.of(shape)}
    chosen = own | {given} if given is not None else own
    if len(chosen) > 1:
        raise ValueError(
            f"{column.subject} has {' and '.join(g.example for g in seen.of(*_ORDERS.values()))}, "
            f"so its dates are not all {'month' if given is False else 'day'} first."
        )
    recalled = {order for order in _ORDERS if order == column.before.get("dayfirst")}
    if len(chosen := chosen or orders or recalled) == 1:
        (column.dayfirst,) = chosen
        column.record["dayfirst"] = column.dayfirst
    elif either := seen.of(Form.EITHER_DATE):
        raise ValueError(
            f"{column.subject} has {either[0].example}, where the day or "
            f"the month may come first. Pass {option('dayfirst', True)} or "
            f"{option('dayfirst', False)}; or, for codes, {option('categorical', column.name)}."
        )
