"""Growing a library where it is furthest from optimal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen, largest
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.model.labels import Labels
from dualcat.programs.frontiers.envelope import MAX_DIMENSION, Polytope
from dualcat.programs.frontiers.weighted import WeightedOptimum
from dualcat.progress import tick, watched
from dualcat.transfer.basis import as_task_weights, each_task
from dualcat.transfer.library import Library, check_library

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Growth(Displayable):
    """A grown library, and its worst task before and after each of the n sources added.

    Attributes:
        library: The sources given, and then those added.
        weights: `(n + 1, K)`. Row i is the worst task after i additions, and so the next source's
            own; the last row is the worst task that remains.
        shortfalls: `(n + 1,)`. There, the optimal return from the start less the best source's. In
            no task of the family does the best source, or GPI, lose more.
        gap: The most by which a shortfall can be understated.
    """

    library: Library
    weights: Array
    shortfalls: Array
    gap: float

    def summary(self) -> dict[str, object]:
        """Return how many sources were added, and the shortfall before and after."""
        before, after = self.shortfalls[[0, -1]].tolist()
        return {"added": len(self.weights) - 1, "before": before, "after": after, "gap": self.gap}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the shortfall and the worst task at each size of the library."""
        import pandas as pd

        sizes = pd.RangeIndex(len(self.library) + 1, name="sources")[-len(self.weights) :]
        weights = {f"weight {place}": column for place, column in enumerate(self.weights.T)}
        return pd.DataFrame({"shortfall": self.shortfalls, **weights}, sizes).iloc[:rows]


def grow_library(
    library: Library,
    sources: int = 1,
    *,
    family: Any = None,
    tolerance: float = 1e-6,
    time_limit: float | None = None,
) -> Growth:
    """Find the task in which a library is furthest from optimal, add its optimum, and repeat.

    The worst task of the whole family is found exactly, by the search of `frontier`.

    Args:
        library: It needs a model and features.
        sources: The most sources to add; 0 only finds the worst task.
        family: Weight vectors `(m, K)` whose mixtures are the tasks to be ready for. By default
            they are the K features alone: all weights that are not negative and sum to 1.
        tolerance: Stop early at a shortfall this small, relative to the largest return.
        time_limit: Seconds after which to give up.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> library = dc.Library.from_tasks([mdp], features=np.eye(5))
        >>> len(dc.grow_library(library, sources=2).library.names)
        3
    """
    mdp, sources = check_library(library).model, as_count(sources, "sources", least=0)
    if library.features is None:
        raise ModelError("the library has no features to weight; build it with features=")
    extremes = _as_family(family, library.features.labels)
    tasks, optimum = Polytope(extremes), WeightedOptimum(mdp, library.rewards, tolerance)
    features = library.features.on_pairs(mdp.dynamics)
    shortfalls: list[float] = []
    worst, gap = [], 0.0
    with watched(time_limit):
        while True:
            points = library.occupancies.reshape(len(library), -1) @ features / mdp.leak
            corners = tasks.corners(points)
            returns, gaps = np.zeros((2, len(corners.weights)))
            for place, weights in enumerate(corners.weights):
                returns[place], gaps[place] = optimum.at(weights)
                shortfall = shortfalls[-1] if shortfalls else np.inf
                tick(f"the library ({len(library):,} sources)", shortfall)
            place = int((returns - corners.heights).argmax())
            worst.append(corners.weights[place])
            shortfalls.append(max(returns[place] - corners.heights[place], 0.0))
            gap = max(gap, float(gaps.max()))
            if len(worst) > sources or shortfalls[-1] <= tolerance * largest(returns) + gap:
                return Growth(library, frozen(np.array(worst)), frozen(np.array(shortfalls)), gap)
            library = library.extended([worst[-1]])


def _as_family(family: Any, names: Labels) -> Array:
    n_features = len(names)
    if family is None:
        if n_features > MAX_DIMENSION + 1:
            raise ModelError(
                f"{n_features:,} features are too many to weight freely; give as family= a few "
                "weight vectors, whose mixtures are the tasks"
            )
        return np.eye(n_features)
    try:
        return np.array([as_task_weights(task, names) for task in each_task(family, "family")])
    except ModelError as error:
        raise ModelError(
            f"family must be a list of finite weight vectors of length {n_features}: {error}"
        ) from None
