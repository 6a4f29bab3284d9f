"""A few readable lines on a result of `decide`, `choose`, `minimize` or `allocate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.errors import plain
from ..core.labels import positions
from ..core.partitions import Partitions, compute, is_chunked

type _Written = tuple[pd.Series, Callable[..., str]]  # values, and how each is written

_MOST_ROWS, _MOST_RIVALS = 10, 5
_AMOUNTS = ["decision", "decision_mcse", "risk"]
_OF_LIMITS = ["used", "shadow_price"]


class Measure(NamedTuple):
    """How a risk is worded: its name, its column heading, and the sign to print it with."""

    name: str
    column: str
    sign: int

    @classmethod
    def of(cls, risk: float, criterion: str = "loss") -> Self:
        """Call a negative expected loss a gain. `criterion` is as `criterion_of` gives it."""
        if criterion != "loss":
            return cls(f"expected {criterion}", criterion, -1 if criterion == "utility" else 1)
        return cls("expected gain", "gain", -1) if risk < 0 else cls("expected loss", "risk", 1)

    def stated(self, risk: float) -> str:
        return f"{self.name} {_figure(self.sign * risk, 6)}"


def criterion_of(result: xr.Dataset) -> str:
    """Tell what a result's ``risk`` is the expectation of."""
    if "certainty_equivalent" in result:
        return "utility"
    return "shortfall" if "mean_loss" in result else "loss"


def at_grid_end(result: xr.Dataset) -> NDArray[np.bool_]:
    """Mark the cases that got an end of a grid of numbers, towards which the risk still falls.

    Two numbers are no grid, and nor are numbers that label the states.
    """
    actions, decision = result["action"].values, result["decision"]
    found = np.zeros(decision.size, bool)
    if actions.dtype.kind not in "iuf" or len(actions) < 3:
        return found
    if "state" in result.coords and (positions(result["state"].values.ravel(), actions) >= 0).all():
        return found
    risk = result["risk"].transpose(*decision.dims, "action").values.reshape(-1, len(actions))
    order = np.argsort(actions)
    for end, inner in (order[:2], order[:-3:-1]):
        found |= (decision.values.ravel() == actions[end]) & (risk[:, end] < risk[:, inner])
    return found


@dataclass(frozen=True, repr=False)
class ResultSummary:
    """A headline and a table. Summaries of partitions add up, and this class is their zero."""

    def __add__(self, other: Self) -> "ResultSummary":
        return other

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._table().to_string()}"

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(escape, self._headline().splitlines()))
        return f"<p>{lines}</p>{self._table().to_html()}"

    def _headline(self) -> str:
        return "0 cases"

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame()


@dataclass(frozen=True, repr=False)
class _ActionSummary(ResultSummary):
    """The cases that went to each action, with their total risk and any p_best."""

    totals: pd.DataFrame
    unfamiliar: int
    at_bound: int
    criterion: str

    def __add__(self, other: "_ActionSummary") -> ResultSummary:
        if not other.totals["cases"].any():
            return self
        if not self.totals["cases"].any():
            return other
        marked = self.unfamiliar + other.unfamiliar, self.at_bound + other.at_bound
        return _ActionSummary(self.totals + other.totals, *marked, self.criterion)

    @property
    def _measure(self) -> Measure:
        return Measure.of(self.totals["risk"].sum(), self.criterion)

    def _headline(self) -> str:
        cases, risk = self.totals["cases"], self.totals["risk"].sum()
        marked = {"unfamiliar": self.unfamiliar, "at a bound": self.at_bound}
        line = _headline(cases.sum(), risk, marked, self._measure)
        if len(cases) > _MOST_ROWS:
            line += f"; {(cases > 0).sum():,} of {len(cases):,} actions taken"
        return line

    def _table(self) -> pd.DataFrame:
        totals, measure = _shortened(self.totals), self._measure
        cases = totals["cases"]
        columns = {
            "cases": (cases, "{:,}".format),
            "share": (cases / cases.sum(), "{:.1%}".format),
            f"mean {measure.column}": (measure.sign * totals["risk"] / cases, _figure),
        }
        if "p_best" in totals:
            columns["mean p_best"] = (totals["p_best"] / cases, "{:.2f}".format)
        return _formatted(columns)


@dataclass(frozen=True, repr=False)
class _SingleCaseSummary(_ActionSummary):
    """A single case: the action that was taken, and those that lost to it."""

    case: xr.Dataset

    def _headline(self) -> str:
        line = f"decision: {plain(self.case['decision'].values[()])}"
        if self.unfamiliar:
            abstained = self.case.attrs.get("reject_unfamiliar")
            line += ", as the case is unfamiliar" if abstained else ", unfamiliar"
        if self.at_bound:
            line += ", at a bound"
        line += f"; {self._measure.stated(self.totals['risk'].sum())}"
        if len(self.totals) > _MOST_ROWS:
            line += f"; best {_MOST_RIVALS} of {len(self.totals):,} actions"
        return line

    def _table(self) -> pd.DataFrame:
        order = np.lexsort([self.case["risk"].values, self.totals["cases"] == 0])
        case = self.case.isel(action=order[:_MOST_RIVALS] if len(order) > _MOST_ROWS else order)
        labels, sign = case["action"].values, self._measure.sign
        columns: dict[str, _Written] = {}
        columns[self._measure.column] = pd.Series(sign * case["risk"].values, labels), _figure
        if "risk_ci" in case:
            ends = np.sort(sign * case["risk_ci"].transpose("action", ...).values)
            if (ends[:, 0] < ends[:, 1]).any():
                mass = f"{100 * case.attrs['ci_prob']:g}% " if "ci_prob" in case.attrs else ""
                texts = pd.Series([" to ".join(map(_figure, pair)) for pair in ends], labels)
                columns[f"{mass}interval"] = (texts, str)
        for name, form in {"p_best": "{:.2f}".format, "regret": _figure}.items():
            if name in case:
                columns[name] = (pd.Series(case[name].values, labels), form)
        return _formatted(columns)


@dataclass(frozen=True, repr=False)
class _PlanSummary(_ActionSummary):
    """The decisions of `allocate`, and what its limits cost."""

    plan: xr.Dataset

    def _headline(self) -> str:
        plan = self.plan
        cost = _figure(plan["total_risk"].item() - plan["unconstrained_risk"].item())
        limits = zip(*(np.atleast_1d(plan[x]) for x in ("limit", *_OF_LIMITS)), strict=True)
        lines = [
            f"{limit}: {_figure(used)} used; one more would save {_figure(saving)}"
            for limit, used, saving in limits
        ]
        return "\n".join([f"{super()._headline()}; the limits cost {cost}", *lines])


@dataclass(frozen=True, repr=False)
class _AmountSummary(ResultSummary):
    """The total, least and greatest over the cases of each of `_AMOUNTS`."""

    total: Floats
    least: Floats
    greatest: Floats
    cases: int
    at_bound: int
    unfamiliar: int

    def __add__(self, other: Self) -> ResultSummary:
        return _AmountSummary(
            self.total + other.total,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            self.cases + other.cases,
            self.at_bound + other.at_bound,
            self.unfamiliar + other.unfamiliar,
        )

    def _headline(self) -> str:
        marked = {"unfamiliar": self.unfamiliar, "at a bound": self.at_bound}
        return _headline(self.cases, self.total[-1], marked, Measure.of(self.total[-1]))

    def _table(self) -> pd.DataFrame:
        measure, mean = Measure.of(self.total[-1]), self.total / max(self.cases, 1)
        values = np.column_stack([mean, self.least, self.greatest])
        values[-1] *= measure.sign
        values[-1, 1:].sort()
        table = pd.DataFrame(values, [*_AMOUNTS[:-1], measure.column], ["mean", "min", "max"])
        if self.cases == 1:
            table = table["mean"].to_frame("value")
        return _formatted({k: (x if self.cases else x * np.nan, _amount) for k, x in table.items()})


@dataclass(frozen=True, repr=False)
class _OptimumSummary(ResultSummary):
    """The amounts that `minimize` chose together."""

    result: xr.Dataset

    def _headline(self) -> str:
        risk, binding = self.result["risk"].item(), self.result["binding"].values
        line = Measure.of(risk).stated(risk)
        if binding.size:
            line += f"; binding constraints: {binding.sum()} of {binding.size}"
        return line

    def _table(self) -> pd.DataFrame:
        forms: dict[str, Callable[..., str]]
        forms = {"decision": _amount, "decision_mcse": "{:.2g}".format, "at_bound": str}
        columns = {name: (self.result[name].to_series(), form) for name, form in forms.items()}
        return _formatted(columns).rename_axis(index=None)


def _headline(cases: int, risk: float, marked: dict[str, int], measure: Measure) -> str:
    notes = "".join(f", {count:,} {name}" for name, count in marked.items() if count)
    each = f" ({_figure(measure.sign * risk / cases)} a case)" if cases > 1 else ""
    noun = "case" if cases == 1 else "cases"
    return f"{cases:,} {noun}{notes}; {measure.stated(risk)}{each}"


def _figure(value: float, digits: int = 4) -> str:
    """Format to `digits` significant digits, but write a large number in full."""
    in_full = 10 ** (digits - 1) <= abs(value) < 1e15
    return f"{value:,.0f}" if in_full else f"{value + 0.0:,.{digits}g}"


def _amount(value: float) -> str:
    return _figure(value, 5)


def _formatted(columns: Mapping[Any, _Written]) -> pd.DataFrame:
    texts = {name: x.map(form, "ignore") for name, (x, form) in columns.items()}
    return pd.DataFrame(texts).astype(object).fillna("-")


def _shortened(totals: pd.DataFrame) -> pd.DataFrame:
    """Keep to ten rows: drop unused actions, and then pool ranges of numbers or rare labels."""
    if len(totals) > _MOST_ROWS:
        totals = totals[totals["cases"] > 0]
    if len(totals) <= _MOST_ROWS:
        return totals
    if totals.index.dtype.kind not in "iuf":
        totals = totals.sort_values("cases", ascending=False, kind="stable")
        common, rare = totals.iloc[: _MOST_ROWS - 1], totals.iloc[_MOST_ROWS - 1 :]
        return pd.concat([common, rare.groupby(lambda _: f"{len(rare):,} others").sum()])
    totals = totals.sort_index()
    ranges = totals.groupby(np.arange(len(totals)) * _MOST_ROWS // len(totals))
    names = [" to ".join(map(_amount, x.index[[0, -1]].unique())) for _, x in ranges]
    return ranges.sum().set_axis(names)


def summary(result: xr.Dataset) -> ResultSummary:
    """Summarise a result of `decide`, `choose`, `minimize` or `allocate`.

    For each action it shows the cases that got it, their mean risk, and how sure that choice is.
    A single decision is shown beside the actions that lost. More than ten actions are cut to those
    taken, and then pooled. An amount has its mean and range, and a plan what its limits cost.
    A negative expected loss is printed as a gain.

    Parameters
    ----------
    result : Dataset

    Returns
    -------
    ResultSummary
        It prints as text in a terminal, and as a table in a notebook.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> summary(bd.decide({"rain": [0.2, 0.9, 0.7]}, bd.zero_one_table(["rain", "sun"])))
    3 cases; expected loss 0.6 (0.2 a case)
         cases  share mean risk mean p_best
    rain     2  66.7%       0.2        1.00
    sun      1  33.3%       0.2        1.00
    >>> summary(bd.choose({"keep": -2.0, "sell": [-9.0, -5.0, -1.0, -1.0]}, ci_prob=0.5))
    decision: sell; expected gain 4
         gain 50% interval p_best regret
    sell    4       1 to 6   0.50    0.5
    keep    2       2 to 2   0.50    2.5
    """
    names = set(result) if isinstance(result, xr.Dataset) else set()
    kinds = (["p_best"], _OF_LIMITS, [*_AMOUNTS, "at_bound"])
    if not any({"decision", "risk", *own} <= names for own in kinds):
        raise ValueError(
            "summary takes a result of decide, choose, minimize or allocate. For a fit, print it."
        )
    if "binding" in names:
        return _OptimumSummary(result.compute())
    if is_chunked(result) and "obs" in result.dims and "shadow_price" not in names:
        return sum(compute(Partitions(result).map(summary)), ResultSummary())
    unfamiliar = int(result["unfamiliar"].sum()) if "unfamiliar" in result else 0
    return (_of_amounts if "at_bound" in names else _of_actions)(result, unfamiliar)


def _of_amounts(result: xr.Dataset, unfamiliar: int) -> ResultSummary:
    values = np.array([result[name].values.ravel() for name in _AMOUNTS])
    ends = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
    at_bound = int(result["at_bound"].sum())
    return _AmountSummary(values.sum(axis=1), *ends, values.shape[1], at_bound, unfamiliar)


def _of_actions(result: xr.Dataset, unfamiliar: int) -> ResultSummary:
    actions = result["action"].values
    chosen = positions(actions, result["decision"].values.ravel())
    totals: dict[str, ArrayLike] = {"cases": np.bincount(chosen, minlength=len(actions))}
    for name in ("risk", "p_best"):
        if name not in result:
            continue
        values = result[name].transpose(*result["decision"].dims, "action").values
        picked = values.reshape(-1, len(actions))[np.arange(len(chosen)), chosen]
        totals[name] = np.bincount(chosen, picked, len(actions))
    at_bound = int(at_grid_end(result).sum())
    shared = pd.DataFrame(totals, actions), unfamiliar, at_bound, criterion_of(result)
    if "shadow_price" in result:
        return _PlanSummary(*shared, result)
    if len(chosen) == 1:
        return _SingleCaseSummary(*shared, result.squeeze(result["decision"].dims).compute())
    return _ActionSummary(*shared)
