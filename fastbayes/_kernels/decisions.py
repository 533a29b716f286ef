"""From a block of log scores to posteriors, risks and choices. Each works on the block's first `count` rows."""

import math

from fastbayes._kernels.tiles import ERROR_PROBABILITY, LOG_MARGINAL, SUM_DEFECT, apply_affine, load_tile
from fastbayes._runtime.arrays import Array, In2, Ints, Out2, OutInts2, Rows
from fastbayes._runtime.compiler import dual_kernel, helper, kernel
from fastbayes._runtime.elementary import by_precision, exp, log, log1p
from fastbayes._runtime.vectors import (
    Vector,
    cell,
    every,
    fma,
    lane_sum,
    lanes,
    load,
    load_rest,
    select,
    splat,
    splat_integer,
    store,
    store_rest,
)

NO_EVIDENCE = 1e-9  # log scores this close differ only by rounding
_WIDEST = 1e30


@helper
def highest(block: Array, classes: int, start: int) -> Vector:
    best = load(block, 0, start)
    for k in range(1, classes):
        value = load(block, k, start)
        best = select(value > best, value, best)
    return best


@helper
def normalise(block: Array, classes: int, start: int, weight: Vector) -> tuple[Vector, Vector]:
    """Replace one tile's log scores by shares of `weight`. Their sum was exp(best) * total: returns those two."""
    best = highest(block, classes, start)
    total = splat(block, 0.0)
    for k in range(classes):
        term = exp(load(block, k, start) - best)
        store(block, k, start, term)
        total += term
    share = weight / total
    for k in range(classes):
        store(block, k, start, load(block, k, start) * share)
    return best, total


@dual_kernel
def softmax(block: Out2, classes: int, count: int) -> None:
    """Replace log scores by posteriors."""
    for start in range(0, count, lanes(block)):
        normalise(block, classes, start, splat(block, 1.0))


@kernel
def responsibilities_of(block: Out2, classes: int, weights: In2) -> float:
    """Replace log scores by shares of the rows' weights[0]. Returns the weighted sum of the logs of their sums."""
    logs = splat(block, 0.0)
    for start in range(0, weights.shape[1], lanes(block)):
        weight = load_rest(weights, 0, start)
        best, total = normalise(block, classes, start, weight)
        logs = select(weight > 0.0, fma(best + log(total), weight, logs), logs)
    return lane_sum(logs)


@dual_kernel
def segment_logsumexp(parts: In2, ends: Ints, count: int, block: Out2) -> None:
    """block[k] = the log of the sum of exp(parts[u]), for u from ends[k - 1] to ends[k]."""
    for start in range(0, count, lanes(block)):
        first = 0
        for k in range(ends.size):
            segment = parts[first : ends[k]]
            best, total = highest(segment, len(segment), start), splat(block, 0.0)
            for u in range(len(segment)):
                total += exp(load(segment, u, start) - best)
            store(block, k, start, select(best > -math.inf, best + log(total), best))
            first = ends[k]


@dual_kernel
def log_softmax(block: Out2, classes: int, count: int) -> None:
    """Replace log scores by log posteriors, and write the log of the scores' sum to the block's last line."""
    for start in range(0, count, lanes(block)):
        best = highest(block, classes, start)
        # The winner's own 1 stays out of the sum, so that a log posterior of -1e-30 keeps its digits.
        others, ties = splat(block, 0.0), splat(block, -1.0)
        for k in range(classes):
            gap = load(block, k, start) - best
            others += select(gap < 0.0, exp(gap), 0.0)
            ties = select(gap < 0.0, ties, ties + 1.0)
        # In float32 the sum is rounded as softmax rounds it: scikit-learn expects a log of 0 from a posterior of 1.
        one = by_precision(best, 1.0, 0.0)
        log_total = log1p(others + ties + one - one)
        for k in range(classes):
            store(block, k, start, load(block, k, start) - best - log_total)
        store(block, len(block) + LOG_MARGINAL, start, best + log_total)


@helper
def _compressed(gap: Vector, shape: Array, tame: bool) -> Vector:
    """A `tame` gap is known to be far from overflow."""
    logs = log(fma(gap if tame else select(gap < _WIDEST, gap, _WIDEST), cell(shape, 0, 1), 1.0)) * cell(shape, 0, 0)
    return logs if tame else select(gap < math.inf, logs, cell(shape, 0, 2))


@dual_kernel
def calibrate(block: Out2, count: int, shape: In2, offsets: In2) -> None:
    """Replace a log score whose gap to the best is g by shape[0, 0] * log(1 + shape[0, 1] * g), or by shape[0, 2] if g
    is infinite. Class k then gains offsets[1, k], and offsets[0, k] too unless all the row's scores were equal."""
    classes = offsets.shape[1]
    for start in range(0, count, lanes(block)):
        best = worst = load(block, 0, start)
        for k in range(1, classes):
            value = load(block, k, start)
            best, worst = select(value > best, value, best), select(value < worst, value, worst)
        informed = best - worst > NO_EVIDENCE
        if classes > 2 and every(informed) and every(best - worst < _WIDEST):
            for k in range(classes):
                score = _compressed(best - load(block, k, start), shape, True)
                store(block, k, start, score + cell(offsets, 0, k) + cell(offsets, 1, k))
            continue
        widest = _compressed(best - worst, shape, False)
        for k in range(classes):
            gap = best - load(block, k, start)
            score = select(gap > 0.0, widest, 0.0) if classes == 2 else _compressed(gap, shape, False)
            store(block, k, start, select(informed, score + cell(offsets, 0, k), 0.0) + cell(offsets, 1, k))


@dual_kernel
def error_probabilities(block: Out2, classes: int, count: int) -> None:
    """Write 1 - (top posterior) to the block's last line, as the sum of the others so that it can be tiny."""
    for start in range(0, count, lanes(block)):
        best, others = load(block, 0, start), splat(block, 0.0)
        for k in range(1, classes):
            value = load(block, k, start)
            others += select(value > best, best, value)
            best = select(value > best, value, best)
        store(block, len(block) + ERROR_PROBABILITY, start, others)


@dual_kernel
def sum_defects(block: Out2, classes: int, count: int) -> None:
    """Write (1 - the sum of a row's posteriors) ** 2 to the block's last line, or NaN if one is negative."""
    for start in range(0, count, lanes(block)):
        total = splat(block, -1.0)
        for k in range(classes):
            value = load(block, k, start)
            total += select(value >= 0.0, value, math.nan)
        store(block, len(block) + SUM_DEFECT, start, total * total)


@dual_kernel
def expected_values(block: In2, classes: int, count: int, packed: In2, values: Out2) -> None:
    """values[a, i] = sum over k of block[k, i] * table[k, a], for a table packed in panels of actions."""
    for start in range(0, count, lanes(block)):
        apply_affine(packed, classes, block, start, values, start)


@kernel
def expected_row_values(block: In2, classes: int, tables: Rows, zeros: In2, tile: Out2, values: Out2) -> None:
    """As `expected_values`, with a flattened classes x actions table for each row."""
    actions = tables.shape[1] // classes
    for start in range(0, tables.shape[0], lanes(block)):
        load_tile(tables, start, zeros, tile, 0, 0)
        for a in range(actions):
            total = splat(block, 0.0)
            for k in range(classes):
                total = fma(load(block, k, start), load(tile, k * actions + a, 0), total)
            store(values, a, start, total)


@dual_kernel
def choose(block: In2, codes: Ints, sign: float, slack: float, out: OutInts2) -> None:
    """out[0, i] = codes[k] for the first k with the highest sign * block[k, i].

    A later line must win by more than the share `slack` of the value, so that rounding does not break a tie.
    """
    for start in range(0, out.shape[1], lanes(block)):
        bar = splat(block, -math.inf)
        winner = splat_integer(bar, codes[0])
        for k in range(codes.size):
            value = load(block, k, start) * sign
            winner = select(value > bar, splat_integer(bar, codes[k]), winner)
            bar = select(value > bar, fma(select(value < 0.0, 0.0 - value, value), slack, value), bar)
        store_rest(out, 0, start, winner)
