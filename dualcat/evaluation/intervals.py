"""Student's 95% intervals, for means over seeds or episodes."""

import math
from typing import Any

import numpy as np
from scipy import stats

from dualcat.arrays import Array

CONFIDENCE = 0.95


def errors_in_margin(count: Any) -> Any:
    """Return the standard errors in half the interval of a mean of `count` samples."""
    return stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)


def mean_and_margin(samples: Array) -> tuple[Array, Array]:
    """Return the mean along the first axis, and half the width of its interval."""
    return samples.mean(axis=0), errors_in_margin(len(samples)) * stats.sem(samples)


def interval(samples: Array) -> dict[str, float]:
    """Return the mean and Student's 95% interval. An infinite mean is certain, and is both ends."""
    with np.errstate(invalid="ignore"):
        mean = float(samples.mean()) if len(samples) else math.nan
    if not math.isfinite(mean):
        return {"mean": mean, "low": mean, "high": mean}
    margin = float(mean_and_margin(samples)[1]) if len(samples) > 1 else math.nan
    return {"mean": mean, "low": mean - margin, "high": mean + margin}
