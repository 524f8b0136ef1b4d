"""Risk-aware successor features (RaSF): GPI on the entropic utility of the sources' returns."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, get_args

import numpy as np

from dualcat.arguments import as_choice, as_non_negative, as_number, listed
from dualcat.arrays import Array, largest
from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError
from dualcat.evaluation.distribution import return_distribution
from dualcat.evaluation.evaluate import evaluate
from dualcat.evaluation.limits import usage
from dualcat.evaluation.utility import action_utilities
from dualcat.model.mdp import MDP
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.progress import watched
from dualcat.transfer.appraisal import Appraisal
from dualcat.transfer.cat import Transfer, greedy_over
from dualcat.transfer.family import check_same_family
from dualcat.transfer.library import Library, check_library
from dualcat.transfer.ties import risk_aware_optimum

Scores = Literal["mean_variance", "entropic", "categorical"]

BASELINE_MULTIPLES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
NO_DEVIATION = 1e-6
"""A deviation below this share of the values may be only their rounding."""


def rasf(
    library: Library,
    task: Any,
    beta: float,
    scores: Scores = "mean_variance",
    *,
    atoms: int = 51,
) -> Transfer:
    """Return the policy that is greedy for the best of the sources' utilities (risk-aware GPI).

    Args:
        library: The sources; a learned one needs covariances, and has only the default scores.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        beta: Negative to avoid risk, 0 for plain GPI, positive to seek risk; in 1/reward.
        scores: `"mean_variance"` is ψᵀw + (β/2)·wᵀΣw, the utility's expansion to second order.
            `"entropic"` is the exact utility, and `"categorical"` that of `return_distribution`.
        atoms: The size of the categorical support.

    Examples:
        >>> problem = dc.report.load_problem("rasf_traps")
        >>> task = problem.tests[0].mdp
        >>> policy = dc.rasf(problem.library, task, beta=-0.1).policy
        >>> round(dc.evaluate(task, policy).expected_return, 1)
        8.4
    """
    (table,), evaluations = _score(library, task, [beta], scores, atoms)
    return replace(greedy_over(library, table), evaluations=evaluations)


def variance_baseline(library: Library, task: Any, weight: float) -> Transfer:
    """Return the paper's baseline: CAT with the variance of the return σⱼ²(s, a) in place of ρ.

    Args:
        library: The sources.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        weight: c ≥ 0.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> test = problem.tests[0]
        >>> policy = dc.variance_baseline(problem.library, test.mdp, weight=1).policy
        >>> round(dc.evaluate(test.mdp, policy).expected_return, 1)
        3.0
    """
    # Q − c·σ² is RaSF's mean-variance score at β = −2c.
    return rasf(library, task, -2 * as_non_negative(weight, "weight"))


def best_baseline_weight(
    library: Library, task: Any, caution: Caution | None, constraints: Sequence[Any] = ()
) -> float:
    """Return the weight, of a few, at which `variance_baseline` does best.

    A policy that meets the constraints beats one that does not, and then the objective decides.
    The weight is in 1/reward, so those tried are multiples of 1/σ, for a typical deviation σ of
    the sources' returns. The caution's own weight is tried too, and wins a tie.
    """
    appraisal = Appraisal(library, task, caution)
    variances, own = library.return_variances(task, appraisal.values), appraisal.caution.weight
    deviation = math.sqrt(variances[:, library.allowed].mean())
    if not (caution or constraints) or deviation <= NO_DEVIATION * largest(appraisal.values):
        return own
    data = OccupancyProgram(appraisal.task, None, constraints)._data
    limits: list[Any] = [*data.budgets, *data.limits]

    @cache
    def merit(actions: bytes) -> tuple[bool, float]:
        found = evaluate(appraisal.task, np.frombuffer(actions, np.intp), caution)
        return all(usage(limit, found).is_met for limit in limits), found.objective

    def score(weight: float) -> tuple[bool, float]:
        return merit(greedy_over(library, appraisal.q - weight * variances).actions.tobytes())

    return max([own, *(multiple / deviation for multiple in BASELINE_MULTIPLES)], key=score)


def risk_scores(
    library: Library,
    task: Any,
    betas: Iterable[float],
    scores: Scores = "mean_variance",
    *,
    atoms: int = 51,
) -> Iterator[Array]:
    """Return the `(n, S, A)` scores of `rasf` for each β in turn, sharing the work between them.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> library = dc.Library.from_tasks([mdp])
        >>> neutral, averse = dc.transfer.risk_scores(library, mdp, [0, -1])
        >>> print(averse.shape, (averse <= neutral).all())
        (1, 5, 2) True
    """
    return _score(library, task, listed(betas, "betas"), scores, atoms)[0]


def _score(
    library: Library, task: Any, betas: list[float], scores: Scores, atoms: int
) -> tuple[Iterator[Array], int]:
    """Return the tables, and the policy evaluations (of a mean or of its spread) that one costs."""
    levels = [as_number(beta, "beta") for beta in betas]
    as_choice(scores, get_args(Scores), "scores")
    if scores == "mean_variance":
        if check_library(library).mdp is None:
            means, values, cost = library.action_values(task), None, 0
        else:
            appraisal = Appraisal(library, task)
            means, values = appraisal.q, appraisal.values
            cost = appraisal.evaluations + len(library) * any(levels)
        variances = library.return_variances(task, values) if any(levels) else 0.0
        return (means + beta / 2 * variances for beta in levels), cost
    if check_library(library).mdp is None:
        raise ModelError(f"{scores} scores need a model; a learned library has only mean_variance")
    mdp, policies = library.task(task), library.policies
    scorers: list[Callable[[float], Array]]
    if scores == "entropic":
        scorers = [partial(action_utilities, mdp, policy) for policy in policies]
    else:
        scorers = [return_distribution(mdp, policy, atoms).action_utilities for policy in policies]
    return (np.array([score(beta) for score in scorers]) for beta in levels), 2 * len(library)


def risk_aware_library(
    tasks: Iterable[MDP], beta: float, features: Any = None, *, names: Iterable[str] | None = None
) -> Library:
    """Return the library of the tasks' risk-aware optima, as RaSF trains its sources.

    Each is optimal for V(s) = max_a U_β[r + γ·V(s′)]. Holding β fixed makes the optimum stationary;
    that of `entropic_program` is not, since its aversion fades as βγᵗ.

    Args:
        tasks: MDPs that differ only in reward.
        beta: Negative to avoid risk.
        features: As for `Library`.
        names: A name for each source.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> library = dc.risk_aware_library([mdp], beta=-1, names=["averse"])
        >>> library.policies[0].argmax(axis=1)
        array([0, 0, 1, 1, 1])
    """
    given, beta = listed(tasks, "tasks"), as_number(beta, "beta")
    for place, task in enumerate(given):
        if not isinstance(task, MDP):
            raise ModelError(f"source {place} must be an MDP, not {type(task).__name__}")
        check_same_family(given[0], task, f"source {place}")
    with watched():
        policies = [risk_aware_optimum(task, beta) for task in given]
    return Library(given[0], policies, features, tasks=given, names=names)
