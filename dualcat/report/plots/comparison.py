"""The figures of a comparison."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter

from dualcat.arguments import as_choice, as_count
from dualcat.domains.layout import Layout
from dualcat.report.comparison import Comparison, method_names
from dualcat.report.plots.policy import add_key, plot_policy
from dualcat.report.plots.style import BLACK, DANGER, GRAY, axes_or_new, colour_of, literal
from dualcat.report.tables import CHANCES, duration, percentage, reward_speller, share
from dualcat.theory.claims.claim import NOT_APPLICABLE, VIOLATED
from dualcat.transfer.methods import METHODS

MARKERS = dict(zip(METHODS, ".so^vxP+", strict=True))
SPARE_MARKERS = "D*ph<>"
PANELS_ACROSS = 4
AXIS_LABELS = {
    "objective": "objective (return less caution)",
    "expected_return": "expected return",
    "caution": "caution (units of return)",
    "gap": "gap to the oracle (units of return)",
    "cvar": "CVaR of the return",
    "cvar_gap": "gap to the best CVaR (units of return)",
    "time_in_danger": "time in danger (discounted share)",
    "failure": "chance of failure",
    "goal": "chance of reaching the goal",
    "seconds": "time to answer the task (s)",
}


def plot_policies(
    comparison: Comparison,
    methods: Iterable[str] | None = None,
    *,
    layout: Layout | None = None,
    figure: FigureBase | None = None,
) -> list[Axes]:
    """Draw each row's policy over its occupancy, or only those of `methods`, a panel for each.

    Examples:
        >>> report = dc.compare(**dc.report.load_problem("gridworld").arguments())
        >>> axes = dc.report.plot_policies(report, ["oracle", "cat"])
    """
    names = list(methods or comparison.evaluations)
    layout = layout or Layout.of(comparison.oracle.mdp)
    panels = policy_panels(len(names), layout, figure)
    for name, ax in zip(names, panels, strict=True):
        draw_row(comparison, name, name, layout, ax, faint=True)
    add_key(panels)
    return panels


def draw_row(
    comparison: Comparison, name: str, title: str, layout: Layout | None, ax: Axes, faint: bool
) -> None:
    """Draw one row's policy as a panel, headed by its gap and its chance of failure."""
    found = comparison.evaluations[as_choice(name, comparison.evaluations, "row")]
    plot_policy(found, comparison.danger, comparison.goal, layout=layout, faint=faint, ax=ax)
    row, is_breach = comparison.table.loc[name], name in comparison.breaches
    is_optimal = row["gap"] <= 1e-6 * abs(comparison.oracle.objective)
    figures = ["BREACH" if is_breach else "optimal" if is_optimal else f"gap {row['gap']:.2g}"]
    if comparison.danger is not None:
        figures.append(f"fails {percentage(row['failure'])}")
    colour = DANGER if is_breach else BLACK
    ax.set_title(f"{literal(title)}\n{', '.join(figures)}", size=10, color=colour)
    if layout:
        ax.label_outer()


def policy_panels(
    count: int, layout: Layout | None, figure: FigureBase | None, across: int = PANELS_ACROSS
) -> list[Axes]:
    """Return `count` axes in rows; a figure of its own is sized to fit them."""
    across = min(as_count(count, "the number of panels"), across)
    down = math.ceil(count / across)
    aspect = float(np.clip(np.divide(*layout.states.shape), 0.3, 2)) if layout else 1.1
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    if figure is figure.figure:
        figure.figure.set_size_inches(2.4 * across + 1.2, down * (2.25 * aspect + 0.55) + 0.8)
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def plot_methods(table: pd.DataFrame, column: str = "gap", *, ax: Axes | None = None) -> Axes:
    """Draw one column of a comparison's table as a bar for each row; a breach has no bar.

    Examples:
        >>> report = dc.compare(**dc.report.load_problem("gridworld").arguments())
        >>> ax = dc.report.plot_methods(report.table, "failure")
    """
    label = AXIS_LABELS[as_choice(column, AXIS_LABELS, "column")]
    ax, values = axes_or_new(ax), table[column].to_numpy(float)
    colours = [colour_of(name) for name in table.index]
    lengths = np.where(np.isfinite(values), values, 0.0)
    bars = ax.barh(range(len(table)), lengths, color=colours)
    is_chance = column in CHANCES
    spell = {"time_in_danger": share, "seconds": duration}.get(column, reward_speller(table))
    texts = [percentage(value) if is_chance else spell(value) for value in lengths]
    texts = np.where(np.isinf(values), "breach", np.where(np.isnan(values), "", texts)).tolist()
    for text in ax.bar_label(bars, texts, padding=3, size=8):
        text.set_color(DANGER if text.get_text() == "breach" else BLACK)
    if is_chance:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlim=(0, 1.2), xticks=[0, 0.5, 1])
    ax.margins(x=0.2)
    ax.set_xlabel(label)
    return named_rows(ax, list(table.index))


def plot_sweep(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw return against time in danger: the oracle's curve, and each method's points.

    Args:
        sweep: The result of `sweep_weight`.
        ax: Where to draw.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> sweep = dc.report.sweep_weight(**problem.arguments(), weights=[0, 20])
        >>> ax = dc.report.plot_sweep(sweep)
    """
    ax = axes_or_new(ax)
    spare, lines = itertools.cycle(SPARE_MARKERS), []
    for method in method_names(sweep):
        rows = sweep.xs(method, level="method")
        style = (MARKERS.get(method) or next(spare)) + "-" * (method == "oracle")
        points = rows["time_in_danger"], rows["expected_return"]
        lines += ax.plot(*points, style, color=colour_of(method), mfc="none", label=literal(method))
    ax.set(xlabel=AXIS_LABELS["time_in_danger"], ylabel=AXIS_LABELS["expected_return"])
    # Left to find the labels itself, a legend would skip one that begins with an underscore.
    # It keeps its frame, without which its markers would pass for points.
    ax.legend(lines, [str(line.get_label()) for line in lines])
    return ax


def plot_bounds(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each claim's gap beside its bound.

    Examples:
        >>> report = dc.compare(**dc.report.load_problem("gridworld").arguments())
        >>> ax = dc.report.plot_bounds(report)
    """
    ax, bounds = axes_or_new(ax, bounds_size(comparison)), comparison.bounds
    applies = (bounds["verdict"] != NOT_APPLICABLE).to_numpy()
    sides = bounds[["gap", "bound"]].to_numpy(float)
    shown = np.where(applies[:, None] & np.isfinite(sides), sides, np.nan)
    places, is_violated = np.arange(len(bounds)), (bounds["verdict"] == VIOLATED).to_numpy()
    ax.hlines(places, shown[:, 0], shown[:, 1], list(np.where(is_violated, DANGER, GRAY)), zorder=1)
    ax.scatter(shown[:, 0], places, color=BLACK, label="gap", clip_on=False)
    ax.scatter(shown[:, 1], places, 130, BLACK, marker="|", label="bound", clip_on=False)
    largest = np.abs(np.nan_to_num(shown)).max() or 1.0
    ax.set_xscale("symlog", linthresh=10.0 ** (math.floor(math.log10(largest)) - 3), linscale=0.5)
    ax.set_xlabel("each side, in the claim's units (logarithmic away from 0)")
    for place, verdict in enumerate(bounds["verdict"]):
        colour = {VIOLATED: DANGER, NOT_APPLICABLE: GRAY}.get(verdict, BLACK)
        beside = ax.get_yaxis_transform()
        ax.text(1.03, place, verdict, transform=beside, va="center", size=9, color=colour)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return named_rows(ax, list(bounds.index))


def bounds_size(comparison: Comparison) -> tuple[float, float]:
    """Return the inches that `plot_bounds` needs."""
    return 6.4, 1.2 + 0.22 * len(comparison.checks)


def named_rows(ax: Axes, names: Sequence[str]) -> Axes:
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
