"""SciPy's sparse matrices, read a span of compressed rows at a time."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastbayes._input.columns import Column
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import FLOAT32, FLOAT64, INT64, Array, DType


class SparseRows:
    """Row i has values[ends[i] : ends[i + 1]] in those entries of `columns`, which are checked to be in range."""

    def __init__(self, ends: Array, columns: Array, values: Array, n_columns: int) -> None:
        entries = slice(ends[0], ends[-1])
        self.ends, self.n_columns = np.subtract(ends, ends[0], dtype=INT64), n_columns
        columns, self.values = columns[entries], np.require(values[entries], FLOAT64, ["C", "A"])
        in_range = columns.min(initial=0) >= 0 and columns.max(initial=0) < n_columns
        if not (in_range and self.ends[-1] == columns.size == self.values.size and np.diff(ends).min(initial=0) >= 0):
            raise ValueError("X is a damaged sparse matrix: its indices are out of range.")
        self.columns = np.require(columns, np.int32, ["C", "A"])

    def __len__(self) -> int:
        return self.ends.size - 1

    def matrix(self, values: Array | None = None) -> Any:
        values = self.values if values is None else values
        return sparse.csr_array((values, self.columns, self.ends), (len(self), self.n_columns))


class SparseTable(Table):
    """`read` gives a dense span; `compressed` does not."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise ValueError(f"A sparse X must be real, with 2 dimensions; got {matrix.dtype} in shape {matrix.shape}.")
        super().__init__(matrix.shape, FLOAT32 if matrix.dtype == FLOAT32 else FLOAT64, None, "X")
        self.matrix = matrix.tocsr()

    def compressed(self, start: int, stop: int) -> SparseRows:
        matrix = self.matrix
        return SparseRows(matrix.indptr[start : stop + 1], matrix.indices, matrix.data, self.n_columns)

    def picked(self, rows: Array | slice) -> Table:
        part = SparseTable(self.matrix[rows])
        part.names = self.names
        return part

    def objects(self) -> list[Sequence[Any]]:
        return self.matrix.toarray().tolist()

    def _span(self, start: int, stop: int, dtype: DType) -> Array:
        return self.compressed(start, stop).matrix().toarray()

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()

    def _column(self, j: int) -> Column:
        return Column(self._by_column[:, [j]].toarray()[:, 0], None, False)


class CompressedTable(Table):
    """A sparse table whose `read` gives `SparseRows`, for scorers that take them."""

    def __init__(self, table: SparseTable) -> None:
        super().__init__((table.n_rows, table.n_columns), table.dtype, None, table.argument)
        self.table, self.density = table, (table.matrix.nnz / max(table.n_rows, 1) + 8) / (table.n_columns + 8)

    def in_place(self, dtype: DType) -> bool:
        return True

    def read(self, start: int, stop: int, dtype: DType) -> Any:
        return self.table.compressed(start, stop)
