"""Regularised discriminant analysis: choosing the shrinkage by leave-one-out likelihood, with no refitting.

Leaving a row out takes a multiple of d d' from every candidate covariance, where d is the row's deviation from its
class mean. So one eigendecomposition gives each row's held-out likelihood under all candidates (Sherman-Morrison).
The diagonal that the pooled covariance shrinks to is held fixed.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastbayes._core.covariance_types import CovarianceType
from fastbayes._core.moments import Moments, ratio
from fastbayes._core.subspace import rank_tolerance
from fastbayes._runtime.arrays import Array
from fastbayes._runtime.sizes import rows_in, spans
from fastbayes.models.gaussian.estimation import Shrinkage

_CANDIDATES = np.concatenate([[0.0, 1e-4, 1e-3, 3e-3, 0.01, 0.02], np.arange(1, 20) / 20, [0.98, 1.0]])


class _Rows(NamedTuple):
    """Some rows of one class. Each is left out with one unit of its weight, or all of it if it has less."""

    k: int
    deviations: Array
    weights: Array  # (rows, 1)
    stretch: Array  # (rows, 1): the held-out deviation over the in-sample one
    removed: Array  # (rows, 1): the multiple of d d' that leaves the scatter


def choose_shrinkage(
    read: Callable[[slice], Array], codes: Array, weights: Array | None, moments: Moments, structure: CovarianceType
) -> Shrinkage:
    """The candidates under which left-out rows are likeliest. read(span) gives rows of the training data."""
    columns = np.flatnonzero(moments.squares.sum(axis=0) > 0)
    if columns.size == 0 or not (structure.dense or structure.per_class):
        return Shrinkage()
    unit = 1.0 if weights is None else float(np.minimum(weights[weights > 0], 1.0).mean())

    def groups() -> Iterator[_Rows]:
        step = max(rows_in(max(moments.means.shape[1], _CANDIDATES.size)), 16 * len(moments.weights))
        for span in spans(codes.size, step):
            rows = read(span)[:, columns]
            row_weights = np.ones(len(rows)) if weights is None else weights[span]
            for k in np.unique(codes[span]):
                n, out = moments.weights[k], np.minimum(row_weights, 1.0)
                kept = np.flatnonzero((codes[span] == k) & (row_weights > 0) & (out < n * (1 - 1e-9)))
                stretch = n / (n - out[kept, None])
                yield _Rows(
                    k,
                    rows[kept] - moments.means[k, columns],
                    row_weights[kept, None],
                    stretch,
                    stretch * out[kept, None],
                )

    if not structure.dense:
        return Shrinkage(_column_shrinkage(groups(), moments.scatter[:, columns], moments.counts[:, columns] - unit))
    scatter = moments.scatter[:, columns[:, None], columns]
    rest = moments.weights.sum() - unit
    deviation = np.sqrt(np.diag(scatter.sum(axis=0)) / moments.weights.sum())
    values, vectors = np.linalg.eigh(scatter.sum(axis=0) / deviation / deviation[:, None] / rest)
    values, axes = _cleaned(values), vectors / deviation[:, None]
    pooled_share = _best(sum(_rotated_loss(rows, axes, values, 1 / rest, 0.0) for rows in groups()))
    if not structure.per_class:
        return Shrinkage(pooled=float(pooled_share))

    target = (1 - pooled_share) * values + pooled_share
    whitening = axes[:, target > 0] / np.sqrt(target[target > 0])
    class_scale = ratio(np.ones(1), moments.weights - unit)
    values, vectors = np.linalg.eigh(whitening.T @ scatter @ whitening * class_scale[:, None, None])
    values, axes = _cleaned(values), whitening @ vectors
    losses = np.zeros((len(scatter), _CANDIDATES.size))
    for rows in groups():
        losses[rows.k] += _rotated_loss(
            rows, axes[rows.k], values[rows.k], class_scale[rows.k], (1 - pooled_share) / rest
        )
    return Shrinkage(_best(losses), float(pooled_share))


def _cleaned(eigenvalues: Array) -> Array:
    return np.where(eigenvalues > 10 * rank_tolerance(eigenvalues.shape[-1]), eigenvalues, 0.0)


def _best(losses: Array | int) -> Array:
    """The candidate of least loss; the most shrinkage among equals, as for a class with no row to spare."""
    return _CANDIDATES[::-1][np.argmin(np.where(np.isfinite(losses), losses, np.inf)[..., ::-1], axis=-1)]


def _held_out_loss(rows: _Rows, distances: Array, downdates: Array) -> Array:
    """Twice the negative log-likelihood of left-out rows, less the log determinant before the downdate."""
    remaining = 1 - rows.removed * downdates * distances
    remaining = np.where(remaining > 1e-9, remaining, np.nan)  # the rest of the rows would be singular
    return np.log(remaining) + rows.stretch**2 * distances / remaining


@np.errstate(divide="ignore", invalid="ignore")
def _rotated_loss(rows: _Rows, axes: Array, values: Array, class_scale: float, shrinkage_target: float) -> Array:
    """For the blends of diag(values) with the identity, along `axes`; they hold d d' `class_scale` and
    `shrinkage_target` times."""
    blends = (1 - _CANDIDATES) * values[:, None] + _CANDIDATES
    distances = (rows.deviations @ axes) ** 2 @ (1 / blends)
    losses = _held_out_loss(rows, distances, (1 - _CANDIDATES) * class_scale + _CANDIDATES * shrinkage_target)
    return (rows.weights * (losses + np.log(blends).sum(axis=0))).sum(axis=0)


@np.errstate(divide="ignore", invalid="ignore")
def _column_shrinkage(groups: Iterator[_Rows], squares: Array, rest: Array) -> Array:
    """For diagonal covariances, where each column is a problem in one dimension."""
    class_scale, shrinkage_target = ratio(np.ones(1), rest), 1 / (np.maximum(rest, 0.0).sum(axis=0) + len(rest) - 1)
    losses = np.zeros((len(squares), _CANDIDATES.size))
    for rows in groups:
        present = ~np.isnan(rows.deviations)
        for c, share in enumerate(_CANDIDATES):
            variances = (1 - share) * squares[rows.k] * class_scale[rows.k] + share * squares.sum(
                axis=0
            ) * shrinkage_target
            cells = _held_out_loss(
                rows, rows.deviations**2 / variances, (1 - share) * class_scale[rows.k] + share * shrinkage_target
            )
            losses[rows.k, c] += (rows.weights * (cells + np.log(variances))).sum(where=present)
    return _best(losses)
