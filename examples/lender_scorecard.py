"""A scorecard from constraints to SQL, on a simulated loan book.

The table holds every bad loan and one good loan in three. Its column of ages has a code for
"not asked", and a blank length of employment must neither help nor harm an applicant.
"""

import numpy as np
import pandas as pd

import bayesdecide as bd


def book(count: int, seed: int) -> pd.DataFrame:
    loans = bd.simulate_loans(count, seed=seed).to_dataframe()
    loans.loc[loans.index % 25 == 0, "age"] = -1
    return loans


loans, held_out = book(12_000, seed=1), book(3000, seed=2)
loans["weight"] = np.where(loans["status"] == "good", 3, 1)
past = loans[(loans["status"] == "bad") | (loans.index % 3 == 0)]

fit = bd.fit(
    past,
    "status",
    model="additive",
    exclude=["region"],
    monotone={"amount": "bad", "income": "good", "savings": "good", "years_employed": "good"},
    special={"age": [-1]},
    neutral_gaps=["years_employed"],
    weights="weight",
    seed=1,
)
print(fit)

card = fit.points("bad", base=600, odds=50, double=20)
print("\nThe points for two of the features:")
print(
    card.table[card.table["feature"].isin(["savings", "housing"])].round(3).to_string(index=False)
)
print(f"\nThe query that scores a table has {len(card.sql('applicants').splitlines())} lines.")

loss = bd.loss_table(
    {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}, "refer": 0.6},
    abstain="refer",
)
result = fit.decide(held_out, loss)
limited = bd.allocate(result, {"refer": len(held_out) // 20})
print("\nDecisions, with room to refer one applicant in twenty:")
print(limited["decision"].to_series().value_counts().to_string(header=False))

declined = held_out[limited["decision"].values == "decline"].head(2)
print(f"\nTwo who were declined scored {card.score(declined).values.round()}, for these reasons:")
print(bd.to_frame(fit.reasons(declined, "bad", top=3)).round(2))

print("\nBy region, which the model does not see:")
checked = bd.evaluate(fit, held_out, loss, by="region")
print(bd.to_frame(checked[["cases", "risk", "auc", "ks", "share"]]).round(3))

poorer = held_out.assign(income=0.8 * held_out["income"])
print("\nPopulation stability, were incomes a fifth lower:")
print(bd.drift(fit, poorer)["psi"].to_series().round(3).to_string(header=False))

print("\nThe year's loss, without and with a shock that all loans share:")
for correlation in (0, 0.15):
    year = fit.portfolio(held_out, loss, limited, correlation=correlation, level=0.99, seed=1)
    mean, tail = year["risk"].item(), year["value_at_risk"].item()
    print(f"correlation {correlation}: {mean:,.0f} on average, {tail:,.0f} one year in a hundred")
