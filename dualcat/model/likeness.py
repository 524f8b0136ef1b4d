"""The check that two models with different dynamics have the same states and actions."""

from dualcat.errors import ModelError
from dualcat.model.labels import Labels
from dualcat.model.mdp import MDP


def check_alike(
    model: MDP, other: object, name: str, own: str, may_allow_more: bool = False
) -> MDP:
    """Return `other`, if it is an MDP with the model's states, actions and discount.

    Args:
        model: The model to go by.
        other: Its dynamics, rewards and start are its own.
        name: What errors call `other`.
        own: What they call `model`.
        may_allow_more: Whether `other` may allow an action that `model` forbids.
    """
    if not isinstance(other, MDP):
        raise ModelError(f"{name} must be an MDP, not {type(other).__name__}")
    if other.shape != model.shape:
        raise ModelError(
            f"{name} has (S, A) = {other.shape}, but {own} has {model.shape}; build both on the "
            "same states and actions"
        )
    for kind, ours, theirs in zip(("state", "action"), model.labels, other.labels, strict=True):
        if (place := _first_mismatch(ours, theirs)) is not None:
            raise ModelError(
                f"{name} has {theirs[place]!r} as its {kind} {place}, but {own} has "
                f"{ours[place]!r}; give both the same {kind}s, in the same order"
            )
    if other.discount != model.discount:
        raise ModelError(
            f"{name} has the discount {other.discount}, but {own} has {model.discount}; "
            "with_discount changes it"
        )
    changed = other.allowed < model.allowed if may_allow_more else other.allowed != model.allowed
    if changed.any():
        pair = int(changed.argmax())
        verb = "allows" if other.allowed.flat[pair] else "forbids"
        raise ModelError(f"{name} {verb} {model.name_pair(pair)}, but {own} does not")
    return other


def _first_mismatch(ours: Labels, theirs: Labels) -> int | None:
    """Return where labels differ. A model without any goes by position, if that is unambiguous."""
    if ours == theirs or (range(len(ours)) in (ours, theirs) and set(ours) != set(theirs)):
        return None
    pairs = enumerate(zip(ours, theirs, strict=True))
    return next((place for place, (first, second) in pairs if first != second), None)
