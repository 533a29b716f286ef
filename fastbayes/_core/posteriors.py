"""Posteriors and log scores computed elsewhere, as sources of blocks."""

import numpy as np

from fastbayes._core.blocks import Purpose, Scorer
from fastbayes._core.priors import log_of
from fastbayes._input.values import CellError
from fastbayes._kernels.decisions import sum_defects
from fastbayes._kernels.tiles import SUM_DEFECT, rows_to_block
from fastbayes._runtime.arrays import FLOAT64, Array, DType
from fastbayes._runtime.workspace import Workspace

# Wide enough for posteriors rounded to two places; it still catches logs, percentages and transposed tables.
_SUM_TOLERANCE = 0.05


class GivenPosteriors:
    """`Densities` whose rows are already posteriors. Class weights multiply them."""

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        return _PosteriorScorer(self.classes, dtype, log_weights)


class _PosteriorScorer(Scorer):
    def __init__(self, classes: int, dtype: DType, log_weights: Array) -> None:
        super().__init__(classes, classes, dtype, 0)
        self.logarithmic = bool(log_weights.any())
        self.log_weights, self.zeros = log_weights[:, None], np.zeros((1, classes), dtype)

    def fill(self, rows: Array, block: Array, workspace: Workspace) -> None:
        count = len(rows)
        rows_to_block[self.dtype](rows, self.zeros, block)
        sum_defects[self.dtype](block, self.classes, count)
        if not block[SUM_DEFECT, :count].max() < _SUM_TOLERANCE**2:
            row = int(np.argmin(block[SUM_DEFECT, :count] < _SUM_TOLERANCE**2))
            raise CellError(row, None, f"must be non-negative and sum to 1; got {rows[row].tolist()!r:.120}")
        if self.logarithmic:
            block[: self.classes, :count] = log_of(block[: self.classes, :count]) + self.log_weights


class GivenScores:
    """`Densities` whose rows are already log densities, or those less a constant for each row."""

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        return _ScoreScorer(log_weights)


class _ScoreScorer(Scorer):
    def __init__(self, log_weights: Array) -> None:
        super().__init__(log_weights.size, log_weights.size, FLOAT64, 0)
        self.centre = -log_weights[None]

    def fill(self, rows: Array, block: Array, workspace: Workspace) -> None:
        rows_to_block(rows, self.centre, block)
