"""The Chernoff and Bhattacharyya bounds on the Bayes error, from min(a, b) <= a^beta b^(1 - beta)."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbayes._core.priors import log_of
from fastbayes._core.typing import ProbabilisticClassifier
from fastbayes._runtime.arrays import Array
from fastbayes.analysis.distances import bhattacharyya_table
from fastbayes.analysis.overlaps import Overlaps
from fastbayes.analysis.problem import generative
from fastbayes.analysis.results import Estimate, estimate_of_log

_GRID = np.linspace(0, 1, 9)


@dataclass(frozen=True)
class ChernoffBound(Estimate):
    """An `Estimate` with `beta`, the best exponent on the first class's density.

    With more than two classes `beta[i, j]` is the exponent on class i against class j.

    Examples
    --------
    >>> round(fb.chernoff_bound(fb.GaussianClassifier.from_parameters([0, 0], variances=[1, 4])).beta, 4)
    0.388
    """

    beta: Any


def chernoff_bound(model: ProbabilisticClassifier) -> ChernoffBound:
    """The least over beta of p_1^beta p_2^(1 - beta) * the integral of f_1^beta f_2^(1 - beta).

    With more than two classes it is the sum over pairs, each at its own best beta.

    Returns
    -------
    ChernoffBound

    References
    ----------
    Chernoff (1952). A measure of asymptotic efficiency for tests of a hypothesis based on the sum of observations.
    Annals of Mathematical Statistics 23, 493-507.

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters([[3, 6], [3, -2]], variances=[[0.5, 2], [2, 2]])
    >>> round(fb.chernoff_bound(model).value, 9)
    0.008189917
    """
    state = generative(model)
    overlaps, log_priors = Overlaps(state), log_of(state.priors)
    betas, terms = np.full((log_priors.size,) * 2, 0.5), [(-np.inf, 0.0)]
    for i, j in itertools.combinations(np.flatnonzero(state.priors).tolist(), 2):
        beta, *term = _least(overlaps.curve(i, j), log_priors[i], log_priors[j])
        betas[i, j], betas[j, i] = beta, 1 - beta
        terms.append((term[0], term[1]))
    return estimate_of_log(
        ChernoffBound, *_summed(*np.array(terms).T), overlaps.method, float(betas[0, 1]) if len(betas) == 2 else betas
    )


def bhattacharyya_bound(model: ProbabilisticClassifier) -> Estimate:
    """The Chernoff bound at beta = 1/2: the sum over pairs of sqrt(p_i p_j) * the integral of sqrt(f_i f_j).

    Returns
    -------
    Estimate

    References
    ----------
    Kailath (1967). The divergence and Bhattacharyya distance measures in signal selection. IEEE Transactions on
    Communication Technology 15, 52-60.

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters([[3, 6], [3, -2]], variances=[[0.5, 2], [2, 2]])
    >>> round(fb.bhattacharyya_bound(model).value, 9)
    0.008191003
    """
    state = generative(model)
    overlaps, log_priors = Overlaps(state), log_of(state.priors)
    distances, errors = bhattacharyya_distances(overlaps, log_priors.size)
    i, j = np.triu_indices(log_priors.size, 1)
    return estimate_of_log(
        Estimate, *_summed((log_priors[i] + log_priors[j]) / 2 - distances[i, j], errors[i, j]), overlaps.method
    )


def bhattacharyya_distances(overlaps: Overlaps, classes: int) -> tuple[Array, Array]:
    """-ln c(1/2) for each pair, and its error."""
    if overlaps.gaussians is not None:
        distances = bhattacharyya_table(overlaps.gaussians)
        return distances, 1e-12 * (1 + distances)
    tables = np.zeros((2, classes, classes))
    for i, j in itertools.combinations(range(classes), 2):
        tables[:, i, j] = tables[:, j, i] = np.ravel(overlaps.curve(i, j)(np.array([0.5])))
    return 0.0 - tables[0], tables[1]


def _least(curve: Callable[[Array], tuple[Array, Array]], first: float, second: float) -> tuple[float, float, float]:
    """(beta, log bound, relative error) at the least of a convex function, by a grid that closes in on it."""
    low, high = 0.0, 1.0
    while True:
        betas = low + (high - low) * _GRID
        logs, errors = curve(betas)
        logs = logs + second + betas * (first - second)
        best = 4 if logs[4] <= logs.min() else int(logs.argmin())
        if high - low < 1e-6 or logs[best] == -np.inf:
            return float(betas[best]), logs[best], errors[best]
        low, high = betas[max(best - 1, 0)], betas[min(best + 1, 8)]


def _summed(logs: Array, errors: Array) -> tuple[float, float]:
    total = float(np.logaddexp.reduce(logs, initial=-np.inf))
    return total, float(np.exp(logs - total) @ errors) if total > -np.inf else 0.0
