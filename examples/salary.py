"""Salary class from age, education and hours, by prior times likelihood over evidence.

    python examples/salary.py
    python examples/salary.py adult.data adult.test

With no files it uses a pay table of four people. The Adult files are Becker and Kohavi's, from UCI.
"""

import sys
import warnings

import pandas as pd

import bayesdecide as bd

FEATURES = ["age", "education", "hours"]
ADULT_COLUMNS = {0: "age", 4: "education", 12: "hours", 14: "salary"}
DRAWS = ("chain", "draw")


def read_adult(path: str) -> pd.DataFrame:
    """Read one of Adult's files. The test file has a title line, and a dot after each label."""
    table = pd.read_csv(path, header=None, comment="|", skipinitialspace=True)
    table = table[list(ADULT_COLUMNS)].rename(columns=ADULT_COLUMNS)
    return table.assign(salary=table["salary"].str.rstrip("."))


def main(train: str | None = None, test: str | None = None) -> None:
    if train:
        people = read_adult(train)
    else:
        rows = [(25, 7, 40), (24, 10, 40), (38, 9, 50), (28, 12, 40)]
        people = pd.DataFrame(rows, columns=FEATURES).assign(salary=2 * ["<=50K"] + 2 * [">50K"])
    fit = bd.fit(people, "salary", model="naive", seed=1)
    print(fit)

    # Nobody in the pay table works so few hours. The result says so, in place of a warning.
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    query = pd.DataFrame([(55, 4, 10)], columns=FEATURES)
    terms = {
        "prior": fit.prior(),
        "likelihood": fit.likelihood(query),
        "posterior": fit.predict(query),
        "with equal priors (ML)": fit.predict(query, prior="uniform"),
    }
    table = pd.DataFrame({name: x.mean(DRAWS).squeeze().to_series() for name, x in terms.items()})
    print("\nAge 55, 4 years of education, 10 hours a week; each figure is a mean over the draws:")
    print(table.to_string(float_format="{:.3g}".format))
    print(f"evidence {fit.evidence(query).mean().item():.3g}")

    loss = bd.zero_one_table(fit.states)
    result = fit.decide(query, loss).squeeze("obs")
    lower, upper = result.risk_ci.sel(action="<=50K").values
    print(f"decision {result.decision.item()}; P(>50K) lies between {lower:.3f} and {upper:.3f}")
    print(f"unlike any person in training: {result.unfamiliar.item()}")
    if test:
        held_out = read_adult(test)
        wrong = fit.decide(held_out, loss).decision.values != held_out["salary"]
        print(f"\nError on {len(held_out):,} held-out people: {wrong.mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
