"""Convex programs over an occupancy, against the same program written by hand in CVXPY.

    OMP_NUM_THREADS=1 python benchmarks/convex.py [--states N] [--families ...] [--programs ...]

Times are processor seconds, and include posing the program. CVXPY's is that of its fastest solver
whose optimum is within 1e-5 of the proven one. A solver still running at `--cap` seconds is
stopped, and the ratio is then a lower bound. Where every solver fails there is no ratio.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from families import FAMILIES
from racing import race, run, winner

import dualcat as dc

DISCOUNT = 0.95


class Case(NamedTuple):
    """A penalty or a constraint in CVXPY atoms, and the named caution that says the same."""

    group: str
    penalty: Callable | None = None
    constraint: Callable | None = None
    named: object = None
    is_linear: bool = False


def cases(mdp, rng):
    """Weigh each term by what the best policy gains on a random one, so that it matters."""
    best, uniform = dc.solve(mdp), dc.evaluate(mdp, mdp.allowed / mdp.allowed.sum(axis=1)[:, None])
    c, reference = best.objective - uniform.objective, uniform.occupancy
    visits, taken = reference.sum(axis=1), np.flatnonzero(reference)
    # Features of regions of the model, which the policy can therefore steer.
    regions = np.arange(reference.size) * 30 // reference.size == np.arange(30)[:, None]
    tables = rng.random((30, reference.size)) * (0.2 + regions)
    wanted = tables @ reference.ravel()
    gap = tables @ best.occupancy.ravel() - wanted
    vectors = rng.normal(size=(4, reference.size))
    design = (vectors[:, None] * vectors).reshape(16, -1)
    radius = dc.evaluate(mdp, best.policy, dc.KL(reference)).caution / 2
    cap = (visits.max() + best.occupancy.sum(axis=1).max()) / 2
    cap = min(cap, 3 * visits.max())

    def flat(d):
        return cp.vec(d, order="C")

    def missed(d, k):
        return tables[:k] @ flat(d) - wanted[:k]

    def kl(d):
        return cp.sum(cp.rel_entr(flat(d)[taken], reference.flat[taken]))

    def totals(d):
        return cp.sum(d, axis=1, keepdims=True) @ np.ones((1, mdp.n_actions))

    few, smooth, kinked = "few statistics", "smooth sums", "kinks, caps, many statistics"
    return {
        "max-min": Case(few, lambda d: -50 * c * cp.min(missed(d, 3)), is_linear=True),
        "nash": Case(few, lambda d: -5 * c * cp.sum(cp.log(tables[:3] @ flat(d)))),
        "log-det": Case(
            few, lambda d: -c * cp.log_det(cp.reshape(design @ flat(d), (4, 4), order="C"))
        ),
        "l1-10": Case(
            few, lambda d: c / np.abs(gap[:10]).sum() * cp.norm1(missed(d, 10)), is_linear=True
        ),
        "l2-16": Case(few, lambda d: c / np.linalg.norm(gap[:16]) * cp.norm2(missed(d, 16))),
        "chi-squared": Case(
            smooth,
            lambda d: (
                c
                / 10
                * cp.sum_squares(
                    cp.multiply(d - reference, np.where(reference, reference, 1) ** -0.5)
                )
            ),
            named=c / 10 * dc.ChiSquared(reference),
        ),
        "pair-entropy": Case(
            smooth, lambda d: -c / 4 * cp.sum(cp.entr(d)), named=c / 4 * dc.NegativeEntropy()
        ),
        "state-entropy": Case(
            smooth,
            lambda d: -c * cp.sum(cp.entr(cp.sum(d, axis=1))),
            named=c * dc.NegativeEntropy("states"),
        ),
        "policy-entropy": Case(
            smooth,
            lambda d: c / 4 * cp.sum(cp.rel_entr(d, totals(d))),
            named=c / 4 * dc.NegativeEntropy("policy"),
        ),
        "kl-ball": Case(smooth, None, lambda d: kl(d) <= radius, dc.KL(reference) <= radius),
        "total-variation": Case(
            kinked,
            lambda d: c / 2 * cp.sum(cp.abs(d - reference)),
            named=c * dc.TotalVariation(reference),
            is_linear=True,
        ),
        "state-caps": Case(kinked, None, lambda d: cp.sum(d, axis=1) <= cap, is_linear=True),
        "squares-30": Case(kinked, lambda d: c / (gap @ gap) * cp.sum_squares(missed(d, 30))),
        "huber": Case(
            "no structure", lambda d: c * cp.sum(cp.huber((d - reference) * d.size)) / d.size
        ),
    }


def ours(mdp, case, is_named):
    if case.constraint:
        return dc.solve(
            mdp, None, [case.named if is_named and case.named is not None else case.constraint]
        )
    return dc.solve(mdp, case.named if is_named and case.named else dc.Caution.of(case.penalty))


def by_hand(mdp, case, solver):
    d = cp.Variable(mdp.shape, nonneg=True)
    arrivals = mdp.discount * mdp.transitions.T @ cp.vec(d, order="C")
    constraints = [cp.sum(d, axis=1) == (1 - mdp.discount) * mdp.start + arrivals]
    objective = cp.sum(cp.multiply(mdp.rewards, d)) / (1 - mdp.discount)
    if not mdp.allowed.all():
        constraints.append(d[~mdp.allowed] == 0)
    if case.constraint:
        constraints.append(case.constraint(d))
    else:
        objective -= case.penalty(d)
    return cp.Problem(cp.Maximize(objective), constraints).solve(solver)


def measure(mdp, case, options):
    """Return dualcat's run, its method, and CVXPY's best run."""
    is_named = not options.own
    proven = ours(mdp, case, is_named)
    size = abs(proven.objective) + abs(proven.caution)
    own = run("dualcat", lambda: lambda: ours(mdp, case, is_named), lambda _: True, np.inf, True)
    solvers = [s for s in options.solvers if case.is_linear or s != "HIGHS"]
    rivals = {solver: lambda s=solver: lambda: by_hand(mdp, case, s) for solver in solvers}
    runs = race(
        rivals, lambda found: abs(found - proven.objective) <= 1e-5 * size, options.cap, True
    )
    return own, proven.solver, winner(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=10_000)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=FAMILIES)
    parser.add_argument("--programs", nargs="+")
    parser.add_argument("--solvers", nargs="+", default=["CLARABEL", "HIGHS", "SCS"])
    parser.add_argument("--own", action="store_true", help="write even the named ones in atoms")
    parser.add_argument("--cap", type=float, default=60.0)
    parser.add_argument("--seed", type=int, default=0)
    options, ratios = parser.parse_args(), defaultdict(list)
    for family in options.families:
        rng = np.random.default_rng(options.seed)
        mdp = FAMILIES[family](options.states, DISCOUNT, rng)
        for name, case in cases(mdp, rng).items():
            if name not in (options.programs or [name]):
                continue
            try:
                own, method, rival = measure(mdp, case, options)
            except dc.SolverError as error:
                print(f"{family:15}{name:16}refused: {error}", flush=True)
                continue
            ratio, verdict = rival.seconds / own.seconds, "no ratio"
            if rival.outcome in ("accurate", "stopped"):
                ratios[case.group].append(ratio)
                verdict = f"{'>' * (rival.outcome == 'stopped')}{ratio:.2f}x"
            print(
                f"{family:15}{name:16}{own.seconds:9.4f} s {method:11}{rival.seconds:9.4f} s "
                f"{rival.name:9}{rival.outcome:11}{verdict}",
                flush=True,
            )
    for group, found in ratios.items():
        print(f"{group}: least {min(found):.2f}x, geometric mean {geometric_mean(found):.2f}x")


if __name__ == "__main__":
    main()
