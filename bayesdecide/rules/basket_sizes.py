"""The counts of itemsets that the sizes of the baskets alone would give.

Baskets are put in classes of similar size. Within a class every item has a weight, and a basket of
size s is a set of s items, drawn with a chance in proportion to the product of their weights. That
is conditional Poisson sampling (Chen, Dempster and Liu 1994), or the Rasch model. The weights are
fitted to the items' counts in the class, so an item may suit big baskets more than others do.
"""

from functools import singledispatch
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import map_blocks
from ..kernels.compiling import kernel

type Integers = NDArray[np.int64]
type Complexes = NDArray[np.complex128]

_COORDS = ("basket_size", "basket_size_count", "size_class_start", "size_class_count")
# The least size of each class. Sizes 1 and 2 share one, as there a pair is the whole basket.
_CLASS_STARTS = np.unique(np.append(0, np.round(3 * 2 ** np.arange(0, 19, 1 / 8)))).astype(np.int64)
_LEAST_BASKETS = 30
_NODES, _PERIOD_SDS = 12, 8
_MOST_STEPS, _TOLERANCE, _MOST_LOGIT = 200, 0.01, 25.0


class SizeCounts(NamedTuple):
    """The number of baskets of each size from 0, and of each item in each class of sizes."""

    baskets: Integers
    items: Integers  # (class, item)


class _GroupedItems(NamedTuple):
    """A class's items. Those with the same count have the same weight, so each kind is held once.

    The items that were not mined are known only in sum, and are taken to be rare.
    """

    sizes: Integers
    baskets: Integers
    counts: Integers
    repeats: Integers
    others: int


@singledispatch
def count_by_size(coded: Any, items: NDArray[np.intp]) -> SizeCounts:
    """Count the baskets by size, and these `items` by the class of their baskets' size."""
    return count_part_by_size(coded, items, len(coded.labels))


def count_part_by_size(part: Any, items: NDArray[np.intp], labels: int) -> SizeCounts:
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


def size_coords(counts: SizeCounts) -> dict[str, Any]:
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
    """Tell whether `rules` carry the coordinates of `size_coords`."""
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
        own = (classes >= run.start) & (classes < run.stop) & (baskets > 0)
        return _expected_in_class(sizes[own], baskets[own], table[run].sum(axis=0), sets)

    held = np.bincount(classes, baskets)
    # Baskets that are all the same, such as a kit, say no more about size than one of them does.
    alike = (table == held[:, None]).sum(axis=1) * held == np.bincount(classes, baskets * sizes)
    runs = _joined(np.where(alike, np.minimum(held, 1), held))
    return sum(map_blocks(in_classes, runs, label="Sizes"), np.zeros(len(sets)))


def _joined(baskets: Floats) -> list[slice]:
    """Join neighbouring classes: weights fitted to a few baskets would explain any pattern away."""
    cuts = [len(baskets)]
    for at in range(len(baskets) - 1, 0, -1):
        if min(baskets[at : cuts[0]].sum(), baskets[:at].sum()) >= _LEAST_BASKETS:
            cuts.insert(0, at)
    return [slice(*pair) for pair in pairwise([0, *cuts])]


def _class_of(sizes: Any) -> Any:
    return np.searchsorted(_CLASS_STARTS, sizes, "right") - 1


def _expected_in_class(sizes: Integers, baskets: Integers, counts: Integers, sets: Any) -> Floats:
    if not counts.any():
        return np.zeros(len(sets))
    distinct, kinds, repeats = np.unique(counts, return_inverse=True, return_counts=True)
    weights, factors = _fit(
        _GroupedItems(sizes, baskets, distinct, repeats, int(sizes @ baskets - counts.sum()))
    )
    factors[distinct == 0] = 0
    return _sum_products(sets, kinds, weights, factors)


def _fit(items: _GroupedItems) -> tuple[Complexes, Complexes]:
    """Scale the weights until the items' expected counts are their counts. See `_quadrature`."""
    total = items.baskets.sum()
    wanted = _logits(items.counts / total)
    logits, rate, shifts = wanted.copy(), items.others / total, np.zeros(len(items.sizes))
    # A hundredth of a count's standard error, however many baskets there are.
    allowed = _TOLERANCE * np.sqrt(items.counts * (1 - items.counts / total) + 1)
    for _ in range(_MOST_STEPS):
        weights, factors = _quadrature(items, logits, rate, shifts)
        expected = (factors @ weights).real
        if (np.abs(expected - items.counts) <= allowed).all():
            break
        # Items compete for a basket's places, so a whole step would overshoot by up to as much.
        logits += 0.7 * (wanted - _logits(expected / total))
        if items.others:
            left = float(items.sizes @ items.baskets - items.repeats @ expected)
            rate *= (items.others / max(left, items.others / 10)) ** 0.7
    return weights, factors


def _logits(shares: Floats) -> Floats:
    least = np.exp(-_MOST_LOGIT)
    shares = np.clip(shares, least, 1 - least)
    return np.log(shares / (1 - shares))


def _quadrature(
    items: _GroupedItems, logits: Floats, rate: float, shifts: Floats
) -> tuple[Complexes, Complexes]:
    """Return weights (node) and factors (item, node) that give any set's expected count.

    The count is the real part of the sum over nodes of the weight times its items' factors. Given
    their number, independent items are a conditional Poisson sample, and the chance of that number
    is a Fourier sum of their characteristic function. Each size has its own few nodes.
    """
    chances, variance = _centre(items, logits, rate, shifts)
    period = 2 * np.maximum(np.ceil(_PERIOD_SDS * np.sqrt(variance) / 2), _NODES - 1) + 1
    angles = 2 * np.pi * np.arange(_NODES) / period[:, None]
    turns = np.exp(1j * angles)
    held = chances[:, :, None] * turns
    either = 1 - chances[:, :, None] + held
    logs = np.tensordot(items.repeats, np.log(either), 1) - 1j * angles * items.sizes[:, None]
    weights = np.exp(logs + rate * np.exp(shifts)[:, None] * (turns - 1))
    weights[:, 1:] *= 2  # for the conjugate nodes
    weights *= (items.baskets / weights.real.sum(axis=1))[:, None]
    return weights.ravel(), (held / either).reshape(len(logits), -1)


def _centre(
    items: _GroupedItems, logits: Floats, rate: float, shifts: Floats
) -> tuple[Floats, Floats]:
    """Move `shifts` until independent items give each size on average, where the sum is accurate.

    Returns the chances (item, size), and the variance of the number of items.
    """
    for _ in range(_MOST_STEPS):
        chances, others = 1 / (1 + np.exp(-logits[:, None] - shifts)), rate * np.exp(shifts)
        variance = items.repeats @ (chances * (1 - chances)) + others
        short = items.sizes - items.repeats @ chances - others
        off = np.abs(short) > 0.1
        if not off.any():
            break
        shifts[off] += np.clip(short[off] / variance[off], -1, 1)
    return chances, variance


@kernel
def _count(starts: Any, codes: Any, classes: Any, places: Any, table: Any) -> None:
    for basket in range(len(starts) - 1):
        row = table[classes[np.uint32(starts[basket + 1] - starts[basket])]]
        for entry in range(starts[basket], starts[basket + 1]):
            row[places[codes[entry]]] += 1


@kernel
def _sum_products(sets: Any, kinds: Any, weights: Any, factors: Any) -> Any:
    sums, terms = np.empty(len(sets)), np.empty_like(weights)
    for row in range(len(sets)):
        for node in range(len(terms)):
            terms[node] = weights[node]
        for item in sets[row]:
            if item >= 0:
                own = factors[kinds[item]]
                for node in range(len(terms)):
                    terms[node] *= own[node]
        sums[row] = max(terms.sum().real, 0.0)
    return sums
