import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, occupancy_of, q_of, random_mdp, random_policy, seeds, values_of
from scipy.special import rel_entr

import dualcat as dc
from dualcat.transfer.cat import greedy_over
from dualcat.transfer.rasf import variance_baseline

SCOPES = ["policy", "state", "action"]


def family(seed):
    mdp, rng = random_mdp(seed, outcome_rewards=True), np.random.default_rng(seed)
    policies = [random_policy(mdp, seed), dc.solve(mdp.with_rewards(-mdp.rewards)).policy]
    policies.append(dc.solve(mdp.with_rewards(rng.normal(size=mdp.shape))).policy)
    return mdp, dc.Library(mdp, policies), rng


def occupancy_from(mdp, policy, scope, state, action):
    if scope == "policy":
        return occupancy_of(mdp, policy)
    if scope == "state":
        return occupancy_of(mdp.with_start(np.eye(mdp.n_states)[state]), policy)
    d = mdp.discount * occupancy_of(mdp.with_start(dense(mdp)[state, action]), policy)
    d[state, action] += 1 - mdp.discount
    return d


def caution_and_formula(kind, mdp, rng):
    danger = rng.random(mdp.shape) * (rng.random(mdp.shape) < 0.6)
    expert = rng.dirichlet(np.ones(danger.size)).reshape(mdp.shape)
    expert *= rng.random(mdp.shape) < 0.9
    expert.flat[0] += 1 - expert.sum()
    squares = mdp.dynamics.mean(mdp.outcome_rewards**2)

    def barrier(d):
        return -np.log(room) if (room := 0.3 - np.vdot(d, danger)) > 0 else np.inf

    def variance(d):
        return np.vdot(d, squares) - np.vdot(d, mdp.rewards) ** 2

    def kl(d):
        return rel_entr(np.where(d > 1e-14, d, 0), expert).sum()

    return danger, *{
        "barrier": (2 * dc.Barrier(danger, 0.3), lambda d: 2 * barrier(d)),
        "variance": (3 * dc.Variance(), lambda d: 3 * variance(d)),
        "kl": (2 * dc.KL(expert), lambda d: 2 * kl(d)),
        "own": (dc.Caution([danger], lambda x: -cp.log(0.3 - x[0])), barrier),
        "sum": (dc.Barrier(danger, 0.3) + dc.Variance(), lambda d: barrier(d) + variance(d)),
    }[kind]


@pytest.mark.parametrize("kind", ["barrier", "variance", "kl", "own", "sum"])
@given(seed=seeds, scope=st.sampled_from(SCOPES))
def test_cat_is_greedy_for_the_papers_formula(kind, seed, scope):
    mdp, library, rng = family(seed)
    danger, caution, formula = caution_and_formula(kind, mdp, rng)
    scores = np.full((3, *mdp.shape), -np.inf)
    for j, policy in enumerate(library.policies):
        q = q_of(mdp, policy)
        for s, a in np.argwhere(mdp.allowed):
            scores[j, s, a] = q[s, a] - formula(occupancy_from(mdp, policy, scope, s, a))

    result = dc.cat(library, mdp, caution, scope)

    dropped = scores.max(axis=(0, 2)) == -np.inf
    assert result.fallback_states.tolist() == dropped.tolist()
    assert result.fell_back == dropped.any()
    if dropped.any():
        harm = 1.0 * (caution.parts[0][1].expert == 0) if kind == "kl" else danger
        safety = [mdp.restrict(q_of(mdp.with_rewards(-harm), p)) for p in library.policies]
        scores[:, dropped] = np.array(safety)[:, dropped]
    chosen = scores[result.source, np.arange(mdp.n_states), result.actions]
    assert chosen == pytest.approx(scores.max(axis=(0, 2)), abs=1e-8)


@given(seeds, st.sampled_from(SCOPES))
def test_a_weight_of_zero_makes_cat_equal_gpi(seed, scope):
    mdp, library, _ = family(seed)
    unmeetable = dc.Barrier(np.ones(mdp.n_states), 0.1)
    result = dc.cat(library, mdp, 0 * unmeetable, scope)
    assert np.array_equal(result.policy, dc.gpi(library, mdp).policy)
    assert not result.fell_back


@given(seeds)
def test_gpi_is_no_worse_than_any_source_in_any_state(seed):
    mdp, library, _ = family(seed)
    best = np.max([values_of(mdp, policy) for policy in library.policies], axis=0)
    assert (values_of(mdp, dc.gpi(library, mdp).policy) >= best - 1e-8).all()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_ties_within_rounding_go_to_the_lowest_action(scale):
    mdp = dc.MDP(np.ones((1, 3, 1)), scale * np.array([[0.0, 0.3, 0.1 + 0.2]]), 0.0)
    assert dc.gpi(dc.Library(mdp, [[0], [2]]), mdp).actions.tolist() == [1]


@given(seeds, st.integers(1, 9))
def test_any_number_of_sources_is_searched(seed, count):
    mdp = random_mdp(seed)
    library = dc.Library(mdp, [random_policy(mdp, seed + k) for k in range(count)])
    expected = greedy_over(library, [q_of(mdp, policy) for policy in library.policies])
    assert dc.gpi(library, mdp).to_frame().equals(expected.to_frame())


def test_a_huge_penalty_in_one_state_does_not_blur_another():
    stay = np.eye(2)[:, None].repeat(2, axis=1)
    mdp = dc.MDP(stay, [[-1e9, -1e9], [1.0, 1.01]], 0.5)
    assert dc.gpi(dc.Library(mdp, [[0, 0]]), mdp).actions.tolist() == [0, 1]


def test_the_baseline_refuses_a_gamble_at_the_weight_that_theory_gives():
    # Action 1 pays 0 or 4, with mean 2 and variance 4; action 0 pays 1. They tie at c = 1/4.
    mdp = dc.MDP.from_outcomes(
        [0, 1, 1], [0, 0, 0], [1, 0.5, 0.5], [1, 0, 4], shape=(1, 2), discount=0.9
    )
    library = dc.Library(mdp, [[0]])
    assert variance_baseline(library, mdp, 0.24).actions.tolist() == [1]
    assert variance_baseline(library, mdp, 0.26).actions.tolist() == [0]


def test_the_table_names_actions_and_sources():
    stay = np.eye(2)[:, None].repeat(2, axis=1)
    mdp = dc.MDP(stay, np.eye(2), 0.5, states="xy", actions=["left", "right"])
    result = dc.gpi(dc.Library(mdp, [[0, 0], [1, 1]], names=["west", "<east>"]), mdp)
    assert result.to_frame().loc["y"].tolist() == ["right", 1.0, "<east>", False]
    assert "&lt;east&gt;" in result._repr_html_()


def test_bad_arguments_are_named():
    mdp, library, _ = family(0)
    scores = np.zeros((3, *mdp.shape))
    for call, message in [
        (
            lambda: dc.cat(library, mdp, dc.Variance(), "pair"),
            "unknown scope 'pair'; use policy, state, action",
        ),
        (lambda: dc.cat(library, mdp, dc.Budget(mdp.start, 1)), "caution must be"),
        (lambda: dc.gpi([mdp], mdp), "must be a Library"),
        (lambda: variance_baseline(library, mdp, -1), "must not be negative"),
        (lambda: greedy_over(library, scores[1:]), "scores has shape"),
        (lambda: greedy_over(library, scores * np.nan), "NaN"),
        (lambda: greedy_over(library, scores - np.inf), "state 0: every allowed action"),
    ]:
        with pytest.raises(dc.ModelError, match=message):
            call()


def test_kl_from_every_start_is_refused_on_a_large_model():
    mdp = dc.domains.garnet(3000, 2, discount=0.5)
    library = dc.Library(mdp, [np.zeros(3000)])
    with pytest.raises(dc.ModelError, match="scope='policy'"):
        dc.cat(library, mdp, dc.KL(np.full(mdp.shape, 1 / 6000)), "state")
