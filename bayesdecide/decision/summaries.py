"""A few readable lines on a result of `decide`, `choose` or `minimize`."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from ..core.aliases import Floats
from ..core.labels import positions
from ..core.partitions import Partitions, computed, is_chunked

_MOST_IDLE = 10  # of more actions than this, only those that are taken are shown
_AMOUNTS = ["decision", "decision_mcse", "risk"]


@dataclass(frozen=True, repr=False)
class Tally:
    """A headline and a table. Those of cases add up, starting from this empty one."""

    def __add__(self, other: Any) -> "Tally":
        return cast(Tally, other)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._table().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self._table().to_html()}"

    def _headline(self) -> str:
        return "0 cases"

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame()


@dataclass(frozen=True, repr=False)
class _Actions(Tally):
    """The cases that went to each action, with their total risk and p_best."""

    totals: pd.DataFrame
    unfamiliar: int

    def __add__(self, other: Self) -> Tally:
        return _Actions(self.totals + other.totals, self.unfamiliar + other.unfamiliar)

    def _headline(self) -> str:
        cases, risk = self.totals["cases"].sum(), self.totals["risk"].sum()
        shown = len(self._shown)
        taken = f"; {shown} of {len(self.totals):,} actions taken" * (shown < len(self.totals))
        return _headline(cases, risk, {"unfamiliar": self.unfamiliar}) + taken

    @property
    def _shown(self) -> pd.DataFrame:
        totals = self.totals
        return totals[totals["cases"] > 0] if len(totals) > _MOST_IDLE else totals

    def _table(self) -> pd.DataFrame:
        totals = self._shown
        cases = totals["cases"]
        columns = {
            "cases": (cases, "{:,}"),
            "share": (cases / cases.sum(), "{:.1%}"),
            "mean risk": (totals["risk"] / cases, "{:.4g}"),
            "mean p_best": (totals["p_best"] / cases, "{:.2f}"),
        }
        return _formatted(columns)


@dataclass(frozen=True, repr=False)
class _Amounts(Tally):
    """The total, least and greatest over the cases of each of `_AMOUNTS`."""

    total: Floats
    least: Floats
    greatest: Floats
    cases: int
    at_bound: int
    unfamiliar: int

    def __add__(self, other: Self) -> Tally:
        return _Amounts(
            self.total + other.total,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            self.cases + other.cases,
            self.at_bound + other.at_bound,
            self.unfamiliar + other.unfamiliar,
        )

    def _headline(self) -> str:
        marked = {"unfamiliar": self.unfamiliar, "at a bound": self.at_bound}
        return _headline(self.cases, self.total[_AMOUNTS.index("risk")], marked)

    def _table(self) -> pd.DataFrame:
        mean = self.total / max(self.cases, 1)
        table = pd.DataFrame({"mean": mean, "min": self.least, "max": self.greatest}, _AMOUNTS)
        return _formatted(
            {k: (x if self.cases else x * np.nan, "{:,.5g}") for k, x in table.items()}
        )


@dataclass(frozen=True, repr=False)
class _Optimum(Tally):
    """The amounts that `minimize` chose together."""

    result: xr.Dataset

    def _headline(self) -> str:
        binding = self.result["binding"].values
        held = f"; binding constraints: {binding.sum()} of {binding.size}" * bool(binding.size)
        return f"expected loss {self.result['risk'].item():,.6g}{held}"

    def _table(self) -> pd.DataFrame:
        forms = {"decision": "{:,.5g}", "decision_mcse": "{:.2g}", "at_bound": "{}"}
        columns = {name: (self.result[name].to_series(), form) for name, form in forms.items()}
        return _formatted(columns).rename_axis(index=None)


def _headline(cases: int, risk: float, marked: dict[str, int]) -> str:
    notes = "".join(f", {count:,} {name}" for name, count in marked.items() if count)
    each = f" ({risk / cases:.4g} a case)" if cases > 1 else ""
    return f"{cases:,} case{'s' * int(cases != 1)}{notes}; expected loss {risk:,.6g}{each}"


def _formatted(columns: Mapping[Any, tuple[pd.Series, str]]) -> pd.DataFrame:
    texts = {name: x.map(form.format, "ignore") for name, (x, form) in columns.items()}
    return pd.DataFrame(texts).astype(object).fillna("-")


def summary(result: xr.Dataset) -> Tally:
    """Summarise a result of `decide`, `choose` or `minimize`, for a terminal or a notebook.

    For each action it shows the cases that got it, their mean risk, and how sure that choice is.
    Of more than ten actions it shows only those taken. For an amount it shows the mean and range
    over the cases, and counts those at a bound.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> summary(bd.decide({"rain": [0.2, 0.9, 0.7]}, bd.zero_one_table(["rain", "sun"])))
    3 cases; expected loss 0.6 (0.2 a case)
         cases  share mean risk mean p_best
    rain     2  66.7%       0.2        1.00
    sun      1  33.3%       0.2        1.00
    """
    names = set(result) if isinstance(result, xr.Dataset) else set()
    if not ({"decision", "risk", "p_best"} <= names or {*_AMOUNTS, "at_bound"} <= names):
        raise ValueError(
            "summary takes a result of decide, choose or minimize. For a fit, print it."
        )
    if "binding" in names:
        return _Optimum(result.compute())
    if is_chunked(result) and "obs" in result.dims:
        return sum(computed(Partitions(result).map(summary)), Tally())
    unfamiliar = int(result["unfamiliar"].sum()) if "unfamiliar" in result else 0
    return (_of_actions if "p_best" in names else _of_amounts)(result, unfamiliar)


def _of_amounts(result: xr.Dataset, unfamiliar: int) -> Tally:
    values = np.array([result[name].values.ravel() for name in _AMOUNTS])
    ends = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
    at_bound = int(result["at_bound"].sum())
    return _Amounts(values.sum(axis=1), *ends, values.shape[1], at_bound, unfamiliar)


def _of_actions(result: xr.Dataset, unfamiliar: int) -> Tally:
    actions = result["action"].values
    chosen = positions(actions, result["decision"].values.ravel())
    totals: dict[str, Any] = {"cases": np.bincount(chosen, minlength=len(actions))}
    for name in ("risk", "p_best"):
        values = result[name].transpose(*result["decision"].dims, "action").values
        picked = values.reshape(-1, len(actions))[np.arange(len(chosen)), chosen]
        totals[name] = np.bincount(chosen, picked, len(actions))
    return _Actions(pd.DataFrame(totals, actions), unfamiliar)
