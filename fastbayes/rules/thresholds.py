"""Thresholds among scores, and rows drawn from a model to find them on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbayes._core.checks import generator
from fastbayes._runtime.arrays import Array
from fastbayes.models.adapter import ClassifierAdapter
from fastbayes.models.state import GenerativeState

ROWS_BEYOND = 1000  # a rate is set on enough rows to put this many beyond its threshold: a standard error of 3%
_DRAWN_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 1 << 22, 1 << 18, 1 << 24


def drawn_rows(adapter: ClassifierAdapter, rate: float, name: str, random_state: Any) -> Iterator[Array]:
    """Enough rows from the model's own distribution to solve for a rate, a batch at a time."""
    if (count := math.ceil(ROWS_BEYOND / rate)) > 10 * _MOST_DRAWS:
        raise ValueError(f"{name}={rate} is too small to solve by drawing rows: the limit is 6e-6.")
    model, rng = require_densities(adapter, "from_model needs to solve a rate. Use fit"), generator(random_state)
    count, batch = min(max(count, _FEWEST_DRAWS), _MOST_DRAWS), max(_DRAWN_CELLS // model.n_columns, 1)
    for start in range(0, count, batch):
        yield model.sample(min(batch, count - start), rng)[0]


def check_enough(weights: Array, rate: float, name: str) -> None:
    needed, rows = math.ceil(1 / rate - 1e-9), max(np.count_nonzero(weights), weights.sum())
    if rows < needed:
        raise ValueError(f"{name}={rate} needs at least {needed} rows to calibrate; got {rows:g} sample(s).")


def require_densities(adapter: ClassifierAdapter, need: str) -> GenerativeState:
    if adapter.generative is None:
        raise ValueError(f"{adapter.name} has no class densities, which {need}.")
    return adapter.generative


def without_rounding(scores: Array) -> Array:
    """To 36 bits, so that scores which differ only by rounding are tied."""
    fractions, exponents = np.frexp(scores)
    return np.ldexp(np.rint(np.ldexp(fractions, 36)), exponents - 36)


def cut_above(scores: Array, weights: Array, allowed: float) -> float:
    """The lowest threshold with at most the weight `allowed` above it, halfway between two distinct scores."""
    values, indices = np.unique(scores, return_inverse=True)
    from_top = np.cumsum(np.bincount(indices, weights)[::-1])
    passed = int(np.searchsorted(from_top, allowed * (1 + 1e-12), side="right"))
    if passed == values.size:
        return -np.inf
    return between(values[-passed - 1], values[-passed] if passed else np.inf)


def between(low: float, high: float) -> float:
    """A number that rounding in neither score can cross; near the finite one if the other is infinite."""
    if np.isfinite(low) and np.isfinite(high):
        return float(low / 2 + high / 2 if np.nextafter(low, high) < high else low)
    if np.isfinite(low) or np.isfinite(high):
        return float(low + 1e-6 * (abs(low) or 1) if np.isfinite(low) else high - 1e-6 * (abs(high) or 1))
    return 0.0 if low < high else float(low) if low > 0 else -700.0
