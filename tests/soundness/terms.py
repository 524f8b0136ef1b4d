"""Cautions and budgets drawn for a model, each with its exact meaning and its exact optimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import cvxpy as cp
import numpy as np
from soundness import exact
from soundness.contract import ROUNDING, TOLERANCE, felt, magnitudes
from soundness.exact import DUST, INFINITY, SHORT, decimals

import dualcat as dc


@dataclass
class Term:
    """A caution for dualcat, and what the reference knows of it.

    Attributes:
        best: The optimal occupancy.
        penalty: c·ρ of an occupancy.
        size: What the tolerance is a share of, beside the return, at an occupancy.
        sensitivity: How far the penalty moves there for each relative change in its inputs.
        excuse: Why the problem may be refused, if it may.
    """

    caution: dc.Caution | None
    best: np.ndarray
    penalty: Callable = lambda d: 0
    size: Callable = lambda d: 0
    sensitivity: Callable = lambda d: 0
    excuse: str | None = None


def above(number):
    """Round up to a float, so that a limit which can be met stays so."""
    return float(number) if float(number) >= number - DUST else math.nextafter(number, math.inf)


def stake(draw):
    """Return what the plain optimum feels, which tells a light caution from a heavy one."""
    return max(float((plain(draw).best * felt(draw)).sum() / draw.model.leak), 1e-9)


def span(points, table):
    """Return the least and the greatest ⟨d, table⟩."""
    amounts = [(d * table).sum() for d in points]
    return min(amounts), max(amounts)


def danger(draw):
    """Draw weights `(S, A)` in [0, 1]: on states or on pairs, a mask or graded."""
    shape = draw.pick(draw.shape, (draw.shape[0], 1))
    marks = draw.rng.random(shape) < 0.5
    marks[1, 0] = True
    return marks * draw.pick(1, draw.rng.random(shape)) * np.ones(draw.shape)


def plain(draw):
    return Term(None, max(draw.model.vertices, key=draw.model.worth))


def barrier(draw, weight=None, margin=None, points=None):
    """`margin` is the share of the way from the least danger to the most at which δ lies."""
    model, table, points = draw.model, danger(draw), points or draw.model.vertices
    weight = stake(draw) * (weight or draw.pick(1e-2, 1))
    c, weights, margin = Decimal(weight), decimals(table), margin or draw.pick(0.1, 0.5)
    least, most = span(points, weights)
    if least > 0.9:
        table, weights, least, most = table / 2, weights / 2, least / 2, most / 2
    delta = Decimal(above(least + Decimal(margin) * max(most - least, Decimal("0.01"))))
    draw.traits |= {"weight": weight, "least": float(least), "delta": float(delta)}

    def penalty(x):
        return -c * SHORT.ln(delta - x) if x < delta else INFINITY

    best = model.best_mixture(points, weights, penalty, lambda m: delta - c / m if m > 0 else -1)
    lost = delta - least < 1e4 * float(ROUNDING / model.leak * least)
    return Term(
        weight * dc.Barrier(draw.lift(table), float(delta)),
        best,
        lambda d: penalty((d * weights).sum()),
        lambda d: c,
        lambda d: 30 * c * delta / (delta - (d * weights).sum()),
        "the room under the barrier is lost in rounding" if lost else None,
    )


def variance(draw):
    """The objective is convex in the occupancy, so a deterministic policy is best."""
    model, unit = draw.model, stake(draw) * (1 - draw.discount)
    weight = draw.traits["weight"] = draw.pick(1, 10 * stake(draw) / unit**2)
    c = Decimal(weight)

    def penalty(d):
        return c * model.step_variance(d)

    def sensitivity(d):
        size = (d * magnitudes(draw)).sum()
        return c * size * (2 * SHORT.sqrt(model.step_variance(d)) + ROUNDING * size)

    best = max(model.vertices, key=lambda d: model.worth(d) - penalty(d))
    return Term(weight * dc.Variance(), best, penalty, penalty, sensitivity)


def kl(draw):
    weight = draw.traits["weight"] = stake(draw) * draw.pick(1e-4, 0.1, 1, 100)
    c, d = Decimal(weight), draw.model.occupancy(exact.normalised(decimals(draw.policy())))
    copies = len(draw.known) // draw.shape[0]
    shares = d.astype(float) / copies
    padded, expert = draw.lift(shares), decimals(shares) * copies
    padded[len(draw.known) :] = 0
    best, excuse = draw.model.best_under_kl(c, expert, d), None
    if ROUNDING * (magnitudes(draw).max() + 1) > c * draw.model.leak**2 / 100:
        excuse = "the largest value's rounding exceeds the temperature"
    elif draw.padding and draw.discount > 1 - 1e-5:
        excuse = "a large model's Newton system is singular to rounding"
    return Term(
        weight * dc.KL(padded),
        best,
        lambda d: c * exact.divergence(d, expert),
        lambda d: c,
        lambda d: c,
        excuse,
    )


def users(draw):
    """A user's own caution: the squared distance of a statistic from an aim."""
    table, aim = draw.rng.normal(size=draw.shape), draw.rng.normal()
    weight = draw.traits["weight"] = stake(draw) * draw.pick(1e-6, 1, 1, 1e4)
    c, weights, centre = Decimal(weight), decimals(table), Decimal(aim)
    best = draw.model.best_mixture(
        draw.model.vertices, weights, lambda x: c * (x - centre) ** 2, lambda m: centre + m / c / 2
    )
    caution = weight * dc.Caution([draw.lift(table)], lambda x: cp.square(x[0] - aim))
    return Term(
        caution,
        best,
        lambda d: c * ((d * weights).sum() - centre) ** 2,
        lambda d: c,
        lambda d: 10 * c,
    )


class Limit:
    """A budget, in any unit, whose costs may share an offset or include a prohibitive one.

    `margin` is the share of the way from the least cost to the plain optimum's at which the limit
    lies. With `zero`, the first action is free and the limit is 0.
    """

    def __init__(self, draw, points, margin, zero=False):
        unit = draw.pick(1e-6, 1e6) if draw.sometimes(0.3) else 1
        table = unit * draw.rng.uniform(0.1, 1, draw.shape)
        if zero:
            table[:, 0] = 0
        if draw.sometimes(0.4):
            place = draw.pick((0, 1), (1, 1), (-1, 1 if zero else 0))
            table[place] = draw.traits["prohibitive"] = unit * draw.pick(1e6, 1e12)
        offset = unit * draw.pick(1e4, -1e8, 1e8) if draw.sometimes(0.3) and not zero else 0
        self.table, self.cost = draw.lift(table + offset), decimals(table + offset)
        self.unit, self.offset = Decimal(unit), Decimal(offset)
        self.cheapest = min(points, key=self.spent)
        least, free = self.spent(self.cheapest), self.spent(max(points, key=draw.model.worth))
        self.limit = Decimal(above(least + Decimal(margin) * min(free - least, self.unit)))
        draw.traits |= {"cost unit": unit, "cost offset": offset, "limit": float(self.limit)}

    def spent(self, d):
        return (d * self.cost).sum()

    def tolerance(self, d):
        """Return the excess allowed: a share of the ordinary costs, and of those that `d` pays."""
        matters = max(self.unit, self.spent(d) - self.offset)
        return TOLERANCE * matters + ROUNDING * abs(self.offset)

    def budget(self):
        return dc.Budget(self.table, float(self.limit))
