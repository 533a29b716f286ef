"""Each cell's share of a log ratio of Gaussians, where that is a sum over the columns. pairs[row] is (against, for)."""

import numpy as np

from fastbayes._core.moments import ratio
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.completion import completed
from fastbayes.models.gaussian.densities import Gaussians


def cell_log_densities(gaussians: Gaussians, rows: Array, classes: Array) -> Array:
    """For diagonal covariances, less the constant."""
    variances = np.broadcast_to(gaussians.covariances.values, gaussians.means.shape)
    logs, precisions = np.log(np.where(variances > 0, variances, 1.0)), ratio(np.ones(1), variances)
    squares = (rows - gaussians.means[classes]) ** 2 * precisions[classes]
    return np.where(np.isnan(rows), 0.0, -(squares + logs[classes]) / 2)


def diagonal_shares(gaussians: Gaussians, rows: Array, pairs: Array) -> Array:
    return cell_log_densities(gaussians, rows, pairs[:, 1]) - cell_log_densities(gaussians, rows, pairs[:, 0])


def linear_shares(gaussians: Gaussians, rows: Array, pairs: Array) -> Array:
    """For one covariance: each column's weight times its distance from the midpoint of the two means.

    The weights of a row with missing cells are those of the columns that it shows.
    """
    (against, favoured), missing = gaussians.means[pairs.T], np.isnan(rows)
    slopes = gaussians.covariances.solve(gaussians.means - gaussians.centre)
    weights = slopes[pairs[:, 1]] - slopes[pairs[:, 0]]
    if (some := np.flatnonzero(missing.any(axis=1))).size:
        # The one mean, with those cells filled in under the other class, differs from that by the observed part alone.
        filled = completed(gaussians, np.where(missing, np.nan, favoured)[some], pairs[some, 0].astype(np.int32)).rows
        weights[some] = gaussians.covariances.solve(filled - against[some])
    return np.where(missing, 0.0, weights * (rows - (against + favoured) / 2))
