"""Whole numbers from the bytes of a table's cells."""

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

ZERO = ord("0")


@kernel
def read_digits(cells: Array, numbers: Array) -> bool:
    """Fill `numbers` from rows of zero-padded bytes, if each is digits without a leading zero."""
    for row in range(len(cells)):
        if cells[row, 0] == 0 or (cells[row, 0] == ZERO and cells[row, 1] != 0):
            return False
        number = 0
        for place in range(cells.shape[1]):
            if cells[row, place] == 0:
                break
            if not ZERO <= cells[row, place] <= ZERO + 9:
                return False
            number = 10 * number + cells[row, place] - ZERO
        numbers[row] = number
    return True
