"""Maximum likelihood from rows with missing cells, by EM, for full and shared covariance."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastbayes._core.covariance import DenseCovariances
from fastbayes._core.covariance_types import CovarianceType
from fastbayes._core.em import Limits, Outcome, best_of
from fastbayes._core.moments import Moments, collect, ratio
from fastbayes._core.training_data import Batch, Data, row_counts
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.completion import completed
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.estimation import GaussianEstimate, Regularized, estimate


def fit_with_missing(
    data: Data, observed: Moments, structure: CovarianceType, limits: Limits
) -> Outcome[tuple[Moments, GaussianEstimate]]:
    """The expected moments of the complete rows, and the estimate from them, starting from the `observed` columns."""
    start = _independent_columns(observed, structure)
    first = estimate(start, structure, 0)
    # Filled-in missing cells hide that a class has too few rows to span the space, so that is counted beforehand.
    subspace = first.covariances.subspace
    unseen = (observed.counts == 0) & (subspace.spread > 0)
    shown = ratio(observed.counts.min(axis=1, initial=np.inf, where=observed.counts > 0), observed.weights)
    rows_shown = shown * np.maximum(observed.weights, row_counts(data, observed))
    thin = Regularized(~(rows_shown > subspace.rank + 0.5), False)

    def step(state: tuple[Moments, GaussianEstimate]) -> tuple[tuple[Moments, GaussianEstimate], float]:
        fitted = state[1]
        gaussians = Gaussians(fitted.means, fitted.covariances, collapse=False)
        moments, spread, log_likelihood = data.total(partial(_expected, gaussians=gaussians, structure=structure))
        scatter, subspace = moments.scatter + spread, fitted.covariances.subspace
        if structure.per_class:
            _lend_columns(scatter, moments.weights, unseen, subspace.unit)
        moments = replace(moments, means=np.where(unseen, start.means, moments.means), scatter=scatter)
        # Once singular, always borrowing, or EM would swing between the two; unless a redundancy explains it.
        forced = Regularized(fitted.regularized_ones.classes | thin.classes, fitted.regularized_ones.pooled)
        following = estimate(moments, structure, 0, forced=forced)
        if following.covariances.subspace.rank != subspace.rank:
            following = estimate(moments, structure, 0, forced=thin)
        log_roots = fitted.covariances.log_determinants / 2 * observed.weights
        missing_units = (observed.weights[:, None] - observed.counts).sum(axis=0) @ np.log(subspace.unit)
        return (moments, following), (log_likelihood - log_roots.sum() + missing_units) / observed.weights.sum()

    state = start, estimate(start, structure, 0, forced=thin)
    return best_of(step, [state], limits, "EM for the missing cells")


def expected_moments_of(batch: Batch, fitted: GaussianEstimate, structure: CovarianceType) -> Moments:
    """One E step, on any rows."""
    moments, spread, _ = _expected(batch, Gaussians(fitted.means, fitted.covariances, collapse=False), structure)
    return replace(moments, scatter=moments.scatter + spread)


def _expected(batch: Batch, gaussians: Gaussians, structure: CovarianceType) -> tuple[Moments, Array, float]:
    """The moments of the completed rows, the doubt about their missing cells, and their log-likelihood but for
    constants."""
    (table, codes, weights), conditional_scatter, totals = (
        batch,
        defaultdict[int, Any](float),
        defaultdict[int, float](float),
    )

    def complete(part: int, rows: Array, span: slice) -> Array:
        completion = completed(gaussians, rows, codes[span].copy(), None if weights is None else weights[span])
        totals[part] += completion.log_likelihood
        conditional_scatter[part] += completion.spread
        return completion.rows

    moments = collect(table, codes, weights, gaussians.classes, structure, complete)
    parts = sorted(totals)
    return (
        moments,
        np.sum([conditional_scatter[part] for part in parts], axis=0),
        float(np.sum([totals[part] for part in parts])),
    )


def _lend_columns(scatter: Array, weights: Array, unseen: Array, unit: Array) -> None:
    """Let each column that a class never shows depend on its other columns as it does in the classes that show it."""
    units = np.outer(unit, unit)
    scaled = scatter / units
    for k in np.flatnonzero(unseen.any(axis=1)):
        lacking = unseen[k]
        shrinkage_targets = ~unseen[:, lacking].any(axis=1)
        if not shrinkage_targets.any():
            shrinkage_targets = ~unseen[:, lacking].all(axis=1)
        pooled = scaled[shrinkage_targets].sum(axis=0) * (weights[k] / weights[shrinkage_targets].sum())
        mapping = np.diag(1.0 - lacking)
        slopes = np.linalg.lstsq(pooled[np.ix_(~lacking, ~lacking)], pooled[np.ix_(~lacking, lacking)], rcond=1e-12)[0]
        mapping[np.ix_(lacking, ~lacking)] = slopes.T
        residual = np.eye(unit.size) - mapping
        scatter[k] = (mapping @ scaled[k] @ mapping.T + residual @ pooled @ residual.T) * units


def _independent_columns(observed: Moments, structure: CovarianceType) -> Moments:
    """Complete moments with each column's observed mean and variance, and no correlation."""
    centre, _ = observed.overall()
    shown = observed.counts > 0
    pooled = ratio(observed.squares.sum(axis=0), observed.counts.sum(axis=0))
    if structure.per_class:
        squares = np.where(shown, ratio(observed.squares, observed.counts), pooled) * observed.weights[:, None]
    else:
        squares = pooled[None] * observed.weights.sum()
    counts = np.broadcast_to(observed.weights[:, None], shown.shape)
    means = np.where(shown, observed.means, centre)
    return Moments(observed.weights, counts, means, DenseCovariances.from_variances(squares))
