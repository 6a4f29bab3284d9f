"""Decide on new cases with a saved fit and a table of losses."""

import argparse
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .inputs import add_fit_and_cases, open_fit, open_loss, read_cases

if TYPE_CHECKING:
    import pandas as pd


def configure(parser: argparse.ArgumentParser) -> None:
    add_fit_and_cases(parser, "the table of cases to decide on", needs_loss=True)
    parser.add_argument(
        "-o", "--output", metavar="OUT.csv", required=True, help="CSV, Parquet, xlsx or netCDF"
    )
    parser.add_argument(
        "--reject-unfamiliar",
        action="store_true",
        help="decide 'reject' for cases unlike any in training",
    )


def run(arguments: argparse.Namespace) -> None:
    from ..core.errors import UnfamiliarWarning
    from ..decision.loss_tables import loss_table
    from ..decision.summaries import Tally
    from ..frames import to_frame
    from ..io.output import check_output, write_tables

    check_output(arguments.output, [arguments.fit, arguments.cases, arguments.loss])
    fit, loss = open_fit(arguments), open_loss(arguments)
    tally = Tally()

    def frames() -> Iterator["pd.DataFrame"]:
        for cases in read_cases(arguments, fit, loss):
            table = loss_table(loss.costs(fit.states, cases))
            result = fit.decide(cases, table, reject_unfamiliar=arguments.reject_unfamiliar)
            tally.add(result)
            if tally.unfamiliar:
                warnings.simplefilter("ignore", UnfamiliarWarning)  # one is enough
            yield to_frame(result).rename_axis(arguments.index or "obs")

    write_tables(frames(), arguments.output)
    print(f"{tally}\nSaved to {arguments.output}")
