"""The counts of itemsets that the sizes of the baskets alone would give.

Baskets are put in classes of similar size. Within a class every item has a weight, and a basket of
size s is a set of s items, drawn with probability proportional to the product of their weights.
That is conditional Poisson sampling (Chen, Dempster and Liu 1994), or the Rasch model. The weights
are fitted to the items' counts in the class, so an item may suit big baskets more than others do.
"""

from functools import singledispatch
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..kernels.compiling import kernel
from .aliases import Int64s, ItemCodes, Positions, UInt32s
from .basket_codes import CodedBaskets
from .results import DimsAndData

type Complexes = NDArray[np.complex128]

_COORDS = ("basket_size", "basket_size_count", "size_class_start", "size_class_count")
# The least size of each class. Sizes 1 and 2 share one, as there a pair is the whole basket.
_CLASS_STARTS = np.unique(np.append(0, np.round(3 * 2 ** np.arange(0, 19, 1 / 8)))).astype(np.int64)
_MIN_BASKETS = 30
_NODES, _PERIOD_SDS = 12, 8
_MAX_STEPS, _TOLERANCE, _MAX_LOGIT = 200, 0.01, 25.0


class SizeCounts(NamedTuple):
    """The number of baskets of each size from 0, and of each item in each class of sizes."""

    baskets: Int64s
    items: Int64s  # (class, item)


class _GroupedItems(NamedTuple):
    """The items of one size class, grouped by count, since equal counts get equal weights.

    There are `baskets` of each of the `sizes`, and `repeats` items with each of the `counts`.
    `others` is the total count of the items that were not mined, each of which is taken to be rare.
    """

    sizes: Int64s
    baskets: Int64s
    counts: Int64s
    repeats: Int64s
    others: int


@singledispatch
def count_by_size(coded: Any, items: NDArray[np.intp]) -> SizeCounts:
    """Count the baskets by size, and these `items` by the class of their baskets' size."""
    return count_part_by_size(coded, items, len(coded.labels))


def count_part_by_size(part: CodedBaskets, items: NDArray[np.intp], labels: int) -> SizeCounts:
    """Do the work of `count_by_size` for baskets whose codes stand for this many `labels`."""
    baskets = np.bincount(np.diff(part.starts))
    classes = _class_of(np.arange(len(baskets)))
    places = np.full(labels, len(items), np.uint32)
    places[items] = np.arange(len(items))
    table = np.zeros((classes[-1] + 1, len(items) + 1), np.int64)
    _count(part.starts, part.codes, classes, places, table)
    return SizeCounts(baskets, table[:, :-1])


def add_counts(first: SizeCounts, second: SizeCounts) -> SizeCounts:
    """Return the counts of two runs of baskets together."""
    short, long = sorted((first, second), key=lambda counts: len(counts.baskets))
    total = SizeCounts(long.baskets.copy(), long.items.copy())
    for whole, part in zip(total, short, strict=True):
        whole[: len(part)] += part
    return total


def size_coords(counts: SizeCounts) -> dict[str, DimsAndData]:
    """Return the coordinates in which rules carry these counts."""
    sizes = np.flatnonzero(counts.baskets)
    classes = np.unique(_class_of(sizes))
    values = (
        ("distinct_size", sizes),
        ("distinct_size", counts.baskets[sizes]),
        ("size_class", _CLASS_STARTS[classes]),
        (("size_class", "item"), counts.items[classes]),
    )
    return dict(zip(_COORDS, values, strict=True))


def has_sizes(rules: xr.Dataset) -> bool:
    """Return whether `rules` carry the coordinates of `size_coords`."""
    return all(name in rules.coords for name in _COORDS)


def expected_counts(rules: xr.Dataset, sets: NDArray[np.signedinteger]) -> Floats:
    """Return the number of baskets expected to hold each row of `sets`, from their sizes alone."""
    sizes, baskets, starts = (np.atleast_1d(rules[name].values) for name in _COORDS[:3])
    if baskets.sum() != rules.attrs["n_baskets"] or len(starts) != len(set(_class_of(sizes))):
        raise ValueError("Some basket sizes were selected away. Select along 'rule' only.")
    table = rules[_COORDS[3]].transpose(..., "item").values.reshape(len(starts), -1)
    table = table[:, np.argsort(rules["item_code"].values)].astype(np.int64)

    classes, baskets = np.searchsorted(starts, sizes, "right") - 1, baskets * (sizes > 0)

    def in_classes(run: slice) -> Floats:
        in_run = (classes >= run.start) & (classes < run.stop) & (baskets > 0)
        return _expected_in_class(sizes[in_run], baskets[in_run], table[run].sum(axis=0), sets)

    class_baskets = np.bincount(classes, baskets)
    # Baskets that are all the same, such as a kit, say no more about size than one of them does.
    identical = (table == class_baskets[:, None]).sum(axis=1) * class_baskets == np.bincount(
        classes, baskets * sizes
    )
    runs = _merge_small_classes(np.where(identical, np.minimum(class_baskets, 1), class_baskets))
    return sum(map_blocks(in_classes, runs, label="Sizes"), np.zeros(len(sets)))


def _merge_small_classes(baskets: Floats) -> list[slice]:
    """Join neighbouring classes: weights fitted to a few baskets would explain any pattern away."""
    cuts = [len(baskets)]
    for at in range(len(baskets) - 1, 0, -1):
        if min(baskets[at : cuts[0]].sum(), baskets[:at].sum()) >= _MIN_BASKETS:
            cuts.insert(0, at)
    return [slice(*pair) for pair in pairwise([0, *cuts])]


def _class_of(sizes: ArrayLike) -> Positions:
    return np.searchsorted(_CLASS_STARTS, sizes, "right") - 1


def _expected_in_class(sizes: Int64s, baskets: Int64s, counts: Int64s, sets: ItemCodes) -> Floats:
    if not counts.any():
        return np.zeros(len(sets))
    distinct, groups, repeats = np.unique(counts, return_inverse=True, return_counts=True)
    weights, factors = _fit(
        _GroupedItems(sizes, baskets, distinct, repeats, int(sizes @ baskets - counts.sum()))
    )
    factors[distinct == 0] = 0
    return _sum_products(sets, groups, weights, factors)


def _fit(items: _GroupedItems) -> tuple[Complexes, Complexes]:
    """Fit the items' weights by iterative scaling, and return the result of `_quadrature`."""
    total = items.baskets.sum()
    target_logits = _logits(items.counts / total)
    logits, rate, shifts = target_logits.copy(), items.others / total, np.zeros(len(items.sizes))
    # A hundredth of a count's standard error, however many baskets there are.
    tolerance = _TOLERANCE * np.sqrt(items.counts * (1 - items.counts / total) + 1)
    for _ in range(_MAX_STEPS):
        weights, factors = _quadrature(items, logits, rate, shifts)
        expected = (factors @ weights).real
        if (np.abs(expected - items.counts) <= tolerance).all():
            break
        # Items compete for a basket's places, so a whole step would overshoot by up to as much.
        logits += 0.7 * (target_logits - _logits(expected / total))
        if items.others:
            left = float(items.sizes @ items.baskets - items.repeats @ expected)
            rate *= (items.others / max(left, items.others / 10)) ** 0.7
    return weights, factors


def _logits(shares: Floats) -> Floats:
    least = np.exp(-_MAX_LOGIT)
    shares = np.clip(shares, least, 1 - least)
    return np.log(shares / (1 - shares))


def _quadrature(
    items: _GroupedItems, logits: Floats, rate: float, shifts: Floats
) -> tuple[Complexes, Complexes]:
    """Return weights (node) and factors (item, node) that give any set's expected count.

    That count is the real part of the sum, over nodes, of the weight times its items' factors.
    Independent Bernoulli items, conditioned on their number, are a conditional Poisson sample. The
    probability of that number comes from inverting their characteristic function, by a discrete
    Fourier sum with a few nodes for each size. The items that were not mined add a Poisson count of
    mean `rate`.
    """
    probabilities, variance = _tilt(items, logits, rate, shifts)
    period = 2 * np.maximum(np.ceil(_PERIOD_SDS * np.sqrt(variance) / 2), _NODES - 1) + 1
    angles = 2 * np.pi * np.arange(_NODES) / period[:, None]
    phases = np.exp(1j * angles)
    present = probabilities[:, :, None] * phases
    characteristic = 1 - probabilities[:, :, None] + present
    logs = (
        np.tensordot(items.repeats, np.log(characteristic), 1) - 1j * angles * items.sizes[:, None]
    )
    weights = np.exp(logs + rate * np.exp(shifts)[:, None] * (phases - 1))
    weights[:, 1:] *= 2  # for the conjugate nodes
    weights *= (items.baskets / weights.real.sum(axis=1))[:, None]
    return weights.ravel(), (present / characteristic).reshape(len(logits), -1)


def _tilt(
    items: _GroupedItems, logits: Floats, rate: float, shifts: Floats
) -> tuple[Floats, Floats]:
    """Update the logits' `shifts`, in place, until the expected number of items is each size.

    This exponential tilting leaves the conditional distribution as it is, and makes the Fourier sum
    accurate. Returns the probabilities (item, size), and the variance of the number of items.
    """
    for _ in range(_MAX_STEPS):
        probabilities, others = 1 / (1 + np.exp(-logits[:, None] - shifts)), rate * np.exp(shifts)
        variance = items.repeats @ (probabilities * (1 - probabilities)) + others
        shortfall = items.sizes - items.repeats @ probabilities - others
        off = np.abs(shortfall) > 0.1
        if not off.any():
            break
        shifts[off] += np.clip(shortfall[off] / variance[off], -1, 1)
    return probabilities, variance


@kernel
def _count(
    starts: UInt32s, codes: UInt32s, classes: Positions, places: UInt32s, table: Int64s
) -> None:
    for basket in range(len(starts) - 1):
        row = table[classes[np.uint32(starts[basket + 1] - starts[basket])]]
        for entry in range(starts[basket], starts[basket + 1]):
            row[places[codes[entry]]] += 1


@kernel
def _sum_products(
    sets: ItemCodes, groups: Positions, weights: Complexes, factors: Complexes
) -> Floats:
    sums, terms = np.empty(len(sets)), np.empty_like(weights)
    for row in range(len(sets)):
        for node in range(len(terms)):
            terms[node] = weights[node]
        for item in sets[row]:
            if item >= 0:
                item_factors = factors[groups[item]]
                for node in range(len(terms)):
                    terms[node] *= item_factors[node]
        sums[row] = max(terms.sum().real, 0.0)
    return sums
