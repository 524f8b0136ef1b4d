"""The main job: every source and transfer method, measured against the oracle."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError, located
from dualcat.evaluation.evaluate import evaluate_bound
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.tail import as_level
from dualcat.model.mdp import MDP
from dualcat.report.comparison import Comparison
from dualcat.report.pipeline import Pipeline
from dualcat.report.tables import CVAR_ORACLE
from dualcat.theory.claims.check import Checks, Claims, as_claims, check_all, shipped_claims
from dualcat.theory.claims.claim import NOT_APPLICABLE, Check, Claim
from dualcat.theory.claims.reading import Reading
from dualcat.transfer.library import Library
from dualcat.transfer.methods import (
    METHODS,
    NOMINAL,
    OwnMethod,
    chosen_methods,
    default_methods,
    transfer_methods,
)
from dualcat.transfer.rasf import best_baseline_weight


def compare(
    library: Library | None,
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
    transfers: Mapping[str, OwnMethod] | None = None,
    policies: Mapping[str, Any] | None = None,
    constraints: Any = (),
    evaluate_on: MDP | None = None,
    cvar: float | None = None,
    cvar_oracle: bool = True,
    claims: Claims = (),
    reading: Mapping[str, Any] | None = None,
) -> Comparison:
    """Measure each source and transfer method against the oracle, and check the bounds.

    Args:
        library: The sources, or None to measure only your own methods and policies.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        caution: c·ρ, or None.
        danger: What counts as failure: a mask or weights, `(S,)` or `(S, A)`. By default it is
            the barrier's, or else the first `Chance`'s.
        goal: What counts as success, in the same form.
        horizon: The steps within which failure and success are counted.
        methods: Some of `"gpi"`, `"cat"`, `"cat_state"`, `"cat_action"`, `"baseline"`, `"rasf"`
            and `"guarded"`; by default all that apply.
        beta: RaSF's β, which adds its row.
        baseline: The weight on the return's variance in the paper's baseline. By default it is
            tuned on the task: the best of c and six weights that suit the size of the returns.
        rounds: Those of guarded transfer.
        transfers: Your own methods by name. Each is called once with `(library, task, caution)`
            as given here, is timed, and returns a policy in any form that `evaluate` takes.
        policies: Your own fixed policies by name, each of which gets a row.
        constraints: A list of `Budget`, `Chance` and `caution <= limit`, or a function from the
            task's MDP to one. The oracle and guarded transfer keep to them, and the table shows
            which other rows break them. The bounds are then not applicable.
        evaluate_on: The true model, if the task's is wrong: an MDP with the same states, actions
            and discount. The methods plan on `task`, but every row is measured with this model's
            dynamics, rewards and start, and the oracle is this model's. The task's own optimum
            gets the row `"nominal"`. The bounds are then not applicable.
        cvar: A level in (0, 1], which adds the column `cvar`: the mean of that share of each row's
            worst returns, as `return_distribution` measures it.
        cvar_oracle: Whether `cvar` also adds the row `"cvar_oracle"`, the policy of `cvar_program`,
            and the column `cvar_gap`. That oracle ignores the caution and the constraints.
        claims: Your own `theory.Claim`s, to check beside the shipped ones.
        reading: Options for the checks; see `theory.Reading`.

    Raises:
        InfeasibleError: If no policy meets the limits, so that there is no oracle.
        MethodError: If one of `transfers` raises, or returns no valid policy.
        ModelError: If no episode enters the goal, or moves meant for the goal or the danger go
            elsewhere: to `"terminal"`, for instance, as Taxi's deliveries do.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> report = dc.compare(None, mdp, None, policies={"stay": [0, 0], "go": [1, 1]})
        >>> report.table["gap"].round(3).to_dict()
        {'oracle': 0.0, 'stay': 9.0, 'go': 0.0}
    """
    level = None if cvar is None else as_level(cvar)
    rows = Pipeline(
        library,
        task,
        caution,
        danger,
        goal,
        horizon,
        constraints=constraints,
        evaluate_on=evaluate_on,
    )
    is_misled = rows.mdp is not rows.planned
    ours = (*METHODS, NOMINAL) if is_misled else METHODS
    ours = ours if level is None else (*ours, CVAR_ORACLE)
    names = default_methods(library, rows.bound, beta) if methods is None else methods
    transfers, policies = _by_name(transfers, "transfers"), _by_name(policies, "policies")
    others = [*ours[len(METHODS) :], *transfers, *policies]
    chosen = chosen_methods(names, beta, baseline or 0.0, rounds, others, rows.constraints)
    options = Reading.of(**(reading or {})).options
    shipped = shipped_claims(library is not None and library.is_carried)
    checked = as_claims([*shipped, *(as_claims(claims) if claims else ())])
    given = () if library is None else library.names
    sources = tuple(f"source {name}" if name in ours else name for name in given)
    _check_rows([*ours, *sources], transfers, policies)
    fixed = {}
    for name, policy in policies.items():
        with located(f"the policy {name!r}"):
            fixed[name] = as_controller(rows.mdp, policy)

    rows.add_oracle()
    if library is None:
        check = partial(not_applicable, checked, "there is no library")
    elif is_misled:
        check = partial(not_applicable, checked, "the methods plan on a wrong model")
    elif rows.constraints:
        check = partial(not_applicable, checked, "the theory allows no constraints")
    else:
        check = partial(
            check_all, library, task, caution, oracle=rows.oracle, claims=checked, **options
        )
    if library is not None:
        for name, policy, visits in zip(
            sources, library.policies, library.occupancies, strict=True
        ):
            known = evaluate_bound(rows.mdp, policy, rows.bound, visits=visits.sum(axis=1))
            rows.add_policy(name, policy, known)
    if is_misled:
        rows.add_nominal()
    if level and cvar_oracle:
        rows.add_cvar_oracle(level)
    if library is not None and baseline is None and "baseline" in chosen:
        baseline = best_baseline_weight(library, task, caution, rows.constraints)
        chosen["baseline"] = transfer_methods(baseline=baseline)["baseline"]
    rows.add_methods(chosen)
    rows.add_own_methods(transfers)
    for name, policy in fixed.items():
        rows.add_policy(name, policy)
    if level:
        rows.add_cvar(level)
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
        check,
        rows.planned if is_misled else None,
        level,
        rows.cvar_oracle,
        baseline if "baseline" in chosen else None,
        rows.chance_columns(),
    )


def not_applicable(claims: Iterable[Claim], reason: str) -> Checks:
    """Return the checks of a comparison about which the theory says nothing, for this reason."""
    return Checks(tuple(Check(claim, None, NOT_APPLICABLE, reason) for claim in claims))


def _by_name(given: Mapping[str, Any] | None, argument: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"{argument} must map each row's name to a policy or method, as a dict")
    named = {str(name): value for name, value in (given or {}).items()}
    if len(named) < len(given or {}):
        raise ModelError(f"two rows of {argument} would be named alike; rename one")
    return named


def _check_rows(
    taken: Iterable[str], transfers: Mapping[str, Any], policies: Mapping[str, Any]
) -> None:
    names = [*taken, *transfers, *policies]
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ModelError(f"two rows would be named {repeated[0]!r}; rename one")
    if strays := [name for name, method in transfers.items() if not callable(method)]:
        raise ModelError(
            f"the method {strays[0]!r} must be a function of (library, task, caution); "
            "a fixed policy goes in policies="
        )
