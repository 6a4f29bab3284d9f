"""From past loans to approve, decline or refer, for each held-out applicant.

    python examples/credit_scoring.py
    python examples/credit_scoring.py loans.csv status [--bad LABEL]

With no file it uses a simulated loan book, and also tries the hand-built model in models/credit.py.
"""

import argparse
import runpy
from pathlib import Path

import arviz as az
import numpy as np

import bayesdecide as bd

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("file", nargs="?", help="a table of past loans")
parser.add_argument("target", nargs="?", help="its column of outcomes; by default the last")
parser.add_argument("--target", dest="named_target", metavar="COLUMN", help="the same, by name")
parser.add_argument("--bad", help="the outcome of a bad loan; by default the rarest")
parser.add_argument("--output", type=Path, default=Path("output"), help="the folder for plots")
arguments = parser.parse_args()

if arguments.file:
    loans = bd.read_table(arguments.file)
    target = arguments.target or arguments.named_target or list(loans)[-1]
else:
    print("A simulated loan book.")
    loans, target = bd.simulate_loans(4000, seed=1), "status"

held_out = np.arange(loans.sizes["obs"]) % 4 == 3
past, applicants = loans.isel(obs=~held_out), loans.isel(obs=held_out)

fit = bd.fit(past, target=target, seed=1)
print(fit)

by_text = {str(state): state for state in fit.states}
if arguments.bad and arguments.bad not in by_text:
    parser.error(f"--bad must be one of {list(by_text)}")
bad = by_text[arguments.bad] if arguments.bad else past[target].to_series().value_counts().idxmin()
loss = bd.loss_table(
    {
        "approve": {state: 5 if state == bad else 0 for state in fit.states},
        "decline": {state: 0 if state == bad else 1 for state in fit.states},
    },
    reject=0.6,
)
print(f"\nApproving a bad loan ({target} = {bad}) costs 5, declining a good one 1, referring 0.6.")
result = fit.decide(applicants, loss)
print(bd.summary(result))
print(f"\n{bd.to_frame(result[['decision', 'risk', 'evpi']]).head().round(3)}")

worst = result.probability.sel(state=bad).idxmax("obs").item()
reasons = fit.explain(applicants.sel(obs=[worst])).contribution.sel(obs=worst, state=bad)
print(f"\nWhy applicant {worst} is the riskiest, in log odds against the average:")
print(reasons.to_series().nlargest(3).round(2).to_string(header=False))

fits = {"flexible": fit}
if not arguments.file:
    build = runpy.run_path(str(Path(__file__).parents[1] / "models" / "credit.py"))["build"]
    fits["models/credit.py"] = bd.fit(past, target=target, model=build, seed=1)
print("\nWhat the decisions really cost, for each applicant:")
for name, fitted in fits.items():
    realised = bd.evaluate(fitted, applicants, loss)
    print(f"{name}: {realised.risk.item():.3f} (standard error {realised.se.item():.3f})")

arguments.output.mkdir(parents=True, exist_ok=True)
draws = fit.idata.posterior["coefficient"].isel(state=0)
strength = abs(draws.mean(("chain", "draw"))) / draws.std(("chain", "draw"))
shown = {
    "var_names": ["coefficient"],
    "coords": {"feature": strength.to_series().nlargest(6).index},
}
az.style.use("arviz-variat")
pictures = {
    "case": bd.plots.plot_case(result.sel(obs=worst)),
    "rank": az.plot_rank(fit.idata, **shown),
    "forest": az.plot_forest(fit.idata, **shown),
}
if len(fit.states) == 2:
    pictures["risk"] = bd.plots.plot_risk(loss, fit=fit)
if not arguments.file:
    pictures["regions"] = bd.plots.plot_regions(fit, "income", "amount", loss)
for name, picture in pictures.items():
    picture.savefig(arguments.output / f"credit_{name}.png", dpi=200)
print(f"\nPlots are in {arguments.output}")
