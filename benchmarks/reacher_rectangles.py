"""Every method on seeded danger rectangles across GPI's path, measured in the simulator."""

import argparse
import time

import numpy as np
import pandas as pd

import dualcat as dc
from dualcat.domains.reacher.arm import DELTA, ROUNDS, TEST_TARGETS, WEIGHT
from dualcat.domains.reacher.geometry import Rectangle, distance
from dualcat.progress import progress_bar

METHODS = ["gpi", "cat", "cat_state", "cat_action", "guarded", "oracle"]
SIDES = 0.04, 0.12
CLEARANCE = 0.015
STALL = 0.02


def rectangle_across(run, generator):
    """Draw a rectangle round a point on the way to the target, clear of the start and target."""
    while True:
        path = generator.choice(run.paths)
        away = distance(path, run.target)
        approach = path[: np.argmax(away < away.min() + 0.01) + 1]
        strides = distance(approach[1:], approach[:-1])
        point = generator.choice(approach[1:], p=strides / strides.sum())
        sides = generator.uniform(*SIDES, 2)
        x0, y0 = point - generator.uniform(0.25, 0.75, 2) * sides
        box = Rectangle(x0, x0 + sides[0], y0, y0 + sides[1])
        if min(box.start_clearance(), box.distance(run.target)) >= CLEARANCE:
            return box


def measure(count, seed, methods, **settings):
    arm, generator = dc.domains.Reacher(), np.random.default_rng(seed)
    # The first test target lies at the start, so no rectangle fits across its path.
    plain = [arm.simulate(arm.controller(target), target) for target in TEST_TARGETS[1:]]
    for number in progress_bar(range(count), "rectangles"):
        gpi = plain[number % len(plain)]
        box = rectangle_across(gpi, generator)
        for method in methods:
            started = time.process_time()
            controller = arm.controller(gpi.target, box, method, **settings)
            seconds = time.process_time() - started
            means = arm.simulate(controller, gpi.target, box).means
            yield {
                "rectangle": number,
                "target": gpi.target,
                **box._asdict(),
                "method": method,
                **means,
                "stalled": means["distance"] > gpi.means["distance"] + STALL,
                "seconds": seconds,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=42)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--weight", type=float, default=WEIGHT)
    parser.add_argument("--delta", type=float, default=DELTA)
    parser.add_argument("--csv", help="a file for every rectangle's own figures")
    options = vars(parser.parse_args())
    path = options.pop("csv")
    rows = pd.DataFrame(measure(**options))
    if path:
        rows.to_csv(path, index=False)
    table = rows.groupby("method", sort=False).agg(
        failure=("failure", "mean"),
        worst_failure=("failure", "max"),
        rectangles_failed=("failure", np.count_nonzero),
        stalls=("stalled", "sum"),
        distance=("distance", "mean"),
        mean_return=("return", "mean"),
        cpu_seconds=("seconds", "median"),
    )
    print(table.round(4).to_string())


if __name__ == "__main__":
    main()
