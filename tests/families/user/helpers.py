"""Fits whose draws come from the prior, so that no sampler runs, and PyMC's own values for them."""

from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import graph_replace

import bayesdecide as bd
from bayesdecide.core.diagnostics import Diagnostics
from bayesdecide.families.user.family import UserModel
from bayesdecide.fit.training import Training
from bayesdecide.inference.graphs import NUMPY_MODE

CONVERGED = Diagnostics("exact", 1.0, 1000.0, 1000.0, 0)


def prior_draws(model, draws):
    dims_of = model.named_vars_to_dims
    effects = [v for v in model.deterministics if "__obs__" not in dims_of.get(v.name, ())]
    variables = model.free_RVs + effects
    values = pm.draw(variables, draws, random_seed=0, mode=NUMPY_MODE)
    posterior = xr.Dataset(coords={"chain": [0], "draw": range(draws)})
    for variable, x in zip(variables, values, strict=True):
        unnamed = [f"{variable.name}_{axis}" for axis in range(variable.ndim)]
        dims = dims_of.get(variable.name, unnamed)
        labels = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim)}
        posterior[variable.name] = xr.DataArray(x[None], labels, ["chain", "draw", *dims])
    return xr.DataTree.from_dict({"posterior": posterior})


def wrapped(model, draws=20, states=None, data=None, target=None):
    fit = UserModel.from_pymc(model, prior_draws(model, draws), states, data, target)
    return replace(fit, diagnostics=CONVERGED)


def fitted(table, target, build, draws=20):
    family, training = UserModel.learn(Training.select(table, target, None), build=build)
    idata = prior_draws(family.build(training), draws)
    return bd.Fit(family, training, idata, CONVERGED, 0, {"build": build})


def evaluated(model, fit, variable, points=None):
    """Return a variable of another model in each of the fit's draws, or its density at points."""
    free = {v: v.type() for v in model.free_RVs}
    output, value = graph_replace(variable, free, strict=False), variable.type()
    function = pm.compile(
        [*free.values(), value],
        output if points is None else pm.logp(output, value),
        mode=NUMPY_MODE,
        on_unused_input="ignore",
        allow_input_downcast=True,
    )
    draws = list(zip(*(fit.posterior[v.name].values[0] for v in free), strict=True))
    unused = np.zeros([n or 1 for n in variable.type.shape])
    with np.errstate(all="ignore"):
        if points is None:
            return np.array([function(*draw, unused) for draw in draws])
        return np.array([[function(*draw, point) for draw in draws] for point in points])
