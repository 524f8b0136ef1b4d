import numpy as np
import pytest
from hypothesis import given, settings
from reference import occupancy_of, q_of, random_mdp, random_policy, seeds
from scipy import sparse

import dualcat as dc


def example(seed, scale=1.0, **options):
    mdp = random_mdp(seed, **options)
    policy = random_policy(mdp, seed)
    features = scale * np.random.default_rng(seed).normal(size=(*mdp.shape, 2))
    columns = [q_of(mdp.with_rewards(features[..., k]), policy) * mdp.allowed for k in range(2)]
    return dc.successor_program(mdp, policy, features), np.stack(columns, axis=2)


@pytest.mark.parametrize("solver", ["structured", "CLARABEL", "ECOS", "HIGHS", "SCS"])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
@settings(max_examples=5)
@given(seed=seeds)
def test_each_feature_gets_its_action_values(solver, scale, seed):
    program, expected = example(seed, scale)
    solution = program.solve(solver)
    assert np.abs(solution.psi - expected).max() <= solution.residual + 1e-12 * scale
    assert solution.residual < 1e-8 * scale
    assert np.array_equal(program.variable.value, solution.psi.reshape(-1, 2))
    assert solution.duals == pytest.approx(occupancy_of(program.mdp, program.policy))


@settings(max_examples=10)
@given(seeds)
def test_cvxpy_alone_finds_the_same_optimum_and_multipliers(seed):
    program, _ = example(seed, discount=0.9)
    solution = program.solve()
    shown = program.problem.constraints[0].dual_value.copy()
    assert program.problem.solve("HIGHS") == pytest.approx(solution.objective, abs=1e-5)
    assert program.problem.constraints[0].dual_value == pytest.approx(shown, abs=1e-5)


def test_one_hot_features_give_the_successor_representation():
    mdp = dc.MDP(np.array([[[0.0, 1]], [[1, 0]]]), [0, 0], 0.5, states=["here", "there"])
    solution = dc.successor_program(mdp, [0, 0], sparse.eye_array(2)).solve()
    assert solution.to_frame().loc["here"].tolist() == pytest.approx([4 / 3, 2 / 3])


def test_a_constraint_that_binds_leaves_no_proof():
    program = dc.successor_program(dc.MDP(np.ones((1, 1, 1)), [0], 0.5), [0], [[1.0]])
    assert program.subject_to(program.variable >= 1).solve().gap < 1e-12
    bent = program.subject_to(program.variable >= 3).solve()
    assert bent.gap is None
    assert program.variable.value.item() == pytest.approx(3)
    assert bent.prices == pytest.approx([1])


def test_a_table_too_large_to_hold_is_refused():
    mdp = dc.domains.garnet(20_000, 1)
    with pytest.raises(dc.ModelError, match="Library"):
        dc.successor_program(mdp, np.zeros(20_000), sparse.eye_array(20_000))
