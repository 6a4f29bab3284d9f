"""What the commands that use a saved fit read: the fit, a loss file and the cases."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .cluster import add_scheduler
from .outputs import add_plots
from .reading import add_reading_options, comma_list, reading_options

if TYPE_CHECKING:
    import xarray as xr

    from ..fit.fitted import Fit
    from ..fit.training import Training
    from ..io.loss_files import LossFile


@dataclass(frozen=True)
class PolicyArguments:
    """What the command line says of the policy. The costs may need each chunk of the cases."""

    loss: "LossFile | None"
    abstain: str | None
    options: dict[str, Any]  # of `Fit.decide`

    @property
    def columns(self) -> list[str]:
        """The columns of the cases that the costs need."""
        return self.loss.columns if self.loss else []

    def costs(self, fit: "Fit", cases: "xr.Dataset") -> "xr.DataArray | None":
        """Return the loss table of these cases, or None without a loss file."""
        from ..decision.loss_tables import loss_table

        if self.loss is None:
            return None
        return loss_table(self.loss.costs(fit.states, cases), abstain=self.abstain)


def add_fit_and_cases(parser: argparse.ArgumentParser, cases: str, *, required: bool) -> None:
    """Give a command the arguments that `open_fit`, `open_policy` and `read_cases` take."""
    parser.add_argument("fit", metavar="MODEL.nc", help="a fit saved by 'bayesdecide fit'")
    # With nargs="?", Python 3.12 would not find CASES after an option.
    name = "CASES" if required else "[CASES]"
    parser.add_argument("cases", metavar=name, help=cases).required = required
    parser.add_argument(
        "--loss",
        metavar="LOSS.csv",
        required=required,
        help="a column 'action' and one for each state; a cell is a number or 'number * column'",
    )
    parser.add_argument(
        "--loss-decimal", choices=[".", ","], metavar="MARK", help="--decimal, for the loss file"
    )
    parser.add_argument("--loss-encoding", metavar="ENCODING", help="--encoding, for the loss file")
    parser.add_argument("--loss-sheet", metavar="NAME", help="--sheet, for the loss file")
    parser.add_argument(
        "--abstain",
        metavar="NAME",
        help="the action that abstains; by default a 'reject' of one cost in every state",
    )
    add_prior(parser)
    parser.add_argument(
        "--reject-unfamiliar", action="store_true", help="abstain on cases unlike any in training"
    )
    parser.add_argument(
        "--model", metavar="FILE.py:FUNCTION", help="your own model, if the fit is of one"
    )
    parser.add_argument(
        "--data", metavar="TRAIN", help="the training table, if it is needed and has moved"
    )
    add_plots(parser)
    add_scheduler(parser)
    add_reading_options(parser)


def add_prior(parser: argparse.ArgumentParser) -> None:
    """Give a command the flag that `open_prior` reads."""
    parser.add_argument(
        "--prior",
        type=_prior,
        metavar="STATE=P",
        help="the base rates, if not those of training: bad=0.05, a=0.2,b=0.3,c=0.5 or uniform",
    )


def _prior(text: str) -> str | list[tuple[str, float]]:
    if text == "uniform":
        return text
    try:
        pairs = (part.rsplit("=", 1) for part in comma_list(text))
        return [(state.strip(), float(rate)) for state, rate in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"got {text!r}; give 'uniform', or STATE=PROBABILITY for each state, as in bad=0.05"
        ) from None


def own_model(spec: str) -> Callable[..., object]:
    """Run ``FILE.py`` and return its ``build``, or the function that ``FILE.py:NAME`` names."""
    import runpy

    if spec.endswith(".py"):
        path, name = spec, "build"
    else:
        path, _, name = spec.rpartition(":")
    if not Path(path).is_file():
        raise ValueError(f"--model {spec} names no file. Write it as FILE.py or FILE.py:FUNCTION.")
    sys.path.append(str(Path(path).resolve().parent))  # for its own imports, as under python FILE
    try:
        build = runpy.run_path(path).get(name)
    except (SyntaxError, ImportError) as error:
        raise ValueError(f"{path} does not run: {error}.") from None
    if not callable(build):
        raise ValueError(f"{path} has no function {name}(data) that returns a pymc.Model.")
    return build


def training_source(arguments: argparse.Namespace) -> dict[str, object]:
    """Say how to read the training file again, even if it moves together with the fit."""
    train, output = (Path(x).expanduser().resolve() for x in (arguments.train, arguments.output))
    beside = [os.path.relpath(train, output.parent)] if train.drive == output.drive else []
    return {"paths": [*beside, str(train)], "options": reading_options(arguments)}


def open_fit(arguments: argparse.Namespace) -> "Fit":
    """Load the saved fit. Only leaving cases out needs its training rows; plots can show them."""
    from ..fit.storage import read_fit

    model = own_model(arguments.model) if arguments.model else None
    return read_fit(arguments.fit, model, partial(_training_rows, arguments))


def training_paths(arguments: argparse.Namespace, training: "Training") -> list[Path]:
    """Return where the saved fit's training file may be."""
    folder = Path(arguments.fit).expanduser().resolve().parent
    return [(folder / path).resolve() for path in (training.source or {}).get("paths", [])]


def _training_rows(arguments: argparse.Namespace, training: "Training") -> "xr.Dataset | None":
    from ..fit.fitting import read_training
    from ..io.atomic import check_destination

    paths = training_paths(arguments, training)
    if arguments.output:
        check_destination(arguments.output, inputs=paths)
    if arguments.data:
        options = {} if arguments.cases else reading_options(arguments)
        return read_training(arguments.data, training, **options)
    if training.has_rows or (arguments.cases and not arguments.plots):
        return None
    found = f"{paths[0]} is gone" if paths else "it does not say where they are"
    for path in filter(Path.exists, dict.fromkeys(paths)):
        try:
            with warnings.catch_warnings(action="ignore"):  # they were shown when it was fitted
                return training.with_rows(read_training(path, training)).table
        except (ValueError, OSError):
            found = f"{path} no longer holds them"
    if arguments.cases:
        return None
    raise ValueError(
        f"Leaving cases out needs the training rows. The fit was saved without them, and {found}. "
        "Name the training table with --data, or give held-out CASES."
    )


def open_policy(arguments: argparse.Namespace, fit: "Fit") -> PolicyArguments:
    """Read the loss file, and find the states that the prior names."""
    from ..io.loss_files import read_loss_file

    loss = None
    if arguments.loss:
        if fit.kind == "quantity":
            raise ValueError(
                "A loss file prices a classifier's states, and this fit is a regression: it "
                "predicts a quantity. In Python, fit.decide and evaluate take a loss function."
            )
        reading = {"decimal": arguments.loss_decimal, "encoding": arguments.loss_encoding}
        loss = read_loss_file(
            arguments.loss, states=fit.states, sheet=arguments.loss_sheet, **reading
        )
    elif arguments.abstain is not None or arguments.reject_unfamiliar:
        raise ValueError("--abstain and --reject-unfamiliar need the cost of that: give --loss.")
    options = {
        "prior": open_prior(arguments, fit.states),
        "reject_unfamiliar": arguments.reject_unfamiliar,
    }
    return PolicyArguments(loss, arguments.abstain, options)


def open_prior(
    arguments: argparse.Namespace, known: list[Hashable]
) -> str | dict[Hashable, float] | None:
    """Return ``--prior`` as `Fit.decide` takes it."""
    from ..core.labels import require_distinct

    prior = arguments.prior
    if not isinstance(prior, list):
        return prior
    states = [known_label(known, text) for text, _ in prior]
    require_distinct(states, "The states of --prior")
    return {state: rate for state, (_, rate) in zip(states, prior, strict=True)}


def known_label(labels: list[Hashable], text: str) -> Hashable:
    """Return the label that `text` names, as 1 for "1". Unknown text is left to fail later."""
    from ..io.spellings import KnownLabels

    return KnownLabels(labels, case=None).find(text, text)


def read_cases(
    arguments: argparse.Namespace,
    fit: "Fit",
    policy: PolicyArguments,
    *,
    target: bool = False,
    identified: bool = False,
    by: str | None = None,
) -> Iterator["xr.Dataset"]:
    """Stream the columns that the fit and the loss need, read as they were in training.

    If `identified`, any columns that name the cases come too, as coords. The column `by` comes as
    labels, unless it is needed as something else.
    """
    from ..io.identifiers import iter_identified
    from ..io.tables import iter_table

    inputs = fit.family.inputs()
    kinds: dict[Hashable, str] = dict.fromkeys(policy.columns, "number")
    kinds |= {column.name: column.kind for column in inputs}
    if target and fit.target is not None:
        kinds[fit.target] = "label" if fit.states else "number"
    if target and fit.training.weights is not None and _has_column(arguments, fit.training.weights):
        kinds[fit.training.weights] = "number"
    # `like` covers the fit's numeric columns. Listing them in `numeric` would skip its unit check.
    known = {name for name, column in fit.training.table.items() if column.dtype.kind in "iuf"}
    numbers = [name for name in kinds if kinds[name] == "number" and name not in known]
    typed: dict[str, Any] = {
        "columns": list(kinds),
        "numeric": numbers + (arguments.numeric or []),
        "like": fit,
    }
    if by is not None and by not in kinds:
        typed["columns"].append(by)
        typed["categorical"] = [by, *(arguments.categorical or [])]
    read = partial(iter_identified, unwanted=[fit.target]) if identified else iter_table
    return read(arguments.cases, **reading_options(arguments) | typed)


def _has_column(arguments: argparse.Namespace, name: Hashable) -> bool:
    """Tell whether the file of cases has a column."""
    from ..io.options import Options
    from ..io.reader import Reader, about_file
    from ..io.spellings import respelt

    with about_file(arguments.cases, folder=True) as file:
        names = Reader(file, Options(**reading_options(arguments))).names
    return respelt(str(name), names) in names
