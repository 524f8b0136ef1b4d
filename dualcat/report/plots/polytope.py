"""The feasible sets of a two-state model's linear programs."""

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import Evaluation, evaluate
from dualcat.model.mdp import MDP
from dualcat.programs.value import value_program
from dualcat.report.plots.style import BLACK, BLUE, GRAY, ORANGE, SKY, VERMILION, literal
from dualcat.report.plots.values import check_stationary

MAX_ACTIONS = 6


def plot_polytope(evaluation: Evaluation, *, figure: FigureBase | None = None) -> list[Axes]:
    """Draw both linear programs of a discounted model with two states, and a policy on them.

    The first panel is the V-LP: a line for each pair, the V that lie above them all, and the
    objective's level line through the optimum. The second is the polytope of occupancies, seen as
    the time in the second state against the return. Its corners are deterministic policies.

    Args:
        evaluation: A solution or the result of `evaluate`, which is marked with a star.
        figure: Where to draw.

    Examples:
        >>> axes = dc.report.plot_polytope(dc.solve(dc.domains.garnet(2, 2)))
    """
    check_stationary(evaluation)
    mdp = evaluation.mdp
    if mdp.n_states != 2 or mdp.n_actions > MAX_ACTIONS:
        raise ModelError(
            f"a polytope shows 2 states with up to {MAX_ACTIONS} actions, not {mdp.shape}; "
            "use plot_flow"
        )
    choices = np.argwhere(np.outer(*mdp.allowed))
    corners = [evaluate(mdp, actions) for actions in choices]
    marked = evaluate(mdp, evaluation.policy)
    figure = figure or pyplot.figure(figsize=(9.0, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_values(mdp, np.array([corner.values for corner in corners]), left)
    points = np.array([_seen(corner) for corner in corners])
    right.fill(*_hull(points).T, fc=(SKY, 0.3), ec=BLUE, label="feasible d")
    right.plot(*points.T, "o", color=BLACK, markersize=4)
    for point, actions in zip(points, choices, strict=True):
        name = ",\n".join(literal(mdp.actions[action]) for action in actions)
        # Each name lies on the side away from the centre, and so clear of the polygon's edges.
        is_right, is_above = point >= points.mean(axis=0)
        offset = (5 if is_right else -5, 5 if is_above else -5)
        ha, va = "left" if is_right else "right", "bottom" if is_above else "top"
        right.annotate(name, point, offset, textcoords="offset points", ha=ha, va=va, size=8)
    right.margins(0.3, 0.2)
    right.set(xlabel=f"share of time in {literal(mdp.states[1])}", ylabel="return")
    right.set_title("occupancy LP: go as high as possible", size=10)
    for ax, point in ((left, marked.values), (right, _seen(marked))):
        ax.plot(*point, "*", color=VERMILION, markersize=14, label="this policy", zorder=4)
        ax.legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False, fontsize=8
        )
    return [left, right]


def _seen(found: Evaluation) -> tuple[float, float]:
    return float(found.occupancy[1].sum()), found.expected_return


def _draw_values(mdp: MDP, corners: Array, ax: Axes) -> None:
    best = value_program(mdp).solve().values
    reach = float(np.ptp(corners, axis=0).max()) or 1.0
    low, high = corners.min(axis=0) - 0.15 * reach, best + 0.6 * reach
    pairs = np.flatnonzero(mdp.allowed)
    normals, limits = mdp.flow_matrix.T.toarray()[pairs], mdp.rewards.flat[pairs] / mdp.leak
    region = np.array([low, [high[0], low[1]], high, [low[0], high[1]]])
    for pair, normal, limit in zip(pairs, normals, limits, strict=True):
        state, action = divmod(int(pair), mdp.n_actions)
        name = f"{literal(mdp.states[state])}: {literal(mdp.actions[action])}"
        dashes = (0, (1 + 2 * (mdp.n_actions - action), 1.5)) if action else "-"
        _line(normal, limit, reach, ax, color=(BLUE, ORANGE)[state], ls=dashes, label=name)
        region = _clipped(region, normal, limit)
    ax.fill(*region.T, fc=(SKY, 0.3), label="feasible V")
    _line(mdp.start, float(mdp.start @ best), reach, ax, color=GRAY, ls=":", label="objective")
    ax.plot(*corners.T, "o", color=BLACK, markersize=4, label="deterministic policies")
    names = [f"V({literal(state)})" for state in mdp.states]
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel=names[0], ylabel=names[1])
    ax.set_title("V-LP: go as low as possible", size=10)


def _line(normal: Array, limit: float, reach: float, ax: Axes, **style: object) -> None:
    """Draw the line normal·x = limit."""
    point = normal * limit / (normal @ normal)
    along = np.array([-normal[1], normal[0]]) * reach / np.hypot(*normal)
    ax.axline(tuple(point), tuple(point + along), lw=1.2, **style)  # type: ignore[arg-type]


def _clipped(polygon: Array, normal: Array, limit: float) -> Array:
    """Return the part of a convex polygon on which normal·x ≥ limit."""
    kept = []
    for here, there in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        near, far = normal @ here - limit, normal @ there - limit
        if near >= 0:
            kept.append(here)
        if near * far < 0:
            kept.append(here + near / (near - far) * (there - here))
    return np.array(kept)


def _hull(points: Array) -> Array:
    """Return the outline of some points, even if they lie on one line."""
    from scipy.spatial import ConvexHull

    if len(points) < 3:
        return points
    scaled = (points - points.mean(axis=0)) / (np.ptp(points, axis=0) + 1e-300)
    return points[ConvexHull(scaled, qhull_options="QJ").vertices]
