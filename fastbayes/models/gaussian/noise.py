"""Gaussian classes seen through additive noise: the same for every row, or a row's own."""

from typing import Any

import numpy as np

from fastbayes._core.blocks import Densities, Purpose, Scorer, whole_block
from fastbayes._core.covariance import DenseCovariances, covariances_of
from fastbayes._core.subspace import Subspace, rank_tolerance
from fastbayes._input.values import CellError, refuse_infinity
from fastbayes._kernels.noise import noisy_dense, noisy_diagonal
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.vectors import NARROW
from fastbayes._runtime.workspace import Workspace, round_up
from fastbayes.models.gaussian.densities import Gaussians
from fastbayes.models.gaussian.fallback_scores import rescaled, scores_of_distances
from fastbayes.models.gaussian.parameters import check_noise
from fastbayes.models.gaussian.scoring import GaussianScores

_LOUDEST = 1e60  # in squared spreads. Such a cell says nothing already, and four such pivots still multiply safely.


def _refuse_tails(gaussians: Gaussians) -> None:
    if gaussians.tails is not None:
        raise ValueError(
            "Noise cannot be added with tails or predictive=True: a Student-t plus noise has no closed form."
        )


def noisy(gaussians: Gaussians, cov: Any, argument: str) -> Gaussians:
    """The Gaussians of x + noise. Constant columns stay ignored, and so do redundant ones that get no noise."""
    _refuse_tails(gaussians)
    noise, subspace, values = (
        check_noise(cov, gaussians.columns, argument),
        gaussians.subspace,
        gaussians.covariances.values,
    )
    if noise.ndim == 2 or gaussians.covariances.dense:
        noise = DenseCovariances.from_variances(noise) if noise.ndim == 1 else noise
        values = gaussians.covariances.matrices()
    variances = noise if noise.ndim == 1 else np.diag(noise)
    spread, redundant = np.where(subspace.spread > 0, np.sqrt(subspace.spread**2 + variances), 0.0), subspace.redundant
    if redundant.size:
        directions = np.linalg.qr(redundant * (spread / subspace.unit)[:, None])[0]
        unit = np.where(spread > 0, spread, 1.0)
        sizes, turns = np.linalg.eigh(directions.T @ (noise / unit / unit[:, None]) @ directions)
        redundant = directions @ turns[:, sizes < 100 * rank_tolerance(spread.size)]
    covariances = covariances_of(values + noise, Subspace(spread, redundant))
    if not np.isfinite(covariances.conditions).all():
        raise ValueError(f"{argument} is so much larger in some directions that the classes' own spread rounds away.")
    return Gaussians(gaussians.means, covariances)


class NoisyScores:
    """The `Densities` for rows of d values followed by their d noise variances."""

    def __init__(self, gaussians: Gaussians) -> None:
        _refuse_tails(gaussians)
        self.gaussians = gaussians

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        return _NoisyScorer(self.gaussians, log_weights, purpose)


class _NoisyScorer(Scorer):
    def __init__(self, gaussians: Gaussians, log_weights: Array, purpose: Purpose) -> None:
        values, unit, d = gaussians.covariances.values, gaussians.subspace.unit, gaussians.columns
        self.dense = gaussians.covariances.dense
        super().__init__(
            gaussians.classes, d, FLOAT64, values.size * (d // 3 + 2) * self.dense + 30 * gaussians.means.size
        )
        self.scratch = 2 * (gaussians.classes + d)
        self.gaussians, self.log_weights, self.purpose = gaussians, log_weights, purpose
        self.means = (gaussians.means - gaussians.centre) / unit * (gaussians.subspace.spread > 0)
        self.values = np.ascontiguousarray(
            values / unit / unit[:, None] if self.dense else np.broadcast_to(values / unit**2, self.means.shape)
        )

    def fill(self, rows: Array, block: Array, workspace: Workspace) -> None:
        gaussians, d = self.gaussians, self.gaussians.columns
        values, noise = rows[:, :d], rows[:, d:]
        refuse_infinity(values)
        if not (noise.min() >= 0 and noise.max() < np.inf):
            if (bad := (noise < 0) | (np.isnan(noise) & ~np.isnan(values))).any():
                row, column = np.argwhere(bad)[0]
                raise CellError(row, d + column, f"is {noise[row, column]}, and a variance must be 0 or more")
            values, noise = np.where(noise < np.inf, values, np.nan), np.where(noise < np.inf, noise, 0.0)
        deviations, scales = rescaled(gaussians, values)
        distances = self._distances(deviations, noise, scales, workspace)
        scores = scores_of_distances(gaussians, distances, deviations, scales, self.log_weights, self.purpose)
        block[: self.classes, : len(rows)] = scores
        if gaussians.subspace.redundant.size and (quiet := np.flatnonzero(~noise.any(axis=1))).size:
            plain = GaussianScores(gaussians).scorer(FLOAT64, self.log_weights, self.purpose)
            block[: self.classes, quiet] = whole_block(plain, values[quiet])[: self.classes, : quiet.size]

    @np.errstate(over="ignore", divide="ignore")
    def _distances(self, deviations: Array, noise: Array, scales: Array, space: Workspace) -> Array:
        (count, d), subspace = deviations.shape, self.gaussians.subspace
        loudness = np.minimum(noise * ((subspace.spread > 0) / subspace.unit**2), _LOUDEST)
        out = space.array("distances", (4, self.classes, round_up(count, self.lanes)), FLOAT64)
        given = deviations, loudness, scales[None], np.zeros((1, d)), self.values, self.means
        tile = space.array("noisy tile", (3 * d + 1, self.lanes), FLOAT64)
        if self.dense:
            size = d + 1 + self.classes // len(self.values)
            noisy_dense(*given, tile, space.array("factors", (size * (size + 1) // 2 + d, NARROW), FLOAT64), out)
        else:
            noisy_diagonal(*given, tile, out)
        out = out[..., :count]
        out[2] += (np.log(subspace.unit).sum() - self.gaussians.covariances.log_determinants / 2)[:, None]
        if loudness.max() == _LOUDEST:
            clipped = (loudness == _LOUDEST) & ~np.isnan(deviations)
            out[2] += (np.log(noise) - 2 * np.log(subspace.unit) - np.log(_LOUDEST)).sum(axis=1, where=clipped) / 2
        np.subtract(subspace.rank, out[3], out=out[3])
        return out


def noisy_scores(gaussians: Gaussians, variances: Array | None) -> Densities:
    """As `ClassScores.with_noise`."""
    return NoisyScores(gaussians) if variances is None else GaussianScores(noisy(gaussians, variances, "noise_var"))
