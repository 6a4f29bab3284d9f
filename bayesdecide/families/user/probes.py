"""Running a model's function on changed rows, to learn what training could not show.

A ``pm.Data`` that equals its column in training may be its absolute value, a clipped copy or a
rank. So the function is run again on a shuffled subset, with copies of rows that hold values
between and beyond those of training. Means and scales change with the table, but each ``pm.Data``
must still be a line in its own column. Where it is not, new rows are refused.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from ...core.aliases import Floats
from ...core.errors import listing
from ...core.tables import copy_table
from ...fit.columns import factorize
from ...fit.training import Training
from .feeds import (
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
from .inputs import DataInputs, columns_of
from .operations import Array, Variable

type Build = Callable[[xr.Dataset], pm.Model]
type Slot = tuple[Variable, int]  # a pm.Data and one of its columns

_SIDES = ("between", "fractions", "above", "below", "past 0")
_SUBSET = 200
_COPIES = 24
_REACH = np.array([0.01, 0.1, 0.5, 1, 2, 5, 10, 100, 1000])  # in lengths of the training range


def built(build: Build, table: xr.Dataset) -> pm.Model:
    """Run the user's function on a copy of the table."""
    try:
        return build(copy_table(table))
    except KeyError as error:
        raise ValueError(
            f"The model's function looked up something that is not there ({error}). The "
            f"columns that it was given are {listing(table.data_vars, most=30)}."
        ) from error


def probed(inputs: DataInputs, training: Training, build: Build) -> DataInputs:
    """Return the inputs with the limits within which their rules hold."""
    prober = _Prober(inputs, training, build)
    if not prober.feeds or not prober.follows_its_table():
        return inputs
    numeric = [slot for slot in prober.feeds if slot in prober.lines]
    regions = {side: prober.held(numeric, side) for side in _SIDES}
    feeds = {data: list(own) for data, own in inputs.feeds.items()}
    for data, at in numeric:
        found = {side: region[data, at] for side, region in regions.items()}
        feeds[data][at] = prober.limited((data, at), found)
    return replace(inputs, feeds=feeds)


class _Prober:
    """The changed tables of one model. The last rows of each are copies, which take the probes."""

    def __init__(self, inputs: DataInputs, training: Training, build: Build) -> None:
        self.inputs, self.training, self.build = inputs, training, build
        self.feeds = {(d, at): f for d, own in inputs.feeds.items() for at, f in enumerate(own)}
        self.lines = {slot: line for slot in self.feeds if (line := self._line(slot))}
        self.numbers = {
            line.name: numbers_of(training.table[line.name], line.kind)
            for line in self.lines.values()
        }
        rng = np.random.default_rng(0)
        subset = rng.permutation(self._subset(rng))
        self.table = training.table.isel(obs=np.append(subset, rng.choice(subset, _COPIES)))

    def follows_its_table(self) -> bool:
        """Raise if a ``pm.Data`` depends on anything but its column.

        A function that cannot take another table leaves only training to go by.
        """
        used = {feed.name for feed in self.feeds.values()}
        swapped = {}
        for name in (name for name in self.table.data_vars if name not in used):
            values = self.table[name].values.copy()
            values[-_COPIES:] = np.roll(values[-_COPIES:], 1)
            swapped[name] = self.table[name].copy(data=values)
        fed = self._fed(self.table.assign(swapped)) or self._fed(self.table)
        for slot, values in (fed or {}).items():
            if not self._is_consistent(slot, values):
                raise ValueError(
                    f"pm.Data({slot[0].name!r}) depends on other columns than "
                    f"{self.feeds[slot].name!r}, such as the target, or on the other rows, so new "
                    f"rows cannot be treated alike. {TRANSFORM_INSIDE}"
                )
        return fed is not None

    def held(self, slots: Sequence[Slot], side: str) -> dict[Slot, tuple[Floats, Array]]:
        """Return for each slot some values on one side of training, and where its line held."""
        names = list(dict.fromkeys(self.feeds[slot].name for slot in slots))
        changes = {name: self._changed(name, side) for name in names}
        changes = {name: change for name, change in changes.items() if change[1].any()}
        found = {slot: (np.zeros(0), np.zeros(0, bool)) for slot in slots}
        if not changes:
            return found
        table = self.table.assign({name: column for name, (column, _) in changes.items()})
        fed = self._fed(table)
        for slot in (slot for slot in slots if self.feeds[slot].name in changes):
            column, changed = changes[self.feeds[slot].name]
            numbers = numbers_of(column, self.lines[slot].kind)
            # A function that checks its table may reject a mix of values that are each usual.
            holds = changed & (side == "between")
            if fed is not None:
                holds = self._on_line(slot, numbers, fed[slot], changed)
            found[slot] = numbers[changed], holds[changed]
        if len(changes) > 1 and fed is None:  # find which column it could not take
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                found |= self.held([slot for slot in slots if self.feeds[slot].name in half], side)
        return found

    def limited(self, slot: Slot, found: dict[str, tuple[Floats, Array]]) -> InputTransform:
        """Return the feed of a slot, for as far as its probes bore it out."""
        line, numbers = self.lines[slot], self.numbers[self.feeds[slot].name]
        inside, fractions = found["between"][1].all(), found["fractions"][1].all()
        if not (inside and fractions) and isinstance(self.feeds[slot], LabelCoding):
            return self.feeds[slot]
        if not inside:
            if len(np.unique(numbers)) > 2:
                raise not_a_rescaling(line.name)
            labels = np.unique(numbers)
            return LabelCoding(line.name, labels.tolist(), line.slope * labels + line.shift)
        below = [np.concatenate(x) for x in zip(found["below"], found["past 0"], strict=True)]
        return replace(
            line,
            whole=not fractions,
            upper=_last_held(numbers.max(), *found["above"]),
            lower=-_last_held(-numbers.min(), -below[0], below[1]),
        )

    def _line(self, slot: Slot) -> LinearTransform | None:
        """Return a feed as a line. That is a conjecture for a column of two values."""
        feed = self.feeds[slot]
        if isinstance(feed, LinearTransform):
            return feed
        column = self.training.table[feed.name]
        if slot[0] in self.inputs.graph.indexes or kind_for(column) not in ("number", "boolean"):
            return None
        line = line_between(np.array(feed.labels, dtype=float), feed.codes)
        return line and LinearTransform.of(column, *line)

    def _subset(self, rng: np.random.Generator) -> Array:
        """Choose rows with every label of the inputs and the states, and the extreme numbers."""
        table = self.training.table
        rows = [rng.permutation(table.sizes["obs"])[:_SUBSET]]
        rows += [np.array([x.argmin(), x.argmax()]) for x in self.numbers.values()]
        labelled = [feed.name for feed in self.feeds.values() if isinstance(feed, LabelCoding)]
        for name in labelled + [self.training.target] * self.inputs.graph.has_states:
            rows.append(np.unique(factorize(table[name])[0], return_index=True)[1])
        return np.unique(np.concatenate(rows))

    def _changed(self, name: Hashable, side: str) -> tuple[xr.DataArray, Array]:
        """Return a column with probes, and where they are. Groups keep one value each."""
        column, probes = self.table[name], _probes(self.numbers[name], side)
        units = np.arange(len(column))[::-1]
        for (data, _), feed in self.feeds.items():
            if feed.name == name and data in self.inputs.attributes:
                index = self.inputs.feeds[self.inputs.attributes[data]][0].name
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

    def _fed(self, table: xr.Dataset) -> dict[Slot, Array] | None:
        """Return each slot's value in each row, or None if the function does not take the table."""
        rows: dict[Variable, Array] = {}
        fed = {}
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                model = self.build(copy_table(table))
            graph = replace(self.inputs.graph, model=model)
            for data, feeds in self.inputs.feeds.items():
                values, index = model[data.name].get_value(), self.inputs.attributes.get(data)
                rows[data] = values if index is None else values[rows[index].astype(np.intp)]
                names = columns_of(graph, model[data.name], list(table.data_vars))
                columns = rows[data].reshape(table.sizes["obs"], len(names)).T
                for at, feed in enumerate(feeds):
                    fed[data, at] = columns[names.index(feed.name)]
        except Exception:  # the user's code may reject a table in any way
            return None
        return fed

    def _is_consistent(self, slot: Slot, fed: Array) -> bool:
        feed, column = self.feeds[slot], self.table[self.feeds[slot].name]
        if isinstance(feed, LinearTransform):
            unchanged = np.zeros(len(fed), bool)
            return bool(self._on_line(slot, numbers_of(column, feed.kind), fed, unchanged).all())
        try:
            coding_of(column, fed)
        except ValueError:
            return False
        return True

    def _on_line(self, slot: Slot, numbers: Floats, fed: Array, changed: Array) -> Array:
        """Tell the rows that lie on the line through those that were not `changed`."""
        x, y = numbers[~changed], fed[~changed].astype(float)
        low, high = x.argmin(), x.argmax()
        with np.errstate(all="ignore"):
            slope = (y[high] - y[low]) / np.ptp(x) if np.ptp(x) else 1.0
            error = np.abs(y[low] + slope * (numbers - x[low]) - fed)
            allowed = 1e-5 * abs(slope) * (np.abs(numbers - x[low]) + np.ptp(x)) + 1e-7 * abs(
                fed * 1.0
            )
        return (error <= allowed) & ((slope == 0) == (self.lines[slot].slope == 0))


def _probes(numbers: Floats, side: str) -> Floats:
    """Return values that training did not hold. Whole numbers get fractions apart."""
    low, high = numbers.min(), numbers.max()
    span, whole = high - low or max(abs(high), 1), not (numbers % 1).any()
    inside = low + (high - low) * (np.arange(1, 12) * 0.618034 % 1)
    if side == "between":
        return np.setdiff1d(inside.round() if whole else inside, [low, high])
    if side == "fractions":
        return inside if whole else np.zeros(0)
    steps = np.ceil(span * _REACH) if whole else span * _REACH
    if side == "above":
        return high + steps
    if side == "past 0":  # apart, as a function may take the logarithm of a column for its scale
        return np.append([0.0] * int(low > 0), -steps) if low >= 0 else np.zeros(0)
    shrunk = low / (1 + _REACH)
    return low - steps if low < 0 else np.ceil(shrunk) if whole else shrunk


def _last_held(end: float, probes: Floats, holds: Array) -> float:
    """Return the greatest value before the first probe that failed, or infinity if none did."""
    if (failed := probes[~holds & (probes > end)]).size:
        return float(np.max(probes[probes < failed.min()], initial=end))
    return np.inf
