"""The linear minimum mean squared error (MMSE) estimate: the Gaussian posterior, as in a Kalman update."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.subspace import rank_tolerance
from fastbayes._core.typing import RowsLike
from fastbayes._input.containers import shape_of
from fastbayes._input.gate import as_table
from fastbayes._input.values import CellError, as_array, as_real, refuse_infinity
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.sizes import rows_in
from fastbayes.models.gaussian.parameters import check_noise


class LinearPosterior(NamedTuple):
    """What `mmse_estimate` returns: a `mean` for each observation, and the `covariance` of its error.

    Examples
    --------
    >>> fb.mmse_estimate([[2.0]], design=[[1]], noise_cov=1, prior_mean=0, prior_cov=1).mean
    array([[1.]])
    """

    mean: Array
    covariance: Array


def mmse_estimate(
    observations: RowsLike, *, design: ArrayLike, noise_cov: ArrayLike, prior_mean: ArrayLike, prior_cov: ArrayLike
) -> LinearPosterior:
    """The least mean squared error estimate of x ~ N(m, P) from y = H x + N(0, R).

    With the gain K = P H' inverse(H P H' + R), the mean is m + K (y - H m) and the covariance is P - K H P. They are
    computed from square roots, so a very wide prior loses no digits. P and R may be singular.

    Parameters
    ----------
    observations : array of shape (rows, n), or (n,) for one
        NaN is a measurement that was not made.
    design : array of shape (n, p)
    noise_cov : scalar, or array of shape (n,) or (n, n)
    prior_mean : scalar, or array of shape (p,)
    prior_cov : scalar, or array of shape (p,) or (p, p)

    Returns
    -------
    LinearPosterior
        `mean` has shape (rows, p). `covariance` has shape (p, p), or (rows, p, p) if any measurement is missing.

    Examples
    --------
    >>> result = fb.mmse_estimate([[3.0, 5.0]], design=[[1], [1]], noise_cov=2, prior_mean=0, prior_cov=1)
    >>> result.mean.round(3), result.covariance.round(3)
    (array([[2.]]), array([[0.5]]))
    """
    matrix, mean = np.atleast_2d(as_real(design, "design")), as_real(prior_mean, "prior_mean")
    if matrix.ndim != 2 or matrix.size == 0 or mean.shape not in ((), matrix.shape[1:]):
        raise ValueError(f"design must have shape (n, p) and prior_mean (p,); got {matrix.shape} and {mean.shape}.")
    n, p = matrix.shape
    noise, mean = check_noise(noise_cov, n, "noise_cov"), np.broadcast_to(mean, p)
    unit, variances, axes = _decorrelated(check_noise(prior_cov, p, "prior_cov"))
    root = unit[:, None] * (np.eye(p) if axes is None else axes) * np.sqrt(variances)
    if n > 1 and len(shape_of(observations)) == 1:
        observations = as_array(observations, "observations")[None]
    table = as_table(observations, argument="observations", one_column=n == 1)
    if table.n_columns != n:
        raise ValueError(f"observations must have a column for each of the {n} rows of design; got {table.n_columns}.")

    gain, covariance = _update(root, matrix, noise)
    out, covariances, expected = np.empty((table.n_rows, p), table.dtype), covariance, matrix @ mean
    for start in range(0, table.n_rows, step := rows_in(n)):
        surprises = table.read(start, min(start + step, table.n_rows), FLOAT64) - expected
        with np.errstate(invalid="ignore"):
            out[start : start + step] = surprises @ gain.T + mean
        if np.isfinite(surprises).all():
            continue
        try:
            refuse_infinity(surprises)
        except CellError as error:
            raise table.explain(error, start) from None
        covariances = np.tile(covariance, (table.n_rows, 1, 1)) if covariances is covariance else covariances
        patterns, which = np.unique(~np.isnan(surprises), axis=0, return_inverse=True)
        groups = np.split(np.argsort(which.ravel()), np.cumsum(np.bincount(which.ravel()))[:-1])
        for seen, rows in zip(patterns, groups, strict=True):
            step_gain, covariances[start + rows] = _update(root, matrix[seen], noise[np.ix_(*[seen] * noise.ndim)])
            out[start + rows] = surprises[rows][:, seen] @ step_gain.T + mean
    return LinearPosterior(out, covariances)


def _decorrelated(covariance: Array) -> tuple[Array, Array, Array | None]:
    """The columns' units, and in those the variances along the principal axes; None if they are the columns."""
    variances = covariance if covariance.ndim == 1 else np.diag(covariance)
    unit = np.sqrt(np.where(variances > 0, variances, 1.0))
    if covariance.ndim == 1:
        return unit, np.sign(variances), None
    values, axes = np.linalg.eigh(covariance / unit / unit[:, None])
    return unit, np.where(values > rank_tolerance(unit.size), values, 0.0), axes


def _update(root: Array, design: Array, noise: Array) -> tuple[Array, Array]:
    """The gain and the posterior covariance, for the prior covariance root @ root.T."""
    unit, variances, axes = _decorrelated(noise)
    design = design / unit[:, None] if axes is None else axes.T @ (design / unit[:, None])
    gain = np.zeros(design.T.shape)
    for exact in (True, False):  # noiseless measurements first: they remove directions
        measured = np.flatnonzero((variances == 0) == exact)
        if measured.size == 0:
            continue
        seen = design[measured] @ root
        scale = np.linalg.norm(seen, axis=1) if exact else np.sqrt(variances[measured])
        scale[scale == 0] = 1.0
        left, sizes, right = np.linalg.svd(seen / scale[:, None], full_matrices=measured.size < len(root))
        sizes = np.where(sizes > 1e-15 * max(seen.shape) * sizes[0], sizes, 0.0)
        squares = sizes**2 + (sizes == 0 if exact else 1.0)
        root = root @ right.T
        step_gain = (root[:, : sizes.size] * (sizes / squares)) @ left.T / scale
        gain -= step_gain @ design[measured] @ gain
        gain[:, measured] += step_gain
        root[:, : sizes.size] *= sizes == 0 if exact else 1 / np.sqrt(squares)
    return (gain if axes is None else gain @ axes.T) / unit, root @ root.T
