from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import paths, utility
from reference import random_mdp, random_policy, seeds

import dualcat as dc
from dualcat.theory.claims.check import check_all
from dualcat.theory.claims.rasf import CLAIMS


def family(seed, n_tasks=3):
    base, rng = random_mdp(seed, 3, 2, 0.9), np.random.default_rng(seed)
    return [base.with_rewards(rng.normal(size=(3, 2, 3))) for _ in range(n_tasks)]


@given(seeds, st.sampled_from([-5.0, -0.5, 0.0, 1.0]), st.integers(1, 5))
def test_both_theorems_hold(seed, beta, horizon):
    task, *sources = family(seed)
    library = dc.Library.from_tasks(sources)
    checks = check_all(library, task, None, claims=CLAIMS, beta=beta, horizon=horizon)
    assert {check.verdict for check in checks.values()} == {"holds"}


@given(seeds)
def test_epsilon_is_the_expansions_error_on_the_paths(seed):
    (task,) = family(seed, 1)
    policy, errors = random_policy(task, seed), []
    for state, action in np.argwhere(task.allowed):
        for steps in (1, 2, 3):
            chances, returns = paths(task.with_discount(1), [policy] * steps, state, action)
            mean = chances @ returns
            errors.append(mean - chances @ (returns - mean) ** 2 - utility(chances, returns, -2))
    checks = check_all(dc.Library(task, [policy]), task, None, claims=CLAIMS, beta=-2, horizon=3)
    assert checks["rasf_theorem1_mean_variance"].bound == pytest.approx(2 * np.abs(errors).max())
    assert checks["rasf_theorem2"].verdict == "not applicable"


def test_theorem1_fails_for_mean_variance_scores_unless_epsilon_covers_their_error():
    # A rare loss of 10 has the expansion −0.595 at β = −1, but a utility far below the safe −1.
    outcomes = [0, 0, 1], [0, 0, 0], [0.99, 0.01, 1], [0, -10, -1]
    task = dc.MDP.from_outcomes(*outcomes, shape=(1, 2), discount=0.9)
    careless = replace(CLAIMS[2], name="careless", bound=lambda x: 0.0)
    library = dc.Library(task, [[1]])
    checks = check_all(library, task, None, claims=[careless, CLAIMS[2]], beta=-1, horizon=2)
    assert [check.verdict for check in checks.values()] == ["violated", "holds"]
    assert checks["careless"].gap == pytest.approx((np.log(0.99 + 0.01 * np.exp(10)) - 1) / 2)


def test_theorem2_measures_the_loss_and_the_reward_distance():
    source = dc.MDP(np.ones((1, 2, 1)), [[1.0, 0.0]], 0.9)
    library, task = dc.Library.from_tasks([source]), source.with_rewards([[1.0, 0.25]])
    check = check_all(library, task, None, claims=CLAIMS, beta=-1, horizon=3)["rasf_theorem2"]
    assert (check.gap, check.bound) == (0, 0.5)
    checks = check_all(library, task, None, claims=CLAIMS)
    assert all("need beta and horizon" in check.reason for check in checks.values())
