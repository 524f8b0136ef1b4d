"""Values and prices, state by state."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from dualcat.arrays import Array
from dualcat.domains.layout import Layout
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import Evaluation
from dualcat.report.plots.policy import most_occupied
from dualcat.report.plots.style import BLUE, literal

MAX_NUMBERED_SIDE = 10
MAX_COLUMNS = 3
SHADES = colormaps["viridis"].with_extremes(bad="#DDDDDD")


def plot_values(
    results: Evaluation | Mapping[str, Evaluation],
    *,
    layout: Layout | None = None,
    figure: FigureBase | None = None,
) -> list[Axes]:
    """Draw each state's value and, under a caution or a constraint, its price beside it.

    A state's price is the flow constraint's multiplier: what starting there is worth once each
    caution and constraint is paid for. All panels show the same states on one scale: as a map on a
    grid, and else as bars for the most occupied states.

    Args:
        results: A solution or an evaluation, or several on the same states by name.
        layout: Where the states lie, unless the model is a gridworld.
        figure: Where to draw.

    Examples:
        >>> axes = dc.report.plot_values(dc.solve(dc.domains.gridworld("S . x G")))
    """
    named = dict(results) if isinstance(results, Mapping) else {"": results}
    tables: dict[str, Array] = {}
    for name, found in named.items():
        check_stationary(found)
        head = f"{literal(name)}: " * (name != "")
        tables[head + "value"] = found.values
        if getattr(found, "_costs", None) is not None:
            tables[head + "price"] = found._state_prices  # type: ignore[attr-defined]
    if len({tuple(found.mdp.states) for found in named.values()}) != 1:
        raise ModelError("plot_values needs one or more results, all on the same states")
    mdp = next(iter(named.values())).mdp
    layout, columns = layout or Layout.of(mdp), min(len(tables), MAX_COLUMNS)
    rows = -(-len(tables) // columns)
    figure = figure or pyplot.figure(figsize=(3.4 * columns + 1, 3.3 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, 1)]
    for place in range(2, len(tables) + 1):
        panels.append(figure.add_subplot(rows, columns, place, sharex=panels[0], sharey=panels[0]))
    states = most_occupied([found.occupancy for found in named.values()], axis=0)
    scale = Normalize()
    scale.autoscale(np.ma.masked_invalid([*tables.values()]))
    for ax, (title, table) in zip(panels, tables.items(), strict=True):
        ax.set_title(title, size=10)
        if layout:
            _draw_map(layout.image(table), scale, ax)
        else:
            ax.barh(range(len(states)), np.ma.masked_invalid(table[states]).filled(0), color=BLUE)
            for row in np.flatnonzero(~np.isfinite(table[states])).tolist():
                ax.text(0, row, f" {table[states[row]]}", va="center")
            ax.set_yticks(range(len(states)), [literal(mdp.states[state]) for state in states])
            ax.set(xlabel="return", ylim=(len(states) - 0.5, -0.5))
            ax.set_ylabel("state" + " (the most occupied)" * (len(states) < mdp.n_states))
        ax.label_outer()
    if layout:
        figure.colorbar(panels[0].images[0], ax=panels, shrink=0.8, label="return")
    return panels


def check_stationary(found: object) -> None:
    """Refuse anything but a result with one value for each state."""
    if not isinstance(found, Evaluation):
        raise ModelError(f"this draws a solution or an evaluation, not {type(found).__name__}")
    if found.values.shape != (found.mdp.n_states,) or found.occupancy.shape != found.mdp.shape:
        raise ModelError(
            "this draws one value and one choice for each state, which a result over steps or "
            "features lacks; use its to_frame()"
        )


def _draw_map(image: Array, scale: Normalize, ax: Axes) -> None:
    ax.imshow(image, cmap=SHADES, norm=scale)
    if max(image.shape) <= MAX_NUMBERED_SIDE:
        for row, column in np.argwhere(~np.isnan(image)):
            value = image[row, column]
            text = f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}"
            ink = "white" if 0 <= scale(value) < 0.6 else "black"
            size = min(9, 62 / max(image.shape))
            ax.text(column, row, text, ha="center", va="center", size=size, color=ink)
    ax.set(xlabel="column", ylabel="row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
