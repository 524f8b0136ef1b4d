"""Guarded transfer: the best mixture of what the library suggests, improved round by round."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.caution import Caution
from dualcat.display import unused_name
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import occupancy_error
from dualcat.evaluation.evaluate import Evaluation, evaluate, occupancy_of
from dualcat.evaluation.memory.controller import Agent, Controller, as_controller
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_of, uniform_over
from dualcat.programs.base.flow import as_limits
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.progress import watched
from dualcat.solvers.columns.pool import Mixture
from dualcat.transfer.appraisal import SCOPES, Appraisal
from dualcat.transfer.cat import CAT_SCOPES, Transfer, cautious_choice
from dualcat.transfer.guarded.candidates import ACCURACY, RESCUE
from dualcat.transfer.guarded.constrained import Constrained
from dualcat.transfer.guarded.pricing import Lookahead
from dualcat.transfer.library import Library

if TYPE_CHECKING:
    import pandas as pd

STEADY = 1e-5
"""The share of its size by which an occupancy's error may move the caution."""
RETREATS = (0.0, 1e-9, 1e-6, 1e-3, 1.0)
"""How far to move toward the safest mixture, in turn, if rounding puts a policy over a limit."""
SAFEST = "safest"


@dataclass(frozen=True, eq=False, repr=False)
class GuardedTransfer(Transfer):
    """A transferred policy with its evaluation, and a proof of how near it is to the oracle.

    `source` is the candidate with the most occupancy in each state, and `fallback_states` marks
    where that is a policy of least danger. Under a `Chance`, `policy` may be a `Controller`.

    Attributes:
        expected_return: The policy's, from the start.
        caution: c·ρ of its occupancy.
        gap: A proven bound on the oracle's objective less `objective`.
        candidates: Each candidate's own objective, by name; `-inf` if it breaks a limit.
        shares: The share of the mixture that each candidate in it has.
        history: The objective before the first round and after each that was run.
        rescues: The plain solves that it took to find a feasible mixture, apart from
            `evaluations`; 0 if the candidates already had one.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> result = problem.apply(dc.guarded_transfer)
        >>> print(result.objective >= result.candidates["cat"], result.gap < 0.1)
        True True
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
        return replace(evaluate(self._task, self.policy), caution=self.caution)

    def agent(self, seed: Any = None) -> Agent:
        """Return a function that plays one episode, as `Evaluation.agent` does."""
        return as_controller(self._task, self.policy).agent(seed)

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's likeliest action, its probability, and the candidate that decided.

        A policy with memory has no such table. Its columns `most_frequent` and `frequency` only
        describe it; run `policy` or `agent()`.
        """
        if not isinstance(self.policy, Controller):
            return super().to_frame(rows)
        frame = Transfer.to_frame(replace(self, policy=self.evaluation.typical), rows)
        return frame.rename(columns={"action": "most_frequent", "probability": "frequency"})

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
    library: Library,
    task: Any,
    caution: Caution | None,
    rounds: int = 1,
    *,
    lookahead: int = 8,
    constraints: Iterable[Any] = (),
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
        constraints: Any of `Budget`, `Chance` and `caution <= limit`, which it never breaks. It is
            then no worse than any candidate that meets them, and each round is a plain solve.

    Raises:
        InfeasibleError: No policy at all meets the caution's limits and the constraints.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> result = problem.apply(dc.guarded_transfer)
        >>> round(result.objective, 2)
        -0.47
    """
    rounds = as_count(rounds, "rounds", least=0)
    lookahead = as_count(lookahead, "lookahead")
    appraisal = Appraisal(library, task, caution)
    search, history = Lookahead(appraisal), []
    program = (
        OccupancyProgram(appraisal.task, caution, limits)
        if (limits := as_limits(constraints))
        else None
    )
    with watched():
        _add_candidates(appraisal, search)
        rescues, last = search.rescue(), search.proposals[0]
        # The pricing after the last round serves only the bound and the unvisited states.
        search.sweeps = lookahead if rounds else 1 + lookahead // 2
        for mixture, _ in search.rounds():
            history.append(mixture.value)
            is_stuck = len(history) > 1 and np.array_equal(last, search.proposals[0])
            size, last = abs(search.upper) + appraisal.caution.unit, search.proposals[0]
            if len(history) > rounds or is_stuck or search.upper - mixture.value <= ACCURACY * size:
                break
            search.sweeps = lookahead if len(history) < rounds else 1 + lookahead // 2
    mixture, policy, occupancy, doubt = _within_limits(search, mixture)
    if program:
        with watched():
            return _constrained(program, search, policy, rounds)
    earned = float(np.vdot(occupancy, appraisal.rewards)) / appraisal.task.leak
    paid = appraisal.caution.value(occupancy)
    names, owners = _distinct(search.names), np.array(search.owners)[mixture.shares > 0]
    source = _deciders(mixture, owners, len(names))
    safe = [k for k, n in enumerate(search.names) if k >= len(library) and n in (SAFEST, RESCUE)]
    shares = zip(search.owners, mixture.shares.tolist(), strict=True)
    return GuardedTransfer(
        library,
        policy,
        source,
        frozen(np.isin(source, safe)),
        earned,
        paid,
        max(search.upper - earned + paid, 0.0) + doubt,
        dict(zip(names, search.objectives, strict=True)),
        {names[k]: share for k, share in shares if share},
        tuple(history),
        rescues,
        evaluations=appraisal.evaluations + search.evaluations,
        _task=appraisal.task,
    )


def _constrained(
    program: OccupancyProgram, free: Lookahead, unconstrained: Array, rounds: int
) -> GuardedTransfer:
    """Mix anew, within the constraints, the candidates of the transfer without them."""
    names = _distinct([*(free.names[owner] for owner in free.owners), "unconstrained"])
    policies = [*(column.policy for column in free.pool.columns), unconstrained]
    search = Constrained(program, dict(zip(names, policies, strict=True)))
    (found, mixture), order = search.run(rounds), list(search.objectives)
    shares = {search.names[column]: share for column, share in mixture.used()}
    source = _deciders(mixture, np.array([order.index(name) for name in shares]), len(order))
    safe = [k for k, name in enumerate(order) if k >= len(names) and name.startswith(RESCUE)]
    upper = min(search.bound, free.upper)
    return GuardedTransfer(
        free.appraisal.library,
        found.policy,
        source,
        frozen(np.isin(source, safe)),
        found.expected_return,
        found.caution,
        max(upper - found.objective, 0.0) + ACCURACY * (abs(upper) + abs(found.caution)),
        search.objectives,
        shares,
        tuple(search.history),
        search.rescues,
        evaluations=free.appraisal.evaluations + free.evaluations + len(order),
        _task=program.mdp,
    )


def _add_candidates(appraisal: Appraisal, search: Lookahead) -> None:
    """Add what the library suggests, and a policy for the states that a mixture leaves out."""
    library, problem = appraisal.library, search.problem
    for source in zip(library.names, library.compact_policies, library.occupancies, strict=True):
        search.add(*source)
    is_cheap = all(term.suits(len(library)) for term in problem.caution.terms)
    scopes = SCOPES[: None if is_cheap else 1] if problem.caution else ()
    if len(scopes) > 1:
        appraisal.q  # noqa: B018 (once it is cached, every scope shares it)
    for name, scope in (("gpi", None), *CAT_SCOPES.items()):
        if scope is None or scope in scopes:
            search.proposals = [cautious_choice(appraisal, scope)[0]]
            search.add(name, search.proposals[0])
    if max(search.objectives) == -math.inf:
        search.add(SAFEST, appraisal.safest("policy")[0])
    if problem.separable:
        reference = problem.separable[0].reference * problem.open_pairs
        search.proposals = [policy_of(reference, uniform_over(problem.usable))]
        search.add("expert", search.proposals[0])


def _within_limits(search: Lookahead, best: Mixture) -> tuple[Mixture, Array, Array, float]:
    """Return a mixture, its policy and occupancy, and how far their error can move the objective.

    The mixed occupancy stands if its flow residual proves it inside the limits. Otherwise the
    policy is evaluated as `evaluate` would, and retreats from a limit that rounding put it over.
    """
    task, caution = search.problem.mdp, search.problem.caution
    for retreat in RETREATS:
        safest = search.master.least_violation(best.columns).shares if retreat else best.shares
        mixture = replace(best, shares=best.shares + retreat * (safest - best.shares))
        occupancy = search.occupancy(mixture)
        policy, error = policy_of(occupancy, search.proposals[0]), occupancy_error(task, occupancy)
        steady = STEADY * (caution.unit or caution.value(occupancy))
        if caution.separable or not caution.doubt(occupancy, error) <= steady:
            occupancy = occupancy_of(task, policy, tolerance=search.pool.fine_enough(policy, 1e-13))
            search.evaluations, error = search.evaluations + 1, occupancy_error(task, occupancy)
        if math.isfinite(caution.value(occupancy) + (doubt := caution.doubt(occupancy, error))):
            paid = np.abs(task.rewards) * (occupancy > 0) / task.leak
            doubt += error.of(float(np.vdot(occupancy, paid)), largest(paid))
            return mixture, policy, occupancy, doubt
    raise SolverError("the caution's limits can be met only to within rounding; loosen them")


def _deciders(mixture: Mixture, owners: Array, nobody: int) -> Array:
    """Return the owner of the used column with the most occupancy in each state, or `nobody`."""
    masses = np.array([share * column.visits for column, share in mixture.used()])
    masses = np.atleast_3d(masses).sum(axis=2)
    return frozen(np.where(masses.any(axis=0), owners[masses.argmax(axis=0)], nobody))


def _distinct(names: list[str]) -> list[str]:
    """Return the names, with a prime on each that an earlier one already has."""
    seen: dict[str, None] = {}
    for name in names:
        seen[unused_name(name, seen)] = None
    return list(seen)
