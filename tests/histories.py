"""Every deterministic policy with memory on a tiny model, and the risks of a list of returns."""

import itertools

import numpy as np
from scipy import special

import dualcat as dc


def tiny_mdp(seed, discount):
    """Two states and actions; each pair has two outcomes, and one pair may be forbidden."""
    rng = np.random.default_rng(seed)
    pairs = np.repeat(np.arange(4 - seed % 3 // 2), 2)
    first = rng.uniform(0.05, 0.95, len(pairs) // 2)
    rewards = rng.normal(size=len(pairs)) * 10.0 ** rng.integers(-3, 4)
    return dc.MDP.from_outcomes(
        pairs,
        rng.integers(2, size=len(pairs)),
        np.column_stack([first, 1 - first]).ravel(),
        rng.integers(-3, 4, len(pairs)) if seed % 2 else rewards,
        shape=(2, 2),
        discount=discount,
        start=[1, 0] if seed % 5 else [0.3, 0.7],
    )


def outcomes(mdp):
    table = [[[] for _ in mdp.actions] for _ in mdp.states]
    for row in mdp.to_frame().itertuples():
        table[row.state][row.action].append((row.probability, row.reward, row.next_state))
    return table


def every_policy(mdp, horizon):
    """Return the chances and returns of every policy that may read the whole history."""
    table = outcomes(mdp)

    def mixtures(moves, discount, later):
        for choice in itertools.product(*(later[after] for _, _, after in moves)):
            parts = [
                [p * chances, r + discount * returns]
                for (p, r, _), (chances, returns) in zip(moves, choice, strict=True)
            ]
            yield np.hstack(parts)

    later = [[np.array([[1.0], [0.0]])]] * mdp.n_states
    for _ in range(horizon):
        later = [
            [each for moves in row if moves for each in mixtures(moves, mdp.discount, later)]
            for row in table
        ]
    first = [(p, 0.0, s) for s, p in enumerate(mdp.start) if p]
    return list(mixtures(first, 1.0, later))


def all_returns(mdp, horizon):
    """The same as one array, where all policies have as many paths."""
    return np.stack(every_policy(mdp, horizon), axis=1)


def played(mdp, policy, horizon):
    """Return the chances and returns of a deterministic policy, from its agent on each path."""
    table = outcomes(mdp)
    paths = [(p, [(s, None)]) for s, p in enumerate(mdp.start) if p]
    for _ in range(horizon):
        longer = []
        for chance, seen in paths:
            act = policy.agent()
            action = [act(*move) for move in seen][-1]
            longer += [(chance * p, [*seen, (s, r)]) for p, r, s in table[seen[-1][0]][action]]
        paths = longer
    weights = mdp.discount ** np.arange(horizon)
    return np.array([(p, weights @ [r for _, r in seen[1:]]) for p, seen in paths]).T


def cvar(chances, returns, level):
    order = returns.argsort(axis=-1)
    chances, returns = (np.take_along_axis(each, order, -1) for each in (chances, returns))
    tail = np.diff(np.minimum(chances.cumsum(-1), level), prepend=0.0)
    return (tail * returns).sum(-1) / tail.sum(-1)


def evar(chances, returns, level):
    """The least mean of a distribution within log(1/level) of this one, in KL."""
    above = returns - returns.min(-1, keepdims=True)
    above /= above.max(-1, keepdims=True) + 1e-300
    log = np.zeros_like(above[..., :1])
    for step in 20 / 2.0 ** np.arange(50):
        tilted = chances * np.exp(-np.exp(log) * above) if level < 1 else chances
        tilted = tilted / tilted.sum(-1, keepdims=True)
        log -= step * np.sign(special.rel_entr(tilted, chances).sum(-1)[..., None] + np.log(level))
    return (tilted * returns).sum(-1)
