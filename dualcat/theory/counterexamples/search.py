"""The search for a counterexample: maximise gap/bound, shrink the find, and check it again."""

from __future__ import annotations

import math
import os
import time
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import differential_evolution

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.io.problems.transfer import read_problem
from dualcat.progress import as_time_limit, progress_bar
from dualcat.theory.claims.check import CARRIED_CLAIMS, as_claims
from dualcat.theory.claims.claim import VIOLATED, Check, Claim
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.reading import Reading
from dualcat.theory.counterexamples.shrinking import shrink
from dualcat.theory.counterexamples.space import Space, StickySpace
from dualcat.theory.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd

SPACES = (
    Space(2, 2, 1),
    Space(2, 2, 2),
    Space(3, 2, 2),
    Space(3, 3, 3),
    Space(2, 2, 2, "variance"),
    Space(2, 2, 2, "kl"),
    Space(2, 2, 2, is_rich=True),
)
STICKY_SPACES: tuple[Space, ...] = (StickySpace(2, 2, 2), StickySpace(2, 3, 3))
POPULATION = 30
GENERATIONS = 60
CLEAR = 2.0
"""A violation by this factor ends the search, since it leaves room to round the numbers."""
PATIENCE = 300
"""A slighter one ends it after this many more scenarios."""
KEPT = 1.1
"""Shrinking keeps gap/bound above this, if it was."""


@dataclass(frozen=True, eq=False, repr=False)
class Find(Displayable):
    """The scenario with the largest gap/bound that a search met; shrunk, if it is a violation.

    Attributes:
        scenario: Its numbers.
        check: The claim, checked again on the problem file that `save` writes.
        evaluations: The scenarios tried, apart from shrinking.

    Examples:
        >>> find = dc.theory.search("lemma1", evaluations=50)
        >>> find.check.verdict
        'holds'
        >>> path = find.save("nearest.toml")
    """

    scenario: Scenario
    check: Check
    evaluations: int

    @property
    def violated(self) -> bool:
        """Whether this is a counterexample."""
        return self.check.verdict == VIOLATED

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a problem file that `dualcat compare` runs, and return its path."""
        return self.scenario.save(path)

    def summary(self) -> dict[str, object]:
        """Return the verdict, the two sides and the scenario's size."""
        n_tasks, n_states, n_actions = self.scenario.rewards.shape[:3]
        sizes = {"states": n_states, "actions": n_actions, "sources": n_tasks - 1}
        return {**self.check.summary(), **sizes, "evaluations": self.evaluations}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the transition table, with the task's and the sources' (carried) rewards."""
        instance = self.scenario.instance()
        task, library = instance.task, instance.library
        sources = zip(library.names, library.carried_tasks or (), strict=True)
        return task.to_frame(rows).assign(**{n: own.to_frame(rows)["reward"] for n, own in sources})


def search(
    claim: Claim | str = "theorem1",
    seed: int = 0,
    *,
    carried: bool = False,
    evaluations: int = 25_000,
    time_limit: float | None = None,
    progress: bool = True,
    **reading: Any,
) -> Find:
    """Maximise a claim's gap/bound over small MDPs, by differential evolution from random starts.

    It tries two and three states and actions, up to three sources and each caution, and stops
    soon after a violation. Finding none is evidence, not proof.

    Args:
        claim: A `Claim`, or the name of a shipped one.
        seed: Fixes the result, unless the time runs out.
        carried: Whether the sources have dynamics of their own, as they always do for one of
            `CARRIED_CLAIMS`.
        evaluations: The most scenarios to try.
        time_limit: Seconds after which to try no more.
        progress: Whether to show a bar in a terminal or a notebook.
        **reading: As for `check_theorem1`.

    Examples:
        >>> dc.theory.search("lemma1", evaluations=50).violated
        False
    """
    seconds = as_time_limit(time_limit)
    (claim,), rng = as_claims([claim]), np.random.default_rng(as_count(seed, "seed", 0))
    with progress_bar(as_count(evaluations, "evaluations"), "scenarios", progress) as bar:
        state = _Search(claim, Reading.of(**reading), evaluations, seconds, bar)
        state.run(rng, bool(carried) or claim in CARRIED_CLAIMS)
    assert state.best is not None
    scenario, least = state.best, min(state.ratio, KEPT)
    if state.ratio > 1:
        scenario = shrink(scenario, lambda candidate: _ratio(claim, candidate) >= least)
    scenario = replace(scenario, title=f"The search's worst case for {claim.name}, seed {seed}")
    return Find(scenario, claim.check(_read_back(scenario)), state.count)


class _Finished(Exception):
    """Stops SciPy's optimiser at once. It carries any ModelError, which SciPy would replace."""


class _Search:
    """One run of the search, with the best scenario so far."""

    def __init__(
        self, claim: Claim, reading: Reading, budget: int, seconds: float, bar: Any
    ) -> None:
        self.claim, self.reading, self.budget, self.bar = claim, reading, budget, bar
        self.deadline = time.monotonic() + seconds
        self.best: Scenario | None = None
        self.ratio, self.count = -math.inf, 0

    def run(self, rng: np.random.Generator, is_carried: bool) -> None:
        spaces, sticky = (
            [replace(space, is_carried=is_carried) for space in kind]
            for kind in (SPACES, STICKY_SPACES)
        )
        try:
            while True:
                self._explore(spaces, rng)
                # In the scope "policy", bound (A) rules out a loss that repeats at every step.
                if self.reading.scope != "policy":
                    self._seek_repeated_loss(sticky, rng, 10 * self.count)
        except _Finished as finished:
            if finished.args:
                raise finished.args[0] from finished.args[0].__cause__

    def _explore(self, spaces: list[Space], rng: np.random.Generator) -> None:
        """Try every space briefly, and pursue the most promising."""
        brief = min(max(self.budget // (2 * len(spaces) * POPULATION), 1), GENERATIONS // 10)
        found = {
            space: self._evolve(space, rng.random((POPULATION, space.size)), brief, rng)
            for space in spaces
        }
        space, result = min(found.items(), key=lambda item: item[1].fun)
        self._evolve(space, result.population, GENERATIONS, rng)

    def _seek_repeated_loss(
        self, spaces: list[Space], rng: np.random.Generator, until: int
    ) -> None:
        """Look for a CAT that loses a little at every step, by many short coordinate-wise runs.

        While that loss is small the cautions hide it in the gap, so the guide is Q* − Q^CAT.
        """
        guide = replace(self.claim, gap=lambda x: (x.neutral.q - x.cat.q).max(), slack=lambda x: 0)
        while self.count < until:
            for space in spaces:
                self._evolve(space, rng.random((10, space.size)), 100, rng, guide)

    def _evolve(
        self, space: Space, points: Array, generations: int, rng: Any, guide: Claim | None = None
    ) -> Any:
        return differential_evolution(
            self._loss,
            [(0, 1)] * space.size,
            args=(space, guide),
            maxiter=generations,
            tol=1e-4,
            atol=1e-9,
            recombination=0.2 if guide else 0.7,
            rng=rng,
            polish=False,
            init=points,
        )

    def _loss(self, point: Array, space: Space, guide: Claim | None) -> float:
        scenario = space.scenario(point, self.reading)
        try:
            ratio = score = _ratio(guide or self.claim, scenario)
            if guide:
                ratio = _ratio(self.claim, scenario) if score > 0.5 else -1.0
        except ModelError as error:
            raise _Finished(error) from None
        if ratio > self.ratio:
            self.best, self.ratio = scenario, ratio
            self.bar.set_postfix_str(f"gap/bound {ratio:.3g}", refresh=False)
        self.count += 1
        self.bar.update()
        if self.ratio > 1:
            self.budget = min(self.budget, self.count + PATIENCE)
        if self.ratio >= CLEAR or self.count >= self.budget or time.monotonic() > self.deadline:
            raise _Finished
        return -min(score, 1e6)


def _ratio(claim: Claim, scenario: Scenario) -> float:
    """Return gap/bound, or −1 where there is none."""
    checks = scenario.checks([claim])
    return -1.0 if not checks or math.isnan(checks[0].ratio) else checks[0].ratio


def _read_back(scenario: Scenario) -> Instance:
    """Return the instance that a reader of the saved file gets."""
    problem = read_problem(tomllib.loads(scenario.to_toml()), Path("find.toml"))
    return Instance(
        problem.library, problem.tests[0].mdp, problem.tests[0].caution, **problem.reading
    )
