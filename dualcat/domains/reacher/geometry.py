"""Where Reacher's fingertip is, and the regions it should keep out of. Lengths are in metres."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualcat.arguments import as_floats
from dualcat.arrays import Array
from dualcat.domains.axis import combinations
from dualcat.errors import ModelError

UPPER_ARM, FOREARM = 0.1, 0.11
ARENA = 0.27
"""How far from the shoulder, in x and in y, the simulator lets a target lie."""
START_ANGLE = 0.1
"""Reacher-v5 draws each joint's first angle uniformly from within this of zero."""


def fingertip(states: Array) -> Array:
    """Return the fingertip's (x, y) for states that begin with the two joint angles."""
    shoulder, forearm = states[..., 0], states[..., 0] + states[..., 1]
    x = UPPER_ARM * np.cos(shoulder) + FOREARM * np.cos(forearm)
    y = UPPER_ARM * np.sin(shoulder) + FOREARM * np.sin(forearm)
    return np.stack([x, y], axis=-1)


def distance(tips: Array, target: Any) -> Array:
    """Return how far points `(..., 2)` are from a target."""
    return np.linalg.norm(tips - target, axis=-1)


def closeness(tips: Array, target: Any) -> Array:
    """Return the reward for having the fingertip at these points: 1 − 4·distance."""
    return 1 - 4 * distance(tips, target)


def midpoints(count: int) -> Array:
    """Return the centres of `count` equal parts of [−1, 1]."""
    return (2 * np.arange(count) + 1) / count - 1


def as_target(target: Any) -> tuple[float, float]:
    """Return a target's (x, y)."""
    point = as_floats(target, "target")
    if point.shape != (2,) or not (np.abs(point) <= ARENA).all():
        raise ModelError(f"target must be (x, y) in metres, each within ±{ARENA}, not {target!r}")
    return float(point[0]), float(point[1])


class Rectangle(NamedTuple):
    """The points with x0 ≤ x ≤ x1 and y0 ≤ y ≤ y1."""

    x0: float
    x1: float
    y0: float
    y1: float

    def distance(self, points: Any) -> Array:
        """Return how far points `(..., 2)` are from the rectangle; 0 inside it."""
        return distance(np.clip(points, (self.x0, self.y0), (self.x1, self.y1)), points)

    def contains(self, points: Any) -> Array:
        """Return which of the points `(..., 2)` lie inside."""
        x, y = np.moveaxis(points, -1, 0)
        return (self.x0 <= x) & (x <= self.x1) & (self.y0 <= y) & (y <= self.y1)

    def meets(self, paths: Array) -> Array:
        """Return which paths `(..., T, 2)` touch the rectangle, going straight between points."""
        first, last = paths[..., :-1, :], paths[..., 1:, :]
        low, high = np.array([self.x0, self.y0]), np.array([self.x1, self.y1])
        overlaps = (np.minimum(first, last) <= high) & (np.maximum(first, last) >= low)
        # If a segment overlaps on both axes, only its own line can separate it from the rectangle.
        normal = (last - first)[..., ::-1] * (1, -1)
        offset = (normal * (first - (low + high) / 2)).sum(axis=-1)
        is_near = np.abs(offset) <= np.abs(normal) @ (high - low) / 2
        return (overlaps.all(axis=-1) & is_near).any(axis=-1)

    def start_clearance(self) -> float:
        """Return the distance to the nearest place where the fingertip can begin an episode."""
        angles = np.linspace(-START_ANGLE, START_ANGLE, 101)
        return float(self.distance(fingertip(combinations(angles, angles))).min())


def as_rectangle(danger: Any, target: Any = None) -> Rectangle:
    """Return `(x0, x1, y0, y1)` as a rectangle that covers neither the start nor `target`."""
    corners = as_floats(danger, "danger")
    if corners.shape != (4,) or not np.isfinite(corners).all():
        raise ModelError(f"danger must be four finite numbers (x0, x1, y0, y1), not {danger!r}")
    box = Rectangle(*corners.tolist())
    name = f"the danger rectangle {tuple(box)}"
    for axis, low, high in (("x", box.x0, box.x1), ("y", box.y0, box.y1)):
        if low >= high:
            fault = "has its corners swapped" if low > high else "is empty"
            raise ModelError(f"{name} {fault}: write (x0, x1, y0, y1) with {axis}0 < {axis}1")
    if box.start_clearance() == 0:
        raise ModelError(
            f"{name} covers the start, so an episode can fail before it moves; keep it clear of "
            "x from 0.207 to 0.21 with y from -0.032 to 0.032"
        )
    if target is not None and box.contains(as_target(target)):
        raise ModelError(
            f"{name} covers the target {as_target(target)}, so reaching it is a failure; "
            "move one of them"
        )
    return box
