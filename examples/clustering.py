"""The same simulated items, clustered by colour and by shape: the features decide the groups.

python examples/clustering.py
"""

import numpy as np
import pandas as pd

import bayesdecide as bd

COLOURS = {"red": (200, 50, 50), "green": (60, 170, 80), "blue": (50, 80, 200)}
SHAPES = {"ball": (0.9, 1.1), "rod": (0.4, 3.0)}
FEATURES = {"colour": ["r", "g", "b"], "shape": ["roundness", "elongation"]}


def simulate_items(count: int = 240) -> pd.DataFrame:
    """Simulate a camera's measurements of items whose colour and shape are unrelated."""
    rng = np.random.default_rng(1)
    colour, shape = rng.choice(list(COLOURS), count), rng.choice(list(SHAPES), count)
    items = pd.DataFrame({"colour": colour, "shape": shape})
    items[FEATURES["colour"]] = rng.normal([COLOURS[name] for name in colour], 30)
    items[FEATURES["shape"]] = rng.normal([SHAPES[name] for name in shape], [0.12, 0.5])
    return items


def main() -> None:
    items = simulate_items()
    for aspect, features in FEATURES.items():
        fits = {k: bd.cluster(items, k, features=features, seed=1) for k in range(1, 5)}
        ranking = bd.compare(fits)
        fit = fits[min(ranking.index[ranking["too_close"]], default=ranking.index[0])]
        print(f"\nBy {aspect}: {len(fit.states)} clusters predict left-out items as well as any.")
        print(ranking[["log_loss", "difference", "difference_se"]].round(3))
        print(fit.profiles().centre.to_pandas().round(1))

        # Reject leaves an item unassigned, unless one cluster has a probability above 0.95.
        result = fit.decide(None, bd.zero_one_table(fit.states, reject=0.05))
        print(pd.crosstab(items[aspect], result.decision.values.astype(str), colnames=["cluster"]))


if __name__ == "__main__":
    main()
