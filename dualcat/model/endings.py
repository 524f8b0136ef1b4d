"""The states of a model in which an episode is over, and those that no episode enters."""

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.graph import reachable_states
from dualcat.model.labels import TERMINAL
from dualcat.model.mdp import MDP, paid_on_outcomes


def has_terminal(mdp: MDP) -> bool:
    """Return whether the last state is `"terminal"`, where moves that end an episode may go."""
    return mdp.states[-1] == TERMINAL


def absorbing_states(mdp: MDP) -> Array:
    """Return the `(S,)` mask of the states that no allowed action leaves, and that pay nothing."""
    dynamics = mdp.dynamics
    return _always_unpaid(mdp, dynamics.successors == dynamics.origins)


def ended_states(mdp: MDP) -> Array:
    """Return the absorbing states, and those that pay nothing and lead only to `"terminal"`."""
    absorbing = absorbing_states(mdp)
    if not (has_terminal(mdp) and absorbing[-1]):
        return absorbing
    return absorbing | _always_unpaid(mdp, mdp.dynamics.successors == mdp.n_states - 1)


def entered_states(mdp: MDP) -> Array:
    """Return the `(S,)` mask of the states that some move enters."""
    taken = mdp.allowed
    if has_terminal(mdp):
        # Moves that end the episode were diverted, as Taxi's deliveries are. Those that are
        # left may enter such a state only from others that no episode is ever in.
        taken = taken & reachable_states(mdp.dynamics, taken, mdp.start > 0)[:, None]
    return taken.ravel() @ mdp.transitions > 0


def check_visitable(mdp: MDP, states: Array) -> None:
    """Refuse an `(S,)` mask that has some states, but none that an episode can be in."""
    if states.any() and not (states & _visitable_states(mdp)).any():
        raise never_entered(mdp, int(states.argmax()))


def check_goal(mdp: MDP, states: Array) -> None:
    """Refuse an `(S,)` mask of goals that no episode enters, or that would be undercounted."""
    check_visitable(mdp, states)
    check_danger(mdp, states)


def check_danger(mdp: MDP, states: Array) -> None:
    """Refuse an `(S,)` mask that would be undercounted, because moves meant for it go elsewhere.

    A danger that is merely walled off is a fair result. But a move that ends the episode may have
    been sent to `"terminal"`, and a cliff sends the agent back without ever being entered.
    """
    if not has_terminal(mdp) or states[-1]:
        return
    visitable = _visitable_states(mdp)
    going_on = visitable & ~ended_states(mdp)
    if (diverted := mdp.diverted) is None:
        # Nothing was recorded, so if a move leads to "terminal" from the midst of an episode, it
        # may have been meant for any state that is never entered.
        ending = mdp.dynamics.mean(mdp.dynamics.successors == mdp.n_states - 1) * mdp.allowed
        diverted = ~visitable & ~absorbing_states(mdp) & ending[going_on].any()
    if (missed := states & diverted & ~visitable).any():
        raise never_entered(mdp, int(missed.argmax()))
    if (missed := states & diverted).any():
        raise ModelError(
            f"moves that end the episode in state {mdp.states[int(missed.argmax())]!r} go to "
            f"{TERMINAL!r}, so they would not be counted; name the pairs that should count or, if "
            f"every ending should, add the state {TERMINAL!r}"
        )
    is_unseen = diverted.any() and not (states & visitable).any()
    if is_unseen and (reachable_states(mdp.dynamics, mdp.allowed, states) & going_on).any():
        raise never_entered(mdp, int(states.argmax()))


def never_entered(mdp: MDP, state: int) -> ModelError:
    """Return the error for counting on a state that no episode enters."""
    return ModelError(
        f"no episode enters state {mdp.states[state]!r}; name the pairs that should count "
        f"or, if it ends the episode, the state {TERMINAL!r}"
    )


def _visitable_states(mdp: MDP) -> Array:
    return entered_states(mdp) | (mdp.start > 0)


def _always_unpaid(mdp: MDP, outcomes: Array) -> Array:
    """Return the states in which every outcome is one of `outcomes` and pays nothing."""
    others = ~outcomes | (paid_on_outcomes(mdp) != 0)
    return (mdp.dynamics.mean(others) * mdp.allowed).sum(axis=1) == 0
