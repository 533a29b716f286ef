"""What classifiers made of Gaussians can do beyond the others: allow for noise, and fill in missing cells."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastbayes._core.blocks import Densities, Purpose, Scorer, for_each_block
from fastbayes._core.results import to_posteriors
from fastbayes._core.rowwise import rowwise
from fastbayes._core.typing import ByLabel, RowsLike
from fastbayes._input.containers import is_column
from fastbayes._input.labelled import by_label, in_order
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.base import state_of
from fastbayes.models.densities import ClassDensities
from fastbayes.models.gaussian.completion import completed
from fastbayes.models.gaussian.components import MixtureComponents
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.noise import noisy, noisy_scores
from fastbayes.models.gaussian.scoring import GaussianScores
from fastbayes.models.gaussian.shares import diagonal_shares, linear_shares
from fastbayes.models.generative import BuiltIn, by_span
from fastbayes.models.state import ModelState

_NEGLIGIBLE_RESPONSIBILITY = 1e-20


class GaussianDensities(ClassDensities):
    """Each class is one Gaussian or Student-t, or a mixture of Gaussians."""

    def __init__(self, parts: MixtureComponents) -> None:
        self.parts, self.gaussians = parts, parts.gaussians
        self.components = parts if parts.gaussians.tails is None else None

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        return self.parts.merged(GaussianScores(self.gaussians)).scorer(dtype, log_weights, purpose)

    def with_noise(self, variances: Array | None) -> Densities:
        return self.parts.merged(noisy_scores(self.gaussians, variances))

    def sample_class(self, k: int, n: int, rng: Any) -> Array:
        return self.gaussians.draw(k, n, rng)

    def cell_shares(self, table: Table, pairs: Array) -> Array | None:
        gaussians = self.gaussians
        if gaussians.tails or self.parts.owners[-1] < gaussians.classes - 1:
            return None
        if not gaussians.covariances.dense:
            return by_span(table, pairs, partial(diagonal_shares, gaussians))
        return by_span(table, pairs, partial(linear_shares, gaussians)) if gaussians.shared else None


class GaussianFamily(BuiltIn):
    _state: ModelState[GaussianDensities]

    def with_noise(self, cov: ByLabel) -> Self:
        """The model of x + noise, in which each covariance has grown by `cov`. No rule refits it.

        Parameters
        ----------
        cov : scalar, array of shape (d,) or (d, d), or a dict of variances by column name

        Returns
        -------
        model
        """
        densities, names = state_of(self).densities, self._columns.names or range(self.n_features_in_)
        if given := by_label(cov):
            axes = [names, names] if any(map(is_column, given.values())) else [names]
            cov = in_order(given, axes, "cov", "columns", absent=0.0)
        parts = densities.parts._replace(gaussians=noisy(densities.gaussians, cov, "cov"))
        return self._with_state(self._state.replace(type(densities)(parts), known=True))

    @rowwise
    def impute(self, X: RowsLike) -> Array:
        """X as an array of shape (rows, d), with each missing cell at its mean given the row's other cells, over all
        classes.

        Returns
        -------
        array of shape (rows, d)
            With the columns in the order that X has them.
        """
        table, (gaussians, owners, log_component_weights) = self._read(X), self._state.densities.parts
        log_weights = self._state.scorers.log_weights[owners] + log_component_weights
        scorer = GaussianScores(gaussians).scorer(FLOAT64, log_weights, Purpose.POSTERIOR)
        out = np.empty((table.n_rows, table.n_columns), table.dtype)

        def consume(block: Array, start: int, stop: int, workspace: Workspace) -> None:
            rows = table.read(start, stop, FLOAT64)
            out[start:stop], missing = table.in_callers_order(rows), np.isnan(rows)
            if (indices := np.flatnonzero(missing.any(axis=1))).size:
                to_posteriors(scorer, block, stop - start)
                rows, means = rows[indices], np.zeros((indices.size, table.n_columns))
                for k, responsibilities in enumerate(block[: scorer.classes, indices]):
                    likely = np.flatnonzero(responsibilities > _NEGLIGIBLE_RESPONSIBILITY)
                    means[likely] += responsibilities[likely, None] * completed(gaussians, rows[likely], k).rows
                out[start + indices] = table.in_callers_order(np.where(missing[indices], means, rows))

        for_each_block(table, scorer, consume, table.n_columns)
        return out

    @property
    def _gaussians(self) -> Gaussians:
        return self._state.densities.gaussians
