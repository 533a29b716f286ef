"""Prior probability shift (label shift): the class priors of unlabelled data, by EM."""

from typing import Any

import numpy as np

from fastbayes._core.blocks import Purpose, sum_over_blocks
from fastbayes._core.em import Limits, accelerated, iterate
from fastbayes._core.priors import check_priors
from fastbayes._core.results import to_log_posteriors
from fastbayes._core.typing import ByLabel, ProbabilisticClassifier, RowsLike
from fastbayes._input.labelled import with_labels
from fastbayes._kernels.decisions import log_softmax, softmax
from fastbayes._kernels.tiles import LOG_MARGINAL
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes.models.adapter import ClassifierAdapter, adapter_of


def estimate_priors(
    model: ProbabilisticClassifier,
    X: RowsLike,
    *,
    training_priors: ByLabel | None = None,
    max_iter: int = 1000,
    tol: float = 1e-13,
    verbose: bool = False,
) -> Array:
    """The class shares under which unlabelled rows are likeliest, by EM: p[k] <- the mean of P(k | x) under p.

    It assumes that only the shares have changed since the fit, not the classes' densities.

    Parameters
    ----------
    model : fitted classifier
    X : array of shape (rows, d)
    training_priors : array of shape (classes,), dict or None
        The priors behind the posteriors of a classifier that is not ours, if it has no `priors_` or `class_prior_`.
    max_iter, tol, verbose
        The cap, the change in mean log-likelihood at which to stop, and whether to show a progress bar.

    Returns
    -------
    array of shape (classes,)
        In the order of `classes_`, ready for `with_priors`.

    References
    ----------
    Saerens, Latinne and Decaestecker (2002). Adjusting the outputs of a classifier to new a priori probabilities: a
    simple procedure. Neural Computation 14, 21-41.

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters([0, 3], 1)
    >>> X, _ = model.with_priors([0.9, 0.1]).sample(100_000, random_state=0)
    >>> fb.estimate_priors(model, X).round(2)
    array([0.9, 0.1])
    """
    limits = Limits.checked(max_iter, tol, verbose)
    adapter = adapter_of(model)
    adapter.check_independent("estimate_priors")
    table, classes = adapter.read(X), adapter.classes.size
    if table.n_rows == 0:
        raise ValueError("X has no rows, so there are no shares to estimate.")
    scorer = adapter.scorers.densities.scorer(FLOAT64, _levelling(adapter, training_priors), Purpose.POSTERIOR)

    def step(roots: Array) -> tuple[Array, float]:
        """Shares travel as square roots, so that a leap cannot make one negative."""
        log_priors = np.log(np.maximum(roots**2 / (roots @ roots), 1e-300))[:, None]

        def measure(block: Array, span: slice) -> Array:
            count = span.stop - span.start
            to_log_posteriors(scorer, block, count)
            block[:classes, :count] += log_priors
            log_softmax(block, classes, count)
            softmax(block, classes, count)
            return np.append(block[:classes, :count].sum(axis=1), block[LOG_MARGINAL, :count].sum())

        means = sum_over_blocks(table, scorer, measure) / table.n_rows
        return np.sqrt(means[:-1]), float(means[-1])

    start = np.full(classes, classes**-0.5)
    roots = iterate(accelerated(step), start, limits, "estimate_priors").state
    priors = roots**2 / (roots @ roots)
    return with_labels(priors, adapter.classes) if adapter.unsorted else priors


def _levelling(adapter: ClassifierAdapter, training_priors: Any) -> Array:
    """The class weights that turn the source's scores into likelihoods."""
    training_priors = adapter.priors if training_priors is None else training_priors
    if training_priors is None:
        raise ValueError(
            f"{adapter.name} does not say which priors it was trained under. "
            "Pass training_priors, the class shares of its training data."
        )
    return adapter.likelihood_weights(check_priors(training_priors, adapter.classes, "training_priors"))
