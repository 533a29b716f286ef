"""Losses as users give them: in order or by label, one table for all rows or one for each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.blocks import Scorers
from fastbayes._core.policy import Decider, Policy
from fastbayes._input.containers import Pixels, is_xarray
from fastbayes._input.labelled import by_label, indices_of, refuse_unlabelled
from fastbayes._input.labels import distinct_labels
from fastbayes._input.table import Table
from fastbayes._input.values import CellError, RowError, as_array, as_floats, as_real
from fastbayes._runtime.arrays import FLOAT64, Array, read_only


class PerRow:
    """A loss for each row: whole tables, or a common one with some cells replaced by columns."""

    def __init__(self, tables: Array, columns: dict[tuple[int, int], Array]) -> None:
        self.tables, self.columns = tables, columns

    def check_rows(self, n_rows: int) -> None:
        for part in self.columns.values() or [self.tables]:
            if len(part) != n_rows:
                raise ValueError(f"loss has entries for {len(part)} rows, but there are {n_rows} rows to decide.")

    def read(self, start: int, stop: int) -> Array:
        if self.columns:
            cells = np.empty((*self.tables.shape, stop - start))
            cells[...] = self.tables[..., None]
            for position, column in self.columns.items():
                cells[position] = _numbers(column[start:stop, None], start)[:, 0]
            return cells.reshape(-1, stop - start).T
        return _numbers(self.tables[start:stop].reshape(stop - start, -1), start)

    def incurred(self, classes: Array, actions: Array) -> Array:
        """Each row's loss, for its class and action numbers."""
        if not self.columns:
            return _numbers(self.tables[np.arange(classes.size), classes, actions, None], 0)[:, 0]
        result = self.tables[classes, actions]
        for (k, a), column in self.columns.items():
            np.copyto(result, _numbers(column[:, None], 0)[:, 0], where=(classes == k) & (actions == a))
        return result


class Loss(NamedTuple):
    actions: Array
    matrix: Array | None  # None is the 0-1 loss
    per_row: PerRow | None = None  # if set, `matrix` only gives the shape


def check_loss(loss: Any, classes: Array, actions: Any = None, *, unsorted: bool = False) -> Loss:
    """Read a loss. `unsorted` classes make any order ambiguous, so the loss must then come by label."""
    labels = None if actions is None else distinct_labels(actions, "actions")
    if (entries := loss_entries(loss)) is not None:
        return _by_label(_pairs(entries), classes, labels)
    if loss is None:
        if labels is not None and labels.size != classes.size:
            raise ValueError(f"There are {labels.size} actions for {classes.size} classes, so a loss is needed.")
        if labels is not None and set(labels.tolist()) == set(classes.tolist()) and (labels != classes).any():
            return Loss(labels, (classes[:, None] != labels).astype(float))
        if labels is not None and (labels != classes).any() and unsorted:
            refuse_unlabelled(labels, "loss")
        return Loss(classes if labels is None else labels, None)
    if unsorted:
        refuse_unlabelled(loss, "loss")
    array = as_array(loss[:] if isinstance(loss, Pixels) else loss, "loss")
    if array.ndim not in (2, 3) or array.shape[-2] != classes.size or array.shape[-1] == 0:
        raise ValueError(
            f"loss must have shape ({classes.size}, actions), as loss[true class, action], or (rows, {classes.size}, "
            f"actions); got {array.shape}."
        )
    count = array.shape[-1]
    if labels is None:
        labels = classes if count == classes.size else np.arange(count)
    if labels.size != count:
        raise ValueError(f"loss has {count} columns, but there are {labels.size} actions: {labels.tolist()!r:.200}.")
    if array.ndim == 3:
        return Loss(labels, np.zeros(array.shape[1:]), PerRow(array, {}))
    return Loss(labels, read_only(as_real(array, "loss")))


def fixed_loss(loss: Any, classes: Array, actions: Any, *, unsorted: bool) -> Loss:
    """As `check_loss`, for a rule's own parameter."""
    result = check_loss(loss, classes, actions, unsorted=unsorted)
    if result.per_row is not None:
        raise ValueError("A loss for each row belongs to those rows: pass it to MinimumRisk.predict(X, loss=...).")
    return result


def loss_decider(loss: Loss, scorers: Scorers, table: Table, labels: Array) -> Decider:
    if loss.per_row is not None:
        loss.per_row.check_rows(table.n_rows)
    return Decider(Policy(scorers.log_weights, loss.matrix), scorers, labels)


def loss_entries(loss: Any) -> dict[Any, Any] | None:
    if is_xarray(loss) and loss.ndim == 3:  # a table for each row
        if not loss.indexes.keys() & loss.dims[1:]:
            return None
        classes, actions = (loss[dimension].to_numpy().tolist() for dimension in loss.dims[1:])
        return {(true, action): loss[:, k, a] for k, true in enumerate(classes) for a, action in enumerate(actions)}
    return by_label(loss)


def _pairs(entries: Mapping[Any, Any]) -> dict[tuple[Any, Any], Any]:
    pairs = {}
    for key, value in entries.items():
        if isinstance(key, tuple) and len(key) == 2 and not isinstance(value, Mapping):
            pairs[key] = value
        elif (costs := by_label(value)) is not None:
            pairs.update({(key, action): cost for action, cost in costs.items()})
        else:
            raise ValueError(
                f"loss by label must be {{true class: {{action: cost}}}} or {{(true class, action): cost}}; "
                f"got the entry {key!r}: {value!r:.60}."
            )
    return pairs


def _by_label(pairs: dict[tuple[Any, Any], Any], classes: Array, labels: Array | None) -> Loss:
    rows = indices_of([true for true, _ in pairs], classes, "loss")
    if labels is None:
        # Classes keep their order, so that ties fall as they would for a matrix.
        named, known = dict.fromkeys(action for _, action in pairs), dict.fromkeys(classes.tolist())
        others = [action for action in named if action not in known]
        labels = classes if not others else as_array([*(known if len(others) < len(named) else ()), *others], "loss")
    columns = indices_of([action for _, action in pairs], labels, "loss", "actions")
    # Naming the true class is free unless the loss says otherwise.
    matrix = np.array([[0.0 if k == a else np.nan for a in labels.tolist()] for k in classes.tolist()])
    varying = {}
    for row, column, cost in zip(rows.tolist(), columns.tolist(), pairs.values(), strict=True):
        values = as_array(cost[:] if isinstance(cost, Pixels) else cost, "loss")
        if values.ndim > 1:
            raise ValueError(f"An entry of loss must be a number, or one for each row; got shape {values.shape}.")
        if values.ndim:
            varying[row, column] = values
        matrix[row, column] = 0.0 if values.ndim else as_real(cost, "loss")
    if np.isnan(matrix).any():
        k, a = np.argwhere(np.isnan(matrix))[0]
        raise ValueError(f"loss has no entry for the action {labels.tolist()[a]!r} on class {classes.tolist()[k]!r}.")
    return Loss(labels, read_only(matrix), PerRow(matrix, varying) if varying else None)


def _numbers(cells: Array, start: int) -> Array:
    if cells.dtype.kind not in "fiubO":
        raise ValueError(f"loss must hold real numbers; got dtype {cells.dtype}.")
    try:
        ready = (
            type(cells) is np.ndarray and cells.dtype == FLOAT64 and cells.flags.c_contiguous and cells.flags.aligned
        )
        values = cells if ready else np.ascontiguousarray(as_floats(cells, FLOAT64))
    except CellError as error:
        raise RowError("loss: an entry of row ", start + error.row, f" {error.problem}.") from None
    if not np.isfinite(values).all():
        row = np.argmin(np.isfinite(values).all(axis=1))
        raise RowError("loss must be finite; row ", int(start + row), f" has {values[row].tolist()!r:.120}.")
    return values
