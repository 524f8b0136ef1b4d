"""Where each choice of a model checker's model goes in the `(S, A)` table of an MDP."""

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.checkers.explicit import Explicit
from dualcat.model.dynamics import PAIRS_PER_ROW, Dynamics, check_size, most_pairs
from dualcat.model.labels import Labels

UNNAMED = "[]"
"""The action of a choice without a name, as the PRISM language writes it."""


@dataclass(frozen=True)
class Layout:
    """A file's choices as the pairs of an MDP.

    Attributes:
        dynamics: The outcomes of the pairs.
        actions: The labels of the actions.
        owners: The file's state for which each state stands: itself, unless splitting added it.
        pairs: The pair of each of the file's choices.
        loops: The pairs that keep a state without choices where it is.
        branches: The file's branch behind each outcome, or -1 where there is none.
    """

    dynamics: Dynamics
    actions: Labels
    owners: Array
    pairs: Array
    loops: Array
    branches: Array

    @property
    def steps(self) -> Array:
        """The pairs that take a step in the file's model, as those that splitting adds do not."""
        return np.concatenate([self.pairs, self.loops])


def lay_out(model: Explicit, split: bool) -> Layout:
    """Return the layout of a model; `split` allows added states where the table would be sparse."""
    counts = np.diff(model.choices)
    owners, stuck = np.arange(len(counts)), np.flatnonzero(counts == 0)
    # A row is a choice of the file's or, after those, an added one with a single target.
    states = np.concatenate([np.repeat(owners, counts), stuck])
    slots = np.concatenate([_positions(counts), np.zeros_like(stuck)])
    added, width, n_steps = stuck, max(int(counts.max()), 1), len(states)
    actions: Labels = range(width)
    if len(owners) * width > (PAIRS_PER_ROW * n_steps if split else most_pairs(n_steps)):
        if not split:
            raise ModelError(
                f"state {counts.argmax()} has {width:,} choices and the average state "
                f"{counts.mean():.1f}, so tables of states by actions would be too large; for the "
                "chance of ever reaching a set or a total reward, use split=True"
            )
        actions = range(max(4, 2 * n_steps // len(owners)))
        while slots.max() >= len(actions):
            owners, states, slots, links = _split(owners, states, slots, len(actions))
            added = np.concatenate([added, links])
    elif named := _by_name(model, states, 2 * width):
        actions, slots = named
    shape = len(owners), len(actions)
    check_size(shape, len(model.targets) + len(added))
    pairs, n_choices = states * len(actions) + slots, len(model.actions)
    dynamics, branches = _outcomes(model, pairs, added, shape)
    return Layout(dynamics, actions, owners, pairs[:n_choices], pairs[n_choices:n_steps], branches)


def _positions(counts: Array) -> Array:
    """Return 0, 1, … within each of some consecutive groups."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _by_name(model: Explicit, states: Array, most: int) -> tuple[Labels, Array] | None:
    """Return the names as actions and each row's, if they are few and tell all choices apart."""
    names = [name or UNNAMED for name in (*model.action_names, "")]
    codes = np.append(model.actions, np.full(len(states) - len(model.actions), len(names) - 1))
    used = list(dict.fromkeys(names[code] for code in np.flatnonzero(np.bincount(codes))))
    if len(used) > most or used == [UNNAMED]:
        return None
    slot_of = {name: slot for slot, name in enumerate(used)}
    slots = np.array([slot_of.get(name, 0) for name in names])[codes]
    return (used, slots) if np.bincount(states * len(used) + slots).max() == 1 else None


def _split(owners: Array, states: Array, slots: Array, width: int) -> tuple[Array, ...]:
    """Hand a wide state's rows to new states, `width` to each, and let it choose among those."""
    counts = np.bincount(states)
    groups = np.where(counts > width, -(-counts // width), 0)
    parents, moved = np.repeat(np.arange(len(counts)), groups), groups[states] > 0
    first = len(owners) + np.cumsum(groups) - groups
    return (
        np.concatenate([owners, owners[parents]]),
        np.concatenate([np.where(moved, first[states] + slots // width, states), parents]),
        np.concatenate([slots % width, _positions(groups)]),
        len(owners) + np.arange(len(parents)),
    )


def _outcomes(
    model: Explicit, pairs: Array, added: Array, shape: tuple[int, int]
) -> tuple[Dynamics, Array]:
    """Return the dynamics in which each row is its pair, and the branch behind each outcome."""
    targets = np.concatenate([model.targets, added], dtype=np.int32)
    probabilities = np.concatenate([model.probabilities, np.ones(len(added))])
    sizes = np.concatenate([np.diff(model.branches), np.ones(len(added), np.int32)])
    of_branch = np.repeat(pairs, sizes)
    # A branch of probability 0 is no transition, and must not count as one in the graph.
    kept = np.flatnonzero(probabilities)
    kept = kept[np.argsort(of_branch[kept], kind="stable")]
    offsets = np.zeros(shape[0] * shape[1] + 1, np.int32)
    np.cumsum(np.bincount(of_branch[kept], minlength=len(offsets) - 1), out=offsets[1:])
    dynamics = Dynamics.build(shape, offsets, targets[kept], probabilities[kept])
    return dynamics, np.where(kept < len(model.targets), kept, -1)
