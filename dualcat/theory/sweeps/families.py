"""The sweep's random scenarios. Each is fixed by a seed and its index, and by nothing else."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from dualcat.arguments import as_choice, as_count, listed
from dualcat.arrays import Array
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError
from dualcat.theory.claims.reading import Reading
from dualcat.theory.scenario import Scenario

DISCOUNTS = (0.0, 0.3, 0.5, 0.8, 0.9, 0.9, 0.95, 0.99, 0.99, 0.999)
DELTAS = (0.2, 0.5, 0.5, 0.8, 1.0, 1.0, 1.1, 2.0)
CAUTIONS = {
    ("barrier",): 0.56,
    ("variance",): 0.25,
    ("kl",): 0.08,
    ("barrier", "variance"): 0.04,
    ("barrier", "kl"): 0.01,
    (): 0.06,
}
"""The share of the scenarios that has each sum of cautions."""

Cautions = str | Iterable[str] | None


def _dense(rng: Generator, n_states: int, n_actions: int) -> Array:
    return rng.dirichlet(np.full(n_states, rng.choice([0.2, 1.0])), (n_states, n_actions))


def _deterministic(rng: Generator, n_states: int, n_actions: int) -> Array:
    return np.eye(n_states)[rng.integers(n_states, size=(n_states, n_actions))]


def _sparse(rng: Generator, n_states: int, n_actions: int) -> Array:
    first, second = (_deterministic(rng, n_states, n_actions) for _ in range(2))
    return first + rng.random((n_states, n_actions, 1)) * (second - first)


def _chain(rng: Generator, n_states: int, n_actions: int) -> Array:
    """States in a row; the actions move left, right and not at all, or slip and stay."""
    here = np.arange(n_states)[:, None]
    moved = np.eye(n_states)[(here + np.resize([-1, 1, 0], n_actions)).clip(0, n_states - 1)]
    return moved + rng.choice([0.0, 0.1, 0.5]) * (np.eye(n_states)[here] - moved)


def _traps(rng: Generator, n_states: int, n_actions: int) -> Array:
    """About a third of the states absorb, so that others are left behind or never reached."""
    is_trap = rng.random((n_states, 1, 1)) < 1 / 3
    return np.where(is_trap, np.eye(n_states)[:, None], _sparse(rng, n_states, n_actions))


def _grid(rng: Generator, n_states: int, _n_actions: int) -> Array:
    return _grid_transitions(max(n_states // 2, 2), rng.choice([0.0, 0.1, 0.3]))


@cache
def _grid_transitions(width: int, slip: float) -> Array:
    mdp = Grid(f"{'.' * width}\n{'.' * (width - 1)}G", slip=slip).mdp
    return mdp.transitions.toarray().reshape(*mdp.shape, -1)


FAMILIES: dict[str, Callable[[Generator, int, int], Array]] = {
    "dense": _dense,
    "sparse": _sparse,
    "deterministic": _deterministic,
    "chain": _chain,
    "traps": _traps,
    "grid": _grid,
}


def family_of(index: int) -> str:
    """Return the family of the scenario with this index; they take turns."""
    return list(FAMILIES)[index % len(FAMILIES)]


def caution_name(kinds: Iterable[str]) -> str:
    """Return the name of a sum of cautions, such as `"barrier + kl"`."""
    return " + ".join(kinds) or "none"


def as_cautions(cautions: Cautions) -> tuple[str, ...] | None:
    """Return the chosen sums' names in the order of `CAUTIONS`, or None if all are wanted."""
    if cautions is None:
        return None
    names = list(map(caution_name, CAUTIONS))
    given = listed([cautions] if isinstance(cautions, str) else cautions, "cautions")
    if not all(isinstance(name, str) for name in given):
        raise ModelError(f"cautions takes some of {', '.join(names)}; for any other, use draw=")
    spelt = (caution_name(sorted(map(str.strip, name.split("+")))) for name in given)
    chosen = {as_choice(name, names, "caution") for name in spelt}
    return tuple(name for name in names if name in chosen)


def draw(
    seed: int, index: int, cautions: Cautions = None, *, carried: bool = False, **reading: Any
) -> Scenario:
    """Return scenario number `index` of the sweep with this seed, cautions and reading.

    With `carried`, it is the same scenario, but its sources have dynamics of their own.

    Examples:
        >>> scenario = dc.theory.draw(seed=0, index=3, cautions=["variance"])
        >>> dc.theory.CLAIMS[0].check(scenario.instance()).verdict
        'holds'
    """
    rng = np.random.default_rng([as_count(seed, "seed", 0), as_count(index, "index", 0)])
    family = family_of(index)
    transitions = FAMILIES[family](rng, int(rng.integers(2, 9)), int(rng.integers(2, 4)))
    n_states, n_actions, _ = transitions.shape
    features, rewards = _tasks(rng, transitions)
    chosen, shares = as_cautions(cautions), np.array(list(CAUTIONS.values()))
    if chosen is not None:
        shares *= [caution_name(kinds) in chosen for kinds in CAUTIONS]
    kinds = list(CAUTIONS)[rng.choice(len(CAUTIONS), p=shares / shares.sum())]
    starts = np.eye(n_states)[0], np.full(n_states, 1 / n_states), rng.dirichlet(np.ones(n_states))
    danger = np.maximum(rng.random(n_states) < 0.15, np.eye(n_states)[rng.integers(1, n_states)])
    expert = rng.dirichlet(np.ones(n_states * n_actions)).reshape(n_states, n_actions)
    beta = float(rng.choice([-1, -1, 1]) * 10 ** rng.uniform(-2, 1))
    discount = DISCOUNTS[rng.integers(len(DISCOUNTS))]
    # A caution moves the oracle only once c is near a return, 1/h; below that most gaps are 0.
    exponent = rng.uniform(-0.7, 1.5) if rng.random() < 0.8 else rng.uniform(-4, -0.7)
    weight = 10**exponent / (1 - discount)
    return Scenario(
        transitions,
        rewards,
        discount,
        starts[rng.integers(len(starts))],
        cautions={kind: weight / len(kinds) for kind in kinds},
        danger=danger * (rng.random(n_states) if rng.random() < 0.2 else 1.0),
        delta=DELTAS[rng.integers(len(DELTAS))],
        expert=expert if "kl" in kinds else None,
        features=features,
        reading=Reading.of(**{"beta": beta, "horizon": int(rng.integers(2, 5)), **reading}),
        title=f"Instance {index} of the sweep with seed {seed}, from the {family} family",
        source_transitions=_shifted(rng, transitions, len(rewards) - 1) if carried else None,
    )


def _shifted(rng: Generator, transitions: Array, count: int) -> Array:
    """Return the sources' dynamics: from a thousandth to all of the way to unrelated ones."""
    shifted = []
    for _ in range(count):
        other = (_dense, _sparse, _deterministic)[rng.integers(3)](rng, *transitions.shape[:2])
        share = min(10 ** rng.uniform(-3, 0.5), 1.0)
        # Half of the sources differ in only some of the pairs.
        shares = share * (rng.random((*transitions.shape[:2], 1)) < rng.choice([0.3, 1.0]))
        shifted.append((1 - shares) * transitions + shares * other)
    return np.array(shifted)


def _tasks(rng: Generator, transitions: Array) -> tuple[Array, Array]:
    """Return features, and the rewards of a task and of up to four sources.

    The first source is equal to the task, or at a distance from 1e-4 to 3; that is where the
    bounds are tightest. The others are as near, or anywhere.
    """
    shape = transitions.shape[: rng.choice([2, 3])]
    n_features, n_sources = int(rng.integers(2, 5)), int(rng.integers(1, 5))
    features = rng.uniform(-1, 1, (*shape, n_features))
    weights = rng.normal(size=n_features) / np.sqrt(n_features)
    if rng.random() < 0.25:
        # Whole numbers make ties between actions, and between sources.
        features, weights = features.round(), np.sign(weights)
    if len(shape) == 3:
        features *= (transitions > 0)[..., None]
    nearest = 0.0 if rng.random() < 0.2 else 10 ** rng.triangular(-4, 0.5, 0.5)
    distances = np.where(rng.random(n_sources) < 0.3, nearest, max(nearest, 1.0))
    distances[0] = nearest
    steps = distances[:, None] * rng.normal(size=(n_sources, n_features)) / np.sqrt(n_features)
    rewards = np.stack([features @ own for own in (weights, *(weights + steps))])
    if rng.random() < 0.2:
        # Rewards that the features do not span.
        rewards[1:] += nearest * rng.uniform(-1, 1, (n_sources, *shape))
    return features, rewards
