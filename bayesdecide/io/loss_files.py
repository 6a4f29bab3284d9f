"""Loss files: a row for each action, a column for each state, and costs that may scale by case."""

import math
import re
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from ..core.errors import listing, plain
from ..core.labels import REJECT, require_distinct
from ..core.tables import Table, as_table, is_numeric, require_columns
from .amounts import is_currency
from .atomic import FilePath
from .cells import NUMBERS, Form, TextCells, cell_forms, tidy_list
from .columns import TextColumn
from .conventions import infer_formats
from .options import Options
from .reader import about_file, open_text
from .spellings import KnownLabels, respelt
from .totals import is_total

_COLUMN_NAME = re.compile(r"[^\W\d][^*=+]*")
# A sign starts a term, except in an exponent, after "*", and as the hyphen of capital-gain.
_SIGN = re.compile(r"(?<=[^\s*(])(?:\s+(?=[+-])|(?<![\d.][eE])\s*(?=\+))")
_MINUS_AFTER_NUMBER = re.compile(r"((?:^|[\s*])\W{0,2}\d[\d.,]*)-(?=.)")
_ACTIONS = re.compile(r"(?i)(action|decision)s?( ?[\\/].*)?")
_NOTES = re.compile(r"(?i)(note|comment|remark|description|reason|source|explanation|memo)s?|")

type Term = tuple[str, list[str]]  # the text of a number, and the columns that it multiplies


@dataclass(frozen=True)
class Cost:
    """A number, or that number times a column of the cases.

    `times` names any further columns of the product, and `plus` holds any further terms.
    """

    factor: float
    column: str | None = None
    plus: tuple["Cost", ...] = ()
    times: tuple[str, ...] = ()

    @property
    def terms(self) -> tuple["Cost", ...]:
        """This term and the further ones."""
        return (self, *self.plus)


@dataclass(frozen=True)
class LossFile:
    """The costs in a loss file, by action and then by the text of the state's header."""

    cells: dict[str, dict[str, Cost]]

    @property
    def columns(self) -> list[str]:
        """The columns of the cases that the costs need."""
        costs = (cost for row in self.cells.values() for cost in row.values())
        used = (x for cost in costs for term in cost.terms for x in (term.column, *term.times))
        return [name for name in dict.fromkeys(used) if name is not None]

    def costs(
        self, states: Iterable[Hashable], cases: Table | None = None
    ) -> dict[Hashable, dict[Hashable, float | xr.DataArray]]:
        """Return ``{action: {state: cost}}`` for `loss_table`, under the model's own `states`.

        A cost that scales with a column is an array over the ``obs`` of `cases`.
        """
        labels = self._match(
            [plain(s) for s in (states.values if isinstance(states, xr.DataArray) else states)]
        )
        table = xr.Dataset() if cases is None else as_table(cases)
        own = {name: respelt(name, table.data_vars) for name in self.columns}
        require_columns(table, own.values(), "by the loss file")
        amounts = {name: _amounts(table[own[name]]) for name in own}
        return {
            action: {
                labels[header]: sum(_value(term, amounts) for term in cost.terms)
                for header, cost in row.items()
            }
            for action, row in self.cells.items()
        }

    def _match(self, states: list[Hashable]) -> dict[str, Hashable]:
        known = KnownLabels(states, case=None)
        headers = list(next(iter(self.cells.values())))
        labels = {header: known.find(header, None) for header in headers}
        if len(headers) != len(states) or set(labels.values()) != set(states):
            raise ValueError(
                f"The loss file has columns for the states {listing(headers)}, but the model's "
                f"states are {listing(states)}. Give it one column for each, spelt the same."
            )
        return labels


def read_loss_file(
    path: FilePath,
    *,
    states: Collection[Hashable] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> LossFile:
    r"""Read a loss table from a CSV file or a workbook.

    It has a column ``action`` and a column for each state. A cell is a number (``inf`` forbids the
    action), a product with columns of the cases, or a sum such as ``150 - rate * amount``. It is
    matched against these forms and never evaluated. The name ``reject`` may be in any case.

    Parameters
    ----------
    path : path
    states : collection, optional
        The model's states. Given these, a column of notes is recognised whatever its name.
    decimal, encoding, sheet : optional
        As in `read_table`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "loss.csv"
    >>> _ = path.write_text("action,1,2\napprove,0,0.5 * amount\ndecline,1,0\n")
    >>> loss = read_loss_file(path)
    >>> loss.columns
    ['amount']
    >>> loss.costs([1, 2], pd.DataFrame({"amount": [800]}))["approve"][2].values
    array([400.])
    """
    options = Options(header=True, decimal=decimal, encoding=encoding, sheet=sheet)
    options.numeric, options.flag_prefix = ["cost"], "loss-"
    with about_file(path) as file:
        source = open_text(file, options, ["action"])
        rows = [tidy_list([*row.values()]) for t in source.blocks() for row in t.to_pylist()]
        texts = _by_action(source.names, [row for row in rows if any(row)], states)
        split = {(a, s): _terms(text) for a, row in texts.items() for s, text in row.items()}
        if wrong := [(a, s) for (a, s), terms in split.items() if not terms]:
            faults = (f"The cost of {a!r} under {s!r} is {texts[a][s][:60]!r}." for a, s in wrong)
            raise ValueError(
                f"{' '.join(faults)} Write a number such as 0, 2.5 or inf, a number times columns "
                "of the cases, such as 0.01 * rate * amount, or a sum such as 150 - 0.085 * amount."
                " For any other formula, add its values to the cases as a column, and name that."
            )
        numbers = [number for terms in split.values() for number, _ in terms]
        factors = iter(_factors(numbers, source.sep, options))
        cells: dict[str, dict[str, Cost]] = {action: {} for action in texts}
        for (action, state), terms in split.items():
            first, *others = (
                Cost(next(factors), next(iter(names), None), times=tuple(names[1:]))
                for _, names in terms
            )
            cells[action][state] = replace(first, plus=tuple(others))
        return LossFile(cells)


def _by_action(
    names: list[str], rows: list[list[str]], known: Collection[Hashable]
) -> dict[str, dict[str, str]]:
    """Return the text of each cost as ``{action: {state: text}}``, without columns of notes."""
    columns = {at: [row[at] for row in rows] for at in range(len(names))}
    used = [at for at, name in enumerate(names) if name or any(columns[at])]
    keys = [at for at in used if _ACTIONS.fullmatch(names[at])]
    if not keys and names[used[0]]:
        raise ValueError(
            f"A loss file needs a column 'action' and one for each state, but has {listing(names)}."
        )
    key = (keys or used)[0]  # the column of actions
    used.remove(key)
    used = [at for at in used if not _is_notes(names[at], columns[at], known, len(used))]
    actions = [REJECT if text.casefold() == REJECT else text for text in columns[key]]
    states = [names[at] for at in used]
    if not actions or not states or "" in actions or "" in states:
        raise ValueError(
            "A loss file needs a named row for each action and a named column for each state, "
            f"but has the actions {listing(actions)} and the states {listing(states)}."
        )
    if not keys and {*map(str.casefold, actions)} == {*map(str.casefold, states)}:
        raise ValueError(
            f"Rows and columns are both named {listing(states)}, so either may be the actions. "
            "Give each action a row, and write 'action' in the empty corner."
        )
    if is_total(actions[-1]):
        raise ValueError(
            f"The last action is {actions[-1]!r}, so it seems to be a row of totals. Delete it or, "
            "if it is an action, rename it."
        )
    require_distinct(actions, "The actions")
    require_distinct(states, "The states")
    return {a: {names[at]: row[at] for at in used} for a, row in zip(actions, rows, strict=True)}


def _is_notes(name: str, texts: list[str], states: Collection[Hashable], columns: int) -> bool:
    """Return whether a column holds remarks. A lone word may name a column, and so be a cost."""
    costs = [_terms(text) for text in texts]
    has_number = any(not names for terms in costs for _, names in terms)
    if len(states):
        is_state = KnownLabels(states, case=None).find(name, None) is not None
        return not is_state and not (has_number and all(costs))
    if _NOTES.fullmatch(name):
        return not (has_number and all(costs))
    return not has_number and not all(costs) and columns > 2


def _terms(text: str) -> list[Term]:
    """Split a cell into its terms; there are none if it has another form."""
    text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text)
    text = re.sub(r"\N{MULTIPLICATION SIGN}|(?<=%) of |(?<=[\d%]) x ", "*", text)
    if not _is_number(text):
        text = _MINUS_AFTER_NUMBER.sub(r"\1 - ", text)
    terms = [_term(part) for part in ([text] if _is_number(text) else _SIGN.split(text))]
    found = [term for term in terms if term]
    is_range = sum(not names for _, names in found) > 1  # 5 - 10
    return [] if is_range or len(found) < len(terms) else found


def _term(text: str) -> Term | None:
    """Parse a product of at most one number and any columns' names, or return None."""
    negative = False
    numbers: list[str] = []
    names: list[str] = []
    for part in text.split("*"):
        part = part.strip()
        negative ^= part.startswith("-")
        part = re.sub(r"^[+-] ?", "", part)
        (numbers if _is_number(part) else names).append(part)
    number = (numbers or ["1"])[0]
    if len(numbers) > 1 or (not names and number.endswith("%")):
        return None
    if any(not _COLUMN_NAME.fullmatch(x) or cell_forms([x]) < Form.BOOLEAN for x in names):
        return None
    if negative and re.search(r"^[(+-]|[(+-] ?\d|-$", re.sub(r"[eE][+-]", "", number)):
        return None
    return f"-{number}" if negative else number, names


def _is_number(text: str) -> bool:
    cells = TextCells(pa.chunked_array([[text]]))
    unit = cells.units[0]
    return cells.forms[0] in NUMBERS and (unit in (None, "", "%") or is_currency(unit))


def _factors(numbers: list[str], sep: str, options: Options) -> list[float]:
    """Read the numbers as one column, so that they share a decimal mark and a currency."""
    column = TextColumn("cost", options)
    column.subject = "The loss table"
    cells = TextCells(pa.chunked_array([[number.rstrip("% ") for number in numbers]]))
    column.observe(cells)
    infer_formats([column], sep)
    scales = [100 if number.endswith("%") else 1 for number in numbers]
    return (column.convert(cells).astype(float) / scales + 0.0).tolist()


def _amounts(column: xr.DataArray) -> xr.DataArray:
    if not is_numeric(column) and column.dtype != bool:
        raise ValueError(
            f"The loss file multiplies by the column {column.name!r}, which must hold numbers "
            f"but holds {listing(pd.unique(column.values), most=3)}."
        )
    finite = np.isfinite(column.values)
    if not finite.all():
        raise ValueError(
            f"The loss file multiplies by the column {column.name!r}, which has no finite value "
            f"for the cases {listing(column['obs'].values[~finite])}. Fill those in."
        )
    return column.astype(float, keep_attrs=False)


def _value(cost: Cost, amounts: dict[str, xr.DataArray]) -> float | xr.DataArray:
    if cost.column is None:
        return cost.factor
    amount = math.prod((amounts[name] for name in cost.times), start=amounts[cost.column])
    # Where the amount is 0 so is the cost, even under an infinite factor.
    return (cost.factor * amount.where(amount != 0)).fillna(0.0)
