"""Six problems, worked out apart from dualcat, on which Theorem 1 depends on how it is read."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import dualcat as dc

CASES = {
    path.stem: json.loads(path.read_text())
    for path in sorted((Path(__file__).parents[2] / "cases" / "theorem1").glob("*.json"))
}
BREAKING = {
    "1_scale": {"scale": "printed", "scope": "action"},
    "2_off_support": {"fill": "uniform"},
    "3_per_state": {"scope": "state"},
    "4_per_state_action": {"scope": "action"},
    "5_cautious_source": {"source_caution": 1000, "scope": "state"},
    "6_unsafe_cat": {},
}


def problem(case):
    task = dc.MDP(case["P"], case["target_reward"], case["gamma"], case["start"])
    library = dc.Library.from_tasks([task.with_rewards(r) for r in case["source_rewards"]])
    barrier = dc.Barrier(task.mask(case["caution"]["danger_states"]), case["caution"]["delta"])
    return library, task, case["c"] * barrier


@pytest.mark.parametrize("name", BREAKING)
def test_each_case_violates_the_theorem_under_its_reading(name):
    case = CASES[name]
    check = dc.check_theorem1(*problem(case), L=case["L"], K=case["K"], **BREAKING[name])
    assert (check.verdict, check.constants, check.proved) == ("violated", "given", False)
    assert check.gap == pytest.approx(float(case["gap"]), abs=1e-5)
    assert check.bound == pytest.approx(case["bound"])


@pytest.mark.parametrize(
    ("name", "key"), [(name, key) for name in CASES for key in CASES[name]["results"]]
)
def test_both_gaps_at_every_scale_and_scope(name, key):
    case, (scale, scope) = CASES[name], key.split("/")
    checks = dc.theory.check_all(
        *problem(case),
        scope,
        scale=scale,
        fill=case["off_support"],
        source_caution=(case["source_c"] or 0) / case["c"],
        L=case["L"],
        K=case["K"],
    )
    for claim, equation in (("theorem1", "eq8"), ("theorem1_one_sided", "eq81")):
        expected = case["results"][key]
        assert checks[claim].gap == pytest.approx(float(expected[f"gap_{equation}"]), abs=2e-3)
        assert (checks[claim].verdict == "violated") == expected[f"violates_{equation}"]


@pytest.mark.parametrize("name", CASES)
def test_no_case_violates_any_claim_under_our_conventions(name):
    checks = dc.theory.check_all(*problem(CASES[name]))
    assert checks.summary()["violated"] == 0
    assert checks["theorem1"].verdict == ("not applicable" if name == "6_unsafe_cat" else "holds")


def test_an_unsafe_cat_has_an_infinite_gap_and_no_verdict():
    check = dc.check_theorem1(*problem(CASES["6_unsafe_cat"]))
    assert check.gap == check.bound == math.inf
    assert "CAT breaches the barrier" in check.reason
    assert np.isnan(check.ratio)


@pytest.mark.parametrize("name", list(BREAKING)[:5])
def test_the_violations_stand_with_our_own_constants(name):
    check = dc.check_theorem1(*problem(CASES[name]), **BREAKING[name])
    assert (check.verdict, check.constants) == ("violated", "global")
    assert check.bound < CASES[name]["bound"]
