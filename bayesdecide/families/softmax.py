"""From scores over (case, state, draw) to probabilities, without overflow."""

import numpy as np
from numpy.typing import NDArray

from ..core.kernels import kernel

type Floats = NDArray[np.float64]


def softmax(scores: Floats) -> Floats:
    """Turn C-ordered scores into probabilities, in place."""
    if scores.shape[1] == 2:
        # One exponential in place of two; it is most of the cost of predicting.
        _odds_against(scores)
        np.exp(scores[:, 0], out=scores[:, 0])
    else:
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
    _normalise(scores)
    return scores


def log_softmax(scores: Floats) -> Floats:
    """Turn scores into log probabilities, in place, exactly at both extremes."""
    scores -= scores.max(axis=1, keepdims=True)
    below = scores < 0
    rest = (np.exp(scores) * below).sum(axis=1, keepdims=True)
    scores -= np.log1p(rest + (scores.shape[1] - 1 - below.sum(axis=1, keepdims=True)))
    return scores


@kernel
def _odds_against(scores: Floats) -> None:
    """Write the log odds of the first state, and the weight 1 of the second."""
    for case in range(len(scores)):
        first, second = scores[case, 0], scores[case, 1]
        for draw in range(len(first)):
            odds = first[draw] - second[draw]
            first[draw] = 700.0 if odds > 700.0 else odds
            second[draw] = 0.0 if odds == np.inf else 1.0


@kernel
def _normalise(weights: Floats) -> None:
    total = np.empty(weights.shape[2])
    for case in range(len(weights)):
        total[:] = 0.0
        for state in range(weights.shape[1]):
            row = weights[case, state]
            for draw in range(len(total)):
                total[draw] += row[draw]
        for state in range(weights.shape[1]):
            row = weights[case, state]
            for draw in range(len(total)):
                row[draw] /= total[draw]
