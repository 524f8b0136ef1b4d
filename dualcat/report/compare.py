"""The main job: every source and transfer method, measured against the oracle."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from dualcat.cautions.caution import Caution
from dualcat.display import label_index
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound
from dualcat.model.endings import ended_states
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy
from dualcat.programs.occupancy import solve
from dualcat.report.comparison import COLUMNS, METHODS, Comparison
from dualcat.report.measures import Yardstick
from dualcat.report.methods import chosen_methods, timed
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.check import check_all
from dualcat.theory.claims.reading import Reading
from dualcat.transfer.cat import Transfer
from dualcat.transfer.guarded.transfer import GuardedTransfer
from dualcat.transfer.library import Library, check_library

EVALUATION_ERROR = 1e-9
"""How far, relative to the objective's parts, two evaluations of one optimum may differ."""


def compare(
    library: Library,
    task: Any,
    caution: Caution | None,
    danger: Any = None,
    goal: Any = None,
    horizon: int = 100,
    *,
    methods: Iterable[str] | None = None,
    beta: float | None = None,
    baseline: float | None = None,
    rounds: int = 1,
    policies: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Comparison:
    """Measure each source and transfer method against the oracle, and check the bounds.

    Args:
        library: The sources.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        caution: c·ρ, or None.
        danger: What counts as failure: a mask or weights, `(S,)` or `(S, A)`. By default it is
            the barrier's.
        goal: What counts as success, in the same form.
        horizon: The steps within which failure and success are counted.
        methods: Some of `"gpi"`, `"cat"`, `"cat_state"`, `"cat_action"`, `"baseline"`, `"rasf"`
            and `"guarded"`; by default all that apply.
        beta: RaSF's β, which adds its row.
        baseline: The weight on the return's variance in the paper's baseline; by default c.
        rounds: Those of guarded transfer.
        policies: Your own policies by name, each of which gets a row.
        reading: Options for the checks; see `theory.Reading`.

    Raises:
        InfeasibleError: If no policy meets the caution, so that there is no oracle.
        ModelError: If no episode enters the goal, or none enters the danger because the moves
            meant for it go elsewhere: to `"terminal"`, for instance, as Taxi's deliveries do.
    """
    import pandas as pd

    mdp = check_library(library).task(task)
    yardstick = Yardstick(mdp, caution, danger, goal, horizon)
    calls = chosen_methods(
        library, task, caution, methods, beta=beta, baseline=baseline, rounds=rounds
    )
    options = Reading.of(**(reading or {})).options
    sources = [f"source {name}" if name in METHODS else name for name in library.names]
    own = _own_policies(policies or {}, sources, yardstick)
    evaluations: dict[str, Evaluation] = {}
    rows: dict[str, dict[str, Any]] = {}

    def add(name: str, policy: Any, known: Evaluation | None, **costs: Any) -> None:
        evaluations[name], measures = yardstick.measure(policy, known)
        gap = _gap(oracle, evaluations[name])
        flags = {"breach": measures["caution"] == math.inf, "fell_back": False}
        rows[name] = measures | {"gap": gap} | flags | costs

    oracle, seconds = timed(partial(solve, mdp, caution), mdp)
    add("oracle", oracle.policy, oracle, seconds=seconds)
    for name, policy, occupancy in zip(sources, library.policies, library.occupancies, strict=True):
        add(name, policy, evaluate_bound(mdp, policy, yardstick.caution, visits=occupancy.sum(1)))
    for name, call in calls.items():
        found, seconds = timed(call, mdp)
        costs = {"seconds": seconds, "evaluations": found.evaluations}
        add(name, found.policy, None, fell_back=_fell_back(found, mdp), **costs)
    for name, policy in own.items():
        add(name, policy, None)
    table = pd.DataFrame(list(rows.values()), label_index(list(rows), "method"), COLUMNS)
    table.attrs["sources"] = tuple(sources)
    return Comparison(
        table,
        oracle,
        evaluations,
        {name: why for name, found in evaluations.items() if (why := yardstick.breach(found))},
        tuple(sources),
        caution,
        yardstick.danger,
        yardstick.goal,
        yardstick.horizon,
        partial(check_all, library, task, caution, oracle=oracle, **options),
    )


def _own_policies(
    policies: Mapping[str, Any], sources: list[str], yardstick: Yardstick
) -> dict[str, Any]:
    if not isinstance(policies, Mapping):
        raise ModelError("policies must map each row's name to a policy")
    names = [*METHODS, *sources, *map(str, policies)]
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ModelError(f"two rows would be named {repeated[0]!r}; rename one")
    return {str(name): as_policy(yardstick.task, policy) for name, policy in policies.items()}


def _fell_back(found: Transfer, mdp: MDP) -> bool:
    """Say whether the caution left a method with no source to follow, before the episode's end."""
    if isinstance(found, GuardedTransfer):
        return found.rescues > 0
    return found.fell_back and bool((found.fallback_states & ~ended_states(mdp)).any())


def _gap(oracle: Solution, found: Evaluation) -> float:
    """Return the oracle's lead. Only what its certificate leaves open is rounded up to 0."""
    gap = oracle.objective - found.objective
    noise = EVALUATION_ERROR * (abs(oracle.expected_return) + abs(oracle.caution))
    return 0.0 if -(oracle.gap or 0.0) - noise <= gap < 0 else gap
