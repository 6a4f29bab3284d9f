"""A points table as one SELECT. It is built as a tree, so names and labels are only ever text."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import batched, pairwise
from typing import TYPE_CHECKING

import numpy as np
from sqlglot import Dialect, exp

from ..core.errors import listing
from ..core.labels import spelling

if TYPE_CHECKING:
    from .points import Characteristic

type Node = exp.Expr
type Branch = tuple[Node, Node]  # WHEN and THEN

_ALIAS = "t"
_BLANKS = (9, 10, 13, 160)  # besides the space: tab, the line ends and the no-break space
_JULIAN_1970 = 2440587.5
_SPIKE_TOLERANCE = 1e-12  # as in `terms.Spikes`
_SINGLE_PRECISION = float(np.finfo(np.float32).eps)
_SECONDS = {"D": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_LONGEST_SUM = 50  # databases limit the depth of an expression


def score_query(
    intercept: float,
    characteristics: Sequence["Characteristic"],
    table: str | Sequence[str],
    dialect: str,
    keep: Sequence[Hashable] | None,
    durations: str | None,
) -> str:
    """Return the text of `Card.sql`."""
    database = _Database.of(dialect, durations)
    names = Counter(str(each.column.name).lower() for each in characteristics)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise ValueError(
            f"Several features are called {listing(clashes)} but for letter case, which a database "
            "may ignore. Rename them and fit again."
        )
    terms = [
        (_curve if each.column.levels is None else _levels)(each, database)
        for each in characteristics
    ]
    score = exp.alias_(_sum([_number(intercept), *terms]), _name("score"), copy=False)
    query = exp.Select(
        expressions=[score, *_kept(keep, "score" in names)], from_=exp.From(this=_table(table))
    )
    # Pretty printing would indent, or rewrite, a line break within a name or a label.
    texts = [node.name for node in query.find_all(exp.Identifier, exp.Literal)]
    return query.sql(dialect, copy=False, pretty=all(text.isprintable() for text in texts))


@dataclass(frozen=True)
class _Database:
    """What differs between databases: how they hold numbers, dates and durations."""

    dialect: str
    days_in_unit: float | None

    @classmethod
    def of(cls, dialect: str, durations: str | None) -> "_Database":
        if not isinstance(dialect, str):
            raise ValueError(f"dialect is {dialect!r}; give a name, such as 'duckdb' or 'sqlite'.")
        name = type(Dialect.get_or_raise(dialect)).__name__.lower()
        if durations is None:
            return cls(name, None)
        if durations not in _SECONDS:
            raise ValueError(f"durations is {durations!r}; give one of {listing(_SECONDS)}.")
        return cls(name, _SECONDS[durations] / 86_400)

    def as_number(self, name: Hashable, kind: str) -> tuple[Node, Node]:
        """Return a column as `columns.as_floats` reads it, and the test that it can be so read."""
        column = _column(name)
        number: Node = exp.cast(column, "double")
        # SQLite takes any text for 0.
        tests = [number.eq(column)] if self.dialect == "sqlite" else []
        if kind == "date" and self.dialect == "sqlite":
            julian = exp.Anonymous(this="JULIANDAY", expressions=[column])
            number, tests = julian - _number(_JULIAN_1970), []
        elif kind == "duration" and self.days_in_unit:
            number = number * _number(self.days_in_unit)
        elif kind == "duration" and self.dialect == "duckdb":
            # It splits a duration into months of 30 days, and EPOCH takes 12 of those for a year.
            number = exp.Anonymous(this="EPOCH_US", expressions=[column]) / _number(86_400e6)
        elif kind != "number":
            self._require_epoch(name, kind)
            number = exp.cast(exp.TimeToUnix(this=column), "double") / 86_400
        return number, exp.and_(*tests, exp.Abs(this=number.copy()) <= _number(sys.float_info.max))

    def _require_epoch(self, name: Hashable, kind: str) -> None:
        if kind == "duration" and self.dialect != "postgres":
            raise ValueError(
                f"The feature {name!r} is a duration, which a {self.dialect} table must hold as a "
                "number. Say in what unit, as in durations='s'."
            )
        if "TIME_TO_UNIX" in exp.TimeToUnix(this=_column("x")).sql(self.dialect):
            raise ValueError(
                f"The feature {name!r} is a date, and SQLGlot cannot turn one into a number in "
                f"{self.dialect}. Fit to a number of days instead."
            )


def _curve(each: "Characteristic", database: _Database) -> Node:
    """Score a numeric column. What `Card.score` would refuse, such as infinity, gives NULL."""
    x, readable = database.as_number(each.column.name, each.column.kind)
    knots, points = each.rows_of("knot")
    branches = [
        (_near(x, value, _SPIKE_TOLERANCE), _number(own))
        for value, own in zip(*each.rows_of("exact"), strict=True)
    ]
    branches.append((x < _number(knots[0]), _line(x, knots[0], points[0], each.slope)))
    for (low, start), (high, end) in pairwise(zip(knots, points, strict=True)):
        branches.append((x < _number(high), _line(x, low, start, (end - start) / (high - low))))
    curve = _case(branches, _line(x, knots[-1], points[-1], each.slope))
    missing = _missing(each.column.name, as_text=False)
    return _case([(readable, curve), (missing, _number(each.points[-1]))], None)


def _levels(each: "Characteristic", database: _Database) -> Node:
    """Score a category, or a numeric column that never varied."""
    name, kind, unseen = each.column.name, each.column.kind, each.points[-1]
    points = dict(zip(*each.rows_of("level"), strict=True))
    missing = points.pop(None, unseen)
    # A double holds no longer code exactly.
    numeric = all(type(x) is float or (type(x) is int and abs(x) < 2**53) for x in points)
    branches = [(_missing(name, as_text=not numeric), _number(missing))]
    tests: list[Node] = []
    if not numeric:
        tests = [_as_text(name).isin(*map(_text, _spellings(label))) for label in points]
    elif points:
        x, readable = database.as_number(name, "number" if kind == "label" else kind)
        branches.append((exp.not_(readable), _number(unseen)))
        fraction = _SPIKE_TOLERANCE if kind == "label" else _SINGLE_PRECISION
        tests = [_near(x, label, fraction if label % 1 else 0) for label in points]
    branches += zip(tests, map(_number, points.values()), strict=True)
    return _case(branches, _number(unseen))


def _spellings(label: object) -> list[str]:
    """Return the texts that a database may make of a label."""
    if isinstance(label, bool):
        return [str(label).lower(), str(label), *_spellings(int(label))]
    return [str(label), f"{label}.0"] if isinstance(label, int) else [spelling(label)]


def _missing(name: Hashable, *, as_text: bool) -> Node:
    """Test for NULL and for blank text, and among numbers for NaN."""
    characters = (exp.Chr(expressions=[exp.Literal.number(code)]) for code in _BLANKS)
    blanks = reduce(lambda a, b: exp.DPipe(this=a, expression=b), characters, _text(" "))
    trimmed = exp.Trim(this=_as_text(name), expression=blanks)
    empty = trimmed.eq("") if as_text else exp.Lower(this=trimmed).isin("", "nan", "-nan")
    return exp.or_(_column(name).is_(exp.null()), empty)


def _near(x: Node, value: float, tolerance: float) -> Node:
    if not value or not tolerance:
        return x.eq(_number(value))
    return exp.Abs(this=x - _number(value)) <= _number(float(f"{tolerance * abs(value):.9g}"))


def _line(x: Node, start: float, points: float, slope: float) -> Node:
    return _number(points) + _number(slope) * (x - _number(start)) if slope else _number(points)


def _case(branches: Iterable[Branch], default: Node | None) -> Node:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(ifs=ifs, default=default)


def _sum(terms: Sequence[Node]) -> Node:
    if len(terms) > _LONGEST_SUM:
        return _sum([exp.Paren(this=_sum(some)) for some in batched(terms, _LONGEST_SUM)])
    first: Node = terms[0] if isinstance(terms[0], exp.Paren) else exp.cast(terms[0], "double")
    return reduce(lambda a, b: exp.Add(this=a, expression=b), terms[1:], first)


def _kept(keep: Sequence[Hashable] | None, taken: bool) -> list[Node]:
    if keep is None:
        return [] if taken else [exp.Column(this=exp.Star(), table=_name(_ALIAS))]
    names = [keep] if isinstance(keep, str) else list(keep)
    if any(str(name).lower() == "score" for name in names):
        raise ValueError("keep names 'score', which is the query's own column. Leave it out.")
    return [_column(name) for name in names]


def _table(table: str | Sequence[str]) -> Node:
    parts = list(table) if isinstance(table, list | tuple) else [table]
    if not 1 <= len(parts) <= 3 or not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f"table is {table!r}; give its name, or (schema, name).")
    names = dict(zip(("this", "db", "catalog"), map(_name, reversed(parts)), strict=False))
    return exp.Table(**names, alias=exp.TableAlias(this=_name(_ALIAS)))


def _column(name: Hashable) -> Node:
    """Qualify the name, or SQLite would take that of an absent column for text."""
    return exp.Column(this=_name(name), table=_name(_ALIAS))


def _as_text(name: Hashable) -> Node:
    return exp.cast(_column(name), "text")


def _name(name: Hashable) -> exp.Identifier:
    return exp.Identifier(this=_writable(str(name)), quoted=True)


def _text(text: str) -> Node:
    return exp.Literal.string(_writable(text))


def _writable(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, which a query cannot. Rename it.")
    return text


def _number(value: float) -> Node:
    return exp.Literal.number(repr(float(value)))
