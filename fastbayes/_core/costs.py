"""Costs that are read from the columns of X: example-dependent, or instance-dependent, costs."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastbayes._core.typing import Label
from fastbayes._input.categories import Encoder
from fastbayes._input.containers import unwrapped_rows
from fastbayes._input.gate import as_table, column_names
from fastbayes._input.labelled import not_among
from fastbayes._input.table import Table
from fastbayes._input.values import is_number


@dataclass(frozen=True, repr=False)
class ColumnCost:
    """constant + the sum of factor * column, over `terms`. It comes from `column`.

    Attributes
    ----------
    terms : tuple of (column, factor)
    constant : float

    Examples
    --------
    >>> cost = 5 + fb.column("amount") / 2
    >>> cost.terms, cost.constant
    ((('amount', 0.5),), 5.0)
    """

    terms: tuple[tuple[Hashable, float], ...]
    constant: float = 0.0
    __array_ufunc__ = None  # so that a NumPy number on the left defers to this

    def __add__(self, other: Any) -> "ColumnCost":
        other = other if isinstance(other, ColumnCost) else ColumnCost((), _number(other))
        factors = dict(self.terms)
        for name, factor in other.terms:
            factors[name] = factors.get(name, 0.0) + factor
        return ColumnCost(tuple(factors.items()), self.constant + other.constant)

    def __mul__(self, other: Any) -> "ColumnCost":
        scale = _number(other)
        return ColumnCost(tuple((name, factor * scale) for name, factor in self.terms), self.constant * scale)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "ColumnCost":
        return self * -1

    def __sub__(self, other: Any) -> "ColumnCost":
        return -(-self + other)

    def __rsub__(self, other: Any) -> "ColumnCost":
        return -self + other

    def __truediv__(self, other: Any) -> "ColumnCost":
        return self * (1 / _number(other))

    def __repr__(self) -> str:
        terms = [f"{'' if factor == 1 else f'{factor!r} * '}column({name!r})" for name, factor in self.terms]
        return " + ".join([*terms, repr(self.constant)] if self.constant else terms)

    def __getstate__(self) -> dict[str, Any]:
        return {"terms": self.terms, "constant": self.constant}

    def __setstate__(self, state: dict[str, Any]) -> None:
        terms = tuple((name, _number(factor)) for name, factor in state["terms"])
        vars(self).update(terms=terms, constant=_number(state["constant"]))


def _number(value: Any) -> float:
    if not is_number(value) or not math.isfinite(value):
        raise ValueError(
            f"A column can be scaled by a finite number, and added to those and to columns; got {value!r:.60}. "
            "For any other cost, put it in a column of X."
        )
    return float(value)


def column(name: Label) -> ColumnCost:
    """A cost that each row brings in a column of X. It can be scaled, and added to numbers and other columns.

    A rule keeps it, so it passes through searches, Dask and `save`. The column may be a feature too. If it should not
    be, give it the family "ignore", or drop it in a Pipeline inside the rule.

    Parameters
    ----------
    name : column
        Its name, or its number in an array.

    Returns
    -------
    ColumnCost

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters({"good": {"score": 0}, "bad": {"score": 2}}, 1)
    >>> loss = {"good": {"approve": 0, "review": 5}, "bad": {"approve": 0.6 * fb.column("amount"), "review": 5}}
    >>> fb.MinimumRisk.from_model(model, loss).predict({"score": [0, 0], "amount": [10, 1000]}).tolist()
    ['approve', 'review']
    """
    if not isinstance(name, Hashable):
        raise ValueError(f"column takes the name of a column, not its values; got a {type(name).__name__}.")
    return ColumnCost(((name, 1.0),))


def cost_columns(
    costs: Iterable[ColumnCost], X: Any, fitted: Sequence[Hashable] | None
) -> tuple[Table, dict[Any, int]]:
    """The columns of X that these costs read, and where each name is among them. An array has the `fitted` names."""
    wanted = list(dict.fromkeys(name for cost in costs for name, _ in cost.terms))
    X = unwrapped_rows(X, wanted)
    present = column_names(X)
    if present is not None and set(wanted) <= set(present):
        table, indices = as_table(X, wanted, any_type=True), range(len(wanted))
    else:
        table = as_table(X, one_column=True, any_type=True)
        names = present or fitted or ()
        indices = [_index(name, names, table.n_columns, present is None) for name in wanted]  # type: ignore[assignment]
    columns = np.unique(indices)
    return Encoder({}).encode(table, columns), dict(zip(wanted, columns.searchsorted(indices).tolist(), strict=True))


def _index(name: Hashable, names: Sequence[Hashable], count: int, unnamed: bool) -> int:
    if name in names and len(names) == count:
        return list(names).index(name)
    if unnamed and isinstance(name, Integral) and -count <= int(name) < count:
        return int(name) % count
    if unnamed:
        raise ValueError(f"loss reads column({name!r}), but X has {count} columns and no names. Pass a frame.")
    raise ValueError(f"loss: {not_among(name, names, 'columns of X')}")
