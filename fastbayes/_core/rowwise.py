"""What every method with a result for each row can also do: take an image, fill `out`, show progress, stay lazy."""

import copy
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import issparse

from fastbayes._core.em import progress_bar
from fastbayes._core.typing import Output
from fastbayes._input import lazy
from fastbayes._input.containers import (
    NamedArray,
    Pixels,
    RowLayout,
    flattened,
    is_lazy,
    is_xarray,
    native,
    refuse_lazy,
    rows_of,
    shape_of,
    unwrapped_rows,
)
from fastbayes._input.gate import as_table
from fastbayes._input.labels import sequence_starts
from fastbayes._input.table import Table
from fastbayes._input.values import RowError
from fastbayes._runtime.sizes import PIECE_BYTES

Method = TypeVar("Method", bound=Callable[..., Any])

_PIECES, _FIRST_ROWS = 100, 256
# How many axes an argument has if it differs by row: as an array, and as an entry of a dict.
_PER_ROW = {"noise_var": (2, 1), "loss": (3, 1), "likelihoods": (None, 2)}
_OPTIONS = [
    inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Output | None),
    inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool),
]


class TakesRows:
    """What `rowwise` asks of the object whose method it is."""

    @property
    def _rows_depend(self) -> bool:
        """Whether a row's result hangs on its neighbours. Then rows are cut only between the sequences of `lengths`."""
        return False

    def _unwrapped(self, X: Any) -> Any:
        return unwrapped_rows(X)

    def _next_seed(self) -> int | None:
        """For an object that draws random numbers, a seed that a lazy result can keep."""
        return None

    def _seeded(self, seed: list[int]) -> Self:
        return self


def rowwise(method: Method) -> Callable[..., Any]:
    """For a method whose first argument is rows, and whose result is an array, or a dict or tuple of arrays."""
    signature = inspect.signature(method)
    _, rows_name, *later = signature.parameters
    most_plain = 1 + len(list(itertools.takewhile(lambda name: name not in _PER_ROW, later)))  # positional arguments

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        owner = object.__new__(type(self))  # which keeps this fit, should another thread make a new one meanwhile
        _set_attribute(owner, "__dict__", self.__dict__)
        if not keywords and 0 < len(arguments) <= most_plain:
            X = arguments[0]
            if X.ndim < 3 if type(X) is np.ndarray else _is_flat(X.__class__):
                return method(owner, *arguments)
        out, verbose = keywords.pop("out", None), keywords.pop("verbose", False)
        if unknown := sorted(keywords.keys() & _PER_ROW.keys() - signature.parameters.keys()):
            raise ValueError(f"{type(self).__name__}.{method.__name__} does not take {unknown[0]}.")
        others = dict(zip(signature.parameters, (owner, *arguments), strict=False))
        if (
            len(others) <= len(arguments)
            or others.keys() & keywords.keys()
            or rows_name not in (others := others | keywords)
        ):
            return method(owner, *arguments, **keywords)  # for Python's own error, or a call with no rows
        del others["self"]
        return _dispatch(owner, method, others.pop(rows_name), others, out, verbose)

    call.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *_OPTIONS])  # type: ignore[attr-defined]
    return call


_set_attribute = object.__setattr__


@cache
def _is_flat(kind: Any) -> bool:
    """Whether all objects of a type are in memory, and none is an image."""
    return issubclass(kind, dict | list) or kind.__module__.startswith(("pandas", "polars", "pyarrow", "scipy"))


def _dispatch(owner: Any, method: Any, X: Any, arguments: dict[str, Any], out: Any, verbose: bool) -> Any:
    by_row = any(arguments.get(name) is not None for name in _PER_ROW)
    if X is None or isinstance(X, Table) or (_is_flat(X.__class__) and out is None and not (verbose or by_row)):
        return method(owner, X, **arguments)
    rows = owner._unwrapped(X)
    if owner._rows_depend:
        refuse_lazy(rows, "X")
    if is_lazy(rows):
        if out is not None or verbose:
            raise ValueError("out and verbose do not apply to a lazy result. Use Dask's own store and progress bar.")
        return _lazily(copy.copy(owner), method.__name__, rows, arguments)
    layout = RowLayout(X, rows)
    arguments = aligned_arguments(owner, layout, arguments)
    if len(layout.shape) > 1:
        return _by_pixel(owner, method, rows, layout, arguments, out, verbose)
    if out is None and not verbose:
        return method(owner, X if isinstance(X, Mapping) else rows, **arguments)
    return _in_pieces(owner, method, rows, layout.n_rows, arguments, out, verbose)


def aligned_arguments(owner: Any, layout: RowLayout, arguments: dict[str, Any]) -> dict[str, Any]:
    """With one axis of rows, in the order of X's, in those that differ by row."""
    return map_per_row(owner, arguments, layout.aligned, len(layout.shape) - 1)


def map_per_row(owner: Any, arguments: dict[str, Any], change: Callable[[Any, str], Any], more_axes: int = 0) -> Any:
    """The arguments, with change(value, name) in place of those that differ by row. An image's have `more_axes`."""

    def changed(name: str, value: Any, axes: int | None) -> Any:
        if isinstance(value, Mapping):
            return {key: changed(name, each, _PER_ROW[name][1]) for key, each in value.items()}
        shape = shape_of(value := native(value, name))
        if name == "noise_var" and shape[1:] == () and shape != (1,) and getattr(owner, "n_features_in_", 0) == 1:
            axes = 1  # a flat list for a model of one column
        if name == "noise_var" and axes == 2 and isinstance(value, list) and value and isinstance(value[0], Mapping):
            axes = 1
        return change(value, name) if axes and len(shape) in (axes, axes + more_axes) else value

    return arguments | {name: changed(name, arguments[name], _PER_ROW[name][0]) for name in _PER_ROW.keys() & arguments}


def _by_pixel(
    owner: Any, method: Any, image: Any, layout: RowLayout, arguments: dict[str, Any], out: Any, verbose: bool
) -> Any:
    """The last axis holds the features, and the result keeps the others."""
    if owner._rows_depend:
        raise ValueError(
            f"X has {len(layout.shape) + 1} dimensions, and a sequence is steps by columns. Put several sequences "
            "end to end, and pass lengths."
        )
    axes, named = len(layout.shape), type(image) is NamedArray
    pixels = flattened(np.asanyarray(image.array if named else image), axes)
    copied = [isinstance(pixels, Pixels)]
    map_per_row(owner, arguments, lambda value, _: copied.append(isinstance(value, Pixels)))
    rows = replace(image, array=pixels) if named else pixels
    if out is not None:
        if any(shape_of(each)[:axes] != layout.shape for each in _entries(out).values()):
            raise ValueError(f"out must be shaped like the result, which begins with {layout.shape}.")
        flat = _shaped_like(out, {key: flattened(each, axes) for key, each in _entries(out).items()})
        _in_pieces(owner, method, rows, layout.n_rows, arguments, flat, verbose)
        return out
    if verbose or any(copied):
        result = _in_pieces(owner, method, rows, layout.n_rows, arguments, None, verbose)
    else:
        result = method(owner, rows, **arguments)
    return _shaped_like(result, {k: v.reshape(*layout.shape, *v.shape[1:]) for k, v in _entries(result).items()})


def _entries(result: Any) -> dict[Any, Any]:
    if isinstance(result, tuple):
        return dict(enumerate(result))
    return result if isinstance(result, dict) else {None: result}


def _shaped_like(result: Any, entries: dict[Any, Any]) -> Any:
    if isinstance(result, tuple):
        return tuple(entries.values())
    return entries if isinstance(result, dict) else entries[None]


def _in_pieces(owner: Any, method: Any, X: Any, n_rows: int, arguments: dict[str, Any], out: Any, verbose: bool) -> Any:
    start, step = 0, _FIRST_ROWS
    input_bytes = 0 if issparse(X) else 8 * math.prod(shape_of(X)[1:])
    cuts = np.append(sequence_starts(arguments.get("lengths"), n_rows), n_rows) if owner._rows_depend else None

    def piece(value: Any, name: str) -> Any:
        if shape_of(value)[0] != n_rows:
            raise ValueError(f"{name} has entries for {shape_of(value)[0]} rows, but there are {n_rows} rows.")
        return rows_of(value, slice(start, stop))

    if isinstance(X, Mapping):
        as_table(X, any_type=True)  # which refuses columns of unequal length
    with progress_bar(n_rows, "rows", verbose) as bar:
        while True:
            stop, lengths = min(start + step, n_rows), {}
            if cuts is not None:
                first, last = cuts.searchsorted([start, stop])
                stop = int(cuts[last])
                lengths = {} if arguments.get("lengths") is None else {"lengths": np.diff(cuts[first : last + 1])}
            try:
                result = method(owner, piece(X, "X"), **map_per_row(owner, arguments, piece) | lengths)
            except RowError as error:
                raise error.moved(start) from None
            entries = _entries(result)
            if any(issparse(values) or np.ndim(values) == 0 for values in entries.values()):
                raise ValueError("out and verbose apply only where the result is an array with an entry for each row.")
            if start == 0 and out is None:
                out = _shaped_like(result, {k: np.empty((n_rows, *v.shape[1:]), v.dtype) for k, v in entries.items()})
            _check_out(_entries(out), entries, n_rows)
            for key, values in entries.items():
                _entries(out)[key][start:stop] = values
            bar.update(stop - start)
            if stop == n_rows:
                return out
            row_bytes = input_bytes + sum(values.nbytes for values in entries.values()) // (stop - start)
            start, step = stop, PIECE_BYTES // max(row_bytes, 1) + 1
            step = min(step, max(n_rows // _PIECES, 1 << 14)) if verbose else step


def _check_out(out: dict[Any, Any], first: dict[Any, Any], n_rows: int) -> None:
    for key, values in first.items():
        shape, given = (n_rows, *values.shape[1:]), out.get(key)
        if given is None or not hasattr(given, "dtype") or tuple(given.shape) != shape:
            raise ValueError(
                f"out must be shaped like the result, with {shape}; got {getattr(given, 'shape', given)!r:.80}."
            )
        casting: Any = "same_kind" if values.dtype.kind == "f" else "safe"
        if not np.can_cast(values.dtype, given.dtype, casting):
            raise ValueError(f"out has dtype {given.dtype}, which cannot hold results of dtype {values.dtype}.")


def _call(owner: Any, name: str, seed: list[Any], X: Any, arguments: dict[str, Any]) -> dict[Any, Any]:
    return _entries(getattr(owner if seed[0] is None else owner._seeded(seed), name)(X, **arguments))


def _no_rows(value: Any, name: str = "") -> Any:
    value = unwrapped_rows(value) if is_xarray(value) else value
    if type(value) is NamedArray:
        return replace(value, array=_no_rows(value.array))
    if not is_lazy(value):
        return rows_of(value if hasattr(value, "shape") else np.asarray(value), slice(0))
    return np.empty((0, *value.shape[1:]), value.dtype) if hasattr(value, "chunks") else value._meta


def _lazily(owner: Any, name: str, X: Any, arguments: dict[str, Any]) -> Any:
    import dask
    import dask.array as da

    more_axes, by_row = max(len(shape_of(_no_rows(X))) - 2, 0), list[Any]()
    map_per_row(owner, arguments, lambda value, name: by_row.append((value, name)), more_axes)
    rows = lazy.Partitions(X, alone=not any(is_lazy(value) for value, _ in by_row))
    example = getattr(owner, name)(_no_rows(X), **map_per_row(owner, arguments, _no_rows, more_axes))
    shared, seed, cuts = lazy.constant(owner), owner._next_seed(), [rows.alongside(*each) for each in by_row]

    def task(n: int) -> Any:
        parts = (cut[n] for cut in cuts)
        its_arguments = map_per_row(owner, arguments, lambda *_: next(parts), more_axes)
        return lazy.task(_call, n, shared, name, [seed, n], rows.parts[n], its_arguments)

    tasks, results = list(map(task, range(len(rows.parts)))), {}
    for key, values in _entries(example).items():
        blocks = [
            da.from_delayed(dask.delayed(operator.getitem)(each, key), (size, *values.shape[1:]), meta=values)
            for each, size in zip(tasks, rows.sizes, strict=True)
        ]
        results[key] = da.concatenate(blocks)
    return _shaped_like(example, results)
