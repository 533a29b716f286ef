"""Chow's rule, the reject option: answer only when sure enough."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.checks import check_number
from fastbayes._core.policy import Policy, log_marginal_density, row_error_probabilities
from fastbayes._core.rowwise import rowwise
from fastbayes._core.typing import ByLabel, CrossValidation, Label, ProbabilisticClassifier, RandomState, RowsLike
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import Array
from fastbayes.models.adapter import ClassifierAdapter
from fastbayes.models.wrapping import Training, held_out_folds
from fastbayes.rules.base import Rule, Solution
from fastbayes.rules.thresholds import cut_above, drawn_rows, require_densities

# A rate is solved from enough draws to put this many beyond the threshold: a relative standard error of 3%.
_DRAWS_BEYOND, _FEWEST_DRAWS, _MOST_DRAWS = 1000, 1 << 18, 1 << 24


class RejectOption(Rule):
    """Name the most probable class, or reject the row when max P(k | x) is below a threshold.

    Give one of `threshold`, `cost` and `rate`, or `outlier_rate`, or both kinds.

    Parameters
    ----------
    estimator : classifier
        One of ours, or any scikit-learn classifier with `predict_proba`.
    threshold : float in [0, 1]
        The least top posterior that is answered.
    cost : float
        What a rejection costs when an error costs 1. The best threshold is then 1 - cost.
    rate : float in [0, 1]
        The share of rows to reject, the least sure first. Tied rows are all answered if they would pass it.
    outlier_rate : float in [0, 1)
        Also reject rows unlike every class: those whose density p(x) is below this quantile of ordinary rows.
    reject_label : label or None
        By default -1 for numbers and "reject" for text. The output dtype widens to hold it.
    cv : int or scikit-learn splitter
        The folds that give out-of-fold scores for the two rates.
    random_state : int, NumPy generator or None
        For those folds, or for the rows that `from_model` draws to solve a rate.

    Attributes
    ----------
    estimator_ : classifier
    classes_ : array of shape (classes,)
    actions_ : array of shape (classes + 1,)
        The classes, then the reject label.
    threshold_ : float
    log_density_floor_ : float
        -inf without `outlier_rate`.

    References
    ----------
    Chow (1970). On optimum recognition error and reject tradeoff. IEEE Transactions on Information Theory 16, 41-46.

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters([0, 4], 1, classes=["a", "b"])
    >>> rule = fb.RejectOption.from_model(model, threshold=0.9, outlier_rate=0.001)
    >>> rule.predict([0, 2.1, 4, 40]).tolist()
    ['a', 'reject', 'b', 'reject']
    """

    def __init__(
        self,
        estimator: ProbabilisticClassifier,
        threshold: float | None = None,
        *,
        cost: float | None = None,
        rate: float | None = None,
        outlier_rate: float | None = None,
        reject_label: Label = None,
        cv: CrossValidation = 5,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.cost = cost
        self.rate = rate
        self.outlier_rate = outlier_rate
        self.reject_label = reject_label
        self.cv = cv
        self.random_state = random_state

    @rowwise
    def rejected(self, X: RowsLike, *, noise_var: ByLabel | None = None, lengths: ArrayLike | None = None) -> Array:
        """Whether each row is rejected.

        Returns
        -------
        boolean array of shape (rows,)
        """
        return self._decide(X, noise_var, lengths, numbered=True) == self.classes_.size

    def score(
        self,
        X: RowsLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_var: ByLabel | None = None,
        lengths: ArrayLike | None = None,
    ) -> float:
        """Minus the mean loss, where an error costs 1 and a rejection `cost`, or 1 - `threshold`.

        A rule set by rates alone has no such price, and scores minus the error among the rows that it answers.

        Returns
        -------
        float
        """
        truth, actions, weights = self._outcomes(X, y, sample_weight, noise_var, lengths)
        if self._price is not None:
            return -float(np.average(self._loss_table()[truth, actions], weights=weights))
        answered = weights * (actions < self.classes_.size)
        return -float(np.average(truth != actions, weights=answered)) if answered.any() else -1.0

    @property
    def _price(self) -> float | None:
        return self._solution.attributes["_rejection_cost"]

    def _loss_table(self) -> Array:
        # For a rate, the cost at which this threshold would be the best one.
        price = np.clip(self._solution.policy.reject_threshold or 0.0, 0, 1) if self._price is None else self._price
        return np.column_stack([super()._loss_table(), np.full(self.classes_.size, price)])

    def _check_parameters(self) -> None:
        given = [name for name in ("threshold", "cost", "rate") if getattr(self, name) is not None]
        if len(given) > 1 or not (given or self.outlier_rate is not None):
            raise ValueError(
                f"Give one of threshold, cost and rate, or outlier_rate; got {' and '.join(given) or 'none'}."
            )
        for name in given:
            check_number(getattr(self, name), name, 0, math.inf if name == "cost" else 1)
        if self.outlier_rate is not None:
            check_number(self.outlier_rate, "outlier_rate", 0, 1, ends="[)")

    def _solve(self, adapter: ClassifierAdapter) -> Solution:
        count = math.ceil(_DRAWS_BEYOND / min(self._rates.values(), default=1))
        if count > 10 * _MOST_DRAWS:
            raise ValueError(f"{self._rarest} is too small to solve by drawing rows: the limit is 6e-6.")
        count, need = min(max(count, _FEWEST_DRAWS), _MOST_DRAWS), "from_model needs to solve a rate. Use fit"
        tables = drawn_rows(adapter, count, self.random_state, need)
        return self._calibrated(adapter, ((adapter, table, np.ones(table.n_rows)) for table in tables))

    def _fit(self, training: Training) -> tuple[ClassifierAdapter, Solution]:
        adapter = training.fitted(self)
        folds = held_out_folds(training, adapter, self.cv, self.random_state)
        return adapter, self._calibrated(adapter, ((fold, table, weights) for fold, table, _, weights in folds))

    @property
    def _rates(self) -> dict[str, float]:
        """The rates that need scores."""
        return {name: rate for name in ("rate", "outlier_rate") if 0 < (rate := getattr(self, name) or 0) < 1}

    @property
    def _rarest(self) -> str:
        name = min(self._rates, key=self._rates.__getitem__)
        return f"{name}={self._rates[name]}"

    def _calibrated(
        self, adapter: ClassifierAdapter, batches: Iterable[tuple[ClassifierAdapter, Table, Array]]
    ) -> Solution:
        actions, rates, cuts = _with_reject_label(adapter.classes, self.reject_label), self._rates, {}
        if "outlier_rate" in rates:
            require_densities(adapter, "outlier_rate needs")
        if rates:
            measures = {
                "rate": row_error_probabilities,
                "outlier_rate": lambda table, scorers: -log_marginal_density(table, scorers),
            }
            parts = [
                [weights, *(measures[name](table, fit.scorers) for name in rates)] for fit, table, weights in batches
            ]
            weights, *scores = np.concatenate(parts, axis=1)
            needed, rows = math.ceil(1 / min(rates.values()) - 1e-9), max(np.count_nonzero(weights), weights.sum())
            if rows < needed:
                raise ValueError(f"{self._rarest} needs at least {needed} rows to calibrate; got {rows:g} sample(s).")
            cuts = {
                name: cut_above(s, weights, rates[name] * weights.sum()) for name, s in zip(rates, scores, strict=True)
            }
        price = self.cost if self.threshold is None else 1 - self.threshold
        if self.threshold is not None:
            reject_threshold = 1 - self.threshold + 2.0**-52 * (self.threshold < 1)  # 1 - 0.8 is a little under 0.2
        else:
            reject_threshold = self.cost if self.cost is not None else cuts.get("rate", -1.0 if self.rate == 1 else 1.0)
        floor = -cuts["outlier_rate"] if "outlier_rate" in cuts else None
        attributes = {
            "threshold_": float(max(1 - reject_threshold, 0) if self.threshold is None else self.threshold),
            "log_density_floor_": -math.inf if floor is None else floor,
            "_rejection_cost": None if price is None else float(price),
        }
        return Solution(Policy(adapter.scorers.log_weights, None, float(reject_threshold), floor), actions, attributes)


def _with_reject_label(classes: Array, label: Any) -> Array:
    numeric = classes.dtype.kind in "fiub"
    label = (-1 if numeric else "reject") if label is None else label
    if np.ndim(label) or label in classes.tolist():
        raise ValueError(f"reject_label must be one label that is not a class; got {label!r}. Choose another.")
    extra = np.array([label])
    if (numeric and extra.dtype.kind in "fiu") or extra.dtype.kind == classes.dtype.kind:
        actions = np.concatenate(
            [classes, extra.astype(np.min_scalar_type(label)) if extra.dtype.kind == "i" else extra]
        )
        if actions[:-1].tolist() == classes.tolist():  # not so for integers that a float cannot hold
            return actions
    return np.array([*classes.tolist(), label], object)
