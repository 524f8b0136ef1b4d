"""The Four-Room study: Q-learning, successor features and RaSF on a sequence of random tasks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.domains.rooms import EPISODE_STEPS, FEATURES, FourRoom
from dualcat.errors import ModelError
from dualcat.evaluation.intervals import mean_and_margin
from dualcat.progress import progress_bar
from dualcat.transfer.learning.learner import Learner, Learning

MEASURES = {
    "return": "discounted return per episode",
    "reward": "reward per task",
    "failures": "failures per task",
    "goals": "goals reached per task",
}


@dataclass(frozen=True, eq=False, repr=False)
class RoomsStudy(Displayable):
    """What each learner earned while it learned, exploration included.

    Attributes:
        learners: The settings, by name.
        results: By name and then by measure, a `(seeds, tasks)` table.
        optimum: Each task's best expected discounted return, `(seeds, tasks)`.

    Examples:
        >>> rooms = dc.domains.FourRoom("S 1 x G")
        >>> study = dc.report.study_rooms(rooms, seeds=2, tasks=2, steps=200)
        >>> len(study.to_frame())  # a row for each learner
        3
    """

    learners: Mapping[str, Learner]
    results: Mapping[str, Mapping[str, Array]]
    optimum: Array

    def summary(self) -> dict[str, object]:
        """Return the study's size, and the mean of the tasks' optimal returns."""
        seeds, tasks = self.optimum.shape
        return {"seeds": seeds, "tasks": tasks, "optimal_return": float(self.optimum.mean())}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each measure's mean over tasks and seeds, and half its 95% interval over seeds."""
        records: dict[str, dict[str, Array]] = {name: {} for name in self.results}
        for name, row in records.items():
            for measure, table in self.results[name].items():
                row[measure], row[f"{measure} ±"] = mean_and_margin(table.mean(axis=1))
        return pd.DataFrame.from_dict(records, orient="index").rename_axis("learner")[:rows]


def study_rooms(
    rooms: FourRoom | None = None,
    learners: Mapping[str, Learner] | None = None,
    *,
    seeds: int = 10,
    tasks: int = 128,
    steps: int = 20_000,
) -> RoomsStudy:
    """Run each learner on the same random tasks, which each seed draws afresh.

    Args:
        rooms: The domain; by default `FourRoom()`.
        learners: By name; by default `usual_learners()`.
        seeds: The number of independent runs, at least 2.
        tasks: The number of tasks in a run.
        steps: The number of steps in each task.

    Examples:
        >>> rooms = dc.domains.FourRoom("S 1 x G")
        >>> study = dc.report.study_rooms(rooms, seeds=2, tasks=2, steps=200)
        >>> list(study.learners)
        ['Q-learning', 'SF', 'RaSF, β = -2']
    """
    count, rooms = as_count(seeds, "seeds", 2), rooms or FourRoom()
    learners = usual_learners() if learners is None else learners
    if not isinstance(learners, Mapping) or {type(each) for each in learners.values()} != {Learner}:
        raise ModelError('learners must name each Learner, as in {"RaSF": Learner(beta=-2)}')
    runs: dict[str, list[Array]] = {name: [] for name in learners}
    optimum = []
    for seed in progress_bar(range(count), "seeds"):
        # The tasks take a stream of their own, apart from the learners' exploration.
        weights = rooms.draw_tasks(tasks, np.random.default_rng([seed, 2]))
        for name, learner in learners.items():
            run = learner.on_model(
                rooms.mdp, rooms.features, weights, steps, episode_steps=EPISODE_STEPS, seed=seed
            )
            runs[name].append(_measures(run))
        optimum.append([rooms.optimal_return(each) for each in weights])
    results = {
        name: dict(zip(MEASURES, map(frozen, np.stack(tables, axis=1)), strict=True))
        for name, tables in runs.items()
    }
    return RoomsStudy(dict(learners), results, frozen(np.array(optimum)))


def usual_learners(betas: Iterable[float] = (-2.0,)) -> dict[str, Learner]:
    """Return Q-learning, risk-neutral SF Q-learning, and RaSF at each β.

    Examples:
        >>> list(dc.report.usual_learners(betas=[-1]))
        ['Q-learning', 'SF', 'RaSF, β = -1']
    """
    cautious = {f"RaSF, β = {beta:g}": Learner(beta) for beta in betas}
    return {"Q-learning": Learner(transfer=False), "SF": Learner(), **cautious}


def _measures(run: Learning) -> Array:
    totals = dict(zip(FEATURES, run.feature_totals.T, strict=True))
    return np.array([run.returns, run.rewards, totals["failure"], totals["goal"]])
