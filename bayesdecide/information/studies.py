"""What a test or a study is worth before it is run, and how large a study should be."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import label_array, match
from ..core.probabilities import Probabilities, invalid_probabilities
from ..core.samples import SampleDims, Seed, keyed_rng, resolve_seed
from ..decision.pairing import price_states
from .parameter_draws import LossDraws, Parameters, holds_several
from .perfect import evpi, over_blocks, over_cases, regression_value, result_savings
from .tosses import Tosses

type Simulator = Callable[[Any, Any, np.random.Generator], Parameters]

_GRID = 16
_LARGEST = 10**12


def evsi(
    losses: Any,
    parameters: Parameters = None,
    *,
    n: int | Sequence[int] | None = None,
    simulate: Simulator | None = None,
    prior: Probabilities = None,
    likelihood: Any = None,
    seed: Seed = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the value of seeing data X before deciding, min_a E[L(a)] - E[min_a E[L(a) | X]].

    There are three forms:

    - ``evsi(losses, p, n=100)``: `n` more tosses of each coin whose chance of heads is in ``p``.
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
    simulate : callable, optional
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
        For each case, ``value`` and ``mcse``; over ``n`` too if several sizes are given.

    Examples
    --------
    >>> loss = {"treat": {"ill": 0, "well": 2}, "wait": {"ill": 10, "well": 0}}
    >>> test = {"ill": {"+": 0.9, "-": 0.1}, "well": {"+": 0.2, "-": 0.8}}
    >>> round(evsi(loss, prior={"ill": 0.1}, likelihood=test).value.item(), 2)
    0.54
    """
    of_test = [prior is not None, likelihood is not None]
    of_study = [parameters is not None, n is not None or simulate is not None]
    if all(of_test) and not any(of_study):
        priced = price_states(prior, losses, None, sample_dims)
        table = _likelihoods(likelihood, priced.predictive.layout["state"])
        return over_blocks(priced, partial(result_savings, likelihood=table))
    if any(of_test) or not all(of_study):
        raise ValueError(
            "These arguments describe no one study. Call evsi(losses, p, n=100) for more tosses, "
            "evsi(losses, parameters, simulate=study, n=100) for a simulated study, or "
            "evsi(loss, prior=probabilities, likelihood=table) for a test."
        )
    value = _study(LossDraws.read(losses, action_dim, sample_dims), parameters, simulate, seed)
    if n is None:
        return value(None)
    curve = _curve(value, _sizes(n))
    return curve if np.ndim(n) else curve.isel(n=0)


def sample_size(
    losses: Any,
    parameters: Parameters,
    *,
    cost: float,
    population: float = 1,
    fixed_cost: float = 0,
    n: Sequence[int] | None = None,
    simulate: Simulator | None = None,
    seed: Seed = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Find the study size of greatest net gain, population * EVSI(n) - fixed_cost - cost * n.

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
    n : sequence of int, optional
        The sizes to try. By default, a grid up to the size that costs as much as perfect
        information is worth, refined around its best point. Size 0, no study, is always tried.

    Returns
    -------
    Dataset
        ``best_n``, and over ``n``: ``net_gain``, ``net_gain_mcse``, the study's ``cost``, and
        ``value`` and ``mcse`` as in `evsi`.

    Examples
    --------
    >>> p = np.random.default_rng(1).beta(2, 2, 4000)
    >>> losses = {"bet": 1 - 2 * p, "pass": 0}
    >>> sample_size(losses, p, cost=1, population=200, n=[1, 5, 100]).best_n.item()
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
    value = _study(draws, parameters, simulate, seed)

    def costed(sizes: Any) -> xr.Dataset:
        curve = _curve(value, np.unique(np.round(sizes)).astype(int))
        spent = (fixed_cost + cost * curve["n"]).where(curve["n"] > 0, 0.0)
        gain, error = population * curve["value"] - spent, population * curve["mcse"]
        return curve.assign(cost=spent, net_gain=gain, net_gain_mcse=error)

    if n is not None:
        curve = costed([0, *_sizes(n)])
    elif cost == 0:
        raise ValueError("At a cost of 0 a larger study is always better. Give the sizes as n=.")
    else:
        worth = population * evpi(draws.losses, sample_dims=draws.dims)["value"].item()
        curve = _search(costed, float(np.clip((worth - fixed_cost) / cost, 1, _LARGEST)))
    return curve.assign(best_n=curve["n"].values[curve["net_gain"].values.argmax()])


def _search(costed: Callable[[Any], xr.Dataset], largest: float) -> xr.Dataset:
    """Try sizes in equal ratios, and then more between the neighbours of the best study."""
    coarse = costed([0, *np.geomspace(1, largest, _GRID)])
    sizes, best = coarse["n"].values, 1 + int(coarse["net_gain"].values[1:].argmax())
    between = np.geomspace(sizes[max(best - 1, 1)], sizes[min(best + 1, len(sizes) - 1)], _GRID)
    finer = np.setdiff1d(np.round(between), sizes)
    return xr.concat([coarse, costed(finer)], "n").sortby("n") if len(finer) else coarse


def _sizes(n: Any) -> NDArray[np.int64]:
    sizes = np.atleast_1d(n)
    numbers = sizes.ndim == 1 and sizes.size and sizes.dtype.kind in "iuf"
    if not numbers or not ((sizes >= 0) & (sizes <= _LARGEST) & (sizes == sizes.round())).all():
        raise ValueError(f"n is {n!r}; give a whole number from 0 to 1e12, or a list of them.")
    return sizes.astype(np.int64)


def _curve(value: Callable[[Any], xr.Dataset], sizes: NDArray[np.int64]) -> xr.Dataset:
    return xr.concat([value(int(size)) for size in sizes], "n").assign_coords(n=sizes)


def _study(
    draws: LossDraws, parameters: Parameters, simulate: Simulator | None, seed: Seed
) -> Callable[[Any], xr.Dataset]:
    """Return the study's value as a function of its size."""
    key = resolve_seed(seed)
    run = _simulated(draws, parameters, simulate) if simulate else Tosses(draws, parameters).value

    def value(n: Any) -> xr.Dataset:
        if n == 0:
            return over_cases(draws.priced, lambda case: (0.0, 0.0))
        # Every size gets the same random numbers, which keeps the curve smooth.
        return run(n, keyed_rng(key, "study"))

    return value


def _simulated(
    draws: LossDraws, parameters: Parameters, simulate: Simulator
) -> Callable[[Any, np.random.Generator], xr.Dataset]:
    variables = draws.aligned(parameters)
    given = xr.Dataset(variables) if holds_several(parameters) else next(iter(variables.values()))

    def run(n: Any, rng: np.random.Generator) -> xr.Dataset:
        results = draws.columns(simulate(given.copy(deep=True), n, rng), "simulated result")
        return regression_value(draws, list(results.values()))

    return run


def _likelihoods(likelihood: Any, states: xr.DataArray) -> Floats:
    """Return checked likelihoods as (result, state)."""
    if isinstance(likelihood, Mapping) and likelihood:
        likelihood = _from_mapping(likelihood, states.values.tolist())
    labelled = isinstance(likelihood, xr.DataArray) and "state" in likelihood.indexes
    if not labelled or likelihood.ndim != 2:
        raise ValueError(
            "The likelihood must be {state: {result: probability}}, or a DataArray over a labelled "
            "dim 'state' and a dim of the test's results."
        )
    table = match(likelihood, states, names=("the likelihood", "the prior")).transpose(..., "state")
    values = table.values.astype(float)
    if (bad := invalid_probabilities(values)) is not None:
        raise ValueError(
            f"The likelihoods in the state {states.values.tolist()[bad.argmax()]!r} are "
            f"{listing(values[:, bad.argmax()])}. Give every result's probability; they sum to 1."
        )
    return values


def _from_mapping(rows: Mapping[Any, Any], states: list[Any]) -> xr.DataArray:
    inner = [
        row if isinstance(row, Mapping) else dict(enumerate(np.ravel(row))) for row in rows.values()
    ]
    keys = list(dict.fromkeys(key for row in inner for key in row))
    by_result = set(rows) != set(states) and set(keys) == set(states)
    return xr.DataArray(
        [[row.get(key, 0) for key in keys] for row in inner],
        dims=("result", "state") if by_result else ("state", "result"),
        coords={"state": label_array(keys if by_result else rows)},
    )
