"""How well probabilities rank the cases of two states: AUC, Gini and Kolmogorov-Smirnov."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..kernels.compiling import kernel
from .moments import SamplingDesign

_NEAR_ONE = 1e-9


@dataclass(frozen=True)
class Ranking:
    """Each case's score, state and any weight, in parts. Ranks do not add up, so these are kept."""

    parts: tuple[tuple[Floats, NDArray[np.bool_], Floats | None], ...]

    @classmethod
    def of(
        cls, probability: Floats, outcome: Indexes | NDArray[np.bool_], weights: Floats | None
    ) -> Self:
        """Rank by the second of (case, state) probabilities."""
        first, scores = probability[:, 0], probability[:, 1].copy()
        # Where it rounds to 1, the first still tells the cases apart.
        with np.errstate(divide="ignore"):
            scores[first < _NEAR_ONE] = 1 - np.log(first[first < _NEAR_ONE])
        return cls(((scores, outcome == 1, weights),))

    def __add__(self, other: "Ranking") -> "Ranking":
        return Ranking(self.parts + other.parts)

    def variables(self) -> dict[str, float]:
        """Return the result's variables, which are NaN unless both states occurred.

        The AUC is the mean placement value, and its variance is that of DeLong, DeLong and
        Clarke-Pearson (1988). That of KS is binomial, at the cut where it is reached.
        """
        first, second = (self._cases(state) for state in (False, True))
        auc = auc_se = ks = ks_se = np.nan
        if len(first.scores) and len(second.scores):
            second_places, second_lead = second.placements(first)
            first_places, first_lead = first.placements(second)
            means = second.design.mean(second_places), first.design.mean(first_places)
            auc, auc_se = float(means[0].value), math.hypot(means[0].se, means[1].se)
            ks, cut = max(second_lead, first_lead)
            below = (x.design.mean((x.scores <= cut).astype(float)) for x in (first, second))
            ks_se = math.hypot(*(share.se for share in below))
        return {
            "auc": auc,
            "auc_se": auc_se,
            "gini": 2 * auc - 1,
            "gini_se": 2 * auc_se,
            "ks": ks,
            "ks_se": ks_se,
        }

    def _cases(self, state: bool) -> "_SortedScores":
        scores = np.concatenate([x[second == state] for x, second, _ in self.parts])
        given = [x[second == state] for _, second, x in self.parts if x is not None]
        if not given:
            return _SortedScores(np.sort(scores), SamplingDesign())
        weights, order = np.concatenate(given), np.argsort(scores)
        order = order[weights[order] > 0]
        return _SortedScores(scores[order], SamplingDesign(weights[order]))


@dataclass(frozen=True)
class _SortedScores:
    """One state's cases, by rising score."""

    scores: Floats
    design: SamplingDesign

    def share(self, cuts: Floats, *, inclusive: bool) -> Floats:
        """Return the share of the cases below each rising cut, and if `inclusive` at it too."""
        counts = _count_below(self.scores, cuts, inclusive)
        if (weights := self.design.weights) is None:
            return counts / len(self.scores)
        return np.r_[0, weights.cumsum()][counts] / weights.sum()

    def placements(self, other: Self) -> tuple[Floats, tuple[float, float]]:
        """Return the share of the others that each case outranks, where a tie counts half.

        Also return how far the distribution function rises above theirs, and at which score.
        """
        below, up_to = (other.share(self.scores, inclusive=x) for x in (False, True))
        lead = self.share(self.scores, inclusive=True) - up_to
        return (below + up_to) / 2, (max(lead.max(), 0.0), self.scores[lead.argmax()])


@kernel
def _count_below(scores: Floats, cuts: Floats, inclusive: bool) -> NDArray[np.intp]:
    """Do `np.searchsorted` in one merging pass, since both arrays are sorted."""
    counts, passed = np.empty(len(cuts), np.intp), 0
    for at, cut in enumerate(cuts):
        while passed < len(scores) and (
            scores[passed] < cut or (inclusive and scores[passed] == cut)
        ):
            passed += 1
        counts[at] = passed
    return counts
