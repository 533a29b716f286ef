"""Moments of rows that are shared between components, and quantiles of mixtures."""

import math

from fastbayes._kernels.tiles import load_tile
from fastbayes._runtime.arrays import Array, In2, Out2, Out3, Rows
from fastbayes._runtime.compiler import helper, kernel
from fastbayes._runtime.vectors import cell, fma, lane_sum, lanes, load, load_rest, put, root, select, splat, store


@helper
def _add(array: Array, row: int, column: int, value: float) -> None:
    put(array, row, column, cell(array, row, column) + value)


@helper
def _add_products(scaled: Array, columns: int, width: int, scatter: Array) -> None:
    """scatter += scaled @ scaled.T, on and below the diagonal, two lines by two."""
    for i in range(0, columns, 2):
        for j in range(0, i + 1, 2):
            a = b = c = d = splat(scaled, 0.0)
            for at in range(0, width, lanes(scaled)):
                upper, left = load(scaled, i, at), load(scaled, j, at)
                lower, right = load(scaled, i + 1, at), load(scaled, j + 1, at)
                a, b, c, d = fma(upper, left, a), fma(upper, right, b), fma(lower, left, c), fma(lower, right, d)
            _add(scatter, i, j, lane_sum(a))
            _add(scatter, i, j + 1, lane_sum(b))
            _add(scatter, i + 1, j, lane_sum(c))
            _add(scatter, i + 1, j + 1, lane_sum(d))


@helper
def _load_batch(rows: Array, first: int, width: int, zeros: Array, batch: Array) -> None:
    for at in range(0, width, lanes(batch)):
        load_tile(rows, first + at, zeros, batch, 0, at)


@kernel
def add_weighted_products(
    rows: Rows, responsibilities: Rows, means: In2, zeros: In2, batch: Out2, scaled: Out2, sums: Out3, scatter: Out3
) -> None:
    """Row i counts for component k with the weight responsibilities[k, i], which must be 0 if it has a missing cell.

    Of the deviations from means[k]: sums[0, k, 0] gains their weight, sums[1, k] their sum, scatter[k] their products.
    `scaled` has an even number of lines, like `scatter`, and one more. A batch is one vector shorter than its lines.
    """
    columns, spare, most = rows.shape[1], scaled.shape[0] - 1, batch.shape[1] - lanes(batch)
    for first in range(0, rows.shape[0], most):
        width = min(most, rows.shape[0] - first)
        _load_batch(rows, first, width, zeros, batch)
        for j in range(columns):
            for at in range(0, width, lanes(batch)):
                x = load(batch, j, at)
                store(batch, j, at, select(x == x, x, 0.0))
        for k in range(means.shape[0]):
            total = splat(batch, 0.0)
            for at in range(0, width, lanes(batch)):
                share = load_rest(responsibilities, k, first + at)
                total += share
                # Products of smaller shares would be subnormal, which is slow.
                store(scaled, spare, at, root(select(share > 1e-150, share, 0.0)))
                store(scaled, spare - 1, at, splat(batch, 0.0))
            _add(sums[0], k, 0, lane_sum(total))
            for j in range(columns):
                total, mean = splat(batch, 0.0), cell(means, k, j)
                for at in range(0, width, lanes(batch)):
                    factor = load(scaled, spare, at)
                    value = (load(batch, j, at) - mean) * factor
                    store(scaled, j, at, value)
                    total = fma(value, factor, total)
                _add(sums[1], k, j, lane_sum(total))
            _add_products(scaled, columns, width, scatter[k])


@kernel
def add_weighted_squares(rows: Rows, responsibilities: Rows, means: In2, zeros: In2, batch: Out2, sums: Out3) -> None:
    """The same column by column, skipping missing cells: sums[:, k] gains the weights, the deviations and their
    squares."""
    most = batch.shape[1] - lanes(batch)
    for first in range(0, rows.shape[0], most):
        width, spare = min(most, rows.shape[0] - first), batch.shape[0] - 1
        _load_batch(rows, first, width, zeros, batch)
        for k in range(means.shape[0]):
            for at in range(0, width, lanes(batch)):
                share = load_rest(responsibilities, k, first + at)
                store(batch, spare, at, select(share > 1e-150, share, 0.0))
            for j in range(rows.shape[1]):
                count = total = squares = splat(batch, 0.0)
                for at in range(0, width, lanes(batch)):
                    x = load(batch, j, at) - cell(means, k, j)
                    share, x = select(x == x, load(batch, spare, at), 0.0), select(x == x, x, 0.0)
                    count, total, squares = count + share, total + share * x, fma(share * x, x, squares)
                _add(sums[0], k, j, lane_sum(count))
                _add(sums[1], k, j, lane_sum(total))
                _add(sums[2], k, j, lane_sum(squares))


@kernel
def mixture_quantiles(responsibilities: Rows, means: Rows, deviations: Rows, level: float, z: float, out: Out2) -> None:
    """out[0, i] = a quantile of the normal mixture in column i. `z` is the standard normal's at the same level.

    The components' own quantiles bracket it. Newton's steps are taken while they stay inside and gain quickly.
    """
    side = -1.0 if level > 0.5 else 1.0  # the smaller tail keeps its digits
    for i in range(responsibilities.shape[1]):
        low, high, x = math.inf, -math.inf, 0.0
        for k in range(responsibilities.shape[0]):
            quantile = means[k, i] + (deviations[k, i] * z if deviations[k, i] else 0.0)
            if responsibilities[k, i] > 0:
                low, high, x = min(low, quantile), max(high, quantile), x + responsibilities[k, i] * quantile
        x, moved = min(max(x, low), high), high - low
        if math.isinf(z):
            x = high if z > 0 else low
        for _ in range(200 if low < high and math.isfinite(z) else 0):
            excess, slope = -min(level, 1 - level), 0.0
            for k in range(responsibilities.shape[0]):
                u = side * (x - means[k, i]) / max(deviations[k, i], 1e-300)
                excess += responsibilities[k, i] * math.erfc(-u * math.sqrt(0.5)) / 2
                slope += responsibilities[k, i] * math.exp(-u * u / 2) / max(deviations[k, i], 1e-300)
            low, high = (x, high) if side * excess < 0 else (low, x)
            following = x - side * excess * math.sqrt(2 * math.pi) / slope
            if not (low <= following <= high and abs(following - x) <= moved / 2):
                following = (low + high) / 2
            x, moved = following, abs(following - x)
            if moved == 0 or (abs(excess) < 1e-9 * min(level, 1 - level) and moved < 1e-6 * (high - low)):
                break
        out[0, i] = x
