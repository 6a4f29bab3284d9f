"""Effects for groups that training never showed.

A new group takes the place of a known one, chosen at random in each draw, in a copy of the model
where the groups' variables are drawn afresh from their prior and the group-level predictors are the
row's. The hyperparameters stay those of the posterior. The same label always gets the same effects.
A known group whose row changes such a predictor goes through the same copy, with nothing drawn.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort

from ...core.labels import spelling
from ...core.samples import keyed_rng
from .axes import is_random
from .graph import UserGraph
from .inputs import EncodedCases, InputEncoder, UnseenLabels
from .likelihood import narrows_support
from .operations import Array, RandomStream, class_names, scalar_kind
from .program import BatchedFunction, batched, generators


@dataclass(frozen=True)
class _Prior:
    """How one index gets a new group: the variables to draw, by their axis, among `count` groups.

    Groups that are `independent` are drawn one at a time.
    """

    variables: dict[Variable, int]
    count: int
    independent: bool


class NewGroups:
    """The values that the rows pick from the tables of effects, new groups included."""

    def __init__(
        self,
        graph: UserGraph,
        inputs: InputEncoder,
        fixed: Mapping[Variable, Array],
        draws: int,
        seed: int,
    ) -> None:
        self.graph, self.inputs, self.fixed = graph, inputs, fixed
        self.draws, self.seed = draws, seed
        self._priors: dict[Variable, _Prior] = {}
        self._functions: dict[Hashable, tuple[BatchedFunction, list[Variable]]] = {}

    def picks(self, cases: EncodedCases) -> list[Variable]:
        """Return the picks that the cases change, or raise if a new label has no prior."""
        for index, unseen in cases.unseen.items():
            if index not in self._priors:
                self._priors[index] = self._prior(index, unseen)
        indexes = [*cases.unseen, *(self.inputs.group_predictors[data] for data in cases.changed)]
        changed = [pick for index in indexes for pick in self.graph.groupings[index].picks]
        every = [pick for grouping in self.graph.groupings.values() for pick in grouping.picks]
        inner = set(ancestors([v for pick in every for v in pick.owner.inputs]))
        outer = [pick for pick in dict.fromkeys(every) if pick not in inner]
        return [pick for pick in outer if not set(changed).isdisjoint(ancestors([pick]))]

    def picked(self, pick: Variable, cases: EncodedCases, rows: slice) -> Array:
        """Return one pick for some rows."""
        arrays = {variable: values[rows] for variable, values in cases.arrays.items()}
        indexes = [index for index in cases.unseen if self._reaches(index, pick)]
        known = arrays | {index: arrays[index].clip(0) for index in cases.unseen}
        (values,) = self._function(pick)[0](*(by_case(known[v]) for v in self.graph.rows))
        count = rows.stop - rows.start
        values = np.broadcast_to(values, (*values.shape[:-2], count, self.draws)).astype(float)
        index_of = self.inputs.group_predictors
        changed = [data for data in cases.changed if self._reaches(index_of[data], pick)]
        keys = [arrays[index].clip(max=0) for index in indexes]
        masks = [key < 0 for key in keys] + [cases.changed[data][rows] for data in changed]
        keys += [arrays[data] for data in index_of if index_of[data] in indexes or data in changed]
        # Rows with the same new labels and the same group-level predictors are computed together.
        new = np.flatnonzero(np.any(masks, axis=0))
        alike = np.unique(np.column_stack(keys)[new], axis=0, return_inverse=True)[1]
        for key in np.unique(alike):
            members = new[alike == key]
            codes = {index: int(arrays[index][members[0]]) for index in indexes}
            labels = {i: cases.unseen[i].labels[-1 - c] for i, c in codes.items() if c < 0}
            group_predictors = tuple(
                data for data in index_of if index_of[data] in labels or data in changed
            )
            values[..., members, :] = self._redrawn(
                pick, labels, group_predictors, {v: x[members] for v, x in known.items()}
            )
        return values

    def _redrawn(
        self,
        pick: Variable,
        labels: dict[Variable, Hashable],
        group_predictors: tuple[Variable, ...],
        arrays: dict[Variable, Array],
    ) -> Array:
        """Return a pick for rows that have the same new labels and group-level predictors."""
        names = {index: (label is None, spelling(label)) for index, label in labels.items()}
        function, sources = self._function(pick, tuple(labels), group_predictors)
        values = {
            variable: by_case(arrays[variable])
            for variable in (*self.graph.rows, *group_predictors)
        }
        for index in labels:
            rng, prior = keyed_rng(self.seed, "place", names[index]), self._priors[index]
            places = rng.integers(prior.count, size=(1, 1, self.draws))
            values[index] = batched([0]) if prior.independent else places
        for data in group_predictors:
            index, own = self.inputs.group_predictors[data], values[data][..., :1, :]
            alone = index in labels and self._priors[index].independent
            count = 1 if alone else len(self.graph.value(data))
            values[data] = np.broadcast_to(own, (count, *own.shape[1:]))
        streams = {}
        for variable in set(sources):
            own_priors = {
                i: self._priors[i] for i in labels if variable in self._priors[i].variables
            }
            rng = keyed_rng(self.seed, variable.name, [names[index] for index in own_priors])
            single = tuple(p.variables[variable] for p in own_priors.values() if p.independent)
            streams[variable] = RandomStream(rng, (1, self.draws), single)
        return function(*values.values(), *(streams[variable] for variable in sources))[0]

    def _function(
        self,
        pick: Variable,
        new: tuple[Variable, ...] = (),
        group_predictors: tuple[Variable, ...] = (),
    ) -> tuple[BatchedFunction, list[Variable]]:
        """Return the function that computes a pick, and the variable behind each generator."""
        key = pick, new, group_predictors
        if key not in self._functions:
            redrawn = [variable for index in new for variable in self._priors[index].variables]
            free = self.graph.model.free_RVs
            sources = {
                rng: variable
                for variable in redrawn
                for rng in generators([variable], [v for v in free if v is not variable])
            }
            fixed = {v: values for v, values in self.fixed.items() if v not in redrawn}
            function = BatchedFunction(
                [pick], [*self.graph.rows, *group_predictors, *sources], fixed
            )
            self._functions[key] = function, list(sources.values())
        return self._functions[key]

    def _reaches(self, index: Variable, pick: Variable) -> bool:
        return not set(self.graph.groupings[index].picks).isdisjoint(ancestors([pick]))

    def _prior(self, index: Variable, unseen: UnseenLabels) -> _Prior:
        """Find how to draw a new group of this index, or raise if the model gives no way."""
        graph, grouping = self.graph, self.graph.groupings[index]
        trace, model = grouping.trace, graph.model
        if index in self.inputs.obstacles:
            raise unseen.refusal(self.inputs.obstacles[index])
        if trace.unknown:
            raise unseen.refusal(
                f"its groups cannot be followed through {trace.unknown[0].owner.op}. Give the "
                "random variable a dim of groups, and keep that axis until it is indexed."
            )
        if any(_is_sequence(variable, axis) for variable, axis in trace.axes.items()):
            raise unseen.refusal(
                "its effects depend on their places, as in a random walk, and a new label has "
                "none. Declare it before sampling, in the coords of the variable that is indexed."
            )
        variables = {v: trace.axes[v] for v in model.free_RVs if v in trace.axes}
        group_predictors = [
            data for data, own in self.inputs.group_predictors.items() if own is index
        ]
        sources = {*variables, *group_predictors}
        if not self._only_picks(index) or any(
            sources.isdisjoint(ancestors([table])) for table, _ in trace.roots
        ):
            raise unseen.not_an_index()
        if constrained := self._constrained(variables):
            raise unseen.refusal(
                f"a Potential or a transform changes the prior of {constrained[0].name!r}, so it "
                "cannot be drawn from. State that prior as a distribution."
            )
        tables = BatchedFunction([table for table, _ in trace.roots], graph.rows, self.fixed)
        try:
            shapes = tables(*(by_case(graph.value(data)[:1]) for data in graph.rows))
            count = min(x.shape[axis] for x, (_, axis) in zip(shapes, trace.roots, strict=True))
            for variable in variables:
                others = {v: x[..., :1] for v, x in self.fixed.items() if v is not variable}
                rngs = generators([variable], list(others))
                stream = RandomStream(np.random.default_rng(0), (1, 1))
                BatchedFunction([variable], rngs, others)(*[stream] * len(rngs))
        except NotImplementedError as error:
            raise unseen.refusal(f"{error}. Give the groups' effects a proper prior.") from error
        independent = (
            set(trace.leaves) <= sources
            and not trace.mixes(group_predictors)
            and all(
                "RandomVariable" in class_names(v.owner.op)
                and axis < v.ndim - v.owner.op.ndim_supp
                and not trace.mixes([v])
                for v, axis in variables.items()
            )
        )
        return _Prior(variables, count, independent)

    def _only_picks(self, index: Variable) -> bool:
        """Return whether the model does nothing with an index but pick with it."""
        holders = {index}
        for node in toposort(self.graph.parameters):
            if holders.isdisjoint(node.inputs) or class_names(node.op) & {"Shape", "Shape_i"}:
                continue
            picks = "AdvancedSubtensor" in class_names(node.op)
            if (
                scalar_kind(node.outputs[0]) == "Cast"
                or "ViewOp" in class_names(node.op)
                or (picks and node.inputs[0] in holders)
            ):
                holders.update(node.outputs)
            elif not picks:
                return False
        return holders.isdisjoint(self.graph.parameters)

    def _constrained(self, variables: Mapping[Variable, int]) -> list[Variable]:
        model = self.graph.model
        in_potentials = set(ancestors(model.potentials, blockers=model.free_RVs))
        return [v for v in variables if v in in_potentials or narrows_support(model, v)]


def _is_sequence(variable: Variable, axis: int) -> bool:
    """Return whether a variable's elements along an axis are not exchangeable."""
    op = variable.owner and variable.owner.op
    if is_random(variable):
        joint = axis >= variable.ndim - op.ndim_supp
        return joint and not class_names(op) & {"ZeroSumNormalRV", "DirichletRV"}
    return "CumOp" in class_names(op) and op.axis == axis


def by_case(values: Array) -> Array:
    """Turn the rows of an input into a batch of tables that have one row each."""
    return np.moveaxis(values, 0, -1)[None, ..., None]
