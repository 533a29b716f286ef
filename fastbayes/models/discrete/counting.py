"""From X to its sufficient statistics: choosing each column's family, finding its categories, and counting."""

from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.checks import check_option
from fastbayes._core.counts import Counts, Slots, count
from fastbayes._core.covariance_types import DIAGONAL
from fastbayes._core.moments import Moments, collect, ratio
from fastbayes._core.scheduler import Reduction
from fastbayes._input.categories import Encoder, quantile_bins, sorted_categories
from fastbayes._input.labelled import by_label, indices_of
from fastbayes._input.sparse import CompressedTable, SparseTable
from fastbayes._input.table import ArrayTable, Table
from fastbayes._input.values import CellError
from fastbayes._kernels.counts import HAS_MISSING, add_sparse_rows
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.threads import run_tasks
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.discrete.domains import DOMAINS, inspect, subset
from fastbayes.models.discrete.sufficient_statistics import Family, SufficientStatistics, check_size

_AUTO, _GLANCED_ROWS = -1, 2048


def choose_families(features: Any, cells: Table) -> Array:
    def number(name: Any) -> int:
        check_option(name, "features", ("auto", *Family.__members__))
        return _AUTO if name == "auto" else Family[name]

    if (given := by_label(features)) is not None:
        families = np.full(cells.n_columns, _AUTO)
        indices = indices_of(given, cells.names or range(cells.n_columns), "features", "columns")
        families[indices] = [number(name) for name in given.values()]
    elif isinstance(features, list | tuple | np.ndarray) and len(features) == cells.n_columns:
        families = np.array([number(name) for name in features])
    else:
        families = np.full(cells.n_columns, number(features))
    if (free := np.flatnonzero(families == _AUTO)).size:
        if isinstance(cells, SparseTable):
            raise ValueError(
                'X is sparse, and storage never picks the family. Name one, such as features="multinomial" for counts.'
            )
        families[free] = np.where(_symbolic(cells, free), Family.categorical, Family.gaussian)
    return families


def _symbolic(table: Table, columns: Array) -> Any:
    if table.all_numbers:
        return isinstance(table, ArrayTable) and table.array.dtype == bool
    return [column.symbolic for column in table.columns(columns.tolist())]


class Labelled(NamedTuple):
    cells: Table
    codes: Array
    weights: Array | None
    classes: int

    def statistics(self, families: Array, n_bins: int | None, earlier: Encoder | None = None) -> SufficientStatistics:
        """With `n_bins`, every column is coded, and pairs are counted too. The bins of an `earlier` fit are kept."""
        coded = np.isin(families, (Family.categorical, Family.bernoulli) if n_bins else Family.categorical)
        bins = self._bins(np.flatnonzero(~coded), n_bins) if n_bins else {}
        for j, (cuts, medians) in bins.items():
            if earlier is not None and j in earlier.cuts and earlier.categories[j].size:
                if earlier.categories[j].size == 1 and (cuts.size or (medians != earlier.categories[j]).any()):
                    raise ValueError(
                        f"partial_fit cannot be used: the first rows set the bins, and {self.cells.column_name(j)} "
                        "had only one value in them. Begin with more rows."
                    )
                bins[j] = earlier.cuts[j], earlier.categories[j]
        for glance in (True, False):
            encoder, glanced = self._coding(np.flatnonzero(coded), bins, n_bins is not None, glance)
            counts, known = Counts.zeros(Slots(encoder.sizes), self.classes, n_bins is not None), True
            if encoder.columns.size:
                counts, known = count(encoder.encode(self.cells, encoder.columns), self.codes, self.weights, counts)
            if known or not glanced:
                break
        moments = self._moments(np.flatnonzero(~coded) if n_bins is None else np.empty(0, int), families)
        return SufficientStatistics(families, moments, encoder, counts).without_unused()

    def _bins(self, columns: Array, n_bins: int) -> dict[int, tuple[Array, Array]]:
        bins, cells, plain = {}, self.cells, Encoder({})

        def task(c: int) -> None:
            (column,) = cells.columns([columns[c]])
            values = (
                column.cells
                if column.values is None
                else plain.codes(column.values, columns[c], cells.column_name(columns[c]))[column.cells + 1]
            )
            bins[int(columns[c])] = quantile_bins(values.astype(np.float64), self.weights, n_bins)

        run_tasks(task, columns.size, cells.n_rows >> 12)
        return bins

    def _coding(self, columns: Array, bins: dict[int, Any], paired: bool, glance: bool) -> tuple[Encoder, bool]:
        """A glance at some rows of an array nearly always shows every category, and saves a pass."""
        cells = self.cells
        source = cells
        if glance and isinstance(cells, ArrayTable) and cells.all_numbers and cells.n_rows > 2 * _GLANCED_ROWS:
            source = ArrayTable(cells.array[:: cells.n_rows // _GLANCED_ROWS])
        factorized = source.columns(columns.tolist(), factorized=True)
        found: dict[int, Any] = {j: column.values for j, column in zip(columns.tolist(), factorized, strict=True)}
        medians = {j: pair[1] for j, pair in bins.items()}
        check_size({j: values.size for j, values in (found | medians).items()}, self.classes, paired, cells)
        finite = {j: (v for v in values.tolist() if v not in (np.inf, -np.inf)) for j, values in found.items()}
        categories = {j: sorted_categories(values) for j, values in finite.items()}
        return Encoder(categories | medians, {j: pair[0] for j, pair in bins.items()}), source is not cells

    def _moments(self, columns: Array, families: Array) -> Moments:
        shape, cells = DIAGONAL.scatter_shape(self.classes, families.size), self.cells
        weights = np.bincount(self.codes, self.weights, self.classes).astype(np.float64)
        compressed = isinstance(cells, SparseTable) and families[0] in DOMAINS and np.ptp(families) == 0
        if columns.size and compressed and (totals := self._sparse_totals(Family(families[0]))) is not None:
            counts = np.broadcast_to(weights[:, None], shape)
            return Moments(weights, counts, ratio(totals, weights[:, None]), np.broadcast_to(0.0, shape))
        whole = np.zeros((3, *shape))
        if columns.size:
            table = _Checked(Encoder({}).encode(cells, columns), families[columns])
            moments = collect(table, self.codes, self.weights, self.classes, DIAGONAL)
            whole[:, :, columns] = moments.counts, moments.means, moments.scatter
        return Moments(weights, *whole)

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
    """Refuses the cells that their families cannot hold."""

    def __init__(self, table: Table, families: Array) -> None:
        super().__init__((table.n_rows, table.n_columns), FLOAT64, None, table.argument)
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
        return rows
