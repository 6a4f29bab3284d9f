"""What a user declares of a scorecard's columns: directions, codes and neutral missing values."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
import xarray as xr

from ...core.aliases import Floats
from ...core.errors import listing, warn
from ...core.labels import position
from ...fit.columns import Column, as_floats, kind_of
from ...fit.extents import Extent
from ...fit.terms import Curve, Gap, Line, Shape, Term, design_matrix, without_codes
from ...fit.training import Training, column_names


@dataclass(frozen=True)
class Declarations:
    """The options ``monotone``, ``special`` and ``neutral_gaps``, checked against a table."""

    rises: dict[Hashable, int]
    special: dict[Hashable, list[float]]
    neutral: list[Hashable]

    @classmethod
    def of(
        cls, training: Training, monotone: object, special: object, neutral_gaps: object
    ) -> Self:
        """Check the options as the user gave them."""
        directions = _by_feature(monotone, "monotone", "{'arrears': 'bad'}")
        codes = _by_feature(special, "special", "{'arrears': [96, 98]}")
        neutral = column_names(neutral_gaps)
        named = {"monotone": directions, "special": codes, "neutral_gaps": neutral}
        for option, names in named.items():
            if unknown := [name for name in names if name not in training.features]:
                raise ValueError(
                    f"{option} names {listing(unknown)}, but the features are "
                    f"{listing(training.features, most=30)}."
                )
        rises = {name: _state(training.states or [], name, x) for name, x in directions.items()}
        return cls(rises, {name: _codes(name, x) for name, x in codes.items()}, neutral)

    def column(self, values: xr.DataArray) -> Column:
        """Describe a training column."""
        codes = self.special.get(values.name)
        column = _with_codes(values, codes) if codes else Column.learn(values)
        if values.name in self.rises:
            column = _monotone(column, self.rises[values.name])
        if values.name in self.neutral:
            levels = column.levels and [*(x for x in column.levels if x is not None), None]
            column = replace(column, levels=levels, has_gaps=True, neutral=True)
        return column


def on_curve(column: Column, values: Floats) -> Floats:
    """Return the training values that shape a column's curve, with NaN for its special codes.

    An outlier of a monotone column cannot be read as missing, so it counts as the nearest end.
    """
    values = without_codes(values, column.special)
    if column.rises is None or column.levels is not None:
        return values
    usual = Extent.learn(values[~np.isnan(values)])
    return values.clip(usual.low, usual.high)


def declared_shape(shape: Shape, column: Column, values: Floats) -> Shape:
    """Take the special codes off a line or a curve, and end a line before any outliers."""
    if not isinstance(shape, Line | Curve):
        return shape
    if isinstance(shape, Line) and column.rises is not None and column.extent:
        ends = [float(np.nanmin(values)), float(np.nanmax(values))]
        if ends != [column.extent.low, column.extent.high]:
            shape = Curve(ends)
    return replace(shape, off=column.special)


def with_neutral_missing(
    posterior: xr.Dataset, columns: Sequence[Column], terms: Sequence[Term], training: Training
) -> xr.Dataset:
    """Make each neutral column's missing value score as its average known one, in every draw.

    In training, missing values still get an effect of their own, which keeps them from distorting
    the others.
    """
    if not (neutral := [at for at, column in enumerate(columns) if column.neutral]):
        return posterior

    def known_means() -> Iterator[Floats]:
        for at in neutral:
            data = columns[at].read(training.in_population(columns[at].name)).data
            if (levels := columns[at].levels) is None:
                known = data[~np.isnan(without_codes(data, columns[at].special))]
            else:
                known = data[data < len(levels) - 1]
            own = [term for term in terms if term.column == at]
            design = design_matrix(own, {at: known}, len(known), intercept=False)
            yield design.sum(axis=0) / max(len(known), 1)

    counts = [term.shape.count for term in terms]
    owners = np.repeat([term.column for term in terms], counts)
    is_missing_term = np.repeat([isinstance(term.shape, Gap) for term in terms], counts)
    draws = posterior["coefficient"].transpose("feature", ...).copy()
    all_means = training.summary("known_means", lambda: list(known_means()))
    for at, means in zip(neutral, all_means, strict=True):
        own = np.flatnonzero(owners == at)
        missing = own[-1] if columns[at].levels is not None else own[is_missing_term[own]][0]
        draws.values[missing] = np.tensordot(means, draws.values[own], 1)
    return posterior.assign(coefficient=draws)


def _by_feature(given: object, option: str, example: str) -> dict[Hashable, object]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{option} is {given!r}; give a dict by feature, such as {example}.")
    return dict(given or {})


def _state(states: list[Hashable], name: Hashable, state: object) -> int:
    if not isinstance(state, Hashable) or (at := position(states, state)) < 0:
        raise ValueError(
            f"monotone gives {state!r} for {name!r}. Give the state that more of it never makes "
            f"less likely: one of {listing(states)}."
        )
    return at


def _codes(name: Hashable, given: object) -> list[float]:
    codes = column_names(given)
    if not all(isinstance(code, Real) and np.isfinite(float(code)) for code in codes):
        raise ValueError(f"special gives {given!r} for {name!r}; give numbers, such as [96, 98].")
    return sorted(set(map(float, codes)))


def _with_codes(values: xr.DataArray, codes: list[float]) -> Column:
    if (kind := kind_of(values)) != "number":
        raise ValueError(
            f"special is for codes among numbers, but {values.name!r} holds {kind}s. Each label "
            "has an effect of its own already; for a date that is a code, add a column of flags."
        )
    numbers = as_floats(values)
    # A code of a column in single precision is the number nearest to it there.
    if values.dtype == np.float32:
        codes = sorted(set(np.array(codes, np.float32).astype(float).tolist()))
    coded = np.isnan(without_codes(numbers, codes)) & ~np.isnan(numbers)
    column = replace(Column.learn(values[~coded]), rows=values.size)
    if column.extent is None:
        levels = sorted([*(x for x in column.levels or [] if x is not None), *codes])
        return replace(column, levels=[*levels, None] if column.missing else levels)
    seen = np.intersect1d(codes, numbers[coded]).tolist()
    outliers, known = [*column.extent.outliers, *codes], [*column.extent.codes, *seen]
    extent = replace(column.extent, outliers=outliers, codes=known)
    return replace(column, extent=extent, special=codes)


def _monotone(column: Column, rises: int) -> Column:
    if (extent := column.extent) is None:
        known = [level for level in column.levels or [] if level is not None]
        if len(known) == 2 and all(isinstance(level, bool) for level in known):
            return replace(column, rises=rises)
        fault = "holds labels" if column.kind == "label" and len(known) > 1 else "never varies"
        raise ValueError(
            f"monotone names {column.name!r}, which {fault}. It needs numbers, dates or true and "
            "false. If the labels have an order, such as grades, map them to numbers."
        )
    if codes := [code for code in extent.codes if code not in column.special]:
        warn(
            f"{listing(codes)} in {column.name!r} score as the nearest end of its monotone curve. "
            "If they are codes, give them effects of their own with special=."
        )
    extent = replace(
        extent,
        low=min([extent.low, *column.wild]),
        high=max([extent.high, *column.wild]),
        outliers=column.special,
        codes=[code for code in extent.codes if code in column.special],
    )
    return replace(column, extent=extent, wild=(), has_gaps=bool(column.missing), rises=rises)
