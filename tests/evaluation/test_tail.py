import numpy as np
import pytest
from histories import cvar, evar
from hypothesis import given
from hypothesis import strategies as st
from paths import paths
from reference import random_mdp, random_policy, seeds

import dualcat as dc


def lottery(chances, rewards, discount):
    zeros = [0] * len(chances)
    return dc.MDP.from_outcomes(zeros, zeros, chances, rewards, shape=(1, 1), discount=discount)


@given(seeds, st.sampled_from([0.001, 0.1, 0.6, 1.0]), st.sampled_from([0.0, 0.8, 1.0]))
def test_the_bounds_hold_the_cvar_of_all_paths(seed, level, discount):
    mdp = random_mdp(seed, 3, 2, discount, outcome_rewards=True).with_start([1, 0, 0])
    policy = random_policy(mdp, seed)
    chances, returns = paths(mdp, [policy] * 4, 0)
    found = dc.return_distribution(mdp, policy, horizon=4)
    (low, high), exact = found.cvar_bounds(level, 1e-3), cvar(chances, returns, level)
    assert low - 1e-12 <= exact <= high + 1e-12
    assert low <= found.cvar(level, 1e-3) <= high <= low + 1e-3 * (found.mean - exact) + 1e-9
    kept = chances > 0
    assert found.evar(level) == pytest.approx(evar(chances[kept], returns[kept], level), abs=1e-6)


@pytest.mark.parametrize("level", [0.01, 0.99])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_an_endless_cvar_is_refined_to_the_tolerance(level, offset):
    # The digits of a number between 0 and 1, which is uniform.
    mdp = lottery([0.1] * 10, np.arange(10) / 10 + 0.9 * offset, 0.1)
    low, high = dc.return_distribution(mdp, [0], 2).cvar_bounds(level, 1e-4)
    assert low <= offset + level / 2 <= high <= low + 1e-4 * (1 - level) / 2 + 2e-11 * offset


def test_a_rare_crash_does_not_blur_the_rest():
    # Crashing in step t has chance p(1 − p)ᵗ; the other returns are uniform on [0, 2].
    chance, loss = 1e-9, 1e7
    columns = [0, 0, 0, 1], [0, 0, 1, 1], [0.5, 0.5 - chance, chance, 1], [0, 1, -loss, 0]
    mdp = dc.MDP.from_outcomes(*columns, shape=(2, 1), discount=0.5, start=[1, 0])
    exact = 0.1 - 2 * chance * loss / 0.1
    assert dc.return_distribution(mdp, [0, 0]).cvar(0.1) == pytest.approx(exact, abs=1e-5)


def test_the_default_is_right_where_few_atoms_are_not():
    # The return of ±1 a step has the characteristic function Π cos(γᵗu), which is inverted here.
    returns = 0.02 * np.fft.fftfreq(4096, 1 / 4096)
    frequencies = 2 * np.pi * np.fft.fftfreq(4096, 0.02)
    chances = np.fft.ifft(np.cos(np.outer(frequencies, 0.95 ** np.arange(300))).prod(1)).real
    found = dc.return_distribution(lottery([0.5, 0.5], [-1, 1], 0.95), [0])
    assert found.cvar(0.1) == pytest.approx(cvar(chances, returns, 0.1), abs=2e-4)
    assert cvar(found.probabilities, found.atoms, 0.1) < found.cvar(0.1) - 0.2


def test_a_tolerance_out_of_reach_is_refused():
    found = dc.return_distribution(lottery([0.5, 0.5], [0, 1], 0.5), [0])
    with pytest.raises(dc.ModelError, match="tolerance"):
        found.cvar(0.1, 0)
