"""Sources that are solved under their own dynamics, and used under others."""

import numpy as np
import pytest
from hypothesis import given, settings
from reference import dense, optimal_values, q_of, random_mdp, random_policy, seeds, values_of

import dualcat as dc


def models(seed, count=3):
    """Models that share only their states, allowed actions and discount."""
    first = random_mdp(seed, outcome_rewards=True)
    rng = np.random.default_rng(seed)
    others = [random_mdp(seed + k, *first.shape) for k in range(1, count)]
    return [first] + [
        dc.MDP(p, rng.normal(size=p.shape), first.discount, other.start, allowed=first.allowed)
        for other, p in zip(others, map(dense, others), strict=True)
    ]


@settings(max_examples=20)
@given(seed=seeds)
def test_a_source_is_optimal_at_home_and_for_its_carried_reward_but_is_valued_here(seed):
    mdp, *tasks = models(seed)
    library = dc.Library.from_tasks(tasks, on=mdp)
    assert (library.model, library.tasks) == (mdp, tuple(tasks))
    for j, (policy, task) in enumerate(zip(library.policies, tasks, strict=True)):
        best, carried = optimal_values(task), library.carried_tasks[j]
        expected = task.rewards + mdp.discount * (dense(task) - dense(mdp)) @ best
        assert carried.dynamics is mdp.dynamics
        np.testing.assert_allclose(carried.rewards, expected * mdp.allowed, atol=1e-6)
        np.testing.assert_allclose(values_of(task, policy), best, atol=1e-6)
        np.testing.assert_allclose(optimal_values(carried), best, atol=1e-6)
        np.testing.assert_allclose(library.values(mdp)[j], values_of(mdp, policy), atol=1e-8)
        assert library.to_frame()["expected_return"].iloc[j] == pytest.approx(task.start @ best)
    assert library.residuals.max() < 1e-6


@settings(max_examples=10)
@given(seed=seeds)
def test_any_policy_keeps_its_action_values_and_its_loss(seed):
    mdp, task = models(seed, 2)
    policy = random_policy(task, seed)
    library = dc.Library(mdp, [policy], tasks=[task], carry=True)
    here, home = (q_of(each, policy)[mdp.allowed] for each in (library.carried_tasks[0], task))
    np.testing.assert_allclose(here, home, atol=1e-8)
    assert (optimal_values(task) - values_of(task, policy)).max() <= library.residuals[0]


def test_a_carried_library_is_saved_whole(tmp_path):
    mdp, *tasks = models(7)
    library = dc.Library.from_tasks([*tasks, mdp], np.eye(mdp.n_states), on=mdp)
    dc.save(tmp_path / "library.npz", library)
    loaded = dc.load(tmp_path / "library.npz")
    for ours, theirs in zip(library.tasks, loaded.tasks, strict=True):
        assert ours.to_frame().equals(theirs.to_frame())
        assert ours.start.tolist() == theirs.start.tolist()
    for ours, theirs in zip(library.carried_tasks, loaded.carried_tasks, strict=True):
        np.testing.assert_array_equal(ours.rewards, theirs.rewards)
    assert loaded.carried_tasks[2] is loaded.tasks[2]
    assert len(loaded.extended(tasks[:1], carry=True)) == 4


def test_other_dynamics_need_asking_for_and_other_states_are_refused():
    dry, wet = (dc.domains.gridworld("S.G", slip=slip) for slip in (0, 0.3))
    with pytest.raises(dc.ModelError, match=r"source 1 has other dynamics.*use on="):
        dc.Library.from_tasks([dry, wet])
    with pytest.raises(dc.ModelError, match=r"the task has other dynamics.*on=task"):
        dc.gpi(dc.Library.from_tasks([dry], on=wet), dry)
    barred = dry.with_rewards(np.where(np.eye(4), -np.inf, 0))
    for task, message in (
        (dc.domains.gridworld("S\n.\nG"), r"has \(1, 0\) as its state 1"),
        (dry.with_discount(0.5), "has the discount 0.5"),
        (barred, "forbids state"),
    ):
        with pytest.raises(dc.ModelError, match=f"source 0 {message}"):
            dc.Library.from_tasks([task], on=wet)
