"""Draws that are known to be a coin's chance of heads.

A flag would outlive ``p * 0.5``, so the mark holds the draws themselves, and an array is a rate
only while its values are still those. It lies in xarray's ``encoding``, which selections keep and
files do not.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..core.aliases import Floats

_KEY = "bayesdecide_rates"


@dataclass(frozen=True, eq=False)
class _Mark:
    """The (chain, draw, coins) values. They are not copied, so a checksum shows any change."""

    values: Floats
    checksum: int


def mark_rates(rates: xr.DataArray) -> None:
    """Record, in place, that these draws over (chain, draw, coins) are chances of heads."""
    values = rates.transpose("chain", "draw", ...).values
    rates.encoding[_KEY] = _Mark(values, _checksum(values))


def are_rates(array: xr.DataArray, sample_ndim: int) -> bool:
    """Tell whether each element of an array, with its sample dims first, is one marked coin."""
    mark = array.encoding.get(_KEY)
    if not isinstance(mark, _Mark) or _checksum(mark.values) != mark.checksum:
        return False
    coins = mark.values.reshape(math.prod(mark.values.shape[:2]), -1)
    return all(
        any(np.isin(column, coin).all() for coin in coins.T[(coins == column[0]).any(axis=0)])
        for column in array.values.reshape(math.prod(array.shape[:sample_ndim]), -1).T
    )


def _checksum(values: Floats) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)
