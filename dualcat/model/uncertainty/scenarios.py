"""A few models, any of which may be the true one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dualcat.arguments import listed
from dualcat.errors import ModelError
from dualcat.model.dynamics import check_size
from dualcat.model.likeness import check_alike
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.uncertainty.nature import Nature, Uncertainty


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Scenarios(Uncertainty):
    """For each pair, the outcomes and rewards that it has in any one of some models.

    Nature may take each pair from another model, so the worst case can be worse than every one of
    them. The program's own model gives the start and the allowed actions. It is a scenario only if
    it is listed.

    Args:
        mdps: Models with the program's states, actions and discount.

    Examples:
        >>> dry, wet = (dc.domains.gridworld("S.G", slip=slip) for slip in (0, 0.3))
        >>> robust = dc.robust_program(dry, dc.Scenarios([dry, wet])).solve()
        >>> round(robust.objective, 3), round(dc.solve(wet).objective, 3)
        (8.697, 8.697)
    """

    mdps: tuple[MDP, ...]
    formula = r"k \text{ ranges over the scenarios}"

    def __init__(self, mdps: Iterable[MDP]) -> None:
        if isinstance(mdps, MDP):
            raise ModelError("Scenarios takes a list of models, so put a single one in brackets")
        self.__dict__.update(mdps=tuple(listed(mdps, "mdps")))

    def bind(self, mdp: MDP) -> Nature:
        """Return nature's options, which are each allowed pair's rows in the scenarios."""
        for place, scenario in enumerate(self.mdps):
            check_alike(mdp, scenario, f"scenario {place}", "the model", may_allow_more=True)
        is_allowed, count = mdp.allowed.ravel(), len(self.mdps)
        sizes = np.stack([each.dynamics.counts for each in self.mdps], axis=1) * is_allowed[:, None]
        check_size(mdp.shape, total := int(sizes.sum()))
        starts = sizes.cumsum().reshape(sizes.shape) - sizes
        successors, (shares, paid) = np.empty(total, np.int32), np.empty((2, total))
        for scenario, own in zip(self.mdps, starts.T, strict=True):
            dynamics = scenario.dynamics
            kept = np.flatnonzero(is_allowed[dynamics.pairs])
            places = kept + (own - dynamics.offsets[:-1])[dynamics.pairs[kept]]
            successors[places] = dynamics.successors[kept]
            shares[places] = dynamics.probabilities[kept]
            paid[places] = paid_on_outcomes(scenario)[kept]
        firsts = np.append(starts[is_allowed], total).astype(np.int32)
        offsets = np.append(0, count * is_allowed.cumsum()).astype(np.int32)
        room = np.ones(len(firsts) - 1)
        return Nature(
            mdp, offsets, (firsts, successors, shares), paid, 0 * room, room, 1.0 * is_allowed
        )

    def __repr__(self) -> str:
        return f"Scenarios({len(self.mdps)} model(s))"
