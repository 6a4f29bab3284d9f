"""The value of more tosses of one or two coins, summed over every count of heads."""

import numpy as np
import xarray as xr
from scipy import special, stats

from ..core.aliases import Floats
from ..core.blocks import one_blas_thread, row_blocks
from ..kernels.monte_carlo import mean_error
from .parameter_draws import LossDraws, Parameters
from .perfect import over_cases, regression_value
from .smoothing import Smoother

_MOST_COUNTS = 160
_ROWS = 4096


class Tosses:
    """Coins whose chances of heads are among the parameters of the losses."""

    def __init__(self, draws: LossDraws, parameters: Parameters) -> None:
        columns = draws.columns(parameters)
        for name, p in columns.items():
            if p.dtype != float or p.min() < 0 or p.max() > 1:
                raise ValueError(
                    f"Tossing needs a chance of heads from 0 to 1, but {name!r} runs from "
                    f"{p.min()} to {p.max()}. For another kind of study, give simulate=."
                )
        self.draws, self.coins = draws, list(columns.values())
        self._expected: dict[int, Floats] = {}

    def value(self, n: int, rng: np.random.Generator) -> xr.Dataset:
        """Return the value of `n` tosses of each coin. Beyond two coins they are simulated."""
        if len(self.coins) > 2:
            uniforms = 1 - rng.random((len(self.coins), self.draws.priced.draws))
            return regression_value(self.draws, list(stats.binom.ppf(uniforms, n, self.coins)))
        with one_blas_thread():
            return over_cases(self.draws.priced, lambda case: self._summed(case, n))

    def _summed(self, case: int, n: int) -> tuple[float, float]:
        regrets, expected = self.draws.regrets(case), self._given_coins(case)
        grids = [_counts(p, n) for p in self.coins]

        def chances(rows: slice) -> list[Floats]:
            each = [_chances(p[rows], n, grid) for p, grid in zip(self.coins, grids, strict=True)]
            return [*each, np.ones((len(each[0]), 1))][:2]

        blocks = row_blocks(regrets.shape[1], _ROWS)
        joint: Floats = np.zeros(())
        for rows in blocks:
            first, second = chances(rows)
            joint = joint + np.array([first.T * regret[rows] @ second for regret in expected])
        best, saved = joint.argmin(axis=0), np.zeros(regrets.shape[1])
        for rows in blocks:
            first, second = chances(rows)
            for action in np.unique(best):
                saved[rows] -= regrets[action, rows] * (first @ (best == action) * second).sum(1)
        return saved.mean(), float(mean_error(saved))

    def _given_coins(self, case: int) -> Floats:
        """Average out the other parameters, which many tosses would seem to reveal draw by draw."""
        if case not in self._expected:
            smoother = Smoother(self.coins)
            fits = [smoother.fit(regret)[0] for regret in self.draws.regrets(case)]
            self._expected = {case: np.array(fits)}
        return self._expected[case]


def _counts(p: Floats, n: int) -> Floats:
    """Return every plausible count of heads, or a grid of them where there are too many."""
    # On the arcsine scale a count's sd is 1 / (2 sqrt(n)) whatever the chance.
    ends = np.arcsin(np.sqrt([p.min(), p.max()])) + np.array([-3, 3]) / np.sqrt(n)
    low, high = ends.clip(0, np.pi / 2)
    grid: Floats = np.unique(np.round(n * np.sin(np.linspace(low, high, _MOST_COUNTS)) ** 2))
    return np.arange(grid[0], grid[-1] + 1) if np.ptp(grid) <= _MOST_COUNTS else grid


def _chances(p: Floats, n: int, counts: Floats) -> Floats:
    """Return the chance of each count, and of those that it stands for, as (draw, count)."""
    p = p.clip(1e-300, 1 - 1e-16)
    ways = np.log(np.gradient(counts)) - special.betaln(counts + 1, n - counts + 1)
    return special.softmax(ways + np.outer(special.logit(p), counts), axis=1)
