"""Every method on one Reacher task: measured in the simulator, beside the model's prediction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dualcat.arguments import as_choice, as_number
from dualcat.display import Displayable
from dualcat.domains.reacher.arm import BETA, DELTA, ROUNDS, WEIGHT, Reacher
from dualcat.domains.reacher.control import METHODS
from dualcat.domains.reacher.episodes import Episodes, checked_episodes
from dualcat.evaluation.evaluate import evaluate
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.check import check_theorem1

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ReacherComparison(Displayable):
    """The methods on one target and one rectangle.

    Attributes:
        episodes: Each method's episodes in the simulator.
        figures: Each method's row. `failure` (with its 95% interval), `distance` (the final one)
            and `return` are the simulator's; those named `model_…`, `objective` and `gap` (to the
            oracle's objective) are the model's.
        theorem1: The `gap`, `bound`, `verdict` and `reason` of Theorem 1 on the model.
    """

    episodes: Mapping[str, Episodes]
    figures: Mapping[str, Mapping[str, float]]
    theorem1: Mapping[str, Any]

    def summary(self) -> dict[str, object]:
        """Return the task, the number of episodes and Theorem 1's verdict."""
        run = self.episodes["oracle"]
        task = {"target": run.target, "danger": tuple(run.danger or ())}
        return {**task, "episodes": len(run.paths), "theorem1": self.theorem1["verdict"]}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each method."""
        import pandas as pd

        return pd.DataFrame(self.figures).T.rename_axis("method")[:rows]


def compare_reacher(
    arm: Reacher,
    target: Any,
    danger: Any,
    *,
    methods: Iterable[str] | None = None,
    weight: float = WEIGHT,
    delta: float = DELTA,
    rounds: int = ROUNDS,
    beta: float | None = None,
    episodes: int = 100,
    seed: int = 0,
) -> ReacherComparison:
    """Run the oracle and each transfer method on the same seeded episodes.

    Args:
        arm: The model and its sources.
        target: (x, y).
        danger: The rectangle `(x0, x1, y0, y1)`.
        methods: Those to run beside the oracle; by default all, with `"rasf"` if `beta` is given.
        weight: The barrier's c.
        delta: The barrier's δ.
        rounds: Those of guarded transfer.
        beta: RaSF's β.
        episodes: How many for each method.
        seed: The first episode's seed.
    """
    checked_episodes(episodes, seed)
    if methods is None:
        methods = [method for method in METHODS if method != "rasf" or beta is not None]
    listed = [methods] if isinstance(methods, str) else methods
    chosen = dict.fromkeys(as_choice(name, METHODS, "method") for name in ("oracle", *listed))
    caution, runs, figures = arm.caution(danger, weight, delta), {}, {}
    beta = BETA if beta is None else as_number(beta, "beta")
    for method in chosen:
        controller = arm.controller(
            target, danger, method, weight=weight, delta=delta, rounds=rounds, beta=beta
        )
        if isinstance(plan := controller.plan, Solution):
            oracle = plan
        run = runs[method] = arm.simulate(controller, target, danger, episodes, seed)
        measured, predicted = run.means, arm.predict(plan.policy, target, danger)
        objective = (
            oracle if plan is oracle else evaluate(oracle.mdp, plan.policy, caution)
        ).objective
        low, high = run.failure_interval
        figures[method] = {
            "failure": measured["failure"],
            "failure_low": low,
            "failure_high": high,
            **measured,
            **{f"model_{name}": value for name, value in predicted.items()},
            "objective": objective,
            "gap": oracle.objective - objective,
        }
    check = check_theorem1(arm.library, oracle.mdp, caution, oracle=oracle)
    theorem1 = {name: getattr(check, name) for name in ("gap", "bound", "verdict", "reason")}
    return ReacherComparison(runs, figures, theorem1)


def source_table(arm: Reacher, episodes: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return each source's final distance and return in its own task, simulated and predicted."""
    import pandas as pd

    rows, library = {}, arm.library
    for name, target, policy in zip(library.names, arm.sources, library.policies, strict=True):
        q = evaluate(arm.task(target), policy).q
        predicted = arm.predict(policy, target)
        rows[name] = arm.simulate(q, target, None, episodes, seed).means | {
            f"model_{figure}": value for figure, value in predicted.items()
        }
    columns = ["distance", "return", "model_distance", "model_return"]
    return pd.DataFrame(rows).T[columns].rename_axis("source")
