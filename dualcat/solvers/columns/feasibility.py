"""Finding policies that can be mixed to meet the limits, or saying why there are none."""

import numpy as np

from dualcat.cautions.chance import BoundChance
from dualcat.errors import DualcatError, InfeasibleError, SolverError
from dualcat.evaluation.chain.discounted import FINEST
from dualcat.progress import tick
from dualcat.solvers.columns.master import STRICT, Master
from dualcat.solvers.columns.pool import Mixture, Pool, tabulate

MAX_COLUMNS = 1_000
ROUGH = 1e-6
"""A margin that the error in roughly evaluated columns could account for."""
SAME = 1e-12
"""A statistic within this share of its limit is at it."""


def make_feasible(master: Master, pool: Pool) -> None:
    """Add to the pool until some mixture of its columns lies strictly within the limits."""
    mixture = master.least_violation(pool.columns)
    if abs(mixture.value) <= ROUGH:
        pool.columns = [
            pool.evaluate(column.policy, FINEST / 100, column) for column in pool.columns
        ]
        mixture = master.least_violation(pool.columns)
    if _descend(master, pool, mixture, summed=False).value <= STRICT:
        mixture = master.least_violation(pool.columns, summed=True)
        raise _explanation(master, _descend(master, pool, mixture, summed=True))


def _descend(master: Master, pool: Pool, mixture: Mixture, summed: bool) -> Mixture:
    """Generate columns until the violation is gone or is proved least."""
    columns, accuracy = pool.columns, 1e-3
    for _ in range(MAX_COLUMNS):
        if mixture.value > STRICT:
            return mixture
        tick("feasibility", -mixture.value)
        prices = mixture.multipliers @ mixture.limits.slopes
        column, error = pool.cheapest(prices, accuracy)
        progress = min(prices @ old.statistics for old in columns) - prices @ column.statistics
        if progress > STRICT:
            columns.append(column)
            mixture = master.least_violation(columns, summed)
        elif accuracy == 0 or error <= STRICT:
            return mixture
        if progress < 10 * accuracy:
            accuracy = accuracy * 1e-3 if accuracy > 1e-11 else 0.0
    raise SolverError(f"{MAX_COLUMNS} policies did not settle whether the limits can be met")


def _explanation(master: Master, least: Mixture) -> DualcatError:
    rows = least.limits.rows
    reached = least.limits.slopes @ tabulate(least.columns)[1] @ least.shares
    sizes = np.abs(least.limits.slopes) @ master.problem.sizes
    if (reached < least.limits.limits - SAME * np.abs(least.limits.limits)).all():
        return SolverError("the limits can be met only to within rounding; loosen them a little")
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
    # The rows of one constraint share its name, and the largest amount, which comes last, stays.
    amounts = sorted((max(value - row.limit, 0.0), row.name) for row, value in raised)
    loosening = {row.name: 0.0 for row, _ in raised} | {name: by for by, name in amounts}
    if len(rows) == 1 and rows[0].kind == "barrier":
        message = (
            f"no policy meets the barrier: the least time in danger that any policy achieves is "
            f"{reached[0]:.6g}, and delta is {rows[0].limit:.6g}; raise delta above that"
        )
    elif len(rows) == 1 and any(isinstance(own, BoundChance) for own in master.problem.budgets):
        message = (
            f"no policy meets {rows[0].name}: the least chance of failing that any policy achieves "
            f"is {reached[0]:.6g}, and the limit is {rows[0].limit:.6g}"
        )
    else:
        written = {budget.name for budget in master.problem.budgets if budget.is_row}
        changes = [
            f"raises {row.name} from {row.limit + row.offset:.{12 if row.offset else 6}g} to "
            f"{'above ' * (row.kind == 'barrier')}{value + row.offset:.{12 if row.offset else 6}g}"
            for row, value in raised
            if row.kind != "wall" and row.name not in written
        ]
        changes += [
            f"eases {name} by {by:.6g}" for name, by in loosening.items() if name in written
        ]
        unmet = " and ".join(names) or "the conditions under which the caution is finite"
        message = f"no policy meets {unmet}{' together' * (len(names) > 1)}"
        if changes:
            message += f"; the least loosening {' and '.join(changes)}"
    return InfeasibleError(message, names, loosening)
