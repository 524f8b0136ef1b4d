"""Problems that once had a wrong answer or none, and their near relatives."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import optimize, sparse, special

import dualcat as dc


def bandit(rewards, discount=0.5):
    """One state, so that the occupancy is the policy, and the return is ⟨d, r⟩/(1 − γ)."""
    return dc.MDP(np.ones((1, len(rewards), 1)), [rewards], discount)


def lake_and_wanderer():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=0.95)
    return lake, dc.evaluate(lake, np.full((16, 4), 0.25)).occupancy


@pytest.fixture
def in_threads():
    """Map a function over four threads that take turns very often."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield lambda function, items: list(pool.map(function, items))
    sys.setswitchinterval(usual)


# Constraints written in CVXPY


@pytest.mark.parametrize("atom", [cp.rel_entr, cp.kl_div])
def test_a_kl_ball_binds(atom):
    lake, wanderer = lake_and_wanderer()
    program = dc.occupancy_program(lake)
    solution = program.subject_to(cp.sum(atom(program.variable, wanderer)) <= 0.5).solve()
    assert special.rel_entr(solution.occupancy, wanderer).sum() <= 0.5 + 1e-5
    assert solution.objective == approx(0.090868, rel=1e-4)


def test_cvxpy_alone_solves_the_kl_problem():
    lake, wanderer = lake_and_wanderer()
    problem = dc.occupancy_program(lake, 0.1 * dc.KL(wanderer)).problem
    assert problem.solve("CLARABEL") == approx(0.042067, rel=1e-3)


@pytest.mark.parametrize(
    "floor",
    [
        lambda x: cp.log(x) >= math.log(0.25),
        lambda x: cp.inv_pos(x) <= 4,
        lambda x: cp.sqrt(x - 0.24) >= 0.1,
        lambda x: cp.inv_pos(x - 0.2) <= 20,
    ],
    ids=["log", "inverse", "shifted root", "shifted inverse"],
)
def test_a_constraint_whose_domain_leaves_out_the_plain_optimum(floor):
    program = dc.occupancy_program(bandit([0, 1]))
    solution = program.subject_to(floor(program.variable[0, 0])).solve()
    assert solution.objective == approx(1.5, rel=1e-5)


@pytest.mark.parametrize("scales", [(1, 1e9), (1e-9, 1), (1e-6, 1e6)])
@pytest.mark.parametrize("other", [0.3, 2])
def test_a_large_row_does_not_loosen_a_small_one(scales, other):
    program = dc.occupancy_program(bandit([2, 1, 0]))
    rows = cp.multiply(np.array(scales), program.variable[0, :2])
    solution = program.subject_to(rows <= np.multiply(scales, [0.2, other])).solve()
    second = min(other, 0.8)
    assert solution.occupancy[0] == approx([0.2, second, 0.8 - second], abs=1e-5)


def test_a_constraint_with_a_variable_of_its_own():
    program, cap = dc.occupancy_program(bandit([2, 1, 0])), cp.Variable()
    solution = program.subject_to(program.variable <= cap, cap <= 0.4).solve()
    assert solution.occupancy[0] == approx([0.4, 0.4, 0.2], abs=1e-5)
    assert solution.objective == approx(2.4, rel=1e-5)


@pytest.mark.parametrize(
    ("limit", "share"),
    [
        (lambda d: cp.SOC(cp.Constant(math.sqrt(0.625)), d), 0.75),
        (lambda d: d <= np.array([np.inf, 0.75]), 0.75),
        (lambda d: d >= np.array([0.25, -np.inf]), 0.75),
        (lambda d: cp.NonNeg(0.6 - d[1]), 0.6),
        (lambda d: cp.ExpCone(d[1], cp.Constant(1), cp.Constant(2)), math.log(2)),
    ],
    ids=["second-order cone", "no ceiling", "no floor", "orthant", "exponential cone"],
)
def test_constraints_of_every_class(limit, share):
    program = dc.occupancy_program(bandit([0, 1]))
    limited = program.subject_to(limit(program.variable[0]))
    assert limited.solve().objective == approx(2 * share, rel=1e-5)
    assert limited.problem.value == approx(2 * share, rel=1e-5)


@pytest.mark.parametrize(
    "limit",
    [
        lambda d: cp.SOC(cp.Constant(0.25), cp.vec(d, order="C")),
        lambda d: d <= np.where(np.eye(12, 3), 0.01, np.inf),
    ],
    ids=["second-order cone", "no ceiling"],
)
def test_the_same_on_a_model_with_moves(limit):
    mdp, d = dc.domains.garnet(12, 3, seed=0), cp.Variable((12, 3), nonneg=True)
    moves, gamma = mdp.to_frame(), mdp.discount
    enters = np.zeros((12, 36))
    np.add.at(enters, (moves.next_state, 3 * moves.state + moves.action), moves.probability)
    flow = cp.sum(d, axis=1) == (1 - gamma) * mdp.start + gamma * enters @ cp.vec(d, order="C")
    worth = cp.sum(cp.multiply(mdp.rewards, d)) / (1 - gamma)
    expected = cp.Problem(cp.Maximize(worth), [flow, limit(d)]).solve("CLARABEL")
    program = dc.occupancy_program(mdp)
    solution = program.subject_to(limit(program.variable)).solve()
    assert solution.objective == approx(expected, rel=1e-5)


@pytest.mark.parametrize("limit", [0.5, 1, 1.5])
def test_duals_are_the_values_at_the_reported_prices(limit):
    # A limit of 1 is a kink, where many prices are right but each has its own duals.
    rewards, cost = np.array([0, 1, 1.2]), np.array([0, 1, 2])
    program = dc.occupancy_program(bandit(rewards))
    solution = program.subject_to(program.variable[0] @ cost <= limit).solve()
    assert solution.duals[0] == approx(max(2 * rewards - solution.prices[0] * cost), abs=1e-4)


def test_a_limit_on_the_chance_of_falling_in():
    # A fall on the last step counts, so the limit is on the states that this step enters.
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1)
    holes, moves = lake.mask([5, 7, 11, 12]), lake.to_frame()
    falls = np.zeros((16, 4))
    np.add.at(falls, (moves.state, moves.action), moves.probability * holes[moves.next_state])
    program = dc.finite_horizon_program(lake, 30)
    careful = program.subject_to(cp.sum(cp.multiply(falls, program.variable[-1])) <= 0.05).solve()
    assert dc.reach_probability(lake, careful.policy, holes, 30) == approx(0.05, abs=1e-5)


# Threads and processes


def test_threads_share_a_caution(in_threads):
    # 2·prize·x − 10x² peaks at prize²/10.
    caution, prizes = 10 * dc.Caution([[[0, 1]]], lambda x: cp.square(x[0])), [1, 3, 5, 8] * 15
    got = in_threads(lambda prize: dc.solve(bandit([0, prize]), caution).objective, prizes)
    assert got == approx([prize**2 / 10 for prize in prizes], rel=1e-5)


def test_threads_share_a_programs_variable(in_threads):
    program, caps = dc.occupancy_program(bandit([0, 1])), [0.1, 0.3, 0.6, 0.9] * 15
    limited = [program.subject_to(program.variable[0, 1] <= cap) for cap in caps]
    solutions = in_threads(methodcaller("solve"), limited)
    assert [s.objective for s in solutions] == approx([2 * cap for cap in caps], rel=1e-5)
    assert [s.prices[0] for s in solutions] == approx([2] * len(caps), rel=1e-4)


def test_a_program_sent_to_a_new_process():
    # CVXPY numbers its variables afresh in each process, so only low numbers collide. One new
    # process builds the program, and another solves it.
    def run(script, given=b""):
        command = [sys.executable, "-c", f"import pickle, sys, dualcat as dc; {script}"]
        return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout

    pickled = run(
        "p = dc.value_program(dc.MDP([[[1]]], [-5], 0.5));"
        "pickle.dump(p.subject_to(p.variable[0] >= -4), sys.stdout.buffer)"
    )
    value = run("p = pickle.load(sys.stdin.buffer); p.solve(); print(p.problem.value)", pickled)
    assert float(value) == approx(-4, abs=1e-5)


# Variance beside large rewards. The best policy alternates between rewards of 0 and 1.

SHUTTLE_RETURN, SHUTTLE_VARIANCE = 0.9 / (1 - 0.81), 0.9 / 1.9**2


@pytest.mark.parametrize("prize", [1e6, 1e7, 1e8, 1e12])
def test_variance_beside_an_avoided_lottery(prize):
    pairs, entered, chances = [0, 1, 1, 2, 3, 3], [1, 1, 1, 0, 0, 0], [1, 0.5, 0.5] * 2
    paid = [0, 0, prize, 1, 0, prize]
    mdp = dc.MDP.from_outcomes(
        pairs, entered, chances, paid, shape=(2, 2), discount=0.9, start=[1, 0]
    )
    solution = dc.solve(mdp, dc.Variance())
    assert solution.objective == approx(SHUTTLE_RETURN - SHUTTLE_VARIANCE, rel=1e-6)


@pytest.mark.parametrize(("crash", "offset"), [(-1e9, 0), (-1e12, 0), (-1e9, 1e8)])
def test_variance_beside_avoided_crashes(crash, offset):
    moves = np.eye(5)[[[1, 2], [0, 3], [2, 2], [3, 3], [4, 4]]]
    mdp = dc.MDP(moves, np.array([0, 1, crash, crash, crash]) + offset, 0.9, np.eye(5)[0])
    assert dc.solve(mdp, dc.Variance()).caution == approx(SHUTTLE_VARIANCE, rel=1e-6)


# Barriers and budgets


@pytest.mark.parametrize(("seed", "weight"), [(6, 1e-8), (1, 1e-9)])
@pytest.mark.parametrize("own", [False, True], ids=["Barrier", "the user's"])
def test_a_light_barrier_on_a_large_model(seed, weight, own):
    mdp, danger = dc.domains.garnet(3000, 3, seed=seed), np.arange(3000) < 1000
    mdp = mdp.with_rewards(mdp.rewards + danger[:, None])
    barrier = (
        dc.Caution([danger], lambda x: -cp.log(0.3 - x[0])) if own else dc.Barrier(danger, 0.3)
    )
    policy = dc.solve(mdp, weight * barrier).policy
    assert 0.299 < dc.evaluate(mdp, policy).occupancy[danger].sum() < 0.3


@pytest.mark.parametrize("weight", [1e-3, 1e-9, 1e-12])
def test_a_light_barrier_of_the_users(weight):
    # 2x + c·log(0.3 − x) peaks at x = 0.3 − c/2.
    barrier = weight * dc.Caution([[[0, 1]]], lambda x: -cp.log(0.3 - x[0]))
    solution = dc.solve(bandit([0, 1]), barrier)
    assert solution.policy[0, 1] < 0.3
    assert solution.objective == approx(0.6 - weight + weight * math.log(weight / 2), rel=1e-6)


@pytest.mark.parametrize("leak", [1e-8, 1e-9])
def test_a_limit_of_zero_near_a_discount_of_one(leak):
    solution = dc.solve(bandit([0, 1], 1 - leak), constraints=[dc.Budget([[0, 1]], 0)])
    assert solution.occupancy[0, 1] <= 1e-6


@pytest.mark.parametrize("leak", [1e-8, 1e-9])
def test_a_narrow_barrier_near_a_discount_of_one(leak):
    solution = dc.solve(bandit([0, 1], 1 - leak), dc.Barrier([[0, 1]], 1e-6))
    assert 0.9e-6 - leak < solution.occupancy[0, 1] < 1e-6


@pytest.mark.parametrize("leak", [1e-6, 1e-8, 1e-9])
@pytest.mark.parametrize("delta", [0.5, 1e-6])
def test_guarded_transfer_near_a_discount_of_one(leak, delta):
    # x/h + log(δ − x) peaks at x = δ − h, or at 0.
    task = bandit([0, 1], 1 - leak)
    result = dc.guarded_transfer(dc.Library.from_tasks([task]), task, dc.Barrier([[0, 1]], delta))
    leak = 1 - task.discount
    best = max(delta - leak, 0)
    assert result.policy[0, 1] < delta
    assert math.isfinite(result.gap)
    assert result.objective + result.gap >= best / leak + math.log(delta - best) - 1e-6


# Rare moves


@pytest.mark.parametrize("chance", [3e-7, 1e-9, 1e-12])
def test_visits_and_bias_after_a_rare_move(chance):
    # However long the wait, the middle state is passed once.
    mdp = dc.MDP([[[1 - chance, chance, 0]], [[0, 0, 1]], [[0, 0, 1]]], [0, -1, 0], 1, [1, 0, 0])
    assert dc.total_reward_program(mdp).solve().occupancy[:2, 0] == approx(
        [1 / chance, 1], rel=1e-4
    )
    assert dc.average_reward_program(mdp).solve().bias == approx([-1, -1, 0], abs=1e-4)


@pytest.mark.parametrize("chance", [1e-6, 1e-9, 1e-12])
def test_a_distribution_keeps_a_rare_hazard(chance):
    # The return is −10γᵀ, where the time T of the fall is geometric.
    first, second = (g * chance / (1 - g * (1 - chance)) for g in (0.9, 0.81))
    mdp = dc.MDP([[[1 - chance, chance]], [[0, 1]]], [0, -1], 0.9, [1, 0])
    distribution, variance = dc.return_distribution(mdp, [0, 0]), 100 * (second - first**2)
    assert distribution.mean == approx(-10 * first, rel=1e-6, abs=0)
    assert 1 - 1e-6 <= distribution.variance / variance <= 1.1


# Ordinary models that were refused


def ring(seed, offset):
    """Three copies of a ring with short, certain steps, so that many cycles tie exactly."""
    rng = np.random.default_rng(seed)
    entered = np.tile((np.arange(50)[:, None] + rng.integers(-6, 7, (50, 2))) % 50, (3, 1))
    entered += 50 * rng.integers(3, size=(150, 2))
    return entered, np.tile(rng.normal(size=(50, 2)), (3, 1)) + offset


@pytest.mark.parametrize(("seed", "offset"), [(458, 1e8), (493, 1e8), (656, 1e8), (458, -1e8)])
def test_an_offset_only_shifts_the_values(seed, offset):
    entered, rewards = ring(seed, offset)
    solution = dc.solve(dc.MDP(np.eye(150)[entered], rewards, 0.9999), time_limit=20)
    # The optimal values are the least that satisfy V ≥ r + γPV.
    rows = 0.9999 * np.eye(150)[entered] - np.eye(150)[:, None]
    plain = optimize.linprog(
        np.full(150, 1 / 150),
        rows.reshape(300, 150),
        (offset - rewards).ravel(),
        bounds=(None, None),
    )
    shift = offset / (1 - 0.9999)
    assert solution.objective == approx(shift + plain.fun, rel=1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_the_average_reward_of_a_long_walk(seed):
    n, s = 1000, np.arange(1000)
    down, up = np.maximum(s - 1, 0), np.minimum(s + 1, n - 1)
    places = np.r_[2 * s, 2 * s, 2 * s + 1, 2 * s + 1], np.r_[down, up, up, down]
    walk = sparse.csr_array((np.repeat([0.9, 0.1, 0.9, 0.1], n), places), (2 * n, n))
    rewards = np.random.default_rng(seed).random((n, 2))
    solution = dc.average_reward_program(dc.MDP(walk, rewards, 1)).solve()
    # The gain is the best reward of a stationary distribution over pairs.
    balance = (walk - sparse.kron(sparse.eye(n), np.ones((2, 1)))).T
    rows, totals = sparse.vstack([balance, np.ones((1, 2 * n))]), np.r_[np.zeros(n), 1]
    best = optimize.linprog(-rewards.ravel(), A_eq=rows, b_eq=totals, method="highs-ipm")
    assert solution.objective == approx(-best.fun, rel=1e-5)


@pytest.mark.parametrize("chance", [1e-7, 1e-10])
def test_a_rare_crash_keeps_its_digits(chance):
    n, rng = 1300, np.random.default_rng(0)
    orders = np.roll(np.arange(n), 1), rng.permutation(n), rng.permutation(n)
    block = sum(sparse.eye_array(n, format="csr")[order] for order in orders) / 3
    moves = sparse.csr_array(sparse.kron([[1 - chance, chance], [0, 1]], block))
    mdp = dc.MDP(moves, np.repeat([0.0, -1e6], n)[:, None], 0.9, start=np.eye(1, 2 * n)[0])
    assert dc.solve(mdp).objective == approx(-9e6 * chance / (1 - 0.9 * (1 - chance)), rel=1e-6)


def test_another_programs_variable_is_refused_beside_this_ones():
    lake, _ = lake_and_wanderer()
    stale, program = dc.occupancy_program(lake).variable, dc.occupancy_program(lake)
    with pytest.raises(dc.ModelError, match="variable"):
        program.subject_to(cp.max(program.variable) <= 0.5, cp.max(stale) <= 0.06)
