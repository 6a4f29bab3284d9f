"""The ``bayesdecide`` command. Each subcommand is a module with ``configure`` and ``run``.

They import the library inside ``run``, so that ``--help`` is immediate.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

COMMANDS = ("fit", "decide", "evaluate", "points", "rules")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            arguments.run(arguments)
        except (ValueError, OSError) as error:
            print(f"bayesdecide: error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("bayesdecide: interrupted", file=sys.stderr)
            return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesdecide", description="From a table of past cases to decisions on new ones."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"bayesdecide: warning: {message}", file=sys.stderr)
