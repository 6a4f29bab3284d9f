"""The parameters as the PyMC model and the posterior name them."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from ...core.aliases import Floats
from ...core.labels import label_array
from .conjugate import ConjugateParameters, MixtureParameters
from .encoding import Encoding


def level_variables(encoding: Encoding) -> dict[str, slice]:
    """Name each category's variable, and give its place among all levels."""
    edges = enumerate(pairwise(encoding.edges))
    return {f"category_{at}": slice(start, stop) for at, (start, stop) in edges}


def coordinates(encoding: Encoding, states: list[Hashable]) -> dict[str, Sequence[Hashable]]:
    """Return the labels of the model's dims."""
    features = [str(encoding.columns[at].name) for at in encoding.gaussians]
    labels = encoding.level_labels()
    levels = {f"{name}_level": labels[at] for name, at in level_variables(encoding).items()}
    return {"state": states, "feature": features, "other_feature": features, **levels}


def as_datatree(
    draws: MixtureParameters,
    encoding: Encoding,
    states: list[Hashable],
    scales: Floats | None = None,
) -> xr.DataTree:
    """Label draws over (chain, draw, ...) as the model's free variables."""
    coords = {dim: label_array(labels) for dim, labels in coordinates(encoding, states).items()}
    coords |= {"chain": np.arange(draws.share.shape[0]), "draw": np.arange(draws.share.shape[1])}

    def over(values: Floats, *dims: str) -> tuple[tuple[str, ...], Floats]:
        dims = ("chain", "draw", *dims)
        return dims, values.reshape([len(coords[dim]) for dim in dims])

    variables = {"share": over(draws.share, "state")} if len(states) > 1 else {}
    if scales is not None and scales.size:
        variables["scatter"] = over(scales, "feature")
    if encoding.gaussians:
        own = ["state"] if draws.precision.shape[2] > 1 else []
        matrix = ["feature"] if encoding.independent else ["feature", "other_feature"]
        variables["precision"] = over(draws.precision, *own, *matrix)
        variables["mean"] = over(draws.mean, "state", "feature")
    for name, at in level_variables(encoding).items():
        variables[name] = over(draws.levels[..., at], "state", f"{name}_level")
    used = {dim: coords[dim] for dims, _ in variables.values() for dim in dims}
    posterior = xr.Dataset(variables, used, {"sample_dims": ["chain", "draw"]})
    return xr.DataTree(children={"posterior": xr.DataTree(posterior)})


def from_posterior(
    posterior: xr.Dataset, encoding: Encoding, prior: ConjugateParameters
) -> MixtureParameters:
    """Undo `as_datatree`, with chains and draws on one axis."""
    count = posterior.sizes["chain"] * posterior.sizes["draw"]

    def read(name: str, like: Floats) -> Floats:
        if name not in posterior:
            return np.ones((count, *like.shape))
        return posterior[name].transpose("chain", "draw", ...).values.reshape(count, *like.shape)

    levels = np.empty((count, *prior.levels.shape))
    for name, at in level_variables(encoding).items():
        levels[..., at] = read(name, prior.levels[:, at])
    share, mean = read("share", prior.shares), read("mean", prior.centre)
    return MixtureParameters(share, mean, read("precision", prior.scatter), levels)
