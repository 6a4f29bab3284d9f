"""The ``bayesdecide`` command. Each subcommand is a module with ``configure`` and ``run``.

They import the library inside ``run``, so that ``--help`` is immediate.
"""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

COMMANDS = ("fit", "decide", "evaluate", "points", "rules")
# Quoted text is the user's own, and is passed over.
_QUOTED_OR_OPTION = re.compile(r"""(?<!\w)(['"]).*?\1|(?<=\s)(?P<option>\w+)=(?=[\s.,;]|$)""")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = partial(_show_warning, arguments)
        try:
            arguments.run(arguments)
        except (ValueError, OSError) as error:
            print(f"bayesdecide: error: {_with_flags(error, arguments)}", file=sys.stderr)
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


def _show_warning(
    arguments: argparse.Namespace, message: Warning | str, *_: object, **__: object
) -> None:
    print(f"bayesdecide: warning: {_with_flags(message, arguments)}", file=sys.stderr)


def _with_flags(message: object, arguments: argparse.Namespace) -> str:
    """Write each option that the library advises, such as ``exclude=``, as this command's flag."""

    def flag(found: re.Match[str]) -> str:
        name = found["option"] or ""
        spelt = f"--{name.replace('_', '-')}"
        return spelt if name in arguments and spelt not in found.string else found[0]

    return _QUOTED_OR_OPTION.sub(flag, str(message))
