"""Finding the outcome, the row inputs and the group effects in a user's PyMC model."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor.random.basic import BernoulliRV, BinomialRV, CategoricalRV
from pytensor.tensor.subtensor import AdvancedSubtensor

from ...core.errors import listing
from ...inference.affine import run_graph
from ...inference.linear_form import distribution_parameters


@dataclass(frozen=True)
class GroupEffect:
    """A place where the model picks from a `table` of effects by one row input."""

    output: Any
    table: Any
    axis: int
    index: Any


@dataclass(frozen=True)
class UserGraph:
    """The part of a model that turns rows and parameters into the outcome's probabilities.

    `inputs` gives the columns behind each ``pm.Data`` over rows. `indexes` are those inputs that
    pick elements, and `effects` the picks that can be extended to a new group.
    """

    model: pm.Model
    outcome: Any
    observed: NDArray[Any]
    probability: Any
    inputs: dict[Any, list[Hashable]]
    indexes: set[Any]
    effects: list[GroupEffect]

    @property
    def binary(self) -> bool:
        return not isinstance(self.outcome.owner.op, CategoricalRV)

    def group_labels(self, index: Any) -> list[Any] | None:
        """Return the coords of the dim that `index` picks along, if the model names them."""
        for effect in (effect for effect in self.effects if effect.index is index):
            named = [effect.table, *ancestors([effect.table], blockers=self.model.free_RVs)]
            for variable in (v for v in named if v.ndim == effect.table.ndim and v.name):
                dims = self.model.named_vars_to_dims.get(variable.name)
                labels = self.model.coords.get(dims[effect.axis]) if dims else None
                if labels is not None and len(labels) > index.get_value().max():
                    return list(labels)
        return None


def read_graph(model: Any, target: Hashable | None, columns: set[Hashable]) -> UserGraph:
    """Analyse a model whose inputs are named after the `columns`, as far as those are known."""
    if not isinstance(model, pm.Model):
        raise ValueError(f"Expected a pymc.Model, but got a {type(model).__name__}.")
    outcome = _outcome(model, target)
    probability = distribution_parameters(outcome)[-1]
    (observed,) = run_graph([model.rvs_to_values[outcome]])
    if observed.ndim != 1:
        raise ValueError(
            f"The outcome {outcome.name!r} has the shape {observed.shape}; it should hold one "
            "value for each row of a table."
        )
    used = list(ancestors([probability], blockers=model.basic_RVs))
    if others := [v.name for v in model.observed_RVs if v in used]:
        raise ValueError(
            f"The outcome depends on the observed variables {listing(others)}, which new rows "
            "cannot set. Pass those values through pm.Data."
        )
    inputs = {
        data: _columns_of(model, data)
        for data in model.data_vars
        if data in used and _runs_over_rows(model, data, outcome, len(observed), columns)
    }
    picks = [v for v in used if v.owner and isinstance(v.owner.op, AdvancedSubtensor)]
    indexes = set(ancestors([i for v in picks for i in v.owner.inputs[1:]])) & set(inputs)
    effects = [effect for pick in picks if (effect := _group_effect(model, pick, inputs))]
    return UserGraph(model, outcome, observed, probability, inputs, indexes, effects)


def _outcome(model: pm.Model, target: Hashable | None) -> Any:
    def is_categorical(variable: Any) -> bool:
        if isinstance(variable.owner.op, BinomialRV):
            return bool((run_graph(distribution_parameters(variable)[:1])[0] == 1).all())
        return isinstance(variable.owner.op, BernoulliRV | CategoricalRV)

    found = [variable for variable in model.observed_RVs if is_categorical(variable)]
    found = [variable for variable in found if variable.name == target] or found
    if len(found) != 1:
        raise ValueError(
            "The model needs one observed Bernoulli or Categorical variable, or one of several "
            f"named after the target; its observed variables are "
            f"{listing(v.name for v in model.observed_RVs)}. For other outcomes, call "
            "sample(model), compute each action's loss from the draws, and pass it to choose."
        )
    return found[0]


def _runs_over_rows(
    model: pm.Model, data: Any, outcome: Any, rows: int, columns: set[Hashable]
) -> bool:
    if data.get_value(borrow=True).shape[:1] != (rows,):
        return False
    own, outcomes = (model.named_vars_to_dims.get(v.name, [None])[0] for v in (data, outcome))
    return data.name in columns or None in (own, outcomes) or own == outcomes


def _columns_of(model: pm.Model, data: Any) -> list[Hashable]:
    if data.ndim == 1:
        return [data.name]
    dims = model.named_vars_to_dims.get(data.name)
    labels = model.coords.get(dims[-1]) if dims and data.ndim == 2 else None
    if labels is None:
        raise ValueError(
            f"pm.Data({data.name!r}) has several columns but does not name them. Give it "
            "dims=('obs', 'feature') with the column names as the coords of 'feature', or use "
            "one pm.Data for each column."
        )
    return list(labels)


def _group_effect(model: pm.Model, pick: Any, inputs: dict[Any, Any]) -> GroupEffect | None:
    table, *indices = pick.owner.inputs
    axes = [axis for axis, entry in enumerate(pick.owner.op.idx_list) if entry != slice(None)]
    index = indices[0]
    while index.owner and isinstance(getattr(index.owner.op, "scalar_op", None), Cast):
        index = index.owner.inputs[0]
    by_rows = any(v in inputs for v in ancestors([table], blockers=model.free_RVs))
    if len(indices) != 1 or len(axes) != 1 or index not in inputs or index.ndim != 1 or by_rows:
        return None
    return GroupEffect(pick, table, axes[0], index)
