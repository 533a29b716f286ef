"""Gaussians on rows with missing cells, or far out: one row at a time, in float64.

Integrating a cell out of a Gaussian leaves the least distance over that cell, so the missing cells' columns of the
whitening are projected out of the whitened row, by Gram-Schmidt. axes[g, j] is column j of whitening g. Its first
`ignored` entries are the directions in which training rows never varied; a missing cell that they determine is pinned
by them first.

Rows come centred and divided by `scales`. A squared distance is returned in two parts, as
scale * (scale * lead + rest), so that it cannot overflow and equal leads cancel exactly. At a scale of 1, lead is 0.
"""

import math

from fastbayes._runtime.arrays import Array, Codes, In1, In2, In3, Out1, Out2, Out3, OutInts
from fastbayes._runtime.compiler import helper, kernel, reordering_helper

_UNDETERMINED = 1e-10  # a squared length in the ignored directions, which are orthonormal, that is only rounding


@reordering_helper
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(left.size):
        total += left[j] * right[j]
    return total


@reordering_helper
def _add_multiple(target: Array, factor: float, source: Array) -> None:
    for j in range(source.size):
        target[j] += factor * source[j]


@helper
def _assign(target: Array, factor: float, source: Array) -> None:
    for j in range(target.size):
        target[j] = factor * source[j] if j < source.size else 0.0


@helper
def _find_missing(row: Array, missing: Array) -> int:
    count = 0
    for j in range(row.size):
        if math.isnan(row[j]):
            missing[count] = j
            count += 1
    return count


@reordering_helper
def _whiten(row: Array, axes: Array, target: Array) -> None:
    _assign(target, 0.0, row[:0])
    for j in range(row.size):
        if not math.isnan(row[j]):
            _add_multiple(target, row[j], axes[j])


@reordering_helper
def _project_out(work: Array, count: int, ignored: int, columns: int, free: Array) -> tuple[float, int]:
    """Project the first `count` lines of `work` out of the later ones, marking in `free` those that nothing pins.

    Returns the sum of the logs of their lengths, and how many are free.
    """
    log_volume, n_free = 0.0, 0
    for low, high in ((0, ignored), (ignored, columns)):
        for g in range(count):
            if high == ignored:
                free[g] = ignored == 0 or _dot(work[g, :ignored], work[g, :ignored]) < _UNDETERMINED
            if free[g] == (high == ignored) or low == high:
                continue
            line = work[g]
            length = math.sqrt(_dot(line[low:high], line[low:high]))
            log_volume += math.log(length)
            n_free += free[g]
            _assign(line, 1 / length, line)
            for later in range(g + 1, work.shape[0]):
                if later >= count or high == ignored or free[later]:
                    _add_multiple(work[later], -_dot(work[later, low:high], line[low:high]), line)
    return log_volume, n_free


@kernel
def dense_distances(
    rows: In2,
    scales: In1,
    axes: In3,
    offsets: In2,
    ignored: int,
    work: Out2,
    missing: OutInts,
    free: OutInts,
    out: Out3,
) -> None:
    """out[:, k, i] = lead, rest, half the log determinant gained by leaving out the missing cells, and the dimensions
    lost.

    offsets[k] is minus class k's whitened mean. `work` has a line per column and per class, and one more.
    """
    columns, group = rows.shape[1], offsets.shape[0] // axes.shape[0]
    for i in range(rows.shape[0]):
        count = _find_missing(rows[i], missing)
        for g in range(axes.shape[0]):
            for line in range(count):
                _assign(work[line], 1.0, axes[g, missing[line]])
            _whiten(rows[i], axes[g], work[count])
            for member in range(group):
                _assign(work[count + 1 + member], 1.0, offsets[g * group + member])
            log_volume, lost = _project_out(work[: count + 1 + group], count, ignored, columns, free)
            z = work[count, ignored:]
            for member in range(group):
                k, offset = g * group + member, work[count + 1 + member, ignored:]
                if scales[i] == 1:
                    _add_multiple(offset, 1.0, z)
                    out[0, k, i], out[1, k, i] = 0.0, _dot(offset, offset)
                else:
                    out[0, k, i], out[1, k, i] = _dot(z, z), 2 * _dot(z, offset) + _dot(offset, offset) / scales[i]
                out[2, k, i], out[3, k, i] = log_volume, lost


@kernel
def diagonal_distances(rows: In2, scales: In1, gains: In2, log_gains: In2, offsets: In2, out: Out3) -> None:
    """As `dense_distances`, where class k whitens column j by gains[k, j], which is 0 for an ignored column."""
    for k in range(offsets.shape[0]):
        for i in range(rows.shape[0]):
            lead = rest = log_volume = lost = 0.0
            for j in range(rows.shape[1]):
                z, offset = rows[i, j] * gains[k, j], offsets[k, j]
                if math.isnan(z):
                    log_volume += log_gains[k, j]
                    lost += gains[k, j] > 0
                elif scales[i] == 1:
                    rest += (z + offset) ** 2
                else:
                    lead += z * z
                    rest += offset * (2 * z + offset / scales[i])
            out[0, k, i], out[1, k, i], out[2, k, i], out[3, k, i] = lead, rest, log_volume, lost


_Scratch = tuple[Out2, OutInts, OutInts]  # work, missing, free


@kernel
def complete_rows(
    rows: Out2,
    codes: Codes,
    weights: In1,
    axes: In3,
    ignored: int,
    scratch: _Scratch,
    spread: Out3,
    totals: Out1,
    variances: Out2,
) -> None:
    """The E step. Rows come as deviations from their class means, and their missing cells get the conditional means.

    spread[g] gains the weighted conditional covariances. `totals` gains the weighted sum of (half the squared distance
    + half the log determinant gained). `work` has twice the columns: the tail of a line tracks which missing cells it
    moves. `variances`, unless it is empty, gains each row's own conditional variances.
    """
    work, missing, free = scratch
    columns = rows.shape[1]
    for i in range(rows.shape[0]):
        if weights[i] == 0:
            continue
        g = min(codes[i], axes.shape[0] - 1)
        count = _find_missing(rows[i], missing)
        for line in range(count):
            _assign(work[line], 1.0, axes[g, missing[line]])
            work[line, columns + line] = 1.0
        _whiten(rows[i], axes[g], work[count])
        log_volume, _ = _project_out(work[: count + 1], count, ignored, columns, free)
        z = work[count, ignored:columns]
        totals[0] += weights[i] * (0.5 * _dot(z, z) + log_volume)
        for a in range(count):
            rows[i, missing[a]] = work[count, columns + a]
            for line in range(count):
                if free[line]:
                    if variances.size:
                        variances[i, missing[a]] += work[line, columns + a] ** 2
                    for b in range(count):
                        spread[g, missing[a], missing[b]] += (
                            weights[i] * work[line, columns + a] * work[line, columns + b]
                        )
