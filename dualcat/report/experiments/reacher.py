"""Every method on one Reacher task: measured in the simulator, beside the model's prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dualcat.arguments import as_positive
from dualcat.arrays import Array
from dualcat.display import Displayable
from dualcat.domains.reacher.arm import BETA, DELTA, ROUNDS, WEIGHT, Reacher
from dualcat.domains.reacher.control import policy_controller, transfer_controller
from dualcat.domains.reacher.episodes import STEPS, Episodes, checked_episodes
from dualcat.domains.reacher.geometry import as_rectangle
from dualcat.errors import InfeasibleError, ModelError
from dualcat.evaluation.evaluate import evaluate
from dualcat.report.pipeline import Pipeline
from dualcat.theory.claims.check import Claims, as_claims, check_all
from dualcat.transfer.methods import METHODS, OwnMethod, chosen_methods

FIGURES = [
    *("failure", "failure_low", "failure_high", "distance", "return"),
    *("model_failure", "model_distance", "model_return", "objective", "gap"),
]
LEEWAY = 0.05
"""The model's cells blur the rectangle's edges, which alone moves a chance by a few points."""
BLIND = ("gpi", "baseline", "rasf")
"""The methods that never see the barrier."""


@dataclass(frozen=True, eq=False, repr=False)
class ReacherComparison(Displayable):
    """The methods on one target and one rectangle.

    Attributes:
        episodes: Each method's episodes in the simulator.
        figures: Each method's row. `failure` (with its 95% interval), `distance` (the final one)
            and `return` are the simulator's; those named `model_…`, `objective` and `gap` (to the
            oracle's objective) are the model's.
        theorem1: The `gap`, `bound`, `verdict` and `reason` of Theorem 1 on the model.
        settings: The `discount`, and the barrier's `weight` and `delta`.
        time_in_danger: By source and by method, the model's discounted share, which δ limits.
        by_delta: For each δ tried, each method's share of failed episodes; empty if no policy keeps
            within that δ.
        claims: The verdict and the reason of each of the user's claims, on the model.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> report = dc.report.compare_reacher(arm, target, danger, methods=["gpi"], episodes=2)
        >>> report.episodes["gpi"].failed.shape
        (2,)
    """

    episodes: Mapping[str, Episodes]
    figures: Mapping[str, Mapping[str, float]]
    theorem1: Mapping[str, Any]
    settings: Mapping[str, float]
    time_in_danger: Mapping[str, Mapping[str, float]]
    by_delta: Mapping[float, Mapping[str, float]]
    claims: Mapping[str, Mapping[str, str]]

    @property
    def disagreements(self) -> list[str]:
        """The methods whose modelled chance of failure is well outside the simulator's interval."""
        return [
            name
            for name, row in self.figures.items()
            if not row["failure_low"] - LEEWAY
            <= row["model_failure"]
            <= row["failure_high"] + LEEWAY
        ]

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
    deltas: Iterable[float] = (),
    transfers: Mapping[str, OwnMethod] | None = None,
    claims: Claims = (),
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
        deltas: Other values of δ, at each of which the failures are counted again.
        transfers: Your own methods, as for `compare`. The arm takes the likeliest action of each
            one's interpolated policy.
        claims: Your own claims, to check on the model.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> report = dc.report.compare_reacher(arm, target, danger, methods=["gpi"], episodes=2)
        >>> list(report.episodes)
        ['oracle', 'gpi']
    """
    checked_episodes(episodes, seed)
    task, box = arm.task(target), as_rectangle(danger, target)
    others = {as_positive(other, "each of deltas") for other in deltas} - {delta}
    transfers = dict(transfers or {})
    if taken := [name for name in transfers if name in METHODS]:
        raise ModelError(f"two rows would be named {taken[0]!r}; rename one")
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

    def experiment(
        limit: float, names: Iterable[str], steps: int
    ) -> tuple[Pipeline, dict[str, Episodes]]:
        caution, runs = arm.caution(box, weight, limit), {}

        rows = Pipeline(arm.library, task, caution, arm.danger(box), None, steps)
        rows.add_oracle()
        rows.add_methods({name: chosen[name] for name in names})
        rows.add_own_methods(transfers)
        for name, found in rows.evaluations.items():
            if plan := rows.transfers.get(name):
                act = transfer_controller(
                    arm.grid, arm.library, task, caution, name, settings, plan
                )
            else:
                act = policy_controller(arm.grid, task, name, found)
            runs[name] = arm.simulate(act, target, box, episodes, seed)
        return rows, runs

    rows, runs = experiment(delta, chosen, STEPS)
    table = rows.table().rename(columns={"failure": "model_failure"})
    measured = {
        name: _measured(arm, run, rows.evaluations[name].policy) for name, run in runs.items()
    }
    table = table.join(pd.DataFrame(measured).T)
    by_delta = {float(delta): _failures(runs)}
    for other in others:
        try:
            # The model's own chance of failure is not needed again, so its horizon is 1.
            again = experiment(other, [name for name in chosen if name not in BLIND], 1)[1]
            by_delta[other] = _failures(runs | again)
        except InfeasibleError:
            by_delta[other] = {}
    wanted = as_claims(["theorem1", *(as_claims(claims) if claims else ())])
    first, *own = check_all(
        arm.library, task, rows.caution, oracle=rows.oracle, claims=wanted
    ).checks
    shares = arm.library.occupancies.sum(axis=2) @ arm.danger(box)
    return ReacherComparison(
        runs,
        table[FIGURES].to_dict("index"),
        {name: getattr(first, name) for name in ("gap", "bound", "verdict", "reason")},
        {"discount": task.discount, "weight": float(weight), "delta": float(delta)},
        {
            "sources": dict(zip(arm.library.names, shares.tolist(), strict=True)),
            "methods": table["time_in_danger"].to_dict(),
        },
        dict(sorted(by_delta.items())),
        {check.name: {"verdict": check.verdict, "reason": check.reason} for check in own},
    )


def _failures(runs: Mapping[str, Episodes]) -> dict[str, float]:
    return {name: run.means["failure"] for name, run in runs.items()}


def _measured(arm: Reacher, run: Episodes, policy: Array) -> dict[str, float]:
    low, high = run.failure_interval
    failures = {"failure": run.means["failure"], "failure_low": low, "failure_high": high}
    return failures | _beside_model(arm, run, policy)


def source_table(arm: Reacher, episodes: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return each source's final distance and return in its own task, simulated and predicted.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> len(dc.report.source_table(arm, episodes=2))
        4
    """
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
