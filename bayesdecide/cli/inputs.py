"""What the commands that use a saved fit read: the fit, a loss file and the cases."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .cluster import add_scheduler
from .outputs import add_plots
from .reading import add_reading_options, reading_options

if TYPE_CHECKING:
    import xarray as xr

    from ..fit.fitted import Fit
    from ..io.loss_files import LossFile


def add_fit_and_cases(parser: argparse.ArgumentParser, cases: str, *, required: bool) -> None:
    """Give a command the arguments that `open_fit`, `open_loss` and `read_cases` take."""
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
    parser.add_argument(
        "--model", metavar="FILE.py:FUNCTION", help="your own model, if the fit is of one"
    )
    add_plots(parser)
    add_scheduler(parser)
    add_reading_options(parser)


def own_model(spec: str) -> Callable[..., Any]:
    """Run ``FILE.py`` and return its ``build``, or the function that ``FILE.py:NAME`` names."""
    import runpy

    path, name = (spec, "build") if spec.endswith(".py") else spec.rpartition(":")[::2]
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


def open_fit(arguments: argparse.Namespace) -> "Fit":
    """Load the saved fit. Only plots and leaving cases out need a scorecard's training rows."""
    from ..fit.storage import read_fit

    model = arguments.model and own_model(arguments.model)
    rows = bool(arguments.plots or not arguments.cases)
    return read_fit(arguments.fit, model, rows=rows)


def open_loss(arguments: argparse.Namespace, fit: "Fit") -> "LossFile":
    """Read the loss file."""
    from ..io.loss_files import read_loss_file

    if not fit.states:
        raise ValueError("A loss file prices a classifier's states, and this fit is a regression.")
    return read_loss_file(
        arguments.loss, decimal=arguments.loss_decimal, encoding=arguments.loss_encoding
    )


def loss_table_for(fit: "Fit", loss: "LossFile | None", cases: "xr.Dataset") -> Any:
    """Price some cases by the loss file, if there is one."""
    from ..decision.loss_tables import loss_table

    return None if loss is None else loss_table(loss.costs(fit.states, cases))


def read_cases(
    arguments: argparse.Namespace, fit: "Fit", loss: "LossFile | None", *, target: bool = False
) -> Iterator["xr.Dataset"]:
    """Stream the columns that the fit and the loss need, typed as they were in training."""
    from ..io.tables import iter_table

    inputs = fit.family.inputs()
    kinds: dict[Any, str] = dict.fromkeys(loss.columns if loss else [], "number")
    kinds |= {column.name: column.kind for column in inputs}
    labels = {column.name: column.levels for column in inputs if column.kind == "label"}
    if target and fit.target is not None:
        kinds[fit.target] = "label" if fit.states else "number"
        labels |= {fit.target: fit.states} if fit.states else {}
    typed: dict[str, Any] = {
        "columns": list(kinds),
        "categorical": dict.fromkeys(arguments.categorical or (), ()) | labels,
        "numeric": [name for name in kinds if kinds[name] == "number"] + (arguments.numeric or []),
    }
    return iter_table(arguments.cases, **reading_options(arguments) | typed)
