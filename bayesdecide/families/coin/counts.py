"""Heads and tosses, however they were given."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ...core.errors import LimitError, listing
from ...core.labels import label_array, locate, match, require_distinct
from ...fit.columns import factorize
from ...fit.training import Training

STATES = ["heads", "tails"]
MAX_TOSSES = 2**53  # up to which floats hold every whole number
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


type Counts = ArrayLike | Mapping[Hashable, ArrayLike] | pd.Series | xr.DataArray


def count_tosses(heads: Counts, tosses: Counts | None) -> tuple[Training, str | None]:
    """Return checked counts with a row for each coin, and the name of the coins' dim."""
    if tosses is None:
        heads, tosses = _count_sequences(heads)
    heads, tosses = _labelled(heads, "heads"), _labelled(tosses, "tosses")
    if heads.dims and tosses.dims:
        tosses = tosses.rename({tosses.dims[0]: heads.dims[0]})
    heads, tosses = xr.broadcast(heads, match(tosses, heads, names=("tosses", "heads")))
    whole = np.isfinite(tosses) & (heads == heads.round()) & (tosses == tosses.round())
    bad = ~((heads >= 0) & (heads <= tosses) & whole)
    if bad.any():
        first = int(bad.values.argmax())
        where = f" for {locate(bad)}" if bad.dims else ""
        raise ValueError(
            f"Got {heads.values.flat[first]:g} heads in {tosses.values.flat[first]:g} tosses"
            f"{where}. Counts are whole numbers, with heads from 0 up to tosses."
        )
    dim = str(heads.dims[0]) if heads.dims else None
    counts = {"heads": heads, "tosses": tosses}
    table = xr.Dataset(
        {name: ("obs", count.values.astype(np.int64).ravel()) for name, count in counts.items()},
        coords={"obs": heads[dim].values if dim else [0]},
    )
    return Training(table, None, STATES), dim


def _labelled(counts: Counts, name: str) -> xr.DataArray:
    if isinstance(counts, Mapping):
        counts = pd.Series(counts)
    if isinstance(counts, pd.Series):
        dim = counts.index.name or "coin"
        counts = xr.DataArray(counts.to_numpy(), coords={dim: label_array(counts.index)})
    numbers = [x for x in np.ravel(counts).tolist() if isinstance(x, int | float)]
    huge = [x for x in numbers if MAX_TOSSES < x < np.inf]
    if huge:
        raise LimitError(
            f"{name} holds {huge[0]:,}; the limit is {MAX_TOSSES:,}, past which a count is not "
            "exact. With so many tosses, take heads / tosses as the chance."
        )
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


def _count_sequences(sequence: Counts) -> tuple[Counts, Counts]:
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
    if (codes < 0).any():
        others.append(None)
    if others:
        raise ValueError(
            f"The sequence holds {listing(others)}, but a toss is 1 or 0, True or False, 'H' or "
            "'T', 'heads' or 'tails'. Compare first, as in outcomes == 'yes'; or, if these are "
            "counts of heads, give tosses too."
        )
    return int(np.array([_IS_HEADS[key] for key in keys], dtype=bool)[codes].sum()), len(codes)
