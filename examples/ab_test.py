"""An A/B test on simulated visitors: stop now, or toss more?

python examples/ab_test.py
"""

import numpy as np

import bayesdecide as bd

TRUE_RATES = {"A": 0.10, "B": 0.11}
VISITORS = 1000  # so far, for each page
FUTURE_VISITORS = 500_000  # including those in any further test
SALE = 20.0  # the profit on a sale
PAIR = 0.5  # the cost of testing one more visitor on each page


def main() -> None:
    """Print the best page so far, and whether more data would pay."""
    rng = np.random.default_rng(1)
    sales = {page: rng.binomial(VISITORS, rate) for page, rate in TRUE_RATES.items()}
    pages = bd.fit_coin(sales, VISITORS, seed=1)
    print(f"Simulated sales from {VISITORS:,} visitors a page:\n{pages}")

    rate = pages.idata.posterior["p"]
    losses = (-SALE * rate).rename(coin="action")
    now = bd.choose(losses)
    page = now.decision.item()
    print(f"\nStop now: show {page}, best with probability {now.p_best.sel(action=page):.2f}.")
    perfect = FUTURE_VISITORS * bd.evpi(losses)
    print(f"Knowing both rates would gain {perfect.value:,.0f} (error {perfect.mcse:,.0f}).")

    plan = bd.sample_size(losses, rate, cost=PAIR, population=FUTURE_VISITORS, arms=["A", "B"])
    curve = bd.to_frame(plan[["cost", "regret", "net_gain", "net_gain_mcse"]])
    print(f"\n{curve.iloc[::3].round()}\n")
    if best := plan.best_n.item():
        gain = plan.net_gain.sel(n=best)
        print(f"Toss more: {best:,} more visitors a page, for a net gain of {gain:,.0f}.")
    else:
        print("Stop: no further test pays for itself.")


if __name__ == "__main__":
    main()
