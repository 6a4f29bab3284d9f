"""Fit a model to a table of past cases, and save it."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .cluster import add_scheduler, connected
from .inputs import add_prior, known_label, open_prior, own_model, training_source
from .outputs import add_plots, show_saved
from .reading import add_reading_options, comma_list, given_flags, reading_options

if TYPE_CHECKING:
    import xarray as xr


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN", help="a CSV, Parquet, xlsx or netCDF table")
    parser.add_argument("--target", metavar="COLUMN", required=True, help="what to predict")
    parser.add_argument("-o", "--output", metavar="MODEL.nc", required=True)
    parser.add_argument(
        "--model",
        default="flexible",
        help="flexible (the default), additive, logistic, naive, lda, qda, regression, "
        "or FILE.py:FUNCTION",
    )
    parser.add_argument(
        "--features",
        type=comma_list,
        metavar="A,B",
        help="the columns to use; by default all others",
    )
    parser.add_argument("--exclude", type=comma_list, metavar="A,B", help="columns to leave out")
    parser.add_argument(
        "--monotone",
        type=_pairs,
        action="extend",
        metavar="COLUMN=STATE",
        help="more of the column never makes the state less likely: arrears=bad,income=good",
    )
    parser.add_argument(
        "--special",
        type=_codes,
        action="append",
        metavar="COLUMN=CODES",
        help="codes that lie off a column's curve, as in arrears=96,98; once for each column",
    )
    parser.add_argument(
        "--neutral-gaps",
        type=comma_list,
        action="extend",
        metavar="A,B",
        help="columns in which a missing value scores as the average known value",
    )
    parser.add_argument("--weights", metavar="COLUMN", help="how many cases each row stands for")
    add_prior(parser)
    parser.add_argument("--prior-scale", type=float, metavar="SD", help="in log odds")
    parser.add_argument("--degree", type=int, metavar="N", help="of a regression's polynomials")
    parser.add_argument("--draws", type=int, metavar="N", help="in each of 4 chains; default 1000")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default 0")
    parser.add_argument(
        "--keep-data", action="store_true", help="save the training rows in the fit too"
    )
    add_plots(parser)
    add_scheduler(parser)
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..core.partitions import PART_ROWS
    from ..fit.fitting import fit
    from ..io.atomic import check_destination
    from ..io.tables import read_table

    model = own_model(arguments.model) if ".py" in arguments.model else arguments.model
    sources = [arguments.train]
    if callable(model):
        sources.append(model.__code__.co_filename)
    check_destination(arguments.output, inputs=sources)
    columns = None
    if arguments.features:
        columns = [*arguments.features, arguments.target]
        if arguments.weights:
            columns.append(arguments.weights)
    options = given_flags(
        arguments,
        "features",
        "exclude",
        "neutral_gaps",
        "weights",
        "prior_scale",
        "degree",
        "draws",
    )
    with connected(arguments.scheduler) as client:
        chunks = PART_ROWS if client else None
        table = read_table(
            arguments.train, columns=columns, chunks=chunks, **reading_options(arguments)
        )
        options |= _policy_options(arguments, table)
        fitted = fit(table, arguments.target, model=model, seed=arguments.seed, **options)
        fitted.training = replace(fitted.training, source=training_source(arguments))
        fitted.save(arguments.output, data=arguments.keep_data)
        print(f"{fitted}\nSaved to {arguments.output}")
        if arguments.plots:
            from ..plots.reports import save_fit_plots

            show_saved(save_fit_plots(fitted, arguments.plots))


def _policy_options(arguments: argparse.Namespace, table: "xr.Dataset") -> dict[str, Any]:
    """Return the flags that name states or codes, as `fit` takes them."""
    from ..core.labels import require_distinct
    from ..fit.columns import factorize

    options: dict[str, Any] = {}
    needs_states = (arguments.monotone or arguments.prior) and arguments.target in table
    states = factorize(table[arguments.target])[1] if needs_states else []
    if arguments.monotone:
        require_distinct([name for name, _ in arguments.monotone], "The columns of --monotone")
        options["monotone"] = {name: known_label(states, x) for name, x in arguments.monotone}
    for name, codes in arguments.special or []:
        options.setdefault("special", {}).setdefault(name, []).extend(codes)
    return options | {"prior": open_prior(arguments, states)}


def _pairs(text: str) -> list[tuple[str, str]]:
    parts = [part.partition("=") for part in comma_list(text)]
    if not all(name and state for name, _, state in parts):
        raise argparse.ArgumentTypeError(f"got {text!r}; give COLUMN=STATE, as in arrears=bad")
    return [(name.strip(), state.strip()) for name, _, state in parts]


def _codes(text: str) -> tuple[str, list[float]]:
    try:
        name, codes = text.split("=")
        return name.strip(), [float(code) for code in codes.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"got {text!r}; give one column and its numbers, as in arrears=96,98"
        ) from None
