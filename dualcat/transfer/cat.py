"""The paper's transfers: GPI (Algorithm 3) and CAT (Algorithms 1 and 2)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_floats
from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.display import Displayable, label_index, likeliest
from dualcat.errors import ModelError
from dualcat.kernels.transfer.greedy import choose, pool
from dualcat.model.alignment import aligned
from dualcat.model.tables import one_hot
from dualcat.transfer.appraisal import Appraisal, Scope, check_scope, no_penalties
from dualcat.transfer.learning.appraisal import LearnedAppraisal
from dualcat.transfer.learning.library import LearnedLibrary
from dualcat.transfer.library import Library, check_library

if TYPE_CHECKING:
    import pandas as pd


CAT_SCOPES: dict[str, Scope] = {"cat": "policy", "cat_state": "state", "cat_action": "action"}
"""The name that CAT goes by in each scope, wherever methods are listed."""


@dataclass(frozen=True, eq=False, repr=False)
class Transfer(Displayable):
    """A policy for a new task, and where it came from.

    Attributes:
        policy: `(S, A)` probabilities.
        source: The source that decided in each state, `(S,)`, as an index into `names`.
        fallback_states: The `(S,)` mask of states in which the caution dropped every source, so
            that the action is the one of least danger.
        evaluations: The policy evaluations that this task cost.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> result = dc.gpi(dc.Library(mdp, [[0, 0], [1, 1]], names=["stay", "go"]), mdp)
        >>> [result.names[source] for source in result.source]
        ['go', 'go']
    """

    library: Library
    policy: Array
    source: Array
    fallback_states: Array
    evaluations: int = field(default=0, kw_only=True)

    @property
    def names(self) -> tuple[str, ...]:
        """The names that `source` indexes."""
        return self.library.names

    @property
    def actions(self) -> Array:
        """The likeliest action in each state, `(S,)`."""
        return np.asarray(self.policy).argmax(axis=1)

    @property
    def fell_back(self) -> bool:
        """Whether the transfer had to fall back in any state."""
        return bool(self.fallback_states.any())

    def summary(self) -> dict[str, object]:
        """Return how many sources decided, whether it fell back, and the cost."""
        used = len(np.unique(self.source))
        return {"sources_used": used, "fell_back": self.fell_back, "evaluations": self.evaluations}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's likeliest action, its probability, and the source that decided."""
        import pandas as pd

        states, actions = self.library.labels
        return pd.DataFrame(
            {
                **likeliest(self.policy[:rows], actions),
                "source": label_index(self.names, "source")[self.source[:rows]],
                "fell_back": self.fallback_states[:rows],
            },
            index=label_index(states[:rows], "state"),
        )


def greedy_over(library: Library, scores: Any) -> Transfer:
    """Take in each state the allowed action to which any source gives the highest score.

    Args:
        library: The sources.
        scores: `(n, S, A)`; `-inf` rules an action out for one source. Ties, within rounding, go
            to the lowest action and then to the lowest source.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> library = dc.Library(mdp, [[0, 0]])
        >>> dc.transfer.greedy_over(library, [[[0, 3], [2, 1]]]).actions
        array([1, 0])
    """
    allowed = check_library(library).allowed
    if isinstance(scores, list | tuple):
        scores = [aligned(own, library.labels, "scores", allowed) for own in scores]
    table = as_floats(scores, "scores")
    if table.shape != (shape := (len(library), *allowed.shape)):
        raise ModelError(f"scores has shape {table.shape}, not (n, S, A) = {shape}")
    table = frozen(table if allowed.all() else np.where(allowed, table, -np.inf))
    if not table.max() < np.inf:
        raise ModelError("scores must not hold NaN or +inf on an allowed action")
    actions, sources = choose(*pool(table, no_penalties(library)))
    if sources.min() < 0:
        label = library.labels[0][int(sources.argmin())]
        raise ModelError(f"state {label!r}: every allowed action has a score of -inf")
    return _transfer(library, actions, sources, np.zeros(len(actions), dtype=bool))


def gpi(library: Library, task: Any) -> Transfer:
    """Return the policy that is greedy for the best of the sources' action values (Algorithm 3).

    Args:
        library: The sources.
        task: An MDP that differs from the library's only in reward, or weights on its features.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> library = dc.Library(mdp, [[0, 0]])  # its only source stays in state 0
        >>> dc.gpi(library, mdp).actions
        array([1, 1])
    """
    return cat(library, task, None)


def cat(library: Library, task: Any, caution: Caution | None, scope: Scope = "policy") -> Transfer:
    """Return the policy that is greedy for maxⱼ [Qⱼ(s, a) − c·ρ(dⱼ)] (Algorithms 1 and 2).

    This is the method as published: its policy can breach a barrier that every source respects.
    `guarded_transfer` cannot.

    Args:
        library: The sources. One whose ρ is infinite is dropped; where all are, the policy is GPI
            on the reward −danger, and the result says so.
        task: An MDP that differs from the library's only in reward, or weights on its features.
        caution: c·ρ.
        scope: Where the occupancy dⱼ starts: from the model's start (`"policy"`, the paper's
            formula), in s (`"state"`), or with a in s (`"action"`).

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> test = problem.tests[0]
        >>> policy = dc.cat(problem.library, test.mdp, test.caution).policy
        >>> round(dc.evaluate(test.mdp, policy, test.caution).objective, 2)
        -0.48
    """
    check_scope(scope)
    appraisal = appraise(library, task, caution)
    transfer = _transfer(library, *cautious_choice(appraisal, scope))
    return replace(transfer, evaluations=appraisal.evaluations)


def appraise(library: Library, task: Any, caution: Caution | None = None) -> Appraisal:
    """Return the tables that CAT is made of: the sources' action values, statistics, penalties.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> test = problem.tests[0]
        >>> dc.transfer.appraise(problem.library, test.mdp, test.caution).q.shape
        (3, 64, 4)
    """
    if isinstance(library, LearnedLibrary):
        return LearnedAppraisal(library, task, caution)
    return Appraisal(library, task, caution)


def cautious_choice(appraisal: Appraisal, scope: Scope | None) -> tuple[Array, Array, Array]:
    """Return CAT's `(S,)` actions, the sources that decided, and where it fell back.

    Without a scope, the caution is left out: that is GPI.
    """
    penalties = no_penalties(appraisal.library)
    if scope and appraisal.caution:
        penalties = appraisal.penalties(scope)
    if scope == "policy" and np.isfinite(least := penalties.min()):
        # A large penalty that all sources share would round away the differences in Q.
        penalties = penalties - least
    actions, sources = choose(*appraisal.pool(penalties))
    dropped = sources < 0
    if scope and dropped.any():
        safest, guides = appraisal.safest(scope)
        actions[dropped], sources[dropped] = safest[dropped], guides[dropped]
    return actions, sources, dropped


def _transfer(library: Library, actions: Array, sources: Array, dropped: Array) -> Transfer:
    policy = one_hot(actions, library.allowed.shape[1])
    return Transfer(library, frozen(policy), frozen(sources), frozen(dropped))
