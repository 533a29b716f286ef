"""What the classifiers made of sufficient statistics share: reading any columns, fitting, adding rows and merging."""

import copy
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.checks import check_number, check_option
from fastbayes._core.fitted import Fitted
from fastbayes._core.training_data import labelled_batch, labelled_data
from fastbayes._core.typing import RowsLike
from fastbayes._input.categories import Encoder
from fastbayes._input.gate import as_table
from fastbayes._input.labels import all_classes, unite_classes, warn_if_normalised
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes.models.densities import ClassDensities, Columns, read_columns
from fastbayes.models.discrete.counting import Labelled, choose_families
from fastbayes.models.discrete.sufficient_statistics import Family, SufficientStatistics, added
from fastbayes.models.generative import BuiltIn
from fastbayes.models.state import FitMetadata

_GIVEN_ROWS = 1e6  # what tables count as, if they were given and not counted


class TabularDensities(ClassDensities):
    """`settings` are the parameters as they were at the fit."""

    is_discrete = True

    def __init__(self, statistics: SufficientStatistics, settings: dict[str, Any]) -> None:
        self.statistics, self.settings, self.encoder = statistics, settings, statistics.encoder
        if settings.get("unknown") == "error":
            self.encoder = Encoder(self.encoder.categories, self.encoder.cuts, strict=True)
        # The probability of a value that no row had, by Laplace's rule of succession.
        rows = statistics.moments.weights.sum()
        self.unseen = 1 / ((rows if rows > statistics.moments.weights.size else _GIVEN_ROWS) + 2)

    def read(self, X: Any, columns: Columns, model: str) -> Table:
        table = read_columns(X, columns, model, any_type=True)
        encoded = self.encode(table)
        if encoded is not table:
            encoded.names, encoded.positions = table.names, table.positions
        return encoded

    def encode(self, table: Table) -> Table:
        return self.encoder.encode(table)

    def decoded(self, rows: Array) -> Array:
        return self.encoder.decoded(rows)


class Tabular(BuiltIn):
    features: Any
    alpha: float
    unknown: str
    _paired: bool  # are pairs of columns counted?

    def fit(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (rows, d), with columns of any kind, and labels y. A weight of k counts as k copies."""
        settings, features, paired = self._checked_settings(), self.features, self._paired
        data, classes = labelled_data(X, y, sample_weight, partial(as_table, any_type=True))
        cells, in_order = data.table, (np.arange(classes.size), np.arange(data.table.n_columns))

        def counted(batch: Any) -> SufficientStatistics:
            labelled = Labelled(batch.table, batch.codes, batch.weights, classes.size)
            return labelled.statistics(choose_families(features, batch.table), settings.get("n_bins"))

        statistics = data.total(
            counted, lambda *both: added([(each, *in_order) for each in both], classes.size, paired, cells)
        )
        families = statistics.families
        if settings["alpha"] and (self._paired or (families != Family.gaussian).any()):
            warn_if_normalised(statistics.moments.weights.sum(), cells.n_rows)
        return self._of_rows(statistics, classes, cells.names, settings)

    def partial_fit(
        self, X: RowsLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows, giving the model that `fit` would give on all so far. New classes and categories may come any time.

        Bins are the exception: the first rows set them for good. `classes`, and the keys of `priors` if it is a dict,
        name classes that may not have a row yet.
        """
        settings, fitted = self._checked_settings(), bool(self._learned)
        read = partial(self._read if fitted else as_table, any_type=True)
        (cells, codes, weights), found = labelled_batch(X, y, sample_weight, read, whole=not fitted)
        families, in_order = choose_families(self.features, cells), np.arange(cells.n_columns)
        parts = [(self._statistics, self.classes_, in_order)] if fitted else []
        if fitted:
            self._check_additive("partial_fit")
            families = np.where(self._statistics.shown, self._statistics.families, families)
        if found.size:
            earlier = self._statistics.encoder if fitted else None
            statistics = Labelled(cells, codes, weights, found.size).statistics(
                families, settings.get("n_bins"), earlier
            )
            parts.append((statistics, found, in_order))
        names = self._columns.names if fitted else cells.names
        return self._add_up(parts, self._declared(classes), names, settings)

    def merge(self, other: Self) -> Self:
        """A new model, as if fitted to the rows of both. It has this model's parameters.

        Returns
        -------
        model
        """
        if type(other) is not type(self):
            raise ValueError(f"other must be a {type(self).__name__}; got {other!r:.200}.")
        for model in (self, other):
            model._check_fitted()
            model._check_additive("merge")
        theirs = other._statistics, other.classes_, np.argsort(self._columns_in(other))
        parts = [(self._statistics, self.classes_, np.arange(self.n_features_in_)), theirs]
        names = self._columns.names or other._columns.names
        return copy.copy(self)._add_up(parts, [], names, self._checked_settings())

    @Fitted
    def features_(self) -> dict[Hashable, str]:
        return dict(zip(self._names, (Family(family).name for family in self._statistics.families), strict=True))

    @Fitted
    def categories_(self) -> dict[Hashable, Array]:
        return {self._names[j]: values for j, values in self._statistics.encoder.categories.items()}

    def __sklearn_tags__(self) -> Any:
        tags, named = super().__sklearn_tags__(), self.features if isinstance(self.features, str) else None
        tags.input_tags.string, tags.input_tags.sparse = True, named != "auto"
        tags.input_tags.categorical = named in ("categorical", "poisson")
        tags.input_tags.positive_only = named in ("multinomial", "poisson") and not self._paired
        tags.classifier_tags.poor_score = tags.input_tags.positive_only
        return tags

    @property
    def _statistics(self) -> SufficientStatistics:
        return self._state.densities.statistics

    @property
    def _settings(self) -> dict[str, Any]:
        return self._state.densities.settings

    @property
    def _names(self) -> Sequence[Hashable]:
        return self._columns.names or range(self.n_features_in_)

    def _checked_settings(self) -> dict[str, Any]:
        check_option(self.unknown, "unknown", ("missing", "error"))
        return {"alpha": check_number(self.alpha, "alpha", 0, 1e100), "unknown": self.unknown}

    def _check_additive(self, method: str) -> None:
        if self._state.metadata.known:
            raise ValueError(f"{method} cannot be used: the model's tables were given, and it has no rows to add to.")

    def _add_up(
        self, parts: list[tuple[SufficientStatistics, Array, Array]], declared: list[Array], names: Any, settings: Any
    ) -> Self:
        table = Table((0, parts[0][2].size), FLOAT64, names, "X")
        classes = all_classes([labels for _, labels, _ in parts] + declared)
        placed = [
            (statistics, unite_classes(classes, labels, "y")[2], columns) for statistics, labels, columns in parts
        ]
        return self._of_rows(added(placed, classes.size, self._paired, table), classes, names, settings)

    def _of_rows(self, statistics: SufficientStatistics, classes: Array, names: Any, settings: dict[str, Any]) -> Self:
        weights = statistics.moments.weights
        return self._set_state(
            statistics, FitMetadata(classes, weights / weights.sum(), statistics.families.size, names), settings
        )

    def _set_state(
        self,
        statistics: SufficientStatistics,
        metadata: FitMetadata,
        settings: dict[str, Any],
        priors: Array | None = None,
    ) -> Self:
        """Become the model of these sufficient statistics."""
        raise NotImplementedError

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"tallies": self._statistics.exported(), "settings": self._settings}

    def _restore(self, fitted: dict[str, Any]) -> None:
        metadata, priors = FitMetadata.restored(fitted)
        statistics = SufficientStatistics.restored(fitted["tallies"], priors.size, metadata.n_columns, self._paired)
        self._set_state(statistics, metadata, fitted["settings"], priors)
