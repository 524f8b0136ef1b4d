"""Policies, costs and danger sets: tables over a model's states and actions."""

from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_finite, as_floats
from dualcat.arrays import EPSILON, TINY, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned, axes_of, with_axes
from dualcat.model.mdp import MDP, check_model
from dualcat.model.policies import held_policy, policy_table
from dualcat.model.validation import SUM_TOLERANCE


def as_policy(mdp: MDP, policy: Any) -> Array:
    """Return a stationary policy as new, checked `(S, A)` probabilities.

    It may be `(S, A)` probabilities or `(S,)` actions, with or without a last state `"terminal"`;
    a function from a state's label to an action or `(A,)` probabilities; or a result that has one
    of those as its `.policy`.
    """
    check_model(mdp)
    table = policy_table(mdp, held_policy(policy))
    if table.shape == (mdp.n_states,):
        valid = (table >= 0) & (table < mdp.n_actions) & (table == np.floor(table))
        if not valid.all():
            state = int(valid.argmin())
            raise ModelError(
                f"state {mdp.states[state]!r}: the policy's action {table[state]:g} is not an "
                f"index from 0 to {mdp.n_actions - 1}"
            )
        table = one_hot(table.astype(np.intp), mdp.n_actions)
    elif table.shape != mdp.shape:
        raise ModelError(
            f"policy has shape {table.shape}, but must be (S, A) = {mdp.shape} probabilities "
            f"or ({mdp.n_states},) action indices"
        )
    if not table.min() >= 0:
        pair = int(np.argmin(table >= 0))
        raise ModelError(f"{mdp.name_pair(pair)}: the policy's probability is {table.flat[pair]:g}")
    if (strays := (table > 0) & ~mdp.allowed).any():
        pair = int(strays.argmax())
        hint = (
            "; a log's model forbids what was never tried, so use log.estimate(policy), or keep "
            "to the data with log.restricted(policy)"
        ) * (mdp.dead_ends is not None)
        raise ModelError(f"{mdp.name_pair(pair)}: the policy takes this forbidden action{hint}")
    sums = table @ np.ones(mdp.n_actions)
    excess = np.abs(sums - 1)
    if excess.max() > SUM_TOLERANCE:
        state = int(excess.argmax())
        raise ModelError(
            f"state {mdp.states[state]!r}: the policy's probabilities sum to "
            f"{sums[state]:.9g}, not 1"
        )
    return frozen(table / np.where(excess > mdp.n_actions * EPSILON, sums, 1.0)[:, None])


def policy_steps(policy: Any) -> Any:
    """Return the steps of a time-dependent policy, each for `as_policy`; None if it has none."""
    policy = held_policy(policy)
    if isinstance(policy, list | tuple) and policy and np.ndim(policy[0]) == 2:
        return policy
    if callable(policy) or axes_of(policy, "policy"):
        return None
    table = as_floats(policy, "policy")
    return table if table.ndim == 3 else None


def one_hot(policy: Array, n_actions: int) -> Array:
    """Return `(S,)` actions as `(S, A)` probabilities; probabilities pass through."""
    return policy if policy.ndim == 2 else choosing(policy, n_actions)


def choosing(actions: Array, n_actions: int) -> Array:
    """Return the probabilities `(..., A)` of surely taking these actions `(...)`."""
    table = np.zeros((*actions.shape, n_actions))
    table.ravel()[np.arange(0, table.size, n_actions) + actions.ravel()] = 1.0
    return table


def policy_of(visits: Array, fallback: Array) -> Array:
    """Return the policy of visits `(..., A)` (eq 15), and `fallback` where that is 0/0."""
    totals = (visits @ np.ones(visits.shape[-1]))[..., None]
    policy = (
        choosing(fallback, visits.shape[-1]) if fallback.ndim < visits.ndim else fallback.copy()
    )
    return frozen(np.divide(visits, totals, out=policy, where=totals >= TINY))


def uniform_over(pairs: Array) -> Array:
    """Return the policy that chooses evenly among the actions in an `(S, A)` mask."""
    return pairs / pairs.sum(axis=1, keepdims=True)


def policy_matrix(policy: Array) -> sparse.csr_array:
    """Return the `(S, S·A)` matrix that averages a table over each state's actions."""
    n_states, n_actions = policy.shape
    pairs = np.flatnonzero(policy)
    return sparse.csr_array(
        (policy.flat[pairs].astype(float, copy=False), (pairs // n_actions, pairs)),
        (n_states, policy.size),
    )


def outflow_matrix(mdp: MDP) -> sparse.csr_array:
    """Return the `(S, S·A)` matrix that adds up each state's visits."""
    return policy_matrix(np.ones(mdp.shape))


def under(policy: Array, table: Array) -> Array:
    """Return each state's mean of an `(S, A)` table under `(S,)` actions or `(S, A)` probabilities.

    An action that the policy never takes may hold an infinity.
    """
    if policy.ndim == 1:
        return table.ravel()[np.arange(0, table.size, table.shape[1]) + policy]
    return np.einsum("sa,sa->s", policy, np.where(policy > 0, table, 0.0))


def as_table(values: Any, name: str) -> Array:
    """Return a finite copy of a table per state or per pair, before any model is known.

    It keeps the labels of a Series or DataFrame, so store it as it is, and read it through
    `on_model` or `on_pairs`.
    """
    table = as_floats(values, name)
    if table.ndim not in (1, 2):
        raise ModelError(f"{name} has shape {table.shape}, but must be (S,) or (S, A)")
    return with_axes(as_finite(table, name), axes_of(values, name))


def as_weights(values: Any, name: str) -> Array:
    """Return a mask, or weights in [0, 1], per state or per pair."""
    table = as_table(values, name)
    if largest(table - 0.5) > 0.5:
        raise ModelError(
            f"{name} must be a mask or weights in [0, 1], not a list of indices; "
            "mdp.mask(labels) makes one"
        )
    return table


def on_model(mdp: MDP, table: Array, name: str) -> Array:
    """Return a table as a read-only `(S,)` or `(S, A)` array in the model's order."""
    check_model(mdp)
    table = aligned(table, mdp.labels, name, mdp.allowed)
    if table.shape not in (mdp.shape, (mdp.n_states,)):
        raise ModelError(
            f"{name} has shape {table.shape}, but must be (S,) = ({mdp.n_states},) or "
            f"(S, A) = {mdp.shape}; mdp.mask(labels) makes one from a list of states"
        )
    return frozen(table)


def as_cost(mdp: MDP, table: Array, name: str) -> Array:
    """Return a cost or a danger as `on_model` does, but at its highest in a log's dead ends.

    Nothing is known of what follows them, so a policy must not seem safe for going there.
    """
    table = on_model(mdp, table, name)
    if mdp.dead_ends is None:
        return table
    highest = on_pairs(mdp, table, name).max(initial=0)
    return frozen(np.where(mdp.dead_ends, highest, table.T).T)


def on_pairs(mdp: MDP, table: Array, name: str) -> Array:
    """Return an `(S,)` or `(S, A)` table as `(S, A)`, with 0 on the forbidden actions."""
    return on_model(mdp, table, name).reshape(mdp.n_states, -1) * mdp.allowed
