"""A bounded sample of training rows, in memory, from data of any size or on Dask."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse, vstack

from fastbayes._core.folds import low_discrepancy, spread_rows
from fastbayes._input import lazy
from fastbayes._input.columns import factorize
from fastbayes._input.containers import NamedArray, is_column, is_lazy, shape_of
from fastbayes._runtime.arrays import Array
from fastbayes.models.wrapping import Training

_RARE_ROWS = 2000  # a class with fewer in the sample is sampled more densely


def bounded(training: Training, classes: Array, most: int) -> tuple[Training, Array]:
    """About `most` of the rows, and how many rows of each class one of those stands for."""
    partitions = _partitions(training) if is_lazy(training.X) else None
    sizes = (
        [shape_of(training.X)[0]]
        if partitions is None
        else lazy.computed([lazy.task(_size, *p) for p in enumerate(partitions)])
    )
    starts = np.cumsum([0, *sizes])
    indices = spread_rows(int(starts[-1]), most)
    cuts = np.split(indices, np.searchsorted(indices, starts[1:-1]))

    def taken(rates: dict[Any, float]) -> Training:
        if partitions is None:
            return _picked(training, indices, 0, rates) if indices.size < starts[-1] else training
        tasks = zip(partitions, cuts, starts, strict=False)
        parts = lazy.computed(
            [
                lazy.task(_picked, n, p, cut - start, start, lazy.constant(rates))
                for n, (p, cut, start) in enumerate(tasks)
            ]
        )
        return _joined([part for part in parts if _size(part)], training.estimator)

    sample, share = taken({}), indices.size / max(starts[-1], 1)
    if share == 1:
        return sample, np.ones(classes.size)
    codes, values = factorize(sample.y, "y")
    present = None if not is_column(sample.sample_weight) else np.asarray(sample.sample_weight) > 0
    found = dict(zip(values.tolist(), np.bincount(codes + 1, present, values.size + 1)[1:], strict=True))
    wanted = min(_RARE_ROWS, most // (4 * classes.size))
    counts = np.array([found.get(label, 0) for label in classes.tolist()])
    rates = np.minimum(share * np.where(counts < wanted / 2, wanted / np.maximum(counts, 1e-9), 1.0), 1.0)
    rare = {label: rate for label, rate in zip(classes.tolist(), rates.tolist(), strict=True) if rate > share}
    return taken(rare) if rare else sample, 1 / rates


def _picked(part: Training, indices: Array, start: int, rates: dict[Any, float]) -> Training:
    """Those rows, but that the classes in `rates` are sampled at those rates."""
    if rates:
        codes, values = factorize(part.y, "y")
        by_code = np.array([*(rates.get(label, 0.0) for label in values.tolist()), 0.0])
        rare = np.flatnonzero((by_code > 0)[codes])
        rare = rare[low_discrepancy(start + rare) < by_code[codes[rare]]]
        indices = np.sort(np.append(indices[by_code[codes[indices]] == 0], rare))
    return part.rows(indices)


def _size(part: Training) -> int:
    return shape_of(part.X)[0]


def _partitions(training: Training) -> list[Any]:
    names = list(training.parameters)

    def part(X: Any, y: Any, sample_weight: Any, groups: Any, *others: Any) -> Training:
        return Training(None, X, y, sample_weight, groups, dict(zip(names, others, strict=True)))

    _, X, y, sample_weight, groups, parameters = training
    return lazy.map_partitions(part, X, y=y, sample_weight=sample_weight, groups=groups, **parameters)


def _joined(parts: list[Training], estimator: Any) -> Training:
    X, y, sample_weight, groups = (_concatenated(list(pieces)) for pieces in list(zip(*parts, strict=True))[1:5])
    parameters = {name: _concatenated([part.parameters[name] for part in parts]) for name in parts[0].parameters}
    return Training(estimator, X, y, sample_weight, groups, parameters)


def _concatenated(pieces: list[Any]) -> Any:
    if isinstance(first := pieces[0], NamedArray):
        return NamedArray(_concatenated([piece.array for piece in pieces]), first.names)
    if nw.dependencies.is_pandas_dataframe(first) or nw.dependencies.is_pandas_series(first):
        return nw.dependencies.get_pandas().concat(pieces, ignore_index=True)
    if issparse(first):
        return vstack(pieces, "csr")
    if not is_column(first):
        return first
    return np.ma.concatenate(pieces) if any(map(np.ma.isMaskedArray, pieces)) else np.concatenate(pieces)
