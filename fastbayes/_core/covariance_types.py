"""The four covariance structures. Each knows how it pools, shrinks and counts its parameters."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbayes._core.checks import check_option
from fastbayes._core.covariance import Covariances, DenseCovariances, DiagonalCovariances
from fastbayes._core.subspace import Subspace
from fastbayes._runtime.arrays import Array

if TYPE_CHECKING:
    from fastbayes._core.moments import Moments

MOST_MODEL_BYTES = 4 << 30


class CovarianceType:
    """Full covariance: a matrix for each class. The others say what differs."""

    storage: type[Covariances] = DenseCovariances
    dense = True  # are covariances between columns kept?
    per_class = True

    @property
    def by_class(self) -> "CovarianceType":
        """The structure that gives each class a covariance of this kind."""
        return FULL

    @property
    def pooled(self) -> "CovarianceType":
        """The cheapest structure whose moments give the pooled covariance."""
        return SHARED

    def n_parameters(self, count: int, rank: int) -> int:
        """Of the covariances of `count` Gaussians in `rank` directions."""
        return self.parameters_each(rank) * (count if self.per_class else 1)

    def parameters_each(self, rank: int) -> int:
        return rank * (rank + 1) // 2

    def fewest_rows(self, rank: int) -> int:
        """With no more rows than this, a covariance is singular."""
        return rank

    def scatter_matrices(self, classes: int) -> int:
        """How many scatters a fit keeps."""
        return classes

    def scatter_shape(self, classes: int, columns: int) -> tuple[int, ...]:
        """The shape of `Moments.scatter`. Refuses one that is too large."""
        shape = self.scatter_matrices(classes), *[columns] * (1 + self.dense)
        if (size := 8 * math.prod(shape)) > MOST_MODEL_BYTES:
            raise ValueError(
                f"The covariances of {classes} classes in {columns} columns would take {size / 2**30:.1f} GB, over the "
                f"limit of {MOST_MODEL_BYTES >> 30} GB. Check that y holds classes, or choose a simpler covariance."
            )
        return shape

    def needs_em(self, moments: "Moments") -> bool:
        """Whether missing cells leave the estimates with no closed form."""
        return moments.has_missing

    def counts(self, moments: "Moments") -> Array:
        """The weight behind each class's scatter, in a shape that divides it."""
        return moments.weights[:, None, None]

    def tied(self, scatter: Array, counts: Array, subspace: Subspace) -> tuple[Array, Array]:
        """The classes' scatters and counts, summed where the structure shares a parameter."""
        return (scatter, counts) if self.per_class else self.pooled_sums(scatter, counts, subspace)

    def pooled_sums(self, scatter: Array, counts: Array, subspace: Subspace) -> tuple[Array, Array]:
        return scatter.sum(axis=0, keepdims=True), counts.sum(axis=0, keepdims=True)

    def constrained(self, values: Array, weights: Array | None = None) -> Array:
        """The nearest covariances of this structure to a stack, of either kind, with an entry for each class."""
        values = self.storage.values_of(values)
        return values if self.per_class else np.average(values, axis=0, weights=weights, keepdims=True)

    def shrunk_pooled(self, pooled: Covariances, shrinkage: float) -> tuple[Covariances, float]:
        """The pooled covariance moved toward its diagonal, and by what share."""
        if not shrinkage:
            return pooled, 0.0
        diagonal = self.storage.from_variances(pooled.variances)
        return self.storage(blended(pooled.given, diagonal, np.array([shrinkage])), pooled.subspace), shrinkage

    def predictive_counts(self, moments: "Moments", subspace: Subspace) -> tuple[Array, Array, int]:
        """The rows behind each mean, the observations behind each covariance, and how many means they went to."""
        return moments.weights[:, None], moments.weights[:, None], 1


class _Shared(CovarianceType):
    per_class = False

    def scatter_matrices(self, classes: int) -> int:
        return 1

    def predictive_counts(self, moments: "Moments", subspace: Subspace) -> tuple[Array, Array, int]:
        rows = moments.weights[:, None]
        return rows, rows.sum(keepdims=True), int(np.count_nonzero(rows))


class _Diagonal(CovarianceType):
    storage, dense = DiagonalCovariances, False

    @property
    def by_class(self) -> CovarianceType:
        return DIAGONAL

    @property
    def pooled(self) -> CovarianceType:
        return self

    def parameters_each(self, rank: int) -> int:
        return rank

    def fewest_rows(self, rank: int) -> int:
        return 1

    def needs_em(self, moments: "Moments") -> bool:
        return False

    def counts(self, moments: "Moments") -> Array:
        return moments.counts

    def shrunk_pooled(self, pooled: Covariances, shrinkage: float) -> tuple[Covariances, float]:
        return pooled, 0.0

    def predictive_counts(self, moments: "Moments", subspace: Subspace) -> tuple[Array, Array, int]:
        return moments.counts, moments.counts, 1


class _Isotropic(_Diagonal):
    per_class = False

    def parameters_each(self, rank: int) -> int:
        return 1

    def pooled_sums(self, scatter: Array, counts: Array, subspace: Subspace) -> tuple[Array, Array]:
        sums = (each[:, subspace.varying].sum() / max(subspace.rank, 1) for each in (scatter, counts))
        return np.full((1, scatter.shape[1]), next(sums)), np.full((1, scatter.shape[1]), next(sums))

    def constrained(self, values: Array, weights: Array | None = None) -> Array:
        return np.full_like(pooled := super().constrained(values, weights), pooled.mean())

    def predictive_counts(self, moments: "Moments", subspace: Subspace) -> tuple[Array, Array, int]:
        observations = moments.counts[:, subspace.varying].sum(keepdims=True)
        return moments.weights[:, None], observations, int(np.count_nonzero(moments.weights)) * subspace.rank


FULL, SHARED, DIAGONAL, ISOTROPIC = CovarianceType(), _Shared(), _Diagonal(), _Isotropic()
COVARIANCE_TYPES = {"full": FULL, "shared": SHARED, "diagonal": DIAGONAL, "isotropic": ISOTROPIC}


def covariance_type(name: Any) -> CovarianceType:
    check_option(name, "covariance", COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]


def per_entry(values: Array, stack: Array) -> Array:
    """A value for each covariance of a stack, in a shape that multiplies it."""
    return values.reshape(-1, *[1] * (stack.ndim - 1))


def blended(values: Array, target: Array, shrinkage: Array) -> Array:
    return (1 - per_entry(shrinkage, values)) * values + per_entry(shrinkage, values) * target


def regularized(
    build: Callable[[Array], Covariances],
    amounts: Array,
    least: Array | float,
    most: float,
    forced: Array | bool = False,
) -> tuple[Covariances, Array, Array]:
    """The one cure for a singular covariance: borrow from a target, by at least `least`, and more if rounding hides it.

    build(amounts) gives the stack in which each borrows so much. Returns it, the amounts, and which were singular.
    """
    stack = build(amounts)
    regularized_ones = singular = stack.singular | forced
    while (singular := singular & (amounts < most)).any():
        amounts = np.where(singular, np.maximum(amounts, least), amounts)
        stack = build(amounts)
        singular, least = stack.singular, np.minimum(10 * least, most)
    return stack, amounts, regularized_ones
