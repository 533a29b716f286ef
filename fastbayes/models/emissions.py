"""How a model is trained as the emissions of a hidden Markov model: its M step, from the states' responsibilities."""

import copy
from abc import ABC, abstractmethod
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator

from fastbayes._core.blocks import Densities
from fastbayes._core.covariance_types import DIAGONAL
from fastbayes._core.training_data import Batch
from fastbayes._input.gate import column_names, training_table
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import Array
from fastbayes.models.adapter import unfrozen
from fastbayes.models.base import ReadyMade, state_of, with_names
from fastbayes.models.gaussian.classifier import GaussianClassifier
from fastbayes.models.generative import BuiltIn, GenerativeClassifier, all_rows
from fastbayes.models.mixtures.kmeans import Sample
from fastbayes.models.mixtures.m_step import Setting
from fastbayes.models.state import FitMetadata


class Emissions(NamedTuple):
    densities: Densities
    table: Table  # the training rows, as these densities read them
    penalty: float  # what smoothing or borrowing takes from the log-likelihood
    state: Any  # the learner's own


class EmissionTrainer(ABC):
    @abstractmethod
    def start(self, rng: np.random.Generator) -> Emissions:
        """The given emissions if there are any, else random ones."""

    @abstractmethod
    def updated(self, before: Emissions, posteriors: Array) -> Emissions: ...

    @abstractmethod
    def model(self, emissions: Emissions, classes: Array, frequencies: Array) -> GenerativeClassifier: ...


@singledispatch
def emission_trainer(model: Any, X: Any, states: int) -> EmissionTrainer:
    """Each of our models that can be trained registers its own. A user's is trained through `fit_densities`."""
    if isinstance(model, FrozenEstimator | ReadyMade):
        return _Fixed(unfrozen(model), X)
    if isinstance(model, BuiltIn):
        raise ValueError(f"Baum-Welch cannot fit a {type(model).__name__}. Pass a fitted one in a FrozenEstimator.")
    return _UserEmissions(model, X, states)


class _Fixed(EmissionTrainer):
    def __init__(self, model: GenerativeClassifier, X: Any) -> None:
        state = state_of(model)
        self.given = Emissions(state.densities, training_table(state.read(X)), 0.0, with_names(model, column_names(X)))

    def start(self, rng: np.random.Generator) -> Emissions:
        return self.given

    def updated(self, before: Emissions, posteriors: Array) -> Emissions:
        return before

    def model(self, emissions: Emissions, classes: Array, frequencies: Array) -> GenerativeClassifier:
        return emissions.state


class _UserEmissions(EmissionTrainer):
    def __init__(self, model: GenerativeClassifier, X: Any, states: int) -> None:
        self.given, self.table = model, training_table(model._read(X) if model._learned else X)
        self.rows, classes = all_rows(self.table), model.classes_ if model._learned else np.arange(states)
        self.metadata = FitMetadata(classes, np.full(states, 1 / states), self.table.n_columns, self.table.names, True)

    def start(self, rng: np.random.Generator) -> Emissions:
        if self.given._learned:
            return Emissions(self.given._state.densities, self.table, 0.0, self.given)
        return self._fitted(softened(cluster_log_posteriors(self.table, self.metadata.classes.size, rng)))

    def updated(self, before: Emissions, posteriors: Array) -> Emissions:
        return self._fitted(posteriors)

    def model(self, emissions: Emissions, classes: Array, frequencies: Array) -> GenerativeClassifier:
        return emissions.state._with_state(emissions.state._state.replace(priors=frequencies, frequencies=frequencies))

    def _fitted(self, responsibilities: Array) -> Emissions:
        model = copy.copy(self.given)._fit_weighted(self.rows, responsibilities, self.metadata)
        return Emissions(model._state.densities, self.table, 0.0, model)


def cluster_log_posteriors(table: Table, states: int, rng: np.random.Generator) -> Array:
    """A first guess at the states: from k-means, or at random if the table has too few distinct rows."""
    setting = Setting.of(Batch.unlabelled(table), 1, DIAGONAL)
    sample = Sample(Batch.unlabelled(table), setting.means[0], setting, states, rng)
    if len(sample.rows) < states:
        return rng.normal(0, 3.0, (table.n_rows, states))
    gaussians, weights = sample.start(states, rng)[:2]
    return GaussianClassifier._of_gaussians("diagonal", gaussians, weights, None).predict_log_proba(table).astype(float)


def softened(log_posteriors: Array) -> Array:
    """Responsibilities that rule nothing out."""
    return 0.95 * softmax(log_posteriors, axis=1) + 0.05 / log_posteriors.shape[1]
