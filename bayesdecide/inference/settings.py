"""How much to sample and from which seed, and the record of that in a posterior."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self

import xarray as xr

from ..core.diagnostics import Diagnostics

DRAWS = 1000
CHAINS = 4


@dataclass(frozen=True)
class Sampling:
    """The draws in each chain, the chains and the seed. None depends on the machine."""

    draws: int
    chains: int
    seed: int
    target_accept: float | None = None

    def __post_init__(self) -> None:
        for name, count in [("draws", self.draws), ("chains", self.chains)]:
            if not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} is {count!r}; give a whole number of 1 or more.")
            object.__setattr__(self, name, int(count))
        rate = self.target_accept
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < 1):
            raise ValueError(f"target_accept is {rate!r}; give a number between 0 and 1.")

    def enough(self) -> Self:
        """Return these settings with at least the default number of draws over all chains."""
        return replace(self, draws=max(self.draws, -(-DRAWS * CHAINS // self.chains)))


type Sampled = tuple[xr.DataTree, Diagnostics]


def stamped(idata: xr.DataTree, diagnostics: Diagnostics, sampling: Sampling) -> Sampled:
    """Record in the posterior's attrs which sampler and seed made it."""
    idata["posterior"].attrs.update(sampler=diagnostics.sampler, seed=sampling.seed)
    return idata, diagnostics


def exact(idata: xr.DataTree, sampling: Sampling) -> Sampled:
    """Record that the draws are independent and exact, so that there is nothing to converge."""
    size = float(sampling.chains * sampling.draws)
    return stamped(idata, Diagnostics("exact", 1.0, size, size, 0), sampling)
