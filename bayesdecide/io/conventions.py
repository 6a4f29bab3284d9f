"""Conventions that a file's columns share: the decimal mark, and the order of day and month."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

from .amounts import is_currency
from .cells import DECIMAL_FORMS, Form
from .columns import TextColumn
from .options import WORKBOOK, option

_ORDERS = {True: Form.DAY_FIRST, False: Form.MONTH_FIRST}


def infer_formats(columns: Iterable[TextColumn], sep: str) -> None:
    """Infer each column's kind and format. One error names all the columns that fail.

    A column that proves a decimal mark or a date order decides it for the ambiguous ones.
    """
    columns, errors = list(columns), []

    def for_columns(kind: str | None, step: Callable[[TextColumn], None]) -> None:
        for column in (column for column in columns if kind in (None, column.kind)):
            try:
                step(column)
            except ValueError as error:
                errors.append(str(error))

    def proved[T](kind: str, proofs: dict[T, Form]) -> set[T]:
        tallies = [column.profile for column in columns if column.kind == kind]
        return {fact for fact, form in proofs.items() if any(t.of(form) for t in tallies)}

    for_columns(None, lambda column: column.infer_kind())
    marks, orders = proved("numbers", DECIMAL_FORMS), proved("dates", _ORDERS)
    for_columns("numbers", lambda column: _infer_decimal(column, marks, sep))
    for_columns("dates", lambda column: _infer_date_order(column, orders))
    for_columns("dates", _infer_century)
    if errors:
        heading = [f"{len(errors)} columns cannot be read."] if len(errors) > 1 else []
        raise ValueError("\n- ".join(heading + errors))


def _infer_decimal(column: TextColumn, marks: set[str], sep: str) -> None:
    """Choose the decimal mark, given the `marks` that the file's columns have proved."""
    given, profile = column.options.decimal, column.profile
    own = [mark for mark, form in DECIMAL_FORMS.items() if profile.of(form)]
    choices = [option("decimal", mark, column.options.flag_prefix) for mark in DECIMAL_FORMS]
    if own and own != [given or own[0]]:
        wrong = DECIMAL_FORMS["." if given == "," else ","]
        raise ValueError(
            f"{column.subject} has {profile.of(wrong)[0].example}, but its decimal mark is "
            f"{given or '.'!r}{'' if given else ' elsewhere'}. Use one mark throughout"
            + (f", or pass {choices[1]}." if sep == WORKBOOK and not given else ".")
        )
    ambiguous = [s for s in (Form.AMBIGUOUS_COMMA, Form.AMBIGUOUS_POINT) if profile.of(s)]
    mark = given or next(iter(own), None)
    if not mark and (marks == {"."} or (marks == {","} and sep not in (",", WORKBOOK))):
        (mark,) = marks
    if not mark and not marks:
        # Semicolons where there were commas mean that another program saved this file.
        same_program = (column.previous.get("sep") == ";") == (sep == ";")
        mark = (same_program and column.previous.get("decimal")) or _mark_of_money(
            column, ambiguous, sep
        )
    # Between commas, and unless it is money, 1.234 is taken to have a decimal point.
    assume_point = (
        ambiguous == [Form.AMBIGUOUS_POINT] and sep not in ";\t" and not is_currency(column.unit)
    )
    if sep == WORKBOOK and mark == "," and not given and profile.of(Form.AMBIGUOUS_POINT):
        # A workbook's own numbers come with a point, whatever mark its cells of text have.
        mark, assume_point, ambiguous = None, False, [Form.AMBIGUOUS_POINT]
    if not mark and ambiguous and (marks or not assume_point):
        raise ValueError(
            f"{column.subject} has {profile.of(ambiguous[0])[0].example}, whose mark may set off "
            f"decimals or thousands. Name the decimal mark: {' or '.join(choices)}."
        )
    column.decimal = mark or "."
    column.record |= {"decimal": mark, "sep": sep} if mark else {}


def _mark_of_money(column: TextColumn, ambiguous: list[Form], sep: str) -> str | None:
    """Infer the decimal mark of money, which has no three decimals.

    So the mark sets off thousands in ``$1,200``, and in ``1.200 €`` beside ``800 €``.
    """
    if not is_currency(column.unit) or len(ambiguous) != 1:
        return None
    hundreds = any(re.fullmatch(r"\D*\d{3}\D*", x) for x in column.profile.texts([Form.INTEGER]))
    if ambiguous == [Form.AMBIGUOUS_POINT]:
        return "," if hundreds else None
    pointed = column.unit in ("$", "£", "¥", "₹", "CHF") and sep != ";"
    return "." if hundreds or pointed else None


def _infer_century(column: TextColumn) -> None:
    """Keep years of two digits that run across 68 and 69, as births do, in one century."""
    years, first = sorted(column.short_years - {-1}), column.previous.get("first_year")
    if not first and any(a < 69 <= b <= a + 10 for a, b in pairwise(years)):
        # The century starts in the widest gap between the years.
        gap, start = max((b - a, b) for a, b in pairwise([0, *years]) if b < 69)
        first = 1900 + start - gap // 4  # with room for the older cases of a later file
    column.record |= {"first_year": first} if first else {}


def _infer_date_order(column: TextColumn, orders: set[bool]) -> None:
    """Choose between day first and month first, given the `orders` that the file has proved."""
    given, profile = column.options.dayfirst, column.profile
    dotted = [text for text in profile.texts([Form.DATE]) if re.match(r"\d\d?\.\d", text)]
    if given is False and dotted and all(int(text.split(".")[0]) <= 12 for text in dotted):
        raise ValueError(
            f"{column.subject} has {dotted[0]!r}, and such dates are always read day first. "
            "Leave dayfirst out or, if the month comes first, write them with slashes."
        )
    own = {order for order, form in _ORDERS.items() if profile.of(form)}
    chosen = own | {given} if given is not None else own
    if len(chosen) > 1:
        examples = " and ".join(group.example for group in profile.of(*_ORDERS.values()))
        raise ValueError(
            f"{column.subject} has {examples}, "
            f"so its dates are not all {'month' if given is False else 'day'} first."
        )
    recalled = {order for order in _ORDERS if order == column.previous.get("dayfirst")}
    chosen = chosen or orders or recalled
    if len(chosen) == 1:
        (column.dayfirst,) = chosen
        column.record["dayfirst"] = column.dayfirst
    elif either := profile.of(Form.AMBIGUOUS_DATE):
        raise ValueError(
            f"{column.subject} has {either[0].example}, where the day or "
            f"the month may come first. Pass {option('dayfirst', True)} or "
            f"{option('dayfirst', False)}; or, for codes, {option('categorical', column.name)}."
        )
