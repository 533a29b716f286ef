"""From X to its sufficient statistics: finding each column's categories, and counting."""

from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.counts import MOST_PAIRED, Counts, Slots, count
from fastbayes._core.covariance_types import DIAGONAL
from fastbayes._core.moments import Moments, collect, ratio
from fastbayes._core.scheduler import Reduction
from fastbayes._core.training_data import Data
from fastbayes._input.categories import Encoder, sorted_categories
from fastbayes._input.sparse import CompressedTable, SparseTable
from fastbayes._input.table import ArrayTable, Table
from fastbayes._input.values import CellError
from fastbayes._kernels.counts import HAS_MISSING, add_sparse_rows
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.discrete.domains import DOMAINS, inspect, not_binary, subset
from fastbayes.models.discrete.plans import Plan
from fastbayes.models.discrete.sufficient_statistics import (
    Family,
    SufficientStatistics,
    added,
    check_size,
    encoder_of,
    is_coded,
)

_GLANCED_ROWS = 2048


def statistics_of(data: Data, classes: int, plan: Plan) -> SufficientStatistics:
    table, in_order = data.table, (np.arange(classes), np.arange(data.table.n_columns))
    return data.total(
        lambda batch: _Labelled(*batch, classes).statistics(plan),
        lambda *both: added([(each, *in_order) for each in both], classes, plan.paired, table),
    )


class _Labelled(NamedTuple):
    cells: Table
    codes: Array
    weights: Array | None
    classes: int

    def statistics(self, plan: Plan) -> SufficientStatistics:
        families = plan.families_in(self.cells)
        coded = is_coded(families, plan.paired)
        self._refuse_more_values(plan)
        for glance in (True, False):
            encoder, glanced = self._coding(families, plan, glance)
            counts, known = Counts.zeros(Slots(encoder.sizes), self.classes, plan.paired), True
            if encoder.columns.size:
                counts, known = count(encoder.encode(self.cells, encoder.columns), self.codes, self.weights, counts)
            if known or not glanced:
                break
        moments, binary = self._moments(np.flatnonzero(~coded), families, plan.automatic)
        return (
            SufficientStatistics(families, moments, encoder, counts, plan.automatic)
            .without_unused()
            .with_binary(binary)
        )

    def _refuse_more_values(self, plan: Plan) -> None:
        for j in plan.constant:
            cells = Encoder({}).encode(self.cells, np.array([j])).read(0, self.cells.n_rows, FLOAT64)[:, 0]
            if (np.isfinite(cells) & (cells != plan.bins[j][1]) & (self.weights is None or self.weights > 0)).any():
                raise ValueError(
                    f"partial_fit cannot be used: the first rows set the bins, and {self.cells.column_name(j)} "
                    "had only one value in them. Begin with more rows."
                )

    def _coding(self, families: Array, plan: Plan, glance: bool) -> tuple[Encoder, bool]:
        """A glance at some rows of an array nearly always shows every category, and saves a pass."""
        cells = source = self.cells
        coded = np.flatnonzero(is_coded(families, plan.paired))
        listed = coded[families[coded] < Family.binned].tolist()
        if glance and isinstance(cells, ArrayTable) and cells.all_numbers and cells.n_rows > 2 * _GLANCED_ROWS:
            source = ArrayTable(cells.array[:: cells.n_rows // _GLANCED_ROWS])
        found: dict[int, Any] = {j: np.empty(0) for j in coded.tolist()}
        for j, (codes, values, _) in zip(listed, source.columns(listed, factorized=True), strict=True):
            found[j] = values
            if found[j].size > MOST_PAIRED:  # whether its pairs are counted hangs on the values that are really used
                weights = self.weights if source is cells else None
                found[j] = found[j][np.bincount(codes + 1, weights, found[j].size + 1)[1:] > 0]
        medians = {j: pair[1] for j, pair in plan.bins.items()}
        check_size({j: values.size for j, values in (found | medians).items()}, self.classes, plan.paired, cells)
        finite = {j: (v for v in values.tolist() if v not in (np.inf, -np.inf)) for j, values in found.items()}
        categories = {j: sorted_categories(values) for j, values in finite.items()}
        encoder = encoder_of(categories | medians, {j: pair[0] for j, pair in plan.bins.items()}, families)
        return encoder, source is not cells and bool(listed)

    def _moments(self, columns: Array, families: Array, automatic: Array) -> tuple[Moments, Array]:
        """Also which automatic columns held only 0 and 1."""
        shape, cells = DIAGONAL.scatter_shape(self.classes, families.size), self.cells
        weights = np.bincount(self.codes, self.weights, self.classes).astype(np.float64)
        binary = automatic & (families == Family.gaussian)
        compressed = isinstance(cells, SparseTable) and families[0] in DOMAINS and np.ptp(families) == 0
        if columns.size and compressed and (totals := self._sparse_totals(Family(families[0]))) is not None:
            counts = np.broadcast_to(weights[:, None], shape)
            return Moments(weights, counts, ratio(totals, weights[:, None]), np.broadcast_to(0.0, shape)), binary
        whole = np.zeros((3, *shape))
        if columns.size:
            table = _Checked(Encoder({}).encode(cells, columns), families[columns], binary[columns], self.weights)
            moments = collect(table, self.codes, self.weights, self.classes, DIAGONAL)
            whole[:, :, columns], binary[columns] = (moments.counts, moments.means, moments.scatter), table.binary
        return Moments(weights, *whole), binary

    def _sparse_totals(self, family: Family) -> Array | None:
        """None if a cell is missing."""
        assert isinstance(self.cells, SparseTable)
        table, shape = compressed_table(self.cells, family), (self.classes, self.cells.n_columns)
        reduction = Reduction(table, 64 * table.n_columns, 0, 16 * shape[0] * shape[1])
        totals, ones, found = np.zeros((reduction.parts, *shape)), np.ones(reduction.width), set()

        def consume(part: int, rows: Any, span: slice, space: Workspace) -> None:
            found.add(inspect(rows, family))
            weights = ones if self.weights is None else self.weights[span]
            add_sparse_rows(rows.ends, rows.columns, rows.values, self.codes[span], weights, totals[part])

        reduction.run(consume)
        return None if HAS_MISSING in found else totals.sum(axis=0)


def compressed_table(table: SparseTable, family: int) -> CompressedTable:
    """Entries that repeat a cell add up to its value, which only a multinomial can take piece by piece."""
    if family != Family.multinomial and not table.matrix.has_canonical_format:
        table = SparseTable(table.matrix.copy())
        table.matrix.sum_duplicates()
    return CompressedTable(table)


class _Checked(Table):
    """Refuses the cells that their families cannot hold. A column stays `binary` until it shows more than 0 and 1."""

    def __init__(self, table: Table, families: Array, binary: Array, weights: Array | None) -> None:
        super().__init__((table.n_rows, table.n_columns), FLOAT64, None, table.argument)
        self.binary, self.weights = binary, weights
        self.table, self.groups = table, {family: np.flatnonzero(families == family) for family in DOMAINS}

    def column_name(self, index: int) -> str:
        return self.table.column_name(index)

    def _span(self, start: int, stop: int, dtype: DType) -> Array:
        rows = self.table.read(start, stop, dtype)
        for family, columns in self.groups.items():
            try:
                inspect(subset(rows, columns), family)
            except CellError as error:
                raise self.explain(error.among(columns), start) from None
        if (columns := np.flatnonzero(self.binary)).size:
            present = rows if self.weights is None else rows[self.weights[start:stop] > 0]
            for some in (present[:64], present):  # a glance rules most columns out
                columns = columns[self.binary[columns]]
                self.binary[columns[not_binary(subset(some, columns)).any(axis=0)]] = False
        return rows
