"""Four-Room with traps, as an exact model and as the environment `dualcat/FourRoom-v0`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from scipy import sparse

from dualcat.arguments import as_count, as_strict_share
from dualcat.arrays import Array, freeze, frozen, largest
from dualcat.display import Displayable
from dualcat.domains.environment import TabularEnv
from dualcat.domains.grid import GOAL, GRAY, MOVES, Grid
from dualcat.errors import ModelError
from dualcat.kernels.transfer.layers import solve_layers
from dualcat.model.alignment import along
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal

if TYPE_CHECKING:
    import pandas as pd

LAYOUT = """
    1x..x2#.....G
    x....x#......
    ......1......
    .............
    x....x#......
    2x..x3#......
    ##3.#####.1##
    ......#2x..x3
    ......#x....x
    .............
    ......2......
    ......#x....x
    S.....#3x..x1
"""
OBJECTS = "123"
FEATURES = ("type_1", "type_2", "type_3", "goal", "failure")
FAILURE_COST = 2.0
EXAMPLE_TASK = (1.0, 0.5, -0.5, 1.0, -FAILURE_COST)
EPISODE_STEPS = 200
MAX_STATES = 10_000_000


@dataclass(frozen=True, eq=False, repr=False, init=False)
class FourRoom(Displayable):
    """Rooms with objects to collect, a goal, and traps that may end the episode.

    Moves are certain. With C open cells, state `collected·C + cell` holds the bit set of the
    objects collected and the cell, both in reading order; the last state ends the episode.

    Args:
        text: A `Grid`'s drawing, in which `1`, `2` and `3` are objects and `x` is a trap.
        discount: γ.
        trap_chance: The chance that a trap fires on each move that ends on it.

    Attributes:
        grid: The drawing, as a grid without memory of what was collected.
        mdp: The model, paying `EXAMPLE_TASK`; `task` gives any other.
        features: For each outcome, which of `FEATURES` it triggers.

    Examples:
        >>> rooms = dc.domains.FourRoom("S 1 x G")
        >>> rooms.task([1, 0, 0, 1, -2]).shape
        (9, 4)
    """

    grid: Grid
    mdp: MDP
    features: Signal

    def __init__(
        self, text: str = LAYOUT, discount: float = 0.95, trap_chance: float = 0.05
    ) -> None:
        as_strict_share(trap_chance, "trap_chance")
        grid = Grid(text, discount, slip=0, rewards=dict.fromkeys(OBJECTS, 0.0), ends="")
        n_objects = int(grid.mask(OBJECTS).sum())
        if grid.mdp.n_states << n_objects > MAX_STATES:
            raise ModelError(
                f"{grid.mdp.n_states} cells and {n_objects} objects make more than "
                f"{MAX_STATES:,} states; each object doubles them, so draw fewer"
            )
        dynamics, features = _outcomes(grid, trap_chance)
        start = np.append(grid.mdp.start, np.zeros(dynamics.n_states - grid.mdp.n_states))
        mdp = MDP(dynamics, features @ np.array(EXAMPLE_TASK), discount, start, actions=MOVES)
        self.__dict__.update(grid=grid, mdp=mdp, features=features)

    def task(self, weights: Any) -> MDP:
        """Return the model that pays these weights, one for each of `FEATURES`."""
        table = along(weights, "weights", feature=FEATURES)
        if table.shape != (len(FEATURES),) or not np.isfinite(table).all():
            raise ModelError(f"weights must be five finite numbers, for {', '.join(FEATURES)}")
        return self.mdp.with_rewards(self.features @ table)

    def optimal_return(self, weights: Any) -> float:
        """Return a task's best expected discounted return, within 1e-10 of its largest reward.

        Objects are never put back, so each set of them is solved once, after its supersets.
        """
        task, width = self.task(weights), self.grid.mdp.n_states
        settled = 1e-10 * largest(task.rewards) * task.leak
        values = solve_layers(task.dynamics.rows, task.rewards, task.discount, width, settled)
        return float(task.start @ values)

    @staticmethod
    def draw_tasks(count: int, seed: int | np.random.Generator = 0) -> Array:
        """Return `(count, 5)` weights: objects pay from U[−1, 1], the goal 1 and a failure −2."""
        shape = as_count(count, "count"), len(OBJECTS)
        objects = np.random.default_rng(seed).uniform(-1, 1, shape)
        return frozen(np.hstack([objects, np.tile([1, -FAILURE_COST], (count, 1))]))

    @cached_property
    def danger(self) -> Array:
        """The chance that each pair ends in a failure, `(S, A)`."""
        failures = self.features @ np.eye(len(FEATURES))[-1]
        return frozen(self.mdp.dynamics.mean(failures.table))

    def summary(self) -> dict[str, object]:
        """Return the numbers of objects and traps, and the model's sizes."""
        counts = {"objects": self.grid.mask(OBJECTS).sum(), "traps": self.grid.danger.sum()}
        return {**counts, **self.mdp.summary()}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the drawing as a table."""
        return self.grid.to_frame(rows)


class FourRoomEnv(TabularEnv):
    """One task of Four-Room, which reports its five features in `info["features"]`.

    Args:
        weights: What each of `FEATURES` pays.
        **options: For `FourRoom`.
    """

    def __init__(self, weights: Any = EXAMPLE_TASK, **options: Any) -> None:
        self.rooms = _shared_rooms(**options)
        super().__init__(self.rooms.task(weights), self.rooms.features)


@lru_cache(maxsize=1)
def _shared_rooms(**options: Any) -> FourRoom:
    """Build the dynamics once, for all the tasks of a sequence."""
    return FourRoom(**options)


def _outcomes(grid: Grid, trap_chance: float) -> tuple[Dynamics, Signal]:
    """Return each pair's move, followed by its failure if the move ends on a trap."""
    n_cells, is_object = grid.mdp.n_states, grid.mask(OBJECTS)
    bits = np.where(is_object, 1 << (is_object.cumsum() - is_object), 0)
    kinds = np.select([grid.mask(kind) for kind in OBJECTS + GOAL], range(len(FEATURES) - 1), -1)
    sets = np.arange(1 << int(is_object.sum()))[:, None]
    terminal = len(sets) * n_cells

    # First the outcomes of one set of objects, which all the sets repeat.
    counts = 1 + grid.mask(GRAY)[grid.mdp.dynamics.successors]
    entered = grid.mdp.dynamics.successors.repeat(counts)
    fails = np.zeros(len(entered), dtype=bool)
    fails[counts.cumsum()[counts == 2] - 1] = True
    chances = np.where(fails, trap_chance, 1 - trap_chance * grid.mask(GRAY)[entered])
    successors = np.where(
        fails | grid.goal[entered], terminal, (sets | bits[entered]) * n_cells + entered
    )
    kind = np.where(sets & bits[entered], -1, np.where(fails, len(FEATURES) - 1, kinds[entered]))

    stay = np.ones(len(MOVES), dtype=int)
    dynamics = Dynamics.build(
        (terminal + 1, len(MOVES)),
        np.concatenate([[0], np.tile(counts, len(sets)), stay]).cumsum(),
        np.append(successors, terminal * stay),
        np.append(np.tile(chances, len(sets)), stay),
    )
    paying = np.flatnonzero(kind >= 0)
    features = sparse.csr_array(
        (np.ones(len(paying)), (paying, kind.ravel()[paying])), (dynamics.n_outcomes, len(FEATURES))
    )
    freeze(features)
    return dynamics, Signal(features, "outcome")


gymnasium.register(
    "dualcat/FourRoom-v0", f"{__name__}:FourRoomEnv", max_episode_steps=EPISODE_STEPS
)
