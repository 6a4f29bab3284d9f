"""Checking our predictions against PyMC's own, and a user's draws against the model."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import ancestors

from ...core.errors import listing
from ...inference.graphs import NUMPY_MODE, flat_draws
from .axes import is_random
from .graph import ROWS_APART, UserGraph, observed_values
from .likelihood import OutcomeDistribution
from .operations import Array
from .predictor import OutcomeParameters

_DRAWS = 3
_MOST_ROWS = 20_000  # of those that are compared
_REMEDY = "Wrap the model as it was when it was sampled: undo any pm.set_data, or sample it again."


def some_draws(draws: xr.Dataset) -> xr.Dataset:
    """Return a few draws from along the first chain."""
    spread = np.linspace(0, draws.sizes["draw"] - 1, _DRAWS).astype(int)
    return draws.isel(chain=[0], draw=np.unique(spread))


def require_reproduced(
    parameters: OutcomeParameters, likelihood: OutcomeDistribution | None, posterior: xr.Dataset
) -> None:
    """Raise unless rows taken alone get what PyMC gives them in the whole table.

    That is checked on the training rows. If the graph has an operation that `AxisTrace` cannot
    follow, it is checked on changed inputs too.
    """
    graph = parameters.graph
    rows = np.arange(0, len(graph.observed), len(graph.observed) // _MOST_ROWS + 1)
    outputs = list(graph.parameters)
    if likelihood is not None:
        value = graph.observed.astype(graph.outcome.dtype)
        outputs.append(_log_density(graph.model, graph.outcome, value))
    shared = [data for data in graph.rows if data in graph.values]
    reference = _reference(graph.model, outputs, posterior, shared, graph.values)
    ours, theirs = parameters.in_training(rows), reference(*map(graph.value, shared))
    _require_same_parameters(graph, ours, theirs, rows, "the training rows")
    if likelihood is not None:
        logs = likelihood.log_density(graph.observed[rows, None] * 1.0, *likelihood.scalars(ours))
        if theirs[-1].shape[:-1] != graph.observed.shape or not _close(logs, theirs[-1][rows]):
            raise ValueError(
                f"The density of {graph.outcome.name!r} for one row alone is not what it has in "
                "the model. Its logp must give a value for each row, from that row's parameters."
            )
    if graph.trace.unknown and shared:
        changed = {data: _changed(graph, data) for data in shared}
        reference = _reference(graph.model, graph.parameters, posterior, shared, graph.values)
        try:
            theirs = reference(*changed.values())
        except (ValueError, IndexError, AssertionError):
            changed = {data: graph.value(data)[::-1] for data in shared}
            theirs = reference(*changed.values())
        ours = parameters.in_training(rows, changed)
        _require_same_parameters(graph, ours, theirs, rows, "changed rows")


def _changed(graph: UserGraph, data: Variable) -> Array:
    """Shuffle an input, and stretch its numbers far past both ends."""
    values = np.random.default_rng(0).permutation(graph.value(data))
    if data in graph.indexes or values.dtype == bool:
        return values
    return (values + 3 * (values - values[::-1])).astype(values.dtype)


def _require_same_parameters(
    graph: UserGraph, ours: list[Array], theirs: list[Array], rows: Array, where: str
) -> None:
    over_rows = {variable for variable, _ in graph.trace.roots}
    for parameter, own, other in zip(graph.parameters, ours, theirs, strict=False):
        if parameter in over_rows:
            own, other = np.moveaxis(own[0], -2, 0), other[rows] if len(other) > 1 else other
        elif own.shape[-2] == 1:
            own = own[..., 0, :]
        if own.ndim != other.ndim or not _close(own, other):
            raise ValueError(ROWS_APART.format(f"{where} get other results one at a time"))


def _close(ours: Array, theirs: Array) -> bool:
    """PyTensor rounds some constants to single precision."""
    try:
        return np.allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
    except ValueError:  # their shapes differ
        return False


def _log_density(model: pm.Model, variable: Variable, value: Array) -> Variable:
    """Return PyMC's density in terms of the free variables themselves."""
    free = {v: v.type() for v in model.free_RVs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        density = pm.logp(graph_replace(variable, free, strict=False), value)
    return graph_replace(density, {new: old for old, new in free.items()}, strict=False)


def _reference(
    model: pm.Model,
    outputs: Sequence[Variable],
    posterior: xr.Dataset,
    inputs: Sequence[Variable] = (),
    held: dict[Variable, Array] | None = None,
) -> Callable[..., list[Array]]:
    """Compile variables as PyMC does. The function gives each with a last axis of draws."""
    rest = {v: x for v, x in (held or {}).items() if v not in inputs}
    new = {v: v.type() for v in (*model.free_RVs, *inputs, *rest)}
    function = pm.compile(
        list(new.values()),
        graph_replace(list(outputs), new, strict=False),
        mode=NUMPY_MODE,
        on_unused_input="ignore",
        allow_input_downcast=True,
    )
    draws = list(zip(*flat_draws(model, posterior, model.free_RVs), strict=True))

    def evaluate(*values: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            results = [function(*draw, *values, *rest.values()) for draw in draws]
        return [np.stack(parts, axis=-1) for parts in zip(*results, strict=True)]

    return evaluate


def require_posterior(idata: object) -> xr.Dataset:
    """Return the posterior of a user's draws."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError("idata must be a DataTree with a posterior, as pm.sample returns.")
    return idata["posterior"].to_dataset()


def require_own_draws(
    model: pm.Model, idata: xr.DataTree, posterior: xr.Dataset | None = None
) -> None:
    """Raise if anything that was stored with the draws shows another model, or other data."""
    few = some_draws(require_posterior(idata) if posterior is None else posterior)
    _require_same_data(model, idata)
    require_shapes(model, few)
    _require_deterministics(model, few)
    if "sample_stats" in idata.children:
        _require_density(model, few, idata["sample_stats"].to_dataset())


def _mismatch(reason: str) -> ValueError:
    return ValueError(f"These draws are not of this model and its data: {reason}. {_REMEDY}")


def _require_same_data(model: pm.Model, idata: xr.DataTree) -> None:
    held = {
        "constant_data": {data.name: data.get_value() for data in model.data_vars},
        "observed_data": {
            variable.name: observed_values(model, variable)
            for variable in model.observed_RVs
            if not any(map(is_random, ancestors([model.rvs_to_values[variable]])))
        },
    }
    for group in (group for group in held if group in idata.children):
        for name, values in held[group].items():
            if name in idata[group].data_vars:
                stored = np.asarray(idata[group][name])
                if stored.size != values.size or not np.allclose(
                    stored.ravel(), values.ravel(), rtol=1e-6, atol=0, equal_nan=True
                ):
                    raise _mismatch(f"{name!r} held other values in their {group}")


def require_shapes(model: pm.Model, posterior: xr.Dataset) -> None:
    """Raise unless the posterior has every free variable, in its shape."""
    draws = flat_draws(model, posterior, model.free_RVs)
    shapes = pm.compile([], [v.shape for v in model.free_RVs], mode=NUMPY_MODE)()
    for variable, values, shape in zip(model.free_RVs, draws, shapes, strict=True):
        if values.shape[1:] != tuple(shape):
            raise _mismatch(
                f"{variable.name!r} has the shape {values.shape[1:]} in them, and "
                f"{tuple(shape.tolist())} in the model"
            )


def _require_deterministics(model: pm.Model, posterior: xr.Dataset) -> None:
    stored = [
        variable
        for variable in model.deterministics
        if variable.name in posterior
        and not any(
            is_random(v) and v not in model.free_RVs
            for v in ancestors([variable], blockers=model.free_RVs)
        )
    ]
    if not stored:
        return
    computed = _reference(model, stored, posterior)()
    pairs = zip(stored, computed, flat_draws(model, posterior, stored), strict=True)
    if differ := [v.name for v, new, old in pairs if not _same(np.moveaxis(new, -1, 0), old)]:
        raise _mismatch(f"the model computes other values of {listing(differ)} from them")


def _same(new: Array, old: Array) -> bool:
    return new.shape == old.shape and _close(new, old)


def _require_density(model: pm.Model, posterior: xr.Dataset, stats: xr.Dataset) -> None:
    """Compare how the density changes between draws, as samplers differ in its sign and constant.

    A sampler that updates some variables at a time records it halfway, so that proves nothing.
    """
    name = next((name for name in ("lp", "logp") if name in stats), None)
    one_step = "diverging" in stats and not {"accepted", "nstep_in", "p_jump"} & set(stats)
    if name is None or not one_step or model.discrete_value_vars or stats[name].ndim != 2:
        return
    try:
        recorded = stats[name].sel(chain=posterior["chain"], draw=posterior["draw"]).values.ravel()
    except (KeyError, ValueError):
        return
    values = {}
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms[variable]
        forward = (
            variable if transform is None else transform.forward(variable, *variable.owner.inputs)
        )
        values[model.rvs_to_values[variable]] = forward
    densities = [model.logp(jacobian=True), model.logp(jacobian=False)]
    computed = _reference(model, graph_replace(densities, values, strict=False), posterior)()
    # Split HMC may sum the likelihood in single precision.
    tolerance = 0.1 if posterior.attrs.get("sampler") == "split_hmc" else 1e-3
    tolerance += 1e-6 * np.abs(recorded).max()
    discrepancies = [
        np.ptp(x + sign * recorded) for x in computed for sign in (-1, 1) if np.isfinite(x).all()
    ]
    if discrepancies and min(discrepancies) > tolerance:
        raise _mismatch(f"the model's log density at them is not their {name!r}")
