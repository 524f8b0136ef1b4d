"""Budgets, chances and cautions under every criterion."""

import pickle

import cvxpy as cp
import gymnasium
import numpy as np
import pytest
from episodes import is_mean_of, played
from hypothesis import given, settings
from hypothesis import strategies as st
from limited import limited_optimum
from reference import dense
from undiscounted import drawn_mdp

import dualcat as dc

seeds, KINDS = st.integers(0, 10**6), ["discounted", "horizon", "total", "average"]
LAKE = dc.from_gymnasium("FrozenLake-v1", discount=0.95)
HOLES = LAKE.mask([5, 7, 11, 12])


def drawn(seed, kind):
    """A sparse model with loops and an end, and budgets, some of which no policy meets."""
    rng = np.random.default_rng(seed)
    shape = n_states, _ = int(rng.integers(3, 7)), int(rng.integers(2, 4))
    eye, shares = np.eye(n_states), rng.choice([1.0, 0.5, 0.25], size=shape)[..., None]
    step = shares * eye[rng.integers(n_states, size=shape)]
    step += (1 - shares) * eye[rng.integers(n_states, size=shape)]
    # Every state can be reached, and can end.
    step[:, 0] = (eye[(np.arange(n_states) + 1) % n_states] + eye[-1]) / 2
    rewards = rng.random(shape) * rng.choice([-1, 0, 1], size=shape, p=[0.4, 0.3, 0.3])
    costs = rng.random((rng.integers(1, 3), *shape)) * (rng.random(shape) < 0.7)
    costs[0] += rng.random(shape) * (rewards > 0)
    costs[0, 0, 0] += 0.1
    step[-1], rewards[-1], costs[:, -1] = eye[-1], 0, 0
    allowed = (rng.random(shape) < 0.85) | (np.arange(shape[1]) == 0)
    discount = rng.choice([0.5, 0.9, 1.0][: 2 + (kind != "discounted")])
    if kind == "average":
        rewards, costs = rewards + rng.random((n_states, 1)), costs + rng.random((n_states, 1))
    mdp = dc.MDP(step, rewards, discount, eye[0], allowed=allowed)
    size = {"discounted": 0.5, "average": 1.5}.get(kind, 3.0)
    return mdp, [(table * allowed, size * rng.random()) for table in costs], rng


def program_of(mdp, kind, constraints, caution=None):
    if kind == "horizon":
        return dc.finite_horizon_program(mdp, 6, caution=caution, constraints=constraints)
    if kind == "total":
        return dc.total_reward_program(mdp, constraints)
    build = dc.occupancy_program if kind == "discounted" else dc.average_reward_program
    return build(mdp, caution, constraints)


def check_against_the_lp(mdp, kind, budgets, chance=None, solver="auto"):
    best = limited_optimum(mdp, kind, budgets, 6 * (kind == "horizon"), chance)
    constraints = [dc.Budget(*budget) for budget in budgets]
    constraints += [dc.Chance(chance[0], chance[2], chance[1])] if chance else []
    if not np.isfinite(best):
        with pytest.raises(dc.InfeasibleError if best < 0 else dc.ModelError):
            program_of(mdp, kind, constraints).solve(solver)
        return None
    program = program_of(mdp, kind, constraints)
    solution = program.solve(solver)
    assert solution.objective == pytest.approx(best, abs=solution.gap + 2e-7)
    assert solution.gap <= 1e-5 * (1 + abs(best))
    if kind != "average":
        counted = mdp.with_discount(1) if kind == "total" else mdp
        assert dc.evaluate(counted, solution).expected_return == pytest.approx(best, abs=1e-5)
        for costs, limit in budgets:
            spent = dc.evaluate(counted.with_rewards(costs), solution).expected_return
            assert spent * (mdp.leak if kind == "discounted" else 1) <= limit + 1e-5
    return program, solution


@pytest.mark.parametrize("kind", KINDS[1:])
@given(seed=seeds)
def test_budgets_agree_with_a_hand_written_lp(kind, seed):
    mdp, budgets, _ = drawn(seed, kind)
    check_against_the_lp(mdp, kind, budgets)


def drawn_chance(mdp, kind, rng):
    danger = np.arange(mdp.n_states) == rng.integers(1, mdp.n_states - 1)
    danger = danger if rng.random() < 0.7 else rng.random(mdp.shape) < 0.2
    is_endless = kind != "discounted" and rng.random() < 0.5
    return danger, None if is_endless else int(rng.integers(1, 9)), 0.6 * rng.random()


@pytest.mark.parametrize("kind", KINDS)
@given(seed=seeds)
def test_a_chance_beside_budgets_agrees_with_a_hand_written_lp(kind, seed):
    mdp, budgets, rng = drawn(seed, kind)
    budgets = [(costs, 2 * limit) for costs, limit in budgets[: seed % 2 + (kind == "total")]]
    danger, end, limit = chance = drawn_chance(mdp, kind, rng)
    if solved := check_against_the_lp(mdp, kind, budgets, chance):
        steps = min(end or 6, 6) if kind == "horizon" else end
        failing = dc.reach_probability(mdp, solved[1], danger, steps)
        assert failing <= limit * (1 + 1e-6)
        states, actions, _ = played(mdp, solved[1], min(steps or 6, 6), 150, seed)
        hits = danger[states] if danger.ndim == 1 else danger[states[:, :-1], actions]
        soon = dc.reach_probability(mdp, solved[1], danger, actions.shape[1])
        assert is_mean_of(hits.any(axis=1), soon, 1)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(seed=seeds)
def test_the_cvxpy_problem_is_the_same_program(kind, seed):
    mdp, budgets, rng = drawn(seed, kind)
    budgets = [(budgets[0][0], 3 * budgets[0][1])]
    if solved := check_against_the_lp(mdp, kind, budgets, drawn_chance(mdp, kind, rng), "HIGHS"):
        program, solution = solved
        assert solution.raw.objective == pytest.approx(solution.objective, abs=1e-5)
        assert program.problem.solve("HIGHS") == pytest.approx(solution.objective, abs=1e-5)


@pytest.mark.parametrize(("limit", "best"), [(0.01, 0.024093), (0.05, 0.105722), (0.15, 0.177934)])
def test_the_lake_within_a_chance_of_ever_falling(limit, best):
    solution = dc.solve(LAKE, constraints=[dc.Chance(HOLES, limit)])
    assert solution.objective == pytest.approx(best, abs=1e-6)
    assert isinstance(solution.policy, dc.Controller)
    assert dc.reach_probability(LAKE, solution, HOLES, None) == pytest.approx(limit)
    looser = dc.solve(LAKE, constraints=[dc.Chance(HOLES, limit + 1e-5)])
    assert (looser.objective - solution.objective) / 1e-5 == pytest.approx(solution.prices[0], 1e-2)
    assert pickle.loads(pickle.dumps(solution)).to_frame().shape[0] == 16


def test_its_agent_fails_as_often_as_allowed_in_gymnasium():
    solution = dc.solve(LAKE, constraints=[dc.Chance(HOLES, 0.05)])
    env, falls = gymnasium.make("FrozenLake-v1").unwrapped, np.zeros(1000)
    for episode in range(len(falls)):
        act, (state, _), reward = solution.agent(episode), env.reset(seed=10**6 + episode), None
        # Those that are left by then wait in the top row.
        for _ in range(80):
            state, reward, is_over, *_ = env.step(act(state, reward))
            if is_over:
                break
        falls[episode] = HOLES[state]
    assert falls.mean() == pytest.approx(0.05, abs=0.02)


def test_without_a_discount_the_lake_needs_a_first_toss():
    solution = dc.total_reward_program(LAKE, [dc.Chance(HOLES, 0.1)]).solve()
    assert solution.objective == pytest.approx(14 / 30)
    assert "a mixture" in repr(solution.policy)
    assert dc.evaluate(LAKE.with_discount(1), solution).expected_return == pytest.approx(14 / 30)


def test_a_limit_that_does_not_bind_needs_no_memory():
    solution = dc.solve(LAKE, constraints=[dc.Chance(HOLES, 0.9)])
    assert solution.objective == pytest.approx(dc.solve(LAKE).objective)
    assert solution.policy.shape == LAKE.shape
    assert solution.prices.tolist() == [0]


def test_two_chances_agree_with_a_solver():
    chances = [dc.Chance(LAKE.mask([8]), 0.5, 8), dc.Chance(HOLES, 0.05)]
    program = dc.occupancy_program(LAKE.with_discount(0.6), constraints=chances)
    solution = program.solve()
    assert program.problem.solve("HIGHS") == pytest.approx(solution.objective, abs=1e-6)
    assert dc.reach_probability(LAKE, solution, LAKE.mask([8]), 8) <= 0.500001


def test_a_chance_that_no_policy_meets_names_the_least():
    with pytest.raises(dc.InfeasibleError, match=r"least chance .* is 0\.333333") as caught:
        dc.solve(LAKE.with_start(np.eye(16)[6]), constraints=[dc.Chance(HOLES, 0.1, 1)])
    assert caught.value.loosening["chance"] == pytest.approx(1 / 3 - 0.1)


def queue(places):
    """Arrivals at 0.3, and service at 0.25 or 0.6; both may happen in one step."""
    step, lengths = np.zeros((places, 2, places)), np.arange(places)
    for action, rate in enumerate((0.25, 0.6)):
        step[lengths, action, np.minimum(lengths + 1, places - 1)] += 0.3
        step[lengths, action, np.maximum(lengths - 1, 0)] += rate
        step[lengths, action, lengths] += 0.7 - rate
    return dc.MDP(step, -1.0 * lengths, 1, np.eye(places)[0]), np.tile([0.0, 1.0], (places, 1))


@pytest.mark.parametrize("places", [30, 57, 100, 233, 400])
def test_a_queue_with_a_fast_server_that_is_seldom_on(places):
    mdp, fast = queue(places)
    solution = dc.average_reward_program(mdp, constraints=[dc.Budget(fast, 0.3)]).solve()
    assert -solution.objective == pytest.approx(1.812, abs=5e-4)
    assert solution.gap < 1e-6
    assert solution.policy.shape == mdp.shape
    # A birth-and-death chain balances each pair of neighbours.
    shares = np.append(1, np.cumprod(0.3 / (solution.policy[1:] @ [0.25, 0.6])))
    assert shares @ solution.policy[:, 1] / shares.sum() == pytest.approx(0.3)


def test_an_average_is_tossed_for_only_where_no_stationary_policy_attains_it():
    arrows = {"fork": [("work", 0), ("out", 0)], "work": [("work", 1)]}
    mdp, budget = drawn_mdp(**arrows).with_start([1, 0, 0]), dc.Budget([0, 1, 0], 0.25)
    solution = dc.average_reward_program(mdp, constraints=[budget]).solve()
    assert solution.policy[0] == pytest.approx([0.25, 0.75])
    mdp = drawn_mdp(work=[("work", 1), ("out", 0)]).with_start([1, 0])
    solution = dc.average_reward_program(mdp, constraints=[dc.Budget([1, 0], 0.25)]).solve()
    assert solution.objective == pytest.approx(0.25)
    assert sorted(solution.policy.memory.shares) == pytest.approx([0.25, 0.75])
    assert solution.bias[0] == pytest.approx(0)


def test_a_budget_keeps_an_earning_loop_finite():
    mdp = drawn_mdp(loop=[("loop", 1), ("out", 0)]).with_start([1, 0])
    solution = dc.total_reward_program(mdp, [dc.Budget([[1, 0], [0, 0]], 5)]).solve()
    assert (solution.objective, *solution.prices) == pytest.approx((5, 1))
    assert solution.policy[0] == pytest.approx([5 / 6, 1 / 6])
    with pytest.raises(dc.ModelError, match="unbounded"):
        dc.total_reward_program(mdp, [dc.Budget([[0, 1], [0, 0]], 5)]).solve()


def test_a_loop_behind_a_toll_is_taken_seldom_and_long():
    mdp = drawn_mdp(gate=[("out", 0), ("loop", -1)], loop=[("loop", 1), ("out", 0)])
    budget = dc.Budget([[0, 0], [1, 0], [0, 0]], 5)
    solution = dc.total_reward_program(mdp.with_start([1, 0, 0]), [budget]).solve()
    assert solution.objective == pytest.approx(5, abs=1e-5)


def test_the_ferry_beside_a_free_wait():
    ferry = dc.MDP([[[0.5, 0.5], [1, 0]], [[1, 0], [1, 0]]], [[-3, 0], [7, 7]], 1, [1, 0])
    program = dc.total_reward_program(ferry, until=[False, True])
    for solver in ("auto", "HIGHS"):
        assert program.solve(solver).values == pytest.approx([-6, 0])
    assert program.solve().actions[0] == 0
    with pytest.raises(dc.InfeasibleError, match=r"goal \(15\) for certain from state 0"):
        dc.total_reward_program(LAKE, until=LAKE.mask([15]))


def test_an_earning_loop_out_of_reach_does_not_block_the_answer():
    mdp = drawn_mdp(home=[("out", 2)], path=[("mint", -5), ("out", 0)], mint=[("mint", 1)])
    for solver in ("auto", "HIGHS"):
        solution = dc.total_reward_program(mdp.with_start([1, 0, 0, 0])).solve(solver)
        assert solution.values.tolist() == [2, np.inf, np.inf, 0]
    budget = dc.Budget([1, 0, 0, 0], 3)
    assert dc.total_reward_program(mdp.with_start([1, 0, 0, 0]), [budget]).solve().objective == 2
    with pytest.raises(dc.ModelError, match=r"unbounded.*'mint'"):
        dc.total_reward_program(mdp)


@pytest.mark.parametrize("horizon", [None, 7])
def test_the_least_chance_is_that_of_value_iteration(horizon):
    lake, least = LAKE.with_start(np.eye(16)[6]), 1.0 * HOLES
    for _ in range(horizon or 5000):
        least = np.where(HOLES, 1, (dense(lake) @ least).min(axis=1))
    program = dc.chance_program(lake, reach=HOLES, horizon=horizon, minimise=True)
    for solver in ("auto", "HIGHS"):
        solution = program.solve(solver)
        assert solution.values.reshape(-1, 16)[0] == pytest.approx(least, abs=1e-9)
        assert dc.reach_probability(lake, solution, HOLES, horizon) == pytest.approx(least[6])
        assert solution.q.min(axis=-1) == pytest.approx(solution.values)
    assert program.problem.value == pytest.approx(least[6])
    assert program.problem.solve("HIGHS") == pytest.approx(least[6])


@given(seeds)
def test_rewards_that_vary_with_time(seed):
    mdp, budgets, rng = drawn(seed, "horizon")
    rewards, values = rng.normal(size=(4, *mdp.shape)), np.zeros(mdp.n_states)
    for table in rewards[::-1]:
        q = np.where(mdp.allowed, table + mdp.discount * dense(mdp) @ values, -np.inf)
        values = q.max(axis=1)
    program = dc.finite_horizon_program(mdp, 4, rewards=rewards)
    assert program.solve().q[0] == pytest.approx(q)
    spent = dc.evaluate(
        mdp.with_rewards(budgets[0][0]), np.zeros((4, 1, 1)) + np.eye(q.shape[1])[0] * mdp.allowed
    )
    limited = program.subject_to(dc.Budget(budgets[0][0], spent.expected_return))
    assert limited.solve().objective == pytest.approx(limited.problem.solve("HIGHS"), abs=1e-6)


@pytest.mark.parametrize("kind", ["discounted", "horizon", "average"])
@pytest.mark.parametrize("name", ["barrier", "curve", "KL", "entropy", "KL limit", "variance"])
@pytest.mark.parametrize("has_chance", [False, True])
def test_cautions_read_shares_of_time(kind, name, has_chance):
    rng = np.random.default_rng(3)
    mdp = dc.MDP(rng.dirichlet([0.4] * 4, (4, 2)), rng.random((4, 2)), 0.7, [1, 0, 0, 0])
    danger, even = np.arange(4) == 3, np.full((4, 2), 1 / 8)
    caution = {
        "barrier": 0.1 * dc.Barrier(danger, 0.9),
        "curve": dc.Caution([even * [8, 0]], lambda x: cp.square(x[0] - 0.5)),
        "KL": 0.3 * dc.KL(even),
        "entropy": 0.3 * dc.NegativeEntropy(),
        "variance": 5 * dc.Variance(),
    }.get(name)
    limit = 0.01 + dc.chance_program(mdp, reach=danger, horizon=3, minimise=True).solve().objective
    constraints = [dc.Chance(danger, limit, 3)] * has_chance + [dc.KL(even) <= 0.5] * (not caution)
    program = program_of(mdp, kind, constraints, caution)
    solution = program.solve()
    assert solution.objective == pytest.approx(program.problem.solve("CLARABEL"), abs=1e-5)
    assert not has_chance or dc.reach_probability(mdp, solution, danger, 3) <= limit + 1e-6
    if kind != "average":
        assert dc.evaluate(mdp, solution, caution).objective == pytest.approx(solution.objective)


def test_a_divergence_beside_a_chance_of_ever_failing():
    lake = LAKE.with_discount(0.5).with_start(np.eye(16)[9])
    caution = 0.01 * dc.KL(dc.evaluate(lake, np.full((16, 4), 0.25)).occupancy)
    solution = dc.solve(lake, caution, [dc.Chance(HOLES, 0.4)])
    assert dc.reach_probability(lake, solution, HOLES, None) == pytest.approx(0.4, abs=1e-5)
    assert solution.objective < dc.solve(lake, caution).objective


@pytest.mark.parametrize("kind", KINDS[1:])
@settings(max_examples=8)
@given(seed=seeds)
def test_a_frontier_holds_the_optimum_of_every_budget(kind, seed):
    mdp, ((costs, _), *_), _ = drawn(seed, kind)
    mdp = mdp.with_rewards(-np.abs(mdp.rewards)) if kind == "total" else mdp
    options = {"horizon": 6} if kind == "horizon" else {"criterion": kind}
    earned, saved = dc.frontier(mdp, [mdp.rewards, -costs], **options).points[::-1].T
    limit = -saved.mean() + 1e-9
    best = limited_optimum(mdp, kind, [(costs, limit)], 6 * (kind == "horizon"))
    assert np.interp(limit, -saved, earned) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dc.Chance(HOLES, 5), r"must lie in \[0, 1\]"),
        (lambda: dc.Chance(0.5 * HOLES, 0.1), "needs a mask"),
        (lambda: dc.Chance(HOLES, 0.1, 0), "horizon must be a whole number"),
        (lambda: dc.solve(LAKE, constraints=[dc.Chance(HOLES, 0.1, 10**9)]), "shorter horizon"),
        (lambda: dc.solve(LAKE, constraints=[dc.Chance(HOLES, 0.1)] * 9), "limit of 8"),
        (lambda: dc.value_program(LAKE, None, [dc.Chance(HOLES, 0.1)]).solve(), "no program in V"),
        (lambda: dc.total_reward_program(LAKE, [dc.Budget(HOLES, 0.1)]), "use Chance"),
        (lambda: dc.total_reward_program(LAKE, [dc.NegativeEntropy() <= 0]), "shares of time"),
        (lambda: dc.total_reward_program(LAKE, until=0 * HOLES), "holds no state"),
        (lambda: dc.finite_horizon_program(LAKE, 3, rewards=LAKE.rewards), r"\(horizon, S, A\)"),
        (lambda: dc.frontier(LAKE, [HOLES, ~HOLES], criterion="total"), "for ever"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dc.ModelError, match=message):
        call()


def test_two_far_regions_that_tie_are_tossed_between():
    # Each end of a corridor holds on to its visitors, and crossing between them is very rare.
    step, places = np.zeros((700, 2, 700)), np.arange(700)
    for action, way in enumerate((-1, 1)):
        step[places, action, (places + way).clip(0, 699)] += 0.9
        step[places, action, (places - way).clip(0, 699)] += 0.1
    east = 1.0 * (places > 600)
    mdp = dc.MDP(step, 2 * east + (places < 100), 1)
    solution = dc.average_reward_program(mdp, constraints=[dc.Budget(east, 0.25)]).solve()
    assert solution.objective == pytest.approx(1.25)
    assert solution.occupancy[601:].sum() == pytest.approx(0.25)


@pytest.mark.parametrize("criterion", ["horizon", "total", "discounted"])
def test_an_optimum_of_zero_is_certified_under_a_limit_on_a_chance(criterion):
    # Every policy starts in the danger and earns nothing, so only rounding is left in the gap.
    mdp = dc.MDP(np.eye(2)[[[0, 0], [1, 1]]], np.zeros((2, 2)), 0.5, [1, 0])
    limits = [dc.Chance(mdp.mask([0]), 1.0, 2)]
    program = {
        "horizon": lambda: dc.finite_horizon_program(mdp, 3, constraints=limits),
        "total": lambda: dc.total_reward_program(mdp, limits),
        "discounted": lambda: dc.occupancy_program(mdp, constraints=limits),
    }[criterion]()
    found = program.solve()
    assert found.objective == 0
    assert found.gap < 1e-12


def test_a_price_of_rounding_size_does_not_make_a_free_wait_earn_for_ever():
    ferry = dc.MDP([[[0.5, 0.5], [1, 0]], [[0, 1], [0, 1]]], [[-3, 0], [0, 0]], 1, start=[1, 0])
    program = dc.total_reward_program(ferry, [lambda x: x[0, 1] >= 2], until=ferry.mask([1]))
    found = program.solve()
    assert found.objective == pytest.approx(-6)
    assert found.occupancy[0, 1] >= 2 - 1e-6


def test_a_divergence_that_needs_a_toss_is_refused_for_that_reason():
    # Without a mixture, the episodes that fail stay apart from the rest only by the solver's dust.
    transitions = [
        [[0.62, 0, 0, 0.38, 0], [0, 0, 0.39, 0, 0.61]],
        [[0, 1, 0, 0, 0], [0, 1, 0, 0, 0]],
        [[0, 0.46, 0, 0.54, 0], [0, 0, 0.1, 0, 0.9]],
        [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]],
        [[0, 0, 0.86, 0.14, 0], [0, 0, 0, 0, 1]],
    ]
    rewards = [[1, 0.2], [1.1, 0.5], [-1.1, 1.3], [-0.5, -1.6], [0.4, 1.8]]
    mdp, caution = dc.MDP(transitions, rewards, 1), 0.5 * dc.KL(np.full((5, 2), 0.1))
    program = dc.average_reward_program(mdp, caution, [dc.Chance(mdp.mask([4]), 0.5)])
    with pytest.raises(dc.SolverError, match="a policy without memory may be unable"):
        program.solve()
