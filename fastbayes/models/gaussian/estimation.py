"""From moments to means and covariances, with borrowing wherever a covariance would be singular."""

from typing import NamedTuple

import numpy as np

from fastbayes._core.covariance import Covariances, DenseCovariances, DiagonalCovariances
from fastbayes._core.moments import Moments, Structure, ratio
from fastbayes._core.subspace import Subspace
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.densities import Tails

LARGEST_VARIANCE, SMALLEST_VARIANCE = 1e280, 1e-280


class Shares(NamedTuple):
    """What each class takes from the pooled covariance, and what that takes from a diagonal."""

    classes: Array | float = 0.0
    pooled: float = 0.0


class Borrowers(NamedTuple):
    """Which covariances borrow because they are singular."""

    classes: Array | bool = False
    pooled: bool = False


class GaussianEstimate(NamedTuple):
    means: Array
    covariances: Covariances
    shares: Shares
    borrowers: Borrowers


NO_SHARES, NO_BORROWERS = Shares(), Borrowers()


def estimate(
    moments: Moments, structure: Structure, ddof: int, shares: Shares = NO_SHARES, forced: Borrowers = NO_BORROWERS
) -> GaussianEstimate:
    """Maximum likelihood, shrunk by `shares`. The `forced` covariances borrow even if they do not look singular."""
    centre, total = checked_totals(moments)
    means = np.where(moments.counts > 0, moments.means, centre)
    kind: type[Covariances] = DenseCovariances if structure.dense else DiagonalCovariances
    dof = np.maximum(moments.weights[:, None, None] - ddof if structure.dense else moments.counts - ddof, 0.0)
    divisors = dof if len(moments.scatter) == len(dof) else dof.sum(axis=0)
    if ddof and ((divisors == 0) & (moments.scatter > 0)).any():
        raise ValueError("With ddof=1 a class's weights must sum to more than 1: they count rows. Scale them up.")

    subspace, scatter, weight = Subspace(np.sqrt(total)), moments.scatter.sum(axis=0, keepdims=True), moments.weights
    if structure.dense or structure.per_class:
        within = ratio(scatter, dof.sum(axis=0))
    else:
        within = np.full_like(scatter, ratio(scatter.sum(), dof[:, subspace.varying].sum()))
        total = np.full_like(total, total.sum() / max(subspace.rank, 1))
    pooled = kind(within, subspace)
    if structure.dense and pooled.singular[0]:
        between = (means - centre) * np.sqrt(weight)[:, None]
        subspace = subspace.without_redundancy(within[0], (scatter[0] + between.T @ between) / weight.sum())
        pooled = kind(within, subspace)
    if shares.pooled and structure.dense:
        pooled = kind(_blend(within, kind.from_variances(pooled.variances), np.array([shares.pooled])), subspace)

    lender = kind.from_variances(total[None])
    pooled, lent, pooled_borrows = _regular(
        pooled, pooled.values, lender, 0.0, weight.sum(keepdims=True), forced.pooled
    )
    pooled_share = float(lent[0] + (1 - lent[0]) * shares.pooled * structure.dense)
    if not structure.per_class:
        return GaussianEstimate(
            means, pooled, Shares(np.full(len(means), pooled_share), pooled_share), Borrowers(False, pooled_borrows[0])
        )

    own = ratio(moments.scatter, dof)
    if not structure.dense:
        own = np.where((moments.counts > 0) | (weight[:, None] == 0), own, pooled.values)
    wanted = np.broadcast_to(shares.classes, weight.shape)
    stack = kind(_blend(own, pooled.values, wanted) if wanted.any() else own, subspace)
    stack, lent, borrows = _regular(stack, own, pooled.values, wanted, weight, forced.classes)
    return GaussianEstimate(means, stack, Shares(lent, pooled_share), Borrowers(borrows, pooled_borrows[0]))


def checked_totals(moments: Moments) -> tuple[Array, Array]:
    """Each column's overall mean and variance, refusing those whose squares leave the range of float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        centre, total = moments.overall()
    sizes = np.abs(moments.means).max(axis=0)
    vanishing = (total < SMALLEST_VARIANCE) & ((total > 0) | ((sizes > 0) & (sizes < SMALLEST_VARIANCE**0.5)))
    if (bad := np.flatnonzero(vanishing | ~(total < LARGEST_VARIANCE))).size:
        raise ValueError(
            f"X: the spread of column {bad[0]} is outside the range 1e-140 to 1e140, so its variance cannot be held. "
            "Change the column's unit, and use NaN for values that only mark a missing cell."
        )
    return centre, total


def predictive_tails(moments: Moments, fitted: GaussianEstimate, structure: Structure, ddof: int) -> Tails:
    """The Student-t that a new row follows under Jeffreys' prior. A borrowed share counts as that many more rows."""
    subspace, classes = fitted.covariances.subspace, int(np.count_nonzero(moments.weights))
    n = moments.counts if structure.per_class and not structure.dense else moments.weights[:, None]
    if structure.per_class:
        observations, means = n, 1
    elif structure.dense:
        observations, means = n.sum(keepdims=True), classes
    else:
        observations, means = moments.counts[:, subspace.varying].sum(keepdims=True), classes * subspace.rank
    share = np.reshape(fitted.shares.classes, (-1, 1))
    most = max(moments.weights.sum(), observations.max()) + subspace.rank
    borrowed = np.where(share < 1, np.minimum(ratio(observations * share, 1 - share), most), most)
    spent = means + (subspace.rank - 1 if structure.dense else 0)
    observations = np.maximum(observations + borrowed, max(spent, means) + 1)
    dof = observations - spent
    return Tails(dof, (1 + 1 / np.where(n > 0, n, 1.0)) * (observations - ddof * means) / dof)


def _blend(own: Array, lender: Array, shares: Array) -> Array:
    shares = shares.reshape(-1, *[1] * (own.ndim - 1))
    return (1 - shares) * own + shares * lender


def _regular(
    stack: Covariances, own: Array, lender: Array, shares: Array | float, weights: Array, forced: Array | bool
) -> tuple[Covariances, Array, Array]:
    """Raise the shares of the singular covariances in `stack` to r / (n + r), and on if rounding hides that little."""
    rank, result = stack.subspace.rank, np.zeros(len(weights)) + shares
    borrowers = singular = stack.singular | forced
    least = ratio(np.array(float(rank)), weights + rank)
    while (singular := singular & (result < 1)).any():
        result = np.where(singular, np.maximum(result, least), result)
        stack = type(stack)(_blend(own, lender, result), stack.subspace)
        singular, least = stack.singular, np.minimum(10 * least, 1.0)
    return stack, result, borrowers
