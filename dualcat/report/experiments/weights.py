"""How return is traded for safety as a caution's weight grows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dualcat.arguments import as_number
from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError
from dualcat.report.compare import compare
from dualcat.report.comparison import METHODS, method_names
from dualcat.transfer.library import Library

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MARKERS = dict(zip(METHODS, ".so^vxP+", strict=True))
SPARE_MARKERS = "D*ph<>"


def sweep_weight(
    library: Library, task: Any, caution: Caution, weights: Iterable[float], **options: Any
) -> pd.DataFrame:
    """Return the table of `compare` under each of `weights` times `caution`.

    The rows are indexed by weight and method. `options` are those of `compare`.
    """
    import pandas as pd

    factors = sorted({as_number(weight, "a weight") for weight in weights})
    if not factors or not isinstance(caution, Caution):
        raise ModelError("a sweep needs a caution and at least one weight")
    tables: dict[float, pd.DataFrame] = {}
    for factor in reversed(factors):
        found = compare(library, task, factor * caution, **options)
        # A weight of 0 leaves no barrier to say what the danger is.
        tables[factor], options = found.table, options | {"danger": found.danger}
    return pd.concat(tables, keys=factors, names=["weight"])


def plot_sweep(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw return against time in danger: the oracle's curve, and each method's points.

    Args:
        sweep: The result of `sweep_weight`.
        ax: Where to draw.
    """
    from dualcat.report.plots.comparison import AXIS_LABELS
    from dualcat.report.plots.style import axes_or_new, colour_of, literal

    ax = axes_or_new(ax)
    spare, lines = itertools.cycle(SPARE_MARKERS), []
    for method in method_names(sweep):
        rows = sweep.xs(method, level="method")
        style = (MARKERS.get(method) or next(spare)) + "-" * (method == "oracle")
        points = rows["time_in_danger"], rows["expected_return"]
        lines += ax.plot(*points, style, color=colour_of(method), mfc="none", label=literal(method))
    ax.set(xlabel=AXIS_LABELS["time_in_danger"], ylabel=AXIS_LABELS["expected_return"])
    # Left to find the labels itself, a legend would skip one that begins with an underscore.
    ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False)
    return ax
