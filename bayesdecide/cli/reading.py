"""The options of ``read_table`` as command-line flags."""

import argparse
import csv
from typing import Any


def comma_list(text: str) -> list[str]:
    """Split ``a, b,"c, d"`` into three."""
    return [part.strip() for part in next(csv.reader([text], skipinitialspace=True))]


_LIST = {"type": comma_list, "action": "extend", "metavar": "A,B"}
_SWITCH = {"action": argparse.BooleanOptionalAction}
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "sep": ("the separator: a character, 'tab' or 'space'", {}),
    "header": ("whether the first row holds the column names", _SWITCH),
    "names": ("column names, for a file without them", _LIST),
    "index": ("the column of row labels", {"metavar": "COLUMN"}),
    "categorical": ("columns of labels, even if they look like numbers", _LIST),
    "numeric": ("columns that must hold numbers", _LIST),
    "missing": ("texts that mean 'no value'; '' keeps a label NA", _LIST),
    "decimal": ("the decimal mark, . or ,", {"choices": [".", ","], "metavar": "MARK"}),
    "dayfirst": ("whether 01/02/2024 is the first of February", _SWITCH),
    "case": ("for labels that differ only in letter case", {"choices": ["merge", "keep"]}),
    "encoding": ("the encoding, if it is not Unicode or Western Windows text", {}),
    "skip": ("lines to pass over at the top", {"type": int, "metavar": "N"}),
    "sheet": ("the sheet of a workbook", {"metavar": "NAME"}),
    "totals": ("whether the last row sums up the others, and is to be left out", _SWITCH),
}


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Give a command the flags that say how to read its table."""
    group = parser.add_argument_group(
        "reading the table", "Seldom needed: an error names the one that a file calls for."
    )
    for name, (text, settings) in _FLAGS.items():
        group.add_argument(f"--{name}", help=text, **settings)


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that were given, as keyword arguments of ``read_table``."""
    return given_flags(arguments, *_FLAGS)


def given_flags(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named flags that were given, as keyword arguments."""
    values = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}
