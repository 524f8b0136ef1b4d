"""A model as the model checkers store it: states have choices, and choices have branches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dualcat.arrays import Array


@dataclass(frozen=True)
class Explicit:
    """What a file holds, before its choices are laid out as the pairs of an MDP.

    Attributes:
        choices: Those of state s are `choices[s]:choices[s + 1]`.
        branches: Those of choice c are `branches[c]:branches[c + 1]`.
        targets: The state that each branch enters.
        probabilities: The chance of each branch.
        actions: For each choice, an index into `action_names`.
        action_names: The empty name is that of an unlabelled choice.
        labels: A mask of the states for each label, `"init"` among them.
        rewards: For each reward model, its values on `"states"`, `"choices"` or `"branches"`.
        variables: For each variable, a function that decodes its value in every state.
        definitions: The expression for which each constant or formula stands.
    """

    choices: Array
    branches: Array
    targets: Array
    probabilities: Array
    actions: Array
    action_names: list[str]
    labels: Mapping[str, Array]
    rewards: Mapping[str, Mapping[str, Array]]
    variables: Mapping[str, Callable[[], Array]]
    definitions: Mapping[str, str]
