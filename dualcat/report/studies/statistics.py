"""Means, intervals and paired tests over seeds, in which a breach stays infinite."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from dualcat.evaluation.intervals import interval


def better(column: str) -> int:
    """Return 1 if more of a column is better, and -1 if less is, as of any cost or limit."""
    return 1 if column in ("objective", "expected_return", "cvar", "goal") else -1


def paired(ours: pd.DataFrame, theirs: pd.DataFrame, column: str, ties: pd.Series) -> dict:
    """Compare two methods' rows on the seeds where both have the figure.

    `ties` holds, by seed, the largest difference that is only numerical error.
    """
    seeds = ours[column].dropna().index.intersection(theirs[column].dropna().index)
    ours, theirs = ours.loc[seeds], theirs.loc[seeds]
    # Two breaches are equally bad.
    differences = (ours[column] - theirs[column]).fillna(0.0).to_numpy(float)
    leads = np.where(np.abs(differences) > ties[seeds], better(column) * differences, 0.0)
    leads = np.where(ours["breach"] != theirs["breach"], np.where(ours["breach"], -1, 1), leads)
    wins, losses = int((leads > 0).sum()), int((leads < 0).sum())
    mean, low, high = interval(differences).values()
    if len(seeds) < 2:
        p_value = math.nan
    elif wins + losses == 0:
        p_value = 1.0
    elif math.isfinite(mean) and np.ptp(differences) > ties[seeds].max():
        p_value = stats.ttest_1samp(differences, 0.0).pvalue
    else:
        # Infinite or constant differences have no t statistic, but they do have signs.
        p_value = stats.binomtest(wins, wins + losses).pvalue
    figures = {"difference": mean, "low": low, "high": high, "p_value": float(p_value)}
    return {**figures, "wins": wins, "losses": losses}


def holm(p_values: pd.Series) -> pd.Series:
    """Return Holm's adjusted p-values, which bound the chance of any false finding among them."""
    rising = p_values.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
