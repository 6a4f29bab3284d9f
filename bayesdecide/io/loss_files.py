"""Loss files: a row for each action, a column for each state, and costs that may scale by case."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from ..core.errors import listing, plain
from ..core.labels import REJECT, require_distinct
from ..core.tables import Table, as_table, is_numeric, require_columns
from .atomic import FilePath
from .cells import NUMBERS, Cells, Shape, shapes, tidy_list
from .columns import Column, settle
from .layout import is_total
from .options import Options
from .reader import about_file, open_text
from .spellings import KnownLabels, respelt

_COLUMN_NAME = re.compile(r"[^\W\d][^*=+]*")


@dataclass(frozen=True)
class Cost:
    """A number, or that number times a column of the cases."""

    factor: float
    column: str | None = None


@dataclass(frozen=True)
class LossFile:
    """The costs in a loss file, by action and then by the text of the state's header."""

    cells: dict[str, dict[str, Cost]]

    @property
    def columns(self) -> list[str]:
        """The columns of the cases that the costs need."""
        used = (cost.column for row in self.cells.values() for cost in row.values())
        return [name for name in dict.fromkeys(used) if name is not None]

    def costs(
        self, states: Iterable[Any], cases: Table | None = None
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
            action: {labels[header]: _value(cost, amounts) for header, cost in row.items()}
            for action, row in self.cells.items()
        }

    def _match(self, states: list[Any]) -> dict[str, Any]:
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
    path: FilePath, *, decimal: str | None = None, encoding: str | None = None
) -> LossFile:
    r"""Read a loss table from a CSV file or a workbook.

    It has a column ``action`` and a column for each state. A cell is a number (``inf`` forbids the
    action), ``number * column``, ``column * number``, ``column`` or ``-column``. It is matched
    against these forms and never evaluated. A row named ``reject`` is the reject action.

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
    options = Options(
        header=True, numeric=["cost"], decimal=decimal, encoding=encoding, flag_prefix="loss-"
    )
    with about_file(path) as file:
        source = open_text(file, options, ["action"])
        rows = [tidy_list([*row.values()]) for t in source.blocks() for row in t.to_pylist()]
        texts = _by_action(source.names, [row for row in rows if any(row)])
        split = {
            (action, state): _split(text, f"The cost of {action!r} under {state!r}")
            for action, row in texts.items()
            for state, text in row.items()
        }
        factors = _factors([number for number, _ in split.values()], source.sep, options)
        cells: dict[str, dict[str, Cost]] = {action: {} for action in texts}
        for ((action, state), (_, column)), factor in zip(split.items(), factors, strict=True):
            cells[action][state] = Cost(factor, column)
        return LossFile(cells)


def _by_action(names: list[str], rows: list[list[str]]) -> dict[str, dict[str, str]]:
    folded = [name.casefold() for name in names]
    if "action" not in folded:
        raise ValueError(
            f"A loss file needs a column 'action' and one for each state, but has {listing(names)}."
        )
    key = folded.index("action")
    used = [at for at, name in enumerate(names) if at != key and (name or any(r[at] for r in rows))]
    actions = [REJECT if row[key].casefold() == REJECT else row[key] for row in rows]
    states = [names[at] for at in used]
    if not actions or not states or "" in actions or "" in states:
        raise ValueError(
            "A loss file needs a named row for each action and a named column for each state, "
            f"but has the actions {listing(actions)} and the states {listing(states)}."
        )
    if is_total(actions[-1]):
        raise ValueError(
            f"The last action is {actions[-1]!r}, so it seems to be a row of totals. Delete it or, "
            "if it is an action, rename it."
        )
    require_distinct(actions, "The actions")
    require_distinct(states, "The states")
    return {a: {names[at]: row[at] for at in used} for a, row in zip(actions, rows, strict=True)}


def _split(text: str, what: str) -> tuple[str, str | None]:
    """Split a cell into the text of its number and the name of its column, if it has one."""
    plain_signs = text.replace("\N{MINUS SIGN}", "-").replace("\N{MULTIPLICATION SIGN}", "*")
    parts = [re.sub(r"^([+-]) ", r"\1", part.strip()) for part in plain_signs.split("*")]
    found = shapes(pa.array(parts))
    numbers = [part for part, shape in zip(parts, found, strict=True) if shape in NUMBERS]
    others = [part for part, shape in zip(parts, found, strict=True) if shape not in NUMBERS]
    if len(numbers) == 1 and not others:
        return numbers[0], None
    if len(numbers) <= 1 and len(others) == 1 and not {Shape.GAP, Shape.VOID} & set(found):
        number, name = (numbers or ["1"])[0], others[0].removeprefix("+")
        if name.startswith("-"):
            number = number[1:] if number.startswith("-") else "-" + number.removeprefix("+")
        if _COLUMN_NAME.fullmatch(name := name.removeprefix("-")):
            return number, name
    raise ValueError(
        f"{what} is {text[:60]!r}. Write a number such as 0, 2.5 or inf, or a number times a "
        "column of the cases, such as 0.4 * amount."
    )


def _factors(numbers: list[str], sep: str, options: Options) -> list[float]:
    """Read the numbers as one column, so that they share a decimal mark."""
    column = Column("cost", options)
    column.subject = "The loss table"
    cells = Cells(pa.chunked_array([numbers]), None, column.gaps)
    column.observe(cells)
    settle([column], sep)
    return (column.convert(cells) + 0.0).tolist()


def _amounts(column: xr.DataArray) -> xr.DataArray:
    if not is_numeric(column) and column.dtype != bool:
        raise ValueError(
            f"The loss file multiplies by the column {column.name!r}, which must hold numbers "
            f"but holds {listing(pd.unique(column.values), most=3)}."
        )
    if not (finite := np.isfinite(column.values)).all():
        raise ValueError(
            f"The loss file multiplies by the column {column.name!r}, which has no finite value "
            f"for the cases {listing(column['obs'].values[~finite])}. Fill those in."
        )
    return column.astype(float, keep_attrs=False)


def _value(cost: Cost, amounts: dict[str, xr.DataArray]) -> float | xr.DataArray:
    if cost.column is None:
        return cost.factor
    amount = amounts[cost.column]
    # Where the amount is 0 so is the cost, even under an infinite factor.
    return (cost.factor * amount.where(amount != 0)).fillna(0.0)
