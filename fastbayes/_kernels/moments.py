"""Weighted counts, means and scatter matrices by class, in float64."""

import math

from fastbayes._kernels.tiles import PANEL, multiply, prefetch_rows, store_panel
from fastbayes._runtime.arrays import Array, Codes, In1, Out1, Out2, Out3, OutInts, Rows, Size
from fastbayes._runtime.compiler import helper, kernel, sized_kernel
from fastbayes._runtime.vectors import (
    VECTOR_BYTES,
    Vector,
    cell,
    every,
    fma,
    lanes,
    load_like,
    load_rest_like,
    select,
    splat,
    store,
    vector_of,
)

_ROWS_AHEAD = 8


@kernel
def sort_by_class(codes: Codes, weights: In1, first: int, ends: OutInts, order: OutInts, totals: Out1) -> None:
    """List the rows of positive weight by class: class first + k takes `order` up to ends[k]. No weights means ones.

    totals[k] gains the class's weight.
    """
    classes = ends.size
    for k in range(classes):
        ends[k] = 0
    for i in range(codes.size):
        k = codes[i] - first
        if 0 <= k < classes and (weights.size == 0 or weights[i] > 0):
            ends[k] += 1
            if weights.size:
                totals[k] += weights[i]
    taken = 0
    for k in range(classes):
        totals[k] += 0 if weights.size else ends[k]
        ends[k], taken = taken, taken + ends[k]
    for i in range(codes.size):
        k = codes[i] - first
        if 0 <= k < classes and (weights.size == 0 or weights[i] > 0):
            order[ends[k]] = i
            ends[k] += 1


@helper
def _gather(
    rows: Array, weights: Array, order: Array, start: int, count: int, batch: Array, batch_weights: Array, like: Vector
) -> None:
    for r in range(count):
        i = order[start + r]
        batch_weights[r, 0] = weights[i] if weights.size else 1.0
        batch_weights[r, 1] = math.sqrt(weights[i]) if weights.size else 1.0
        if rows.strides[1] == rows.itemsize:
            later = order[min(start + r + _ROWS_AHEAD, order.size - 1)]
            prefetch_rows(rows, later, later + 1)
            for j in range(0, rows.shape[1], lanes(like)):
                store(batch, r, j, load_rest_like(rows, i, j, like))
        else:
            for j in range(0, rows.shape[1], lanes(like)):
                store(batch, r, j, splat(like, 0.0))
            for j in range(rows.shape[1]):
                batch[r, j] = rows[i, j]


@helper
def _centre(
    batch: Array, batch_weights: Array, count: int, j: int, k: int, counts: Array, means: Array, like: Vector
) -> None:
    """Merge one vector of columns into class k's counts and means, skipping missing cells.

    The batch is left holding weighted deviations from its own mean, and one more row for the move of the mean, so
    that its products are exactly what the scatter gains (Chan, Golub and LeVeque's update).
    """
    before, mean = load_like(counts, k, j, like), load_like(means, k, j, like)
    if not every(before > 0.0):
        # Starting from a value of the column itself keeps a constant column's deviations exactly zero.
        for r in range(count):
            x = load_like(batch, r, j, like)
            mean = select(before > 0.0, mean, select(x == x, x, mean))
    added, shift = splat(like, 0.0), splat(like, 0.0)
    for r in range(count):
        x, weight = load_like(batch, r, j, like), cell(batch_weights, r, 0)
        added = select(x == x, added + weight, added)
        shift = select(x == x, fma(x - mean, weight, shift), shift)
    shift = select(added > 0.0, shift / added, 0.0)
    for r in range(count):
        x = load_like(batch, r, j, like)
        store(batch, r, j, select(x == x, (x - mean - shift) * cell(batch_weights, r, 1), 0.0))
    share = select(added > 0.0, added / (before + added), 0.0)
    store(counts, k, j, before + added)
    store(means, k, j, fma(shift, share, mean))
    store(batch, count, j, before * share)
    for column in range(j, j + lanes(like)):
        batch[count, column] = math.sqrt(batch[count, column])
    store(batch, count, j, load_like(batch, count, j, like) * shift)


@helper
def _add_products(batch: Array, depth: int, columns: int, scatter: Array, like: Vector) -> None:
    """scatter += batch.T @ batch, at least on and above the diagonal."""
    for j in range(0, columns, lanes(like)):
        for i in range(0, min(j + lanes(like), columns), PANEL):
            sums = (
                load_like(scatter, i, j, like),
                load_like(scatter, i + 1, j, like),
                load_like(scatter, i + 2, j, like),
                load_like(scatter, i + 3, j, like),
            )
            store_panel(scatter, i, j, multiply(sums, batch, (0, i), batch, (0, j), depth))


@helper
def _add_squares(batch: Array, depth: int, columns: int, scatter: Array, like: Vector) -> None:
    for j in range(0, columns, lanes(like)):
        total = splat(like, 0.0)
        for r in range(depth):
            deviation = load_like(batch, r, j, like)
            total = fma(deviation, deviation, total)
        store(scatter, 0, j, load_like(scatter, 0, j, like) + total)


_Scratch = tuple[Out2, Out2]  # batch, batch_weights
_Moments = tuple[Out2, Out2, Out3]  # counts, means, scatter


@sized_kernel(*{8, VECTOR_BYTES // 8})
def add_moments(
    size: Size, rows: Rows, weights: In1, ends: OutInts, order: OutInts, scratch: _Scratch, moments: _Moments
) -> None:
    """Add sorted rows to each class's moments. Columns are padded to whole vectors of `size` lanes.

    `scatter` has a matrix for each class or one for all; a matrix of one line holds only the diagonal.
    """
    batch, batch_weights = scratch
    counts, means, scatter = moments
    like = vector_of(size)
    columns, most = rows.shape[1], batch.shape[0] - 1
    first = 0
    for k in range(ends.size):
        for start in range(first, ends[k], most):
            count = min(most, ends[k] - start)
            _gather(rows, weights, order[: ends[-1]], start, count, batch, batch_weights, like)
            for j in range(0, columns, lanes(like)):
                _centre(batch, batch_weights, count, j, k, counts, means, like)
            target = scatter[min(k, scatter.shape[0] - 1)]
            if target.shape[0] == 1:
                _add_squares(batch, count + 1, columns, target, like)
            else:
                _add_products(batch, count + 1, columns, target, like)
        first = ends[k]
