"""The figures of the Four-Room study."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from dualcat.arguments import as_choice
from dualcat.arrays import Array
from dualcat.evaluation.intervals import mean_and_margin
from dualcat.report.experiments.rooms import MEASURES, RoomsStudy
from dualcat.report.plots.style import axes_or_new, colour_of, draw_band, literal
from dualcat.transfer.learning.learner import Learner

Measure = Literal["return", "reward", "failures", "goals"]


def plot_learning(
    study: RoomsStudy,
    measure: Measure = "return",
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a measure's mean over the tasks so far, with 95% bands over the seeds.

    The return is drawn under the exact optimum. `names` picks some of the learners.

    Examples:
        >>> rooms = dc.domains.FourRoom("S 1 x G")
        >>> study = dc.report.study_rooms(rooms, seeds=2, tasks=2, steps=200)
        >>> ax = dc.report.plot_learning(study)
    """
    curves = {name: _table(study, name, measure) for name in names or study.learners}
    ax, counts = axes_or_new(ax), np.arange(1, study.optimum.shape[1] + 1)
    colours = [colour_of(_method(study.learners[name])) for name in curves]
    if measure == "return":
        curves["exact optimum"] = study.optimum
        colours.append(colour_of("oracle"))
    for place, (name, table) in enumerate(curves.items()):
        mean, margin = mean_and_margin(table.cumsum(axis=1) / counts)
        dashes = ("-", "--", ":", "-.")[colours[:place].count(colours[place]) % 4]
        draw_band(ax, counts, mean, margin, dashes, colours[place], name)
    ax.set(xlabel="tasks averaged, from the first", ylabel=MEASURES[measure])
    ax.margins(x=0)
    ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def plot_tradeoff(study: RoomsStudy, ax: Axes | None = None) -> Axes:
    """Plot each learner's return against its failures, with 95% intervals: a sweep of β.

    Examples:
        >>> rooms = dc.domains.FourRoom("S 1 x G")
        >>> study = dc.report.study_rooms(rooms, seeds=2, tasks=2, steps=200)
        >>> ax = dc.report.plot_tradeoff(study)
    """
    ax, table = axes_or_new(ax), study.to_frame()
    for place, (name, learner) in enumerate(study.learners.items()):
        x, y, wide, high = table.loc[name, ["failures", "return", "failures ±", "return ±"]]
        ax.errorbar(x, y, high, wide, "o", color=colour_of(_method(learner)))
        label = f"β = {learner.beta:g}" if _method(learner) == "rasf" else literal(name)
        # Labels take turns above and below, since neighbouring β can lie close together.
        edge, side = (y - 1.2 * high, "top") if place % 2 else (y + high, "bottom")
        ax.text(x, edge, label, ha="center", va=side, fontsize="small")
    ax.set(xlabel=MEASURES["failures"], ylabel=MEASURES["return"])
    ax.margins(0.15)
    return ax


def _table(study: RoomsStudy, name: str, measure: str) -> Array:
    measures = study.results[as_choice(name, study.learners, "learner")]
    return measures[as_choice(measure, MEASURES, "measure")]


def _method(learner: Learner) -> str:
    return "q_learning" if not learner.transfer else "rasf" if learner.beta else "gpi"
