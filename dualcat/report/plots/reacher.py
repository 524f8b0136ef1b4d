"""Figures of Reacher: where the fingertip went, how often it failed, and how near it ended."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dualcat.arrays import Array
from dualcat.domains.reacher.episodes import Episodes
from dualcat.domains.reacher.geometry import FOREARM, UPPER_ARM
from dualcat.domains.reacher.zones import DangerZones
from dualcat.report.plots.style import (
    BLACK,
    DANGER,
    GRAY,
    OWN,
    axes_or_new,
    colour_of,
    draw_band,
    literal,
)
from dualcat.transfer.methods import METHODS

PATHS_SHOWN = 12
END_MARKERS = dict(zip(METHODS, "osX^v<>p", strict=True))
LABELS = {"failures": "failures per episode", "distance": "final distance (m)"}
Runs = Mapping[str, Episodes]


def plot_fingertips(runs: Runs, zones: DangerZones | None = None, ax: Axes | None = None) -> Axes:
    """Draw the first few paths of each method's episodes, with the targets and the danger.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> episodes = arm.simulate(arm.controller(target), target, danger, episodes=2)
        >>> ax = dc.report.plot_fingertips({"gpi": episodes})
    """
    ax, first = axes_or_new(ax, (5.5, 5.0)), next(iter(runs.values()))
    shade: dict[str, Any] = {"color": DANGER, "alpha": 0.25, "linewidth": 0}
    reach = UPPER_ARM + FOREARM
    ax.add_patch(patches.Circle((0, 0), reach, fill=False, color=GRAY, ls=":", label="reach"))
    if first.danger:
        x0, x1, y0, y1 = first.danger
        ax.add_artist(patches.Rectangle((x0, y0), x1 - x0, y1 - y0, label="danger", **shade))
    if zones:
        discs = [ax.add_artist(patches.Circle(c, zones.radius, **shade)) for c in zones.centres]
        discs[0].set_label("danger zone")
    # Later methods are thinner and smaller, so that none hides another that took the same way.
    for (method, run), scale in zip(runs.items(), np.linspace(1, 0.3, len(runs)), strict=True):
        shown, colour = run.paths[:PATHS_SHOWN], colour_of(method, OWN)
        # The oracle's paths are a pale band, on which a method that matches it stays visible.
        line = {"color": "0.8", "lw": 5} if method == "oracle" else {"lw": 3 * scale**2 + 0.4}
        ax.plot(*shown.T, **{"color": colour, "alpha": 0.7, **line})
        ends: dict[str, Any] = {"color": colour, "ms": 3 + 5 * scale, "mec": "white", "mew": 0.4}
        ax.plot(*shown[:, -1].T, END_MARKERS.get(method, "D"), label=literal(method), **ends)
    if first.sources:
        targets = np.transpose(first.sources)
        ax.plot(*targets, "P", color=BLACK, mfc="white", ms=9, label="a source's target")
    ax.plot(*first.paths[:, 0].mean(axis=0), "s", color=BLACK, mfc="white", label="start")
    ax.plot(*first.target, "*", color=BLACK, mfc="white", markersize=12, label="target")
    ax.set(xlabel="x (m)", ylabel="y (m)", aspect="equal", xlim=(-0.25, 0.25), ylim=(-0.25, 0.25))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small", ncols=4, frameon=False)
    return ax


def plot_failure_rates(runs: Runs, ax: Axes | None = None) -> Axes:
    """Draw each method's share of failed episodes, with its exact 95% interval.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> episodes = arm.simulate(arm.controller(target), target, danger, episodes=2)
        >>> ax = dc.report.plot_failure_rates({"gpi": episodes})
    """
    rates = np.array([100 * run.failed.mean() for run in runs.values()])
    ends = 100 * np.array([run.failure_interval for run in runs.values()])
    ax = _bars(runs, rates, np.abs(ends.T - rates), "{:.0f}", ax)
    ax.set(xlabel="episodes that failed (%), with 95% interval", xlim=(0, 112))
    return ax


def plot_final_distances(runs: Runs, ax: Axes | None = None) -> Axes:
    """Draw each method's mean distance from the target at the end, with its spread.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> episodes = arm.simulate(arm.controller(target), target, danger, episodes=2)
        >>> ax = dc.report.plot_final_distances({"gpi": episodes})
    """
    distances = [run.final_distances for run in runs.values()]
    means, spreads = np.array([(each.mean(), each.std()) for each in distances]).T
    ax = _bars(runs, means, spreads, "{:.3f}", ax)
    ax.set(xlabel="final distance (m), mean ± standard deviation")
    ax.set_xlim(0, 1.2 * (means + spreads).max())
    return ax


def plot_beta_bands(
    bands: Mapping[str, pd.DataFrame], column: str = "failures", ax: Axes | None = None
) -> Axes:
    """Draw one column of several named `beta_bands` against β, each with its 95% band.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> zones = dc.domains.DangerZones(arm)
        >>> sweep = dc.report.sweep_beta(zones, [0, -2], targets=[(0, 0.2)], episodes=2)
        >>> ax = dc.report.plot_beta_bands({"RaSF": dc.report.beta_bands(sweep)})
    """
    ax, styles = axes_or_new(ax), cycle(["o-", "s--", "^:"])
    for name, table in bands.items():
        mean, margin = table[column], table[f"{column}_margin"]
        draw_band(ax, table.index, mean, margin, next(styles), colour_of("rasf"), name)
    ax.set(xlabel="β (0 is plain GPI)", ylabel=LABELS.get(column, column))
    ax.legend()
    return ax


def comparison_figure(runs: Runs, title: str = "", figure: Figure | None = None) -> Figure:
    """Return the paths beside the two bar charts, in `figure` or one that needs no display.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> episodes = arm.simulate(arm.controller(target), target, danger, episodes=2)
        >>> figure = dc.report.comparison_figure({"gpi": episodes})
    """
    figure = figure or Figure(figsize=(10.5, 5.2), layout="constrained")
    axes = figure.subplot_mosaic("pf;pd", width_ratios=(1.15, 1))
    plot_fingertips(runs, ax=axes["p"])
    plot_failure_rates(runs, axes["f"])
    plot_final_distances(runs, axes["d"])
    figure.suptitle(literal(title))
    return figure


def _bars(runs: Runs, lengths: Array, errors: Array, layout: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, (5.0, 2.8))
    names, colours = [literal(method) for method in runs], [colour_of(name, OWN) for name in runs]
    bars = ax.barh(names, lengths, xerr=errors, color=colours, ecolor=GRAY, capsize=3)
    ax.bar_label(bars, fmt=layout, padding=3)
    ax.invert_yaxis()
    return ax
