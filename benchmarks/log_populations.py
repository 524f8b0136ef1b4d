"""Seeded populations of logs whose true model is known. The tests draw from them too."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dualcat as dc


class Case(NamedTuple):
    """A log's rows, a policy, its true return, and the options for `from_log`."""

    rows: pd.DataFrame
    mdp: dc.MDP
    policy: Any
    options: dict

    def log(self):
        return dc.from_log(self.rows, self.mdp.discount, **self.options)

    def truth(self):
        return dc.evaluate(self.mdp, self.policy).expected_return


def play(mdp, policy, episodes, limit, rng):
    """Log episodes of an `(S, A)` policy, all at once. An unpaid absorbing state ends one."""
    dynamics, paid = mdp.dynamics, mdp.reward_signal.on_outcomes(mdp.dynamics)
    is_end = dynamics.mean((dynamics.successors != dynamics.origins) | (paid != 0)).sum(axis=1) == 0
    # Each state's chances sum to 1, so those of state s fill the stretch from s to s + 1.
    totals = np.cumsum(np.ravel(policy)[dynamics.pairs] * dynamics.probabilities)
    live, states, parts = np.arange(episodes), rng.choice(mdp.n_states, episodes, p=mdp.start), []
    while len(live) and len(parts) < limit:
        outcomes = totals.searchsorted(states + rng.uniform(1e-9, 1 - 1e-9, len(live)))
        parts.append((live, outcomes))
        states = dynamics.successors[outcomes]
        live, states = live[~is_end[states]], states[~is_end[states]]
    episode, outcomes = map(np.concatenate, zip(*parts, strict=True))
    order = episode.argsort(kind="stable")
    episode, outcomes = episode[order], outcomes[order]
    state, action = np.divmod(dynamics.pairs[outcomes], mdp.n_actions)
    entered = dynamics.successors[outcomes]
    rows = {"episode": episode, "state": state, "action": action, "reward": paid[outcomes]}
    cut = (np.diff(episode, append=-1) != 0) & ~is_end[entered]
    return pd.DataFrame(
        rows | {"next_state": entered, "terminated": is_end[entered], "truncated": cut}
    )


def uniform(mdp):
    return np.full(mdp.shape, 1 / mdp.n_actions)


def case(mdp, policy, episodes, limit, rng, logging=None, **options):
    rows = play(mdp, uniform(mdp) if logging is None else logging, episodes, limit, rng)
    return Case(rows, mdp, policy, {"like": mdp, "autoreset": False} | options)


def garnet(episodes, limit=20, states=10, branching=3, hidden=0.0, **options):
    """Random graphs, cut off after `limit` steps. A `hidden` share of states skip one action."""

    def draw(rng):
        mdp = dc.domains.garnet(states, 3, branching, seed=rng)
        logging = uniform(mdp)
        logging[rng.random(states) < hidden] = 0.5, 0.5, 0
        policy = rng.dirichlet(np.full(3, 0.5), states)
        return case(mdp, policy, episodes, limit, rng, logging, **options)

    return draw


def one_episode(steps, is_start_known):
    def draw(rng):
        mdp = dc.domains.garnet(10, 3, seed=rng)
        options = {"start": mdp.start} if is_start_known else {}
        return case(mdp, dc.solve(mdp).policy, 1, steps, rng, **options)

    return draw


@cache
def _lake():
    lake = dc.from_gymnasium("FrozenLake-v1", 0.95)
    best = dc.solve(lake).policy
    careful = dc.solve(lake, constraints=[dc.Chance(lake.mask([5, 7, 11, 12]), 0.05, 30)]).policy
    return lake, {"best": best, "memory": careful, "horizon": np.stack([best, uniform(lake)] * 10)}


def lake(episodes, policy="best"):
    """FrozenLake, whose episodes end, logged by a policy that is random half the time."""

    def draw(rng):
        mdp, policies = _lake()
        logging = (policies["best"] + uniform(mdp)) / 2
        return case(mdp, policies[policy], episodes, 100, rng, logging, reward_range=(0, 1))

    return draw


def jackpot(episodes, **options):
    """Random graphs in which any step pays 100 once in 500 times."""

    def draw(rng):
        base = dc.domains.garnet(5, 2, seed=rng)
        pairs, successors = base.dynamics.pairs, base.dynamics.successors
        mdp = dc.MDP.from_outcomes(
            np.tile(pairs, 2),
            np.tile(successors, 2),
            np.outer([0.998, 0.002], base.dynamics.probabilities).ravel(),
            np.append(base.rewards.ravel()[pairs], np.full(len(pairs), 100)),
            shape=base.shape,
            discount=0.9,
        )
        return case(mdp, rng.integers(2, size=5), episodes, 20, rng, **options)

    return draw


def trap(episodes):
    """Random graphs in which any step falls into an unpaid end once in 500 times."""

    def draw(rng):
        base, moves = dc.domains.garnet(5, 2, seed=rng), np.zeros((6, 2, 6))
        moves[:5, :, :5] = 0.998 * base.transitions.toarray().reshape(5, 2, 5)
        moves[:, :, 5] = 1 - moves.sum(axis=2)
        mdp = dc.MDP(moves, np.vstack([1 + base.rewards / 10, [0, 0]]), 0.95, np.eye(6)[0])
        return case(mdp, rng.integers(2, size=6), episodes, 20, rng)

    return draw


def corridor(episodes, length=60):
    """One action moves on by chance, and the other always. The estimate's bias adds up."""

    def draw(rng):
        here, moves = np.arange(length), np.zeros((length + 1, 2, length + 1))
        moves[here, 0, here], moves[here, 0, here + 1], moves[here, 1, here + 1] = 0.5, 0.5, 1
        moves[length, :, length] = 1
        mdp = dc.MDP(moves, np.append(-np.ones(length), 0), 0.995, np.eye(length + 1)[0])
        return case(mdp, np.zeros(length + 1, int), episodes, 1000, rng, start={0: 1})

    return draw


def contexts(episodes, count=300):
    """Episodes of one step from many states, so that most pairs have only a few samples."""

    def draw(rng):
        wins = rng.random((count, 1))
        moves = np.zeros((count + 2, 1, count + 2))
        moves[:count, :, -2], moves[:count, :, -1] = wins, 1 - wins
        moves[[-2, -1], :, [-2, -1]] = 1
        paid = moves * 0
        paid[:count, :, -2] = 1
        mdp = dc.MDP(moves, paid, 0.0, np.append(np.full(count, 1 / count), [0, 0]))
        return case(mdp, uniform(mdp), episodes, 1, rng, start=mdp.start)

    return draw


def retries(episodes, count=300):
    """Each start is tried until it pays, which biases every pair's frequency of paying upward."""

    def draw(rng):
        here, moves = np.arange(count), np.zeros((count + 1, 1, count + 1))
        moves[here, 0, here], moves[:, 0, -1], moves[-1, 0, -1] = 0.5, 0.5, 1
        paid = moves * 0
        paid[:count, :, -1] = 1
        mdp = dc.MDP(moves, paid, 0.0, np.append(np.full(count, 1 / count), 0))
        return case(mdp, uniform(mdp), episodes, 100, rng, start=mdp.start)

    return draw


def luck(episodes):
    """Each episode adds its own constant to every reward, so its steps are not independent."""

    def draw(rng):
        found = garnet(episodes, 100, states=3)(rng)
        found.rows["reward"] += rng.normal(size=episodes)[found.rows["episode"]]
        return found

    return draw


POPULATIONS = {
    "random graph, 5 episodes": garnet(5),
    "random graph, 50 episodes": garnet(50),
    "random graph, 1,000 episodes": garnet(1000),
    "random graph, 1,000 episodes, no `like`": garnet(1000, like=None),
    "actions never tried, 50 episodes": garnet(50, hidden=0.2),
    "actions never tried, 1,000 episodes": garnet(1000, hidden=0.2),
    "deterministic, 5 episodes": garnet(5, branching=1),
    "deterministic, 200 episodes": garnet(200, branching=1),
    "FrozenLake, 20 episodes": lake(20),
    "FrozenLake, 2,000 episodes": lake(2000),
    "FrozenLake, 2,000 episodes, a controller": lake(2000, "memory"),
    "FrozenLake, 2,000 episodes, 20 steps": lake(2000, "horizon"),
    "rare jackpot, 20 episodes": jackpot(20, reward_range=(0, 100)),
    "rare jackpot, 500 episodes": jackpot(500, reward_range=(0, 100)),
    "rare jackpot, 20 episodes, no `reward_range`": jackpot(20),
    "rare trap, 30 episodes": trap(30),
    "corridor, 10 episodes": corridor(10),
    "corridor, 40 episodes": corridor(40),
    "300 starts, 1,000 episodes": contexts(1000),
    "retries from 300 starts, 3,000 episodes": retries(3000),
    "luck by episode, 30 episodes": luck(30),
    "one episode of 5,000 steps": one_episode(5000, False),
    "one episode of 5,000 steps, `start` given": one_episode(5000, True),
}
