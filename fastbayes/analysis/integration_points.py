"""Fixed, weighted rows that stand for a model: all its outcomes, or a sample. Many integrals can share them."""

from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.policy import Policy
from fastbayes._runtime.arrays import Array
from fastbayes.analysis.importance_sampling import Draws, Proposal
from fastbayes.analysis.problem import Problem
from fastbayes.analysis.quasi_monte_carlo import REPLICATES, Replicates, by_action, replicated_confusion, spread
from fastbayes.analysis.results import ConfusionEstimate
from fastbayes.models.state import GenerativeState

SUMMATION = "exact summation"
_MOST_CELLS = 1 << 23


class IntegrationPoints(NamedTuple):
    """Each replicate is a run of rows, whose weights alone give the integrals. An enumeration is one replicate."""

    rows: Array
    densities: Array  # (classes, rows), logs
    log_volumes: Array
    weights: Array  # (classes, rows): exp(densities + log_volumes)
    replicates: int
    method: str

    def confusion(self, problem: Problem, policy: Policy) -> ConfusionEstimate:
        actions, _ = problem.actions(policy, self.rows, self.densities)
        runs = np.repeat(np.arange(self.replicates) * policy.n_actions, actions.size // self.replicates)
        tables = by_action(self.weights, actions + runs, self.replicates * policy.n_actions)
        if self.replicates > 1:
            return replicated_confusion(
                tables.reshape(len(tables), self.replicates, -1).swapaxes(0, 1), 0.0, self.method
            )
        lost = np.abs(tables.sum(axis=1, keepdims=True) - 1)
        if lost.max() > 1e-4:
            raise ValueError(f"A class's probabilities sum to {tables.sum(axis=1)[lost.argmax()]:.6g}, not 1.")
        return ConfusionEstimate.completed(tables, 1e-13 * tables + lost * (lost > 1e-12), self.method)

    def integrate(self, log_values: Array) -> tuple[Array, Array]:
        """The integrals of exp of each line, and their uncertainties."""
        sums = np.exp(log_values + self.log_volumes).reshape(len(log_values), self.replicates, -1).sum(axis=2).T
        return sums.mean(axis=0), spread(sums) if self.replicates > 1 else 1e-13 * sums[0]


def enumerated(model: GenerativeState) -> IntegrationPoints | None:
    """Every outcome of a small discrete model; None for any other."""
    rows = (
        model.densities.outcomes(_MOST_CELLS // max(model.classes.size, model.n_columns))
        if model.densities.is_discrete
        else None
    )
    if rows is None:
        return None
    densities = model.log_densities(rows)
    possible = np.isfinite(densities.max(axis=0))
    densities = np.ascontiguousarray(densities[:, possible])
    return IntegrationPoints(rows[possible], densities, np.zeros(densities.shape[1]), np.exp(densities), 1, SUMMATION)


def sampled(model: GenerativeState, proposal: Proposal, random_state: Any, most_threads: int) -> IntegrationPoints:
    count = 1 << max(min(_MOST_CELLS // proposal.cells, 1 << 18) // REPLICATES, 256).bit_length() - 1
    kept: list[list[Draws]] = [[] for _ in range(REPLICATES)]
    Replicates(proposal, model.n_columns, random_state, most_threads).extend(
        count, lambda r, batch: kept[r].append(batch)
    )
    batches = [batch for run in kept for batch in run]
    densities = np.hstack([batch.densities for batch in batches])
    log_volumes = -np.concatenate([batch.log_proposal for batch in batches]) - np.log(count)
    rows = np.vstack([batch.rows for batch in batches])
    return IntegrationPoints(rows, densities, log_volumes, np.exp(densities + log_volumes), REPLICATES, proposal.method)
