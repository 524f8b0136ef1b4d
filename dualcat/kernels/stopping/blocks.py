"""Running through the blocks, of which a model may have a million."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.chain.elimination import ENDLESS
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
) -> tuple[int, Array, bool]:
    """Solve and prove the blocks from `block` on, up to the first that is not so easy.

    Args:
        model: The nodes' choices.
        blocks: The offsets of the blocks among the nodes.
        block: Where to start.
        pad: The share of a step's size that may be lost in it.
        allowed: As for `is_tight`.
        answer: Each node's value, radius and choice.
        scratch: Room for a number and a place for each node.

    Returns:
        That block, or the number of blocks; and for its present policy, what `begin` returns.
    """
    (_, rows, rewards), (values, radii, chosen), (paid, places) = model, answer, scratch
    while True:
        low = signed(blocks[block])
        while block < len(blocks) - 1 and blocks[block + 1] - blocks[block] == 1:
            block += 1
        back_up(model, low, signed(blocks[block]), values, radii, chosen)
        if block == len(blocks) - 1:
            return block, places[:0], False
        low, high = signed(blocks[block]), signed(blocks[block + 1])
        nodes, is_evaluated = begin(model, low, high, values, radii, chosen)
        if len(nodes) > LARGE:
            return block, nodes, is_evaluated
        for _ in range(ROUNDS):
            if is_evaluated:
                for node in nodes:
                    paid[node] = rewards[chosen[node]]
                fault = evaluate(rows, nodes, chosen, paid, values, places, signed(WORK))[0]
                if fault == ENDLESS:
                    begin(model, low, high, values, radii, chosen)
                if fault:
                    return block, nodes, True
            if (
                improve(model, nodes, pad, signed(SWEEPS), is_evaluated, values, chosen)
                != UNSETTLED
            ):
                break
            is_evaluated = True
        paddings(model, nodes, chosen, values, pad, paid)
        evaluate(rows, nodes, chosen, paid, radii, places, signed(WORK))
        for sign in (-1.0, 1.0):
            sweeps = signed(PROOF_SWEEPS)
            if not widen(model, nodes, chosen, sign, np.inf, pad, sweeps, values, radii):
                return block, nodes, True
        if not is_tight(nodes, values, radii, allowed):
            return block, nodes, True
        block += 1
