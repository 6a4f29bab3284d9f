"""Report what a saved fit's decisions cost on cases whose outcome is known."""

import argparse
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .cluster import connected, map_chunks
from .inputs import PolicyArguments, add_fit_and_cases, open_fit, open_policy, read_cases
from .outputs import show_saved, warning_once

if TYPE_CHECKING:
    import xarray as xr

    from ..evaluation.held_out import Reduced
    from ..fit.fitted import Fit

_MEASURE_LABELS = {
    "savings": "savings",
    "log_loss": "log loss",
    "brier": "Brier score",
    "error": "wrong forecasts",
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "reject_rate": "referred",
    "mse": "squared error",
}
_MEANINGS = {
    "error": "the share whose likeliest state was wrong, whatever was decided",
    "reject_rate": "the share left to a person",
}


def configure(parser: argparse.ArgumentParser) -> None:
    cases = "held-out cases with the target; without them, each training case is left out in turn"
    add_fit_and_cases(parser, cases, required=False)
    parser.add_argument("--folds", type=int, metavar="K", help="K-fold on the training cases")
    parser.add_argument("--by", metavar="COLUMN", help="also evaluate each group of the CASES")
    parser.add_argument(
        "-o", "--output", metavar="OUT.csv", help="also write the figures: a row, or one a group"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..evaluation.loo import loo_risk
    from ..frames import to_frame
    from ..io.output import check_output, write_table

    if arguments.cases and arguments.folds is not None:
        raise ValueError("--folds splits the training cases. Leave out either it or CASES.")
    if arguments.by is not None and not arguments.cases:
        raise ValueError("--by splits held-out cases into groups. Give CASES, or leave it out.")
    if arguments.output:
        inputs = [arguments.fit, arguments.cases, arguments.loss, arguments.data]
        check_output(arguments.output, [path for path in inputs if path])
    fit = open_fit(arguments)
    if arguments.loss and fit.kind == "none":
        raise ValueError("This fit has no target to price its decisions by. Leave --loss out.")
    policy = open_policy(arguments, fit)
    if not arguments.cases:
        _require_features(fit, policy.columns)
    with connected(arguments.scheduler) as client, warning_once():
        if arguments.cases:
            worker = fit.portable(with_target=bool(arguments.prior)) if client else fit
            cases = read_cases(arguments, fit, policy, target=True, by=arguments.by)
            chunks = map_chunks(partial(_totals, worker, policy, arguments.by), cases, client)
            totals: Any = reduce(add, chunks)  # `Segments` with --by, or else `Totals`
            result = totals.finish()
        else:
            costs = policy.costs(fit, fit.data)
            result = loo_risk(fit, costs, folds=arguments.folds, **policy.options).drop_dims("obs")
        if arguments.plots:
            plots = _save_plots(arguments, fit, policy)
    if arguments.by is None:
        print(_report(result))
    else:
        print(_report(totals.whole().finish()), _by_group(result, arguments.by), sep="\n\n")
    if arguments.output:
        write_table(to_frame(result), arguments.output)
        print(f"Saved to {arguments.output}")
    if arguments.plots:
        show_saved(plots)


def _require_features(fit: "Fit", names: list[str]) -> None:
    from ..core.errors import listing
    from ..io.spellings import respelt

    if absent := [name for name in names if respelt(name, fit.data) not in fit.data]:
        raise ValueError(
            f"The loss file needs {listing(absent)}, but a fit keeps only its features and target. "
            "Make that a feature, or give held-out CASES that have it."
        )


def _totals(fit: "Fit", policy: PolicyArguments, by: str | None, cases: "xr.Dataset") -> "Reduced":
    from ..evaluation.framing import scoring_policy
    from ..evaluation.held_out import totals

    scoring = scoring_policy(policy.costs(fit, cases), cases, **policy.options)
    return totals(fit, cases, scoring, None if by is None else cases[by])


def _save_plots(arguments: argparse.Namespace, fit: "Fit", policy: PolicyArguments) -> list[Path]:
    import xarray as xr

    from ..plots.reports import save_evaluation_plots

    cases = None
    if arguments.cases:
        cases = xr.concat(read_cases(arguments, fit, policy, target=True), "obs")
    costs = policy.costs(fit, fit.data if cases is None else cases)
    return save_evaluation_plots(fit, cases, costs, arguments.plots, **policy.options)


def _report(result: "xr.Dataset") -> str:
    def line(label: str, name: str, se: str | None = None) -> str:
        error = f"  (standard error {result[se].item():.2g})" if se else ""
        meaning = f"  {_MEANINGS[name]}" if name in _MEANINGS else ""
        return f"{label:<18}{result[name].item():.4g}{error}{meaning}"

    how = f"training cases ({result['method'].item()})" if "method" in result else "held-out cases"
    unlabelled = result["unlabelled"].item()
    left_out = f"; {unlabelled:,} more have no outcome and are left out" if unlabelled else ""
    lines = [f"{result['cases'].item():,} {how}{left_out}"]
    priced = "baseline_risk" in result
    if priced:
        always = f"always {result['baseline_action'].item()} "
        lines += [line("cost a case", "risk", "se"), line(always, "baseline_risk")]
    shown = [x for x in _MEASURE_LABELS if x in result and (x != "reject_rate" or result[x])]
    lines += [line(_MEASURE_LABELS[name], name, f"{name}_se") for name in shown]
    if "training_risk" in result:
        lines.append(line(f"training {'cost' if priced else 'log loss'}", "training_risk"))
    if "confusion" in result:
        lines += ["", result["confusion"].to_pandas().to_string()]
    return "\n".join(lines)


def _by_group(result: "xr.Dataset", by: str) -> str:
    from ..frames import to_frame

    priced = ["risk", "se", "share"] if "baseline_risk" in result else []
    shown = [x for x in ("cases", *priced, "log_loss", "auc", "ks", "mse") if x in result]
    return to_frame(result[shown]).rename_axis(by).to_string(float_format="{:.4g}".format)
