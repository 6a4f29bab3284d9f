"""Several amounts that are chosen together, under constraints."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats, Indexes
from ..core.errors import LimitError, listing
from ..core.layouts import empty_layout
from ..core.samples import SampleDims, find_sample_dims
from ..kernels.intervals import CI_BOUND, Interval
from .chains import as_draws, require_mixed
from .descent import FEASIBILITY, Problem
from .optimum_errors import batch_error, batches
from .quadrature.rules import DrawnOutcomes, Losses
from .search import ScalarSearch

MOST_AMOUNTS = 50
_POINTS_PER_AMOUNT = 32
_STARTS = 3


def minimize(
    loss: Callable[..., ArrayLike],
    draws: object,
    *,
    bounds: Mapping[str, tuple[float, float]],
    constraints: Sequence[Callable[..., ArrayLike]] = (),
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Find the amounts that together minimise the mean of ``loss(draws, **amounts)``.

    One amount is found by the search of `Fit.decide`. For several, a Sobol scan gives starting
    points for SciPy's SLSQP, with finite differences over ever smaller steps (Kelley 2011).

    Parameters
    ----------
    loss : callable
        It gets `draws` and a number for each amount by name, and returns the loss in each draw.
    draws : Dataset, DataArray, DataTree, mapping or array
        Whatever is uncertain. It reaches `loss` as it is given, but a DataTree as its posterior.
    bounds : mapping
        ``{name: (low, high)}``, both finite.
    constraints : sequence of callables
        Each takes the amounts by name, all or some, and must stay at or above 0. For an equality,
        give it twice with opposite signs.
    sample_dims, ci_prob, ci_kind : optional
        As in `decide`.

    Returns
    -------
    Dataset
        Over ``variable``: ``decision``; its Monte Carlo error ``decision_mcse``; and ``at_bound``.
        ``risk`` is the mean loss there, and ``risk_ci`` the interval of its draws. ``binding``
        (constraint) tells which constraints are active at the optimum.

    Examples
    --------
    >>> demand = np.random.default_rng(1).normal([100, 60], 5, (4000, 2))
    >>> best = minimize(
    ...     lambda d, a, b: (d[:, 0] - a) ** 2 + (d[:, 1] - b) ** 2,
    ...     demand,
    ...     bounds={"a": (0, 200), "b": (0, 200)},
    ...     constraints=[lambda a, b: 140 - a - b],
    ... )
    >>> best.decision.values.round(), best.binding.values
    (array([90., 50.]), array([ True]))
    """
    interval = Interval.resolve(ci_prob, ci_kind)
    if isinstance(draws, xr.DataTree):
        draws = draws.children.get("posterior", draws).to_dataset()
    names, low, high = _checked_bounds(bounds)
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    evaluated = partial(_losses, _by_name(loss, names, "The loss", draws), sample_dims)
    margins = [_by_name(constraint, names, "A constraint") for constraint in listed]
    problem = Problem(
        lambda amounts: np.array(evaluated(amounts), float).ravel(),
        lambda amounts: np.concatenate([[], *(_margin(margin(amounts)) for margin in margins)]),
        low,
        high,
    )
    best = _best(problem)
    losses = _checked(evaluated(best))
    if (broken := problem.relative_margins(best) < -FEASIBILITY).any():
        raise ValueError(
            "Found no amounts within the bounds that meet the constraints; the nearest, "
            f"{listing(best)}, break those at {listing(np.flatnonzero(broken))}. Each must come "
            "out at or above 0. Relax them, or widen the bounds."
        )
    if len(names) > 1 and problem.touches_forbidden(best):
        raise ValueError(
            f"The loss is infinite or NaN right beside the best amounts found, {listing(best)}, "
            "and the search cannot follow such an edge. State it in bounds= or constraints= too."
        )
    room = np.minimum(best - low, high - best)
    variables = {
        "decision": ("variable", best),
        "decision_mcse": ("variable", _optimum_mcse(problem, best, len(losses))),
        "risk": losses.mean(),
        "risk_ci": ("ci_bound", interval.bounds(losses)),
        "at_bound": ("variable", room <= 1e-7 * problem.sizes(best)),
        "binding": ("constraint", problem.relative_margins(best) <= 1e-6),
    }
    return xr.Dataset(variables, {"variable": names, "ci_bound": CI_BOUND}, interval.attrs)


def _best(problem: Problem) -> Floats:
    if problem.is_simple:
        return _searched(problem)
    from scipy.stats import qmc  # slow to import

    low, high = problem.low, problem.high
    size = int(np.ceil(np.log2(_POINTS_PER_AMOUNT * len(low))))
    shares = qmc.Sobol(len(low), rng=0).random_base2(size)
    even = low + (high - low) * shares
    # Wide bounds often mean "no bound", so as many points again are spread around 0 on a log scale.
    origin, scales = np.clip(0, low, high), np.geomspace(1e-12, 1, len(even))[:, None]
    points = sorted([*even, *(origin + (even - origin) * scales)], key=problem.rank)
    ends = (problem.descend(start, 0.03 * (high - low), 1e-2) for start in points[:_STARTS])
    best = min(ends, key=problem.rank)
    return problem.descend(best, problem.initial_steps(best), 1e-6)


def _searched(problem: Problem) -> Floats:
    """Minimise over a single, unconstrained amount."""

    def objective(amounts: Floats, cases: Indexes) -> Iterator[Losses]:
        for amount in amounts.T:
            values = problem.losses(amount)[None]
            yield Losses(DrawnOutcomes(values).rule(cases), values[None])

    limits, nothing, labels = (problem.low, problem.high), np.empty((1, 0)), empty_layout({}, {})
    return ScalarSearch(
        objective, *limits, nothing, 1e-8, labels, np.arange(1), points=65
    ).minimum()


def _optimum_mcse(problem: Problem, best: Floats, draws: int) -> Floats:
    """Estimate the optimum's Monte Carlo error from the optima of batches of the draws."""

    def optimum(some: slice) -> Floats:
        part = replace(problem, losses=lambda amounts: problem.losses(amounts)[some])
        return _searched(part) if part.is_simple else part.descend(best, steps, 1e-3)

    steps = problem.initial_steps(best)
    optima = np.array([optimum(some) for some in batches(draws)])
    if not len(optima):
        return np.full(len(best), np.nan)
    return batch_error(optima, lambda step: np.subtract(*problem.around(best, step)))


def _by_name(
    function: object, names: list[str], what: str, *first: object
) -> Callable[[Floats], ArrayLike]:
    """Pass a function the amounts that it names, or all of them if it takes any name."""
    if not callable(function):
        raise ValueError(
            f"{what} is a {type(function).__name__}; give a function of {listing(names)}."
        )
    own = list(inspect.signature(function).parameters.values())[len(first) :]
    any_name = any(x.kind is x.VAR_KEYWORD for x in own)
    used = [name for name in names if any_name or name in [x.name for x in own]]
    needed = [x.name for x in own if x.default is x.empty and x.kind is not x.VAR_KEYWORD]
    if set(needed) - set(names) or (first and len(used) < len(names)):
        raise ValueError(
            f"{what} takes {listing(x.name for x in own)}, but the amounts are {listing(names)}. "
            "Name its arguments as in bounds=."
        )

    def call(amounts: Floats) -> ArrayLike:
        with np.errstate(all="ignore"):
            return function(*first, **{name: amounts[names.index(name)] for name in used})

    return call


def _losses(
    loss: Callable[[Floats], ArrayLike], named: SampleDims, amounts: Floats
) -> xr.DataArray | Floats:
    values = as_draws(loss(amounts), "losses")
    if not isinstance(values, xr.DataArray) and np.ndim(values) == 1:
        return np.asarray(values)  # labelling it would cost more than many a loss
    dims = find_sample_dims(values, named=named) if isinstance(values, xr.DataArray) else []
    if not isinstance(values, xr.DataArray) or not dims or len(dims) < values.ndim:
        shape = dict(values.sizes) if isinstance(values, xr.DataArray) else np.shape(values)
        raise ValueError(
            f"The loss function returned the shape {shape}, but it must return one loss for each "
            "draw. Sum it over any other dim, and take no mean over the draws."
        )
    return values if list(values.dims) == dims else values.transpose(*dims)


def _checked(losses: xr.DataArray | Floats) -> Floats:
    losses = losses if isinstance(losses, xr.DataArray) else xr.DataArray(losses, dims="sample")
    if not np.isfinite(losses).all():
        raise ValueError(
            "The loss is infinite or NaN in some draw, for all the amounts that were tried. Check "
            "the draws, and that the function is defined within the bounds."
        )
    flat = losses.values.astype(float).ravel()
    return require_mixed(lambda _: flat, losses, losses, "the loss")(slice(1))


def _margin(value: ArrayLike) -> Floats:
    if np.asarray(value).dtype.kind not in "iuf":
        raise ValueError(
            f"A constraint returned {listing(np.ravel(value), most=3)}, but it must return a "
            "number that stays at or above 0: write a + b <= 180 as 180 - a - b."
        )
    return np.ravel(value).astype(float)


def _checked_bounds(bounds: Mapping[str, tuple[float, float]]) -> tuple[list[str], Floats, Floats]:
    named = isinstance(bounds, Mapping) and bounds and all(isinstance(x, str) for x in bounds)
    if named and len(bounds) > MOST_AMOUNTS:
        raise LimitError(
            f"There are {len(bounds):,} amounts; the limit is {MOST_AMOUNTS}. For one amount in "
            "each of many cases, use Fit.decide or estimate."
        )
    pairs = named and all(np.shape(pair) == (2,) for pair in bounds.values())
    ends = np.array(list(bounds.values()), dtype=float) if pairs else np.full((1, 2), np.nan)
    if not (np.isfinite(ends).all() and (ends[:, 0] <= ends[:, 1]).all()):
        raise ValueError(f"bounds is {bounds!r}; give {{name: (low, high)}}, with finite numbers.")
    return list(bounds), ends[:, 0], ends[:, 1]
