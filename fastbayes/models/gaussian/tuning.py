"""Regularised discriminant analysis: choosing shrinkage and Student-t tails by the held-out log loss of the posteriors.

Each candidate is judged after calibration. Otherwise the one that is least sure would win, and not the one that best
separates the classes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from fastbayes._core.blocks import Purpose
from fastbayes._core.calibration import LogLoss
from fastbayes._core.covariance_types import CovarianceType
from fastbayes._core.folds import fold_numbers, low_discrepancy
from fastbayes._core.moments import Moments, ratio
from fastbayes._core.results import score_table
from fastbayes._core.training_data import Batch
from fastbayes._input.labels import in_rows
from fastbayes._input.table import ArrayTable
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.sizes import rows_in, spans
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.estimation import GaussianEstimate, Recipe, Shrinkage
from fastbayes.models.gaussian.scoring import GaussianScores

_TO_POOLED = (0.0, 0.03, 0.1, 0.3, 0.55, 0.8, 0.92, 0.97, 1.0)
_TO_DIAGONAL = (0.0, 0.001, 0.004, 0.015, 0.05, 0.15, 0.35, 0.6, 0.85, 1.0)
_TAILS = (math.inf, 100.0, 30.0, 12.0, 6.0, 3.5)
_FOLDS, _MOST_SCORED = 5, 8000
_LEAST_GAIN, _LEAST_STEP = 1.0, 0.25  # in log loss summed over the rows: to leave the plain model, and to move on

Point = tuple[int, ...]  # an index into each list of candidates


class _Fold(NamedTuple):
    moments: Moments  # of the other folds
    counts: Array  # their rows in each class
    rows: ArrayTable
    indices: Array


def tuned(
    recipe: Recipe,
    free: tuple[bool, bool],
    batch: Batch,
    groups: Array | None,
    whole: Moments,
    moments_of: Callable[[Batch], Moments],
) -> Recipe:
    """The recipe with its shrinkage, its tails or both chosen, as `free` says."""
    weights = np.ones(batch.codes.size) if batch.weights is None else batch.weights
    folds, scored = _folds(batch, weights, groups, whole, moments_of)
    indices = np.concatenate([fold.indices for fold in folds] or [np.empty(0, int)])
    if np.unique(batch.codes[indices]).size < 2:
        return recipe
    truth, weights = batch.codes[indices], in_rows(scored[indices])
    axes, start = _candidates(recipe.structure, free)

    def recipe_at(point: Point) -> Recipe:
        to_pooled, to_diagonal, tails = (axis[index] for axis, index in zip(axes, point, strict=True))
        shrinkage = Shrinkage(to_pooled, to_diagonal, fades=True) if free[0] else recipe.shrinkage
        return recipe._replace(shrinkage=shrinkage, tails=tails if free[1] else recipe.tails)

    @lru_cache(2)
    def estimates(shrinkage: Shrinkage) -> list[GaussianEstimate]:
        return [recipe._replace(shrinkage=shrinkage).estimate(fold.moments, fold.counts) for fold in folds]

    @cache
    def losses(point: Point) -> tuple[float, float]:
        """Calibrated, and as it is."""
        candidate = recipe_at(point)
        fits = zip(folds, estimates(candidate.shrinkage), strict=True)  # type: ignore[arg-type]
        scores = [_scores(candidate.gaussians(fold.moments, fitted), fold.rows) for fold, fitted in fits]
        loss = LogLoss(np.vstack(scores), truth, weights)
        calibrated, _, starts[:] = loss.fitted(False, *[np.array(starts)] if starts else [])
        return min(calibrated, plain := loss.plain()), plain

    starts: list[float] = []
    plain = (0, 0, 0)
    baseline = losses(plain)
    best = _descend(lambda point: losses(point)[0] + max(losses(point)[1] - baseline[1], 0.0), start, axes)
    gains = baseline[0] - losses(best)[0], baseline[1] - losses(best)[1]
    return recipe_at(best if gains[0] > -_LEAST_GAIN and sum(gains) > _LEAST_GAIN else plain)


def _candidates(structure: CovarianceType, free: tuple[bool, bool]) -> tuple[list[Sequence[float]], Point]:
    axes = [
        _TO_POOLED[: None if free[0] and structure.per_class else 1],
        _TO_DIAGONAL[: None if free[0] and structure.dense else 1],
        _TAILS[: None if free[1] else 1],
    ]
    return list(axes), tuple(len(axis) // 2 for axis in axes)


def _descend(loss: Callable[[Point], float], point: Point, axes: list[Sequence[float]]) -> Point:
    """A pattern search. The two shares stand in for each other, so it also trades one for the other.

    It leaps too, since shares below the least that a matrix borrows anyway are all alike.
    """
    moves = [(0, 0, 1), (0, 0, -1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (1, -1, 0), (-1, 1, 0)]
    moves += [(0, 4, 0), (4, 0, 0)]
    failures = 0
    for move in itertools.cycle(moves):
        failures += 1
        while True:
            trial = tuple(min(max(i + step, 0), len(axis) - 1) for i, step, axis in zip(point, move, axes, strict=True))
            if not loss(point) - loss(trial) > _LEAST_STEP:
                break
            point, failures = trial, 1
        if failures == len(moves):
            break
    return point


def _scores(gaussians: Gaussians, rows: ArrayTable) -> Array:
    return score_table(rows, GaussianScores(gaussians).scorer(FLOAT64, np.zeros(gaussians.classes), Purpose.POSTERIOR))


def _folds(
    batch: Batch, weights: Array, groups: Array | None, whole: Moments, moments_of: Callable[[Batch], Moments]
) -> tuple[list[_Fold], Array]:
    """The folds, and the weight that each row has if it is scored. Of many rows, a bounded sample is."""
    keys, present = _distances(batch, whole), np.flatnonzero(weights)
    order, classes = present[np.argsort(keys[present])], whole.weights.size
    numbers = fold_numbers(batch.codes, order, _FOLDS, groups, keys)
    sizes = np.bincount(batch.codes[present], minlength=classes)
    rates = np.minimum(np.maximum(_MOST_SCORED / present.size, ratio(np.array(_MOST_SCORED / 4 / classes), sizes)), 1)
    sampled = np.zeros(weights.size, bool)
    sampled[order] = low_discrepancy(np.arange(order.size)) < rates[batch.codes[order]]
    members = [inside for number in range(_FOLDS) if (inside := numbers == number).any()]
    parts, folds = [moments_of(batch._replace(weights=weights * inside)) for inside in members], []
    for number, inside in enumerate(members if len(members) > 1 else ()):
        first, *others = parts[:number] + parts[number + 1 :]
        moments, counts = sum(others, first), sizes - np.bincount(batch.codes[inside], minlength=classes)
        indices = np.flatnonzero(inside & sampled & (counts > 0)[batch.codes])
        folds.append(_Fold(moments, counts, ArrayTable(batch.take(indices)[0]), indices))
    return folds, weights * ratio(np.full(classes, rates.min()), rates)[batch.codes]


def _distances(batch: Batch, moments: Moments) -> Array:
    """From each row to its class's mean. Folds dealt in this order do not depend on the order or units of anything."""
    table, gains = batch.table, ratio(np.ones(1), moments.overall()[1])
    out = np.empty(table.n_rows)
    for span in spans(table.n_rows, rows_in(table.n_columns)):
        with np.errstate(over="ignore", invalid="ignore"):  # a row of weight 0 may hold anything
            squares = (table.read(span.start, span.stop, FLOAT64) - moments.means[batch.codes[span]]) ** 2 * gains
        out[span] = squares.sum(axis=1, where=~np.isnan(squares))
    return out
