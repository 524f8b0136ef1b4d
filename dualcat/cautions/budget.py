"""A hard limit on a cost."""

from dataclasses import dataclass
from typing import Any

from dualcat.arguments import as_number
from dualcat.arrays import Array
from dualcat.model.tables import as_table


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Budget:
    """The constraint ⟨d, cost⟩ ≤ limit, met within 1e-6·max|cost|.

    The occupancy d sums to 1, so the limit is per step: for a limit L on the expected discounted
    total, pass (1 − γ)·L.

    Args:
        cost: `(S,)` or `(S, A)`.
        limit: The most that may be spent.
        name: What errors call this budget.
    """

    cost: Array
    limit: float
    name: str | None

    def __init__(self, cost: Any, limit: float, name: str | None = None) -> None:
        self.__dict__.update(
            cost=as_table(cost, "cost"), limit=as_number(limit, "limit"), name=name
        )

    def __repr__(self) -> str:
        return f"Budget(limit={self.limit:g}{f', name={self.name!r}' if self.name else ''})"
