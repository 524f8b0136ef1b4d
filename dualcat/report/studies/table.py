"""A study's main table as text: each mean ± its margin, with the best marked."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from dualcat.latex import BEST
from dualcat.report.studies.statistics import better
from dualcat.report.tables import CVAR_ORACLE

HEADINGS = {
    "expected_return": ("return", 1),
    "cvar": ("CVaR", 1),
    "cvar_gap": ("CVaR gap", 1),
    "time_in_danger": ("in danger (%)", 100),
    "failure": ("failure (%)", 100),
    "goal": ("goal (%)", 100),
    "seconds": ("time (ms)", 1000),
}
"""A column's heading, and the factor that gives the heading's unit."""


def study_cells(summaries: Mapping[str, pd.DataFrame], breaches: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of these columns' summaries; `breaches` is the summary of the gap.

    Only the methods that breach least can be best, since a breach can buy any other figure. The
    oracles are the yardsticks, and do not compete.
    """
    rates = (breaches["breaches"] / breaches["n"]).drop(["oracle", CVAR_ORACLE], errors="ignore")
    contenders, cells = rates.index[rates == rates.min()], breaches[[]].copy()
    for column, summary in summaries.items():
        heading, unit = HEADINGS.get(column, (column, 1))
        means, lows, highs = (unit * summary[name] for name in ("mean", "low", "high"))
        spell = _speller(means, np.maximum(highs - means, means - lows))
        texts = means.map(spell) + [
            _spread(spell, *row) for row in zip(means, lows, highs, strict=True)
        ]
        scores = better(column) * means[contenders]
        if np.isfinite(scores).any():
            # Means that print alike share the mark.
            is_best = means[contenders].map(spell) == spell(means[scores.idxmax()])
            texts[contenders[is_best]] = BEST + texts[contenders[is_best]]
        cells[heading] = texts.where(means.notna(), "")
    if breaches["breaches"].any() or breaches["n"].nunique() > 1:
        cells["breaches"] = breaches["breaches"].astype(str) + " of " + breaches["n"].astype(str)
    return cells


def _spread(spell: Callable[[float], str], mean: float, low: float, high: float) -> str:
    """Return what follows a mean: ± its margin, or the interval's ends if one of them was cut."""
    above, below = high - mean, mean - low
    if not math.isfinite(above):
        return ""
    if math.isclose(above, below) or spell(above) == spell(below):
        return f" ± {spell(above)}"
    return f" [{spell(low)}, {spell(high)}]"


def _speller(means: pd.Series, margins: pd.Series) -> Callable[[float], str]:
    """Return how to write a column: to two digits of its usual margin, or four of its mean."""
    mean, margin = (x[np.isfinite(x) & (x != 0)].abs().median() for x in (means, margins))
    size = np.nanmax([margin, mean / 100, 0.0]) or 0.1
    if not 1e-5 <= size < 1e6:
        return lambda value: f"{value:.2e}" if value else "0"
    return lambda value: f"{value:z.{max(0, 1 - math.floor(math.log10(size)))}f}"
