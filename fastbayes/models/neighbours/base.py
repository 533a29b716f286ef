"""What the classifier and the regressor share: the parameters, the index and `kneighbors`."""

from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.checks import check_count, check_option
from fastbayes._core.fitted import Fitted
from fastbayes._core.moments import refuse_weighted_infinity
from fastbayes._core.rowwise import rowwise
from fastbayes._core.scheduler import map_rows, threads_for
from fastbayes._core.state import stored_array
from fastbayes._core.typing import RowsLike
from fastbayes._input.table import Table
from fastbayes._kernels.votes import list_rows
from fastbayes._runtime.arrays import Array
from fastbayes._runtime.sizes import rows_in
from fastbayes._runtime.threads import MAX_THREADS
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.gaussian.classifier import GaussianClassifier
from fastbayes.models.neighbours.index import Index
from fastbayes.models.neighbours.metrics import METRICS, Cosine, Mahalanobis, Metric
from fastbayes.models.neighbours.votes import NeighborTargets, left_out


class TrainingRows(NamedTuple):
    """The rows of positive weight, and all else that the index is made from."""

    rows: Array
    weights: Array | None
    numbers: Array | None  # their indices in X, if some were left out
    metric: str
    by_distance: bool
    whitener: GaussianClassifier | None

    def indexed(self, k: int) -> Index:
        metric: Metric
        if self.whitener is not None:
            metric = Mahalanobis(self.whitener._gaussians)
        else:
            metric = Cosine() if self.metric == "cosine" else Metric(self.rows, self.metric == "manhattan")
        return Index(self.rows, self.weights, metric, k)

    def kept(self, values: Array) -> Array:
        return values if self.numbers is None else values[self.numbers]


class Neighbours:
    n_neighbors: Any
    weights: str
    metric: str
    max_neighbors: int
    n_neighbors_: int
    loo_errors_ = Fitted[Array]()
    _training: TrainingRows
    _index: Index
    _read: Any

    @rowwise
    def kneighbors(self, X: RowsLike, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """(distances, indices) of each row's nearest training rows, both of shape (rows, n_neighbors), nearest first.

        Among equal distances the lowest indices come first. A row counts once whatever its weight, unless that is 0.

        Parameters
        ----------
        n_neighbors : int or None
            By default `n_neighbors_`.

        Returns
        -------
        distances, indices : arrays of shape (rows, n_neighbors)
        """
        table, index, numbers = self._read(X), self._index, self._training.numbers
        k = (
            min(self.n_neighbors_, index.of_row.size)
            if n_neighbors is None
            else check_count(n_neighbors, "n_neighbors")
        )
        if k > index.of_row.size:
            raise ValueError(f"n_neighbors is {k}, but there are only {index.of_row.size} training rows.")
        firsts, members = index.members
        distances, indices = np.full((table.n_rows, k), np.inf), np.empty((table.n_rows, k), np.int64)

        def task(rows: Array, span: slice, space: Workspace) -> None:
            for near in index.around(rows, k, False, space, index.counts):
                list_rows(
                    near.found, near.indices, near.used, near.rows, firsts, members, distances[span], indices[span]
                )
            for row in span.start + np.flatnonzero(np.isinf(distances[span, -1])):  # rows that share no column with it
                lacking = np.isinf(distances[row])
                indices[row, lacking] = np.setdiff1d(np.arange(k), indices[row, ~lacking])[: lacking.sum()]
            distances[span] = index.metric.distances(distances[span])

        map_rows(table, min(max(table.n_rows // 8, 32), 1024), threads_for(table.n_rows * index.search.cost), task)
        return distances.astype(table.dtype, copy=False), indices if numbers is None else numbers[indices]

    @property
    def _automatic(self) -> bool:
        return isinstance(self.n_neighbors, str) and self.n_neighbors == "auto"

    def _gather(self, table: Table, weights: Array | None, groups: Array) -> tuple[TrainingRows, int]:
        """The training rows, and the largest k to search for. Mahalanobis pools the covariance within `groups`."""
        check_option(self.weights, "weights", ("uniform", "distance"))
        check_option(self.metric, "metric", METRICS)
        most = check_count(self.max_neighbors, "max_neighbors")
        k = 1 if self._automatic else check_count(self.n_neighbors, 'n_neighbors, unless it is "auto",')
        total = table.n_rows if weights is None else float(weights.sum()) * (1 + 1e-13)
        if total < k + self._automatic:
            have = (
                f"n_samples = {table.n_rows}" if weights is None else f"the weights, which count rows, sum to {total:g}"
            )
            raise ValueError(
                f"n_neighbors={self.n_neighbors!r} needs at least {k + self._automatic} training rows, and {have}."
            )
        rows, numbers = _copied(table, weights), None if weights is None or weights.all() else np.flatnonzero(weights)
        if weights is not None and numbers is not None:
            rows, weights, groups = rows[numbers], weights[numbers], groups[numbers]
        whitener = GaussianClassifier("shared").fit(rows, groups, weights) if self.metric == "mahalanobis" else None
        training = TrainingRows(rows, weights, numbers, self.metric, self.weights == "distance", whitener)
        return training, min(most, int(total) - 1) if self._automatic else k

    def _choose(
        self,
        training: TrainingRows,
        index: Index,
        neighbor_targets: NeighborTargets,
        targets: Array,
        factors: Array,
        most: int,
    ) -> dict[str, Any]:
        """The fitted attributes for k."""
        if not self._automatic:
            return {"n_neighbors_": most}
        errors = left_out(index, neighbor_targets, targets, training.weights, factors, most, training.by_distance)[0]
        # Among equals, the smoothest.
        return {
            "n_neighbors_": int(np.flatnonzero(errors <= errors.min() * (1 + 1e-9))[-1]) + 1,
            "loo_errors_": errors,
        }

    def _export_training(self) -> dict[str, Any]:
        return self._training._asdict() | {"k": self.n_neighbors_, "loo_errors": getattr(self, "loo_errors_", None)}

    @staticmethod
    def _stored_training(fitted: dict[str, Any], columns: int) -> tuple[TrainingRows, dict[str, Any]]:
        rows, weights, numbers, metric, by_distance, whitener = (fitted[name] for name in TrainingRows._fields)
        rows, k = np.array(rows, np.float64, order="C"), check_count(fitted["k"], "k")
        weights = None if weights is None else stored_array(weights, rows.shape[:1])
        total = len(rows) if weights is None else weights.sum() * (1 + 1e-13) * (weights.min() > 0)
        widths = {columns, rows.shape[-1], columns if whitener is None else whitener.n_features_in_}
        if rows.ndim != 2 or len(widths) > 1 or np.isinf(rows).any() or total < k:
            raise ValueError("the training rows do not match the model")
        if whitener is not None and whitener._gaussians.covariances.values.shape != (1, columns, columns):
            raise ValueError("the metric's covariance does not match the model")
        curve = {} if fitted["loo_errors"] is None else {"loo_errors_": np.array(fitted["loo_errors"])}
        return TrainingRows(rows, weights, numbers, metric, by_distance, whitener), {"n_neighbors_": k, **curve}


def _copied(table: Table, weights: Array | None) -> Array:
    """The rows in float64, with -0.0 as 0.0 so that equal rows have equal bytes."""
    copied = np.empty((table.n_rows, table.n_columns))

    def task(rows: Array, span: slice, space: Workspace) -> None:
        refuse_weighted_infinity(np.add(rows, 0.0, out=copied[span]), weights, span)

    map_rows(table, rows_in(table.n_columns), MAX_THREADS, task)
    return copied
