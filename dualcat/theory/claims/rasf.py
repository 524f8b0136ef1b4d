"""RaSF's Theorems 1 and 2, for exact utilities and for their mean-variance expansion.

Both are stated for an undiscounted return over a finite horizon, so they are checked at γ = 1,
with the reading's `beta` and `horizon`. Each side is divided by n, the number of steps left.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.io.problems.limits import check_rasf
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import one_hot
from dualcat.programs.entropic import entropic_program
from dualcat.solvers.criteria.entropic import EntropicSolution, induct
from dualcat.theory.claims.claim import Claim, theorem
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.policies import NotApplicable
from dualcat.transfer.family import same_outcomes


@dataclass(frozen=True, eq=False)
class _Sources:
    """Markov policies, each `(horizon, S)` or `(horizon, S, A)`, as seen from one task."""

    task: MDP
    beta: float
    schedules: list[Array]

    def follow(self, schedule: Array) -> EntropicSolution:
        """Return the utilities of a policy."""
        return induct(self.task, self.beta, len(schedule), schedule, optimising=False)

    @cached_property
    def solutions(self) -> list[EntropicSolution]:
        return [self.follow(schedule) for schedule in self.schedules]

    @cached_property
    def exact(self) -> Array:
        """The sources' utilities, `(sources, horizon, S, A)`."""
        return np.array([solution.q for solution in self.solutions])

    @cached_property
    def mean_variance(self) -> Array:
        """Their expansion to second order."""
        return np.array([_expansion(self.task, self.beta, each) for each in self.schedules])

    def improved(self, scores: str) -> Array:
        """Return the utilities `(horizon, S, A)` of the policy that is greedy for these scores."""
        return self.follow(getattr(self, scores).max(axis=0).argmax(axis=2)).q

    def error(self, scores: str) -> float:
        """Return ε, the scores' largest error."""
        return largest((getattr(self, scores) - self.exact)[..., self.task.allowed])

    @property
    def slack(self) -> float:
        """Rounding in the scores misleads GPI at each step, and each side carries its own."""
        return 8 * max(solution.residual for solution in self.solutions)


def _expansion(task: MDP, beta: float, schedule: Array) -> Array:
    """Return mean + (β/2)·variance of the return that is left, `(horizon, S, A)`."""
    dynamics, paid, scores = task.dynamics, paid_on_outcomes(task), []
    means = variances = np.zeros(task.n_states)
    for rule in schedule[::-1]:
        policy, targets = one_hot(rule, task.n_actions), paid + means[dynamics.successors]
        q = dynamics.mean(targets)
        surprises = targets - q.ravel()[dynamics.pairs]
        spread = dynamics.mean(surprises**2 + variances[dynamics.successors])
        means = (policy * q).sum(axis=1)
        variances = (policy * (spread + (q - means[:, None]) ** 2)).sum(axis=1)
        scores.append(task.restrict(q + beta / 2 * spread))
    return np.array(scores[::-1])


def _setting(x: Instance) -> tuple[float, int]:
    if x.reading.beta is None or x.reading.horizon is None:
        raise NotApplicable("RaSF's theorems need beta and horizon")
    check_rasf(x.reading.horizon, len(x.library), x.task.allowed.size)
    return float(x.reading.beta), x.reading.horizon


def _optimum(task: MDP, x: Instance) -> EntropicSolution:
    return entropic_program(task.with_discount(1), *_setting(x)).solve()


def _given(x: Instance) -> _Sources:
    """Theorem 1 allows any sources: take the library's."""
    beta, horizon = _setting(x)
    schedules = [np.broadcast_to(p, (horizon, *p.shape)) for p in x.library.policies]
    return _Sources(x.task.with_discount(1), beta, schedules)


def _optimal(x: Instance) -> _Sources:
    """Theorem 2 needs sources that are optimal at the same β: solve the library's tasks again."""
    beta, _ = _setting(x)
    schedules = [_optimum(task, x).policy.argmax(axis=2) for task in _source_tasks(x)]
    return _Sources(x.task.with_discount(1), beta, schedules)


def _source_tasks(x: Instance) -> tuple[MDP, ...]:
    if x.library.tasks is None:
        raise NotApplicable("the sources' own rewards are unknown")
    if not all(same_outcomes(task.dynamics, x.task.dynamics) for task in x.library.tasks):
        raise NotApplicable("the tasks list different outcomes, so their rewards do not pair up")
    return x.library.tasks


def _best(x: Instance) -> Array:
    return _optimum(x.task, x).q


def _reward_distance(x: Instance) -> float:
    """δ_r = min ‖r − r_i‖∞ over transitions."""
    paid = paid_on_outcomes(x.task)
    return min(largest(paid - paid_on_outcomes(task)) for task in _source_tasks(x))


def _per_step(gaps: Array) -> Array:
    """Return each pair's largest gap for each step left, `(S, A)`."""
    return (gaps / np.arange(len(gaps), 0, -1)[:, None, None]).max(axis=0)


def _slack(sources: Callable[[Instance], _Sources]) -> Callable[[Instance], float]:
    return lambda x: x.shared(sources).slack


def _theorem1(name: str, scores: str, epsilon: str) -> Claim:
    def gap(x: Instance) -> Array:
        sources = x.shared(_given)
        return _per_step(sources.exact.max(axis=0) - sources.improved(scores))

    return theorem(
        name,
        gap,
        lambda x: 2 * x.shared(_given).error(scores),
        statement=f"(max_i Q^i − Q^π)/n ≤ 2ε for risk-aware GPI, with {epsilon}",
        slack=_slack(_given),
    )


def _theorem2(name: str, scores: str, epsilon: str) -> Claim:
    return theorem(
        name,
        lambda x: _per_step(np.abs(x.shared(_best) - x.shared(_optimal).improved(scores))),
        lambda x: 2 * (_reward_distance(x) + x.shared(_optimal).error(scores)),
        statement=f"|Q* − Q^π|/n ≤ 2(δ_r + ε) for risk-aware GPI, with {epsilon}",
        slack=_slack(_optimal),
    )


_EXACT = "exact", "exact utilities: ε = 0"
_EXPANDED = "mean_variance", "ε the error of the mean-variance scores"

CLAIMS = (
    _theorem1("rasf_theorem1", *_EXACT),
    _theorem2("rasf_theorem2", *_EXACT),
    _theorem1("rasf_theorem1_mean_variance", *_EXPANDED),
    _theorem2("rasf_theorem2_mean_variance", *_EXPANDED),
)
