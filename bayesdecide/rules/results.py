"""How itemsets and rules sit in a Dataset, and how they are read back after a user's selections.

Items and raw counts are coordinates, which ``where`` neither broadcasts nor turns into floats.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.indexes import PandasIndex

from ..core.aliases import Floats
from ..core.errors import listing
from .aliases import Int64s, ItemCodes, Labels
from .measures import Counts

SIDES = ("antecedent", "consequent")

type DimsAndData = tuple[str | tuple[str, str], object]  # the arguments of an xr.Variable


class Rules(NamedTuple):
    """The arrays of a Dataset of rules."""

    antecedent: NDArray[np.signedinteger]
    consequent: NDArray[np.signedinteger]
    counts: Counts


def assemble(
    dim: str,
    variables: Mapping[str, NDArray[np.generic]],
    coords: Mapping[str, DimsAndData],
    labels: Labels,
    attrs: Mapping[str, object],
) -> xr.Dataset:
    """Return a numbered Dataset on `dim` whose item codes stand for `labels`."""
    rows = pd.RangeIndex(len(next(iter(variables.values()))))
    columns = {name: (dim, values) for name, values in variables.items()}
    return coded_dataset(columns, coords, (dim, rows), labels, attrs)


def coded_dataset(
    variables: Mapping[str, DimsAndData],
    coords: Mapping[str, DimsAndData],
    rows: tuple[str, pd.Index],
    labels: Labels,
    attrs: Mapping[str, object],
) -> xr.Dataset:
    """Build a Dataset from ready indexes: xarray's merging takes as long as a small search."""
    dim, index = rows
    items = pd.Index(
        labels, dtype=object if labels.dtype.kind in "OU" else None, tupleize_cols=False
    )
    indexes = {
        dim: PandasIndex(index.rename(dim), dim),
        "item": PandasIndex(items, "item", labels.dtype),
    }
    # Each label is tied to its code, so that reordering the dim ``item`` changes no meaning.
    arrays = {"item_code": ("item", np.arange(len(labels), dtype=np.int32)), **coords}
    made = {name: x for own in indexes.values() for name, x in own.create_variables().items()}
    made |= {name: xr.Variable(*array) for name, array in (arrays | {**variables}).items()}
    result = xr.Coordinates(made, indexes).to_dataset().reset_coords(list(variables))
    result.attrs = {**attrs, "n_labels": len(labels)}
    return result


def item_labels(result: xr.Dataset) -> Labels:
    """Return the label of each code."""
    require(result, ["item", "item_code"])
    codes, labels = (np.atleast_1d(result.variables[name].values) for name in ("item_code", "item"))
    if not np.array_equal(np.sort(codes), np.arange(result.attrs.get("n_labels", len(codes)))):
        raise ValueError(
            "Some items were selected away, so the item codes cannot be read. Select along 'rule' "
            "or 'itemset' only; apriori's antecedent= and consequent= choose rules by item."
        )
    return labels[np.argsort(codes)]


def require(result: xr.Dataset, names: Iterable[str]) -> None:
    """Raise unless `result` still has these parts."""
    if absent := [name for name in names if name not in result and name not in result.attrs]:
        raise ValueError(
            f"This result lacks {listing(absent)}. Pass the Dataset as it was mined: its rows may "
            "be selected and sorted, but result[[...]] drops its items. Use drop_vars instead."
        )


def on_rule_dim(rules: xr.Dataset) -> xr.Dataset:
    """Check that `rules` came from `apriori`, and give a single selected rule its dim back."""
    if not isinstance(rules, xr.Dataset) or "rule" not in {*rules.coords, *rules.dims}:
        got = "a Dataset without rules" if isinstance(rules, xr.Dataset) else type(rules).__name__
        raise ValueError(f"Expected the Dataset that apriori returns, but got {got}.")
    per_rule = [*SIDES, *(f"{side}_count" for side in SIDES)]
    require(rules, [*per_rule, "count", "n_baskets"])
    if "rule" not in rules.dims:
        rules = rules.reset_coords(per_rule).expand_dims("rule").set_coords(per_rule)
    return rules


def read_rules(rules: xr.Dataset) -> Rules:
    """Return the arrays of a Dataset that `on_rule_dim` has passed."""
    if rules["count"].isnull().any():
        raise ValueError("Some rules are masked with NaN. Filter with where(..., drop=True).")
    xy, x, y = (
        rules[name].values.astype(np.int64)
        for name in ("count", "antecedent_count", "consequent_count")
    )
    antecedent, consequent = (code_rows(rules, side) for side in SIDES)
    return Rules(antecedent, consequent, Counts(xy, x, y, int(rules.attrs["n_baskets"])))


def read_subsets(rules: xr.Dataset) -> tuple[ItemCodes, Int64s]:
    """Return the codes and counts of every subset of every rule."""
    require(rules, ["subset_items", "subset_count"])
    counts = np.require(rules["subset_count"].values, np.int64, ["C", "W"])
    return code_rows(rules, "subset_items"), counts


def code_rows(result: xr.Dataset, name: str) -> NDArray[np.signedinteger]:
    """Return item codes as the kernels take them: a row for each set, in C order.

    Single bytes are widened, since kernels compile once for each type.
    """
    codes = result.variables[name]
    rows = codes.values.T if str(codes.dims[0]).endswith("slot") else codes.values
    return np.require(rows, np.promote_types(rows.dtype, np.int16), ["C", "W"])


def sort_key(rules: xr.Dataset, by: str) -> Floats:
    """Return a key that sorts rules best first: highest in a measure, lowest in a p or q value."""
    known = [name for name, values in rules.data_vars.items() if values.dims == ("rule",)]
    if by not in known:
        raise ValueError(f"by is {by!r}; give one of {listing(known, most=30)}.")
    return rules[by].values * (1.0 if by in ("p_value", "q_value") else -1.0)
