"""The main job: every source and transfer method, measured against the oracle."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import evaluate_bound
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_policy
from dualcat.report.comparison import Comparison
from dualcat.report.pipeline import Pipeline
from dualcat.theory.claims.check import check_all
from dualcat.theory.claims.reading import Reading
from dualcat.transfer.library import Library
from dualcat.transfer.methods import METHODS, chosen_methods, default_methods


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
        ModelError: If no episode enters the goal, or moves meant for the goal or the danger go
            elsewhere: to `"terminal"`, for instance, as Taxi's deliveries do.
    """
    rows = Pipeline(library, task, caution, danger, goal, horizon)
    names = default_methods(library, rows.bound, beta) if methods is None else methods
    chosen = chosen_methods(
        names, beta, rows.bound.weight if baseline is None else baseline, rounds
    )
    options = Reading.of(**(reading or {})).options
    sources = tuple(f"source {name}" if name in METHODS else name for name in library.names)
    own = _own_policies(policies or {}, sources, rows.mdp)

    rows.add_oracle()
    for name, policy, occupancy in zip(sources, library.policies, library.occupancies, strict=True):
        known = evaluate_bound(rows.mdp, policy, rows.bound, visits=occupancy.sum(axis=1))
        rows.add_policy(name, policy, known)
    rows.add_methods(chosen)
    for name, policy in own.items():
        rows.add_policy(name, policy)
    table = rows.table()
    table.attrs["sources"] = sources
    return Comparison(
        table,
        rows.oracle,
        rows.evaluations,
        rows.breaches(),
        sources,
        caution,
        rows.danger,
        rows.goal,
        rows.horizon,
        partial(check_all, library, task, caution, oracle=rows.oracle, **options),
    )


def _own_policies(policies: Mapping[str, Any], sources: Iterable[str], mdp: MDP) -> dict[str, Any]:
    if not isinstance(policies, Mapping):
        raise ModelError("policies must map each row's name to a policy")
    names = [*METHODS, *sources, *map(str, policies)]
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ModelError(f"two rows would be named {repeated[0]!r}; rename one")
    return {str(name): as_policy(mdp, policy) for name, policy in policies.items()}
