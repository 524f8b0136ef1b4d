"""The best undiscounted total."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.budget import PROHIBITIVE, BoundBudget, Budget
from dualcat.cautions.limit import Limit
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.evaluation.evaluate import from_start
from dualcat.kernels.components import first_flags
from dualcat.model.endings import check_danger, ended_states
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP, check_model
from dualcat.model.sets import as_mask, stopped_at
from dualcat.model.tables import outflow_matrix
from dualcat.programs.base.flow import (
    FlowProgram,
    as_constraints,
    only_on,
    rise,
    sign_duals,
)
from dualcat.programs.base.program import Scaling
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.components import moves
from dualcat.solvers.criteria.undiscounted.total import TotalReward, TotalSolution, UnboundedError
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.run import Attempt


class TotalRewardProgram(FlowProgram[TotalSolution]):
    """max ⟨x, r⟩ + ⟨y, payoff⟩ subject to Σₐ x − Pᵀx + y = μ, x ≥ 0 and y ≥ 0.

    Here y is the chance of coming to rest in each state. It is 0 outside the end components that
    earn nothing, and `payoff` is what staying in one pays: 0, unless rewards of both signs cancel
    there. The constraints are, in order: flow, then the signs and zeros of x and of y, the
    limits, and those added. States whose total is `-inf` are left out.
    """

    def __init__(
        self, mdp: MDP, terminal: Array | None = None, constraints: Any = (), until: Any = None
    ) -> None:
        check_model(mdp)
        self._ends: Array | None = None
        if until is not None:
            if not (goal := as_mask(mdp, until, "until")).any():
                raise ModelError("until holds no state; mdp.mask(labels) makes a mask of the goal")
            check_danger(mdp, goal)
            mdp, self._ends = stopped_at(mdp, goal), goal[:, None] & mdp.allowed
        self.mdp, self.terminal = (
            mdp,
            frozen(np.zeros(mdp.n_states)) if terminal is None else terminal,
        )
        given = as_constraints(constraints)
        # Budgets can make an unbounded total finite, so they are taken before any cycle is judged.
        super().__init__(AverageReward(mdp) if given else self._criterion_under([]))
        self._constrain_at_first(given)

    @property
    def resting(self) -> cp.Variable:
        """The variable y, `(S,)`."""
        return self._variables[1]

    @property
    def _open(self) -> Array:
        # A visit that stays put and pays nothing would leave x without a bound.
        mdp, total = self.mdp, self._total
        pairs = total.usable & (moves(mdp.dynamics) | ~total.havens.pairs)
        if total.free is None:
            return pairs
        # Nor may x circle on an earning loop that no episode can get to.
        return pairs & reachable_states(mdp.dynamics, pairs, mdp.start > 0)[:, None]

    def _criterion_under(self, constraints: list[Any]) -> TotalReward:
        if any(isinstance(given, Limit) for given in constraints):
            raise ModelError(
                "a caution reads shares of time, which a total lacks; limit a cost with a Budget, "
                "or use finite_horizon_program or average_reward_program"
            )
        mdp, free = self.mdp, self._ends
        for budget in (given for given in constraints if isinstance(given, Budget)):
            # To rest where a cost runs on would spend it for ever.
            free = (self._costs_of(budget) == 0) & (True if free is None else free)
        self._total = TotalReward(mdp, self.terminal, free)
        self._is_finite = first_flags(frozen(self._total.usable)) >= 0
        if (constraints or free is not None) and (lost := (mdp.start > 0) & ~self._is_finite).any():
            raise self._lost(int(lost.argmax()), has_budgets=free is not None)
        return self._total

    def _lost(self, state: int, has_budgets: bool) -> Exception:
        mdp, advice = self.mdp, "start elsewhere with mdp.with_start"
        if self._ends is not None:
            goal = np.flatnonzero(self._ends.any(axis=1))
            named = ", ".join(repr(mdp.states[k]) for k in goal[:3]) + ", …" * (len(goal) > 3)
            return InfeasibleError(
                f"no policy reaches the goal ({named}) for certain from state {mdp.states[state]!r}"
                f"; add the other endings to until, {advice}, or see chance_program for the best "
                "chance",
                ("until",),
            )
        if has_budgets:
            return InfeasibleError(
                f"from state {mdp.states[state]!r} every policy may go on losing reward or running "
                f"up a budget's cost for ever; use average_reward_program, or {advice}"
            )
        return ModelError(
            f"every policy may lose for ever from state {mdp.states[state]!r}, so the objective is "
            f"-inf under any constraint; {advice}"
        )

    def _costs_of(self, budget: Budget) -> Array:
        """Return a budget's costs `(S, A)`, which stop when the episode ends."""
        given = budget._costs(self.mdp)
        costs = given * ~ended_states(self.mdp)[:, None]
        if given.any() and not costs.any():
            raise ModelError(
                "a budget's cost falls only on states where the episode has ended, so it would "
                "count nothing; to limit how often episodes end there, use Chance"
            )
        return frozen(costs)

    def _bound_budget(self, budget: Budget, name: str) -> BoundBudget:
        # Visits have no fixed sum, so no cost that all pairs share can be set aside.
        costs, limit = self._costs_of(budget), abs(budget.limit)
        scale = max(largest(costs), limit) or 1.0
        least = float(np.abs(costs).min(where=costs != 0, initial=scale))
        return BoundBudget(
            name, costs, budget.limit, 0.0, least, min(scale, PROHIBITIVE * (limit + least))
        )

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        return [*super()._new_variables(), cp.Variable(self.mdp.n_states, name="y")]

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        if self.constraints and self._latest is None and not scaling.is_private:
            self._check_loops_are_entered()
        mdp, x, y = self.mdp, cp.vec(variables[0], order="C"), variables[1]
        flow = (outflow_matrix(mdp) - mdp.transitions.T) @ x + y == mdp.start * self._is_finite
        objective = scaling.rewards.ravel() @ x + self._total.payoffs / scaling.unit @ y
        if mdp.start[~self._is_finite].any() and not scaling.is_private:
            objective -= np.inf
        signs = [*only_on(variables[0], self._open), *only_on(y, self._total.havens.states)]
        return self._limited(objective, [flow, *signs], variables, scaling)

    def _check_loops_are_entered(self) -> None:
        """Refuse an LP that earns by flow on a cycle which no policy within the limits enters.

        Only a solve can tell, since it finds a policy that attains the LP's optimum, or fails.
        """
        try:
            TotalReward(self.mdp, self.terminal)
        except UnboundedError:
            try:
                # An infeasible or unbounded LP misleads nobody.
                with suppress(InfeasibleError, ModelError):
                    self._solve(1e-6)
            except SolverError as error:
                raise SolverError(
                    "no policy was found that attains this LP's optimum: its flow may circle on an "
                    "earning loop that the limits keep every episode from; forbid the pairs that "
                    "lead there in the model"
                ) from error

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        if self.added and (lost := (self.mdp.start > 0) & ~self._is_finite).any():
            raise self._lost(int(lost.argmax()), has_budgets=False)
        return super()._scaling(attempt, largest(self.terminal))

    def _optimum(self, best: Solution) -> float:
        return from_start(self.mdp, np.where(self._is_finite, best.values, 0.0))

    def _values_to_show(self, answer: TotalSolution) -> tuple[list[Array], list[Any]]:
        mdp, x, havens = self.mdp, answer.occupancy, self._total.havens.states
        resting = (mdp.start + x.ravel() @ mdp.transitions - x.sum(axis=1)).clip(0) * havens
        if not self._data.is_plain:
            count = 3 + (not self._open.all()) + (not havens.all())
            return [x * self._open, resting], self._limited_duals(answer, count)
        values = np.where(np.isfinite(answer.duals), answer.duals, 0.0)
        signs = sign_duals(mdp.rewards + rise(mdp, values), self._open)
        signs += sign_duals(self._total.payoffs - values, havens)
        return [x, resting], [values, *(() if self.added else signs)]


def total_reward_program(
    mdp: MDP, constraints: Iterable[Any] = (), until: Any = None
) -> TotalRewardProgram:
    """Return the program of the best undiscounted total reward; `mdp.discount` is not used.

    Its variable `(S, A)` counts the expected visits before the policy comes to rest, and its duals
    are the values. A policy may go round a cycle that earns nothing for ever, if that is best.

    Args:
        mdp: The model.
        constraints: Anything that `Program.subject_to` takes. A `Budget` limits the expected total
            of its cost until the episode ends.
        until: A boolean `(S,)` mask of states that must be reached for certain, and end the sum.
            The program's `mdp` is then the model in which they are absorbing.

    Raises:
        ModelError: The start can reach a cycle that earns reward, so that the total is unbounded.
        InfeasibleError: No policy reaches `until` for certain.

    Examples:
        >>> ferry = dc.MDP([[[0.5, 0.5]], [[0, 1]]], rewards=[-3, 0], discount=1, start=[1, 0])
        >>> round(dc.total_reward_program(ferry).solve().objective, 3)
        -6.0
    """
    return TotalRewardProgram(mdp, None, constraints, until)
