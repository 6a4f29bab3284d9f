"""`Fit.decide` beside float64 NumPy in blocks that gives the same variables; and its memory.

``--quick`` decides a tenth of the cases, and leaves out the memory.
"""

import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from harness import QUICK, fastest, peak_megabytes, race, report
from numpy.typing import NDArray

import bayesdecide as bd

LOSS = bd.loss_table({"approve": {1: 0, 2: 5}, "decline": {1: 1, 2: 0}}, reject=0.4)


def applicants(count: int) -> pd.DataFrame:
    return datasets.german().sample(count, replace=True, random_state=0, ignore_index=True)


def by_numpy(design: NDArray, draws: NDArray, block: int) -> dict[str, NDArray]:
    """Use every shortcut that two states allow, and take the draws as independent."""
    base, slope = LOSS.values[:, 0], LOSS.values[:, 1] - LOSS.values[:, 0]
    parts = []
    for start in range(0, len(design), block):
        p = 1 / (1 + np.exp(-(design[start : start + block] @ draws)))
        risks = base[:, None, None] + slope[:, None, None] * p
        least, mean = risks.min(axis=0), p.mean(axis=1)
        risk = base + slope * mean[:, None]
        first, second = risk.argsort(axis=1).T[:2]
        ends = np.quantile(p, [0.055, 0.945], axis=1).T
        parts.append(
            {
                "risk": risk,
                "risk_ci": np.sort(base[:, None] + slope[:, None] * ends[:, None], axis=-1),
                "p_best": (risks == least).mean(axis=2).T,
                "evpi": risk.min(axis=1) - least.mean(axis=1),
                "margin_mcse": abs(slope[first] - slope[second])
                * p.std(axis=1)
                / p.shape[1] ** 0.5,
                "probability": np.c_[1 - mean, mean],
                "error": np.minimum(mean, 1 - mean),
            }
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def compare(fit: bd.Fit, count: int) -> dict[str, object]:
    cases = applicants(count)
    posterior = fit.idata.posterior
    draws = np.concatenate([posterior["intercept"], posterior["coefficient"][..., 0]], axis=-1)
    draws = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)
    design = fit.family.design(cases.to_xarray().rename(index="obs")).toarray()
    design = np.c_[np.ones(count), design]
    block = fastest(partial(by_numpy, design[:2048], draws), (16, 64, 512))
    (ours, result), (theirs, expected) = race(
        partial(fit.decide, cases, LOSS), partial(by_numpy, design, draws, block)
    )
    del expected["margin_mcse"]  # ours allows for autocorrelation
    gap = max(abs(result[name].values - values).max() for name, values in expected.items())
    assert gap < 1e-9
    row = {"model": fit.family.name, "cases": count, "our s": ours, "NumPy s": theirs}
    return row | {"ratio": theirs / ours, "largest gap": gap}


def decide_a_million(path: Path) -> None:
    bd.load(path).decide(applicants(1_000_000), LOSS)


def main() -> None:
    fits = [bd.fit(datasets.german(), "y", model=m, seed=1) for m in ("logistic", "additive")]
    rows = [compare(fit, count) for fit in fits for count in (1, 5000 if QUICK else 50_000)]
    report("Deciding: 4,000 draws, three actions (NumPy gets its design matrix ready-made)", rows)
    if QUICK:
        return
    with tempfile.TemporaryDirectory() as folder:
        fits[1].save(path := Path(folder, "fit.nc"))
        report("Deciding a million cases", [{"peak MB": peak_megabytes(decide_a_million, path)}])


if __name__ == "__main__":
    main()
