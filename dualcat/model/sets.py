"""Sets of states at which an episode is stopped."""

from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.signal import Signal
from dualcat.model.tables import as_weights, on_model


def as_mask(mdp: MDP, states: Any, name: str) -> Array:
    """Return a boolean `(S,)` mask in the model's order; None is the empty set."""
    if states is None:
        return np.zeros(mdp.n_states, dtype=bool)
    mask = on_model(mdp, as_weights(states, name), name)
    if mask.shape != (mdp.n_states,) or ((mask > 0) & (mask < 1)).any():
        raise ModelError(
            f"{name} must be a boolean mask of shape ({mdp.n_states},); mdp.mask(labels) makes one"
        )
    return mask > 0


def stopped_at(mdp: MDP, states: Array) -> MDP:
    """Return the model in which the states in a mask are absorbing, and pay nothing."""
    own = mdp.dynamics
    counts, successors = np.diff(own.offsets[:: own.n_actions]), own.successors.copy()
    ended = np.repeat(states, counts)
    successors[ended] = np.repeat(np.flatnonzero(states), counts[states])
    stopped = mdp._sibling(
        dynamics=Dynamics.build(own.shape, own.offsets, successors, own.probabilities)
    )
    if mdp.outcome_rewards is None:
        rewards = mdp.rewards.copy()
        rewards[states] = 0.0
        return stopped._sibling(rewards=frozen(rewards))
    return stopped.with_rewards(Signal(np.where(ended, 0.0, paid_on_outcomes(mdp)), "outcome"))
