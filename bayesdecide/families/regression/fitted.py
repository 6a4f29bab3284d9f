"""The `Fit` of a regression, which predicts draws of a quantity."""

from functools import cached_property
from typing import Any, cast

import pandas as pd
import xarray as xr

from ...core.aliases import Floats
from ...core.layouts import empty_layout
from ...core.samples import keyed_rng
from ...core.tables import Table
from ...fit.fitted import Fit
from ...fit.record import SAMPLE_DIMS
from ...predictive import Cases
from .family import MeanScorer, Regression


class RegressionFit(Fit):
    """A `Fit` of ``model="regression"``.

    Its posterior holds ``intercept``, ``coefficient`` (feature) and ``sigma``, in the target's
    units. A quantity's first coefficient is the slope for each of its standard deviations.
    """

    def predict(self, data: Table = None, *, prior: Any = None, noise: bool = True) -> xr.DataArray:
        """Return posterior predictive draws of the target, over (chain, draw, obs).

        Parameters
        ----------
        data : table, optional
            The cases, by default the training ones.
        prior : None
            Only classifiers have base rates.
        noise : bool
            If False, return draws of the mean: the curve without the scatter around it.

        Examples
        --------
        >>> import bayesdecide as bd
        >>> past = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [0.1, 0.9, 4.1, 8.9, 16.1]})
        >>> fit = bd.fit(past, "y", model="regression", degree=2, seed=1)
        >>> bd.estimate(fit.predict(pd.DataFrame({"x": [5]})), "squared").values.round()
        array([25.])
        """
        if prior is not None:
            raise ValueError("prior= swaps the base rate of a classifier; a regression has none.")
        table = self._table(data)
        means, _ = self.mean_scorer.means(table)
        # The noise follows a case's label, so that it does not depend on the cases beside it.
        labels = pd.Series(table["obs"].values)
        repeats = labels.groupby(labels, sort=False, dropna=False).cumcount()
        keys = list(zip(labels.tolist(), repeats.tolist(), strict=True))

        def read(rows: slice) -> Floats:
            block, sigma = means(rows), self.mean_scorer.sigma
            for draws, key in zip(block, keys[rows] if noise else [], strict=False):
                draws += sigma * keyed_rng(self.record.seed, key).standard_normal(len(sigma))
            return block[:, None]

        stateless = self.record.layout(table)
        coords = {dim: stateless[dim].variable for dim in ("obs", *SAMPLE_DIMS)}
        layout = empty_layout({**stateless.sizes, "state": 1}, coords)
        draws = Cases(layout, SAMPLE_DIMS, read).load()
        return draws.squeeze("state").rename(self.target)

    @cached_property
    def mean_scorer(self) -> MeanScorer:
        """The posterior laid out for reading the mean of any cases in blocks."""
        family = cast(Regression, self.record.family)
        return MeanScorer(family, self.record.posterior, self.record.seed)
