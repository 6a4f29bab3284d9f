"""A few readable lines on a result of `decide` or `choose`."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.labels import positions
from ..core.partitions import Partitions, computed, is_chunked


@dataclass(frozen=True, repr=False)
class Tally:
    """The cases that went to each action, added up over any number of results."""

    totals: pd.DataFrame | None = None
    unfamiliar: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        totals = other.totals if self.totals is None else self.totals + other.totals
        return Tally(totals, self.unfamiliar + other.unfamiliar)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._table().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self._table().to_html()}"

    def _headline(self) -> str:
        assert self.totals is not None
        cases, risk = self.totals["cases"].sum(), self.totals["risk"].sum()
        unfamiliar = f", {self.unfamiliar:,} unfamiliar" if self.unfamiliar else ""
        each = f" ({risk / cases:.4g} a case)" if cases > 1 else ""
        return f"{cases:,} case{'s' * int(cases != 1)}{unfamiliar}; expected loss {risk:,.6g}{each}"

    def _table(self) -> pd.DataFrame:
        assert self.totals is not None
        cases = self.totals["cases"]
        columns = {
            "cases": (cases, "{:,}"),
            "share": (cases / cases.sum(), "{:.1%}"),
            "mean risk": (self.totals["risk"] / cases, "{:.4g}"),
            "mean p_best": (self.totals["p_best"] / cases, "{:.2f}"),
        }
        texts = {name: x.map(form.format, "ignore") for name, (x, form) in columns.items()}
        return pd.DataFrame(texts).astype(object).fillna("-")


def summary(result: xr.Dataset) -> Tally:
    """Summarise a result of `decide` or `choose`, for a terminal or a notebook.

    For each action it shows the cases that got it, their mean risk, and how sure that choice is.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> summary(bd.decide({"rain": [0.2, 0.9, 0.7]}, bd.zero_one_table(["rain", "sun"])))
    3 cases; expected loss 0.6 (0.2 a case)
         cases  share mean risk mean p_best
    rain     2  66.7%       0.2        1.00
    sun      1  33.3%       0.2        1.00
    """
    if not isinstance(result, xr.Dataset) or not {"decision", "risk", "p_best"} <= set(result):
        raise ValueError("summary takes a result of decide or choose. For a fit, print it.")
    if is_chunked(result) and "obs" in result.dims:
        return sum(computed(Partitions(result).map(summary)), Tally())
    actions = result["action"].values
    chosen = positions(actions, result["decision"].values.ravel())
    totals: dict[str, Any] = {"cases": np.bincount(chosen, minlength=len(actions))}
    for name in ("risk", "p_best"):
        values = result[name].transpose(*result["decision"].dims, "action").values
        picked = values.reshape(-1, len(actions))[np.arange(len(chosen)), chosen]
        totals[name] = np.bincount(chosen, picked, len(actions))
    unfamiliar = int(result["unfamiliar"].sum()) if "unfamiliar" in result else 0
    return Tally(pd.DataFrame(totals, actions), unfamiliar)
