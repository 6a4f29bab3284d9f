"""Show a saved scorecard as a table of points, or as SQL."""

import argparse
from typing import TYPE_CHECKING

from .inputs import add_prior, known_label, open_prior, training_paths
from .outputs import as_text
from .reading import comma_list, given_flags

if TYPE_CHECKING:
    from ..fit.fitted import Fit
    from ..fit.points import Card

SCALING_FLAGS = {
    "base": "the score at --odds; default 600",
    "odds": "so many to 1 against the state; default 50",
    "double": "the points that double the odds; default 20",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="MODEL.nc", help="an additive or logistic fit")
    parser.add_argument("--state", required=True, help="the state that a high score makes unlikely")
    add_scaling(parser)
    add_prior(parser)
    parser.add_argument("--sql", metavar="TABLE", help="give the query that scores this table")
    parser.add_argument("--schema", metavar="NAME", help="that table's schema")
    parser.add_argument("--dialect", metavar="NAME", help="duckdb (the default), sqlite, ...")
    parser.add_argument(
        "--keep", type=comma_list, metavar="A,B", help="its columns; by default all"
    )
    parser.add_argument("--durations", metavar="UNIT", help="if durations are numbers: s, D, ...")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="write the table as CSV, Parquet or xlsx, or the query",
    )


def add_scaling(parser: argparse.ArgumentParser) -> None:
    """Give a command the flags that `open_card` reads."""
    for name, text in SCALING_FLAGS.items():
        parser.add_argument(f"--{name}", type=float, metavar="N", help=text)


def open_card(arguments: argparse.Namespace, fit: "Fit", state: str) -> "Card":
    """Return the points of a fit, on the scale and under the prior of the flags."""
    prior = open_prior(arguments, fit.states)
    return fit.points(
        known_label(fit.states, state), prior=prior, **given_flags(arguments, *SCALING_FLAGS)
    )


def run(arguments: argparse.Namespace) -> None:
    from ..fit.storage import read_fit
    from ..io.atomic import check_destination, replacing
    from ..io.output import write_table

    query_flags = list(given_flags(arguments, "schema", "dialect", "keep", "durations"))
    if query_flags and not arguments.sql:
        raise ValueError(f"--{query_flags[0]} is for a query. Name its table with --sql TABLE.")
    fit = read_fit(arguments.fit, None)
    if arguments.output:
        inputs = [arguments.fit, *training_paths(arguments, fit.training)]
        check_destination(arguments.output, inputs=inputs)
    card = open_card(arguments, fit, arguments.state)
    if arguments.sql:
        table = [*given_flags(arguments, "schema").values(), arguments.sql]
        query = card.sql(table, **given_flags(arguments, "dialect", "keep", "durations"))
    if not arguments.output:
        print(query if arguments.sql else card)
        return
    if arguments.sql:
        with replacing(arguments.output) as scratch:
            scratch.write_bytes(f"{query}\n".encode())
    else:
        texts = {name: as_text(card.table[name]) for name in ("feature", "value")}
        write_table(card.table.assign(**texts), arguments.output)
    print(f"Saved to {arguments.output}")
