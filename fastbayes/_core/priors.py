"""Probabilities that users give, in order or by label."""

from typing import Any

import numpy as np

from fastbayes._core.checks import check_option
from fastbayes._input.labelled import in_order, refuse_unlabelled
from fastbayes._input.values import as_real
from fastbayes._runtime.arrays import Array, read_only

_SUM_TOLERANCE = 1e-5


def check_priors(priors: Any, classes: Array, argument: str = "priors", unsorted: bool = False) -> Array:
    """Priors in the order of `classes`, summing to 1. `unsorted` classes make any order ambiguous."""
    if isinstance(priors, str):
        check_option(priors, f"{argument}, if it is a word,", ("equal",))
        return read_only(np.full(classes.size, 1 / classes.size))
    if unsorted:
        refuse_unlabelled(priors, argument)
    values = in_order(priors, [classes], argument)
    if values.shape != classes.shape:
        raise ValueError(
            f"{argument} must have one entry for each of the {classes.size} classes; got shape {values.shape}."
        )
    if values.min() < 0 or abs(values.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"{argument} must be non-negative and sum to 1; got {values.tolist()!r:.200}.")
    return read_only(values / values.sum())


def check_table(values: Any, shape: tuple[int, ...], argument: str, tolerance: float = _SUM_TOLERANCE) -> Array:
    """Probabilities that sum to 1 along the last axis."""
    table = as_real(values, argument)
    if table.shape != shape:
        raise ValueError(f"{argument} must have shape {shape}; got {table.shape}.")
    sums = table.sum(axis=-1, keepdims=True)
    if (bad := (table < 0).any(axis=-1) | (np.abs(sums[..., 0] - 1) > tolerance)).any():
        line = table[tuple(np.argwhere(bad)[0])].tolist()
        raise ValueError(f"Each row of {argument} must be non-negative and sum to 1; got {line!r:.200}.")
    return table / sums


def log_of(probabilities: Array) -> Array:
    """Logs, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
