"""Gibbs sampling and loopy belief propagation, for networks that are too wide for exact inference."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from fastbayes._core.em import Limits, best_of
from fastbayes._kernels.networks import FORBIDDEN, gibbs_sweeps
from fastbayes._runtime.arrays import INT64, Array
from fastbayes._runtime.threads import run_tasks
from fastbayes.graphs.factors import Factors, strides_of

_CHAINS, _DRAWS_PER_CALL, _AGREEMENT, _DAMPING = 8, 1 << 17, 1.01, 0.5


class Approximation(NamedTuple):
    """What a network's `approximate` returns.

    Attributes
    ----------
    marginals : dict
        variable -> state -> probability.
    converged : bool
    diagnostic : float
        For Gibbs sampling, the worst split R-hat over all states, which must be below 1.01. For belief propagation,
        the largest last change of a message. Neither proves that the marginals are right.
    n_iter : int
        The sweeps of each chain, or the rounds of messages.

    Examples
    --------
    >>> network = fb.MarkovNetwork({("a", "b"): [[3, 1], [1, 3]]})
    >>> round(network.approximate({"a": 0}, method="loopy").marginals["b"][0], 3)
    0.75
    """

    marginals: dict[Hashable, dict[Any, float]]
    converged: bool
    diagnostic: float
    n_iter: int


def gibbs(factors: Factors, sweeps: int, rng: np.random.Generator) -> tuple[Array, bool, float, int]:
    """Chains from random starts. Each warms up for a fifth of its sweeps, and the rest are compared by halves."""
    count, firsts = len(factors.sizes), np.cumsum([0, *factors.sizes])
    logs, strides = np.maximum(factors.flat, FORBIDDEN), (strides_of(table.shape) for table in factors.logs)
    triples = sorted(
        (v, f, s)
        for f, table_strides in enumerate(strides)
        for v, s in zip(factors.scopes[f], table_strides, strict=True)
    )
    links = np.array(triples, INT64).reshape(-1, 3)
    program = logs, np.searchsorted(links[:, 0], np.arange(count + 1)), links[:, 1:].copy(), firsts
    visits, kept, generators = np.zeros((_CHAINS, 3, firsts[-1])), np.zeros((_CHAINS, 3, 1)), rng.spawn(_CHAINS)

    def task(chain: int) -> None:
        state, indices = generators[chain].integers(factors.sizes), factors.starts[:-1].copy()
        np.add.at(indices, links[:, 1], state[links[:, 0]] * links[:, 2])
        for stage, length in enumerate((sweeps // 5, 2 * sweeps // 5, 2 * sweeps // 5)):
            for done in range(0, length, step := _DRAWS_PER_CALL // count + 1):
                uniforms = generators[chain].random((min(step, length - done), count))
                scratch = state, indices, np.empty(max(factors.sizes))
                kept[chain, stage] += gibbs_sweeps(*program, uniforms, *scratch, visits[chain, stage])

    run_tasks(task, _CHAINS)
    if not kept[:, 1:].any():
        raise ValueError("Gibbs sampling found no possible state. The evidence may be impossible; or raise max_iter.")
    means = (visits[:, 1:] / np.maximum(kept[:, 1:], 1)).reshape(-1, firsts[-1])
    within, between = (means * (1 - means)).mean(axis=0), means.var(axis=0, ddof=1)
    r_hat = math.sqrt(1 + (between / np.maximum(within, 1e-300)).max())
    return visits[:, 1:].sum(axis=(0, 1)) / kept[:, 1:].sum(), r_hat < _AGREEMENT, r_hat, sweeps


def loopy(factors: Factors, limits: Limits) -> tuple[Array, bool, float, int]:
    """Damped belief propagation in logs. Tables of one shape send their messages together."""
    firsts, shapes = np.cumsum([0, *factors.sizes]), dict[tuple[int, ...], list[int]]()
    for f, table in enumerate(factors.logs):
        shapes.setdefault(table.shape, []).append(f)
    tables = [
        np.maximum([factors.logs[f] - factors.peaks[f] for f in members], FORBIDDEN) for members in shapes.values()
    ]
    slots = [
        [
            firsts[[factors.scopes[f][axis] for f in members]][:, None] + np.arange(size)
            for axis, size in enumerate(shape)
        ]
        for shape, members in shapes.items()
    ]
    messages = [[np.full(each.shape, -math.log(each.shape[1])) for each in members] for members in slots]

    def totals() -> Array:
        pairs = (pair for members in zip(slots, messages, strict=True) for pair in zip(*members, strict=True))
        return sum((np.bincount(at.ravel(), sent.ravel(), firsts[-1]) for at, sent in pairs), np.zeros(firsts[-1]))

    def step(state: tuple[float, float]) -> tuple[tuple[float, float], float]:
        """The state is the last change and the sum of all so far, which settles when the changes do."""
        beliefs, change = totals(), 0.0
        for table, members, sent in zip(tables, slots, messages, strict=True):
            others = [tuple(a + 1 for a in range(len(members)) if a != axis) for axis in range(len(members))]
            coming = [beliefs[at] - message for at, message in zip(members, sent, strict=True)]
            joint = table + sum(map(np.expand_dims, coming, others))
            for axis, old in enumerate(sent):
                new = logsumexp(joint, axis=others[axis]) if others[axis] else joint
                new = _DAMPING * old + (1 - _DAMPING) * np.maximum(new - coming[axis], 10 * FORBIDDEN)
                sent[axis] = new - logsumexp(new, axis=1, keepdims=True)
                change = max(change, float(np.abs(np.exp(sent[axis]) - np.exp(old)).max()))
        return (change, state[1] + change), state[1] + change

    outcome, beliefs = best_of(step, [(0.0, 0.0)], limits, "Belief propagation"), totals()
    beliefs = np.exp(beliefs - np.maximum.reduceat(beliefs, firsts[:-1]).repeat(factors.sizes))
    beliefs /= np.add.reduceat(beliefs, firsts[:-1]).repeat(factors.sizes)
    return beliefs, outcome.converged, outcome.state[0], outcome.n_iter
