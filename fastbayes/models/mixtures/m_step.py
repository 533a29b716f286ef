"""The M step: Gaussians from moments, in directions that stay fixed for the whole fit."""

from typing import NamedTuple

import numpy as np

from fastbayes._core.covariance import Covariances, covariances_of
from fastbayes._core.covariance_types import CovarianceType, blended, per_entry, regularized
from fastbayes._core.em import Limits
from fastbayes._core.moments import Moments, ratio
from fastbayes._core.subspace import Subspace
from fastbayes._core.training_data import Data, moments_of
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.estimation import Shrinkage, checked_totals, estimate, fading_share
from fastbayes.models.gaussian.missing_data import fit_with_missing

_LEAST_WEIGHT = 1e-100  # of a component that no row wants, so that its log stays finite


class Setting(NamedTuple):
    """What one Gaussian for each class, with a pooled covariance, shows of the data."""

    structure: CovarianceType
    subspace: Subspace
    means: Array
    pooled: Array  # the `values` of a stack of one
    row_weight: float  # what counts as one row: 1, unless the weights are smaller
    has_missing: bool

    @classmethod
    def of(cls, data: Data, classes: int, structure: CovarianceType) -> "Setting":
        pooling = structure.pooled
        moments = moments_of(data, classes, pooling)
        checked_totals(moments)
        if structure.needs_em(moments):
            fitted = fit_with_missing(data, moments, pooling, Limits(200, 1e-10, False)).state[1]
        else:
            fitted = estimate(moments, pooling, 0, Shrinkage(1.0))
        counted = data.total(
            lambda batch: batch.table.n_rows if batch.weights is None else np.count_nonzero(batch.weights)
        )
        row_weight = min(data.weight / int(counted), 1.0)
        has_missing, stack = moments.has_missing or not moments.counts.all(), fitted.covariances
        return cls(structure, stack.subspace, fitted.means, stack.given[:1], row_weight, has_missing)

    @property
    def lent_weight(self) -> float:
        """The weight of the rows that a singular covariance borrows."""
        return max(self.subspace.rank, 1) * self.row_weight


class Components(NamedTuple):
    """A covariance that was once singular or short of rows `is_regularized` from its entry of `shrinkage_targets` from
    then on."""

    gaussians: Gaussians
    weights: Array
    shrinkage_targets: Covariances
    is_regularized: Array

    @classmethod
    def fresh(
        cls, means: Array, values: Array, weights: Array, shrinkage_targets: Array, subspace: Subspace
    ) -> "Components":
        gaussians = Gaussians(means, covariances_of(values, subspace), collapse=False)
        lending = covariances_of(np.broadcast_to(shrinkage_targets, values.shape), subspace)
        return cls(gaussians, weights / weights.sum(), lending, np.zeros(len(values), bool))

    def penalty(self, setting: Setting) -> float:
        """What borrowing takes from the log-likelihood: its weight times the divergence of shrinkage target from
        borrower."""
        stack, total = self.gaussians.covariances, 0.0
        for k in np.flatnonzero(self.is_regularized).tolist():
            trace = stack.trace_of_ratio(k, self.shrinkage_targets.values[k])
            total += (
                trace - setting.subspace.rank + stack.log_determinants[k] - self.shrinkage_targets.log_determinants[k]
            )
        return setting.lent_weight * total / 2

    def faded(self, setting: Setting, weight: float) -> Covariances:
        """For a classifier: the covariances, where one with barely enough rows also borrows its `fading_share`."""
        stack, rows = self.gaussians.covariances, self.weights * weight / setting.row_weight
        if not (setting.structure.dense and setting.structure.per_class):
            return stack
        shares = fading_share(rows, setting.subspace.rank) * ~self.is_regularized
        return covariances_of(blended(stack.given, setting.pooled, shares), setting.subspace) if shares.any() else stack

    def m_step(self, moments: Moments, setting: Setting) -> "Components":
        """The components of highest expected log-likelihood, less the penalty."""
        structure, subspace, lent = setting.structure, setting.subspace, setting.lent_weight
        scatter, counts = structure.tied(moments.scatter, structure.counts(moments), subspace)
        by_column = np.broadcast_to(counts.reshape(len(counts), -1), (len(counts), subspace.spread.size))
        rows = by_column[:, subspace.varying].min(axis=1, initial=np.inf) / setting.row_weight

        def build(extra: Array) -> Covariances:
            pseudo = per_entry(extra, scatter)
            return covariances_of(ratio(scatter + pseudo * self.shrinkage_targets.given, counts + pseudo), subspace)

        is_regularized = self.is_regularized | (rows < structure.fewest_rows(subspace.rank) + 0.5)
        stack, extra, _ = regularized(build, lent * is_regularized, lent, 1e6 * (lent + moments.weights.sum()))
        means = np.where(moments.counts > _LEAST_WEIGHT * setting.row_weight, moments.means, self.gaussians.means)
        weights = np.maximum(moments.weights / moments.weights.sum(), _LEAST_WEIGHT)
        return Components(Gaussians(means, stack, collapse=False), weights, self.shrinkage_targets, extra > 0)


def started(moments: Moments, setting: Setting) -> Components:
    """From the moments of a first partition. Its pooled covariance is the shrinkage target, and every cluster leans on
    it."""
    lent, scatter = setting.lent_weight, moments.scatter
    counts = per_entry(moments.weights, scatter)
    pooled = (scatter.sum(axis=0) + lent * setting.pooled) / (counts.sum() + lent)
    if setting.structure.per_class:
        values, shrinkage_targets = (scatter + lent * pooled) / (counts + lent), pooled
    else:
        values, shrinkage_targets = setting.structure.constrained(pooled), setting.pooled
    return Components.fresh(moments.means, values, moments.weights, shrinkage_targets, setting.subspace)


def free_parameters(count: int, rank: int, structure: CovarianceType) -> int:
    """Of a mixture of `count` components in `rank` directions."""
    return count - 1 + count * rank + structure.n_parameters(count, rank)
