"""Coins: a Beta prior on each chance of heads, and Binomial counts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ...core.errors import listing
from ...core.labels import label_array, locate, match, require_distinct
from ...core.tables import require_columns
from ...fit.columns import Column, factorize, read_labels
from ...fit.family import Family, Scorer, Scores
from ...fit.training import Training

if TYPE_CHECKING:
    import pymc as pm

STATES = ["heads", "tails"]
_IS_HEADS = {
    1: True,
    "1": True,
    "h": True,
    "heads": True,
    0: False,
    "0": False,
    "t": False,
    "tails": False,
}


@dataclass(frozen=True)
class Coin(Family):
    """The prior, and the dim of the coins if there are several. A training row is one coin."""

    prior: list[float]
    dim: str | None
    name = "coin"

    @classmethod
    def learn(cls, training: Training, *, prior: Any, dim: str | None) -> tuple[Self, Training]:  # type: ignore[override]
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
            tosses = pm.Data("tosses", counts["tosses"].values, dims=self.dim)
            pm.Binomial("heads", tosses, chance, observed=counts["heads"].values, dims=self.dim)
        return model

    def scorer(self, posterior: xr.Dataset, seed: int) -> Scorer:
        draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        heads = posterior["p"].transpose(..., "chain", "draw").values.reshape(-1, draws)
        chances = np.stack([heads, 1 - heads], axis=1)

        def score(table: xr.Dataset) -> Scores:
            coins = self._coins(table, posterior)
            return Scores.of(lambda rows: chances[coins[rows]], np.zeros(len(coins), dtype=bool))

        return score

    def _coins(self, table: xr.Dataset, posterior: xr.Dataset) -> NDArray[Any]:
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

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> Self:
        return cls(**settings)


def count_tosses(heads: Any, tosses: Any) -> tuple[Training, str | None]:
    """Return checked counts with a row for each coin, and the name of the coins' dim."""
    if tosses is None:
        heads, tosses = _count_sequences(heads)
    heads, tosses = _labelled(heads, "heads"), _labelled(tosses, "tosses")
    if heads.dims and tosses.dims:
        tosses = tosses.rename({tosses.dims[0]: heads.dims[0]})
    heads, tosses = xr.broadcast(heads, match(tosses, heads, names=("tosses", "heads")))
    whole = np.isfinite(tosses) & (heads == heads.round()) & (tosses == tosses.round())
    if (bad := ~(whole & (heads >= 0) & (heads <= tosses))).any():
        first = int(bad.values.argmax())
        raise ValueError(
            f"Got {heads.values.flat[first]:g} heads in {tosses.values.flat[first]:g} tosses"
            f"{f' for {locate(bad)}' if bad.dims else ''}. Counts are whole numbers, with heads "
            "from 0 up to tosses."
        )
    dim = str(heads.dims[0]) if heads.dims else None
    counts = {"heads": heads, "tosses": tosses}
    table = xr.Dataset(
        {name: ("obs", count.values.astype(np.int64).ravel()) for name, count in counts.items()},
        coords={"obs": heads[dim].values if dim else [0]},
    )
    return Training(table, None, STATES), dim


def _labelled(counts: Any, name: str) -> xr.DataArray:
    if isinstance(counts, Mapping):
        counts = pd.Series(counts)
    if isinstance(counts, pd.Series):
        dim = counts.index.name or "coin"
        counts = xr.DataArray(counts.to_numpy(), coords={dim: label_array(counts.index)})
    if np.ndim(counts) > 1 or np.asarray(counts).dtype.kind not in "iuf" or not np.size(counts):
        raise ValueError(
            f"{name} must be a count, or one for each coin: a dict, a Series or a 1-D array; got "
            f"{listing(np.ravel(counts), most=3)}. To count a sequence, leave tosses out."
        )
    if not isinstance(counts, xr.DataArray):
        counts = xr.DataArray(np.asarray(counts), dims=["coin"][: np.ndim(counts)])
    for index in counts.indexes.values():
        require_distinct(index, f"The coins of {name}")
    return counts


def _count_sequences(sequence: Any) -> tuple[Any, Any]:
    if isinstance(sequence, Mapping):
        pairs = {coin: _count_sequences(tosses) for coin, tosses in sequence.items()}
        return {c: pair[0] for c, pair in pairs.items()}, {c: pair[1] for c, pair in pairs.items()}
    if isinstance(sequence, str):
        sequence = [letter for letter in sequence if letter not in ", \n"]
    if np.ndim(sequence) != 1:
        raise ValueError(
            "Give heads and tosses as counts, or one sequence of tosses such as 'HTH'."
        )
    values = np.asarray(sequence, dtype=object if isinstance(sequence, list | tuple) else None)
    codes, sides = factorize(xr.DataArray(values, name="sequence"))
    keys = [side.strip().lower() if isinstance(side, str) else side for side in sides]
    others = [side for side, key in zip(sides, keys, strict=True) if key not in _IS_HEADS]
    if others := others + [None] * bool((codes < 0).any()):
        raise ValueError(
            f"The sequence holds {listing(others)}, but a toss is 1 or 0, True or False, 'H' or "
            "'T', 'heads' or 'tails'. Compare first, as in outcomes == 'yes'; or, if these are "
            "counts of heads, give tosses too."
        )
    return int(np.array([_IS_HEADS[key] for key in keys], dtype=bool)[codes].sum()), len(codes)
