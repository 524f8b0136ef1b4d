"""Policies on a grid, drawn in text."""

from collections.abc import Iterable, Mapping

import numpy as np

from dualcat.arrays import Array
from dualcat.domains.grid import GOAL, GRAY, START, WALL, WHITE
from dualcat.domains.layout import Layout
from dualcat.evaluation.evaluate import Evaluation
from dualcat.model.endings import ended_states
from dualcat.model.tables import on_pairs, under
from dualcat.report.comparison import Comparison
from dualcat.report.tables import WIDTH

ARROWS = {"up": "^", "right": ">", "down": "v", "left": "<"}
LEGEND = "Maps: the likeliest action where a policy spends most of its time, or X if in danger (x)."
MAX_ROWS, MAX_COLUMNS = 20, 40
COVERED = 0.8
"""The share of a policy's time, before its episode ends, that the cells with arrows hold."""

GUTTER = 4


def by_state(weights: Array | None, n_states: int) -> Array:
    """Return the `(S,)` mask of the states in which a set has any weight."""
    if weights is None:
        return np.zeros(n_states, dtype=bool)
    return weights.reshape(n_states, -1).max(axis=1) > 0


def routes_text(comparison: Comparison, layout: Layout, methods: Iterable[str]) -> str:
    """Return the methods' routes side by side, or nothing if the grid is too large for that."""
    rows, columns = layout.states.shape
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        return ""
    return _side_by_side(
        {name: _route(comparison, comparison.evaluations[name], layout) for name in methods}
    )


def _route(comparison: Comparison, found: Evaluation, layout: Layout) -> list[str]:
    mdp = found.mdp
    cells = np.where(by_state(comparison.danger, mdp.n_states), GRAY, WHITE)
    cells[by_state(comparison.goal, mdp.n_states)] = GOAL
    time = np.where(ended_states(mdp), 0.0, found.occupancy.sum(axis=1))
    ranked = np.sort(time)[::-1]
    least = ranked[np.argmax(ranked.cumsum() >= COVERED * time.sum())]
    actions = found.typical.argmax(axis=1)
    arrows = np.array([ARROWS[move] for move in layout.moves])[actions]
    if comparison.danger is not None:
        arrows[under(actions, on_pairs(mdp, comparison.danger, "danger")) > 0] = "X"
    cells = np.where((time >= least) & (time > 0), arrows, cells)
    if np.count_nonzero(mdp.start) == 1:
        cells[mdp.start.argmax()] = START
    return [" ".join(row) for row in np.where(layout.states < 0, WALL, cells[layout.states])]


def _side_by_side(drawings: Mapping[str, list[str]]) -> str:
    blocks = [[name, *lines] for name, lines in drawings.items()]
    width = max(len(line) for block in blocks for line in block) + GUTTER
    across = max(1, (WIDTH + GUTTER) // width)
    bands = [zip(*blocks[k : k + across], strict=True) for k in range(0, len(blocks), across)]
    return "\n\n".join(
        "\n".join("".join(line.ljust(width) for line in lines).rstrip() for lines in band)
        for band in bands
    )
