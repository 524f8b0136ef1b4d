"""A CVXPY solver that the user names is an independent check, which can fail."""

import cvxpy as cp
import numpy as np
import pytest
from reference import optimal_values, values_of
from undiscounted import drawn_mdp

import dualcat as dc

MDP = dc.domains.garnet(8, 3, seed=1)
UNIFORM = np.full(MDP.shape, 1 / 3)
COST = (np.random.default_rng(0).random(MDP.shape) + MDP.rewards) / 2
EPISODIC = drawn_mdp(a=[("b", -1), ("out", -3)], b=[("a", -2), ("out", -1)])


def limited(constrain):
    return dc.occupancy_program(MDP, None, [constrain])


PROGRAMS = {
    "q": lambda: dc.q_program(MDP, UNIFORM),
    "dual q": lambda: dc.dual_q_program(MDP, UNIFORM),
    "value": lambda: dc.value_program(MDP),
    "occupancy": lambda: dc.occupancy_program(MDP),
    "barrier": lambda: dc.occupancy_program(MDP, dc.Barrier(COST, 0.5)),
    "kl": lambda: dc.occupancy_program(MDP, dc.KL(UNIFORM / 8)),
    "variance": lambda: dc.occupancy_program(MDP, 10 * dc.Variance()),
    "own": lambda: dc.occupancy_program(MDP, 9 * dc.Caution([COST], cp.sum_squares)),
    "budget": lambda: limited(dc.Budget(COST, 0.4)),
    "one row": lambda: limited(lambda d: cp.sum(d[:, 0]) >= 0.7),
    "ball": lambda: limited(lambda d: cp.sum_squares(d) <= 0.08),
    "successor": lambda: dc.successor_program(MDP, UNIFORM, COST),
    "horizon": lambda: dc.finite_horizon_program(MDP, 5),
    "total": lambda: dc.total_reward_program(EPISODIC),
    "average": lambda: dc.average_reward_program(MDP),
    "chance": lambda: dc.chance_program(MDP, reach=np.arange(8) == 0, horizon=2),
    "entropic": lambda: dc.entropic_program(MDP, -0.5, 4),
}
each_program = pytest.mark.parametrize("kind", PROGRAMS)


@each_program
@pytest.mark.filterwarnings("ignore:.*backend")
def test_raw_is_what_cvxpy_finds_for_the_problem_on_show(kind):
    program = PROGRAMS[kind]()
    raw = program.solve("CLARABEL").raw
    assert (raw.status, raw.variable.shape) == ("optimal", program.variable.shape)
    assert raw.seconds > 0
    assert raw.objective == pytest.approx(program.problem.solve("SCS", eps=1e-9), rel=1e-5)
    program.variable.save_value(raw.variable)
    assert program.problem.objective.value == pytest.approx(raw.objective, rel=1e-5)


@each_program
@pytest.mark.parametrize("polish", [True, False])
def test_a_solver_that_returns_random_numbers_is_caught(kind, polish, monkeypatch):
    solve, rng = cp.Problem.solve, np.random.default_rng(0)

    def at_random(problem, *arguments, **options):
        solve(problem, *arguments, **options)
        junk = {v.id: rng.random(v.shape) for v in problem.variables()}
        problem.unpack(cp.reductions.Solution(cp.OPTIMAL, 0.0, junk, {}, {}))

    monkeypatch.setattr(cp.Problem, "solve", at_random)
    with pytest.raises(dc.SolverError):
        PROGRAMS[kind]().solve("CLARABEL", polish=polish)


def with_other_rewards(formulate):
    return lambda self, variables, scaling: formulate(
        self, variables, scaling._replace(rewards=1.05 * scaling.rewards, unit=scaling.unit / 1.05)
    )


def with_a_shifted_main_constraint(formulate):
    def spoiled(self, variables, scaling):
        posed = formulate(self, variables, scaling)
        main, *rest = posed.constraints
        left, right = main.args
        return cp.Problem(posed.objective, [type(main)(left, right + 0.02), *rest])

    return spoiled


@each_program
@pytest.mark.parametrize("spoil", [with_other_rewards, with_a_shifted_main_constraint])
def test_a_wrong_formulation_is_caught(kind, spoil, monkeypatch):
    program = PROGRAMS[kind]()
    monkeypatch.setattr(type(program), "_formulate", spoil(type(program)._formulate))
    with pytest.raises(dc.SolverError):
        program.solve("CLARABEL")


def test_a_caution_that_is_posed_wrongly_is_caught(monkeypatch):
    from dualcat.cautions.barrier import BarrierTerm

    monkeypatch.setattr(BarrierTerm, "atoms", lambda self, x: -cp.log(self.limit + 0.1 - x[0]))
    with pytest.raises(dc.SolverError, match="far from the certified"):
        PROGRAMS["barrier"]().solve("CLARABEL")


@pytest.mark.parametrize("make", [dc.occupancy_program, dc.value_program])
def test_an_unpolished_policy_has_the_gap_that_it_earns(make):
    program, best = make(MDP), optimal_values(MDP).mean()
    loose = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 3e-4)
    found = program.solve("CLARABEL", polish=False, **loose)
    assert found.objective == pytest.approx(values_of(MDP, found.policy).mean(), abs=1e-12)
    assert found.gap == pytest.approx(best - found.objective, abs=1e-10)
    np.testing.assert_array_equal(program.variable.value, found.raw.variable)
    if make is dc.occupancy_program:
        d = found.raw.variable.clip(0)
        np.testing.assert_allclose(found.policy, d / d.sum(axis=1, keepdims=True))
        assert found.gap > 1e-6 * best
    assert program.solve("CLARABEL", **loose).objective == pytest.approx(best, abs=1e-11)


@each_program
def test_every_program_can_leave_its_answer_unpolished(kind):
    polished, own = (PROGRAMS[kind]().solve("CLARABEL", polish=p) for p in (True, False))
    assert polished.objective - own.objective <= own.gap + polished.gap < 1e-4


def test_options_reach_the_solver():
    program = dc.occupancy_program(MDP)
    with pytest.raises(dc.SolverError, match="far from the certified"):
        program.solve("CLARABEL", max_iter=1)
    with pytest.raises(dc.ModelError, match="max_itre"):
        program.solve("CLARABEL", max_itre=1)
    with pytest.raises(dc.ModelError, match="no options"):
        program.solve(max_iter=1)
    assert program.solve().raw is None


def test_constraints_and_subject_to_take_the_same_things():
    plain, limit = dc.occupancy_program(MDP), 0.4
    forms = [
        dc.Budget(COST, limit),
        cp.sum(cp.multiply(COST, plain.variable)) <= limit,
        lambda d: cp.sum(cp.multiply(COST, d)) <= limit,
    ]
    expected = dc.occupancy_program(MDP, None, forms[:1]).problem.solve("HIGHS")
    for form in forms:
        for found in dc.solve(MDP, None, [form]), plain.subject_to(form).solve():
            assert found.objective == pytest.approx(expected)
    # Prices come in the order in which the constraints were given.
    prices = plain.subject_to(forms[2], dc.Budget(COST, 1), plain.variable <= 1).solve().prices
    assert prices[0] > 0.1
    assert [prices[1], np.abs(prices[2]).max()] == pytest.approx([0, 0], abs=1e-6)


@each_program
def test_every_solution_has_the_same_fields(kind):
    found = PROGRAMS[kind]().solve()
    assert isinstance(found, dc.Solution)
    for name in "policy", "actions", "values", "q", "occupancy", "duals", "prices":
        assert not np.isnan(getattr(found, name)).any()
    assert np.isfinite([found.objective, found.expected_return, found.caution, found.gap]).all()
    assert len(found.to_frame(2)) == 2
