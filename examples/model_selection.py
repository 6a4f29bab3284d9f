"""Polynomials that underfit, fit and overfit a known curve, on simulated data.

Run ``python examples/model_selection.py``. Training loss always favours the highest degree;
leave-one-out, from the same few points, shows what the test set will say.
"""

import numpy as np
import pandas as pd

import bayesdecide as bd

DEGREES = (1, 3, 14)
NOISE = 0.3
WIDE = 10  # a prior scale that holds nothing back; the default is learned, and overfits far less


def simulate(count: int, seed: int) -> pd.DataFrame:
    """Return noisy points on one period of a sine."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, count)
    return pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * x) + rng.normal(0, NOISE, count)})


def main() -> pd.DataFrame:
    """Print and return each degree's mean squared error."""
    training, test = simulate(30, seed=1), simulate(2000, seed=2)
    fits = {
        d: bd.fit(training, "y", model="regression", degree=d, prior_scale=WIDE, seed=1)
        for d in DEGREES
    }
    ranking = bd.compare(fits, bd.losses.squared)
    table = pd.DataFrame(
        {
            "training": ranking["training_risk"],
            "leave-one-out": ranking["risk"],
            "test": {d: bd.evaluate(fit, test, "squared").risk.item() for d, fit in fits.items()},
        }
    ).rename_axis("degree")
    print(f"Mean squared error on {len(training)} simulated points; the noise is {NOISE**2:.3f}.\n")
    print(table.sort_index().to_string(float_format="{:.3f}".format))
    print(f"\nLeave-one-out picks degree {ranking.index[0]}.")
    return table


if __name__ == "__main__":
    main()
