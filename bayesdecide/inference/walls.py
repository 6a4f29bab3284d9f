"""A standard normal within linear constraints: its nearest points, and its exact dynamics.

A wall is the boundary of one constraint. The Hamiltonian flow of a standard normal rotates position
and momentum, and reflecting off each wall on the way conserves energy (Pakman and Paninski 2014).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize

from ..core.aliases import Floats
from ..kernels.compiling import kernel

_MOST_REFLECTIONS = 100_000  # in one step; a longer one is rejected


@dataclass(frozen=True)
class Walls:
    """The region where ``normals @ x + offsets`` is nowhere negative. Points are columns."""

    normals: Floats  # (wall, coordinate), of length 1
    offsets: Floats
    gram: Floats  # the normals' inner products

    @classmethod
    def of(cls, normals: Floats, offsets: Floats) -> Self:
        """Take independent normals of any length."""
        lengths = np.linalg.norm(normals, axis=1)
        normals = normals / lengths[:, None]
        return cls(normals, offsets / lengths, normals @ normals.T)

    def nearest(self, points: Floats, margin: float = 0.0) -> Floats:
        """Move each point that is outside to the nearest that is `margin` inside every wall."""
        root, moved = linalg.cholesky(self.gram), points.copy()
        for at, slack in enumerate(points.T @ self.normals.T + self.offsets):
            if slack.min() < 0:
                target = linalg.solve_triangular(root, margin - slack, trans="T")
                pushes = optimize.nnls(root, target, maxiter=30 * len(root))[0]
                moved[:, at] += pushes @ self.normals
        return moved

    def reflections(self, position: Floats, momentum: Floats, angles: Floats) -> Floats:
        """Return what the walls add to the position and to the momentum in a rotation."""
        state = np.zeros((4, len(angles), len(self.gram)))
        state[:2] = position.T @ self.normals.T, momentum.T @ self.normals.T
        _reflect(self.gram, self.offsets, angles, *state)
        return (state[2:] @ self.normals).mT


@kernel
def _reflect(
    gram: Floats, offsets: Floats, angles: Floats, x: Floats, v: Floats, dx: Floats, dv: Floats
) -> None:
    """Follow (walker, wall) positions and speeds along the normals. Sum the pushes in dx and dv.

    With t the tangent of half the angle, a wall is met where
    ``slack + 2 * speed * t - quadratic * t**2`` is 0.
    """
    for walker in range(len(angles)):
        left, own_x, own_v, own_dx, own_dv = (
            angles[walker],
            x[walker],
            v[walker],
            dx[walker],
            dv[walker],
        )
        for _ in range(_MOST_REFLECTIONS):
            first, tangent = -1, np.tan(left / 2)
            for wall in range(len(gram)):
                slack = max(own_x[wall] + offsets[wall], 0.0)
                quadratic = own_x[wall] - offsets[wall]
                speed = own_v[wall]
                # Most walls are out of reach, which needs no square root to tell.
                if slack + 2 * min(speed, 0.0) * tangent > max(quadratic, 0.0) * tangent**2:
                    continue
                root = np.sqrt(speed**2 + quadratic * slack)
                reached = slack / (root - speed) if speed < 0 else (root + speed) / quadratic
                if 0 <= reached < tangent and (speed < 0 or quadratic > 0):
                    first, tangent = wall, reached
            cosine, sine = (1 - tangent**2) / (1 + tangent**2), 2 * tangent / (1 + tangent**2)
            _rotate(own_x, own_v, cosine, sine)
            _rotate(own_dx, own_dv, cosine, sine)
            if first < 0:
                break
            push = -2 * own_v[first]
            for wall in range(len(gram)):
                own_v[wall] += push * gram[first, wall]
            own_dv[first] += push
            left -= 2 * np.arctan(tangent)
        else:
            own_dx[0] = np.nan


@kernel
def _rotate(x: Floats, v: Floats, cosine: float, sine: float) -> None:
    for at in range(len(x)):
        x[at], v[at] = cosine * x[at] + sine * v[at], cosine * v[at] - sine * x[at]
