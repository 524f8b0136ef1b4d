"""Sets of states at which an episode is stopped."""

from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.kernels.graph import absorb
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
    own, rewards = mdp.dynamics, mdp.rewards.copy()
    absorb(own.offsets, frozen(states), successors := own.successors.copy(), rewards)
    dynamics = Dynamics.build(own.shape, own.offsets, successors, own.probabilities)
    stopped = mdp._sibling(dynamics=dynamics, rewards=frozen(rewards))
    if mdp.outcome_rewards is None:
        return stopped
    paid = np.where(states[own.origins], 0.0, paid_on_outcomes(mdp))
    return stopped.with_rewards(Signal(paid, "outcome"))
