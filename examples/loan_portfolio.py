"""A simulated loan book: how bad can it get, and who gets a loan when money and staff are short?

python examples/loan_portfolio.py
"""

import bayesdecide as bd

BUDGET = 1_500_000
REVIEWS = 50


def main() -> None:
    """Print an allocation, and the books that three policies give."""
    fit = bd.fit(bd.simulate_loans(2000, seed=1), target="status", seed=1)
    applicants = bd.simulate_loans(1000, seed=2)
    amount = applicants["amount"]
    # A good loan earns 15% and a bad one loses 60%. A review costs 150, and passes the case to a
    # partner who pays a 4% commission.
    loss = bd.loss_table(
        {"approve": {"good": -0.15 * amount, "bad": 0.6 * amount}, "decline": 0},
        reject=150 - 0.04 * amount,
    )
    result = fit.decide(applicants, loss)

    plan = bd.allocate(result, {"approve": BUDGET, "reject": REVIEWS}, weights={"approve": amount})
    used, worth = plan.used.to_series(), plan.shadow_price.to_series()
    print(f"1,000 simulated applicants, a budget of {BUDGET:,} and {REVIEWS} reviews.")
    print(f"The plan lends {used['approve']:,.0f} and reviews {used['reject']:.0f} cases.")
    print(f"The limits cost {plan.total_risk - plan.unconstrained_risk:,.0f}.")
    print(f"One more review is worth {worth['reject']:,.0f}.")
    print(f"1,000 more to lend is worth {1000 * worth['approve']:,.0f}.")

    policies = {"within limits": plan, "no limits": result, "approve all": "approve"}
    books = bd.portfolio(fit.cases(applicants), loss, policies, seed=1)
    shown = books[["risk", "sd", "value_at_risk", "expected_shortfall", "p_best"]]
    print("\nTotal loss (a profit is negative), with the tail at 95%:")
    print(bd.to_frame(shown).round(2).to_string())

    harsher = bd.sensitivity(fit.cases(applicants), loss, "approve", "bad", at=0.8 * amount)
    print(f"\nIf a bad loan lost 80%, {harsher.flips.sum().item()} decisions would flip.")


if __name__ == "__main__":
    main()
