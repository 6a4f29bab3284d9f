"""Errors, warnings and the wording they share."""

import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = str(Path(__file__).parents[1])


class LimitError(ValueError):
    """The input or the result would pass one of the stated limits."""


class UnfamiliarWarning(UserWarning):
    """Some cases hold values that the training data never showed."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


def quiet_arviz() -> None:
    """Hide xarray's notices of renamed methods where ArviZ calls them: no user can act on those."""
    renamed = r"\S+ is deprecated, use (Dataset|DataArray|DataTree)\."
    warnings.filterwarnings("ignore", renamed, FutureWarning, "arviz_")


def plain(value: Any) -> Any:
    """Return a NumPy scalar as the Python value that a user would have typed."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return value.item() if isinstance(value, np.generic) else value


def listing(values: Iterable[object], *, most: int = 8) -> str:
    """List values for a message. They are quoted, so that 1 and '1' can be told apart."""
    shown = [repr(plain(value)) for value in islice(values, most + 1)]
    if len(shown) > most:
        shown[most] = "..."
    return f"[{', '.join(shown)}]"
