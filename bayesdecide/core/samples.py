"""Sample dims and seeds."""

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from arviz_base import rcParams

from .errors import listing

type SampleDims = str | Sequence[Hashable] | None
type Seed = int | np.random.Generator | None


def find_sample_dims(
    *arrays: xr.DataArray | xr.Dataset, named: SampleDims = None
) -> list[Hashable]:
    """Return the dims that hold draws: those `named`, or else the usual ones that are present."""
    present = [dim for array in arrays for dim in array.dims]
    if named is None:
        usual = dict.fromkeys([*rcParams["data.sample_dims"], "chain", "draw", "sample"])
        return [dim for dim in usual if dim in present]
    dims: list[Hashable] = [named] if isinstance(named, str) else list(named)
    if absent := [dim for dim in dims if dim not in present]:
        raise ValueError(
            f"sample_dims names {listing(absent)}, but the dims are "
            f"{listing(dict.fromkeys(present))}. Name the dims that hold the draws."
        )
    return sorted(dims, key=lambda dim: dim != "chain")  # so that chains lie end to end


def resolve_seed(seed: Seed) -> int:
    """Turn any seed into an integer that can be recorded, so that the run can be repeated."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise ValueError(
            f"seed is {seed!r}; give an integer from 0 to 2**63 - 1, a Generator or None."
        )
    return int(seed)


def keyed_rng(seed: int, *keys: object) -> np.random.Generator:
    """Return a stream that depends only on the seed and the keys, not on the order of calls."""
    digest = hashlib.blake2b(repr(keys).encode(), digest_size=16).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])
