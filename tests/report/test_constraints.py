"""Comparisons, guarded transfer and problem files under constraints."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import random_mdp, random_policy

import dualcat as dc

LAKE = dc.from_gymnasium("FrozenLake-v1", discount=0.95)
HOLES = LAKE.mask([5, 7, 11, 12])
FILE = """
[model]
gymnasium = "FrozenLake-v1"
discount = 0.95
danger = [5, 7, 11, 12]

[[constraint]]
kind = "chance"
limit = 0.05

[[source]]
name = "plain"

[[test]]
name = "shared"

[[test]]
name = "own"
constraint = [{ kind = "budget", limit = 0.02, name = "holes" }]
"""


def test_the_table_shows_who_breaks_a_limit():
    library, chance = dc.Library.from_tasks([LAKE], names=["plain"]), dc.Chance(HOLES, 0.05)
    own = {"looser": dc.solve(LAKE, constraints=[dc.Chance(HOLES, 0.1)])}
    found = dc.compare(library, LAKE, None, constraints=[chance], policies=own)
    reached = found.table["chance <= 0.05"]
    assert reached[["oracle", "guarded", "looser"]].tolist() == pytest.approx([0.05, 0.05, 0.1])
    assert set(found.table.index[~found.table["breach"]]) == {"oracle", "guarded"}
    assert "BREACH by looser: it reaches 0.1, against chance <= 0.05" in found.text()
    assert set(found.bounds["verdict"]) == {"not applicable"}
    guarded = dc.guarded_transfer(library, LAKE, None, 30, constraints=[chance])
    assert guarded.objective == pytest.approx(0.105722, abs=1e-6)
    assert isinstance(guarded.policy, dc.Controller)
    assert guarded.agent(0)(0) == guarded.evaluation.agent(0)(0)
    assert len(guarded.to_frame()) == 16


@settings(max_examples=24)
@given(st.integers(0, 10**6), st.sampled_from(["none", "barrier", "variance", "KL"]))
def test_guarded_transfer_never_breaks_a_constraint(seed, kind):
    mdp, rng = random_mdp(seed, 5, 2, 0.8), np.random.default_rng(seed)
    danger, costs, witness = np.arange(5) == 4, rng.random(mdp.shape), random_policy(mdp, seed)
    occupancy = dc.evaluate(mdp, witness).occupancy
    limit = min(dc.reach_probability(mdp, witness, danger, 4) + 0.01, 1)
    most = np.vdot(occupancy, costs) + 0.01
    constraints = [dc.Budget(costs, most), dc.Chance(danger, limit, 4)][: 1 + seed % 2]
    cautions = {
        "barrier": dc.Barrier(danger, 1.1),
        "variance": dc.Variance(),
        "KL": dc.KL(occupancy),
    }
    caution = cautions.get(kind)
    library = dc.Library.from_tasks([mdp.with_rewards(rng.normal(size=mdp.shape)) for _ in "ab"])
    guarded = dc.guarded_transfer(library, mdp, caution, constraints=constraints)
    found = dc.evaluate(mdp, guarded, caution)
    assert np.vdot(found.occupancy, costs) <= most + 1e-6
    assert seed % 2 == 0 or dc.reach_probability(mdp, guarded, danger, 4) <= limit + 1e-6
    assert found.objective == pytest.approx(guarded.objective)
    best = dc.solve(mdp, caution, constraints).objective
    assert max(guarded.candidates.values()) - 1e-5 <= found.objective <= best + 1e-5
    assert best <= found.objective + guarded.gap + 1e-5


def test_a_problem_file_takes_constraints(tmp_path):
    (path := tmp_path / "lake.toml").write_text(FILE)
    found = dc.report.compare_problem(path).comparisons
    assert found["shared"].oracle.objective == pytest.approx(0.105722, abs=1e-6)
    assert found["own"].table.loc["oracle", "holes <= 0.02"] == pytest.approx(0.02)
    path.write_text(FILE.replace("limit = 0.05", "limit = 5"))
    with pytest.raises(dc.ModelError, match=r"constraint.*must lie in \[0, 1\]"):
        dc.report.compare_problem(path)


def test_a_guarded_policy_with_memory_is_not_shown_as_a_table_of_actions():
    library = dc.Library.from_tasks([LAKE])
    found = dc.guarded_transfer(library, LAKE, None, constraints=[dc.Chance(HOLES, 0.05, 20)])
    assert isinstance(found.policy, dc.Controller)
    assert list(found.to_frame())[:2] == ["most_frequent", "frequency"]


def test_the_baseline_is_tuned_to_meet_the_constraints():
    # The first action pays 0 or 4 at the risk of a crash, and the second pays 1 for certain.
    moves = [[[0, 0.5, 0.5], [0, 1, 0]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2]
    paid = [[[0, 4, 0], [0, 1, 0]], [[0, 0, 0]] * 2, [[0, 0, 0]] * 2]
    mdp = dc.MDP(moves, paid, 0.5, start=[1, 0, 0])
    library, limits = dc.Library.from_tasks([mdp]), [dc.Chance(mdp.mask([2]), 0.1)]
    row = dc.compare(library, mdp, None, constraints=limits, methods=["baseline"]).table.iloc[-1]
    assert (row.name, row.breach, row.objective) == ("baseline", False, pytest.approx(1))
