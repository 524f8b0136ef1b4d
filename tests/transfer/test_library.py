import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, optimal_values, q_of, random_mdp, random_policy, seeds, values_of
from scipy import sparse

import dualcat as dc
from dualcat.evaluation.chain.discounted import Chain
from dualcat.transfer.rasf import variance_baseline

SCOPES = ["policy", "state", "action"]
FORMS = ["state", "sparse", "pair", "entry", "one-hot", "transition"]


def features_of(form, mdp, rng):
    """Return features, the same for each transition `(S, A, S, K)`, and a danger they span."""
    n_states, n_actions = mdp.shape
    table = np.eye(n_states) if form == "one-hot" else rng.random((n_states, 3))
    pairs, full = rng.random((*mdp.shape, 3)), np.zeros((n_states, n_actions, n_states, 1))
    if form in ("state", "sparse"):
        given = table if form == "state" else sparse.csr_array(table)
        return given, full + table[:, None, None], table[:, 0]
    if form == "pair":
        return pairs, full + pairs[:, :, None], pairs[..., 0]
    if form == "transition":
        full = rng.random((n_states, n_actions, n_states, 3))
        return full, full, (dense(mdp) * full[..., 0]).sum(axis=2).clip(0, 1)
    return mdp.on_entry(sparse.csr_array(table)), full + table, table[:, 0]


def family(form, seed):
    mdp, rng = random_mdp(seed), np.random.default_rng(seed)
    features, full, danger = features_of(form, mdp, rng)
    policies = [random_policy(mdp, seed), dc.solve(mdp).policy]
    weights = rng.normal(size=full.shape[3])
    return dc.Library(mdp, policies, features), weights, mdp.with_rewards(full @ weights), danger


@given(seeds)
def test_sources_are_their_tasks_optima(seed):
    mdp = random_mdp(seed)
    tasks = [mdp, mdp.with_rewards(-mdp.rewards)]
    library = dc.Library.from_tasks(tasks[:1], names=["up"]).extended(tasks[1:])
    assert (library.names, library.tasks) == (("up", "source 1"), tuple(tasks))
    for task, policy in zip(tasks, library.policies, strict=True):
        assert values_of(task, policy) == pytest.approx(optimal_values(task), abs=1e-6)
    returns = [mdp.start @ optimal_values(task) for task in tasks]
    assert library.to_frame()["expected_return"].tolist() == pytest.approx(returns, abs=1e-6)


@given(seeds)
def test_a_given_policys_residual_bounds_its_loss(seed):
    mdp = random_mdp(seed)
    policy = random_policy(mdp, seed)
    library = dc.Library(mdp, [policy, dc.solve(mdp).policy, policy], tasks=[mdp, mdp, None])
    assert (optimal_values(mdp) - values_of(mdp, policy)).max() <= library.residuals[0]
    assert library.residuals[1] < 1e-6
    assert library.residuals[2] == np.inf
    assert library.tasks is None


@given(st.sampled_from(FORMS), seeds)
def test_weights_and_their_task_give_the_same_tables(form, seed):
    library, weights, task, _ = family(form, seed)
    expected = np.array([task.restrict(q_of(task, policy)) for policy in library.policies])
    assert library.action_values(weights) == pytest.approx(expected)
    assert library.action_values(task) == pytest.approx(expected)
    assert (library.successor_features @ weights) == pytest.approx(
        expected.clip(-1e9) * task.allowed
    )
    variances = dc.Library(task, library.policies).return_variances(task)
    assert library.return_variances(weights) == pytest.approx(variances, abs=1e-8)
    assert library.covariances @ weights @ weights == pytest.approx(variances, abs=1e-7)
    fitted, residual = library.fit(task)
    assert residual < 1e-9
    assert library.task(fitted).rewards == pytest.approx(task.rewards)


@pytest.mark.parametrize("form", FORMS)
@given(seed=seeds, scope=st.sampled_from(SCOPES))
def test_cat_sf_is_algorithm_1_without_a_policy_evaluation(form, seed, scope):
    library, weights, task, danger = family(form, seed)
    caution = 3 * dc.Barrier(danger, 0.6)
    expected = dc.cat(dc.Library(task, library.policies), task, caution, scope)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("__init__", "values", "visits"):
            patch.setattr(Chain, name, lambda *_: pytest.fail("evaluated a policy"))
        results = [dc.cat(library, given, caution, scope) for given in (weights, task)]
    assert expected.evaluations >= 2
    for result in results:
        assert np.array_equal(result.policy, expected.policy)
        assert result.evaluations == 0


@given(seeds, st.sampled_from(SCOPES))
def test_what_the_features_do_not_span_is_evaluated_on_the_model(seed, scope):
    task, rng = random_mdp(seed, n_states=6), np.random.default_rng(seed)
    policies, caution = [random_policy(task, seed)], dc.Barrier(rng.random(6), 0.6) + dc.Variance()
    result = dc.cat(dc.Library(task, policies, rng.random((6, 2))), task, caution, scope)
    expected = dc.cat(dc.Library(task, policies), task, caution, scope)
    assert np.array_equal(result.policy, expected.policy)
    assert result.evaluations > 0


def test_rounding_in_the_features_does_not_push_a_zero_out_of_a_cautions_domain():
    mdp = dc.MDP(np.eye(8)[:, None], np.zeros(8), 0.9)
    library = dc.Library(mdp, [np.zeros(8)], np.random.default_rng(0).random((8, 8)))
    caution = dc.Caution([np.arange(8) == 0], lambda x: -cp.sqrt(x[0]))
    assert not dc.cat(library, mdp, caution, "action").fell_back


def test_a_huge_spanned_penalty_does_not_hide_a_reward_that_is_not_spanned():
    mdp = dc.domains.garnet(8, 2)
    task = mdp.with_rewards(1e-4 * mdp.rewards - [0, 1e9])
    library = dc.Library(mdp, [np.zeros(8)], np.tile(np.eye(2), (8, 1, 1)))
    assert library.values(task)[0] == pytest.approx(values_of(task, library.policies[0]))


def test_the_fit_is_least_squares_and_reports_what_it_leaves():
    mdp, features = dc.domains.garnet(30, 2), np.random.default_rng(0).random((30, 2, 4))
    fit = dc.Library.from_tasks([mdp], features).fit(mdp)
    expected = np.linalg.lstsq(features.reshape(60, 4), mdp.rewards.ravel())[0]
    assert fit.weights == pytest.approx(expected)
    assert fit.residual == pytest.approx(np.abs(features @ expected - mdp.rewards).max())


def test_one_hot_features_on_a_large_model_cost_linear_memory():
    size = 20_000
    mdp, rng = dc.domains.garnet(size, 2, discount=0.5), np.random.default_rng(0)
    weights, caution = rng.normal(size=size), dc.Barrier(rng.random(size) < 0.1)
    task, policies = mdp.with_rewards(mdp.on_entry(weights)), [np.zeros(size), np.ones(size)]
    expected = dc.cat(dc.Library(mdp, policies), task, caution, "action")
    tracemalloc.start()
    library = dc.Library(mdp, policies, mdp.on_entry(sparse.eye_array(size)))
    result, fit = dc.cat(library, weights, caution, "action"), library.fit(task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * size
    assert np.array_equal(result.policy, expected.policy)
    assert fit.residual < 1e-9
    with pytest.raises(dc.ModelError, match="dense table"):
        library.successor_features  # noqa: B018


def test_a_used_library_can_be_sent_to_a_worker():
    library, weights, _, _ = family("entry", 1)
    sent = pickle.loads(pickle.dumps(library))
    assert np.array_equal(sent.return_variances(weights), library.return_variances(weights))


@given(seeds, st.sampled_from(SCOPES), st.booleans())
def test_exact_tables_make_a_learned_library_act_as_the_model_does(seed, scope, pooled):
    library, weights, task, danger = family("pair", seed)
    psi, sigma, rows = library.successor_features, library.covariances, None
    if pooled:
        psi, sigma = np.concatenate(psi)[::-1], np.concatenate(sigma)[::-1]
        rows = np.arange(len(psi))[::-1].reshape(2, -1)
    known = {"discount": task.discount, "start": task.start, "allowed": task.allowed}
    learned = dc.Library.learned(psi, sigma, rows=rows, policies=library.policies, **known)
    learned = dc.Library.learned(**learned.arguments)
    for transfer in (
        lambda library, _: dc.gpi(library, weights),
        lambda library, _: variance_baseline(library, weights, 0.5),
        lambda library, danger: dc.cat(library, weights, dc.Barrier(danger, 0.45), scope),
    ):
        assert transfer(learned, [1, 0, 0]).to_frame().equals(transfer(library, danger).to_frame())


STAY = np.eye(2)[:, None].repeat(2, axis=1)
ROOMS = dc.MDP(STAY, [0, 1], 0.9, states=["hall", "attic"], actions=["sit", "go"])
DRAUGHTY = STAY.copy()
DRAUGHTY[1, 1] = 0.25, 0.75


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (dc.MDP(DRAUGHTY, [0, 1], 0.9), "state 'attic', action 'go' leads to state 'hall' .* 0.25"),
        (ROOMS.with_discount(0.8), "discount 0.8"),
        (ROOMS.with_start([1, 0]), "starts in state 'hall'"),
        (ROOMS.with_rewards([[0, -np.inf], [0, 0]]), "forbids state 'hall', action 'go'"),
        (dc.domains.garnet(3, 2), r"\(3, 2\)"),
    ],
)
def test_a_task_of_another_family_is_refused(other, message):
    with pytest.raises(dc.ModelError, match=f"source 1 .*{message}"):
        dc.Library.from_tasks([ROOMS, other])
    with pytest.raises(dc.ModelError, match=f"the task .*{message}"):
        dc.guarded_transfer(dc.Library.from_tasks([ROOMS]), other, None)


def test_the_same_dynamics_listed_in_another_way_are_accepted():
    outcomes = [0, 1, 1, 2, 3], [0, 0, 0, 1, 1], [1, 0.3, 0.7, 1, 1], [0, -1, 1, 1, 0]
    task = dc.MDP.from_outcomes(*outcomes, shape=(2, 2), discount=0.9)
    library = dc.Library.from_tasks([ROOMS], ROOMS.on_entry(np.eye(2)))
    assert dc.gpi(library, task).actions.tolist() == [1, 0]
    assert library.fit(task).weights == pytest.approx([0.2, 0.5])


def test_bad_input_is_named():
    plain, featured = dc.Library.from_tasks([ROOMS]), dc.Library.from_tasks([ROOMS], np.eye(2))
    psi = np.ones((1, 2, 2, 3))
    learned, w = dc.Library.learned(psi), np.ones(3)
    for call, message in [
        (lambda: dc.gpi(featured, [1, 2, 3]), r"shape \(3,\), but the library has 2 features"),
        (lambda: dc.gpi(featured, [1, np.nan]), "weight 1"),
        (lambda: dc.gpi(plain, [1, 2]), "no features"),
        (lambda: dc.Library.from_tasks([]), "empty"),
        (lambda: dc.Library.from_tasks(ROOMS), "must be a list"),
        (lambda: dc.Library.from_tasks([ROOMS.with_discount(1)]), "discount below 1"),
        (lambda: dc.Library(ROOMS, [0, 1]), "in brackets"),
        (lambda: dc.Library(ROOMS, [[0, 1], [0, 2]]), "source 1: state 'attic'"),
        (lambda: dc.Library(ROOMS, [[0, 1]], tasks=[ROOMS, ROOMS]), "2 tasks"),
        (lambda: dc.Library(ROOMS, [[0, 1]], names=["a", "b"]), "2 names"),
        (lambda: plain.extended([ROOMS], names=["source 0"]), "repeats"),
        (lambda: dc.Library.learned(psi[0]), "n, S, A, K"),
        (lambda: dc.Library.learned(psi * np.inf), "finite"),
        (lambda: dc.Library.learned(psi, psi), "covariances has shape"),
        (lambda: dc.Library.learned(psi[0], rows=[[0, 2]]), "rows must be"),
        (lambda: dc.Library.learned(psi, policies=[[0, 2]]), "policies must be"),
        (lambda: dc.gpi(learned, ROOMS), "weight vector"),
        (lambda: variance_baseline(learned, w, 1), "covariances="),
        (lambda: dc.cat(learned, w, dc.Barrier([0, 0, 1])), "discount="),
        (lambda: dc.cat(learned, w, dc.Barrier([0, 1])), "weights on the features"),
        (lambda: dc.cat(learned, w, dc.Variance()), "need a model"),
        (lambda: dc.guarded_transfer(learned, w, None), "needs a model"),
    ]:
        with pytest.raises(dc.ModelError, match=message):
            call()
