"""The colour, dash and marker of a series, and the name and style of each state."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.errors import plain
from ..core.labels import position
from ..decision.loss_tables import abstaining
from ..fit.fitted import Fit
from .inputs import find


class Style(NamedTuple):
    """A series' colour, dash and marker, as aliases that the active style resolves."""

    color: str
    linestyle: str = "C0"
    marker: str = "C0"


MAIN = Style("C0")
INK = Style("B1")
CHOSEN = Style("B1", marker="C4")
GUIDE = Style("B3", "C1")
NEUTRAL = Style("B3", "C2", "C3")  # grey, dotted, crossed: abstaining, wherever it is drawn

MAX_ACTIONS = 12  # more are not told apart by their styles

_DASHES = ("C0", "C1", "C3")
_MARKERS = ("C0", "C2", "C5", "C4", "C1")


def nth_style(position: int) -> Style:
    """Return the style of the series at a position. It differs by more than colour."""
    return Style(f"C{position}", _DASHES[position % 3], _MARKERS[position % 5])


class Target(NamedTuple):
    """What is predicted. Of two states, plots are about the `event`, which has the second colour.

    The event is a position among the `states`: the rarer, or the costlier to miss if only costs
    are known.
    """

    name: Hashable | None
    states: list[Hashable]
    event: int

    @classmethod
    def of_fit(cls, fit: Fit) -> Self:
        counts = fit.training.state_counts() if fit.kind == "states" else np.zeros(1)
        return cls(fit.target, fit.states, _last_argmin(counts))

    @classmethod
    def of_loss(cls, costs: xr.DataArray) -> Self:
        """Read costs over (action, state)."""
        values = costs.transpose("action", "state").values
        with np.errstate(invalid="ignore"):
            stakes = np.nan_to_num(np.ptp(values, axis=0))
        return cls(None, [*map(plain, costs["state"].values)], _last_argmin(-stakes))

    @classmethod
    def of_result(cls, result: xr.Dataset, frequency: xr.DataArray) -> Self:
        """Read the attrs ``target`` and ``rarest``. Without ``rarest``, `frequency` decides."""
        states = [*map(plain, np.atleast_1d(result["state"].values))]
        texts, rarest = [*map(str, states)], result.attrs.get("rarest")
        event = texts.index(rarest) if rarest in texts else _last_argmin(frequency.values)
        return cls(result.attrs.get("target"), states, event)

    def position(self, state: Hashable) -> int:
        """Find a state. None stands for the event."""
        return self.event if state is None else int(find(self.states, [state], "state")[0])

    def text(self, at: int) -> str:
        return state_text(self.name, self.states[at])

    def style(self, at: int) -> Style:
        return nth_style(int(at == self.event) if len(self.states) == 2 else at)


def state_text(target: Hashable | None, state: Hashable) -> str:
    """Name a state, as in "status = bad"."""
    return f"{'outcome' if target is None else target} = {plain(state)}"


def action_styles(
    actions: xr.DataArray | xr.Dataset, suited: Iterable[tuple[int, Style]] = ()
) -> dict[Hashable, Style]:
    """Give each action of a loss or a result its style. The one that abstains is grey.

    `suited` pairs an action's position with the style of the state in which it is the best.
    """
    pairs = list(suited)
    given = dict(reversed(pairs)) | {abstaining(actions): NEUTRAL}
    labels, taken = actions["action"].values, {style for _, style in pairs}
    spare = (x for x in map(nth_style, range(len(labels) + len(taken))) if x not in taken)
    return {plain(label): given.get(at) or next(spare) for at, label in enumerate(labels)}


def loss_styles(costs: xr.DataArray, target: Target) -> dict[Hashable, Style]:
    """Give the best action in each state that state's style. Costs are (action, state)."""
    values = costs.transpose("action", "state").values.astype(float)
    values[np.arange(len(values)) == abstaining(costs)] = np.inf
    best = values.argmin(axis=0)
    states = (position(costs["state"].values, state) for state in target.states)
    return action_styles(costs, [(int(best[x]), target.style(at)) for at, x in enumerate(states)])


def _last_argmin(values: ArrayLike) -> int:
    return int(np.size(values) - 1 - np.ravel(values)[::-1].argmin())
