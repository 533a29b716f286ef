"""Confusion tables in closed form: a rule on two Gaussians cuts the line of their log ratio into intervals."""

import itertools
import math

import numpy as np

from fastbayes._core.policy import Policy, decide_scores
from fastbayes.analysis.problem import Problem, class_gaussians, edge
from fastbayes.analysis.quadratic_form import QuadraticForm
from fastbayes.analysis.ratios import pair, ratio
from fastbayes.analysis.results import ConfusionEstimate

METHOD = "contour integral"
_ROUNDING = 1e-12  # what diagonalising can cost, in each unit of the log

_End = tuple[float, float, float]  # the log tails below and above a point, and their relative error


def log_ratio_forms(problem: Problem) -> list[QuadraticForm] | None:
    """ln f_1 - ln f_0 of a model of two Gaussians, under each class of a Gaussian truth; None for other problems."""
    model, truth = class_gaussians(problem.model), class_gaussians(problem.truth)
    if model is None or truth is None or model.classes != 2 or problem.order is not None:
        return None
    if problem.model_is_truth:
        both = pair(model, 0, 1)
        return [both.under_first(), both.under_second()]
    return [ratio(model, 0, 1, truth, t).form for t in range(truth.classes)]


def exact_confusion(problem: Problem, forms: list[QuadraticForm], policy: Policy) -> ConfusionEstimate:
    cuts, actions = edge(policy, 0, 1)
    cuts = cuts + (policy.log_weights[0] - policy.log_weights[1])
    if problem.calibration is not None:
        cuts = problem.calibration.raw_log_ratios(cuts)
    logs, uncertainty = np.full((len(forms), policy.n_actions), -np.inf), np.zeros((len(forms), policy.n_actions))
    for t, form in enumerate(forms):
        useless = problem.calibration is not None and problem.calibration.slope == 0
        if useless or np.count_nonzero(form.terms) == len(
            form.terms
        ):  # every row has the same ratio, which may be a tie
            logs[t, decide_scores(policy, np.array([[0.0, form.constant]]), problem.source)] = 0.0
            continue
        inner = zip(*(part.tolist() for part in form.tails(cuts)), strict=True)
        ends = [
            (-math.inf, 0.0, 0.0),
            *((lower, upper, error) for lower, upper, _, error, _ in inner),
            (0.0, -math.inf, 0.0),
        ]
        for action, (start, stop) in zip(actions, itertools.pairwise(ends), strict=True):
            logs[t, action], uncertainty[t, action] = _between(start, stop)
    return ConfusionEstimate(logs, uncertainty, METHOD)


def _between(start: _End, stop: _End) -> tuple[float, float]:
    """The log probability between two points, from whichever tails are smaller, and its absolute error."""
    larger, smaller = (stop[0], start[0]) if stop[0] < start[1] else (start[1], stop[1])
    log = larger + math.log(-math.expm1(smaller - larger)) if smaller < larger else -math.inf
    error = 2e-16 * math.exp(log)
    for lower, upper, relative in (start, stop):
        far = max(min(lower, upper), -1e3)
        error += math.exp(far) * (relative + _ROUNDING * (1 - far))
    return log, error
