"""Models full of cycles, and their exact gains and totals by rational arithmetic."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
from reference import dense, deterministic_policies

import dualcat as dc

LEAK = Fraction(1, 10**30)
SCALES = [1.0, 0.1, 1e-9, 1e9]
SOLVERS = [name for name in ("CLARABEL", "HIGHS", "ECOS") if name in cp.installed_solvers()]


def drawn_mdp(**arrows):
    """A model of sure moves, each a (successor, reward), and a last absorbing state "out"."""
    arrows["out"] = [("out", 0)]
    states, n_actions = list(arrows), max(map(len, arrows.values()))
    rows = [
        (state * n_actions + action, states.index(successor), 1.0, reward)
        for state, moves in enumerate(arrows.values())
        for action, (successor, reward) in enumerate(moves)
    ]
    shape = len(states), n_actions
    return dc.MDP.from_outcomes(*zip(*rows, strict=True), shape=shape, discount=1, states=states)


def cyclic_mdp(seed, scale=1.0):
    """A model with absorbing states, periodic classes, and cycles whose rewards cancel exactly."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = int(rng.integers(2, 6)), int(rng.integers(1, 4))
    shape, eye = (n_states, n_actions), np.eye(n_states)
    shares = rng.choice([1.0, 1.0, 0.5, 0.25], size=shape)[..., None]
    transitions = shares * eye[rng.integers(n_states, size=shape)]
    transitions += (1 - shares) * eye[rng.integers(n_states, size=shape)]
    rewards = rng.choice([[0, 0, 0, 0], [-2, -1, 0, 0], [-3, -2, 0, 1], [-1, 0, 1, 2]])
    rewards = rng.choice(rewards, size=shape).astype(float)
    if rng.random() < 0.6:
        potential = rng.integers(-3, 4, n_states)
        rewards += potential[:, None] - transitions @ potential
    for state in range(rng.integers(3)):
        transitions[state], rewards[state] = eye[state], rng.choice([0, 0, 0, -1])
    allowed = rng.random(shape) > 0.3
    allowed[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    return dc.MDP(transitions, scale * rewards, 1.0, allowed=allowed)


def nearly_undiscounted(mdp, policy):
    """A policy's exact values at a discount of 1 − 10⁻³⁰: its gain × 10³⁰, plus its bias."""
    step, n = np.einsum("sa,sat->st", policy, dense(mdp)), mdp.n_states
    paid = (policy * mdp.rewards).sum(axis=1)
    rows = [
        [(s == t) - (1 - LEAK) * Fraction(step[s, t]) for t in range(n)] + [Fraction(paid[s])]
        for s in range(n)
    ]
    for pivot in range(n):
        rows[pivot] = [entry / rows[pivot][pivot] for entry in rows[pivot]]
        for s in range(n):
            if s != pivot and (factor := rows[s][pivot]):
                rows[s] = [a - factor * b for a, b in zip(rows[s], rows[pivot], strict=True)]
    return np.array([row[-1] for row in rows])


def best_nearly_undiscounted(mdp):
    return np.max([nearly_undiscounted(mdp, p) for p in deterministic_policies(mdp)], axis=0)


def as_gain(values):
    return (values * LEAK).astype(float)


def as_total(values):
    totals = values.astype(float)
    return np.where(np.abs(totals) > 1e15, np.copysign(np.inf, totals), totals)


def assert_optimality_conditions(problem, tolerance=1e-8):
    """The variables and multipliers shown in an LP prove each other optimal."""
    for constraint in problem.constraints:
        assert np.max(constraint.violation()) <= tolerance
    for constraint in problem.constraints:
        dual = np.ravel(constraint.dual_value)
        assert abs(dual @ constraint.expr.value) <= tolerance
        assert type(constraint).__name__ == "Equality" or dual.min() >= 0

    def lagrangian():
        priced = sum(np.ravel(c.dual_value) @ c.expr.value for c in problem.constraints)
        return problem.objective.value - priced

    # It is affine, so it is stationary only if it is the same at random points.
    level, rng = lagrangian(), np.random.default_rng(0)
    for variable in problem.variables():
        shown = variable.value
        variable.save_value(shown + rng.normal(size=variable.shape))
        assert abs(lagrangian() - level) <= 4 * tolerance * np.sqrt(variable.size)
        variable.save_value(shown)
