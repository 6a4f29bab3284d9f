"""All that a fit knows. It is what a saved file holds."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from ..core.diagnostics import BROUGHT, Diagnostics
from ..core.labels import label_array
from ..core.layouts import empty_layout
from ..core.partitions import no_rows
from ..core.tables import Table
from .family import Family
from .training import Training

if TYPE_CHECKING:
    import pymc as pm

SAMPLE_DIMS: list[Hashable] = ["chain", "draw"]


@dataclass(frozen=True)
class Record:
    """The fitted family, its training cases and its posterior.

    `options` are those of `Family.learn`, so that the model can be fitted to other rows. They
    are None for a model that came ready-built.
    """

    family: Family
    training: Training
    idata: xr.DataTree
    diagnostics: Diagnostics
    seed: int
    options: dict[str, Any] | None

    @classmethod
    def of_pymc(
        cls,
        model: "pm.Model",
        idata: xr.DataTree,
        states: Sequence[Any],
        data: Table,
        target: Hashable | None,
    ) -> Self:
        """Describe and diagnose a model that the user sampled."""
        from ..families.user.family import UserModel
        from ..inference.convergence import diagnose
        from ..inference.graphs import flat_draws

        family = UserModel.wrap(model, states, data, target)
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise ValueError("idata must be a DataTree with a posterior, as pm.sample returns.")
        flat_draws(model, idata["posterior"].to_dataset(), model.free_RVs)
        diagnostics = diagnose(idata, [v.name for v in model.free_RVs], "user", BROUGHT)
        return cls(family, family.training, idata.copy(), diagnostics, seed=0, options=None)

    @property
    def posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def draws(self) -> int:
        """The number of draws in all chains."""
        return math.prod(self.idata["posterior"].sizes[dim] for dim in SAMPLE_DIMS)

    def layout(self, table: xr.Dataset) -> xr.DataArray:
        """Return the dims and labels of the probabilities of a table's cases."""
        posterior, states = self.posterior, label_array(self.training.states or [])
        coords: dict[Hashable, Any] = {"obs": table["obs"].variable, "state": states}
        coords |= {dim: posterior[dim].variable for dim in SAMPLE_DIMS}
        return empty_layout({dim: len(labels) for dim, labels in coords.items()}, coords)

    def portable(self, with_target: bool) -> Self:
        """Keep the posterior, and of the training table at most the target."""
        training = self.training
        table = no_rows(training.table)
        if with_target and training.target is not None:
            table = training.table[[training.target]].compute()
        idata = xr.DataTree.from_dict({"posterior": self.posterior})
        return replace(self, training=replace(training, table=table), idata=idata, options=None)
