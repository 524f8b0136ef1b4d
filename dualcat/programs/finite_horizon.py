"""The best expected return over a fixed number of steps."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count, as_finite
from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.budget import BoundBudget, Budget
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.chance import Chance
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.model.tables import as_table, on_model
from dualcat.programs.base.flagged_flow import step_by_step
from dualcat.programs.base.flow import FlowProgram, only_on, sign_duals
from dualcat.programs.base.program import Scaling
from dualcat.solvers.criteria.horizon import Horizon, HorizonSolution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.run import Attempt


class FiniteHorizonProgram(FlowProgram[HorizonSolution]):
    """max Σₜ γᵗ⟨xₜ, r⟩ subject to Σₐ x₀ = μ, Σₐ xₜ₊₁ = Pᵀxₜ and x ≥ 0.

    Its constraints are, in order: flow, x ≥ 0, x = 0 on any forbidden pairs, the limits, and those
    added. They are flat, in NumPy's order.
    """

    def __init__(
        self,
        mdp: MDP,
        horizon: int,
        terminal: Any = None,
        caution: Caution | None = None,
        constraints: Any = (),
        rewards: Any = None,
    ) -> None:
        check_model(mdp)
        self.terminal = frozen(np.zeros(mdp.n_states))
        if terminal is not None:
            self.terminal = on_model(mdp, as_table(terminal, "terminal"), "terminal")
            if self.terminal.ndim != 1:
                raise ModelError(f"terminal has shape {mdp.shape}, but must be ({mdp.n_states},)")
        bound = bind(caution, mdp)
        if rewards is not None:
            rewards = as_finite(rewards, "rewards")
            shape = (as_count(horizon, "horizon"), *mdp.shape)
            if rewards.shape != shape:
                raise ModelError(
                    f"rewards has shape {rewards.shape}, but must be (horizon, S, A) = {shape}; "
                    "rewards that do not vary with time go in mdp.with_rewards"
                )
            if caution and caution.reads_rewards:
                raise ModelError(
                    "Variance reads the model's rewards, so they cannot vary with time"
                )
        self._criterion = Horizon(mdp, horizon, self.terminal, rewards)
        self.horizon = self._criterion.horizon
        super().__init__(self._criterion, bound)
        self._constrain_at_first(constraints)

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, in the user's units. After a solve, it holds the multipliers."""
        problem: Any = super().problem
        # CVXPY picks this backend for a variable with three axes anyway, but warns as it does.
        problem.solve = partial(problem.solve, canon_backend="SCIPY")
        return problem

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, x = self.mdp, cp.vec(variable := variables[0], order="C")
        paid = self._criterion.discounts * scaling.rewards
        ending = (mdp.transitions @ self.terminal).reshape(mdp.shape) / scaling.unit
        paid[-1] += mdp.discount**self.horizon * ending
        constraints = [step_by_step(mdp, self.horizon, x), *only_on(variable, mdp.allowed)]
        return self._limited(paid.ravel() @ x, constraints, variables, scaling)

    def _shares(self, x: cp.Expression) -> cp.Expression:
        weights = self._criterion.discounts.ravel() / self._criterion.duration
        return weights @ x.reshape((self.horizon, self.mdp.allowed.size), order="C")

    def _bound_budget(self, budget: Budget, name: str) -> BoundBudget:
        # The shares sum to 1, and the budget is on the total.
        costs = budget._costs(self.mdp) * self._criterion.duration
        return BoundBudget.of(name, costs, budget.limit, self.mdp.allowed)

    def _capped(self, given: Any) -> Any:
        """Return a constraint as it counts here: a chance ends with the horizon, at the latest."""
        if not isinstance(given, Chance):
            return given
        steps = min(given.horizon or self.horizon, self.horizon)
        return Chance(given.danger, given.limit, steps, given.name)

    def _annotated(self, answer: HorizonSolution) -> HorizonSolution:
        if self._data.is_plain and not self.added:
            return super()._annotated(answer)
        # Our own limits read only the shares, which spares a table of every step.
        brief = answer if self.added else replace(answer, _occupancy=answer.shares)
        capped = copy.copy(self)
        capped.constraints = tuple(map(self._capped, self.constraints))
        noted, duration = FlowProgram._annotated(capped, brief), self._criterion.duration
        # A budget is on the total here, and not on the shares.
        standings = [
            own._replace(value=own.value * duration) if isinstance(given, Budget) else own
            for own, given in zip(noted._standings, self.constraints, strict=True)
        ]
        noted = replace(noted, _has_caution=bool(self._data.caution or self._data.limits))
        return replace(noted, _standings=tuple(standings), _occupancy=answer._occupancy)

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        if self._paid.ndim == 2:
            return super()._scaling(attempt, largest(self.terminal))
        unit = largest(self._paid) + largest(self.terminal) or 1.0
        return Scaling(self._paid / unit, unit, True)

    def _values_to_show(self, answer: HorizonSolution) -> tuple[list[Array], list[Any]]:
        if not self._data.is_plain:
            return [answer.occupancy], self._limited_duals(answer, 2 + (not self.mdp.allowed.all()))
        mdp, later = self.mdp, np.vstack([answer.values[1:], self.terminal])
        # Unlike the solution's own, these action values are finite on forbidden pairs too.
        q = self._paid + mdp.discount * (later @ mdp.transitions.T).reshape(self.shape)
        signs = sign_duals(self._criterion.discounts * (q - answer.values[..., None]), mdp.allowed)
        return [answer.occupancy], [answer.duals.ravel(), *(() if self.added else signs)]


def finite_horizon_program(
    mdp: MDP,
    horizon: int,
    terminal: Any = None,
    *,
    caution: Caution | None = None,
    constraints: Iterable[Any] = (),
    rewards: Any = None,
) -> FiniteHorizonProgram:
    """Return the program of the best return over `horizon` steps, discounted by `mdp.discount`.

    Its variable `(horizon, S, A)` is the chance of each pair at each step, and its duals are the
    values times γᵗ. The default solver is backward induction.

    Args:
        mdp: The model; its discount may be 1.
        horizon: The number of steps.
        terminal: The value `(S,)` of the state that the last step enters; 0 by default.
        caution: c·ρ of the shares of time, in which the steps are weighted as their rewards are.
        constraints: Anything that `Program.subject_to` takes. A `Budget` limits the expected total
            of its cost, discounted as the rewards are. A `Chance` counts no step past the horizon.
        rewards: `(horizon, S, A)`, first step first, in place of the model's.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> round(dc.finite_horizon_program(mdp, horizon=3).solve().objective, 3)  # 0.9 + 0.81
        1.71
    """
    return FiniteHorizonProgram(mdp, horizon, terminal, caution, constraints, rewards)
