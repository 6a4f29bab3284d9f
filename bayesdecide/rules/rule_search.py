"""From baskets to rules: at one threshold, or at the threshold that the top k need."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import LimitError
from .basket_codes import CodedBaskets
from .counting import add_unanchored_subsets
from .descent import FREQUENT, SearchCriteria
from .expansion import Itemsets
from .measures import MEASURES, Counts
from .partitioned import PartitionedBaskets
from .search import ANCHOR, EXCLUSIVE, OTHER, UNUSED, FrequentItems, frequent_items, search
from .splits import RuleConstraints, split_sets

_POOL = 100  # without a threshold, the top k are chosen from this many times k rules
_BOUNDED_BY_SUPPORT = ("count", "support", "leverage")


class FoundRules(NamedTuple):
    """Rules, each as the rows in `sets` of its union, antecedent and consequent."""

    rows: NDArray[np.int32]
    sets: Itemsets
    frequent: FrequentItems
    min_count: int


@dataclass(frozen=True)
class RuleSearch:
    """Everything that defines a search but its support. The masks are over the baskets' items."""

    coded: CodedBaskets | PartitionedBaskets
    min_confidence: float
    max_length: int
    max_consequent: int
    antecedent: NDArray[np.bool_]
    consequent: NDArray[np.bool_]
    limit: int

    def at(self, min_count: int, top: int | None = None, by: str = "count") -> FoundRules:
        """Find the rules that reach `min_count`: all of them, or the `top` ones in order."""
        frequent = frequent_items(self.coded, min_count, self._roles())
        sets = search(
            frequent,
            SearchCriteria(min_count, self.max_length, FREQUENT, frequent.exclusive),
            self.limit,
        )
        sets = add_unanchored_subsets(sets, frequent)
        kept = frequent.source_codes
        sides = RuleConstraints(self.antecedent[kept], self.consequent[kept], self.max_consequent)
        blocks, total = [np.empty((0, 3), np.int32)], 0
        for block in split_sets(sets, sides, self.min_confidence):
            blocks.append(block)
            total += len(block)
            if top and total > 2 * top:
                blocks, total = [self._best(np.concatenate(blocks), sets, top, by)], top
            if total > self.limit:
                raise LimitError(
                    f"At a count of {min_count:,} the search finds more than the limit of "
                    f"{self.limit:,} rules. Raise min_support, min_count or min_confidence, set a "
                    "lower max_length or max_consequent, or ask for the top few. If memory "
                    "allows, raise limit."
                )
        rows = np.concatenate(blocks)
        return FoundRules(
            self._best(rows, sets, top, by) if top else rows, sets, frequent, min_count
        )

    def top(self, top: int, by: str) -> FoundRules:
        """Lower the support step by step until no rarer rule can enter the `top`."""
        bounded, baskets = by in _BOUNDED_BY_SUPPORT, self.coded.size
        wanted = top if bounded else _POOL * top
        count = max(int(self.coded.counts.max(initial=1)), 1)
        while True:
            found = self.at(count, wanted, by if bounded else "count")
            enough = len(found.rows) == wanted
            if enough and by == "leverage":
                # Leverage is below support, so no rarer rule can pass one that is above it.
                enough = self._scores(found.rows, found.sets, by)[-1] >= (count - 1) / baskets
            if enough and not bounded:
                return self.at(int(found.sets.counts[found.rows[-1, 0]]), top, by)
            if enough or count == 1:
                return found._replace(rows=self._best(found.rows, found.sets, top, by))
            # Dense data explodes within a few percent of full support, so steps start short.
            count -= max(1, min(count // 4, (baskets - count) // 3 + baskets // 100))

    def counts(self, rows: NDArray[np.int32], sets: Itemsets) -> Counts:
        """Return the 2 by 2 table of each rule."""
        xy, x, y = (sets.counts[column] for column in rows.T)
        return Counts(xy, x, y, self.coded.size)

    def _roles(self) -> NDArray[np.intp]:
        """Give each item a role. A rule needs both sides, so one side's items can be anchors."""
        left, right = self.antecedent, self.consequent
        single = self.max_consequent == 1
        anchors = right if single else min(right, left, key=np.count_nonzero)
        cases = [right & ~left & single, anchors, left | right]
        return np.select(cases, [EXCLUSIVE, ANCHOR, OTHER], UNUSED)

    def _scores(self, rows: NDArray[np.int32], sets: Itemsets, by: str) -> NDArray[np.number]:
        return MEASURES[by](self.counts(rows, sets))

    def _best(
        self, rows: NDArray[np.int32], sets: Itemsets, top: int, by: str
    ) -> NDArray[np.int32]:
        """Rank by the measure, then the more frequent first, then the shorter."""
        scores = self._scores(rows, sets, by)
        if len(rows) > top:
            near = scores >= np.partition(scores, -top)[-top]
            rows, scores = rows[near], scores[near]
        return rows[np.lexsort((sets.lengths[rows[:, 0]], -sets.counts[rows[:, 0]], -scores))[:top]]
