"""Checking means and covariances that users give."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbayes._core.covariance import Covariances, DiagonalCovariances, covariances_of
from fastbayes._core.subspace import Subspace
from fastbayes._input.labelled import by_label, in_order
from fastbayes._input.values import as_real
from fastbayes._runtime.arrays import Array
from fastbayes.models.gaussian.estimation import LARGEST_VARIANCE, SMALLEST_VARIANCE

_ASYMMETRY = 1e-6  # in correlations; allows for matrices computed in float32
_WORST_CONDITION = 1e15


def check_means(means: Any) -> Array:
    """(classes, d)."""
    values = as_real(means, "means")
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"means must have shape (classes, d), or (classes,) in one dimension; got {values.shape}.")
    if np.abs(values).max() > LARGEST_VARIANCE**0.5:
        raise ValueError("means must lie within 1e140 of zero. Change the unit.")
    return values.reshape(len(values), -1)


def check_covariances(covariances: Any, variances: Any, means: Array, labels: Any, names: Any) -> tuple[str, Array]:
    """The name of the structure, and the `values` of a stack of covariances. Labelled ones are matched to the
    classes' `labels` and the columns' `names`."""
    classes, d = means.shape
    if (covariances is None) == (variances is None):
        raise ValueError("Give either covariances or variances, not both or neither.")
    argument = "covariances" if variances is None else "variances"
    given = covariances if variances is None else variances
    first = next(iter((by_label(given) or {}).values()), None)
    inner = [names] * _depth(first)
    values = in_order(
        given, [names if variances is None and len(inner) < 2 else labels, *inner], argument, "classes and columns"
    )
    if values.ndim == 0:
        structure, values = "isotropic", np.full((1, d), values)
    elif variances is not None and values.shape in ((classes,), (classes, d)):
        structure, values = "diagonal", np.broadcast_to(values.reshape(classes, -1), (classes, d))
    elif variances is None and values.shape in ((d, d), (classes, d, d)):
        structure, values = "shared" if values.ndim == 2 else "full", values.reshape(-1, d, d)
    else:
        raise ValueError(
            f"{argument} has shape {values.shape}. For {classes} classes in {d} dimensions, give covariances as a "
            f"scalar, ({d}, {d}) or ({classes}, {d}, {d}), or variances as ({classes},) or ({classes}, {d})."
        )
    diagonals = DiagonalCovariances.values_of(values)
    if not ((diagonals >= SMALLEST_VARIANCE) & (diagonals <= LARGEST_VARIANCE)).all():
        raise ValueError(f"{argument} must be positive definite, with every variance between 1e-280 and 1e280.")
    return structure, _symmetric(values, argument) if values.ndim == 3 else values


def _depth(value: Any) -> int:
    return 1 + _depth(next(iter(value.values()), 0)) if isinstance(value, Mapping) else np.ndim(value)


def check_noise(cov: Any, d: int, argument: str) -> Array:
    """A covariance that may be singular: (d, d), or (d,) for its diagonal."""
    values = as_real(cov, argument)
    if values.shape not in ((), (d,), (d, d)):
        raise ValueError(f"{argument} must be a scalar, or have shape ({d},) or ({d}, {d}); got {values.shape}.")
    variances = np.diag(values) if values.ndim == 2 else np.broadcast_to(values, d)
    if variances.min() < 0:
        raise ValueError(f"{argument} must not be negative; it has a variance of {variances.min()}.")
    if values.ndim < 2:
        return np.minimum(variances, LARGEST_VARIANCE)
    values, unit = _symmetric(values[None], argument)[0], np.sqrt(np.where(variances > 0, variances, 1.0))
    if values[variances == 0].any() or np.linalg.eigvalsh(values / unit / unit[:, None])[0] < -1e-9:
        raise ValueError(f"{argument} must be positive semidefinite, and it has a negative direction.")
    return values


def _symmetric(values: Array, argument: str) -> Array:
    deviations, mirrored = np.sqrt(DiagonalCovariances.values_of(values)), values.transpose(0, 2, 1)
    if (np.abs(values - mirrored) > _ASYMMETRY * deviations[:, None] * deviations[..., None]).any():
        raise ValueError(f"{argument} must be symmetric.")
    return values / 2 + mirrored / 2


def known_covariances(values: Array, means: Array, classes: Array) -> Covariances:
    """A stack that is used exactly as given: no direction is ignored and nothing is borrowed."""
    stack = covariances_of(
        values, Subspace(np.sqrt(DiagonalCovariances.values_of(values).mean(axis=0) + means.var(axis=0)))
    )
    if (bad := np.flatnonzero(~(stack.conditions < _WORST_CONDITION))).size:
        whose = f"that of class {classes.tolist()[bad[0]]!r}" if len(stack) > 1 else "it"
        raise ValueError(f"covariances must be positive definite, and {whose} is singular or has a negative direction.")
    return stack
