"""How often `Log.estimate` covers the truth and how wide it is, beside the plain bootstrap.

Run it as `python benchmarks/logged_intervals.py [PART OF A POPULATION'S NAME ...]`.
"""

import sys

import numpy as np
from log_populations import POPULATIONS

import dualcat as dc

LOGS, LOGS_FOR_BOOTSTRAP, RESAMPLES = 100, 40, 40
COMPARED = ("random graph, 5 ", "FrozenLake, 20 ", "rare jackpot, 20 ", "rare trap", "corridor, 40")


def bootstrap_covers(case, truth):
    """Say whether the range of 40 resamples, a 95% percentile interval, holds the truth."""
    log = case.log()
    values = [
        dc.evaluate(log.resample(seed)._evidence.widest, case.policy).expected_return
        for seed in range(RESAMPLES)
    ]
    return min(values) <= truth <= max(values)


def measure(name):
    found, plain = [], []
    for seed in range(LOGS):
        case = POPULATIONS[name](np.random.default_rng(seed))
        truth, each = case.truth(), case.log().estimate(case.policy, seed=seed)
        found.append((truth, each.value, each.low, each.high, each.uncovered))
        if name.startswith(COMPARED) and "`" not in name and seed < LOGS_FOR_BOOTSTRAP:
            plain.append(bootstrap_covers(case, truth))
    truth, value, low, high, uncovered = np.transpose(found)
    cells = [
        f"{np.mean((low <= truth) & (truth <= high)):.0%}",
        f"{np.median(high - low):.3g}",
        f"{2 * np.quantile(np.abs(value - truth), 0.95):.3g}",
        f"{uncovered.mean():.0%}",
        f"{np.mean(plain):.0%}" if plain else "",
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| Population | Covers | Width | Errors | Uncovered | Bootstrap covers |")
    for name in POPULATIONS:
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(name)
