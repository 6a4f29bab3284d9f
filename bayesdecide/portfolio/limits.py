"""Limits on how often, or for how much, actions are taken."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array
from ..core.errors import listing
from ..core.labels import label_array, match, name_case, position, positions

type Bounds = float | Sequence[float | None] | None  # the most, or (least, most)


@dataclass(frozen=True)
class Limit:
    """Bounds on the total of `usage`, which is (case, action), or (1, action) for a count."""

    name: Hashable
    least: float
    most: float
    usage: Floats
    is_count: bool

    def __str__(self) -> str:
        sides = {"at least": self.least, "at most": self.most}
        bounds = [f"{side} {bound:,.12g}" for side, bound in sides.items() if np.isfinite(bound)]
        return f"{self.name!r} ({' and '.join(bounds)})"

    def used(self, choices: NDArray[np.integer]) -> float:
        """Return how much of the limit some decisions take up."""
        usage = np.broadcast_to(self.usage, (len(choices), self.usage.shape[1]))
        return float(usage[np.arange(len(choices)), choices].sum())

    def require_reachable(self, lowest: float, highest: float) -> None:
        """Raise if no use between the extremes that the cases allow meets this limit."""
        if lowest > self.most + 1e-12 * abs(lowest) or highest < self.least - 1e-12 * abs(highest):
            raise ValueError(
                f"The limit {self} cannot be met: the actions allowed for these cases use from "
                f"{lowest:,.12g} to {highest:,.12g}. Relax it, or allow another action."
            )


def read_limits(
    limits: Mapping[Hashable, Bounds],
    weights: Mapping[Hashable, object] | None,
    actions: NDArray[np.generic],
    cases: xr.DataArray,
) -> list[Limit]:
    """Check the `limits` and `weights` of `allocate`, and return a `Limit` for each limit."""
    weights = {} if weights is None else weights
    if not isinstance(limits, Mapping) or not limits or not isinstance(weights, Mapping):
        raise ValueError(
            "Give limits as {action: most}, such as {'reject': 50}, and any weights as "
            "{action: what each case uses}."
        )
    if stray := [name for name in weights if position(limits, name) < 0]:
        raise ValueError(
            f"There are weights for {listing(stray)}, but the limits are {listing(limits)}. "
            "Give each set of weights the name of its limit."
        )
    uses = {position(limits, name): weight for name, weight in weights.items()}
    return [
        _limit(name, bound, uses.get(at, 1), actions, cases)
        for at, (name, bound) in enumerate(limits.items())
    ]


def _limit(
    name: Hashable, bound: Bounds, weight: object, actions: NDArray[np.generic], cases: xr.DataArray
) -> Limit:
    uses = weight if isinstance(weight, Mapping) else {name: weight}
    columns = positions(actions, label_array(uses))
    if not uses or columns.min() < 0:
        raise ValueError(
            f"The limit {name!r} is on {listing(uses)}, but the actions are {listing(actions)}. "
            "Name it after an action, or give it weights of the form {action: what a case uses}."
        )
    is_count = all(isinstance(use, Real) and use == 1 for use in uses.values())
    usage = np.zeros((1 if is_count else cases.size, len(actions)))
    for column, use in zip(columns, uses.values(), strict=True):
        usage[:, column] = 1 if is_count else _amounts(use, cases, name)
    least, most = _bounds(name, bound)
    if is_count:
        # A share of the cases, such as 0.07 * 100, may miss its whole number by a rounding error.
        least, most = float(np.ceil(least - 1e-9)), float(np.floor(most + 1e-9))
    if least > most:
        raise ValueError(f"The limit {name!r} cannot be met: nothing lies within {bound!r}.")
    return Limit(name, least, most, usage, is_count)


def _bounds(name: Hashable, bound: Bounds) -> tuple[float, float]:
    pair = bound if isinstance(bound, tuple | list) and len(bound) == 2 else (None, bound)
    ends = [
        np.asarray(open_end if end is None else end)
        for end, open_end in zip(pair, (-np.inf, np.inf), strict=True)
    ]
    if any(end.ndim or end.dtype.kind not in "iuf" or np.isnan(end) for end in ends):
        raise ValueError(
            f"The limit {name!r} is {bound!r}; give the most that is allowed, or (least, most)."
        )
    return float(ends[0]), float(ends[1])


def _amounts(use: object, cases: xr.DataArray, name: Hashable) -> NDArray[np.generic]:
    amounts = per_case(use, cases, f"the weights of {name!r}")
    if amounts.dtype.kind not in "biuf":
        raise ValueError(f"The weights of {name!r} are {listing(amounts, most=3)}; give numbers.")
    finite = np.isfinite(amounts)
    if not finite.all():
        case = name_case(cases, cases.dims, int(finite.argmin()))
        raise ValueError(f"The weight of {name!r} is NaN or infinite for {case}. Give a number.")
    return amounts


def per_case(values: object, cases: xr.DataArray, name: str) -> NDArray[np.generic]:
    """Return one value for each of the flattened `cases`.

    A DataArray or Series is matched by label, a plain array by length, and a scalar goes to all.
    """
    along = cases.dims[0] if cases.ndim == 1 else "obs"
    array = as_array(values, name, along)
    if set(array.dims) - set(cases.dims):
        raise ValueError(
            f"The dims of {name} are {listing(array.dims)}, but the cases lie on "
            f"{listing(cases.dims)}. Give one value for each case, or one for all."
        )
    matched = match(array, cases, names=(name, "the cases"))
    return np.ravel(matched.variable.set_dims(cases.sizes).values)
