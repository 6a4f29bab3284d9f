"""Labels, numbers and values as a reader sees them."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from ..core.errors import plain

_WORD = re.compile(r"(?:\([^()]{1,22}\)\S*|\S+(?: = \S{1,8}(?!\S))?) ?")  # "x = 1" stays whole
_LONGEST_WORD = 48


def wrapped(text: object, width: int = 24, lines: int = 2) -> str:
    """Wrap a label between words. A long one loses its middle, since endings often differ."""
    joined = " ".join(str(plain(text)).split())
    words = [
        part
        for word in _WORD.findall(joined)
        for part in (re.findall(r"[^_]*_|[^_]+", word) if len(word) > width + 8 else [word])
    ]
    words = [x if len(x) <= _LONGEST_WORD else f"{x[:18]}…{x[-18:]}" for x in words]
    rows, keep = _filled(words, width), min(len(words), width * lines)
    while len(rows) > lines and keep > 2:
        keep -= 1
        rows = _filled([*words[: (keep + 1) // 2], "… ", *words[-(keep // 2) :]], width)
    return "\n".join([*rows[: lines - 1], " ".join(rows[lines - 1 :])]).strip()


def _filled(words: Iterable[str], width: int) -> list[str]:
    rows = [""]
    for word in words:
        if rows[-1] and len(rows[-1] + word.rstrip()) > width:
            rows.append("")
        rows[-1] += word
    return [row.rstrip() for row in rows]


def number(value: float) -> str:
    """Write a number in three digits, or in full if it is large."""
    return f"{float(value):,.0f}" if abs(value) >= 999.5 else f"{float(value) + 0.0:.3g}"


def percent(share: float) -> str:
    return f"{number(100 * share)}%"


def tick_text(value: float, *, grouped: bool, as_percent: bool = False) -> str:
    """Write a round number. Thousands are `grouped` only on request, which spares years."""
    # Adding 0.0 turns -0.0 into 0.0.
    if as_percent:
        return f"{100 * value + 0.0:.10g}%"
    separator = "," if grouped else ""
    return f"{value + 0.0:{separator}.12g}".replace("-", "\N{MINUS SIGN}")


def value_text(value: object) -> str:
    """Write the value of a feature."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, np.timedelta64 | pd.Timedelta):
        return f"{number(value / np.timedelta64(1, 'D'))} days"
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"


def with_interval(text: str, source: xr.Dataset | xr.DataArray) -> str:
    """Add the mass of a result's intervals to an axis label."""
    mass = source.attrs.get("ci_prob")
    return text if mass is None else f"{text} ({100 * mass:g}% interval)"


def labelled(label: Hashable, text: Hashable) -> Hashable:
    """Put the user's name for a whole plot, if there is one, before that of one of its series."""
    return text if label is None else label if text is None else f"{label}: {text}"
