"""Variables and their states by name, and evidence as codes, with -1 for a variable that is not observed."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from fastbayes._input.categories import Encoder
from fastbayes._input.containers import is_column
from fastbayes._input.gate import as_table
from fastbayes._input.labelled import by_label, in_order, not_among
from fastbayes._input.table import Table
from fastbayes._input.values import as_array, is_missing, python_value
from fastbayes._kernels.categories import UNKNOWN
from fastbayes._runtime.arrays import Array

MOST_STATES = 1 << 16
_INT32 = np.dtype(np.int32)


def evidence_table(frame: Any, names: Sequence[Hashable] | None, reader: str = "the network") -> Table:
    """With the columns that it has. One that names none has a column for each of `names`."""
    frame = by_label(frame) if is_record(frame) else frame
    table = as_table(frame, None, "frame", names is not None and len(names) == 1, any_type=True)
    if table.names is None:
        if names is not None and len(names) != table.n_columns:
            raise ValueError(
                f"X has {table.n_columns} features, but {reader} is expecting {len(names)} features as input: an array "
                "needs a column for each variable."
            )
        table.names = list(names or range(table.n_columns))
    return table


def is_record(evidence: Any) -> bool:
    """Whether it is one row, by name."""
    if isinstance(evidence, Mapping) and not issparse(evidence):
        return not any(map(is_column, evidence.values()))
    return nw.dependencies.is_pandas_series(evidence) and evidence.index.dtype.kind in "OU"


class _StateEncoder(Encoder):
    """It also takes what a CSV reader makes of a state, and an empty text for a missing cell."""

    missing, noun = -1, "states"

    @cached_property
    def index(self) -> dict[int, dict[Any, int]]:
        return {v: {"": -1} | _with_spellings(states.tolist()) for v, states in self.categories.items()}


class States:
    def __init__(self, states: Mapping[Hashable, Any]) -> None:
        self.of: dict[Hashable, tuple[Any, ...]] = {}
        for name, given in states.items():
            count = given if isinstance(given, int | np.integer) else len(given)
            if not 0 < count <= MOST_STATES or isinstance(given, str):
                raise ValueError(
                    f"{name!r} must have from 1 to {MOST_STATES} states, as a list or a count; got {given!r:.80}."
                )
            labels = self.of[python_value(name)] = tuple(range(count) if given is count else map(python_value, given))
            if len(set(labels)) < count or any(map(is_missing, labels)):
                raise ValueError(f"The states of {name!r} must be distinct, and not missing; got {labels!r:.200}.")
        self.names, self.sizes = list(self.of), [len(labels) for labels in self.of.values()]
        self.indices = {name: position for position, name in enumerate(self.of)}

    @cached_property
    def encoder(self) -> Encoder:
        return _StateEncoder({v: np.fromiter(labels, object) for v, labels in enumerate(self.of.values())}, strict=True)

    @cached_property
    def _spelled_indices(self) -> dict[Any, int]:
        return _with_spellings(self.names)

    def position(self, name: Any) -> int:
        try:
            return self._spelled_indices[name]
        except (KeyError, TypeError):
            raise ValueError(not_among(name, self.names, "variables")) from None

    def many(self, names: Any) -> list[int]:
        """The indices of one variable or of several."""
        several = (
            isinstance(names, Iterable)
            and not isinstance(names, str)
            and not (isinstance(names, tuple) and names in self.of)
        )
        return [self.position(name) for name in (names if several else [names])]

    def code(self, v: int, value: Any) -> int:
        if type(value) is str and (known := self.encoder.index[v].get(value)) is not None:
            return known
        if (code := self.encoder.code(value, v)) == UNKNOWN:
            raise ValueError(not_among(value, self.of[self.names[v]], f"states of {self.names[v]!r}"))
        return int(code)

    def in_order(self, values: Any, variables: Sequence[int], argument: str) -> Array:
        """A table with an axis for each of these variables. Labels are matched as states are."""
        return in_order(
            self._respelled(values, variables), [self.of[self.names[v]] for v in variables], argument, "states"
        )

    def _respelled(self, values: Any, variables: Sequence[int]) -> Any:
        if not variables or (given := by_label(values, [self.names[v] for v in variables])) is None:
            return values
        states, index = self.of[self.names[variables[0]]], self.encoder.index[variables[0]]
        return {
            states[index[key]] if index.get(key, -1) >= 0 else key: self._respelled(value, variables[1:])
            if key in index
            else value
            for key, value in given.items()
        }

    def labels(self, v: int, codes: Array) -> Array:
        labels = self.of[self.names[v]]
        return (
            np.array(labels)
            if len(set(map(type, labels))) == 1 and not isinstance(labels[0], str | tuple)
            else np.fromiter(labels, object)
        )[codes]

    def encoded(self, table: Table, variables: Sequence[int] | None = None) -> Table:
        """The codes of these variables. By default of all, and then every column must be one."""
        names = table.names or ()
        sources = {self._spelled_indices.get(name): j for j, name in enumerate(names)}
        if variables is None or not sources.keys() >= set(variables):  # then a column of another name may be a slip
            sources = {self.position(name): j for j, name in enumerate(names)}
        variables = range(len(self.names)) if variables is None else variables
        return self.encoder.encode(table, np.array(variables), [sources.get(v) for v in variables])

    def codes(self, table: Table) -> Array:
        """(variables, rows)."""
        return np.ascontiguousarray(self.encoded(table).read(0, table.n_rows, _INT32).T)


def states_in(table: Table, known: Container[Hashable]) -> dict[Hashable, set[Any]]:
    """The values in each column, unless its states are known."""
    names = table.names or ()
    found: dict[Hashable, set[Any]] = {name: set() for name in names}
    indices = [j for j, name in enumerate(names) if name not in known]
    for j, column in zip(indices, table.columns(indices, factorized=True), strict=True):
        assert column.values is not None
        for rows in (4096, None):  # the first rows mostly show that every value is used
            if (used := np.bincount(column.cells[:rows] + 1, minlength=column.values.size + 1)[1:] > 0).all():
                break
        found[names[j]] = set(column.values[used].tolist()) - {""}
    return found


def states_shown(table: Any, scope: Sequence[Hashable], argument: str) -> list[Any]:
    """What a table says of the states along each of its axes: their labels, or else their count."""
    if not (entries := by_label(table, scope)):
        return list(as_array(table, argument).shape)
    spread = all(isinstance(key, tuple) and len(key) <= len(scope) for key in entries)
    axes = [list(dict.fromkeys(axis)) for axis in zip(*entries, strict=False)] if spread else [list(entries)]
    return [*axes, *states_shown(next(iter(entries.values())), scope[len(axes) :], argument)]


def _with_spellings(names: Sequence[Any]) -> dict[Any, int]:
    """Each name's place, also under what a CSV reader makes of it: 1 for "1", and True for "TRUE"."""
    index: dict[Any, int] = {}
    for position, name in enumerate(names):
        other: Any = {"true": True, "false": False}.get(name.lower()) if isinstance(name, str) else str(name)
        with suppress(ValueError):
            other = float(name) if other is None else other
        if other is not None:
            index[other] = -1 if other in index else position
    return {name: position for name, position in index.items() if position >= 0} | {
        name: position for position, name in enumerate(names)
    }
