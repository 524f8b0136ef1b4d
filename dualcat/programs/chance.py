"""The best chance of reaching one set of states while avoiding another."""

from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.model.tables import as_weights, on_model
from dualcat.programs.finite_horizon import FiniteHorizonProgram
from dualcat.programs.flow import outflow_matrix
from dualcat.programs.total_reward import TotalRewardProgram


def chance_program(
    mdp: MDP, *, reach: Any = None, avoid: Any = None, horizon: int | None = None
) -> TotalRewardProgram | FiniteHorizonProgram:
    """Return the program whose values are the best chance of success; rewards play no part.

    Success is entering `reach` before `avoid` or, without `reach`, never entering `avoid`. The
    start counts as entered. The program's `mdp` is the model in which both sets are absorbing.

    Args:
        mdp: The model.
        reach: A boolean `(S,)` mask, such as `mdp.mask(labels)`.
        avoid: Another, which shares no state with it.
        horizon: The number of steps allowed; without it there is no limit.
    """
    check_model(mdp)
    if reach is None and avoid is None:
        raise ModelError("give the states to reach, those to avoid, or both")
    goal, danger = _as_mask(mdp, reach, "reach"), _as_mask(mdp, avoid, "avoid")
    if (both := goal & danger).any():
        raise ModelError(f"state {mdp.states[int(both.argmax())]!r} is in both reach and avoid")
    ending = np.repeat(goal | danger, mdp.n_actions).astype(float)
    staying = outflow_matrix(mdp).T.tocsr()
    stopped = MDP(
        sparse.diags_array(1 - ending) @ mdp.transitions + sparse.diags_array(ending) @ staying,
        np.zeros(mdp.shape),
        1.0,
        mdp.start,
        allowed=mdp.allowed,
        states=mdp.states,
        actions=mdp.actions,
    )
    success = frozen((~danger if reach is None else goal).astype(float))
    if horizon is None:
        return TotalRewardProgram(stopped, success)
    return FiniteHorizonProgram(stopped, horizon, success)


def _as_mask(mdp: MDP, states: Any, name: str) -> Array:
    mask = (
        np.zeros(mdp.n_states) if states is None else on_model(mdp, as_weights(states, name), name)
    )
    if mask.shape != (mdp.n_states,) or ((mask > 0) & (mask < 1)).any():
        raise ModelError(
            f"{name} must be a boolean mask of shape ({mdp.n_states},); mdp.mask(labels) makes one"
        )
    return mask > 0
