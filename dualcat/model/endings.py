"""The states of a model in which an episode is over."""

from dualcat.arrays import Array
from dualcat.model.labels import TERMINAL
from dualcat.model.mdp import MDP


def absorbing_states(mdp: MDP) -> Array:
    """Return the `(S,)` mask of the states that no allowed action leaves, and that pay nothing."""
    dynamics = mdp.dynamics
    return _always_unpaid(mdp, dynamics.successors == dynamics.pairs // mdp.n_actions)


def ended_states(mdp: MDP) -> Array:
    """Return the absorbing states, and those that pay nothing and lead only to `"terminal"`."""
    absorbing = absorbing_states(mdp)
    if not (mdp.states[-1] == TERMINAL and absorbing[-1]):
        return absorbing
    return absorbing | _always_unpaid(mdp, mdp.dynamics.successors == mdp.n_states - 1)


def _always_unpaid(mdp: MDP, outcomes: Array) -> Array:
    """Return the states in which every outcome is one of `outcomes` and pays nothing."""
    others = ~outcomes | (mdp.reward_signal.on_outcomes(mdp.dynamics) != 0)
    return (mdp.dynamics.mean(others) * mdp.allowed).sum(axis=1) == 0
