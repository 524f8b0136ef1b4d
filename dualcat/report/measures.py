"""One yardstick for every policy in a comparison."""

import math
from typing import Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.cautions.barrier import Barrier, BarrierTerm
from dualcat.cautions.caution import Caution, bind
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound
from dualcat.evaluation.reach import reach_probability
from dualcat.model.endings import check_danger, check_visitable
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_weights, on_model, on_pairs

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
            _barriers_danger(caution, task) if danger is None else danger, "danger"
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
        x = self.caution.measure(found.occupancy)
        for term, span in self.caution.spans():
            if isinstance(term, BarrierTerm) and (spent := x[span][0]) >= term.delta:
                return f"its time in danger is {spent:.3g}, and the barrier is at {term.delta:g}"
        if self.caution.divergence:
            strays = found.occupancy * (self.caution.divergence.reference == 0)
            if strays.any():
                return f"the expert never takes {self.task.name_pair(int(strays.argmax()))}"
        return "its statistics lie outside the caution's domain"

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


def _barriers_danger(caution: Caution | None, task: MDP) -> Array | None:
    """Return the largest weight that any of the caution's barriers gives."""
    parts = caution.parts if caution else ()
    tables = [
        on_model(task, part.danger, "danger") for _, part in parts if isinstance(part, Barrier)
    ]
    if len({table.ndim for table in tables}) > 1:
        tables = [on_pairs(task, table, "danger") for table in tables]
    return np.max(tables, axis=0) if tables else None
