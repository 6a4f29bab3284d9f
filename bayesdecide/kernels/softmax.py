"""From scores over (case, state, draw) to probabilities, without overflow."""

import math

import numpy as np

from ..core.aliases import Floats
from .compiling import kernel

_LOG_2_HIGH = float(np.float32(math.log(2)))  # few enough bits that its multiples are exact
_LOG_2_LOW = -1.904654299957768e-09  # log(2) less that
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits


def softmax(scores: Floats) -> Floats:
    """Turn C-ordered scores into probabilities, in place."""
    (_two_states if scores.shape[1] == 2 else _any_states)(scores)
    return scores


def log_softmax(scores: Floats) -> Floats:
    """Turn scores into log probabilities, in place, exactly at both extremes."""
    scores -= scores.max(axis=1, keepdims=True)
    below = scores < 0
    rest = (np.exp(scores) * below).sum(axis=1, keepdims=True)
    scores -= np.log1p(rest + (scores.shape[1] - 1 - below.sum(axis=1, keepdims=True)))
    return scores


@kernel(fastmath={"contract"}, forceinline=True)
def _exp_of_negative(x: float) -> tuple[float, float]:
    """Return exp(x) for x <= 0 as a fraction: a Pade approximant times a power of 2.

    Unlike the C library's, it vectorises. Only exp(-inf) is 0, which means "impossible".
    """
    bounded = -700.0 if x < -700.0 else x
    shifted = bounded * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    r = bounded - power * _LOG_2_HIGH - power * _LOG_2_LOW
    r2 = r * r
    even = 1 + r2 * (5 / 44 + r2 * (1 / 792 + r2 * (1 / 665280)))
    odd = r * (1 / 2 + r2 * (1 / 66 + r2 * (1 / 15840)))
    bits = np.float64(even + odd).view(np.int64) + (np.float64(shifted).view(np.int64) << 52)
    return (np.int64(bits).view(np.float64) if x > -np.inf else 0.0), even - odd


@kernel(fastmath={"contract"})
def _two_states(scores: Floats) -> None:
    """One exponential and one division a draw, which are much of the cost of predicting."""
    for case in range(len(scores)):
        first, second = scores[case, 0], scores[case, 1]
        for draw in range(len(first)):
            odds = second[draw] - first[draw]
            smaller, larger = _exp_of_negative(-abs(odds))
            scale = 1 / (smaller + larger)
            first[draw] = (smaller if odds > 0 else larger) * scale
            second[draw] = (larger if odds > 0 else smaller) * scale


@kernel(fastmath={"contract"})
def _any_states(scores: Floats) -> None:
    top, total = np.empty(scores.shape[2]), np.empty(scores.shape[2])
    for case in range(len(scores)):
        top[:], total[:] = -np.inf, 0.0
        for row in scores[case]:
            for draw in range(len(top)):
                top[draw] = row[draw] if row[draw] > top[draw] else top[draw]
        for row in scores[case]:
            for draw in range(len(top)):
                above, below = _exp_of_negative(row[draw] - top[draw])
                row[draw] = above / below
                total[draw] += row[draw]
        for row in scores[case]:
            for draw in range(len(top)):
                row[draw] /= total[draw]
