"""What a log shows of a model, of the policy that acted in it, and of other policies."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arguments import as_count, as_strict_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, pair_frame
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.io.logs.estimate import Estimate, estimate
from dualcat.io.logs.evidence import Evidence, spanned
from dualcat.io.logs.steps import Steps
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal
from dualcat.model.tables import as_policy, as_table, on_pairs, policy_of

Pairs = tuple[tuple[Hashable, Hashable], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Log(Displayable):
    """What a log shows of a model and of the policy that acted in it.

    The examples use one log of 200 episodes, in which "safe" pays 1, and "bold" 0 or 4.

    Attributes:
        mdp: The empirical model, which forbids the actions that were never tried. A state in which
            none was tried is absorbing, and pays the least of `reward_range`.
        dropped: How many rows were left out, since they only record an automatic reset.

    Examples:
        >>> rows = {"state": ["s"] * 200, "action": ["safe", "bold"] * 100, "next_state": "end",
        ...         "reward": [1, 0, 1, 4] * 50, "terminated": True, "fuel": [0, 3] * 100}
        >>> log = dc.from_log(rows, discount=0.9)
        >>> log.counts[0].tolist(), log.cost("fuel")[0].tolist()
        ([100, 100], [0.0, 3.0])
        >>> found = log.estimate(lambda state: "bold")
        >>> found.value, 1.4 < found.low < found.high < 3.5
        (2.0, True)
        >>> [part.episodes for part in (*log.split(0.75), log.resample(seed=1))]
        [150, 50, 200]
        >>> log.with_rewards("fuel").estimate(log.policy).value
        1.5
    """

    mdp: MDP
    dropped: int
    _evidence: Evidence
    _steps: Steps | None

    @property
    def counts(self) -> Array:
        """How many of the rows that the model rests on are of each pair, `(S, A)`."""
        return self._evidence.counts

    @property
    def reward_range(self) -> tuple[float, float]:
        """The least and the most that a step is taken to pay."""
        return self._evidence.setting.reward_range

    @property
    def episodes(self) -> int | None:
        """The number of episodes, or None if the rows do not show them."""
        steps = self._steps
        return None if steps is None or steps.begins is None else len(steps.bounds) - 1

    @cached_property
    def dead_ends(self) -> tuple[Hashable, ...]:
        """The states seen only at a cut-off, each of which earns the least reward for ever."""
        assert self.mdp.dead_ends is not None
        return tuple(compress(self.mdp.states, self.mdp.dead_ends))

    @cached_property
    def untried(self) -> Pairs:
        """The `(state, action)` labels of the pairs of which nothing is known."""
        return self._labelled(self._is_untried)

    @cached_property
    def forbidden(self) -> Pairs:
        """The labels of the pairs that the model forbids. A dead end forbids none of its own."""
        return self._labelled(~self.mdp.allowed)

    @cached_property
    def policy(self) -> Array:
        """The logging policy's frequencies, `(S, A)`; uniform in a state without rows."""
        weights = np.where(self.counts.any(axis=1, keepdims=True), self.counts, self.mdp.allowed)
        return frozen(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def occupancy(self) -> Array:
        """That policy's discounted occupancy in the model, `(S, A)`: a reference for `KL`."""
        return occupancy_of(self.mdp, self.policy)

    def cost(self, name: Any) -> Array:
        """Return a cost for each pair, `(S, A)`, as budgets and barriers take it.

        A dead end costs the most of any pair, or 0 if that is more.

        Args:
            name: A column, whose mean is taken; or known costs or a mask, `(S,)` or `(S, A)`.
        """
        if isinstance(name, str):
            steps = self._rows("columns")
            values, counts = steps.column(name), self.counts
            totals = np.bincount(steps.pairs, values, counts.size).reshape(counts.shape)
            means = totals / counts.clip(1)
        else:
            means = on_pairs(self.mdp, as_table(name, "cost"), "cost")
            values = means[self.mdp.allowed]
        least, most = spanned(values)
        means = np.where(self._evidence.is_unknown, most, means)
        return frozen(means.clip(least, most) * self.mdp.allowed)

    def features(self, *names: str) -> Signal:
        """Return some columns side by side or, without names, the entries of the reward.

        `mdp.with_rewards(log.features(...) @ weights)` is a task, and a library takes them too.
        An outcome has the mean of the rows that share its pair, successor and reward. Where nothing
        is known, a feature is the least that was logged, or 0 if that is less.
        """
        evidence = self._evidence
        if names:
            steps = self._rows("columns")
            columns = [steps.column(name) for name in names]
            totals = np.column_stack([np.bincount(steps.outcomes, each) for each in columns])
            table = totals / evidence.samples.sizes[:, None]
            least = np.array([each.min(initial=0) for each in columns])
        else:
            table = evidence.samples.rewards
            is_vector = table.shape[1] > 1
            least = table.min(axis=0, initial=0) if is_vector else np.array(self.reward_range[:1])
        return Signal(evidence.on_outcomes(self.mdp, table, least), "outcome")

    def estimate(self, policy: Any, confidence: float = 0.95, seed: int = 0) -> Estimate:
        """Return a policy's expected return, with an interval for its true one.

        The interval allows for sampling, for outcomes too rare to have been logged, and for
        whatever `reward_range` permits where the policy leaves the data. It does not allow for a
        policy that was chosen on these episodes: `split` them first.

        Args:
            policy: Anything that `evaluate` takes. It may take actions that were never tried.
            confidence: The share of logs in which the interval should hold the true return.
            seed: Fixes the random reweighting of the log.
        """
        return estimate(self._evidence, self._steps, self.policy, policy, confidence, seed)

    def restricted(self, policy: Any) -> Array:
        """Return a stationary policy without its untried actions, `(S, A)`, so that it fits `mdp`.

        Its other probabilities are scaled up. Where it has none left, the logging policy acts.
        """
        return policy_of(as_policy(self._evidence.widest, policy) * self.mdp.allowed, self.policy)

    def resample(self, seed: int = 0) -> Log:
        """Return a log of as many episodes, drawn with replacement, on the same labels."""
        count, rng = self._several_episodes(), np.random.default_rng(as_count(seed, "seed", 0))
        return self._of_episodes(rng.integers(count, size=count))

    def split(self, share: float = 0.5, seed: int = 0) -> tuple[Log, Log]:
        """Return a log of a random `share` of the episodes, and one of the rest.

        Choose a policy on the first, and estimate it on the second. They keep this log's states and
        actions, and neither is ever empty.
        """
        count, rng = self._several_episodes(), np.random.default_rng(as_count(seed, "seed", 0))
        size = min(max(round(as_strict_share(share, "share") * count), 1), count - 1)
        first, second = np.split(rng.permutation(count), [size])
        return self._of_episodes(np.sort(first)), self._of_episodes(np.sort(second))

    def with_rewards(self, name: str, reward_range: tuple[float, float] | None = None) -> Log:
        """Return the log in which another column is the reward, to `estimate` a cost's total."""
        steps = self._rows("columns")
        steps = replace(steps, rewards=steps.column(name))
        return self._of_steps(steps, steps.reward_range(reward_range), self.dropped)

    def summary(self) -> dict[str, object]:
        """Return the model's sizes, and how much the log leaves unknown."""
        return {
            **self.mdp.summary(),
            "rows": int(self.counts.sum()) + self.dropped,
            "dropped": self.dropped,
            "dead_ends": len(self.dead_ends),
            "untried": int(self._is_untried.sum()),
        }

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each allowed pair's count, logging probability and mean reward."""
        columns = {"count": self.counts, "policy": self.policy, "reward": self.mdp.rewards}
        return pair_frame(self.mdp.labels, self.mdp.allowed, columns, rows)

    @property
    def _is_untried(self) -> Array:
        return self._evidence.is_unknown & _possible(self._evidence)

    def _labelled(self, pairs: Array) -> Pairs:
        states, actions = self.mdp.labels
        return tuple((states[s], actions[a]) for s, a in np.argwhere(pairs).tolist())

    def _rows(self, wanted: str) -> Steps:
        if self._steps is None:
            raise ModelError(
                f"an exploration has no {wanted}; log episodes with simulate(..., log=True)"
            )
        return self._steps

    def _several_episodes(self) -> int:
        self._rows("episodes")
        if self.episodes is None:
            raise ModelError(
                "the rows seem shuffled or interleaved, so their episodes are unknown; give them "
                "in the order of time, or add a column 'episode'"
            )
        if self.episodes == 1:
            raise ModelError(
                "this needs two episodes or more, but the log has one; cut it into several with a "
                "column 'episode', and pass start= so that the pieces do not count as starts"
            )
        return self.episodes

    def _of_episodes(self, chosen: Array) -> Log:
        return self._of_steps(self._rows("episodes").of_episodes(chosen), self.reward_range, 0)

    def _of_steps(self, steps: Steps, reward_range: tuple[float, float], dropped: int) -> Log:
        evidence = steps.evidence(self._evidence.setting._replace(reward_range=reward_range))
        return Log(model_of(evidence), dropped, evidence, steps)


def model_of(evidence: Evidence) -> MDP:
    """Return a log's model, which forbids an untried action wherever another was tried.

    Such an action has no outcomes to give it. If it stayed in its state instead, a random policy
    would draw again unharmed, and a cautious one could hide there from every danger.
    """
    tried = evidence.counts > 0
    allowed = (tried | ~tried.any(axis=1, keepdims=True)) & _possible(evidence)
    is_seen = evidence.start > 0
    is_seen[evidence.samples.successors] = True
    dead_ends = frozen(is_seen & evidence.is_unknown.all(axis=1))
    return evidence.model(allowed)._sibling(dead_ends=dead_ends)


def _possible(evidence: Evidence) -> Array | bool:
    """Return the mask of the pairs that the true model may allow."""
    return True if evidence.setting.allowed is None else evidence.setting.allowed
