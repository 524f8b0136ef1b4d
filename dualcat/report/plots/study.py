"""The figure of a study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dualcat.report.plots.comparison import AXIS_LABELS, named_rows
from dualcat.report.plots.style import BLACK, DANGER, OWN, colour_of, literal
from dualcat.report.tables import CHANCES

SPREAD = 0.27
"""How far a seed's dot may lie above or below its row, so that equal figures stay apart."""
RARE, SMALL = 1e-9, 0.25
"""Chances between these get a shorter axis than 100%, on which they could not be told apart."""


def plot_study(
    results: pd.DataFrame, summaries: Mapping[str, pd.DataFrame], figure: Figure | None
) -> Figure:
    """Draw a panel for each column's summary, with a row for each method."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    names = list(next(iter(summaries.values())).index)
    rows = [results.xs(name, level="method") for name in names]
    counts = [int(each["breach"].sum()) for each in rows]
    labels = [
        literal(name) + f"\n{count} of {len(each)} breach" * bool(count)
        for name, each, count in zip(names, rows, counts, strict=True)
    ]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    figure.set_size_inches(0.4 + 0.085 * longest + 2.7 * len(summaries), 1.2 + 0.42 * len(names))
    panels = figure.subplots(1, len(summaries), sharey=True, squeeze=False)[0]
    for ax, (column, summary) in zip(panels, summaries.items(), strict=True):
        for place, (name, each) in enumerate(zip(names, rows, strict=True)):
            _draw_row(
                ax, place, each[column], each["breach"], summary.loc[name], colour_of(name, OWN)
            )
        if column in CHANCES:
            largest = pd.concat([summary["high"], *(each[column] for each in rows)]).max()
            end = largest if RARE < largest < SMALL else 1
            ax.xaxis.set_major_formatter(PercentFormatter(1))
            ax.set_xlim(-0.04 * end, 1.04 * end)
        ax.set_xlabel(AXIS_LABELS.get(column, literal(column)), size=9)
        ax.grid(axis="x", alpha=0.25)
        named_rows(ax, names)
    for text, count in zip(panels[0].set_yticks(range(len(names)), labels), counts, strict=True):
        text.label1.set_color(DANGER if count else BLACK)
    key = "Dots: seeds. Diamonds: means, with 95% intervals." + " Crosses: breaches." * any(counts)
    figure.suptitle(key if len(panels) > 1 else key.replace(". D", ".\nD"), size=9)
    return figure


def _draw_row(
    ax: Axes, place: int, values: pd.Series, breached: pd.Series, summary: pd.Series, colour: str
) -> None:
    heights = place + np.linspace(-SPREAD, SPREAD, len(values) + 2)[1:-1]
    kept, crossed = ~breached, breached & np.isfinite(values)
    ax.plot(values[kept], heights[kept], ".", color=colour, alpha=0.5, ms=6, mew=0)
    ax.plot(values[crossed], heights[crossed], "x", color=DANGER, alpha=0.7, ms=3.5)
    if np.isinf(mean := summary["mean"]):
        # The mean lies beyond the panel's edge, and so do the seeds that made it infinite.
        edge, side, text = (1, "right", "∞ ") if mean > 0 else (0, "left", " −∞")
        ax.set_xmargin(0.14)
        beside, lost = ax.get_yaxis_transform(), heights[np.isinf(values)]
        ax.plot(
            [edge] * len(lost), lost, "x", color=DANGER, ms=3.5, transform=beside, clip_on=False
        )
        ax.text(edge, place, f" {text} ", transform=beside, ha=side, va="center", color=DANGER)
    elif not np.isnan(mean):
        ax.hlines(place, summary["low"], summary["high"], BLACK, lw=1.5, zorder=3)
        ax.plot(mean, place, "D", color=colour, mec=BLACK, ms=6, zorder=4)
