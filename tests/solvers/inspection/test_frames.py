"""Tables by state, by pair and by constraint, against a CVXPY solver's own multipliers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from machine import linear_programs, machine
from reference import dense, random_mdp

import dualcat as dc


@pytest.mark.parametrize("kind", ["plain", "budget", "barrier", "kl", "variance", "cvxpy"])
def test_reduced_costs_are_the_multipliers_of_the_signs(kind):
    mdp, broken = machine(), np.array([0, 0, 0, 1.0])
    d = cp.Variable((4, 2))
    inflow = dense(mdp).reshape(8, 4).T @ cp.vec(d, order="C")
    rows = [(cp.sum(d, axis=1) - 0.9 * inflow) / 0.1 == mdp.start, d >= 0]
    caution, constraints, cost = {
        "plain": (None, [], 0),
        "budget": (None, [dc.Budget(broken, 0.02)], 0),
        "cvxpy": (None, [lambda x: cp.sum(x[3]) <= 0.02], 0),
        "barrier": (dc.Barrier(broken, 0.1), [], -cp.log(0.1 - cp.sum(d[3]))),
        "kl": (40 * dc.KL(np.full((4, 2), 1 / 8)), [], 40 * cp.sum(cp.rel_entr(d, 1 / 8))),
        "variance": (0.1 * dc.Variance(), [], None),
    }[kind]
    solution = dc.solve(mdp, caution, constraints)
    if cost is None:
        mean = np.vdot(solution.occupancy, mdp.rewards)
        cost = 0.1 * cp.sum(cp.multiply(d, (mdp.rewards - mean) ** 2))
    rows += [cp.sum(d[3]) <= 0.02] * bool(constraints)
    cp.Problem(cp.Maximize(cp.sum(cp.multiply(d, mdp.rewards)) / 0.1 - cost), rows).solve(
        "CLARABEL"
    )

    pairs, states = solution.to_frame(by="pair"), solution.to_frame()
    assert pairs["reduced_cost"].to_numpy() == pytest.approx(rows[1].dual_value.ravel(), abs=0.02)
    assert pairs["slack"].to_numpy() == pytest.approx(0.1 * pairs["reduced_cost"].to_numpy())
    assert list(pairs["binds"]) == list(pairs["occupancy"] > 1e-9)
    assert pairs.loc[("worn", "repair"), "q"] == solution.q[2, 1]
    duals = states["value" if kind == "plain" else "dual"].to_numpy()
    assert duals == pytest.approx(rows[0].dual_value, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_under_every_criterion_slack_is_complementary_and_units_are_stated(seed):
    mdp = random_mdp(seed, discount=0.9)
    for name, program in linear_programs(mdp).items():
        solution = program.solve()
        assert solution.to_frame(by="state").equals(solution.to_frame())
        assert solution.to_frame(by="constraint").empty
        if name in ("occupancy", "value", "horizon", "average", "chance"):
            pairs = solution.to_frame(by="pair")
            assert len(pairs) == mdp.allowed.sum() * (3 if name == "horizon" else 1)
            assert (pairs["slack"] >= 0).all(), name
            assert pairs["binds"][pairs["occupancy"] > 1e-9].all(), name
            assert set(pairs.attrs["units"]) == set(pairs.select_dtypes(float))


def test_each_row_of_a_constraint_has_its_own_label_slack_and_price():
    mdp = machine()

    def solve(cap):
        return (
            dc.occupancy_program(mdp, constraints=[dc.Budget([0, 0, 0, 1], 0.5, "down")])
            .subject_to(
                # Four rows, as there are four states, but in another order.
                time=lambda d: cp.sum(d, axis=1)[[3, 2, 0, 1]] <= [cap, 1, 1, 1],
                effort=lambda d: cp.sum(d, axis=0) >= 0.01,
                mixed=lambda d: cp.hstack([d[0, 0] + d[1, 1], d[2, 0] + d[3, 1]]) <= 1,
                ball=lambda d: cp.SOC(cp.Constant(2.0), d[0]),
            )
            .solve()
        )

    solution = pickle.loads(pickle.dumps(solve(0.02)))
    table, d = solution.to_frame(by="constraint"), solution.occupancy
    assert list(table.loc["time"].index) == ["broken", "worn", "new", "used"]
    assert list(table.loc["effort"].index) == ["run", "repair"]
    assert list(table.loc["mixed"].index) == [0, 1]
    assert list(table.index[table["binds"]]) == [("time", "broken")]
    assert table.loc[("effort", "repair"), "slack"] == pytest.approx(d[:, 1].sum() - 0.01)
    assert table.loc[("down", ""), "slack"] == pytest.approx(0.48)
    assert table.loc[("ball", ""), "value"] == pytest.approx(np.hypot(*d[0]))
    gain = (solve(0.021).objective - solution.objective) / 0.001
    assert table.loc[("time", "broken"), "price"] == pytest.approx(gain, rel=1e-3)


def test_a_limit_on_a_caution_stands_alike_in_both_programs():
    limits = [dc.KL(np.full((4, 2), 1 / 8)) <= 0.5, dc.Budget([0, 0, 0, 1], 0.5), lambda d: d <= 1]
    program = dc.occupancy_program(machine(), None, limits)
    for solution in (program.solve(), program.dual().solve()):
        table, d = solution.to_frame(by="constraint"), solution.occupancy
        assert table.loc[("limit 0", ""), "value"] == pytest.approx(np.sum(d * np.log(8 * d)))
        assert list(table["binds"]) == [True] + [False] * 9
        assert solution.to_frame(by="pair")["binds"].all()


@pytest.mark.parametrize("kind", ["discounted", "horizon", "total", "average"])
def test_budgets_and_chances_stand_as_their_criterion_counts_them(kind, tmp_path):
    # Each step pays 1 at rest, or 3 at a risk; two risks in ten fail, and five steps in ten end.
    transitions = [[[0.5, 0, 0.5], [0.3, 0.2, 0.5]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2]
    mdp, risks = (
        dc.MDP(transitions, [[1, 3], [0, 0], [0, 0]], 0.9, [1, 0, 0]),
        [[0, 1], [0, 0], [0, 0]],
    )
    if kind == "average":
        mdp = mdp.with_rewards([[0, 0], [3, 3], [1, 1]])
        risks = [0, 1, 0]
    program = {
        "discounted": dc.occupancy_program,
        "horizon": lambda mdp: dc.finite_horizon_program(mdp, 3),
        "total": dc.total_reward_program,
        "average": dc.average_reward_program,
    }[kind](mdp)
    for limit in (dc.Budget(risks, 0.05), dc.Chance([0, 1, 0], 0.05, 2)):
        limited = program.subject_to(risk=limit)
        solution = limited.solve()
        row = solution.to_frame(by="constraint").loc["risk"]
        assert (row["value"], row["binds"]) == (pytest.approx(0.05), True)
        assert r"\le 0.05 && \text{risk}" in limited.latex()
        assert " risk:" in limited.write(tmp_path / "model.lp").read_text()
        assert "<table" in solution._repr_html_()
        pairs = solution.to_frame(by="pair")
        assert pairs["occupancy"].to_numpy() == pytest.approx(solution.occupancy.ravel())
        if isinstance(limit, dc.Chance):
            assert "slack" not in pairs
            with pytest.raises(dc.ModelError, match="memory"):
                solution.gradient  # noqa: B018
        elif kind != "average":
            assert pairs["binds"][pairs["occupancy"] > 1e-9].all()


@pytest.mark.parametrize("horizon", [None, 1])
def test_slack_in_a_minimisation_is_what_an_action_adds(horizon):
    mdp = dc.MDP([[[0, 0.2, 0.8], [0, 0.5, 0.5]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2], [0, 0, 0], 1)
    program = dc.chance_program(mdp, reach=[0, 1, 0], horizon=horizon, minimise=True)
    assert list(program.solve().to_frame(by="pair")["slack"][:2]) == pytest.approx([0, 0.3])
    assert r"\min" in program.latex()


def test_a_constraint_on_values_is_read_from_the_solvers_variable():
    program = dc.value_program(machine()).subject_to(floor=lambda v: v >= 50)
    table = program.solve().to_frame(by="constraint").loc["floor"]
    assert table["value"].to_numpy() == pytest.approx(program.variable.value)
    assert list(table.index[table["binds"]]) == ["broken"]


def test_a_large_solution_displays_without_working_out_its_occupancy():
    solution = dc.solve(dc.domains.garnet(10_001, 2))
    assert f"{solution.values[0]:.6g}" in solution._repr_html_()
    assert not {"occupancy", "policy"} & set(vars(solution))


def test_a_wrong_table_is_refused():
    with pytest.raises(dc.ModelError, match="did you mean 'pair'"):
        dc.solve(machine()).to_frame(by="pairs")


@pytest.mark.parametrize(
    "constraint",
    [
        lambda d: d[3, 1] >= 0.9,
        dc.Budget([1, 0, 0, 0], 0.01),
        dc.KL(np.full((4, 2), 1 / 8)) <= 1e-5,
        dc.Chance([True, False, False, False], 0.01, 2),
    ],
)
def test_infeasibility_uses_the_given_name(constraint):
    program = dc.occupancy_program(machine()).subject_to(mine=constraint)
    with pytest.raises(dc.InfeasibleError, match="no policy meets mine") as caught:
        program.solve()
    assert caught.value.conflict == tuple(caught.value.loosening) == ("mine",)


def test_a_budget_that_takes_anothers_usual_name_does_not_replace_it():
    tight, loose = dc.Budget([1, 0, 0, 0], 0.01, name="budget 1"), dc.Budget([1, 0, 0, 0], 1)
    with pytest.raises(dc.InfeasibleError) as caught:
        dc.occupancy_program(machine(), constraints=[tight, loose]).solve()
    assert caught.value.conflict == ("budget 1",)


def test_a_controller_has_frequencies_and_no_column_to_mistake_for_its_policy():
    mdp, danger = dc.MDP([[[1, 0], [0, 1]]] * 2, [0, 1], 0.9, [1, 0]), [0, 1]
    solution = dc.solve(mdp, constraints=[dc.Chance(danger, 0.25, horizon=3)])
    pairs = solution.to_frame(by="pair")
    assert list(pairs) == list(pairs.attrs["units"]) == ["frequency", "occupancy", "q"]
    assert dc.reach_probability(mdp, pairs["frequency"], danger, horizon=3) > 0.3
