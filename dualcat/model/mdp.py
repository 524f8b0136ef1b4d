"""The model."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_count, as_floats, as_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.model import validation
from dualcat.model.alignment import aligned_transitions, axes_of, own_labels
from dualcat.model.dynamics import Dynamics
from dualcat.model.labels import TERMINAL, Axes, Labels, as_labels, name_pair
from dualcat.model.outcomes import as_outcomes, check_same_rows, end_episodes, grouped
from dualcat.model.signal import Signal, as_features, as_rewards, barred_pairs, plain_rewards

if TYPE_CHECKING:
    import pandas as pd

LEAST_LEAK = 1e-10
"""The smallest 1 − γ at which double precision leaves five good digits."""


@dataclass(frozen=True, eq=False, repr=False, init=False)
class MDP(Displayable):
    """A finite Markov decision process. It is immutable, and always stored sparsely.

    Any table may be a Series or a DataFrame, which is matched with the model by its labels.

    Args:
        transitions: Dense `(S, A, S)`, or sparse `(S·A, S)` with row `s·A + a`.
        rewards: `(S,)` paid in the current state, `(S, A)`, or shaped like `transitions`.
            `-inf` forbids the action.
        discount: γ, in [0, 1].
        start: A distribution over states; uniform by default.
        allowed: A boolean `(S, A)` mask. A forbidden action's row may be all zero.
        states: Labels for the states; their indices by default.
        actions: Labels for the actions.

    Attributes:
        dynamics: The outcomes of each pair.
        rewards: The expected reward `(S, A)`; 0 where the action is forbidden.
        outcome_rewards: The reward of each outcome, or None if it depends on the pair alone.
        diverted: The `(S,)` mask of the states in whose place `from_outcomes` sent a move to
            `"terminal"`, or None if it sent none.
        dead_ends: In a log's model, the `(S,)` mask of the states that were entered but never
            left; otherwise None. Barriers, budgets and chance constraints assume the worst there.

    Examples:
        >>> transitions = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]  # action k leads to state k
        >>> mdp = dc.MDP(transitions, rewards=[0, 1], discount=0.9, states=["poor", "rich"])
        >>> dc.solve(mdp).values.round(3)
        array([ 9., 10.])
    """

    dynamics: Dynamics
    rewards: Array
    outcome_rewards: Array | None
    discount: float
    start: Array
    allowed: Array
    states: Labels
    actions: Labels
    diverted: Array | None = None
    dead_ends: Array | None = None

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        discount: float,
        start: Any = None,
        *,
        allowed: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
    ) -> None:
        if len(axes_of(transitions, "transitions")) == 2:
            states, actions = own_labels(transitions, states, actions)
            # A pair without a row is refused later, unless it is forbidden.
            transitions = aligned_transitions(transitions, (states, actions), "transitions", False)
        is_read = isinstance(transitions, Dynamics)
        dynamics = transitions if is_read else Dynamics.from_matrix(transitions)
        self.__dict__.update(
            states=as_labels(states, dynamics.n_states, "states"),
            actions=as_labels(actions, dynamics.n_actions, "actions"),
            discount=as_share(discount, "discount"),
            dynamics=dynamics,
        )
        validation.check_probabilities(dynamics, self.name_pair)
        signal, mask = self._read(rewards, validation.checked_allowed(allowed, self.labels))
        self.__dict__.update(
            dynamics=validation.normalised(dynamics, mask, self.name_pair),
            start=validation.checked_start(start, self.states),
        )
        self._pay(signal, mask)

    @classmethod
    def from_outcomes(
        cls,
        pairs: Any,
        successors: Any,
        probabilities: Any,
        rewards: Any,
        *,
        shape: tuple[int, int],
        discount: float,
        start: Any = None,
        terminated: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
    ) -> MDP:
        """Build a model from four columns, with one row for each outcome.

        A successor may repeat with another reward. A pair without outcomes is forbidden.

        Args:
            pairs: `s·A + a`, in any order.
            successors: The state entered.
            probabilities: The chance of the outcome, given its pair.
            rewards: What the outcome pays.
            shape: `(S, A)`.
            discount: γ.
            start: A distribution over the S states; uniform by default.
            terminated: Which outcomes end the episode. Each keeps its successor if that state
                is absorbing and pays nothing, and else goes to an appended `"terminal"` state.
            states: Labels for the S states.
            actions: Labels for the actions.
        """
        shape = as_count(shape[0], "the number of states"), as_count(shape[1], "that of actions")
        outcomes = as_outcomes(pairs, successors, probabilities, rewards, shape)
        check_same_rows(pairs, successors, probabilities, rewards, terminated)
        missed = np.zeros(0, dtype=int)
        if terminated is not None:
            ends = as_floats(terminated, "terminated")
            if ends.shape != outcomes.pairs.shape:
                raise ModelError(f"terminated has shape {ends.shape}, not one flag per outcome")
            if np.isnan(ends).any():
                raise ModelError(f"terminated is NaN for outcome {np.isnan(ends).argmax()}")
            states = labels = as_labels(states, shape[0], "states")
            outcomes, missed = end_episodes(outcomes, ends != 0, shape, labels)
            if len(missed) and TERMINAL not in labels:
                start = np.append(validation.checked_start(start, labels), 0.0)
                states, shape = (*labels, TERMINAL), (shape[0] + 1, shape[1])
        dynamics, paid = grouped(outcomes, shape)
        mdp = cls(
            dynamics,
            Signal(paid, "outcome"),
            discount,
            start,
            allowed=dynamics.counts.reshape(shape) > 0,
            states=states,
            actions=actions,
        )
        if len(missed):
            mdp.__dict__.update(diverted=frozen(np.bincount(missed, minlength=shape[0]) > 0))
        return mdp

    def with_rewards(self, rewards: Any) -> MDP:
        """Return another task on the same dynamics, which are shared and not copied."""
        task = self._sibling()
        task._pay(*self._read(rewards, self.allowed))
        return task

    def _charged(self, costs: Array) -> MDP:
        """Return the task that pays finite `(S, A)` costs out of its expected rewards."""
        task = self._sibling()
        task._pay(Signal((self.rewards - costs).ravel(), "pair"), self.allowed)
        return task

    def with_discount(self, discount: float) -> MDP:
        """Return the same model under another discount."""
        return self._sibling(discount=as_share(discount, "discount"))

    def with_start(self, start: Any) -> MDP:
        """Return the same model from another start distribution."""
        return self._sibling(start=validation.checked_start(start, self.states))

    def on_entry(self, values: Any) -> sparse.csr_array | Signal:
        """Return a reward `(S,)`, or features `(S, K)`, of the state entered, per transition."""
        signal = Signal(values, "entry")
        if sparse.issparse(values) or as_floats(values, "values").ndim == 2:
            return as_features(signal, self.dynamics, self.labels)
        paid = as_rewards(plain_rewards(signal, self.labels), self.dynamics).table
        pattern = self.transitions
        return sparse.csr_array(
            (paid[pattern.indices], pattern.indices.copy(), pattern.indptr.copy()), pattern.shape
        )

    def mask(self, labels: Iterable[Hashable]) -> Array:
        """Return a boolean `(S,)` array that is true at the states with these labels."""
        mask = np.zeros(self.n_states, dtype=bool)
        index = dict(zip(self.states, range(self.n_states), strict=True))
        is_one = isinstance(labels, str) or not isinstance(labels, Iterable)
        for label in [labels] if is_one else labels:
            # True equals 1, so a mask passed for labels would silently name states 0 and 1.
            if isinstance(label, bool | np.bool_) and not isinstance(self.states[0], bool):
                raise ModelError(
                    "mask takes labels, but was given booleans: that is a mask already"
                )
            if not isinstance(label, Hashable) or label not in index:
                some = ", ".join(map(repr, self.states[:3]))
                raise ModelError(f"no state is labelled {label!r}; the labels begin {some}")
            mask[index[label]] = True
        return mask

    @property
    def labels(self) -> Axes:
        """The labels of the states and of the actions."""
        return self.states, self.actions

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions, `(S, A)`."""
        return self.dynamics.shape

    @property
    def n_states(self) -> int:
        """The number of states, S."""
        return self.dynamics.n_states

    @property
    def n_actions(self) -> int:
        """The number of actions, A."""
        return self.dynamics.n_actions

    @property
    def transitions(self) -> sparse.csr_array:
        """The sparse `(S·A, S)` transition matrix."""
        return self.dynamics.matrix

    @cached_property
    def leak(self) -> float:
        """h = 1 − γ, which is refused if it is 0 or nearly so."""
        check_discounted(self)
        return 1 - self.discount

    @property
    def reward_signal(self) -> Signal:
        """The rewards as stored: per outcome if they depend on it, and else per pair."""
        if self.outcome_rewards is None:
            return Signal(self.rewards.ravel(), "pair")
        return Signal(self.outcome_rewards, "outcome")

    @cached_property
    def reward_variances(self) -> Array:
        """The variance of each pair's reward over its outcomes, `(S, A)`."""
        if self.outcome_rewards is None:
            return frozen(np.zeros(self.shape))
        means = np.repeat(self.rewards.ravel(), self.dynamics.counts)
        return frozen(self.dynamics.mean((self.outcome_rewards - means) ** 2))

    @cached_property
    def flow_matrix(self) -> sparse.csr_array:
        """The `(S, S·A)` matrix F such that `F @ d.ravel() == start` for every occupancy d."""
        pairs = np.arange(self.allowed.size)
        leaving = sparse.csr_array((np.ones(len(pairs)), (pairs // self.n_actions, pairs)))
        return (leaving - self.discount * self.transitions.T) / self.leak

    def restrict(self, table: Array) -> Array:
        """Return an `(S, A)` table with `-inf` on the forbidden actions."""
        return (
            table
            if np.count_nonzero(self.allowed) == self.allowed.size
            else np.where(self.allowed, table, -np.inf)
        )

    def name_pair(self, pair: int) -> str:
        """Name pair `s·A + a` by its labels."""
        return name_pair(self.states, self.actions, pair)

    def summary(self) -> dict[str, object]:
        """Return the model's sizes and discount."""
        return {
            "states": self.n_states,
            "actions": self.n_actions,
            "outcomes": self.dynamics.n_outcomes,
            "discount": self.discount,
        }

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the transition table, with a row for each outcome of an allowed pair."""
        import pandas as pd

        # Every state has an allowed pair, so the first rows lie among as many states.
        end = np.searchsorted(self.dynamics.pairs, self.n_actions * rows) if rows else None
        kept = np.flatnonzero(self.allowed.ravel()[self.dynamics.pairs[:end]])[:rows]
        pairs, paid = self.dynamics.pairs[kept], self.reward_signal
        states = label_index(self.states, "state")
        return pd.DataFrame(
            {
                "state": states[pairs // self.n_actions],
                "action": label_index(self.actions, "action")[pairs % self.n_actions],
                "next_state": states[self.dynamics.successors[kept]],
                "probability": self.dynamics.probabilities[kept],
                "reward": paid.table[kept if paid.per == "outcome" else pairs],
            }
        )

    def _read(self, rewards: Any, allowed: Array) -> tuple[Signal, Array]:
        rewards = plain_rewards(rewards, self.labels, allowed)
        signal = as_rewards(rewards, self.dynamics)
        mask = validation.allowed_by(signal, self.dynamics, allowed, self.name_pair)
        if signal.per == "outcome" and (barred := barred_pairs(rewards, self.dynamics)).any():
            mask = mask & ~barred
        validation.check_every_state_acts(mask, self.states)
        return signal, mask

    def _pay(self, signal: Signal, allowed: Array) -> None:
        if signal.per in ("state", "pair"):
            paid = None
            means = np.where(allowed, signal.on_pairs(self.dynamics).reshape(self.shape), 0.0)
        else:
            kept = np.repeat(allowed.ravel(), self.dynamics.counts)
            paid = frozen(np.where(kept, signal.on_outcomes(self.dynamics), 0.0))
            means = self.dynamics.mean(paid)
        self.__dict__.update(rewards=frozen(means), outcome_rewards=paid, allowed=frozen(allowed))

    def _sibling(self, **changes: object) -> MDP:
        sibling = copy.copy(self)
        for derived in ("leak", "reward_variances", "flow_matrix"):
            sibling.__dict__.pop(derived, None)
        sibling.__dict__.update(changes)
        return sibling


def check_model(mdp: object) -> None:
    """Refuse anything but an MDP."""
    if not isinstance(mdp, MDP):
        raise ModelError(f"this needs an MDP, not {type(mdp).__name__}; dualcat.MDP builds one")


def check_discounted(
    mdp: MDP,
    advice: str = "use total_reward_program, average_reward_program or finite_horizon_program",
) -> None:
    """Refuse a model whose discount is 1, or too near it."""
    if mdp.discount > 1 - LEAST_LEAK:
        raise ModelError(
            f"this needs a discount below 1 (by {LEAST_LEAK:g} or more), not {mdp.discount}; "
            f"{advice}"
        )


def paid_on_outcomes(mdp: MDP) -> Array:
    """Return the reward of each outcome."""
    return frozen(mdp.reward_signal.on_outcomes(mdp.dynamics))
