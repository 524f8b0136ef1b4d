"""Where a model's states lie on a grid, so that a policy can be drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, Immutable, frozen
from dualcat.domains.grid import MOVES
from dualcat.errors import ModelError
from dualcat.model.endings import has_terminal
from dualcat.model.mdp import MDP

MOST_CELLS_PER_STATE = 100


@dataclass(frozen=True, eq=False)
class Layout(Immutable):
    """States as the cells of a grid, and actions as directions.

    Attributes:
        states: The state in each cell, `(rows, columns)`; −1 marks a wall.
        moves: Each action's direction: `"up"`, `"right"`, `"down"` or `"left"`.

    Examples:
        >>> lake = dc.from_gymnasium("FrozenLake-v1", discount=0.9)
        >>> layout = dc.domains.Layout.in_rows(4, 4, ["left", "down", "right", "up"], lake)
        >>> ax = dc.report.plot_policy(dc.solve(lake), layout=layout)
    """

    states: Array
    moves: tuple[str, ...]

    @classmethod
    def in_rows(cls, rows: int, columns: int, moves: Sequence[str], mdp: MDP) -> Layout:
        """Return the layout of a model whose states are numbered row by row, as in FrozenLake."""
        shape = as_count(rows, "rows"), as_count(columns, "columns")
        if not all(isinstance(move, str) and move in MOVES for move in moves):
            raise ModelError(f"moves must list one of {', '.join(MOVES)} for each action")
        cells = mdp.n_states - has_terminal(mdp)
        if (shape[0] * shape[1], len(moves)) != (cells, mdp.n_actions):
            raise ModelError(
                f"there are {shape[0] * shape[1]} cells and {len(moves)} moves, but the model has "
                f"{cells} states and {mdp.n_actions} actions"
            )
        return cls(frozen(np.arange(cells).reshape(shape)), tuple(moves))

    @classmethod
    def of(cls, mdp: MDP) -> Layout | None:
        """Return the layout of a model that is labelled as a gridworld is, and else None."""
        cells = mdp.states[:-1] if has_terminal(mdp) else mdp.states
        is_cell = (isinstance(cell, tuple) and len(cell) == 2 for cell in cells)
        if not (cells and set(mdp.actions) <= set(MOVES) and all(is_cell)):
            return None
        places = np.array(cells)
        if places.dtype.kind != "i" or places.min() < 0:
            return None
        shape = places.max(axis=0) + 1
        # Labels that lie far apart are no drawing, and would take far more memory than the model.
        if shape.prod(dtype=float) > MOST_CELLS_PER_STATE * len(cells):
            return None
        states = np.full(shape, -1)
        states[*places.T] = np.arange(len(cells))
        return cls(frozen(states), tuple(map(str, mdp.actions)))

    def image(self, values: Array) -> Array:
        """Lay out a table `(S,)` as `(rows, columns)`, with NaN on the walls."""
        return np.where(self.states < 0, np.nan, values[self.states])
