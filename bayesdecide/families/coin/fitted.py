"""`fit_coin`, and the estimates that only a coin has."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import xarray as xr

from ...core.samples import Seed, resolve_seed
from ...fit.fitted import Fit
from ...fit.fitting import train
from ...inference.settings import CHAINS, DRAWS, Sampling
from ...information.rates import mark_rates
from ...predictive import Predictive
from .counts import Counts, count_tosses
from .family import Coin


class CoinFit(Fit):
    """A `Fit` of one or several coins.

    With no data, `predict` and `decide` concern the next toss of each coin. With a table they
    concern a toss for each row, of the coin that the column named after the coins' dim gives.
    """

    def __init__(self, *fields: Any, **named: Any) -> None:
        super().__init__(*fields, **named)
        mark_rates(self.idata["posterior"].data_vars["p"])

    @property
    def ml(self) -> xr.DataArray:
        """The maximum likelihood estimate, heads / tosses; NaN with no tosses."""
        counts = self._coin.counts(self.training)
        return (counts["heads"] / counts["tosses"].where(counts["tosses"] > 0)).rename("ml")

    @property
    def map(self) -> xr.DataArray:
        """The posterior's mode; NaN where it has no single one."""
        counts = self._coin.counts(self.training)
        # The density is p**a * (1 - p)**b. Unless both are positive, a mode is at 0 or at 1.
        a = counts["heads"] + self._coin.prior[0] - 1
        b = counts["tosses"] - counts["heads"] + self._coin.prior[1] - 1
        inside = a / (a + b).where((a > 0) & (b > 0))
        single = (a != b) & (np.maximum(a, b) >= 0)
        return inside.fillna(((a > b) * 1.0).where(single)).rename("map")

    def __repr__(self) -> str:
        counts = self._coin.counts(self.training)
        mean = self.idata["posterior"]["p"].mean(("chain", "draw"))
        table = counts.assign(ml=self.ml, map=self.map, mean=mean)
        frame = (table if table.dims else table.expand_dims("coin")).to_dataframe()
        alpha, beta = self._coin.prior
        text = frame.to_string(max_rows=12, index=bool(table.dims), float_format="{:.4f}".format)
        return f"Fit: coin model, prior Beta({alpha:g}, {beta:g}), exact draws\n{text}"

    @property
    def _coin(self) -> Coin:
        return cast(Coin, self.family)

    def _predictive(self, table: xr.Dataset | None, prior: Any) -> Predictive:
        if table is not None:
            return super()._predictive(table, prior)
        dim = self._coin.dim
        each = self.data if dim in (None, "obs") else self.data.assign({dim: self.data["obs"]})
        predictive = super()._predictive(each, prior)
        layout = predictive.layout
        layout = layout.rename(obs=dim) if dim else layout.isel(obs=0, drop=True)
        return replace(predictive, layout=layout)


def fit_coin(
    heads: Counts,
    tosses: Counts | None = None,
    *,
    prior: tuple[float, float] = (1, 1),
    draws: int = DRAWS,
    chains: int = CHAINS,
    seed: Seed = None,
) -> CoinFit:
    """Fit a coin's chance of heads: Beta(a, b) becomes Beta(a + heads, b + tails), drawn exactly.

    Parameters
    ----------
    heads, tosses : int, dict, Series or DataArray
        The counts, matched by label if there are several coins. Their dim keeps its name, and is
        ``coin`` if it has none. Without `tosses`, `heads` is the sequence of tosses itself (1 and
        0, True and False, "H" and "T"), or ``{coin: sequence}``.
    prior : pair of float
        The Beta prior's a and b, for every coin.
    draws, chains, seed : optional
        As in `fit`.

    Returns
    -------
    CoinFit
        The posterior variable is ``p`` and the states are ``"heads"`` and ``"tails"``. ``.ml`` and
        ``.map`` are the maximum likelihood and maximum a posteriori estimates.

    Examples
    --------
    >>> coin = fit_coin("HHTH", prior=(2, 2), seed=1)
    >>> coin.ml.item(), round(coin.map.item(), 3)
    (0.75, 0.667)
    """
    training, dim = count_tosses(heads, tosses)
    options = {"prior": np.asarray(prior).tolist(), "dim": dim}
    return cast(
        CoinFit, train("coin", training, options, Sampling(draws, chains, resolve_seed(seed)))
    )
