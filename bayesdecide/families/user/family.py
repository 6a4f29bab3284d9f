"""A user's own PyMC model as a family."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr

from ...core.diagnostics import BROUGHT
from ...core.errors import listing, plain
from ...core.labels import label_array, require_distinct
from ...core.tables import as_table, copy_table
from ...fit.columns import Column
from ...fit.family import Family
from ...fit.fitted import Fit
from ...fit.training import Training
from ...inference.convergence import diagnose
from ...inference.graphs import flat_draws
from .graph import UserGraph, read_graph
from .inputs import Feed, coding_of, learn_feed
from .scoring import UserScorer

type Build = Callable[[xr.Dataset], pm.Model]


@dataclass(frozen=True)
class UserModel(Family):
    """A model's graph, and how the columns feed it."""

    graph: UserGraph
    feeds: dict[Hashable, Feed]
    training: Training
    name = "user"

    @classmethod
    def learn(cls, training: Training, *, build: Build) -> tuple[Self, Training]:  # type: ignore[override]
        training.with_states().outcome()
        family = cls._of(_built(build, training), training)
        return family, family.training

    @classmethod
    def from_pymc(
        cls, model: pm.Model, idata: xr.DataTree, states: Any, data: Any, target: Hashable | None
    ) -> Fit:
        """Describe and diagnose a model that the user sampled."""
        family = cls.wrap(model, states, data, target)
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise ValueError("idata must be a DataTree with a posterior, as pm.sample returns.")
        flat_draws(model, idata["posterior"].to_dataset(), model.free_RVs)
        diagnostics = diagnose(idata, [v.name for v in model.free_RVs], "user", BROUGHT)
        return Fit(family, family.training, idata.copy(), diagnostics, seed=0, options=None)

    @classmethod
    def restored_options(cls, options: dict[str, Any] | None, model: Any) -> dict[str, Any] | None:
        return {"build": model} if callable(model) else None

    @property
    def observed_name(self) -> str:
        return self.graph.outcome.name

    @classmethod
    def wrap(
        cls, model: pm.Model, states: Sequence[Any], data: Any, target: Hashable | None
    ) -> Self:
        """Describe a model that was built already. Without `data`, its own values serve."""
        table = None if data is None else as_table(data)
        graph = read_graph(model, target, set() if table is None else set(table.data_vars))
        labels = label_array(states)
        require_distinct(labels, "The states")
        if graph.observed.max() >= len(labels) or (graph.binary and len(labels) != 2):
            raise ValueError(
                f"states is {listing(labels)}, but the outcome {graph.outcome.name!r} has codes "
                f"up to {graph.observed.max()}. Give one label for each code, from 0 upward."
            )
        table = _own_table(graph) if table is None else table
        target = graph.outcome.name if target is None else target
        _require_same_rows(graph, table)
        if target not in table:
            table = table.assign({target: ("obs", labels[graph.observed])})
        training = replace(Training.select(table, target, None), states=labels.tolist())
        return cls._of(model, training)

    @classmethod
    def _of(cls, model: pm.Model, training: Training) -> Self:
        table = training.table
        graph = read_graph(model, training.target, set(table.data_vars))
        _require_same_rows(graph, table)
        feeds = {}
        for data, names in graph.inputs.items():
            if absent := [name for name in names if name not in training.features]:
                raise ValueError(
                    f"pm.Data({data.name!r}) has a value for each row, but {listing(absent)} is "
                    f"not among the features {listing(training.features, most=30)}. Name each "
                    "pm.Data after its column, so that new rows can fill it."
                )
            for name, fed in zip(
                names, data.get_value().reshape(len(graph.observed), -1).T, strict=True
            ):
                index, groups = data in graph.indexes, graph.group_labels(data)
                feeds[name] = learn_feed(table[name], fed, index=index, groups=groups)
        return cls(graph, feeds, replace(training, states=_states(graph, training)))

    def build(self, training: Training) -> pm.Model:
        return self.graph.model

    def predictor(self, posterior: xr.Dataset, seed: int) -> UserScorer:
        return UserScorer(self.graph, self.feeds, self.training, posterior, seed)

    def fingerprint(self, posterior: xr.Dataset) -> list[float]:
        first = posterior.isel(chain=slice(1), draw=slice(1))
        chances = self.predictor(first, 0).first_draw(slice(0, self.training.table.sizes["obs"]))
        return chances[:: max(len(chances) // 50, 1)].ravel().tolist()

    def inputs(self) -> list[Column]:
        feeds = self.feeds.values()
        return [
            Column(feed.name, feed.kind, getattr(feed, "labels", None), False) for feed in feeds
        ]

    def settings(self) -> dict[str, Any]:
        return {}

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> Self:
        if model is None:
            raise ValueError(
                "This fit is of your own PyMC model, and a saved fit holds no code. Supply it "
                "again: load(path, model=build), or --model FILE.py:build on the command line."
            )
        built = model if isinstance(model, pm.Model) else _built(model, training)
        return cls._of(built, training)


def _built(build: Build, training: Training) -> pm.Model:
    try:
        return build(copy_table(training.table))
    except KeyError as error:
        raise ValueError(
            f"The model's function looked up something that is not there ({error}). The "
            f"columns that it was given are {listing(training.table.data_vars, most=30)}."
        ) from error


def _require_same_rows(graph: UserGraph, table: xr.Dataset) -> None:
    if len(graph.observed) != table.sizes["obs"]:
        raise ValueError(
            f"The model observes {len(graph.observed):,} rows, but the table has "
            f"{table.sizes['obs']:,}. Drop rows from the table, not inside the model."
        )


def _states(graph: UserGraph, training: Training) -> list[Any]:
    """Return the target's labels in the order of the codes that the model gave them."""
    labels, codes = coding_of(training.table[training.target], graph.observed)
    coding = dict(zip(labels, codes.tolist(), strict=True))
    if training.states is not None and all(
        training.states[code : code + 1] == [label] for label, code in coding.items()
    ):
        return training.states
    if sorted(coding.values()) != list(range(len(labels))) or training.states is not None:
        expected = "as 0, 1, 2, ..." if training.states is None else f"as in {training.states}"
        raise ValueError(
            f"The model codes the target {training.target!r} as {coding}, but each state needs a "
            f"code of its own, counted from 0 {expected}. Recode the column or the model."
        )
    return sorted(labels, key=coding.__getitem__)


def _own_table(graph: UserGraph) -> xr.Dataset:
    """Rebuild the training table from the model's data, with groups under their labels."""
    columns = {}
    for data, names in graph.inputs.items():
        values, groups = data.get_value(), graph.group_labels(data)
        if groups is not None and values.min() >= 0:
            values = label_array(groups)[values]
        for name, column in zip(names, values.reshape(len(values), -1).T, strict=True):
            columns[plain(name)] = ("obs", column)
    dim = graph.model.named_vars_to_dims.get(graph.outcome.name, [None])[0]
    labels = graph.model.coords.get(dim)
    rows = np.arange(len(graph.observed)) if labels is None else label_array(labels)
    return as_table(xr.Dataset(columns, coords={"obs": rows}))
