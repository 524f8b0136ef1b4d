"""From tables on Reacher's grid to torques in the simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.caution import Caution
from dualcat.domains.discretise import Discretiser, floored, lowest_best
from dualcat.domains.reacher.model import TORQUES
from dualcat.domains.reacher.simulator import observed_state
from dualcat.evaluation.evaluate import Evaluation
from dualcat.model.mdp import MDP
from dualcat.transfer.appraisal import Appraisal, Scope
from dualcat.transfer.cat import CAT_SCOPES, Transfer, greedy_over
from dualcat.transfer.library import Library
from dualcat.transfer.methods import transfer_methods
from dualcat.transfer.rasf import risk_scores

Choose = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class ReacherController:
    """Call it with an observation of Reacher-v5, or a batch of them, to get the two torques.

    Attributes:
        method: Its name.
        plan: The method's result on the model, whose `policy` it carries into the simulator.
        choose: Maps states `(..., 4)` to the indices of actions.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> act = arm.controller(target=(0, 0.2))
        >>> act(np.array([1, 1, 0, 0, 0, 0, 0, 0, 0, 0])).shape  # for the outstretched arm
        (2,)
    """

    method: str
    plan: Transfer | Evaluation
    choose: Choose = field(repr=False)

    def __call__(self, observation: Any) -> Array:
        return np.take(TORQUES, self.choose(observed_state(observation)), axis=0).astype(np.float32)


def policy_controller(
    grid: Discretiser, task: MDP, method: str, plan: Transfer | Evaluation
) -> ReacherController:
    """Return the controller that takes the likeliest action of a plan's interpolated policy."""
    return ReacherController(method, plan, grid.controller(task.restrict(plan.policy)))


def transfer_controller(
    grid: Discretiser,
    library: Library,
    task: MDP,
    caution: Caution | None,
    method: str,
    settings: Mapping[str, Any],
    plan: Transfer | None = None,
) -> ReacherController:
    """Return a method's controller, for the `settings` of `transfer_methods`.

    `plan` is the method's result on the model, if that is known already.
    """
    run = transfer_methods(**settings)[method]
    if method in CAT_SCOPES and caution is not None and caution.parts:
        choose = _CautiousChoice(grid, Appraisal(library, task, caution), CAT_SCOPES[method])
        return ReacherController(method, plan or run(library, task, caution), choose)
    # These methods are greedy for a mean-variance score, so the scores are what is interpolated.
    betas = dict.fromkeys(("gpi", *CAT_SCOPES), 0.0)
    betas.update(rasf=settings["beta"], baseline=-2 * settings["baseline"])
    if method in betas:
        (scores,) = risk_scores(library, task, [betas[method]])
        return ReacherController(
            method, plan or greedy_over(library, scores), grid.controller(scores)
        )
    return policy_controller(grid, task, method, plan or run(library, task, caution))


class _CautiousChoice:
    """Applies CAT's rule at the true state, to the values and time in danger interpolated there.

    The scores themselves cannot be interpolated, since the barrier makes some of them infinite.
    """

    def __init__(self, grid: Discretiser, appraisal: Appraisal, scope: Scope) -> None:
        self.grid, self.allowed, self.caution = grid, appraisal.library.allowed, appraisal.caution
        self.q = floored(appraisal.q).swapaxes(0, 1)
        self.x = np.broadcast_to(appraisal.statistics(scope)[0], appraisal.q.shape).swapaxes(0, 1)
        self.safest = grid.controller(appraisal.safety(scope))

    def __call__(self, states: Array) -> Array:
        penalties = self.caution.of_statistics(self.grid.interpolate(self.x, states)[None])
        scores = (self.grid.interpolate(self.q, states) - penalties).max(axis=-2)
        scores = np.where(self.allowed[self.grid.nearest(states)], scores, -np.inf)
        return np.where(scores.max(axis=-1) > -np.inf, lowest_best(scores), self.safest(states))
