"""Models as Gymnasium environments. Importing this module registers `dualcat/Gridworld-v0`."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from dualcat.arrays import Array, densely
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError
from dualcat.model.endings import ended_states
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.signal import as_features

LAYOUT = """
    .........
    ...xx....
    ...xx....
    S..xx...G
    ...xx....
    ...xx....
    .........
"""

Outcome = tuple[float, int, float, bool]


class TabularEnv(gymnasium.Env):
    """An environment that samples any model. Observations and actions are indices.

    An episode terminates on entering a state that is absorbing and pays nothing, or that leads
    only to `"terminal"` and pays nothing. `info["action_mask"]` marks the allowed actions.
    Gymnasium lets an agent take the others too, so they act as the state's first allowed action,
    which leaves the optimal values as they are; `info["action"]` is the one taken.

    Args:
        mdp: The model.
        features: If given, each step reports its own in `info["features"]`.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> env = dc.domains.TabularEnv(mdp)
        >>> env.reset(seed=0)[0], env.step(1)[0]
        (0, 1)
    """

    def __init__(self, mdp: MDP, features: Any = None) -> None:
        self.mdp, self.initial_state_distrib = mdp, mdp.start
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.state = int(mdp.start.argmax())
        self._paid = paid_on_outcomes(mdp)
        self._features = (
            None
            if features is None
            else as_features(features, mdp.dynamics, mdp.labels).on_outcomes(mdp.dynamics)
        )
        self._ended = ended_states(mdp)

    @cached_property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        """`P[state][action]` lists (probability, successor, reward, terminated)."""
        dynamics, n_actions = self.mdp.dynamics, self.mdp.n_actions
        successors, offsets = dynamics.successors, dynamics.offsets.tolist()
        columns = dynamics.probabilities, successors, self._paid, self._ended[successors]
        outcomes = list(zip(*(column.tolist() for column in columns), strict=True))
        table: dict[int, dict[int, list[Outcome]]] = {s: {} for s in range(self.mdp.n_states)}
        for pair in np.flatnonzero(self.mdp.allowed).tolist():
            state, action = divmod(pair, n_actions)
            listed = outcomes[offsets[pair] : offsets[pair + 1]]
            table[state][action] = [(1.0, state, 0.0, True)] if self._ended[state] else listed
        return table

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        self.state = self._draw(self._start_totals)
        return self.state, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Draw one outcome of `action`."""
        if not self.action_space.contains(action):
            raise ModelError(f"the action {action!r} is not in {self.action_space}")
        allowed = self.mdp.allowed[self.state]
        taken = int(action if allowed[int(action)] else allowed.argmax())
        dynamics, pair = self.mdp.dynamics, self.state * self.mdp.n_actions + taken
        first, end = dynamics.offsets[pair : pair + 2]
        outcome = first + self._draw(dynamics.probabilities[first:end].cumsum())
        self.state = int(dynamics.successors[outcome])
        info = self._info() | {"action": taken}
        if self._features is not None:
            row = self._features[[outcome]]
            info["features"] = densely(row)[0]
        return self.state, float(self._paid[outcome]), bool(self._ended[self.state]), False, info

    @cached_property
    def _start_totals(self) -> Array:
        return self.mdp.start.cumsum()

    def _draw(self, totals: Array) -> int:
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.allowed[self.state].astype(np.int8)}


class GridEnv(TabularEnv):
    """A `Grid` as an environment, which reports its one-hot features and renders as text.

    Args:
        text: The drawing; by default the test task of the shipped problem `gridworld`.
        render_mode: None or `"ansi"`.
        **options: For `Grid`.

    Examples:
        >>> env = dc.domains.GridEnv("S G", slip=0)
        >>> state, info = env.reset(seed=0)
        >>> env.step(1)[1:3]  # the reward for moving right, and whether the episode has ended
        (10.0, True)
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own form)

    def __init__(self, text: str = LAYOUT, render_mode: str | None = None, **options: Any) -> None:
        self.grid, self.render_mode = Grid(text, **options), render_mode
        super().__init__(self.grid.mdp, self.grid.features)

    def render(self) -> Any:
        """Return the drawing, with `@` for the agent."""
        if self.render_mode is None:
            return None
        here = self.grid.image(np.arange(self.mdp.n_states)) == self.state
        return "\n".join(map("".join, np.where(here, "@", self.grid.cells)))


gymnasium.register("dualcat/Gridworld-v0", f"{__name__}:GridEnv", max_episode_steps=100)
