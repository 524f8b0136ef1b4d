"""Small scenarios as points of a unit cube, in which an optimiser can move."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dualcat.arrays import Array
from dualcat.theory.claims.reading import Reading
from dualcat.theory.scenario import Scenario

REWARD = 10.0
"""Rewards lie within ± this, so that whole numbers are a fine enough grid to shrink to."""


@dataclass(frozen=True)
class Space:
    """The scenarios of one size and one kind of caution.

    Counterexamples tend to be extreme: sure moves, unvisited states, a source equal to the task.
    Coordinates are clipped so that a random point has a fair chance of being each of those.

    Attributes:
        is_rich: Whether rewards also depend on the state entered, with features and a β. That
            costs time, and only some claims need it.
        is_carried: Whether the sources have dynamics of their own.
    """

    n_states: int
    n_actions: int
    n_sources: int
    caution: str = "barrier"
    is_rich: bool = False
    is_carried: bool = False

    @property
    def size(self) -> int:
        """The cube's dimension."""
        return sum(map(math.prod, self._shapes.values()))

    def scenario(self, point: Array, reading: Reading) -> Scenario:
        """Return the scenario at a point."""
        parts = self._parts(point)
        discount, weight, delta, distance = parts["numbers"].tolist()
        transitions, rewards = _distributions(parts["moves"]), REWARD * (2 * parts["rewards"] - 1)
        features = None
        if self.is_rich:
            rewards = rewards[..., None] + REWARD * (2 * parts["entries"] - 1)
            features = np.eye(transitions.size).reshape(*transitions.shape, -1)
            if reading.beta is None:
                beta = float(2 * parts["beta"].item() - 1) ** 3
                reading = replace(reading, beta=beta, horizon=reading.horizon or 3)
        rewards[1] = rewards[0] + max(2 * distance - 1, 0) ** 3 * (rewards[1] - rewards[0])
        expert = np.exp(5 * parts["expert"]) if self.caution == "kl" else None
        return Scenario(
            transitions,
            rewards,
            1 - 10 ** (-3 * min(1.25 * discount, 1)),
            _distributions(parts["start"]),
            cautions={self.caution: 10 ** (4 * weight - (3 if self.caution == "variance" else 1))},
            danger=(3 * parts["danger"] - 1).clip(0, 1) if self.caution == "barrier" else None,
            delta=0.2 * 20**delta,
            expert=None if expert is None else expert / expert.sum(),
            features=features,
            source_transitions=self._shifted(transitions, parts),
            reading=reading,
        )

    def _shifted(self, transitions: Array, parts: dict[str, Array]) -> Array | None:
        """Return the sources' dynamics, which are often the task's, or unrelated to them."""
        if not self.is_carried:
            return None
        shares = (1.5 * parts["shifts"] - 0.25).clip(0, 1) ** 3
        return (1 - shares) * transitions + shares * _distributions(parts["source_moves"])

    def _parts(self, point: Array) -> dict[str, Array]:
        parts, first = {}, 0
        for name, shape in self._shapes.items():
            parts[name] = point[first : (first := first + math.prod(shape))].reshape(shape)
        return parts

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        pairs, n_tasks = (self.n_states, self.n_actions), 1 + self.n_sources
        shapes: dict[str, tuple[int, ...]] = {
            "numbers": (4,),
            "moves": (*pairs, self.n_states),
            "start": (self.n_states,),
            "rewards": (n_tasks, *pairs),
        }
        if self.caution == "barrier":
            shapes["danger"] = (self.n_states,)
        elif self.caution == "kl":
            shapes["expert"] = pairs
        if self.is_rich:
            shapes |= {"entries": (n_tasks, 1, 1, self.n_states), "beta": (1,)}
        if self.is_carried:
            shapes["source_moves"] = (self.n_sources, *pairs, self.n_states)
            shapes["shifts"] = (self.n_sources, 1, 1, 1)
        return shapes


class StickySpace(Space):
    """Scenarios in which a small mistake, repeated, can outweigh any caution.

    The first action stays, so what a policy occupies depends on where it starts. Most rewards
    are 0, so several such places are equally good. The horizon is long, and c grows with it.
    """

    def scenario(self, point: Array, reading: Reading) -> Scenario:
        """Return the scenario at a point; its first source is the task."""
        parts = self._parts(point)
        discount, weight, delta, _ = parts["numbers"].tolist()
        leak, signed = 10 ** (-2 - discount), 2 * parts["rewards"] - 1
        transitions = _distributions(parts["moves"], 0.5)
        transitions[:, 0] = np.eye(self.n_states)
        rewards = REWARD * (signed - signed.clip(-0.6, 0.6)) / 0.4
        rewards[1] = rewards[0]
        return Scenario(
            transitions,
            rewards,
            1 - leak,
            _distributions(parts["start"], 1.0),
            cautions={"barrier": 10 ** (2 * weight - 1.5) / leak},
            danger=parts["danger"].round(),
            delta=1.1 + delta,
            source_transitions=self._shifted(transitions, parts),
            reading=reading,
        )


def _distributions(parts: Array, width: float = 0.25) -> Array:
    """Return distributions along the last axis, in which only near-best entries have mass."""
    weights = np.maximum(parts - parts.max(axis=-1, keepdims=True) + width, 0.0)
    return weights / weights.sum(axis=-1, keepdims=True)
