"""The chance of reaching a set."""

from typing import Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen
from dualcat.evaluation.chain.total import chance_of_hit
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.memory.run import Run
from dualcat.kernels.chain.matrix import blend
from dualcat.kernels.chain.reach import carry
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_weights, on_model, on_pairs, one_hot


def reach_probability(mdp: MDP, policy: Any, target: Any, horizon: int | None = 100) -> float:
    """Return the undiscounted chance of reaching `target` from the start within `horizon` steps.

    Args:
        mdp: The model.
        policy: In any form that `evaluate` takes.
        target: A mask, or weights in [0, 1] that are the chance of a hit at each visit. States
            `(S,)` count from the start to the one entered by the last step; pairs `(S, A)` count
            when they are taken.
        horizon: The number of steps, or None for all that the policy covers.

    Examples:
        >>> coin = dc.MDP([[[0.5, 0.5]], [[0, 1]]], rewards=[0, 0], discount=1, start=[1, 0])
        >>> round(dc.reach_probability(coin, [0, 0], coin.mask([1]), horizon=2), 3)
        0.75
    """
    weights = on_model(mdp, as_weights(target, "target"), "target")
    horizon = None if horizon is None else as_count(horizon, "horizon")
    return chance_of_reaching(Run(mdp, as_controller(mdp, policy)), weights, horizon)


def chance_of_reaching(run: Run, weights: Array, horizon: int | None) -> float:
    """Return `reach_probability` for a validated controller and target."""
    model, controller = run.model, run.controller
    hits = run.spread(on_pairs(run.mdp, weights, "target"))
    if controller.then is None:
        steps = horizon = horizon or run.clock
    else:
        steps = min(run.clock, horizon or run.clock)
    visits, mass = run.forward(np.ones(steps), lost=hits)
    reached = float(np.vdot(visits, hits))
    if horizon is None:
        return min(reached + float(mass @ chance_of_hit(model, controller.at(steps), hits)), 1.0)
    if horizon > steps:
        policy = one_hot(controller.at(steps), model.n_actions)
        missing = blend(model.dynamics.rows, frozen(policy * (1 - hits)), 1.0)
        hitting = np.einsum("sa,sa->s", policy, hits)
        mass, later = carry(missing, hitting, np.array(mass), horizon - steps)
        reached += later
    if weights.ndim == 1:
        reached += float(mass @ run.spread(weights))
    return min(reached, 1.0)
