"""One yardstick for every policy in a comparison."""

import math
from typing import Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.cautions.caution import Caution, bind
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound
from dualcat.evaluation.reach import reach_probability
from dualcat.model.endings import check_danger, check_visitable
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_weights, on_model

Measures = dict[str, float]


class Yardstick:
    """Measures policies in one task; a policy that several methods return is measured once.

    Attributes:
        danger: The weights given or else the barriers' own, or None.
        goal: The weights given, or None.
    """

    def __init__(
        self, task: MDP, caution: Caution | None, danger: Any, goal: Any, horizon: int
    ) -> None:
        self.task, self.caution = task, bind(caution, task)
        self.horizon = as_count(horizon, "horizon")
        self.danger = self._checked(
            caution.danger_in(task) if caution and danger is None else danger, "danger"
        )
        self.goal = self._checked(goal, "goal")
        for weights, check in ((self.goal, check_visitable), (self.danger, check_danger)):
            if weights is not None and weights.ndim == 1:
                check(task, weights > 0)
        self._measured: list[tuple[Evaluation, Measures]] = []

    def measure(
        self, policy: Array, known: Evaluation | None = None
    ) -> tuple[Evaluation, Measures]:
        """Return a policy's evaluation, which may be `known` already, and its figures."""
        for found, measures in self._measured:
            if np.array_equal(found.policy, policy):
                return found, measures
        found = known or evaluate_bound(self.task, policy, self.caution)
        measures = {
            "objective": found.objective,
            "expected_return": found.expected_return,
            "caution": found.caution,
            "time_in_danger": self._time_in_danger(found),
            "failure": self._chance(policy, self.danger),
            "goal": self._chance(policy, self.goal),
        }
        self._measured.append((found, measures))
        return found, measures

    def breach(self, found: Evaluation) -> str | None:
        """Say why a policy's caution is infinite, if it is."""
        if found.caution < math.inf:
            return None
        broken = (term for term in self.caution.terms if term.value(found.occupancy) == math.inf)
        return next(broken).breach(found.occupancy)

    def _checked(self, weights: Any, name: str) -> Array | None:
        if weights is None:
            return None
        return on_model(self.task, as_weights(weights, name), name)

    def _time_in_danger(self, found: Evaluation) -> float:
        if self.danger is None:
            return math.nan
        return float((found.occupancy * self.danger.reshape(self.task.n_states, -1)).sum())

    def _chance(self, policy: Array, target: Array | None) -> float:
        if target is None:
            return math.nan
        return reach_probability(self.task, policy, target, self.horizon)
