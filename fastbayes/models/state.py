"""All that a fitted classifier is. It never changes, so models, rules and analysis can share it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from fastbayes._core.blocks import Purpose, Scorers, whole_block
from fastbayes._core.checks import check_count
from fastbayes._core.priors import check_priors, log_of
from fastbayes._core.results import Chooser
from fastbayes._core.state import stored_array
from fastbayes._input.containers import index_of, is_column, native, shape_of, unwrapped_rows
from fastbayes._input.gate import as_table
from fastbayes._input.labelled import by_label, in_order, indices_of, with_labels
from fastbayes._input.labels import distinct_labels, sorted_classes
from fastbayes._input.table import ArrayTable, Table
from fastbayes._input.values import as_real
from fastbayes._input.views import Selected, SideBySide
from fastbayes._runtime.arrays import FLOAT64, Array, read_only
from fastbayes.models.densities import ClassDensities, ClassScores


class FitMetadata(NamedTuple):
    """What a classifier knows apart from its densities."""

    classes: Array
    frequencies: Array  # the priors when none are given
    n_columns: int
    names: Sequence[Hashable] | None
    known: bool = False  # the densities were given, not estimated
    unsorted: bool = False  # the classes were given in another order than `classes`

    @classmethod
    def of_known(
        cls, classes: Any, priors: Any, count: int, n_columns: int, names: Any = None
    ) -> tuple["FitMetadata", Any, Array]:
        """For given densities: the metadata, the `priors` parameter, and the order that sorts the densities."""
        given = np.arange(count) if classes is None else distinct_labels(classes, "classes")
        if given.size != count:
            raise ValueError(f"classes must have one label for each of the {count} classes; got {given.size}.")
        ordered, indices = sorted_classes(given, "classes")
        unsorted = bool((indices != np.arange(count)).any())
        if unsorted and priors is not None and not isinstance(priors, str):
            priors = by_label(priors) or dict(zip(given.tolist(), check_priors(priors, given).tolist(), strict=True))
        return cls(ordered, np.full(count, 1 / count), n_columns, names, True, unsorted), priors, np.argsort(indices)

    @classmethod
    def restored(cls, fitted: dict[str, Any]) -> tuple["FitMetadata", Array]:
        """The metadata and the priors of a saved state."""
        metadata = cls(**{name: fitted[name] for name in cls._fields})
        classes = distinct_labels(metadata.classes, "classes")
        frequencies, priors = (stored_array(fitted[name], classes.shape) for name in ("frequencies", "priors"))
        check_priors(priors, classes)
        n_columns = check_count(metadata.n_columns, "n_columns")
        return metadata._replace(classes=classes, frequencies=frequencies, n_columns=n_columns), priors

    def checked_priors(self, priors: Any) -> Array:
        return self.frequencies if priors is None else check_priors(priors, self.classes, unsorted=self.unsorted)

    def labelled(self, priors: Array) -> Array:
        """Priors that `checked_priors` takes back, even if a plain order would be ambiguous."""
        return with_labels(priors, self.classes) if self.unsorted else priors


Scores = TypeVar("Scores", bound=ClassScores, covariant=True)


class ModelState(Generic[Scores]):
    def __init__(self, name: str, densities: Scores, metadata: FitMetadata, priors: Array) -> None:
        self.name, self.densities, self.metadata, self.priors = name, densities, metadata, read_only(priors)
        self.classes, self.n_columns, self.chooser = metadata.classes, metadata.n_columns, Chooser(metadata.classes)
        self.scorers, self.unweighted = Scorers(densities, log_of(priors)), Scorers(densities, np.zeros(priors.size))

    def replace(self, densities: Any = None, priors: Array | None = None, **metadata: Any) -> Self:
        priors = self.priors if priors is None else priors
        return type(self)(self.name, densities or self.densities, self.metadata._replace(**metadata), priors)

    def read(self, X: Any) -> Table:
        return self.densities.read(X, self.metadata, self.name)

    def read_noisy(self, X: Any, noise_var: Any, by_row: bool = False) -> tuple[Table, "ModelState[Any]"]:
        """X, and the model that scores it. With `by_row`, noise that all rows share is taken as each row's own."""
        table = self.densities.read(X, self.metadata, self.name)
        if noise_var is None:
            return table, self
        noise = _noise_of(noise_var, table)
        if by_row and not isinstance(noise, Table):
            noise = ArrayTable(np.broadcast_to(noise, (table.n_rows, table.n_columns)), "noise_var")
        if (densities := self.densities.with_noise(None if isinstance(noise, Table) else noise)) is None:
            raise ValueError(f"noise_var needs a model with Gaussian columns, and this {self.name} has none.")
        return SideBySide(table, noise, table.dtype) if isinstance(noise, Table) else table, self.replace(densities)

    def log_densities(self, rows: Array) -> Array:
        """(classes, rows), on this thread."""
        return whole_block(self.unweighted[FLOAT64, Purpose.DENSITY], rows)[: self.classes.size, : len(rows)]

    @property
    def most_threads(self) -> int:
        return self.unweighted[FLOAT64, Purpose.DENSITY].most_threads

    def sample_rows(self: "GenerativeState", codes: Array, rng: np.random.Generator) -> Array:
        """A row of class codes[i] for each i, as users would pass it."""
        rows = np.empty((codes.size, self.n_columns))
        ends = np.cumsum(np.bincount(codes, minlength=self.classes.size))
        for k, members in enumerate(np.split(np.argsort(codes, kind="stable"), ends[:-1])):
            rows[members] = self.densities.sample_class(k, members.size, rng)
        return self.densities.decoded(rows)

    def sample(self: "GenerativeState", n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        codes = rng.choice(self.classes.size, n, p=self.priors)
        return self.sample_rows(codes, rng), self.classes[codes]


GenerativeState = ModelState[ClassDensities]


def _noise_of(noise_var: Any, table: Table) -> Array | Table:
    """A variance for each of the table's columns, or a table of them. Unlabelled ones lie as the caller's X does."""
    d, names, noise = table.n_columns, table.names or range(table.n_columns), native(noise_var, "noise_var")
    order = np.arange(d) if table.positions is None else np.argsort(np.argsort(table.positions))
    if isinstance(noise, Mapping) and any(map(is_column, noise.values())):
        indices_of(noise, names, "noise_var", "columns")
        noise = {name: noise.get(name, 0.0) for name in names}
    elif isinstance(noise, Mapping) or (d > 1 and len(shape_of(noise)) == 1 and by_label(noise) is not None):
        return in_order(noise, [names], "noise_var", "columns", absent=0.0)
    elif shape_of(unwrapped_rows(noise)) in ((), (d,)) and not (d == 1 and index_of(noise) is not None):
        return np.broadcast_to(as_real(noise, "noise_var"), d)[order]
    shape = shape_of(unwrapped_rows(noise))
    rows = as_table(noise, table.names, "noise_var", one_column=True) if len(shape) < 3 else None
    if rows is None or (rows.n_rows, rows.n_columns) != (table.n_rows, d):
        raise ValueError(f"noise_var must have shape ({d},) or ({table.n_rows}, {d}), like X; got {shape}.")
    return Selected(rows, order) if rows.names is None and table.positions is not None else rows


def rows_by_class(values: Any, classes: Any, argument: str) -> tuple[Any, Any, list[Hashable] | None]:
    """For parameters with a row for each class: the values, the classes, and the names of the columns.

    Labelled ones give the classes and the names. Row labels that only count give way to `classes`.
    """
    if not (given := by_label(values)):
        return values, classes, None
    names, counting = list(by_label(next(iter(given.values()))) or ()), list(given) == list(range(len(given)))
    classes = list(given) if classes is None else distinct_labels(classes, "classes").tolist()
    labels = list(given) if counting and set(classes) != set(given) else classes
    axes = [labels, names] if names else [labels, *map(range, np.shape(next(iter(given.values()))))]
    return in_order(given, axes, argument, "classes and columns"), classes, names or None
