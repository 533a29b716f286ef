"""The quick way to score rows with missing cells: see `_kernels.patterns`."""

from collections.abc import Callable

import numpy as np

from fastbayes._core.covariance import DenseCovariances
from fastbayes._kernels.labels import number_values
from fastbayes._kernels.moments import sort_by_class
from fastbayes._kernels.patterns import MOST_CORRECTION, WORD, add_corrections, correct_for_missing, fill_missing
from fastbayes._runtime.arrays import FLOAT64, INT64, Array
from fastbayes._runtime.threads import short_spans
from fastbayes._runtime.vectors import GROUP
from fastbayes._runtime.workspace import Workspace, aligned_zeros, lane_count, round_up
from fastbayes.models.gaussian.densities import LOG_2PI, Gaussians

_MOST_BYTES = 1 << 30
_INT32, _NO_WEIGHTS = np.dtype(np.int32), np.empty(0)


def has_patterns(gaussians: Gaussians) -> bool:
    """Whether this way applies. Heavy tails and redundant columns need the careful one."""
    size = 8 * round_up(len(gaussians.covariances), GROUP) * gaussians.covariances.values[0].size
    return gaussians.tails is None and not gaussians.subspace.redundant.size and size < _MOST_BYTES


def _in_groups(values: Array) -> Array:
    """(classes, n) as (groups, n + 1, GROUP), with the last class repeated and a last line of zeros."""
    count = round_up(len(values), GROUP)
    out = aligned_zeros((count // GROUP, values.shape[1] + 1, GROUP), FLOAT64)
    out[:, :-1] = values.take(np.arange(count), axis=0, mode="clip").reshape(len(out), GROUP, -1).transpose(0, 2, 1)
    return out


class Patterns:
    """Corrects log densities, or with `distances` minus the squared distances."""

    def __init__(self, gaussians: Gaussians, distances: bool) -> None:
        covariances, subspace, d = gaussians.covariances, gaussians.subspace, gaussians.columns
        self.centre, self.zeros = gaussians.centre[None], np.zeros((1, max(d, GROUP)))
        gains = np.array([1.0, 0.0] if distances else [0.5, -0.5])
        pulls = covariances.solve(gaussians.centre - gaussians.means) * subspace.unit
        constants = np.broadcast_to(-gains[1] * (2 * np.log(subspace.unit) + LOG_2PI), pulls.shape)
        if isinstance(covariances, DenseCovariances):
            scaled = covariances.whitenings * subspace.unit
            precisions = _in_groups((scaled.transpose(0, 2, 1) @ scaled).reshape(len(scaled), -1))
        else:
            diagonals = np.where(subspace.spread > 0, covariances.precision_diagonals() * subspace.unit**2, 1.0)
            falls, precisions = pulls**2 / diagonals, np.empty((1, 0, GROUP))
            constants = constants + gains[1] * np.log(diagonals)
            constants = np.where(falls < MOST_CORRECTION, constants + gains[0] * falls, np.nan)
        scales = ((subspace.spread > 0) / subspace.unit)[None]
        tables = precisions, _in_groups(pulls), _in_groups(constants)
        self.arguments = self.centre, scales, *tables, gains, subspace.rank
        self.dense, self.classes = bool(precisions.size), gaussians.classes

    def score(
        self, plain: Callable[[Array, Array, Workspace], bool], rows: Array, block: Array, space: Workspace
    ) -> bool:
        """Fill the block, given the kernel for complete rows. Returns whether no row is passed on."""
        (count, d), lanes = rows.shape, lane_count(FLOAT64)
        width = round_up(count, lanes) | lanes
        filled = space.array("filled", (d, width), FLOAT64)
        marks = space.array("marks", (-(-d // WORD) + 1, width), FLOAT64)
        fill_missing(rows, self.zeros, self.centre, filled, marks)
        tame = plain(filled[:, :count].T, block, space)

        slots, codes = space.array("slots", (2 << count.bit_length(),), _INT32), space.array("codes", (count,), _INT32)
        (ends, order), most = space.array("sorting", (2, count), INT64), int(marks[-1, :count].max()) * self.dense
        slots.fill(-1)
        found = number_values(np.ascontiguousarray(marks[:-1, :count].T).view(np.uint64), slots, ends, codes)
        sort_by_class(codes, _NO_WEIGHTS, 0, ends[:found], order, np.zeros(found))
        missing, row = space.array("gaps", (d,), INT64), space.array("gap row", (1, d + lanes + GROUP), FLOAT64)
        work = space.array("factors", (most * (most + 3) // 2 + 1, GROUP), FLOAT64)
        out = space.array("corrections", (-(-self.classes // GROUP), count, GROUP), FLOAT64)
        for span in short_spans(found, most**3 * len(out) * GROUP // 3):
            first = ends[span.start - 1] if span.start else 0
            correct_for_missing(rows, self.arguments, ends[span] - first, order[first:], (missing, row, work), out)
        return (
            add_corrections(out, self.classes, self.zeros, space.array("eight", (GROUP, lanes), FLOAT64), block)
            and tame
        )
