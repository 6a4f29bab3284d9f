"""Pairing cases with a loss table: matched by label, then read together in blocks."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.arrays import with_obs
from ..core.blocks import row_blocks
from ..core.cases import BLOCK_VALUES, Cases, Reader, block_reader, coords_within, precision_of
from ..core.errors import listing
from ..core.labels import REJECT, match
from ..core.samples import SampleDims, find_sample_dims
from .two_states import MOST_ACTIONS


@dataclass(frozen=True)
class PricedCases:
    """Cases and their costs on the same labels.

    `costs` reads (case, action, state, draw) blocks, with the states in the order of the cases
    and the actions in their order of precedence in a tie: ``actions[precedence]``.
    """

    cases: Cases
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

    def blocks(self) -> list[slice]:
        """Split the cases into blocks of a bounded number of values."""
        states, actions = self.cases.layout.sizes["state"], len(self.actions)
        varying = actions * states * (self.costs(slice(0, 1)).shape[-1] if self.count else 1)
        return row_blocks(
            self.count,
            BLOCK_VALUES
            // max(
                (states if states == 2 and actions <= MOST_ACTIONS else max(states, actions))
                * self.draws,
                varying,
            ),
        )

    def read(self, rows: slice) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the probabilities, with every draw, and the costs of some cases."""
        probabilities = self.cases.read(rows)
        if probabilities.shape[-1] != self.draws:
            probabilities = np.repeat(probabilities, self.draws, axis=-1)
        return probabilities, self.costs(rows)


def price(cases: Cases, loss: xr.DataArray, sample_dims: SampleDims = None) -> PricedCases:
    """Match a checked loss table to the cases."""
    loss = match(with_obs(loss), cases.layout, names=("the loss table", "the probabilities"))
    named = find_sample_dims(loss, cases.layout, named=sample_dims)
    loss_samples = {dim: loss.sizes[dim] for dim in named if dim in loss.dims}
    loss_cases = {
        d: n for d, n in loss.sizes.items() if d not in ("action", "state", *loss_samples)
    }
    samples = _shared("draws", cases.sample_sizes, loss_samples)
    case_sizes = _shared("cases", cases.case_sizes, loss_cases)
    actions = loss["action"].values
    precedence = np.argsort([action != REJECT for action in actions.tolist()], kind="stable")
    labelled = {**coords_within(loss, case_sizes).indexes}.keys() - cases.layout.indexes.keys()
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
