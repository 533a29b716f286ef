"""Weighted counts of categories by class, alone and in pairs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastbayes._core.moments import ratio
from fastbayes._core.scheduler import Reduction
from fastbayes._input.table import Table
from fastbayes._input.values import refuse_infinity
from fastbayes._kernels.categories import count_codes
from fastbayes._runtime.arrays import FLOAT64, INT64, Array
from fastbayes._runtime.workspace import Workspace, lane_count

MOST_PAIRED = 1024  # a column with more categories is counted alone
_NO_LINES = np.empty(0, INT64)


class Slots:
    """The categories of all columns end to end. Each column's are followed by one slot for its missing cells."""

    def __init__(self, sizes: Array, most_paired: float = MOST_PAIRED) -> None:
        self.most_paired = most_paired
        self.sizes, self.total = sizes, int(sizes.sum()) + sizes.size
        self.missing = np.cumsum(sizes + 1) - 1
        self.starts = self.missing - sizes

    @cached_property
    def owners(self) -> Array:
        return np.arange(self.sizes.size).repeat(self.sizes + 1)

    @cached_property
    def paired(self) -> "Slots":
        """The slots by which pairs are laid out. A column that is counted alone has only that of its missing cells."""
        alone = self.sizes > self.most_paired
        return Slots(np.where(alone, 0, self.sizes), self.most_paired) if alone.any() else self

    def among_paired(self, slots: Array) -> Array:
        owners = self.owners[slots]
        return self.paired.starts[owners] + np.minimum(slots - self.starts[owners], self.paired.sizes[owners])

    @cached_property
    def pair_starts(self) -> Array:
        """Where each slot's pairs with the slots of earlier columns start; and last, how many pairs there are."""
        return np.append(0, np.cumsum(self.starts[self.owners]))

    def of(self, columns: Array | int) -> Array:
        return np.flatnonzero(np.isin(self.owners, columns))

    def pairs(self, first: Array, second: Array) -> Array:
        """The indices of all pairs from two lists of slots, which share no column."""
        return self.pair_starts[np.maximum.outer(first, second)] + np.minimum.outer(first, second)

    def totals(self, values: Array) -> Array:
        """Each slot's sum over its column, along the last axis."""
        return np.add.reduceat(values, self.starts, axis=-1).repeat(self.sizes + 1, axis=-1) if self.total else values


class Counts(NamedTuple):
    """The slots of missing cells hold 0 in `singles`, and are never read in `pairs`."""

    slots: Slots
    singles: Array  # (classes, slots)
    pairs: Array  # (classes, pairs), or (classes, 0) if they are not kept

    @classmethod
    def zeros(cls, slots: Slots, classes: int, paired: bool) -> "Counts":
        return cls(
            slots, np.zeros((classes, slots.total)), np.zeros((classes, slots.paired.pair_starts[-1] if paired else 0))
        )

    def add_rows(self, rows: Array, classes: Array, weights: Array, space: Workspace) -> bool:
        """Returns whether every cell was a code or NaN."""
        slots, d = self.slots, rows.shape[1]
        paired = slots.paired.sizes, slots.paired.starts, slots.paired.pair_starts if self.pairs.size else _NO_LINES
        layout = np.zeros((1, d)), slots.sizes, slots.starts, *paired
        scratch = space.array("tile", (d, lane_count(FLOAT64)), FLOAT64), space.array("slots of a row", (d,), INT64)
        known = count_codes(rows, layout, classes, weights, scratch, self.singles, self.pairs)
        self.singles[:, slots.missing] = 0.0
        if not known:
            refuse_infinity(rows)
        return known

    def add(self, other: "Counts", classes: Array, indices: Array) -> None:
        """Add other counts, whose classes and slots have these indices here. Only unused slots may share a place."""
        self.singles[classes[:, None], indices] += other.singles
        if not other.pairs.size:
            return
        ours, theirs = self.slots.paired, other.slots.paired
        in_full = other.slots.missing[theirs.owners] - (theirs.missing[theirs.owners] - np.arange(theirs.total))
        indices = self.slots.among_paired(indices[in_full])
        for j, start in enumerate(theirs.starts.tolist()):
            column_slots = theirs.of(j)
            counts = other.pairs[:, theirs.pairs(column_slots, np.arange(start))]
            self.pairs[classes[:, None, None], ours.pairs(indices[column_slots], indices[:start])] += counts

    def joint(self, parent: int, children: Array) -> tuple[Array, Slots]:
        """(classes, the parent's slots, the children's slots) with 0 where either is missing, and the last's layout."""
        slots = self.slots.paired
        counts, theirs = self.pairs[:, slots.pairs(slots.of(parent), slots.of(children))], Slots(slots.sizes[children])
        counts[:, -1] = counts[..., theirs.missing] = 0.0
        return counts, theirs


def count(table: Table, classes: Array, weights: Array | None, empty: Counts) -> tuple[Counts, bool]:
    """Fill `empty` from a table of codes. Also returns whether every cell was a code or NaN."""
    d = table.n_columns
    reduction = Reduction(
        table, 24 * d + 10 * d * d * bool(empty.pairs.size), 0, empty.singles.nbytes + empty.pairs.nbytes
    )
    parts = [empty, *(Counts(empty.slots, *map(np.zeros_like, empty[1:])) for _ in range(reduction.parts - 1))]
    known, ones = np.ones(reduction.parts, bool), np.ones(reduction.width)

    def consume(part: int, rows: Array, span: slice, space: Workspace) -> None:
        known[part] &= parts[part].add_rows(rows, classes[span], ones if weights is None else weights[span], space)

    reduction.run(consume)
    for part in parts[1:]:
        empty.singles[:] += part.singles
        empty.pairs[:] += part.pairs
    return empty, bool(known.all())


def smoothed(counts: Array, slots: Slots, alpha: float, otherwise: Array | None = None) -> Array:
    """Probabilities along the last axis, with 1 for a missing cell. With no counts: `otherwise`, or equal ones."""
    sizes = slots.sizes[slots.owners]
    totals = slots.totals(counts) + alpha * sizes
    empty = 1 / np.maximum(sizes, 1) if otherwise is None else otherwise
    probabilities = np.where(totals > 0, (counts + alpha) / np.where(totals > 0, totals, 1.0), empty)
    probabilities[..., slots.missing] = 1.0
    return probabilities


def conditional_information(counts: Counts, wanted: Array) -> Array:
    """(columns, columns): the mutual information of two columns given the class, times the weight that shows both."""
    d = counts.slots.sizes.size
    information = np.zeros((d, d))
    columns = np.flatnonzero(wanted)
    for position, j in enumerate(columns[1:].tolist(), 1):
        joint, theirs = counts.joint(j, earlier := columns[:position])
        alone = joint.sum(axis=1, keepdims=True)
        expected = theirs.totals(joint) * ratio(alone, theirs.totals(alone))
        information[j, earlier] = np.add.reduceat(xlogy(joint, ratio(joint, expected)).sum(axis=(0, 1)), theirs.starts)
    return np.maximum(information + information.T, 0.0)


def spanning_parents(weights: Array, root: int) -> Array:
    """Each node's parent in the spanning tree of most weight, by Prim's method; -1 for the root."""
    parents, best, outside = np.full(len(weights), root), weights[root].copy(), np.arange(len(weights)) != root
    parents[root] = -1
    while outside.any():
        node = np.argmax(np.where(outside, best, -np.inf))
        outside[node] = False
        closer = outside & (weights[node] > best)
        parents[closer], best[closer] = node, weights[node, closer]
    return parents


def draw_codes(table: Array, given: Array, uniforms: Array) -> Array:
    """For each i, a column of the table by the weights in its line given[i], from a uniform number."""
    steps, codes = np.cumsum(table, axis=1), np.zeros(given.size, INT64)
    levels, left = uniforms.clip(0, 1 - 2**-52) * steps[given, -1], table.shape[1]
    while left > 1:  # a binary search for the first step above each level
        codes += (left >> 1) * (steps[given, codes + (left >> 1) - 1] <= levels)
        left -= left >> 1
    return codes
