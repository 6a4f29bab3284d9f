"""Running a model's function on changed rows, to learn what training could not show.

A ``pm.Data`` that equals its column in training may be its absolute value, a clipped copy or a
rank. So the function is run again on a shuffled subset, with copies of rows that hold values
between and beyond those of training. Means and scales change with the table, but each ``pm.Data``
must still be a linear function of its own column. Where it is not, new rows are refused.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from ...core.aliases import Floats
from ...core.errors import listing
from ...core.tables import copy_table
from ...fit.columns import factorize
from ...fit.training import Training
from .inputs import DataInputs, columns_of
from .operations import Array
from .transforms import (
    TRANSFORM_INSIDE,
    InputTransform,
    LabelCoding,
    LinearTransform,
    coding_of,
    kind_for,
    line_between,
    not_a_rescaling,
    numbers_of,
)

type Build = Callable[[xr.Dataset], pm.Model]
type Slot = tuple[Variable, int]  # a pm.Data and one of its columns

_REGIONS = ("between", "fractions", "above", "below", "past 0")
_SUBSET = 200
_COPIES = 24
_REACH = np.array([0.01, 0.1, 0.5, 1, 2, 5, 10, 100, 1000])  # in lengths of the training range


def build_model(build: Build, table: xr.Dataset) -> pm.Model:
    """Run the user's function on a copy of the table."""
    try:
        return build(copy_table(table))
    except KeyError as error:
        raise ValueError(
            f"The model's function looked up something that is not there ({error}). The "
            f"columns that it was given are {listing(table.data_vars, most=30)}."
        ) from error


def probe_inputs(inputs: DataInputs, training: Training, build: Build) -> DataInputs:
    """Return the inputs with the limits within which their rules hold."""
    prober = _Prober(inputs, training, build)
    if not prober.transforms or not prober.accepts_other_tables():
        return inputs
    numeric = [slot for slot in prober.transforms if slot in prober.lines]
    results = {region: prober.probe(numeric, region) for region in _REGIONS}
    transforms = {data: list(own) for data, own in inputs.transforms.items()}
    for data, at in numeric:
        found = {region: by_slot[data, at] for region, by_slot in results.items()}
        transforms[data][at] = prober.limited((data, at), found)
    return replace(inputs, transforms=transforms)


class _Prober:
    """The changed tables of one model. The last rows of each are copies, which take the probes."""

    def __init__(self, inputs: DataInputs, training: Training, build: Build) -> None:
        self.inputs, self.training, self.build = inputs, training, build
        self.transforms = {
            (d, at): f for d, own in inputs.transforms.items() for at, f in enumerate(own)
        }
        lines = {slot: self._line(slot) for slot in self.transforms}
        self.lines = {slot: line for slot, line in lines.items() if line}
        self.numbers = {
            line.name: numbers_of(training.table[line.name], line.kind)
            for line in self.lines.values()
        }
        rng = np.random.default_rng(0)
        subset = rng.permutation(self._subset(rng))
        self.table = training.table.isel(obs=np.append(subset, rng.choice(subset, _COPIES)))

    def accepts_other_tables(self) -> bool:
        """Return whether the function runs on a changed table; if not, nothing can be probed.

        Raise if it does, and a ``pm.Data`` then depends on anything but its own column.
        """
        used = {transform.name for transform in self.transforms.values()}
        swapped = {}
        for name in (name for name in self.table.data_vars if name not in used):
            values = self.table[name].values.copy()
            values[-_COPIES:] = np.roll(values[-_COPIES:], 1)
            swapped[name] = self.table[name].copy(data=values)
        passed = self._passed_values(self.table.assign(swapped)) or self._passed_values(self.table)
        for slot, values in (passed or {}).items():
            if not self._is_consistent(slot, values):
                raise ValueError(
                    f"pm.Data({slot[0].name!r}) depends on other columns than "
                    f"{self.transforms[slot].name!r}, such as the target, or on the other rows, "
                    f"so new rows cannot be treated alike. {TRANSFORM_INSIDE}"
                )
        return passed is not None

    def probe(self, slots: Sequence[Slot], region: str) -> dict[Slot, tuple[Floats, Array]]:
        """Return for each slot the values tried in a region, and where its line held."""
        names = list(dict.fromkeys(self.transforms[slot].name for slot in slots))
        changes = {name: self._changed(name, region) for name in names}
        changes = {name: change for name, change in changes.items() if change[1].any()}
        found = {slot: (np.zeros(0), np.zeros(0, bool)) for slot in slots}
        if not changes:
            return found
        table = self.table.assign({name: column for name, (column, _) in changes.items()})
        passed = self._passed_values(table)
        for slot in (slot for slot in slots if self.transforms[slot].name in changes):
            column, changed = changes[self.transforms[slot].name]
            numbers = numbers_of(column, self.lines[slot].kind)
            # A function that checks its table may reject a mix of values that are each usual.
            holds = changed & (region == "between")
            if passed is not None:
                holds = self._on_line(slot, numbers, passed[slot], changed)
            found[slot] = numbers[changed], holds[changed]
        if len(changes) > 1 and passed is None:  # find which column it could not take
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                found |= self.probe(
                    [slot for slot in slots if self.transforms[slot].name in half], region
                )
        return found

    def limited(self, slot: Slot, found: dict[str, tuple[Floats, Array]]) -> InputTransform:
        """Return a slot's transform, limited to the values at which the probes confirmed it."""
        line, numbers = self.lines[slot], self.numbers[self.transforms[slot].name]
        inside, fractions = found["between"][1].all(), found["fractions"][1].all()
        if not (inside and fractions) and isinstance(self.transforms[slot], LabelCoding):
            return self.transforms[slot]
        if not inside:
            if len(np.unique(numbers)) > 2:
                raise not_a_rescaling(line.name)
            labels = np.unique(numbers)
            return LabelCoding(line.name, labels.tolist(), line.slope * labels + line.shift)
        below = [np.concatenate(x) for x in zip(found["below"], found["past 0"], strict=True)]
        return replace(
            line,
            whole=not fractions,
            upper=_last_passing(numbers.max(), *found["above"]),
            lower=-_last_passing(-numbers.min(), -below[0], below[1]),
        )

    def _line(self, slot: Slot) -> LinearTransform | None:
        """Return a slot's transform as a line. For a column of two values that is a guess."""
        transform = self.transforms[slot]
        if isinstance(transform, LinearTransform):
            return transform
        column = self.training.table[transform.name]
        if slot[0] in self.inputs.graph.indexes or kind_for(column) not in ("number", "boolean"):
            return None
        line = line_between(np.array(transform.labels, dtype=float), transform.codes)
        return line and LinearTransform.of(column, *line)

    def _subset(self, rng: np.random.Generator) -> Array:
        """Choose rows with every label of the inputs and the states, and the extreme numbers."""
        table = self.training.table
        rows = [rng.permutation(table.sizes["obs"])[:_SUBSET]]
        rows += [np.array([x.argmin(), x.argmax()]) for x in self.numbers.values()]
        labelled = [
            transform.name
            for transform in self.transforms.values()
            if isinstance(transform, LabelCoding)
        ]
        if self.inputs.graph.has_states:
            labelled.append(self.training.target)
        for name in labelled:
            rows.append(np.unique(factorize(table[name])[0], return_index=True)[1])
        return np.unique(np.concatenate(rows))

    def _changed(self, name: Hashable, region: str) -> tuple[xr.DataArray, Array]:
        """Return a column with probes, and where they are. Groups keep one value each."""
        column, probes = self.table[name], _probes(self.numbers[name], region)
        units = np.arange(len(column))[::-1]
        for (data, _), transform in self.transforms.items():
            if transform.name == name and data in self.inputs.group_predictors:
                index = self.inputs.transforms[self.inputs.group_predictors[data]][0].name
                units = factorize(self.table[index])[0] % len(column)
        kind = kind_for(column)
        ends = numbers_of(column, kind)
        free = np.setdiff1d(units, units[[ends.argmin(), ends.argmax()]])[:_COPIES]
        probes = probes[np.linspace(0, len(probes) - 1, min(len(free), len(probes))).astype(int)]
        if kind in ("date", "duration"):
            spans = np.round(probes * 86_400).astype("timedelta64[s]")
            probes = spans + np.datetime64(0, "s") if kind == "date" else spans
            values = column.values.astype(f"{column.dtype.kind}8[s]")
        else:
            keeps = column.dtype.kind in "iu" and (probes.astype(column.dtype) == probes).all()
            values = column.values.astype(column.dtype if keeps else float)
        for unit, probe in zip(free, probes, strict=False):
            values[units == unit] = probe
        return column.copy(data=values), np.isin(units, free[: len(probes)])

    def _passed_values(self, table: xr.Dataset) -> dict[Slot, Array] | None:
        """Return each slot's value in each row, or None if the function does not take the table."""
        rows: dict[Variable, Array] = {}
        passed = {}
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                model = self.build(copy_table(table))
            graph = replace(self.inputs.graph, model=model)
            for data, transforms in self.inputs.transforms.items():
                values, index = model[data.name].get_value(), self.inputs.group_predictors.get(data)
                rows[data] = values if index is None else values[rows[index].astype(np.intp)]
                names = columns_of(graph, model[data.name], list(table.data_vars))
                columns = rows[data].reshape(table.sizes["obs"], len(names)).T
                for at, transform in enumerate(transforms):
                    passed[data, at] = columns[names.index(transform.name) if data.ndim > 1 else 0]
        except Exception:  # the user's code may reject a table in any way
            return None
        return passed

    def _is_consistent(self, slot: Slot, passed: Array) -> bool:
        transform, column = self.transforms[slot], self.table[self.transforms[slot].name]
        if isinstance(transform, LinearTransform):
            unchanged = np.zeros(len(passed), bool)
            return bool(
                self._on_line(slot, numbers_of(column, transform.kind), passed, unchanged).all()
            )
        try:
            coding_of(column, passed)
        except ValueError:
            return False
        return True

    def _on_line(self, slot: Slot, numbers: Floats, passed: Array, changed: Array) -> Array:
        """Mark the rows that lie on the line through those that were not `changed`."""
        x, y = numbers[~changed], passed[~changed].astype(float)
        low, high = x.argmin(), x.argmax()
        with np.errstate(all="ignore"):
            slope = (y[high] - y[low]) / np.ptp(x) if np.ptp(x) else 1.0
            error = np.abs(y[low] + slope * (numbers - x[low]) - passed)
            allowed = 1e-5 * abs(slope) * (np.abs(numbers - x[low]) + np.ptp(x))
            allowed += 1e-7 * abs(passed.astype(float))
        return (error <= allowed) & ((slope == 0) == (self.lines[slot].slope == 0))


def _probes(numbers: Floats, region: str) -> Floats:
    """Return values that training did not hold. Whole numbers get fractions apart."""
    low, high = numbers.min(), numbers.max()
    span, whole = high - low or max(abs(high), 1), not (numbers % 1).any()
    inside = low + (high - low) * (np.arange(1, 12) * 0.618034 % 1)  # spread by the golden ratio
    if region == "between":
        return np.setdiff1d(inside.round() if whole else inside, [low, high])
    if region == "fractions":
        return inside if whole else np.zeros(0)
    steps = np.ceil(span * _REACH) if whole else span * _REACH
    if region == "above":
        return high + steps
    if region == "past 0":  # apart, as a function may take the logarithm of a column for its scale
        if low < 0:
            return np.zeros(0)
        return np.append(0.0, -steps) if low > 0 else -steps
    if low < 0:
        return low - steps
    shrunk = low / (1 + _REACH)
    return np.ceil(shrunk) if whole else shrunk


def _last_passing(end: float, probes: Floats, holds: Array) -> float:
    """Return the greatest value before the first probe that failed, or infinity if none did."""
    failed = probes[~holds & (probes > end)]
    if failed.size:
        return float(np.max(probes[probes < failed.min()], initial=end))
    return np.inf
