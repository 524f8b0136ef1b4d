"""What the horizon, total and average programs share: each maximises over a flow of visits."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_matrix
from dualcat.programs.program import STRUCTURED, Program, added_duals, as_prices
from dualcat.solvers.accuracy import aim
from dualcat.solvers.criteria.criterion import CriterionSolution
from dualcat.solvers.criteria.undiscounted.components import graph

if TYPE_CHECKING:
    import cvxpy as cp

Answer = TypeVar("Answer", bound=CriterionSolution)

NOISE = 1e-8
"""An interior-point solver leaves less than this on the pairs that it does not use."""
CONSTRAINT_TOLERANCE = 1e-6


class CriterionProgram(Program[Answer]):
    """An LP over visits to pairs, whose multipliers are the values.

    Attributes:
        terminal: What ending in each state adds, `(S,)`.
    """

    variable_name = "x"
    variable_in_reward_units = False

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        self.terminal = frozen(np.zeros(mdp.n_states))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mdp.shape

    @abstractmethod
    def _pose(self, variable: cp.Variable, rewards: Array, unit: float) -> cp.Problem:
        """Pose the program, for rewards that are already divided by `unit`."""

    @abstractmethod
    def _optimise(self, relative: float, guess: Array | None, costs: Array | None) -> Answer:
        """Maximise the objective less ⟨x, costs⟩, starting from a `guess` at the actions."""

    @abstractmethod
    def _follow(self, policy: Array) -> Answer:
        """Evaluate a policy; the gap bounds the error of doing so."""

    def _policy_of(self, visits: Array, fallback: Array) -> Array:
        """Return the policy of a solver's `visits`, and `fallback` in the states without any."""
        kept = np.where(visits > NOISE, visits, 0.0) * self.mdp.allowed
        totals = kept.sum(axis=-1, keepdims=True)
        return np.divide(kept, totals, out=np.array(fallback), where=totals > 0)

    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        return self._pose(variable, rewards, 1.0)

    def _solve(self, solver: str, tolerance: float) -> Answer:
        if solver == STRUCTURED:
            return self._certified(tolerance)
        unit, rewards = self._scaled(self.mdp, largest(self.terminal))
        posed = self._pose(self.variable, rewards, unit)
        self._run(posed, solver)
        visits = np.array(self.variable.value)
        if self.added:
            answer = self._constrained(visits, unit * posed.objective.value, unit, tolerance)
        else:
            answer = self._certified(tolerance, self.mdp.restrict(visits).argmax(axis=-1))
        return replace(answer, solver=solver)

    def _certified(
        self, tolerance: float, guess: Array | None = None, costs: Array | None = None
    ) -> Answer:
        # The second pass is for the rare model that the first leaves just short.
        for relative in (aim(self.mdp, tolerance), 0.0):
            answer = self._optimise(relative, guess, costs)
            if answer.residual <= answer.allowance(tolerance):
                return answer
        raise SolverError(
            f"no certified answer: the residual is {answer.residual:.2g}, where "
            f"{answer.allowance(tolerance):.2g} is allowed, as happens when a good policy takes "
            "billions of steps to settle, or the bias is billions of times the gain; loosen the "
            "tolerance, or use a discount or a horizon"
        )

    def _constrained(self, visits: Array, claimed: float, unit: float, tolerance: float) -> Answer:
        """Evaluate the solver's policy afresh, and bound the optimum by the Lagrangian."""
        from dualcat.solvers.conic.added import is_met, priced_costs, tangents_of

        duals = added_duals(self.added, unit)
        costs, offset = priced_costs(tangents_of(self.variable, self.added, duals), self.shape)
        priced, share = self._priced(costs, tolerance)
        own = self._follow(frozen(self._policy_of(visits, priced.policy)))
        allowed = max(own.allowance(tolerance), priced.allowance(tolerance))
        if not (
            own.objective >= claimed - allowed
            and is_met(self.variable, own.occupancy, self.added, CONSTRAINT_TOLERANCE)
        ):
            raise SolverError(
                f"the LP's optimum is {claimed:.6g}, but the policy of its variable earns "
                f"{own.objective:.6g} or breaks a constraint; a policy without memory may be "
                "unable to reach it, so solve program.problem itself, or use a finite horizon"
            )
        bound = priced.objective + share * offset
        gap = max(bound - own.objective, 0.0) + priced.residual + own.residual
        return replace(
            own,
            gap=gap if gap <= allowed else None,
            residual=priced.residual,
            prices=as_prices(duals),
            _priced=priced,
        )

    def _priced(self, costs: Array, tolerance: float) -> tuple[Answer, float]:
        """Return the optimum under the largest share of `costs` that has one, and that share.

        Rounding in the prices can tip a cycle that should earn nothing into earning.
        """
        for share in (1.0, 1.0 - tolerance / 16):
            with suppress(SolverError):
                return self._certified(tolerance, costs=share * costs), share
        return self._certified(tolerance), 0.0

    def _values_to_show(self, answer: Answer) -> tuple[Array, list[Any]]:
        own = self._own_duals(answer)
        if self.added:
            # Only the solver knows how the slope of the user's constraints splits over the rest.
            own = [own[0], *[None] * (len(own) - 1)]
        return answer.occupancy, [*own, *answer.prices]

    @abstractmethod
    def _own_duals(self, answer: Answer) -> list[Array | None]:
        """Return the multipliers of the program's own constraints, in their order."""


def chain_under(mdp: MDP, policy: Array) -> MDP:
    """Return the model with one action, which is to follow `policy`."""
    rewards = (policy * mdp.rewards).sum(axis=1)
    return MDP(graph(mdp.dynamics, policy), rewards, mdp.discount, mdp.start, states=mdp.states)


def outflow_matrix(mdp: MDP) -> sparse.csr_array:
    """Return the `(S, S·A)` matrix that adds up each state's visits."""
    return policy_matrix(np.ones(mdp.shape))


def only_on(variable: cp.Variable, pairs: Array) -> list[cp.Constraint]:
    """Return the constraints that visits are not negative, and are 0 outside the mask `pairs`."""
    import cvxpy as cp

    closed = np.flatnonzero(~np.broadcast_to(pairs, variable.shape))
    flat = cp.vec(variable, order="C")
    return [flat >= 0, *([flat[closed] == 0] if len(closed) else [])]


def sign_duals(advantages: Array, pairs: Array) -> list[Array | None]:
    """Return the multipliers of `only_on`, given what a visit to each pair would add."""
    closed = ~np.broadcast_to(pairs, advantages.shape)
    shortfalls = np.where(closed, 0.0, -advantages).clip(0).ravel()
    return [shortfalls, *([advantages[closed]] if closed.any() else [])]


def rise(mdp: MDP, values: Array) -> Array:
    """Return P·V − V, `(S, A)`."""
    return (mdp.transitions @ values).reshape(mdp.shape) - values[:, None]
