"""A product of tables over numbered variables: all that inference knows of a network."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fastbayes._runtime.arrays import Array

Scope = tuple[int, ...]


def strides_of(sizes: Sequence[int]) -> list[int]:
    """With the last axis fastest."""
    strides = [1] * len(sizes)
    for axis in range(len(sizes) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * sizes[axis]
    return strides


def flat_offsets(states: Sequence[Array], strides: Sequence[int]) -> Array:
    """Where every combination of these states lies in a table with these strides, the last axis fastest."""
    offsets = np.zeros(1, np.int64)
    for codes, stride in zip(states, strides, strict=True):
        offsets = (offsets[:, None] + stride * codes).ravel()
    return offsets


class Factors:
    """logs[f] has an axis for each variable of scopes[f]. If `directed`, factor v is P(v | the others in its scope)."""

    def __init__(self, sizes: list[int], scopes: list[Scope], logs: list[Array], directed: bool) -> None:
        self.sizes, self.scopes, self.logs, self.directed = sizes, scopes, logs, directed
        self.starts = np.cumsum([0, *(table.size for table in logs)])

    @cached_property
    def peaks(self) -> Array:
        return np.nan_to_num([table.max() for table in self.logs], neginf=0.0)

    @cached_property
    def flat(self) -> Array:
        """All logs end to end, each table less its peak; and last, the log of 1."""
        return np.concatenate(
            [*(table.ravel() - peak for table, peak in zip(self.logs, self.peaks, strict=True)), [0.0]]
        )

    @cached_property
    def scaled(self) -> Array | None:
        """The exponentials of `flat`, unless some are too small to multiply safely."""
        return np.exp(self.flat) if self.flat.min(initial=0, where=np.isfinite(self.flat)) > -270 else None

    def split(self, flat: Array) -> list[Array]:
        return [
            flat[a:b].reshape(table.shape) for table, a, b in zip(self.logs, self.starts, self.starts[1:], strict=False)
        ]

    def with_logs(self, logs: list[Array]) -> "Factors":
        return Factors(self.sizes, self.scopes, logs, self.directed)

    def relevant(self, variables: Iterable[int]) -> list[int]:
        """The factors that can change the distribution of these variables: the rest sum to 1."""
        if not self.directed:
            return list(range(len(self.scopes)))
        found, waiting = set(), list(variables)
        while waiting:
            if (v := waiting.pop()) not in found:
                found.add(v)
                waiting.extend(self.scopes[v])
        return sorted(found)

    @cached_property
    def possible(self) -> list[Array]:
        """Each variable's states, less some that no evidence can make possible."""
        masks = self.supported([np.ones(size, bool) for size in self.sizes])
        return [np.flatnonzero(mask) if mask.any() else np.zeros(1, np.int64) for mask in masks]

    def supported(self, masks: list[Array]) -> list[Array]:
        """Clear the states for which some table holds only zeros, until there are no more."""
        allowed = {f: np.isfinite(table) for f, table in enumerate(self.logs) if table.min() == -np.inf}
        touching: list[list[int]] = [[] for _ in masks]
        for f in allowed:
            for v in self.scopes[f]:
                touching[v].append(f)
        waiting = set(allowed)
        while waiting:
            scope = self.scopes[f := waiting.pop()]
            table = allowed[f][np.ix_(*(masks[v] for v in scope))]
            for axis, v in enumerate(scope):
                if not (kept := table.any(axis=tuple(a for a in range(len(scope)) if a != axis))).all():
                    masks[v][masks[v]] = kept
                    waiting.update(touching[v])
        return masks
