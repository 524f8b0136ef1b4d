"""A written program is read back by HiGHS, and has the optimum that dualcat certifies."""

import cvxpy as cp
import highspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machine import AWKWARD, linear_programs, machine
from reference import random_mdp

import dualcat as dc

pytestmark = pytest.mark.parametrize("suffix", [".lp", ".mps"])


def read(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    model, found = highs.getLp(), highs.getSolution()
    columns = dict(zip(model.col_names_, found.col_value, strict=True))
    rows = dict(zip(model.row_names_, found.row_dual, strict=True))
    return highs.getInfo().objective_function_value, columns, rows


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_program_reads_back_with_its_optimum(seed, suffix, tmp_path):
    for name, program in linear_programs(random_mdp(seed, discount=0.9)).items():
        optimum, _, _ = read(program.write(tmp_path / f"model{suffix}"))
        solution = program.solve()
        expected = program.variable.value.sum() if name == "entropic" else solution.objective
        assert optimum == pytest.approx(expected, abs=1e-6), name


def test_labels_name_the_right_rows_and_columns(suffix, tmp_path):
    mdp = machine()
    budget = dc.Budget(mdp.mask(["broken"]), 0.02, "down time")
    program = dc.occupancy_program(mdp, constraints=[budget]).subject_to(
        cap=lambda d: d[[2, 1]] <= 1
    )
    _, columns, rows = read(program.write(tmp_path / f"model{suffix}"))
    solution = program.solve()
    for (s, a), share in np.ndenumerate(solution.occupancy):
        assert columns[f"d({mdp.states[s]},{mdp.actions[a]})"] == pytest.approx(share, abs=1e-7)
    assert [rows[f"flow({state})"] for state in mdp.states] == pytest.approx(solution.duals)
    assert rows["down_time"] == pytest.approx(solution.prices[0])
    assert list(rows)[5:7] == ["cap(worn,run)", "cap(worn,repair)"]


def test_piecewise_linear_constraints_and_their_own_variables(suffix, tmp_path):
    program, room = dc.occupancy_program(machine()), cp.Variable(2, nonneg=True, name="end")
    d = program.variable
    program = program.subject_to(cp.abs(d[0] - 0.2) <= room, cp.sum(room) <= 0.3, d[3, 1] == 0.05)
    optimum, _, _ = read(program.write(tmp_path / f"model{suffix}"))
    assert optimum == pytest.approx(program.solve().objective)
    assert optimum < dc.solve(machine()).objective - 1


def test_a_piecewise_linear_caution_and_its_dual(suffix, tmp_path):
    far = dc.TotalVariation(np.full((4, 2), 1 / 8))
    limits = [far <= 0.45, dc.Budget([0, 0, 0, 1], 0.1, "down"), dc.Budget([0, 0, 1, 0], 0.2)]
    for primal in (
        dc.occupancy_program(machine(), c, limits[k:]) for c, k in [(5 * far, 0), (None, 1)]
    ):
        optimum, _, rows = read(primal.write(tmp_path / f"primal{suffix}"))
        bound, _, _ = read(primal.dual().write(tmp_path / f"dual{suffix}"))
        solution = primal.solve()
        assert (optimum, bound) == pytest.approx([solution.objective] * 2)
        prices = solution.to_frame(by="constraint")["price"]
        assert rows["down"] == pytest.approx(prices["down"], abs=1e-3)


labels = st.text() | st.sampled_from([*AWKWARD, "x" * 999, "x" * 998, -1, 1, "1", (0, 1), "状态"])
names = st.text() | st.sampled_from(["end", "st", "inf", "1e5", "e", "flow", "obj", "RHS", "free"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(states=st.lists(labels, min_size=4, max_size=4, unique=True), name=names)
def test_any_label_is_safe(states, name, suffix, tmp_path_factory):
    budget = dc.Budget([0, 0, 0, 1], 0.02, name)
    program = dc.occupancy_program(machine(states, states[:2]), constraints=[budget])
    optimum, columns, rows = read(program.write(tmp_path_factory.mktemp("lp") / f"m{suffix}"))
    assert (len(columns), len(rows)) == (8, 5)
    assert max(map(len, [*columns, *rows])) <= 255
    assert optimum == pytest.approx(program.solve().objective)


def test_a_refusal_leaves_the_old_file(suffix, tmp_path):
    mdp, path = machine(), tmp_path / f"model{suffix}"
    path.write_text("old")
    plain = dc.occupancy_program(mdp)
    curved = [dc.Barrier([0, 0, 0, 1]), dc.KL(np.full((4, 2), 1 / 8)), dc.Variance()]
    for program in [
        *(dc.occupancy_program(mdp, caution) for caution in curved),
        plain.subject_to(lambda d: cp.sum_squares(d) <= 1),
        plain.subject_to(lambda d: cp.SOC(cp.Constant(1.0), d[0])),
    ]:
        with pytest.raises(dc.ModelError, match="needs a linear program"):
            program.write(path)
    with pytest.raises(dc.ModelError, match="tiny has a coefficient of 1e-14"):
        plain.subject_to(tiny=lambda d: 1e-14 * d[3, 1] <= 1e-16).write(path)
    with pytest.raises(dc.ModelError, match="infinite"):
        dc.occupancy_program(mdp.with_rewards([0, 0, 0, -1e25])).write(path)
    with pytest.raises(dc.ModelError, match=r"\.lp or \.mps"):
        plain.write(tmp_path / "model.txt")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
