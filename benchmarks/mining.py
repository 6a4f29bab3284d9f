"""Mining beside PyFIM, rusket and mlxtend. ``--quick`` only checks that the answers agree.

Each peer runs both its Eclat and its FP-growth, and the fastest of them all is the one compared.
"""

import argparse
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
from harness import DATA, peak_megabytes, report, timed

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


def peer_from_file(peer: str, path: Path, count: int) -> Any:
    """Go from a file to itemsets with a peer."""
    return PEERS[peer](split(path), count)


def finishes(peer: str, path: Path, count: int) -> bool:
    """Try a peer in another process. One of them takes minutes on sparse data."""
    trial = multiprocessing.get_context("spawn").Process(
        target=peer_from_file, args=(peer, path, count)
    )
    trial.start()
    trial.join(5)
    trial.kill()
    return trial.exitcode == 0


def check(peer: str, theirs: Any, ours: Any, baskets: int) -> None:
    """Compare how many sets have each count. PyFIM omits the sets that are in every basket."""
    counts = ours["count"].values
    if peer.startswith("pyfim"):
        found = np.array([count for _, count in theirs])
        counts, found = counts[counts < baskets], found[found < baskets]
    else:
        found = np.rint(theirs["support"].to_numpy() * baskets).astype(int)
    assert np.array_equal(np.bincount(found), np.bincount(counts)), f"{peer} disagrees"


def itemset_row(path: Path, support: float, clock: Callable[..., Any]) -> dict[str, Any]:
    """Time one data set from lists and from its file, and weigh the large results."""
    lists = split(path)
    count = least_count(support, len(lists))
    ours_from_file(path, count)
    from_lists, ours = clock(lambda: bd.itemsets(lists, min_count=count))
    from_file, read = clock(lambda: ours_from_file(path, count))
    assert np.array_equal(np.bincount(read["count"]), np.bincount(ours["count"]))
    seconds = {}
    for peer, mine in PEERS.items():
        if peer == "rusket eclat" and not finishes(peer, path, count):
            continue
        seconds[peer], theirs = clock(partial(mine, lists, count))
        check(peer, theirs, ours, len(lists))
        del theirs
    best = min(seconds, key=seconds.__getitem__)
    row = {
        "data": f"{path.name.split('.')[0]} {support}",
        "itemsets": ours.sizes["itemset"],
        "peer": best,
        "lists s": from_lists,
        "lists x": seconds[best] / from_lists,
        "file s": from_file,
        "file x": clock(partial(peer_from_file, best, path, count))[0] / from_file,
    }
    if row["itemsets"] > 1_000_000:
        row["our MB"] = peak_megabytes(ours_from_file, path, count)
        row["peer MB"] = peak_megabytes(peer_from_file, best, path, count)
    return row


def rule_row(path: Path, support: float, confidence: float, clock: Callable[..., Any]) -> Any:
    """Time rules from lists beside PyFIM."""
    import fim

    lists = split(path)
    count = least_count(support, len(lists))
    mine = partial(bd.apriori, lists, min_count=count, min_confidence=confidence)
    mine()
    seconds, ours = clock(mine)
    options = {"target": "r", "supp": -count, "conf": 100 * confidence, "zmin": 2, "mode": "o"}
    runs = [clock(partial(run, lists, **options)) for run in (fim.eclat, fim.fpgrowth)]
    for _, theirs in runs:
        assert sorted(rule[2] for rule in theirs) == sorted(ours["count"].values.tolist())
    return {
        "data": f"{path.name.split('.')[0]} {support} {confidence}",
        "rules": ours.sizes["rule"],
        "s": seconds,
        "x": min(taken for taken, _ in runs) / seconds,
    }


def process_row(folder: Path, clock: Callable[..., Any]) -> dict[str, Any]:
    """Time the command beside an mlxtend script, each as a whole process."""
    source, ours, theirs = DATA / "baskets" / "groceries.csv", folder / "a.csv", folder / "b.csv"
    flags = ["--min-support", "0.001", "--min-confidence", "0.5", "-o", ours]
    commands = (["-m", "bayesdecide", "rules", source, *flags], ["-c", MLXTEND, source, theirs])
    seconds = [
        clock(partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True))[0]
        for words in commands
    ]
    rules = [len(path.read_text().splitlines()) - 1 for path in (ours, theirs)]
    assert rules[0] == rules[1], rules
    return {"rules": rules[0], "s": seconds[0], "x": seconds[1] / seconds[0]}


def simulate(folder: Path, scale: float) -> list[tuple[Path, float]]:
    """Write tall dense data, 40 columns with 130 values, and short baskets of named items."""
    rng = np.random.default_rng(1)
    rows, levels = int(70_000 * scale), np.array([4] * 10 + [3] * 30)
    unusual = rng.random((rows, 40)) > np.linspace(0.5, 0.99, 40)
    dense = np.cumsum(levels) - levels + unusual * rng.integers(1, levels, (rows, 40))
    np.savetxt(folder / "tall-dense.dat", dense, fmt="%d")
    weights = 1 / np.arange(10, 5_010)
    sizes = 1 + rng.poisson(3, int(200_000 * scale))
    names = np.array([f"product {n} of the range" for n in range(5_000)])
    items = rng.choice(names, sizes.sum(), p=weights / weights.sum())
    lines = (",".join(basket) + "\n" for basket in np.split(items, np.cumsum(sizes)[:-1]))
    (folder / "named.csv").write_text("".join(lines))
    return [
        (folder / "tall-dense.dat", 0.5),
        (folder / "tall-dense.dat", 0.3),
        (folder / "named.csv", 0.0001),
    ]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    clock, rows = partial(timed, repeats=1 if quick else 3), slice(1 if quick else None)
    public = [itemset_row(DATA / "baskets" / name, s, clock) for name, s in PUBLIC[rows]]
    means = {key: geometric_mean(row[key] for row in public) for key in ("lists x", "file x")}
    report(
        "Itemsets (x: times faster than the peer)", [*public, {"data": "geometric mean", **means}]
    )
    with tempfile.TemporaryDirectory() as name:
        simulated = simulate(Path(name), 0.1 if quick else 1)
        report(
            "Simulated", [itemset_row(path, s**0.5 if quick else s, clock) for path, s in simulated]
        )
        rules = [rule_row(DATA / "baskets" / file, *rest, clock) for file, *rest in RULES[rows]]
        report("Rules, beside PyFIM", rules)
        report("bayesdecide rules, beside an mlxtend script", [process_row(Path(name), clock)])


if __name__ == "__main__":
    main()
