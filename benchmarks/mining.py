"""Mining beside PyFIM, rusket and mlxtend.

python benchmarks/mining.py [itemsets] [tuples] [rules] [simulated] [command]

Each peer tries both its Eclat and its FP-growth, and the fastest of them all is the one compared.
The peers return labels. We are timed both to integer codes and, through `to_frame`, to labels.
"""

import gzip
import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from agreement import assert_close, assert_same_itemsets, assert_same_rules
from harness import DATA, chosen, fastest, peak_megabytes, race, report

import bayesdecide as bd

PUBLIC = [
    ("groceries.csv", 0.001),
    ("retail.dat.gz", 0.001),
    ("retail.dat.gz", 0.0001),
    ("T10I4D100K.dat", 0.001),
    ("T10I4D100K.dat", 0.0001),
    ("chess.dat.gz", 0.5),
    ("mushroom.dat.gz", 0.05),
]
RULES = [
    *((name, support, 0.5) for name, support in PUBLIC[:5]),
    ("chess.dat.gz", 0.6, 0.9),  # at the supports above there are tens of millions of rules
    ("mushroom.dat.gz", 0.15, 0.9),
]
MLXTEND = """
import sys
import pandas as pd
from mlxtend.frequent_patterns import association_rules, fpgrowth
from mlxtend.preprocessing import TransactionEncoder
rows = [line.rstrip("\\n").split(",") for line in open(sys.argv[1])]
encoder = TransactionEncoder()
table = pd.DataFrame(encoder.fit_transform(rows), columns=encoder.columns_)
sets = fpgrowth(table, min_support=0.001, use_colnames=True)
rules = association_rules(sets, len(rows), metric="confidence", min_threshold=0.5)
rules[rules.consequents.map(len) == 1].to_csv(sys.argv[2])
"""

type Lists = list[list[str]]


def split(path: Path) -> Lists:
    """Read a file as a peer's user would."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as stream:
        sep = "," if path.suffix == ".csv" else None
        return [line.split(sep) for line in stream.read().splitlines()]


def least_count(support: float, baskets: int) -> int:
    """Give every miner the same whole count, so that none rounds differently."""
    return int(np.ceil(support * baskets - 1e-9))


def pyfim(algorithm: str, lists: Lists, count: int) -> Any:
    """Mine with PyFIM."""
    import fim

    return getattr(fim, algorithm)(lists, supp=-count, zmin=1)


def rusket(algorithm: str, lists: Lists, count: int) -> Any:
    """Mine with rusket."""
    import rusket

    with warnings.catch_warnings(action="ignore"):
        table = rusket.from_transactions(lists)
        return getattr(rusket, algorithm)(table, min_support=(count - 0.5) / len(lists))


PEERS = {
    f"{peer.__name__} {algorithm}": partial(peer, algorithm)
    for peer in (pyfim, rusket)
    for algorithm in ("eclat", "fpgrowth")
}


def ours_from_file(path: Path, count: int) -> Any:
    """Go from a file to itemsets."""
    return bd.itemsets(bd.read_baskets(path), min_count=count)


def labelled(mine: Callable[..., Any], *arguments: Any) -> pd.DataFrame:
    """Go on from integer codes to tuples of labels."""
    return bd.to_frame(mine(*arguments))


def peer_from_file(peer: str, path: Path, count: int) -> Any:
    """Go from a file to itemsets with a peer."""
    return PEERS[peer](split(path), count)


def finishes(peer: str, path: Path, count: int) -> bool:
    """Try a peer in another process. One of them takes minutes on sparse data."""
    trial = multiprocessing.get_context("spawn").Process(
        target=peer_from_file, args=(peer, path, count)
    )
    trial.start()
    trial.join(4)
    trial.kill()
    return trial.exitcode == 0


def counted(theirs: Any, baskets: int) -> Any:
    """Return a peer's result as pairs of items and count, which PyFIM's is already."""
    if isinstance(theirs, list):
        return theirs
    counts = np.rint(theirs["support"].to_numpy() * baskets).astype(int)
    return zip(theirs["itemsets"].tolist(), counts.tolist(), strict=True)


def both_ways(
    mine: Callable[[], Any], peer: Callable[[], Any]
) -> tuple[dict[str, float], Any, Any]:
    """Return the times and ratios to codes and to labels, and both sides' labelled answers."""
    (codes, _), (labels, ours), (seconds, theirs) = race(mine, partial(labelled, mine), peer)
    row = {"codes s": codes, "labels s": labels, "codes x": seconds / codes}
    return row | {"labels x": seconds / labels}, ours, theirs


def itemset_row(path: Path, support: float) -> dict[str, Any]:
    """Time one data set from lists and from its file, and weigh the large results."""
    lists = split(path)
    count = least_count(support, len(lists))
    peers = [peer for peer in PEERS if peer != "rusket eclat" or finishes(peer, path, count)]
    best = fastest(lambda peer: PEERS[peer](lists, count), peers)
    row = {"data": f"{path.name.split('.')[0]} {support}", "peer": best}
    sources = {
        "lists": (partial(bd.itemsets, lists, min_count=count), partial(PEERS[best], lists, count)),
        "file": (partial(ours_from_file, path, count), partial(peer_from_file, best, path, count)),
    }
    for source, calls in sources.items():
        figures, ours, theirs = both_ways(*calls)
        theirs = counted(theirs, len(lists))
        if source == "file" and path.suffix == ".csv":  # our reader trims the padding of labels
            theirs = [(map(str.strip, items), times) for items, times in theirs]
        assert_same_itemsets(ours, theirs, len(lists))
        row |= {"itemsets": f"{len(ours):,}"} | {f"{source}: {k}": v for k, v in figures.items()}
        large = len(ours) > 1_000_000
        del ours, theirs
    if large:
        row["codes MB"] = peak_megabytes(ours_from_file, path, count)
        row["labels MB"] = peak_megabytes(labelled, ours_from_file, path, count)
        row["peer MB"] = peak_megabytes(peer_from_file, best, path, count)
    return row


def tuple_row(path: Path, support: float) -> dict[str, Any]:
    """Time lists of text to a tuple of labels for every itemset, which is what PyFIM returns."""
    lists = split(path)
    count = least_count(support, len(lists))
    best = fastest(lambda algorithm: pyfim(algorithm, lists, count), ("eclat", "fpgrowth"))
    (seconds, ours), (peer, theirs) = race(
        partial(labelled, partial(bd.itemsets, lists, min_count=count)),
        partial(pyfim, best, lists, count),
    )
    assert all(type(items) is tuple for items in ours["items"].to_numpy())
    assert_same_itemsets(ours, theirs, len(lists))
    row = {"data": f"{path.name.split('.')[0]} {support}", "itemsets": f"{len(ours):,}"}
    return row | {"s": seconds, "PyFIM s": peer, "labels x": peer / seconds}


def rule_row(path: Path, support: float, confidence: float) -> dict[str, Any]:
    """Time rules from lists beside PyFIM."""
    import fim

    lists = split(path)
    count = least_count(support, len(lists))
    options = {"target": "r", "supp": -count, "conf": 100 * confidence, "zmin": 2, "mode": "o"}
    best = fastest(lambda run: run(lists, **options), (fim.eclat, fim.fpgrowth))
    figures, ours, theirs = both_ways(
        partial(bd.apriori, lists, min_count=count, min_confidence=confidence),
        partial(best, lists, **options),
    )
    assert_same_rules(ours, theirs)
    return {
        "data": f"{path.name.split('.')[0]} {support} {confidence}",
        "rules": f"{len(ours):,}",
    } | figures


def process_row(folder: Path) -> dict[str, Any]:
    """Time the command beside an mlxtend script, each as a whole process."""
    source, ours, theirs = DATA / "baskets" / "groceries.csv", folder / "a.csv", folder / "b.csv"
    flags = ["--min-support", "0.001", "--min-confidence", "0.5", "-o", ours]
    commands = (["-m", "bayesdecide", "rules", source, *flags], ["-c", MLXTEND, source, theirs])
    run = partial(subprocess.run, check=True, capture_output=True)
    (seconds, _), (peer, _) = race(*(partial(run, [sys.executable, *words]) for words in commands))
    found, expected = pd.read_csv(ours), pd.read_csv(theirs)
    for measure in ("support", "confidence", "lift"):
        assert_close(np.sort(found[measure]), np.sort(expected[measure]))
    return {"rules": len(found), "s": seconds, "x": peer / seconds}


def simulate(folder: Path) -> list[tuple[Path, float]]:
    """Write tall dense data, 40 columns with 130 values, and short baskets of named items."""
    rng = np.random.default_rng(1)
    rows, levels = 70_000, np.array([4] * 10 + [3] * 30)
    unusual = rng.random((rows, 40)) > np.linspace(0.5, 0.99, 40)
    dense = np.cumsum(levels) - levels + unusual * rng.integers(1, levels, (rows, 40))
    np.savetxt(folder / "tall-dense.dat", dense, fmt="%d")
    weights = 1 / np.arange(10, 5_010)
    sizes = 1 + rng.poisson(3, 200_000)
    names = np.array([f"product {n} of the range" for n in range(5_000)])
    items = rng.choice(names, sizes.sum(), p=weights / weights.sum())
    lines = (",".join(basket) + "\n" for basket in np.split(items, np.cumsum(sizes)[:-1]))
    (folder / "named.csv").write_text("".join(lines))
    return [(folder / "tall-dense.dat", 0.3), (folder / "named.csv", 0.0001)]


def with_means(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add a row with the geometric mean of each ratio."""
    ratios = [key for key in rows[0] if key.endswith(" x")]
    means = {key: geometric_mean(row[key] for row in rows) for key in ratios}
    return [*rows, {"data": "geometric mean", **means}]


def main() -> None:
    """Print the tables."""
    with tempfile.TemporaryDirectory() as name:
        folder, public = Path(name), DATA / "baskets"
        parts = {
            "itemsets": lambda: with_means([itemset_row(public / f, s) for f, s in PUBLIC]),
            "tuples": lambda: with_means([tuple_row(public / f, s) for f, s in PUBLIC]),
            "rules": lambda: with_means([rule_row(public / f, *rest) for f, *rest in RULES]),
            "simulated": lambda: [itemset_row(*case) for case in simulate(folder)],
            "command": lambda: [process_row(folder)],
        }
        for title, rows in chosen(parts).items():
            report(f"Mining: {title} (x: times faster than the peer)", rows())


if __name__ == "__main__":
    main()
