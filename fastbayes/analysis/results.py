"""What analysis returns."""

import copyreg
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from fastbayes._runtime.arrays import Array


@dataclass(frozen=True)
class Estimate:
    """A number, how sure it is, and how it was found. `float(estimate)` is its value.

    Attributes
    ----------
    value : float
    log_value : float
        The natural log, which stays right where the value underflows. NaN for a negative value.
    uncertainty : float
        The truth is within this of the value: at least 95% of the time if the method samples, else barring rounding
        in the model's own parameters.
    method : str

    Examples
    --------
    >>> error = fb.bayes_error(fb.GaussianClassifier.from_parameters([0, 100], 1))
    >>> error.value, round(error.log_value, 6), error.method
    (0.0, -1254.831361, 'contour integral')
    """

    value: float
    log_value: float
    uncertainty: float
    method: str

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)


AnyEstimate = TypeVar("AnyEstimate", bound=Estimate)


def estimate_of(kind: type[AnyEstimate], value: float, uncertainty: float, method: str, *more: Any) -> AnyEstimate:
    log_value = math.log(value) if value > 0 else -math.inf if value == 0 else math.nan
    return kind(float(value), log_value, float(uncertainty), method, *more)


def mean_estimate(losses: Array, weights: Array, groups: Array | None, method: str, reach: float) -> Estimate:
    """The weighted mean of the rows' losses. Weights are frequencies, and the rows of a group are one observation.

    The uncertainty allows for three more rows as bad as the worst, which is at least `reach` above the best. So a run
    with no errors is not taken as sure.
    """
    present = weights > 0
    losses, weights, total = losses[present], weights[present], weights.sum()
    mean = float(np.einsum("i,i", losses, weights) / total)
    if not math.isfinite(mean):
        return estimate_of(Estimate, mean, math.inf, method)
    deviations, count = losses - mean, total
    if groups is None:
        squares = np.einsum("i,i,i", deviations, deviations, weights)
    else:
        sums, count = np.bincount(groups[present], deviations * weights), np.count_nonzero(np.bincount(groups[present]))
        squares = np.einsum("i,i", sums, sums)
    if count <= 1:
        return estimate_of(Estimate, mean, math.inf, method)
    error = stdtrit(count - 1, 0.975) * math.sqrt(squares * count / (count - 1)) / total
    return estimate_of(Estimate, mean, math.hypot(error, 3 * max(np.ptp(losses), reach) / total), method)


def estimate_of_log(
    kind: type[AnyEstimate], log_value: float, relative_error: float, method: str, *more: Any
) -> AnyEstimate:
    value = math.exp(log_value)
    return kind(value, float(log_value), float(value * relative_error), method, *more)


class Confusion(np.ndarray):
    """An array of P(action | true class), with `uncertainty` (an array of the same shape) and `method`.

    Anything computed from it is a plain array.

    Examples
    --------
    >>> table = fb.expected_confusion(fb.GaussianClassifier.from_parameters([0, 2], 1))
    >>> table.round(4), table.method
    (array([[0.8413, 0.1587],
            [0.1587, 0.8413]]), 'contour integral')
    """

    uncertainty: Array
    method: str

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __getitem__(self, key: Any) -> Any:
        return _plain(self)[key]

    def __reduce__(self) -> Any:
        return copyreg.__newobj__, (type(self), (0,)), (np.ndarray.__reduce__(_plain(self))[2], vars(self))  # type: ignore[attr-defined]

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self.__dict__.update(state[1])

    def round(self, decimals: int = 0, out: Array | None = None) -> Array:  # type: ignore[override]
        """As NumPy's.

        Parameters
        ----------
        decimals : int
        out : array or None

        Returns
        -------
        array
            A plain one.
        """
        return _plain(self).round(decimals, out)


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Confusion) else value


class ConfusionEstimate(NamedTuple):
    """A confusion table as a method found it: (true classes, actions) logs, and their absolute uncertainty."""

    logs: Array
    uncertainty: Array
    method: str

    @property
    def matrix(self) -> Array:
        return np.exp(self.logs)

    @classmethod
    def completed(cls, matrix: Array, uncertainty: Array, method: str) -> "ConfusionEstimate":
        """With each row's largest entry set to what the others leave, which is known more precisely."""
        largest = np.arange(matrix.shape[1]) == matrix.argmax(axis=1)[:, None]
        rest = matrix.sum(axis=1, where=~largest, keepdims=True)
        matrix = np.where(largest, np.maximum(1 - rest, 0.0), matrix / np.maximum(rest, 1.0))
        uncertainty = np.where(largest, uncertainty.sum(axis=1, where=~largest, keepdims=True), uncertainty)
        with np.errstate(divide="ignore"):
            logs = np.log(matrix)
        return cls(logs, uncertainty + 1e-15 * matrix, method)
