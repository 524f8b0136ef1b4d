import numpy as np
import pytest

import dualcat as dc


def test_a_horizon_costs_nothing_once_every_episode_has_ended():
    rows = [[[0.5, 0.1, 0.4]], [[0, 1, 0]], [[0, 0, 1]]]
    mdp = dc.MDP(rows, np.zeros(3), 0.9, start=[1, 0, 0])
    for target, expected in (([0, 1, 0], 0.2), ([0, 0.01, 0], 0.2), ([0, 0, 0], 0)):
        found = dc.reach_probability(mdp, [0, 0, 0], target, 10**12)
        assert found == pytest.approx(expected, rel=1e-12)


def test_a_tiny_chance_keeps_its_digits():
    rows = np.zeros((32, 1, 32))
    rows[range(30), 0, range(1, 31)], rows[:30, 0, 31], rows[30:, 0, 31] = 0.01, 0.99, 1
    mdp = dc.MDP(rows, np.zeros(32), 0.9, start=np.eye(32)[0])
    found = dc.reach_probability(mdp, [0] * 32, np.eye(32)[30])
    assert found == pytest.approx(1e-60, rel=1e-12, abs=0)
