"""Solving a collapsed stopping problem block by block.

A kernel takes the easy blocks. One that is large, fills in when it is eliminated, or is hard to
prove comes back here, where the same steps have more to fall back on.
"""

import math

import numpy as np
from scipy import sparse

from dualcat.arrays import EPSILON, TINY, Array, extremes, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.chain.resolvent import LEAK, Resolvent
from dualcat.kernels.bellman import Rows
from dualcat.kernels.chain.elimination import ENDLESS
from dualcat.kernels.stopping.blocks import PROOF_SWEEPS, SWEEPS, solve_blocks
from dualcat.kernels.stopping.bounds import DUST, best_exit, is_tight, paddings, widen
from dualcat.kernels.stopping.iteration import (
    UNSETTLED,
    WORK,
    Model,
    chain_of,
    evaluate,
    improve,
)
from dualcat.progress import tick
from dualcat.solvers.criteria.undiscounted.stiff import LOOSEST, Effort, StiffPart, stiff_totals

MAX_ROUNDS, MAX_REFINEMENTS = 500, 40
STEPS = 1e5
"""The error aimed for is spread over this many steps. A slower policy is solved again, closely."""
LEAST_PAD = 2 * EPSILON
LEAST_VALUE = 1e-284
"""A smaller value is too near underflow to be owed digits of its own."""


class Blockwise:
    """A model whose nodes lead only to their own block, to earlier ones, or to the ends.

    Args:
        first: The offsets of each node's choices.
        rows: The choices' outcomes.
        rewards: What they pay.
        ends: The values of the ends, which are numbered after the nodes.
        doubt: A bound on the error in each reward.

    Attributes:
        cancels: Whether the rewards and ends have both signs.
        is_paid: Whether any is not 0.
    """

    def __init__(self, first: Array, rows: Rows, rewards: Array, ends: Array, doubt: float) -> None:
        n = len(first) - 1
        self.rows: Rows = frozen(rows[0]), frozen(rows[1]), frozen(rows[2])
        self.model = frozen(first), self.rows, frozen(rewards)
        self.values, self.radii = np.zeros(n + len(ends)), np.zeros(n + len(ends))
        self.values[n:], self.chosen = ends, np.zeros(n, np.uint32)
        self._paid, self._places = np.empty(n), np.zeros(len(self.values), np.uint32)
        low, high = extremes(np.array([*extremes(rewards), *extremes(ends)]))
        self.cancels, self.is_paid = low < 0 < high, low < 0 or high > 0
        self._doubt, self._effort = doubt, Effort()
        self._floor = max(high, -low) if self.cancels else LEAST_VALUE

    def solve(self, blocks: Array, relative: float) -> tuple[Array, Array, Array]:
        """Return each node's value, radius and choice, given the offsets of the blocks."""
        answer, scratch = (self.values, self.radii, self.chosen), (self._paid, self._places)
        block, self._pad = 0, max(LEAST_PAD, relative / STEPS)
        self._allowed = LOOSEST if self._pad == LEAST_PAD else relative / 8, self._floor
        while True:
            settings = self._pad, self._allowed
            block, nodes, is_evaluated = solve_blocks(
                self.model, blocks, block, *settings, answer, scratch
            )
            if block == len(blocks) - 1:
                return answer
            self._fills_in = False
            low, high = blocks[block : block + 2].tolist()
            self._cap = best_exit(self.model, low, high, self.values, self.radii)
            # A policy on the way may be so slow that its values overflow, and then no proof holds.
            with np.errstate(over="ignore", invalid="ignore"):
                self._solve_block(nodes, is_evaluated)
            block += 1

    def _solve_block(self, nodes: Array, is_evaluated: bool) -> None:
        values, radii = self.values, self.radii
        self._iterate(nodes, values, self.model, is_evaluated)
        is_proved = self._prove(nodes)
        if is_proved and is_tight(nodes, values, radii, self._allowed):
            return
        if self._pad > LEAST_PAD:
            self._pad, self._allowed = LEAST_PAD, (max(LOOSEST, 4 * self._allowed[0]), self._floor)
            self._solve_block(nodes, is_evaluated=True)
            return
        # The policy may only dawdle among ties, which a small charge for each step puts an end to.
        self._padded(nodes, -1.0)
        self._paid[nodes] = self.model[2][self.chosen[nodes]]
        self._evaluate(nodes, values, 0.0)
        is_proved = self._prove(nodes)
        if is_proved and is_tight(nodes, values, radii, self._allowed):
            return
        try:
            self._solve_stiff(nodes)
        except SolverError:
            # A loose proof may still meet the user's tolerance.
            if not (is_proved and is_tight(nodes, values, radii, (1e-2, self._floor))):
                raise

    def _iterate(self, nodes: Array, values: Array, model: Model, is_evaluated: bool) -> None:
        """Run policy iteration from a policy that leaves; without `is_evaluated`, sweep first."""
        chosen, pad, rewards = self.chosen, self._pad, model[2]
        sound, before = chosen[nodes], np.full(len(nodes), -np.inf)
        for _ in range(MAX_ROUNDS):
            while is_evaluated:
                self._paid[nodes] = rewards[chosen[nodes]]
                if (endless := self._evaluate(nodes, values, pad / 16)) is None:
                    break
                # Rounding, or a cycle that earns at some prices, has closed a loop.
                earlier = sound[np.searchsorted(nodes, endless)]
                if np.array_equal(chosen[endless], earlier):
                    raise SolverError("some cycle earns for ever, or is too close to that to tell")
                chosen[endless] = earlier
            rises, sound, before = values[nodes] - before, chosen[nodes], values[nodes]
            if not (rises > pad * np.abs(before)).any():
                break
            tick("values", largest(rises))
            if improve(model, nodes, pad, SWEEPS, is_evaluated, values, chosen) != UNSETTLED:
                break
            is_evaluated = True

    def _evaluate(self, nodes: Array, values: Array, relative: float) -> Array | None:
        """Set the policy's `values`, or return some nodes that it never leaves."""
        policy = self.chosen, self._paid, values, self._places
        fault, nodes = evaluate(self.rows, nodes, *policy, 0 if self._fills_in else WORK)
        if not fault or fault == ENDLESS:
            return nodes if fault else None
        nodes, self._fills_in = np.sort(nodes), True
        (offsets, columns, chances), exits, right = chain_of(self.rows, nodes, *policy)
        jumps = sparse.csr_array((chances, columns, offsets), (len(nodes),) * 2)
        leaving = jumps.sum(axis=1) + exits
        jumps.data /= np.repeat(leaving, np.diff(offsets))
        solve, right, x = Resolvent(jumps, LEAK), right / leaving, values[nodes]
        relative, last = max(relative, 4 * EPSILON), math.inf
        for _ in range(MAX_REFINEMENTS):
            # Leaving out what is small for its own row lets small values get digits of their own.
            left = right + jumps @ x - x
            left[np.abs(left) <= relative * (np.abs(right) + jumps @ np.abs(x)) + TINY] = 0.0
            if not 0 < largest(left) < last:
                break
            last = largest(left)
            x += solve(left, min(relative * largest(x) / last / 10, 1e-3))
        values[nodes] = x
        return None

    def _prove(self, nodes: Array) -> bool:
        """Set the radii, and return whether they hold."""
        values, radii, chosen = self.values, self.radii, self.chosen

        def holds(sign: float) -> bool:
            settings = sign, self._cap if sign > 0 else np.inf, self._pad, PROOF_SWEEPS
            return widen(self.model, nodes, chosen, *settings, values, radii)

        radii[nodes] = 0.0
        paddings(self.model, nodes, chosen, values, self._pad, self._paid)
        self._evaluate(nodes, radii, 0.01 / STEPS if self._pad > LEAST_PAD else 1e-15)
        radii[nodes] = np.abs(radii[nodes])
        if not holds(-1.0):
            return False
        if holds(1.0):
            return True
        # The bound must allow for the slowest of the tied policies, such as the smallest stakes in
        # a fair game. Sweeps would need as many rounds as it takes steps, so it is searched for.
        policy, ceiling = chosen[nodes], self._padded(nodes, 1.0)
        chosen[nodes], radii[nodes] = policy, np.maximum(radii[nodes], ceiling - values[nodes])
        return holds(1.0)

    def _padded(self, nodes: Array, sign: float) -> Array:
        """Choose the best policy if each step also earns or loses its error; return its values."""
        first, rows, rewards = self.model
        part, padded = StiffPart(first, rows, nodes), rewards.copy()
        ahead = part.total(part.chances * np.abs(self.values[part.targets]))
        share = self._pad + 4 * (4 + np.diff(part.offsets)) * EPSILON
        padded[part.choices] += sign * (share * (np.abs(rewards[part.choices]) + ahead) + 4 * DUST)
        values = self.values + sign * self.radii
        values[nodes] = self.values[nodes]
        self._iterate(nodes, values, (first, rows, frozen(padded)), is_evaluated=True)
        return values[nodes]

    def _solve_stiff(self, nodes: Array) -> None:
        first, rows, rewards = self.model
        part = StiffPart(first, rows, nodes)
        ends, radii = (
            np.where(part.is_exit, x[part.targets], 0) for x in (self.values, self.radii)
        )
        doubts = part.total(part.chances * radii + TINY * (ends != 0)) + self._doubt
        policy = np.searchsorted(part.choices, self.chosen[nodes])
        policy, self.values[nodes], self.radii[nodes] = stiff_totals(
            part, rewards[part.choices], ends, doubts, policy, self._effort
        )
        self.chosen[nodes] = part.choices[policy]
