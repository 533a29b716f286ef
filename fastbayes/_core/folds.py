"""Bounded samples of rows, and stratified folds for cross-validation that never split a group."""

import math
from functools import cache
from typing import Any

import numpy as np

from fastbayes._input.columns import factorize
from fastbayes._runtime.arrays import Array


def spread_rows(n_rows: int, most: int) -> Array:
    """A fixed sample of ascending row numbers: `most` of them, or else all."""
    if n_rows <= most:
        return np.arange(n_rows)
    drawn = np.cumsum(_gaps(1 << most.bit_length())[: most + 1])
    # Sorted uniform draws, each moved past those before it so that none repeats.
    return (drawn[:-1] * ((n_rows - most) / drawn[-1])).astype(np.int64) + np.arange(most)


@cache
def _gaps(count: int) -> Array:
    return np.random.default_rng(0).exponential(size=count)


def low_discrepancy(positions: Array) -> Array:
    """Numbers from 0 to 1 that cover that range evenly over any run of positions."""
    return positions * ((math.sqrt(5) - 1) / 2) % 1


def check_groups(groups: Any, n_rows: int) -> Array | None:
    """A code for each row's group."""
    if groups is None:
        return None
    codes, _ = factorize(groups, "groups")
    if codes.size != n_rows:
        raise ValueError(f"groups must have an entry for each of the {n_rows} rows; got {codes.size}.")
    if codes.min() < 0:
        raise ValueError(f"groups has a missing entry at row {codes.argmin()}. Give such a row a group of its own.")
    return codes


def fold_numbers(codes: Array, order: Array, count: int, groups: Array | None, keys: Array | None = None) -> Array:
    """Deal the rows in `order` into folds, class by class. Any other row gets -1.

    A group goes whole, with its rarest class. Otherwise rows of a class that have the same one of `keys` stay together.
    """
    classes, positions = codes[order], np.arange(order.size)
    sizes = np.bincount(classes)
    firsts = np.zeros_like(sizes)
    firsts[classes[::-1]] = positions[::-1]  # which orders the classes, whatever their names
    ranks = np.argsort(np.lexsort((firsts, sizes * (groups is not None))))
    strata = ranks.astype(np.min_scalar_type(sizes.size))[classes]
    folds = np.full(codes.size, -1)
    if groups is None:
        order = order[np.argsort(strata, kind="stable")]
        if keys is not None:
            positions = np.cumsum((np.diff(codes[order], prepend=-1) != 0) | _steps(keys[order])) - 1
        folds[order] = positions % count
        return folds
    members = groups[order]
    leaders = np.full(groups.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(leaders, members, strata.astype(np.int64) * order.size + positions)
    if members.min() == members.max():
        raise ValueError("groups has only one group, so none can be held out. Give more, or leave groups out.")
    folds[order] = np.argsort(np.argsort(leaders))[members] % count
    return folds


def _steps(keys: Array) -> Array:
    """Where a key differs from the one before by more than rounding."""
    return np.abs(np.diff(keys, prepend=np.inf)) > 1e-9 * np.abs(keys)
