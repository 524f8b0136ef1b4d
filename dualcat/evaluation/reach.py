"""The chance of reaching a set."""

from typing import Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import frozen
from dualcat.errors import ModelError
from dualcat.kernels.chain.matrix import blend
from dualcat.kernels.chain.reach import carry
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy, as_weights, on_model, on_pairs, policy_steps


def reach_probability(mdp: MDP, policy: Any, target: Any, horizon: int = 100) -> float:
    """Return the undiscounted chance of reaching `target` from the start within `horizon` steps.

    Args:
        mdp: The model.
        policy: `(S, A)`, `(S,)` actions, or `(horizon, S, A)` with the first step first.
        target: A mask, or weights in [0, 1] that are the chance of a hit at each visit. States
            `(S,)` count from the start to the one entered by the last step; pairs `(S, A)` count
            when they are taken.
        horizon: The number of steps.
    """
    weights = on_model(mdp, as_weights(target, "target"), "target")
    hits = on_pairs(mdp, weights, "target")
    horizon, steps = as_count(horizon, "horizon"), policy_steps(policy)
    if steps is not None and len(steps) < horizon:
        raise ModelError(f"the policy covers {len(steps)} steps, but the horizon is {horizon}")

    mass, reached = np.array(mdp.start), 0.0
    for step in [policy] if steps is None else steps[:horizon]:
        checked = as_policy(mdp, step)
        missing = blend(mdp.dynamics.rows, frozen(checked * (1 - hits)), 1.0)
        hitting = np.einsum("sa,sa->s", checked, hits)
        mass, hit = carry(missing, hitting, mass, horizon if steps is None else 1)
        reached += hit
    if weights.ndim == 1:
        reached += float(mass @ weights)
    return min(reached, 1.0)
