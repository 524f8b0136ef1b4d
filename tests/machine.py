"""A machine that wears out: a model small enough to check by hand."""

import numpy as np

import dualcat as dc

STATES, ACTIONS = ("new", "used", "worn", "broken"), ("run", "repair")
AWKWARD = ["a b", "a_b", "e1: -2 <= x", r"$\end{aligned}$ 50% #1 &~^{"]


def machine(states=STATES, actions=ACTIONS):
    run = [[0.7, 0.3, 0, 0], [0, 0.6, 0.4, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 1]]
    transitions = np.stack([run, [[1, 0, 0, 0]] * 4], axis=1)
    rewards = [[10, -5], [8, -6], [6, -14], [0, -15]]
    return dc.MDP(transitions, rewards, 0.9, [1, 0, 0, 0], states=states, actions=actions)


def linear_programs(mdp):
    """One program of each kind, by name."""
    policy = mdp.allowed / mdp.allowed.sum(axis=1, keepdims=True)
    last = np.arange(mdp.n_states) == mdp.n_states - 1
    return {
        "occupancy": dc.occupancy_program(mdp),
        "value": dc.value_program(mdp),
        "q": dc.q_program(mdp, policy),
        "dual q": dc.dual_q_program(mdp, policy),
        "successor": dc.successor_program(mdp, policy, np.eye(mdp.n_states)[:, :2]),
        "horizon": dc.finite_horizon_program(mdp, 3, np.arange(mdp.n_states)),
        "average": dc.average_reward_program(mdp),
        "chance": dc.chance_program(mdp, reach=last),
        "entropic": dc.entropic_program(mdp, -0.05, 2),
    }
