"""The seam between models and decisions: a block of scores, one line per class, small enough to stay in cache."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, Protocol

import numpy as np

from fastbayes._input.table import Table
from fastbayes._input.values import CellError
from fastbayes._kernels.tiles import PANEL
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.threads import MAX_THREADS, MOST_PER_CALL, WORTH_SHARING, get_num_threads, run_tasks
from fastbayes._runtime.workspace import Workspace, borrow, lane_count, round_up

_BLOCK_BYTES = 512 << 10
_CONVERTED_BYTES = 12 << 20  # of input, for all threads together
_MOST_PARTS, _PARTS_BYTES = 16, 32 << 20
_COST_PER_CELL = 24  # of reading a cell or finishing a score, in multiply-adds


class Purpose(IntEnum):
    """What the scores must mean. The less, the cheaper."""

    POSTERIOR = auto()  # log weight + log density, up to a constant for each row
    DENSITY = auto()  # the same with every constant
    OUTLIERS = auto()  # as DENSITY, with a row's constant set as if its gaps held typical values
    DISTANCE = auto()  # minus the squared Mahalanobis distance


class Scorer:
    """Fills blocks. A block has `lines` lines: the classes, padding for the micro-kernel, and a spare last one."""

    logarithmic = True  # otherwise it writes posteriors
    most_threads = MAX_THREADS
    scratch = 0  # further cells that it holds for each row of a block

    def __init__(self, classes: int, columns: int, dtype: DType, cost: int) -> None:
        """`cost` is the multiply-adds for one row."""
        self.classes, self.dtype = classes, dtype
        self.lines, self.lanes = round_up(classes, PANEL) + 1, lane_count(dtype)
        self.cost = cost + _COST_PER_CELL * (classes + columns)

    def fill(self, rows: Any, block: Array, workspace: Workspace) -> None:
        """Set block[k, i] for class k and row i. Each row's best score must be finite unless densities were asked."""
        raise NotImplementedError


def refuse_impossible(scores: Array, purpose: Purpose) -> None:
    """See to the rows of a (classes, rows) table to which every class gives probability zero."""
    if purpose is Purpose.DENSITY or not (impossible := np.isneginf(scores.max(axis=0))).any():
        return
    if purpose is Purpose.POSTERIOR:
        raise CellError(int(impossible.argmax()), None, "is impossible: every class gives it probability zero")
    scores[:, impossible] = -1e300  # below any floor


class Densities(Protocol):
    """The fitted part of a model, apart from its priors."""

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        """A scorer for input of `dtype`. It may work in a higher precision."""


class Scorers(dict[tuple[DType, Purpose], Scorer]):
    """The scorers of one model under one set of class weights, each made on first use."""

    def __init__(self, densities: Densities, log_weights: Array) -> None:
        self.densities, self.log_weights = densities, log_weights

    def __missing__(self, key: tuple[DType, Purpose]) -> Scorer:
        self[key] = self.densities.scorer(key[0], self.log_weights, key[1])
        return self[key]


Consumer = Callable[[Array, int, int, Workspace], None]


def for_each_block(
    table: Table, scorer: Scorer, consume: Consumer, extra_cells: int = 0, planned_threads: int | None = None
) -> None:
    """Score a table on all threads, calling consume(block, start, stop, workspace) for each block.

    `extra_cells` is what `consume` reads or writes per row beyond the block. Where blocks end depends on the thread
    count, unless `planned_threads` stands in for it.
    """
    n_rows, lanes = table.n_rows, scorer.lanes
    if n_rows <= lanes:
        if n_rows:
            _run_span(table, scorer, consume, 0, n_rows, lanes)
        return
    cost = math.ceil(scorer.cost * table.density) + _COST_PER_CELL * extra_cells
    threads = max(1, min(planned_threads or get_num_threads(), n_rows * cost // WORTH_SHARING))
    shares = threads * (4 if n_rows * cost > 16 * WORTH_SHARING * threads else 1)
    line_bytes = (scorer.lines + scorer.scratch + extra_cells) * scorer.dtype.itemsize
    width = min(_BLOCK_BYTES // line_bytes, MOST_PER_CALL // cost, -(-n_rows // shares))
    span = width
    if not table.in_place(scorer.dtype):
        span = min(min(_CONVERTED_BYTES // threads, table.span_bytes) // (8 * table.n_columns), -(-n_rows // shares))
    # An odd number of tiles keeps a block's lines out of each other's cache sets.
    width = (-(-min(width, span) // lanes) | 1) * lanes
    span = max(span // width, 1) * width

    def task(index: int) -> None:
        _run_span(table, scorer, consume, index * span, min((index + 1) * span, n_rows), width)

    run_tasks(task, -(-n_rows // span), min(threads, scorer.most_threads))


def whole_block(scorer: Scorer, rows: Array) -> Array:
    """A new block for all of a batch of contiguous rows, filled on this thread."""
    block = np.empty((scorer.lines, round_up(len(rows), scorer.lanes)), scorer.dtype)
    with borrow() as workspace:
        scorer.fill(rows, block, workspace)
    return block


def sum_over_blocks(table: Table, scorer: Scorer, measure: Callable[[Array, int, int, Workspace], Array]) -> Array:
    """The sum of measure(block, start, stop, workspace), in an order that the thread count cannot change."""
    terms: dict[int, Array] = {}

    def consume(block: Array, start: int, stop: int, workspace: Workspace) -> None:
        terms[start] = measure(block, start, stop, workspace)

    for_each_block(table, scorer, consume, planned_threads=8)
    return np.sum([terms[start] for start in sorted(terms)], axis=0)


class Sweep:
    """A pass over a table that sums into a few parts. They depend on its shape alone, so threads change no bit."""

    def __init__(self, table: Table, cost: int, lines: int, part_bytes: int) -> None:
        """For each row, `cost` multiply-adds and `lines` cells of scratch."""
        self.table, lanes, cost = table, lane_count(FLOAT64), math.ceil(cost * table.density)
        most = min(table.n_rows * cost // WORTH_SHARING, table.n_rows // 256, _PARTS_BYTES // max(part_bytes, 1))
        self.parts = 1 << max(min(most, _MOST_PARTS).bit_length() - 1, 0)
        width = min(_BLOCK_BYTES // (8 * lines + math.ceil(4 * table.n_columns * table.density)), MOST_PER_CALL // cost)
        self.width = (-(-min(max(width, 256), table.n_rows // self.parts + 1) // lanes) | 1) * lanes

    def run(self, consume: Callable[[int, Array, slice, Workspace], None]) -> None:
        """Call consume(part, rows, their span, workspace) on at most `width` rows at a time."""
        table = self.table

        def task(part: int) -> None:
            start, stop = part * table.n_rows // self.parts, (part + 1) * table.n_rows // self.parts
            with borrow() as workspace:
                for first in range(start, stop, self.width):
                    span = slice(first, min(first + self.width, stop))
                    try:
                        consume(part, table.read(span.start, span.stop, FLOAT64), span, workspace)
                    except CellError as error:
                        raise table.explain(error, first) from None

        run_tasks(task, self.parts)


def _run_span(table: Table, scorer: Scorer, consume: Consumer, start: int, stop: int, width: int) -> None:
    rows = table.read(start, stop, scorer.dtype)
    with borrow() as workspace:
        block = workspace.array("block", (scorer.lines, width), scorer.dtype)
        for first in range(start, stop, width):
            try:
                scorer.fill(rows if stop - start <= width else rows[first - start :][:width], block, workspace)
            except CellError as error:
                raise table.explain(error, first) from None
            consume(block, first, min(first + width, stop), workspace)
