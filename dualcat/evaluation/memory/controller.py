"""A policy with memory, and an agent that runs any policy step by step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from dualcat.arrays import Array, Immutable, frozen
from dualcat.errors import ModelError
from dualcat.evaluation.memory.memory import Branches, Memory
from dualcat.model.mdp import MDP, check_model
from dualcat.model.policies import held_policy
from dualcat.model.tables import as_policy, choosing, policy_steps


@dataclass(frozen=True, eq=False, repr=False)
class Controller(Immutable):
    """A policy that reads a clock and one of M memories, as well as the state.

    Its tables have a row `m·S + s` for the state s with the memory m. They hold action indices or,
    as floats with one more axis, probabilities.

    Attributes:
        shape: The model's `(S, A)`.
        memory: What it remembers.
        steps: A table for each of the first T steps, `(T, M·S)` or `(T, M·S, A)`; T may be 0.
        then: The table for all later steps, or None if it ends there.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> policy = dc.solve(mdp, constraints=[dc.Chance([0, 1], 0.25, horizon=3)]).policy
        >>> isinstance(policy, dc.Controller)
        True
        >>> round(dc.reach_probability(mdp, policy, [0, 1], horizon=3), 3)
        0.25
    """

    shape: tuple[int, int]
    memory: Memory
    steps: Array
    then: Array | None

    @classmethod
    def stationary(cls, shape: tuple[int, int], memory: Memory, table: Array) -> Controller:
        """Return the controller that has no clock."""
        return cls(shape, memory, frozen(np.empty((0, len(table)), np.uint8)), frozen(table))

    @classmethod
    def drawn_from(cls, controllers: Sequence[Controller], shares: Array) -> Controller:
        """Return the controller that draws one of these at the start; their flags are alike."""
        first, clock = controllers[0], max(len(each.steps) for each in controllers)
        if len(controllers) == 1:
            return first
        memories = [each.memory for each in controllers]
        chances = np.concatenate(
            [share * m.shares for share, m in zip(shares, memories, strict=True)]
        )
        passing = np.concatenate(
            [0 * m.shares if m.passing is None else m.passing for m in memories]
        )
        memory = Memory(frozen(chances), first.memory.dangers, frozen(passing))
        steps = _joined([each.schedule(clock) for each in controllers], 1, first.shape[1])
        later = [each.then for each in controllers if each.then is not None]
        return cls(first.shape, memory, steps, _joined(later, 0, first.shape[1]) if later else None)

    @property
    def first_step(self) -> Array:
        """The chance of each action in an episode's first step, `(S, A)`."""
        table, states = self.at(0), np.arange(self.shape[0])
        rows = ((p, table[m * len(states) + states]) for p, m in self.memory.first(states))
        return frozen(sum(p * probabilities(row, self.shape[1]) for p, row in rows))  # type: ignore[arg-type]

    def at(self, step: int) -> Array:
        """Return the table of one step, counted from 0."""
        if step < len(self.steps):
            return self.steps[step]
        if self.then is None:
            raise ModelError(f"the policy covers {len(self.steps)} steps, and no more")
        return self.then

    def schedule(self, horizon: int) -> Array:
        """Return the tables of the first `horizon` steps."""
        if horizon <= len(self.steps):
            return self.steps[:horizon]
        if self.then is None:
            raise ModelError(
                f"the policy covers {len(self.steps)} steps, but the horizon is {horizon}"
            )
        later = np.broadcast_to(self.then, (horizon - len(self.steps), *self.then.shape))
        return _joined([self.steps, later], 0, self.shape[1]) if len(self.steps) else later

    def simplest(self) -> Array | Controller:
        """Return it as `(S, A)` or `(T, S, A)` probabilities, if such a table can hold it."""
        if self.memory.size > 1 or (len(self.steps) and self.then is not None):
            return self
        return frozen(probabilities(self.steps if self.then is None else self.then, self.shape[1]))

    def with_flags(self, dangers: tuple[Array, ...]) -> Controller:
        """Return a policy without memory as one that keeps these flags, and ignores them."""
        copies, n_actions = 1 << len(dangers), self.shape[1]
        then = None if self.then is None else _joined([self.then] * copies, 0, n_actions)
        steps = _joined([self.steps] * copies, 1, n_actions)
        return replace(self, memory=Memory(dangers=dangers), steps=steps, then=then)

    def agent(self, seed: Any = None) -> Agent:
        """Return a function that plays one episode: `act(state)`, and then `act(state, reward)`.

        States and actions are indices. `seed` is anything that `numpy.random.default_rng` takes.
        """
        return Agent(self, np.random.default_rng(seed))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            "this policy is a Controller, which has memory, so no one table holds it; evaluate, "
            "reach_probability, return_distribution and compare take it, and .agent() runs it"
        )

    def __repr__(self) -> str:
        clock = len(self.steps)
        parts = [f"a clock of {clock:,} steps"] * bool(clock) + self.memory.describe()
        return f"Controller({'; '.join(parts) or 'no memory'})"


class Agent:
    """One episode of a controller. Call it with each state, and the reward of the move there."""

    def __init__(self, controller: Controller, rng: np.random.Generator) -> None:
        self._controller, self._rng = controller, rng
        self._step = self._memory = self._pair = 0

    def __call__(self, state: int, reward: float | None = None) -> int:
        """Return the index of the action to take in the state with this index."""
        (n_states, n_actions), memory = self._controller.shape, self._controller.memory
        if not isinstance(state, Integral) or not 0 <= state < n_states:
            raise ModelError(f"the state must be an index from 0 to {n_states - 1}, not {state!r}")
        table, state = self._controller.at(self._step), int(state)
        if memory.size > 1 and not self._step:
            self._memory = self._drawn(memory.first(np.array([state])))
        elif memory.size > 1:
            move = np.array([self._pair]), np.array([reward], dtype=float), np.array([state])
            self._memory = self._drawn(memory.after(self._memory, *move))
        row = table[self._memory * n_states + state]
        action = int(row) if table.ndim == 1 else self._index(row)
        self._step, self._pair = self._step + 1, state * n_actions + action
        return action

    def _drawn(self, branches: Branches) -> int:
        chances = np.ravel([chance for chance, _ in branches])
        return int(branches[self._index(chances) if len(branches) > 1 else 0][1][0])

    def _index(self, chances: Array) -> int:
        totals = chances.cumsum()
        return int(totals.searchsorted(self._rng.random() * totals[-1], side="right"))


def as_controller(mdp: MDP, policy: Any) -> Controller:
    """Return a policy in any form as a controller, checked against the model."""
    check_model(mdp)
    if not isinstance(policy := held_policy(policy), Controller):
        if (steps := policy_steps(policy)) is None:
            return Controller.stationary(mdp.shape, Memory(), as_policy(mdp, policy))
        tables = np.reshape([as_policy(mdp, step) for step in steps], (-1, *mdp.shape))
        return Controller(mdp.shape, Memory(), frozen(tables), None)
    if policy.shape != mdp.shape:
        raise ModelError(
            f"the controller is for a model with (S, A) = {policy.shape}, not {mdp.shape}"
        )
    if not mdp.allowed.all():
        barred = np.tile(~mdp.allowed, (policy.memory.size, 1))
        for table in [*policy.steps, *([] if policy.then is None else [policy.then])]:
            if (strays := barred & (probabilities(table, mdp.n_actions) > 0)).any():
                pair = mdp.name_pair(int(strays.argmax()) % mdp.allowed.size)
                raise ModelError(f"{pair}: the policy takes this forbidden action")
    return policy


def probabilities(choices: Array, n_actions: int) -> Array:
    """Return action indices as probabilities, with one more axis; probabilities pass through."""
    return choices if choices.dtype.kind == "f" else choosing(choices, n_actions)


def _joined(tables: list[Array], axis: int, n_actions: int) -> Array:
    """Concatenate tables, as action indices if they all hold those."""
    if any(table.dtype.kind == "f" for table in tables):
        return frozen(np.concatenate([probabilities(table, n_actions) for table in tables], axis))
    compact = np.min_scalar_type(n_actions)
    return frozen(np.concatenate(tables, axis, dtype=compact, casting="unsafe"))
