"""Small random models, and dense textbook answers that share no code with dualcat's solvers."""

import itertools

import numpy as np
from hypothesis import strategies as st

import dualcat as dc

seeds = st.integers(0, 2**32 - 1)


def random_mdp(seed, n_states=None, n_actions=None, discount=None, outcome_rewards=False):
    """A model that may have ties, cycles, unreachable states and forbidden actions."""
    rng = np.random.default_rng(seed)
    n_states = n_states or int(rng.integers(2, 7))
    n_actions = n_actions or int(rng.integers(2, 4))
    shape = (n_states, n_actions, n_states)
    transitions = rng.random(shape) * (rng.random(shape) < rng.choice([0, 0.3, 1]))
    transitions += np.eye(n_states)[rng.integers(n_states, size=shape[:2])]
    transitions /= transitions.sum(axis=2, keepdims=True)
    rewards = rng.normal(size=shape if outcome_rewards else shape[:2])
    if rng.random() < 0.3:
        rewards = rewards.round()
    allowed = rng.random(shape[:2]) > rng.choice([0, 0.3])
    allowed[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    start = np.eye(n_states)[0] if rng.random() < 0.5 else rng.dirichlet(np.ones(n_states))
    if discount is None:
        discount = rng.choice([0.0, 0.5, 0.9, 0.99])
    return dc.MDP(transitions, rewards, discount, start, allowed=allowed)


def random_policy(mdp, seed):
    weights = np.random.default_rng(seed).exponential(size=mdp.shape) ** 3 * mdp.allowed
    return weights / weights.sum(axis=1, keepdims=True)


def dense(mdp):
    return mdp.transitions.toarray().reshape(*mdp.shape, mdp.n_states)


def _system(mdp, policy):
    return np.eye(mdp.n_states) - mdp.discount * np.einsum("sa,sat->st", policy, dense(mdp))


def values_of(mdp, policy, rewards=None):
    rewards = mdp.rewards if rewards is None else rewards
    return np.linalg.solve(_system(mdp, policy), (policy * rewards).sum(axis=1))


def q_of(mdp, policy):
    return mdp.rewards + mdp.discount * dense(mdp) @ values_of(mdp, policy)


def occupancy_of(mdp, policy):
    visits = np.linalg.solve(_system(mdp, policy).T, (1 - mdp.discount) * mdp.start)
    return visits[:, None] * policy


def deterministic_policies(mdp):
    for actions in itertools.product(*map(np.flatnonzero, mdp.allowed)):
        yield np.eye(mdp.n_actions)[list(actions)]


def optimal_values(mdp, rewards=None):
    """Brute force over every deterministic policy."""
    return np.max([values_of(mdp, p, rewards) for p in deterministic_policies(mdp)], axis=0)


def large_mdp(seed, discount=None):
    """A model past the size of a dense solve: a graph, a ring, a chain or a shuffled torus."""
    rng = np.random.default_rng(seed)
    side, n_actions = 13, 3
    own = np.arange(n := side * side)[:, None, None]
    successors = [
        rng.integers(n, size=(n, n_actions, rng.choice([1, 2, 8]))),
        (own + np.array([[1], [2], [4]])) % n,
        (own + rng.integers(-2, 3, size=(n, n_actions, 3))).clip(0, n - 1),
        (own + rng.choice([1, -1, side, -side], size=(n, n_actions, 3))) % n,
    ][rng.integers(4)]
    chances = rng.dirichlet(np.full(successors.shape[2], 0.5), size=(n, n_actions))
    names = rng.permutation(n) if rng.random() < 0.5 else np.arange(n)
    pairs = np.broadcast_to(names[own] * n_actions + np.arange(n_actions)[:, None], chances.shape)
    rewards = rng.normal(size=chances.size) * (rng.random(chances.size) < rng.choice([0.05, 1]))
    return dc.MDP.from_outcomes(
        pairs.ravel(),
        names[successors].ravel(),
        chances.ravel(),
        rewards,
        shape=(n, n_actions),
        discount=rng.choice([0.0, 0.9, 0.99, 0.99999]) if discount is None else discount,
        start=np.eye(n)[0] if rng.random() < 0.5 else None,
    )
