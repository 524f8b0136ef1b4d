"""Gridworlds drawn in text."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_number, as_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.model.alignment import along
from dualcat.model.dynamics import Dynamics, check_size
from dualcat.model.labels import TERMINAL
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal

if TYPE_CHECKING:
    import pandas as pd

WHITE, GRAY, WALL, START, GOAL = ".", "x", "#", "S", "G"
REWARDS = {WHITE: 0.3, GRAY: -0.8, GOAL: 10.0}
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}

# A cell's neighbours and itself in reading order, which keeps each row of the matrix sorted.
_AROUND = sorted([*MOVES.values(), (0, 0)])
_STAY = _AROUND.index((0, 0))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Grid(Displayable):
    """A gridworld: its drawing, its model, and the sets and features that go with them.

    A move pays the reward of the cell it ends in; one into a wall or off the grid stays put.
    States are labelled `(row, column)`. A cell that ends the episode pays once, and then leads to
    a last state, `"terminal"`.

    Args:
        text: One line for each row: `.` is white, `x` gray, `#` a wall, `S` a start and `G` a
            goal. Spaces are ignored. Without `S`, every cell that does not end is a start.
        discount: γ.
        slip: The chance that the move is one of the other three.
        rewards: By character, changes and additions to `{".": 0.3, "x": -0.8, "G": 10}`. A start
            pays as a white cell unless it is listed.
        ends: The characters of the cells that end the episode.

    Attributes:
        cells: The characters, `(rows, columns)`.
        rewards: What entering each kind of cell pays.
        mdp: The model.

    Examples:
        >>> grid = dc.domains.Grid("S x G")
        >>> grid.mdp.states
        ((0, 0), (0, 1), (0, 2), 'terminal')
        >>> grid.danger
        array([False,  True, False, False])
    """

    cells: Array
    rewards: Mapping[str, float]
    slip: float
    ends: str
    mdp: MDP

    def __init__(
        self,
        text: str,
        discount: float = 0.9,
        slip: float = 0.1,
        *,
        rewards: Mapping[str, float] | None = None,
        ends: str = GOAL,
    ) -> None:
        as_share(slip, "slip")
        legend = _legend(REWARDS, rewards)
        self.__dict__.update(cells=_read(text, legend), rewards=legend, slip=float(slip), ends=ends)
        labels: list[Any] = list(zip(*(axis.tolist() for axis in self._places), strict=True))
        ending, starts = self.mask(ends), self.mask(START)
        if self._has_terminal:
            labels.append(TERMINAL)
            ending[-1] = True
        if not starts.any():
            starts = ~ending
        if not starts.any():
            raise ModelError("the grid has no cell to start in: draw an S")
        mdp = MDP(
            _dynamics(self.cells != WALL, ending, slip),
            Signal(self.weights, "entry"),
            discount,
            starts / starts.sum(),
            states=labels,
            actions=MOVES,
        )
        self.__dict__.update(mdp=mdp)

    def redrawn(self, text: str | None = None, rewards: Mapping[str, float] | None = None) -> Grid:
        """Return another task, which shares this one's dynamics.

        Args:
            text: A drawing with the same walls, starts and ends; by default this one.
            rewards: By character, changes to this grid's rewards.
        """
        legend = _legend(self.rewards, rewards)
        cells = self.cells if text is None else _read(text, legend)
        if cells.shape != self.cells.shape:
            raise ModelError(f"the grid has shape {cells.shape}, but must be {self.cells.shape}")
        for kind, characters in (("walls", WALL), ("starts", START), ("ends", self.ends)):
            moved = _among(cells, characters) != _among(self.cells, characters)
            if moved.any():
                row, column = np.argwhere(moved)[0]
                raise ModelError(f"cell ({row}, {column}): the tasks must share their {kind}")
        other = copy.copy(self)
        other.__dict__.update(cells=cells, rewards=legend)
        other.__dict__.update(mdp=self.mdp.with_rewards(Signal(other.weights, "entry")))
        return other

    def mask(self, characters: str) -> Array:
        """Return the `(S,)` mask of the cells drawn with any of these characters."""
        if not isinstance(characters, str) or set(characters) - {START, *self.rewards}:
            known = " ".join(dict.fromkeys([START, *self.rewards]))
            raise ModelError(f"{characters!r} must be characters of the grid's cells: {known}")
        mask = _among(self.cells[self._places], characters)
        return np.append(mask, False) if self._has_terminal else mask

    @property
    def danger(self) -> Array:
        """The `(S,)` mask of the gray cells."""
        return self.mask(GRAY)

    @property
    def goal(self) -> Array:
        """The `(S,)` mask of the goals."""
        return self.mask(GOAL)

    @property
    def features(self) -> Signal:
        """Sparse one-hot features of the state entered; they span every task on this grid."""
        return Signal(sparse.eye_array(self.mdp.n_states, format="csr"), "entry")

    @property
    def weights(self) -> Array:
        """What entering each state pays, `(S,)`: this task's weights for `features`."""
        paid = np.zeros(len(self._places[0]) + self._has_terminal)
        for character, reward in {START: self.rewards[WHITE], **self.rewards}.items():
            paid[self.mask(character)] = reward
        return paid

    @property
    def text(self) -> str:
        """The drawing."""
        return "\n".join(map("".join, self.cells))

    def image(self, values: Any) -> Array:
        """Lay out a table `(S, ...)` as `(rows, columns, ...)`, with NaN on the walls."""
        table = along(values, "values", state=self.mdp.states)
        if table.shape[:1] != (self.mdp.n_states,):
            raise ModelError(f"values has shape {table.shape}, but S is {self.mdp.n_states}")
        image = np.full(self.cells.shape + table.shape[1:], np.nan)
        image[self._places] = table[: len(self._places[0])]
        return image

    def summary(self) -> dict[str, object]:
        """Return the grid's size, slip and discount."""
        rows, columns = self.cells.shape
        return {"rows": rows, "columns": columns, "slip": self.slip, "discount": self.mdp.discount}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the drawing as a table."""
        import pandas as pd

        return pd.DataFrame(self.cells[:rows])

    @cached_property
    def _places(self) -> tuple[Array, ...]:
        return np.nonzero(self.cells != WALL)

    @cached_property
    def _has_terminal(self) -> bool:
        return bool(_among(self.cells, self.ends).any())


def gridworld(
    text: str,
    discount: float = 0.9,
    slip: float = 0.1,
    *,
    rewards: Mapping[str, float] | None = None,
    ends: str = GOAL,
) -> MDP:
    """Return the model of a gridworld drawn in text; `Grid` describes the arguments.

    Examples:
        >>> round(dc.solve(dc.domains.gridworld("S . G", slip=0)).objective, 3)  # 0.3 + 0.9 · 10
        9.3
    """
    return Grid(text, discount, slip, rewards=rewards, ends=ends).mdp


def _among(cells: Array, characters: str) -> Array:
    return np.isin(cells.view(np.uint32), [ord(character) for character in str(characters)])


def _legend(base: Mapping[str, float], changes: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(changes, Mapping | None):
        raise ModelError('a grid\'s rewards go by character, as in {"x": -1}')
    legend = dict(base)
    for character, reward in (changes or {}).items():
        if not isinstance(character, str) or len(character.strip()) != 1 or character == WALL:
            raise ModelError(f"a grid's rewards go by one character of a cell, not {character!r}")
        legend[character.strip()] = as_number(reward, f"the reward of {character!r}")
    return legend


def _read(text: str, legend: Mapping[str, float]) -> Array:
    if not isinstance(text, str):
        raise ModelError(
            f"a grid is one string with a line for each row, not {type(text).__name__}"
        )
    rows = [row for line in text.splitlines() if (row := "".join(line.split()))]
    if not rows:
        raise ModelError("the grid is empty")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ModelError(
                f"grid row {number} has {len(row)} cells, but row 0 has {len(rows[0])}"
            )
    cells = np.array(rows).view("U1").reshape(len(rows), -1)
    known = "".join(dict.fromkeys([*legend, START, WALL]))
    if (unknown := ~_among(cells, known)).any():
        place = tuple(np.argwhere(unknown)[0].tolist())
        raise ModelError(
            f"cell {place} is {str(cells[place])!r}, not one of {' '.join(known)}; "
            "to add a kind of cell, give it a reward"
        )
    return frozen(cells)


def _dynamics(is_open: Array, ending: Array, slip: float) -> Dynamics:
    """Return the moves between open cells; each `ending` state leads to the last state."""
    shape = len(ending), len(MOVES)
    check_size(shape, shape[0] * len(MOVES) ** 2)
    rows, columns = np.nonzero(is_open)
    index = np.full(np.add(is_open.shape, 2), -1, dtype=np.int32)
    index[rows + 1, columns + 1] = np.arange(len(rows))
    around = np.full((shape[0], len(_AROUND)), -1, dtype=np.int32)
    for slot, (down, right) in enumerate(_AROUND):
        around[: len(rows), slot] = index[rows + 1 + down, columns + 1 + right]
    around[ending] = -1
    around[ending, _STAY] = shape[0] - 1

    # A state's probabilities depend only on which of its neighbours are blocked.
    bits = 1 << np.arange(len(_AROUND))
    blocked = (np.arange(2 ** len(_AROUND))[:, None] & bits > 0)[:, None, :]
    free = np.full((len(MOVES), len(_AROUND)), slip / (len(MOVES) - 1))
    free[:, _STAY] = 0.0
    free[np.arange(len(MOVES)), [_AROUND.index(move) for move in MOVES.values()]] = 1 - slip
    tables = free * ~blocked
    tables[..., _STAY] = (free * blocked).sum(axis=2)
    kinds = (around < 0) @ bits
    possible = (tables > 0)[kinds]
    return Dynamics.build(
        shape,
        np.append(0, np.count_nonzero(tables, axis=2)[kinds].cumsum()),
        np.broadcast_to(around[:, None, :], possible.shape)[possible],
        tables[kinds][possible],
    )
