"""Bhattacharyya distances and divergences between Gaussians, for every pair at once."""

import numpy as np
from scipy.linalg import lapack

from fastbayes._core.covariance import DenseCovariances, DiagonalCovariances
from fastbayes._kernels.ldl import pair_terms
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.sizes import WORTH_SHARING
from fastbayes._runtime.threads import run_tasks
from fastbayes._runtime.workspace import borrow, lane_count, round_up
from fastbayes.models.gaussian.densities import Gaussians

_WIDEST_IN_LANES = 256  # beyond this, LAPACK on one pair at a time is as fast and needs less memory


class Distances:
    """Tables of shape (subsets, classes, classes), for (subsets, n) arrays of indices in `columns`."""

    def __init__(self, gaussians: Gaussians, columns: Array) -> None:
        covariances, self.classes = gaussians.covariances, gaussians.classes
        self.shared, self.diagonal = gaussians.shared, isinstance(covariances, DiagonalCovariances)
        unit = np.sqrt(covariances.variances[:, columns].mean(axis=0))
        self.means = (gaussians.means - gaussians.centre)[:, columns] / unit
        if self.diagonal:
            self.values = covariances.values[:, columns] / unit**2
        else:
            self.values = covariances.values.take(columns, axis=1).take(columns, axis=2) / np.outer(unit, unit)
        whole = isinstance(covariances, DenseCovariances) and gaussians.subspace.rank == gaussians.columns
        self.whitenings = covariances.whitenings * unit if whole else None  # type: ignore[attr-defined]

    def bhattacharyya(self, subsets: Array) -> Array:
        """(m' inverse(C) m) / 8 + ln(det C / sqrt(det C_i det C_j)) / 2, with C the average of the two covariances."""
        if self.shared:
            return self.divergence(subsets) / 8
        if self.diagonal:
            deviations = np.sqrt(self.values[:, subsets])
            means, out = self.means[:, subsets], np.empty((self.classes, self.classes, len(subsets)))
            for i, (mean, of_class) in enumerate(zip(means, deviations, strict=True)):
                spread = np.log1p((deviations - of_class) ** 2 / (2 * of_class * deviations)) / 2
                out[i] = ((means - mean) ** 2 / (4 * (of_class**2 + deviations**2)) + spread).sum(axis=2)
            return out.transpose(2, 0, 1)
        logs, squares = (self._by_lapack if subsets.shape[1] > _WIDEST_IN_LANES else self._in_lanes)(subsets)
        of_class = np.diagonal(logs, axis1=1, axis2=2)
        upper = np.triu(np.maximum(squares / 8 + (logs - of_class[:, None] / 2 - of_class[..., None] / 2) / 2, 0.0), 1)
        return upper + upper.transpose(0, 2, 1)

    def divergence(self, subsets: Array) -> Array:
        """KL(i || j) + KL(j || i)."""
        means = self.means[:, subsets].swapaxes(0, 1)
        if self.diagonal:
            values = self.values[:, subsets].swapaxes(0, 1)
            inverses = 1 / values
        else:
            values, inverses = self._with_inverses(subsets)
        flat = (*values.shape[:2], -1)
        traces = inverses.reshape(flat) @ values.reshape(flat).swapaxes(1, 2)
        one_way = (
            np.zeros((len(subsets), self.classes, self.classes))
            + traces
            - np.diagonal(traces, axis1=1, axis2=2)[..., None]
        )
        for i in range(self.classes):
            offsets, inverse = means - means[:, i, None], inverses[:, i % values.shape[1]]
            one_way[:, i] += np.vecdot(offsets * inverse[:, None] if self.diagonal else offsets @ inverse, offsets)
        return np.maximum(one_way + one_way.swapaxes(1, 2), 0.0) / 2

    def _with_inverses(self, subsets: Array) -> tuple[Array, Array]:
        if self.whitenings is not None and subsets.shape == (1, self.means.shape[1]) and (np.diff(subsets) > 0).all():
            return self.values[None], (self.whitenings.swapaxes(1, 2) @ self.whitenings)[None]
        values = self.values[:, subsets[:, :, None], subsets[:, None]].swapaxes(0, 1)
        try:
            return values, np.linalg.inv(values)
        except np.linalg.LinAlgError:  # a subset with a redundant column
            return values, np.linalg.pinv(values, hermitian=True)

    def _in_lanes(self, subsets: Array) -> tuple[Array, Array]:
        classes, (count, size), lanes = self.classes, subsets.shape, lane_count(FLOAT64)
        used, subsets = np.unique(subsets, return_inverse=True)
        subsets, padded = subsets.reshape(count, size), np.arange(round_up(classes, lanes)) % classes
        values = self.values if used.size == self.means.shape[1] else self.values[:, used[:, None], used]
        matrices, means = values.reshape(classes, -1).T.take(padded, axis=1), self.means.T[used].take(padded, axis=1)
        logs, squares = np.zeros((2, classes, count, 1, padded.size))

        def task(i: int) -> None:
            with borrow() as space:
                work = space.array("factors", ((size + 1) * (size + 2) // 2 + size, lanes), FLOAT64)
                pair_terms(matrices, means, subsets, i, work, logs[i], squares[i])

        run_tasks(task, classes, count * classes * padded.size * (size + 4) ** 3 // (4 * WORTH_SHARING))
        return logs[:, :, 0, :classes].swapaxes(0, 1), squares[:, :, 0, :classes].swapaxes(0, 1)

    def _by_lapack(self, subsets: Array) -> tuple[Array, Array]:
        logs, squares = np.zeros((2, len(subsets), self.classes, self.classes))
        for s, subset in enumerate(subsets):
            values, means = self.values[:, subset[:, None], subset], self.means[:, subset]
            for i, j in zip(*np.triu_indices(self.classes), strict=True):
                root, order, rank, _ = lapack.dpstrf((values[i] + values[j]).T / 2, overwrite_a=True)
                whitened = lapack.dtrtrs(root[:rank, :rank], (means[i] - means[j])[order[:rank] - 1], trans=1)[0]
                logs[s, i, j], squares[s, i, j] = 2 * np.log(np.diag(root)[:rank]).sum(), whitened @ whitened
        return logs, squares


def all_columns(gaussians: Gaussians) -> tuple[Distances, Array]:
    """The distances over every direction in use, and the one subset that asks for them."""
    columns = gaussians.subspace.basis[0]
    return Distances(gaussians, columns), np.arange(columns.size)[None]


def bhattacharyya_table(gaussians: Gaussians) -> Array:
    distances, everything = all_columns(gaussians)
    return distances.bhattacharyya(everything)[0]
