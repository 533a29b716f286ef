"""The values that each family of counts can take."""

from typing import Any

import numpy as np

from fastbayes._input.sparse import SparseRows
from fastbayes._input.values import CellError
from fastbayes._kernels.counts import BAD, inspect_counts
from fastbayes._runtime.arrays import Array
from fastbayes.models.discrete.sufficient_statistics import Family

_MOST = 1e100
DOMAINS = {
    Family.bernoulli: (1.0, True, '0 or 1. Use "categorical", or pass X > 0'),
    Family.multinomial: (_MOST, False, "counts, from 0 to 1e100"),
    Family.poisson: (_MOST, True, "whole counts, from 0 to 1e100"),
}


def inspect(rows: Any, family: Family) -> int:
    """`HAS_MISSING` if a cell is missing, else `CLEAN`. Raises for a cell that the family cannot hold."""
    (highest, whole, wanted), compressed = DOMAINS[family], isinstance(rows, SparseRows)
    values = rows.values if compressed else rows
    if (found := inspect_counts(values.ravel("K"), highest, whole)) & BAD:
        position = tuple(np.argwhere((values < 0) | (values > highest) | (whole & (np.floor(values) < values)))[0])
        row, column = (
            (np.searchsorted(rows.ends, position[0], "right") - 1, rows.columns[position]) if compressed else position
        )
        value = values[position]
        problem = "is infinite" if np.isinf(value) else f"is {value:g}" + " (Negative values in data)" * int(value < 0)
        raise CellError(row, column, f"{problem}, but the {family.name} family takes {wanted}")
    return found


def not_binary(cells: Array) -> Array:
    """Where a cell is neither 0, 1 nor missing."""
    if cells.size and inspect_counts(cells.ravel("K"), 1.0, True) & BAD:
        return (cells != 0) & (cells != 1) & ~np.isnan(cells)
    return np.zeros((min(len(cells), 1), cells.shape[1]), bool)


def subset(rows: Any, columns: Array) -> Any:
    """Some columns, by ascending place, in a layout that kernels take."""
    if isinstance(rows, SparseRows) or columns.size == rows.shape[1]:
        return rows
    if columns.size and columns[-1] - columns[0] == columns.size - 1:
        return rows[:, columns[0] : columns[-1] + 1]
    return rows.take(columns, axis=1) if rows.strides[1] == rows.itemsize else rows.T[columns].T
