"""Following a controller through its clock, in the model whose states include its memory."""

from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.targets import Pursuit, Targets
from dualcat.kernels.horizon import follow_back, follow_forward
from dualcat.model.mdp import MDP

NOTHING_LOST = frozen(np.empty((0, 0)))


class Run:
    """A controller in a model.

    Attributes:
        clock: The number of steps that have a table of their own.
        pursuit: What follows a memory of `Targets`, whose product is too large to build; else None.
    """

    def __init__(self, mdp: MDP, controller: Controller, model: MDP | None = None) -> None:
        self.mdp, self.controller, self.clock = mdp, controller, len(controller.steps)
        self.pursuit, self._model = None, model
        if model is None and isinstance(memory := controller.memory, Targets):
            self.pursuit = Pursuit(mdp, memory, controller.steps, controller.then)

    @cached_property
    def model(self) -> MDP:
        """The product of the model and the memory, which has N = M·S states.

        With `Targets`, it has only the outcomes of the actions that follow the clock.
        """
        if self.pursuit:
            return self.pursuit.chain()
        return self._model or self.controller.memory.product(self.mdp)

    def forward(
        self,
        weights: Array,
        first: int = 0,
        mass: Array | None = None,
        lost: Array = NOTHING_LOST,
    ) -> tuple[Array, Array]:
        """Return the weighted visits `(N, A)` of some steps, and the mass `(N,)` after them.

        Args:
            weights: One for each step to take.
            first: The step to begin with.
            mass: Where episodes are at that step; by default the start.
            lost: The share of each pair's mass that goes no further.
        """
        steps = frozen(self.controller.schedule(first + len(weights))[first:])
        if self.pursuit:
            return self.pursuit.forward(steps, weights, mass, lost)
        mass, visits = self.model.start if mass is None else mass, np.zeros(self.model.shape)
        if len(steps):
            rows = self.model.dynamics.rows
            mass = follow_forward(rows, steps, frozen(weights), frozen(lost), frozen(mass), visits)
        return visits, mass

    def add_each_step(self, weight: float, visits: Array) -> None:
        """Add each step's chance of each pair, times `weight`, to `visits` `(clock, S, A)`."""
        rows, mass, weights = self.model.dynamics.rows, self.model.start, frozen(np.full(1, weight))
        for table, row in zip(frozen(self.controller.steps), visits, strict=True):
            own = row if self.model is self.mdp else np.zeros(self.model.shape)
            mass = follow_forward(rows, table[None], weights, NOTHING_LOST, frozen(mass), own)
            if own is not row:
                row += self.folded(own)

    def back(self, last: Array, rewards: Array, discount: float, kept: int = 2) -> Array:
        """Return the values `(kept, N)` of the first steps, given those after the clock's `last`.

        `rewards` are `(S, A)` or `(clock, S, A)`. Without a clock, every row is `last`.
        """
        values, tables = np.tile(last, (kept, 1)), frozen(rewards.reshape(-1, *self.mdp.shape))
        if self.clock:
            steps = frozen(self.controller.steps)
            follow_back(self.model.dynamics.rows, tables, discount, steps, values)
        return values

    def folded(self, table: Array) -> Array:
        """Add up a table over the product's states, whatever the memory."""
        return frozen(table.reshape(-1, self.mdp.n_states, *table.shape[1:]).sum(axis=0))

    def spread(self, table: Array) -> Array:
        """Return a table over the model's states as one over the product's."""
        return np.concatenate([table] * self.controller.memory.size)

    def from_mass(self, mass: Array) -> MDP:
        """Return the product, started from where episodes are."""
        return self.model._sibling(start=frozen(mass))
