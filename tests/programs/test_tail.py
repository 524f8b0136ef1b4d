import doctest
import pickle
import tracemalloc

import numpy as np
import pytest
from histories import all_returns, cvar, evar, every_policy, played, tiny_mdp
from hypothesis import given
from hypothesis import strategies as st
from reference import seeds

import dualcat as dc
from dualcat.evaluation import distribution
from dualcat.evaluation.memory.memory import Memory
from dualcat.programs import tail

KINDS = pytest.mark.parametrize(
    ("program", "risk"), [(dc.cvar_program, cvar), (dc.evar_program, evar)], ids=["cvar", "evar"]
)
PROGRAMS = pytest.mark.parametrize("program", [dc.cvar_program, dc.evar_program])
levels = st.sampled_from([0.01, 0.1, 0.3, 0.5, 0.9, 1.0])


def bets(discount):
    """Take 1, or toss a coin for 0 or 4."""
    columns = [0, 1, 1], [0, 0, 0], [1, 0.5, 0.5], [1, 0, 4]
    return dc.MDP.from_outcomes(*columns, shape=(1, 2), discount=discount)


def ending_after(mdp, horizon):
    """Return the model that counts its own steps, and then pays nothing for ever."""
    rows, size = mdp.to_frame(), mdp.n_states * horizon
    steps = np.arange(horizon)[:, None] * mdp.n_states
    pairs = (steps + rows.state.to_numpy()) * 2 + rows.action.to_numpy()
    successors = (steps + mdp.n_states + rows.next_state.to_numpy()).clip(max=size)
    return dc.MDP.from_outcomes(
        np.append(pairs, 2 * size),
        np.append(successors, size),
        np.append(np.tile(rows.probability, horizon), 1),
        np.append(np.tile(rows.reward, horizon), 0),
        shape=(size + 1, 2),
        discount=mdp.discount,
        start=np.append(mdp.start, np.zeros(size + 1 - mdp.n_states)),
    )


@KINDS
@given(seeds, levels, st.sampled_from([0.0, 0.6, 0.95, 1.0]), st.booleans())
def test_the_optimum_is_that_of_all_policies_with_memory(
    program, risk, seed, level, discount, is_endless
):
    mdp = tiny_mdp(seed, discount)
    horizon = 3 if mdp.start[0] == 1 else 2
    best = risk(*all_returns(mdp, horizon), level).max()
    size = np.abs(mdp.outcome_rewards).max() * horizon
    if is_endless and discount < 1:
        mdp = ending_after(mdp, horizon)
        found = program(mdp, level).solve()
    else:
        found = program(mdp, level, horizon).solve()
    chances, returns = played(mdp, found.policy, horizon)
    rounding = 1e-9 * size
    assert found.objective - rounding <= risk(chances, returns, level) <= best + rounding
    assert best <= found.upper + rounding
    assert found.gap <= (1e-3 if risk is cvar else 1e-6) * size + rounding
    assert found.expected_return == pytest.approx(chances @ returns, abs=rounding)


def waiting_mdp(seed, discount):
    """Three states, where one action waits at a sure cost and the others share their moves."""
    rng = np.random.default_rng(seed)
    successors = np.repeat(rng.integers(3, size=(3, 1, 2)), 3, axis=1)
    successors[:, 0] = np.arange(3)[:, None]
    paid = np.take_along_axis(rng.normal(size=(3, 1, 3)), successors, axis=2)
    paid[:, 0] = -0.3 * np.abs(paid[:, 0])
    columns = successors, rng.dirichlet([1, 1], (3, 3)), paid
    outcomes = np.arange(9).repeat(2), *map(np.ravel, columns)
    return dc.MDP.from_outcomes(*outcomes, shape=(3, 3), discount=discount), *columns


def rounded_cvar(successors, chances, paid, discount, level, rounded):
    """Return the best CVaR from a uniform start, when each target is `rounded` to a fine grid."""
    z, spacing = np.linspace(paid.min(), paid.max(), 3000, retstep=True)
    z, spacing, table = z / (1 - discount), spacing / (1 - discount), np.zeros((3, len(z)))
    wanted = (z - paid[..., None]) / discount
    places = rounded((wanted - z[0]) / spacing).clip(0, len(z) - 1).astype(int)
    places, excess = places + len(z) * successors[..., None], (wanted - z[-1]).clip(0)
    for _ in range(round(15 / (1 - discount))):
        table = discount * (chances[..., None] * (table.take(places) + excess)).sum(2).min(1)
    return (z - table.mean(axis=0) / level).max() + spacing * (rounded is np.floor)


@pytest.mark.parametrize("seed", [0, 11, 15])
def test_the_bound_holds_where_a_sure_move_leads_back_to_its_state(seed):
    mdp, *columns = waiting_mdp(seed, 0.96)
    found = dc.cvar_program(mdp, 0.1).solve()
    assert rounded_cvar(*columns, 0.96, 0.1, np.ceil) <= found.upper
    assert found.objective <= rounded_cvar(*columns, 0.96, 0.1, np.floor)


def test_a_sure_return_that_is_best_needs_no_finer_grid():
    # Wait at a cost of 0.1, or toss a coin between losing 1 and ending with 1.
    columns = [0, 1, 1, 2], [0, 0, 1, 1], [1, 0.5, 0.5, 1], [-0.1, -1, 1, 0]
    mdp = dc.MDP.from_outcomes(*columns, shape=(2, 2), discount=0.93, start=[1, 0])
    found = dc.cvar_program(mdp, 0.1).solve()
    assert found.objective == pytest.approx(-0.1 / 0.07)
    assert found.policy.memory.size == 128


def test_the_decomposition_over_risk_levels_overstates_the_optimum():
    # From state 0, a sure 0 or a gamble; from state 1, a sure 10. The start is either.
    columns = [0, 1, 1, 2], [2, 2, 2, 2], [1, 0.4, 0.6, 1], [0, -50, 100, 10]
    columns = [[*column, last] for column, last in zip(columns, (4, 2, 1, 0), strict=True)]
    mdp = dc.MDP.from_outcomes(*columns, shape=(3, 2), discount=1, start=[0.5, 0.5, 0])
    gamble = np.array([0.4, 0.6]), np.array([-50.0, 100.0])
    # It lets the action depend on the share of the tail that nature gives to state 0.
    shares = np.linspace(1e-9, 1, 101)
    decomposed = min(w * max(0, cvar(*gamble, w)) + (1 - w) * 10 for w in shares)
    best = max(cvar(*each, 0.5) for each in every_policy(mdp, 1))
    assert (decomposed, best) == pytest.approx((4, 0), abs=1e-6)
    found = dc.cvar_program(mdp, 0.5, 1).solve()
    assert (found.objective, found.upper) == pytest.approx((0, 0), abs=1e-6)


def test_the_best_cvar_reads_the_reward_so_far_and_is_exact_for_whole_rewards():
    found = dc.cvar_program(bets(1), 0.5, 3).solve(tolerance=1e-12)
    best = max(cvar(*each, 0.5) for each in every_policy(bets(1), 3))
    assert (found.objective, found.upper) == pytest.approx((best, best), abs=1e-8)
    clocked = [
        dc.return_distribution(bets(1), np.eye(2)[list(t), None]) for t in np.ndindex(2, 2, 2)
    ]
    assert max(each.cvar(0.5) for each in clocked) < best - 0.1


@pytest.mark.parametrize("is_endless", [False, True])
@pytest.mark.parametrize("rare", [-1e6, 1e6])
def test_a_rare_huge_outcome_leaves_the_gap_small_beside_the_cvar(rare, is_endless):
    # The bets, in which either action may also bring the rare outcome.
    chances = [1 - 1e-7, 1e-7, 0.5, 0.5 - 1e-7, 1e-7]
    columns = [0, 0, 1, 1, 1], [0] * 5, chances, [1, rare, 0, 4, rare]
    mdp = dc.MDP.from_outcomes(*columns, shape=(1, 2), discount=0.9)
    best = max(cvar(*each, 0.6) for each in every_policy(mdp, 2))
    mdp, horizon = (ending_after(mdp, 2), None) if is_endless else (mdp, 2)
    found = dc.cvar_program(mdp, 0.6, horizon).solve()
    own = cvar(*played(mdp, found.policy, 2), 0.6)
    assert found.objective - 1e-9 <= own <= best + 1e-9 <= found.upper + 2e-9
    assert found.gap <= 0.02 * best


def test_a_level_below_every_chance_gives_the_worst_case():
    columns = [0, 0, 0], [0, 0, 0], [0.5, 0.5 - 1e-7, 1e-7], [0, 1, -1e6]
    mdp = dc.MDP.from_outcomes(*columns, shape=(1, 1), discount=0)
    found = dc.cvar_program(mdp, 1e-12, 1).solve()
    assert (found.objective, found.upper) == pytest.approx((-1e6, -1e6), rel=1e-3)
    assert found.policy.memory.size < 1000


@pytest.mark.parametrize(("offset", "level"), [(-1e9, 0.6), (0, 1 - 1e-9)])
def test_a_controller_is_measured_however_coarse_its_targets(offset, level):
    rewards = offset + np.array([1, 0, 4, -1e6])
    columns = [0, 1, 1, 1], [0] * 4, [1, 0.5, 0.5 - 1e-7, 1e-7], rewards
    mdp = dc.MDP.from_outcomes(*columns, shape=(1, 2), discount=0.9)
    policy = dc.cvar_program(mdp, level, 3).solve().policy
    expected = cvar(*played(mdp, policy, 3), level)
    found = dc.return_distribution(mdp, policy).cvar_bounds(level)
    assert found == pytest.approx((expected, expected), rel=2e-11, abs=1e-4)


def test_an_endless_return_has_its_closed_form():
    # The return is uniform on [0, 2] under one action, and worse under the other.
    columns = [0, 0, 1], [0, 0, 0], [0.5, 0.5, 1], [0, 1, -5]
    mdp = dc.MDP.from_outcomes(*columns, shape=(1, 2), discount=0.5)
    found = dc.cvar_program(mdp, 0.1).solve(tolerance=1e-5)
    assert found.objective <= 0.1 <= found.upper <= found.objective + 2.1e-5
    assert found.target == pytest.approx(0.2, abs=0.01)
    b = np.geomspace(1, 100, 100_001)
    best = (-np.log(-np.expm1(-2 * b) / (2 * b) / 0.1) / b).max()
    found = dc.evar_program(mdp, 0.1).solve()
    assert found.objective - 1e-9 <= best <= found.upper <= found.objective + 1.1e-6
    assert dc.return_distribution(mdp, found).evar(0.1) == pytest.approx(best, abs=1e-8)


@PROGRAMS
@pytest.mark.parametrize(("discount", "horizon"), [(0.7, None), (0.7, 3), (1.0, 3)])
@pytest.mark.parametrize("level", [0.001, 0.4])
def test_a_named_solver_confirms_the_answer(program, discount, horizon, level):
    posed = program(tiny_mdp(20, discount), level, horizon)
    found = posed.solve("HIGHS")
    allowed = 1e-6 if program is dc.evar_program else 5e-3
    allowed *= 3 * np.abs(posed.mdp.outcome_rewards).max()
    assert found.solver == "HIGHS"
    assert found.raw.objective == pytest.approx(found.objective, abs=allowed)
    assert posed.problem.value == pytest.approx(found.objective, abs=allowed)
    assert posed.variable.value.shape == posed.shape


@PROGRAMS
def test_the_problem_is_posed_without_a_solve_and_shown(program, tmp_path):
    posed = program(bets(0.5), 0.4)
    assert r"\alpha = 0.4" in posed.latex()
    assert posed.problem.solve(solver="HIGHS") == pytest.approx(posed.solve().objective, abs=8e-3)
    assert posed.write(tmp_path / "tail.lp").read_text()
    found = pickle.loads(pickle.dumps(posed.solve()))
    assert isinstance(found.policy, dc.Controller)
    assert "level" in repr(found)
    assert found.to_frame(by="pair").occupancy.sum() == pytest.approx(1)
    with pytest.raises(dc.ModelError, match="memory"):
        found.stable_range(np.ones(1))


@pytest.mark.parametrize("horizon", [None, 4])
def test_the_controller_is_evaluated_as_in_the_whole_product(horizon, monkeypatch):
    policy = dc.cvar_program(tiny_mdp(20, 0.8), 0.3, horizon).solve().policy
    # Any model will do, whatever the policy was planned for.
    mdp, danger = tiny_mdp(20, 0.7).with_start([0.6, 0.4]), np.array([[0, 0.3], [0.1, 0]])
    model, firsts = policy.memory.product(mdp), policy.memory.from_start
    table = np.eye(2)[policy.steps] if horizon else policy.then
    monkeypatch.delattr(Memory, "product")
    found = dc.evaluate(mdp, policy)
    variance, spread = dc.return_variance(mdp, policy), dc.return_distribution(mdp, policy)
    chances = [dc.reach_probability(mdp, policy, danger, steps) for steps in (3, None)]
    risks = spread.cvar(0.3), spread.utility(-1 / variance[0] ** 0.5), spread.variance
    assert spread.probabilities @ spread.atoms == pytest.approx(found.expected_return)
    monkeypatch.undo()
    whole, dangers = dc.evaluate(model, table), np.tile(danger, (policy.memory.size, 1))
    assert found.values == pytest.approx(firsts(whole.values), rel=1e-9)
    assert found.q == pytest.approx(firsts(whole.q), rel=1e-9)
    assert found.occupancy == pytest.approx(whole.occupancy.reshape(-1, 2, 2).sum(0), abs=1e-10)
    assert variance == pytest.approx(firsts(dc.return_variance(model, table)), rel=1e-9)
    assert chances == pytest.approx(
        [dc.reach_probability(model, table, dangers, n) for n in (3, None)]
    )
    spread = dc.return_distribution(model, table)
    expected = spread.cvar(0.3), spread.utility(-1 / variance[0] ** 0.5), spread.variance
    assert risks == pytest.approx(expected, rel=1e-4)


def test_memory_grows_with_states_times_targets_and_not_with_outcomes():
    dc.cvar_program(bets(0.5), 0.5).solve()
    rng, pairs = np.random.default_rng(0), np.repeat(np.arange(40), 400)
    columns = pairs, rng.integers(10, size=len(pairs)), 0 * pairs + 1 / 400, rng.random(len(pairs))
    mdp = dc.MDP.from_outcomes(*columns, shape=(10, 4), discount=0.2)
    tracemalloc.start()
    found = dc.cvar_program(mdp, 0.2).solve()
    dc.evaluate(mdp, found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.policy.memory.size * mdp.dynamics.n_outcomes * 12 / 8


def test_a_start_worth_nothing_is_certified_beside_states_that_pay():
    mdp = dc.MDP(np.eye(3)[[[0, 2], [1, 0], [0, 2]]], [[0, -1], [1, 0], [0, -1]], 0.5, [1, 0, 0])
    found = dc.cvar_program(mdp, 0.9).solve()
    assert (found.objective, found.upper) == pytest.approx((0, 0), abs=1e-10)


def test_evar_takes_few_solves():
    mdp = dc.domains.garnet(20, 3, 3).with_discount(0.9)
    assert all(1 < dc.evar_program(mdp, level).solve().solves <= 40 for level in (1e-4, 0.1, 0.99))


@PROGRAMS
@pytest.mark.parametrize(
    ("level", "horizon", "message"),
    [
        *[(level, 3, "level") for level in (0, -0.1, 1.5, np.nan, True, "0.1")],
        (0.1, 0, "horizon"),
        (0.1, 10**10, "exceed the limit"),
        (0.1, None, "give a horizon"),
    ],
)
def test_bad_input_is_refused_before_a_solve(program, level, horizon, message):
    with pytest.raises(dc.ModelError, match=message):
        program(bets(1), level, horizon)


def test_what_cannot_be_done_is_refused():
    posed = dc.cvar_program(dc.domains.garnet(1000, 2, 2).with_discount(0.5), 0.1)
    with pytest.raises(dc.ModelError, match=r"targets each exceed.*loosen the tolerance"):
        posed.solve(tolerance=1e-14)
    with pytest.raises(dc.ModelError, match="no constraints"):
        posed.subject_to(dc.Budget(np.ones(1000), 1))
    with pytest.raises(dc.ModelError, match="polish=False"):
        posed.solve("HIGHS", polish=False)
    act = dc.cvar_program(bets(0.5), 0.4).solve().agent()
    act(0)
    with pytest.raises(dc.ModelError, match=r"act\(state, reward\)"):
        act(0)


@pytest.mark.parametrize("module", [tail, distribution])
def test_the_docstrings_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried > failed == 0
