"""Pairing cases with a loss table: matched by label, then read together in blocks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import with_obs
from ..core.blocks import BLOCK_VALUES, row_blocks
from ..core.errors import listing
from ..core.labels import match, name_case
from ..core.layouts import Reader, block_reader, coords_within, empty_layout, precision_of
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from ..predictive import StatePredictive
from .loss_tables import Loss, checked_loss, tie_order
from .probabilities import as_cases
from .two_states import MOST_ACTIONS


@dataclass(frozen=True)
class PricedCases:
    """Cases and their costs on the same labels.

    `costs` reads (case, action, state, draw) blocks, with the states in the order of the cases
    and the actions in their order of precedence in a tie: ``actions[precedence]``.
    """

    cases: StatePredictive
    costs: Reader
    actions: NDArray[Any]
    precedence: NDArray[np.intp]
    case_sizes: dict[Hashable, int]
    case_coords: xr.Coordinates
    draws: int
    precision: float

    @property
    def count(self) -> int:
        """The number of cases."""
        return math.prod(self.case_sizes.values())

    @property
    def case_layout(self) -> xr.DataArray:
        """The dims and labels of the cases alone."""
        return empty_layout(self.case_sizes, self.case_coords)

    @property
    def suits_lines(self) -> bool:
        """Whether the table has the shape for `summarise_lines`, which holds no draws of risks."""
        return self.cases.layout.sizes["state"] == 2 and len(self.actions) <= MOST_ACTIONS

    def name_case(self, position: int) -> str:
        """Name one of the flattened cases by its labels."""
        return name_case(self.case_layout, list(self.case_sizes), position)

    def require_open(self, forbidden: NDArray[np.bool_], first_row: int = 0) -> None:
        """Raise if a case has no action left, given which are forbidden as (case, action)."""
        if (stuck := forbidden.all(axis=1)).any():
            raise ValueError(
                "Every action has an infinite risk for "
                f"{self.name_case(first_row + int(stuck.argmax()))}, so each is forbidden. "
                "Add one that is always allowed, such as reject."
            )

    def blocks(self) -> list[slice]:
        """Split the cases into blocks of a bounded number of values."""
        states, actions = self.cases.layout.sizes["state"], len(self.actions)
        costs = actions * states * (self.costs(slice(0, 1)).shape[-1] if self.count else 1)
        draws = (states if self.suits_lines else max(states, actions)) * self.draws
        return row_blocks(self.count, BLOCK_VALUES // max(costs, draws))

    def read(self, rows: slice) -> tuple[Floats, Floats]:
        """Return the probabilities, with every draw, and the costs of some cases."""
        probabilities = self.cases.probabilities(rows)
        if probabilities.shape[-1] != self.draws:
            probabilities = np.repeat(probabilities, self.draws, axis=-1)
        return probabilities, self.costs(rows)


def price_cases(
    probabilities: Probabilities, loss: Loss, states: Sequence[Any] | None, sample_dims: SampleDims
) -> PricedCases:
    """Check and pair what `decide` takes."""
    loss = checked_loss(loss)
    cases = as_cases(probabilities, loss, states=states, sample_dims=sample_dims)
    return _price(cases, loss, sample_dims)


def price_losses(losses: xr.DataArray, sample_dims: SampleDims = None) -> PricedCases:
    """Return draws of the loss as cases with one certain state, the same sum as in `decide`."""
    if "state" in losses.dims:
        raise ValueError(
            "These losses have a dim 'state'. To weigh states by their probabilities, call "
            "decide(probabilities, loss); if the states are separate cases, rename the dim."
        )
    certain = StatePredictive(
        layout=empty_layout({"state": 1}, {}),
        sample_dims=[],
        probabilities=lambda rows: np.ones((1, 1, 1)),
    )
    return _price(certain, losses.expand_dims("state"), sample_dims)


def _price(cases: StatePredictive, loss: xr.DataArray, sample_dims: SampleDims) -> PricedCases:
    """Match a checked loss table to the cases."""
    loss = match(with_obs(loss), cases.layout, names=("the loss table", "the probabilities"))
    named = find_sample_dims(loss, cases.layout, named=sample_dims)
    loss_samples = {dim: loss.sizes[dim] for dim in named if dim in loss.dims}
    loss_cases = {
        d: n for d, n in loss.sizes.items() if d not in ("action", "state", *loss_samples)
    }
    samples = _shared("draws", cases.sample_sizes, loss_samples)
    if 0 in samples.values():
        raise ValueError(f"The losses hold no draws: their sample dims are {samples}.")
    case_sizes = _shared("cases", cases.case_sizes, loss_cases)
    actions = loss["action"].values
    precedence = tie_order(actions)
    labelled = set(coords_within(loss, case_sizes).indexes) - set(cases.layout.indexes)
    return PricedCases(
        cases=cases,
        costs=_in_order(block_reader(loss, case_sizes, ["action", "state"], samples), precedence),
        actions=actions,
        precedence=precedence,
        case_sizes=case_sizes,
        case_coords=coords_within(loss if labelled else cases.layout, case_sizes),
        draws=math.prod(samples.values()),
        precision=max(cases.precision, precision_of(loss)),
    )


def _in_order(read: Reader, precedence: NDArray[np.intp]) -> Reader:
    if (np.diff(precedence) > 0).all():
        return read
    return lambda rows: read(rows).take(precedence, axis=1)


def _shared(
    what: str, of_cases: dict[Hashable, int], of_loss: dict[Hashable, int]
) -> dict[Hashable, int]:
    """Return the dims of the pair, refusing to cross two dims that probably mean the same thing."""
    if of_cases and of_loss.keys() - of_cases.keys():
        raise ValueError(
            f"The probabilities hold their {what} on {listing(of_cases)}, but the loss table on "
            f"{listing(of_loss)}. Rename, stack or select, so that the two agree."
        )
    return of_cases or of_loss
