"""The storage of a learner's estimates, which grows with what it visits."""

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.kernels.transfer.temporal import (
    BLOCK,
    BLOCKS_PER_STEP,
    STATUS,
    Memory,
    Rates,
    read_sources,
)
from dualcat.transfer.library import Library

MAX_BYTES = 2 * 1024**3
BATCH_BYTES = 32 * 1024**2
LONGEST_BATCH = 8192
"""Steps between two returns to Python, where Ctrl-C takes effect."""


class Estimates:
    """A `Memory` that makes room for itself.

    Args:
        allowed: The `(S, A)` mask, which is shared: an environment may reveal it as it goes.
        n_features: K.
        rates: The constants of the run. Σ takes room only if its rate is positive.
    """

    def __init__(self, allowed: Array, n_features: int, rates: Rates) -> None:
        n_states, n_actions = allowed.shape
        side = n_features if rates.covariance else 0
        self.rates, self.block_bytes = rates, 8 * n_actions * (n_features + side**2 + 1)
        self._check_room(1 + BLOCKS_PER_STEP)
        self.memory = Memory(
            means=np.zeros((1, n_actions, n_features)),
            covariances=np.zeros((1, n_actions, side, side)),
            visits=np.zeros((1, n_actions)),
            blocks=np.zeros(1, BLOCK),
            newest=np.zeros(n_states, np.int32),
            allowed=allowed,
            weights=np.zeros((0, n_features)),
            status=np.array([(-1, 1, 0)], STATUS),
            errors=np.zeros(n_features),
        )

    @property
    def n_blocks(self) -> int:
        """The number of blocks in use."""
        return int(self.memory.status["blocks"][0])

    @property
    def visited(self) -> Array:
        """The states in which anything was learned."""
        return frozen(np.flatnonzero(self.memory.newest))

    def add_source(self, weights: Array) -> None:
        """Start a source as a copy of the latest, from this guess at its task's weights."""
        self.memory = self.memory._replace(weights=np.vstack([self.memory.weights, weights]))
        self.memory.status["source"] += 1
        self.memory.status["revision"] += 1

    def reserve(self, steps: int) -> int:
        """Make room for a batch of at most `steps` steps, and return its length."""
        affordable = max(1, BATCH_BYTES // (BLOCKS_PER_STEP * self.block_bytes))
        steps, memory = min(steps, affordable, LONGEST_BATCH), self.memory
        needed = self.n_blocks + BLOCKS_PER_STEP * steps
        if needed > len(memory.blocks):
            self._check_room(needed)
            size, grown = min(2 * needed, MAX_BYTES // self.block_bytes), {}
            for name in ("means", "covariances", "visits", "blocks"):
                old = getattr(memory, name)[: self.n_blocks]
                grown[name] = np.zeros((size, *old.shape[1:]), old.dtype)
                grown[name][: len(old)] = old
            self.memory = memory._replace(**grown)
        return steps

    def library(self, states: Array, starts: Array) -> Library:
        """Return the sources on these states, given `(S,)` weights on where episodes start."""
        memory, used = self.memory, self.n_blocks
        rows, actions = read_sources(memory, self.rates.beta, states)
        return Library.learned(
            memory.means[:used],
            memory.covariances[:used] if self.rates.covariance else None,
            rows=rows,
            policies=actions,
            discount=self.rates.discount,
            start=starts[states] / starts[states].sum(),
            allowed=memory.allowed[states],
            states=states,
        )

    def _check_room(self, n_blocks: int) -> None:
        if n_blocks * self.block_bytes > MAX_BYTES:
            raise ModelError(
                f"the estimates would exceed {MAX_BYTES / 1024**3:g} GB, at {self.block_bytes:,} "
                "bytes for each state that a task visits; use fewer features or tasks, or "
                "covariance_rate=0 to learn no Σ"
            )
