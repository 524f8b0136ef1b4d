"""The upper envelope of linear functions over a polytope of weights."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, spatial

from dualcat.arrays import Array, largest
from dualcat.errors import ModelError

MAX_DIMENSION = 7
"""The number of corners grows exponentially with the dimension of the weights."""
SAME_CORNER = 11
"""Corners that agree to this many decimals are one."""


@dataclass(frozen=True, eq=False)
class Corners:
    """The weights at which the envelope max_i w·pᵢ bends or meets the boundary.

    Between them it is linear, so a convex function exceeds it most at one of them.

    Attributes:
        weights: `(m, k)`, sorted so that neighbours are near each other.
        heights: The envelope there, `(m,)`.
        tied: For each corner, the indices of the points that attain it.
    """

    weights: Array
    heights: Array
    tied: tuple[Array, ...]

    def regions(self, n_points: int) -> list[Array]:
        """Return for each point the corners of the polytope of weights in which it is best."""
        owned: list[list[int]] = [[] for _ in range(n_points)]
        for corner, points in enumerate(self.tied):
            for point in points:
                owned[point].append(corner)
        return [self.weights[corners] for corners in owned]


class Polytope:
    """The convex hull of some weights `(m, k)`, in coordinates z of the flat that they span."""

    def __init__(self, extremes: Array) -> None:
        self.centre = extremes.mean(axis=0)
        _, spreads, axes = np.linalg.svd(extremes - self.centre, full_matrices=False)
        spanned = spreads > 1e-12 * largest(extremes)
        self.axes = spreads[spanned, None] * axes[spanned]
        if len(self.axes) > MAX_DIMENSION:
            raise ModelError(
                f"the weights vary in {len(self.axes)} directions, and the limit is "
                f"{MAX_DIMENSION}, as for {MAX_DIMENSION + 1} rewards; combine some of them"
            )
        z = (extremes - self.centre) @ axes[spanned].T / spreads[spanned]
        # Each wall (a, b) says that a·z + b ≤ 0.
        if len(self.axes) > 1:
            self.walls = np.unique(spatial.ConvexHull(z).equations, axis=0)
        else:
            self.walls = np.array([[1, -z.max(initial=0)], [-1, z.min(initial=0)]])
        self._extremes = extremes

    def corners(self, points: Array) -> Corners:
        """Return the corners of the envelope of `points` `(n, k)`."""
        if not len(self.axes):
            heights = points @ self.centre
            return Corners(self.centre[None], heights.max(keepdims=True), (heights.argmax()[None],))
        unit = largest(points @ self._extremes.T) or 1.0
        # Over (z, height), the envelope is the floor of a polytope with walls and a lid.
        floors = np.column_stack([points @ self.axes.T, np.full(len(points), -unit)])
        floors = np.column_stack([floors, points @ self.centre]) / unit
        lid = np.append(np.zeros(len(self.axes)), [1.0, -3.0])
        halfspaces = np.vstack([floors, np.insert(self.walls, -1, 0.0, axis=1), lid])
        inside = np.append(np.zeros(len(self.axes)), 2.0)
        try:
            hull = spatial.HalfspaceIntersection(halfspaces, inside)
        except spatial.QhullError:
            # Faces too nearly flat to merge; a nudge the size of rounding separates them.
            hull = spatial.HalfspaceIntersection(halfspaces, inside, qhull_options="QJ")
        found: dict[tuple[float, ...], tuple[Array, set[int]]] = {}
        for corner, facet in zip(hull.intersections, hull.dual_facets, strict=True):
            if corner[-1] < 2:
                key = tuple(corner[:-1].round(SAME_CORNER).tolist())
                found.setdefault(key, (corner, set()))[1].update(facet)
        places, facets = zip(*(found[key] for key in sorted(found)), strict=True)
        weights = self.centre + np.array(places)[:, :-1] @ self.axes
        weights[np.abs(weights) < 1e-13 * largest(self._extremes)] = 0.0
        tied = tuple(np.array(sorted(k for k in facet if k < len(points))) for facet in facets)
        heights = [(points[own] @ weight).max() for own, weight in zip(tied, weights, strict=True)]
        return Corners(weights, np.array(heights), tied)

    def vertices(self, points: Array, margin: float) -> Array:
        """Return the indices of the points that beat the others by `margin` at some weight."""
        regions = self.corners(points).regions(len(points))
        kept = np.array([len(region) > 0 for region in regions])
        for place in np.flatnonzero(kept):
            kept[place] = False
            leads = points[place] - points[kept]
            kept[place] = (
                not len(leads)
                or (leads @ regions[place].mean(axis=0)).min() > margin
                or self._widest(leads, regions[place], margin) > margin
            )
        return np.flatnonzero(kept)

    def _widest(self, leads: Array, region: Array, margin: float) -> float:
        """Return the largest over the weights of the least of `leads`·w."""
        # Only the rivals that come near in the point's own region can bind.
        nearness = (leads @ region.T).min(axis=1)
        leads = leads[np.argsort(nearness)[: 20 * len(region)]]
        # In units of the margin, the LP's own tolerance is negligible.
        table = leads @ self._extremes.T / max(margin, 1e-9 * largest(leads))
        mixed = optimize.linprog(
            np.append(np.zeros(table.shape[1]), -1.0),
            np.column_stack([-table, np.ones(len(table))]),
            np.zeros(len(table)),
            [np.append(np.ones(table.shape[1]), 0.0)],
            [1.0],
            [(0, None)] * table.shape[1] + [(None, None)],
        )
        return float((leads @ (mixed.x[:-1] @ self._extremes)).min()) if mixed.success else np.inf
