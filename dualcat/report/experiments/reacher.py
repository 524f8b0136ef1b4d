"""Every method on one Reacher task: measured in the simulator, beside the model's prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dualcat.arrays import Array
from dualcat.display import Displayable
from dualcat.domains.reacher.arm import BETA, DELTA, ROUNDS, WEIGHT, Reacher
from dualcat.domains.reacher.control import policy_controller, transfer_controller
from dualcat.domains.reacher.episodes import STEPS, Episodes, checked_episodes
from dualcat.domains.reacher.geometry import as_rectangle
from dualcat.evaluation.evaluate import evaluate
from dualcat.report.pipeline import Pipeline
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.check import check_theorem1
from dualcat.transfer.cat import Transfer
from dualcat.transfer.methods import METHODS, chosen_methods

FIGURES = [
    *("failure", "failure_low", "failure_high", "distance", "return"),
    *("model_failure", "model_distance", "model_return", "objective", "gap"),
]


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
        methods: Those of `compare` to run beside the oracle. By default `"baseline"` is left out,
            and so is `"rasf"` unless `beta` is given.
        weight: The barrier's c.
        delta: The barrier's δ.
        rounds: Those of guarded transfer.
        beta: RaSF's β.
        episodes: How many for each method.
        seed: The first episode's seed.
    """
    checked_episodes(episodes, seed)
    task, box = arm.task(target), as_rectangle(danger, target)
    caution, runs = arm.caution(box, weight, delta), {}
    if methods is None:
        # The paper's experiment on Reacher has neither the baseline nor RaSF.
        methods = [name for name in METHODS if name not in ("baseline", "rasf")]
        methods += ["rasf"] * (beta is not None)
    settings: dict[str, Any] = {
        "beta": BETA if beta is None else beta,
        "baseline": weight,
        "rounds": rounds,
    }
    chosen = chosen_methods(methods, **settings)

    def simulated(method: str, plan: Solution | Transfer) -> dict[str, float]:
        if isinstance(plan, Solution):
            act = policy_controller(arm.grid, task, method, plan)
        else:
            act = transfer_controller(arm.grid, arm.library, task, caution, method, settings, plan)
        run = runs[method] = arm.simulate(act, target, box, episodes, seed)
        low, high = run.failure_interval
        interval = {"failed": run.means["failure"], "failure_low": low, "failure_high": high}
        return interval | _beside_model(arm, run, plan.policy)

    rows = Pipeline(arm.library, task, caution, arm.danger(box), None, STEPS, simulated)
    rows.add_oracle()
    rows.add_methods(chosen)
    table = rows.table().rename(columns={"failure": "model_failure", "failed": "failure"})
    check = check_theorem1(arm.library, task, caution, oracle=rows.oracle)
    theorem1 = {name: getattr(check, name) for name in ("gap", "bound", "verdict", "reason")}
    return ReacherComparison(runs, table[FIGURES].to_dict("index"), theorem1)


def source_table(arm: Reacher, episodes: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return each source's final distance and return in its own task, simulated and predicted."""
    rows, library = {}, arm.library
    for name, target, policy in zip(library.names, arm.sources, library.policies, strict=True):
        q = evaluate(arm.task(target), policy).q
        rows[name] = _beside_model(arm, arm.simulate(q, target, None, episodes, seed), policy)
    return pd.DataFrame(rows).T.rename_axis("source")


def _beside_model(arm: Reacher, run: Episodes, policy: Array) -> dict[str, float]:
    """Return the episodes' final distance and return, and what the model expects of them."""
    predicted, names = arm.predict(policy, run.target), ("distance", "return")
    measured = {name: run.means[name] for name in names}
    return measured | {f"model_{name}": predicted[name] for name in names}
