"""What the total and the average reward share."""

from dataclasses import replace
from typing import Any

from dualcat.arrays import Array, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.evaluation.accuracy import least_paid, size_of
from dualcat.evaluation.evaluate import from_start
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.criteria.undiscounted.components import graph
from dualcat.solvers.criteria.undiscounted.stopping import UNDERFLOW
from dualcat.solvers.solution import Scale, Solution

ROUNDING = 1e-10
"""The share of the values that rounding may cost, over the thousands of steps to a haven."""
CANCELLED = 1e-7
"""Where rewards cancel over very many steps, they may leave this share of the least of them."""


class Undiscounted(Criterion):
    """A criterion that evaluates a policy as the optimum of the model with no other."""

    advice = (
        "use a discount or a horizon: this happens when a good policy takes billions of steps to "
        "settle, or the bias is billions of times the gain"
    )
    advice_under_limits = (
        "state it as a Budget, since a policy without memory may be unable to reach it; "
        "program.problem.solve() gives the optimal flow"
    )

    @property
    def discount(self) -> float:
        return 1.0

    @property
    def duration(self) -> float:
        return 1.0

    def following(self, policy: Array, chain: MDP) -> Criterion:
        """Return the same criterion on the model whose one action is the policy's."""
        return self.on(chain)

    def evaluate(
        self, policy: Array, caution: BoundCaution, tolerance: float, **hints: Any
    ) -> Solution:
        mdp, policy = self.mdp, one_hot(policy, self.mdp.n_actions)
        step, paid = graph(mdp.dynamics, policy), under(policy, mdp.rewards)
        chain = MDP(step, paid, mdp.discount, mdp.start)._sibling(states=mdp.states)
        return replace(
            self.following(policy, chain).respond(0.0, None, None), mdp=mdp, _choices=policy
        )

    def proof(
        self, actions: Array, values: Array, widths: Array, terms: float, cancels: bool = True
    ) -> dict[str, Any]:
        """Return a solution's certificate, from the width of each state's enclosure.

        `terms` is the size of any other numbers whose rounding reaches the values. If no term
        `cancels` another, the objective is owed digits of its own, however small it is.
        """
        mdp, top = self.mdp, largest(values)
        floor = ROUNDING * (top + terms) + 2 * UNDERFLOW
        if cancels:
            paid = under(actions, mdp.rewards)
            least = least_paid(paid, top)
            scale = Scale(size_of(values, paid, mdp.start, 1.0), floor + CANCELLED * least)
        else:
            size = abs(float(mdp.start @ values))
            scale = Scale(size, ROUNDING * size + 2 * UNDERFLOW)
        return {
            "gap": from_start(mdp, widths),
            "residual": largest(widths),
            "_gap_scale": scale,
            "_residual_scale": Scale(top, floor),
        }
