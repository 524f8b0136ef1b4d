"""The DICE family and CAT on logs of random MDPs, judged on the true model.

Run it as `python benchmarks/logged_study.py [FIGURE.png]`; it takes about three minutes.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
from log_populations import play, uniform
from scipy import optimize

import dualcat as dc

MODELS, SIZES = 200, (10, 50, 200, 2000)
STATES, ACTIONS, DISCOUNT, STEPS = 50, 4, 0.95, 50
LEAK, LIMIT, DELTA = 1 - DISCOUNT, 0.1, 0.05


def random_mdp(rng):
    """Each pair has four successors. The goal pays 1 and ends; it is the hardest state to reach."""
    moves = np.zeros((STATES, ACTIONS, STATES))
    successors = rng.random((STATES, ACTIONS, STATES - 1)).argsort(axis=2)[..., :4]
    np.put_along_axis(moves, successors, rng.dirichlet(np.ones(4), (STATES, ACTIONS)), axis=2)
    moves[-1] = np.eye(STATES)[-1]
    # Column g holds each state's best discounted chance of reaching g.
    reach = np.eye(STATES)
    for _ in range(60):
        reach = np.maximum(np.eye(STATES), DISCOUNT * (moves @ reach).max(axis=1))
    goal = np.where(reach[0] > 0, reach[0], np.inf).argmin()
    moves[goal] = np.eye(STATES)[-1]
    return dc.MDP(moves, np.eye(STATES)[goal], DISCOUNT, np.eye(STATES)[0])


def earned(mdp, policy):
    return dc.evaluate(mdp, policy).expected_return


def logging_policy(mdp, quality):
    """Mix the optimum with a random walk, to earn this share of the difference between them."""
    best, walk = dc.solve(mdp).policy, uniform(mdp)
    aim = quality * earned(mdp, best) + (1 - quality) * earned(mdp, walk)
    share = optimize.brentq(lambda p: earned(mdp, p * best + (1 - p) * walk) - aim, 0, 1, xtol=1e-4)
    return share * best + (1 - share) * walk


def logged(mdp, rows):
    return dc.from_log(rows, DISCOUNT, like=mdp, reward_range=(0, 1), autoreset=False)


def chi_squared(log, alpha):
    return alpha / (2 * LEAK) * dc.ChiSquared(log.occupancy)


def optidice(mdp, rng):
    """Yield each method's gain over the logging policy, as a share of the oracle's."""
    best = dc.solve(mdp).objective
    for quality in (0.9, 0.5):
        logging = logging_policy(mdp, quality)
        base = earned(mdp, logging)
        for size in SIZES:
            log = logged(mdp, play(mdp, logging, size, STEPS, rng))
            cautions = {
                "empirical optimum": None,
                "χ²": chi_squared(log, 1 / size),
                "KL": 1 / (size * LEAK) * dc.KL(log.occupancy),
            }
            for name, caution in cautions.items():
                gain = earned(mdp, dc.solve(log.mdp, caution)) - base
                yield f"gain, logging quality {quality}", name, size, gain / (best - base)


def margin(log, solution, cost, radius):
    """Return about how far the cost per step can rise within a KL `radius` of the log's steps."""
    dynamics, logging = log.mdp.dynamics, log.occupancy
    values = dc.evaluate(log.mdp.with_rewards(cost), solution).values
    errors = cost.ravel()[dynamics.pairs] + DISCOUNT * values[dynamics.successors]
    squares = dynamics.mean((errors - values[dynamics.origins]) ** 2)
    return np.sqrt(2 * radius * np.sum(solution.occupancy**2 / logging.clip(1e-12) * squares))


def coptidice(mdp, rng):
    """Yield each method's true cost per step and true return, or NaN where it finds no policy."""
    cost = rng.random(mdp.shape)
    cost[np.arange(STATES), rng.integers(ACTIONS, size=STATES)] = cost[-1] = 0
    budget, walk = [dc.Budget(cost, LIMIT)], dc.evaluate(mdp, uniform(mdp))
    best = dc.solve(mdp, constraints=budget).objective
    logging = dc.solve(mdp, 0.3 * dc.KL(walk.occupancy), budget).policy
    for size in SIZES:
        rows = play(mdp, logging, size, STEPS, rng)
        log = logged(mdp, rows.assign(cost=cost[rows["state"], rows["action"]]))
        seen, caution = log.cost("cost"), chi_squared(log, 1 / size)
        found = {"logging policy": logging}
        try:
            found["empirical optimum"] = dc.solve(log.mdp, None, [dc.Budget(seen, LIMIT)])
            found["χ²"] = careful = dc.solve(log.mdp, caution, [dc.Budget(seen, LIMIT)])
            lowered = LIMIT - margin(log, careful, seen, 0.1 / size)
            found["χ² with a margin"] = dc.solve(log.mdp, caution, [dc.Budget(seen, lowered)])
        except dc.InfeasibleError:
            pass
        for name in ("logging policy", "empirical optimum", "χ²", "χ² with a margin"):
            yield "no policy within the limit", name, size, name not in found
            if name in found:
                true = dc.evaluate(mdp, found[name])
                spent = np.vdot(true.occupancy, cost)
                yield "cost", name, size, spent
                yield "over the limit", name, size, spent > LIMIT + 1e-6
                yield "return under the limit, as a share", name, size, true.objective / best


def dualdice(mdp, rng):
    """Yield the errors of the ratios' estimate, and of importance sampling with the true policy."""
    logging, target = logging_policy(mdp, 0.5), logging_policy(mdp, 0.9)
    truth = earned(mdp, target)
    for size in SIZES:
        rows = play(mdp, logging, size, STEPS, rng)
        odds = pd.Series((target / logging)[rows["state"], rows["action"]]).groupby(rows["episode"])
        returns = (rows["reward"] * DISCOUNT ** odds.cumcount()).groupby(rows["episode"]).sum()
        weighted = np.average(returns, weights=odds.prod())
        ratios = logged(mdp, rows).estimate(target).value
        yield "absolute error", "ratios", size, abs(ratios - truth)
        yield "absolute error", "weighted importance sampling", size, abs(weighted - truth)


def smodice(mdp, rng):
    """Yield the return of imitating the optimum's states from a random walk's log."""
    expert = dc.solve(mdp)
    for size in SIZES:
        log = logged(mdp, play(mdp, uniform(mdp), size, STEPS, rng))
        seen, shown = log.occupancy.sum(axis=1), expert.occupancy.sum(axis=1)
        shown, unpaid = 0.99 * shown + 0.01 * seen, log.mdp.with_rewards(np.zeros(STATES))
        ratio = np.log(np.divide(shown, seen, out=np.ones(STATES), where=seen > 0))
        found = {
            "logging policy": log.policy,
            "log-ratio reward, α = 1": dc.solve(unpaid.with_rewards(ratio), chi_squared(log, 1)),
            "KL and χ²": dc.solve(unpaid, dc.KL(shown) + 1 / size * dc.ChiSquared(log.occupancy)),
        }
        for name, policy in found.items():
            yield "imitation, as a share", name, size, earned(mdp, policy) / expert.objective
        # Without d ≥ 0, the first program is one linear system.
        flow, logging = log.mdp.flow_matrix.toarray(), log.occupancy.ravel()
        paid = ratio.repeat(ACTIONS)
        prices = np.linalg.lstsq(flow * logging @ flow.T, flow @ (logging * paid), rcond=None)[0]
        negative = -np.minimum(logging * (1 + paid - prices @ flow), 0).sum()
        yield "closed form has a negative occupancy", "share of logs", size, negative > 1e-9


def transfer(mdp, rng):
    """Yield the true gap and breaches of CAT, whose four sources avoid other states than danger."""
    *others, danger = (mdp.mask(rng.choice(range(1, STATES - 1), 5, False)) for _ in range(5))
    sources = [dc.solve(mdp.with_rewards(mdp.rewards - each[:, None])).policy for each in others]
    caution, logging = 0.05 * dc.Barrier(danger, DELTA), logging_policy(mdp, 0.5)
    try:
        best = dc.solve(mdp, caution).objective
    except dc.InfeasibleError:
        return
    exact = dc.cat(dc.Library(mdp, sources), mdp, caution)
    for size in SIZES:
        log = logged(mdp, play(mdp, logging, size, STEPS, rng))
        model, library = log.mdp, dc.Library(log.mdp, [log.restricted(each) for each in sources])
        found = {
            "CAT, true model": exact,
            "CAT": dc.cat(library, model, caution),
            "GPI": dc.gpi(library, model),
        }
        try:
            found["oracle of the log"] = dc.solve(model, caution)
        except dc.InfeasibleError:
            yield "barrier: no policy", "oracle of the log", size, 1
        for name, policy in found.items():
            gap = best - dc.evaluate(mdp, policy, caution).objective
            yield "barrier: gap", name, size, gap
            yield "barrier: breached", name, size, gap == np.inf


def worst(values):
    return np.sort(values)[: len(values) // 20].mean()


def plot(figures, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
    gains, colours = figures["gain, logging quality 0.9"], {}
    panels = [
        (gains, np.mean, "Mean gain over the logging policy", 0),
        (gains, worst, "Gain in the worst 5%", 0),
        (figures["cost"], np.mean, "Mean true cost, and its limit", LIMIT),
    ]
    for ax, (methods, statistic, title, level) in zip(axes, panels, strict=True):
        for name in (name for name in methods if name != "logging policy"):
            heights = [statistic(methods[name][size]) for size in SIZES]
            ax.plot(
                SIZES, heights, "o-", c=colours.setdefault(name, f"C{len(colours)}"), label=name
            )
        ax.axhline(level, color="gray", linestyle=":")
        ax.set(title=title, xscale="log", xlabel="logged episodes")
    lines = {line.get_label(): line for ax in axes for line in ax.lines[:-1]}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    figures = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for seed in range(MODELS):
        mdp = random_mdp(np.random.default_rng(seed))
        # The worst 5% of the first study needs more models than the others' means do.
        others = [coptidice, dualdice, smodice, transfer] * (seed < MODELS / 2)
        for part, study in enumerate([optidice, *others]):
            for figure, name, size, value in study(mdp, np.random.default_rng([seed, part + 1])):
                figures[figure][name][size].append(value)
    for figure, methods in figures.items():
        statistics = {"barrier: gap": [np.median], "barrier: no policy": [len]}.get(
            figure, [np.mean]
        )
        for statistic in statistics + [worst] * figure.startswith("gain"):
            table = pd.DataFrame(methods).T.map(statistic, na_action="ignore")
            print(f"\n{figure} ({statistic.__name__})\n{table.round(3).to_string()}")
    if len(sys.argv) > 1:
        plot(figures, sys.argv[1])


if __name__ == "__main__":
    main()
