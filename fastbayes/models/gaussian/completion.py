"""The distribution of a row's gaps, given its other cells and its class."""

from typing import NamedTuple

import numpy as np

from fastbayes._core.covariance import DenseCovariances, projection_cost
from fastbayes._kernels.gaps import complete_rows
from fastbayes._runtime.arrays import Array
from fastbayes._runtime.threads import short_spans
from fastbayes.models.gaussian.densities import Gaussians

_UNWANTED = np.empty((0, 0))


class Completion(NamedTuple):
    rows: Array  # with the gaps at their conditional means
    variances: Array  # (rows, d), if they were asked for
    spread: Array  # (stack, d, d): the weighted sum of the conditional covariances, for dense ones
    log_likelihood: float  # weighted, less what is the same for a whole class


def completed(
    gaussians: Gaussians, rows: Array, codes: Array | int, weights: Array | None = None, variances: bool = False
) -> Completion:
    """For rows of the classes `codes`, or all of one class."""
    covariances, subspace, d = gaussians.covariances, gaussians.subspace, rows.shape[1]
    means, gaps = gaussians.means[codes], np.isnan(rows)
    if not isinstance(covariances, DenseCovariances):
        own = gaps * covariances.values[codes % len(covariances)] if variances else _UNWANTED
        return Completion(np.where(gaps, means, rows), own, _UNWANTED, np.nan)
    axes = covariances.axes
    if isinstance(codes, int):
        axes, codes = axes[codes % len(axes), None], np.zeros(len(rows), np.int32)
    deviations = np.subtract(rows, means, order="C")
    deviations /= subspace.unit
    (places, free), work, total = np.empty((2, d), np.int64), np.empty((d + 1, 2 * d)), np.zeros(1)
    spread, own = np.zeros(axes.shape), np.zeros(rows.shape) if variances else _UNWANTED
    weights = np.ones(len(rows)) if weights is None else weights
    for span in short_spans(len(rows), projection_cost(rows)):
        given = deviations[span], codes[span], weights[span], axes, d - subspace.rank
        complete_rows(*given, (work, places, free), spread, total, own[span])
    deviations *= subspace.spread
    deviations += means
    own = own * subspace.unit**2 if variances else own
    return Completion(np.where(gaps, deviations, rows), own, spread * np.outer(subspace.unit, subspace.unit), -total[0])
