"""Marking the draws of `fit_coin` as success probabilities, so that `evsi` can recognise them.

A plain flag would survive arithmetic such as ``p * 0.5``. So the mark refers to the draws, and an
array counts as marked only while its values are among them. The mark is kept in xarray's
``encoding``, which survives selection and is not saved to files.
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
