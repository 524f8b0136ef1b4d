"""Models in the forms of pymdptoolbox and QuantEcon, neither of which need be installed."""

from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_floats, as_sparse
from dualcat.errors import ModelError
from dualcat.model.alignment import along
from dualcat.model.dynamics import check_size
from dualcat.model.labels import Labels, as_labels
from dualcat.model.mdp import MDP


def from_mdptoolbox(transitions: Any, rewards: Any, discount: float, **options: Any) -> MDP:
    """Return the model that pymdptoolbox's solvers take as `(P, R, discount)`.

    Args:
        transitions: `(A, S, S)`, or a list of A matrices `(S, S)`, dense or sparse.
        rewards: `(S,)`, `(S, A)`, or per transition in any form of `transitions`.
        discount: γ.
        **options: `start`, `allowed`, `states` and `actions`, as for `MDP`.

    Examples:
        >>> P = [[[1, 0], [1, 0]], [[0, 1], [0, 1]]]  # (A, S, S)
        >>> dc.solve(dc.from_mdptoolbox(P, [0, 1], discount=0.9)).values.round(3)
        array([ 9., 10.])
    """
    if not _has_matrix_per_action(transitions):
        raise ModelError("transitions must be (A, S, S), or a list of A matrices (S, S)")
    states = as_labels(options.pop("states", None), np.shape(transitions[0])[-1], "states")
    matrix = _state_first(transitions, "transitions", states)
    if _has_matrix_per_action(rewards):
        rewards = _state_first(rewards, "rewards", states)
    return MDP(matrix, rewards, discount, states=states, **options)


def from_quantecon(problem: Any, **options: Any) -> MDP:
    """Return the model of a QuantEcon `DiscreteDP`, in its product or state-action pair form.

    In pair form the actions are the values in `a_indices`, ascending, and each is its own label.

    Args:
        problem: The `DiscreteDP`. Its `beta` is the discount; its infeasible pairs are forbidden.
        **options: `start`, `states` and `actions`, as for `MDP`.

    Examples:
        >>> from quantecon.markov import DiscreteDP
        >>> problem = DiscreteDP([[1.0, 2.0]], [[[1.0], [1.0]]], beta=0.9)
        >>> dc.solve(dc.from_quantecon(problem)).values.round(3)
        array([20.])
    """
    if not all(hasattr(problem, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise ModelError(f"expected a quantecon.markov.DiscreteDP, not {type(problem).__name__}")
    rewards, rows = as_floats(problem.R, "R"), problem.Q
    rows = as_sparse(rows, "Q") if sparse.issparse(rows) else as_floats(rows, "Q")
    n_states = rows.shape[-1]
    if problem.s_indices is None:
        n_actions, rows = rewards.shape[1], rows.reshape(-1, n_states)
        pairs = np.arange(rewards.size)
    else:
        values, places = np.unique(problem.a_indices, return_inverse=True)
        n_actions = len(values)
        pairs = np.asarray(problem.s_indices, dtype=np.int64) * n_actions + places
        options["actions"] = _action_labels(values.tolist(), options.get("actions"))
    check_size((n_states, n_actions), len(pairs))
    # QuantEcon lets the row of an infeasible pair hold anything.
    feasible = np.flatnonzero(rewards.ravel() != -np.inf)
    entries = sparse.csr_array(rows)[feasible].tocoo()
    transitions = sparse.csr_array(
        (entries.data, (pairs[feasible][entries.row], entries.col)),
        shape=(n_states * n_actions, n_states),
    )
    paid = np.full((n_states, n_actions), -np.inf)
    paid.flat[pairs] = rewards.ravel()
    return MDP(transitions, paid, problem.beta, **options)


def _action_labels(values: list[int], names: Any) -> Any:
    """Return the labels of the actions in use; `names` has one for each, or is indexed by value."""
    if names is None:
        return None if values == list(range(len(values))) else values
    names = list(names)
    return [names[value] for value in values] if len(names) == values[-1] + 1 else names


def _has_matrix_per_action(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim)
    if not is_list or not len(values):
        return False
    return sparse.issparse(values[0]) or as_floats(values[0], "each matrix").ndim == 2


def _state_first(matrices: Any, name: str, states: Labels) -> sparse.csr_array:
    """Interleave A matrices `(S, S)` into one with row `s·A + a`."""
    blocks = [
        as_sparse(each, name)
        if sparse.issparse(each)
        else along(each, name, state=states, successor=states)
        for each in matrices
    ]
    n_states = len(states)
    for action, block in enumerate(blocks):
        if block.shape != (n_states, n_states):
            hint = "; dualcat.MDP takes (S, A, S)" if len(blocks) == n_states else ""
            raise ModelError(
                f"{name} of action {action} has shape {block.shape}, not (S, S) = "
                f"{(n_states, n_states)}{hint}"
            )
    stacked = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(-1, n_states).T.ravel()]
