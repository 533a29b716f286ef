"""Pictures of errors that were counted on a sample, by nearest neighbours."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastbayes._core.typing import ProbabilisticClassifier
from fastbayes.analysis.cover_hart import BayesErrorBounds
from fastbayes.models.adapter import Decides, adapter_of, unfrozen
from fastbayes.plot.style import MARK, axes, label_axes, legend


def neighbors(model: ProbabilisticClassifier, *, ax: Axes | None = None) -> Axes:
    """The leave-one-out error against k, for a model fitted with `n_neighbors="auto"`.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from fastbayes import plot
    >>> X, y = fb.GaussianClassifier.from_parameters([0, 2], 1).sample(300, random_state=0)
    >>> ax = plot.neighbors(fb.KNNClassifier("auto").fit(X, y))
    """
    model = unfrozen(model)
    model = adapter_of(model).estimator if isinstance(model, Decides) else model
    if not hasattr(model, "loo_errors_"):
        raise ValueError('neighbors needs a KNNClassifier or KNNRegressor fitted with n_neighbors="auto".')
    errors, k, ax = model.loo_errors_, model.n_neighbors_, axes(ax)
    ax.plot(np.arange(1, errors.size + 1), errors)
    legend(ax, ax.plot(k, errors[k - 1], "o", color=MARK), [f"k = {k}"])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_axes(ax, "neighbours", "leave-one-out error")
    return ax


def error_bounds(bounds: BayesErrorBounds, *, ax: Axes | None = None) -> Axes:
    """How the result of `estimate_bayes_error` moves with the sample size. Trust the lower curve once it is level.

    Parameters
    ----------
    bounds : BayesErrorBounds

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from fastbayes import plot
    >>> X, y = fb.GaussianClassifier.from_parameters([0, 2], 1).sample(1000, random_state=0)
    >>> ax = plot.error_bounds(fb.estimate_bayes_error(X, y))
    """
    if not isinstance(bounds, BayesErrorBounds):
        raise ValueError(f"bounds must be the result of estimate_bayes_error; got {bounds!r:.80}.")
    ax, lines = axes(ax), []
    for curve, interval in ((bounds.nn_curve, bounds.interval), (bounds.lower_curve, bounds.asymptotic_lower_interval)):
        lines += ax.plot(bounds.sizes, curve, "o-")
        ax.vlines(bounds.sizes[-1], *interval, color=lines[-1].get_color())
    ax.set(xscale="log", ylim=(0, None))
    label_axes(ax, "rows", "error")
    legend(ax, lines, ["nearest neighbour", "lower bound in the limit"])
    return ax
