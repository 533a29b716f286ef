"""Explanations: each cell's share of the log odds, or weight of evidence."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastbayes._core.blocks import Purpose
from fastbayes._core.results import score_table, to_log_posteriors
from fastbayes._runtime.arrays import FLOAT64
from fastbayes.models.adapter import ClassifierAdapter
from fastbayes.models.generative import cell_shares, compared_classes


def explained(adapter: ClassifierAdapter, X: Any, i: Any, j: Any) -> Any:
    """Under a calibration the model's shares are scaled, and the biases are spread in proportion to their sizes."""
    if (model := adapter.generative) is None:
        raise ValueError(f"explain needs one of our naive Bayes, TAN, SPODE or Gaussian models; got a {adapter.name}.")
    table = model.read(X)
    logs = score_table(table, adapter.scorers[FLOAT64, Purpose.POSTERIOR], to_log_posteriors, FLOAT64)
    pairs = compared_classes(logs, model.classes, i, j)
    shares = cell_shares(model, table, pairs)
    if (calibration := adapter.calibration) is None:
        return shares
    likelihoods = score_table(
        table, adapter.scorers.densities.scorer(FLOAT64, 0 * model.priors, Purpose.POSTERIOR), dtype=FLOAT64
    )
    wanted = np.diff(np.take_along_axis(likelihoods, pairs, axis=1), axis=1)
    total, size = (np.asarray(each.sum(axis=1)).reshape(-1, 1) for each in (shares, abs(shares)))
    with np.errstate(all="ignore"):
        scale = (wanted - np.diff(calibration.biases[pairs], axis=1)) / total
        scale = np.where(np.abs(total) > 1e-6 * size, scale, calibration.slope)
        spread = np.where(size > 0, (wanted - scale * total) / size, 0.0)
        if issparse(shares):
            return (shares.multiply(scale) + abs(shares).multiply(spread)).tocsr()
        # A cell that rules a class out takes all of that row's odds.
        certain = np.isinf(shares) * np.where(np.isinf(shares), wanted / np.isinf(shares).sum(axis=1, keepdims=True), 0)
        return np.where(np.isinf(size), certain, shares * scale + np.abs(shares) * spread).astype(shares.dtype)
