"""Column generation under any criterion, in which each round's pricing is its best response."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.cautions.chance import BoundChance
from dualcat.errors import SolverError
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.run import Run
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.columns.feasibility import make_feasible
from dualcat.solvers.columns.generation import ColumnGeneration
from dualcat.solvers.columns.loops import Loops
from dualcat.solvers.columns.pool import Column, Mixture, Pool
from dualcat.solvers.columns.repair import TRACE
from dualcat.solvers.criteria.criterion import SMALL_MODEL
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.criteria.memory.criterion import Response, WithMemory
from dualcat.solvers.criteria.memory.merging import merged
from dualcat.solvers.criteria.undiscounted.total import UnboundedError
from dualcat.solvers.problem import Problem

MAX_ATTEMPTS = 4
MAX_LOOPS_A_ROUND = 20
NEGLIGIBLE = 1e-12
"""A price that is worth less than this share of the objective is only the master's rounding."""
LEAST_SIZE = 1e-2
"""An objective near 0 is judged against this share of the values."""


class ControllerPool(Pool):
    """A pool whose policies are controllers, and whose columns' visits are their shares."""

    def __init__(self, terms: Problem, criterion: WithMemory, tolerance: float) -> None:
        super().__init__(terms, 1.0)
        self.criterion, self.tolerance = criterion, tolerance
        kinds = [isinstance(budget, BoundChance) for budget in terms.budgets]
        self.is_chance = np.array([False] * len(terms.caution.statistics) + kinds, dtype=bool)
        self.has_shares = not self.is_chance.all()
        self.loops = Loops(criterion, terms, tolerance)

    def evaluate(self, policy: Any, tolerance: float = 0.0, near: Column | None = None) -> Column:
        gain, shares, chances = self.criterion.measure(policy, self.has_shares)
        statistics = self.problem.measure(shares)
        statistics[self.is_chance] = chances
        return Column(policy, frozen(shares), gain, statistics)

    def respond(self, prices: Array, is_paid: bool = True) -> tuple[Controller, Response | None]:
        """Return the best policy at these prices and its response, or a long loop and None."""
        criterion = self.criterion if is_paid else self.criterion.without_rewards
        costs = self.problem.costs(prices)
        try:
            response = criterion.fined(prices[self.is_chance]).response(costs, self.tolerance)
        except UnboundedError as error:
            return self.loops.found(criterion, costs, error), None
        return response.controller, response

    def priced(self, policy: Controller, response: Response | None, prices: Array) -> Column:
        """Return the column of the response at some prices."""
        criterion = self.criterion
        if self.has_shares or None in criterion.ends or not (response and prices.any()):
            return self.evaluate(policy)
        # Its gain is then its priced value plus its fines, and only episodes that have not yet
        # failed need following.
        chances = np.array(criterion.chances_in(Run(criterion.mdp, policy, criterion.model)))
        gain = response.bound.upper - response.bound.residual + float(prices @ chances)
        return Column(policy, np.empty(0), gain, chances)

    def cheapest(self, prices: Array, accuracy: float) -> tuple[Column, float]:
        return self.evaluate(self.respond(prices, is_paid=False)[0]), 0.0


class Responses(ColumnGeneration):
    """Proposes ever better answers to a problem whose criterion is `WithMemory`.

    Attributes:
        proof: The mixture whose multipliers gave `upper`.
        newest: The columns of the latest round.
    """

    stage = "mixture"

    def __init__(self, problem: Problem, tolerance: float) -> None:
        assert isinstance(problem.criterion, WithMemory)
        self.criterion = problem.criterion
        # The master reads only the terms, which are functions of shares as a discount's are.
        terms = replace(problem, criterion=Discounted(problem.mdp.with_discount(0)))
        super().__init__(terms, 1.0)
        self.pool: ControllerPool = ControllerPool(terms, self.criterion, tolerance)
        self.aim = tolerance * (1e-3 if problem.mdp.n_states <= SMALL_MODEL else 0.5)
        self.gap = self.least_size = 0.0

    def begin(self) -> None:
        """Find a first column, and enough others for a mixture to meet the limits."""
        policy, response = self.pool.respond(self.master.limits.least_prices())
        self.pool.columns.append(first := self.pool.evaluate(policy))
        self.least_size = LEAST_SIZE * ((response.size if response else 0) or self.problem.unit)
        self._resize(first.gain if response else 0.0)
        make_feasible(self.master, self.pool)

    def mix(self) -> Mixture:
        accuracy = max(self.aim * self.pool.size / 4, self.gap / 100)
        mixture = self.master.best(self.pool.columns, self.pool.size, accuracy)
        self._resize(mixture.value)
        return mixture

    def price(self, mixture: Mixture) -> float:
        self.newest: list[Column] = []
        limits = mixture.limits
        # A limit that does not bind then needs no clock, and has a price of exactly 0.
        worth = mixture.multipliers * (np.abs(limits.slopes) @ self.problem.sizes)
        is_slack = [row.kind == "budget" for row in limits.rows] & (
            worth < NEGLIGIBLE * self.pool.size
        )
        multipliers = np.where(is_slack, 0.0, mixture.multipliers)
        self.prices = limits.minorant(multipliers)[0]
        for _ in range(MAX_LOOPS_A_ROUND):
            prices, offset = limits.minorant(multipliers)
            policy, response = self.pool.respond(prices)
            bound = response.bound.upper + offset if response else math.inf
            # Where two far regions tie, the response may cross between them too seldom to be
            # measured. But they tie at the last prices, when only the bound is still needed.
            if bound - mixture.value > self.aim * self.pool.size:
                with suppress(SolverError):
                    self.newest.append(self.pool.priced(policy, response, prices))
            if response:
                if bound <= self.upper:
                    self.proof = replace(mixture, multipliers=multipliers)
                self.pool.loops.exit, self.noise = response.controller, response.bound.residual
                return bound
            multipliers = self.pool.loops.unprofitable(multipliers, limits.slopes)
        raise self.pool.loops.undecided()

    def extend(self, mixture: Mixture) -> None:
        self.pool.columns = [*self.worth_keeping(mixture), *self.newest]

    def proposals(self) -> Iterator[Proposal]:
        """Yield proposals whenever the gap looks small enough, the simplest policy first."""
        self.begin()
        attempts = 0
        for mixture, _ in self.rounds():
            self.gap = min(self.upper - mixture.value, self.pool.size)
            if self.gap <= self.aim * self.pool.size + 2 * self.noise or self._adds_nothing():
                yield from self._proposals(mixture)
                attempts, self.aim, self.gap = attempts + 1, self.aim / 100, 0.0
                self.pool.tolerance /= 100
                if attempts == MAX_ATTEMPTS:
                    return
        yield from self._proposals(mixture)

    def policies(self, mixture: Mixture, prices: Array) -> Iterator[Any]:
        """Yield the policies that may attain a mixture, the simplest first."""
        # A tiny share may come from a limit's margin alone, and would force a random first choice.
        rest = mixture.only(np.flatnonzero(mixture.shares >= TRACE))
        reached = self.master.value_of(rest)
        if reached < mixture.value - self.aim * self.pool.size / 4 - TRACE**1.2 * self.pool.size:
            rest = mixture.only(np.flatnonzero(mixture.shares))
        fined = self.criterion.fined(prices[self.pool.is_chance])
        return merged(fined, [column.policy for column in rest.columns], rest.shares)

    def _proposals(self, mixture: Mixture) -> Iterator[Proposal]:
        limits, multipliers = self.proof.limits, self.proof.multipliers
        minorant = limits.on_pairs(self.problem, multipliers)
        for policy in self.policies(mixture, limits.minorant(multipliers)[0]):
            is_optional = not (self.criterion.base.horizon or isinstance(policy, Controller))
            yield Proposal(policy, np.empty(0), minorant, is_optional=is_optional)

    def _resize(self, objective: float) -> None:
        size = abs(objective) + self.problem.caution.unit if math.isfinite(objective) else 0.0
        self.pool.size = max(size, self.least_size)

    def _adds_nothing(self) -> bool:
        def best(columns: list[Column]) -> float:
            return max(
                (c.gain - float(self.prices @ c.statistics) for c in columns), default=-math.inf
            )

        return best(self.newest) <= best(self.pool.columns) + NEGLIGIBLE * self.pool.size
