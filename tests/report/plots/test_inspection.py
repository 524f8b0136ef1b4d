"""The pictures of a solution show its own numbers."""

import numpy as np
import pytest
from machine import AWKWARD, machine
from matplotlib import pyplot
from matplotlib.path import Path
from reference import deterministic_policies, occupancy_of, optimal_values, values_of

import dualcat as dc


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_graph_shows_each_value_and_flow():
    mdp = machine(AWKWARD)
    ax = dc.report.plot_flow(solution := dc.solve(mdp))
    ax.figure.canvas.draw()
    texts = [text.get_text() for text in ax.texts]
    assert f"a b\n{optimal_values(mdp)[0]:.4g}" in texts
    assert f"{0.3 * occupancy_of(mdp, solution.policy)[0, 0]:.2g}" in texts
    assert len(ax.patches) == 4 + mdp.transitions.nnz


def test_values_and_prices_share_a_scale():
    grid = dc.domains.Grid("S.x\n.#.\n..G", 0.9)
    solution = dc.solve(grid.mdp, dc.Barrier(grid.danger, 0.2))
    values, prices = (ax.images[0] for ax in dc.report.plot_values(solution))
    assert values.norm is prices.norm
    assert prices.get_array()[0, 2] == solution.duals[grid.mdp.states.index((0, 2))]
    assert values.get_array().mask[1, 1]


def test_panels_that_are_compared_list_the_same_states():
    stay = dc.MDP(np.eye(40)[:, None], np.arange(40), 0.5)
    results = {name: dc.solve(stay.with_start(np.eye(40)[name])) for name in (20, 39)}
    tables = pyplot.subplots(1, 2)[1]
    for found, ax in zip(results.values(), tables, strict=True):
        dc.report.plot_policy(found, ax=ax)
    for panels in (tables, dc.report.plot_values(results)):
        first, second = (ax.yaxis.get_major_formatter().format_ticks(range(14)) for ax in panels)
        assert first == second
        assert {"20", "39"} <= set(first)
    assert [len(ax.images) for ax in tables] == [1, 1]


def test_the_polytopes_hold_what_is_feasible_and_mark_the_optimum():
    rng = np.random.default_rng(0)
    mdp = dc.MDP(rng.dirichlet([1, 1], (2, 3)), rng.normal(size=(2, 3)), 0.6)
    left, right = dc.report.plot_polytope(dc.solve(mdp))
    best, above = optimal_values(mdp), Path(left.patches[0].get_xy())
    assert left.lines[-1].get_xydata()[0] == pytest.approx(best)
    assert above.contains_point(best + 0.01)
    assert not above.contains_point(best - 0.01)
    returns = [mdp.start @ values_of(mdp, policy) for policy in deterministic_policies(mdp)]
    heights = right.patches[0].get_xy()[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((min(returns), max(returns)))


def test_a_model_that_a_picture_cannot_show_is_refused():
    large = dc.solve(dc.domains.garnet(13, 2))
    with pytest.raises(dc.ModelError, match="up to 12 states"):
        dc.report.plot_flow(large)
    with pytest.raises(dc.ModelError, match="2 states"):
        dc.report.plot_polytope(large)
    with pytest.raises(dc.ModelError, match="same states"):
        dc.report.plot_values({"a": large, "b": dc.solve(machine())})
    with pytest.raises(dc.ModelError, match="over steps"):
        dc.report.plot_values(dc.finite_horizon_program(machine(), 3).solve())
