"""Recommending items for new baskets."""

import json

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.blocks import map_blocks, row_blocks
from ..core.errors import listing
from ..core.tables import as_table
from ..kernels.compiling import kernel
from .aliases import Int64s, ItemCodes, Labels, Positions, UInt32s
from .basket_codes import CodedBaskets, recode
from .encoding import Encoded, encode, is_table
from .partitioned import PartitionedBaskets
from .results import item_labels, on_rule_dim, read_rules, sort_key
from .settings import whole_number

_BLOCK_CHECKS, _BLOCK_BASKETS = 200_000_000, 10_000


def recommend(
    rules: xr.Dataset, baskets: object, *, top: int | None = 5, by: str = "confidence"
) -> xr.Dataset:
    """Suggest for each basket the items that its rules point to and that it lacks.

    A rule applies if the basket holds its whole antecedent. Each item is suggested once, by its
    best rule; among equals, by the more frequent one.

    Parameters
    ----------
    rules : Dataset
        From `apriori`, `credible` or `prune`.
    baskets : baskets
        Anything that the function `baskets` takes. A table is binned as the mined one was.
    top : int or None
        The most items for one basket.
    by : str
        The variable of `rules` that ranks them, such as ``"lift"`` or ``"shrunk_lift"``. The
        highest is best, but of ``"p_value"`` and ``"q_value"`` the lowest.

    Returns
    -------
    Dataset
        On the dim ``recommendation``, basket by basket and best first: ``basket`` (its label),
        ``rank`` from 1, ``item``, ``rule`` (its label), and that rule's ``support``,
        ``confidence``, ``lift`` and `by`.

    Examples
    --------
    >>> from bayesdecide import apriori
    >>> rules = apriori(2 * [["a", "c"], ["b", "c"]], min_count=2, min_confidence=1)
    >>> recommend(rules, [["a", "b"]])["item"].values.tolist()
    ['c']
    """
    rules, labels = on_rule_dim(rules), item_labels(rules)
    left, right, counts = read_rules(rules)
    order = np.lexsort((-counts.xy, sort_key(rules, by)))
    coded, ids, _ = _encode_like(rules, baskets)
    coded = coded.load() if isinstance(coded, PartitionedBaskets) else coded
    most = len(labels) if top is None else min(whole_number(top, "top"), len(labels))
    basket, rank, item, rule = _match(_in_terms_of(coded, labels), left[order], right[order], most)
    rule = order[rule]
    shown = [name for name in ("rule", "support", "confidence", "lift", by) if name in rules]
    columns = {
        "basket": basket if ids is None else np.asarray(ids)[basket],
        "rank": rank,
        "item": labels[item],
        **{name: rules[name].values[rule] for name in shown},
    }
    return xr.Dataset({name: ("recommendation", values) for name, values in columns.items()})


def _encode_like(rules: xr.Dataset, data: object) -> Encoded:
    if "bins" not in rules.attrs:
        return encode(_as_present(data, item_labels(rules)))
    edges = json.loads(rules.attrs["bins"])
    if is_table(data):
        table = as_table(data)
        return encode(table, bins={name: edges.get(str(name), "values") for name in table})
    encoded = encode(data)
    theirs = json.loads(encoded.attrs.get("bins", "{}"))
    if differing := [name for name, cuts in theirs.items() if cuts != edges.get(name)]:
        raise ValueError(
            f"These baskets bin {listing(differing)} differently from the rules. Pass the table "
            "itself, which is then binned as the mined one was."
        )
    return encoded


def _as_present(data: object, labels: Labels) -> object:
    """Read numbers under the rules' items as quantities: a few rows would not show that."""
    if not is_table(data):
        return data
    table = as_table(data)
    numbers = all(column.dtype.kind in "biuf" for column in table.values())
    return table > 0 if numbers and not set(table).isdisjoint(labels.tolist()) else data


def _in_terms_of(coded: CodedBaskets, labels: Labels) -> CodedBaskets:
    """Renumber the baskets' items as the rules do, dropping those that no rule can hold."""
    code = {label: at for at, label in enumerate(labels.tolist())}
    basket_labels = coded.labels.tolist()
    renumber = np.array([code.get(label, -1) for label in basket_labels], dtype=int)
    by_spelling = {str(label).strip().casefold(): label for label in code}
    alike = [label for label in basket_labels if str(label).strip().casefold() in by_spelling]
    if alike and (renumber < 0).all():
        raise ValueError(
            f"The baskets hold {alike[0]!r} where the rules have "
            f"{by_spelling[str(alike[0]).strip().casefold()]!r}. Use the same labels in both."
        )
    return recode(coded.starts, coded.codes, labels, renumber)


def _match(coded: CodedBaskets, left: ItemCodes, right: ItemCodes, most: int) -> NDArray[np.int64]:
    """Return basket, rank, item and rule for each suggestion, given the rules best first."""
    # A rule is filed under its rarest item, and checked only against the baskets with that one.
    rarity = np.append(coded.counts, coded.size + 1).astype(np.uint32)
    filed = np.take_along_axis(left, rarity[left].argmin(axis=1, keepdims=True), axis=1)[:, 0]
    by_item = np.argsort(filed, kind="stable")
    bounds = np.searchsorted(filed[by_item], np.arange(len(coded.labels) + 1))
    arrays = (coded.starts, coded.codes, bounds, by_item, left[by_item], right[by_item])
    size = min(_BLOCK_CHECKS // (len(left) + 1), _BLOCK_BASKETS)
    blocks = map_blocks(
        lambda rows: _suggest(*arrays, most, rows.start, rows.stop),
        row_blocks(coded.size, size),
        label="Recommending",
    )
    return np.concatenate(list(blocks)).reshape(-1, 4).T


@kernel
def _suggest(
    starts: UInt32s, codes: UInt32s, bounds: Positions, ranks: Positions, left: ItemCodes,
    right: ItemCodes, most: int, start: int, stop: int,
) -> Int64s:  # fmt: skip
    """Return (basket, rank, item, rule) for each suggestion, flattened.

    The rules filed under item ``i`` run from ``bounds[i]`` to ``bounds[i + 1]``. `held` and
    `offered` hold the last basket that had, or was offered, each item, so they are never cleared.
    """
    items, found = len(bounds) - 1, [0 for _ in range(0)]
    held, offered = np.full(items, -1), np.full(items, -1)
    best, keys = np.empty(items, np.int64), np.empty(items, np.int64)
    for basket in range(start, stop):
        contents, offers = codes[starts[basket] : starts[basket + 1]], 0
        for item in contents:
            held[item] = basket
        for trigger in contents:
            for rule in range(bounds[trigger], bounds[trigger + 1]):
                applies = True
                for column in range(left.shape[1]):
                    applies &= left[rule, column] < 0 or held[left[rule, column]] == basket
                for column in range(right.shape[1] if applies else 0):
                    code = right[rule, column]
                    if code < 0 or held[code] == basket:
                        continue
                    if offered[code] != basket:
                        offered[code], best[code], keys[offers] = basket, ranks[rule], code
                        offers += 1
                    best[code] = min(best[code], ranks[rule])
        for at in range(offers):
            keys[at] += best[keys[at]] * items
        keys[:offers].sort()
        for at in range(min(offers, most)):
            for value in (basket, at + 1, keys[at] % items, keys[at] // items):
                found.append(value)
    return np.array(found)
