"""Random models, each fixed by its seed."""

import numpy as np
from scipy import sparse

from dualcat.arguments import as_count
from dualcat.model.dynamics import check_size
from dualcat.model.mdp import MDP


def garnet(
    n_states: int,
    n_actions: int,
    branching: int = 3,
    *,
    discount: float = 0.9,
    seed: int | np.random.Generator = 0,
) -> MDP:
    """Return a random graph: each pair draws `branching` successors, and a reward from [0, 1).

    Examples:
        >>> dc.domains.garnet(5, 2, seed=1).shape
        (5, 2)
    """
    n_states, n_actions = as_count(n_states, "n_states"), as_count(n_actions, "n_actions")
    n_pairs, branching = n_states * n_actions, as_count(branching, "branching")
    check_size((n_states, n_actions), n_pairs * branching)
    generator = np.random.default_rng(seed)
    transitions = sparse.csr_array(
        (
            generator.dirichlet(np.ones(branching), n_pairs).ravel(),
            generator.integers(n_states, size=n_pairs * branching),
            np.arange(n_pairs + 1) * branching,
        ),
        shape=(n_pairs, n_states),
    )
    transitions.sum_duplicates()
    return MDP(transitions, generator.random((n_states, n_actions)), discount)
