"""A model checker's model as an MDP, with its labels and reward models by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.io.checkers.explicit import Explicit
from dualcat.io.checkers.expressions import as_condition, evaluate
from dualcat.io.checkers.layout import UNNAMED, Layout, lay_out
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal
from dualcat.model.tables import as_policy

STEPS = "steps"
"""The reward that pays 1 for each step, unless the file has one of this name."""
LISTED = 20


class NamedModel:
    """An MDP with named sets of states and named rewards, as `load_model` returns it.

    Attributes:
        mdp: The model, whose states have the file's numbers. It pays the reward that was named,
            or else the file's only one; where there are several to choose from, it pays nothing.
        sets: A boolean `(S,)` mask for each label, `"init"` and `"deadlock"` among them.
        rewards: The expected reward of a step, `(S, A)`, for each reward model.
        in_file: The `(S,)` mask of the file's own states, which is all unless `split` added some.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("up.nm").write_text("mdp module up x: [0..2]; [] x<2 -> (x'=x+1); endmodule")
        >>> dc.io.load_model("up.nm", discount=1).where("x>0").tolist()
        [False, True, True]
    """

    def __init__(
        self,
        source: Explicit,
        discount: float,
        *,
        start: Any = None,
        reward: str | None = None,
        renormalise: bool = False,
        split: bool = False,
    ) -> None:
        layout = lay_out(source, split)
        dynamics, self._owners = layout.dynamics, layout.owners
        self._variables, self._definitions = source.variables, source.definitions
        self.in_file = frozen(layout.owners == np.arange(dynamics.n_states))
        labels = dict(source.labels)
        labels["deadlock"] = labels.get("deadlock", False) | (np.diff(source.choices) == 0)
        self.sets = {name: frozen(mask[layout.owners]) for name, mask in labels.items()}

        # The last name and the last code are for the index -1, which stands for no choice.
        self._names = np.array([name or UNNAMED for name in (*source.action_names, "")], object)
        self._codes, self._first = np.append(source.actions, -1), source.choices[:-1]
        self._choice_of = np.full(len(dynamics.counts), -1, np.int32)
        self._choice_of[layout.pairs] = np.arange(len(layout.pairs))
        self._is_step = np.zeros(len(dynamics.counts), bool)
        self._is_step[layout.steps] = True
        if renormalise:
            sums = dynamics.total(dynamics.probabilities).ravel()[dynamics.pairs]
            dynamics = replace(dynamics, probabilities=frozen(dynamics.probabilities / abs(sums)))
        if start is None:
            starts = self.in_file & (self.sets["init"] | ~labels["init"].any())
            start = starts / starts.sum()
        self.mdp = MDP(
            dynamics,
            Signal(np.zeros(len(dynamics.counts)), "pair"),
            discount,
            start,
            allowed=(self._is_step | (dynamics.counts > 0)).reshape(dynamics.shape),
            actions=layout.actions,
        )
        self._tasks = {
            name: self._task(name, parts, layout) for name, parts in source.rewards.items()
        }
        self.rewards = {name: task.rewards for name, task in self._tasks.items()}
        if reward is not None or len(self.rewards) == 1:
            self.mdp = self.paying(reward)

    def paying(self, reward: str | None = None) -> MDP:
        """Return the MDP that pays a reward model, by default the only one.

        Unlike the table in `rewards`, it knows what each branch pays, which measures of risk need.
        `"steps"` pays 1 for every step, unless the file has a reward model of that name.

        """
        if reward is None and len(self._tasks) == 1:
            (reward,) = self._tasks
        if isinstance(reward, str) and reward in self._tasks:
            return self._tasks[reward]
        if reward == STEPS:
            return self.mdp.with_rewards(Signal(self._is_step * 1.0, "pair"))
        fault = "name a reward with reward=" if reward is None else f"there is no reward {reward!r}"
        raise ModelError(f"{fault}; the model has {_listed({**self.rewards, STEPS: None})}")

    def _chosen(self, reward: str | None) -> MDP:
        """Return `mdp`, unless it pays nothing only because none of several rewards was named."""
        return self.paying(reward) if self.rewards else self.mdp

    def where(self, condition: str) -> Array:
        """Return the boolean `(S,)` mask of the states that have a label, or meet a condition.

        The condition is in the PRISM language, such as `'"done" & x>2'`. It may use labels,
        variables and, for a PRISM or JANI file, constants and formulas.
        """
        if not isinstance(condition, str):
            raise ModelError(f"a condition is text, such as 'x=1', not {type(condition).__name__}")

        @cache
        def look_up(name: str) -> Any:
            if name in self._variables:
                values = self._variables[name]()[self._owners]
                return values if values.dtype == bool else values.astype(float)
            if name in self._definitions:
                return evaluate(self._definitions[name], look_up)
            # A shell removes a label's quotes, so they are needed only where a variable hides it.
            if (label := name.strip('"')) in self.sets:
                return self.sets[label]
            raise ModelError(
                f"{name} is unknown; the labels are {_listed(self.sets)}, and the variables "
                f"{_listed(self._variables) or 'are not in the file'}"
            )

        if condition in self.sets:
            namesake = look_up(condition)
            if namesake.dtype == bool and (namesake != self.sets[condition]).any():
                raise ModelError(
                    f"{condition} names both a label and a variable or formula, which differ; "
                    f"write '\"{condition}\"' for the label, or '({condition})' for the other"
                )
            return self.sets[condition]
        try:
            found = as_condition(evaluate(condition, look_up))
        except (ModelError, RecursionError) as error:
            fault = error if isinstance(error, ModelError) else "it is nested too deeply"
            raise ModelError(f"the condition {condition!r} cannot be read: {fault}") from None
        return np.broadcast_to(found, self.mdp.n_states).copy()

    def choices(self, actions: Any) -> pd.DataFrame:
        """Return what `(S,)` action indices, such as `policy.argmax(axis=1)`, choose in the file.

        There is a row for each of the file's states. `choice` counts from 0 within the state, as a
        model checker's strategies do, and `action` is its name. A state without choices has -1.
        """
        dynamics, states = self.mdp.dynamics, np.arange(len(self._first))
        if np.shape(actions) != (dynamics.n_states,):
            raise ModelError("choices takes an action for each state, as policy.argmax(axis=1) is")
        taken = as_policy(self.mdp, actions).argmax(axis=1)
        pairs = states * dynamics.n_actions + taken[states]
        while (staged := ~self._is_step[pairs]).any():
            stages = dynamics.successors[dynamics.offsets[pairs[staged]]]
            pairs[staged] = stages * dynamics.n_actions + taken[stages]
        chosen = self._choice_of[pairs]
        return pd.DataFrame(
            {
                "choice": np.where(chosen < 0, -1, chosen - self._first),
                "action": self._names[self._codes[chosen]],
            }
        ).rename_axis("state")

    def to_frame(self) -> pd.DataFrame:
        """Return the variables' values, with a row for each of the file's states."""
        columns = {name: decode() for name, decode in self._variables.items()}
        return pd.DataFrame(columns, pd.RangeIndex(len(self._first), name="state"))

    def summary(self) -> dict[str, object]:
        """Return the sizes of the file's model, and the discount."""
        return {
            "states": len(self._first),
            "choices": len(self._codes) - 1,
            "initial_states": int(self.sets["init"][self.in_file].sum()),
            "discount": self.mdp.discount,
        }

    def __repr__(self) -> str:
        return (
            f"NamedModel({self.mdp.n_states:,} states, sets [{_listed(self.sets)}], "
            f"rewards [{_listed(self.rewards)}])"
        )

    def _task(self, name: str, parts: Mapping[str, Array], layout: Layout) -> MDP:
        """Return the MDP that pays the sum of a reward's parts."""
        if not all(np.isfinite(part).all() for part in parts.values()):
            raise ModelError(f"the reward {name!r} is infinite or NaN somewhere")
        dynamics, paid = layout.dynamics, np.zeros(len(self._is_step))
        if "states" in parts:
            steps = layout.steps
            paid[steps] = parts["states"][layout.owners[steps // dynamics.n_actions]]
        paid[layout.pairs] += parts.get("choices", 0.0)
        if "branches" not in parts:
            return self.mdp.with_rewards(Signal(paid, "pair"))
        on_branches = np.append(parts["branches"], 0.0)[layout.branches]
        return self.mdp.with_rewards(Signal(paid[dynamics.pairs] + on_branches, "outcome"))


def _listed(names: Iterable[str]) -> str:
    every = list(map(repr, names))
    return ", ".join(every[:LISTED]) + ", …" * (len(every) > LISTED)
