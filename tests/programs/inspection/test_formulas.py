"""Programs as LaTeX."""

import shutil
import subprocess

import cvxpy as cp
import numpy as np
import pytest
from machine import AWKWARD, linear_programs, machine
from reference import random_mdp

import dualcat as dc


def test_symbols_name_the_caution_the_constraints_and_the_sizes():
    mdp = machine()
    budget = dc.Budget(mdp.mask(["broken"]), 2e-7, "down time")
    program = dc.occupancy_program(mdp, 3 * dc.Barrier(mdp.mask(["worn"]), 0.25), [budget])
    text = program.subject_to(lambda d: d[0, 0] >= 0.125, cap=lambda d: d <= 0.75).latex()
    for part in (r"|S| = 4,\ |A| = 2,\ \gamma = 0.9", r"\log", "0.25", r"(8 \text{ rows})"):
        assert part in text
    assert r"\le 2 \cdot 10^{-7} && \text{down time}" in text
    assert r"\ge 0.125 && \text{constraint 0}" in text
    assert r"&& \text{cap}" in text


def test_rows_have_the_numbers_of_the_bellman_inequality():
    text = dc.value_program(machine()).latex(rows=True)
    # (V(new) − 0.9·(0.7·V(new) + 0.3·V(used)))/0.1 ≥ 10/0.1
    row = r"3.7\, V(\text{new}) - 2.7\, V(\text{used}) \ge 100"
    assert row + r" && \text{bellman}(\text{new}, \text{run})" in text
    assert text.count("bellman") == 8


def test_a_display_builds_no_cvxpy_problem_and_a_large_program_is_not_written_out():
    for name, program in linear_programs(dc.domains.garnet(300, 2)).items():
        assert "|S| = 300" in program._repr_latex_(), name
        assert r"\text{s.t.}" in program.latex(), name
        with pytest.raises(dc.ModelError, match="over 120 lines"):
            program.latex(rows=True)
        assert not {"problem", "_variables"} & set(vars(program)), name


def test_names_are_distinct_and_stay_with_their_program():
    plain, cost = dc.occupancy_program(machine()), [0, 0, 0, 1]
    first = plain.subject_to(dc.Budget(cost, 1, "a"), dc.Budget(cost, 1, "a"), lambda d: d <= 1)
    second = first.subject_to(box=lambda d: [d <= 2, d >= -1], self=dc.Budget(cost, 2))
    assert second.constraint_names == ("a", "budget 1", "constraint 0", "box 0", "box 1", "self")
    assert (len(first.constraint_names), plain.constraint_names) == (3, ())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_pdflatex_compiles_every_program_whatever_its_labels(tmp_path):
    awkward = machine(AWKWARD, ["γ ≤ é→", "\\undefined{x}\n--"])
    programs = [
        *linear_programs(awkward).values(),
        *linear_programs(random_mdp(1, 3, 2, 0.5)).values(),
    ]
    texts = [program.latex(rows=rows) for program in programs for rows in (False, True)]
    caution = dc.KL(np.full((4, 2), 1 / 8)) + dc.Variance() + dc.Barrier([0, 0, 0, 1])
    caution += dc.Caution([[0, 1, 2, 3]], cp.sum_squares)
    named = dc.occupancy_program(awkward, caution, [dc.Budget([0, 0, 0, 1], 1, AWKWARD[3])])
    texts.append(named.subject_to(lambda d: cp.SOC(cp.Constant(1.0), d[0])).latex())
    expert = np.full((4, 2), 1 / 8)
    for term in (dc.ChiSquared(expert), dc.TotalVariation(expert), dc.NegativeEntropy("policy")):
        limited = dc.occupancy_program(awkward, term + dc.Barrier([0, 0, 0, 1]), [term <= 1])
        texts += [limited.latex(), limited.dual().latex()]
    texts.append(named.dual().latex())
    texts.append(dc.value_program(awkward, None, named.constraints * 2).latex(rows=True))
    body = "\n".join(rf"\[{text}\]" for text in texts)
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}",
        encoding="utf-8",
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=batchmode", "-halt-on-error", "a.tex"], cwd=tmp_path, check=False
    )
    assert done.returncode == 0, (tmp_path / "a.log").read_text(errors="replace")[-1500:]


def test_symbols_say_where_an_episode_stops_and_what_a_chance_counts():
    mdp = machine()
    broken = mdp.mask(["broken"])
    losing = mdp.with_rewards(-np.ones(mdp.shape))
    assert "outside the goal" in dc.total_reward_program(losing, until=broken).latex()
    for horizon in (None, 3):
        text = dc.chance_program(mdp, reach=broken, horizon=horizon).latex()
        assert "success" in text
        assert "r(s,a)" not in text
    for horizon, shown in [(None, 4), (9, 4), (2, 2)]:
        program = dc.finite_horizon_program(mdp, 4, constraints=[dc.Chance(broken, 0.5, horizon)])
        assert f"danger within {shown} steps" in program.latex()
