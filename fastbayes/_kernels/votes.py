"""From each query's nearest points, as `_kernels.nearest` leaves them, to votes, means, quantiles and errors.

A point stands for all the training rows equal to it, and has their total weight, masses[point]. What they vote for is
sparse: for e in range(starts[point], starts[point + 1]), the amount amounts[e] for the output outputs[e].
"""

import math

from fastbayes._runtime.arrays import Array, In1, In2, Ints, Ints2, Out1, Out2, OutInts, OutInts2
from fastbayes._runtime.compiler import helper, kernel
from fastbayes._runtime.vectors import cell, put

_ENOUGH = 1 - 1e-12  # weights that sum to k but for rounding have reached it


@helper
def _pull(distance: float, nearest: float, power: float) -> float:
    """A neighbour's weight, 1 / distance ** power, next to the nearest's. Exact matches leave others nothing."""
    if power == 0 or distance == nearest:
        return 1.0
    return nearest / distance if power == 1 else math.sqrt(nearest / distance)


@kernel
def share_out(
    found: In2, indices: Ints2, masses: In1, k: float, slack: float, power: float, vote_weights: Out2, used: OutInts
) -> bool:
    """vote_weights[q, i] is the say of each unit of weight at the first used[q] points; the tied split what is left of
    k.

    used[q] is -1 if more points are needed. Returns whether no query needs more.
    """
    last, complete = found.shape[1] - 1, True
    for q in range(used.size):
        count, weight, kth = cell(indices, q, last), 0.0, 0
        while kth < count and (weight := weight + masses[cell(indices, q, kth)]) < k * _ENOUGH:
            kth += 1
        edge = cell(found, q, kth) if kth < count else math.inf
        if min(edge * slack, 1e308) > cell(found, q, last):
            used[q], complete = -1, False
            continue
        inside, sure = 0, 0.0
        while inside < count and cell(found, q, inside) * slack < edge:
            sure, inside = sure + masses[cell(indices, q, inside)], inside + 1
        end, tied = inside, 0.0
        while end < count and cell(found, q, end) <= edge * slack:
            tied, end = tied + masses[cell(indices, q, end)], end + 1
        # No division, so that whole weights give whole votes and a tie between classes is exact.
        for i in range(end):
            share = k - sure if i >= inside else tied if tied else 1.0
            put(vote_weights, q, i, share * _pull(cell(found, q, i), cell(found, q, 0), power))
        used[q] = end
    return complete


_Neighbours = tuple[Ints2, In2, Ints, Ints]  # indices, vote_weights, used, rows
_Votes = tuple[In1, Ints, Ints, In1, In1]  # masses, starts, outputs, amounts, usual


@kernel
def add_votes(neighbours: _Neighbours, votes: _Votes, block: Out2) -> None:
    """block[:, rows[q]] = the neighbours' weighted mean vote; `usual` for a query that has no neighbour."""
    indices, vote_weights, used, rows = neighbours
    masses, starts, outputs, amounts, usual = votes
    for q in range(used.size):
        if used[q] < 0:
            continue
        row, total = rows[q], 0.0
        for output in range(usual.size):
            put(block, output, row, 0.0)
        for i in range(used[q]):
            point, share = cell(indices, q, i), cell(vote_weights, q, i)
            total += share * masses[point]
            for e in range(starts[point], starts[point + 1]):
                put(block, outputs[e], row, cell(block, outputs[e], row) + share * amounts[e])
        for output in range(usual.size):
            put(block, output, row, cell(block, output, row) / total if used[q] else usual[output])


@kernel
def running_sums(firsts: Ints, weights: Out1) -> None:
    """Accumulate weights within each point's rows."""
    for point in range(firsts.size - 1):
        for e in range(firsts[point] + 1, firsts[point + 1]):
            weights[e] += weights[e - 1]


@helper
def _weight_up_to(rank: int, points: Array, vote_weights: Array, firsts: Array, ranks: Array, sums: Array) -> float:
    total = 0.0
    for i in range(points.size):
        first = low = firsts[points[i]]
        high = firsts[points[i] + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if ranks[middle] <= rank else (low, middle)
        total += vote_weights[i] * sums[low - 1] if low > first else 0.0
    return total


_Ranked = tuple[Ints, In1, In1]  # ranks, sums, values


@kernel
def pick_quantiles(neighbours: _Neighbours, firsts: Ints, ranked: _Ranked, levels: In1, out: Out2) -> None:
    """out[l, rows[q]] = the neighbours' quantile at levels[l]; halfway between two values where it falls between them.

    A point's rows start at firsts[point], ordered by their `ranks` among the sorted `values`, with running `sums`.
    """
    indices, vote_weights, used, rows = neighbours
    ranks, sums, values = ranked
    for q in range(used.size):
        if used[q] <= 0:
            continue
        points, says = indices[q, : used[q]], vote_weights[q, : used[q]]
        total = _weight_up_to(values.size, points, says, firsts, ranks, sums)
        for line in range(levels.size):
            result = 0.0
            for side in (_ENOUGH, 1 / _ENOUGH):
                low, high, wanted = 0, values.size - 1, min(max(levels[line] * total * side, 5e-324), total)
                while low < high:
                    middle = (low + high) // 2
                    reached = _weight_up_to(middle, points, says, firsts, ranks, sums) >= wanted
                    low, high = (low, middle) if reached else (middle + 1, high)
                result += values[low] / 2
            out[line, rows[q]] = result


@kernel
def list_rows(
    found: In2,
    indices: Ints2,
    used: Ints,
    rows: Ints,
    firsts: Ints,
    members: Ints,
    distances: Out2,
    row_indices: OutInts2,
) -> None:
    """The nearest training rows, the lowest first among equals. A point's rows start at members[firsts[point]]."""
    k = row_indices.shape[1]
    for q in range(used.size):
        row, count = rows[q], 0
        for i in range(used[q]):
            distance, point = found[q, i], indices[q, i]
            for e in range(firsts[point], firsts[point + 1]):
                at = count
                while at and distances[row, at - 1] == distance and row_indices[row, at - 1] > members[e]:
                    if at < k:
                        distances[row, at], row_indices[row, at] = distance, row_indices[row, at - 1]
                    at -= 1
                if at == k:
                    break
                distances[row, at], row_indices[row, at], count = distance, members[e], min(count + 1, k)


@helper
def _add_point(point: int, factor: float, starts: Array, outputs: Array, amounts: Array, votes: Array) -> None:
    for e in range(starts[point], starts[point + 1]):
        votes[outputs[e]] += factor * amounts[e]


_HeldOut = tuple[Ints, Ints, In1, In2]  # queries, own_points, left_out, targets
_Losses = tuple[Out2, Out1]  # losses, first_shares


@kernel
def left_out_losses(
    found: In2,
    indices: Ints2,
    held_out: _HeldOut,
    votes: _Votes,
    factors: In1,
    slack: float,
    power: float,
    work: Out2,
    out: _Losses,
) -> None:
    """losses[r, k - 1] for row r, predicted from the k neighbours of queries[r] without its weight left_out[r].

    With class `factors` the target is a class number and the loss 0 or 1, and first_shares[r] is its class's share of
    the vote at k = 1. Without, the loss is the squared error summed over the targets.
    """
    queries, own_points, left_out, targets = held_out
    masses, starts, outputs, amounts, usual = votes
    losses, first_shares = out
    sure, tied, votes, last = work[0], work[1], work[2], found.shape[1] - 1
    for r in range(queries.size):
        q, i, nearest = queries[r], 0, -1.0
        sure_mass = tied_mass = sure_say = pull = 0.0
        for c in range(usual.size):
            sure[c] = tied[c] = 0.0
        for k in range(1, losses.shape[1] + 1):
            while sure_mass + tied_mass < k * _ENOUGH and i < indices[q, last]:
                for c in range(usual.size):
                    sure[c], tied[c] = sure[c] + pull * tied[c], 0.0
                sure_mass, sure_say, tied_mass, edge = (
                    sure_mass + tied_mass,
                    sure_say + pull * tied_mass,
                    0.0,
                    found[q, i],
                )
                while i < indices[q, last] and found[q, i] <= edge * slack:
                    point, i = indices[q, i], i + 1
                    removed = left_out[r] if point == own_points[r] else 0.0
                    if masses[point] * _ENOUGH > removed:
                        tied_mass += masses[point] - removed
                        _add_point(point, 1.0, starts, outputs, amounts, tied)
                        for c in range(targets.shape[1]):
                            tied[int(targets[r, 0]) if factors.size else c] -= removed * (
                                1.0 if factors.size else targets[r, c]
                            )
                nearest = edge if nearest < 0 and tied_mass else nearest
                pull = _pull(edge, nearest, power) if tied_mass else 0.0
            whole, rest = tied_mass if tied_mass else 1.0, pull * min(k - sure_mass, tied_mass)
            total = sure_say * whole + tied_mass * rest
            for c in range(usual.size):
                votes[c] = (sure[c] * whole + tied[c] * rest) / total if total else usual[c]
            loss, best = 0.0, 0
            for c in range(usual.size):
                if not factors.size:
                    loss += (votes[c] - targets[r, c]) ** 2
                elif votes[c] * factors[c] > votes[best] * factors[best]:
                    best = c
            losses[r, k - 1] = best != targets[r, 0] if factors.size else loss
            if k == 1 and factors.size:
                first_shares[r] = votes[int(targets[r, 0])]
