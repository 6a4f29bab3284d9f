"""From baskets to rules, to the rules that luck does not explain, to a decision on a promotion.

Run ``python examples/market_basket.py [FILE]``. Without a file of baskets it simulates some.
"""

import sys

import numpy as np
import xarray as xr

import bayesdecide as bd

HABITS = [("pasta", "tomato sauce", 0.5), ("tea", "biscuits", 0.3), ("gin", "tonic", 0.7)]
PROFIT, COST = 2.0, 0.5  # of one more sale, and of one coupon


def simulate(size: int = 5_000, seed: int = 1) -> xr.Dataset:
    """Return baskets of items bought independently, but for three habits."""
    rng = np.random.default_rng(seed)
    items = [item for *pair, _ in HABITS for item in pair] + [f"product {n}" for n in range(60)]
    held = rng.random((size, len(items))) < rng.uniform(0.02, 0.12, len(items))
    for first, second, chance in HABITS:
        held[:, items.index(second)] |= held[:, items.index(first)] & (rng.random(size) < chance)
    return bd.baskets(held, item=items)


def show(title: str, result: xr.Dataset, columns: list[str]) -> None:
    """Print the first rows of a result."""
    table = bd.to_frame(result)[columns].head(6)
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.2f}'.format)}")


def main(path: str | None = None) -> None:
    """Mine the file, or simulated baskets, and print each step."""
    baskets = bd.read_baskets(path) if path else simulate()
    rules = bd.apriori(baskets, min_count=5, min_confidence=0.2, max_length=3)
    kept = bd.credible(rules)
    print(
        f"{baskets.sizes['obs']:,} {'' if path else 'simulated '}baskets give "
        f"{rules.sizes['rule']:,} rules, of which {kept.sizes['rule']:,} are credible."
    )
    if not kept.sizes["rule"]:
        return
    usual = ["antecedent", "consequent", "count", "confidence", "lift"]
    show("Highest lift, lucky or not", rules.sortby("lift", ascending=False), usual)
    show("Credible rules", kept, [*usual, "lift_ci_lower", "lift_ci_upper", "shrunk_lift"])
    suggested = bd.recommend(kept, baskets.isel(obs=slice(100)))
    show("Suggestions for the first baskets", suggested, ["basket", "item", "confidence"])

    # This supposes that the chance of a coupon being redeemed is the rule's confidence.
    draws = bd.rule_draws(kept.isel(rule=0), seed=1)
    loss = bd.loss_table({"send": {"yes": COST - PROFIT, "no": COST}, "skip": {"yes": 0, "no": 0}})
    result = bd.decide(draws.probability, loss)
    print(
        f"\nA coupon for the first credible rule: {result.decision.item()}. It gains "
        f"{-result.risk.sel(action='send').item():.2f} a basket, and pays with probability "
        f"{result.p_best.sel(action='send').item():.2f}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:2])
