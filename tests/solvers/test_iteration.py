import numpy as np
import pytest
from reference import q_of, values_of

import dualcat as dc


@pytest.mark.parametrize("seed", range(300))
def test_rough_evaluation_does_not_cycle_on_a_chain_with_a_hub(seed):
    """Each state may advance, at the risk of a fall to the first, or go back there at once."""
    rng, n = np.random.default_rng(seed), 400
    own, fall = np.arange(n), rng.choice([0.01, 0.1, 0.3])
    mdp = dc.MDP.from_outcomes(
        np.r_[2 * own, 2 * own, 2 * own + 1],
        np.r_[np.minimum(own + 1, n - 1), 0 * own, 0 * own],
        np.repeat([1 - fall, fall, 1], n),
        rng.normal(size=3 * n),
        shape=(n, 2),
        discount=0.99,
    )
    best = dc.solve(mdp, time_limit=.3)
    np.testing.assert_allclose(q_of(mdp, best.policy).max(axis=1), values_of(mdp, best.policy), atol=1e-9)
