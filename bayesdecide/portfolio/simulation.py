"""Which books are simulated: how many under each draw, and with what in common."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import LimitError
from ..core.layouts import empty_layout
from ..core.samples import keyed_rng
from ..decision.pricing import Pricing
from .common_factor import given_factor, require_correlation

BOOKS = 4000
MAX_BOOKS = 10**7


@dataclass(frozen=True)
class Simulation:
    """The options of `portfolio` that decide the outcomes."""

    seed: int
    books: int | None
    correlation: float

    def __post_init__(self) -> None:
        require_correlation(self.correlation)
        if self.books is None:
            return
        if not isinstance(self.books, Integral) or self.books < 2:
            raise ValueError(f"books is {self.books!r}; give a whole number, 2 or more.")
        if self.books > MAX_BOOKS:
            raise LimitError(f"books is {self.books:,}; the limit is {MAX_BOOKS:,}. Ask for fewer.")

    def with_draws(self, priced: Pricing) -> Pricing:
        """Repeat a pricing that has no posterior draws, once for each book."""
        if priced.draws > 1:
            return priced
        return priced.over(empty_layout({"sample": self.books or BOOKS}, {}))

    def rounds(self, draws: int) -> "Rounds":
        """Plan the passes over the posterior draws that give the books."""
        return Rounds(self.seed, self.books or draws, draws, float(self.correlation))


@dataclass(frozen=True)
class Rounds:
    """Passes over the posterior draws. Each round gives every draw new outcomes and a new factor.

    Seeds and factors do not depend on the cases, so every partition of a table shares them.
    """

    seed: int
    books: int
    draws: int
    correlation: float

    @property
    def count(self) -> int:
        """The number of rounds."""
        return math.ceil(self.books / self.draws)

    @property
    def assumption(self) -> str:
        if self.correlation:
            return f"outcomes share one Gaussian factor, with correlation {self.correlation:g}"
        return "outcomes are independent given the parameters"

    @cached_property
    def seeds(self) -> list[int]:
        others = keyed_rng(self.seed, "rounds").integers(2**63, size=self.count - 1)
        return [self.seed, *others.tolist()]

    @cached_property
    def factors(self) -> Floats:
        return keyed_rng(self.seed, "factor").standard_normal((self.count, self.draws))

    @cached_property
    def book_index(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each book's round and draw. The draws are used evenly, and in their own order."""
        draws = np.arange(self.books) * self.draws // self.books
        return np.arange(self.books) - np.searchsorted(draws, draws), draws

    def simulate(
        self, block: Pricing, rows: slice, choices: NDArray[np.number], first_row: int
    ) -> tuple[Floats, Floats]:
        """Do `Pricing.simulate`, with the first total over (policy, round, draw)."""
        # The mean given a draw is over the factor too, so it is that of independent outcomes.
        first, expected = block.simulate(rows, choices, self.seed, first_row)
        given = given_factor(block, self.correlation) if self.correlation else None
        simulated = np.empty((len(first), self.count, self.draws))
        simulated[:, 0] = first
        for at in range(0 if given else 1, self.count):
            pricing = given(self.factors[at]) if given else block
            simulated[:, at] = pricing.simulate(rows, choices, self.seeds[at], first_row)[0]
        return simulated, expected

    def by_draw(self, values: Floats) -> Floats:
        """Average the books of each draw, on the last axis. They share that draw's error."""
        if self.books <= self.draws:
            return values
        starts = np.flatnonzero(self.book_index[0] == 0)
        return np.add.reduceat(values, starts, axis=-1) / np.diff(starts, append=self.books)
