"""How tight the claims of a sweep are: gap/bound by claim, and against c and ‖r − r_j‖."""

import math
import os
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from dualcat.arguments import as_choice
from dualcat.arrays import Array
from dualcat.report.plots.style import BLACK, DANGER, GRAY, axes_or_new
from dualcat.report.publishing import save_figures
from dualcat.theory.sweeps.sweep import Sweep

LEAST_RATIO, MOST_RATIO = 1e-4, 100.0
"""A ratio beyond these is drawn at the edge, so that zeros and infinities are seen."""
LEAST_X = 1e-5
AGAINST = {"c": "caution weight c", "distance": "nearest source's ‖r − rⱼ‖∞"}
PANEL_COLUMNS = 5


def plot_ratios(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """Draw each claim's gap/bound: its range, middle half, median and largest value.

    Examples:
        >>> ax = dc.report.plot_ratios(dc.theory.sweep(10, claims=["theorem1", "lemma1"]))
    """
    ax = axes_or_new(ax, _overview_size(sweep))
    ratios = sweep.records["ratio"].clip(LEAST_RATIO, MOST_RATIO)
    for row, own in enumerate(ratios.T):
        if len(known := own[~np.isnan(own)]):
            least, lower, median, upper, most = np.quantile(known, [0, 0.25, 0.5, 0.75, 1])
            ax.plot([least, most], [row, row], color=GRAY, linewidth=1)
            ax.plot([lower, upper], [row, row], color=GRAY, linewidth=6, solid_capstyle="butt")
            ax.plot(median, row, "|", color=BLACK, markersize=9)
            ax.plot(most, row, "o", color=DANGER if most > 1 else BLACK, markersize=4)
    ax.axvline(1, color=DANGER, linewidth=0.8)
    ax.set_xscale("log")
    ax.set_xlim(_ratio_limits(ratios))
    _tick_ratios(ax.xaxis)
    ax.set_yticks(range(len(sweep.names)), sweep.names)
    ax.set_ylim(len(sweep.names) - 0.4, -0.6)
    ax.set_xlabel("gap / bound (bar: middle half; tick: median; dot: largest)")
    return ax


def plot_tightness(
    sweep: Sweep, claim: str = "theorem1", against: str = "c", ax: Axes | None = None
) -> Axes:
    """Draw one claim's gap/bound on each instance, against `"c"` or the rewards' `"distance"`.

    Examples:
        >>> ax = dc.report.plot_tightness(dc.theory.sweep(10, claims=["theorem1"]), against="c")
    """
    as_choice(against, AGAINST, "axis")
    ratios = sweep.ratios(claim).clip(LEAST_RATIO, MOST_RATIO)
    x, ax = np.maximum(sweep.records[against], LEAST_X), axes_or_new(ax)
    alpha = min(0.6, 15 / math.sqrt(len(x)))
    for chosen, colour, opacity in ((ratios <= 1, BLACK, alpha), (ratios > 1, DANGER, 0.8)):
        ax.plot(x[chosen], ratios[chosen], ".", color=colour, alpha=opacity, ms=4, mew=0)
    ax.axhline(1, color=DANGER, linewidth=0.8)
    ax.set(xscale="log", yscale="log", ylim=_ratio_limits(ratios), title=claim)
    ax.set(xlabel=AGAINST[against], ylabel="gap / bound", xlim=(LEAST_X / 2, 2 * max(x.max(), 1)))
    _tick(ax.xaxis, [LEAST_X, 1e-3, 0.1, 10.0, 1e3], {LEAST_X: "0"})
    _tick_ratios(ax.yaxis)
    return ax


def save_ratio_plots(sweep: Sweep, directory: str | os.PathLike[str]) -> list[Path]:
    """Write the distribution of gap/bound, and a panel for each claim against c and distance.

    Examples:
        >>> swept = dc.theory.sweep(10, claims=["theorem1"])
        >>> [path.name for path in dc.report.save_ratio_plots(swept, ".")]
        ['ratios.png', 'ratio-by-c.png', 'ratio-by-distance.png']
    """
    overview = Figure(_overview_size(sweep), layout="constrained")
    plot_ratios(sweep, overview.subplots())
    figures = {"ratios": overview} | {f"ratio-by-{x}": _panels(sweep, x) for x in AGAINST}
    return save_figures(directory, figures.items(), dpi=120)


def _overview_size(sweep: Sweep) -> tuple[float, float]:
    return 7.0, 1.3 + 0.22 * len(sweep.names)


def _panels(sweep: Sweep, against: str) -> Figure:
    columns = min(len(sweep.names), PANEL_COLUMNS)
    rows = math.ceil(len(sweep.names) / columns)
    # Margins in inches: a layout engine would take longer than all the drawing.
    width, height = 2.9 * columns + 0.6, 2.3 * rows + 0.5
    figure = Figure((width, height))
    margins = 1.0 / width, 0.75 / height, 1 - 0.15 / width, 1 - 0.35 / height
    figure.subplots_adjust(*margins, wspace=0.1, hspace=0.35)
    limits = _ratio_limits(sweep.records["ratio"].clip(LEAST_RATIO, MOST_RATIO))
    for place, name in enumerate(sweep.names):
        ax = plot_tightness(sweep, name, against, figure.add_subplot(rows, columns, place + 1))
        ax.set(xlabel="", ylabel="", ylim=limits)
        ax.title.set_fontsize(10)
        ax.tick_params(labelleft=place % columns == 0)
    figure.supxlabel(AGAINST[against], y=0.15 / height)
    figure.supylabel("gap / bound", x=0.08 / width)
    return figure


def _ratio_limits(ratios: Array) -> tuple[float, float]:
    return LEAST_RATIO / 1.5, 2 * float(ratios.max(initial=1.0, where=~np.isnan(ratios)))


def _tick_ratios(axis: Axis) -> None:
    edges = {LEAST_RATIO: f"≤{LEAST_RATIO:g}", MOST_RATIO: f"≥{MOST_RATIO:g}"}
    _tick(axis, [LEAST_RATIO, 1e-3, 0.01, 0.1, 1.0, 10.0, MOST_RATIO], edges)


def _tick(axis: Axis, places: list[float], edges: dict[float, str]) -> None:
    axis.set_major_locator(FixedLocator(places))
    axis.set_major_formatter(FuncFormatter(lambda value, _: edges.get(value, f"{value:g}")))
    axis.set_minor_locator(NullLocator())
