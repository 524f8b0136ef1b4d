"""A small model as a graph, with a policy's flow along its edges."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import Evaluation
from dualcat.report.plots.style import (
    BLACK,
    BLUE,
    GRAY,
    GREEN,
    INDIGO,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    WINE,
    axes_or_new,
    literal,
)
from dualcat.report.plots.values import check_stationary

MAX_STATES = 12
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY, INDIGO, WINE)
UNUSED = 1e-6
"""An edge with less than this share of the largest flow is drawn as unused."""
MAX_NUMBERED = 14
"""With more arrows in use than this, their numbers would hide each other."""
LONGEST_LABEL = 12


def plot_flow(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw a model of up to 12 states as a graph, with each state's value and the policy's flow.

    An arrow is one action's move to a successor, as wide as its flow d(s, a)·P(s′|s, a). Moves
    that the policy never makes are dotted, and a state where it may start has a heavy rim.

    Args:
        evaluation: A solution, or the result of `evaluate`.
        ax: Where to draw.

    Examples:
        >>> ax = dc.report.plot_flow(dc.solve(dc.domains.garnet(4, 2)))
    """
    check_stationary(evaluation)
    mdp = evaluation.mdp
    if mdp.n_states > MAX_STATES or mdp.n_actions > len(COLOURS):
        raise ModelError(
            f"a graph shows up to {MAX_STATES} states and {len(COLOURS)} actions, not {mdp.shape}; "
            "use plot_policy or plot_values"
        )
    ax, count = axes_or_new(ax, (6.4, 5.2)), mdp.n_states
    angles = np.pi - 2 * np.pi * (np.arange(count) + 0.5 * (count > 2 and count % 2 == 0)) / count
    centres, radius = np.exp(1j * angles), min(0.3, 1.45 / count)
    for state, centre in enumerate(centres):
        rim = 2.5 if mdp.start[state] else 0.8
        ax.add_patch(Circle(_xy(centre), radius, fc="white", ec=BLACK, lw=rim, zorder=3))
        name = str(mdp.states[state])
        name = name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"
        text = f"{literal(name)}\n{evaluation.values[state]:.4g}"
        ax.text(*_xy(centre), text, ha="center", va="center", size=4.5 + 18 * radius, zorder=4)

    moves = mdp.transitions.tocoo()
    flows = evaluation.occupancy.ravel()[moves.row] * moves.data
    shares, lanes = flows / (flows.max() or 1.0), np.zeros((count, count), dtype=int)
    for move in np.argsort(-flows, kind="stable"):
        (state, action), successor = divmod(moves.row[move], mdp.n_actions), moves.col[move]
        if not mdp.allowed[state, action]:
            continue
        points = _curve(centres[state], centres[successor], radius, lanes[state, successor])
        lanes[state, successor] += 1
        is_used = shares[move] > UNUSED
        arrow = FancyArrowPatch(
            path=Path(list(map(_xy, points)), [Path.MOVETO, *[Path.CURVE4] * 3]),
            arrowstyle="-|>",
            mutation_scale=9 + 8 * shares[move],
            color=COLOURS[action],
            lw=1.2 + 5 * shares[move] if is_used else 0.8,
            ls="-" if is_used else ":",
            alpha=1.0 if is_used else 0.6,
            joinstyle="miter",
            zorder=2 if is_used else 1,
        )
        ax.add_patch(arrow)
        if is_used and np.count_nonzero(shares > UNUSED) <= MAX_NUMBERED:
            box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
            middle = _xy(points @ np.array([1, 3, 3, 1]) / 8)
            ax.text(*middle, f"{flows[move]:.2g}", ha="center", va="center", size=8, bbox=box)

    keys = [Line2D([], [], color=colour, lw=3) for colour in COLOURS[: mdp.n_actions]]
    keys.append(Line2D([], [], color=GRAY, ls=":"))
    names = [*map(literal, mdp.actions), "unused"]
    ax.legend(keys, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set_title("values in the states, flow on the arrows", size=10)
    ax.set_aspect("equal")
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _curve(start: complex, end: complex, radius: float, lane: int) -> Array:
    """Return the control points of an arrow between two rims; each lane bends further out."""
    if start == end:
        sides = start * np.exp(np.array([1j, -1j]) * (0.45 + 0.2 * lane))
        return start + radius * np.array([sides[0], *(2.6 + 0.9 * lane) * sides, sides[1]])
    along, bend = (
        (end - start) / abs(end - start),
        np.exp(1j * (0.25 + 0.3 * lane) * (radius / 0.3) ** 2),
    )
    leaving, entering = along * bend, -along / bend
    reach = radius + (abs(end - start) - 2 * radius) / 3
    ends = [start, start, end, end]
    return ends + np.array([radius * leaving, reach * leaving, reach * entering, radius * entering])


def _xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag
