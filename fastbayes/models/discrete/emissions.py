"""Baum-Welch's M step for naive Bayes."""

from functools import partial
from typing import Any

import numpy as np

from fastbayes._core.counts import Counts, Slots, count
from fastbayes._core.covariance import DiagonalCovariances
from fastbayes._core.covariance_types import DIAGONAL
from fastbayes._core.moments import Moments
from fastbayes._core.subspace import Subspace
from fastbayes._core.training_data import Batch
from fastbayes._input.categories import Encoder, sorted_categories
from fastbayes._input.gate import as_table, training_table
from fastbayes._runtime.arrays import Array
from fastbayes.models.discrete.counting import statistics_of
from fastbayes.models.discrete.naive import NaiveBayes
from fastbayes.models.discrete.plans import Plan
from fastbayes.models.discrete.product import Product
from fastbayes.models.discrete.sufficient_statistics import Family, SufficientStatistics, is_coded
from fastbayes.models.emissions import Emissions, EmissionTrainer, cluster_log_posteriors, emission_trainer, softened
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.mixtures.e_step import expected_moments
from fastbayes.models.mixtures.emissions import given_components, state_responsibilities
from fastbayes.models.mixtures.m_step import Components, Setting, started
from fastbayes.models.state import FitMetadata


@emission_trainer.register(NaiveBayes)
class NaiveBayesEmissions(EmissionTrainer):
    """Its Gaussian columns are kept from collapsing as a mixture's components are."""

    def __init__(self, model: NaiveBayes, X: Any, states: int) -> None:
        self.given, self.states = model, states
        self.cells = (model._read if model._learned else as_table)(X, any_type=True)
        self.names = self.cells.names or (model._columns.names if model._learned else None)
        features = model.features
        if model._learned:
            features = [model._statistics.encoder.cuts.get(j, name) for j, name in enumerate(model.features_.values())]
        # The rows of all states together say nothing about the shape of one state's, so "auto" bins no column.
        batch = Batch(training_table(self.cells), np.zeros(self.cells.n_rows, np.int32))
        self.overall = statistics_of(batch, 1, Plan.asked(features, self.cells, False).completed(batch, 1, None, False))
        self.settings, found = model._checked_settings() | {"ddof": 0, "rare_values": False}, self.overall.encoder
        known = model._statistics.encoder.categories if model._learned else {}
        categories = {j: sorted_categories([*values, *known.get(j, ())]) for j, values in found.categories.items()}
        self.encoder = Encoder(
            categories | {j: found.categories[j] for j in found.cuts}, found.cuts, False, found.ignored
        )
        self.numeric = np.flatnonzero(~is_coded(self.overall.families, False))
        self.normal = np.flatnonzero(self.overall.families == Family.gaussian)
        self.codes, self.numbers = (
            self.encoder.encode(self.cells, found) for found in (self.encoder.columns, self.numeric)
        )
        if self.normal.size:
            table = self.encoder.encode(self.cells, self.normal)
            self.setting = Setting.of(Batch.unlabelled(table), 1, DIAGONAL)

    def start(self, rng: np.random.Generator) -> Emissions:
        if self.given._learned:
            product = self.given._state.densities
            components = product.normal and given_components(
                product.normal.gaussians, np.ones(self.states), self.setting
            )
            return Emissions(product, product.encode(self.cells), 0.0, (None, components))
        shape = self.cells.n_rows, self.states
        logs = cluster_log_posteriors(self.numbers, self.states, rng) if self.numeric.size else rng.normal(0, 0, shape)
        if self.encoder.columns.size:
            tables = [rng.dirichlet(np.ones(max(size, 1)), self.states) for size in self.encoder.sizes]
            logs += NaiveBayes.from_parameters("categorical", tables).predict_log_proba(self.codes)
        return self._estimated(softened(logs), None)

    def updated(self, before: Emissions, posteriors: Array) -> Emissions:
        return self._estimated(posteriors, before.state[1])

    def model(self, emissions: Emissions, classes: Array, frequencies: Array) -> NaiveBayes:
        metadata = FitMetadata(classes, frequencies, self.cells.n_columns, self.names, known=True)
        return NaiveBayes(self.given.features, self.given.alpha, unknown=self.given.unknown)._set_state(
            emissions.state[0], metadata, self.settings
        )

    def _estimated(self, posteriors: Array, components: Components | None) -> Emissions:
        weights, slots = np.einsum("tk->k", posteriors), Slots(self.encoder.sizes)
        counts, whole = Counts.zeros(slots, self.states, False), np.zeros((3, self.states, self.cells.n_columns))
        if slots.total:
            classes = np.zeros(len(posteriors), np.int32)
            for k, responsibilities in enumerate(posteriors.T):
                counts.singles[k] = count(self.codes, classes, responsibilities.copy(), Counts.zeros(slots, 1, False))[
                    0
                ].singles
        if self.numeric.size:
            # Counts are summed about zero, so that a state which sees only zeros gets exactly that.
            centres = np.zeros_like(whole[0])
            centres[:, self.normal] = (
                components.gaussians.means if components else self.overall.moments.means[:, self.normal]
            )
            ones = np.ones((1, self.numeric.size))
            about = Gaussians(centres[:, self.numeric], DiagonalCovariances(ones, Subspace(ones[0])))
            moments, _ = expected_moments(self.numbers, about, True, partial(state_responsibilities, posteriors))
            whole[:, :, self.numeric] = moments.counts, moments.means, moments.scatter
            whole[1] = np.where(self.overall.families == Family.bernoulli, np.minimum(whole[1], 1.0), whole[1])
        penalty = 0.0
        if self.normal.size:
            moments, setting = Moments(weights, *whole[:, :, self.normal]), self.setting
            components = (components or started(moments, setting)).m_step(moments, setting)
            seen = np.maximum(moments.counts, 1e-9)
            whole[:, :, self.normal] = seen, components.gaussians.means, seen * components.gaussians.covariances.values
            penalty = components.penalty(setting)
        statistics = SufficientStatistics(
            self.overall.families,
            Moments(np.maximum(weights, 1e-9), *whole),
            self.encoder,
            counts,
            self.overall.automatic,
        )
        product = Product(statistics, self.settings)
        if alpha := self.settings["alpha"]:
            penalty -= alpha * sum(factor.log_table() for _, factor in product.parts)
        return Emissions(product, product.encode(self.cells), penalty, (statistics, components))
