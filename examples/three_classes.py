"""Three overlapping simulated classes, where doubtful and unfamiliar cases go to a person.

python examples/three_classes.py
"""

import warnings

import numpy as np
import pandas as pd

import bayesdecide as bd

CLASSES = {"small": (2.0, 1.0), "medium": (3.5, 2.0), "large": (5.0, 2.5)}


def simulate(count: int, seed: int) -> pd.DataFrame:
    """Simulate the length and width of parts of three grades."""
    rng = np.random.default_rng(seed)
    grade = rng.choice(list(CLASSES), count, p=[0.5, 0.3, 0.2])
    sizes = rng.normal([CLASSES[name] for name in grade], [0.6, 0.4])
    return pd.DataFrame(sizes, columns=["length", "width"]).assign(grade=grade)


def main() -> None:
    fit, new = bd.fit(simulate(300, 1), "grade", model="qda", seed=1), simulate(2000, 2)
    print(fit)
    print("\nA wrong grade costs 1. A case is graded if its probability exceeds 1 - reject cost.")
    for cost in (0.7, 0.3, 0.1, 0.02):
        decision = fit.decide(new, bd.zero_one_table(fit.states, reject=cost)).decision.values
        graded = decision != "reject"
        wrong = (decision != new["grade"])[graded].mean()
        print(f"reject cost {cost:4}: rejected {1 - graded.mean():5.1%}, error {wrong:4.1%}")

    odd = pd.DataFrame({"length": [2.0, 2.9, 14.0], "width": [0.9, 1.55, 7.0]})
    with warnings.catch_warnings(action="ignore", category=bd.UnfamiliarWarning):
        result = fit.decide(odd, bd.zero_one_table(fit.states, reject=0.3), reject_unfamiliar=True)
    print("\nA clear case, a doubtful one, and one that is unlike any in training:")
    print(odd.join(bd.to_frame(result[["error", "unfamiliar", "decision"]])).round(3))


if __name__ == "__main__":
    main()
