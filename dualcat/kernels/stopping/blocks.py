"""Running through the blocks, of which a model may have a million."""

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel, signed
from dualcat.kernels.stopping.bounds import back_up, is_tight, paddings, widen
from dualcat.kernels.stopping.iteration import UNSETTLED, WORK, Model, begin, evaluate, improve

LARGE = 20_000
"""A block of more nodes is left to the caller, who can report progress and be interrupted."""
SWEEPS, ROUNDS, PROOF_SWEEPS = 3, 40, 60


@kernel
def solve_blocks(
    model: Model,
    blocks: Array,
    block: int,
    pad: float,
    allowed: tuple[float, float],
    answer: tuple[Array, Array, Array],
    scratch: tuple[Array, Array],
) -> int:
    """Solve and prove the blocks from `block` on, and return the first that is not so easy.

    Args:
        model: The nodes' choices.
        blocks: The offsets of the blocks among the nodes.
        block: Where to start.
        pad: The share of a step's size that may be lost in it.
        allowed: As for `is_tight`.
        answer: Each node's value, radius and choice.
        scratch: Room for a number and a place for each node.
    """
    (_, rows, rewards), (values, radii, chosen), (paid, places) = model, answer, scratch
    while block < len(blocks) - 1:
        low = signed(blocks[block])
        while block < len(blocks) - 1 and blocks[block + 1] - blocks[block] == 1:
            block += 1
        back_up(model, low, signed(blocks[block]), values, radii, chosen)
        if block == len(blocks) - 1 or blocks[block + 1] - blocks[block] > LARGE:
            break
        low, high = signed(blocks[block]), signed(blocks[block + 1])
        nodes, is_evaluated = begin(model, low, high, values, radii, chosen)
        for _ in range(ROUNDS):
            for node in nodes:
                paid[node] = rewards[chosen[node]]
            if (
                is_evaluated
                and evaluate(rows, nodes, chosen, paid, values, places, signed(WORK))[0]
            ):
                return block
            if (
                improve(model, nodes, pad, signed(SWEEPS), is_evaluated, values, chosen)
                != UNSETTLED
            ):
                break
            is_evaluated = True
        paddings(model, nodes, chosen, values, pad, paid)
        if is_evaluated and evaluate(rows, nodes, chosen, paid, radii, places, signed(WORK))[0]:
            return block
        for sign in (-1.0, 1.0):
            if not widen(model, nodes, chosen, sign, pad, signed(PROOF_SWEEPS), values, radii):
                return block
        if not is_tight(nodes, values, radii, allowed):
            return block
        block += 1
    return block
