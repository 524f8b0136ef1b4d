"""Checks of the discounted programs, of evaluation and of transfer. Each takes a `Draw`."""

from decimal import Decimal

import cvxpy as cp
import numpy as np
import pytest
from soundness import exact, terms
from soundness.contract import (
    ROUNDING,
    TOLERANCE,
    ULPS,
    accurate,
    answer,
    at_most,
    certified,
    close,
    close_by_state,
    evaluated,
    leeway,
    magnitudes,
)
from soundness.exact import INFINITY, SHORT, decimals

import dualcat as dc


def judge(draw, term, result, optimal=True, floor=0):
    """Hold a result to the contract, and return its policy's occupancy and the slack it had."""
    model, policy = draw.model, draw.lump(result.policy)
    d = model.occupancy(policy)
    assert term.penalty(d) < INFINITY, "breach: the policy is outside the caution's domain"
    optimum, achieved = (model.worth(x) - term.penalty(x) for x in (term.best, d))
    slack = (
        floor + max((x * leeway(draw, 1 / model.leak)).sum() for x in (term.best, d)) / model.leak
    )
    slack += TOLERANCE * term.size(term.best) + ROUNDING / model.leak * term.sensitivity(term.best)
    magnitude = (d * magnitudes(draw)).sum() / model.leak + abs(term.penalty(d))
    if optimal:
        certified(result, optimum, achieved, magnitude + term.sensitivity(term.best))
        accurate(result, optimum, achieved, slack)
        evaluated(draw, result, policy, draw.alike(result.policy))
    else:
        assert 0 <= result.gap < np.inf, f"gap: {result.gap}"
        beyond = optimum - Decimal(result.objective) - Decimal(result.gap)
        at_most("optimum beyond the gap", beyond, ULPS * (magnitude + term.sensitivity(term.best)))
        close("objective", result.objective, achieved, slack + TOLERANCE * term.size(d))
    close("caution", result.caution, term.penalty(d), slack + TOLERANCE * term.size(d))
    return d, slack


def oracle(draw, make, **options):
    term = make(draw, **options)
    # A refusal that is foreseen need not be waited for.
    limit = 2 if term.excuse else draw.time_limit
    solution = answer(lambda: dc.solve(draw.mdp, term.caution, time_limit=limit), term.excuse)
    judge(draw, term, solution)


def plain(draw, program):
    """The residual covers every state, and the multipliers are the other program's variable."""
    model, solution = draw.model, program(draw.mdp).solve(time_limit=draw.time_limit)
    d, slack = judge(draw, terms.plain(draw), solution)
    policy = draw.lump(solution.policy)
    best = np.max([model.values(other, model.rewards) for other in model.policies], axis=0)
    loss = best - model.values(policy, model.rewards)
    at_most(
        "loss beyond the residual", max(loss), Decimal(solution.residual) + ULPS * max(abs(best))
    )
    if program is dc.value_program:
        close("duals", draw.total(solution.duals), d, TOLERANCE + ROUNDING / model.leak)
    else:
        room = model.values(policy, leeway(draw, 1 / model.leak)) + slack + loss
        close_by_state("duals", draw, solution.duals, best, room)


def given_policy(draw):
    """Return a policy for dualcat and the same for the reference."""
    policy = draw.policy()
    return draw.lift(policy), exact.normalised(decimals(policy))


def evaluate(draw):
    padded, policy = given_policy(draw)
    evaluated(draw, dc.evaluate(draw.mdp, padded), policy)


def q_program(draw, program):
    model, (padded, policy) = draw.model, given_policy(draw)
    solution, d = (
        program(draw.mdp, padded).solve(time_limit=draw.time_limit),
        model.occupancy(policy),
    )
    certified(solution, model.worth(d), model.worth(d), (d * magnitudes(draw)).sum() / model.leak)
    evaluated(draw, solution, policy)
    twin = solution.occupancy if program is dc.q_program else solution.q
    assert np.allclose(solution.duals[draw.mdp.allowed], twin[draw.mdp.allowed], 1e-9, 0), "duals"


def successor_features(draw):
    """One feature is the awkward reward, and it must not blur a mask or a tiny one beside it."""
    model, (padded, policy) = draw.model, given_policy(draw)
    tables = [model.rewards.astype(float), terms.danger(draw), 1e-9 * draw.rng.random(draw.shape)]
    solution = dc.successor_program(draw.mdp, padded, draw.lift(np.stack(tables, -1))).solve()
    for k, table in enumerate(map(decimals, tables)):
        values, size = model.values(policy, table), model.values(policy, abs(table))
        varying = model.values(policy, abs(table - Decimal(draw.offset if k == 0 else 0)))
        room = TOLERANCE * varying + ROUNDING / model.leak * size
        close_by_state(
            f"feature {k}", draw, solution.values[:, k], values, room + model.start @ room
        )
        psi = (table + model.discount * model.expect(values)) * draw.allowed
        proven = Decimal(solution.residual) + ULPS * (abs(table) + model.expect(size))
        close_by_state("psi beyond the residual", draw, solution.psi[..., k], psi, proven)


def infeasible_barrier(draw):
    table = np.maximum(terms.danger(draw), draw.pick(1e-6, 0.1))
    least, _ = terms.span(draw.model.vertices, decimals(table))
    shortfall = Decimal(draw.pick(1e-5, 0.5)) + 10 * ROUNDING / draw.model.leak
    with pytest.raises(dc.InfeasibleError):
        dc.solve(
            draw.mdp,
            dc.Barrier(draw.lift(table), float(least * (1 - shortfall))),
            time_limit=draw.time_limit,
        )


def judge_limits(draw, limits, term, solution):
    """The policy keeps every budget, and the prices close the duality gap of a linear program."""
    model = draw.model
    d = model.occupancy(draw.lump(solution.policy))
    for limit in limits:
        at_most("budget's excess", limit.spent(d) - limit.limit, limit.tolerance(term.best))
    prices = list(zip(decimals(solution.prices), limits, strict=True))
    assert all(0 <= price < INFINITY for price, _ in prices), f"prices: {solution.prices}"
    # A limit is known only to rounding, and the objective moves by its price times that.
    floor = sum(
        p * ROUNDING * (abs(b.offset) + abs(b.limit - b.offset) / model.leak) for p, b in prices
    )
    _, slack = judge(draw, term, solution, floor=floor)
    if term.caution is None:
        priced = [
            model.worth(x) - sum(p * (b.spent(x) - b.limit) for p, b in prices)
            for x in model.vertices
        ]
        # The policy may exceed a limit within its tolerance, and earn more than the optimum by it.
        reached = max(model.worth(term.best), model.worth(d))
        best = model.vertices[np.argmax(priced)]
        slack += (best * leeway(draw, 1 / model.leak)).sum() / model.leak
        at_most("prices' duality gap", max(priced) - reached, slack)


def budgets(draw, count=1, margin=None, zero=False, barrier=False):
    limits, points = [], draw.model.vertices
    for _ in range(count):
        share = draw.pick(0.1, 0.5, 2) if margin is None else draw.pick(*margin)
        limits.append(terms.Limit(draw, points, share, zero))
        points = exact.within(points, limits[-1].cost, limits[-1].limit)
    term = (
        terms.barrier(draw, points=points)
        if barrier
        else terms.Term(None, max(points, key=draw.model.worth))
    )
    given = [limit.budget() for limit in limits]
    solution = answer(
        lambda: dc.solve(draw.mdp, term.caution, given, time_limit=draw.time_limit), term.excuse
    )
    judge_limits(draw, limits, term, solution)


def infeasible_budget(draw):
    limit = terms.Limit(draw, draw.model.vertices, 0)
    limit.limit -= draw.pick(30, 10_000) * limit.tolerance(limit.cheapest)
    with pytest.raises(dc.InfeasibleError):
        dc.solve(draw.mdp, constraints=[limit.budget()], time_limit=draw.time_limit)


def subject_to(draw):
    """A budget written in CVXPY, whose solvers keep about eight digits of the data."""
    limit = terms.Limit(draw, draw.model.vertices, draw.pick(0.1, 0.5))
    points = exact.within(draw.model.vertices, limit.cost, limit.limit)
    program = dc.occupancy_program(draw.mdp)
    program = program.subject_to(
        cp.sum(cp.multiply(limit.table, program.variable)) <= float(limit.limit)
    )
    traits, (low, high) = draw.traits, draw.traits.get("scales", (0, 0))
    wide = (
        {"rare", "outlier", "prohibitive"} & set(traits) or high - low > 5 or draw.discount > 0.9999
    )
    wide = wide or limit.offset or abs(traits.get("padding pays", 0) - draw.offset) > 1e9
    solution = answer(
        lambda: program.solve(time_limit=draw.time_limit),
        wide and "the data span more digits than a conic solver keeps",
    )
    judge_limits(draw, [limit], terms.Term(None, max(points, key=draw.model.worth)), solution)


def guarded(draw, makers):
    model, term = draw.model, draw.pick(*makers)(draw)
    draw.traits["caution"] = type(term.caution).__name__
    padded, sources = zip(given_policy(draw), given_policy(draw), strict=True)
    library, rounds = dc.Library(draw.mdp, padded), draw.pick(0, 1, 3)
    result = answer(
        lambda: dc.guarded_transfer(library, draw.mdp, term.caution, rounds), term.excuse
    )
    d, slack = judge(draw, term, result, optimal=False)
    for source in map(model.occupancy, sources):
        lead = model.worth(source) - term.penalty(source) - model.worth(d) + term.penalty(d)
        at_most("a source's lead", lead, slack + TOLERANCE * term.size(d))


def variance_of_a_policy(draw):
    """`evaluate` and CAT's three scopes differ only in where the occupancy starts."""
    model, (padded, policy) = draw.model, given_policy(draw)

    def reference(d):
        spread, blur = model.step_variance(d), ROUNDING * (d * magnitudes(draw)).sum()
        return spread, (TOLERANCE + ROUNDING / model.leak) * spread + blur * (
            2 * SHORT.sqrt(spread) + blur
        )

    by_state = model.leak * model.visits(policy)[:, :, None] * policy
    by_pair = model.discount * np.tensordot(model.chances, by_state, 1)
    for pair in np.ndindex(draw.shape):
        by_pair[pair][pair] += model.leak
    from_start = reference(model.occupancy(policy))
    close("evaluate", dc.evaluate(draw.mdp, padded, dc.Variance()).caution, *from_start)
    appraisal = dc.transfer.appraise(dc.Library(draw.mdp, [padded]), draw.mdp, dc.Variance())
    close("scope policy", appraisal.penalties("policy").item(), *from_start)
    for scope, starts, counts in (
        ("state", by_state[:, None], True),
        ("action", by_pair, draw.allowed),
    ):
        expected = np.array([[reference(d) for d in row] for row in starts])
        got = np.where(
            draw.lift(counts) if scope == "action" else True, appraisal.penalties(scope)[0], 0
        )
        close_by_state(
            f"scope {scope}", draw, got, expected[..., 0] * counts, expected[..., 1] + from_start[1]
        )


def return_spread(draw, policy):
    """Return the variance of the return from each state, and the error allowed in it."""
    model = draw.model
    spread, size = model.return_variance(policy), model.values(policy, magnitudes(draw))
    # Each step's surprise is a difference of values, and so is known only to their rounding.
    noise = (policy * model.expect((ROUNDING * (abs(model.payments) + size)) ** 2)).sum(1)
    blur = model.visits(policy, model.discount**2) @ noise / model.leak
    cross = np.array([2 * SHORT.sqrt(x) for x in spread * blur])
    return spread, (TOLERANCE + ROUNDING / model.leak) * spread + cross + blur


def return_variance(draw):
    padded, policy = given_policy(draw)
    spread, room = return_spread(draw, policy)
    got = dc.return_variance(draw.mdp, padded)
    close_by_state("variance", draw, got, spread, room + draw.model.start @ room)


def return_distribution(draw):
    """Projecting onto atoms keeps the mean, and adds at most `excess_variance`."""
    model, (padded, policy) = draw.model, given_policy(draw)
    got, values = dc.return_distribution(draw.mdp, padded, 21), model.values(policy, model.rewards)
    assert (got.masses >= 0).all(), "masses"
    assert np.allclose(got.masses.sum(1), 1, 0, 1e-9), "masses"
    mean, slack = (
        model.start @ values,
        model.start @ model.values(policy, leeway(draw, 1 / model.leak)),
    )
    # The atoms are placed by their distance from the least return, however remote that is.
    close("mean", got.mean, mean, slack + ROUNDING * Decimal(np.ptp(got.atoms)) / model.leak)
    spread, room = return_spread(draw, policy)
    between = model.start @ (values - mean) ** 2
    added = Decimal(got.variance) - model.start @ spread - between
    room = model.start @ room + slack * (2 * SHORT.sqrt(between) + slack)
    at_most("variance lost", -added, room)
    at_most("variance added", added, Decimal(got.excess_variance) * (1 + TOLERANCE) + room)
