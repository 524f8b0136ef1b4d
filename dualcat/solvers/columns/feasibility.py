"""Finding policies that can be mixed to meet the limits, or saying why there are none."""

import numpy as np

from dualcat.errors import InfeasibleError, SolverError
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.progress import tick
from dualcat.solvers.columns.master import STRICT, Master, Mixture
from dualcat.solvers.columns.pool import Column, column_of, tabulate
from dualcat.solvers.criteria.discounted.policy_iteration import optimise

MAX_COLUMNS = 1_000
ROUGH = 1e-6
"""A margin that the error in roughly evaluated columns could account for."""


def make_feasible(master: Master, columns: list[Column]) -> None:
    """Append to `columns` until some mixture of them lies strictly within the limits."""
    mixture = master.least_violation(tabulate(columns)[1])
    if abs(mixture.value) <= ROUGH:
        columns[:] = [column_of(master.problem, column.policy, EXACT, column) for column in columns]
        mixture = master.least_violation(tabulate(columns)[1])
    if _descend(master, columns, mixture, summed=False).value <= STRICT:
        mixture = master.least_violation(tabulate(columns)[1], summed=True)
        least = _descend(master, columns, mixture, summed=True)
        raise _explanation(master, least, tabulate(columns)[1] @ least.shares)


def _descend(master: Master, columns: list[Column], mixture: Mixture, summed: bool) -> Mixture:
    """Generate columns until the violation is gone or is proved least."""
    problem, guess, accuracy = master.problem, None, 1e-3
    for _ in range(MAX_COLUMNS):
        if mixture.value > STRICT:
            return mixture
        tick("feasibility", -mixture.value)
        prices = mixture.multipliers @ mixture.limits.slopes
        rewards = problem.priced(prices, 0.0)
        greedy = optimise(problem.mdp, rewards, absolute=accuracy, guess=guess)
        column, guess = column_of(problem, greedy.policy, EXACT, columns[-1]), greedy.values
        progress = min(prices @ old.statistics for old in columns) - prices @ column.statistics
        if progress > STRICT:
            columns.append(column)
            mixture = master.least_violation(tabulate(columns)[1], summed)
        elif accuracy == 0 or greedy.error <= STRICT:
            return mixture
        if progress < 10 * accuracy:
            accuracy = accuracy * 1e-3 if accuracy > 1e-11 else 0.0
    raise SolverError(f"{MAX_COLUMNS} policies did not settle whether the limits can be met")


def _explanation(master: Master, least: Mixture, x: np.ndarray) -> InfeasibleError:
    rows, reached = least.limits.rows, least.limits.slopes @ x
    sizes = np.abs(least.limits.slopes) @ master.problem.sizes
    binding = [
        row for row, pull in zip(rows, least.multipliers * sizes, strict=True) if pull > 1e-7
    ]
    raised = [
        (row, float(value))
        for row, value, size in zip(rows, reached, sizes, strict=True)
        if value - row.limit - max(row.margin, 0) > 1e-11 * size
        or (
            row.kind == "barrier"
            and row in binding
            and value - row.limit > 3 * row.margin - 1e-11 * size
        )
    ]
    names = tuple(dict.fromkeys(row.name for row in binding))
    if len(rows) == 1 and rows[0].kind == "barrier":
        message = (
            f"no policy meets the barrier: the least time in danger that any policy achieves is "
            f"{reached[0]:.6g}, and delta is {rows[0].limit:.6g}; raise delta above that"
        )
    else:
        changes = " and ".join(
            f"{row.name} from {row.limit:.6g} to {'above ' * (row.kind == 'barrier')}{value:.6g}"
            for row, value in raised
            if row.kind != "wall"
        )
        message = f"no policy meets {' and '.join(names)}{' together' * (len(names) > 1)}"
        if changes:
            message += f"; the least loosening raises {changes}"
    loosening = {row.name: max(value - row.limit, 0.0) for row, value in raised}
    return InfeasibleError(message, names, loosening)
