"""The structured solver beside its peers, at equal accuracy and on one thread each.

    python benchmarks/solvers.py [--seed K] [--quick] [--models FOLDER] [TABLE ...]

It prints Markdown tables, and exits with status 1 if an answer of dualcat's is not confirmed.
"""

import argparse
import os
from functools import partial
from pathlib import Path

for variable in ("OMP", "OPENBLAS", "NUMBA", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"

import cvxpy as cp
import numba
import numpy as np
import peers
from families import FAMILIES, MORE_FAMILIES
from racing import race, run, winner

import dualcat as dc

DISCOUNTS = (0.9, 0.99, 0.999)
CVXPY_CAP = 20.0
MARKS = {
    "accurate": "",
    "stopped": " (stopped)",
    "inaccurate": " (inaccurate)",
    "failed": " (failed)",
}


def build(family, n_states, discount, seed):
    return (FAMILIES | MORE_FAMILIES)[family](n_states, discount, np.random.default_rng(seed))


def rebuilt(mdp):
    return dc.MDP(mdp.transitions, mdp.rewards, mdp.discount, mdp.start, allowed=mdp.allowed)


def ours(mdp, answer, *arguments, **options):
    fresh = rebuilt(mdp)
    return lambda: getattr(dc.solve(fresh, *arguments, **options), answer)


def checked(own):
    if own.outcome != "accurate":
        raise SystemExit(f"dualcat's answer is {own.outcome}")
    return own


def ratio(own, peer):
    value = peer.seconds / own.seconds
    return f"{'≥ ' * (peer.outcome == 'stopped')}{value:.{int(value < 20)}f}×"


def table(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def summary(ratios):
    print(f"\nLeast {min(ratios):.1f}×; geometric mean {np.exp(np.mean(np.log(ratios))):.1f}×.")


def plain_contenders(mdp):
    found = {f"MPI k={k}": partial(peers.quantecon, mdp, "mpi", k) for k in (20, 80, 300, 10, 5)}
    found |= {method.upper(): partial(peers.quantecon, mdp, method) for method in ("pi", "vi")}
    found |= {f"mdpsolver {u}": partial(peers.mdpsolver_mpi, mdp, u) for u in ("standard", "gs")}
    return found | {s: partial(peers.value_lp, mdp, s) for s in ("CLARABEL", "ECOS", "HIGHS")}


def bellman_check(mdp):
    """Return a test of values, and their size. SciPy confirms the values that it compares with."""
    exact = dc.solve(mdp, tolerance=1e-14).values
    q = mdp.restrict(mdp.rewards + mdp.discount * (mdp.transitions @ exact).reshape(mdp.shape))
    if np.abs(q.max(axis=1) - exact).max() / mdp.leak > 1e-6:
        raise SystemExit("dualcat's values do not solve the Bellman equation")
    return (lambda values: np.abs(values - exact).max() <= 1.05e-6), np.abs(exact).max()


def duel(mdp, names=None):
    """Race some peers for the optimal values. Return the cell, its ratio and the nearest rivals."""
    is_accurate, size = bellman_check(mdp)
    time = partial(run, is_accurate=is_accurate, on_cpu=True)
    own = checked(time("dualcat", partial(ours, mdp, "values", tolerance=1e-6 / size), cap=600))
    contenders = plain_contenders(mdp)
    contenders = {name: contenders[name] for name in names or contenders}
    runs = race(contenders, is_accurate, min(30 * own.seconds, 8 * own.seconds + 0.5), on_cpu=True)
    peer = winner(runs)
    rivals = sorted((each for each in runs if each.outcome == "accurate"), key=lambda r: r.seconds)
    cell = f"{1e3 * own.seconds:.{int(own.seconds < 0.1)}f} ms, {ratio(own, peer)}"
    cell += f" {peer.name}" * (peer.outcome == "accurate")
    return cell, peer.seconds / own.seconds, [each.name for each in rivals] or None


def plain(seed, quick):
    sizes = (10**4,) if quick else (10**4, 10**5)
    table("Optimal values and policy", "Family", "γ", *(f"{n:,} states" for n in sizes))
    ratios = []
    for family in FAMILIES | MORE_FAMILIES:
        models = [build(family, n_states, 0.9, seed) for n_states in sizes]
        for discount in DISCOUNTS:
            cells, names = [], None
            for mdp in models:
                cell, times, rivals = duel(mdp.with_discount(discount), names)
                cells.append(cell)
                ratios.append(times)
                # The nearest rivals go on to the next size.
                names = (rivals or ["MPI k=80", "mdpsolver gs"])[:3]
            row(family, discount, *cells)
    summary(ratios)


def million(seed, quick):
    n_states = 10**5 if quick else 10**6
    table(f"{n_states:,} states, γ = 0.9", "Family", "dualcat")
    for family in ("grid", "shuffled_walls", "garnet", "reacher"):
        row(family, duel(build(family, n_states, 0.9, seed), ["MPI k=10", "MPI k=5"])[0])


def public(folder):
    """Each model pays its property's reward, or else 1 for each step in its goal."""
    from public_models import TUNED

    table("Public models", "Model", "States", *(f"γ = {discount}" for discount in DISCOUNTS))
    ratios, names = [], ["MPI k=20", "MPI k=80", "MPI k=5", "MPI k=300", "mdpsolver gs"]
    for file, constants, measure, goal, _ in (TUNED[k] for k in (0, 2, 4, 6, 7, 8, 11)):
        model = dc.io.load_model(folder / file, 0.9, constants=constants or None)
        paid = 1.0 * model.where(goal)
        if measure.startswith("R"):
            paid = model.paying(measure.split('"')[1]).rewards * (-1 if "min" in measure else 1)
        mdp = model.mdp.with_rewards(paid / np.abs(paid).max())
        cells, found, _ = zip(*(duel(mdp.with_discount(d), names) for d in DISCOUNTS), strict=True)
        ratios += found
        row(f"{file} {constants}".strip(), f"{mdp.n_states:,}", *cells)
    summary(ratios)


def binding_cost(mdp, rng, share):
    """A cost on a fifth of the pairs; a limit `share` of the way from its least to the optimum."""
    draws = rng.random(mdp.shape)
    # On a tiny model, the optimum would often avoid such a cost already.
    cost = draws if mdp.n_states < 100 else 1.0 * (draws < 0.2)
    least = -dc.solve(mdp.with_rewards(-cost)).objective * mdp.leak
    return cost, least + share * (np.sum(dc.solve(mdp).occupancy * cost) - least)


def task(kind, mdp, seed):
    """Return a function that makes dualcat's caution and budgets, and the peers."""
    rng, on = np.random.default_rng([seed, 1]), mdp.allowed
    weight, conic = mdp.leak * np.abs(dc.solve(mdp).values).max(), ("CLARABEL", "ECOS")
    if kind == "barrier":
        cost, delta = binding_cost(mdp, rng, 0.5)
        make = lambda: (weight * dc.Barrier(cost, delta), [])
        peer = partial(peers.oracle, caution=lambda d: -weight * cp.log(delta - cost[on] @ d))
    elif kind == "KL":
        expert = dc.evaluate(mdp, on / on.sum(axis=1, keepdims=True)).occupancy
        make = lambda: (weight * dc.KL(expert), [])
        peer = partial(peers.oracle, caution=lambda d: weight * cp.sum(cp.rel_entr(d, expert[on])))
    elif kind == "own caution":
        cost, limit = binding_cost(mdp, rng, 0.0)
        make = lambda: (dc.Caution([cost], lambda x: 50 * weight * cp.square(x[0] - limit)), [])
        peer = partial(
            peers.oracle, caution=lambda d: 50 * weight * cp.square(cost[on] @ d - limit)
        )
    elif kind == "variance":
        scaled, conic = 1 / np.var(mdp.rewards), (*conic, "HIGHS")
        make, peer = (
            lambda: (scaled * dc.Variance(), []),
            partial(peers.variance_oracle, weight=scaled),
        )
    else:
        costs = [binding_cost(mdp, rng, 0.75) for _ in range(3 * (kind == "three budgets"))]
        make, conic = lambda: (None, [dc.Budget(*pair) for pair in costs]), (*conic, "HIGHS")
        peer = partial(peers.oracle, constraints=lambda d: [c[on] @ d <= b for c, b in costs])
    return make, {solver: partial(peer, mdp, solver) for solver in conic}


def objective_check(mdp, make):
    """Return a test of an objective: within 1e-6 of the size of the answer."""
    exact = dc.solve(mdp, *make(), tolerance=1e-7)
    return lambda value: abs(value - exact.objective) <= 1e-6 * np.abs(exact.values).max()


def oracles(kind, seed, quick):
    n_states = 10**3 if quick else 10**4
    table(f"Oracle with {kind}, {n_states:,} states", "Family", "γ", "dualcat", "CVXPY", "Ratio")
    ratios = []
    for place, family in enumerate(FAMILIES):
        mdp = build(family, n_states, DISCOUNTS[(place + len(kind) + seed) % 3], seed)
        make, contenders = task(kind, mdp, seed)
        is_accurate = objective_check(mdp, make)
        own = checked(run("dualcat", partial(ours, mdp, "objective", *make()), is_accurate, 600))
        peer = winner(race(contenders, is_accurate, CVXPY_CAP))
        theirs = f"{peer.seconds:.3g} s, {peer.name}{MARKS[peer.outcome]}"
        row(family, mdp.discount, f"{own.seconds:.3g} s", theirs, ratio(own, peer))
        ratios.append(peer.seconds / own.seconds)
    summary(ratios)


def tiny(seed, quick):
    table("Ten states, building the model included", "Oracle", "dualcat", "CVXPY", "Ratio")
    for kind in ("no caution", "barrier", "KL", "variance", "three budgets", "own caution"):
        times = []
        for index in range(3 if quick else 8):
            mdp = dc.domains.garnet(10, 3, seed=np.random.default_rng([seed, index]))
            array, make, contenders = mdp.transitions.toarray(), *task(kind, mdp, seed + index)
            try:
                is_accurate = objective_check(mdp, make)
            except dc.InfeasibleError:
                continue

            def call(mdp=mdp, transitions=array, make=make):
                return dc.solve(dc.MDP(transitions, mdp.rewards, 0.9), *make()).objective

            own = checked(run("dualcat", lambda call=call: call, is_accurate, 60))
            times.append((own.seconds, winner(race(contenders, is_accurate, 60)).seconds))
        own, theirs = 1e3 * np.mean(times, axis=0)
        row(kind, f"{own:.2f} ms", f"{theirs:.2f} ms", f"{theirs / own:.1f}×")


def scaling(seed, quick):
    columns = "Family", "States", "Plain", "Barrier", "In plain solves", "Barrier's memory"
    table("The barrier at scale, γ = 0.99", *columns)
    for family in ("grid", "walls"):
        for n_states in (10**4, 10**5) if quick else (10**5, 10**6):
            mdp = build(family, n_states, 0.99, seed)
            make, _ = task("barrier", mdp, seed)
            alone = checked(run("plain", partial(ours, mdp, "objective"), np.isfinite, 600))
            both = checked(
                run("barrier", partial(ours, mdp, "objective", *make()), np.isfinite, 600)
            )
            times = f"{alone.seconds:.3g} s", f"{both.seconds:.3g} s"
            share = f"{both.seconds / alone.seconds:.1f}"
            row(family, f"{mdp.n_states:,}", *times, share, f"{both.megabytes:.0f} MB")


def cores(seed, quick):
    n_states = 10**5 if quick else 10**6
    table(f"A second thread, {n_states:,} states, γ = 0.99", "Family", "One", "Two", "Gain")
    for family in ("garnet", "grid"):
        mdp, times = build(family, n_states, 0.99, seed), []
        for numba.config.NUMBA_NUM_THREADS in (2, 1):
            prepare = partial(ours, mdp, "objective")
            times.append(checked(run("dualcat", prepare, np.isfinite, 600)).seconds)
        row(family, f"{times[1]:.3g} s", f"{times[0]:.3g} s", f"{times[1] / times[0]:.2f}×")


TABLES = {
    "plain": plain,
    "million": million,
    "barrier": partial(oracles, "barrier"),
    "kl": partial(oracles, "KL"),
    "budgets": partial(oracles, "three budgets"),
    "tiny": tiny,
    "scaling": scaling,
    "cores": cores,
}


def warm_up():
    """Compile every kernel, and let each library do its first-call work, before any fork."""
    for family in ("shuffled_grid", "garnet", "queue"):
        mdp = build(family, 200, 0.9, 0)
        for kind in ("barrier", "KL"):
            make, contenders = task(kind, mdp, 0)
            dc.solve(mdp, *make())
        contenders["CLARABEL"]()()
    for name, prepare in plain_contenders(mdp).items():
        if name != "HIGHS":  # Its thread pool would not survive the fork.
            prepare()()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="smaller models")
    parser.add_argument("--models", type=Path, help="the folder that public_models.py takes")
    options = parser.parse_args()
    warm_up()
    if options.models:
        public(options.models)
    for name in options.tables or ([] if options.models else TABLES):
        TABLES[name](options.seed, options.quick)
