"""RaSF on Reacher with danger zones: a sweep of β, measured in the simulator."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arguments import as_number
from dualcat.domains.reacher.arm import TEST_TARGETS
from dualcat.domains.reacher.episodes import checked_episodes
from dualcat.domains.reacher.geometry import as_target
from dualcat.domains.reacher.zones import DangerZones
from dualcat.errors import ModelError
from dualcat.evaluation.intervals import errors_in_margin
from dualcat.transfer.library import Library
from dualcat.transfer.rasf import Scores, risk_aware_library, risk_scores

FIGURES = ["failures", "distance", "return"]


def sweep_beta(
    zones: DangerZones,
    betas: Iterable[float],
    scores: Scores = "mean_variance",
    *,
    risk_aware_sources: bool = False,
    targets: Iterable[Any] = TEST_TARGETS,
    episodes: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Run risk-aware GPI in the simulator, and return a row for each β, target and episode.

    Args:
        zones: The arm and its danger zones, whose cost the sources' own tasks include.
        betas: The levels of risk aversion; 0 is plain GPI.
        scores: As in `rasf`.
        risk_aware_sources: Whether to solve the sources at each β, as RaSF trains them. Otherwise
            all β share the risk-neutral sources, and the costly part of the scores.
        targets: The test tasks' (x, y).
        episodes: How many for each β and target; they start alike and have the same noise.
        seed: The first episode's seed.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> zones = dc.domains.DangerZones(arm)
        >>> sweep = dc.report.sweep_beta(zones, [0, -2], targets=[(0, 0.2)], episodes=2)
        >>> len(sweep)
        4
    """
    if not isinstance(zones, DangerZones) or not isinstance(betas, Iterable):
        raise ModelError("sweep_beta takes DangerZones(arm) and a list of β, such as [0, -2]")
    arm, seeds = zones.arm, checked_episodes(episodes, seed)
    points, levels = list(map(as_target, targets)), [as_number(beta, "beta") for beta in betas]
    if not points or not levels:
        raise ModelError("a sweep needs at least one β and one target")
    frames = []
    for library, shared in _libraries(zones, levels, risk_aware_sources):
        for target in points:
            tables = risk_scores(library, zones.task(target), shared, scores)
            for beta, table in zip(shared, tables, strict=True):
                run = arm.simulate(table, target, None, episodes, seed)
                measured = zones.failures(run), run.final_distances, zones.returns(run)
                keys = {"beta": beta, "x": target[0], "y": target[1], "episode": seeds}
                frames.append(pd.DataFrame(keys | dict(zip(FIGURES, measured, strict=True))))
    return pd.concat(frames, ignore_index=True)


def beta_bands(sweep: pd.DataFrame, unit: str = "episode") -> pd.DataFrame:
    """Return each β's means, with the half-widths of their 95% intervals as `…_margin`.

    Args:
        sweep: Rows from `sweep_beta`. If they include β = 0, `change` is the paired difference in
            failures from it.
        unit: The column whose values are independent of each other; the rest is averaged first.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> zones = dc.domains.DangerZones(arm)
        >>> sweep = dc.report.sweep_beta(zones, [0, -2], targets=[(0, 0.2)], episodes=2)
        >>> len(dc.report.beta_bands(sweep))
        2
    """
    samples = sweep.groupby(["beta", unit])[FIGURES].mean()
    if 0 in sweep["beta"].array:
        samples["change"] = samples["failures"] - samples["failures"].xs(0, level="beta")
    by_beta = samples.groupby(level="beta")
    margins = by_beta.sem().mul(errors_in_margin(by_beta.size()), axis=0)
    table = by_beta.mean().join(margins.add_suffix("_margin"))
    return table[np.ravel([(name, f"{name}_margin") for name in samples])][::-1]


def _libraries(
    zones: DangerZones, betas: list[float], is_aware: bool
) -> Iterator[tuple[Library, list[float]]]:
    """Yield each library with the β that it serves."""
    tasks = [zones.task(target) for target in zones.arm.sources]
    if is_aware:
        yield from ((risk_aware_library(tasks, beta), [beta]) for beta in betas)
    else:
        yield Library.from_tasks(tasks), betas
