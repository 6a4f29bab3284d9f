"""The groups that ArviZ's checks need. A fit leaves them out, since they hold draws times cases."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.blocks import row_blocks
from ..core.errors import LimitError, listing
from ..core.labels import label_array
from ..core.samples import keyed_rng
from ..predictive import MAX_EAGER_VALUES
from .family import GROUPS
from .training import target_values

if TYPE_CHECKING:
    from .fitted import Fit

_BY_CASE = ("log_likelihood", "posterior_predictive")
USUAL = ("log_likelihood", "log_prior", "posterior_predictive")

_PRIOR_DRAWS = 1000
_SAMPLE_ATTRS = {"sample_dims": ["chain", "draw"]}


def with_groups(fit: "Fit", *names: str) -> xr.DataTree:
    """Return a copy of ``fit.idata`` with more groups. The same fit always gives the same draws.

    Examples
    --------
    >>> from bayesdecide import fit_coin
    >>> with_groups(fit_coin(7, 10, seed=1), "prior")["prior"]["p"].shape
    (1, 1000)
    """
    if unknown := [name for name in names if name not in GROUPS]:
        raise ValueError(f"There is no group {listing(unknown)}; choose from {listing(GROUPS)}.")
    fit.training.require_rows()
    idata, family = fit.checked().idata.copy(), fit.family
    offered = family.groups(fit)
    if refused := [name for name in names if name not in offered]:
        raise ValueError(
            f"This {family.name} model has no {listing(refused)} to draw; it offers "
            f"{listing(offered)}."
        )
    if "observed_data" not in idata.children and fit.target is not None:
        outcome, known = _outcome(fit)
        observed = _labelled(fit.data["obs"].copy(data=family.as_observed(outcome)), known)
        idata["observed_data"] = xr.Dataset({family.observed_name: observed})
    wanted = [name for name in offered if name in (names or USUAL) and name not in idata.children]
    _require_room(fit, wanted)
    for name in wanted:
        if name == "log_prior":
            idata[name] = _log_prior(fit)
        elif name in _BY_CASE and family.rows_are_cases:
            idata[name] = _from_predictive(fit, name, idata)
        else:
            idata[name] = _from_model(fit, name)
    return idata


def _require_room(fit: "Fit", names: list[str]) -> None:
    per_case = dict.fromkeys(_BY_CASE, fit.draws) | {"prior_predictive": _PRIOR_DRAWS}
    values = fit.data.sizes["obs"] * sum(per_case.get(name, 0) for name in names)
    if values > MAX_EAGER_VALUES:
        raise LimitError(
            f"The groups {listing(names)} would take {8 * values / 1e9:,.0f} GB; the limit is "
            f"{8 * MAX_EAGER_VALUES / 1e9:.0f} GB. loo_risk(fit) and compare work in blocks and "
            "need none of them. Or ask for fewer groups."
        )


def _outcome(fit: "Fit") -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return each training case's outcome, and whether it has one."""
    if fit.kind == "states":
        codes = fit.training.outcome(allow_unlabelled=True)
        return codes, codes >= 0
    numeric = fit.kind == "quantity"
    y = target_values(fit.data, fit.target) if numeric else np.zeros(len(fit.data.obs))
    return y, np.ones(len(y), dtype=bool)


def _labelled(values: xr.DataArray, known: NDArray[np.bool_]) -> xr.DataArray:
    """Keep the cases that have an outcome, on a dim of their own if some have none."""
    return values if known.all() else values.isel(obs=known).rename(obs="labelled")


def _from_predictive(fit: "Fit", name: str, idata: xr.DataTree) -> xr.Dataset:
    """Make a group from what the model predicts: p(y|x), or with no target p(x)."""
    predictive, (outcome, known) = fit.as_sampled.scores(), _outcome(fit)
    if name == "log_likelihood":
        values = predictive.each(lambda rows: predictive.log_density(rows, outcome[rows])).load()
        if (weights := fit.training.likelihood_weights()) is not None:
            values *= xr.Variable("obs", weights)
    else:
        values = predictive.each(lambda rows: predictive.draw(rows, fit.seed)).load()
    if fit.target is None:
        return xr.Dataset({"features": values}, attrs=_SAMPLE_ATTRS)
    observed = idata["observed_data"][fit.family.observed_name]
    draws = {dim: values[dim] for dim in predictive.sample_dims}
    made = xr.DataArray(
        _labelled(values, known).values, {**draws, **observed.coords}, [*draws, *observed.dims]
    )
    if name == "posterior_predictive":
        made = made.copy(data=fit.family.as_observed(made.values))
        if fit.kind == "states":
            made = made.astype(observed.dtype)
    return xr.Dataset({observed.name: made}, attrs=_SAMPLE_ATTRS)


def _from_model(fit: "Fit", name: str) -> xr.Dataset:
    import pymc as pm

    from ..inference.graphs import NUMPY_MODE

    model, seed = fit.model, keyed_rng(fit.seed, name)
    common = {"model": model, "compile_kwargs": {"mode": NUMPY_MODE}}
    with _quiet_pymc(fit):
        if name == "log_likelihood":
            made = pm.stats.compute_log_likelihood(
                fit.idata, extend_inferencedata=False, progressbar=False, **common
            )
        elif name == "posterior_predictive":
            made = pm.sample_posterior_predictive(
                fit.idata, random_seed=seed, progressbar=False, **common
            )[name].to_dataset()
        else:
            like = fit.idata["posterior" if name == "prior" else "observed_data"]
            chosen = [variable for variable in like.data_vars if variable in model.named_vars]
            made = pm.sample_prior_predictive(
                _PRIOR_DRAWS, var_names=chosen, random_seed=seed, **common
            )[name].to_dataset()
    made.attrs.pop("created_at", None)
    return made


def _log_prior(fit: "Fit") -> xr.Dataset:
    """Evaluate the model's prior for many draws at once; PyMC's own goes one draw at a time."""
    import pymc as pm

    from ..inference.graphs import OverDraws, flat_draws

    model, posterior = fit.model, fit.family.model_draws(fit.posterior)
    potentials = fit.family.prior_potentials(model)
    terms = [*model.free_RVs, *potentials]
    densities = [pm.logp(variable, variable, warn_rvs=False) for variable in model.free_RVs]
    function = OverDraws(densities + potentials, model.free_RVs)
    draws = flat_draws(model, posterior, model.free_RVs)
    parts = [
        function(rows.stop - rows.start, *(values[rows] for values in draws))
        for rows in row_blocks(len(draws[0]), 250)
    ]
    made = xr.Dataset(coords=posterior[["chain", "draw"]].coords, attrs=_SAMPLE_ATTRS)
    for term, *blocks in zip(terms, *parts, strict=True):
        values = np.concatenate(blocks).reshape(made.sizes["chain"], -1, *blocks[0].shape[1:])
        named = model.named_vars_to_dims.get(term.name, ())
        padded = [*named, *[None] * term.ndim]
        own = [dim or f"{term.name}_dim_{at}" for at, dim in enumerate(padded)]
        dims = ["chain", "draw", *own][: values.ndim]  # a joint density has lost the last ones
        labels = {dim: label_array(model.coords[dim]) for dim in dims if model.coords.get(dim)}
        made[term.name] = xr.DataArray(values, labels, dims)
    return made


@contextmanager
def _quiet_pymc(fit: "Fit") -> Iterator[None]:
    """Hold back the list of variables that PyMC logs for each forward sample."""
    log = logging.getLogger("pymc")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            # A model that offers its prior but no data from it holds its likelihood in Potentials.
            if "prior_predictive" not in fit.family.groups(fit):
                warnings.filterwarnings("ignore", "The effect of Potentials")
            yield
    finally:
        log.setLevel(level)
