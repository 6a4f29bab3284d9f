"""Which observed variable holds the target, and in what codes or units."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from scipy.optimize import brentq

from ...core.aliases import Floats
from ...core.errors import listing
from ...fit.columns import factorize
from ...fit.training import Training, target_values
from ...predictive import Distribution
from .graph import CENSORING, UserGraph, column_name, has_states, observed_values
from .inputs import target_as_input
from .likelihood import is_discrete
from .operations import Array, class_names
from .program import BatchedFunction
from .transforms import coding_of, line_between

_FEW = 10  # fewer values may share a limit, or lie on a curve, by chance


@dataclass(frozen=True)
class Units:
    """The model observes ``slope * y + shift``. With an `offset`, y is ``log(y + offset)``."""

    slope: float = 1.0
    shift: float = 0.0
    offset: float | None = None

    def forward(self, y: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.slope * (y if self.offset is None else np.log(y + self.offset)) + self.shift

    def backward(self, observed: Floats | float) -> Floats:
        line = np.subtract(observed, self.shift) / self.slope
        with np.errstate(over="ignore"):
            return line if self.offset is None else np.exp(line) - self.offset

    def log_jacobian(self, y: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.log(abs(self.slope)) - (0 if self.offset is None else np.log(y + self.offset))


class Rescaled(Distribution):
    """A distribution of the observed values, in the units of the target."""

    def __init__(self, base: Distribution, units: Units) -> None:
        self.base, self.units, self.discrete = base, units, base.discrete
        self.atoms = base.atoms if units.slope > 0 else base.atoms[::-1]

    def log_density(self, y: Floats, *parameters: Floats) -> Floats:
        observed, jacobian = self.units.forward(y), self.units.log_jacobian(y)
        for atom, end in zip(self.base.atoms, self.base.support(*parameters), strict=True):
            if atom:  # a mass is the same in any units, and rounding must not miss it
                there = np.isclose(observed, end, rtol=1e-10, atol=1e-12)
                observed, jacobian = np.where(there, end, observed), np.where(there, 0, jacobian)
        with np.errstate(invalid="ignore"):
            logs = self.base.log_density(observed, *parameters) + jacobian
        if self.units.offset is None:
            return logs
        return np.where(y > -self.units.offset, logs, -np.inf)

    def draw(self, rng: np.random.Generator, size: int, *parameters: Floats) -> Floats:
        return self.units.backward(self.base.draw(rng, size, *parameters))

    def mean(self, *parameters: Floats) -> Floats | None:
        mean = self.base.mean(*parameters) if self.units.offset is None else None
        return None if mean is None else self.units.backward(mean)

    def centre(self, *parameters: Floats) -> Floats:
        return self.units.backward(self.base.centre(*parameters))

    def support(self, *parameters: Floats) -> tuple[Floats | float, Floats | float]:
        lower, upper = map(self.units.backward, self.base.support(*parameters))
        return (lower, upper) if self.units.slope > 0 else (upper, lower)


def find_outcome(model: pm.Model, target: Hashable | None, table: xr.Dataset | None) -> Variable:
    """Return the only observed variable, or the one that has the target's name or its values."""
    if not isinstance(model, pm.Model):
        raise ValueError(f"Expected a pymc.Model, but got a {type(model).__name__}.")
    if any("XTensorType" in class_names(variable.type) for variable in model.basic_RVs):
        raise ValueError(
            "A model written with pymc.dims cannot predict new rows. Write it with PyMC's "
            "ordinary distributions, or call sample(model) and pass each action's loss to choose."
        )
    if imputed := [
        v.name.removesuffix("_unobserved") for v in model.free_RVs if v.name.endswith("_unobserved")
    ]:
        every = [v for v in model.observed_RVs if v.name.removesuffix("_observed") not in imputed]
        if not every or target in imputed:
            raise ValueError(
                f"PyMC imputes the missing values of {listing(imputed)}, so rows cannot be "
                "predicted one at a time. Drop the rows with no outcome, and predict them later."
            )
    else:
        every = model.observed_RVs
    found = [v for v in every if column_name(v, [target]) == target] or every
    if len(found) > 1 and table is not None and target in table:
        found = [v for v in every if _holds(model, v, table[[target]], target)]
    elif len(found) > 1 and target is None:
        found = [v for v in every if has_states(model, v)]
    if len(found) != 1:
        raise ValueError(
            "The model needs one observed variable, or one of several named after the target; its "
            f"observed variables are {listing(v.name for v in every)} and the target is {target!r}."
        )
    return found[0]


def _holds(model: pm.Model, variable: Variable, table: xr.Dataset, target: Hashable) -> bool:
    """Return whether an observed variable holds the target, in any codes or units."""
    with suppress(ValueError):
        observed = observed_values(model, variable)
        if observed.shape != table[target].shape:
            return False
        if has_states(model, variable):
            labels, codes = coding_of(table[target], observed)
            return len(set(codes)) == len(labels)
        return find_units(variable, observed, Training(table, target)) is not None
    return False


def find_states(graph: UserGraph, training: Training) -> list[Hashable]:
    """Return the target's labels in the order of the codes that the model gave them."""
    training.with_states().outcome()
    labels, codes = coding_of(training.table[training.target], graph.observed)
    coding = dict(zip(labels, codes.astype(int).tolist(), strict=True))
    if training.states is not None and all(
        training.states[code : code + 1] == [label] for label, code in coding.items()
    ):
        return training.states
    own_codes = training.states is None and all(label == code for label, code in coding.items())
    if own_codes and len(labels) < graph.state_count:  # the model names those that no row shows
        return list(range(graph.state_count))
    if sorted(coding.values()) != list(range(len(labels))) or training.states is not None:
        expected = "as 0, 1, 2, ..." if training.states is None else f"as in {training.states}"
        raise ValueError(
            f"The model codes the target {training.target!r} as {coding}, but each state needs a "
            f"code of its own, counted from 0 {expected}. Recode the column or the model."
        )
    return sorted(labels, key=coding.__getitem__)


def find_units(outcome: Variable, observed: Array, training: Training) -> Units:
    """Verify that the model observes the target, as it is or in other units."""
    y = target_values(training.table, training.target)
    if np.allclose(y, observed, rtol=0 if is_discrete(outcome) else 1e-7, atol=0):
        return Units()
    if len(np.unique(y)) > 2:  # any change of two values is a line through them
        if (line := line_between(y, observed)) is not None and line[0]:
            if not is_discrete(outcome) or abs(line[0]) == 1:
                return Units(*line)
        elif not is_discrete(outcome):
            for offset in (x for x in (0.0, 1.0, *_log_offset(y, observed)) if y.min() > -x):
                if (line := line_between(np.log(y + offset), observed)) is not None and line[0]:
                    return Units(*line, offset)
    raise ValueError(
        f"The values that {outcome.name!r} observes are not those of the target "
        f"{training.target!r}, nor a rescaling or a logarithm of them that a distribution can "
        "follow, so its predictions would not be of the target. Observe the column as it is, with "
        "the rows in the table's order, or add the changed values as a column and make that the "
        "target."
    )


def _log_offset(y: Floats, observed: Array) -> list[float]:
    """Return any c for which three of the rows lie on a line in log(y + c), as a candidate."""
    distinct, first = np.unique(y, return_index=True)
    rows = first[[0, len(first) // 2, -1]]
    (low, middle, high), (start, between, end) = y[rows], observed[rows]

    def miss(log_distance: float) -> float:
        near, far = np.log1p(np.array([middle - low, high - low]) / np.exp(log_distance))
        return near * (end - start) - far * (between - start)

    bracket = np.log(high - low) + np.array([-30, 5])
    if len(distinct) < _FEW or not miss(bracket[0]) * miss(bracket[1]) < 0:
        return []
    return [float(np.exp(brentq(miss, *bracket)) - low)]


def require_labelled(training: Training) -> None:
    """Raise if the target has missing values, before PyMC takes them for parameters."""
    column = training.table[training.target]
    if column.dtype.kind == "f":
        target_values(training.table, training.target)
    elif (factorize(column)[0] < 0).any():
        training.with_states().outcome()


def require_no_leak(graph: UserGraph) -> None:
    """Raise if an input is the outcome itself, or if a censoring limit gives the outcome away."""
    observed_from = set(ancestors([graph.model.rvs_to_values[graph.outcome]]))
    for data in graph.rows:
        if data in observed_from and np.array_equal(graph.value(data), graph.observed):
            raise target_as_input(data)
    if "CensoredRV" not in class_names(graph.outcome.owner.op):
        return
    for limit in filter(graph.is_data, graph.outcome.owner.inputs[1:]):
        values = np.broadcast_to(
            BatchedFunction([limit], [], batch=1)()[0][..., 0], graph.observed.shape
        )
        censored = values == graph.observed
        others = np.unique(values[~censored])
        line = len(others) >= _FEW and line_between(graph.observed[~censored], values[~censored])
        if line:
            raise ValueError(
                f"The censoring limit of {graph.outcome.name!r} follows the outcome itself, so it "
                f"would give the outcome away. {CENSORING}"
            )
        if not censored.any() or len(others) != 1 or others[0] in values[censored]:
            continue
        if np.isinf(others[0]) or min(censored.sum(), (~censored).sum()) >= _FEW:
            raise ValueError(
                f"The censoring limit of {graph.outcome.name!r} is {others[0]} except where it is "
                f"the outcome itself, so it would give the outcome away. {CENSORING}"
            )
