"""The two places where a learner takes steps: a model, and a Gymnasium environment.

Both call the same `act` and `update` with the same draws, and differ only in who makes the step.
Each has a writable `(S, A)` mask `allowed`, weights `starts` on where episodes began, and
`n_features`. `begin(task)` switches to a task, and `run` takes a step for each row of four draws.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualcat.arguments import as_count, as_floats, as_number
from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.kernels.episodes import run_model
from dualcat.kernels.transfer.temporal import act, update
from dualcat.model.endings import ended_states
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal, as_features
from dualcat.transfer.basis import as_task_weights
from dualcat.transfer.learning.estimates import Estimates

MAX_PAIRS = 400_000_000


class Batch(NamedTuple):
    """Each step's reward and whether it ended an episode, and the sum of the steps' features."""

    rewards: Array
    endings: Array
    totals: Array


class ModelWorld:
    """Samples a model's outcomes in a compiled loop. A task is a weight vector."""

    def __init__(self, mdp: MDP, features: Any, episode_steps: int) -> None:
        if not isinstance(mdp, MDP):
            raise ModelError(
                f"on_model needs an MDP, not {type(mdp).__name__}; for Gymnasium, use "
                "on_environments"
            )
        self.limit = as_count(episode_steps, "episode_steps")
        signal = as_features(features, mdp.dynamics, mdp.labels)
        self.table = Signal(sparse.csr_array(signal.table), signal.per).on_outcomes(mdp.dynamics)
        self.allowed, self.starts = np.array(mdp.allowed), mdp.start
        self.n_features, self.names = self.table.shape[1], signal.labels
        # An episode is over where no feature can follow, whatever the model's own task pays.
        ended = ended_states(mdp.with_rewards(Signal(abs(self.table).sum(axis=1), "outcome")))
        rows = [self.table.indptr.astype(np.int64), self.table.indices.astype(np.int64)]
        features = tuple(map(frozen, [*rows, self.table.data]))
        self.model = mdp.dynamics.rows, features, frozen(mdp.start.cumsum()), frozen(ended)

    def begin(self, task: Any) -> None:
        self.task, self.place = frozen(as_task_weights(task, self.names)), (-1, 0)

    def run(self, estimates: Estimates, draws: Array) -> Batch:
        log = np.empty(len(draws), np.int64), np.empty(len(draws)), np.empty(len(draws), bool)
        episode = (*self.place, self.limit)
        self.place = run_model(
            estimates.memory, estimates.rates, self.model, self.task, episode, draws, log
        )
        return Batch(*log[1:], self.table[log[0]].sum(axis=0))


class GymnasiumWorld:
    """Steps environments from Python. A task is an environment.

    It takes one step in the first, and forgets it, to see how many features there are.
    """

    def __init__(self, first: Any, seed: int) -> None:
        self.spaces, self.seeds = _spaces_of(first), np.random.default_rng([seed, 1])
        self.sizes, self.lowest = _extent(first.observation_space)
        n_actions, self.first_action = int(first.action_space.n), int(first.action_space.start)
        if (n_states := math.prod(self.sizes)) * n_actions > MAX_PAIRS:
            raise ModelError(
                f"{n_states:,} observations and {n_actions:,} actions exceed the limit of "
                f"{MAX_PAIRS:,} pairs; use a coarser observation"
            )
        self.allowed, self.starts = np.ones((n_states, n_actions), bool), np.zeros(n_states)
        state = self._observe(*first.reset(seed=seed))
        info = first.step(self.first_action + int(self.allowed[state].argmax()))[4]
        self.n_features = _reported(info).size

    def begin(self, task: Any) -> None:
        if _spaces_of(task) != self.spaces:
            raise ModelError(f"the tasks must share the spaces {self.spaces}, unlike {task}")
        self.env, self.state = task, -1
        self.env.reset(seed=int(self.seeds.integers(2**31)))

    def run(self, estimates: Estimates, draws: Array) -> Batch:
        memory, rates = estimates.memory, estimates.rates
        batch = Batch(np.empty(len(draws)), np.empty(len(draws), bool), np.zeros(self.n_features))
        for step, (explore, pick) in enumerate(draws[:, :2].tolist()):
            if self.state < 0:
                self.state = self._observe(*self.env.reset())
                self.starts[self.state] += 1
            action, adviser = act(memory, rates, self.state, explore, pick)
            seen, paid, terminated, truncated, info = self.env.step(self.first_action + action)
            features, reward = _reported(info, self.n_features), as_number(paid, "a step's reward")
            # The last state of an episode may well allow no action.
            successor = self._observe(seen, {} if terminated else info)
            np.add(batch.totals, features, out=batch.totals)
            learned = features if rates.weight else np.array([reward])
            pair = self.state, action
            update(memory, rates, adviser, pair, learned, reward, successor, bool(terminated))
            batch.rewards[step], batch.endings[step] = reward, terminated or truncated
            self.state = -1 if terminated or truncated else successor
        return batch

    def _observe(self, observation: Any, info: dict[str, Any]) -> int:
        """Return the observation's index, in row order, and note which actions it allows."""
        state = 0
        for digit, size, lowest in zip(_digits(observation), self.sizes, self.lowest, strict=True):
            if not 0 <= digit - lowest < size:
                raise ModelError(f"the observation {observation!r} is outside {self.spaces[0]}")
            state = state * size + digit - lowest
        if (mask := info.get("action_mask")) is not None:
            if np.shape(mask) != self.allowed.shape[1:] or not np.any(mask):
                raise ModelError(f"info['action_mask'] must flag some of the actions, not {mask!r}")
            self.allowed[state] = mask
        return state


def _spaces_of(env: Any) -> tuple[Any, Any]:
    import gymnasium

    if not isinstance(env, gymnasium.Env):
        raise ModelError(f"each task must be a Gymnasium environment, not {type(env).__name__}")
    if not isinstance(env.action_space, gymnasium.spaces.Discrete):
        raise ModelError(f"the action space must be Discrete, not {env.action_space}")
    return env.observation_space, env.action_space


def _extent(space: Any) -> tuple[list[int], list[int]]:
    """Return the number of values, and the lowest, of each whole number in an observation."""
    from gymnasium import spaces

    match space:
        case spaces.Discrete():
            return [int(space.n)], [int(space.start)]
        case spaces.MultiDiscrete():
            return space.nvec.ravel().tolist(), space.start.ravel().tolist()
        case spaces.MultiBinary():
            return [2] * math.prod(space.shape), [0] * math.prod(space.shape)
        case spaces.Tuple():
            sizes, lowest = zip(*map(_extent, space.spaces), strict=True)
            return [n for part in sizes for n in part], [n for part in lowest for n in part]
    raise ModelError(
        f"observations must be Discrete, MultiDiscrete, MultiBinary or a Tuple of them, not {space}"
    )


def _digits(observation: Any) -> list[int]:
    if isinstance(observation, tuple):
        return [digit for part in observation for digit in _digits(part)]
    return [int(digit) for digit in np.ravel(observation)]


def _reported(info: dict[str, Any], size: int | None = None) -> Array:
    """Return a writable copy of a step's features, so that `update` compiles only once."""
    if "features" not in info:
        raise ModelError(
            "the environment must report each step's features in info['features']; "
            "a gymnasium.Wrapper can add them"
        )
    features = np.array(as_floats(info["features"], "info['features']"))
    if features.shape != (size or max(features.size, 1),) or not np.isfinite(features).all():
        raise ModelError(
            f"info['features'] must be a finite vector of one length on every step, not {features}"
        )
    return features
