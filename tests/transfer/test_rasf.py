import numpy as np
import pytest
from hypothesis import given
from paths import layered_mdp, paths, utility
from reference import dense, random_mdp, random_policy, seeds
from scipy import special

import dualcat as dc
from dualcat.transfer.rasf import risk_aware_library, risk_scores


def layered_library(seed):
    mdp, rng = layered_mdp(seed), np.random.default_rng(seed)
    paid = rng.normal(size=(mdp.dynamics.n_outcomes, 3))
    paid[mdp.dynamics.pairs >= mdp.rewards.size - mdp.n_actions] = 0
    policies = [random_policy(mdp, seed), rng.integers(2, size=mdp.n_states)]
    return dc.Library(mdp, policies, dc.Signal(paid, "outcome")), paid, rng.normal(size=3)


@given(seeds)
def test_covariances_and_all_three_scores_match_the_paths(seed):
    library, paid, weights = layered_library(seed)
    (mean_variance,) = risk_scores(library, weights, [-0.7])
    (entropic,) = risk_scores(library, weights, [-0.7], "entropic")
    (categorical,) = risk_scores(library, weights, [-0.7], "categorical", atoms=1001)
    for source, action in np.ndindex(2, 2):
        chances, sums = paths(library.mdp, [library.policies[source]] * 3, 0, action, paid)
        covariance = np.cov(sums.T, aweights=chances, bias=True)
        place, returns = (source, 0, action), sums @ weights
        assert library.covariances[place] == pytest.approx(covariance)
        expansion = chances @ returns - 0.35 * weights @ covariance @ weights
        assert mean_variance[place] == pytest.approx(expansion)
        assert entropic[place] == pytest.approx(utility(chances, returns, -0.7))
        assert categorical[place] == pytest.approx(entropic[place], abs=1e-3)


@given(seeds)
def test_a_learned_library_and_one_without_features_decide_alike(seed):
    library, _, weights = layered_library(seed)
    expected = dc.rasf(library, weights, -2).policy
    learned = dc.Library.learned(library.successor_features, library.covariances)
    assert (dc.rasf(learned, weights, -2).policy == expected).all()
    plain = dc.Library(library.mdp, library.policies)
    assert (dc.rasf(plain, library.task(weights), -2).policy == expected).all()


@pytest.mark.parametrize("scores", ["mean_variance", "entropic", "categorical"])
def test_beta_zero_is_gpi(scores):
    mdp = random_mdp(7, 6, 3, 0.9, outcome_rewards=True)
    library = dc.Library(mdp, [random_policy(mdp, seed) for seed in range(3)])
    assert (dc.rasf(library, mdp, 0, scores).policy == dc.gpi(library, mdp).policy).all()


@pytest.mark.parametrize("scores", ["mean_variance", "entropic", "categorical"])
def test_the_sign_of_beta_chooses_between_a_gamble_and_its_mean(scores):
    outcomes = [0, 0, 1], [0, 0, 0], [0.5, 0.5, 1], [1, -1, 0]
    mdp = dc.MDP.from_outcomes(*outcomes, shape=(1, 2), discount=0.5)
    library = dc.Library(mdp, [[0], [1]])
    assert [dc.rasf(library, mdp, beta, scores).actions[0] for beta in (-1, 1)] == [1, 0]


@given(seeds)
def test_risk_aware_sources_are_greedy_for_plain_value_iteration(seed):
    chances = dense(base := random_mdp(seed, discount=0.7))
    rewards = np.random.default_rng(seed).normal(size=chances.shape)
    values = np.zeros(base.n_states)
    for _ in range(70):
        q = special.logsumexp(-2 * (rewards + 0.7 * values), 2, chances) / -2
        values = np.where(base.allowed, q, -np.inf).max(axis=1)
    (policy,) = risk_aware_library([base.with_rewards(rewards)], -2).policies
    assert q[policy > 0] == pytest.approx(values, abs=1e-6)


def test_bad_input():
    library, _, weights = layered_library(0)
    with pytest.raises(dc.ModelError, match="beta must be a finite number"):
        dc.rasf(library, weights, np.nan)
    with pytest.raises(dc.ModelError, match="beta must be a finite number"):
        risk_aware_library([library.mdp], np.nan)
    with pytest.raises(dc.ModelError, match=r"unknown scores .*; use mean_variance, entropic"):
        dc.rasf(library, weights, -1, "c51")
    with pytest.raises(dc.ModelError, match="source 1 has the discount"):
        risk_aware_library([library.mdp, library.mdp.with_discount(0.5)], -1)
    with pytest.raises(dc.ModelError, match="source 0 must be an MDP"):
        risk_aware_library([weights], -1)
    learned = dc.Library.learned(library.successor_features)
    with pytest.raises(dc.ModelError, match="need a model"):
        dc.rasf(learned, weights, -1, "entropic")
    with pytest.raises(dc.ModelError, match="covariances"):
        dc.rasf(learned, weights, -1)
