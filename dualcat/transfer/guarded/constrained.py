"""Guarded transfer within constraints: a few rounds of the oracle's search, from the candidates."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.display import unused_name
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import Evaluation, evaluate_controller
from dualcat.evaluation.limits import usage
from dualcat.evaluation.memory.controller import as_controller
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.solvers.columns.feasibility import make_feasible
from dualcat.solvers.columns.master import STRICT
from dualcat.solvers.columns.pool import Column, Mixture
from dualcat.solvers.columns.responses import Responses
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.transfer.guarded.candidates import RESCUE
from dualcat.transfer.guarded.separable import least_values

TOLERANCE = 1e-6
"""The relative gap at which no further round is run: that of a solve by default."""


class Constrained(Responses):
    """Mixes named policies within a program's constraints, which no one of them need meet.

    The master sees only the terms that read a few statistics. A column pays the others out of its
    gain, and must meet their limits by itself.

    Attributes:
        names: By column, the candidate that it is.
        objectives: By name, each candidate's J; `-inf` if it breaks a limit.
        history: The objective before the first round and after each.
        rescues: The solves that it took to find a feasible mixture.
    """

    stage = "guarded transfer"

    def __init__(self, program: OccupancyProgram, candidates: Mapping[str, Array]) -> None:
        self.program, self.whole = program, program._data
        criterion, caution = self.whole.criterion, self.whole.caution
        self._alone = [limit for limit in self.whole.limits if limit.caution.scored]
        rest = replace(
            self.whole,
            criterion=criterion if isinstance(criterion, WithMemory) else WithMemory(criterion),
            caution=caution.without(caution.scored),
            limits=tuple(limit for limit in self.whole.limits if limit not in self._alone),
        )
        super().__init__(rest, TOLERANCE)
        self.pool.has_shares, self.least_size = True, self.whole.unit
        self.names: dict[Column, str] = {}
        self.objectives: dict[str, float] = {}
        self.history: list[float] = []
        self.rescues = 0
        for name, policy in candidates.items():
            self._add(name, self._column(policy))

    def run(self, rounds: int) -> tuple[Evaluation, Mixture]:
        """Return the evaluation of the best policy after so many rounds, and its mixture."""
        if self._rescued():
            for mixture, _ in self.rounds():
                self.history.append(mixture.value)
                if (
                    len(self.history) > rounds
                    or self.upper - mixture.value <= self.aim * self.pool.size
                ):
                    break
            # A concave term can make a mixture worse than its best part.
            alone = [c for c, name in self.names.items() if self.objectives[name] > -math.inf]
            best = max(alone, key=lambda column: self.objectives[self.names[column]], default=None)
            mixtures = [mixture, *([self._only(best)] if best else [])]
            if met := [(found, each) for each in mixtures for found in self._within_limits(each)]:
                return max(met, key=lambda pair: pair[0].objective)
        # Only the oracle is left to find a policy that meets every limit, or to say why none does.
        oracle = self.program.solve()
        self.rescues, self.upper = self.rescues + 1, oracle.upper + self._least_scored()
        self.history.append(oracle.objective)
        column = Column(oracle._as_controller(), oracle.occupancy, oracle.objective, np.empty(0))
        name = self.names[column] = unused_name(RESCUE, self.objectives)
        self.objectives[name] = oracle.objective
        return oracle, self._only(column)

    @property
    def bound(self) -> float:
        """A proven bound on the oracle's objective."""
        return self.upper - self._least_scored()

    def extend(self, mixture: Mixture) -> None:
        for column in self.newest:
            self._add(f"round {len(self.history)}", column)

    def _rescued(self) -> bool:
        """Add policies of least danger until a mixture is feasible, and return whether one is."""
        if not (known := list(self.pool.columns)):
            return False
        if self.master.least_violation(known).value <= STRICT:
            with suppress(SolverError):
                make_feasible(self.master, self.pool)
            added, self.pool.columns = self.pool.columns[len(known) :], known
            self.rescues = len(added)
            for column in added:
                self._add(RESCUE, column)
        return self.master.least_violation(self.pool.columns).value > STRICT

    def _column(self, policy: Array) -> Column:
        controller = as_controller(self.whole.mdp, policy)
        return self.pool.evaluate(controller.with_flags(self.criterion.memory.dangers))

    def _add(self, name: str, column: Column) -> None:
        paid = sum(term.value(column.visits) for term in self.whole.caution.scored)
        if any(limit.caution.value(column.visits) > limit.limit for limit in self._alone):
            paid = math.inf
        column, name = replace(column, gain=column.gain - paid), unused_name(name, self.objectives)
        self.objectives[name] = self.master.value(column.gain, column.statistics)
        if paid < math.inf:
            self.pool.columns.append(column)
            self.names[column] = name

    def _only(self, column: Column) -> Mixture:
        return Mixture([column], np.ones(1), self.master.limits, np.empty(0), column.gain)

    def _least_scored(self) -> float:
        return sum(least_values(self.whole))

    def _within_limits(self, mixture: Mixture) -> Iterator[Evaluation]:
        """Yield the simplest policy of a mixture that is found, afresh, to meet every limit."""
        whole, policies = self.whole, self.policies(mixture, self.prices)
        policy: Any
        for policy in policies:
            found = evaluate_controller(whole.mdp, as_controller(whole.mdp, policy), whole.caution)
            limits: Iterator[Any] = chain(whole.budgets, whole.limits)
            if found.caution < math.inf and all(usage(limit, found).is_met for limit in limits):
                yield found
                return
