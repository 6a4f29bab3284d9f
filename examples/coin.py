"""A coin's bias, a bet on it, an A/B test, and many coins pooled. The counts are made up.

python examples/coin.py [--output FOLDER]
"""

import argparse
import runpy
from pathlib import Path

import arviz as az
import pandas as pd

import bayesdecide as bd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="the folder for plots")
output = parser.parse_args().output
output.mkdir(parents=True, exist_ok=True)

coin = bd.fit_coin("HHTHHHTHTH", prior=(2, 2), seed=1)
print(coin)

bets = bd.loss_table({"bet on heads": {"heads": -1, "tails": 1.5}, "pass": 0})
bet = coin.decide(None, bets)
print(f"\nWin 1 on heads, lose 1.5 on tails: {bet.decision.item()}")
print(bet[["risk", "p_best"]].to_dataframe().round(3))

pages = bd.fit_coin({"A": 10, "B": 15}, 100, seed=1)
test = bd.choose(-pages.idata.posterior["p"], action_dim="coin")
print(
    f"\nA/B test: show page {test.decision.item()}. It is the better one with probability "
    f"{test.p_best.max().item():.2f}, and certainty would gain {test.evpi.item():.4f} a visitor."
)

heads = pd.Series({"a": 2, "b": 55, "c": 12, "d": 0, "e": 31, "f": 9})
tosses = pd.Series({"a": 2, "b": 100, "c": 20, "d": 3, "e": 50, "f": 20})
build = runpy.run_path(str(Path(__file__).parents[1] / "models" / "hierarchical_coin.py"))["build"]
pooled = bd.sample(build(heads, tosses), seed=1)
means = pooled.posterior["p"].mean(("chain", "draw")).to_series()
print("\nPartial pooling pulls coins with few tosses toward the rest:")
print(pd.DataFrame({"tosses": tosses, "ml": heads / tosses, "pooled": means}).round(2))

az.style.use("arviz-variat")
az.plot_trace_dist(coin.idata).savefig(output / "coin_trace.png", dpi=200)
az.plot_forest(pooled, var_names=["p"], combined=True).savefig(output / "coin_pooled.png", dpi=200)
print(f"\nPlots are in {output}")
