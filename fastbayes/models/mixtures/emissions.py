"""Baum-Welch's M step for a Gaussian in each state, or a mixture."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbayes._core.blocks import Purpose, Sweep
from fastbayes._core.checks import check_count, check_option
from fastbayes._core.data import Batch
from fastbayes._core.moments import STRUCTURES, Moments, scatter_shape
from fastbayes._input.gate import training_table
from fastbayes._input.table import Table
from fastbayes._kernels.decisions import softmax
from fastbayes._kernels.tiles import rows_to_block
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.emissions import Emissions, Learner, emission_trainer
from fastbayes.models.gaussian.classifier import GaussianClassifier
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.estimation import Shares
from fastbayes.models.gaussian.family import GaussianFamily
from fastbayes.models.gaussian.parts import GaussianParts
from fastbayes.models.gaussian.scoring import GaussianScores
from fastbayes.models.generative import GenerativeClassifier
from fastbayes.models.mixtures.classifier import MixtureClassifier
from fastbayes.models.mixtures.components import Components, Setting
from fastbayes.models.mixtures.starts import Sample
from fastbayes.models.mixtures.sums import SharedSums
from fastbayes.models.state import FitMetadata


def state_moments(
    table: Table, posteriors: Array, gaussians: Gaussians, gappy: bool, split: Callable[..., Array] | None = None
) -> Moments:
    """split(rows, the states' shares, workspace) gives the parts' shares, where a state has several."""
    states, size = posteriors.shape[1], gaussians.classes * gaussians.covariances.values[0].size
    sweep = Sweep(table, size + 100 * gaussians.classes, 2 * gaussians.classes, 8 * size)
    sums, zeros = [SharedSums(gaussians, gappy) for _ in range(sweep.parts)], np.zeros((1, states))

    def consume(part: int, rows: Array, span: slice, space: Workspace) -> None:
        shares = space.array("state shares", (states, sweep.width), FLOAT64)
        rows_to_block(posteriors[span], zeros, shares)
        sums[part].add(rows, (split(rows, shares, space) if split else shares)[:, : len(rows)], space)

    sweep.run(consume)
    return SharedSums.total(sums)


def given_components(gaussians: Gaussians, weights: Array, setting: Setting) -> Components:
    stack = gaussians.covariances
    values = stack.matrices() if setting.structure.dense else stack.variances
    values = np.array(np.broadcast_to(values, (weights.size, *values.shape[1:])))
    pooled = values.mean(axis=0, keepdims=True)
    values = values if setting.structure.per_class else pooled
    return Components.fresh(gaussians.means, values, weights, pooled, setting.subspace)


@emission_trainer.register(GaussianFamily)
class GaussianEmissions(Learner):
    def __init__(self, model: GaussianClassifier | MixtureClassifier, X: Any, states: int) -> None:
        self.given, self.table = model, training_table(model._read(X) if model._learned else X)
        check_option(model.covariance, "covariance", STRUCTURES)
        if getattr(model, "shrinkage", None) or getattr(model, "predictive", None):
            raise ValueError("emission: shrinkage and predictive=True cannot be learned by Baum-Welch. Leave them out.")
        if model._learned:
            self.owners = model._state.densities.parts.owners
        else:
            each = check_count(getattr(model, "n_components", 1), "In an emission model, n_components")
            self.owners = np.arange(states).repeat(each)
        structure = STRUCTURES[model.covariance]
        scatter_shape(self.owners.size, self.table.n_columns, structure._replace(per_class=True))
        self.setting = Setting.of(Batch.unlabelled(self.table), 1, structure)

    def start(self, rng: np.random.Generator) -> Emissions:
        if self.given._learned:
            gaussians, _, log_shares = self.given._state.densities.parts
            return self._emissions(given_components(gaussians, np.exp(log_shares), self.setting))
        sample = Sample(Batch.unlabelled(self.table), self.setting.means[0], self.setting, self.owners.size, rng)
        sample.check(self.owners.size, "n_states" + " times n_components" * isinstance(self.given, MixtureClassifier))
        return self._emissions(sample.start(self.owners.size, rng))

    def updated(self, before: Emissions, posteriors: Array) -> Emissions:
        components, split = before.state, None
        if self.owners.size > posteriors.shape[1]:
            scorer = GaussianScores(components.gaussians).scorer(FLOAT64, np.log(components.weights), Purpose.POSTERIOR)
            ends = np.cumsum(np.bincount(self.owners)).tolist()

            def split(rows: Array, shares: Array, space: Workspace) -> Array:
                block = space.array("block", (scorer.lines, shares.shape[1]), FLOAT64)
                scorer.fill(rows, block, space)
                for k, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
                    softmax(block[first:end], end - first, len(rows))
                    block[first:end, : len(rows)] *= shares[k, : len(rows)]
                return block[: self.owners.size]

        moments = state_moments(self.table, posteriors, components.gaussians, self.setting.gappy, split)
        return self._emissions(components.maximised(moments, self.setting))

    def model(self, emissions: Emissions, classes: Array, frequencies: Array) -> GenerativeClassifier:
        found = emissions.state.gaussians
        gaussians = Gaussians(found.means, found.covariances)
        names = self.table.names or (self.given._columns.names if self.given._learned else None)
        outline = FitMetadata(classes, frequencies, found.columns, names, known=True)
        if isinstance(self.given, GaussianClassifier):
            return GaussianClassifier(self.given.covariance)._become(gaussians, outline, None, Shares(0 * frequencies))
        model = MixtureClassifier(self.given.n_components, self.given.covariance)
        return model._become(gaussians, self._shares(emissions.state), np.bincount(self.owners), outline, 1, True)

    def _shares(self, components: Components) -> Array:
        return components.weights / np.bincount(self.owners, components.weights)[self.owners]

    def _emissions(self, components: Components) -> Emissions:
        parts = GaussianParts(components.gaussians, self.owners, np.log(self._shares(components)))
        densities = parts.merged(GaussianScores(components.gaussians))
        return Emissions(densities, self.table, components.penalty(self.setting), components)
