"""The policy: a loss, its actions, and the options that change a decision."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.arrays import stack_cells, with_obs
from ..core.errors import LimitError, listing
from ..core.labels import label_array, locate, positions, require_distinct
from ..core.tables import Table, as_table, require_columns
from ..predictive import Inputs, with_inputs
from .loss_functions import Function, unwrapped
from .loss_tables import (
    abstaining,
    checked_loss,
    is_undeclared,
    require_abstaining,
    with_abstaining,
)

type Do = Hashable | Mapping[Any, Mapping[Any, object]] | None
type Bound = ArrayLike | str | None  # a number, one for each case, a column's name, or no bound

MOST_ACTIONS = 10_000


@dataclass(frozen=True)
class Policy:
    """How cases are decided.

    Attributes
    ----------
    loss : DataArray or callable
        A table over (action, state), or a function of the outcome and the action.
    actions : DataArray, optional
        The labelled dim ``action``, if the actions are listed.
    bounds : DataArray, optional
        If the action is an amount, its least and greatest over ``cell`` and perhaps the cases.
    do : list or column name, optional
        The inputs that each listed action sets, or the one that an amount is. An action that
        costs the same whatever happens may have None.
    prior, reject_unfamiliar
        As in `Fit.decide`.
    """

    loss: xr.DataArray | Function
    actions: xr.DataArray | None = None
    bounds: xr.DataArray | None = None
    do: Any = None
    prior: Any = None
    reject_unfamiliar: bool = False

    @classmethod
    def of(
        cls,
        loss: Any,
        data: Table | None = None,
        *,
        actions: Iterable[Hashable] | None = None,
        bounds: Sequence[Bound] | None = None,
        do: Do = None,
        prior: Any = None,
        reject_unfamiliar: bool = False,
    ) -> Self:
        """Check the arguments of `Fit.decide`. `data` is the cases' table as the user gave it."""
        if isinstance(loss, str) or callable(loss):
            unwrapped(loss)
            listed = _listed(actions, bounds, do)
            limits = None if bounds is None else on_obs(_bounds(bounds, data), data)
        elif actions is not None or bounds is not None:
            raise ValueError(
                "A loss table lists its own actions. Leave out actions= and bounds=, and take "
                "some of them with loss.sel(action=[...]); or give a function loss(y, action)."
            )
        else:
            loss = on_obs(checked_loss(loss, lazy=True), data)
            listed, limits = loss["action"], None
        policy = cls(loss, listed, limits, None, prior, reject_unfamiliar)
        # Whether a function's "reject" abstains shows only once it meets some outcomes.
        if reject_unfamiliar and (listed is None or not is_undeclared(listed)):
            require_abstaining(listed)
        return policy if do is None else replace(policy, do=policy._settings(do))

    @property
    def abstain(self) -> int:
        """The position of the action that abstains, or -1."""
        return -1 if self.actions is None else abstaining(self.actions)

    @property
    def costs(self) -> xr.DataArray | None:
        """The loss table, if there is one."""
        return self.loss if isinstance(self.loss, xr.DataArray) else None

    def split(self) -> tuple[Callable[..., Self], xr.DataArray | None]:
        """Separate the array that may vary by case, the costs or the bounds, for partitioning.

        Return a function that rebuilds the policy from a partition of that array, and the array.
        """
        if self.costs is None:
            return replace(self, bounds=None)._with_bounds, self.bounds
        return replace(self, loss=self.costs["action"])._with_costs, self.costs

    def require_inputs(self, inputs: Inputs) -> None:
        """Raise unless everything that `do` sets is an input of the model, at a known level."""
        for setting in [{self.do: None}] if self.actions is None else filter(None, self.do):
            for name, value in setting.items():
                _require_input(name, value, inputs)

    def prepared(self, table: xr.Dataset) -> xr.Dataset:
        """Fill in the columns that every action sets, so that the table need not have them."""
        if self.actions is None:
            assert self.bounds is not None
            placeholder = float(self.bounds.values.mean()) if self.bounds.size else 0.0
            return with_inputs(table, {self.do: placeholder})
        settings = [setting for setting in self.do if setting is not None]
        shared = {k: v for k, v in settings[0].items() if all(k in other for other in settings)}
        return with_inputs(table, shared)

    def ignores_outcome(self, action: int) -> bool:
        """Tell whether an action abstains at a cost that no state changes."""
        if self.costs is None or action != self.abstain:
            return False
        costs = self.costs.isel(action=action)
        return bool((costs.min("state") == costs.max("state")).all())

    def _with_bounds(self, bounds: xr.DataArray | None) -> Self:
        return replace(self, bounds=bounds)

    def _with_costs(self, costs: xr.DataArray) -> Self:
        return replace(self, loss=costs)

    def _settings(self, do: Do) -> Hashable | list[dict[Hashable, object] | None]:
        """Check the argument `do`, and return it in the form of the attribute."""
        if not isinstance(do, Mapping | Hashable):
            raise ValueError(
                f"do is a {type(do).__name__}; give the name of the input that the action is, or "
                "{action: {input: value}}."
            )
        if self.actions is None:
            if self.bounds is None or not np.isfinite(self.bounds).all():
                raise ValueError(
                    f"do={do!r} needs the values to try: finite bounds=(low, high), or actions=."
                )
            return do
        labels = self.actions.values
        if not isinstance(do, Mapping):
            return [None if self.ignores_outcome(at) else {do: x} for at, x in enumerate(labels)]
        found = positions(label_array(do), labels)
        absent = [
            x for at, x in enumerate(labels) if found[at] < 0 and not self.ignores_outcome(at)
        ]
        settings = list(do.values())
        if (
            absent
            or (found >= 0).sum() < len(do)
            or not all(isinstance(x, Mapping) for x in settings)
        ):
            raise ValueError(
                f"do names {listing(do)}, but the actions are {listing(labels)}. Give each of "
                "them the inputs that it sets, as {action: {input: value}}; {} sets none."
            )
        return [None if at < 0 else dict(settings[at]) for at in found]


def _listed(actions: Iterable[Hashable] | None, bounds: object, do: Do) -> xr.DataArray | None:
    """Return the checked dim ``action`` of a loss function, or None if none are listed."""
    if actions is None and isinstance(do, Mapping):
        actions = list(do)
    if actions is None:
        return None
    if bounds is not None:
        raise ValueError(
            "Both listed actions and bounds= are given. An action is one or the other."
        )
    if (
        isinstance(actions, str)
        or not isinstance(actions, Iterable)
        or getattr(actions, "ndim", 1) != 1
    ):
        raise ValueError(f"actions is {actions!r}; give a list of them, such as range(200).")
    values = actions.values if isinstance(actions, xr.DataArray) else actions
    labels = label_array(islice(values, MOST_ACTIONS + 1))
    if len(labels) > MOST_ACTIONS:
        raise LimitError(
            f"There are over {MOST_ACTIONS:,} actions, which is the limit. For an amount, give "
            "bounds=(low, high) instead."
        )
    if labels.dtype == object and all(isinstance(x, int | float) for x in labels):
        labels = labels.astype(float)
    if not len(labels):
        raise ValueError("actions is empty. List one or more.")
    require_distinct(labels, "The actions")
    listed = xr.Dataset(coords={"action": labels})["action"]
    if isinstance(actions, xr.DataArray) and {"action", "abstain"} <= set(actions.coords):
        return with_abstaining(listed, abstaining(actions))
    return listed


def _bounds(bounds: Sequence[Bound], data: Table | None) -> xr.DataArray:
    if isinstance(bounds, Mapping | str) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(
            f"bounds is {bounds!r}; give (low, high). Each is a number, None for no bound, a "
            "column's name, or a value for each case."
        )
    ends = {}
    for name, end, unbounded in zip(("lower", "upper"), bounds, (-np.inf, np.inf), strict=True):
        if isinstance(end, str):
            table = xr.Dataset() if data is None else as_table(data)
            require_columns(table, [end], "as a bound")
            end = table[end]
        ends[f"the {name} bound"] = unbounded if end is None else end
    both = with_obs(stack_cells(ends)).compute().astype(float)
    low, high = both.isel(cell=0), both.isel(cell=1)
    if (bad := ~((low <= high) & (low < np.inf) & (high > -np.inf))).any():
        given = listing(both.values.reshape(2, -1)[:, bad.values.argmax()])
        raise ValueError(f"The bounds of {locate(bad)} are {given}. Give numbers, the lower first.")
    return both


def on_obs(array: xr.DataArray, data: Table | None) -> xr.DataArray:
    """Rename the table's own row dim to ``obs`` in an array, as `as_table` will in the table."""
    dims = data.dims if isinstance(data, xr.Dataset) and "obs" not in array.dims else ()
    renamed = {dim: "obs" for dim in dims if dim in array.dims}
    return with_obs(array.rename(renamed) if renamed else array)


def _require_input(name: Hashable, value: ArrayLike | None, inputs: Inputs) -> None:
    """Raise unless the model knows what setting an input does. A `value` of None is any amount."""
    if name not in inputs:
        raise ValueError(
            f"do sets {name!r}, but the model's inputs are {listing(inputs, most=30)}, so that "
            "would change no outcome. Fit a model that uses it, or leave do= out."
        )
    if value is not None and np.ndim(value):
        raise ValueError(f"do sets {name!r} to several values. Give each action one.")
    levels = inputs[name]
    if levels is not None and (
        value is None or positions(label_array(levels), label_array([value]))[0] < 0
    ):
        raise ValueError(
            f"do sets {name!r} to {'any amount' if value is None else listing([value])[1:-1]}, but "
            f"the model knows only {listing(levels)}. Choose among those, with actions= or do=."
        )
