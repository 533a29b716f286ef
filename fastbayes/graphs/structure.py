"""Structure learning: the Chow-Liu tree, and hill climbing with tabu search on BIC, AIC or BDeu."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np
from scipy.special import gammaln, xlogy

from fastbayes._core.counts import spanning_parents
from fastbayes._runtime.arrays import Array
from fastbayes.graphs.training_data import TrainingData

SCORES = ("bic", "aic", "bdeu")
_LARGEST_TABLE, _PATIENCE = 1 << 20, 100

ParentSet = tuple[int, frozenset[int]]


class Scores(dict[ParentSet, float]):
    """Each family's term of a score; higher is better. With missing cells, counts are scaled up to the weight of all
    rows."""

    def __init__(self, rows: TrainingData, kind: str, prior_weight: float) -> None:
        self.rows, self.kind, self.prior_weight, self.weight = rows, kind, prior_weight, float(rows.weight)

    def of(self, families: Iterable[ParentSet], largest: float = _LARGEST_TABLE) -> list[float]:
        families, sizes = list(families), self.rows.states.sizes
        new = [f for f in families if f not in self and sizes[f[0]] * math.prod(sizes[v] for v in f[1]) <= largest]
        for start in range(0, len(new), 64):
            some = new[start : start + 64]
            self.update(zip(some, map(self._score, self.rows.counts([(*given, v) for v, given in some])), strict=True))
        return [self.get(family, -math.inf) for family in families]

    def _score(self, table: Array) -> float:
        if not (shown := table.sum()):
            return -math.inf
        counts = table.reshape(-1, table.shape[-1]) * (self.weight / shown)
        totals, cells = counts.sum(axis=1), counts[counts > 0]
        if self.kind == "bdeu":
            each_cell, each_line, totals = (
                self.prior_weight / counts.size,
                self.prior_weight / totals.size,
                totals[totals > 0],
            )
            gained = (gammaln(cells + each_cell) - gammaln(each_cell)).sum()
            return float(gained - (gammaln(totals + each_line) - gammaln(each_line)).sum())
        price = {"bic": math.log(self.weight) / 2, "aic": 1.0, "likelihood": 0.0}[self.kind] * self.weight / shown
        return float(xlogy(cells, cells).sum() - xlogy(totals, totals).sum() - price * (counts.size - totals.size))


def chow_liu(rows: TrainingData) -> list[frozenset[int]]:
    """Each variable's parents in the tree of highest likelihood."""
    scores, count = Scores(rows, "likelihood", 0), rows.hidden.size
    gains = np.zeros((count, count))
    for v in range(1, count):
        alone, *pairs = scores.of([(v, frozenset()), *((v, frozenset([u])) for u in range(v))])
        gains[v, :v] = np.maximum(np.subtract(pairs, alone), 0.0)
    return [frozenset([parent] if parent >= 0 else []) for parent in spanning_parents(gains + gains.T, 0).tolist()]


def hill_climb(scores: Scores, most_parents: int) -> list[frozenset[int]]:
    """Add, remove or reverse the edge that gains most. Past a peak it goes on for a while, never undoing a recent
    move, which crosses the plateaus between equivalent graphs (tabu search)."""
    count = scores.rows.hidden.size
    parents: list[frozenset[int]] = [frozenset()] * count
    edges, gains = np.zeros((count, count), bool), np.zeros((count, count))  # gains[u, v]: of toggling u -> v

    def rescore(v: int) -> None:
        others = [u for u in range(count) if u != v and (u in parents[v] or len(parents[v]) < most_parents)]
        undoing, *changed = scores.of([(v, parents[v]), *((v, parents[v] ^ {u}) for u in others)])
        gains[:, v] = -math.inf
        gains[others, v] = np.subtract(changed, undoing)

    for v in range(count):
        rescore(v)
    recent: deque[tuple[int, int]] = deque(maxlen=count)
    best, lead, idle, rounding = list(parents), 0.0, 0, 1e-11 * scores.weight
    while idle < _PATIENCE:
        reach = _reachable(edges)
        moves = np.stack([np.where(reach.T, -math.inf, gains), np.where(edges, gains + gains.T, -math.inf)])
        moves[1, edges.astype(np.float32) @ reach > 0] = -math.inf  # another path would become a cycle
        for u, v in recent:
            undoing = moves[:, [u, v], [v, u]]
            moves[:, [u, v], [v, u]] = np.where(lead + undoing > rounding, undoing, -math.inf)
        if (gain := moves.max()) == -math.inf:
            break
        reverses, u, v = np.argwhere(moves >= gain - rounding)[0].tolist()
        for a, b in [(u, v), (v, u)][: 1 + reverses]:
            edges[a, b], parents[b] = not edges[a, b], parents[b] ^ {a}
            rescore(b)
        recent.append((u, v))
        lead, idle = lead + gain, idle + 1
        if lead > rounding:
            best, lead, idle = list(parents), 0.0, 0
    return best


def _reachable(edges: Array) -> Array:
    """[u, v]: whether a directed path leads from u to v."""
    reach = edges.astype(np.float32)
    while not np.array_equal(wider := np.minimum(reach + reach @ reach, 1), reach):
        reach = wider
    return reach > 0
