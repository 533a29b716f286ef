"""Columns of counts, dense or in compressed rows, whose log-likelihoods are linear in them."""

import math

import numpy as np

from fastbayes._runtime.arrays import Codes, In1, In2, Ints, Out2
from fastbayes._runtime.compiler import kernel
from fastbayes._runtime.vectors import GROUP, cell, fma, load_eight, prefetch, put, splat, store

CLEAN, HAS_MISSING, BAD = 0, 1, 2  # of which the last two are bits
_AHEAD = 24


@kernel
def inspect_counts(values: In1, highest: float, whole: bool) -> int:
    """Whether any value is NaN, and whether any other is negative, above `highest`, or not whole if it must be."""
    found = CLEAN
    for i in range(values.size):
        x = values[i]
        found |= HAS_MISSING * math.isnan(x) | BAD * ((x < 0) | (x > highest) | (whole & (np.floor(x) < x)))
    return found


@kernel
def add_sparse_rows(ends: Ints, columns: Codes, values: In1, classes: Codes, weights: In1, totals: Out2) -> None:
    """totals[class] gains each row times its weight. Row i is the entries from ends[i] to ends[i + 1]."""
    for i in range(ends.size - 1):
        k, weight = classes[i], weights[i]
        for at in range(np.uint64(ends[i]), np.uint64(ends[i + 1])):
            put(totals, k, columns[at], cell(totals, k, columns[at]) + weight * values[at])


@kernel
def multiply_sparse_rows(ends: Ints, columns: Codes, values: In1, table: In2, out: Out2) -> None:
    """out[i] = row i @ table, whose width is in whole groups."""
    for i in range(ends.size - 1):
        for g in range(0, table.shape[1], GROUP):
            total = splat(load_eight(table, 0, 0), 0.0)
            for at in range(np.uint64(ends[i]), np.uint64(ends[i + 1])):
                prefetch(table, columns[min(at + np.uint64(_AHEAD), np.uint64(columns.size - 1))], g)
                total = fma(load_eight(table, columns[at], g), values[at], total)
            store(out, i, g, total)
