"""High-cardinality columns: empirical Bayes smoothing of their tables, and keeping them out of the dependences."""

from typing import Any

import numpy as np

from fastbayes._core.counts import conditional_information, smoothed
from fastbayes._core.moments import ratio
from fastbayes._runtime.arrays import Array
from fastbayes.models.discrete.binning import minority_rows
from fastbayes.models.discrete.sufficient_statistics import Family, SufficientStatistics

_MANY_VALUES, _MANY_IF_NAMED, _ROWS_PER_VALUE = 20, 256, 25
_STRENGTHS, _LEAST_GAIN = 2.0 ** np.arange(-4, 13), 3.0


def _many_valued(statistics: SufficientStatistics, settings: dict[str, Any]) -> tuple[Array, Array]:
    """Of the coded columns: those with many values, and those of them whose values are mostly rare."""
    columns, sizes = statistics.encoder.columns, statistics.encoder.sizes
    many = sizes > np.where(statistics.automatic[columns], _MANY_VALUES, _MANY_IF_NAMED)
    many &= (statistics.families[columns] == Family.categorical) & settings.get("rare_values", False)
    return many, many & (many.any() and minority_rows(statistics.moments.weights) < _ROWS_PER_VALUE * sizes)


def class_tables(statistics: SufficientStatistics, settings: dict[str, Any]) -> Array:
    """P(value | class) for every slot."""
    slots, singles = statistics.counts.slots, statistics.counts.singles
    tables = smoothed(singles, slots, settings["alpha"])
    for c in np.flatnonzero(_many_valued(statistics, settings)[1]) if settings["alpha"] else ():
        values = slice(slots.starts[c], slots.missing[c])
        tables[:, values] = _shrunk(singles[:, values])
    return tables


def _shrunk(counts: Array) -> Array:
    """From P(k | v) = (n_kv + m P(k)) / (n_v + m), with the strength m that best predicts rows that are left out.

    Unless some m clearly beats ignoring the column, all classes get the same table.
    """
    by_value, shares = counts.sum(axis=0), counts.sum(axis=1) / counts.sum()
    classes, values = np.nonzero(counts)
    cells, out = counts[classes, values], np.minimum(counts[classes, values], 1.0)
    own, others = (cells - out) / shares[classes], by_value[values] - out
    gains = np.array([np.einsum("i,i", cells, np.log((own + m) / (others + m))) for m in _STRENGTHS])
    tables = np.broadcast_to(by_value, counts.shape)
    if gains.max() > _LEAST_GAIN:
        strength = _STRENGTHS[gains.argmax()]
        tables = tables * (ratio(counts, shares[:, None]) + strength) / (by_value + strength)
    return tables / tables.sum(axis=1, keepdims=True)


def dependences(
    statistics: SufficientStatistics, settings: dict[str, Any], needs_information: bool = True
) -> tuple[Array, Array]:
    """Which columns may be a parent or have one, and the conditional mutual information between those.

    Chance alone gives a many-valued column much information, so its pairs are charged for their parameters, as by AIC.
    """
    counts, (many, rare) = statistics.counts, _many_valued(statistics, settings)
    linked, sizes = (counts.slots.paired.sizes > 0) & ~rare, counts.slots.sizes
    if not (needs_information or (many & linked).any()):
        return linked, np.empty((0, 0))
    information = conditional_information(counts, linked)
    parameters = np.count_nonzero(statistics.moments.weights) * np.outer(sizes - 1, sizes - 1)
    information = np.maximum(information - parameters * (many | many[:, None]), 0.0)
    return linked & (~many | information.any(axis=1)), information
