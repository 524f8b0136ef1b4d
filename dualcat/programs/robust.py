"""The best return that a policy can guarantee when the model is only known to lie in a set."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, largest
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import as_policy
from dualcat.model.uncertainty.nature import Uncertainty
from dualcat.programs.base.program import Program, Scaling
from dualcat.solvers.robust import RobustSolution, solve_robust

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

TOLERANCE = 1e-6
"""That of the solve behind a `problem` that is looked at first; it is `solve`'s own default."""


class RobustProgram(Program[RobustSolution]):
    """Nature's LP against one policy π: min ⟨x, r⟩/h over the flows x through its options.

    The variable d is the occupancy of each state, and a pair's options share the flow π(a|s)·d(s).
    Choosing π too is not one convex program, so unless it is given, π is the robust optimum.
    """

    variable_name = "d"
    variable_in_reward_units = False

    def __init__(self, mdp: MDP, uncertainty: Uncertainty, policy: Any = None) -> None:
        super().__init__(mdp)
        check_discounted(mdp)
        if not isinstance(uncertainty, Uncertainty):
            raise ModelError(
                "uncertainty must be L1Ball(radius), Intervals(low, high) or Scenarios(mdps), not "
                f"{type(uncertainty).__name__}"
            )
        self.uncertainty, self._nature = uncertainty, uncertainty.bind(mdp)
        self.policy = None if policy is None else as_policy(mdp, policy)
        self._posed: RobustSolution | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.mdp.n_states,)

    def subject_to(self, /, *constraints: Any, **named: Any) -> NoReturn:
        """Refuse, since a constraint on this program's variable would bind nature."""
        raise ModelError(
            "a robust program takes no constraints, since its variable is nature's; narrow the "
            "uncertainty set, or charge the cost in the rewards"
        )

    def _solve(self, tolerance: float) -> RobustSolution:
        return solve_robust(self._nature, tolerance, self.policy)

    def _answer(
        self, solver: str, tolerance: float, polish: bool, options: dict[str, Any]
    ) -> RobustSolution:
        attempts, found = self._attempts(solver, options), self._solve(tolerance)
        if self._posed and not np.array_equal(self._posed.policy, found.policy):
            # Another tolerance has broken a near tie the other way, which makes another LP.
            for stale in ("problem", "_variables"):
                vars(self).pop(stale, None)
        self._posed, self._latest = found, None
        return super()._answer(solver, tolerance, polish, options) if attempts else found

    @property
    def _flows(self) -> tuple[Array, Array]:
        """The policy's probabilities, flat, and the options of the pairs that it takes."""
        if (policy := self.policy) is None:
            self._posed = self._posed or self._solve(TOLERANCE)
            policy = self._posed.policy
        return policy.ravel(), np.flatnonzero(policy.ravel()[self._nature.pairs])

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        return [*super()._new_variables(), cp.Variable(len(self._flows[1]), name="x")]

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        (d, x), (policy, options), mdp, nature = variables, self._flows, self.mdp, self._nature
        pairs, places = np.unique(nature.pairs[options], return_inverse=True)
        by_pair = sparse.csr_array((np.ones(len(options)), (places, np.arange(len(options)))))
        taken = cp.multiply(policy[pairs], d[pairs // mdp.n_actions])
        inflow = nature.matrix()[options].T @ x
        flow = cp.Constant(mdp.start) == (d - mdp.discount * inflow) / mdp.leak
        added = x - cp.multiply(nature.base[options], taken[places])
        if nature.is_ball:
            limits = [by_pair @ cp.abs(added) <= cp.multiply(2 * nature.movable[pairs], taken)]
        else:
            limits = [added >= 0, added <= cp.multiply(nature.room[options], taken[places])]
        earned = nature.paid[options] / scaling.unit @ x / mdp.leak
        return cp.Problem(cp.Minimize(earned), [flow, by_pair @ x == taken, *limits, x >= 0])

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        return Scaling(self._paid, largest(self._nature.paid[self._flows[1]]) or 1.0, True)

    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[RobustSolution, Array]:
        assert self._posed
        answer.check(self._posed.objective, self._posed._residual_scale.size)
        return self._posed, answer.y

    def _values_to_show(self, answer: RobustSolution) -> tuple[list[Array], list[Any]]:
        options = self._flows[1]
        x = answer.occupancy.ravel()[self._nature.pairs[options]] * answer._weights[options]
        return [answer.occupancy.sum(axis=1), x], [answer.values]


def robust_program(mdp: MDP, uncertainty: Uncertainty, policy: Any = None) -> RobustProgram:
    """Return the program of the best worst-case discounted return, or of a policy's worst case.

    Nature picks each pair's distribution from its own set, and knows the policy. The solution's
    `objective` is the return that the policy is sure of, and its `worst_case` is nature's model.
    `problem` is nature's LP against the policy, so a CVXPY solver checks that policy's worst case.

    Args:
        mdp: The model, with a discount below 1.
        uncertainty: `L1Ball(radius)`, `Intervals(low, high)` or `Scenarios(mdps)`.
        policy: One without memory, to evaluate it instead of optimising.

    Examples:
        >>> grid = dc.domains.gridworld("S.G", slip=0.3)
        >>> robust = dc.robust_program(grid, dc.L1Ball(0.2)).solve()
        >>> round(robust.objective, 3), round(dc.solve(robust.worst_case).objective, 3)
        (8.304, 8.304)
    """
    return RobustProgram(mdp, uncertainty, policy)
