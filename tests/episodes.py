"""Episodes played step by step, and every history of a short one."""

import numpy as np
from reference import dense


def played(mdp, source, steps, episodes, seed=0):
    """The states `(episodes, steps + 1)`, and the actions and mean rewards, of its agents."""
    rng, totals = np.random.default_rng(seed), dense(mdp).cumsum(axis=2)
    states, actions = np.zeros((episodes, steps + 1), int), np.zeros((episodes, steps), int)
    states[:, 0] = rng.choice(mdp.n_states, episodes, p=mdp.start)
    for path, taken, draws in zip(states, actions, rng.random(actions.shape), strict=True):
        act, reward = source.agent(rng), None
        for step, draw in enumerate(draws):
            taken[step] = act(path[step], reward)
            reward = mdp.rewards[path[step], taken[step]]
            path[step + 1] = totals[path[step], taken[step]].searchsorted(draw)
    return states, actions, mdp.rewards[states[:, :-1], actions]


def is_mean_of(samples, expected, spread=None):
    """Whether a mean lies within five standard errors, and what rare events may add."""
    spread = np.ptp(samples * 1.0) if spread is None else spread
    allowed = 5 * samples.std() / len(samples) ** 0.5 + 6 * spread / len(samples)
    return abs(samples.mean() - expected) <= allowed + 1e-6
