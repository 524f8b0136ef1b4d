"""A picture of one policy: where it spends its time, and what it does there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from dualcat.arrays import Array
from dualcat.domains.grid import MOVES
from dualcat.domains.layout import Layout
from dualcat.evaluation.evaluate import Evaluation
from dualcat.model.endings import ended_states
from dualcat.model.tables import as_weights, on_model
from dualcat.report.plots.style import BLACK, DANGER, GREEN, SKY, axes_or_new, literal
from dualcat.report.routes import by_state

SHADES = LinearSegmentedColormap.from_list("occupancy", ["white", SKY, "#2B7FB8"]).with_extremes(
    bad="#444444"
)
OUTLINES = {"danger": DANGER, "goal": GREEN, "start": BLACK}
DECADES = 3
MAX_ARROW_CELLS = 2500
MAX_LISTED_STATES = 14


@dataclass
class _Table:
    """What a panel's table shows, which the panel keeps so that it can be redrawn."""

    found: Evaluation
    sets: dict[str, Any]
    listed: tuple[list[int], list[int]] | None = None
    artists: tuple[Artist, ...] = ()


def plot_policy(
    evaluation: Evaluation,
    danger: Any = None,
    goal: Any = None,
    *,
    layout: Layout | None = None,
    faint: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a policy over its occupancy.

    On a grid an action is an arrow, as long as it is likely; danger has a red outline and goals a
    green one. Any other model is a table of the most occupied states and their actions. Tables in
    one figure list the same states, so that they can be compared.

    Args:
        evaluation: A solution, or the result of `evaluate`.
        danger: A mask or weights, `(S,)` or `(S, A)`.
        goal: The same.
        layout: Where the states lie, unless the model is a gridworld.
        faint: Whether cells that the policy seldom visits get faint arrows, or none.
        ax: Where to draw; new axes get a key.

    Examples:
        >>> grid = dc.domains.Grid("S . x G")
        >>> ax = dc.report.plot_policy(dc.solve(grid.mdp), grid.danger, grid.goal)
    """
    mdp, axes = evaluation.mdp, axes_or_new(ax, (5.0, 3.8))
    sets = {
        name: None if weights is None else on_model(mdp, as_weights(weights, name), name)
        for name, weights in (("danger", danger), ("goal", goal))
    }
    if layout := layout or Layout.of(mdp):
        _draw_grid(evaluation, sets, layout, faint, axes)
    else:
        _add_table(_Table(evaluation, sets), axes)
    if ax is None:
        add_key([axes])
    return axes


def add_key(panels: list[Axes]) -> None:
    """Explain the shading and outlines of these panels, which all use one scale."""
    bar = panels[0].figure.colorbar(
        panels[0].images[0], ax=panels, shrink=0.7, aspect=30, extend="min"
    )
    bar.set_label("occupancy (share of time)")
    outlines = {line.get_label(): line for ax in panels for line in ax.collections}
    named = {name: line for name, line in outlines.items() if name in OUTLINES}
    if named:
        panels[0].figure.legend(
            named.values(), named, loc="outside lower center", ncols=len(named), frameon=False
        )


def most_occupied(occupancies: Sequence[Array], axis: int) -> Array:
    """Return the states (axis 0) or actions (axis 1) to list: those that some policy uses most."""
    time = np.max([occupancy.sum(axis=1 - axis) for occupancy in occupancies], axis=0)
    return np.sort(np.argsort(-time, kind="stable")[:MAX_LISTED_STATES])


def _shade(occupancy: Array, ax: Axes, **options: Any) -> None:
    floor = 10.0**-DECADES * min(1.0, 100 / max(occupancy.shape) ** 1.5)
    ax.imshow(np.maximum(occupancy, floor), cmap=SHADES, norm=LogNorm(floor, 1), **options)


def _draw_grid(
    found: Evaluation, sets: dict[str, Any], layout: Layout, faint: bool, ax: Axes
) -> None:
    mdp, time = found.mdp, found.occupancy.sum(axis=1)
    _shade(layout.image(time), ax)
    for name, weights in sets.items():
        _outline(layout.image(by_state(weights, mdp.n_states)) == 1, name, ax)
    if layout.states.size <= MAX_ARROW_CELLS:
        rows, columns = np.nonzero(layout.image(~ended_states(mdp)) == 1)
        states = layout.states[rows, columns]
        is_visited = time[states] > 0.05 * time[states].max(initial=0)
        cells, actions = np.nonzero((found.typical[states] > 0.05) & (is_visited | faint)[:, None])
        steps = np.array([MOVES[move] for move in layout.moves])[actions]
        chances = found.typical[states[cells], actions, None]
        down, right = (0.62 * np.sqrt(chances) * steps).T
        inks = np.where(is_visited[cells, None], [0, 0, 0, 1], [0, 0, 0, 0.22])
        arrows = (columns[cells], rows[cells], right, down)
        sizes: dict[str, Any] = {
            "width": 0.07,
            "headwidth": 4,
            "headlength": 4,
            "headaxislength": 3.5,
        }
        in_cells: dict[str, Any] = dict.fromkeys(("units", "angles", "scale_units"), "xy")
        ax.quiver(*arrows, color=inks, pivot="middle", scale=1, **sizes, **in_cells)
    if np.count_nonzero(mdp.start) < layout.states.size / 4:
        _outline(layout.image(mdp.start) > 0, "start", ax)
    ax.set(xlabel="column", ylabel="row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _add_table(table: _Table, ax: Axes) -> None:
    """Draw a table, and redraw the figure's others on the same model if they list other states."""
    vars(ax)["_dualcat_table"] = table
    panels = {
        panel: other
        for panel in [*ax.figure.axes, ax]
        if (other := vars(panel).get("_dualcat_table"))
        and (panel.images or panel is ax)
        and other.found.mdp.labels == table.found.mdp.labels
    }
    occupancies = [other.found.occupancy for other in panels.values()]
    states, actions = (most_occupied(occupancies, axis) for axis in (0, 1))
    for panel, other in panels.items():
        if other.listed != (listed := (states.tolist(), actions.tolist())):
            for artist in other.artists:
                artist.remove()
            before = set(panel.get_children())
            _draw_pairs(other.found, other.sets, states, actions, panel)
            other.listed, other.artists = listed, tuple(set(panel.get_children()) - before)


def _draw_pairs(
    found: Evaluation, sets: dict[str, Any], states: Array, actions: Array, ax: Axes
) -> None:
    mdp = found.mdp
    shown = np.ix_(states, actions)
    _shade(np.where(mdp.allowed[shown], found.occupancy[shown], np.nan), ax, aspect="auto")
    for name, weights in sets.items():
        if weights is not None:
            marked = (weights.reshape(mdp.n_states, -1) > 0) & mdp.allowed
            _outline(marked[shown], name, ax)
    rows, columns = np.nonzero(found.typical[shown])
    ax.scatter(columns, rows, 30 * found.typical[shown][rows, columns], BLACK)
    ax.set_yticks(range(len(states)), [literal(mdp.states[state]) for state in states])
    names = [literal(mdp.actions[action]) for action in actions]
    ax.set_xticks(range(len(actions)), names, rotation=90 * (len("".join(names)) > 14))
    is_cut = len(states) < mdp.n_states
    ax.set(
        xlabel="action\n(dot: chosen; dark: forbidden)",
        ylabel="state" + " (the most occupied)" * is_cut,
    )


def _outline(mask: Array, name: str, ax: Axes) -> None:
    if not mask.any():
        return
    padded, edges = np.pad(mask, 1), []
    for axis, along in ((0, (1, 0)), (1, (0, 1))):
        corners = np.argwhere(np.diff(padded, axis=axis))[:, ::-1] - 0.5 - np.array(along)
        edges.append(np.stack([corners, corners + along], axis=1))
    lines = LineCollection(list(np.concatenate(edges)), colors=OUTLINES[name], linewidths=2)
    lines.set(capstyle="projecting", clip_on=False, zorder=3, label=name)
    ax.add_collection(lines, autolim=False)
