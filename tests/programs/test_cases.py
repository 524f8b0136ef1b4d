"""Models that other tools get wrong, and textbook values, with every solver."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from reference import optimal_values, random_mdp, seeds

import dualcat as dc

FOLDER = Path(__file__).parents[1] / "cases"
CASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("models/*.json"))}
TEXTBOOK = json.loads((FOLDER / "textbook.json").read_text())
ANSWERS = {name: c["expect"]["values"] for name, c in CASES.items() if "values" in c["expect"]}
ANSWERS |= {"forest": TEXTBOOK["forest"]["published"]}
ANSWERS |= {"sutton_barto_5x5": TEXTBOOK["sutton_barto_5x5"]["optimal"]}
SOLVERS = ["structured", "CLARABEL", "ECOS", "HIGHS", "SCS"]


def model(name, scale=1.0):
    case = (CASES | TEXTBOOK)[name]
    start = case.get("extra", {}).get("mu0")
    return dc.MDP(case["P"], scale * np.array(case["r"]), case["gamma"], start)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ANSWERS)
def test_all_four_programs_give_the_known_values_at_any_scale(name, solver):
    for scale in (1e-9, 1, 1e9):
        mdp, expected = model(name, scale), scale * np.array(ANSWERS[name])
        best = dc.occupancy_program(mdp).solve(solver)
        np.testing.assert_allclose(best.duals, expected, rtol=1e-9, atol=1e-12 * scale)
        others = (
            dc.value_program(mdp),
            dc.q_program(mdp, best.policy),
            dc.dual_q_program(mdp, best.policy),
        )
        for solution in (best, *(program.solve(solver) for program in others)):
            np.testing.assert_allclose(solution.values, expected, rtol=1e-9, atol=1e-12 * scale)
            assert solution.solver == solver


def test_the_random_policy_has_the_textbook_values():
    values = dc.q_program(model("sutton_barto_5x5"), np.full((25, 4), 0.25)).solve().values
    assert values.round(1).tolist() == TEXTBOOK["sutton_barto_5x5"]["published_random"]


@pytest.mark.parametrize("solver", ["structured", "CLARABEL", "ECOS", "SCS"])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_zero_in_the_kl_reference_forbids_the_pair(solver, scale):
    known = CASES["kl_zero_reference"]["extra"]
    caution = 5 * scale * dc.KL(known["reference"])
    solution = dc.solve(model("kl_zero_reference", scale), caution, solver=solver)
    assert solution.objective == pytest.approx(10 * scale * known["kl_optimum"], rel=1e-8)
    np.testing.assert_allclose(solution.occupancy, known["occupancy"], atol=1e-5)
    assert solution.policy[1, 1] == 0


def test_a_mistyped_row_is_refused():
    with pytest.raises(dc.ModelError, match=CASES["row_sum_too_large"]["expect"]["error"]):
        model("row_sum_too_large")


def test_a_discount_of_one_names_the_programs_that_take_it():
    with pytest.raises(dc.ModelError, match="total_reward_program"):
        dc.solve(model("gamma_one_unbounded"))


@pytest.mark.parametrize("solver", SOLVERS)
@given(seed=seeds)
def test_a_huge_penalty_does_not_blur_the_rest(solver, seed):
    mdp = random_mdp(seed, discount=0.9)
    penalised = dc.MDP(mdp.transitions, np.where(mdp.allowed, mdp.rewards, -1e9), 0.9, mdp.start)
    found = dc.value_program(penalised).solve(solver)
    np.testing.assert_allclose(found.values, optimal_values(mdp), atol=1e-9)
    caution = (
        dc.Variance()
        if solver in ("HIGHS", "ECOS", "SCS")
        else dc.Variance() + dc.Barrier(mdp.start, 1.1)
    )
    oracle = dc.solve(penalised, caution, solver=solver)
    assert oracle.objective == pytest.approx(dc.solve(mdp, caution).objective, abs=1e-7)
    assert oracle.gap < 1e-4
