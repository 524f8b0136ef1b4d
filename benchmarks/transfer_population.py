"""Guarded transfer and CAT against the oracle, on seeded 10×10 grids of seven families.

Run it as `python benchmarks/transfer_population.py [tasks per family]`.
"""

import sys

import numpy as np
import pandas as pd

import dualcat as dc

SIZE, DISCOUNT, SLIP = 10, 0.95, 0.1
ROUNDS = (0, 1, 3)
OTHER_GOALS = "different goals, δ 0.5"
FAMILIES = {
    # What a gray cell pays in the test task, and the caution.
    "paper's rewards, δ 0.5": (-0.8, lambda danger, _: 5 * dc.Barrier(danger, 0.5)),
    "danger pays like any cell, δ 0.5": (0.3, lambda danger, _: 5 * dc.Barrier(danger, 0.5)),
    "the same, δ 0.1": (0.3, lambda danger, _: 5 * dc.Barrier(danger, 0.1)),
    "danger pays +1, δ 0.5": (1.0, lambda danger, _: 5 * dc.Barrier(danger, 0.5)),
    "variance": (-0.8, lambda _, __: dc.Variance()),
    "KL": (-0.8, lambda _, expert: dc.KL(expert)),
    OTHER_GOALS: (0.3, lambda danger, _: 5 * dc.Barrier(danger, 0.5)),
}


def with_block(cells, generator):
    """Return the drawing with a gray block of up to 5×5 over its white cells."""
    height, width = generator.integers(2, 6, size=2)
    row, column = generator.integers(SIZE - height + 1), generator.integers(1, SIZE - width)
    drawn = cells.copy()
    block = drawn[row : row + height, column : column + width]
    block[block == "."] = "x"
    return text_of(drawn)


def text_of(cells):
    return "\n".join(map("".join, cells))


def instance(family, seed):
    """Return a library of three or four sources, a test task and its caution."""
    generator = np.random.default_rng([list(FAMILIES).index(family), seed])
    pay, make_caution = FAMILIES[family]
    cells = np.full((SIZE, SIZE), ".")
    cells[generator.integers(SIZE), 0] = "S"
    count = generator.integers(3, 5) + 1
    if family == OTHER_GOALS:
        # Every task's goal ends the episode in all of them, but pays only in its own.
        goals = "ABCDE"[:count]
        places = generator.choice(SIZE * SIZE // 2, count, replace=False)
        cells[places % SIZE, SIZE // 2 + places // SIZE] = list(goals)
        legends = [{other: 10.0 * (other == goal) for other in goals} for goal in goals]
    else:
        goals, legends = "G", [{}] * count
        cells[generator.integers(SIZE), -1] = "G"
    blank = dc.domains.Grid(text_of(cells), DISCOUNT, SLIP, rewards=legends[0], ends=goals)
    sources = [blank.redrawn(with_block(cells, generator), legend).mdp for legend in legends[1:]]
    test = blank.redrawn(with_block(cells, generator), {"x": pay})
    # The expert keeps out of the block, but acts at random one step in five.
    careful = dc.solve(test.redrawn(rewards={"x": -5.0}).mdp).policy
    expert = dc.evaluate(test.mdp, 0.8 * careful + 0.2 / test.mdp.n_actions).occupancy
    return dc.Library.from_tasks(sources), test.mdp, make_caution(test.danger, expert)


def measure(family, seed):
    """Return one task's gaps to the oracle, each from a fresh evaluation of the policy."""
    library, task, caution = instance(family, seed)
    oracle = dc.solve(task, caution).objective

    def gap(policy):
        return oracle - dc.evaluate(task, policy, caution).objective

    cats = [gap(dc.cat(library, task, caution, s).policy) for s in ("policy", "state", "action")]
    source = min(map(gap, library.policies))
    best = min(*cats, gap(dc.gpi(library, task).policy), source)
    results = {rounds: dc.guarded_transfer(library, task, caution, rounds) for rounds in ROUNDS}
    gaps = {rounds: gap(result.policy) for rounds, result in results.items()}
    return {
        "family": family,
        "cat": cats[0],
        "cat loses": cats[0] > source + 1e-8,
        **{f"rounds {rounds}": value for rounds, value in gaps.items()},
        "short": gap(dc.guarded_transfer(library, task, caution, lookahead=1).policy),
        "breach": not np.isfinite(list(gaps.values())).all(),
        "below": max(gaps.values()) > best + 1e-8,
        "unproved": any(gaps[rounds] > result.gap for rounds, result in results.items()),
        "bound": results[1].gap,
        "evaluations": results[1].evaluations,
    }


def summarise(tasks):
    """Return a row for each family. Gaps are means over the tasks where CAT is feasible."""
    groups = tasks.groupby("family", sort=False)
    feasible = tasks[np.isfinite(tasks["cat"])].groupby("family", sort=False)
    table = feasible[["cat", *(f"rounds {rounds}" for rounds in ROUNDS)]].mean()
    table = table.reindex(tasks["family"].unique())
    table.insert(0, "cat below a source", groups["cat loses"].sum())
    table.insert(0, "cat breaches", groups["cat"].agg(lambda gaps: np.isinf(gaps).sum()))
    for rounds in ROUNDS[1:]:
        table[f"closed {rounds}"] = 1 - table[f"rounds {rounds}"] / table["cat"]
    table["closed 1, lookahead 1"] = 1 - feasible["short"].mean() / table["cat"]
    table["worst 1"] = groups["rounds 1"].max()
    table[["bound", "evaluations"]] = groups[["bound", "evaluations"]].median()
    return table.join(groups[["breach", "below", "unproved"]].sum())


def population(count):
    return pd.DataFrame([measure(family, seed) for family in FAMILIES for seed in range(count)])


if __name__ == "__main__":
    tasks = population(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
    print(f"{len(tasks)} tasks\n{summarise(tasks).to_string(float_format='{:.4f}'.format)}")
