"""Decide on new cases with a saved fit and a table of losses."""

import argparse
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from .cluster import connected, each_piece
from .inputs import PolicyArguments, add_fit_and_cases, open_fit, open_policy, read_cases
from .outputs import show_saved, warning_once

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from ..fit.fitted import Fit


def configure(parser: argparse.ArgumentParser) -> None:
    add_fit_and_cases(parser, "the table of cases to decide on", required=True)
    parser.add_argument(
        "-o", "--output", metavar="OUT.csv", required=True, help="CSV, Parquet, xlsx or netCDF"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..decision.summaries import Tally, summary
    from ..frames import to_frame
    from ..io.output import check_output, write_tables

    inputs = [arguments.fit, arguments.cases, arguments.loss, arguments.data]
    check_output(arguments.output, filter(None, inputs))
    fit = open_fit(arguments)
    policy = open_policy(arguments, fit)
    tally = Tally()
    identifiers: deque[dict[Any, Any]] = deque()  # of the pieces that are being decided

    def frames(results: Iterator["xr.Dataset"]) -> Iterator["pd.DataFrame"]:
        nonlocal tally
        for result in results:
            tally += summary(result)
            frame = to_frame(result).rename_axis(arguments.index or "obs")
            for at, (name, values) in enumerate(identifiers.popleft().items()):
                frame.insert(at, f"case_{name}" if name in frame else name, values)
            yield frame

    def pieces() -> Iterator["xr.Dataset"]:
        for piece in read_cases(arguments, fit, policy, identified=True):
            names = [name for name in piece.coords if name != "obs"]
            identifiers.append({name: piece[name].values for name in names})
            yield piece.drop_vars(names)

    with connected(arguments.scheduler) as client, warning_once():
        worker = fit.portable(with_target=bool(arguments.prior)) if client else fit
        work = partial(_decide, worker, policy)
        write_tables(frames(each_piece(work, pieces(), client)), arguments.output)
        print(f"{tally}\nSaved to {arguments.output}")
        if arguments.plots:
            from ..plots.reports import save_decision_plots

            cases = next(read_cases(arguments, fit, policy))
            loss, result = policy.costs(fit, cases), work(cases)
            show_saved(
                save_decision_plots(fit, cases, loss, result, arguments.plots, **policy.options)
            )


def _decide(fit: "Fit", policy: PolicyArguments, cases: "xr.Dataset") -> "xr.Dataset":
    return fit.decide(cases, policy.costs(fit, cases), **policy.options)
