"""Duplicated training rows. They are left out together, or a copy would leak the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .. import losses
from ..core.aliases import Floats, Indexes
from ..decision.policy import Policy
from ..fit.fitted import Fit
from ..fit.near_copies import joined
from .tasks import Task


@dataclass(frozen=True)
class Copies:
    """The groups of duplicates among a task's cases.

    Identical cases have one representative, and `counts` (group, case) holds how many members of
    the group it stands for. `sizes` holds the size of each case's group.
    """

    task: Task
    counts: sparse.csr_array
    sizes: Indexes

    @classmethod
    def of(cls, task: Task, groups: Indexes, same_features: Indexes) -> Self:
        """Cases with the same number in `same_features` have the same features."""
        keys = np.column_stack([groups, same_features, pd.factorize(task.outcome)[0]])
        _, cases, counts = np.unique(keys, axis=0, return_index=True, return_counts=True)
        return cls(
            task, sparse.csr_array((counts, (groups[cases], cases))), np.bincount(groups)[groups]
        )

    def log_joint(self, groups: Indexes) -> Floats:
        """Return the log likelihood of all the cases of each of some groups, over (group, draw)."""
        counts = self.counts[groups]
        cases = np.unique(counts.indices)
        predictive, outcome = self.task.predictive.given({}, cases), self.task.outcome[cases]
        task = replace(self.task, predictive=predictive, policy=Policy(losses.log), outcome=outcome)
        parts = (counts[:, cases[rows]] @ task.block(rows).log_joint() for rows in task.blocks())
        return reduce(add, parts)


def shared_groups(fits: Sequence[Fit]) -> list[Indexes]:
    """Return each fit's groups of rows, joined wherever any of the fits finds copies.

    Models with other features may see other copies, but must be scored without the same rows.
    """
    own = [fit.training.copies() for fit in fits]
    count, labels = len(own[0]), [fit.data.get_index("obs") for fit in fits]
    places = [_places(labels[0], x) for x in labels]
    if any(len(at) != count or at.min() < 0 for at in places):
        return own  # these are different rows, which `compare` goes on to refuse
    links = np.hstack([[at, at[groups]] for at, groups in zip(places, own, strict=True)])
    groups = np.unique(joined(links, count), return_inverse=True)[1]
    return [groups[at] for at in places]


def _places(known: pd.Index, labels: pd.Index) -> Indexes:
    if known.equals(labels):
        return np.arange(len(labels))
    return known.get_indexer(labels) if known.is_unique else np.full(len(labels), -1)
