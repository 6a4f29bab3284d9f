"""Turning new rows into the inputs of a Bambi model's graph, through its own formula.

Bambi puts its design matrices into the graph as constants. Each constant that runs over the rows is
matched with the part of the formula that gives the same values, and is then an input.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from ...core.errors import listing
from ...core.labels import spelling
from ...core.tables import require_columns
from ...fit.columns import Column, Values, read_labels
from .graph import UserGraph
from .inputs import EncodedCases, UnseenLabels, unfamiliar_in
from .operations import Array
from .transforms import InputTransform, LabelCoding, LinearTransform, coding_of, kind_for

if TYPE_CHECKING:
    import bambi
    from formulae.environment import Environment
    from formulae.terms import GroupSpecificTerm, Term

type Part = Callable[[pd.DataFrame], Array]

_MOST_LEVELS = 100


@dataclass(frozen=True)
class GroupingFactor:
    """The grouping factor of a group-specific term, which may be an interaction."""

    term: "GroupSpecificTerm"

    def read(self, frame: pd.DataFrame) -> Values:
        """Return the rows' groups. Unlike formulae, tell one new group from another."""
        columns = [_labels_of(component, frame) for component in self.term.factor.components]
        levels = [list(component.levels) for component in self.term.factor.components]
        read = [read_labels(xr.DataArray(x), own) for x, own in zip(columns, levels, strict=True)]
        new = np.min([values.data for values in read], axis=0) < 0
        codes = np.ravel_multi_index([v.data.clip(0) for v in read], [*map(len, levels)])
        rows = zip(*(column[new] for column in columns), strict=True)
        places, labels = pd.factorize(np.array([":".join(map(spelling, x)) for x in rows], object))
        codes[new] = -1 - places
        return Values(codes, list(labels))

    def __call__(self, frame: pd.DataFrame) -> Array:
        return self.read(frame).data


def _labels_of(component: Any, frame: pd.DataFrame) -> Array:
    if not hasattr(component, "call"):
        return frame[component.name].to_numpy()
    result = component.call.eval(frame, component.env)
    return np.asarray(result if isinstance(result, pd.Series | np.ndarray) else result.data)


@dataclass(frozen=True)
class FormulaInputs:
    """For each input of the graph, the parts of the formula that gave its values in training.

    `grouping` names the columns that only say which group a row is in. `dtypes` are those of
    training, since a formula computes in its columns' own types.
    """

    parts: dict[Variable, list[Part]]
    transforms: list[InputTransform]
    grouping: set[Hashable]
    dtypes: dict[Hashable, np.dtype]
    group_predictors: dict[Variable, Variable] = field(default_factory=dict)
    obstacles: dict[Variable, str] = field(default_factory=dict)

    @classmethod
    def learn(cls, model: "bambi.Model", graph: UserGraph, table: xr.Dataset) -> Self:
        """Match the graph's constants over rows, and add them to its row inputs."""
        ordinary, factors = predictor_names(model)
        names = [name for name in table.data_vars if name in ordinary | factors]
        transforms = [_input_transform(table[name], name not in ordinary) for name in names]
        inputs = cls(
            {}, transforms, factors - ordinary, {name: table[name].dtype for name in names}
        )
        frame = inputs.frame(table)
        known = [
            (part, np.asarray(part(frame), float)) for part in _parts(model, _every_level(frame))
        ]
        constants = [leaf for leaf in graph.trace.leaves if hasattr(leaf, "data")]
        for leaf in constants:
            picks = any(leaf in v.owner.inputs[1:] for v in graph.picks)
            values = leaf.data.reshape(len(frame), -1)
            matches = [
                part
                for part, x in known
                if isinstance(part, GroupingFactor) == picks
                and _same(x.reshape(len(x), -1), values)
            ]
            inputs.parts[leaf] = matches or [_constant_part(model, values)]
            graph.rows.append(leaf)
        inputs._require_rows_apart(table)
        return inputs

    def columns(self) -> list[Column]:
        return [transform.describe() for transform in self.transforms]

    def frame(self, table: xr.Dataset) -> pd.DataFrame:
        """Return the columns of the formula, with labels spelt as in training."""
        require_columns(table, [transform.name for transform in self.transforms], "by the formula")
        columns = {}
        for transform in self.transforms:
            column = table[transform.name]
            values = transform.read(column)
            if isinstance(transform, LinearTransform):
                own = values.data if column.dtype == object else column.values
                columns[transform.name] = own.astype(
                    np.result_type(own, self.dtypes[transform.name])
                )
                continue
            if values.unseen and transform.name not in self.grouping:
                raise UnseenLabels(transform.name, values.unseen, transform.labels).refusal(
                    "to allow new labels, use it only in group-specific terms, "
                    f"(1|{transform.name})."
                )
            labels = pd.Series(
                [*transform.labels, *values.unseen[::-1]], dtype=object
            ).infer_objects()
            columns[transform.name] = labels.to_numpy()[values.data]
        return pd.DataFrame(columns, index=pd.RangeIndex(table.sizes["obs"]))

    def read(self, table: xr.Dataset) -> EncodedCases:
        frame, arrays, unseen = self.frame(table), {}, {}
        read = [
            (f.name, f.read(table[f.name]))
            for f in self.transforms
            if isinstance(f, LinearTransform)
        ]
        for leaf, (part, *others) in self.parts.items():
            if isinstance(part, GroupingFactor):
                groups, name = part.read(frame), part.term.factor.name
                values = groups.data
                if groups.unseen:
                    unseen[leaf] = UnseenLabels(name, groups.unseen, part.term.groups)
                    read.append((name, groups))
            else:
                values = _finite(part, frame, table) if len(frame) else leaf.data[:0]
            arrays[leaf] = values.reshape(len(frame), *leaf.data.shape[1:])
            if len(frame) and not all(_same(np.ravel(x(frame)), values.ravel()) for x in others):
                raise ValueError(
                    "Two terms of the formula had the same values in every training row, and "
                    "differ in these rows, so the model does not show which is which. Drop one."
                )
        return EncodedCases(arrays, unseen, unfamiliar_in(read, len(frame)))

    def _require_rows_apart(self, table: xr.Dataset) -> None:
        """A formula may hold any Python, so try it on extreme rows alone and on a shuffled part."""
        numbers = [transform.read(table[transform.name]).data for transform in self.transforms]
        extremes = {int(at) for x in numbers for at in (x.argmin(), x.argmax())}
        count = table.sizes["obs"]
        shuffled = np.random.default_rng(0).permutation(count)[: min(count // 2 + 1, 200)]
        for rows in [shuffled, *([at] for at in extremes)]:
            arrays = self.read(table.isel(obs=rows)).arrays
            if not all(_same(values, leaf.data[rows]) for leaf, values in arrays.items()):
                raise ValueError(
                    "In this formula a row's values depend on the other rows, so it cannot predict "
                    "new ones. Use center() or scale(), which keep their training figures, or "
                    "add the changed values to the table as a column."
                )


def response_arguments(model: "bambi.Model") -> list[Any]:
    """Return the arguments of a response such as ``p(y, n)``, or none for a plain column."""
    call = getattr(model.response_term.term.components[0], "call", None)
    return [] if call is None else [*call.args, *call.kwargs.values()]


def names_in(argument: Any) -> set[str]:
    """Return the names that an expression of the formula looks up."""
    own = {argument.name} if type(argument).__name__ == "LazyVariable" else set()
    inner = [*getattr(argument, "args", []), *getattr(argument, "kwargs", {}).values()]
    return own.union(*map(names_in, inner))


def predictor_names(model: "bambi.Model") -> tuple[set[Hashable], set[Hashable]]:
    """Return the names that the formulas use as predictors, and as grouping factors."""
    ordinary: set[Hashable] = set().union(*map(names_in, _given_in_response(model)))
    factors: set[Hashable] = set()
    for parameter in model.conditional_parameters.values():
        for name, term in parameter.terms.items():
            if name in parameter.group_specific_terms:
                ordinary |= term.term.expr.var_names
                factors |= term.term.factor.var_names
            else:
                ordinary |= term.term.var_names
    return ordinary, factors


def _given_in_response(model: "bambi.Model") -> list[Any]:
    """Return trials and limits of truncation, which are known before the outcome is."""
    response = model.response_term
    return [] if response.is_censored else response_arguments(model)[1:]


def _every_level(frame: pd.DataFrame) -> pd.DataFrame:
    """Return rows that show each value of the columns that have few."""
    few = [name for name in frame if frame[name].nunique() <= _MOST_LEVELS]
    if not few:
        return frame[:0]
    first_seen = ~frame[few].apply(pd.Series.duplicated)
    return frame[first_seen.any(axis=1)]


def _parts(model: "bambi.Model", levels: pd.DataFrame) -> Iterator[Part]:
    for argument in _given_in_response(model):
        yield partial(_argument, argument, model.response_term.term.components[0].env)
    for parameter in model.conditional_parameters.values():
        if common := [term.term for term in parameter.common_terms.values()]:
            centred = parameter.intercept_term is not None and model.center_predictors
            means = np.column_stack([term.data for term in common]).mean(axis=0)
            yield partial(_design, common, means * centred, levels)
        for term in parameter.offset_terms.values():
            yield partial(_design, [term.term], 0, levels)
        for term in parameter.group_specific_terms.values():
            yield partial(_design, [term.term.expr], 0, levels)
            yield GroupingFactor(term.term)


def _design(
    terms: list["Term"], means: Array | float, levels: pd.DataFrame, frame: pd.DataFrame
) -> Array:
    def columns(term: "Term") -> Array:
        try:
            return term.eval_new_data(frame)
        except ValueError:  # C(x, levels=...) and binary(x, ...) insist on seeing their levels
            beside = pd.concat([frame, levels], ignore_index=True)
            return np.asarray(term.eval_new_data(beside))[: len(frame)]

    return np.column_stack([*map(columns, terms)]).astype(float) - means


def _argument(argument: Any, env: "Environment", frame: pd.DataFrame) -> Array:
    return np.broadcast_to(np.asarray(argument.eval(frame, env), float), len(frame))


def _repeated(row: Array, frame: pd.DataFrame) -> Array:
    return np.tile(row, (len(frame), 1))


def _constant_part(model: "bambi.Model", values: Array) -> Part:
    """Return the part for a constant that is the same in all rows, such as an intercept's ones."""
    if (values != values[0]).any():
        raise ValueError(
            f"The formula {model.formula.main!r} has a term that new rows cannot go through, such "
            "as hsgp(). Use bs() for a curve, or write the model in PyMC."
        )
    return partial(_repeated, values[0])


def _input_transform(column: xr.DataArray, only_groups: bool) -> InputTransform:
    if kind_for(column) == "label" or only_groups:
        labels, _ = coding_of(column, np.zeros(len(column)))
        return LabelCoding(column.name, labels, np.arange(len(labels)))
    return LinearTransform.of(column)


def _finite(part: Part, frame: pd.DataFrame, table: xr.Dataset) -> Array:
    with np.errstate(all="ignore"):
        values = part(frame)
    undefined = np.isnan(values).reshape(len(frame), -1).any(axis=1)
    if undefined.any():
        raise ValueError(
            f"The formula is not defined at obs {listing(table['obs'].values[undefined])}, as "
            "where it takes the logarithm of a negative number. Check those rows."
        )
    return values


def _same(first: Array, second: Array) -> bool:
    scale = np.abs(second[np.isfinite(second)] * 1.0).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, 1e-7, 1e-10 * scale)
