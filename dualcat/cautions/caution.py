"""Cautions as users write them: free of any model, and able to scale and add."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_non_negative
from dualcat.arrays import Array, Immutable, frozen
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.limit import Limit
from dualcat.cautions.terms import Term
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table, on_pairs

if TYPE_CHECKING:
    import cvxpy as cp


class Caution(Immutable):
    """A convex function ρ of a few statistics ⟨d, m⟩ of the occupancy d.

    Cautions scale and add, as in `5 * Barrier(danger, 0.5) + 0.1 * KL(expert)`.

    Args:
        statistics: A list of tables m, each `(S,)` or `(S, A)`.
        function: Takes the vector of statistics as a CVXPY expression, and returns a convex
            scalar expression.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> squared = dc.Caution([[0, 1]], lambda x: x[0] ** 2)  # of the time in state 1
        >>> print(dc.solve(mdp, 10 * squared).occupancy[1].sum().round(2))
        0.5
    """

    # Makes a NumPy scalar on the left defer to __rmul__.
    __array_ufunc__ = None
    _reads_rewards = False

    def __init__(
        self, statistics: Sequence[Any], function: Callable[[cp.Expression], cp.Expression]
    ) -> None:
        from dualcat.cautions.own.convex import ConvexFunction

        is_one_table = isinstance(statistics, np.ndarray) and statistics.ndim == 1
        tables = list(statistics) if isinstance(statistics, Iterable) else []
        tables = [statistics] if is_one_table else tables
        if not tables:
            raise ModelError("a caution needs a list of at least one statistic")
        self._tables = [as_table(table, f"statistic {k}") for k, table in enumerate(tables)]
        takes = f"one CVXPY vector of its {len(tables)} statistics"
        self._function = ConvexFunction(function, (len(tables),), takes)

    @staticmethod
    def of(function: Callable[[cp.Expression], cp.Expression]) -> Caution:
        """Return the caution ρ(d) = `function(d)`.

        Args:
            function: Takes the occupancy as an `(S, A)` CVXPY expression, and returns a convex
                scalar. If it brings variables of its own, ρ is the least value over them.
        """
        if not callable(function):
            raise ModelError(f"Caution.of takes a function of d, not {type(function).__name__}")
        return _Whole(function)

    @property
    def parts(self) -> tuple[tuple[float, Caution], ...]:
        """The weights and the single cautions that this one adds up."""
        return ((1.0, self),)

    @property
    def reads_rewards(self) -> bool:
        """Whether it depends on the task's rewards, and not on the occupancy alone."""
        return any(part._reads_rewards for _, part in self.parts)

    def bind(self, mdp: MDP, weight: float = 1.0) -> BoundCaution:
        """Return this caution, times `weight`, on a model."""
        return BoundCaution(mdp.shape, [part._term(mdp, weight * c) for c, part in self.parts])

    def danger_in(self, mdp: MDP) -> Array | None:
        """Return the largest weight that any barrier in it gives each state or pair, or None."""
        tables = [table for _, part in self.parts for table in part._dangers(mdp)]
        if len({table.ndim for table in tables}) > 1:
            tables = [on_pairs(mdp, table, "danger") for table in tables]
        return np.max(tables, axis=0) if tables else None

    def _term(self, mdp: MDP, weight: float) -> Term:
        from dualcat.cautions.own.convex import ConvexTerm

        tables = [
            on_pairs(mdp, table, f"statistic {k} in the list")
            for k, table in enumerate(self._tables)
        ]
        return ConvexTerm(weight, frozen(np.stack(tables)), self._function)

    def _dangers(self, mdp: MDP) -> list[Array]:
        return []

    def __mul__(self, weight: float) -> Caution:
        if not isinstance(weight, numbers.Real):
            return NotImplemented
        factor = as_non_negative(weight, "a caution's weight")
        return _Sum(tuple((factor * c, part) for c, part in self.parts if factor * c > 0))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Caution:
        return self * (1 / divisor if divisor else np.inf)

    def __add__(self, other: Caution | int) -> Caution:
        if isinstance(other, Caution):
            return _Sum(self.parts + other.parts)
        # The built-in sum starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    __radd__ = __add__

    def __le__(self, limit: float) -> Limit:
        return Limit(self, limit)

    def __ge__(self, limit: float) -> Limit:
        raise ModelError("a lower limit on a convex caution is not convex; write caution <= limit")

    def __repr__(self) -> str:
        return f"Caution({self._function.expression})"


@dataclass(frozen=True, eq=False, repr=False)
class _Whole(Caution):
    function: Callable[[cp.Expression], cp.Expression]

    def _term(self, mdp: MDP, weight: float) -> Term:
        from dualcat.cautions.own.convex import term_of

        return term_of(self.function, mdp, weight)

    def __repr__(self) -> str:
        return f"Caution.of({getattr(self.function, '__name__', 'function')})"


@dataclass(frozen=True, eq=False, repr=False)
class _Sum(Caution):
    addends: tuple[tuple[float, Caution], ...]

    @property
    def parts(self) -> tuple[tuple[float, Caution], ...]:
        return self.addends

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g} * {part!r}" for weight, part in self.parts) or "no caution"


def bind(caution: Caution | None, mdp: MDP) -> BoundCaution:
    """Return `caution` on a model; None, like a weight of 0, is no caution at all."""
    if caution is None:
        return BoundCaution(mdp.shape)
    if not isinstance(caution, Caution):
        raise ModelError(
            "caution must be a Caution, such as Barrier or KL, or a weighted sum of them, "
            f"not {type(caution).__name__}; a Budget or a limit goes in constraints="
        )
    return caution.bind(mdp)
