"""The linear systems of a stiff chain, which takes so long to end that no residual proves them."""

import decimal
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from dualcat.arrays import EPSILON, Array, largest
from dualcat.errors import SolverError
from dualcat.evaluation.chain.resolvent import is_narrow
from dualcat.kernels.bellman import Rows
from dualcat.kernels.chain.elimination import (
    TOO_FULL,
    factorise,
    substitute,
    substitute_transposed,
)
from dualcat.kernels.components import strong_components

MAX_ENTRIES, MAX_WORK = 50_000_000, 5_000_000_000
MAX_DECIMAL_WORK = 10_000_000
"""Decimals are not compiled, and this many operations on them take about ten seconds."""
LEAST_ENTRY = 1e-150
"""No product of two numbers of this size underflows."""
FEW_DIGITS = 30


def as_decimals(numbers: Array) -> Array:
    """Return an array of floats as one of decimals, exactly."""
    return np.fromiter(map(decimal.Decimal, numbers.tolist()), object, len(numbers))


def with_digits(digits: int) -> AbstractContextManager[Any]:
    """Return the context in which decimals have this many digits, and never underflow."""
    return decimal.localcontext(
        decimal.Context(digits, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    )


class EndlessError(SolverError):
    """The chain may never end."""


class Elimination:
    """A chain's factors, found without a subtraction, in floats or in decimals.

    Each value is a ratio of sums of products that take one entry from each row. So a relative error
    δ in one row moves it by at most 2δ, and all the roundings together by `error` (O'Cinneide).

    Args:
        rows: The chances of moving between the states, in any unit for each row.
        exits: Each state's chance of ending.

    Attributes:
        work: The number of operations.
        error: A bound on the relative error in each entry of a solution, if no signs cancel.

    Raises:
        SolverError: The factors are too large.
    """

    def __init__(self, rows: Rows, exits: Array) -> None:
        offsets, successors, chances = rows
        n, self._is_converted = len(exits), False
        entries = sparse.csr_array((np.arange(len(chances)), successors, offsets), (n, n))
        self._order = _order(entries, rows)
        entries = entries[self._order]
        columns = np.argsort(self._order).astype(np.uint32)[entries.indices]
        pattern = entries.indptr.astype(np.uint32), columns
        chances, exits = chances[entries.data], exits[self._order]
        self._factorise(pattern, chances, left := exits.copy())
        if exits.dtype != object and not self._is_in_range(chances, left):
            self._is_converted = True
            with with_digits(FEW_DIGITS):
                self._factorise(pattern, as_decimals(chances), as_decimals(exits))
        if self.work < 0:
            raise EndlessError("the policy never settles")
        self.error = 4 * EPSILON * self.work

    def __call__(self, right: Array, transposed: bool = False) -> Array:
        """Return the expected total of what each step pays, or the visits from a start."""
        solve: Any = substitute_transposed if transposed else substitute
        x, solution = right[self._order], np.empty_like(right)
        if self._is_converted:
            with with_digits(FEW_DIGITS):
                solve.py_func(self._factors, x := as_decimals(x))
        elif x.dtype == object:
            solve.py_func(self._factors, x)
        elif size := largest(x):
            # At this scale nothing overflows, and what underflows is too small to matter.
            solve(self._factors, x := x / size / LEAST_ENTRY)
            x = x * LEAST_ENTRY * size
        solution[self._order] = x
        return solution

    def _factorise(self, pattern: tuple[Array, Array], chances: Array, exits: Array) -> None:
        compiled: Any = factorise
        is_decimal = exits.dtype == object
        budget = MAX_DECIMAL_WORK if is_decimal else MAX_WORK
        room = min(len(exits) ** 2, MAX_ENTRIES, budget, 300 * len(chances) + 10**6)
        run = compiled.py_func if is_decimal else compiled
        self._factors, self.work = run((*pattern, chances), exits, room, budget)
        if self.work == TOO_FULL:
            raise _too_large(len(exits))

    def _is_in_range(self, chances: Array, exits: Array) -> bool:
        starts, _, _, entries, pivots = self._factors
        numbers = np.concatenate([chances, exits, entries[: starts[-1]], pivots])
        if self.work < 0 or ((numbers > 0) & (numbers < LEAST_ENTRY)).any():
            return False
        substitute(self._factors, steps := np.ones(len(exits)))
        return largest(steps) < 1 / LEAST_ENTRY


def _order(entries: sparse.csr_array, rows: Rows) -> Array:
    """Return an order of elimination that fills in little."""
    (offsets, successors, _), n = rows, entries.shape[0]
    if len(successors) <= 2 * n or n <= 100:
        # This suits paths and trees with resets, whose hubs make a minimum-degree search slow.
        order = strong_components(offsets[:-1], offsets[1:], successors)[0]
        starts, columns = entries[order].indptr, np.argsort(order)[entries[order].indices]
        trial = starts.astype(np.uint32), columns.astype(np.uint32), np.ones(len(columns))
        if factorise(trial, np.ones(n), 20 * n + 10**4, 100 * n + 10**6)[1] != TOO_FULL:
            return order
    pattern = sparse.csr_array((np.ones(len(successors)), entries.indices, entries.indptr), (n, n))
    if n > 2_000 and not is_narrow(pattern):
        raise _too_large(n)
    dominant = sparse.diags_array(pattern.sum(axis=1) + 1.0) - pattern
    return np.argsort(linalg.splu(dominant.tocsc(), diag_pivot_thresh=0.0).perm_c)


def _too_large(n: int) -> SolverError:
    return SolverError(
        f"the policy takes so long to settle (over 10⁸ moves) that only elimination keeps its "
        f"digits, and {n:,} states linked like these are too many for that; use a discount or a "
        "horizon"
    )
