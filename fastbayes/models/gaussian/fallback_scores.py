"""Scores for the rows that the vector kernels pass on: those with missing cells, and those too far out to square."""

import numpy as np
from scipy.special import logsumexp

from fastbayes._core.blocks import Purpose
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.densities import LOG_2PI, Gaussians, Tails

_FAR_EXPONENT = 10  # a row is rescaled from 2 ** 10 spreads out
_LOWEST = np.finfo(np.float64).min / 4  # scores stay finite, and so do their differences


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def fallback_scores(gaussians: Gaussians, rows: Array, log_weights: Array, purpose: Purpose) -> Array:
    """(classes, rows) scores, for any finite or missing cells."""
    tails = gaussians.tails
    deviations, scales = rescaled(gaussians, rows)
    if tails is not None and tails.by_column and purpose is not Purpose.DISTANCE:
        densities, typical = _column_tails(gaussians, tails, deviations, scales)
        return _weighted(densities, densities, typical, log_weights, purpose)
    distances = gaussians.covariances.fallback_distances(deviations, scales, gaussians.offsets)
    return scores_of_distances(gaussians, distances, deviations, scales, log_weights, purpose)


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def scores_of_distances(
    gaussians: Gaussians, distances: Array, deviations: Array, scales: Array, log_weights: Array, purpose: Purpose
) -> Array:
    """From the four tables of `_kernels.missing_cells`."""
    (lead, rest, log_volume, lost), tails, subspace = distances, gaussians.tails, gaussians.subspace
    present = subspace.rank - lost
    lead, rest = np.where(present > 0, lead, 0.0), np.where(present > 0, rest, 0.0)
    reduced = np.maximum(scales * lead + rest, 0.0)  # the squared distance over the scale
    if purpose is Purpose.DISTANCE:
        return -scales * reduced
    if (missing := np.isnan(deviations)).any():
        log_volume -= np.einsum("ij,j->i", missing, np.log(subspace.unit))
    log_roots = np.where(present > 0, gaussians.covariances.log_determinants[:, None] / 2 + log_volume, 0.0)
    peaks = gaussians.log_normalisers[:, None]
    if tails is not None:
        log_distances = 2 * np.log(scales) + np.log(np.maximum(lead + rest / scales, 0.0))
        falls = np.logaddexp(0.0, log_distances + np.log(tails.gains))
        densities = tails.log_normalisers(present) - log_roots - (tails.dof + present) / 2 * falls
        typical = peaks - (tails.dof + subspace.rank) / 2 * np.logaddexp(falls, np.log(lost * tails.gains))
        return _weighted(densities, densities, typical, log_weights, purpose)

    # Among the possible classes, take away the least of each part before the scale can overflow it or round it off.
    possible = np.isfinite(log_weights)
    excess = scales * (lead - lead[possible].min(axis=0)) + rest
    excess = np.maximum(excess - excess[possible].min(axis=0), 0.0)
    if purpose is Purpose.POSTERIOR:
        return np.maximum(-scales * excess / 2 - log_roots, _LOWEST) + log_weights[:, None]
    densities = -(scales * reduced + present * LOG_2PI) / 2 - log_roots
    typical = peaks - (scales * reduced + lost) / 2
    return _weighted(-scales * excess / 2 - log_roots, densities, typical, log_weights, purpose)


def rescaled(gaussians: Gaussians, rows: Array) -> tuple[Array, Array]:
    """Rows as deviations from the centre in units of spread, the far ones divided by a power of two; and the powers."""
    subspace = gaussians.subspace
    deviations = np.subtract(rows, gaussians.centre, order="C")
    deviations[:, np.flatnonzero(subspace.spread == 0)] = 0.0
    scaled = deviations / subspace.unit
    scales = np.ones(len(rows))
    if (beyond := np.abs(scaled) > 2.0**_FAR_EXPONENT).any():
        far = np.flatnonzero(beyond.any(axis=1))
        exponents = np.fmax.reduce(np.log2(np.abs(deviations[far])) - np.log2(subspace.unit), axis=1).astype(int)
        scaled[far] = np.ldexp(deviations[far], -exponents[:, None]) / subspace.unit
        scales[far] = np.ldexp(1.0, np.minimum(exponents, 1000))
    return scaled, scales


def _column_tails(gaussians: Gaussians, tails: Tails, deviations: Array, scales: Array) -> tuple[Array, Array]:
    """The log densities and typical log densities where each column is a Student-t of its own."""
    varying = gaussians.subspace.varying
    gains = np.sqrt(np.broadcast_to(gaussians.covariances.precision_diagonals(), gaussians.means.shape))[:, varying]
    peaks = tails.log_normalisers(1)[:, varying] + np.log(gains)
    deviations = deviations[:, varying] * gaussians.subspace.unit[varying]
    missing = np.isnan(deviations)
    densities, typical = np.empty((2, gaussians.classes, len(deviations)))
    for k in range(gaussians.classes):
        z = deviations * gains[k] + gaussians.offsets[k, varying] / scales[:, None]
        log_squares = np.where(missing, 0.0, 2 * (np.log(np.abs(z)) + np.log(scales)[:, None]))
        falls = np.logaddexp(0.0, log_squares + np.log(tails.gains[k, varying]))
        cells = peaks[k] - (tails.dof[k, varying] + 1) / 2 * falls
        densities[k], typical[k] = cells.sum(axis=1, where=~missing), cells.sum(axis=1)
    return densities, typical


def _weighted(relative: Array, densities: Array, typical: Array, log_weights: Array, purpose: Purpose) -> Array:
    log_weights = log_weights[:, None]
    if purpose is Purpose.DENSITY:
        return densities + log_weights
    scores = np.maximum(relative, _LOWEST) + log_weights
    if purpose is Purpose.OUTLIERS:
        scores += logsumexp(np.maximum(typical, _LOWEST) + log_weights, axis=0) - logsumexp(scores, axis=0)
    return scores
