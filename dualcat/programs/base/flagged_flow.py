"""The variables and constraints with which a program over visits states its limits on chances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.evaluation.memory.controller import Controller
from dualcat.model.mdp import MDP
from dualcat.model.tables import outflow_matrix, policy_of, uniform_over
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.criteria.undiscounted.components import moves
from dualcat.solvers.criteria.undiscounted.total import TotalReward

if TYPE_CHECKING:
    import cvxpy as cp

LEAST_WEIGHT = 1e-8
"""Under a discount, a chance of ever failing is followed step by step until γᵗ is this small."""


class FlaggedFlow:
    """A flow in the model whose states include the flags, tied to a program's own variables.

    The variable `steps` is the chance of each flagged pair at each step of the clock. The program's
    flow must contain those visits, and what is left of it is then a flow from where they end. For a
    chance of ever failing, `transit` carries them on into a stationary flow `ending`.

    Args:
        criterion: With its chances.
        usable: The `(S, A)` mask of the pairs that may be taken.
    """

    def __init__(self, criterion: WithMemory, usable: Array) -> None:
        self.criterion, self.base, self.model = criterion, criterion.base, criterion.model
        self.copies, self.is_endless = criterion.memory.size, None in criterion.ends
        self.usable, self.clock = usable, max(end or 0 for end in criterion.ends)
        if self.is_endless and (discount := self.base.discount) < 1:
            cut = math.ceil(math.log(LEAST_WEIGHT) / math.log(discount)) if discount else 1
            self.clock = max(self.clock, cut)
        criterion.check_clock(self.clock)

    def pose(self, own: Sequence[cp.Variable]) -> tuple[list[cp.Variable], list[cp.Constraint]]:
        """Return the new variables, and their constraints with the chances' limits last."""
        import cvxpy as cp

        model, size, clock = self.model, self.model.allowed.size, self.clock
        leaving, arriving = outflow_matrix(model), model.transitions.T
        fold = sparse.hstack([sparse.eye_array(self.usable.size)] * self.copies, "csr")
        flat = [cp.vec(variable, order="C") for variable in own]
        variables, constraints, visited = [], [], 0.0

        def flow(name: str, count: int, pairs: Array) -> cp.Variable:
            variables.append(variable := cp.Variable(count * size, name=name, nonneg=True))
            if len(closed := np.flatnonzero(~np.resize(pairs, count * size))):
                constraints.append(variable[closed] == 0)
            return variable

        def mass(step: int) -> cp.Expression | Array:
            return arriving @ steps[(step - 1) * size : step * size] if step else model.start

        if clock:
            steps = flow("steps", clock, self.usable)
            constraints.append(step_by_step(model, clock, steps))
            visited = sparse.kron(self._weights(), fold, "csr") @ steps
        is_total, is_average = isinstance(self.base, TotalReward), not self.base.counts_steps
        if self.is_endless:
            restful = self.base.havens.pairs if isinstance(self.base, TotalReward) else self.usable
            transit, ending = flow("transit", 1, self.usable), flow("ending", 1, restful)
            balance = leaving - arriving
            constraints += [
                leaving @ ending + balance @ transit == mass(clock),
                balance @ ending == 0,
            ]

        if self.base.horizon:
            constraints.append(flat[0][: clock * self.usable.size] == visited)
        elif self.is_endless and is_average:
            constraints.append(flat[0] == fold @ ending)
        elif self.is_endless and is_total:
            constraints.append((flat[0] - visited - fold @ transit)[self._counted()] == 0)
        else:
            constraints.append((flat[is_average] - visited)[self._counted()] >= 0)
        for bit, (chance, end) in enumerate(
            zip(self.criterion.chances, self.criterion.ends, strict=True)
        ):
            flagged = 1.0 * self.criterion.memory.flagged(bit, len(self.usable))
            constraints.append(flagged @ (mass(end) if end else leaving @ ending) <= chance.limit)
        return variables, constraints

    def controller(self, found: Sequence[Array], fallback: Array, least: float) -> Controller:
        """Return the policy of the values of the program's variables and then of ours.

        It follows `fallback` `(S, A)` after the clock, wherever no flow exceeds `least`.
        """
        shape, count = self.model.shape, bool(self.clock) + 2 * self.is_endless
        own, ours = list(found[:-count]), [x.reshape(-1, *shape) for x in found[-count:]]
        usable = np.resize(self.usable, shape)

        def read(flow: Array, otherwise: Array) -> Array:
            return policy_of(flow * (flow > least) * usable, np.resize(otherwise, flow.shape))

        safe = uniform_over(self.usable | ~self.usable.any(axis=1, keepdims=True))
        visits = ours[0] if self.clock else np.empty((0, *shape))
        steps = read(visits, safe)
        if self.base.horizon:
            later = np.tile(
                self.base.policy_of(own, np.resize(safe, own[0].shape), least), (1, self.copies, 1)
            )
            steps, then = np.concatenate([steps, later[self.clock :]]), None
        elif self.is_endless:
            then = read(ours[-1][0], read(ours[-2][0], fallback))
        else:
            visited = (self._weights() @ visits.reshape(self.clock, -1)).reshape(-1, *safe.shape)
            own[not self.base.counts_steps] = own[not self.base.counts_steps] - visited.sum(axis=0)
            own[0] = own[0] * self.usable
            then = np.resize(self.base.policy_of(own, fallback, least), shape)
        return Controller(self.base.mdp.shape, self.criterion.memory, frozen(steps), then)

    def _weights(self) -> sparse.csr_array:
        """Return how each step's visits enter the program's variable."""
        if self.base.horizon:
            return sparse.eye_array(self.clock, format="csr")
        weights = self.base.discount ** np.arange(self.clock) / self.base.duration
        return sparse.csr_array(weights[None])

    def _counted(self) -> Array:
        """Return the pairs whose visits the program's variable counts; it leaves out resting."""
        if not isinstance(self.base, TotalReward):
            return np.arange(self.usable.size)
        return np.flatnonzero(moves(self.base.mdp.dynamics) | ~self.base.havens.pairs)


def step_by_step(mdp: MDP, horizon: int, x: cp.Expression) -> cp.Constraint:
    """Return Σₐ x₀ = μ and Σₐ xₜ₊₁ = Pᵀxₜ, for the flat chances x of each pair at each step."""
    leaving = sparse.kron(sparse.eye_array(horizon), outflow_matrix(mdp), "csr")
    arriving = sparse.kron(sparse.eye_array(horizon, k=-1), mdp.transitions.T, "csr")
    return (leaving - arriving) @ x == np.pad(mdp.start, (0, (horizon - 1) * mdp.n_states))
