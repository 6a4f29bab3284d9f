"""How much to sample, and from which seed."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

DRAWS = 1000
CHAINS = 4


@dataclass(frozen=True)
class Sampling:
    """The draws in each chain, the chains and the seed. None depends on the machine."""

    draws: int
    chains: int
    seed: int

    def __post_init__(self) -> None:
        for name, count in [("draws", self.draws), ("chains", self.chains)]:
            if not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} is {count!r}; give a whole number of 1 or more.")
            object.__setattr__(self, name, int(count))

    def enough(self) -> Self:
        """Return these settings with at least the default number of draws over all chains."""
        return replace(self, draws=max(self.draws, -(-DRAWS * CHAINS // self.chains)))
