import numpy as np
import pytest
from hypothesis import given
from reference import dense, q_of, random_mdp, random_policy, seeds, values_of

import dualcat as dc
from dualcat.evaluation.variance import action_variance


@given(seeds)
def test_it_is_the_second_moment_less_the_squared_mean(seed):
    base = random_mdp(seed)
    paid = np.random.default_rng(seed).normal(size=dense(base).shape)
    mdp, policy, discount = base.with_rewards(paid), random_policy(base, seed), base.discount
    values = values_of(mdp, policy)
    # E G² = E[r² + 2γ·r·V′] + γ²·E G′².
    first = (dense(mdp) * (paid**2 + 2 * discount * paid * values)).sum(axis=2)
    moments = values_of(mdp.with_discount(discount**2), policy, first)
    of_pairs = first + discount**2 * dense(mdp) @ moments - q_of(mdp, policy) ** 2
    assert dc.return_variance(mdp, policy) == pytest.approx(moments - values**2, abs=1e-7)
    assert action_variance(mdp, policy) == pytest.approx(of_pairs * mdp.allowed, abs=1e-7)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_coin_tosses_add_up_geometrically_whatever_they_share(offset):
    rewards = [offset - 1, offset + 1]
    tossed = dc.MDP.from_outcomes([0, 0], [0, 0], [0.5, 0.5], rewards, shape=(1, 1), discount=0.9)
    chosen = dc.MDP(np.ones((1, 2, 1)), [rewards], 0.9)
    assert dc.return_variance(tossed, [0]) == pytest.approx([1 / (1 - 0.81)])
    assert dc.return_variance(chosen, [[0.5, 0.5]]) == pytest.approx([1 / (1 - 0.81)])
    assert dc.return_variance(chosen, [1]) == pytest.approx([0])


def test_only_a_model_has_a_return():
    with pytest.raises(dc.ModelError, match="needs an MDP"):
        dc.return_variance(None, [0])
