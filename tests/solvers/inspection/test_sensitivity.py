"""Derivatives against finite differences, and stable ranges against solving again."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from machine import machine
from reference import optimal_values, random_mdp, random_policy, seeds, values_of

import dualcat as dc

S, A, STEP = 4, 3, 1e-4
DRAW = np.random.default_rng(0)
COST, EXPERT = DRAW.random((S, A)), DRAW.dirichlet(np.full(S * A, 5.0)).reshape(S, A)
POLICY = DRAW.dirichlet(np.ones(A), S)


def oracle(caution=None, *constraints):
    return lambda mdp: dc.occupancy_program(mdp, caution, constraints)


def over_four_steps(**options):
    return lambda mdp: dc.finite_horizon_program(mdp, 4, np.arange(S), **options)


PROGRAMS = {
    "plain": oracle(),
    "barrier": oracle(2 * dc.Barrier(COST, 0.6)),
    "kl": oracle(2 * dc.KL(EXPERT)),
    "kl of states": oracle(2 * dc.KL(EXPERT.sum(axis=1))),
    "chi squared": oracle(dc.ChiSquared(EXPERT)),
    "total variation": oracle(3 * dc.TotalVariation(EXPERT)),
    **{f"entropy of {of}": oracle(dc.NegativeEntropy(of)) for of in ("pairs", "states", "policy")},
    "any": oracle(dc.Caution.of(lambda d: 5 * cp.norm(d, "fro"))),
    "limit": oracle(None, dc.KL(EXPERT) <= 0.3, dc.Budget(COST, 0.45)),
    "regularised value": lambda mdp: dc.value_program(mdp, dc.KL(EXPERT), [dc.Budget(COST, 0.45)]),
    "value under variance": lambda mdp: dc.value_program(mdp, 3 * dc.Variance()),
    "variance": oracle(3 * dc.Variance()),
    "own": oracle(40 * dc.Caution([COST, EXPERT], cp.sum_squares)),
    "budget": oracle(None, dc.Budget(COST, 0.4)),
    "budget with an offset": oracle(None, dc.Budget(COST + 1e4, 1e4 + 0.4)),
    "sum": oracle(dc.KL(EXPERT) + dc.Variance() + dc.Barrier(COST, 0.7), dc.Budget(COST, 0.45)),
    "cvxpy rows": oracle(None, lambda d: d <= 0.15),
    "cvxpy cone": oracle(None, lambda d: cp.norm(d, "fro") <= 0.4),
    "value": dc.value_program,
    "q": lambda mdp: dc.q_program(mdp, POLICY),
    "dual q": lambda mdp: dc.dual_q_program(mdp, POLICY),
    "horizon": lambda mdp: dc.finite_horizon_program(mdp, 4, np.arange(S)),
    "horizon with a budget": over_four_steps(constraints=[dc.Budget(COST, 1.2)]),
    "horizon with cautions": over_four_steps(
        caution=dc.Barrier(COST, 0.6), constraints=[dc.Budget(COST + 1e4, 3e4)]
    ),
    "horizon with cvxpy": over_four_steps(constraints=[dc.Budget(COST, 1.2), lambda x: x <= 0.3]),
    "horizon with kl": over_four_steps(caution=2 * dc.KL(EXPERT)),
    "horizon with a limit": over_four_steps(
        constraints=[dc.ChiSquared(EXPERT) <= 0.5, dc.Budget(COST, 1.35)]
    ),
    "average": dc.average_reward_program,
    "average with limits": lambda mdp: dc.average_reward_program(
        mdp, dc.Barrier(COST, 0.6), [dc.Budget(COST, 0.4)]
    ),
}


def model(transitions, rewards, start, discount):
    return dc.MDP(transitions, rewards, float(discount), start)


def slope(objective):
    return (objective(STEP) - objective(-STEP)) / (2 * STEP)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", PROGRAMS)
def test_derivatives_match_finite_differences(kind, seed):
    rng = np.random.default_rng(seed)
    data = {
        "transitions": rng.dirichlet(np.full(S, 2.0), (S, A)),
        "rewards": rng.normal(size=(S, A, S)),
        "start": rng.dirichlet(np.full(S, 5.0)),
        "discount": 0.8,
    }
    gradient = PROGRAMS[kind](model(**data)).solve().gradient
    rows, start = rng.normal(size=(S, A, S)), rng.normal(size=S)
    moves = {
        "transitions": rows - rows.mean(axis=2, keepdims=True),
        "rewards": rng.normal(size=(S, A, 1)),
        "start": start - start.mean(),
        "discount": 1.0,
    }
    for name, move in moves.items():

        def objective(t, name=name, move=move):
            moved = model(**data | {name: data[name] + t * move})
            return PROGRAMS[kind](moved).solve().objective

        derivative = getattr(gradient, name)
        derivative = derivative.toarray() if name == "transitions" else derivative
        assert np.vdot(derivative, move) == pytest.approx(slope(objective), rel=1e-3, abs=1e-3), (
            name
        )


def test_the_discount_has_no_derivative_where_a_solver_prices_a_caution_with_constraints():
    mdp = random_mdp(0, discount=0.9)
    danger = dc.Barrier(np.arange(mdp.n_states) == 0, 2.0)
    program = dc.finite_horizon_program(mdp, 3, caution=danger, constraints=[lambda x: x <= 0.9])
    gradient = program.solve().gradient
    assert gradient.rewards.sum() == pytest.approx(1 + 0.9 + 0.81)
    with pytest.raises(dc.ModelError, match="derivative in the discount is unknown"):
        _ = gradient.discount


def test_rewards_for_each_step_have_a_derivative_for_each_step():
    mdp, (paid, move) = machine(), np.random.default_rng(0).normal(size=(2, 3, 4, 2))

    def solve(t):
        return dc.finite_horizon_program(mdp, 3, rewards=paid + t * move).solve()

    assert np.vdot(solve(0).gradient.rewards, move) == pytest.approx(
        slope(lambda t: solve(t).objective)
    )


def test_the_total_of_a_coin_tossed_until_heads():
    mdp = dc.MDP([[[0.75, 0.25]], [[0, 1]]], [-1, 0], 1, [1, 0])
    gradient = dc.total_reward_program(mdp).solve().gradient
    stay, leave = gradient.transitions.toarray()[0]
    assert (leave - stay, gradient.rewards[0, 0]) == pytest.approx((1 / 0.25**2, 4))
    assert gradient.start == pytest.approx([-4, 0])


def test_the_average_where_a_passing_state_picks_the_class():
    p, q = 0.2, 0.3
    transitions = [[[1 - p - q, p, q]], [[0, 1, 0]], [[0, 0, 1]]]
    solution = dc.average_reward_program(dc.MDP(transitions, [5, 1, 0], 1, [1, 0, 0])).solve()
    stay, win, lose = solution.gradient.transitions.toarray()[0]
    assert (win - stay, lose - stay) == pytest.approx((q / (p + q) ** 2, -p / (p + q) ** 2))


def test_outcomes_that_share_a_successor_move_in_proportion():
    def solve(t):
        chances = [0.1 * (1 + 2 * t), 0.5 - t, 0.4 * (1 + 2 * t), 1]
        outcomes = [0, 0, 0, 1], [1, 0, 1, 0], chances, [9, 1, -2, 0.5]
        return dc.solve(dc.MDP.from_outcomes(*outcomes, shape=(2, 1), discount=0.7), dc.Variance())

    stay, leave = solve(0).gradient.transitions.toarray()[0]
    assert leave - stay == pytest.approx(slope(lambda t: solve(t).objective), rel=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seeds)
def test_the_policy_is_optimal_inside_its_range_and_not_outside(seed):
    mdp = random_mdp(seed, n_states=3)
    direction = np.random.default_rng(seed + 1).normal(size=mdp.shape)
    solution = dc.solve(mdp)

    def regret(t):
        rewards = mdp.rewards + t * direction
        return (optimal_values(mdp, rewards) - values_of(mdp, solution.policy, rewards)).max()

    low, high = solution.stable_range(direction)
    assert low <= 0 <= high
    for end, outward in ((low, -1e-2), (high, 1e-2)):
        assert regret(np.clip(end, -1e3, 1e3)) < 1e-7
        assert np.isinf(end) or regret(end + outward) > 1e-9


@pytest.mark.parametrize("kind", ["budget", "barrier", "horizon", "horizon with a budget"])
@pytest.mark.parametrize("seed", range(3))
def test_a_range_ends_where_solving_again_gives_other_visits(kind, seed):
    rng = np.random.default_rng(seed)
    mdp = dc.MDP(rng.dirichlet(np.ones(S), (S, A)), rng.normal(size=(S, A)) + 2 * COST, 0.8)
    solution, direction = PROGRAMS[kind](mdp).solve(), rng.normal(size=(S, A))

    def change(t):
        moved = PROGRAMS[kind](mdp.with_rewards(mdp.rewards + t * direction)).solve()
        return np.abs(moved.occupancy - solution.occupancy).max()

    for end, outward in zip(solution.stable_range(direction), (-1e-2, 1e-2), strict=True):
        assert change(np.clip(0.99 * end, -1e3, 1e3)) < 1e-6
        assert np.isinf(end) or change(end + outward) > 1e-6


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seeds)
def test_under_two_budgets_the_policy_is_still_optimal_at_both_ends(seed):
    mdp, rng = random_mdp(seed), np.random.default_rng(seed + 1)
    costs, direction = rng.random((2, *mdp.shape)).round(seed % 2), rng.normal(size=mdp.shape)
    cheap = dc.solve(mdp.with_rewards(-costs.sum(axis=0))).occupancy
    budgets = [dc.Budget(cost, np.vdot(cheap, cost) + 0.05) for cost in costs]
    solution = dc.solve(mdp, None, budgets)
    for end in np.clip(solution.stable_range(direction), -100, 100):
        moved = mdp.with_rewards(mdp.rewards + end * direction)
        best = dc.solve(moved, None, budgets).objective
        assert mdp.start @ values_of(moved, solution.policy) == pytest.approx(best, abs=1e-5)


def test_shaping_never_changes_a_policy_and_anything_else_changes_a_soft_one():
    mdp, potential = machine(), np.array([3.0, -1, 4, 1])
    shaping = mdp.discount * (mdp.transitions @ potential).reshape(4, 2) - potential[:, None]
    soft, budget = dc.KL(np.full((4, 2), 1 / 8)), dc.Budget([0, 0, 0, 1], 0.02)
    for solution in (dc.solve(mdp), dc.solve(mdp, 20 * soft), dc.solve(mdp, None, [budget])):
        assert solution.stable_range(shaping) == (-np.inf, np.inf)
    assert dc.solve(mdp, 20 * soft).stable_range([1, 0, 0, 0]) == pytest.approx((0, 0), abs=1e-6)


def test_a_given_policy_has_the_range_in_which_it_would_be_optimal():
    mdp = dc.MDP(np.ones((1, 2, 1)), [[0, 3]], 0.5)
    assert dc.q_program(mdp, [0]).solve().stable_range([[1, 0]]) == pytest.approx((3, np.inf))
    with pytest.raises(dc.ModelError, match="optimal for no rewards"):
        dc.q_program(mdp, [0]).solve().stable_range([[1, 1]])


def test_what_has_no_answer_is_refused():
    mdp, direction = machine(), np.ones(4)
    policy, capped = random_policy(mdp, 0), [lambda d: d[3, 1] <= 0.02]
    for solution, given_direction, message in [
        (dc.solve(mdp), np.ones(3), "direction must be given as rewards are"),
        (dc.solve(mdp), [[0, -np.inf]] * 4, "finite"),
        (dc.solve(mdp, dc.Variance()), direction, "not convex"),
        (over_four_steps(caution=dc.Variance())(mdp).solve(), direction, "only a discounted"),
        (dc.solve(mdp, None, capped), direction, "'constraint 0', which binds"),
        (dc.average_reward_program(mdp).solve(), direction, "discounted or a finite-horizon"),
        (dc.entropic_program(mdp, -0.1, 3).solve(), direction, "no expected sum"),
        (dc.successor_program(mdp, policy, np.eye(4)).solve(), direction, "no expected sum"),
        (dc.value_program(mdp).subject_to(lambda v: v >= 99).solve(), direction, "has moved"),
    ]:
        with pytest.raises(dc.ModelError, match=message):
            solution.stable_range(given_direction)


@pytest.mark.parametrize("budget", [None, 0.9])
@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("minimise", [False, True])
def test_a_chance_has_the_derivatives_of_the_model_as_it_was_given(minimise, horizon, budget):
    rng = np.random.default_rng(3)
    transitions, start = rng.dirichlet(np.full(S, 2.0), (S, A)), np.array([0.5, 0.3, 0.1, 0.1])
    rows, shift = rng.normal(size=(S, A, S)), np.array([1, -2, 3, -2])
    rows -= rows.mean(axis=2, keepdims=True)

    def solve(*constraints, t=0.0, u=0.0):
        mdp = dc.MDP(transitions + t * rows, COST, 0.8, start + u * shift)
        sets = {"reach": mdp.mask([3]), "avoid": mdp.mask([2])}
        program = dc.chance_program(mdp, **sets, horizon=horizon, minimise=minimise)
        return program.subject_to(*constraints).solve()

    # The budget is on the actions that the free optimum takes, so it binds.
    used = solve().occupancy.reshape(-1, S, A).sum(axis=0) * (np.arange(S) < 2)[:, None]
    limits = [dc.Budget(1.0 * (used > 0), budget * used.sum())] if budget else []
    found = solve(*limits)
    gradient, pairs = found.gradient, found.to_frame(by="pair")
    assert (found.prices > 0).all()
    assert np.vdot(gradient.transitions.toarray(), rows) == pytest.approx(
        slope(lambda t: solve(*limits, t=t).objective), abs=1e-4
    )
    assert gradient.start @ shift == pytest.approx(
        slope(lambda u: solve(*limits, u=u).objective), abs=1e-4
    )
    assert (gradient.discount, gradient.rewards.any()) == (0, False)
    assert pairs["slack"].min() == 0
    assert pairs["slack"] @ pairs["occupancy"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(dc.ModelError, match="rewards play no part"):
        found.stable_range(COST)
