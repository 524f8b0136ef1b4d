"""One coordinate of a regular grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualcat.arguments import as_count, as_number
from dualcat.arrays import Array
from dualcat.errors import ModelError

OVERHANG = 1e-3
"""A value that passes an end by this share of the spacing is only rounded, as float32 would be."""


@dataclass(frozen=True)
class Axis:
    """Evenly spaced nodes along one coordinate.

    Attributes:
        low: The first node.
        high: The last node or, on a periodic axis, the value that is the same as `low`.
        size: The number of nodes.
        periodic: Whether a value beyond the ends wraps round, as an angle does.

    Examples:
        >>> dc.domains.Axis(0, 1, 5).nodes
        array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """

    low: float
    high: float
    size: int
    periodic: bool = False

    def __post_init__(self) -> None:
        # Python's own numbers are kept, since NumPy's narrow integers wrap.
        self.__dict__.update(
            low=as_number(self.low, "an axis's low"),
            high=as_number(self.high, "an axis's high"),
            size=as_count(self.size, "an axis's size", least=2),
        )
        if not self.low < self.high:
            raise ModelError(f"an axis needs low < high, not {self.low:g} and {self.high:g}")

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes."""
        return (self.high - self.low) / (self.size if self.periodic else self.size - 1)

    @property
    def nodes(self) -> Array:
        """The nodes' coordinates, `(size,)`."""
        return np.linspace(self.low, self.high, self.size, endpoint=not self.periodic)

    def is_beyond(self, values: Array) -> Array:
        """Return which values lie beyond the ends; none does on a periodic axis."""
        excess = np.maximum(self.low - values, values - self.high)
        return (excess > OVERHANG * self.spacing) & (not self.periodic)

    def locate(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the nodes below and above each value, and how far between them it lies."""
        place = (values - self.low) / self.spacing
        place = place % self.size if self.periodic else place.clip(0, self.size - 1)
        below = np.minimum(place.astype(np.intp), self.size - (1 if self.periodic else 2))
        return below, (below + 1) % self.size, place - below


def combinations(*values: Any) -> Array:
    """Return every choice of one from each list, as rows, with the last list varying fastest."""
    return np.stack(np.meshgrid(*values, indexing="ij"), axis=-1).reshape(-1, len(values))
