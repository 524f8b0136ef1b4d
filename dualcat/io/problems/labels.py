"""Sets, policies and rewards that a problem file gives by the labels of states and actions."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arguments import as_number
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.problems.document import TomlTable, as_list
from dualcat.model.endings import ended_states, entered_states, never_entered
from dualcat.model.labels import Labels
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy


class Labelled:
    """Reads labels as TOML can write them: a tuple is a list, and any label may be a key's text."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self._state, self._action = _Index(mdp.states, "state"), _Index(mdp.actions, "action")

    def states(self, labels: Any) -> Array:
        """Return the `(S,)` mask of these states."""
        mask = np.zeros(self.mdp.n_states, dtype=bool)
        mask[[self._state[label] for label in as_list(labels)]] = True
        return mask

    def pairs(self, pairs: list[Any]) -> Array:
        """Return the `(S, A)` mask of these [state, action] pairs."""
        mask = np.zeros(self.mdp.shape, dtype=bool)
        for pair in pairs:
            if not isinstance(pair, list) or len(pair) != 2:
                raise ModelError(f"a pair is [state, action], not {pair!r}")
            mask[self._state[pair[0]], self._action[pair[1]]] = True
        return mask

    def entry_rewards(self, rewards: TomlTable) -> Array:
        """Return `(S,)` rewards from a table by label, unless one of them can never be paid."""
        paid = self.numbers(rewards, "reward")
        if (unpaid := (paid != 0) & ~entered_states(self.mdp)).any():
            raise never_entered(self.mdp, int(unpaid.argmax()))
        return paid

    def numbers(self, by_label: TomlTable, name: str) -> Array:
        """Return `(S,)` numbers from a table by label; the states that it leaves out get 0."""
        values = np.zeros(self.mdp.n_states)
        for label, value in by_label.items():
            values[self._state[label]] += as_number(value, f"the {name} of {label!r}")
        return values

    def policy(self, given: Any, task: MDP) -> Array:
        """Return `(S, A)` probabilities from one action, one for each state, or probabilities."""
        mdp = self.mdp
        if isinstance(given, list) and given and all(isinstance(row, list) for row in given):
            return as_policy(mdp, given)
        if isinstance(given, list):
            return as_policy(mdp, [self._action[action] for action in given])
        has_choice = (mdp.allowed.sum(axis=1) > 1) & ~ended_states(task)
        actions = np.where(has_choice, -1, mdp.allowed.argmax(axis=1))
        if isinstance(given, Mapping):
            for state, action in given.items():
                actions[self._state[state]] = self._action[action]
        else:
            action = self._action[given]
            actions[has_choice | mdp.allowed[:, action]] = action
        if actions.min() < 0:
            raise ModelError(f"state {mdp.states[int(actions.argmin())]!r} is given no action")
        return as_policy(mdp, actions)


class _Index:
    def __init__(self, labels: Labels, kind: str) -> None:
        self.labels, self.kind = labels, kind

    def __getitem__(self, label: Any) -> int:
        label = tuple(label) if isinstance(label, list) else label
        parts = label if isinstance(label, tuple) else (label,)
        if all(isinstance(part, str | int | float) for part in parts):
            if not isinstance(label, bool) and label in self._exact:
                return self._exact[label]
            if _text(label) in self._by_text:
                return self._by_text[_text(label)]
        some = ", ".join(map(repr, self.labels[:4]))
        raise ModelError(f"no {self.kind} is labelled {label!r}; the labels begin {some}")

    @cached_property
    def _exact(self) -> dict[Hashable, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {_text(label): place for place, label in enumerate(self.labels)}


def _text(label: Hashable) -> str:
    """Spell (3, 4), "3,4" and "(3, 4)" alike."""
    return str(label).strip("()[]").replace(", ", ",")
