"""Gaussian scores for rows with missing cells, as a correction to the scores of the same rows with the centre in their
missing cells.

With P a class's precision and g the missing cells' entries of P (x - mean), integrating the missing cells out takes g'
inverse(P_gaps) g from the squared distance, and adds ln det P_gaps to the log determinant. Rows come sorted by their
pattern of missing cells, so each P_gaps is factored once. Eight classes lie across the lanes, and everything is in
units of spread.
"""

import math

from fastbayes._kernels.ldl import factor, row_start
from fastbayes._kernels.tiles import ERROR_SIZE, load_tile, prefetch_rows
from fastbayes._runtime.arrays import Array, In1, In2, In3, Ints, Out2, Out3, OutInts, Rows
from fastbayes._runtime.compiler import helper, kernel
from fastbayes._runtime.vectors import (
    GROUP,
    Vector,
    cell,
    every,
    fma,
    lanes,
    load,
    load_eight,
    load_rest,
    select,
    splat,
    store,
)

WORD = 52  # columns whose missing cells one float64 can mark exactly
# Beyond these, the subtraction would lose digits, and the row is passed on.
MOST_CORRECTION, _WORST_PIVOT = 1e5, 1e6


@kernel
def fill_missing(rows: Rows, zeros: In2, centre: In2, filled: Out2, marks: Out2) -> None:
    """filled[j, i] = rows[i, j], or the centre. marks[:-1, i] get a bit for each missing cell, and marks[-1, i] their
    count."""
    for start in range(0, rows.shape[0], lanes(filled)):
        load_tile(rows, start, zeros, filled, 0, start)
        count = splat(filled, 0.0)
        for word in range(marks.shape[0] - 1):
            bits = splat(filled, 0.0)
            for j in range(word * WORD, min((word + 1) * WORD, rows.shape[1])):
                x = load(filled, j, start)
                store(filled, j, start, select(x == x, x, cell(centre, 0, j)))
                gap = select(x == x, 0.0, splat(filled, 1.0))
                bits, count = fma(bits, 2.0, gap), count + gap
            store(marks, word, start, bits)
        store(marks, marks.shape[0] - 1, start, count)


@helper
def _factor_missing(precision: Array, missing: Array, count: int, work: Array) -> Vector:
    """Leaves the multipliers of L below the diagonal and 1 / D on it. Returns ln det, or NaN if it is not safe."""
    columns = missing.size
    for a in range(count):
        for b in range(a + 1):
            store(work, row_start(a) + b, 0, load_eight(precision, missing[a] * columns + missing[b], 0))
    log_determinant = factor(work, count, count, load_eight(work, 0, 0))
    for a in range(count):
        growth = load_eight(work, row_start(a) + a, 0) * load_eight(precision, missing[a] * (columns + 1), 0)
        log_determinant = select(growth > 0.0, select(growth < _WORST_PIVOT, log_determinant, math.nan), math.nan)
        for b in range(a):
            multiplier = load_eight(work, row_start(a) + b, 0) * load_eight(work, row_start(b) + b, 0)
            store(work, row_start(a) + b, 0, 0.0 - multiplier)
    return log_determinant


@helper
def _explained(precision: Array, pulls: Array, row: Array, missing: Array, count: int, work: Array) -> Vector:
    """g' inverse(P_gaps) g. The row is padded with zeros, and the precision with a line, to an even length."""
    solved, total = row_start(count), splat(load_eight(pulls, 0, 0), 0.0)
    for a in range(count):
        line, even, odd = missing[a] * missing.size, load_eight(pulls, missing[a], 0), splat(total, 0.0)
        for j in range(0, missing.size, 2):
            even = fma(load_eight(precision, line + j, 0), cell(row, 0, j), even)
            odd = fma(load_eight(precision, line + j + 1, 0), cell(row, 0, j + 1), odd)
        pull = even + odd
        for b in range(a):
            pull = fma(load_eight(work, row_start(a) + b, 0), load_eight(work, solved + b, 0), pull)
        store(work, solved + a, 0, pull)
        total = fma(pull * pull, load_eight(work, row_start(a) + a, 0), total)
    return total


@helper
def _standardise(rows: Array, i: int, centre: Array, scales: Array, row: Array) -> None:
    if rows.strides[1] == rows.itemsize:
        for j in range(0, rows.shape[1], lanes(row)):
            x = (load_rest(rows, i, j) - load_rest(centre, 0, j)) * load_rest(scales, 0, j)
            store(row, 0, j, select(x == x, x, 0.0))
    else:
        for j in range(rows.shape[1]):
            value = (rows[i, j] - centre[0, j]) * scales[0, j]
            row[0, j] = 0.0 if math.isnan(value) else value
        row[0, rows.shape[1]] = 0.0


Corrections = tuple[In2, In2, In3, In3, In3, In1, int]  # centre, scales, precisions, pulls, constants, gains, rank
_Scratch = tuple[OutInts, Out2, Out2]  # missing, row, work


@kernel
def correct_for_missing(rows: Rows, model: Corrections, ends: Ints, order: Ints, scratch: _Scratch, out: Out3) -> None:
    """out[g, i] = gains[0] * the fall in squared distance + gains[1] * ln det P_gaps + the missing cells' constants.

    For group of classes g, precisions[g, a * d + b] is an entry of P, pulls[g, a] one of -P mean, and constants[g, a] a
    column's constant. With no precisions, as for a diagonal, the constants are all. `scales` is 0 for ignored columns.
    A row that must be passed on gets NaN.
    """
    centre, scales, precisions, pulls, constants, gains, rank = model
    missing, row, work = scratch
    first = 0
    for end in ends:
        count = 0
        for j in range(rows.shape[1]):
            missing[count] = j
            count += math.isnan(rows[order[first], j]) & (scales[0, j] > 0)
        for g in range(constants.shape[0]):
            precision = precisions[min(g, precisions.shape[0] - 1)]
            constant = splat(load_eight(constants[g], 0, 0), math.nan if count == rank > 0 else 0.0)
            for a in range(count):
                constant += load_eight(constants[g], missing[a], 0)
            if not (precision.size and 0 < count < rank):
                for position in range(first, end):
                    store(out[g], order[position], 0, constant)
                continue
            constant = fma(_factor_missing(precision, missing, count, work), gains[1], constant)
            for position in range(first, end):
                later = order[min(position + 4, order.size - 1)]
                prefetch_rows(rows, later, later + 1)
                _standardise(rows, order[position], centre, scales, row)
                fall = _explained(precision, pulls[g], row, missing, count, work)
                store(
                    out[g], order[position], 0, select(fall < MOST_CORRECTION, fma(fall, gains[0], constant), math.nan)
                )
        first = end


@kernel
def add_corrections(corrections: In3, classes: int, zeros: In2, tile: Out2, block: Out2) -> bool:
    """A row with a NaN correction is passed on by NaN in the block's last line. Returns whether none was."""
    tame, last = True, len(block) + ERROR_SIZE
    for start in range(0, corrections.shape[1], lanes(block)):
        for g in range(corrections.shape[0]):
            load_tile(corrections[g], start, zeros, tile, 0, 0)
            for k in range(g * GROUP, min((g + 1) * GROUP, classes)):
                value = load(tile, k - g * GROUP, 0)
                store(block, k, start, load(block, k, start) + value)
                if not every(value == value):
                    store(block, last, start, select(value == value, load(block, last, start), math.nan))
                    tame = False
    return tame
