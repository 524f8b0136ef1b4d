"""The program in V: the V-LP or, with cautions and limits, the Fenchel dual of the oracle."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import Separable
from dualcat.errors import DualcatError
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_of
from dualcat.programs.base.derived import DerivedProgram
from dualcat.programs.base.program import Scaling
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.solvers.certificate import as_prices
from dualcat.solvers.criteria.discounted.bellman import BellmanBound
from dualcat.solvers.inspection.standing import Standing
from dualcat.solvers.solution import Shown, Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

TIGHT = 1e-6
"""A solver leaves a tight constraint this much slack, as a share of the values."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueSolution(Solution):
    """The oracle's answer, seen from its dual. Its `duals` are the occupancy.

    Attributes:
        priced_values: The optimal V: the values of the reward less each term at its price.
    """

    priced_values: Array


class ValueProgram(DerivedProgram[ValueSolution]):
    """min μ·V + ρ*(A), where A = (r + γ·P·V − V)/h and ρ* is the conjugate of c·ρ over d ≥ 0.

    Without a caution, that is min μ·V subject to A ≤ 0. Each barrier and budget adds a price, and
    any term without a closed conjugate adds the multipliers of its cone form.
    """

    variable_name = "V"

    def __init__(self, primal: OccupancyProgram) -> None:
        super().__init__(primal.mdp)
        primal._check_has_values()
        self.primal = primal

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.mdp.n_states,)

    def dual(self) -> OccupancyProgram:
        """Return the occupancy program with the same caution and constraints."""
        self._check_has_dual()
        return self.primal

    @property
    def formula_lines(self) -> list[str]:
        """The objective, and then each constraint, in LaTeX; A is the advantage over h."""
        data, objective, net = self.primal._data, r"\mu \cdot V", "A"
        for k, (term, _) in enumerate(data.caution.barriers):
            price, c = rf"\nu_{{{k}}}", f"{term.weight:g}"
            objective += rf" + {term.limit:g}\,{price} - {c} - {c} \log \frac{{{price}}}{{{c}}}"
            net += rf" - {price}\,\mathrm{{danger}}"
        for k, budget in enumerate(data.budgets):
            objective += rf" + ({budget.limit + budget.offset:g})\,\lambda_{{{k}}}"
            net += rf" - \lambda_{{{k}}}\,\mathrm{{cost}}_{{{k}}}"
        if data.caution.envelope:
            net += rf" - {data.caution.envelope.weight:g}\,E(r - m)^2"
        closed, others = self._split()
        if others or data.limits or self.primal.added:
            objective, net = objective + r" + b \cdot y", net + r" - M^\top y"
            cone = [r"y \in K^*,\ N^\top y + c_z = 0"]
        else:
            cone = []
        if closed and closed.is_conditional:
            return [objective, rf"\sum_a \exp(({net})/{closed.weight:g}) \le 1", *cone]
        if closed:
            return [rf"{objective} + \bigl({closed.formula}\bigr)^*({net})", *cone]
        return [objective, rf"{net} \le 0", *cone]

    @property
    def _is_plain(self) -> bool:
        return self.primal._data.is_plain and not self.primal.added

    def _split(self) -> tuple[Separable | None, list[Any]]:
        """Return the term that is written in closed form, and the others that have no price."""
        data = self.primal._data
        closed = next((term for term in data.separable if term.has_closed_conjugate), None)
        others = [term for term, _ in data.caution.curves]
        return closed, others + [term for term in data.separable if term is not closed]

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        from dualcat.solvers.conic.added import Added

        mdp, data, (v,), unit = self.mdp, self.primal._data, variables, scaling.unit
        pairs = np.flatnonzero(data.open_pairs)
        worth, paid = mdp.flow_matrix.T.tocsr()[pairs] @ v, scaling.rewards.flat[pairs] / mdp.leak
        objective, constraints = mdp.start @ v, []
        for term, _ in data.caution.barriers:
            price, c = cp.Variable(name="ν"), term.weight / unit
            worth += price * term.statistics.ravel()[pairs]
            objective += price * term.limit - c - c * (cp.log(price) - math.log(c))
        for budget in data.budgets:
            price = cp.Variable(name="λ", nonneg=True)
            worth += price * (budget.costs.ravel()[pairs] + budget.offset)
            objective += price * (budget.limit + budget.offset)
        if data.caution.envelope:
            worth += data.caution.envelope.costs_at(self.primal.mean)[pairs] / unit
        closed, others = self._split()
        if others or data.limits or self.primal.added:
            limits = self.primal._limits_on(data.limits)
            costs, offset, cone = Added(
                self.primal.variable, self.primal.added, others, limits
            ).form.dual(unit)
            worth, objective, constraints = worth + costs[pairs], objective + offset, cone
        if closed is None:
            return cp.Problem(cp.Minimize(objective), [worth >= paid, *constraints])
        # For a solver the advantages stay a constraint, whose multipliers are the occupancy.
        conjugate, own = closed.conjugate_atoms(paid - worth, pairs, unit, scaling.is_private)
        return cp.Problem(cp.Minimize(objective + conjugate), [*own, *constraints])

    def _solve(self, tolerance: float) -> ValueSolution:
        found = self.primal._oracle(tolerance)
        known = {field.name: getattr(found, field.name) for field in fields(Solution)}
        known |= {"_duals": None, "_shown": Shown()}
        return ValueSolution(**known, priced_values=found.duals)

    def _attempt(self, attempt: Attempt, tolerance: float, polish: bool) -> ValueSolution:
        self._set_mean(lambda: self._solve(tolerance))
        return super()._attempt(attempt, tolerance, polish)

    def _set_mean(self, solve: Any) -> None:
        if envelope := self._envelope:
            self.primal.mean.value = envelope.best(solve().occupancy)

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        plain = super()._scaling(attempt)
        unit = max(plain.unit, self.primal._data.caution.unit * self.mdp.leak)
        return plain if self._is_plain else Scaling(self._paid / unit, unit, True)

    @property
    def _envelope(self) -> Any:
        return self.primal._envelope

    def _standings(
        self, answer: ValueSolution, prices: Array, x: Array | None = None
    ) -> list[Standing]:
        # This program answers for the constraints of its primal too, whose prices come first.
        count = len(self.primal.constraints)
        of_primal = (
            self.primal._standings(answer, prices[:count], answer.occupancy) if count else []
        )
        return of_primal + super()._standings(answer, prices[count:], x)

    def _in_order(self, of_budgets: Array, of_added: list[Any]) -> Array:
        return as_prices([*of_budgets, *of_added])

    def _values_to_show(self, answer: ValueSolution) -> tuple[list[Array], list[Any]]:
        has_main = self._split()[0] is None
        return [answer.priced_values], [answer.occupancy[self.primal._data.open_pairs]] * has_main

    def _shown(self, answer: ValueSolution) -> tuple[list[Array], list[Any]]:
        values, duals = super()._shown(answer)
        return values, duals if self._is_plain else duals[: self._split()[0] is None]

    def _show(self, problem: cp.Problem) -> None:
        if (answer := self._latest) is not None and not self._is_plain:
            self._set_mean(lambda: answer)
            try:
                self._fill_prices(self._shown(answer)[0][0], problem)
            except DualcatError:
                # The user's units are then too uneven for a solver, and only V can be shown.
                self._show_values(self._variables)
                return
        super()._show(problem)

    def _fill_prices(self, values: Array, problem: cp.Problem) -> None:
        """Give the other variables their best values at this V, which takes no flow to find."""
        import cvxpy as cp

        from dualcat.cautions.own.expressions import substituted
        from dualcat.solvers.conic.run import Attempt

        if len(problem.variables()) > 1:
            # Raising V a little makes up for the rounding that may leave it infeasible.
            rise = cp.Variable(nonneg=True)
            fixed = {id(self.variable): values + rise}
            own = problem.constraints[: len(problem.constraints) - len(self.added)]
            objective = substituted(problem.objective.expr, fixed) + rise
            rest = cp.Problem(cp.Minimize(objective), [substituted(c, fixed) for c in own])
            Attempt("CLARABEL", {}, closely=False, caps=False).run(rest)

    def _main(self, answer: ConicAnswer) -> Array:
        main = np.zeros(self.mdp.shape)
        main[self.primal._data.open_pairs] = answer.duals[0]
        return main

    def _read(self, answer: ConicAnswer, exact: ValueSolution) -> ValueSolution:
        """Evaluate the policy of the solver's V; its multipliers make any choice left."""
        data, main = self.primal._data, self._main(answer).clip(0)
        if self._is_plain:
            bound = BellmanBound(self.mdp, self.mdp.restrict(self.mdp.rewards), answer.found[0])
            is_tight = bound.q >= bound.best[:, None] - TIGHT * bound.top * self.mdp.leak
            policy = np.where(is_tight, main, -np.inf).argmax(axis=1)
        else:
            policy = policy_of(main, exact.policy)
        own = data.criterion.evaluate(policy, data.caution, 1e-6)
        known = {
            name: getattr(own, name)
            for name in ("_choices", "values", "caution", "_q", "_occupancy")
        }
        return replace(
            exact,
            **known,
            gap=abs(exact.upper - own.objective) + own.residual,
            residual=largest(exact.values - own.values) + exact.residual + own.residual,
            priced_values=answer.found[0],
        )


def value_program(
    mdp: MDP, caution: Caution | None = None, constraints: Iterable[Any] = ()
) -> ValueProgram:
    """Return the V-LP or, with a caution or constraints, the oracle's dual: a minimisation in V.

    Its optimum is the oracle's. Its variable is the values of the reward less each term at its
    price, and its duals are the optimal occupancy.

    Args:
        mdp: The model; its discount must be below 1.
        caution: c·ρ, which is subtracted from the return.
        constraints: Those on the occupancy, as `occupancy_program` takes them.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> program = dc.value_program(mdp)
        >>> program.solve().duals.round(3).tolist()  # the occupancy
        [[0.0, 0.1], [0.0, 0.9]]
    """
    return ValueProgram(OccupancyProgram(mdp, caution, constraints))
