"""Coins: a Beta prior on each chance of heads, and Binomial counts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...core.diagnostics import Diagnostics
from ...core.errors import listing
from ...core.tables import require_columns
from ...fit.columns import Column, read_labels
from ...fit.family import Family, Predictor
from ...fit.training import Training
from ...inference.settings import Sampling, exact
from ...predictive import StatePredictive, Unfamiliar

if TYPE_CHECKING:
    import pymc as pm

    from ...fit.fitted import Fit
    from .fitted import CoinFit

_MOST_SCORED = 10**12  # tosses; past it, the Binomial log density is lost in rounding


@dataclass(frozen=True)
class Coin(Family):
    """The prior, and the dim of the coins if there are several. A training row is one coin."""

    prior: list[float]
    dim: str | None
    name = "coin"
    rows_are_cases = False

    @classmethod
    def learn(  # type: ignore[override]
        cls, training: Training, *, prior: Sequence[float], dim: str | None
    ) -> tuple[Self, Training]:
        valid = np.shape(prior) == (2,) and all(
            isinstance(x, Real) and 0 < float(x) < np.inf for x in prior
        )
        if not valid:
            raise ValueError(f"prior is {prior!r}; give the two positive parameters of a Beta.")
        return cls([float(x) for x in prior], dim), training

    def counts(self, training: Training) -> xr.Dataset:
        """Return ``heads`` and ``tosses`` on the user's own dim, or on none for one coin."""
        if self.dim is None:
            return training.table.isel(obs=0, drop=True)
        return training.table.rename({} if self.dim == "obs" else {"obs": self.dim})

    def build(self, training: Training) -> "pm.Model":
        import pymc as pm

        counts = self.counts(training)
        with pm.Model(coords={dim: counts[dim].values for dim in counts.dims}) as model:
            chance = pm.Beta("p", *self.prior, dims=self.dim)
            # PyMC may narrow whole numbers to 32 bits, but it leaves floats whole.
            heads, tosses = (counts[name].values.astype(float) for name in ("heads", "tosses"))
            trials = pm.Data("tosses", tosses, dims=self.dim).astype("int64")
            pm.Binomial("heads", trials, chance, observed=heads, dims=self.dim)
        return model

    def fit(
        self, training: Training, sampling: Sampling
    ) -> tuple["pm.Model", xr.DataTree, Diagnostics]:
        """Draw from the counts directly: at huge ones, the model's density is lost in rounding."""
        from ...inference.trace import to_datatree

        model, counts = self.build(training), self.counts(training)
        heads, tails = counts["heads"].values, (counts["tosses"] - counts["heads"]).values
        size = (sampling.chains, sampling.draws, *heads.shape)
        rng = np.random.default_rng(sampling.seed)
        chances = rng.beta(self.prior[0] + heads, self.prior[1] + tails, size)
        return model, *exact(to_datatree(model, {"p": chances}), sampling)

    def predictor(self, posterior: xr.Dataset, seed: int) -> Predictor:
        draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        heads = posterior["p"].transpose(..., "chain", "draw").values.reshape(-1, draws)
        chances = np.stack([heads, 1 - heads], axis=1)

        def predict(table: xr.Dataset, layout: xr.DataArray) -> StatePredictive:
            coins = self._coins(table, posterior)
            return StatePredictive(
                layout=layout,
                probabilities=lambda rows: chances[coins[rows]],
                unfamiliar=Unfamiliar(np.zeros(len(coins), dtype=bool)),
            )

        return predict

    def groups(self, fit: "Fit") -> list[str]:
        rough = fit.data["tosses"].max() > _MOST_SCORED
        return [name for name in super().groups(fit) if not (rough and name == "log_likelihood")]

    @classmethod
    def fit_class(cls) -> "type[CoinFit]":
        from .fitted import CoinFit

        return CoinFit

    @property
    def plots(self) -> tuple[str, ...]:
        return ("coin",)

    def _coins(self, table: xr.Dataset, posterior: xr.Dataset) -> NDArray[np.integer]:
        if self.dim is None:
            return np.zeros(table.sizes["obs"], dtype=int)
        if self.dim != "obs":
            require_columns(table, [self.dim], "to say which coin each case tosses")
        known = posterior[self.dim].values.tolist()
        values = read_labels(table[self.dim], known)
        if values.unseen:
            raise ValueError(
                f"The column {self.dim!r} holds {listing(values.unseen)}, but the coins are "
                f"{listing(known)}. Fit a new coin with 0 tosses to decide from its prior."
            )
        return values.data

    def inputs(self) -> list[Column]:
        return [] if self.dim is None else [Column(self.dim, "label", [], False)]

    def saved_rows(self, fit: "Fit") -> xr.Dataset:
        return fit.data

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        return cls(**settings)
