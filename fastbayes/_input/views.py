"""Tables made from other tables, with nothing copied until a span is read."""

import numpy as np

from fastbayes._input.table import ArrayTable, Table
from fastbayes._input.values import CellError
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.sizes import FRAME_SPAN_BYTES, rows_in


class Picked(Table):
    """Some of a table's rows, by ascending `indices`."""

    def __init__(self, table: Table, indices: Array) -> None:
        super().__init__((indices.size, table.n_columns), table.dtype, table.names, table.argument)
        self.table, self.indices = table, indices

    def explain(self, error: CellError, start: int) -> ValueError:
        return self.table.explain(CellError(self.indices[start + error.row], error.column, error.problem), 0)

    def _span(self, start: int, stop: int, dtype: DType) -> Array:
        indices = self.indices[start:stop]
        if isinstance(self.table, ArrayTable):
            return self.table.array[indices]
        out, done = np.empty((indices.size, self.n_columns), dtype), 0
        while done < indices.size:
            first = indices[done]
            end = int(np.searchsorted(indices, first + rows_in(self.n_columns, FRAME_SPAN_BYTES)))
            out[done:end], done = self.table.read(first, indices[end - 1] + 1, dtype)[indices[done:end] - first], end
        return out


class SideBySide(Table):
    """The columns of two tables with the same rows."""

    def __init__(self, left: Table, right: Table, dtype: DType = FLOAT64) -> None:
        super().__init__((left.n_rows, left.n_columns + right.n_columns), dtype, None, left.argument)
        self.left, self.right = left, right

    def explain(self, error: CellError, start: int) -> ValueError:
        if error.column is None or error.column < self.left.n_columns:
            return self.left.explain(error, start)
        return self.right.explain(CellError(error.row, error.column - self.left.n_columns, error.problem), start)

    def _span(self, start: int, stop: int, dtype: DType) -> Array:
        return np.hstack([self.left.read(start, stop, dtype), self.right.read(start, stop, dtype)])


class Selected(Table):
    """Some columns of a table."""

    def __init__(self, table: Table, indices: Array) -> None:
        super().__init__((table.n_rows, indices.size), table.dtype, None, table.argument)
        self.table, self.indices = table, indices

    def column_name(self, index: int) -> str:
        return self.table.column_name(self.indices[index])

    def _span(self, start: int, stop: int, dtype: DType) -> Array:
        return self.table.read(start, stop, dtype).take(self.indices, axis=1)
