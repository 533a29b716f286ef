"""Fitted state is held once and never changed: a fit puts a whole new one in its place."""

import copy
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from fastbayes._input.labelled import LabelledVector
from fastbayes._runtime.arrays import read_only

Value = TypeVar("Value")
Holder = TypeVar("Holder", bound="HasFit")


class AttributeRefused(ValueError, AttributeError):
    """A refusal that `hasattr` and `dir` can pass over."""


class Fitted(Generic[Value]):
    """A public fitted attribute: the value that the fit set, or what the decorated method gives.

    Each access gives a new read-only view, so that not even setting its `shape` can reach the model.
    """

    def __init__(self, getter: Callable[[Any], Value] | None = None) -> None:
        self.getter, self.__doc__ = getter, getattr(getter, "__doc__", None)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        instance._check_fitted()
        if self.getter is None and self.name not in vars(instance):
            raise AttributeError(f"This fit of {type(instance).__name__} has no {self.name}.")
        return guarded(vars(instance)[self.name] if self.getter is None else self.getter(instance))

    def __set__(self, instance: Any, value: Value) -> None:
        raise _read_only(instance, self.name)


def guarded(value: Any) -> Any:
    """New containers and read-only views, which share only their numbers with the value."""
    if isinstance(value, np.ndarray):
        return value if isinstance(value, LabelledVector) else read_only(value)
    if isinstance(value, dict):
        return {key: guarded(each) for key, each in value.items()}
    return [guarded(each) for each in value] if isinstance(value, list) else value


def _read_only(instance: Any, name: str) -> AttributeRefused:
    advice = "Use with_priors" if name == "priors_" else "Fit again, or use from_parameters where there is one"
    return AttributeRefused(
        f"{name} is fitted, and read-only. {advice}, to get a {type(instance).__name__} with others."
    )


class HasFit:
    """An object whose fit is replaced in one step, so that a failed fit or another thread never sees half of one."""

    _learned: tuple[str, ...] = ()  # the attributes that the last fit set
    _holder: str | None = None  # what it is a part of, and would be torn by a change to it

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._learned:
            raise _read_only(self, name)
        if not name.startswith("_"):
            self._check_free()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._learned:
            raise _read_only(self, name)
        super().__delattr__(name)

    def __copy__(self) -> Self:
        """A free one. The fit is shared, since it never changes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        vars(twin).pop("_holder", None)
        return twin

    def _set_fitted(self, **attributes: Any) -> Self:
        self._check_free()
        kept = {name: value for name, value in vars(self).items() if name not in self._learned}
        object.__setattr__(self, "__dict__", kept | attributes | {"_learned": tuple(attributes)})
        return self

    def _check_fitted(self) -> None:
        if not self._learned:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    def _check_free(self) -> None:
        if self._holder:
            raise AttributeRefused(
                f"This {type(self).__name__} is part of a fitted {self._holder}, and cannot be changed. "
                f"Change a copy.copy of it, and make a new {self._holder} from that."
            )


def held(part: Holder, holder: object) -> Holder:
    """A copy that refuses to be refitted or changed, to serve as a part of `holder`."""
    twin = copy.copy(part)
    vars(twin)["_holder"] = type(holder).__name__
    return twin
