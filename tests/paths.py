"""Brute force over whole paths: the reference for utilities, variances and distributions."""

import itertools

import numpy as np
from scipy import special

import dualcat as dc


def paths(mdp, schedule, state, action=None, paid=None):
    """Every path's chance and discounted sum of `paid`, one row per outcome; rewards by default."""
    dynamics = mdp.dynamics
    paid = mdp.reward_signal.on_outcomes(dynamics) if paid is None else paid
    live = [(1.0, np.zeros(paid.shape[1:]), state)]
    for step, policy in enumerate(schedule):
        if step == 0 and action is not None:
            policy = np.eye(mdp.n_actions)[np.full(mdp.n_states, action)]
        live = [
            (
                chance * policy[at, a] * dynamics.probabilities[k],
                total + mdp.discount**step * paid[k],
                dynamics.successors[k],
            )
            for chance, total, at in live
            for a in np.flatnonzero(policy[at])
            for k in range(*dynamics.offsets[at * mdp.n_actions + a :][:2])
        ]
    return np.array([path[0] for path in live]), np.array([path[1] for path in live])


def utility(chances, returns, beta):
    return special.logsumexp(beta * returns, b=chances) / beta if beta else chances @ returns


def schedules(mdp, horizon):
    """Every deterministic Markov policy."""
    rules = list(itertools.product(*map(np.flatnonzero, mdp.allowed)))
    for schedule in itertools.product(rules, repeat=horizon):
        yield np.eye(mdp.n_actions)[np.array(schedule)]


def layered_mdp(seed, discount=0.9, layers=3, width=2, n_actions=2):
    """A model that is absorbed after `layers` steps, so that its endless return has few paths."""
    rng, n_states = np.random.default_rng(seed), layers * width + 1
    transitions = np.zeros((n_states, n_actions, n_states))
    for state in range(n_states - 1 - width):
        first = (state // width + 1) * width
        transitions[state, :, first : first + width] = rng.dirichlet(np.ones(width), n_actions)
    transitions[-1 - width :, :, -1] = 1
    rewards = rng.normal(size=transitions.shape)
    rewards[-1] = 0
    return dc.MDP(transitions, rewards, discount, np.eye(n_states)[0])
