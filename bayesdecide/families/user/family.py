"""A user's own PyMC model as a family."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from ...core.aliases import Floats
from ...core.diagnostics import LENIENT, Diagnostics
from ...core.errors import listing, warn
from ...core.labels import label_array, require_distinct
from ...core.samples import Seed
from ...core.tables import Table, as_table
from ...fit.columns import Column
from ...fit.family import Family, Predictor
from ...fit.fitted import Fit
from ...fit.training import Training
from ...inference.convergence import diagnose
from ...inference.settings import Sampling
from ...predictive import Distribution
from .checks import require_own_draws, require_reproduced, require_shapes, some_draws
from .graph import UserGraph, column_name, read_graph
from .indexes import rebuilt_column
from .inputs import InputEncoder, columns_of, group_data, learn_inputs
from .likelihood import OutcomeDistribution
from .outcomes import (
    Rescaled,
    Units,
    find_outcome,
    find_states,
    find_units,
    require_labelled,
    require_no_leak,
)
from .predictor import OutcomeParameters, QuantityPredictor, StatePredictor
from .probes import Build, build_model, probe_inputs

if TYPE_CHECKING:
    import bambi


@dataclass
class UserModel(Family):
    """A model's graph, how columns become its inputs, and the target's `states` or `units`.

    It is checked against the model when it first gets draws, which show the parameters' shapes.
    """

    graph: UserGraph
    encoder: InputEncoder
    states: list[Hashable] | None
    units: Units
    likelihood: OutcomeDistribution | None = None
    verified: bool = False
    name = "user"

    @classmethod
    def learn(cls, training: Training, *, build: Build) -> tuple[Self, Training]:  # type: ignore[override]
        require_labelled(training)
        family = cls._of(build_model(build, training.table), training, build)
        return family, replace(training, states=family.states)

    @classmethod
    def from_pymc(
        cls,
        model: pm.Model,
        idata: xr.DataTree,
        states: Sequence[Hashable] | None,
        data: Table,
        target: Hashable | None,
    ) -> Fit:
        """Wrap a model that the user sampled. Without `data`, its pm.Data are the table."""
        table = None if data is None else as_table(data)
        outcome = find_outcome(model, target, table)
        require_own_draws(model, idata)
        graph = read_graph(model, outcome, [] if table is None else list(table.data_vars))
        require_no_leak(graph)
        training = _training(graph, table, target, states)
        family = cls._of(model, training, outcome=outcome)
        return family.with_draws(replace(training, states=family.states), idata)

    @classmethod
    def from_bambi(cls, model: "bambi.Model", idata: xr.DataTree | None, seed: Seed) -> Fit:
        """Describe a Bambi model, and sample it unless its draws are given."""
        from .bambi_model import BambiModel

        return BambiModel.wrap(model, idata, seed)

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> "UserModel":
        if model is None:
            raise ValueError(
                "This fit is of your own PyMC model, and a saved fit holds no code. Supply it "
                "again: load(path, model=build), or --model FILE.py:build on the command line."
            )
        if settings.get("bambi"):
            from .bambi_model import BambiModel

            return BambiModel.restore(settings, training, model)
        build = model if callable(model) and not isinstance(model, pm.Model) else None
        model = build_model(build, training.table) if build else model
        named = getattr(model, "named_vars", {}).get(settings.get("outcome"))
        return cls._of(
            model, training, build, named if named in getattr(model, "observed_RVs", []) else None
        )

    @classmethod
    def restored_options(cls, options: dict[str, Any] | None, model: Any) -> dict[str, Any] | None:
        return {"build": model} if callable(model) else None

    @classmethod
    def _of(
        cls,
        model: pm.Model,
        training: Training,
        build: Build | None = None,
        outcome: Variable | None = None,
    ) -> Self:
        if outcome is None:
            outcome = find_outcome(model, training.target, training.table)
        graph = read_graph(model, outcome, list(training.table.data_vars))
        require_same_rows(graph, training.table)
        require_no_leak(graph)
        inputs = learn_inputs(graph, training)
        if build is not None:
            inputs = probe_inputs(inputs, training, build)
        if graph.has_states:
            return cls(graph, inputs, find_states(graph, training), Units())
        return cls(graph, inputs, None, find_units(outcome, graph.observed, training))

    def with_draws(self, training: Training, idata: xr.DataTree, seed: int = 0) -> Fit:
        """Return the fit that has draws from elsewhere."""
        posterior = self.verify(idata["posterior"].to_dataset())
        judged = idata.copy()
        judged["posterior"] = posterior
        diagnostics = diagnose(judged, [v.name for v in self.graph.model.free_RVs], "user", LENIENT)
        return Fit(self, training, idata.copy(), diagnostics, seed, options=None)

    def fit(
        self, training: Training, sampling: Sampling
    ) -> tuple[pm.Model, xr.DataTree, Diagnostics]:
        model, idata, diagnostics = super().fit(training, sampling)
        if diagnostics.ok:
            self.verify(idata["posterior"].to_dataset())
        return model, idata, diagnostics

    @property
    def observed_name(self) -> str:
        return self.graph.outcome.name

    @property
    def row_dim(self) -> str | None:
        model = self.graph.model
        dims = model.named_vars_to_dims
        dim, *_ = dims.get(self.observed_name) or [None]
        # Where each row has a parameter, as each of the eight schools does, its label is a group's.
        return None if any(dim in dims.get(x.name, ()) for x in model.free_RVs) else dim

    def build(self, training: Training) -> pm.Model:
        return self.graph.model

    def predictor(self, posterior: xr.Dataset, seed: int) -> Predictor:
        posterior = self.verify(posterior)
        parameters = OutcomeParameters(self.graph, self.encoder, posterior, seed)
        if self.likelihood is None:
            return StatePredictor(parameters, self.encoder)
        return QuantityPredictor(parameters, self.encoder, self.likelihood, self._distribution())

    def fingerprint(self, posterior: xr.Dataset) -> list[float]:
        """Return predictions for some training rows, by which `load` knows the same model."""
        require_shapes(self.graph.model, self.model_draws(some_draws(posterior)))
        posterior = self.verify(posterior)
        first = OutcomeParameters(self.graph, self.encoder, posterior.isel(chain=[0], draw=[0]), 0)
        count = len(self.graph.observed)
        rows = np.arange(0, count, max(count // 50, 1))
        values = first.in_training(rows)
        if self.likelihood is None:
            block = StatePredictor(first, self.encoder).block(values, len(rows), self.states or [])
            return block.ravel().tolist()
        y = self.units.backward(self.graph.observed[rows, None])
        logs = self._distribution().log_density(y, *self.likelihood.scalars(values))
        return logs.ravel().tolist()

    def inputs(self) -> list[Column]:
        return self.encoder.columns()

    def as_observed(self, y: Floats) -> Floats:
        return y if self.units == Units() else self.units.forward(y)

    def settings(self) -> dict[str, Any]:
        return {"outcome": self.graph.outcome.name}

    def saved_rows(self, fit: Fit) -> xr.Dataset:
        """Drop the unused columns and the row labels, unless that changes the predictions."""
        table, build = unlabelled(fit.data), (fit.options or {}).get("build")
        needed = {fit.target, *(column.name for column in self.inputs())}
        spare = [name for name in table.data_vars if name not in needed]
        for names in (spare, *([name] for name in spare)):
            fewer = table.drop_vars(names, errors="ignore")
            if len(fewer) < len(table) and (build is None or _builds(build, fewer)):
                table = fewer
        for kept in (table, unlabelled(fit.data)):
            if kept.equals(fit.data) or self._is_same_on(kept, fit, build or self.graph.model):
                return kept
        warn("The model reads the row labels, so the saved fit holds them.")
        return fit.data

    def _is_same_on(self, table: xr.Dataset, fit: Fit, model: Build | pm.Model) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                other = self.restore(self.settings(), replace(fit.training, table=table), model)
            ours, theirs = (x.fingerprint(fit.posterior) for x in (self, other))
            return np.allclose(ours, theirs, 1e-9, equal_nan=True)
        except Exception:  # the user's function may raise anything
            return False

    def _distribution(self) -> Distribution:
        assert self.likelihood is not None
        return self.likelihood if self.units == Units() else Rescaled(self.likelihood, self.units)

    def verify(self, posterior: xr.Dataset) -> xr.Dataset:
        """Return the draws of the model's variables, once predictions have matched PyMC's."""
        posterior = self.model_draws(posterior)
        if self.verified:
            return posterior
        graph, few = self.graph, some_draws(posterior)
        parameters = OutcomeParameters(graph, self.encoder, few, 0)
        example = parameters.in_training(np.arange(1))
        if self.states is None:
            one_row = dict(zip(graph.parameters, example, strict=True))
            self.likelihood = OutcomeDistribution(graph, graph.outcome, one_row)
        else:
            StatePredictor(parameters, self.encoder).block(example, 1, self.states)
        require_reproduced(parameters, self.likelihood, few)
        self.verified = True
        return posterior


def require_same_rows(graph: UserGraph, table: xr.Dataset) -> None:
    """Raise unless the model observes as many rows as the table has."""
    if len(graph.observed) != table.sizes["obs"]:
        raise ValueError(
            f"The model observes {len(graph.observed):,} rows, but the table has "
            f"{table.sizes['obs']:,}. Drop rows from the table, not inside the model."
        )


def unlabelled(table: xr.Dataset) -> xr.Dataset:
    """Replace the row labels. Plain numbers could pass for the old labels of other rows."""
    rows = range(table.sizes["obs"])
    if table.get_index("obs").equals(pd.RangeIndex(len(rows))):
        return table
    return table.assign_coords(obs=np.array([f"row {at}" for at in rows], object))


def _builds(build: Build, table: xr.Dataset) -> bool:
    try:
        build_model(build, table)
    except Exception:  # the user's function may raise anything
        return False
    return True


def _training(
    graph: UserGraph,
    table: xr.Dataset | None,
    target: Hashable | None,
    states: Sequence[Hashable] | None,
) -> Training:
    """Return the training cases of a model that was built already."""
    table = _own_table(graph) if table is None else table
    require_same_rows(graph, table)
    if target is None:
        target = column_name(graph.outcome, list(table.data_vars))
        target = "outcome" if target == "obs" else target  # that is the name of the rows
    if states is not None and not graph.has_states:
        raise ValueError(
            f"states is for a Bernoulli or Categorical outcome, but {graph.outcome.name!r} is a "
            "quantity. Leave it out."
        )
    if states is None and graph.has_states and target not in table:
        states = range(graph.state_count)
    labels = None if states is None else _checked_states(graph, states)
    if target not in table:
        values = graph.observed if labels is None else labels[graph.observed.astype(int)]
        table = table.assign({target: ("obs", values)})
    training = Training.select(table, target, None)
    return training if labels is None else replace(training, states=labels.tolist())


def _checked_states(graph: UserGraph, states: Sequence[Hashable]) -> np.ndarray:
    labels = label_array(states)
    require_distinct(labels, "The states")
    if graph.observed.max() >= len(labels) or (graph.binary and len(labels) != 2):
        raise ValueError(
            f"states is {listing(labels)}, but the outcome {graph.outcome.name!r} has codes "
            f"up to {graph.observed.max()}. Give one label for each code, from 0 upward."
        )
    return labels


def _own_table(graph: UserGraph) -> xr.Dataset:
    """Rebuild the training table from the model's data, with groups under their labels."""
    held = {data: graph.value(data) for data in graph.rows}
    for _, data, values in group_data(graph, []):
        last_dim = graph.model.named_vars_to_dims.get(data.name, [None])[-1]
        if data.ndim == 1 or graph.model.coords.get(last_dim):
            held[data] = values
    columns: dict[Hashable, xr.Variable] = {}
    for data, values in held.items():
        if graph.group_dim(data) is not None and values.min() >= 0:
            own = [rebuilt_column(graph, data, values)]
        else:
            parts = (xr.Variable("obs", x) for x in values.reshape(len(values), -1).T)
            own = list(zip(columns_of(graph, data), parts, strict=True))
        for name, column in own:
            if name in columns and not np.array_equal(columns[name], column):
                raise ValueError(
                    f"Two of the model's pm.Data hold different values for {name!r}. Pass the "
                    "training table as data=, to show what the column itself held."
                )
            columns[name] = column
    dim = graph.model.named_vars_to_dims.get(graph.outcome.name, [None])[0]
    labels = graph.model.coords.get(dim)
    rows = np.arange(len(graph.observed)) if labels is None else label_array(labels)
    return as_table(xr.Dataset(columns, coords={"obs": rows}))
