"""Decide on new cases with a saved fit and a table of losses."""

import argparse
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

from .cluster import connected, map_chunks
from .inputs import (
    PolicyArguments,
    add_fit_and_cases,
    known_label,
    open_fit,
    open_policy,
    read_cases,
)
from .outputs import as_text, show_saved, warning_once
from .points import SCALING_FLAGS, add_scaling, open_card
from .reading import given_flags

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from ..fit.fitted import Fit

type LimitFlag = tuple[str, Fraction, bool]  # an action, a number, and whether that is a percentage
type Columns = dict[str, Any]  # by name, a value for each case


def configure(parser: argparse.ArgumentParser) -> None:
    add_fit_and_cases(parser, "the table of cases to decide on", required=True)
    parser.add_argument(
        "-o", "--output", metavar="OUT.csv", required=True, help="CSV, Parquet, xlsx or netCDF"
    )
    parser.add_argument(
        "--limit",
        type=_limit,
        action="append",
        metavar="ACTION=N",
        help="give at most so many cases an action: refer=200 or refer=5%%; may be repeated",
    )
    parser.add_argument("--reasons", metavar="STATE", help="add what makes this state likely")
    parser.add_argument("--top", type=int, metavar="N", help="so many reasons; default 4")
    parser.add_argument("--score", metavar="STATE", help="add points, high if this is unlikely")
    add_scaling(parser)


def _limit(text: str) -> LimitFlag:
    action, _, most = (part.strip() for part in text.rpartition("="))
    percent = most.endswith("%")
    digits = most[:-1].replace(".", "", 1) if percent else most
    if not action or not digits.isdecimal():
        raise argparse.ArgumentTypeError(f"got {text!r}; write it as refer=200 or refer=5%")
    return action, Fraction(most.removesuffix("%")), percent


def run(arguments: argparse.Namespace) -> None:
    from ..decision.summaries import ResultSummary, summary
    from ..frames import to_frame
    from ..io.output import check_output, write_tables

    inputs = [arguments.fit, arguments.cases, arguments.loss, arguments.data]
    check_output(arguments.output, filter(None, inputs))
    fit = open_fit(arguments)
    policy, extra_columns = open_policy(arguments, fit), _extra_columns(arguments, fit)
    overview = ResultSummary()
    notes: list[str] = []
    first: list[xr.Dataset] = []  # the first chunk and its result, for the plots
    waiting: deque[xr.Dataset] = deque()  # the chunks that are being decided

    def frames(results: Iterable["xr.Dataset"]) -> Iterator["pd.DataFrame"]:
        nonlocal overview
        for result in results:
            overview += summary(result)
            chunk = waiting.popleft()
            frame = to_frame(result).rename_axis(arguments.index or "obs")
            if not first:
                first.extend([chunk, result])
            frame = frame.assign(**extra_columns(chunk))
            identifiers = [name for name in chunk.coords if name != "obs"]
            for at, name in enumerate(identifiers):
                frame.insert(at, f"case_{name}" if name in frame else name, chunk[name].values)
            yield frame

    def chunks() -> Iterator["xr.Dataset"]:
        for chunk in read_cases(arguments, fit, policy, identified=True):
            waiting.append(chunk)
            yield chunk.reset_coords(drop=True)

    with connected(arguments.scheduler) as client, warning_once():
        worker = fit.portable(with_target=bool(arguments.prior)) if client else fit
        results: Iterable[xr.Dataset] = map_chunks(
            partial(_decide, worker, policy), chunks(), client
        )
        if arguments.limit:
            results, notes = _within_limits(results, arguments.limit)
        write_tables(frames(results), arguments.output)
        print(overview, *notes, f"Saved to {arguments.output}", sep="\n")
        if arguments.plots:
            _save_plots(arguments, fit, policy, *first)


def _save_plots(
    arguments: argparse.Namespace,
    fit: "Fit",
    policy: PolicyArguments,
    chunk: "xr.Dataset",
    result: "xr.Dataset",
) -> None:
    from ..plots.reports import save_decision_plots

    identifiers = (chunk[name] for name in chunk.coords if name != "obs")
    names = next(identifiers, chunk["obs"].rename(arguments.index or "case"))
    cases = chunk.reset_coords(drop=True)
    loss = _loss(fit, policy, cases)
    show_saved(
        save_decision_plots(
            fit, cases, loss, result, arguments.plots, names=names, **policy.options
        )
    )
    if "obs" in loss.dims:
        print("risk.png and regions.png need the same costs for every case, and are left out.")


def _decide(fit: "Fit", policy: PolicyArguments, cases: "xr.Dataset") -> "xr.Dataset":
    return fit.decide(cases, _loss(fit, policy, cases), **policy.options)


def _loss(fit: "Fit", policy: PolicyArguments, cases: "xr.Dataset") -> "xr.DataArray":
    loss = policy.costs(fit, cases)
    assert loss is not None  # this command requires --loss
    return loss


def _extra_columns(arguments: argparse.Namespace, fit: "Fit") -> Callable[["xr.Dataset"], Columns]:
    """Check ``--score`` and ``--reasons``, and return a function from cases to those columns."""
    from ..core.partitions import no_rows

    for flag, dependents in [("score", SCALING_FLAGS), ("reasons", ["top"])]:
        given = list(given_flags(arguments, *dependents))
        if given and getattr(arguments, flag) is None:
            raise ValueError(f"--{given[0]} goes with --{flag} STATE. Give that too.")
    card = None if arguments.score is None else open_card(arguments, fit, arguments.score)

    def columns(cases: "xr.Dataset") -> Columns:
        added: Columns = {"score": card.score(cases).values} if card else {}
        if arguments.reasons is None:
            return added
        state = known_label(fit.states, arguments.reasons)
        reasons = fit.reasons(cases, state, **given_flags(arguments, "top"))
        for rank in reasons["rank"].values:
            own = reasons.sel(rank=rank)
            features, values = (as_text(own[name].values) for name in ("feature", "value"))
            added[f"reason_{rank}"] = features
            # Bare values would mix numbers with labels in one column.
            added[f"reason_{rank}_text"] = features + " is " + values
            added[f"reason_{rank}_contribution"] = own["contribution"].values
        return added

    if arguments.reasons is not None:
        columns(no_rows(fit.training.table))  # raises now if the fit cannot give reasons
    return columns


def _within_limits(
    results: Iterable["xr.Dataset"], limits: list[LimitFlag]
) -> tuple[list["xr.Dataset"], list[str]]:
    """Ration actions among all the cases. Return the results, and a line on each limit."""
    import numpy as np
    import xarray as xr

    from ..core.labels import require_distinct
    from ..portfolio.allocation import allocate

    chunks = list(results)
    risks = xr.concat(
        [x[[name for name in ("risk", "unfamiliar") if name in x]] for x in chunks], "obs"
    )
    actions = [known_label(risks["action"].values.tolist(), text) for text, _, _ in limits]
    require_distinct(actions, "The actions of --limit")
    places = [
        math.floor(n * risks.sizes["obs"] / 100 if percent else n) for _, n, percent in limits
    ]
    plan = allocate(risks, dict(zip(actions, places, strict=True)))
    decisions = np.split(plan["decision"].values, np.cumsum([x.sizes["obs"] for x in chunks])[:-1])
    notes = [
        f"{action}: {used:,.0f} of {most:,} places used; one more would save {saving:.4g}"
        for action, most, used, saving in zip(
            actions, places, plan["used"].values, plan["shadow_price"].values, strict=True
        )
    ]
    revised = [
        chunk.assign(decision=("obs", allocated), unconstrained_decision=chunk["decision"])
        for chunk, allocated in zip(chunks, decisions, strict=True)
    ]
    return revised, notes
