import json
import tomllib

import numpy as np
import pytest
import reference

import dualcat as dc
from dualcat.cli import main
from dualcat.theory import CLAIMS, Reading, draw, search, shrink
from dualcat.theory.counterexamples.search import SPACES

THEOREM1 = CLAIMS[0]


@pytest.mark.parametrize(
    "reading", [{"scale": "printed"}, {"fill": "uniform"}, {"source_caution": 1000}]
)
def test_other_readings_are_broken_by_small_round_examples(reading, tmp_path, capsys):
    find = search(evaluations=1500, **reading)
    assert find.violated
    assert find.scenario.rewards.shape == (2, 2, 2)
    assert np.array_equal(find.scenario.rewards, find.scenario.rewards.round(1))
    assert main(["compare", str(find.save(tmp_path / "find.toml")), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)["tasks"][0]["theorem1"]
    assert (shown["verdict"], shown["gap"]) == ("violated", pytest.approx(find.check.gap))


def test_a_finds_gap_is_confirmed_by_dense_algebra():
    check = search(fill="uniform").check
    task, oracle, cat = check.instance.task, check.instance.oracle, check.instance.cat
    gaps = reference.q_of(task, oracle.policy) - reference.q_of(task, cat.policy)
    assert np.abs(gaps - oracle.caution + cat.caution).max() == pytest.approx(check.gap)


def test_a_planted_claim_is_caught_and_the_true_one_is_not():
    planted = dc.Claim("planted", THEOREM1.gap, lambda x: THEOREM1.bound(x) / 100)
    assert search(planted, evaluations=300).violated
    find = search(THEOREM1, evaluations=500)
    assert (find.violated, find.evaluations) == (False, 500)
    assert 0.01 < find.check.ratio <= 1
    assert {"reward", "source 0"} <= set(find.to_frame())


def test_the_seed_fixes_the_find():
    first, again, other = (search("bound_d", seed, evaluations=40) for seed in (1, 1, 2))
    assert first.scenario.to_toml() == again.scenario.to_toml()
    assert first.check.ratio != other.check.ratio


def test_the_spaces_between_them_exercise_every_claim():
    rng, applicable = np.random.default_rng(0), set()
    for space in SPACES * 3:
        checks = space.scenario(rng.random(space.size), Reading()).checks(CLAIMS)
        applicable |= {check.name for check in checks if check.verdict == "holds"}
    assert applicable == {claim.name for claim in CLAIMS}


@pytest.mark.parametrize("index", range(6))
def test_shrinking_keeps_only_what_the_property_needs(index):
    small = shrink(
        draw(3, index), lambda s: len(s.start) > 1 and s.instance() and s.rewards[0].any()
    )
    assert small.rewards.shape == (2, 2, 1)
    assert (small.cautions, small.features, small.discount) == ({}, None, 0.5)
    assert np.count_nonzero(small.rewards[0]) == 1
    assert set(small.transitions.flat) == {0.0, 1.0}


def test_a_claim_that_raises_is_not_hidden_by_the_optimiser():
    with pytest.raises(dc.ModelError, match="'typo' raised ValueError"):
        search(dc.Claim("typo", lambda x: float("one"), lambda x: 1))


def test_the_command_prints_a_problem_file_and_saves_it(tmp_path, capsys):
    assert (
        main(["verify", "--search", "theorem1", "--scale", "printed", "--out", str(tmp_path)]) == 0
    )
    printed = tomllib.loads(capsys.readouterr().out)
    assert printed == tomllib.loads((tmp_path / "theorem1-seed-0.toml").read_text())
    assert printed["check"] == {"scale": "printed"}


def test_the_hunt_finds_a_cat_that_loses_at_every_step():
    find = search(scope="action", seed=0)
    assert find.violated
    x = find.check.instance
    assert dc.check_theorem1(x.library, x.task, x.caution).verdict == "holds"
