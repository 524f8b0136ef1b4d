"""The policies that the bounds speak of, each found on first use."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.caution import Caution, bind
from dualcat.errors import InfeasibleError, ModelError
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import one_hot, uniform_over
from dualcat.programs.occupancy import solve
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.oracles import is_confirmed
from dualcat.theory.claims.reading import Reading
from dualcat.transfer.appraisal import Appraisal
from dualcat.transfer.cat import cautious_choice
from dualcat.transfer.library import Library, check_library


class NotApplicable(Exception):
    """A quantity does not exist on this instance. A claim that needs it gives this reason.

    Examples:
        >>> def bound(x):
        ...     raise dc.theory.NotApplicable("my constant is unknown")
        >>> dc.Claim("mine", lambda x: 0.0, bound).check(dc.theory.draw(0, 0).instance()).reason
        'my constant is unknown'
    """


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Policies:
    """The oracle, CAT and the sources in one task, under one reading; see `Instance`."""

    library: Library
    task: MDP
    caution: Caution | None
    reading: Reading
    bound_caution: BoundCaution
    _given: Solution | None
    _optima: dict[Hashable, Solution | None]
    _appraisals: dict[Evaluation, Appraisal]

    def __init__(
        self,
        library: Library,
        task: Any,
        caution: Caution | None = None,
        scope: str = "policy",
        *,
        oracle: Solution | None = None,
        **reading: Any,
    ) -> None:
        task = check_library(library).task(task)
        check_discounted(task)
        self.__dict__.update(
            library=library,
            task=task,
            caution=caution,
            reading=Reading.of(scope=scope, **reading),
            bound_caution=bind(caution, task),
            _given=oracle,
            _optima={},
            _appraisals={},
        )
        if oracle is not None and not self._is_oracle(oracle):
            raise ModelError("oracle must be dualcat.solve(task, caution), without constraints")

    @property
    def leak(self) -> float:
        """h = 1 − γ."""
        return self.task.leak

    @property
    def c(self) -> float:
        """The caution's weight; for a sum of cautions, the sum of their weights."""
        return self.bound_caution.weight

    @cached_property
    def oracle(self) -> Evaluation:
        """The cautious optimum, at the reading's scale and with its fill."""
        solution, policy = self._solution, self._solution.policy
        if self.reading.fill == "uniform":
            uniform = uniform_over(self.task.allowed)
            policy = np.where(solution.occupancy.any(axis=1, keepdims=True), policy, uniform)
        elif self.reading.scale == "matched":
            return solution
        paid, filled = (
            self.bound_caution.value(solution.occupancy),
            evaluate_bound(self.task, policy),
        )
        return replace(filled, caution=paid, _occupancy=solution.occupancy)

    @cached_property
    def neutral(self) -> Solution:
        """The task's optimum without any caution; its `q` is Q*."""
        return solve(self.task) if self.bound_caution else self._solution

    @cached_property
    def cat(self) -> Evaluation:
        """CAT's policy, in the reading's scope."""
        actions = cautious_choice(self._appraisal, self.reading.scope)[0]
        return evaluate_bound(self.task, one_hot(actions, self.task.n_actions), self.bound_caution)

    @cached_property
    def kept(self) -> Array:
        """The indices of the sources whose caution is finite. Every source array covers these."""
        if not len(kept := np.flatnonzero(np.isfinite(self._penalties))):
            raise NotApplicable(f"every source breaches {self._limit}")
        return kept

    @cached_property
    def sources(self) -> tuple[Evaluation, ...]:
        """The sources kept, evaluated in the task."""
        found, library = self._appraisal, self._appraisal.library
        return tuple(
            Evaluation(
                self.task,
                library.policies[j],
                found.values[j],
                float(self._penalties[j]),
                _q=found.q[j],
                _occupancy=library.occupancies[j],
            )
            for j in self.kept
        )

    @cached_property
    def source_q(self) -> Array:
        """Q_j, the sources' action values in the task, `(n, S, A)`."""
        q = self._appraisal.q
        return q if len(self.kept) == len(q) else q[self.kept]

    @cached_property
    def source_cautions(self) -> Array:
        """c·ρ_j, from the start, `(n,)`."""
        return self._penalties[self.kept]

    @cached_property
    def source_tasks(self) -> tuple[MDP, ...]:
        """The sources' own tasks; for one with other dynamics, its carried task."""
        tasks = self.library.carried_tasks or self._all_tasks
        return tuple(tasks[j] for j in self.kept)

    @cached_property
    def source_own_q(self) -> Array:
        """The sources' action values in their own tasks, `(n, S, A)`."""
        return np.stack([own.q for own in self._own])

    def penalised(self, policy: Evaluation) -> Array:
        """Return Q̃ = Q − c·ρ(d), `(S, A)`, where d starts as the scope says."""
        if self.reading.scope == "policy":
            return policy.q - policy.caution
        return policy.q - self._alone(policy).penalties(self.reading.scope)[0]

    def statistics(self, policy: Evaluation) -> Array:
        """Return the caution's statistics, `(K, ·)`, of each occupancy that Q̃ depends on."""
        if self.reading.scope == "policy":
            return self.bound_caution.measure(policy.occupancy)[:, None]
        x = self._alone(policy).statistics(self.reading.scope)[:, 0]
        return np.broadcast_to(x, (len(x), *self.task.shape))[:, self.task.allowed]

    @cached_property
    def _solution(self) -> Solution:
        if self.reading.scale == "printed" and self.caution:
            return self._optimum("printed", self.task, self.caution / self.leak)
        if self._given and is_confirmed(self._given, self.bound_caution):
            return self._given
        return self._optimum("matched", self.task, self.caution)

    @cached_property
    def _appraisal(self) -> Appraisal:
        library = self.library
        if self.reading.source_caution and self.caution:
            caution, tasks = self.reading.source_caution * self.caution, enumerate(self._all_tasks)
            library = Library(self.task, [self._optimum(*own, caution).policy for own in tasks])
        return Appraisal(library, self.task, self.caution)

    @cached_property
    def _penalties(self) -> Array:
        return self._appraisal.penalties("policy").ravel()

    @cached_property
    def _own(self) -> list[Evaluation]:
        pairs = zip(self.source_tasks, self.sources, strict=True)
        return [evaluate_bound(task, source.policy) for task, source in pairs]

    @property
    def _all_tasks(self) -> tuple[MDP, ...]:
        if self.library.tasks is None:
            raise NotApplicable("the sources' own rewards are unknown; give the library tasks=")
        return self.library.tasks

    @property
    def _limit(self) -> str:
        domains = [term.domain for term in self.bound_caution.terms]
        return domains[0] if len(domains) == 1 else "the caution's domain"

    def _optimum(self, key: Hashable, task: MDP, caution: Caution | None) -> Solution:
        """Solve once, even if the answer is that no policy is feasible."""
        if key not in self._optima:
            try:
                self._optima[key] = solve(task, caution)
            except InfeasibleError:
                self._optima[key] = None
        if (solution := self._optima[key]) is None:
            raise NotApplicable(f"every policy breaches {self._limit}")
        return solution

    def _alone(self, policy: Evaluation) -> Appraisal:
        if policy not in self._appraisals:
            library = Library(self.task, [policy.policy])
            self._appraisals[policy] = Appraisal(library, self.task, self.caution)
        return self._appraisals[policy]

    def _is_oracle(self, oracle: Solution) -> bool:
        if not isinstance(oracle, Solution) or len(oracle.prices):
            return False
        own = self.library.task(oracle.mdp)
        paid = self.bound_caution.value(oracle.occupancy) if self.bound_caution else 0.0
        return np.array_equal(own.rewards, self.task.rewards) and math.isclose(
            oracle.caution, paid, rel_tol=1e-9, abs_tol=1e-12 * self.c
        )
