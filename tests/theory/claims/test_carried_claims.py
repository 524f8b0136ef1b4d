"""The bounds, for sources that were solved under other dynamics."""

import numpy as np
import pytest
from reference import dense, optimal_values, values_of

import dualcat as dc
from dualcat.cli import main
from dualcat.theory import CARRIED_CLAIMS, CLAIMS

# What Theorem 1 would say of a source's loss, if only its own reward counted.
NAIVE = dc.Claim(
    "naive",
    gap=lambda x: (x.neutral.values - x.sources[0].values).max(),
    bound=lambda x: 1 + np.ptp(x.task.rewards - x.library.tasks[x.kept[0]].rewards) / x.leak,
)


def test_the_sides_are_those_of_dense_algebra():
    dry, wet = (dc.domains.gridworld("S..G\n.xx.", slip=slip) for slip in (0, 0.6))
    library = dc.Library.from_tasks([dry], on=wet)
    checks, home = dc.theory.check_all(library, wet, None), optimal_values_of(dry)
    carried = dry.rewards + 0.9 * (dense(dry) - dense(wet)) @ home
    drift = 0.9 * np.abs(dense(dry) - dense(wet)).sum(axis=2).max() * np.ptp(home)
    loss = (optimal_values_of(wet) - values_of(wet, library.policies[0])).max()
    expected = {
        "carried_loss": np.ptp(wet.rewards - carried),
        "carried_distance": np.ptp(wet.rewards - dry.rewards) + drift,
        "theorem1": 2 * np.abs(wet.rewards - carried).max(),
        "theorem1_dynamics": 2 * np.abs(wet.rewards - dry.rewards).max() + drift,
    }
    assert {name: 0.1 * checks[name].bound for name in expected} == pytest.approx(expected)
    assert checks["carried_loss"].gap == pytest.approx(loss, abs=1e-6)
    assert loss > 0.01
    assert {checks[claim.name].verdict for claim in CARRIED_CLAIMS} == {"holds"}
    assert "carried_loss" not in dc.theory.check_all(dc.Library.from_tasks([wet]), wet, None)


def optimal_values_of(mdp):
    values = np.zeros(mdp.n_states)
    for _ in range(300):
        values = (mdp.rewards + mdp.discount * dense(mdp) @ values).max(axis=1)
    return values


def test_a_source_that_is_not_optimal_at_home_is_not_covered():
    dry, wet = (dc.domains.gridworld("S.G", slip=slip) for slip in (0, 0.3))
    library = dc.Library(wet, [[3, 3, 3, 3]], tasks=[dry], carry=True)
    checks = dc.theory.check_all(library, wet, None, claims=["theorem1", *CARRIED_CLAIMS])
    assert all("not optimal in its own task" in check.reason for check in checks.values())


def test_a_sweep_over_changed_dynamics_refutes_only_the_bound_that_ignores_them():
    claims = [*CLAIMS[:-4], *CARRIED_CLAIMS, NAIVE]
    swept = dc.theory.sweep(40, claims=claims, progress=False)
    table = swept.to_frame()
    assert (table["holds"] >= 20).all()
    assert list(table.index[table["violated"] > 0]) == ["naive"]
    instance = swept.instance(swept.violations("naive")[0])
    home, policy = instance.library.tasks[0], instance.library.policies[0]
    np.testing.assert_allclose(values_of(home, policy), optimal_values(home), atol=1e-6)


def test_the_search_finds_and_saves_a_case_that_needs_other_dynamics(tmp_path):
    find = dc.theory.search(NAIVE, carried=True, evaluations=300, progress=False)
    assert find.violated
    arguments = dc.report.load_problem(find.save(tmp_path / "find.toml")).arguments()
    homes = list(map(dense, arguments["library"].tasks))
    np.testing.assert_array_equal(homes, find.scenario.source_transitions)
    assert arguments["library"].is_carried


def test_the_command_sweeps_carried_sources_apart_from_others(tmp_path, capsys):
    assert main(["verify", "--instances", "2", "--carried"]) == 0
    assert "carried_loss" in capsys.readouterr().out
    dc.theory.sweep(1, claims="theorem1", out=tmp_path, progress=False)
    with pytest.raises(dc.ModelError, match="carried over"):
        dc.theory.sweep(1, claims="theorem1", carried=True, out=tmp_path, progress=False)
