"""One round of adaptive quadrature on many lines at once, where each node belongs to one of several sums.

Interval i is spans[i] = (start, stop, the least width worth splitting) on the line lines[i]. Its nodes are
points[i, :], with values[m, i, :] of each integrand, labels[i, :] for their sums (-1 for any), and margins[i, :] for
how near the label is to changing.
"""

import math

from fastbayes._runtime.arrays import Array, In2, In3, Ints, Ints2, Out2, Out3, OutInts
from fastbayes._runtime.compiler import helper, kernel

_TIED = 2e-14  # a label that changes between margins this small is only rounding
_LEVEL = 1e-9  # and so is a dip among margins this small


@helper
def _first_change(labels: Array, margins: Array) -> tuple[int, int]:
    """The nodes on either side of the first change of label, or of a dip that could hide two; (0, 0) if none."""
    for n in range(1, labels.size):
        if min(labels[n - 1], labels[n]) >= 0:
            if labels[n] != labels[n - 1]:
                if max(margins[n - 1], margins[n]) > _TIED:
                    return n - 1, n
            elif n + 1 < labels.size and labels[n + 1] == labels[n]:
                low, high = min(margins[n - 1], margins[n + 1]), max(margins[n - 1], margins[n + 1])
                if margins[n] <= low and 3 * margins[n] < high and _LEVEL < high < math.inf:
                    return n - 1, n + 1
    return 0, 0


@kernel
def assess_intervals(
    spans: In2, lines: Ints, values: In3, labels: Ints2, margins: In2, rules: In2, errors: Out2, least: Out3
) -> None:
    """Set errors[i, m], and add to least[line, m, label] what the interval surely holds.

    `rules` has the weights for the sum, then those for its error.
    """
    for i in range(spans.shape[0]):
        width, mixed = spans[i, 1] - spans[i, 0], _first_change(labels[i], margins[i])[1] > 0
        for m in range(values.shape[0]):
            total = error = highest = 0.0
            for n in range(rules.shape[1]):
                value = values[m, i, n]
                total, error, highest = total + rules[0, n] * value, error + rules[1, n] * value, max(highest, value)
            errors[i, m] = width * (highest if mixed else abs(error))
            if not mixed:
                least[lines[i], m, max(labels[i, rules.shape[1] // 2], 0)] += max(
                    width * (total - 20 * abs(error)), 0.0
                )


@helper
def _settled(errors: Array, allowed: Array, labels: Array, mixed: bool) -> bool:
    for m in range(errors.size):
        for n in range(allowed.shape[1] if mixed else labels.size):
            label = n if mixed else labels[n]
            if label >= 0 and errors[m] > allowed[m, label]:
                return False
    return True


@helper
def _cut(start: float, stop: float, share: float) -> float:
    """A share of the way along; on a log scale if the interval spans magnitudes, as in a heavy tail or at a pole."""
    near, far = (start, stop) if abs(start) < abs(stop) else (stop, start)
    if near * far < 0 or abs(far) < 64 * abs(near):
        return start + share * (stop - start)
    ratio = near / far if near != 0 else 1e-4
    return far * ratio ** (1 - share if far == stop else share)


_Intervals = tuple[In2, Ints, In2]  # spans, lines, points
_Samples = tuple[In3, Ints2, In2]  # values, labels, margins
_Totals = tuple[Out3, Out3]  # totals, uncertainties
_NewIntervals = tuple[Out2, OutInts]  # new_spans, new_lines


@kernel
def subdivide(
    intervals: _Intervals,
    samples: _Samples,
    rules: In2,
    errors: In2,
    allowed: In3,
    last: bool,
    sums: _Totals,
    new: _NewIntervals,
) -> int:
    """Add the intervals that are good enough to `totals` and their errors to `uncertainties`, and cut the others in
    three.

    Returns how many new intervals there are.
    """
    spans, lines, points = intervals
    values, labels, margins = samples
    totals, uncertainties = sums
    new_spans, new_lines = new
    count = 0
    for i in range(spans.shape[0]):
        start, stop, finest, line = spans[i, 0], spans[i, 1], spans[i, 2], lines[i]
        before, after = _first_change(labels[i], margins[i])
        narrow = stop - start <= max(finest * (after > 0), 1e-15 * max(abs(start), abs(stop)), 1e-290)
        if last or narrow or _settled(errors[i], allowed[line], labels[i], after > 0):
            for m in range(values.shape[0]):
                previous = -1
                for n in range(rules.shape[1]):
                    label = labels[i, n]
                    if label >= 0:
                        totals[line, m, label] += (stop - start) * rules[0, n] * values[m, i, n]
                        uncertainties[line, m, label] += errors[i, m] * (label != previous)
                        previous = label
            continue
        if after:
            left, right = points[i, before], points[i, after]
            if before == 0:
                left = start
        else:
            left, right = _cut(start, stop, 1 / 3), _cut(start, stop, 2 / 3)
        for low, high in ((start, left), (left, right), (right, stop)):
            if high > low:
                new_spans[count, 0], new_spans[count, 1], new_spans[count, 2], new_lines[count] = (
                    low,
                    high,
                    finest,
                    line,
                )
                count += 1
    return count
