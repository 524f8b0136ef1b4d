"""The time of an interval from 10⁶ rows, and of one OptiDICE solve against plain CVXPY.

Run it as `python benchmarks/logged_speed.py`. Times are the processor's.
"""

from functools import partial

import cvxpy as cp
import numpy as np
import racing
from log_populations import play, uniform
from logged_study import LEAK, STEPS, chi_squared, logged, logging_policy, random_mdp

import dualcat as dc


def seconds(call, is_accurate=lambda _: True):
    run = racing.run("", lambda: call, is_accurate, 60, on_cpu=True)
    return run.seconds if run.outcome == "accurate" else np.nan


def evaluations(mdp, policy):
    return [dc.evaluate(mdp, policy).expected_return for _ in range(300)]


def intervals():
    rng, mdp = np.random.default_rng(0), dc.domains.garnet(1000, 4, discount=0.95)
    rows, policy = play(mdp, uniform(mdp), 10_000, 100, rng), rng.dirichlet(np.ones(4), 1000)
    dc.from_log(rows[:1000], 0.95, like=mdp).estimate(policy)
    for name, noise in {"fixed": 0, "all different": rng.normal(size=len(rows))}.items():
        load = partial(dc.from_log, rows.assign(reward=rows["reward"] + noise), 0.95, like=mdp)
        log = load()
        calls = (
            load,
            partial(evaluations, log.mdp, log.restricted(policy)),
            partial(log.estimate, policy),
        )
        loading, evaluating, estimating = map(seconds, calls)
        print(
            f"rewards {name}: load {loading:.2f} s, 300 evaluations {evaluating:.2f} s, "
            f"interval {estimating:.2f} s"
        )


def by_hand(log, alpha, solver):
    logging, ratios = log.occupancy.ravel(), cp.Variable(log.occupancy.size, nonneg=True)
    d = cp.multiply(logging, ratios)
    objective = log.mdp.rewards.ravel() @ d - alpha / 2 * logging @ cp.square(ratios - 1)
    problem = cp.Problem(cp.Maximize(objective), [log.mdp.flow_matrix @ d == log.mdp.start])
    return problem.solve(solver) / LEAK


def ours(log, alpha):
    return dc.solve(log.mdp, chi_squared(log, alpha)).objective


def optidice():
    for size in (10, 200, 2000):
        times = []
        for rng in map(np.random.default_rng, range(5)):
            mdp = random_mdp(rng)
            log = logged(mdp, play(mdp, logging_policy(mdp, 0.5), size, STEPS, rng))
            calls = [partial(by_hand, log, 1 / size, solver) for solver in (None, "CLARABEL")]
            calls.insert(0, partial(ours, log, 1 / size))
            best, *_ = [call() for call in calls]
            times.append([seconds(call, partial(np.isclose, best, atol=1e-4)) for call in calls])
        own, default, clarabel = 1e3 * np.nanmedian(times, axis=0)
        print(
            f"OptiDICE, {size} episodes: {own:.1f} ms; "
            f"CVXPY {default:.1f} ms ({default / own:.1f}×); "
            f"with Clarabel {clarabel:.1f} ms ({clarabel / own:.1f}×); "
            f"{np.isnan(times).sum()} inaccurate"
        )


if __name__ == "__main__":
    intervals()
    optidice()
