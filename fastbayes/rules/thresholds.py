"""Thresholds among scores, and rows drawn from a model to find them on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbayes._core.checks import generator
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import Array
from fastbayes.models.adapter import ClassifierAdapter
from fastbayes.models.state import GenerativeState

_DRAWN_CELLS = 1 << 22


def drawn_rows(adapter: ClassifierAdapter, count: int, random_state: Any, need: str) -> Iterator[Table]:
    """`count` rows from the model's own distribution, a batch at a time."""
    model, rng = require_densities(adapter, need), generator(random_state)
    batch = max(_DRAWN_CELLS // model.n_columns, 1)
    for start in range(0, count, batch):
        yield model.read(model.sample(min(batch, count - start), rng)[0])


def require_densities(adapter: ClassifierAdapter, need: str) -> GenerativeState:
    if adapter.generative is None:
        raise ValueError(f"{adapter.name} has no class densities, which {need}.")
    return adapter.generative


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
