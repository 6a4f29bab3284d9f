"""Several amounts that are chosen together, under constraints."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import LimitError, listing
from ..core.layouts import empty_layout
from ..core.samples import SampleDims, find_sample_dims
from ..kernels.intervals import CI_BOUND, Interval
from .chains import as_draws, require_mixed
from .quadrature.rules import DrawnOutcomes, Indexes, Losses
from .search import Search

MOST_AMOUNTS = 50
_POINTS_AN_AMOUNT = 32
_STARTS = 3
_BATCHES = 10
_FEWEST_IN_A_BATCH = 2
# Slopes are taken over ever smaller shares of the bounds, which steps over kinks and jumps.
_STEPS = (3e-2, 3e-3, 3e-4, 3e-5, 1e-6)
_SLACK = 1e-9  # how far a constraint may be broken, as a share of its range


def minimize(
    loss: Callable[..., Any],
    draws: Any,
    *,
    bounds: Mapping[str, tuple[float, float]],
    constraints: Iterable[Callable[..., Any]] = (),
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Find the amounts that together minimise the mean of ``loss(draws, **amounts)``.

    One amount is found by the search of `Fit.decide`. For several, a Sobol scan gives starting
    points for SciPy's SLSQP, with slopes over ever smaller steps (implicit filtering, Kelley 2011).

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
        (constraint) tells which constraints hold the optimum back.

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
    listed: list[Any] = [constraints] if callable(constraints) else list(constraints)
    problem = _Problem(loss, draws, listed, sample_dims, *_checked_bounds(bounds))
    if len(bounds) == 1 and not listed:
        best, mcse = problem.searched()
    else:
        problem, starts = problem.scanned()
        best = min((problem.descended(start) for start in starts), key=problem.rank)
        problem.require_feasible(best)
        mcse = problem.batch_error(best)
    losses = problem.checked_losses(best)
    at_bound = np.minimum(best - problem.low, problem.high - best) <= 1e-6 * problem.width
    variables = {
        "decision": ("variable", best),
        "decision_mcse": ("variable", mcse),
        "risk": losses.mean(),
        "risk_ci": ("ci_bound", interval.bounds(losses)),
        "at_bound": ("variable", at_bound),
        "binding": ("constraint", problem.margins(best) <= 1e-6),
    }
    return xr.Dataset(variables, {"variable": problem.names, "ci_bound": CI_BOUND}, interval.attrs)


@dataclass(frozen=True)
class _Problem:
    """`units` are the ranges of the risk and of each constraint, and `batch` the draws in use."""

    loss: Callable[..., Any]
    draws: Any
    constraints: list[Callable[..., Any]]
    sample_dims: SampleDims
    names: list[str]
    low: Floats
    high: Floats
    units: tuple[float, Any] = (1.0, 1.0)
    batch: slice | None = None

    @property
    def width(self) -> Floats:
        return self.high - self.low

    def labelled_losses(self, amounts: Floats) -> xr.DataArray:
        with np.errstate(all="ignore"):
            values = as_draws(self.loss(self.draws, **self._named(amounts)), "losses")
        if not isinstance(values, xr.DataArray) and np.ndim(values) == 1:
            return xr.DataArray(np.asarray(values), dims="sample")
        dims = find_sample_dims(values, named=self.sample_dims) if np.ndim(values) else []
        if not isinstance(values, xr.DataArray) or not dims or len(dims) < values.ndim:
            shape = dict(values.sizes) if isinstance(values, xr.DataArray) else np.shape(values)
            raise ValueError(
                f"The loss function returned the shape {shape}, but it must return one loss for "
                "each draw. Sum it over any other dim, and take no mean over the draws."
            )
        return values.transpose(*dims)

    def losses(self, amounts: Floats) -> Floats:
        return self.labelled_losses(amounts).values.astype(float).ravel()[self.batch or slice(None)]

    def checked_losses(self, amounts: Floats) -> Floats:
        values = self.labelled_losses(amounts)
        if not np.isfinite(values).all():
            raise ValueError(
                "The loss is infinite or NaN in some draw, for all the amounts that were tried. "
                "Check the draws, and that the function is defined within the bounds."
            )
        flat = values.values.astype(float).ravel()
        return require_mixed(lambda _: flat, values, values, "the loss")(slice(1))

    def risk(self, amounts: Floats) -> float:
        with np.errstate(invalid="ignore"):
            return float(np.nan_to_num(self.losses(amounts).mean(), nan=np.inf, posinf=np.inf))

    def margins(self, amounts: Floats) -> Floats:
        named = self._named(amounts)
        values = [np.ravel(_with_own(function, named)) for function in self.constraints]
        return np.nan_to_num(np.concatenate([[], *values]) / self.units[1], nan=-np.inf)

    def rank(self, amounts: Floats) -> tuple[float, float]:
        """Order amounts by how far they break the constraints, and then by their risk."""
        return max(-self.margins(amounts).min(initial=0), _SLACK), self.risk(amounts)

    def searched(self) -> tuple[Floats, Floats]:
        def at(amounts: Floats, cases: Indexes) -> Iterator[Losses]:
            for amount in amounts.T:
                values = self.losses(amount)[None]
                yield Losses(DrawnOutcomes(values).rule(cases), values[None])

        nothing, first = np.empty((1, 0)), np.arange(1)
        search = Search(
            at, self.low, self.high, nothing, 1e-8, empty_layout({}, {}), first, points=129
        )
        best = search.minimum()
        return best, search.describe(best).mcse

    def scanned(self) -> tuple["_Problem", list[Floats]]:
        """Return the problem in units of its own, and the best few points of a scan."""
        from scipy.stats import qmc  # slow to import

        size = int(np.ceil(np.log2(_POINTS_AN_AMOUNT * len(self.names))))
        shares = qmc.Sobol(len(self.names), rng=0).random_base2(size)
        # Wide bounds often mean "no bound", so half of the points crowd the lower ones.
        points = self.low + self.width * np.vstack([shares, 1e-6**shares * shares[::-1]])
        margins = np.array([self.margins(point) for point in points])
        ranges = np.ptp(margins.clip(-1e300, 1e300), axis=0)
        scaled = replace(self, units=(1.0, np.where((ranges > 0) & (ranges < 1e300), ranges, 1.0)))
        ranks = [scaled.rank(point) for point in points]
        order = sorted(range(len(points)), key=ranks.__getitem__)
        risks = [ranks[at][1] for at in order[: len(order) // 4] if ranks[at][1] < np.inf]
        unit = float(np.ptp(risks)) if risks else 0.0
        return replace(scaled, units=(unit or 1.0, scaled.units[1])), list(points[order[:_STARTS]])

    def descended(self, start: Floats, steps: Iterable[float] = _STEPS) -> Floats:
        """Return the best point that SLSQP reaches from `start`."""
        from scipy import optimize  # slow to import

        best = start
        for step in steps:
            # An amount that lies near its lower bound is measured by its distance from that.
            unit = np.minimum(self.width, np.maximum(4 * (best - self.low), step * self.width))
            origin, level = best, self.risk(best)

            def place(x: Floats, origin: Floats = origin, unit: Floats = unit) -> Floats:
                return (origin + (x - 1) * unit).clip(self.low, self.high)

            def height(x: Floats, level: float = level) -> float:
                return float(
                    np.nan_to_num((self.risk(place(x)) - level) / self.units[0]).clip(-1e9, 1e9)
                )

            room = [
                1 + np.divide(end - origin, unit, out=np.zeros(len(unit)), where=unit > 0)
                for end in (self.low, self.high)
            ]
            limits = {"type": "ineq", "fun": lambda x: self.margins(place(x)).clip(-1e9, 1e9)}
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                found = optimize.minimize(
                    height,
                    np.ones(len(best)),
                    method="SLSQP",
                    jac="3-point",
                    bounds=optimize.Bounds(*room),
                    constraints=[limits] * bool(self.constraints),
                    options={"finite_diff_rel_step": step, "ftol": 1e-3 * step**2, "maxiter": 40},
                )
            best = min(best, place(found.x), key=self.rank)
        return best

    def require_feasible(self, amounts: Floats) -> None:
        if (broken := self.margins(amounts) < -_SLACK).any():
            raise ValueError(
                f"Found no amounts within the bounds that meet the constraints; the nearest, "
                f"{self._named(amounts)}, break those at {listing(np.flatnonzero(broken))}. Each "
                "must come out at or above 0. Relax them, or widen the bounds."
            )

    def batch_error(self, best: Floats) -> Floats:
        """Return the optimum's error, from its spread over runs of the draws (batch means)."""
        count = len(self.losses(best))
        if count < _BATCHES * _FEWEST_IN_A_BATCH:
            return np.full(len(best), np.nan)
        edges = np.linspace(0, count, _BATCHES + 1).astype(int)
        parts = (replace(self, batch=slice(*pair)) for pair in pairwise(edges))
        optima = [part.descended(best, _STEPS[:3]) for part in parts]
        return np.std(optima, axis=0, ddof=1) / np.sqrt(_BATCHES)

    def _named(self, amounts: Floats) -> dict[str, float]:
        return dict(zip(self.names, amounts.tolist(), strict=True))


def _with_own(function: Callable[..., Any], amounts: dict[str, float]) -> Any:
    """Call a constraint with the amounts that it names, or with all if it takes any name."""
    own = inspect.signature(function).parameters
    if any(x.kind is x.VAR_KEYWORD for x in own.values()):
        return function(**amounts)
    if unknown := [name for name, x in own.items() if name not in amounts and x.default is x.empty]:
        raise ValueError(
            f"A constraint takes {listing(unknown)}, but the amounts are {listing(amounts)}. "
            "Name its arguments as in bounds=."
        )
    return function(**{name: value for name, value in amounts.items() if name in own})


def _checked_bounds(bounds: Any) -> tuple[list[str], Floats, Floats]:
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
