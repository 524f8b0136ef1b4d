"""Making a scenario smaller and its numbers rounder, while it keeps some property."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.theory.scenario import Scenario

MAX_PASSES = 5

Step = Callable[[Scenario], Iterator[Scenario]]


def shrink(scenario: Scenario, keeps: Callable[[Scenario], bool]) -> Scenario:
    """Return the simplest scenario that single changes reach without `keeps` turning false.

    Examples:
        >>> scenario = dc.theory.draw(seed=0, index=0)
        >>> small = dc.theory.shrink(scenario, keeps=lambda each: len(each.start) >= 2)
        >>> len(scenario.start), len(small.start)
        (7, 2)
    """
    for _ in range(MAX_PASSES):
        before = scenario
        while smaller := next(filter(keeps, _smaller(scenario)), None):
            scenario = smaller
        for step in _roundings(scenario):
            scenario = next(filter(keeps, step(scenario)), scenario)
        if scenario is before:
            break
    return scenario


def _smaller(s: Scenario) -> Iterator[Scenario]:
    """Yield the scenario less one of its parts."""
    n_tasks, n_states, n_actions = s.rewards.shape[:3]
    if s.features is not None:
        yield replace(s, features=None)
    if s.reading.beta is not None:
        yield replace(s, reading=replace(s.reading, beta=None, horizon=None))
    if s.rewards.ndim == 4:
        yield replace(s, rewards=s.expected_rewards)
    if (own := s.source_transitions) is not None:
        yield replace(s, source_transitions=None)
    for kind in s.cautions:
        rest = {other: weight for other, weight in s.cautions.items() if other != kind}
        yield replace(s, cautions=rest)
    if s.danger is not None and "barrier" not in s.cautions:
        yield replace(s, danger=None)
    if s.expert is not None and "kl" not in s.cautions:
        yield replace(s, expert=None)
    for source in range(1, n_tasks * (n_tasks > 2)):
        others = None if own is None else np.delete(own, source - 1, axis=0)
        yield replace(s, rewards=np.delete(s.rewards, source, axis=0), source_transitions=others)
    for state, substitute in np.argwhere(~np.eye(n_states, dtype=bool)):
        yield _restricted(
            s, np.delete(np.arange(n_states), state), np.arange(n_actions), substitute
        )
    for action in range(n_actions * (n_actions > 1)):
        yield _restricted(s, np.arange(n_states), np.delete(np.arange(n_actions), action), 0)


def _restricted(s: Scenario, states: Array, actions: Array, substitute: int) -> Scenario:
    """Keep these states and actions; whatever entered another state enters `substitute`."""
    kept = np.isin(np.arange(len(s.start)), states)
    merge = np.where(kept, np.arange(len(kept)), substitute)[:, None] == states

    def cut(table: Array, is_per_outcome: bool) -> Array:
        return (
            table[states][:, actions][:, :, states] if is_per_outcome else table[states][:, actions]
        )

    expert = None if s.expert is None else cut(s.expert, False)
    own = s.source_transitions
    return replace(
        s,
        source_transitions=None if own is None else own[:, states][:, :, actions] @ merge,
        transitions=cut(s.transitions, False) @ merge,
        rewards=np.stack([cut(table, table.ndim == 3) for table in s.rewards]),
        start=s.start @ merge,
        danger=None if s.danger is None else s.danger[states],
        expert=None if expert is None else expert / (expert.sum() or 1.0),
        features=None if s.features is None else cut(s.features, s.features.ndim == 4),
    )


def _roundings(s: Scenario) -> Iterator[Step]:
    """Yield, for each number or distribution, the step that proposes rounder ones."""
    yield _rounder_discounts
    yield lambda s: (replace(s, delta=delta) for delta in _rounder(s.delta, (0.5, 1, 2)))
    yield _rounder_betas
    for kind in s.cautions:
        yield lambda s, kind=kind: (  # type: ignore[misc]
            replace(s, cautions={**s.cautions, kind: c}) for c in _rounder(s.cautions[kind], (1,))
        )
    yield from (
        _editing("transitions", pair, _rounder_rows) for pair in np.ndindex(s.rewards.shape[1:3])
    )
    if s.source_transitions is not None:
        places = np.ndindex(s.source_transitions.shape[:3])
        yield from (_editing("source_transitions", place, _rounder_rows) for place in places)
    yield _editing("start", (), _rounder_rows)
    if s.expert is not None:
        yield _editing("expert", (), _rounder_rows)
    for state in range(0 if s.danger is None else len(s.danger)):
        yield _editing("danger", (state,), lambda weight: _rounder(weight, (0, 1)))
    yield from map(_copying_task, range(1, len(s.rewards)))
    yield from map(_rounder_rewards, np.ndindex(s.rewards.shape))


def _editing(name: str, place: tuple[int, ...], propose: Callable[[Any], Iterator[Any]]) -> Step:
    def step(s: Scenario) -> Iterator[Scenario]:
        for value in propose(getattr(s, name)[place]):
            table = getattr(s, name).copy()
            table[place] = value
            yield replace(s, **{name: table})

    return step


def _copying_task(source: int) -> Step:
    def step(s: Scenario) -> Iterator[Scenario]:
        if not np.array_equal(s.rewards[source], s.rewards[0]):
            yield from _editing("rewards", (source,), lambda _: iter([s.rewards[0]]))(s)

    return step


def _rounder_rewards(place: tuple[int, ...]) -> Step:
    """Round one reward in every equal task at once, since a difference raises the bound."""

    def step(s: Scenario) -> Iterator[Scenario]:
        twins = [j for j, own in enumerate(s.rewards) if np.array_equal(own, s.rewards[place[0]])]
        for value in _rounder(s.rewards[place], (0, round(s.rewards[place]))):
            rewards = s.rewards.copy()
            for twin in twins:
                rewards[twin][place[1:]] = value
            yield replace(s, rewards=rewards)

    return step


def _rounder_discounts(s: Scenario) -> Iterator[Scenario]:
    for leak in _rounder(round(1 - s.discount, 12), (0.5, 0.1, 0.01, 0.001)):
        yield replace(s, discount=round(1 - leak, 12))


def _rounder_betas(s: Scenario) -> Iterator[Scenario]:
    for beta in () if s.reading.beta is None else _rounder(s.reading.beta, (-1, 1)):
        yield replace(s, reading=replace(s.reading, beta=beta))


def _rounder(value: float, favourites: tuple[float, ...]) -> Iterator[float]:
    """Yield the numbers that are rounder than `value`, the roundest first."""
    for candidate in dict.fromkeys([*favourites, *(float(f"{value:.{k}g}") for k in (1, 2, 3, 4))]):
        if candidate == value:
            return
        yield float(candidate)


def _rounder_rows(row: Array) -> Iterator[Array]:
    """Yield distributions in wholes, halves, tenths and so on, until `row` itself is one."""
    for parts in (1, 2, 4, 10, 100, 1000):
        counts = np.floor(row * parts + 1e-9).ravel()
        counts[np.argsort(counts - parts * row.ravel())[: round(parts - counts.sum())]] += 1
        if np.array_equal(rounded := counts.reshape(row.shape) / parts, row):
            return
        yield rounded
