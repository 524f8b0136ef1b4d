"""Student's 95% intervals, for the studies that average over seeds or episodes."""

from typing import Any

from scipy import stats

from dualcat.arrays import Array

CONFIDENCE = 0.95


def errors_in_margin(count: Any) -> Any:
    """Return the standard errors in half the interval of a mean of `count` samples."""
    return stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)


def mean_and_margin(samples: Array) -> tuple[Array, Array]:
    """Return the mean along the first axis, and half the width of its interval."""
    return samples.mean(axis=0), errors_in_margin(len(samples)) * stats.sem(samples)
