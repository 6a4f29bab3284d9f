"""The colour, dash and marker of a series, and the name and look of each state."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ..core.errors import plain
from ..core.labels import position
from ..decision.loss_tables import abstaining
from ..fit.fitted import Fit
from .inputs import find


class Look(NamedTuple):
    """A series' colour, dash and marker, as aliases that the active style resolves."""

    color: str
    linestyle: str = "C0"
    marker: str = "C0"


MAIN = Look("C0")
INK = Look("B1")
CHOSEN = Look("B1", marker="C4")
GUIDE = Look("B3", "C1")
NEUTRAL = Look("B3", "C2", "C3")  # grey, dotted, crossed: abstaining, wherever it is drawn

MOST_ACTIONS = 12  # more are not told apart by their looks

_DASHES = ("C0", "C1", "C3")
_MARKERS = ("C0", "C2", "C5", "C4", "C1")


def look(position: int) -> Look:
    """Return the look of the series at a position. It differs from others by more than colour."""
    return Look(f"C{position}", _DASHES[position % 3], _MARKERS[position % 5])


class Target(NamedTuple):
    """What is predicted. Of two states, plots are about the `event`, which has the second colour.

    The event is a position among the `states`: the rarer, or the dearer to miss if only costs are
    known.
    """

    name: Hashable | None
    states: list[Any]
    event: int

    @classmethod
    def of_fit(cls, fit: Fit) -> Self:
        counts = fit.training.state_counts() if fit.kind == "states" else np.zeros(1)
        return cls(fit.target, fit.states, _last_least(counts))

    @classmethod
    def of_loss(cls, costs: xr.DataArray) -> Self:
        """Read costs over (action, state)."""
        values = costs.transpose("action", "state").values
        with np.errstate(invalid="ignore"):
            stakes = np.nan_to_num(np.ptp(values, axis=0))
        return cls(None, [*map(plain, costs["state"].values)], _last_least(-stakes))

    @classmethod
    def of_result(cls, result: xr.Dataset, frequency: xr.DataArray) -> Self:
        """Read the attrs ``target`` and ``rarest``. Without the latter, `frequency` tells."""
        states = [*map(plain, np.atleast_1d(result["state"].values))]
        texts, rarest = [*map(str, states)], result.attrs.get("rarest")
        event = texts.index(rarest) if rarest in texts else _last_least(frequency.values)
        return cls(result.attrs.get("target"), states, event)

    def position(self, state: Any) -> int:
        """Find a state. None stands for the event."""
        return self.event if state is None else int(find(self.states, [state], "state")[0])

    def text(self, at: int) -> str:
        return state_text(self.name, self.states[at])

    def look(self, at: int) -> Look:
        return look(int(at == self.event) if len(self.states) == 2 else at)


def state_text(target: Hashable | None, state: Any) -> str:
    """Name a state, as in "status = bad"."""
    return f"{'outcome' if target is None else target} = {plain(state)}"


def action_looks(
    actions: xr.DataArray | xr.Dataset, suited: Iterable[tuple[int, Look]] = ()
) -> dict[Any, Look]:
    """Give the actions of a loss or a result their looks. The one that abstains is grey.

    `suited` pairs the positions of some with the looks of the states in which they are right.
    """
    pairs = list(suited)
    given = dict(reversed(pairs)) | {abstaining(actions): NEUTRAL}
    labels, taken = actions["action"].values, {style for _, style in pairs}
    spare = (x for x in map(look, range(len(labels) + len(taken))) if x not in taken)
    return {plain(label): given.get(at) or next(spare) for at, label in enumerate(labels)}


def loss_looks(costs: xr.DataArray, target: Target) -> dict[Any, Look]:
    """Give the action that is right in a state that state's look. Costs are (action, state)."""
    values = costs.transpose("action", "state").values.astype(float)
    values[np.arange(len(values)) == abstaining(costs)] = np.inf
    best = values.argmin(axis=0)
    states = (position(costs["state"].values, state) for state in target.states)
    return action_looks(costs, [(int(best[x]), target.look(at)) for at, x in enumerate(states)])


def _last_least(values: Any) -> int:
    return int(np.size(values) - 1 - np.ravel(values)[::-1].argmin())
