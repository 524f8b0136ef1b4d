import numpy as np
import pytest
from hypothesis import given
from paths import layered_mdp, paths, utility
from reference import random_mdp, random_policy, seeds, values_of
from scipy import stats

import dualcat as dc


def bits(discount):
    return dc.MDP.from_outcomes([0, 0], [0, 0], [0.5, 0.5], [0, 1], shape=(1, 1), discount=discount)


def variance_of_atoms(found):
    return found.probabilities @ (found.atoms - found.mean) ** 2


def test_a_sum_of_coins_is_binomial():
    found = dc.return_distribution(bits(1), [0], 7, support=(0, 6), horizon=6)
    assert found.probabilities == pytest.approx(stats.binom(6, 0.5).pmf(range(7)))
    assert found.cvar(1) == pytest.approx(3)
    assert found.cvar(4 / 64) == pytest.approx(3 / 4)
    assert found.excess_variance is None


def test_binary_digits_are_uniform():
    found = dc.return_distribution(bits(0.5), [0], 401)
    assert found.atoms[[0, -1]] == pytest.approx([0, 2])
    assert found.variance == pytest.approx(1 / 3, abs=1e-12)
    assert 0 <= variance_of_atoms(found) - 1 / 3 <= found.excess_variance < 1e-5
    assert found.cvar(0.1) == pytest.approx(0.1, abs=1e-4)
    assert found.utility(-1) == pytest.approx(-np.log(-np.expm1(-2) / 2), abs=1e-5)


@given(seeds)
def test_the_projection_keeps_the_mean_and_overstates_the_variance_within_its_bound(seed):
    mdp = random_mdp(seed, 3, 2, 1.0, outcome_rewards=True).with_start([1, 0, 0])
    policy = random_policy(mdp, seed)
    chances, returns = paths(mdp, [policy] * 3, 0)
    mean = chances @ returns
    for atoms in (2, 11, 501):
        found = dc.return_distribution(mdp, policy, atoms, horizon=3)
        assert [found.mean, found.probabilities @ found.atoms] == pytest.approx(
            [mean] * 2, abs=1e-12
        )
        assert found.variance == pytest.approx(chances @ (returns - mean) ** 2, abs=1e-12)
        excess = variance_of_atoms(found) - found.variance
        assert -1e-12 <= excess <= found.excess_variance + 1e-12
        assert found.utility(-1) == pytest.approx(utility(chances, returns, -1), abs=1e-12)


@given(seeds)
def test_the_endless_mean_is_exact_from_every_state(seed):
    mdp = random_mdp(seed, outcome_rewards=True)
    policy = random_policy(mdp, seed)
    found = dc.return_distribution(mdp, policy, 11)
    each = [found.starting_from(start) for start in np.eye(mdp.n_states)]
    means = [own.mean for own in each]
    assert [own.probabilities @ own.atoms for own in each] == pytest.approx(means, abs=1e-8)
    assert means == pytest.approx(values_of(mdp, policy), abs=1e-8)


@given(seeds)
def test_action_utilities_match_the_paths(seed):
    mdp = layered_mdp(seed)
    policy = random_policy(mdp, seed)
    expected = [utility(*paths(mdp, [policy] * 3, 0, action), -1) for action in range(2)]
    found = dc.return_distribution(mdp, policy, 501).action_utilities(-1)
    assert found[0] == pytest.approx(expected, abs=1e-3)


def test_a_certain_return_has_no_spread():
    mdp = dc.MDP(np.eye(2)[[[1], [0]]], [1.0, -3.0], 0.9, [1, 0])
    found = dc.return_distribution(mdp, [0, 0])
    assert found.mean == pytest.approx((1 - 2.7) / 0.19)
    assert found.variance < 1e-20
    assert found.to_frame().probability.sum() == pytest.approx(1)


def test_a_narrow_support_clips():
    found = dc.return_distribution(bits(0.0), [0], 3, support=(0, 0.5))
    assert found.probabilities == pytest.approx([0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atoms": 1}, "atoms must be"),
        ({"atoms": 10**10}, "use fewer atoms"),
        ({"support": (1, 1)}, "support must be"),
        ({"support": (0, np.inf)}, "support must be"),
        ({"horizon": 0}, "horizon must be"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.return_distribution(bits(0.5), [0], **options)


def test_bad_questions():
    found = dc.return_distribution(bits(1), [0], horizon=2)
    with pytest.raises(dc.ModelError, match="level"):
        found.cvar(5)
    with pytest.raises(dc.ModelError, match="beta"):
        found.utility(np.nan)
    with pytest.raises(dc.ModelError, match="leave out horizon"):
        found.action_utilities(-1)
    with pytest.raises(dc.ModelError, match="discount below 1"):
        dc.return_distribution(bits(1), [0])
