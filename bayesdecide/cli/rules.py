"""Find association rules in a file of baskets."""

import argparse
import sys
from typing import TYPE_CHECKING

from .cluster import add_scheduler, connected
from .outputs import add_plots, show_saved
from .reading import add_reading_options, given_flags, reading_options

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``bayesdecide rules``."""
    add = parser.add_argument
    add("baskets", metavar="BASKETS", help="a file with a basket on each line, or a table")
    add("-o", "--output", metavar="OUT", help="the file to write; otherwise the best are printed")
    add("--min-support", type=float, metavar="S", help="the least share of baskets, such as 0.01")
    add("--min-count", type=int, metavar="N", help="or the least number of baskets")
    add("--min-confidence", type=float, required=True, metavar="C", help="from 0 to 1")
    add("--max-length", type=int, metavar="N", help="the most items in a rule")
    add("--max-consequent", type=int, default=1, metavar="N", help="the most items on the right")
    for side, where in (("antecedent", "left"), ("consequent", "right")):
        text = f"an item allowed on the {where}; repeat it for more"
        add(f"--{side}", action="append", metavar="ITEM", help=text)
    add("--measure", action="append", default=[], metavar="NAME", help="one more measure, or 'all'")
    add("--top", type=int, metavar="K", help="keep the best K rules; no support is needed then")
    add("--by", metavar="NAME", help="the measure that ranks the rules (default: lift)")
    add("--credible", action="store_true", help="keep rules that luck and size do not explain")
    add("--ignore-size", action="store_true", help="--credible, even if basket size explains them")
    add("--fdr", type=float, metavar="Q", help="--credible at this false discovery rate (0.05)")
    add("--prune", action="store_true", help="drop rules that a simpler one makes redundant")
    add("--limit", type=int, metavar="N", help="the most itemsets or rules before giving up")
    text = "the basket ids of a table with a row for each item; repeat it if several name a basket"
    add("--basket", action="append", metavar="COLUMN", help=text)
    add("--item", action="append", metavar="COLUMN", help="the items of such a table")
    add("--table", action="store_true", help="each row of a table is a basket: one-hot, or any")
    add("--bins", type=int, metavar="N", help="how many bins --table cuts numbers into")
    add_plots(parser)
    add_scheduler(parser)
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Mine the file, and write or print the rules, best first."""
    from ..io.output import check_output, write_table
    from ..rules.frames import mined_frame

    if arguments.output:
        check_output(arguments.output, [arguments.baskets])
    with connected(arguments.scheduler):
        rules = _mine(arguments)
    by = arguments.by or ("shrunk_lift" if "shrunk_lift" in rules else "lift")
    frame = mined_frame(rules).sort_values([by, "count"], ascending=False, kind="stable")
    frame = frame.reset_index(drop=True)
    if arguments.output:
        write_table(frame, arguments.output)
    elif len(frame):
        print(_as_text(frame.head(arguments.top or _SHOWN)))
    noun = "rule" if len(frame) == 1 else "rules"
    summary = (
        f"{len(frame):,} {noun} from {rules.n_baskets:,} baskets, "
        f"at a count of {rules.min_count:,} or more"
    )
    if arguments.output:
        summary += f", written to {arguments.output}"
    elif len(frame) > (arguments.top or _SHOWN):
        summary += f". These are the first {_SHOWN}; -o FILE writes them all"
    print(f"{summary}.", file=sys.stdout if arguments.output else sys.stderr)
    if arguments.plots:
        from ..plots.reports import save_rule_plots

        show_saved(save_rule_plots(rules, arguments.plots))


def _mine(arguments: argparse.Namespace) -> "xr.Dataset":
    from .. import rules as mining
    from ..rules.measures import measure_names

    names = (
        "min_support", "min_count", "min_confidence", "max_length", "max_consequent",
        "antecedent", "consequent", "top", "by", "limit",
    )  # fmt: skip
    given = given_flags(arguments, *names)
    measures = measure_names([*measure_names(arguments.measure), arguments.by or "lift"])
    rules = mining.apriori(_read(arguments), measures=measures, **given)
    if arguments.credible or arguments.ignore_size or arguments.fdr is not None:
        level = given_flags(arguments, "fdr")
        rules = mining.credible(rules, ignore_size=arguments.ignore_size, **level)
    return mining.prune(rules) if arguments.prune else rules


def _read(arguments: argparse.Namespace) -> "xr.Dataset":
    from ..core.partitions import PART_ROWS
    from ..io.tables import read_table
    from ..rules import baskets, read_baskets

    item, *more = arguments.item or [None]
    if more:
        raise ValueError(f"--item was given {len(more) + 1} times. Name one column of items.")
    options, columns = reading_options(arguments), {"basket": arguments.basket, "item": item}
    options["chunks"] = PART_ROWS if arguments.scheduler else None
    if arguments.table or arguments.bins is not None:
        return baskets(read_table(arguments.baskets, **options), bins=arguments.bins, **columns)
    return read_baskets(arguments.baskets, **columns, **options)


def _as_text(frame: "pd.DataFrame") -> str:
    sides = {
        side: [", ".join(map(str, items)) for items in frame[side]]
        for side in ("antecedent", "consequent")
    }
    return str(frame.assign(**sides).to_string(index=False, float_format="{:.4g}".format))
