import json
import pickle

import numpy as np
import pytest

import dualcat as dc
from dualcat.cli import main
from dualcat.theory import sweep

FAMILY = """
import numpy as np
import dualcat as dc

def draw(seed):
    # One state. The source's task pays 1 for the first action, and this one pays the seed.
    source = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5)
    return {
        "library": dc.Library.from_tasks([source]),
        "task": source.with_rewards([[seed, 0]]),
        "caution": 2 * dc.Barrier([[0, 1]], 0.5) + 3 * dc.Variance(),
        "goal": [True],
    }

small = dc.Claim("small", lambda x: x.neutral.objective, lambda x: 5)
"""
exec(FAMILY, OWN := {"__name__": "own"})
draw, small = OWN["draw"], OWN["small"]


def test_claims_are_checked_on_the_users_family():
    swept = pickle.loads(pickle.dumps(sweep(5, claims=[small, "theorem1"], draw=draw)))
    results = swept.results("small")
    assert results["gap"].tolist() == pytest.approx([0, 2, 4, 6, 8])
    assert results["distance"].tolist() == [1, 0, 1, 2, 3]
    assert results.loc[0, ["caution", "c", "states"]].tolist() == ["barrier + variance", 5, 1]
    assert swept.violations("small") == [4, 3]
    assert swept.instance(4).task.rewards[0, 0] == 4
    assert sweep(1, seed=1, claims=small, draw=draw).results("small")["gap"].item() == 2e7


def test_a_claim_can_ask_what_the_caution_holds():
    def weight_of_barriers(x):
        return sum(c for c, part in x.caution.parts if isinstance(part, dc.Barrier))

    claim = dc.Claim("c", weight_of_barriers, lambda x: x.caution.danger_in(x.task).sum())
    assert sweep(1, claims=claim, draw=draw).results("c").loc[0, ["gap", "bound"]].tolist() == [
        2,
        1,
    ]


def test_a_task_without_an_oracle_is_not_applicable():
    def hopeless(seed):
        return draw(seed) | {"caution": dc.Barrier([1], 0.5)}

    claim = dc.Claim("oracle", lambda x: x.oracle.objective, lambda x: 0)
    assert (
        sweep(1, claims=claim, draw=hopeless).results("oracle")["verdict"].item()
        == "not applicable"
    )


def test_a_directory_resumes_only_the_same_family(tmp_path):
    sweep(3, claims=small, draw=draw, out=tmp_path)
    assert sweep(4, claims=small, draw=draw, out=tmp_path).violations("small") == [3]
    with pytest.raises(dc.ModelError, match="other numbers"):
        sweep(4, claims=small, draw=lambda seed: draw(seed + 1), out=tmp_path)
    with pytest.raises(dc.ModelError, match="the family"):
        sweep(4, claims=small, out=tmp_path)


def test_the_shipped_family_keeps_to_the_chosen_cautions():
    swept = sweep(20, claims="lemma2", cautions=["kl", "variance+barrier"])
    assert set(swept.results("lemma2")["caution"]) == {"kl", "barrier + variance"}
    assert " + ".join(swept.scenario(7).cautions) == swept.results("lemma2").loc[7, "caution"]
    assert np.array_equal(swept.scenario(7).rewards, dc.theory.draw(0, 7).rewards)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cautions": "barier"}, "barrier"),
        ({"cautions": [dc.Variance()]}, "use draw="),
        ({"cautions": "kl", "draw": draw}, "shipped family"),
        ({"draw": lambda seed: 1 / seed}, "seed 0: draw raised"),
        ({"draw": lambda seed: draw(seed) | {"library": None}}, "seed 0: library must be"),
        ({"draw": lambda seed: draw(seed) | {"reading": {"scope": "state"}}}, "whole sweep's"),
        ({"draw": lambda seed: draw(seed) | {"constraint": []}}, "did you mean .constraints"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(dc.ModelError, match=message):
        sweep(1, **options)


def test_the_command_sweeps_the_users_family(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(FAMILY)
    own = ["verify", "--define", str(tmp_path / "mine.py"), "--claim", "small", "--instances", "4"]
    assert main([*own, "--draw", "draw", "--out", str(tmp_path)]) == 0
    assert "violated most by seed 3" in capsys.readouterr().out
    assert json.loads((tmp_path / "summary.json").read_text())["claims"]["small"]["violations"] == [
        3
    ]
    assert main([*own, "--draw", "drew"]) == 2
    assert main([*own, "--cautions", "kl", "none"]) == 0
