"""Checks of the criteria with a horizon or without a discount. Each takes a `Draw`."""

from decimal import Decimal

import numpy as np
from soundness import exact
from soundness.contract import (
    OFFSET,
    ROUNDING,
    TOLERANCE,
    accurate,
    answer,
    certified,
    close,
    close_by_state,
    felt,
    leeway,
    magnitudes,
)
from soundness.discounted import given_policy
from soundness.exact import DUST, INFINITY, decimals

import dualcat as dc

# Doubles cannot prove six digits for a chain that takes about this many steps to settle.
SLOW = 10**8 // 2


def lump_steps(draw, policy):
    return np.array([draw.lump(step) for step in policy])


def sums(model, table, terminal, steps, policy=None):
    """Return the expected discounted sums `(steps, S)` of `table`, at best or under `policy`."""
    return model.induction(
        lambda t, v: table + model.discount * model.expect(v), terminal, steps, policy
    )


def judge_horizon(draw, model, solution, terminal, each, size):
    """`each` is the error that a visit to each pair may add, and `size` its reward's size."""
    steps, policy = len(solution.values), lump_steps(draw, solution.policy)
    best, values = (sums(model, model.rewards, terminal, steps, p) for p in (None, policy))
    room = sums(model, each, TOLERANCE * abs(terminal), steps, policy)
    magnitude = model.start @ sums(model, size, abs(terminal), steps, policy)[0]
    certified(solution, model.start @ best[0], model.start @ values[0], magnitude)
    accurate(solution, model.start @ best[0], model.start @ values[0], model.start @ room[0])
    close_by_state("values", draw, solution.values.T, best.T, room.T + model.start @ room[0])
    return policy


def horizon(draw):
    model, steps, terminal = draw.model, draw.pick(1, 3, 8), draw.rng.normal(size=draw.shape[0])
    solution = dc.finite_horizon_program(draw.mdp, steps, draw.lift(terminal)).solve()
    policy = judge_horizon(
        draw, model, solution, decimals(terminal), leeway(draw, steps), magnitudes(draw)
    )
    here = model.start
    if all(map(draw.alike, solution.policy)):
        for occupancy, step in zip(solution.occupancy, policy, strict=True):
            expected, here = here[:, None] * step, here @ model.chain(step)
            close("occupancy", draw.total(occupancy), expected, TOLERANCE * expected)


def reach_probability(draw):
    model, (padded, policy), steps = draw.model, given_policy(draw), draw.pick(1, 10, 100)
    target = np.arange(draw.shape[0]) == draw.pick(1, draw.shape[0] - 2, draw.shape[0] - 1)
    chain, chance = model.chain(policy), decimals(target)
    for _ in range(steps):
        chance = np.where(target, 1, chain @ chance)
    got = dc.reach_probability(draw.mdp, padded, draw.lift(target), steps)
    close("chance", got, model.start @ chance, TOLERANCE * (model.start @ chance))


def entropic(draw):
    model, steps = draw.model, draw.pick(1, 4)
    beta = draw.traits["beta"] = draw.pick(0, -1e-9, -0.1, -1, -50, 1e-9, 1)
    padded, fixed = draw.pick((None, None), given_policy(draw))
    solution = dc.entropic_program(draw.mdp, beta, steps, padded).solve()

    def utilities(policy):
        values = [0 * model.start]
        for t in reversed(range(steps)):
            aversion = Decimal(beta) * (model.discount**t if t else 1)
            returns, q = model.payments + model.discount * values[-1], 0 * model.rewards
            for pair in np.ndindex(draw.shape):
                q[pair] = exact.utility(model.chances[pair], returns[pair], aversion)
            if policy is None:
                values.append(np.where(draw.allowed, q, -INFINITY).max(1))
            else:
                values.append(
                    np.array(
                        [exact.utility(*row, aversion) for row in zip(policy[t], q, strict=True)]
                    )
                )
        return np.array(values[:0:-1]), exact.utility(model.start, values[-1], Decimal(beta))

    policy = lump_steps(draw, solution.policy) if fixed is None else [fixed] * steps
    values, achieved = utilities(policy)
    optimum = utilities(None)[1] if fixed is None else achieved
    # A utility feels a rare outcome far more than the mean does, so its own size counts too.
    nothing = 0 * model.start
    shift = sums(model, 0 * model.rewards + Decimal(draw.offset), nothing, steps, policy)
    room = sums(model, leeway(draw, steps), nothing, steps, policy) + TOLERANCE * abs(
        values - shift
    )
    magnitude = model.start @ sums(model, magnitudes(draw), nothing, steps, policy)[0]
    certified(solution, optimum, achieved, magnitude + abs(achieved))
    accurate(solution, optimum, achieved, model.start @ room[0])
    close_by_state("values", draw, solution.values.T, values.T, room.T + model.start @ room[0])


def settling(model, policy, deviation, waits=True):
    """Return about how many steps a policy takes to settle; without `waits`, how many moves."""
    counted = 1 if waits else 1 - model.chain(policy).diagonal()
    return max((abs(deviation) * counted).sum(1)) + 1


def slow(draw, model, runs, waits):
    """Excuse a model in which some policy settles too slowly. Among copies, waiting is moving."""
    waits = waits or draw.padding == "copies"
    steps = max(
        settling(model, p, run[1], waits) for p, run in zip(model.policies, runs, strict=True)
    )
    return steps > SLOW and "a policy takes about 1e8 steps or more to settle"


def judge_gain(draw, model, program, field, varying, waits, floor=0):
    """Check a solution whose `field` is the best long-run reward per step."""
    runs = [model.long_run(policy) for policy in model.policies]
    paid = [(policy * model.rewards).sum(1) for policy in model.policies]
    best = np.max([limit @ r for (limit, _), r in zip(runs, paid, strict=True)], axis=0)
    excuse = slow(draw, model, runs, waits)
    bias = max(max(abs(deviation @ r)) for (_, deviation), r in zip(runs, paid, strict=True))
    if field == "gain" and bias > 10 * SLOW * max(abs(best)):
        excuse = "a bias is about 1e9 times the gain or more"
    solution = answer(lambda: program.solve(time_limit=draw.time_limit), excuse)
    policy, optimum = draw.lump(solution.policy), model.start @ best
    limit, deviation = model.long_run(policy)
    steps, size = min(settling(model, policy, deviation), SLOW), model.expect(abs(model.payments))
    each = (policy * (TOLERANCE * varying + ROUNDING * steps * size)).sum(1)
    rewards, room = (
        (policy * model.rewards).sum(1),
        limit @ each + floor + OFFSET * abs(Decimal(draw.offset)),
    )
    # Copies that break a tie differently lump to no one policy, so only the optimum is known.
    alike = draw.alike(solution.policy)
    achieved = model.start @ limit @ rewards if alike else optimum
    certified(solution, optimum, achieved, model.start @ limit @ (policy * size).sum(1))
    accurate(solution, optimum, achieved, model.start @ room)
    close_by_state(field, draw, getattr(solution, field), best, room + model.start @ room)
    if alike and field == "gain":
        close_by_state(
            "bias",
            draw,
            solution.bias,
            deviation @ rewards,
            abs(deviation) @ each + room + model.start @ room,
        )
        close(
            "occupancy",
            draw.total(solution.occupancy),
            (model.start @ limit)[:, None] * policy,
            TOLERANCE,
        )


def average(draw):
    judge_gain(
        draw, draw.model, dc.average_reward_program(draw.mdp), "gain", felt(draw), waits=True
    )


def chance(draw):
    """Once both sets absorb, the chance of success is the long-run share of time in success."""
    n = draw.shape[0]
    reach, avoid = (np.arange(n) == s for s in draw.rng.permutation([n - 2, n - 1]))
    reach, avoid = draw.pick((reach, avoid), (reach, None), (None, avoid))
    given = {name: mask for name, mask in (("reach", reach), ("avoid", avoid)) if mask is not None}
    success, steps = ~avoid if reach is None else reach, draw.pick(None, None, 6)
    ended = np.any(list(given.values()), axis=0)[:, None, None]
    chances = np.where(ended, np.eye(n)[:, None], draw.chances)
    paid = success[:, None, None] * np.ones(chances.shape) * (steps is None)
    model = exact.Model(chances, paid, 1, draw.start, draw.allowed)
    draw.traits |= {"sets": list(given), "horizon": steps}
    program = dc.chance_program(
        draw.mdp, horizon=steps, **{k: draw.lift(v) for k, v in given.items()}
    )
    if steps:
        judge_horizon(draw, model, program.solve(), decimals(success), model.rewards, model.rewards)
    else:
        # The chance of staying safe is 1 less another, and so is known only to the rounding of 1.
        floor = ROUNDING if reach is None else 0
        judge_gain(draw, model, program, "values", model.rewards, waits=False, floor=floor)


def total(draw):
    """No cycle earns, so a total is the bias where the gain is 0, and else it is −∞."""
    model = draw.model

    def totals(policy, run):
        gain, bias = (matrix @ (policy * model.rewards).sum(1) for matrix in run)
        return np.where(gain < -DUST, -INFINITY, bias)

    runs = [model.long_run(policy) for policy in model.policies]
    best = np.max([totals(*pair) for pair in zip(model.policies, runs, strict=True)], axis=0)
    program = dc.total_reward_program(draw.mdp)
    solution = answer(
        lambda: program.solve(time_limit=draw.time_limit), slow(draw, model, runs, waits=False)
    )
    policy, begins = draw.lump(solution.policy), model.start > 0
    limit, deviation = run = model.long_run(policy)
    steps = min(settling(model, policy, deviation), SLOW)
    room = abs(deviation) @ (policy * leeway(draw, steps)).sum(1)
    optimum, achieved = (model.start[begins] @ x[begins] for x in (best, totals(policy, run)))
    from_start = model.start @ room if optimum > -INFINITY else 0
    close_by_state("values", draw, solution.values, best, room + from_start)
    if optimum == -INFINITY:
        close("objective", solution.objective, optimum, 0)
        return
    certified(
        solution,
        optimum,
        achieved,
        model.start @ abs(deviation) @ (policy * magnitudes(draw)).sum(1),
    )
    accurate(solution, optimum, achieved, from_start)
    if draw.alike(solution.policy):
        visits = ((model.start @ deviation) * (limit.diagonal() < DUST))[:, None] * policy
        close("visits", draw.total(solution.occupancy), visits, TOLERANCE * (1 + visits))
