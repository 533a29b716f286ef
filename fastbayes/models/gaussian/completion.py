"""The distribution of a row's missing cells, given its other cells and its class."""

from typing import NamedTuple

import numpy as np

from fastbayes._core.covariance import DenseCovariances, projection_cost
from fastbayes._kernels.missing_cells import complete_rows
from fastbayes._runtime.arrays import Array
from fastbayes._runtime.threads import short_spans
from fastbayes.models.gaussian.densities import Gaussians

_UNWANTED = np.empty((0, 0))


class Completion(NamedTuple):
    rows: Array  # with the missing cells at their conditional means
    variances: Array  # (rows, d), if they were asked for
    spread: Array  # (stack, d, d): the weighted sum of the conditional covariances, for dense ones
    log_likelihood: float  # weighted, less what is the same for a whole class


def completed(
    gaussians: Gaussians, rows: Array, codes: Array | int, weights: Array | None = None, variances: bool = False
) -> Completion:
    """For rows of the classes `codes`, or all of one class."""
    covariances, subspace, d = gaussians.covariances, gaussians.subspace, rows.shape[1]
    means, missing = gaussians.means[codes], np.isnan(rows)
    if not isinstance(covariances, DenseCovariances):
        row_variances = missing * covariances.values[codes % len(covariances)] if variances else _UNWANTED
        return Completion(np.where(missing, means, rows), row_variances, _UNWANTED, np.nan)
    axes = covariances.axes
    if isinstance(codes, int):
        axes, codes = axes[codes % len(axes), None], np.zeros(len(rows), np.int32)
    deviations = np.subtract(rows, means, order="C")
    deviations /= subspace.unit
    (indices, free), work, total = np.empty((2, d), np.int64), np.empty((d + 1, 2 * d)), np.zeros(1)
    spread, row_variances = np.zeros(axes.shape), np.zeros(rows.shape) if variances else _UNWANTED
    weights = np.ones(len(rows)) if weights is None else weights
    for span in short_spans(len(rows), projection_cost(rows)):
        given = deviations[span], codes[span], weights[span], axes, d - subspace.rank
        complete_rows(*given, (work, indices, free), spread, total, row_variances[span])
    deviations *= subspace.spread
    deviations += means
    row_variances = row_variances * subspace.unit**2 if variances else row_variances
    return Completion(
        np.where(missing, deviations, rows), row_variances, spread * np.outer(subspace.unit, subspace.unit), -total[0]
    )
