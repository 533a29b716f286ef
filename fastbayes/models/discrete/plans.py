"""Choosing each column's family and bins, from its type and a bounded sample of the rows."""

from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.checks import check_option
from fastbayes._core.folds import spread_rows
from fastbayes._core.training_data import Batch, Data
from fastbayes._input.categories import Encoder, quantile_bins
from fastbayes._input.labelled import by_label, indices_of
from fastbayes._input.labels import in_rows
from fastbayes._input.sparse import SparseTable
from fastbayes._input.table import ArrayTable, Table
from fastbayes._input.values import as_real
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.sizes import PIECE_BYTES, rows_in, spans
from fastbayes._runtime.threads import run_tasks
from fastbayes.models.discrete.binning import Column, bin_count, bin_medians, suspects
from fastbayes.models.discrete.sufficient_statistics import Family, SufficientStatistics

_AUTO = -1
_SAMPLED_ROWS, _SCREENED_ROWS, _FEWEST_SCREENED, _SCREENED_CELLS = 1 << 15, 1 << 12, 1 << 10, 1 << 16
_FEWEST_TO_BIN, _FEWEST_IDENTIFIERS = 30, 1000


class Plan(NamedTuple):
    """`families` has -1 where each batch's own types decide. `bins` are the cuts and the medians of binned columns."""

    families: Array
    automatic: Array
    bins: dict[int, tuple[Array, Array]]
    paired: bool
    constant: tuple[int, ...] = ()  # binned columns in which earlier rows had only one value

    @classmethod
    def asked(cls, features: Any, table: Table, paired: bool) -> "Plan":
        """What the parameter says. Where it gives cuts, their medians are still to be found."""
        families, bins = np.full(table.n_columns, _AUTO), {}
        if (given := by_label(features)) is not None:
            columns = indices_of(given, table.names or range(table.n_columns), "features", "columns").tolist()
            given = dict(zip(columns, given.values(), strict=True))
        elif isinstance(features, list | tuple | np.ndarray) and len(features) == table.n_columns:
            given = dict(enumerate(features))
        else:
            families[:], given = _family(features), {}
        for j, value in given.items():
            families[j] = Family.binned if np.ndim(value) else _family(value)
            if np.ndim(value) and (cuts := _checked_cuts(value, table.column_name(j))).size:
                bins[j] = cuts, np.empty(0)
        if paired:
            families[np.isin(families, (Family.gaussian, Family.multinomial, Family.poisson))] = Family.binned
        return cls(families, families == _AUTO, bins, paired)

    def after(self, earlier: SufficientStatistics) -> "Plan":
        """With the families and bins that earlier rows have set."""
        encoder, settled = earlier.encoder, earlier.shown | (earlier.families == Family.ignore)
        bins = {j: (cuts, encoder.categories[j]) for j, cuts in encoder.cuts.items() if settled[j]}
        # A column that has been 0 and 1 so far may yet turn out to be Gaussian.
        families = np.where(earlier.binary, Family.gaussian, earlier.families)
        families[list(bins)] = Family.binned
        return self._replace(
            families=np.where(settled, families, self.families),
            automatic=np.where(settled, earlier.automatic, self.automatic),
            bins=self.bins | bins,
            constant=tuple(j for j, (_, medians) in bins.items() if medians.size == 1),
        )

    def families_in(self, table: Table) -> Array:
        families = self.families.copy()
        if (free := np.flatnonzero(families == _AUTO)).size:
            if isinstance(table, SparseTable):
                raise ValueError(
                    'X is sparse, and storage never picks the family. Name one, such as features="multinomial" for '
                    "counts."
                )
            numbers = Family.binned if self.paired else Family.gaussian
            families[free] = np.where(_symbolic(table, free), Family.categorical, numbers)
        return families

    def completed(self, data: Data, classes: int, n_bins: int | None, chooses: bool = True) -> "Plan":
        """With all its bins. If it `chooses`, free columns are also binned or ignored where the rows say so."""
        free, unbinned = self.families == _AUTO, self.families == Family.binned
        unbinned[[j for j, (_, medians) in self.bins.items() if medians.size]] = False
        chooses = chooses and data.table.n_rows >= _FEWEST_TO_BIN and free.any()
        if not (chooses or unbinned.any() or (self.paired and free.any())):
            return self
        families, bins, sample = self.families.copy(), dict(self.bins), _Sample(data, classes)
        screened = sample.batches(min(max(_SCREENED_CELLS // free.size, _FEWEST_SCREENED), _SCREENED_ROWS))
        text = np.any([self.families_in(batch.table) == Family.categorical for batch in screened], axis=0) & free
        numbers = np.flatnonzero(free & ~text)
        if chooses:
            families[[j for j in np.flatnonzero(text).tolist() if sample.is_identifier(j, screened)]] = Family.ignore
        if chooses and numbers.size and not self.paired:
            numbers = numbers[suspects(*_numbers(screened, numbers))]
        elif not self.paired:
            numbers = numbers[:0]
        wanted = np.union1d(np.flatnonzero(unbinned), numbers)
        for span in spans(wanted.size, rows_in(_SAMPLED_ROWS, PIECE_BYTES)):
            bins |= self._bins(wanted[span], sample, n_bins, unbinned | self.paired)
        families[list(bins)] = Family.binned
        return self._replace(families=families, bins=bins)

    def _bins(self, columns: Array, sample: "_Sample", n_bins: int | None, forced: Array) -> dict[int, Any]:
        (values, codes, weights), found = _numbers(sample.batches(_SAMPLED_ROWS), columns), {}
        totals = np.bincount(codes, weights, sample.classes) * max(sample.rows / _SAMPLED_ROWS, 1.0)
        count = n_bins or bin_count(totals)

        def task(c: int) -> None:
            j, shown = int(columns[c]), np.argsort(values[:, c])
            shown = shown[np.isfinite(values[shown, c])]
            cells = Column(values[shown, c], codes[shown], weights[shown], sample.classes)
            if j in self.bins:
                found[j] = self.bins[j][0], bin_medians(cells.values, cells.weights, self.bins[j][0])
            elif forced[j] and cells.values.size:
                found[j] = quantile_bins(cells.values, cells.weights, count)
            elif not ((cells.values == 0) | (cells.values == 1)).all() and (better := cells.better_bins(count)):
                found[j] = better

        run_tasks(task, columns.size, codes.size >> 12)
        return found


def _family(name: Any) -> int:
    check_option(name, "features", ("auto", *Family.__members__))
    return _AUTO if name == "auto" else Family[name]


def _checked_cuts(value: Any, name: str) -> Array:
    cuts = np.array(as_real(value, f"features: the bin edges of {name}"))
    if cuts.ndim != 1 or (np.diff(cuts) <= 0).any():
        raise ValueError(f"features: the bin edges of {name} must be a rising list of numbers; got {value!r:.80}.")
    return cuts


def _symbolic(table: Table, columns: Array) -> Any:
    if table.all_numbers:
        return isinstance(table, ArrayTable) and table.array.dtype == bool
    return [column.symbolic for column in table.columns(columns.tolist())]


class _Sample:
    """Rows from all through the data. They depend on its length alone, so partitions change nothing."""

    def __init__(self, data: Data, classes: int) -> None:
        self.data, self.classes, self.taken = data, classes, dict[int, list[Batch]]()
        weights = data.weights if isinstance(data, Batch) else None
        self.present = None if weights is None or weights.all() else np.flatnonzero(weights)
        self.rows = data.table.n_rows if self.present is None else self.present.size

    def batches(self, most: int) -> list[Batch]:
        if (most := min(most, self.rows)) not in self.taken:
            indices = spread_rows(self.rows, most)
            self.taken[most] = self.data.picked(indices if self.present is None else self.present[indices])
        return self.taken[most]

    def is_identifier(self, j: int, screened: list[Batch]) -> bool:
        """Whether under a tenth of all rows seem to share their value with another."""
        if self.rows < _FEWEST_IDENTIFIERS or _repeated_share(screened, j) > 0.1:
            return False
        return _repeated_share(self.batches(_SAMPLED_ROWS), j) * max(self.rows / _SAMPLED_ROWS, 1.0) < 0.05


def _repeated_share(batches: list[Batch], j: int) -> float:
    shown, distinct = 0, set[Any]()
    for batch in batches:
        ((cells, values, _),) = batch.table.columns([j], factorized=True)
        assert values is not None
        counts = np.bincount(cells + 1, minlength=values.size + 1)[1:]
        shown += int(counts.sum())
        distinct.update(values[counts > 0].tolist())
    return 1 - len(distinct) / shown if shown >= _FEWEST_IDENTIFIERS // 2 else 1.0


def _numbers(batches: list[Batch], columns: Array) -> tuple[Array, Array, Array]:
    """Those columns, the classes and the weights, scaled so that a row counts as one if they are smaller."""
    values = [Encoder({}).encode(b.table, columns).read(0, b.table.n_rows, FLOAT64) for b in batches]
    codes = np.concatenate([batch.codes for batch in batches])
    weights = np.concatenate([np.ones(b.codes.size) if b.weights is None else b.weights for b in batches])
    kept = slice(None) if weights.all() else weights > 0
    return np.vstack(values)[kept], codes[kept], in_rows(weights[kept])
