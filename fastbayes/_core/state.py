"""What an estimator is, as plain data: the one state behind `save` and pickle."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastbayes._core.fitted import HasFit
from fastbayes._core.rowwise import TakesRows
from fastbayes._runtime.arrays import Array, read_only

FORMAT_VERSION = 2
_ROUTED_METHODS = ("fit", "partial_fit", "predict", "predict_proba", "predict_log_proba", "decision_function", "score")
_MATRICES, _WIDEST_LISTED = ("covariances_", "precisions_"), 256


def check_format(version: Any) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {version!r:.20}, and this release reads up to {FORMAT_VERSION}. Upgrade fastbayes"
        )


def stored_array(value: Any, *shapes: tuple[int, ...]) -> Array:
    """An array from a saved state, checked because kernels will trust its shape."""
    array = np.array(value, np.float64)
    if array.shape not in shapes or not np.isfinite(array).all():
        raise ValueError(f"an array should be finite with shape {shapes[0]}, and has shape {array.shape}")
    return read_only(array)


class Estimator(TakesRows, HasFit, BaseEstimator):
    """An estimator whose state is its parameters and `_export()`: nothing packed for a CPU, and no private class."""

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._learned)

    def __dir__(self) -> list[str]:
        """A notebook reads all that is listed, so a wide model leaves out the matrices that it would have to build."""
        wide = getattr(self, "n_features_in_", 0) > _WIDEST_LISTED
        names = (name for name in object.__dir__(self) if not (wide and name.startswith(_MATRICES)))
        return [name for name in names if not _is_private_property(self, name) and hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        kept = {
            name: value for name, value in vars(self).items() if name not in (*self._learned, "_learned", "_holder")
        }
        if kept.pop("_metadata_request", None) is not None:  # scikit-learn's own object, as plain dicts
            routing = BaseEstimator.get_metadata_routing(self)
            kept["_requests"] = {method: getattr(routing, method).requests for method in _ROUTED_METHODS}
        return {"format": FORMAT_VERSION, "attributes": kept, "fitted": self._export() if self._learned else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the state gets its default."""
        check_format(state["format"])
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({p.name: p.default for p in parameters if p.default is not p.empty} | state["attributes"])
        if requests := self.__dict__.pop("_requests", None):
            self._metadata_request = BaseEstimator.get_metadata_routing(self)
            for method, asked in requests.items():
                getattr(self._metadata_request, method).requests.update(asked)
        if state["fitted"] is not None:
            self._restore(state["fitted"])

    def _export(self) -> dict[str, Any]:
        """The fitted state, in arrays, numbers, text, containers and public objects."""
        raise NotImplementedError

    def _restore(self, fitted: dict[str, Any]) -> None:
        raise NotImplementedError


def _is_private_property(instance: Any, name: str) -> bool:
    return (
        name.startswith("_") and not name.startswith("_repr") and isinstance(getattr(type(instance), name, 0), property)
    )
