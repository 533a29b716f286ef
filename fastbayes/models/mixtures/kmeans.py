"""First partitions for EM, by k-means++ on a sample in units of spread."""

import math

import numpy as np

from fastbayes._core.moments import Moments, collect, ratio
from fastbayes._core.training_data import Data
from fastbayes._input.table import ArrayTable, Table
from fastbayes._runtime.arrays import FLOAT64, Array
from fastbayes._runtime.sizes import rows_in, spans
from fastbayes.models.mixtures.m_step import Components, Setting, started

_SAMPLE_ROWS, _ROWS_PER_CLUSTER = 4096, 64
_TRIALS, _LLOYD_STEPS = 3, 12


class Sample:
    """Distinct rows in sorted order, with their total weights: so neither row order nor copies change a start."""

    def __init__(self, data: Data, centre: Array, setting: Setting, most: int, rng: np.random.Generator) -> None:
        """`most` is the largest number of clusters that will be asked for."""
        self.centre, self.setting = centre, setting
        self.n_rows = n_rows = data.table.n_rows
        size = max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * most)
        rows, weights = data.take(np.arange(n_rows) if n_rows <= size else np.unique(rng.integers(n_rows, size=size)))
        self.rows, self.weights = _distinct(rows, weights * (data.weight / weights.sum()), centre)
        if len(self.rows) < most and n_rows > size:  # the sample may have missed the rare rows
            rare = data.total(
                lambda batch: _first_distinct(batch.table, centre, most),
                lambda *both: np.unique(np.vstack(both), axis=0)[:most],
            )
            weights = np.append(self.weights, np.full(len(rare), setting.row_weight))
            self.rows, self.weights = _distinct(np.vstack([self.rows, rare]), weights, centre)
        self.points = (self.rows - centre) / setting.subspace.unit

    def check(self, count: int, argument: str, whose: str = "X") -> None:
        if count > len(self.rows):
            raise ValueError(
                f"{argument} is {count}, but {whose} has only {len(self.rows)} distinct rows "
                f"(n_samples={self.n_rows}). Ask for fewer."
            )

    def start(self, count: int, rng: np.random.Generator, means: Array | None = None) -> Components:
        """From the best of a few k-means partitions, or the rows nearest to given `means`."""
        if means is None:
            codes = min((self._partition(count, rng) for _ in range(_TRIALS)), key=lambda trial: trial[0])[1]
        else:
            codes = self._distances((means - self.centre) / self.setting.subspace.unit).argmin(axis=0)
        structure = self.setting.structure.by_class
        moments = collect(ArrayTable(self.rows), codes.astype(np.int32), self.weights, count, structure)
        weights = np.maximum(moments.weights, 1e-3 * self.setting.row_weight)
        centres = np.where(moments.counts > 0, moments.means, self.centre) if means is None else means
        return started(Moments(weights, moments.counts, centres, moments.scatter), self.setting)

    def _distances(self, centres: Array) -> Array:
        """(centres, rows), squared."""
        out = (-2 * centres) @ self.points.T
        out += np.einsum("ij,ij->i", self.points, self.points)
        out += np.square(centres).sum(axis=1)[:, None]
        return np.maximum(out, 1e-100, out=out)

    def _partition(self, count: int, rng: np.random.Generator) -> tuple[float, Array]:
        """Greedy k-means++ and some of Lloyd's steps: the weighted sum of squares, and each row's cluster."""
        weights, seeds = self.weights / self.weights.sum(), []
        nearest = np.full(len(weights), 1e100)
        for tries in [1] + [2 + int(math.log(count))] * (count - 1):
            probabilities = weights * nearest
            candidates = rng.choice(len(weights), tries, p=probabilities / probabilities.sum())
            closer = np.minimum(self._distances(self.points[candidates]), nearest)
            best = np.argmin(closer @ weights)
            seeds.append(candidates[best])
            nearest = closer[best]
            nearest[seeds] = 0.0
        codes = self._distances(self.points[seeds]).argmin(axis=0)
        codes[seeds] = range(count)
        for _ in range(_LLOYD_STEPS):
            members = (codes == np.arange(count)[:, None]) * weights
            distances = self._distances(ratio(members @ self.points, members.sum(axis=1, keepdims=True)))
            moved = distances.argmin(axis=0)
            if (moved == codes).all() or not np.bincount(moved, minlength=count).all():
                break
            codes = moved
        # Rounded, so that among equal partitions the first wins in any units.
        return round(float(distances.min(axis=0) @ weights), 7), codes


def _distinct(rows: Array, weights: Array, centre: Array) -> tuple[Array, Array]:
    """With the centre in their missing cells."""
    rows = np.where(np.isnan(rows), centre, rows)
    order = np.argsort(rows[:, 0])
    if not np.diff(rows[order, 0]).all():
        order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    firsts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return rows[firsts], np.add.reduceat(weights[order], firsts)


def _first_distinct(table: Table, centre: Array, count: int) -> Array:
    """The first so many distinct rows in sorted order."""
    found = np.empty((0, table.n_columns))
    for span in spans(table.n_rows, rows_in(table.n_columns)):
        rows = np.vstack([found, table.read(span.start, span.stop, FLOAT64)])
        found = _distinct(rows, np.ones(len(rows)), centre)[0][:count]
    return found
