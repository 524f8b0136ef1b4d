"""Models as Gymnasium environments. Importing this module registers `dualcat/Gridworld-v0`."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError
from dualcat.model.endings import ended_states
from dualcat.model.mdp import MDP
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
    only to `"terminal"` and pays nothing. `info["action_mask"]` marks the allowed actions; any other
    raises `ModelError`.

    Args:
        mdp: The model.
        features: If given, each step reports its own in `info["features"]`.
    """

    def __init__(self, mdp: MDP, features: Any = None) -> None:
        self.mdp, self.initial_state_distrib = mdp, mdp.start
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.state = int(mdp.start.argmax())
        self._paid = mdp.reward_signal.on_outcomes(mdp.dynamics)
        self._features = (
            None
            if features is None
            else as_features(features, mdp.dynamics).on_outcomes(mdp.dynamics)
        )
        self._ended = ended_states(mdp)

    @cached_property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        """`P[state][action]` lists (probability, successor, reward, terminated)."""
        return {
            state: {
                action: [(1.0, state, 0.0, True)]
                if self._ended[state]
                else [self._outcome(k) for k in self._outcomes_of(state, action)]
                for action in np.flatnonzero(allowed).tolist()
            }
            for state, allowed in enumerate(self.mdp.allowed)
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        self.state = self._draw(self._start_totals)
        return self.state, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Draw one outcome of `action`."""
        if not (self.action_space.contains(action) and self.mdp.allowed[self.state, action]):
            raise ModelError(
                f"state {self.mdp.states[self.state]!r} does not allow action {action!r}; "
                "info['action_mask'] marks those that it does"
            )
        outcomes = self._outcomes_of(self.state, int(action))
        chances = self.mdp.dynamics.probabilities[outcomes.start : outcomes.stop]
        outcome = outcomes[self._draw(chances.cumsum())]
        _, self.state, reward, terminated = self._outcome(outcome)
        info = self._info()
        if self._features is not None:
            row = self._features[[outcome]]
            info["features"] = (row.toarray() if sparse.issparse(row) else row)[0]
        return self.state, reward, terminated, False, info

    @cached_property
    def _start_totals(self) -> Array:
        return self.mdp.start.cumsum()

    def _draw(self, totals: Array) -> int:
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))

    def _outcomes_of(self, state: int, action: int) -> range:
        pair = state * self.mdp.n_actions + action
        return range(*self.mdp.dynamics.offsets[pair : pair + 2])

    def _outcome(self, outcome: int) -> Outcome:
        successor = int(self.mdp.dynamics.successors[outcome])
        chance = float(self.mdp.dynamics.probabilities[outcome])
        return chance, successor, float(self._paid[outcome]), bool(self._ended[successor])

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.allowed[self.state].astype(np.int8)}


class GridEnv(TabularEnv):
    """A `Grid` as an environment, which reports its one-hot features and renders as text.

    Args:
        text: The drawing; by default the test task of the shipped problem `gridworld`.
        render_mode: None or `"ansi"`.
        **options: For `Grid`.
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
