"""Controllers, held to closed forms and to their own agents."""

import pickle

import numpy as np
import pytest
from episodes import is_mean_of, played
from hypothesis import given, settings
from hypothesis import strategies as st
from undiscounted import cyclic_mdp, drawn_mdp, nearly_undiscounted

import dualcat as dc
from dualcat.evaluation.memory.memory import Memory


def random_controller(mdp, rng):
    dangers = (rng.random(mdp.n_states) < 0.3, rng.random(mdp.shape) < 0.2)[: rng.integers(3)]
    memory = Memory(np.array([0.3, 0.7]), dangers, np.array([rng.choice([0, 0.2]), 0]))
    shape = (rng.integers(1, 5), memory.size * mdp.n_states)
    tables = rng.integers(2, size=shape) if rng.random() < 0.5 else rng.dirichlet([1, 1], shape)
    return dc.Controller(mdp.shape, memory, tables[1:], tables[0])


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_a_controller_earns_and_risks_what_its_agents_do(seed):
    rng = np.random.default_rng(seed)
    mdp = dc.MDP(rng.dirichlet([0.3] * 4, (4, 2)), rng.normal(size=(4, 2)), 0.4)
    controller, target = random_controller(mdp, rng), np.arange(4) == 2
    states, actions, rewards = played(mdp, controller, 10, 600, seed)
    weights, found = 0.4 ** np.arange(10), dc.evaluate(mdp, controller)
    returns = rewards @ weights
    assert is_mean_of(returns, found.expected_return)
    assert is_mean_of(0.6 * (actions == 1) @ weights, found.occupancy[:, 1].sum())
    assert np.vdot(found.occupancy, mdp.rewards) / 0.6 == pytest.approx(found.expected_return)
    for horizon in (1, 6):
        chance = dc.reach_probability(mdp, controller, target, horizon)
        assert is_mean_of(target[states[:, : horizon + 1]].any(axis=1), chance, 1)
    ever = dc.reach_probability(mdp, controller, target, None)
    assert ever == pytest.approx(dc.reach_probability(mdp, controller, target, 10**7), abs=1e-3)
    spread = dc.return_distribution(mdp, found, 401)
    variance = mdp.start @ dc.return_variance(mdp, controller) + found.values.var()
    assert spread.mean == pytest.approx(found.expected_return)
    assert variance - 1e-5 <= spread.variance <= variance + spread.excess_variance + 1e-5
    assert is_mean_of((returns - found.expected_return) ** 2, variance)


def test_a_toss_at_the_start_is_not_a_toss_at_each_step():
    mdp = drawn_mdp(shore=[("shore", 0), ("out", 1)]).with_start([1, 0])
    once = dc.Controller.stationary(
        mdp.shape, Memory(np.array([0.75, 0.25])), np.array([0, 0, 1, 0])
    )
    assert dc.evaluate(mdp, once).expected_return == pytest.approx(0.25)
    assert dc.reach_probability(mdp, once, [0, 1], None) == pytest.approx(0.25)
    assert dc.reach_probability(mdp, once.first_step, [0, 1], None) == pytest.approx(1)
    assert pickle.loads(pickle.dumps(once)).agent(3)(0) == once.agent(3)(0)


@given(st.integers(0, 10**6))
def test_totals_are_the_limit_of_discounted_values(seed):
    mdp, rng = cyclic_mdp(seed), np.random.default_rng(seed)
    actions = (rng.random(mdp.shape) * mdp.allowed).argmax(axis=1)
    exact = np.array(nearly_undiscounted(mdp, np.eye(mdp.n_actions)[actions]), dtype=float)
    exact = np.where(np.abs(exact) > 1e15, np.copysign(np.inf, exact), exact)
    assert dc.evaluate(mdp, actions).values == pytest.approx(exact, abs=1e-9)


def test_the_lake_without_a_discount():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1)
    best = dc.total_reward_program(lake).solve()
    found = dc.evaluate(lake, best)
    assert found.expected_return == pytest.approx(14 / 17)
    assert np.vdot(found.occupancy, lake.rewards) == pytest.approx(14 / 17)
    assert dc.reach_probability(lake, best, lake.mask([5, 7, 11, 12]), None) == pytest.approx(
        3 / 17
    )
    with pytest.raises(dc.ModelError, match="shares of time"):
        dc.evaluate(lake, best, dc.Barrier(lake.mask([5])))


def test_weights_are_the_chance_of_a_hit_at_each_visit():
    mdp = dc.MDP([[[0.5, 0.5]], [[0, 1]]], [0, 0], 0.9, [1, 0])
    # p = 0.2 + 0.8·0.5·p
    assert dc.reach_probability(mdp, [0, 0], [0.2, 0], None) == pytest.approx(1 / 3)


def test_a_plan_is_evaluated_and_run_over_its_own_steps():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1)
    plan = dc.finite_horizon_program(lake, 100).solve()
    assert dc.evaluate(lake, plan).expected_return == pytest.approx(0.744190, abs=1e-6)
    assert dc.reach_probability(lake, plan, lake.mask([15]), None) == pytest.approx(plan.objective)
    act = plan.agent()
    assert [act(14) for _ in range(100)] == plan.actions[:, 14].tolist()
    with pytest.raises(dc.ModelError, match="covers 100 steps"):
        act(14)


def test_misuse_is_named():
    mdp = drawn_mdp(shore=[("shore", 0), ("out", 1)])
    mixture = dc.Controller.stationary(mdp.shape, Memory(np.ones(2) / 2), np.array([0, 0, 1, 1]))
    with pytest.raises(dc.ModelError, match="'out', action 1: the policy takes this forbidden"):
        dc.evaluate(mdp, mixture)
    with pytest.raises(dc.ModelError, match="is for a model with"):
        dc.evaluate(drawn_mdp(a=[("b", 0)], b=[("out", 0)]), mixture)
    with pytest.raises(dc.ModelError, match="Controller, which has memory"):
        dc.q_program(mdp.with_discount(0.5), mixture)
    for state in (-1, 2, "shore", 0.5):
        with pytest.raises(dc.ModelError, match="must be an index"):
            mixture.agent()(state)
