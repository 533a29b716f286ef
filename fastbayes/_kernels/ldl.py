"""Many small symmetric matrices at once, one in each lane."""

from fastbayes._runtime.arrays import Array, In2, Ints2, Out2, Out3
from fastbayes._runtime.compiler import helper, kernel
from fastbayes._runtime.elementary import log
from fastbayes._runtime.vectors import Vector, cell, fma, lanes, load, load_like, select, splat, store

_FLAT = 1e-13  # a pivot this small next to its diagonal entry is a direction that the others determine


@helper
def row_start(i: int) -> int:
    """The line of entry (i, 0) of a packed lower triangle."""
    return i * (i + 1) // 2


@helper
def factor(work: Array, size: int, rows: int, like: Vector) -> Vector:
    """L D L' of the leading `size` columns of a packed lower triangle with `rows` rows. Returns ln det of those.

    Below the diagonal this leaves L D, and on it 1 / D. The last `size` lines of `work` are scratch. Vectors are
    as long as `like`.
    """
    scaled, log_determinant, product = work.shape[0] - size, splat(like, 0.0), splat(like, 1.0)
    for j in range(size):
        row = row_start(j)
        diagonal = pivot = load_like(work, row + j, 0, like)
        for p in range(j):
            value = load_like(work, row + p, 0, like)
            multiplier = 0.0 - value * load_like(work, row_start(p) + p, 0, like)
            store(work, scaled + p, 0, multiplier)
            pivot = fma(value, multiplier, pivot)
        usable = pivot > diagonal * _FLAT
        store(work, row + j, 0, select(usable, 1.0 / pivot, 0.0))
        product = product * select(usable, pivot, 1.0)
        if j % 4 == 3 or j == size - 1:  # one log for four pivots
            log_determinant, product = log_determinant + log(product), splat(like, 1.0)
        for i in range(j + 1, rows, 4):
            w, x, y, z = (
                row_start(i),
                row_start(min(i + 1, rows - 1)),
                row_start(min(i + 2, rows - 1)),
                row_start(min(i + 3, rows - 1)),
            )
            a, b, c, d = (
                load_like(work, w + j, 0, like),
                load_like(work, x + j, 0, like),
                load_like(work, y + j, 0, like),
                load_like(work, z + j, 0, like),
            )
            for p in range(j):
                multiplier = load_like(work, scaled + p, 0, like)
                a, b = (
                    fma(load_like(work, w + p, 0, like), multiplier, a),
                    fma(load_like(work, x + p, 0, like), multiplier, b),
                )
                c, d = (
                    fma(load_like(work, y + p, 0, like), multiplier, c),
                    fma(load_like(work, z + p, 0, like), multiplier, d),
                )
            for line, value in ((w, a), (x, b), (y, c), (z, d)):
                store(work, line + j, 0, value)
    return log_determinant


@helper
def whitened_square(work: Array, size: int, row: int) -> Vector:
    """After `factor`, v' inverse(matrix) v for the vector v that was in a row below the matrix."""
    total = splat(work, 0.0)
    for p in range(size):
        value = load(work, row_start(row) + p, 0)
        total = fma(value * value, load(work, row_start(p) + p, 0), total)
    return total


@kernel
def pair_terms(matrices: In2, means: In2, subsets: Ints2, first: int, work: Out2, logs: Out3, squares: Out3) -> None:
    """For the average of the covariances i and j on each subset of columns: its log determinant, and the squared
    distance between the means under it. They go to [subset, i - first, j], at least for j >= i.

    matrices[a * d + b, k] and means[a, k] hold class k, in whole vectors of classes.
    """
    d, size = means.shape[0], subsets.shape[1]
    for s in range(subsets.shape[0]):
        for i in range(first, first + logs.shape[1]):
            for start in range(i - i % lanes(work), means.shape[1], lanes(work)):
                for a in range(size):
                    for b in range(a + 1):
                        entry = subsets[s, a] * d + subsets[s, b]
                        store(
                            work, row_start(a) + b, 0, (load(matrices, entry, start) + cell(matrices, entry, i)) * 0.5
                        )
                    store(
                        work, row_start(size) + a, 0, load(means, subsets[s, a], start) - cell(means, subsets[s, a], i)
                    )
                store(logs[s], i - first, start, factor(work, size, size + 1, splat(work, 0.0)))
                store(squares[s], i - first, start, whitened_square(work, size, size))
