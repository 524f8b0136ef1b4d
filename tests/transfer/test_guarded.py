import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from reference import occupancy_of, random_mdp, random_policy, seeds

import dualcat as dc
from dualcat.evaluation.chain.discounted import Chain

KINDS = ["none", "barrier", "barriers", "variance", "kl", "own", "walled"]
KINDS += ["barrier+variance", "barrier+kl", "all"]
GO_TO = np.tile(np.eye(2), (2, 1, 1))


def instance(kind, seed):
    return draw(kind, seed)[0]


def draw(kind, seed):
    """Return a library, a task and a caution, and whether any policy meets that caution."""
    mdp, rng = random_mdp(seed, outcome_rewards=True), np.random.default_rng(seed)
    tasks = [mdp.with_rewards(rng.normal(size=mdp.shape)) for _ in range(rng.integers(1, 4))]
    danger, other = rng.random((2, *mdp.shape)) * (rng.random((2, *mdp.shape)) < 0.6)
    policy = random_policy(mdp, seed) + 0.1 * mdp.allowed
    policy *= (rng.random(mdp.shape) < 0.8) | (policy == policy.max(axis=1, keepdims=True))
    expert = dc.evaluate(mdp, policy / policy.sum(axis=1, keepdims=True)).occupancy
    delta = np.vdot(expert, danger) * rng.choice([0.5, 1, 2]) + 0.01
    parts = {
        "barrier": dc.Barrier(danger, delta),
        "barriers": dc.Barrier(danger, delta) + dc.Barrier(other, 0.3),
        "variance": dc.Variance(),
        "kl": dc.KL(expert),
        "own": dc.Caution([danger, other], lambda x: cp.sum_squares(x - 0.2)),
        "walled": dc.Caution([danger], lambda x: cp.inv_pos(delta - x[0]) / 10),
    }
    names = {"none": [], "all": ["variance", "kl", "barrier", "own"]}.get(kind, kind.split("+"))
    caution = sum(rng.choice([0.1, 1, 10]) * parts[name] for name in names) or None
    limits = [(danger, delta)] * bool({"barrier", "barriers", "walled"} & set(names))
    limits += [(other, 0.3)] * ("barriers" in names)
    support = expert > 0 if "kl" in names else mdp.allowed
    return (dc.Library.from_tasks(tasks), mdp, caution), is_feasible(mdp, support, limits)


def is_feasible(mdp, support, limits):
    """Ask HiGHS whether an occupancy on `support` keeps strictly below every limit."""
    d, room = cp.Variable(mdp.shape, nonneg=True), cp.Variable()
    inflow = mdp.transitions.T @ cp.vec(d, order="C")
    flow = cp.sum(d, axis=1) == (1 - mdp.discount) * mdp.start + mdp.discount * inflow
    below = [cp.sum(cp.multiply(d, table)) + room <= limit for table, limit in limits]
    constraints = [flow, d <= 1.0 * support, room <= 1, *below]
    return cp.Problem(cp.Maximize(room), constraints).solve("HIGHS") > 0


def check_refusals(library, task, caution):
    with pytest.raises(dc.InfeasibleError):
        dc.solve(task, caution)
    with pytest.raises(dc.InfeasibleError):
        dc.guarded_transfer(library, task, caution)


def check_convergence(library, task, caution):
    result = dc.guarded_transfer(library, task, caution, rounds=30)
    assert result.objective == pytest.approx(dc.solve(task, caution).objective, abs=1e-6)
    assert result.gap < 1e-3


def check_promises(library, task, caution):
    oracle = dc.solve(task, caution)
    rivals = [*library.policies, dc.gpi(library, task).policy]
    rivals += [dc.cat(library, task, caution, s).policy for s in ("policy", "state", "action")]
    floor = max(dc.evaluate(task, policy, caution).objective for policy in rivals)
    slack = 1e-9 * (1 + abs(oracle.objective))
    for rounds in (0, 2):
        result = dc.guarded_transfer(library, task, caution, rounds)
        objective = dc.evaluate(task, result.policy, caution).objective
        assert np.isfinite(objective)
        assert result.objective == pytest.approx(objective, abs=slack)
        assert result.history[-1] == pytest.approx(objective, abs=slack)
        assert objective >= max(floor, *result.candidates.values()) - slack
        assert oracle.objective - objective <= result.gap < np.inf
        floor = objective


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(seed=seeds)
def test_it_is_feasible_above_every_rival_and_within_its_gap(kind, seed):
    arguments, feasible = draw(kind, seed)
    (check_promises if feasible else check_refusals)(*arguments)


@pytest.mark.parametrize("kind", ["none", "barrier", "barriers"])
@settings(max_examples=15)
@given(seed=seeds)
def test_enough_rounds_reach_the_oracle_and_prove_it(kind, seed):
    arguments, feasible = draw(kind, seed)
    (check_convergence if feasible else check_refusals)(*arguments)


@pytest.mark.parametrize("kind", ["barrier", "variance", "kl"])
def test_the_promises_hold_where_evaluation_is_iterative(kind):
    mdp, rng = dc.domains.garnet(2600, 3), np.random.default_rng(0)
    task = mdp.with_start(np.arange(2600) == 0)
    caution = {
        "barrier": dc.Barrier(rng.random(2600) < 0.2, 0.1),
        "variance": 10 * dc.Variance(),
        "kl": dc.KL(dc.evaluate(task, np.full(task.shape, 1 / 3)).occupancy),
    }[kind]
    library = dc.Library.from_tasks([task.with_rewards(rng.random(task.shape)), task])
    result = dc.guarded_transfer(library, task, caution)
    objective = dc.evaluate(task, result.policy, caution).objective
    published = dc.evaluate(task, dc.cat(library, task, caution).policy, caution).objective
    later = dc.guarded_transfer(library, task, caution, rounds=3)
    assert result.candidates["cat"] == pytest.approx(published, abs=1e-6)
    assert result.objective == pytest.approx(objective, abs=1e-6)
    assert max(result.candidates.values()) - 1e-6 <= objective <= later.objective + 1e-6
    assert objective > result.history[0] + 1e-4
    assert later.objective <= objective + result.gap


@pytest.mark.parametrize(("kind", "power"), [("barrier", 1), ("kl", 1), ("variance", -1)])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_reward_changes_nothing(kind, power, unit):
    library, task, caution = instance(kind, 3 if kind == "barrier" else 30)
    expected = dc.guarded_transfer(library, task, caution)
    scaled = task.with_rewards(dc.Signal(unit * task.outcome_rewards, "outcome"))
    result = dc.guarded_transfer(library, scaled, unit**power * caution)
    assert result.objective / unit == pytest.approx(expected.objective)
    assert result.gap / unit == pytest.approx(expected.gap, rel=1e-2, abs=1e-6)


def test_cat_breaches_a_barrier_that_its_source_respects_and_guarded_transfer_does_not():
    source = dc.MDP(GO_TO, [[1, 0], [0, -1]], 0.9, [1, 0])
    library, task = dc.Library.from_tasks([source]), source.with_rewards([[0, 1], [0, 1]])
    caution = dc.Barrier([0, 1], 0.5)
    assert dc.evaluate(task, dc.cat(library, task, caution).policy, caution).caution == np.inf

    result = dc.guarded_transfer(library, task, caution, rounds=0)

    # The return is x/(γ·h), so J = x/0.09 + log(0.5 − x) peaks at x = 0.41.
    assert occupancy_of(task, result.policy)[1].sum() == pytest.approx(0.41)
    assert result.objective == pytest.approx(0.41 / 0.09 + np.log(0.09))
    assert result.shares == pytest.approx({"source 0": 1 - 0.41 / 0.9, "gpi": 0.41 / 0.9})
    assert result.to_frame()["source"].tolist() == ["source 0", "gpi"]
    assert not result.fell_back


@pytest.mark.parametrize("weight", [1e-18, 1e-12, 1e9])
def test_an_extreme_weight_does_not_put_it_over_the_barrier(weight):
    task = dc.MDP(GO_TO, [[0, 1], [0, 1]], 0.9, [1, 0])
    caution = weight * dc.Barrier([0, 1], 0.5)
    result = dc.guarded_transfer(dc.Library(task, [[0, 0]]), task, caution)
    best = max(0.5 - 0.09 * weight, 0)
    assert np.isfinite(dc.evaluate(task, result.policy, caution).objective)
    assert result.evaluation.occupancy[1].sum() == pytest.approx(best, abs=1e-5)


def test_it_finds_a_feasible_policy_that_no_step_of_gpi_can_see():
    # Action 0 falls into the pit, state 5, which looks best until the far end is in sight.
    successors = [[5, 1], [5, 2], [5, 3], [5, 4], [4, 4], [5, 5]]
    task = dc.MDP(np.eye(6)[successors], np.zeros(6), 0.9, np.eye(6)[0])
    library, caution = dc.Library(task, [np.zeros(6)]), dc.Barrier([0, 1, 1, 1, 0, 0.5], 0.3)
    assert dc.cat(library, task, caution).fell_back
    result = dc.guarded_transfer(library, task, caution, rounds=0)
    assert result.objective == pytest.approx(np.log(0.3 - 0.1 * (0.9 + 0.81 + 0.729)))
    assert result.fell_back
    assert result.rescues == 1
    with pytest.raises(dc.InfeasibleError, match=r"least time in danger .* 0\.2439"):
        dc.guarded_transfer(library, task, dc.Barrier(caution.danger, 0.2))


@pytest.mark.parametrize("kind", ["none", "barrier", "variance", "kl"])
def test_the_reported_cost_is_the_number_of_linear_solves(kind, monkeypatch):
    library, task, caution = instance(kind, 3)
    library.occupancies  # noqa: B018 (they are kept from task to task)
    solves = []
    for name in ("values", "visits"):
        solve = getattr(Chain, name)
        monkeypatch.setattr(Chain, name, lambda *a, f=solve: solves.append(1) or f(*a))
    result = dc.guarded_transfer(library, task, caution, rounds=2)
    dense_inverses = 2 * len(library) * (kind == "kl")
    assert result.rescues == 0
    assert result.evaluations == len(solves) + dense_inverses


def test_an_unvisited_state_gets_a_sensible_action_and_says_whose():
    task = dc.MDP(GO_TO, [[1, 0], [1, 0]], 0.9, [1, 0])
    result = dc.guarded_transfer(dc.Library(task, [[0, 1]]), task, None, rounds=0)
    assert result.actions.tolist() == [0, 0]
    assert result.to_frame()["source"].tolist() == ["source 0", "lookahead"]


def test_a_source_may_share_a_candidates_name():
    task = dc.MDP(GO_TO, [[0, 1], [0, 1]], 0.9, [1, 0])
    result = dc.guarded_transfer(dc.Library(task, [[0, 0]], names=["gpi"]), task, None)
    assert result.candidates == pytest.approx({"gpi": 0, "gpi′": 10})


@pytest.mark.parametrize("options", [{"rounds": -1}, {"rounds": 1.5}, {"lookahead": 0}])
def test_bad_counts_are_refused(options):
    with pytest.raises(dc.ModelError, match=next(iter(options))):
        dc.guarded_transfer(*instance("barrier", 0), **options)


def test_a_slice_of_the_grid_population():
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "transfer_population.py")
    tasks = script["population"](3)
    assert not tasks[["breach", "below", "unproved"]].any(axis=None)
    table = script["summarise"](tasks).dropna()
    assert len(table) >= 6
    assert (table["rounds 3"] <= 0.05 * table["cat"] + 1e-9).all()
    assert table["rounds 1"].sum() <= 0.1 * table["cat"].sum()


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.parametrize("weight", [1e-9, 1e-15])
def test_an_iterative_evaluation_does_not_put_it_over_the_barrier(seed, weight):
    mdp, rng = dc.domains.garnet(3000, 3, seed=seed, discount=0.95), np.random.default_rng(seed)
    danger = rng.random(3000) < 0.3
    task = mdp.with_rewards(danger + 0.01 * rng.random(3000))
    library = dc.Library.from_tasks([mdp.with_rewards(-1.0 * danger), mdp])
    caution = weight * dc.Barrier(danger, 0.3)
    result = dc.guarded_transfer(library, task, caution)
    assert dc.evaluate(task, result.policy, caution).objective == pytest.approx(result.objective)


def test_following_the_mass_from_one_start_gives_the_true_objectives():
    cells = np.full((60, 60), ".")
    cells[30, 20], cells[30, 28], cells[29:32, 23:25] = "S", "G", "x"
    world = dc.domains.Grid("\n".join(map("".join, cells)), 0.9, 0.1)
    task, caution = world.redrawn(rewards={"x": 0.5}).mdp, dc.Barrier(world.danger, 0.95)
    library = dc.Library.from_tasks([world.mdp])
    result = dc.guarded_transfer(library, task, caution)
    published = dc.evaluate(task, dc.gpi(library, task).policy, caution)
    assert result.candidates["gpi"] == pytest.approx(published.objective, abs=1e-6)
    assert result.objective == pytest.approx(result.evaluation.objective, abs=1e-6)
    assert dc.solve(task, caution).objective <= result.objective + result.gap


def test_the_gap_under_a_variance_is_tight_at_the_optimum():
    # From a mean reward of 0.5 nothing is gained: J = 10·x − 100·Var, and 0.5 is certain.
    rewards = np.array([[[0.5, 0.5], [-1, 3]]] * 2)
    task = dc.MDP(np.full((2, 2, 2), 0.5), rewards, 0.9)
    result = dc.guarded_transfer(dc.Library(task, [[0, 0]]), task, 100 * dc.Variance())
    assert result.objective == pytest.approx(5)
    assert result.gap < 1e-6
