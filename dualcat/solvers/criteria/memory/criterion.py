"""A criterion whose policies are controllers, with a flag for each limit on a chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.chance import BoundChance
from dualcat.cautions.terms import OccupancyError, Separable
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.total import chance_of_hit
from dualcat.evaluation.evaluate import follow, from_start
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.reach import chance_of_reaching
from dualcat.kernels.horizon import plan_back
from dualcat.model.mdp import MDP
from dualcat.progress import tick
from dualcat.solvers.criteria.criterion import Bound, Criterion, aim
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.criteria.horizon import MAX_VALUES, OUTCOMES_PER_TICK, Horizon
from dualcat.solvers.criteria.memory.tails import (
    AverageTail,
    DiscountedTail,
    HorizonTail,
    Tail,
    TotalTail,
)
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.total import TotalReward
from dualcat.solvers.solution import Scale, Solution

MAX_CHANCES = 8
"""Each doubles the states that a policy tells apart."""
LEAST_WEIGHT = 1e-2
"""A tail is evaluated as if it weighed at least this share of the whole."""
TAILS: dict[type[Criterion], type[Tail]] = {
    Discounted: DiscountedTail,
    Horizon: HorizonTail,
    TotalReward: TotalTail,
    AverageReward: AverageTail,
}


class Response(NamedTuple):
    """The best controller at some prices, the bound that it proves, and the size of its values."""

    controller: Controller
    bound: Bound
    size: float


class Measures(NamedTuple):
    """A controller's objective without any caution, its shares `(S, A)`, and its chances."""

    gain: float
    shares: Array
    chances: Array


class WithMemory(Criterion):
    """The criterion `base` under limits. Costs are per unit of `shares`.

    Attributes:
        chances: The limits on chances.
        fines: What a failure costs under each of them.
        memory: A flag for each.
        model: The product of the model and that memory.
    """

    def __init__(self, base: Criterion, chances: Sequence[BoundChance] = ()) -> None:
        super().__init__(base.mdp)
        if len(chances) > MAX_CHANCES:
            raise ModelError(
                f"{len(chances)} limits on chances exceed the limit of {MAX_CHANCES}; join some "
                "of their dangers into one"
            )
        self.base, self.chances, self.fines = base, tuple(chances), np.zeros(len(chances))
        self.advice, self.advice_under_limits = base.advice, base.advice_under_limits
        self.memory = Memory(dangers=tuple(chance.danger for chance in chances))
        # A horizon ends the episode, and with it every chance of failing.
        last = base.horizon or math.inf
        ends = [min(chance.horizon or math.inf, last) for chance in chances]
        self.ends = [int(end) if end < math.inf else None for end in ends]
        self.check_clock(max([1, *filter(None, self.ends)]))
        self.model = self.memory.product(base.mdp)
        self.tail = TAILS[type(base)](base, self.model)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def duration(self) -> float:
        return self.base.duration

    @property
    def is_discounted(self) -> bool:
        return self.base.is_discounted

    @cached_property
    def without_rewards(self) -> WithMemory:
        """The same without rewards, whose responses only keep their costs down."""
        twin = self.fined(self.fines)
        twin.base = self.base.unpaid()
        twin.mdp = twin.base.mdp
        zeros = frozen(np.zeros(self.model.shape))
        twin.model = self.model._sibling(rewards=zeros, outcome_rewards=None)
        twin.tail = type(self.tail)(twin.base, twin.model)
        return twin

    def fined(self, fines: Array) -> WithMemory:
        twin = object.__new__(WithMemory)
        vars(twin).update(vars(self), fines=fines)
        return twin

    def charged(self, costs: Array) -> WithMemory:
        return WithMemory(self.base.charged(costs), self.chances)

    def shares(self, found: Solution) -> Array:
        return self.base.shares(found)

    def error_in(self, visits: Array) -> OccupancyError:
        return self.base.error_in(visits)

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> Solution:
        return self.base.respond(relative, guess, costs)

    def bound(
        self, costs: Array, values: Array, policy: Any, soft: Separable | None, tolerance: float
    ) -> Bound:
        return self.response(costs, tolerance).bound

    def response(self, costs: Array, tolerance: float) -> Response:
        """Return the controller with the best objective less the `costs` and the fines."""
        costs = np.where(self.mdp.allowed, costs, 0.0)
        key = np.concatenate([costs.ravel(), self.fines, [tolerance]])
        return self.tail.remembered("response", key, partial(self._closely, costs, tolerance))

    def measure(self, controller: Controller, has_shares: bool = True) -> Measures:
        """Return the figures of a controller that has these flags; its shares only if wanted."""
        base, n_states, memory = self.base, self.mdp.n_states, controller.memory
        run = Run(self.mdp, controller, self.model if len(memory.shares) == 1 else None)
        visits, mass, step = np.zeros(run.model.shape), run.model.start, 0
        chances = np.zeros(len(self.chances))
        for end in sorted({run.clock, *filter(None, self.ends)}):
            more, mass = run.forward(base.discount ** np.arange(step, end), step, mass)
            visits, step = visits + more, end
            for bit in (bit for bit, own in enumerate(self.ends) if own == end):
                chances[bit] = mass @ memory.flagged(bit, n_states)
        then, weight = np.empty(0) if base.horizon else controller.at(step), base.discount**step
        for bit in (bit for bit, own in enumerate(self.ends) if own is None):
            hits = np.broadcast_to(memory.flagged(bit, n_states)[:, None], run.model.shape)
            find = partial(chance_of_hit, run.model, then, hits)
            chances[bit] = mass @ self.tail.remembered(f"{bit} {memory.passing}", then, find)
        gain, later = self.tail.measure(run.from_mass(mass), then, has_shares)
        visits = run.folded(visits) * base.counts_steps
        if base.rewards.ndim == 3:
            earned = run.model.start @ run.back(0 * mass, base.rewards, base.discount)[0]
        else:
            earned = np.vdot(visits, base.rewards)
        shares = visits / base.duration + weight * run.folded(later)
        return Measures(float(earned) + weight * gain, shares, chances)

    def evaluate(
        self, policy: Any, caution: BoundCaution, tolerance: float, **hints: Any
    ) -> Solution:
        base, closely = self.base, hints.get("closely")

        def stationary(model: MDP, table: Array) -> Solution:
            criterion = base if model is self.mdp else base.on(model)
            # The discount shrinks the errors of what follows a clock.
            slack = 1 / max(base.discount ** len(getattr(policy, "steps", ())), LEAST_WEIGHT)
            none, rough = BoundCaution(model.shape), closely and closely * slack
            return criterion.evaluate(table, none, tolerance * slack, closely=rough)

        if not isinstance(policy, Controller) or base.horizon:
            found = stationary(self.mdp, policy)
        elif policy.memory.size == 1 and not len(policy.steps):
            found = stationary(self.mdp, policy.at(0))
        else:
            run = Run(self.mdp, policy)
            found = follow(run, stationary, base.discount, base.counts_steps / base.duration)
            top = float(np.abs(found.values).max(where=np.isfinite(found.values), initial=0.0))
            # After a clock the policy may only be keeping safe, so its values there set no scale.
            size = min(top, found._gap_scale.size) if not run.clock else top
            noise = self._rounding(run.clock, max(top, found._residual_scale.size))
            floor = found._gap_scale.floor + noise
            gap = base.discount**run.clock * found.error + noise
            scales = {"_gap_scale": Scale(size, floor), "_residual_scale": Scale(top, floor)}
            found = replace(found, gap=gap, **scales)  # type: ignore[arg-type]
        if self.fines.any():
            # Even where a table holds the policy, its priced values depend on the flags.
            found = replace(found, _controller=found._as_controller())
        return replace(found, caution=caution.value(self.shares(found))) if caution else found

    def chances_of(self, found: Solution) -> list[float]:
        if not self.chances:
            return []
        return self.chances_in(Run(self.mdp, found._as_controller()))

    def chances_in(self, run: Run) -> list[float]:
        """Return a run's chances of failing. The flags play no part, so this checks them too."""
        pairs = zip(self.chances, self.ends, strict=True)
        return [chance_of_reaching(run, 1.0 * chance.danger, end) for chance, end in pairs]

    def _closely(self, costs: Array, tolerance: float) -> Response:
        for relative in (aim(self.mdp, tolerance) / 5, 0.0):
            found = self._response(costs, relative, tolerance)
            if found.bound.residual <= tolerance * found.size / 2 + found.bound.noise:
                break
        return found

    def _response(self, costs: Array, relative: float, tolerance: float) -> Response:
        if self.fines.any():
            return self._planned(costs, relative, tolerance)
        best = self.base.respond(relative, None, costs)
        controller = best._as_controller().with_flags(self.memory.dangers)
        return Response(controller, Bound.of(best), best._gap_scale.size)

    def _planned(self, costs: Array, relative: float, tolerance: float) -> Response:
        """Induct backward from the tail, with each fine falling due at its chance's last step."""
        base, model, n_states = self.base, self.model, self.mdp.n_states
        due: dict[int | None, Array] = {}
        for bit in np.flatnonzero(self.fines).tolist():
            fine = self.fines[bit] * self.memory.flagged(bit, n_states)
            due[self.ends[bit]] = due.get(self.ends[bit], 0.0) + fine
        later = self.tail.respond(costs, due.get(None, 0 * model.start), relative, tolerance)
        clock = self.check_clock(max([later.clock, *filter(None, due)]))
        weights = base.discount ** np.arange(clock + 1.0)
        values = weights[-1] * later.values + later.ending
        if costs.ndim == 3:
            # Costs of the visits at each step are not discounted.
            rewards, weights = weights[:-1, None, None] * base.rewards - costs, np.ones(clock)
        else:
            rewards = (base.rewards - costs / base.duration) * base.counts_steps
        rewards = frozen(self.mdp.restrict(rewards).reshape(-1, *self.mdp.shape))
        actions = np.empty((clock, model.n_states), np.min_scalar_type(model.n_actions))
        # Once every flag is up nothing more is at stake, and the plain optimum takes over.
        live, top = model.n_states - n_states, later.size
        if later.actions is not None:
            settled, actions[:, live:] = later.values[None, live:], later.actions[live:]
        else:
            plain = self.tail.remembered("plain", costs, partial(base.respond, 0.0, None, costs))
            settled, actions[:, live:], top = plain.values, plain.actions, plain._gap_scale.size
        ending = later.ending[live:]
        stride = 1 + OUTCOMES_PER_TICK // model.dynamics.n_outcomes
        stops = sorted({*range(0, clock, stride), clock, *filter(None, due)}, reverse=True)
        for end, first in pairwise(stops):
            if end in due:
                values, ending = values - due[end], ending - due[end][live:]
            paid, rest = (frozen(x[first:end] if len(x) > 1 else x) for x in (rewards, settled))
            known = paid, frozen(weights[first:end]), rest, frozen(ending)
            top = max(top, plan_back(model.dynamics.rows, *known, values, actions[first:end]))
            tick("values", top * first / clock)
        noise = self._rounding(clock, top + self.fines.sum())
        error, duals = later.error + noise, self.memory.from_start(values)
        bound = Bound(from_start(self.mdp, duals) + error, error, duals, noise)
        controller = Controller(self.mdp.shape, self.memory, frozen(actions), later.actions)
        return Response(controller, bound, later.size or top)

    def _rounding(self, steps: int, size: float) -> float:
        return 2 * (digits(self.mdp) + self.mdp.n_actions * EPSILON) * steps * size

    def check_clock(self, clock: int) -> int:
        """Return a number of steps, unless a table for each would take too much memory."""
        if clock * (n_states := self.memory.size * self.mdp.n_states) > MAX_VALUES:
            raise ModelError(
                f"the policy would need a clock of {clock:,} steps for {n_states:,} states and "
                f"flags, above the limit of {MAX_VALUES:,} in all; give each Chance a shorter "
                "horizon, or lower the discount"
            )
        return clock
