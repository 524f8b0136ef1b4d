"""The picture of a return's distribution."""

import numpy as np
from matplotlib.axes import Axes

from dualcat.evaluation.distribution import ReturnDistribution
from dualcat.report.plots.style import METHOD_COLOURS, axes_or_new, literal

UNSEEN = 1e-4
"""The probability left out at each end, where possible but remote returns would fill the axis."""


def plot_distribution(
    distribution: ReturnDistribution,
    label: str = "policy",
    level: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the probability of each atom, and mark the mean and the mean of the worst returns.

    Args:
        distribution: From `return_distribution`.
        label: The legend's entry; a method's name also sets the colour.
        level: The share of the returns that the CVaR averages.
        ax: Pass the same axes again to compare policies.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> ax = dc.report.plot_distribution(dc.return_distribution(mdp, dc.solve(mdp)))
    """
    mean, cvar = distribution.mean, distribution.cvar(level)
    ax = axes_or_new(ax)
    colour = METHOD_COLOURS.get(label, f"C{len(ax.collections)}")
    atoms, probabilities = distribution.atoms, distribution.probabilities
    if atoms[0] == atoms[-1]:
        atoms, probabilities = atoms[:1], np.ones(1)
    totals = probabilities.cumsum()
    shown = (totals > UNSEEN) & (totals - probabilities < 1 - UNSEEN)
    atoms, probabilities = atoms[shown], probabilities[shown]
    legend = (
        f"{literal(label)}: mean {mean:.3g} (dashed), {level * 100:g}% CVaR {cvar:.3g} (dotted)"
    )
    ax.vlines(atoms, 0, probabilities, colors=colour, linewidth=2, alpha=0.7, label=legend)
    ax.axvline(mean, color=colour, linestyle="--", linewidth=1)
    ax.axvline(cvar, color=colour, linestyle=":", linewidth=1)
    ax.set(xlabel="discounted return", ylabel="probability")
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small")
    return ax
