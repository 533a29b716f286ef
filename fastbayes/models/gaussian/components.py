"""Classes that are mixtures of Gaussian components."""

from typing import NamedTuple

import numpy as np

from fastbayes._core.blocks import Densities, Purpose, Scorer
from fastbayes._kernels.decisions import segment_logsumexp
from fastbayes._runtime.arrays import Array, DType
from fastbayes._runtime.workspace import Workspace
from fastbayes.models.gaussian.densities import Gaussians


class MixtureComponents(NamedTuple):
    """Part u has the weight exp(log_component_weights[u]) in the class owners[u]. Owners ascend, and skip no class."""

    gaussians: Gaussians
    owners: Array
    log_component_weights: Array

    @classmethod
    def one_each(cls, gaussians: Gaussians) -> "MixtureComponents":
        return cls(gaussians, np.arange(gaussians.classes), np.zeros(gaussians.classes))

    def merged(self, densities: Densities) -> Densities:
        """The classes' densities, from the parts'."""
        return densities if self.owners[-1] == self.owners.size - 1 else _Merged(self, densities)


class _Merged(NamedTuple):
    parts: MixtureComponents
    densities: Densities

    def scorer(self, dtype: DType, log_weights: Array, purpose: Purpose) -> Scorer:
        owners = self.parts.owners
        inner = self.densities.scorer(dtype, log_weights[owners] + self.parts.log_component_weights, purpose)
        return MergingScorer(inner, np.cumsum(np.bincount(owners), dtype=np.int64))


class MergingScorer(Scorer):
    def __init__(self, inner: Scorer, ends: Array) -> None:
        super().__init__(ends.size, 0, inner.dtype, inner.cost)
        self.inner, self.ends, self.scratch = inner, ends, inner.lines + inner.scratch

    def fill(self, rows: Array, block: Array, workspace: Workspace) -> None:
        parts = workspace.array("parts", (self.inner.lines, block.shape[1]), self.dtype)
        self.inner.fill(rows, parts, workspace)
        segment_logsumexp[self.dtype](parts, self.ends, len(rows), block)
