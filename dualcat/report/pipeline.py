"""The one loop behind every comparison: run each method, time it, and measure its policy."""

import copy
import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numba.core.event import install_timer

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.chance import BoundChance
from dualcat.display import label_index
from dualcat.errors import MethodError, ModelError, located
from dualcat.evaluation.distribution import return_distribution
from dualcat.evaluation.evaluate import Evaluation, evaluate_controller
from dualcat.evaluation.limits import Usage, usage
from dualcat.evaluation.memory.controller import Controller, as_controller
from dualcat.evaluation.reach import reach_probability
from dualcat.model.endings import check_danger, check_goal, ended_states
from dualcat.model.likeness import check_alike
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_cost, as_weights, on_model
from dualcat.programs.base.flow import as_limits
from dualcat.programs.occupancy import OccupancyProgram, solve
from dualcat.programs.tail import cvar_program
from dualcat.report.tables import AT_MOST, CVAR_ORACLE
from dualcat.solvers.criteria.tail.cvar import CVaRSolution
from dualcat.solvers.solution import Solution
from dualcat.transfer.cat import Transfer
from dualcat.transfer.guarded.transfer import GuardedTransfer
from dualcat.transfer.library import Library, check_library
from dualcat.transfer.methods import NOMINAL, Method, OwnMethod

COLUMNS = (
    *("objective", "expected_return", "caution", "gap", "time_in_danger", "failure", "goal"),
    *("seconds", "evaluations", "breach", "fell_back"),
)
EVALUATION_ERROR = 1e-9
"""How far, relative to the objective's parts, two evaluations of one optimum may differ."""
MAX_REPEATED_OUTCOMES = 20_000
"""Up to this size of model, a method's first call is repeated to time it fairly."""

Result = TypeVar("Result")


class Pipeline:
    """Builds the table of one task, row by row. Call `add_oracle` first: gaps are measured to it.

    Attributes:
        planned: The task's model, which is all that the methods see.
        mdp: The model that every row is measured on: `evaluate_on`, or else `planned`.
        bound: The caution, bound to `mdp`.
        danger: The weights given or else the barriers' own, or None.
        goal: The weights given, or None.
        evaluations: By row, the policy with its values and occupancy.
        transfers: What each of our methods returned.
    """

    def __init__(
        self,
        library: Library | None,
        task: Any,
        caution: Caution | None,
        danger: Any,
        goal: Any,
        horizon: int,
        constraints: Any = (),
        evaluate_on: MDP | None = None,
    ) -> None:
        if library is None and not isinstance(task, MDP):
            raise ModelError(f"without a library, task must be an MDP, not {type(task).__name__}")
        self.library, self.task = library, task
        self.mdp = self.planned = task if library is None else check_library(library).task(task)
        if evaluate_on is not None:
            self.mdp = check_alike(self.planned, evaluate_on, "evaluate_on", "the task", True)
        self.caution, self.bound = caution, bind(caution, self.mdp)
        self.horizon = as_count(horizon, "horizon")
        if caution and danger is None:
            danger = caution.danger_in(self.mdp)
        self.constraints = as_limits(
            constraints(self.planned) if callable(constraints) else constraints
        )
        data = OccupancyProgram(self.mdp, None, self.constraints)._data
        self._limits: list[Any] = [*data.budgets, *data.limits]
        if danger is None:
            danger = next((c.danger for c in self._limits if isinstance(c, BoundChance)), None)
        self._usages: dict[Evaluation, dict[str, Usage]] = {}
        self.goal = self._checked(goal, "goal", check_goal)
        danger = self._checked(danger, "danger", check_danger)
        self.danger = None if danger is None else as_cost(self.mdp, danger, "danger")
        self.evaluations: dict[str, Evaluation] = {}
        self.transfers: dict[str, Transfer] = {}
        self._measures: dict[Evaluation, dict[str, Any]] = {}
        self._rows: dict[str, dict[str, Any]] = {}
        self.cvar_oracle: CVaRSolution | None = None

    def add_oracle(self) -> None:
        """Solve the task, keep the solution as `oracle`, and add its row."""
        self.oracle, seconds = timed(
            partial(solve, self.mdp, self.caution, self.constraints), self.mdp
        )
        self.add_policy("oracle", self.oracle.policy, self.oracle)
        self._rows["oracle"]["seconds"] = seconds

    def add_cvar_oracle(self, level: float) -> None:
        """Keep the solution with the best CVaR as `cvar_oracle`, and add its row."""
        with located("the CVaR oracle (cvar_oracle=False leaves it out)"):
            self.cvar_oracle, seconds = timed(cvar_program(self.mdp, level).solve)
        found = self.cvar_oracle
        # The solution's own objective is its CVaR, and the row's is the return less the caution.
        known = {field.name: getattr(found, field.name) for field in fields(Evaluation)}
        known["caution"] = self.bound.value(found.occupancy)
        self.add_policy(CVAR_ORACLE, found.policy, Evaluation(**known))
        self._rows[CVAR_ORACLE]["seconds"] = seconds

    def add_cvar(self, level: float) -> None:
        """Give every row so far its CVaR, and how far that lies below the CVaR oracle's."""
        cvars = {
            found: return_distribution(self.mdp, found).cvar(level) for found in self._measures
        }
        for name, row in self._rows.items():
            row["cvar"] = cvars[self.evaluations[name]]
        if best := self.cvar_oracle:
            # A row may beat the oracle's policy within its certificate, and is then the best known.
            top = max(self._rows[CVAR_ORACLE]["cvar"], min(max(cvars.values()), best.upper))
            for row in self._rows.values():
                row["cvar_gap"] = top - row["cvar"]

    def add_nominal(self) -> None:
        """Add the row of the policy that is optimal for the model that the methods plan on."""
        with located("the task's own model"):
            found, seconds = timed(
                partial(solve, self.planned, self.caution, self.constraints), self.mdp
            )
        self.add_policy(NOMINAL, found.policy)
        self._rows[NOMINAL]["seconds"] = seconds

    def add_methods(self, methods: Mapping[str, Method]) -> None:
        """Run each method, and add its row with what the task cost it."""
        for name, method in methods.items():
            if self.library is None:
                raise ModelError(f"the method {name!r} needs a library, but that is None")
            found, seconds = timed(partial(method, self.library, self.task, self.caution), self.mdp)
            self.add_policy(name, found.policy)
            self._add_costs(name, found, seconds)
            self.transfers[name] = found

    def add_own_methods(self, methods: Mapping[str, OwnMethod]) -> None:
        """Run each of the user's methods once, since it may be slow or random, and add its row."""
        for name, method in methods.items():
            # A model cannot be edited, but weights can, which would change the later rows' task.
            task = self.task if isinstance(self.task, MDP) else copy.deepcopy(self.task)
            try:
                found, seconds = timed(partial(method, self.library, task, self.caution))
            except Exception as error:
                raise MethodError(f"method {name!r} raised {error!r}") from error
            try:
                if found is None:
                    raise ModelError("it returned None")
                policy = _endless(name, as_controller(self.mdp, found))
            except ModelError as error:
                raise MethodError(f"method {name!r} returned no valid policy: {error}") from error
            self.add_policy(name, policy)
            self._add_costs(name, found, seconds)

    def add_policy(self, name: str, policy: Any, known: Evaluation | None = None) -> None:
        """Add a policy's row. One that an earlier row has too is not measured again."""
        controller = known._as_controller() if known else as_controller(self.mdp, policy)
        _endless(name, controller)
        table = known.policy if known else controller.simplest()
        tables = (each for each in self._measures if isinstance(each.policy, np.ndarray))
        is_table = isinstance(table, np.ndarray)
        found = next(
            (each for each in tables if is_table and np.array_equal(each.policy, table)), None
        )
        if found is None:
            found = known or evaluate_controller(self.mdp, controller, self.bound)
            self._measures[found] = self._measure(found)
        self.evaluations[name], self._rows[name] = found, dict(self._measures[found])

    def table(self) -> pd.DataFrame:
        """Return the rows, with `COLUMNS` and then any further ones. What is missing is NaN."""
        rows = list(self._rows.values())
        columns = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
        return pd.DataFrame(rows, label_index(list(self._rows), "method"), list(columns))

    def chance_columns(self) -> tuple[str, ...]:
        """Return the columns of the constraints that limit a chance."""
        columns = zip(self._usages[self.oracle], self._limits, strict=True)
        return tuple(name for name, limit in columns if isinstance(limit, BoundChance))

    def breaches(self) -> dict[str, str]:
        """Return, for each row that breaks a constraint or has an infinite caution, why."""
        reasons: dict[str, str] = {}
        for name, found in self.evaluations.items():
            terms = self.bound.terms if found.caution == math.inf else ()
            broken = [
                t.breach(found.occupancy) for t in terms if t.value(found.occupancy) == math.inf
            ]
            broken = broken[:1] + [
                f"it reaches {used.value:.4g}, against {limit}"
                for limit, used in self._usages[found].items()
                if not used.is_met
            ]
            if broken:
                reasons[name] = "; ".join(broken)
        return reasons

    def _add_costs(self, name: str, found: Any, seconds: float) -> None:
        self._rows[name]["seconds"] = seconds
        if isinstance(found, Transfer):
            fell_back = _fell_back(found, self.mdp)
            self._rows[name].update(evaluations=found.evaluations, fell_back=fell_back)

    def _measure(self, found: Evaluation) -> dict[str, Any]:
        row = {name: getattr(found, name) for name in ("objective", "expected_return", "caution")}
        usages = self._usages[found] = {}
        for limit in self._limits:
            used = usage(limit, found)
            name = limit.name if AT_MOST in limit.name else f"{limit.name}{AT_MOST}{used.limit:g}"
            # Two limits may print alike, and each needs its own column and its own check.
            usages[f"{name} (limit {len(usages)})" if name in usages else name] = used
        breach = found.caution == math.inf or not all(used.is_met for used in usages.values())
        row.update(gap=_gap(self.oracle, found), breach=breach, fell_back=False)
        row.update({name: used.value for name, used in usages.items()})
        if self.danger is not None:
            weights = self.danger.reshape(self.mdp.n_states, -1)
            row["time_in_danger"] = float((found.occupancy * weights).sum())
        for name, target in (("failure", self.danger), ("goal", self.goal)):
            if target is not None:
                row[name] = reach_probability(self.mdp, found.policy, target, self.horizon)
        return row

    def _checked(self, given: Any, name: str, check: Callable[[MDP, Array], None]) -> Array | None:
        if given is None:
            return None
        weights = on_model(self.mdp, as_weights(given, name), name)
        if weights.ndim == 1:
            check(self.mdp, weights > 0)
        return weights


def timed(call: Callable[[], Result], mdp: MDP | None = None) -> tuple[Result, float]:
    """Return a call's result and its seconds, without what only a process's first call pays.

    On a small `mdp` that would be nearly all of the time, so there such a call is repeated.
    """
    compiling: list[float] = []
    modules, started = len(sys.modules), time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        result = call()
    seconds = time.perf_counter() - started - sum(compiling)
    was_first = compiling or len(sys.modules) > modules
    if was_first and mdp is not None and mdp.dynamics.n_outcomes <= MAX_REPEATED_OUTCOMES:
        started = time.perf_counter()
        call()
        seconds = time.perf_counter() - started
    return result, seconds


def _endless(name: str, controller: Controller) -> Controller:
    """Return a row's controller, unless it has a horizon."""
    if controller.then is None:
        raise ModelError(
            f"the policy {name!r} ends after {len(controller.steps)} steps, but the oracle's "
            "objective counts all; give one that goes on for ever"
        )
    return controller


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
