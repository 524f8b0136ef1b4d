"""The study of docs/findings/four-room.md: its table and its figure, or the cost of one run."""

import argparse
import resource
import time
from pathlib import Path

from matplotlib import pyplot

import dualcat as dc
from dualcat.report import plot_learning, plot_tradeoff, study_rooms, usual_learners
from dualcat.writing import whole_file

BETAS = (-0.5, -1.0, -2.0, -4.0)
FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "four-room.png"


def time_one_run() -> None:
    rooms = dc.domains.FourRoom()
    tasks = rooms.draw_tasks(128)
    for name, learner in usual_learners().items():
        learner.on_model(rooms.mdp, rooms.features, tasks[:1], 1)
        started = time.process_time()
        run = learner.on_model(rooms.mdp, rooms.features, tasks, 20_000)
        print(f"{name}: 2.56 million steps in {time.process_time() - started:.1f} s")
    print(f"peak memory {peak_gigabytes():.1f} GB")
    dc.rasf(run.library, tasks[0], -2)
    print(f"with rasf on its library of {len(run.states):,} states: {peak_gigabytes():.1f} GB")


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_study() -> None:
    started, study = time.process_time(), study_rooms(learners=usual_learners(BETAS))
    print(study, f"in {time.process_time() - started:.0f} s")
    print(study.to_frame().round(3).to_string())
    figure, axes = pyplot.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
    for measure, ax in zip(("return", "reward", "failures"), axes.flat, strict=False):
        plot_learning(study, measure, usual_learners(), ax)
    plot_tradeoff(study, axes[1, 1])
    with whole_file(FIGURE) as draft:
        figure.savefig(draft, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", action="store_true", help="time one run of each learner instead")
    (time_one_run if parser.parse_args().time else run_study)()
