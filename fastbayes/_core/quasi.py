"""Quasi-random points behind the methods of a NumPy generator, so that one `_draw` serves both."""

from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri

from fastbayes._runtime.arrays import Array


class QuasiRandom:
    """Each call takes the next columns of `points`, and pseudo-random ones from `pseudo` once they run out."""

    def __init__(self, points: Array, pseudo: np.random.Generator) -> None:
        self.points, self.pseudo = points, pseudo

    def random(self, size: tuple[int, int]) -> Array:
        taken, self.points = self.points[:, : size[1]], self.points[:, size[1] :]
        lacking = size[1] - taken.shape[1]
        return np.hstack([taken, self.pseudo.uniform(2.0**-53, 1, (size[0], lacking))]) if lacking else taken

    def standard_normal(self, size: tuple[int, int]) -> Array:
        return ndtri(self.random(size))

    def chisquare(self, dof: Any, size: tuple[int, int]) -> Array:
        return chdtri(dof, self.random(size))


def pseudo_random(rng: QuasiRandom | np.random.Generator) -> np.random.Generator:
    """A whole generator, for a draw that cannot be made from uniform points."""
    return rng.pseudo if isinstance(rng, QuasiRandom) else rng
