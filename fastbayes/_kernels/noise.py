"""Gaussians on rows that each have their own noise variances. Rows lie across the lanes, in units of spread.

out[:, k, i] is as in `_kernels.missing_cells`, except that the last two are half the whole log determinant and the
dimensions that count. A missing cell is NaN in `rows`.
"""

from fastbayes._kernels.ldl import factor, row_start
from fastbayes._kernels.tiles import load_tile
from fastbayes._runtime.arrays import Array, In2, In3, Out2, Out3, Rows
from fastbayes._runtime.compiler import helper, kernel
from fastbayes._runtime.elementary import log
from fastbayes._runtime.vectors import (
    NARROW,
    Vector,
    cell,
    every,
    fma,
    lanes,
    load,
    load_narrow,
    load_rest,
    select,
    splat,
    store,
)

Parts = tuple[Vector, Vector]


@helper
def _add_term(parts: Parts, z: Vector, offset: Vector, precision: Vector, scale: Vector) -> Parts:
    lead, rest = parts
    near, far = (z + offset) * (z + offset), offset * fma(offset, 1.0 / scale, z + z)
    return fma(select(scale == 1.0, 0.0, z * z), precision, lead), fma(select(scale == 1.0, near, far), precision, rest)


@helper
def _write(out: Array, k: int, start: int, parts: Parts, log_determinant: Vector, dimensions: Vector) -> None:
    for line, value in enumerate((parts[0], parts[1], log_determinant * 0.5, dimensions)):
        store(out[line], k, start, value)


@kernel
def noisy_dense(
    rows: Rows, noise: Rows, scales: In2, zeros: In2, matrices: In3, means: In2, tile: Out2, work: Out2, out: Out3
) -> None:
    """Each matrix serves an equal run of classes. It is factored with the row and their means below it."""
    d, group, zero = rows.shape[1], means.shape[0] // matrices.shape[0], splat(load_narrow(work, 0, 0), 0.0)
    for start in range(0, rows.shape[0], NARROW):
        at = start % lanes(tile)
        if at == 0:
            load_tile(rows, start, zeros, tile, 0, 0)
            load_tile(noise, start, zeros, tile, d, 0)
            store(tile, 3 * d, 0, load_rest(scales, 0, start))
        scale = load_narrow(tile, 3 * d, at)
        whole = True
        for a in range(d):  # a missing cell's line and column become zero, which `factor` steps over
            x = load_narrow(tile, a, at)
            whole &= every(x == x)
            store(tile, a, at, select(x == x, x, 0.0))
            store(tile, 2 * d + a, at, select(x == x, zero + 1.0, 0.0))
        for g in range(matrices.shape[0]):
            matrix = matrices[g]
            for a in range(d):
                shown, line = load_narrow(tile, 2 * d + a, at), row_start(a)
                for b in range(a if whole else 0):
                    store(work, line + b, 0, splat(zero, cell(matrix, a, b)))
                for b in range(0 if whole else a):
                    store(work, line + b, 0, shown * load_narrow(tile, 2 * d + b, at) * cell(matrix, a, b))
                store(work, line + a, 0, shown * (load_narrow(tile, d + a, at) + cell(matrix, a, a)))
                store(work, row_start(d) + a, 0, load_narrow(tile, a, at))
                for member in range(group):
                    store(work, row_start(d + 1 + member) + a, 0, shown * -cell(means, g * group + member, a))
            log_determinant = factor(work, d, d + 1 + group, zero)
            for member in range(group):
                parts, dimensions, row = (zero, zero), zero, row_start(d + 1 + member)
                for a in range(d):
                    precision, offset = load_narrow(work, row_start(a) + a, 0), load_narrow(work, row + a, 0)
                    parts = _add_term(parts, load_narrow(work, row_start(d) + a, 0), offset, precision, scale)
                    dimensions = select(precision > 0.0, dimensions + 1.0, dimensions)
                _write(out, g * group + member, start, parts, log_determinant, dimensions)


@kernel
def noisy_diagonal(
    rows: Rows, noise: Rows, scales: In2, zeros: In2, variances: In2, means: In2, tile: Out2, out: Out3
) -> None:
    d, zero = rows.shape[1], splat(tile, 0.0)
    for start in range(0, rows.shape[0], lanes(tile)):
        load_tile(rows, start, zeros, tile, 0, 0)
        load_tile(noise, start, zeros, tile, d, 0)
        scale = load_rest(scales, 0, start)
        for k in range(means.shape[0]):
            parts, dimensions, log_determinant, product = (zero, zero), zero, zero, zero + 1.0
            for a in range(d):
                x = load(tile, a, 0)
                variance = select(x == x, load(tile, d + a, 0) + cell(variances, k, a), 0.0)
                precision = select(variance > 0.0, 1.0 / variance, 0.0)
                parts = _add_term(parts, select(x == x, x, 0.0), zero - cell(means, k, a), precision, scale)
                dimensions = select(variance > 0.0, dimensions + 1.0, dimensions)
                product = select(variance > 0.0, product * variance, product)
                if a % 4 == 3 or a == d - 1:
                    log_determinant, product = log_determinant + log(product), zero + 1.0
            _write(out, k, start, parts, log_determinant, dimensions)
