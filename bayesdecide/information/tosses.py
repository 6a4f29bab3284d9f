"""The EVSI of more binomial trials, by summing over every count of heads of one or two coins."""

import numpy as np
import xarray as xr
from scipy import special, stats

from ..core.aliases import Floats
from ..core.blocks import BLOCK_VALUES, one_blas_thread, row_blocks
from ..kernels.monte_carlo import mean_error
from .parameter_draws import LossDraws, ParameterDraws
from .perfect import over_cases, regression_value, with_plan
from .rates import are_rates
from .smoothing import Smoother

_MOST_PLANNED = 1000  # tosses, for a decision after every count of heads
_MOST_COUNTS = 160
_ROWS = 4096
_INSIDE = 1e-300, 1 - 1e-16  # rates whose log odds are finite


class Tosses:
    """Coins whose chances of heads are among the parameters of the losses."""

    def __init__(self, draws: LossDraws, parameters: ParameterDraws, *, declared: bool) -> None:
        """Refuse any parameter that is not known to be a rate, unless the user `declared` so."""
        to_verify = {} if declared else draws.aligned(parameters)
        for name, array in to_verify.items():
            if not are_rates(array, len(draws.dims)):
                raise ValueError(
                    f"The parameter {name!r} is not the unchanged draws of fit_coin, so the study "
                    "that would measure it is unknown. If it is a chance of heads, such as a "
                    'conversion rate, say simulate="tosses". For another kind of study, give a '
                    "function as simulate=."
                )
        columns = draws.columns(parameters)
        for name, p in columns.items():
            if p.dtype != float or p.min() < 0 or p.max() > 1:
                raise ValueError(
                    f"Tossing needs a chance of heads from 0 to 1, but {name!r} runs from "
                    f"{p.min()} to {p.max()}. For another kind of study, give a function "
                    "as simulate=."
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

    def planned(self, value: xr.Dataset, n: int) -> xr.Dataset:
        """Add the decision after each count of heads, if one coin is tossed few enough times."""
        if len(self.coins) > 1 or n > _MOST_PLANNED:
            return value
        priced, heads, p = self.draws.priced, np.arange(n + 1), self.coins[0].clip(*_INSIDE)
        decision = np.empty((priced.count, n + 1), priced.ordered.dtype)
        totals, log_odds, log_tails = np.empty(n + 1), special.logit(p), n * np.log1p(-p)
        with one_blas_thread():
            for case in range(priced.count):
                regrets, expected = self.draws.regrets(case), self._conditional_regrets(case)
                for counts in row_blocks(n + 1, BLOCK_VALUES // len(p)):
                    # In logs, a count too rare for its probability to show still has a posterior.
                    logs = np.outer(heads[counts], log_odds) + log_tails
                    totals[counts] = special.logsumexp(logs, axis=1)
                    posterior = np.exp(logs - totals[counts, None])
                    decision[case, counts] = regrets.actions[regrets.least(expected @ posterior.T)]
        probability = special.softmax(totals - special.betaln(heads + 1, n - heads + 1))
        return with_plan(value, heads, decision, np.tile(probability, (priced.count, 1)))

    def _summed(self, case: int, n: int) -> tuple[float, float]:
        regrets, expected = self.draws.regrets(case), self._conditional_regrets(case)
        grids = [_counts(p, n) for p in self.coins]

        def masses(rows: slice) -> list[Floats]:
            each = [
                _binomial_masses(p[rows], n, grid)
                for p, grid in zip(self.coins, grids, strict=True)
            ]
            if len(each) == 1:  # stand in a second coin that has one certain count
                each.append(np.ones((len(each[0]), 1)))
            return each

        blocks = row_blocks(self.draws.priced.draws, _ROWS)
        joint: Floats = np.zeros(())
        for rows in blocks:
            first, second = masses(rows)
            joint = joint + np.array([first.T * regret[rows] @ second for regret in expected])
        # The sums are scaled by each count's probability, so the tie tolerance does not apply.
        best = regrets._replace(tolerance=0 * regrets.tolerance).least(joint)
        saved = np.zeros(self.draws.priced.draws)
        for rows in blocks:
            first, second = masses(rows)
            for action in np.unique(best):
                taken = (first @ (best == action) * second).sum(axis=1)
                saved[rows] -= regrets.values[action, rows] * taken
        return saved.mean(), float(mean_error(saved))

    def _conditional_regrets(self, case: int) -> Floats:
        """Return E[regret | coins] in each draw.

        With the raw regrets, many tosses would identify a draw, and so seem to reveal the other
        parameters too.
        """
        if case not in self._expected:
            smoother = Smoother(self.coins)
            fits = [smoother.fit(regret)[0] for regret in self.draws.regrets(case).values]
            self._expected = {case: np.array(fits)}
        return self._expected[case]


def _counts(p: Floats, n: int) -> Floats:
    """Return every plausible count of heads, or a grid of them where there are too many."""
    # On the arcsine scale a count's sd is 1 / (2 sqrt(n)) whatever the chance.
    ends = np.arcsin(np.sqrt([p.min(), p.max()])) + np.array([-3, 3]) / np.sqrt(n)
    low, high = ends.clip(0, np.pi / 2)
    grid: Floats = np.unique(np.round(n * np.sin(np.linspace(low, high, _MOST_COUNTS)) ** 2))
    return np.arange(grid[0], grid[-1] + 1) if np.ptp(grid) <= _MOST_COUNTS else grid


def _binomial_masses(p: Floats, n: int, counts: Floats) -> Floats:
    """Return (draw, count) probabilities. On a grid, a count also takes its neighbours' mass."""
    p = p.clip(*_INSIDE)
    log_weights = np.log(np.gradient(counts)) - special.betaln(counts + 1, n - counts + 1)
    return special.softmax(log_weights + np.outer(special.logit(p), counts), axis=1)
