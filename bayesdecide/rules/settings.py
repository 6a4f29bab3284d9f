"""Checking the miners' arguments."""

import difflib
import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import listing, plain
from .aliases import Labels


def whole_number(value: Any, name: str) -> int:
    """Return a whole number of at least 1."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not value >= 1 or value % 1:
        raise ValueError(f"{name} is {plain(value)!r}; give a whole number of at least 1.")
    return int(value)


def share(value: float, name: str, *, zero: bool = False, hint: str = "") -> float:
    """Return a number up to 1 as it was typed: a float32 0.07 is 0.07."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not 0 <= value <= 1 or not (zero or value):
        lowest = "from 0 to" if zero else "above 0 and at most"
        raise ValueError(f"{name} is {plain(value)!r}; give a share {lowest} 1.{hint}")
    return float(str(value)) if isinstance(value, np.floating) else float(value)


def resolve_min_count(min_support: float | None, min_count: int | None, baskets: int) -> int:
    """Return the least count whose support, as a float, is not under the threshold."""
    if (min_support is None) == (min_count is None):
        raise ValueError(
            "Give exactly one of min_support, a share of the baskets such as 0.01, and min_count, "
            "a number of baskets."
        )
    if min_support is None:
        return min(whole_number(min_count, "min_count"), baskets + 1)
    support = share(min_support, "min_support", hint=" For a number of baskets, use min_count.")
    near = math.ceil(support * baskets)
    return next(count for count in range(max(near - 1, 1), near + 2) if count / baskets >= support)


def item_mask(wanted: Any, labels: Labels, name: str) -> NDArray[np.bool_]:
    """Mark the items named by one label or several. A table's column stands for all its items."""
    if wanted is None:
        return np.ones(len(labels), bool)
    names = labels.tolist()
    code = dict(zip(names, range(len(names)), strict=True))
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    if not several or (isinstance(wanted, tuple) and wanted in code):
        wanted = [wanted]
    mask = np.zeros(len(names), bool)
    for label in wanted:
        mask[code[label] if label in code else _column_items(label, names, name)] = True
    if not mask.any():
        raise ValueError(f"{name} names no item. Name some, or leave it out to allow any.")
    return mask


def _column_items(label: Hashable, names: list[Hashable], name: str) -> list[int]:
    if found := [at for at, item in enumerate(names) if str(item).startswith(f"{label}=")]:
        return found
    by_text = {str(item): item for item in names}
    close = [by_text[text] for text in difflib.get_close_matches(str(label), by_text)]
    raise ValueError(
        f"{name} names {plain(label)!r}, which is not an item of these baskets. "
        + (f"The closest are {listing(close)}." if close else f"They hold {listing(names)}.")
    )
