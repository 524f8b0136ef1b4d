"""The picture of a frontier."""

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.programs.frontiers.frontier import Frontier
from dualcat.report.plots.style import BLACK, GRAY, axes_or_new, literal

MAX_MARKED = 50
"""With more vertices than this, full-size markers would hide the faces."""


def plot_frontier(frontier: Frontier, ax: Axes | None = None) -> Axes:
    """Draw the frontier of two rewards as a line, or that of three as a surface on 3D axes.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> ax = dc.report.plot_frontier(dc.frontier(mdp, [mdp.rewards, [1, 0, 0, 0, 0]]))
    """
    labels = [f"{literal(name)} (expected return)" for name in frontier.names]
    if len(labels) > 3:
        raise ModelError(f"a plot shows 2 or 3 rewards, not {len(labels)}; use frontier.to_frame()")
    size = 4.0 if len(frontier) <= MAX_MARKED else 1.5
    if len(labels) == 2:
        ax = axes_or_new(ax)
        ax.plot(*frontier.points.T, "o-", color=BLACK, markersize=size, label="frontier")
        ax.set(xlabel=labels[0], ylabel=labels[1])
        return ax
    if ax is None:
        ax = pyplot.figure(figsize=(6.0, 5.2), layout="constrained").add_subplot(projection="3d")
    if not isinstance(ax, Axes3D):
        raise ModelError("three rewards need 3D axes, as from figure.add_subplot(projection='3d')")
    ranges = np.ptp(frontier.points, axis=0)
    faces = [frontier.points[face] for face in frontier.faces if len(face) > 1]
    outlines = [_in_order(face, np.where(ranges > 0, ranges, 1.0)) for face in faces]
    ax.plot(*frontier.points.T, "o", color=BLACK, markersize=size, label="frontier")
    if outlines:
        # Matplotlib takes wrong axis limits from polygons of unequal length.
        longest = max(map(len, outlines))
        outlines = [np.pad(o, ((0, longest - len(o)), (0, 0)), mode="edge") for o in outlines]
        style = {"facecolor": (GRAY, 0.35), "edgecolor": BLACK, "linewidth": 0.6}
        ax.add_collection3d(Poly3DCollection(outlines, **style))
    ax.set(xlabel=labels[0], ylabel=labels[1], zlabel=labels[2])
    ax.locator_params(nbins=4)
    # The frontier faces the side on which every reward is large.
    ax.view_init(elev=25, azim=40)
    ax.set_box_aspect(None, zoom=0.85)
    return ax


def _in_order(face: Array, ranges: Array) -> Array:
    """Return the vertices of a flat convex face in order around it."""
    centred = (face - face.mean(axis=0)) / ranges
    along, across = np.linalg.svd(centred)[2][:2] @ centred.T
    return face[np.argsort(np.arctan2(across, along))]
