"""The outcomes of every state-action pair, which the tasks of one family share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_floats, as_sparse
from dualcat.arrays import Array, Immutable, freeze, frozen
from dualcat.errors import ModelError
from dualcat.kernels.components import strong_components
from dualcat.kernels.graph import longest_jump, renumbered
from dualcat.kernels.sharing import kinds_of_rows

MAX_SIZE = 2**31 - 1
"""The most pairs, and the most outcomes, that 32-bit indices can number."""
PAIRS_ALWAYS_ALLOWED = 20_000_000
PAIRS_PER_ROW = 16
SMALL = 100
NARROW = 24
LARGE = 2_000
"""With fewer states, finding the components saves too little to be worth compiling."""
HEAVY = 100_000
"""The same for outcomes, and finding the rows that repeat."""
SHORT = 2.5
"""The most outcomes that rows have on average, if they count as short."""
MANY = 16
"""With fewer actions, backups are too small a part of a solve for repeated rows to matter."""


@dataclass(frozen=True, eq=False)
class Dynamics(Immutable):
    """Outcomes grouped by pair: those of pair `s·A + a` are `offsets[pair]:offsets[pair + 1]`.

    A pair may list one successor several times, since each outcome has its own reward.
    """

    n_states: int
    n_actions: int
    offsets: Array
    successors: Array
    probabilities: Array

    @classmethod
    def build(
        cls, shape: tuple[int, int], offsets: Array, successors: Array, probabilities: Array
    ) -> Dynamics:
        """Take ownership of the arrays, and store them as the kernels expect."""
        check_size(shape, len(successors))
        return cls(
            *shape,
            frozen(offsets.astype(np.int32, copy=False)),
            frozen(successors.astype(np.int32, copy=False)),
            frozen(probabilities),
        )

    @classmethod
    def from_matrix(cls, transitions: Any) -> Dynamics:
        """Read a dense `(S, A, S)` array, or a dense or sparse `(S·A, S)` matrix."""
        if sparse.issparse(transitions):
            shape = _model_shape(transitions.shape)
            check_size(shape, transitions.nnz)
            matrix = sparse.csr_array(as_sparse(transitions, "transitions").reshape(-1, shape[0]))
            matrix.eliminate_zeros()
            return cls.build(shape, matrix.indptr, matrix.indices, matrix.data)
        if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
            raise ModelError(
                "transitions is a list of sparse matrices; if there is one for each action, "
                "use dualcat.from_mdptoolbox"
            )
        dense = as_floats(transitions, "transitions")
        shape = _model_shape(dense.shape)
        entries = np.flatnonzero(dense)
        offsets = np.searchsorted(entries, np.arange(0, dense.size + 1, shape[0]))
        return cls.build(shape, offsets, entries % shape[0], dense.ravel()[entries])

    @property
    def shape(self) -> tuple[int, int]:
        """`(S, A)`."""
        return self.n_states, self.n_actions

    @property
    def n_outcomes(self) -> int:
        """The number of outcomes of all pairs together."""
        return len(self.successors)

    @cached_property
    def counts(self) -> Array:
        """The number of outcomes of each pair, `(S·A,)`."""
        return frozen(self.offsets[1:] - self.offsets[:-1])

    @cached_property
    def widest(self) -> int:
        """The most outcomes that any pair has."""
        return int(self.counts.max())

    @cached_property
    def pairs(self) -> Array:
        """The pair `s·A + a` of each outcome."""
        return frozen(np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts))

    @property
    def origins(self) -> Array:
        """The state that each outcome leaves."""
        return self.pairs // self.n_actions

    @cached_property
    def rows(self) -> tuple[Array, Array, Array]:
        """The arrays as kernels take them: unsigned, which spares the test for a negative index."""
        return self.offsets.view(np.uint32), self.successors.view(np.uint32), self.probabilities

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The `(S·A, S)` transition matrix, with repeated successors added."""
        matrix = sparse.csr_array(
            (self.probabilities, self.successors, self.offsets),
            shape=(self.n_states * self.n_actions, self.n_states),
        )
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
            freeze(matrix)
        return matrix

    @cached_property
    def bandwidth(self) -> int | None:
        """The furthest in number that a step leads, if a banded factorisation is then cheap."""
        if self.n_states <= SMALL:
            return self.n_states - 1
        jump = longest_jump(self.rows, self.n_actions, NARROW)
        return jump if jump < NARROW else None

    @cached_property
    def usual_width(self) -> float:
        """The mean number of outcomes of the pairs that have any."""
        return self.n_outcomes / int(np.count_nonzero(self.counts))

    @cached_property
    def _jumps(self) -> Array:
        """How far in number each of a sample of the steps leads."""
        sample = np.linspace(0, self.n_outcomes - 1, 200).astype(np.int32)
        states = (self.offsets.searchsorted(sample, side="right") - 1) // self.n_actions
        return frozen(self.successors[sample] - states)

    @cached_property
    def typical_jump(self) -> int:
        """How far in number three steps in four lead at most, judged from a sample."""
        return int(np.sort(np.abs(self._jumps))[150])

    @cached_property
    def components(self) -> tuple[Array, Array] | None:
        """The `strong_components` of a large model, unless one of them is nearly all of it.

        They are sought only where they are likely: if rows are short, or steps all lead one way.
        """
        if self.n_states < LARGE:
            return None
        if self.usual_width > SHORT and self._jumps.min() < 0 < self._jumps.max():
            return None
        order, groups = self.find_components()
        return None if np.diff(groups).max() > 0.9 * self.n_states else (order, groups)

    def find_components(self) -> tuple[Array, Array]:
        """Return the `strong_components` of the states, under all the outcomes."""
        offsets, successors, _ = self.rows
        bounds = offsets[:: self.n_actions].copy()
        return strong_components(bounds[:-1], bounds[1:], successors)

    @cached_property
    def kinds(self) -> tuple[Array, Array] | None:
        """The `kinds_of_rows`, if there are many long rows and most of them repeat."""
        if self.n_actions < MANY or self.usual_width <= SHORT or self.n_outcomes < HEAVY:
            return None
        # A first part shows cheaply whether to go on.
        for n_pairs in (len(self.counts) // 16, len(self.counts)):
            kinds, examples = kinds_of_rows(self.rows, n_pairs)
            if 4 * self.counts[examples].sum() > self.offsets[n_pairs]:
                return None
        return kinds, examples

    @cached_property
    def gathered(self) -> tuple[Array, Dynamics] | None:
        """An order that puts neighbours close and the dynamics in it, if they are now scattered."""
        if self.typical_jump < self.n_states / 8:
            return None
        order, (offsets, successors, probabilities) = renumbered(self.rows, self.n_actions)
        signed = offsets.view(np.int32), successors.view(np.int32)
        return order.astype(np.intp), Dynamics.build(self.shape, *signed, probabilities)

    def total(self, per_outcome: Array) -> Array:
        """Add up a number per outcome within each pair, giving `(S, A)`."""
        totals = np.zeros(len(self.counts))
        listed = self.counts > 0
        totals[listed] = np.add.reduceat(per_outcome, self.offsets[:-1][listed])
        return totals.reshape(self.shape)

    def mean(self, per_outcome: Array) -> Array:
        """Return each pair's expectation of a number per outcome, `(S, A)`."""
        return self.total(self.probabilities * per_outcome)

    def pair_of(self, outcome: int) -> int:
        """Return the pair to which an outcome belongs."""
        return int(np.searchsorted(self.offsets, outcome, side="right")) - 1


def most_pairs(rows: int) -> int:
    """Return how many pairs a file with this many rows may have, before tables would dwarf it."""
    return max(PAIRS_ALWAYS_ALLOWED, PAIRS_PER_ROW * rows)


def check_size(shape: tuple[int, int], n_outcomes: int) -> None:
    """Refuse a model that is too large to index."""
    if shape[0] * shape[1] > MAX_SIZE or n_outcomes > MAX_SIZE:
        raise ModelError(
            f"{shape[0]:,} states, {shape[1]:,} actions and {n_outcomes:,} outcomes are too many: "
            f"the limit is {MAX_SIZE:,} pairs and as many outcomes"
        )


def _model_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if 0 in shape:
        raise ModelError(f"transitions has shape {shape}: a model needs a state and an action")
    if len(shape) == 3 and shape[0] == shape[2]:
        return shape[0], shape[1]
    if len(shape) == 2 and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    message = f"transitions has shape {shape}, but must be (S, A, S) or (S·A, S)"
    if len(shape) == 3 and shape[1] == shape[2]:
        message += "; it looks like (A, S, S), so pass transitions.transpose(1, 0, 2)"
    raise ModelError(message)
