"""What the commands show besides their result: plots and warnings."""

import argparse
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas.api.extensions import ExtensionArray


def add_plots(parser: argparse.ArgumentParser) -> None:
    """Add ``--plots``."""
    parser.add_argument(
        "--plots", metavar="DIR", type=_folder, help="also save plots in this folder"
    )


def _folder(name: str) -> Path:
    if Path(name).is_file():
        raise argparse.ArgumentTypeError(f"{name} is a file; give a folder")
    return Path(name).expanduser()


@contextmanager
def warning_once() -> Iterator[None]:
    """Show the first warning of each kind, so that the chunks of a long file do not repeat it."""
    show, seen = warnings.showwarning, set()

    def show_first(
        message: Warning | str, category: type[Warning], *place: Any, **named: Any
    ) -> None:
        if category not in seen:
            seen.add(category)
            show(message, category, *place, **named)

    with warnings.catch_warnings():
        warnings.showwarning = show_first
        yield


def show_saved(plots: Sequence[Path]) -> None:
    """Say which plots were saved."""
    print(f"Plots: {', '.join(map(str, plots)) or 'none applies'}")


def as_text(values: Iterable[object]) -> "ExtensionArray":
    """Convert values of mixed types to text, so that a column has one type in every chunk."""
    import pandas as pd

    from ..core.labels import spelling

    spelt = lru_cache(None, typed=True)(lambda x: None if x is None else spelling(x))
    return pd.array(list(map(spelt, values)), "str")
