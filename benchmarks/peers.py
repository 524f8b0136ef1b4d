"""The same problems, as users of other libraries would pose them.

Each function prepares a model, and returns the call to time.
"""

from itertools import islice

import cvxpy as cp
import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse


def quantecon(mdp, method, k=20):
    pairs = np.flatnonzero(mdp.allowed)
    transitions = sparse.csr_matrix(mdp.transitions[pairs])
    model = DiscreteDP(
        mdp.rewards.flat[pairs], transitions, mdp.discount, *divmod(pairs, mdp.n_actions)
    )
    # Its values are within half of epsilon.
    return lambda: model.solve(method, epsilon=2e-6, k=k, max_iter=10**6).v


def mdpsolver_mpi(mdp, update):
    matrix, pairs = mdp.transitions, np.flatnonzero(mdp.allowed).tolist()

    def by_pair(entries):
        entries, ends = entries.tolist(), matrix.indptr.tolist()
        rows = iter([entries[ends[p] : ends[p + 1]] for p in pairs])
        return [list(islice(rows, count)) for count in mdp.allowed.sum(axis=1).tolist()]

    model = mdpsolver.model()
    model.mdp(
        discount=mdp.discount,
        rewards=[row[on].tolist() for row, on in zip(mdp.rewards, mdp.allowed, strict=True)],
        tranMatProbs=by_pair(matrix.data),
        tranMatColumns=by_pair(matrix.indices),
    )

    def call():
        model.solve(algorithm="mpi", tolerance=1e-6, update=update, parallel=False)
        return np.array(model.getValueVector())

    return call


def _drop(mdp):
    """The matrix of V(s) − γ·E V(s′), over the allowed pairs."""
    own = sparse.kron(sparse.eye_array(mdp.n_states), np.ones((mdp.n_actions, 1)))
    return sparse.csr_array(own - mdp.discount * mdp.transitions)[np.flatnonzero(mdp.allowed)]


def value_lp(mdp, solver):
    def call():
        values = cp.Variable(mdp.n_states)
        bellman = _drop(mdp) @ values >= mdp.rewards[mdp.allowed]
        cp.Problem(cp.Minimize(cp.sum(values)), [bellman]).solve(solver=solver)
        return values.value

    return call


def oracle(mdp, solver, caution=None, constraints=None):
    """`caution` and `constraints` are functions of the occupancy of the allowed pairs."""

    def call():
        d, leak = cp.Variable(mdp.allowed.sum(), nonneg=True), 1 - mdp.discount
        gain = mdp.rewards[mdp.allowed] @ d / leak - (caution(d) if caution else 0)
        limits = [_drop(mdp).T @ d == leak * mdp.start, *(constraints(d) if constraints else [])]
        problem = cp.Problem(cp.Maximize(gain), limits)
        problem.solve(solver=solver)
        return None if d.value is None else problem.solution.opt_val

    return call


def variance_oracle(mdp, solver, weight):
    """Branch and bound over the mean, on one LP with the mean as its parameter."""

    def call():
        rewards, leak = mdp.rewards[mdp.allowed], 1 - mdp.discount
        d, mean = cp.Variable(len(rewards), nonneg=True), cp.Parameter()
        gain = (rewards / leak - weight * rewards**2) @ d + 2 * weight * mean * (rewards @ d)
        problem = cp.Problem(cp.Maximize(gain), [_drop(mdp).T @ d == leak * mdp.start])
        found, pending = {}, [rewards.min(), rewards.max()]
        while pending:
            mean.value = point = pending.pop()
            found[point] = problem.solve(solver=solver)
            points, heights = np.array(sorted(found.items())).T
            slopes, best = np.diff(heights) / np.diff(points), max(heights - weight * points**2)
            peaks = np.clip(slopes / (2 * weight), points[:-1], points[1:])
            bounds = heights[:-1] + slopes * (peaks - points[:-1]) - weight * peaks**2
            if not pending and bounds.max() > best + 1e-6 * abs(best):
                pending.append(peaks[bounds.argmax()])
        return best

    return call
