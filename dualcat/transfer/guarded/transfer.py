"""Guarded transfer: the best mixture of what the library suggests, improved round by round."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.barrier import BarrierTerm
from dualcat.cautions.caution import Caution
from dualcat.cautions.variance import VarianceTerm
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound, occupancy_of
from dualcat.model.mdp import MDP
from dualcat.model.tables import uniform_over
from dualcat.progress import tick, watched
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.certificate import occupancy_error
from dualcat.solvers.columns.pool import policy_of
from dualcat.solvers.problem import Problem
from dualcat.transfer.appraisal import SCOPES, Appraisal, Scope
from dualcat.transfer.cat import CAT_SCOPES, Transfer, cautious_choice
from dualcat.transfer.guarded.candidates import ACCURACY, RESCUE, Blend, Mixer
from dualcat.transfer.guarded.pricing import survey
from dualcat.transfer.library import Library

CHEAP_DENSE = 250_000
"""The largest S²·A at which KL's dense scopes are worth trying."""
CHEAP_POINTS = 20_000
"""The most points at which to evaluate a user's caution, which may take them one at a time."""
STEADY = 1e-5
"""The share of its weight by which an occupancy's error may move the caution."""
RETREATS = (0.0, 1e-9, 1e-6, 1e-3, 1.0)
SAFEST = "safest"


@dataclass(frozen=True, eq=False, repr=False)
class GuardedTransfer(Transfer):
    """A transferred policy with its evaluation, and a proof of how near it is to the oracle.

    `source` is the candidate with the most occupancy in each state, and `fallback_states` marks
    where that is a policy of least danger.

    Attributes:
        expected_return: The policy's, from the start.
        caution: c·ρ of its occupancy.
        gap: A proven bound on the oracle's objective less `objective`.
        candidates: Each candidate's own objective, by name; `-inf` outside the caution's domain.
        shares: The share of the mixture that each candidate in it has.
        history: The objective before the first round and after each that was run.
        rescues: The plain solves that it took to find a feasible mixture, apart from
            `evaluations`; 0 if the candidates already had one.
    """

    expected_return: float
    caution: float
    gap: float
    candidates: Mapping[str, float]
    shares: Mapping[str, float]
    history: tuple[float, ...]
    rescues: int
    _task: MDP = field(kw_only=True)

    @cached_property
    def evaluation(self) -> Evaluation:
        """The policy's values and occupancy, worked out on first use."""
        return replace(evaluate_bound(self._task, self.policy), caution=self.caution)

    @property
    def names(self) -> tuple[str, ...]:
        """What `source` indexes: the candidates, then `"lookahead"` for the unvisited states."""
        return (*self.candidates, "lookahead")

    @property
    def objective(self) -> float:
        """J: the expected return less the caution."""
        return self.expected_return - self.caution

    @property
    def fell_back(self) -> bool:
        """Whether it needed a policy of least danger."""
        return self.rescues > 0 or super().fell_back

    def summary(self) -> dict[str, object]:
        """Return the objective, its parts, its certificate and its cost."""
        names = ("objective", "expected_return", "caution", "gap", "fell_back", "evaluations")
        return {name: getattr(self, name) for name in names}


def guarded_transfer(
    library: Library, task: Any, caution: Caution | None, rounds: int = 1, *, lookahead: int = 8
) -> GuardedTransfer:
    """Return a policy that meets the caution's limits and is no worse than any source, GPI or CAT.

    It mixes the occupancies of those candidates. Each round linearises the caution at the
    mixture, adds an improved policy for that reward, and mixes again. Unlike `cat`, it evaluates
    policies on the model.

    Args:
        library: The sources.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        caution: c·ρ.
        rounds: The most rounds to run; it stops early once another could not help.
        lookahead: The Bellman sweeps in each round. One is a step of GPI; more carry the
            improvement to goals that no source heads for, and tighten `gap`.

    Raises:
        InfeasibleError: No policy at all meets the caution's limits.
    """
    rounds = as_count(rounds, "rounds", least=0)
    lookahead = as_count(lookahead, "lookahead")
    appraisal = Appraisal(library, task, caution)
    mixer = Mixer(appraisal.task, appraisal.caution)
    with watched():
        filler = _add_candidates(appraisal, mixer)
        rescues = mixer.rescue()
        blend, ceiling, history = None, math.inf, []
        for number in range(1, rounds + 2):
            blend = mixer.best(blend)
            history.append(blend.objective)
            # The last survey serves only the bound and the unvisited states.
            sweeps = lookahead if number <= rounds else 1 + lookahead // 2
            outlook = survey(appraisal, mixer, blend, filler, sweeps, number)
            is_stuck = number > 1 and np.array_equal(filler, outlook.proposals[0])
            ceiling, filler = min(ceiling, outlook.ceiling), outlook.proposals[0]
            gap = ceiling - blend.objective
            tick("guarded transfer", gap)
            is_proved = gap <= ACCURACY * (abs(ceiling) + mixer.problem.caution.weight)
            if number > rounds or is_proved or is_stuck:
                break
            for proposal in outlook.proposals:
                mixer.add(f"round {number}", proposal)
    assert blend
    shares, policy, occupancy, error = _settle(mixer, blend, filler)
    earned = float(np.vdot(occupancy, appraisal.rewards)) / appraisal.task.leak
    paid = appraisal.caution.value(occupancy)
    names, source = _distinct(mixer.names), frozen(_deciders(mixer, shares))
    safeties = [k for k, n in enumerate(mixer.names) if k >= len(library) and n in (SAFEST, RESCUE)]
    return GuardedTransfer(
        library,
        policy,
        source,
        frozen(np.isin(source, safeties)),
        earned,
        paid,
        max(ceiling - earned + paid, 0.0) + _doubt(mixer, occupancy, error, blend.slopes),
        dict(zip(names, mixer.objectives, strict=True)),
        {names[k]: float(share) for k, share in zip(mixer.owners, shares, strict=True) if share},
        tuple(history),
        rescues,
        evaluations=appraisal.evaluations + mixer.evaluations,
        _task=appraisal.task,
    )


def _add_candidates(appraisal: Appraisal, mixer: Mixer) -> Array:
    """Add what the library suggests; return a policy for the states that a mixture leaves out."""
    library, problem = appraisal.library, mixer.problem
    for source in zip(library.names, library.compact_policies, library.occupancies, strict=True):
        mixer.add(*source)
    scopes = _cheap_scopes(appraisal)
    if len(scopes) > 1:
        appraisal.q  # noqa: B018 (once it is cached, every scope shares it)
    for name, scope in (("gpi", None), *CAT_SCOPES.items()):
        if scope is None or scope in scopes:
            filler = cautious_choice(appraisal, scope)[0]
            mixer.add(name, filler)
    if max(mixer.objectives) == -math.inf:
        mixer.add(SAFEST, appraisal.safest("policy")[0])
    if problem.divergence:
        filler = policy_of(problem.divergence.reference, uniform_over(problem.usable))
        mixer.add("expert", filler)
    return filler


def _cheap_scopes(appraisal: Appraisal) -> tuple[Scope, ...]:
    caution, count = appraisal.caution, len(appraisal.library)
    n_states, n_actions = caution.shape
    is_own = any(not isinstance(term, BarrierTerm | VarianceTerm) for term in caution.terms)
    is_dear = caution.divergence is not None and n_states**2 * n_actions > CHEAP_DENSE
    is_dear |= is_own and count * n_states * n_actions > CHEAP_POINTS
    return SCOPES[: 1 if is_dear else None] if caution else ()


def _settle(mixer: Mixer, blend: Blend, filler: Array) -> tuple[Array, Array, Array, float]:
    """Return the shares, their policy, its occupancy, and a bound on that one's ℓ₁ error.

    The mixed occupancy stands if its flow residual proves it inside the limits. Otherwise the
    policy is evaluated as `evaluate` would, and retreats from a limit that rounding put it over.
    """
    task, caution = mixer.problem.mdp, mixer.caution
    for retreat in RETREATS:
        shares = blend.shares + retreat * (mixer.safest() - blend.shares if retreat else 0.0)
        occupancy = mixer.occupancy(shares)
        policy = policy_of(occupancy, filler)
        error = occupancy_error(task, occupancy)
        if not caution.divergence and _is_inside(mixer.problem, occupancy, error):
            return shares, policy, occupancy, error
        occupancy = occupancy_of(task, policy)
        mixer.evaluations += 1
        if math.isfinite(caution.value(occupancy)):
            return shares, policy, occupancy, occupancy_error(task, occupancy)
    raise SolverError("the caution's limits can be met only to within rounding; loosen them")


def _is_inside(problem: Problem, occupancy: Array, error: float) -> bool:
    """Return whether the caution is finite, and barely moves, within an ℓ₁ `error`."""
    x = problem.measure(occupancy)[:, None]
    # The hull of these points holds every x within the error.
    reach = np.diag(len(x) * (error + rounding(problem.mdp, 1.0)) * problem.sizes)
    paid = problem.caution.of_statistics(np.hstack([x, x + reach, x - reach]))
    return bool(np.isfinite(paid).all() and np.ptp(paid) <= STEADY * problem.caution.weight)


def _doubt(mixer: Mixer, occupancy: Array, error: float, slopes: Array) -> float:
    """Return how far an ℓ₁ `error` in the occupancy, and rounding, can have moved the objective."""
    task = mixer.problem.mdp
    # A variance's weight is not in the objective's units, so it counts only through its slopes.
    leverage = largest(task.rewards[occupancy > 0]) / task.leak + 10 * mixer.problem.caution.weight
    for slope, table in zip(slopes, mixer.caution.statistics, strict=True):
        leverage += abs(slope) * largest(table)
    return leverage * (error + rounding(task, 1.0))


def _deciders(mixer: Mixer, shares: Array) -> Array:
    """Return the candidate with the most occupancy in each state, or one past the last."""
    used = np.flatnonzero(shares)
    masses = np.array([shares[k] * mixer.columns[k].visits for k in used])
    deciders = np.array(mixer.owners)[used][masses.argmax(axis=0)]
    return np.where(masses.any(axis=0), deciders, len(mixer.names))


def _distinct(names: list[str]) -> list[str]:
    """Return the names, with a prime on each that an earlier one already has."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "′"
        seen[name] = None
    return list(seen)
