"""All that a fit knows. It is what a saved file holds."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from ..families.base import Family
from ..families.training import Training
from ..inference.diagnostics import Diagnostics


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
