"""The one table of sizes by which work is cut up. Work is counted in multiply-adds."""

from collections.abc import Iterator

WORTH_SHARING = 4_000_000  # about 0.1 ms. With less work, waking a thread costs more than it saves.
MOST_PER_CALL = 400_000_000  # for one kernel call, so that Ctrl-C is felt within tens of milliseconds
COST_PER_CELL = 24  # of reading a cell or finishing a score

BLOCK_BYTES = 512 << 10  # a block of scores, which stays in the second-level cache
SPAN_BYTES = 1 << 20  # rows that are converted or worked on by NumPy at a time
FRAME_SPAN_BYTES = 4 << 20  # the same for a data frame, where each read has a fixed price
CONVERTED_BYTES = 12 << 20  # those, for all threads together
PIECE_BYTES = 16 << 20  # input and results of one call, where a call is cut into several
PARTS_BYTES = 64 << 20  # the partial sums of one reduction


def spans(count: int, step: int, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(start, count, step))


def rows_in(cells_per_row: int, size: int = SPAN_BYTES) -> int:
    """How many rows of float64 cells make up that many bytes; at least one."""
    return max(size // (8 * max(cells_per_row, 1)), 1)
