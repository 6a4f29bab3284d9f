"""How often the scorecards' 89% intervals hold a known truth, on simulated loans."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, logit

import bayesdecide as bd

LOSS = bd.loss_table({"approve": {"good": 0, "bad": 1}, "decline": {"good": 1, "bad": 0}})
CASES, POPULATION = 60, 50_000


@dataclass(frozen=True)
class Setting:
    """A kind of loan book. Each run draws its own slopes and effects of the branches."""

    name: str
    rows: int
    runs: int
    intercept: float = -1.0
    branches: int = 4
    skew: float = 0.0  # a branch's size falls as this power of its rank
    integer_codes: bool = False


SETTINGS = [
    Setting("200 rows", 200, 200),
    Setting("10,000 rows", 10_000, 60),
    Setting("rare outcome, 3,000 rows", 3000, 100, intercept=-4.8),
    Setting("60 levels, most rare, 1,000 rows", 1000, 70, branches=60, skew=1.0),
    Setting("200 integer codes, 3,000 rows", 3000, 40, branches=200, integer_codes=True),
]


class Truth:
    """One book. The additive model's truth is curved in `ratio`, and the logistic one's is not."""

    def __init__(self, setting: Setting, curved: bool, rng: np.random.Generator) -> None:
        self.setting, self.rng = setting, rng
        self.slopes, self.bend = rng.normal(0, 0.6, 2), rng.normal(0, 0.4) if curved else 0.0
        self.effects = rng.normal(0, 0.7, setting.branches)

    def features(self, rows: int) -> pd.DataFrame:
        sizes = np.arange(1, self.setting.branches + 1) ** -self.setting.skew
        branch = self.rng.choice(len(sizes), rows, p=sizes / sizes.sum())
        return pd.DataFrame(
            {
                "income": self.rng.normal(size=rows),
                "ratio": self.rng.uniform(-1.7, 1.7, rows),
                "office": branch if self.setting.integer_codes else pd.Categorical(branch),
            }
        )

    def parts(self, table: pd.DataFrame) -> np.ndarray:
        """Return each feature's part of the log odds of a bad loan, over (case, feature)."""
        ratio = self.slopes[1] * table["ratio"] + self.bend * np.cos(1.5 * table["ratio"])
        return np.c_[
            self.slopes[0] * table["income"], ratio, self.effects[np.array(table["office"])]
        ]

    def log_odds(self, table: pd.DataFrame) -> np.ndarray:
        return self.setting.intercept + self.parts(table).sum(axis=1)


def _share_within(bounds: xr.DataArray, truth: np.ndarray) -> float:
    lower, upper = bounds.transpose("ci_bound", "obs", ...).values
    return float(np.mean((lower <= truth) & (truth <= upper)))


def _run(model: str, setting: Setting, seed: int) -> dict[str, float]:
    """Fit one simulated book, and return the share of new cases that each interval covers."""
    truth = Truth(setting, model == "additive", np.random.default_rng([seed, setting.rows]))
    past, new = truth.features(setting.rows), truth.features(CASES)
    bad = truth.rng.logistic(size=len(past)) < truth.log_odds(past)
    fit = bd.fit(past.assign(y=np.where(bad, "bad", "good")), "y", model=model, seed=seed)
    base_rate = expit(truth.log_odds(truth.features(POPULATION))).mean()
    odds, parts = truth.log_odds(new), truth.parts(new) - truth.parts(past).mean(axis=0)
    plain, moved = (
        fit.decide(new, LOSS, prior=prior)["risk_ci"].sel(action="approve")
        for prior in (None, {"bad": 0.1})
    )
    return {
        "risk_ci": _share_within(plain, expit(odds)),
        "risk_ci under prior=": _share_within(moved, expit(odds - logit(base_rate) + logit(0.1))),
        "contribution_ci": _share_within(
            fit.explain(new)["contribution_ci"].sel(state="bad"), parts
        ),
    }


def scorecards() -> list[dict[str, Any]]:
    """Return a row (interval, setting, runs, coverage) for each interval, model and setting."""
    rows = []
    for model in ("logistic", "additive"):
        for setting in SETTINGS:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                runs = pd.DataFrame(_run(model, setting, seed) for seed in range(setting.runs))
            where = {"setting": f"{model}, {setting.name}", "runs": setting.runs}
            rows += [{"interval": name, **where, "coverage": runs[name].mean()} for name in runs]
    return sorted(rows, key=lambda row: row["interval"])
