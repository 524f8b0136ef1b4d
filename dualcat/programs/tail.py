"""The best CVaR or EVaR of the whole return.

Neither is one convex program. But once one scalar is fixed, each is the best expected return of a
larger model, and so a linear program over visits. That model is built only when `problem` is
looked at, or a CVXPY solver is named.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.tail import as_level
from dualcat.model.mdp import MDP, check_discounted, paid_on_outcomes
from dualcat.programs.base.program import Program, Scaling
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.programs.total_reward import TotalRewardProgram
from dualcat.progress import seconds_left
from dualcat.solvers.criteria.entropic import MAX_VALUES
from dualcat.solvers.criteria.horizon import checked_horizon
from dualcat.solvers.criteria.tail.cvar import CVaRSolution, best_cvar, check_grid
from dualcat.solvers.criteria.tail.evar import EVaRSolution, best_evar
from dualcat.solvers.criteria.tail.shortfalls import best_target
from dualcat.solvers.criteria.tail.solution import TailSolution
from dualcat.solvers.solution import unmet

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.answer import ConicAnswer

MAX_POSED = 5_000_000
"""The most outcomes of a model that is written out for CVXPY, which needs gigabytes for them."""

Answer = TypeVar("Answer", bound=TailSolution)


class TailProgram(Program[Answer]):
    """A search over one scalar, around a linear program.

    `problem`, `variable` and `shape` are those of `linear`, so looking at them solves the program,
    unless that has been done.

    Attributes:
        level: The share of worst returns.
        horizon: The number of steps, or None for all.
    """

    variable_name = "x"
    _tolerance: float

    def __init__(self, mdp: MDP, level: float, horizon: int | None) -> None:
        super().__init__(mdp)
        self.level = as_level(level)
        self.horizon = None if horizon is None else as_count(horizon, "horizon")
        if horizon is None:
            check_discounted(mdp, "give a horizon")

    @cached_property
    def linear(self) -> Program[Any]:
        """The linear program at the scalar of the latest answer, in a model of its own."""
        program = self._posed(self._latest or self.solve())
        program.solve()
        return program

    @property
    def problem(self) -> cp.Problem:
        """The CVXPY problem of `linear`, which holds its answer."""
        return self.linear.problem

    @property
    def variable(self) -> cp.Variable:
        """The visits of `linear`."""
        return self.linear.variable

    @property
    def shape(self) -> tuple[int, ...]:
        return self.linear.shape

    def solve(self, solver: str = "auto", tolerance: float | None = None, **options: Any) -> Answer:
        """Solve the program as `Program.solve` does, by default to this program's own tolerance.

        A CVXPY solver checks the answer, by solving the linear program at its scalar.
        """
        return super().solve(solver, self._tolerance if tolerance is None else tolerance, **options)

    def latex(self, *, rows: bool = False) -> str:
        return self.linear.latex(rows=True) if rows else super().latex()

    def write(self, path: Any) -> Any:
        return self.linear.write(path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(level={self.level:g}, horizon={self.horizon})"

    @abstractmethod
    def _posed(self, answer: Answer) -> Program[Any]:
        """Return the linear program at the answer's scalar."""

    def _blur(self, answer: Answer) -> float:
        """Return how far the linear program's own optimum may lie from the true one."""
        return 0.0

    def _answer(
        self, solver: str, tolerance: float, polish: bool, options: dict[str, Any]
    ) -> Answer:
        attempts = self._attempts(solver, options)
        if attempts and not polish:
            raise ModelError(
                "a CVXPY solver only checks this program's answer, so polish=False has no policy "
                "to return; for the solver's own, call program.linear.solve(..., polish=False)"
            )
        if not (answer := self._solve(tolerance)).meets(tolerance):
            raise unmet(answer, tolerance, "rescale the rewards")
        vars(self).pop("linear", None)
        if not attempts:
            return answer
        linear, left = self._posed(answer), max(seconds_left(), 1e-9)
        checked = linear.solve(solver, time_limit=left if left < math.inf else None, **options)
        allowed = answer.error + checked.error + answer._gap_scale.allowance(tolerance)
        if not abs(checked.objective - answer.objective) <= allowed + self._blur(answer):
            raise SolverError(
                f"{checked.solver}'s optimum, {checked.objective:.6g}, is far from the certified "
                f"{answer.objective:.6g}; tighten the tolerance"
            )
        self.linear = linear
        return replace(answer, solver=checked.solver, raw=checked.raw)

    def _constrain(self, constraints: Iterable[Any], parent: Program[Any]) -> None:
        raise ModelError(
            "a program for tail risk takes no constraints; forbid actions in the model, or limit "
            "the chance of failing with a Chance in dualcat.solve"
        )

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        return self.linear._formulate(variables, scaling)

    def _polish(self, answer: ConicAnswer, tolerance: float, is_wanted: bool) -> tuple[Any, Array]:
        return self.linear._polish(answer, tolerance, is_wanted)

    def _values_to_show(self, answer: Answer) -> tuple[list[Array], list[Any]]:
        return self.linear._values_to_show(self.linear._latest)


class CVaRProgram(TailProgram[CVaRSolution]):
    """max z − E(z − X)⁺/α. At one z, it is an LP over the states with the target that remains."""

    _tolerance = 1e-3

    def __init__(self, mdp: MDP, level: float, horizon: int | None) -> None:
        super().__init__(mdp, level, horizon)
        check_grid(mdp, self.horizon)

    def _solve(self, tolerance: float) -> CVaRSolution:
        return best_cvar(self.mdp, self.level, self.horizon, tolerance)

    def _blur(self, answer: CVaRSolution) -> float:
        # Each step's split adds noise of up to one spacing to the return, with a mean of 0.
        squared = self.mdp.discount**2
        steps = (
            (squared ** np.arange(self.horizon + 1)).sum() if self.horizon else 1 / (1 - squared)
        )
        return float(answer._grids[..., 1].max()) * math.sqrt(steps)

    def _posed(self, answer: CVaRSolution) -> Program[Any]:
        """Give each target, at each step of a horizon, a copy of the states.

        A target between two others is split between them, and what lies above the last is a sure
        shortfall. The first target is the best one for this model.
        """
        mdp, own, grids = self.mdp, self.mdp.dynamics, answer._grids
        size, n_states, layers = answer.policy.memory.size, mdp.n_states, np.arange(len(grids))
        _check_small(2 * len(grids) * size * own.n_outcomes)

        def split(wanted: Array, discount: float, layer: Any, states: Array) -> tuple[Array, ...]:
            """Return the two nodes around wanted/γ, their shares, and the cost of any excess."""
            rest, stride = (
                wanted - discount * grids[layer, states, 0],
                discount * grids[layer, states, 1],
            )
            place = (rest / np.where(stride > 0, stride, np.inf)).clip(0, size - 1)
            below = np.minimum(place.astype(int), size - 2)
            nodes = (layer * size + np.stack([below, below + 1])) * n_states + states
            excess = (rest - (size - 1) * stride).clip(0) / self.level
            return nodes, np.stack([below + 1 - place, place - below]), excess

        targets = grids[:, None, :, 0] + np.arange(size)[:, None] * grids[:, None, :, 1]
        wanted = targets[..., own.origins] - paid_on_outcomes(mdp)
        ahead = np.minimum(layers + 1, layers[-1])[:, None, None]
        nodes, shares, costs = split(wanted, mdp.discount, ahead, own.successors)
        if self.horizon:
            costs[-1] = 0.0
        pairs = np.arange(len(grids) * size).reshape(-1, size, 1) * mdp.allowed.size + own.pairs
        moves = pairs, nodes, shares * own.probabilities
        values = (
            _over_copies(mdp, (*moves, -costs), np.full(targets.size, 1 / targets.size))
            .solve()
            .values
        )
        table = -self.level * values[: size * n_states].reshape(size, n_states).T
        target = best_target(mdp.start, self.level, grids[0], table)[0]
        firsts, shares, excess = split(np.full(n_states, target), 1.0, 0, np.arange(n_states))
        start = np.bincount(firsts.ravel(), (shares * mdp.start).ravel(), targets.size)
        # The first layer is left after one step of a horizon, and else never.
        costs[0] -= (target - mdp.start @ excess) * (1.0 if self.horizon else mdp.leak)
        return _over_copies(mdp, (*moves, -costs), start)


class EVaRProgram(TailProgram[EVaRSolution]):
    """max U_β[X] − log(α)/β over β < 0. At one β, it is an LP over the states at each step.

    In that LP nature has tilted each step's chances towards the bad outcomes, and pays for it.
    Unlike the LP in exp(β·V), it stays well scaled however large |β| is.
    """

    _tolerance = 1e-6

    def __init__(self, mdp: MDP, level: float, horizon: int | None) -> None:
        super().__init__(mdp, level, horizon)
        checked_horizon(mdp, self.horizon or 1, MAX_VALUES)

    def _solve(self, tolerance: float) -> EVaRSolution:
        return best_evar(self.mdp, self.level, self.horizon, tolerance)

    def _posed(self, answer: EVaRSolution) -> Program[Any]:
        """Give each step a copy of the states; the last copy is the model itself, or the end."""
        mdp, own, beta, utilities = self.mdp, self.mdp.dynamics, answer.beta, answer._utilities
        clock, paid = len(utilities) - 1, paid_on_outcomes(mdp)
        _check_small((clock + 1) * own.n_outcomes)
        chances = np.tile(own.probabilities, (clock + 1, 1))
        rewards = np.tile(paid, (clock + 1, 1))
        steps = np.arange(clock + 1)[:, None]
        successors = np.minimum(steps + 1, clock) * mdp.n_states + own.successors
        if self.horizon:
            rewards[-1], successors[-1] = 0.0, clock * mdp.n_states + own.origins
        for step in range(clock):
            amounts = paid + mdp.discount * utilities[step + 1, own.successors]
            chances[step], fees = _tilt(
                own.probabilities, amounts, own.pairs, beta * mdp.discount**step
            )
            rewards[step] += fees[own.pairs]
        start, starts = np.zeros(utilities.size), np.flatnonzero(mdp.start)
        start[starts], fee = _tilt(mdp.start[starts], utilities[0, starts], 0 * starts, beta)
        rewards[0] += fee - (math.log(self.level) / beta if beta else 0.0)
        columns = steps * mdp.allowed.size + own.pairs, successors, chances, rewards
        return _over_copies(mdp, columns, start)


def _tilt(chances: Array, amounts: Array, groups: Array, beta: float) -> tuple[Array, Array]:
    """Return the q ∝ p·exp(β·amount) within each group, and each group's KL(q‖p)/|β|."""
    if not beta:
        return chances, np.zeros(groups[-1] + 1)
    np.minimum.at(least := np.full(groups[-1] + 1, np.inf), groups, amounts)
    exponents = beta * (amounts - least[groups])
    totals = np.bincount(groups, chances * np.exp(exponents))
    # Near 1, the total has lost the digits that its logarithm needs.
    less_one = np.bincount(groups, chances * np.expm1(exponents))
    logs = np.where(totals < 0.5, np.log(totals.clip(1e-300)), np.log1p(less_one.clip(-0.6)))
    tilted = chances * np.exp(exponents) / totals[groups]
    return tilted, (np.bincount(groups, tilted * exponents) - logs) / -beta


def _over_copies(mdp: MDP, columns: tuple[Array, ...], start: Array) -> Program[Any]:
    """Return the LP of the model with these outcomes, whose states are copies of the given."""
    is_kept = mdp.allowed.ravel()[mdp.dynamics.pairs]
    flat = [column[..., is_kept].ravel() for column in np.broadcast_arrays(*columns)]
    states = [(k, s) for k in range(len(start) // mdp.n_states) for s in mdp.states]
    model = MDP.from_outcomes(
        *flat,
        shape=(len(start), mdp.n_actions),
        discount=mdp.discount,
        start=start,
        states=states,
        actions=mdp.actions,
    )
    return TotalRewardProgram(model) if mdp.discount == 1 else OccupancyProgram(model, None, ())


def _check_small(outcomes: int) -> None:
    if outcomes > MAX_POSED:
        raise ModelError(
            f"the linear program has {outcomes:,} outcomes, over the limit of {MAX_POSED:,} for "
            "CVXPY; solve() with the default solver does not need it"
        )


def cvar_program(mdp: MDP, level: float, horizon: int | None = None) -> CVaRProgram:
    """Return the program of the best CVaR: the mean of the worst `level` share of returns.

    The optimum is over all policies with any memory, from the model's start. The answer's policy
    is a `Controller` that remembers how much return it still wants. The tolerance is 1e-3 by
    default, and relative to the largest return at stake, or to their range if that is less. Where
    that is far more than the CVaR and the best mean, the answer is refined while that is cheap.

    Args:
        mdp: The model; its discount may be 1 only with a horizon.
        level: The share of worst returns, in (0, 1]. At 1 the CVaR is the mean.
        horizon: The number of steps; by default all.

    Examples:
        >>> import dualcat as dc
        >>> bets = dc.MDP.from_outcomes(  # Take 1, or toss a coin for 0 or 4.
        ...     [0, 1, 1], [0, 0, 0], [1, 0.5, 0.5], [1, 0, 4], shape=(1, 2), discount=1)
        >>> round(dc.cvar_program(bets, level=0.5, horizon=3).solve().objective, 2)
        3.5
    """
    return CVaRProgram(mdp, level, horizon)


def evar_program(mdp: MDP, level: float, horizon: int | None = None) -> EVaRProgram:
    """Return the program of the best EVaR, the largest U_β[X] − log(level)/β over β < 0.

    The entropic value at risk lies between the worst case and the CVaR. Its policy needs only a
    clock, and no grid. The tolerance is 1e-6 by default, and relative to the size of the EVaR or
    of the best mean.

    Args:
        mdp: The model; its discount may be 1 only with a horizon.
        level: The share of worst returns, in (0, 1]. At 1 the EVaR is the mean.
        horizon: The number of steps; by default all.

    Examples:
        >>> import dualcat as dc
        >>> bets = dc.MDP.from_outcomes(  # Take 1, or toss a coin for 0 or 4.
        ...     [0, 1, 1], [0, 0, 0], [1, 0.5, 0.5], [1, 0, 4], shape=(1, 2), discount=1)
        >>> round(dc.evar_program(bets, level=0.5, horizon=3).solve().objective, 2)
        3.0
    """
    return EVaRProgram(mdp, level, horizon)
