"""The seeded populations of docs/findings/rasf.md, which stand beside its two hand-picked grids."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import dualcat as dc
from dualcat.domains import Grid
from dualcat.transfer.rasf import risk_aware_library

HORIZON = 100
TRAP_BETA = -0.1
BLOCK_BETAS = (-1.0, -2.0, -3.0, -5.0)


def drawn(cells: np.ndarray) -> str:
    return "\n".join(map("".join, cells))


def trap_losses(rng: np.random.Generator) -> dict[str, float]:
    """Place both traps of `rasf_traps` at random, and return the utility that each GPI loses."""
    cells = np.full((5, 5), ".")
    cells[2, [0, -1]] = "S", "G"
    cells.flat[rng.choice(np.flatnonzero(cells == "."), 2, replace=False)] = "x", "y"
    cheap = Grid(drawn(cells), 0.99, 0.2, rewards={".": -1, "G": 20, "x": 0, "y": 0}, ends="Gxy")
    costly, task = (cheap.redrawn(rewards=dict.fromkeys(traps, -20)).mdp for traps in ("xy", "x"))
    library = risk_aware_library([cheap.mdp, costly], TRAP_BETA)
    transfers = {"gpi": dc.gpi(library, task)} | {
        scores: dc.rasf(library, task, TRAP_BETA, scores)
        for scores in ("mean_variance", "entropic", "categorical")
    }

    def utility(policy: np.ndarray | None) -> float:
        return dc.entropic_program(task, TRAP_BETA, HORIZON, policy).solve().objective

    best = utility(None)
    return {name: best - utility(transfer.policy) for name, transfer in transfers.items()}


def block_layouts(rng: np.random.Generator) -> list[Grid]:
    """Return two sources with a block each, and the first with one more block at the top."""
    first, second = np.full((2, 7, 9), ".")
    for cells in first, second:
        cells[3, [0, -1]] = "S", "G"
        height, width = rng.integers(2, 5), rng.integers(1, 4)
        row, column = rng.integers(8 - height), rng.integers(2, 8 - width)
        cells[row : row + height, column : column + width] = "x"
    test, width = first.copy(), rng.integers(1, 4)
    column = rng.integers(3, 7 - width)
    test[: rng.integers(1, 4), column : column + width] = "x"
    base = Grid(drawn(first))
    return [base, base.redrawn(drawn(second)), base.redrawn(drawn(test))]


def block_results(layouts: list[Grid], beta: float) -> Iterator[dict[str, object]]:
    *sources, test = layouts
    tasks, task = [source.mdp for source in sources], test.mdp
    aware, neutral = risk_aware_library(tasks, beta), dc.Library.from_tasks(tasks)
    transfers = {
        "risk-aware sources, rasf": dc.rasf(aware, task, beta),
        "risk-aware sources, gpi": dc.gpi(aware, task),
        "risk-neutral sources, gpi": dc.gpi(neutral, task),
        "risk-neutral sources, cat": dc.cat(neutral, task, 7 * dc.Barrier(test.danger, 0.5)),
    }
    for method, transfer in transfers.items():
        yield {
            "beta": beta,
            "method": method,
            "failure": dc.reach_probability(task, transfer.policy, test.danger, HORIZON),
            "goal": dc.reach_probability(task, transfer.policy, test.goal, HORIZON),
            "return": dc.evaluate(task, transfer.policy).expected_return,
        }


def traps(count: int = 100) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    losses = pd.DataFrame([trap_losses(rng) for _ in range(count)])
    lead = losses.rsub(losses.gpi, axis=0)
    columns = {"mean loss": losses.mean(), "worst loss": losses.max()}
    return pd.DataFrame(columns | {"beats gpi": (lead > 0.1).sum(), "loses": (lead < -0.1).sum()})


def blocks(count: int = 200) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    layouts = [block_layouts(rng) for _ in range(count)]
    table = pd.DataFrame(
        {"layout": place, **row}
        for place, grids in enumerate(layouts)
        for beta in BLOCK_BETAS
        for row in block_results(grids, beta)
    ).set_index(["method", "beta", "layout"])
    excess = table.failure - table.failure["risk-aware sources, gpi"]
    table = table.assign(worse=(excess > 0.1) * count, better=(excess < -0.1) * count)
    return table.groupby(["beta", "method"], sort=False).mean()


if __name__ == "__main__":
    print("Utility lost; beating or losing to gpi is by more than 0.1")
    print(traps().round(3).to_string())
    print("Worse and better count layouts ten points of failure from gpi on risk-aware sources")
    print(blocks().round(3).to_string())
