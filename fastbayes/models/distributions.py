"""One face on distributions from elsewhere: SciPy's old and new kinds, objects like them, and plain functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from fastbayes._core.quasi import QuasiRandom, pseudo_random
from fastbayes._input.values import CellError
from fastbayes._runtime.arrays import Array

HIGHEST_LOG_DENSITY = 1e4  # stands for the log of an infinite density, as at the end of a beta
_NEGLIGIBLE_TAIL = 1e-15


_BY_COLUMNS = stats.gaussian_kde, type(stats.dirichlet([1, 1]))


class _ByRows:
    """For the SciPy distributions that take each point as a column."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def logpdf(self, rows: Array) -> Array:
        return self.given.logpdf(rows.T)

    def rvs(self, size: int, random_state: Any) -> Array:
        estimated = isinstance(self.given, stats.gaussian_kde)
        return self.given.resample(size, random_state).T if estimated else self.given.rvs(size, random_state)

    @property
    def marginal(self) -> Callable[[Array], "_ByRows"]:
        marginal = self.given.marginal
        return lambda columns: _ByRows(marginal(columns))


class Marginal:
    """A distribution over some of the columns."""

    def __init__(self, given: Any, columns: int | None) -> None:
        self.from_scipy = type(given).__module__.startswith("scipy.stats")
        self.given = given = _ByRows(given) if isinstance(given, _BY_COLUMNS) else given
        if self.from_scipy and callable(given) and hasattr(given, "rvs") and not hasattr(given, "xk"):
            raise ValueError(f"densities holds the family {type(given).__name__}. Call it with its parameters first.")
        # SciPy's new kind has both a pdf and a pmf, of which one is trivial.
        self.discrete = any("discrete" in kind.__name__.lower() for kind in type(given).__mro__) or not (
            callable(given) or hasattr(given, "logpdf") or hasattr(given, "pdf")
        )
        name = "pmf" if self.discrete else "pdf"
        self.logarithmic = hasattr(given, f"log{name}")
        self.function: Any = getattr(given, f"log{name}", None) or getattr(given, name, given)
        if not callable(self.function):
            raise ValueError(f"densities must hold distributions or functions; got {given!r:.80}.")
        self.quantile = getattr(given, "ppf", None) or getattr(given, "icdf", None)
        self.can_sample = self.quantile is not None or hasattr(given, "rvs")
        if hasattr(given, "support") and (np.ndim(given.support()[0]) or np.isnan(given.support()).any()):
            raise ValueError(
                f"densities holds a distribution whose parameters are arrays or out of range: {given!r:.80}."
            )
        self.columns = columns or 1
        if hasattr(given, "rvs") and self.quantile is None:
            self.columns = np.size(given.rvs(size=2, random_state=0)) // 2

    def log_density(self, rows: Array) -> Array:
        """For (n, columns) rows, in which NaN is integrated out."""
        missing = np.isnan(rows)
        if not missing.any():
            return self._evaluate(self.function, rows)
        result = np.zeros(len(rows))
        patterns, which = np.unique(missing, axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            picked = np.flatnonzero(which == number)
            if pattern.any() and not pattern.all() and not hasattr(self.given, "marginal"):
                problem = "has a missing cell that its joint density cannot integrate out, as it has no `marginal`"
                raise CellError(int(picked[0]), None, problem)
            if not pattern.all():
                function = self.given.marginal(np.flatnonzero(~pattern)).logpdf if pattern.any() else self.function
                result[picked] = self._evaluate(function, rows[picked][:, ~pattern])
        return result

    def _evaluate(self, function: Any, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(function(np.array(rows[:, 0] if rows.shape[1] == 1 else rows)), np.float64).ravel()
            logs = values if self.logarithmic else np.log(values)
        if logs.size != len(rows):
            raise ValueError(f"A density must give one value for each row; got {logs.size} for {len(rows)} rows.")
        if (undefined := np.isnan(logs)).any():
            if not self.from_scipy:
                raise ValueError(f"A density gave {values[undefined][0]} at {rows[undefined][0].tolist()}.")
            logs = np.where(undefined, -np.inf, logs)  # some of SciPy's overflow where they should reach zero
        return np.minimum(logs, HIGHEST_LOG_DENSITY)

    def draw(self, n: int, rng: Any) -> Array:
        if not self.can_sample:
            raise ValueError(f"The density {self.given!r:.80} cannot be sampled: it has neither rvs nor ppf.")
        if self.quantile is not None and (isinstance(rng, QuasiRandom) or not hasattr(self.given, "rvs")):
            values = self.quantile(rng.random((n, 1)))
        else:
            values = self.given.rvs(size=n, random_state=pseudo_random(rng)) if n else []
        return np.asarray(values, np.float64).reshape(n, self.columns)

    def support_ends(self) -> list[float]:
        ends = self.given.support() if hasattr(self.given, "support") else ()
        return [float(end) for end in ends if np.isfinite(end)]

    def outcomes(self, most: int) -> Array | None:
        """The values of a discrete column, but for tails too thin to add to a sum; None if there are too many."""
        if not self.discrete or self.quantile is None:
            return None
        listed = getattr(getattr(self.given, "dist", self.given), "xk", None)
        low, high = self.given.support() if hasattr(self.given, "support") else (-np.inf, np.inf)
        if listed is not None:
            return np.asarray(listed + (low - listed[0]), np.float64)
        # Out from the median in doubling steps, since a far quantile of a heavy tail can take SciPy hours.
        middle = float(self.quantile(0.5))
        steps = 2.0 ** np.arange(most.bit_length() + 1)
        ends = []
        for side in (-1, 1):
            thin = self.log_density((middle + side * steps)[:, None]) + np.log(steps) < 3 * np.log(_NEGLIGIBLE_TAIL)
            if not thin[-1]:
                return None
            ends.append(middle + side * steps[steps.size - np.argmin(np.append(thin[::-1], False))])
        low, high = max(low, ends[0]), min(high, ends[1])
        return np.arange(low, high + 1.0) if high - low < most else None
