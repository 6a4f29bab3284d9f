"""What only a flexible fit has: which pairs of features interact."""

from itertools import combinations
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import xarray as xr

from ...core.aliases import Floats, Indexes
from ...core.blocks import map_blocks
from ...core.errors import listing
from ...core.labels import label_array
from ...core.tables import Table
from ...fit.fitted import Fit
from ...kernels.intervals import Interval
from ..scorecard.reasons import against_rest
from .process import Process
from .reasons import FlexibleReasons

if TYPE_CHECKING:
    from .family import Flexible

_MOST_RANKED = 30  # features
_PARTNERS = 4  # of each background point


class FlexibleFit(Fit):
    """The fit of ``model="flexible"``."""

    @property
    def has_interactions(self) -> bool:
        """Whether the evidence called for interactions. If not, this is the additive model."""
        return self._flexible.process is not None

    def interactions(self) -> xr.Dataset:
        """Rank the pairs of features by how much the effect of one depends on the other.

        Take two typical cases, and swap the first feature between them, then the second, then
        both. With no interaction, ``f(neither) - f(first) - f(second) + f(both)`` is 0. A pair's
        strength is half the root mean square of that, for the posterior mean log odds f.

        Returns
        -------
        Dataset
            ``first``, ``second`` and ``strength`` over ``pair``, the strongest first. It covers the
            30 features that weigh the most in the process, and is empty if interactions are off.

        Examples
        --------
        >>> import numpy as np, pandas as pd, bayesdecide as bd
        >>> past = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 3)), columns=[*"abc"])
        >>> past["y"] = past["a"] * past["c"] + past["b"] > 0
        >>> top = bd.fit(past, "y", model="flexible", seed=1).interactions().isel(pair=0)
        >>> top["first"].item(), top["second"].item()
        ('a', 'c')
        """
        pairs, strengths = np.zeros((0, 2), int), np.zeros(0)
        if (process := self._flexible.process) is not None:
            means = self._reasons().predictor.means
            pairs, strengths = _pair_strengths(process, against_rest(means[..., None])[..., 0])
        order = np.argsort(-strengths, kind="stable")
        first, second = label_array(column.name for column in self.family.inputs())[pairs[order].T]
        variables = {"first": first, "second": second, "strength": strengths[order]}
        return xr.Dataset(
            {name: ("pair", x) for name, x in variables.items()}, {"pair": np.arange(len(order))}
        )

    def joint_effect(self, table: xr.Dataset, columns: list[int], interval: Interval) -> Floats:
        """Return the partial dependence on some columns, over (case, state, mean and bounds)."""
        return self._reasons().joint_effect(table, columns, interval)

    def main_effects(self, data: Table) -> xr.Dataset:
        """Return `explain` with each feature's effect averaged over the other features' values.

        A contribution then depends on its own feature alone, and there is no baseline.
        """
        if not self.has_interactions:
            return self.explain(data).drop_vars("baseline")
        return self._reasons().main_effects(self._table(data), Interval.resolve())

    def without_rows(self) -> Self:
        self._effects.remember()
        return super().without_rows()

    def __repr__(self) -> str:
        line = "interactions are off: the evidence does not call for them"
        if (process := self._flexible.process) is not None:
            names = [self.family.inputs()[at].name for at in _by_weight(process)[:4]]
            line = f"interactions are on, chiefly among {listing(names)}"
        title, rest = super().__repr__().split("\n", 1)
        return f"{title}\n  {line}\n{rest}"

    def _reasons(self) -> FlexibleReasons:
        return FlexibleReasons(self.checked()._predictor, self.training)  # type: ignore[arg-type]

    @property
    def _flexible(self) -> "Flexible":
        return cast("Flexible", self.family)


def _by_weight(process: Process) -> list[int]:
    """Order the columns of the process by their part in the distances between cases."""
    spread = np.bincount(process.owners, process.background.var(axis=0))
    return sorted(set(process.owners.tolist()), key=lambda at: -spread[at])


def _pair_strengths(process: Process, coefficients: Floats) -> tuple[Indexes, Floats]:
    """Return pairs of columns and their strengths, given (basis function, state) log odds."""
    by_point, background = process.projection @ coefficients, process.background.astype(float)
    count = len(background)
    own = np.tile(np.arange(count), _PARTNERS)
    partner = (own + np.repeat(1 + np.arange(_PARTNERS), count)) % count
    squares, columns = process.squares(background)[own], sorted(_by_weight(process)[:_MOST_RANKED])
    parts = {at: process.squares(background, process.owners == at) for at in columns}

    def swapped(*some: int) -> Floats:
        moved = sum((parts[at][partner] - parts[at][own] for at in some), squares.copy())
        return process.correlation(np.maximum(moved, 0)) @ by_point

    neither, alone = swapped(), {at: swapped(at) for at in columns}

    def strength(pair: tuple[int, int]) -> float:
        difference = neither - alone[pair[0]] - alone[pair[1]] + swapped(*pair)
        return float(np.sqrt(np.mean(difference**2)) / 2)

    pairs = list(combinations(columns, 2))
    return np.array(pairs, int).reshape(-1, 2), np.array(list(map_blocks(strength, pairs)))
