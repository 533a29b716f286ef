"""The Cover-Hart bounds on the Bayes error, from data alone, by way of the nearest-neighbour error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.checks import generator
from fastbayes._core.typing import RandomState, RowsLike
from fastbayes._runtime.arrays import Array
from fastbayes.models.neighbours.classifier import KNNClassifier, n_training_rows, nearest_neighbor_error

_SMALLEST_SAMPLE, _MOST_SIZES = 50, 6
# Two rows that are each other's neighbour err together, so the rows count as about half as many independent trials.
_DEPENDENCE = 2.0


@dataclass(frozen=True, eq=False)
class BayesErrorBounds:
    """With R the nearest-neighbour error in the limit and c classes, (1 - 1/c) (1 - sqrt(1 - R c / (c - 1))) <= Bayes
    error <= R (Cover and Hart).

    Attributes
    ----------
    nn_error : float
        The leave-one-out error of the nearest neighbour, with tied neighbours sharing the vote.
    interval : (float, float)
        A 95% sampling interval for it.
    upper : float
        The same error, capped at what guessing gives. No classifier beats the Bayes error, so it holds at any size.
    asymptotic_lower : float
        The left side, at `nn_error`. On a finite sample it can exceed the truth; see whether `lower_curve` has settled.
    asymptotic_lower_interval : (float, float)
    sizes, nn_curve, lower_curve : arrays
        The two figures on random halves, quarters and so on of the rows, smallest first.

    Examples
    --------
    >>> X, y = fb.GaussianClassifier.from_parameters([0, 2], 1).sample(1000, random_state=0)
    >>> fb.estimate_bayes_error(X, y).sizes
    array([  62,  125,  250,  500, 1000])
    """

    nn_error: float
    interval: tuple[float, float]
    upper: float
    asymptotic_lower: float
    asymptotic_lower_interval: tuple[float, float]
    sizes: Array
    nn_curve: Array
    lower_curve: Array


def estimate_bayes_error(
    X: RowsLike, y: ArrayLike, *, metric: str = "euclidean", random_state: RandomState = 0
) -> BayesErrorBounds:
    """Bound the Bayes error of X, of shape (rows, d), and labels y, with no model.

    `metric` is as for `KNNClassifier`; "mahalanobis" makes the columns' units irrelevant. `random_state` only picks the
    smaller samples.

    Parameters
    ----------
    metric : {"euclidean", "manhattan", "cosine", "mahalanobis"}

    Returns
    -------
    BayesErrorBounds

    References
    ----------
    Cover and Hart (1967). Nearest neighbor pattern classification. IEEE Transactions on Information Theory 13, 21-27.

    Examples
    --------
    >>> X, y = fb.GaussianClassifier.from_parameters([0, 2], 1).sample(20_000, random_state=0)
    >>> bounds = fb.estimate_bayes_error(X, y)
    >>> bounds.asymptotic_lower < 0.1587 < bounds.upper
    True
    """
    model = KNNClassifier(1, metric=metric).fit(X, y)
    n_rows, classes = n_training_rows(model), model.classes_.size
    if n_rows < 2:
        raise ValueError("estimate_bayes_error needs at least 2 rows.")
    sizes = [n_rows >> halvings for halvings in range(_MOST_SIZES - 1, 0, -1) if n_rows >> halvings >= _SMALLEST_SAMPLE]
    order = generator(random_state).permutation(n_rows)
    # Up to four disjoint samples of each size steady the curve, at a fraction of the full search's cost.
    curve = [
        np.mean([nearest_neighbor_error(model, part) for part in order[: n_rows // size * size].reshape(-1, size)[:4]])
        for size in sizes
    ]
    error, ceiling = nearest_neighbor_error(model), 1 - 1 / classes

    def lower(errors: Any) -> Any:
        return ceiling * (1 - np.sqrt(np.maximum(1 - np.asarray(errors) / (ceiling or 1), 0.0)))

    ratio = 1.96**2 * _DEPENDENCE / n_rows  # Wilson's interval
    half = math.sqrt(ratio * error * (1 - error) + ratio**2 / 4)
    low, high = (max((error + ratio / 2 + side * half) / (1 + ratio), 0.0) for side in (-1, 1))
    errors, upper = np.array([*curve, error]), min(error, float(1 - model.priors_.max()))
    lows = float(lower(low)), float(lower(high))
    return BayesErrorBounds(
        error, (low, high), upper, float(lower(error)), lows, np.array([*sizes, n_rows]), errors, lower(errors)
    )
