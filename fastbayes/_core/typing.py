"""What the arguments of public calls may be."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbayes._input.table import Table


class HasShape(Protocol):
    """A frame, a series or a table, in memory or on Dask; a sparse matrix; or a tensor."""

    @property
    def shape(self) -> Any: ...


class ProbabilisticClassifier(Protocol):
    def predict_proba(self, X: Any, /) -> Any: ...


class Splitter(Protocol):
    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


Label: TypeAlias = Hashable  # of a class, an action, a column, a variable or a state
Labels: TypeAlias = Iterable[Hashable]
Record: TypeAlias = Mapping[Any, Any]
RowsLike: TypeAlias = ArrayLike | HasShape | Record | Sequence[Any] | Table
ByLabel: TypeAlias = ArrayLike | HasShape | Mapping[Any, Any]  # numbers in order, or labelled
RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None
CrossValidation: TypeAlias = int | Splitter | Iterable[tuple[Any, Any]]
Families: TypeAlias = str | Sequence[str] | Mapping[Any, str]
Output: TypeAlias = NDArray[Any] | tuple[NDArray[Any], ...] | Mapping[Any, NDArray[Any]]
