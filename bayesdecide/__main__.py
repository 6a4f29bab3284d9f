"""The command line as a process of its own: ``bayesdecide`` or ``python -m bayesdecide``."""

import gc

from .cli import main


def run() -> int:
    """Run the command. Garbage is seldom collected, since imports make many objects that stay."""
    gc.set_threshold(20_000, 20, 20)
    try:
        return main()
    finally:
        gc.freeze()  # spares the exit a last pass over every object


if __name__ == "__main__":
    raise SystemExit(run())
