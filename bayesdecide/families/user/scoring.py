"""Scoring new rows with a user's PyMC model: its own graph, run for all draws at once."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pymc.sampling.forward import vectorize_over_posterior
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from ...core.aliases import Floats
from ...core.errors import listing
from ...core.labels import spelling
from ...core.probabilities import require_probabilities
from ...core.samples import keyed_rng
from ...core.tables import require_columns
from ...fit.columns import Values, flag_unfamiliar
from ...fit.training import Training
from ...inference.graphs import NUMPY_MODE, OverDraws, flat_draws, free_ancestors
from ...predictive import StatePredictive
from .graph import GroupEffect, UserGraph
from .inputs import Feed, Lookup


class UserScorer:
    """The outcome's probabilities as a function of the draws, the group effects and the rows.

    The tables of group effects are inputs of that function, so that a new group can be added.
    """

    def __init__(
        self,
        graph: UserGraph,
        feeds: dict[Hashable, Feed],
        training: Training,
        posterior: xr.Dataset,
        seed: int,
    ) -> None:
        self.graph, self.feeds, self.training = graph, feeds, training
        self.states = training.states or []
        self.posterior, self.seed = posterior, seed
        self.draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        model, effects = graph.model, graph.effects
        flat_draws(model, posterior, free_ancestors(model, [graph.probability]))
        stand_ins = [pt.tensor(dtype=e.table.dtype, shape=(None,) * e.table.ndim) for e in effects]
        picks = {
            effect.output: effect.output.owner.op(table, *effect.output.owner.inputs[1:])
            for effect, table in zip(effects, stand_ins, strict=True)
        }
        self._probability = graph_replace(graph.probability, picks) if picks else graph.probability
        free = free_ancestors(model, [self._probability])
        rows = {
            data: pt.tensor(
                dtype=data.dtype if data in graph.indexes else "float64", shape=(None,) * data.ndim
            )
            for data in graph.inputs
        }
        try:
            self._function = OverDraws([self._probability], free + stand_ins, rows)
        except TypeError as error:
            raise ValueError(
                "The model sums a pm.Data of integers, so it cannot take fractions in new rows. "
                "Give pm.Data floats, and take any mean over rows from the table instead."
            ) from error
        self._parameters = flat_draws(model, posterior, free)
        self._tables = self._over_posterior([effect.table for effect in effects])

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> StatePredictive:
        if not self._rows_stand_alone:
            raise ValueError(
                "In this model a row's probability depends on the other rows, so it cannot score "
                "new ones. Pass every column through a pm.Data named after it; take means and "
                "scales from the table (data['x'].values.mean()), not from the pm.Data; and give "
                "no parameter a dim of rows."
            )
        require_columns(table, self.feeds, "by the model")
        values = {name: feed.read(table[name]) for name, feed in self.feeds.items()}
        for name, column in values.items():
            if column.unseen:
                self._require_prior(name, column.unseen)
        unfamiliar = flag_unfamiliar(list(values), list(values.values()), table.sizes["obs"])

        def read(rows: slice) -> Floats:
            return require_probabilities(self._evaluate(values, rows), rows, layout)

        return StatePredictive(layout=layout, probabilities=read, unfamiliar=unfamiliar)

    def first_draw(self, rows: slice) -> Floats:
        """Return the probabilities of some training rows in one draw."""
        table = self.training.table
        values = {name: feed.read(table[name]) for name, feed in self.feeds.items()}
        return self._evaluate(values, rows, 1)

    @cached_property
    def _rows_stand_alone(self) -> bool:
        """Test that training rows get the same probabilities without the others."""
        count = self.training.table.sizes["obs"]
        whole = self.first_draw(slice(0, count))
        parts = [slice(count - 1, count), slice(count // 2, min(count // 2 + 3, count))]
        try:
            return all(
                np.allclose(self.first_draw(rows), whole[rows], 1e-6, 1e-12, equal_nan=True)
                for rows in parts
            )
        except (ValueError, IndexError, AssertionError):
            return False

    def _over_posterior(self, outputs: list[Any]) -> list[NDArray[Any]]:
        if not outputs:
            return []
        free = free_ancestors(self.graph.model, outputs)
        draws = flat_draws(self.graph.model, self.posterior, free)
        return OverDraws(outputs, free)(self.draws, *draws)

    def _evaluate(
        self, values: dict[Hashable, Values], rows: slice, draws: int | None = None
    ) -> Floats:
        draws = draws or self.draws
        tables = list(self._tables)
        inputs = []
        for data, names in self.graph.inputs.items():
            columns = [self._column(data, name, values[name], rows, tables) for name in names]
            inputs.append(np.stack(columns, axis=1) if data.ndim == 2 else columns[0])
        batched = [array[:draws] for array in self._parameters + tables]
        (chances,) = self._function(draws, *batched, *inputs)
        count = rows.stop - rows.start
        if self.graph.binary:
            chances = np.broadcast_to(chances.reshape(draws, -1), (draws, count)).T
            return np.ascontiguousarray(np.stack([1 - chances, chances], axis=1), dtype=float)
        shape = (draws, count, len(self.states))
        chances = np.broadcast_to(chances.reshape(draws, -1, chances.shape[-1]), shape)
        return np.array(chances.transpose(1, 2, 0), dtype=float, order="C")

    def _column(
        self, data: Any, name: Hashable, values: Values, rows: slice, tables: list[NDArray[Any]]
    ) -> NDArray[Any]:
        """Return a column as the model takes it, adding its new groups to the `tables`."""
        feed, column = self.feeds[name], values.data[rows]
        if not isinstance(feed, Lookup):
            return column
        codes = feed.codes[np.maximum(column, 0)]
        new, places = np.unique(column[column < 0], return_inverse=True)
        if not len(new):
            return codes
        # New groups go in front, so that they have the same codes in tables of any length.
        codes = codes.astype(np.int64) + len(new)
        codes[column < 0] = places
        for at, effect in enumerate(self.graph.effects):
            if effect.index is data:
                added = [self._new_group(at, name, values.unseen[-1 - code]) for code in new]
                tables[at] = np.concatenate([*added, tables[at]], axis=effect.axis + 1)
        return codes

    def _new_group(self, at: int, name: Hashable, label: Any) -> NDArray[Any]:
        """In each draw, take one group of a table that was drawn afresh from the prior."""
        fresh, axis = self._fresh_tables[at], self.graph.effects[at].axis + 1
        rng = keyed_rng(self.seed, name, label is None, spelling(label))
        picked = rng.integers(fresh.shape[axis], size=self.draws)
        return np.take_along_axis(fresh, picked.reshape(-1, *[1] * (fresh.ndim - 1)), axis)

    def _group_variables(self, effect: GroupEffect, groups: int) -> list[Any]:
        """Return the free variables that hold a value for each group, or for all but a baseline."""
        free = free_ancestors(self.graph.model, [effect.table])
        shapes = [self.posterior[v.name].transpose("chain", "draw", ...).shape[2:] for v in free]
        for size in (groups, groups - 1):
            if found := [v for v, shape in zip(free, shapes, strict=True) if size in shape]:
                return found
        return []

    @cached_property
    def _redrawn(self) -> list[list[Any]]:
        pairs = zip(self.graph.effects, self._tables, strict=True)
        return [self._group_variables(e, table.shape[e.axis + 1]) for e, table in pairs]

    @cached_property
    def _fresh_tables(self) -> list[NDArray[Any]]:
        """Draw the group variables from their prior, given each draw of the other parameters."""
        model = self.graph.model
        tables = [effect.table for effect in self.graph.effects]
        redrawn = {variable for variables in self._redrawn for variable in variables}
        kept = [v for v in model.free_RVs if v not in redrawn and v in set(ancestors(tables))]
        draws = zip(kept, flat_draws(model, self.posterior, kept), strict=True)
        given = xr.Dataset(
            {v.name: (["sample", *(f"{v.name}_{i}" for i in range(v.ndim))], x) for v, x in draws},
            coords={"sample": range(self.draws)},
        )
        # PyMC draws a variable only once if it is itself an output, hence the copies.
        copies = [table.copy() for table in tables]
        outputs = vectorize_over_posterior(copies, given, kept, sample_dims=("sample",))
        fresh = pm.draw(outputs, random_seed=keyed_rng(self.seed, "groups"), mode=NUMPY_MODE)
        return [
            np.broadcast_to(new, old.shape) for new, old in zip(fresh, self._tables, strict=True)
        ]

    def _require_prior(self, name: Hashable, unseen: list[Any]) -> None:
        """Raise unless the column does nothing but pick group effects that have a prior."""
        (data,) = (data for data, names in self.graph.inputs.items() if name in names)
        effects = zip(self.graph.effects, self._redrawn, strict=True)
        own = {effect.output: bool(found) for effect, found in effects if effect.index is data}
        elsewhere = data in set(ancestors([self.graph.probability], blockers=list(own)))
        if elsewhere or not all(own.values()):
            known = getattr(self.feeds[name], "labels", [])
            raise ValueError(
                f"The column {name!r} holds {listing(unseen)}, but the model knows only "
                f"{listing(known)} and has no prior for another. To allow new labels, use the "
                f"column only as an index into a random variable: effect[{name}]."
            )
        _ = self._fresh_tables  # now, before threads ask for them at once
