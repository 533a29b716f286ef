"""Weighted counts, means and scatter by class: all that a Gaussian fit needs to know of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbayes._input.table import Table
from fastbayes._input.values import CellError, refuse_infinity
from fastbayes._kernels.moments import add_moments, sort_by_class
from fastbayes._kernels.tiles import PANEL
from fastbayes._runtime.arrays import FLOAT64, INT64, Array
from fastbayes._runtime.threads import MOST_PER_CALL, WORTH_SHARING, get_num_threads, run_tasks
from fastbayes._runtime.workspace import Workspace, aligned_zeros, borrow, lane_count, round_up

MOST_MODEL_BYTES = 4 << 30
_MOST_PARTS = 32
_PARTS_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_BATCH_ROWS = 96
_ONES = np.empty(0)  # how kernels are told that every weight is 1


class Structure(NamedTuple):
    dense: bool  # are covariances between columns kept?
    per_class: bool


STRUCTURES = {
    "full": Structure(dense=True, per_class=True),
    "shared": Structure(dense=True, per_class=False),
    "diagonal": Structure(dense=False, per_class=True),
    "isotropic": Structure(dense=False, per_class=False),
}


@dataclass(frozen=True)
class Moments:
    """`scatter` is (classes, d, d), or (1, d, d) summed over classes, or (classes, d) with the diagonals only."""

    weights: Array  # (classes,)
    counts: Array  # (classes, d): the weight of the rows in which a column is present
    means: Array  # (classes, d); 0 where the count is
    scatter: Array

    @property
    def has_gaps(self) -> bool:
        """Whether a cell is missing, apart from columns that no row shows."""
        shown = self.counts[:, self.counts.any(axis=0)]
        # The weights are summed in another order than the counts, so they match only to rounding.
        return bool((shown != shown[:, :1]).any() or (shown[:, :1] < self.weights[:, None] * (1 - 1e-9)).any())

    @property
    def squares(self) -> Array:
        """The diagonals of `scatter`."""
        return self.scatter if self.scatter.ndim == 2 else np.diagonal(self.scatter, axis1=1, axis2=2)

    def overall(self) -> tuple[Array, Array]:
        """Each column's mean and variance over all classes; 0 for a column that no row shows."""
        counts, mean, deviations = _common_mean(self.counts, self.means)
        return mean, ratio(self.squares.sum(axis=0) + (self.counts * deviations**2).sum(axis=0), counts)

    def placed(self, places: Array, classes: int, structure: Structure) -> "Moments":
        """The same moments at `places` among more classes."""

        def widened(array: Array) -> Array:
            result = np.zeros((classes, *array.shape[1:]))
            result[places] = array
            return result

        scatter = self.scatter if _pools(structure) else widened(self.scatter)
        return Moments(widened(self.weights), widened(self.counts), widened(self.means), scatter)

    def reordered(self, columns: list[int]) -> "Moments":
        scatter = self.scatter[..., columns] if self.scatter.ndim == 2 else self.scatter[:, columns][..., columns]
        return Moments(self.weights, self.counts[:, columns], self.means[:, columns], scatter)

    def __add__(self, other: "Moments") -> "Moments":
        return _combine(*(np.stack(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


class MomentSums:
    """Moments being summed, in parts that depend on the data's shape alone: so the threads cannot change a bit."""

    def __init__(self, n_rows: int, classes: int, columns: int, structure: Structure) -> None:
        scatter_shape(classes, columns, structure)
        self.lanes = min(lane_count(FLOAT64), 8 if columns <= 48 else 64)
        padded = round_up(columns, self.lanes)
        matrices, height = 1 if _pools(structure) else classes, round_up(columns, PANEL) if structure.dense else 1
        self.n_rows, self.classes, self.columns, self.structure = n_rows, classes, columns, structure
        self.cost = padded * (height // 2 + 16)
        rows_per_part = 64 * classes + (1024 * matrices if structure.dense else 0)  # or merging would outweigh summing
        part_bytes = 8 * padded * (matrices * height + 2 * classes)
        most = min(n_rows * self.cost // WORTH_SHARING, n_rows // rows_per_part, _PARTS_BYTES // part_bytes)
        self.parts = 1 << max(min(most, _MOST_PARTS).bit_length() - 1, 0)
        wanted = max(_CHUNK_BYTES // (8 * columns), min(32 * classes, 8 * _CHUNK_BYTES // (8 * columns)))
        self.chunk = max(min(wanted, MOST_PER_CALL // self.cost), 1)
        self.weights = np.zeros((self.parts, classes + 8))[:, :classes]  # no cache line is shared between parts
        self.counts, self.means = aligned_zeros((2, self.parts, classes, padded), FLOAT64)
        self.scatter = aligned_zeros((self.parts, matrices, height, padded), FLOAT64)

    def chunks(self, part: int) -> Iterator[slice]:
        start, stop = part * self.n_rows // self.parts, (part + 1) * self.n_rows // self.parts
        return (slice(first, min(first + self.chunk, stop)) for first in range(start, stop, self.chunk))

    def add(
        self, part: int, rows: Array, codes: Array, weights: Array | None, space: Workspace, group: slice | None = None
    ) -> None:
        """Add rows to a part; with `group`, only those of that range of classes."""
        group = group or slice(0, self.classes)
        weights = _ONES if weights is None else weights
        ends = space.array("ends", (group.stop - group.start,), INT64)
        order = space.array("order", (codes.size,), INT64)
        batch = space.array("batch", (_BATCH_ROWS + 1, self.counts.shape[2] + 8), FLOAT64)
        shares = space.array("shares", (_BATCH_ROWS, 2), FLOAT64)
        scatter = self.scatter[part] if _pools(self.structure) else self.scatter[part, group]
        sort_by_class(np.ascontiguousarray(codes), weights, group.start, ends, order, self.weights[part, group])
        add_moments(
            self.lanes,
            rows,
            weights,
            ends,
            order,
            batch,
            shares,
            self.counts[part, group],
            self.means[part, group],
            scatter,
        )

    def run(self, task: Callable[[int], None], count: int) -> None:
        run_tasks(task, count, self.n_rows * self.cost // WORTH_SHARING)

    def result(self) -> Moments:
        d = self.columns
        scatter = self.scatter[:, :, :d, :d] if self.structure.dense else self.scatter[:, :, 0, :d]
        moments = _combine(self.weights, self.counts[..., :d], self.means[..., :d], scatter)
        if self.structure.dense:
            np.copyto(moments.scatter, moments.scatter.transpose(0, 2, 1), where=np.tri(d, k=-1, dtype=bool))
        return moments


def collect(table: Table, codes: Array, weights: Array | None, classes: int, structure: Structure) -> Moments:
    """The moments of a table. With gaps, a dense scatter is right only on its diagonal."""
    sums = MomentSums(table.n_rows, classes, table.n_columns, structure)
    # Classes are summed apart, so threads may also divide them.
    groups = 1 if _pools(structure) else min(classes, -(-get_num_threads() // sums.parts))

    def task(index: int) -> None:
        part, g = divmod(index, groups)
        group = slice(g * classes // groups, (g + 1) * classes // groups)
        with borrow() as space:
            for chunk in sums.chunks(part):
                rows = table.read(chunk.start, chunk.stop, FLOAT64)
                sums.add(part, rows, codes[chunk], None if weights is None else weights[chunk], space, group)

    sums.run(task, sums.parts * groups)
    moments = sums.result()
    if not (np.isfinite(moments.means).all() and np.isfinite(moments.squares).all()):
        for start in range(0, table.n_rows, sums.chunk):
            stop = min(start + sums.chunk, table.n_rows)
            kept = np.arange(stop - start) if weights is None else np.flatnonzero(weights[start:stop])
            try:
                refuse_infinity(table.read(start, stop, FLOAT64)[kept], kept)
            except CellError as error:
                raise table.explain(error, start) from None
    return moments


def scatter_shape(classes: int, columns: int, structure: Structure) -> tuple[int, ...]:
    """The shape of `Moments.scatter`. Refuses one that is too large."""
    shape = (1 if _pools(structure) else classes, columns, columns) if structure.dense else (classes, columns)
    size = 8 * int(np.prod(shape, dtype=object))
    if size > MOST_MODEL_BYTES:
        raise ValueError(
            f"The covariances of {classes} classes in {columns} columns would take {size / 2**30:.1f} GB, over the "
            f"limit of {MOST_MODEL_BYTES >> 30} GB. Check that y holds classes, or choose a simpler covariance."
        )
    return shape


def ratio(top: Array, bottom: Array | float) -> Array:
    """top / bottom, and 0 where the bottom is not positive."""
    return top / np.where(np.greater(bottom, 0), bottom, np.inf)


def _pools(structure: Structure) -> bool:
    return structure.dense and not structure.per_class


@np.errstate(over="ignore", invalid="ignore")
def _common_mean(counts: Array, means: Array) -> tuple[Array, Array, Array]:
    """The total count, the mean over the first axis, and deviations from it: exactly zero where the means agree."""
    total = counts.sum(axis=0)
    reference = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
    offsets = np.where(counts > 0, means - reference, 0.0)
    shift = (ratio(counts, total) * offsets).sum(axis=0)
    return total, reference + shift, offsets - shift


@np.errstate(over="ignore", invalid="ignore")
def _combine(weights: Array, counts: Array, means: Array, scatter: Array) -> Moments:
    """Merge along the first axis."""
    if len(weights) == 1:
        return Moments(weights[0].copy(), counts[0].copy(), means[0].copy(), scatter[0].copy())
    total, mean, deviations = _common_mean(counts, means)
    scaled = np.sqrt(counts) * deviations
    if scatter.ndim == 3:
        between = (scaled**2).sum(axis=0)
    else:
        stacked = scaled.transpose(1, 0, 2).reshape(scatter.shape[1], -1, scaled.shape[2])
        between = np.einsum("gpi,gpj->gij", stacked, stacked)
    return Moments(weights.sum(axis=0), total, mean, scatter.sum(axis=0) + between)
