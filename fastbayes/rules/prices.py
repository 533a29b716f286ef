"""Capacity constraints: the prices (Lagrange multipliers) that hold actions to shares of the rows."""

from typing import Any

import numpy as np

from fastbayes._core.checks import check_number
from fastbayes._input.labelled import by_label, indices_of
from fastbayes._runtime.arrays import Array
from fastbayes.rules.thresholds import cut_above, without_rounding

_MOST_ROUNDS, _FIRST_STEP, _GROWTH = 400, 1e-6, 1.1


def check_caps(max_rate: Any, actions: Array | None = None) -> Array:
    """The share allowed to each action, or to each that is named if there are no `actions` yet."""
    if (given := by_label({} if max_rate is None else max_rate)) is None:
        raise ValueError(f"max_rate must be a dict from actions to shares of the rows; got {max_rate!r:.80}.")
    shares = np.array([check_number(share, f"max_rate[{action!r}]", 0, 1) for action, share in given.items()])
    if actions is None:
        return shares
    caps = np.ones(actions.size)
    caps[indices_of(given, actions, "max_rate", "actions")] = shares
    if caps.max() < 1:
        raise ValueError("max_rate caps every action. Leave one free, to take the rows that the others cannot.")
    return caps


def prices_for(risks: Array, weights: Array, caps: Array, actions: Array) -> Array:
    """The least prices under which no action is the cheapest for more than its share of these (rows, actions) risks.

    Each price in turn rises just far enough. Rows that are tied all go the same way, which may leave a cap unreached.
    """
    prices, allowed = np.where(caps == 0, np.inf, 0.0), caps * weights.sum()
    scale = np.ptp(risks[np.isfinite(risks)]) or 1.0
    for turn in range(_MOST_ROUNDS):
        taken = np.bincount((risks + prices).argmin(axis=1), weights, caps.size)
        if not (over := np.flatnonzero(taken > allowed * (1 + 1e-9))).size:
            return prices
        for a in over.tolist():
            with np.errstate(invalid="ignore"):
                savings = np.delete(risks + prices, a, axis=1).min(axis=1) - risks[:, a]
            if weights[~(savings < np.inf)].sum() > allowed[a]:
                raise ValueError(
                    f"max_rate cannot hold {actions.tolist()[a]!r} to {caps[a]:g}: on more rows than that, every other "
                    "action is forbidden."
                )
            # Two capped actions could pass rows to and fro in tiny steps, so the least step grows.
            least = prices[a] + (turn > 0) * scale * _FIRST_STEP * _GROWTH**turn
            prices[a] = max(cut_above(without_rounding(savings), weights, allowed[a]), least)
    raise ValueError("max_rate cannot be met: the capped actions are the only ones allowed for too many rows.")
