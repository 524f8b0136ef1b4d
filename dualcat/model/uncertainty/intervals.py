"""The distributions that lie between two tables."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_floats, as_sparse
from dualcat.arrays import EPSILON, Array, densely, largest
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned_transitions, axes_of, with_axes
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.signal import as_rewards, plain_rewards
from dualcat.model.uncertainty.nature import Nature, Uncertainty
from dualcat.model.validation import MAX_REWARD, SUM_TOLERANCE

ROUNDING = 4 * EPSILON
"""How far one bound may cross the other, or its sum cross 1, by rounding alone."""


@dataclass(frozen=True, eq=False, repr=False)
class Intervals(Uncertainty):
    """For each pair, the distributions p over the next state with low ≤ p ≤ high.

    The model's own probabilities need not lie between them. A move pays what it pays in the model,
    and outcomes that enter the same state keep their proportions. The rows of forbidden actions
    are ignored. An episode that has ended stays so only if `high` allows no way out of its state.

    Args:
        low: Shaped like the model's transitions: dense `(S, A, S)`, or sparse `(S·A, S)`. A bound
            below 0 counts as 0.
        high: The same. A sparse table is 0 wherever it has no entry.
        rewards: What the moves pay that `high` allows but the model lacks. It is dense
            `(S, A, S)`, or `Signal(values, "entry")` for a reward `(S,)` of the state entered.
            Without it they pay their pair's reward, if the model's rewards go by pair.

    Examples:
        >>> grid = dc.domains.gridworld("S.G", slip=0.3)
        >>> within_a_fifth = dc.Intervals(0.8 * grid.transitions, 1.2 * grid.transitions)
        >>> round(dc.robust_program(grid, within_a_fifth).solve().objective, 3)
        8.516
    """

    low: Any
    high: Any
    rewards: Any = None
    formula = r"\mathrm{low}(s,a,k)\, d(s,a) \le x(s,a,k) \le \mathrm{high}(s,a,k)\, d(s,a)"

    def __post_init__(self) -> None:
        if sparse.issparse(self.rewards):
            raise ModelError(
                "a sparse table of rewards may lack the very moves that it is needed for; give a "
                'dense one, or Signal(values, "entry")'
            )
        low, high = _copied(self.low, "low"), _copied(self.high, "high")
        self.__dict__.update(low=low, high=high, rewards=copy.deepcopy(self.rewards))

    def bind(self, mdp: MDP) -> Nature:
        """Return nature's options, which are the states that each pair may enter."""
        low, high = _on_model(mdp, self.low, "low"), _on_model(mdp, self.high, "high")
        low.data.clip(0, out=low.data)
        if (excess := (crossed := low - high).max()) > ROUNDING:
            pair, state = divmod(int(crossed.argmax()), mdp.n_states)
            raise ModelError(
                f"{mdp.name_pair(pair)}: no chance of entering state {mdp.states[state]!r} is at "
                f"least {low[pair, state]:g} and at most {high[pair, state]:g}"
            )
        high = high.maximum(low) if excess > 0 else high
        high.eliminate_zeros()
        spare = (1 - _fitted(mdp, low, "low")).clip(0)
        _fitted(mdp, high, "high")
        moves = Dynamics.build(mdp.shape, high.indptr, high.indices, high.data)
        room = high.data - (base := _at(low, moves))
        return Nature(mdp, moves.offsets, *self._lotteries(mdp, moves), base, room, spare)

    def __repr__(self) -> str:
        return f"Intervals(tables of shape {self.low.shape})"

    def _lotteries(self, mdp: MDP, moves: Dynamics) -> tuple[tuple[Array, Array, Array], Any]:
        """Return the outcomes of each move, and what they pay."""
        count, own = moves.n_outcomes, mdp.dynamics
        if mdp.outcome_rewards is None and self.rewards is None:
            return (np.arange(count + 1, dtype=np.int32), moves.successors, np.ones(count)), None
        numbers = (np.arange(1, count + 1), moves.successors, moves.offsets)
        owners = _at(sparse.csr_array(numbers, (mdp.allowed.size, mdp.n_states)), own) - 1
        kept = (owners >= 0) & (own.probabilities > 0)
        owners, chances = owners[kept], own.probabilities[kept]
        totals = np.bincount(owners, chances, count)
        new = np.flatnonzero(totals == 0)
        shares = np.append(chances / totals[owners], np.ones(len(new)))
        paid = np.append(paid_on_outcomes(mdp)[kept], self._new_rewards(mdp, moves, new))
        order = np.argsort(owners := np.append(owners, new), kind="stable")
        firsts = np.append(0, np.bincount(owners).cumsum()).astype(np.int32)
        return (firsts, moves.successors[owners[order]], shares[order]), paid[order]

    def _new_rewards(self, mdp: MDP, moves: Dynamics, new: Array) -> Array:
        """Return the rewards of these moves, which the model lacks."""
        paid = np.full(len(new), np.nan)
        if self.rewards is not None:
            given = as_rewards(plain_rewards(self.rewards, mdp.labels, mdp.allowed), moves)
            paid = given.on_outcomes(moves)[new]
        if not largest(paid) <= MAX_REWARD:
            move = new[np.argmin(np.abs(paid) <= MAX_REWARD)]
            raise ModelError(
                f"{mdp.name_pair(moves.pairs[move])}: high allows a move to state "
                f"{mdp.states[moves.successors[move]]!r}, which the model lacks, so its reward is "
                "unknown; set high to 0 there, or give a finite one with Intervals(rewards=)"
            )
        return paid


def _copied(table: Any, name: str) -> Any:
    if sparse.issparse(table):
        return as_sparse(table, name)
    return with_axes(as_floats(table, name).copy(), axes_of(table, name))


def _on_model(mdp: MDP, table: Any, name: str) -> sparse.csr_array:
    """Return a bound as a finite `(S·A, S)` matrix, which is 0 on forbidden pairs."""
    if len(axes_of(table, name)) == 2:
        table = aligned_transitions(table, mdp.labels, name, mdp.allowed)
    stacked, full = (mdp.allowed.size, mdp.n_states), (*mdp.shape, mdp.n_states)
    if table.shape not in (stacked, full):
        raise ModelError(
            f"{name} has shape {table.shape}, but must be shaped like the transitions: "
            f"(S, A, S) = {full} or (S·A, S) = {stacked}"
        )
    matrix = sparse.csr_array(table.reshape(stacked), copy=True)
    matrix.sum_duplicates()
    if not mdp.allowed.all():
        matrix.data[~np.repeat(mdp.allowed.ravel(), np.diff(matrix.indptr))] = 0.0
    if (is_missing := np.isnan(matrix.data)).any():
        pair = int(matrix.indptr.searchsorted(is_missing.argmax(), side="right")) - 1
        raise ModelError(f"{mdp.name_pair(pair)}: {name} is NaN")
    matrix.data.clip(-MAX_REWARD, MAX_REWARD, out=matrix.data)
    return matrix


def _at(matrix: sparse.csr_array, moves: Dynamics) -> Array:
    """Return a matrix's entry for each of some moves; usually it lists just those."""
    if all(map(np.array_equal, (matrix.indptr, matrix.indices), (moves.offsets, moves.successors))):
        return matrix.data
    return densely(matrix[moves.pairs, moves.successors]).ravel()


def _fitted(mdp: MDP, bound: sparse.csr_array, name: str) -> Array:
    """Check a bound's sums against 1, remove in place what rounding left over, and return them."""
    sums = np.where(mdp.allowed.ravel(), bound @ np.ones(mdp.n_states), 1.0)
    excess = sums - 1 if name == "low" else 1 - sums
    if (is_faulty := excess > SUM_TOLERANCE).any():
        pair = int(is_faulty.argmax())
        raise ModelError(
            f"{mdp.name_pair(pair)}: {name} sums to {sums[pair]:.9g}, so the intervals hold no "
            "distribution; low must sum to at most 1, and high to at least 1"
        )
    if excess.max() > ROUNDING:
        bound.data /= np.repeat(np.where(excess > 0, sums, 1.0), np.diff(bound.indptr))
    return sums
