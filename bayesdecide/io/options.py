"""The options of `read_table`, checked once and passed around as one value."""

import codecs
import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from ..core.tables import as_table, columns_of

READ_AS = "read_as"  # the attr in which a column records how it was read, as JSON
BLANKS = " "  # as a separator: any run of spaces and tabs
WORKBOOK = "cells"  # in place of a separator: those of a workbook that holds fractions
_SEPARATOR_NAMES = {r"\s+": BLANKS, r"\t": "\t", "tab": "\t", "space": BLANKS}


def option(name: str, value: str | bool | int, prefix: str = "") -> str:
    """Spell an option for a message that both Python and command-line users read."""
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{name})"
    shown = [value] if name in ("categorical", "numeric") else value
    return f"{name}={shown!r} (--{prefix}{name} {value!r})"


@dataclass
class Options:
    """How to read one file. `read_table` describes the fields."""

    names: Sequence[str] | None = None
    sep: str | None = None
    index: str | None = None
    header: bool | None = None
    columns: Sequence[str] | None = None
    categorical: Collection[str] | Mapping[str, Collection[Hashable]] | None = None
    numeric: Collection[str] | None = None
    missing: Collection[object] | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    case: str | None = None
    encoding: str | None = None
    skip: int = 0
    sheet: str | None = None
    totals: bool | None = None
    like: Any = None
    flag_prefix: str = ""  # of this file's own flags, where a command reads two files

    def __post_init__(self) -> None:
        for name in ("names", "columns", "categorical", "numeric", "missing"):
            value = getattr(self, name)
            if value is not None and not isinstance(value, Mapping):
                setattr(self, name, [value] if isinstance(value, str | int | float) else [*value])
        if self.sep is not None:
            self.sep = _SEPARATOR_NAMES.get(self.sep, self.sep)
            if len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n\0':
                raise ValueError(
                    f"sep must be one character such as ';', or ' ' for runs of blanks, "
                    f"not {self.sep!r}."
                )
        self._require("decimal", ".", ",")
        self._require("case", "merge", "keep")
        self._require("dayfirst", True, False)
        self._require("totals", True, False)
        self._fit = self.like
        self.like, self.levels = _columns_like(self.like), _levels_of(self.like)
        if self.header is not None and not isinstance(self.header, bool):
            raise ValueError("header is True or False. To pass over lines above it, use skip.")
        if not isinstance(self.skip, int) or self.skip < 0:
            raise ValueError(f"skip is a number of lines, 0 or more, not {self.skip!r}.")
        if both := [name for name in self.numeric or () if name in (self.categorical or ())]:
            raise ValueError(f"{both} cannot be both numeric and categorical. Choose one.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"{self.encoding!r} is no known encoding. Try 'utf-8', 'cp1252' or 'utf-16'."
            ) from None

    def previous_format(self, name: str) -> dict[str, Any]:
        """Return how the column of this name in `like` was read, or else what its type shows."""
        if name not in self.like:
            return {}
        kinds = {"i": "numbers", "u": "numbers", "f": "numbers", "M": "dates"}
        column = self.like[name]
        # The type has the last word, since a column may have been converted after it was read.
        kind = {"kind": kinds[column.dtype.kind]} if column.dtype.kind in kinds else {}
        if not kind and pd.api.types.infer_dtype(column[:100].values) == "string":
            kind = {"kind": "labels"}
        return json.loads(column.attrs.get(READ_AS, "{}")) | kind

    def training_names(self, min_width: int, max_width: int) -> list[str]:
        """Return the ``names`` that a fit was read with, less its target if that cannot fit."""
        source = getattr(getattr(self._fit, "training", None), "source", None) or {}
        names = source.get("options", {}).get("names", [])
        features = [name for name in names if name != self._fit.target]
        return features if min_width <= len(features) and max_width < len(names) else names

    def refuse(self, what: str, *names: str) -> None:
        """Raise if any of these options was given, since they mean nothing for `what`."""
        if given := [name for name in names if getattr(self, name) != getattr(Options, name)]:
            raise ValueError(f"{what} has no use for {' or '.join(given)}. Leave that out.")

    def _require(self, name: str, *allowed: object) -> None:
        if (value := getattr(self, name)) not in (None, *allowed):
            raise ValueError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, not {value!r}.")


def _columns_like(like: Any) -> dict[str, xr.Variable]:
    if like is None or isinstance(like, dict):
        return like or {}
    of_fit = getattr(getattr(like, "training", None), "table", None)  # it may have no rows
    like = of_fit if isinstance(of_fit, xr.Dataset) else like
    return {str(name): column for name, column in columns_of(as_table(like)).items()}


def _levels_of(fit: Any) -> dict[str, list[Hashable]]:
    """Return the levels of each categorical column of a fit. They are saved without its rows."""
    if not hasattr(getattr(fit, "family", None), "inputs"):
        return {}
    levels = {str(c.name): c.levels or [] for c in fit.family.inputs() if c.kind == "label"}
    return levels | ({str(fit.target): fit.states} if fit.states else {})
