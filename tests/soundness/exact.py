"""A reference for tiny models, by brute force in 250-digit decimals. It imports nothing of dualcat.

Tables are NumPy arrays of `Decimal`. Call everything here inside `localcontext(DIGITS)`.
"""

from decimal import Context, Decimal
from functools import cached_property
from itertools import pairwise, product

import numpy as np

DIGITS = Context(prec=250)
# Logarithms are dear at full length, and nothing amplifies their error.
SHORT = Context(prec=60)
# 1 − γ for the undiscounted criteria, which are limits of the discounted one.
LEAK = Decimal("1e-80")
# The reference's own error is far below this, and every drawn quantity far above.
DUST = Decimal("1e-45")
INFINITY = Decimal("inf")


def decimals(table):
    """Convert floats without rounding."""
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(table, float).astype(object))


def normalised(table):
    total = table.sum(-1, keepdims=True)
    return table / np.where(total == 0, 1, total)


def inverse(matrix):
    """Invert without pivoting, which suits I − γP and keeps its structural zeros exact."""
    n = len(matrix)
    rows = np.hstack([matrix, decimals(np.eye(n))])
    for k in range(n):
        pivot = rows[k] / rows[k, k]
        rows -= np.outer(rows[:, k], pivot)
        rows[k] = pivot
    return rows[:, n:]


class Model:
    """An MDP with chances and payments `(S, A, S)`. Occupancies `d` are `(S, A)` and sum to 1."""

    def __init__(self, chances, payments, discount, start, allowed):
        self.chances, self.payments = normalised(decimals(chances)), decimals(payments)
        self.discount, self.start = Decimal(discount), normalised(decimals(start))
        self.leak, self.allowed = 1 - self.discount, allowed
        self.rewards = self.expect(self.payments)

    def expect(self, outcomes):
        """Average `(S, A, S)`, or `(S,)` of the state entered, over each pair's outcomes."""
        return (self.chances * outcomes).sum(-1)

    def chain(self, policy):
        return (policy[:, :, None] * self.chances).sum(1)

    def visits(self, policy, discount=None):
        """Return (I − γP)⁻¹: the discounted visits from each state to each."""
        discount = self.discount if discount is None else discount
        return inverse(decimals(np.eye(len(policy))) - discount * self.chain(policy))

    def values(self, policy, rewards):
        return self.visits(policy) @ (policy * rewards).sum(1)

    def occupancy(self, policy):
        return self.leak * (self.start @ self.visits(policy))[:, None] * policy

    def worth(self, d):
        return (d * self.rewards).sum() / self.leak

    @cached_property
    def policies(self):
        """Every deterministic policy."""
        choices = product(*map(np.flatnonzero, self.allowed))
        return [decimals(np.eye(self.allowed.shape[1])[list(actions)]) for actions in choices]

    @cached_property
    def vertices(self):
        """Their occupancies, of which every other is a mixture."""
        return [self.occupancy(policy) for policy in self.policies]

    def step_variance(self, d):
        return (d * self.expect((self.payments - (d * self.rewards).sum()) ** 2)).sum()

    def return_variance(self, policy):
        values = self.values(policy, self.rewards)
        surprise = self.payments + self.discount * values - values[:, None, None]
        return self.visits(policy, self.discount**2) @ (policy * self.expect(surprise**2)).sum(1)

    def long_run(self, policy):
        """Return the limiting and the deviation matrix, from (I − γP)⁻¹ ≈ P*/(1 − γ) + D."""
        near, far = self.visits(policy, 1 - LEAK), self.visits(policy, 1 - 2 * LEAK)
        return 2 * LEAK * (near - far), 2 * far - near

    def induction(self, backup, terminal, horizon, policy=None):
        """Return values `(horizon, S)`, optimal or a policy's; `backup(t, values)` gives Q."""
        values = [terminal]
        for t in reversed(range(horizon)):
            q = backup(t, values[-1])
            best = np.where(self.allowed, q, -INFINITY).max(1)
            values.append(best if policy is None else (policy[t] * q).sum(1))
        return np.array(values[:0:-1])

    def best_mixture(self, points, table, penalty, peak):
        """Maximise worth − penalty(x), with x = ⟨d, table⟩, over the mixtures of `points`.

        The best lies on the upper hull of (x, worth). Along a line of some slope, the objective
        is greatest at x = `peak(slope)`.
        """
        hull = []
        marked = [((d * table).sum(), self.worth(d), d) for d in points]
        for x, y, d in sorted(marked, key=lambda point: point[:2]):
            while len(hull) > 1:
                (x0, y0, _), (x1, y1, _) = hull[-2:]
                if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                    break
                hull.pop()
            hull.append((x, y, d))
        candidates = list(points)
        for (x0, y0, d0), (x1, y1, d1) in pairwise(hull):
            if x1 - x0 > DUST**2 and x0 < (x := peak((y1 - y0) / (x1 - x0))) < x1:
                candidates.append(d0 + (x - x0) / (x1 - x0) * (d1 - d0))
        return max(candidates, key=lambda d: self.worth(d) - penalty((d * table).sum()))

    def best_under_kl(self, weight, expert, d):
        """Maximise worth − weight·KL by an interior-point method, from a `d` of the same support.

        It returns only once the dual bound proves the answer to 25 digits of the weight.
        """
        pairs, states = expert > 0, (expert > 0).any(1)
        leaving = decimals(np.eye(len(d)))[:, None] - self.discount * self.chances
        flow, gains = leaving[pairs][:, states].T / self.leak, self.rewards[pairs] / self.leak
        x, reference = d[pairs], expert[pairs]
        z = (max(gains) - min(gains) + weight) / x
        for _ in range(500):
            logs, target = np.array([SHORT.ln(u) for u in x / reference]), x @ z / (30 * len(x))
            slope, ease = gains - weight * (logs + 1) + target / x, x / (weight + z)
            values = inverse((flow * ease) @ flow.T) @ (flow @ (ease * slope))
            bound = self.start[states] @ values
            bound += utility(reference, gains - values @ flow, 1 / weight)
            if bound - x @ (gains - weight * logs) < weight / 10**25:
                best = 0 * d
                best[pairs] = x
                return best
            dx = ease * (slope - values @ flow)
            dz = (target - z * dx) / x - z
            step = 1 / max(1, *(-dx / x * 101 / 100), *(-dz / z * 101 / 100), Decimal(1))
            x, z = x + Decimal(step) * dx, z + Decimal(step) * dz
        raise ArithmeticError("The reference did not converge.")


def within(points, cost, limit):
    """Return points whose mixtures are just those mixtures of `points` with ⟨d, cost⟩ ≤ limit."""
    excess = [((d * cost).sum() - limit, d) for d in points]
    inside, outside = [p for p in excess if p[0] <= DUST], [p for p in excess if p[0] > DUST]
    crossings = [(y * d - x * e) / (y - x) for x, d in inside if x < 0 for y, e in outside]
    return [d for _, d in inside] + crossings


def divergence(d, expert):
    if (d[expert == 0] > 0).any():
        return INFINITY
    return sum(p * SHORT.ln(p / q) for p, q in zip(d[d > 0], expert[d > 0], strict=True))


def utility(chances, outcomes, beta):
    """Return log Σ chances·exp(β·outcomes) / β, or the mean if β is 0."""
    chances, outcomes = chances[chances > 0], outcomes[chances > 0]
    if beta == 0 or not len(chances):
        return Decimal(chances @ outcomes)
    top = max(beta * outcomes)
    return (top + SHORT.ln(chances @ [SHORT.exp(u) for u in beta * outcomes - top])) / beta
