"""The expected value of sample information (EVSI), and the best size of a study."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import label_array, positions
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, Seed, keyed_rng, resolve_seed
from ..decision.pairing import price_states
from ..kernels.monte_carlo import mean_error
from .likelihoods import read_likelihood
from .parameter_draws import LossDraws, ParameterDraws, holds_several
from .perfect import evpi, over_cases, regression_value, value_of_test
from .tosses import Tosses

type Simulator = Callable[[Any, Any, np.random.Generator], ParameterDraws]
type Simulate = Simulator | Literal["tosses"] | None

_GRID = 16
_LARGEST = 10**12


def evsi(
    losses: Any,
    parameters: ParameterDraws | None = None,
    *,
    n: int | Sequence[int] | None = None,
    simulate: Simulate = None,
    prior: Probabilities | None = None,
    likelihood: xr.DataArray | Mapping[Any, object] | None = None,
    seed: Seed = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the value of seeing data X before deciding, min_a E[L(a)] - E[min_a E[L(a) | X]].

    This is the expected value of sample information (Raiffa and Schlaifer 1961), in three forms:

    - ``evsi(losses, p, n=100)``: `n` more tosses of each coin whose chance of heads is in ``p``.
      Unless ``p`` is drawn by `fit_coin`, say so with ``simulate="tosses"``.
    - ``evsi(losses, parameters, simulate=study, n=100)``: any study that can be simulated.
    - ``evsi(loss, prior=probabilities, likelihood=table)``: a test of each case's state.

    Parameters
    ----------
    losses : DataArray, mapping or data frame
        Draws of each action's loss, as `choose` takes them; for a test, a loss table.
    parameters : DataArray, Dataset or mapping
        The same draws of the parameters that the study bears on.
    n : int or sequence of int
        The size of the study, or several sizes.
    simulate : callable or "tosses", optional
        ``simulate(parameters, n, rng)`` runs the study once for each draw, and returns the one or
        few statistics that sum it up, such as its mean. It gets a DataArray, or a Dataset of them.
    prior : optional
        The probabilities of the states before the test, as `decide` takes them.
    likelihood : mapping or DataArray, optional
        P(result | state), as ``{state: {result: probability}}`` or over ``state`` and another dim.
    seed : int or Generator, optional
        For `simulate`, and for more than two coins. The other forms are sums, and need none.
    action_dim, sample_dims : optional
        As in `choose`.

    Returns
    -------
    Dataset
        For each case, ``value`` and ``mcse``; over ``n`` too if several sizes are given. A test
        adds the ``decision`` to take after each ``result``, and that result's ``probability``. A
        result that cannot occur keeps the decision without the test. One size of up to 1,000
        tosses of one coin adds both too, and the result is the count of heads.

    Examples
    --------
    >>> loss = {"treat": {"ill": 0, "well": 2}, "wait": {"ill": 10, "well": 0}}
    >>> test = {"ill": {"+": 0.9, "-": 0.1}, "well": {"+": 0.2, "-": 0.8}}
    >>> result = evsi(loss, prior={"ill": 0.1}, likelihood=test)
    >>> round(result.value.item(), 2), result.decision.to_series().to_dict()
    (0.54, {'+': 'treat', '-': 'wait'})
    """
    has_design = n is not None or simulate is not None
    if prior is not None and likelihood is not None and parameters is None and not has_design:
        priced = price_states(prior, losses, None, sample_dims)
        return value_of_test(priced, read_likelihood(likelihood, priced.predictive.layout["state"]))
    if prior is not None or likelihood is not None or parameters is None or not has_design:
        raise ValueError(
            "These arguments describe no one study. Call evsi(losses, p, n=100) for more tosses, "
            "evsi(losses, parameters, simulate=study, n=100) for a simulated study, or "
            "evsi(loss, prior=probabilities, likelihood=table) for a test."
        )
    study = _Study(LossDraws.read(losses, action_dim, sample_dims), parameters, simulate, seed)
    if n is None and not study.tosses:
        return study.value(None)
    curve = study.curve(_sizes(n))
    if np.asarray(n).ndim:
        return curve
    value = curve.isel(n=0)
    return study.tosses.planned(value, value["n"].item()) if study.tosses else value


def sample_size(
    losses: object,
    parameters: ParameterDraws,
    *,
    cost: float = 0,
    population: float = 1,
    fixed_cost: float = 0,
    arms: Iterable[Hashable] | None = None,
    n: Sequence[int] | None = None,
    simulate: Simulate = None,
    seed: Seed = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Find the study size of greatest net gain, population * EVSI(n) - fixed_cost - cost * n.

    With k `arms` the study is taken out of the population, as in Feit and Berman's "Test & Roll"
    (2019). Only population - k * n are then left to gain from it, and each member of an arm
    bears that action's regret against the one that is best today.

    Parameters
    ----------
    losses, parameters, simulate, seed, action_dim, sample_dims
        As in `evsi`, for one decision.
    cost : float
        The cost of one more unit of ``n``, in the units of the loss: a toss of every coin.
    population : float
        How many times the loss will be incurred, such as the number of future visitors.
    fixed_cost : float
        The cost of running any study at all.
    arms : sequence of actions, optional
        The actions that are each given to ``n`` members of the population, who bear their losses.
    n : sequence of int, optional
        The sizes to try. By default, a grid up to the size that costs as much as perfect
        information is worth, refined around its best point. Size 0, no study, is always tried.

    Returns
    -------
    Dataset
        ``best_n``, and over ``n``: ``net_gain``, ``net_gain_mcse``, the study's ``cost``, and
        ``value`` and ``mcse`` as in `evsi`. With `arms`, ``regret`` is the extra loss of those
        in the study. Gains are against giving everyone the action that is best today.

    Examples
    --------
    >>> p = np.random.default_rng(1).beta(2, 2, 4000)
    >>> losses = {"bet": 1 - 2 * p, "pass": 0}
    >>> plan = sample_size(losses, p, simulate="tosses", cost=1, population=200, n=[1, 5, 100])
    >>> plan.best_n.item()
    5
    """
    for name, number in {"cost": cost, "population": population, "fixed_cost": fixed_cost}.items():
        if not isinstance(number, Real) or not 0 <= number < np.inf:
            raise ValueError(f"{name} is {number!r}; give a finite number, 0 or more.")
    draws = LossDraws.read(losses, action_dim, sample_dims)
    if draws.priced.case_sizes:
        raise ValueError(
            f"sample_size plans one decision, but the losses hold cases on "
            f"{listing(draws.priced.case_sizes)}. Select one, or sum them if they share an action."
        )
    study = _Study(draws, parameters, simulate, seed)
    arm_count, regret, regret_mcse = (0, 0.0, 0.0) if arms is None else _arms(draws, arms)
    largest_n = population // arm_count if arm_count else _LARGEST

    def gain_curve(sizes: Sequence[float] | Floats) -> xr.Dataset:
        curve = study.curve(np.unique(np.round(sizes)).astype(int))
        size = curve["n"]
        spent, remaining = (
            (fixed_cost + cost * size).where(size > 0, 0.0),
            population - arm_count * size,
        )
        gain = remaining * curve["value"] - spent - regret * size
        # Both errors come from the same draws, so at worst they add up.
        error = remaining * curve["mcse"] + regret_mcse * size
        curve = curve.assign(cost=spent, net_gain=gain, net_gain_mcse=error)
        return curve.assign(regret=regret * size) if arm_count else curve

    needed = 1 if n is None else _sizes(n).max()
    if needed > largest_n:
        raise ValueError(
            f"A study of {needed:,} in each of {arm_count} arms is larger than the population of "
            f"{population:,}. Give a population that includes those in the study, or smaller sizes."
        )
    if n is not None:
        curve = gain_curve([0, *_sizes(n)])
    elif cost == 0 and not arm_count:
        raise ValueError(
            "At a cost of 0 a larger study is always better. Give a cost=, or the arms= that take "
            "it out of the population, or the sizes as n=."
        )
    else:
        worth = population * evpi(draws.losses, sample_dims=draws.dims)["value"].item()
        affordable = (worth - fixed_cost) / (cost + regret) if cost + regret > 0 else largest_n
        curve = _search(gain_curve, float(np.clip(affordable, 1, min(largest_n, _LARGEST))))
    return curve.assign(best_n=curve["n"].values[curve["net_gain"].values.argmax()])


def _arms(draws: LossDraws, arms: Iterable[Hashable]) -> tuple[int, float, float]:
    """Return the number of arms, and the regret of one member in each of them with its error."""
    regrets = draws.regrets(0)
    listed = isinstance(arms, Iterable) and not isinstance(arms, str)
    labels = label_array(arms if listed else [])
    if not len(labels) or (found := positions(regrets.actions, labels)).min() < 0:
        raise ValueError(
            f"arms is {listing(labels) if listed else repr(arms)}, but the allowed actions are "
            f"{listing(regrets.actions)}. List the action that each arm of the study is given."
        )
    total = regrets.values[found].sum(axis=0)
    return len(labels), float(total.mean()), float(mean_error(total))


def _search(
    gain_curve: Callable[[Sequence[float] | Floats], xr.Dataset], largest: float
) -> xr.Dataset:
    """Try a geometric grid of sizes, and then a finer one around the best."""
    coarse = gain_curve([0, *np.geomspace(1, largest, _GRID)])
    sizes, best = coarse["n"].values, 1 + int(coarse["net_gain"].values[1:].argmax())
    between = np.geomspace(sizes[max(best - 1, 1)], sizes[min(best + 1, len(sizes) - 1)], _GRID)
    finer = np.setdiff1d(np.round(between), sizes)
    return xr.concat([coarse, gain_curve(finer)], "n").sortby("n") if len(finer) else coarse


def _sizes(n: int | Sequence[int] | None) -> NDArray[np.int64]:
    sizes = np.atleast_1d(np.asarray(n))
    numbers = sizes.ndim == 1 and sizes.size and sizes.dtype.kind in "iuf"
    if not numbers or not ((sizes >= 0) & (sizes <= _LARGEST) & (sizes == sizes.round())).all():
        raise ValueError(f"n is {n!r}; give a whole number from 0 to 1e12, or a list of them.")
    return sizes.astype(np.int64)


class _Study:
    """A study's value as a function of its size."""

    def __init__(
        self, draws: LossDraws, parameters: ParameterDraws, simulate: Simulate, seed: Seed
    ) -> None:
        self.draws, self.seed, self.tosses = draws, resolve_seed(seed), None
        if callable(simulate):
            self._run = _simulated(draws, parameters, simulate)
        elif simulate is None or (isinstance(simulate, str) and simulate == "tosses"):
            self.tosses = Tosses(draws, parameters, declared=simulate is not None)
            self._run = self.tosses.value
        else:
            raise ValueError(
                f'simulate is {simulate!r}; give "tosses", or a function (parameters, n, rng).'
            )

    def value(self, n: int | None) -> xr.Dataset:
        if n == 0:
            return over_cases(self.draws.priced, lambda case: (0.0, 0.0))
        # Every size gets the same random numbers, which keeps the curve smooth.
        return self._run(n, keyed_rng(self.seed, "study"))

    def curve(self, sizes: NDArray[np.int64]) -> xr.Dataset:
        return xr.concat([self.value(int(size)) for size in sizes], "n").assign_coords(n=sizes)


def _simulated(
    draws: LossDraws, parameters: ParameterDraws, simulate: Simulator
) -> Callable[..., xr.Dataset]:
    variables = draws.aligned(parameters)
    given = xr.Dataset(variables) if holds_several(parameters) else next(iter(variables.values()))

    def run(n: int | None, rng: np.random.Generator) -> xr.Dataset:
        results = draws.columns(simulate(given.copy(deep=True), n, rng), "simulated result")
        return regression_value(draws, list(results.values()))

    return run
