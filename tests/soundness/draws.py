"""Awkward models of at most five states, and paddings of them whose answers are still known."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from soundness import exact

import dualcat as dc

DISCOUNTS = (0, 0.5, 0.9, 0.9, 0.99, 0.9999, 1 - 1e-6, 1 - 1e-9)
# Each size is past one more of the thresholds at which dualcat changes its method.
PADDINGS = list(product((130, 700, 1100, 2600), ("copies", "graph", "corridor")))


class Draw:
    """A model twice over: the small `model` for the reference, and the padded `mdp` for dualcat.

    Seeds 0, 8, 16, … are tame, and seeds 3, 7, 11, … are padded. With `ending`, the last state but
    one is a free ending, and no cycle earns.

    Attributes:
        traits: What is awkward about it.
        offset: What was added to every reward.
        origin: The small state whose tables each padded state takes.
        known: The padded states that behave exactly as their origins do.
    """

    # Seconds. This only turns a solve that would never end into a failure.
    time_limit = 60

    def __init__(self, rng, seed, discounts=DISCOUNTS, largest=2600, ending=False):
        self.rng, self.tame, self.ending, self.traits = rng, seed % 8 == 0, ending, {}
        self.discount = self.pick(
            *([g for g in discounts if g <= 0.99 or g == 1] if self.tame else discounts)
        )
        self.shape = self.pick((3, 2), (4, 3), (5, 2))
        self._draw_moves()
        self._draw_rewards()
        self.allowed = rng.random(self.shape) < 0.9
        self.allowed[:, 0], self.allowed[0], self.allowed[-1, 1:] = True, True, False
        if self.sometimes(0.6):
            self._add_outlier()
        self.payments += self.offset
        self.start = np.zeros(self.shape[0])
        self.start[:2] = self.pick((1, 0), (1, 0), (0.3, 0.7))
        self.model = exact.Model(
            self.chances, self.payments, self.discount, self.start, self.allowed
        )
        size, self.padding = PADDINGS[seed // 4 % len(PADDINGS)] if seed % 4 == 3 else (0, None)
        self._pad(min(size, largest))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def sometimes(self, chance):
        return not self.tame and self.rng.random() < chance

    def policy(self):
        """Draw a small policy, in floats: deterministic, random, or with rare actions."""
        weights = (0.1 + self.rng.random(self.shape)) * self.allowed
        greedy = weights == weights.max(1, keepdims=True)
        weights = self.pick(1.0 * greedy, weights, greedy + weights * (0.1 if self.tame else 1e-9))
        return weights / weights.sum(1, keepdims=True)

    def lift(self, table):
        """Extend a table over the small states to the padded ones."""
        return np.asarray(table)[self.origin]

    def total(self, table):
        """Add up a padded table over the copies of each small state."""
        return np.array([table[self.origin == s].sum(0) for s in range(self.shape[0])])

    def alike(self, policy):
        """Tell whether a padded policy acts alike, but for rounding, in all copies of a state."""
        first = policy[self.origin[self.known]]
        return np.allclose(policy[self.known], first, rtol=1e-9, atol=0)

    def lump(self, policy):
        """Return the small policy, in decimals, that has a padded policy's occupancy.

        It averages each state's copies by their visits. Copies that act alike are visited alike.
        """
        assert (policy >= 0).all(), "no policy"
        assert not policy[~self.lift(self.allowed)].any(), "no policy"
        assert np.allclose(policy.sum(1), 1, rtol=0, atol=1e-12), "no policy"
        weights = np.ones(len(policy))
        if not self.alike(policy) and self.discount < 1:
            choose = sparse.block_diag(list(policy[:, None]), "csr")
            flow = sparse.eye(len(policy)) - self.discount * (choose @ self.moves).T
            weights = splu(flow.tocsc(), diag_pivot_thresh=0).solve(self.mdp.start) + 1e-200
        rows = exact.decimals(weights[self.known, None]) * exact.decimals(policy[self.known])
        states = range(self.shape[0])
        sums = [rows[self.origin[self.known] == s].sum(0) for s in states]
        return exact.normalised(np.array(sums))

    def _rare(self):
        self.traits["rare"] = True
        return self.pick(1e-6, 3e-8, 1e-10, 1e-12)

    def _draw_moves(self):
        """The last state is kept for an outlier, and nothing leads there yet."""
        (n, m), rng = self.shape, self.rng
        self.chances, rare = np.zeros((n, m, n)), self.sometimes(0.5)
        for pair in np.ndindex(n, m):
            chance = self._rare() if rare and rng.random() < 0.5 else self.pick(0, rng.random())
            self.chances[pair][rng.choice(n - 1, 2, replace=False)] = 1 - chance, chance
        if self.ending:
            self.chances[-2:] = np.eye(n)[-2]

    def _draw_rewards(self):
        (n, m), rng = self.shape, self.rng
        self.payments = rng.normal(size=(n, m, self.pick(1, 1, n))) * np.ones(n)
        if self.sometimes(0.4):
            powers = rng.integers(-9, 10, self.pick((1, 1, 1), (n, m, 1)))
            self.payments *= 10.0**powers
            self.traits["scales"] = int(powers.min()), int(powers.max())
        self.offset = 0.0
        if self.ending:
            self.payments[:, :, :-2] = -abs(self.payments[:, :, :-2])
            self.payments[-2] = 0
        elif self.sometimes(0.3):
            self.offset = self.traits["offset"] = self.pick(1e4, 1e8, -1e8)

    def _add_outlier(self):
        """Put a prize or a crash in the last state, paid once or for ever, or on a pair."""
        size = self.pick(1e6, 1e9, 1e12) * self.pick(-1, -1, 1)
        route = self.pick("unreachable", "avoided", "rare", "pair")
        absorbing = self.pick(False, not self.ending or size < 0)
        self.traits["outlier"] = size, route, "absorbing" if absorbing else "once"
        last = np.eye(self.shape[0])[-1]
        self.payments[-1] = size
        if absorbing:
            self.chances[-1] = last
        if route == "pair":
            self.payments[0, 1] = -abs(size)
        elif route == "avoided":
            # A toll of twice its worth keeps the best policy from a prize.
            lasts = 1 / (1 - self.discount) if absorbing and self.discount < 1 else 1
            self.chances[0, 1], self.payments[0, 1] = last, -2 * max(size, 0) * lasts - 1
        elif route == "rare":
            chance = self._rare()
            self.chances[0] = (1 - chance) * self.chances[0] + chance * last
            self.payments[0, :, -1] = self.payments[0, :, 0]

    def _pad(self, size):
        """Split each state into scattered copies, or add states that the start cannot reach."""
        (n, m), rng = self.shape, self.rng
        copies = size // n if self.padding == "copies" else 1
        size = copies * n if self.padding in ("copies", None) else size
        self.origin, self.known = np.arange(size) % n, np.arange(copies * n)
        parts = []
        for s, a, t in np.argwhere(self.chances * self.allowed[:, :, None]):
            # Two permutations keep the copies equally visited, and halving a chance is exact.
            ways = min(copies, 2)
            pairs = np.tile(np.arange(copies) * n + s, ways) * m + a
            entered = np.concatenate([rng.permutation(copies) for _ in range(ways)]) * n + t
            parts.append((pairs, entered, self.chances[s, a, t] / ways, self.payments[s, a, t]))
        pairs = np.flatnonzero(self.lift(self.allowed))
        pairs = pairs[pairs >= copies * n * m]
        paid = self.offset - rng.random(len(pairs))
        paid[-1:] = self.pick(-1, -1e12, -1 if self.ending else 1e12)
        for chance, stride in (0.5, -1), (0.25, -2), (0.25, 1):
            near, far = (
                np.minimum(pairs // m + stride, size - 1),
                rng.integers(size, size=len(pairs)),
            )
            parts.append((pairs, near if self.padding == "corridor" else far, chance, paid))
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        pairs, entered, chances, paid = map(np.concatenate, columns)
        start = self.lift(self.start) * (np.arange(size) < copies * n) / copies
        self.moves = sparse.csr_array((chances, (pairs, entered)), (size * m, size))
        self.mdp = dc.MDP.from_outcomes(
            pairs, entered, chances, paid, shape=(size, m), discount=self.discount, start=start
        )
        if self.padding:
            self.traits[self.padding] = size
        if self.padding in ("graph", "corridor") and len(paid):
            self.traits["padding pays"] = float(paid[-1])
