"""Walking an environment until every action has been tried often enough in every state.

Environments cannot be put in a chosen state, so the walk goes there: it follows the optimal policy
of the model seen so far, in the task of reaching an action that still needs trying.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.errors import ModelError
from dualcat.io.simulators.stepping import reward_parts
from dualcat.model.labels import label_of
from dualcat.model.mdp import MDP
from dualcat.programs.occupancy import solve

PATIENCE = 20_000
"""After this many steps without reaching a state that needs trying, those states are given up."""
HASTE = 0.995
"""The discount of the walk's plans, which makes them prefer near states."""
ENDED = -1
"""In place of a successor: the episode is over, and the walk goes on from a start."""


class Explorer:
    """The walk, and what it has seen. States are numbered as they are met.

    Attributes:
        places: The number of each observation's label.
        tries: For each state that an episode went on from, or could have, each action's count.
        outcomes: The count of each `(state, action, successor, terminated, reward)`.
        starts: The count of each first state.
        steps: The steps and resets so far.
    """

    def __init__(
        self, env: Any, actions: range, seed: int, max_steps: int, max_states: int
    ) -> None:
        self._env, self._actions, self._max_steps = env, actions, max_steps
        self._max_states, self._seed = max_states, seed
        self.places: dict[Hashable, int] = {}
        self.tries: dict[int, list[int]] = {}
        self.outcomes: Counter[tuple[int, int, int, bool, tuple[float, ...]]] = Counter()
        self.starts: Counter[int] = Counter()
        self.steps, self._quota, self._state = 0, 0, ENDED
        self._moves: Counter[tuple[int, int, int]] = Counter()
        self._wanted: set[int] = set()
        self._given_up: set[int] = set()

    def sample_starts(self, count: int) -> None:
        """Reset the environment this many times, but with at most a tenth of the steps left."""
        for _ in range(min(count, 1 + (self._max_steps - self.steps) // 10)):
            self._reset()

    def try_each(self, quota: int) -> None:
        """Walk until each action of each state has had `quota` tries, or the steps run out."""
        plan: dict[int, int] = {}
        self._quota = quota
        self._wanted = {s for s, n in self.tries.items() if min(n) < quota} - self._given_up
        next_plan = last_gain = self.steps
        while self._wanted and self.steps < self._max_steps:
            if self._state == ENDED:
                self._reset()
                continue
            tries = self.tries[self._state]
            action = tries.index(min(tries))
            if self._state in self._wanted:
                last_gain = self.steps
            elif self.steps - last_gain > PATIENCE + len(self._moves):
                self._given_up |= self._wanted
                return
            else:
                if self.steps >= next_plan:
                    # Waiting longer on a larger model keeps planning to a share of the time.
                    plan, next_plan = self._plan(), self.steps + 100 + len(self._moves) // 4
                if self._state in plan:
                    action = plan[self._state]
                else:
                    # The plan has led to its end, and the walk wanders until the next one.
                    plan = {}
            if action == len(self._actions):
                self._reset()
            else:
                self._step(action)

    def _plan(self) -> dict[int, int]:
        """Return the way to the wanted states, from each other one; the last action is a reset."""
        n_states, width = len(self.places), len(self._actions) + 1
        restart, done = n_states, n_states + 1
        origins, actions, successors = np.array(list(self._moves), int).reshape(-1, 3).T
        everywhere = np.arange(n_states)
        is_wanted = np.isin(np.arange(done + 1), list(self._wanted))
        counts = np.fromiter(self._moves.values(), float) * ~is_wanted[origins]
        parts = (
            (origins * width + actions, np.where(successors == ENDED, restart, successors), counts),
            (everywhere * width + width - 1, np.where(is_wanted[:n_states], done, restart), 1),
            (restart * width, list(self.starts), list(self.starts.values())),
            ([done * width], done, 1),
        )
        pairs, entered, weights = np.hstack([np.broadcast_arrays(*part) for part in parts])
        totals = np.bincount(pairs := pairs.astype(int), weights, (done + 1) * width)
        chances = weights / totals[pairs].clip(1)
        transitions = sparse.csr_array(
            (chances, (pairs, entered.astype(int))), (len(totals), done + 1)
        )
        task = MDP(transitions, is_wanted * 1.0, HASTE, allowed=totals.reshape(-1, width) > 0)
        chosen = solve(task).policy.argmax(axis=1)
        return {state: int(chosen[state]) for state in self.tries.keys() - self._wanted}

    def _reset(self) -> None:
        observation = self._env.reset(seed=None if self.starts else self._seed)[0]
        self._state = self._meet(observation, goes_on=True)
        self.starts[self._state] += 1
        self.steps += 1

    def _step(self, action: int) -> None:
        observation, reward, terminated, truncated, _ = self._env.step(self._actions[action])
        state, successor = self._state, self._meet(observation, goes_on=not terminated)
        self.outcomes[state, action, successor, bool(terminated), reward_parts(reward)] += 1
        self._moves[state, action, ENDED if terminated else successor] += 1
        self.tries[state][action] += 1
        if min(self.tries[state]) >= self._quota:
            self._wanted.discard(state)
        self._state, self.steps = ENDED if terminated or truncated else successor, self.steps + 1

    def _meet(self, observation: Any, goes_on: bool) -> int:
        state = self.places.setdefault(label_of(observation), len(self.places))
        if state >= self._max_states:
            raise ModelError(
                f"the environment has shown more than max_states = {self._max_states:,} "
                "observations; raise that if they are finitely many, and else round them, or use "
                "dualcat.domains.Discretiser"
            )
        if goes_on and state not in self.tries:
            self.tries[state] = [0] * len(self._actions)
            self._wanted.add(state)
        return state
