"""Estimators that wrap a classifier: fitting it, routing metadata to it, and scoring rows that it has not seen."""

import warnings
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import optimize
from scipy.special import logsumexp, softmax
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fastbayes._core.blocks import Purpose
from fastbayes._core.checks import check_count, generator
from fastbayes._core.fitted import Fitted
from fastbayes._core.priors import check_priors
from fastbayes._core.results import score_table, to_log_posteriors
from fastbayes._core.rowwise import map_per_row
from fastbayes._core.state import Estimator
from fastbayes._input.containers import NamedArray, is_xarray, native, refuse_lazy, rows_of, shape_of, unwrapped_rows
from fastbayes._input.gate import column_names
from fastbayes._input.labelled import by_label, indices_of
from fastbayes._input.labels import check_alignment, check_weights, class_indices, encode_labels
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes.models.adapter import ClassifierAdapter, check_classifier, foreign_rows, unfrozen
from fastbayes.models.base import Classifier, ReadyMade, is_known, with_names

_BIAS_SPREAD = 3.0  # of the normal prior on a class's log weight, which settles it where the rows do not


class Adapted(Estimator):
    """An estimator that reads and scores rows through a classifier."""

    _adapter: ClassifierAdapter

    @Fitted
    def classes_(self) -> Array:
        return self._adapter.classes

    @Fitted
    def n_features_in_(self) -> int:
        return self._adapter.estimator.n_features_in_

    @Fitted
    def feature_names_in_(self) -> Array:
        return self._adapter.estimator.feature_names_in_

    def _unwrapped(self, X: Any) -> Any:
        self._check_fitted()
        return self._adapter.unwrapped(X)


class Wrapper(MetaEstimatorMixin, Adapted):
    """An estimator round the classifier `estimator`."""

    estimator: Any

    @Fitted
    def estimator_(self) -> Any:
        return self._adapter.estimator

    def get_metadata_routing(self) -> Any:
        """What this estimator asks of scikit-learn's metadata routing, with what the wrapped one asks for its fit.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
        """
        router = _Router(type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__") and not isinstance(self.estimator, type):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _exported_estimator(self) -> Any:
        self._adapter.check_unchanged()
        return self._adapter.estimator


class _Router(MetadataRouter):
    """scikit-learn has no public hook for the two ways in which this differs from its own."""

    def __sklearn_clone__(self) -> "_Router":
        twin = super().__sklearn_clone__()
        twin.__class__ = _Router
        return twin

    def _route_params(self, *, params: dict[str, Any], method: str, parent: Any, caller: str) -> Any:
        """A request by either estimator is enough, and a loss in a dict is split into folds as an array would be."""
        inner = self._route_mappings["estimator"].router.consumes("fit", params) if method == "fit" else ()
        others = {name: value for name, value in params.items() if name not in inner}
        routed = self._self_request._route_params(params=others, method=method, parent=parent, caller=caller)
        routed.update({name: params[name] for name in inner})
        if isinstance(routed.get("loss"), Mapping):
            routed["loss"] = _Splittable(routed["loss"])
        return routed


class _Splittable(dict[Any, Any]):
    """A loss by label that looks like an array with an entry for each row."""

    @property
    def shape(self) -> tuple[int]:
        lengths = [-1]
        map_per_row(None, {"loss": self}, lambda costs, _: lengths.append(len(costs)))
        return (max(lengths),)

    def __getitem__(self, key: Any) -> Any:
        rows = key[0] if isinstance(key, tuple) and key[-1] is ... else key
        if not isinstance(rows, np.ndarray):
            return super().__getitem__(key)
        return map_per_row(None, {"loss": self}, lambda costs, _: rows_of(costs, rows))["loss"]


class Training(NamedTuple):
    """An estimator and the arguments of its `fit`."""

    estimator: Any
    X: Any
    y: Any
    sample_weight: Any
    parameters: dict[str, Any]

    @classmethod
    def of(cls, estimator: Any, X: Any, y: Any, sample_weight: Any, parameters: dict[str, Any]) -> "Training":
        check_classifier(estimator)
        check_alignment(X, y=y, sample_weight=sample_weight, **parameters)
        if not isinstance(estimator, Classifier):
            refuse_lazy(X, "X")
        X = unwrapped_rows(X) if isinstance(estimator, Estimator) else foreign_rows(estimator, X)
        y, sample_weight = (unwrapped_rows(v) if is_xarray(v) else native(v) for v in (y, sample_weight))
        return cls(estimator, X, y, sample_weight, parameters)

    @property
    def is_fixed(self) -> bool:
        """Whether a fit leaves the estimator as it is: it is frozen, or its densities are known."""
        return isinstance(self.estimator, FrozenEstimator) or is_known(self.estimator)

    def rows(self, indices: Array) -> "Training":
        n_rows = shape_of(self.X)[0]

        def some(values: Any) -> Any:
            return rows_of(values, indices) if shape_of(values)[:1] == (n_rows,) else values

        parameters = {name: some(value) for name, value in self.parameters.items()}
        return Training(self.estimator, some(self.X), some(self.y), some(self.sample_weight), parameters)

    def fitted(self, holder: object = None) -> ClassifierAdapter:
        """Of a fitted clone. What is fixed is kept, and learns only the names of its columns."""
        if self.is_fixed:
            return ClassifierAdapter(self._kept(unfrozen(self.estimator), named=True), holder=holder)
        final = _pipelines(self.estimator)[-1][-1] if isinstance(self.estimator, Pipeline) else self.estimator
        if isinstance(final, Estimator) and not is_classifier(final):
            raise ValueError(
                f"A {type(final).__name__} learns no labels from y, so it cannot be fitted as a classifier. "
                "Use a SequenceClassifier or a MixtureClassifier."
            )
        twin = clone(self.estimator)
        steps = next((p.steps for p in _pipelines(twin) if is_known(p.steps[-1][1])), None)
        if steps is not None:
            steps[-1] = steps[-1][0], FrozenEstimator(self._kept(steps[-1][1], named=False))
        twin.fit(self.X, self.y, **self._arguments(twin))
        for pipeline in _pipelines(twin) if steps is not None else ():
            pipeline.steps[-1] = pipeline.steps[-1][0], unfrozen(pipeline.steps[-1][1])
        return ClassifierAdapter(twin, holder=holder)

    def _kept(self, model: Any, named: bool) -> Any:
        if not isinstance(model, Classifier):
            return model
        if is_known(model) and not isinstance(model, ReadyMade) and not isinstance(self.estimator, FrozenEstimator):
            model = model.with_priors(model.priors)  # a search may have set other priors
        return with_names(model, column_names(self.X)) if named else model

    def _arguments(self, estimator: Any) -> dict[str, Any]:
        weights = {} if self.sample_weight is None else {"sample_weight": self.sample_weight}
        if not sklearn.get_config()["enable_metadata_routing"]:
            return self.parameters | (_weights_by_step(estimator, self.sample_weight) if weights else {})
        request = get_routing_for_object(estimator)
        if not isinstance(request, MetadataRouter) and "sample_weight" not in request.fit.requests:
            return self.parameters | weights  # so that it refuses them
        try:
            return request._route_params(params=self.parameters | weights, method="fit", parent=None, caller="fit")
        except UnsetMetadataPassedError as error:  # it has not said no
            return error.routed_params | error.unrequested_params


def _pipelines(estimator: Any) -> list[Any]:
    return [estimator, *_pipelines(estimator.steps[-1][1])] if isinstance(estimator, Pipeline) else []


def _weights_by_step(estimator: Any, weights: Any, prefix: str = "", needed: bool = True) -> dict[str, Any]:
    """In a pipeline the weights go to the last step, and to each other that takes them."""
    if not isinstance(estimator, Pipeline):
        takes = needed or (hasattr(estimator, "fit") and has_fit_parameter(estimator, "sample_weight"))
        return {f"{prefix}sample_weight": weights} if takes and not isinstance(estimator, FrozenEstimator) else {}
    last = estimator.steps[-1][0]
    parts = (
        _weights_by_step(step, weights, f"{prefix}{name}__", needed and name == last) for name, step in estimator.steps
    )
    return {name: weights for part in parts for name in part}


class Fold(NamedTuple):
    """A fit, and rows that it has not seen."""

    adapter: ClassifierAdapter
    table: Table
    indices: Array  # of the rows in X
    weights: Array


def held_out_folds(training: Training, whole: ClassifierAdapter, cv: Any, random_state: Any) -> Iterator[Fold]:
    """Cross-validation. A fixed estimator is one fold: `whole`, its own fit, and all of X."""
    if training.is_fixed:
        table = whole.read_noisy(training.X, lengths=training.parameters.get("lengths"))[0]
        if training.y is not None:
            encode_labels(training.y, table.n_rows)
        weights = check_weights(training.sample_weight, table.n_rows)
        yield Fold(whole, table, np.arange(table.n_rows), np.ones(table.n_rows) if weights is None else weights)
        return
    whole.check_independent("splitting them into folds")
    classes, codes = encode_labels(training.y, None)
    weights = check_weights(training.sample_weight, codes.size)
    training = training._replace(y=classes[codes], sample_weight=weights)
    present = np.arange(codes.size) if weights is None else np.flatnonzero(weights)
    for train, test in _split(cv, training.X, codes, present, random_state):
        part = training.rows(train)
        fit = part._replace(estimator=_for_classes(training.estimator, classes, part.y)).fitted()
        yield Fold(
            fit, fit.read(rows_of(training.X, test)), test, np.ones(test.size) if weights is None else weights[test]
        )


def _for_classes(estimator: Any, classes: Array, y: Array) -> Any:
    """With its parameters for each class cut down to the classes that a fold has."""
    kept = np.isin(classes, y)
    if kept.all() or not hasattr(estimator, "get_params"):
        return estimator
    changes = {}
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "priors" and value is not None and not isinstance(value, str):
            priors = check_priors(value, classes)[kept]
            changes[name] = priors / priors.sum() if priors.any() else None
        elif name.rpartition("__")[2] == "n_components" and by_label(value):
            changes[name] = {label: size for label, size in value.items() if label in classes[kept].tolist()}
        elif name.rpartition("__")[2] == "n_components" and np.shape(value) == classes.shape:
            changes[name] = [size for size, present in zip(value, kept, strict=True) if present]
    return clone(estimator).set_params(**changes)


def _split(cv: Any, X: Any, codes: Array, present: Array, random_state: Any) -> list[tuple[Array, Array]]:
    from sklearn.model_selection import StratifiedKFold, check_cv  # a tenth of a second that most programs never need

    if not isinstance(cv, Integral):
        rows = np.empty((codes.size, 0)) if isinstance(X, Mapping | NamedArray) else X
        return [(np.intersect1d(train, present), np.asarray(test)) for train, test in check_cv(cv).split(rows, codes)]
    count = min(check_count(cv, "cv", 2), int(np.bincount(codes[present]).max()))
    if count < 2:
        raise ValueError("Every class has 1 sample, so no row can be left out to calibrate the rule. Give more rows.")
    splitter = StratifiedKFold(count, shuffle=True, random_state=int(generator(random_state).integers(2**32)))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a small class is absent from some folds
        return [(present[train], present[test]) for train, test in splitter.split(present, codes[present])]


def log_scores(fit: ClassifierAdapter, table: Table, classes: Array) -> Array:
    """(rows, classes) log scores with no class weights; -inf for a class that this fit never saw."""
    scorer = fit.scorers.densities.scorer(FLOAT64, np.zeros(fit.classes.size), Purpose.POSTERIOR)
    scores = np.full((table.n_rows, classes.size), -np.inf)
    scores[:, indices_of(fit.classes.tolist(), classes, "y")] = score_table(table, scorer, to_log_posteriors, FLOAT64)
    return scores


class HeldOut(NamedTuple):
    """Out-of-fold log scores, with each row's class index and weight."""

    scores: Array
    truth: Array
    weights: Array

    @classmethod
    def of(cls, training: Training, whole: ClassifierAdapter, cv: Any, random_state: Any) -> "HeldOut":
        truth, weights = class_indices(training.X, training.y, training.sample_weight, whole.classes)
        folds = [
            (log_scores(fold.adapter, fold.table, whole.classes), fold.indices)
            for fold in held_out_folds(training, whole, cv, random_state)
        ]
        scores, rows = (np.concatenate(parts) for parts in zip(*folds, strict=True))
        return cls(scores, truth[rows], weights[rows])

    def implied_priors(self) -> Array:
        """The priors in posteriors that do not state them, as after class weights or resampling.

        The class weights that fit the labels best move the posteriors from those priors to the rows' frequencies.
        """
        classes, row_weight = self.scores.shape[1], min(float(self.weights[self.weights > 0].mean()), 1.0)
        frequencies = np.maximum(np.bincount(self.truth, self.weights / row_weight, classes), 1.0)
        # A row whose own class gets zero says nothing about a weight.
        weights = self.weights / row_weight * np.isfinite(self.scores[np.arange(self.truth.size), self.truth])
        counts = np.bincount(self.truth, weights, classes)

        def loss(bias: Array) -> tuple[float, Array]:
            shifted, pull = self.scores + bias, bias / _BIAS_SPREAD**2
            value = weights @ logsumexp(shifted, axis=1) - counts @ bias + pull @ bias / 2
            return value, weights @ softmax(shifted, axis=1) - counts + pull

        return softmax(np.log(frequencies) - optimize.minimize(loss, np.zeros(classes), jac=True, method="L-BFGS-B").x)
