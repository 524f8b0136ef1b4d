"""Where a policy can stay for ever, and from where it can get there."""

from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.kernels.components import (
    PATIENCE,
    approach,
    components_of,
    end_components,
    entries_of,
    labels_of,
    prune_dead_ends,
    prune_pockets,
    spread_distances,
)
from dualcat.model.dynamics import Dynamics
from dualcat.model.graph import first_pairs
from dualcat.model.tables import policy_matrix

OUTSIDE = -1


class Blocks:
    """The strongly connected components of some pairs, each after all that it can reach.

    Attributes:
        order: The states block by block, each mostly after its successors.
        offsets: Where each block starts among them.
        labels: Each state's block.
    """

    def __init__(self, dynamics: Dynamics, permitted: Array) -> None:
        offsets = dynamics.offsets
        if np.count_nonzero(permitted) == np.count_nonzero(offsets[1:] != offsets[:-1]):
            # Every pair with outcomes is permitted, so the graph needs no filtered copy.
            self.order, self.offsets = dynamics.find_components()
        else:
            first, states = first_pairs(dynamics), np.arange(dynamics.n_states, dtype=np.uint32)
            self.order, self.offsets = components_of(
                first, dynamics.rows, _flags(permitted), states, states
            )
        self.labels = labels_of(self.order, self.offsets)


class Components:
    """The maximal end components: sets within which some pairs can stay and go anywhere.

    Args:
        dynamics: The model's outcomes.
        permitted: The `(S, A)` mask of pairs that may be taken.
        blocks: Those of these pairs or of more, if known, which shorten the search.

    Attributes:
        pairs: The mask of those that stay within their state's component.
        states: The mask of states that are in a component.
        labels: Each state's component, named after one of its states, or `OUTSIDE`.
    """

    def __init__(self, dynamics: Dynamics, permitted: Array, blocks: Blocks | None = None) -> None:
        kept = _flags(permitted)
        labels = np.zeros(dynamics.n_states, np.uint32) if blocks is None else blocks.labels.copy()
        self.states = end_components(first_pairs(dynamics), dynamics.rows, kept, labels)
        self.pairs = kept.reshape(dynamics.shape)
        self.labels = np.where(self.states, labels.view(np.int32), OUTSIDE)

    def highest(self, per_state: Array) -> Array:
        """Return in each state the largest entry of its component, and 0 outside them."""
        members, starts, places = self._groups
        tops = np.maximum.reduceat(per_state[members], starts)
        return np.append(tops, 0.0)[places]

    def touching(self, states: Array) -> Array:
        """Return the mask of the components that hold one of `states`."""
        return self.highest(states) > 0

    @cached_property
    def _groups(self) -> tuple[Array, Array, Array]:
        """The states component by component, where each component starts, and each state's."""
        members = np.flatnonzero(self.states)
        members = members[self.labels[members].argsort(kind="stable")]
        is_first = np.diff(self.labels[members], prepend=OUTSIDE) != 0
        places = np.full(len(self.labels), OUTSIDE)
        places[members] = is_first.cumsum() - 1
        return members, np.flatnonzero(is_first), places


def moves(dynamics: Dynamics) -> Array:
    """Return the `(S, A)` mask of pairs that can lead to another state."""
    mask = np.zeros(dynamics.shape, dtype=bool)
    mask.ravel()[dynamics.pairs[dynamics.origins != dynamics.successors]] = True
    return mask


def graph(dynamics: Dynamics, weights: Array) -> sparse.csr_array:
    """Return the `(S, S)` sum of each state's rows, weighted by an `(S, A)` policy or mask."""
    return policy_matrix(weights) @ dynamics.matrix


def may_lead_to(dynamics: Dynamics, permitted: Array, targets: Array) -> Array:
    """Return the mask of the states that permitted pairs may lead to `targets`."""
    return _steps_to(dynamics, _flags(permitted), targets) > 0


def heading_for(dynamics: Dynamics, permitted: Array, targets: Array) -> Array:
    """Return permitted actions that lead toward `targets`, for the other states that have such."""
    first, kept = first_pairs(dynamics), _flags(permitted & ~targets[:, None])
    pairs = first[:-1].copy()
    approach(first, dynamics.rows, kept, _steps_to(dynamics, kept, targets), 0, pairs)
    return (pairs - first[:-1]).view(np.int32)


def sure_pairs(dynamics: Dynamics, permitted: Array, havens: Components) -> Array:
    """Return the permitted pairs after which a policy can still reach `havens` for certain."""
    first, kept, n = first_pairs(dynamics), _flags(permitted | havens.pairs), dynamics.n_states
    entries, pairs = entries_of(first, dynamics.rows, kept, 0, n), kept.reshape(dynamics.shape)
    staying, rounds = None, count(1)
    while True:
        spread_distances(entries, kept, steps := havens.states.astype(np.uint32))
        if not pairs[lost := steps == 0].any() and (staying is not None or not lost.any()):
            return pairs if staying is None else pairs | (staying & ~lost[:, None])
        if staying is None:
            # Without the pairs that stay put, dead ends are pruned in one pass.
            staying = pairs & ~moves(dynamics) & ~havens.pairs
            pairs &= ~staying
        pairs[lost] = False
        states = np.arange(n, dtype=np.uint32)
        if not next(rounds) % PATIENCE:
            prune_pockets(first, dynamics.rows, entries, kept, states, havens.states)
        prune_dead_ends(first, entries, kept, states, 0, np.zeros(n, np.uint32))


def _steps_to(dynamics: Dynamics, kept: Array, targets: Array) -> Array:
    entries = entries_of(first_pairs(dynamics), dynamics.rows, kept, 0, dynamics.n_states)
    spread_distances(entries, kept, steps := targets.astype(np.uint32))
    return steps


def _flags(pairs: Array) -> Array:
    """Return a flat copy of a mask, which a kernel may change."""
    return np.array(pairs, dtype=bool, order="C").ravel()
