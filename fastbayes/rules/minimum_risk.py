"""The Bayes rule for a given loss: minimum conditional risk, or cost-sensitive classification."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.blocks import Scorers
from fastbayes._core.fitted import Fitted
from fastbayes._core.losses import Loss, PerRow, check_loss, fixed_loss, loss_decider, loss_entries
from fastbayes._core.policy import Decider, Policy
from fastbayes._core.posteriors import GivenPosteriors
from fastbayes._core.rowwise import TakesRows, aligned_arguments, rowwise
from fastbayes._core.typing import ByLabel, Labels, Output, ProbabilisticClassifier, RowsLike
from fastbayes._input.containers import RowLayout, is_column, shape_of, unwrapped_rows
from fastbayes._input.gate import as_table, column_names
from fastbayes._input.labelled import by_label
from fastbayes._input.labels import class_indices, distinct_labels
from fastbayes._input.table import Table
from fastbayes._input.values import as_array
from fastbayes._runtime.arrays import Array
from fastbayes.models.adapter import ClassifierAdapter, Decision
from fastbayes.rules.base import Rule, Solution


class MinimumRisk(Rule):
    """Take the action of least expected loss: argmin over a of the sum over k of P(k | x) * loss[k, a].

    Parameters
    ----------
    estimator : classifier
        One of ours, or any scikit-learn classifier with `predict_proba`.
    loss : array of shape (classes, actions), dict, labelled frame or None
        `loss[true class, action]`, with rows in the order of `classes_`. By label it is `{true: {action: cost}}` or
        `{(true, action): cost}`, and naming the true class is free unless listed. None is the 0-1 loss.
    actions : list or None
        The labels that `predict` returns. By default those in a labelled loss, the classes for a square one, and
        otherwise 0, 1, ...

    Attributes
    ----------
    estimator_ : classifier
    classes_ : array of shape (classes,)
    actions_ : array of shape (actions,)
    loss_ : array of shape (classes, actions)

    Examples
    --------
    >>> model = fb.GaussianClassifier.from_parameters([0, 4], 1, classes=["genuine", "stolen"])
    >>> loss = [[0, 1, 0.3], [20, 0, 0.3]]
    >>> rule = fb.MinimumRisk.from_model(model, loss=loss, actions=["pass", "block", "review"])
    >>> rule.predict([0, 1.5, 4]).tolist()
    ['pass', 'review', 'block']
    """

    def __init__(
        self, estimator: ProbabilisticClassifier, loss: ByLabel | None = None, *, actions: Labels | None = None
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.actions = actions

    @Fitted
    def loss_(self) -> Array:
        return self._decision().checked_loss()

    @rowwise
    def predict(
        self,
        X: RowsLike,
        loss: ByLabel | None = None,
        *,
        noise_var: ByLabel | None = None,
        lengths: ArrayLike | None = None,
    ) -> Array:
        """The action of least risk for each row. An exact tie goes to the first action.

        `loss` replaces the rule's own for this call. It is `loss[true class, action]`, and may differ by row: an
        array of shape (rows, classes, actions), or a dict in which some costs are arrays of shape (rows,).

        Returns
        -------
        array of shape (rows,)
        """
        table, decider, per_row = self._prepare(X, loss, noise_var, lengths)
        return decider.decide(table, per_row)

    @rowwise
    def conditional_risk(
        self,
        X: RowsLike,
        loss: ByLabel | None = None,
        *,
        noise_var: ByLabel | None = None,
        lengths: ArrayLike | None = None,
    ) -> Array:
        """The expected loss of each action. `loss` is as for `predict`.

        Returns
        -------
        array of shape (rows, actions)
        """
        table, decider, per_row = self._prepare(X, loss, noise_var, lengths)
        return decider.risks(table, per_row)

    def score(
        self,
        X: RowsLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        loss: ByLabel | None = None,
        *,
        noise_var: ByLabel | None = None,
        lengths: ArrayLike | None = None,
    ) -> float:
        """Minus the mean loss of the rule's actions. `loss` is as for `predict`.

        Returns
        -------
        float
        """
        truth, weights = class_indices(X, y, sample_weight, self.classes_)
        actions = self._action_indices(X, loss, noise_var, lengths).ravel()
        checked = self._checked(aligned_arguments(self, RowLayout(X), {"loss": loss})["loss"])
        if checked.per_row is not None:
            return -float(np.average(checked.per_row.incurred(truth, actions), weights=weights))
        incurred = truth != actions if checked.matrix is None else checked.matrix[truth, actions]
        return -float(np.average(incurred, weights=weights))

    @rowwise
    def _action_indices(self, X: Any, loss: Any = None, noise_var: Any = None, lengths: Any = None) -> Array:
        table, decider, per_row = self._prepare(X, loss, noise_var, lengths)
        return decider.decide(table, per_row, numbered=True)

    def _solve(self, adapter: ClassifierAdapter) -> Solution:
        count = adapter.classes.size if self.actions is None else len(list(self.actions))
        waits = self.loss is None and count != adapter.classes.size
        if waits:  # for a loss that comes with the rows
            loss = check_loss(np.zeros((adapter.classes.size, count)), adapter.classes, self.actions)
        else:
            loss = fixed_loss(self.loss, adapter.classes, self.actions, unsorted=adapter.unsorted)
        return Solution(
            Policy(adapter.scorers.log_weights, loss.matrix),
            loss.actions,
            {"_needs_loss": waits, "_named": self.actions is not None or self.loss is not None},
        )

    def _decision(self) -> Decision:
        decision = super()._decision()
        return decision._replace(loss=None) if self._solution.attributes["_needs_loss"] else decision

    def _checked(self, loss: Any) -> Loss:
        """The loss of one call, or else the rule's own."""
        solution = self._solution
        if loss is None:
            self._decision().checked_loss()
            return Loss(solution.actions, solution.policy.loss)
        named = solution.attributes.get("_named", self.actions is not None or self.loss is not None)
        return check_loss(loss, self.classes_, solution.actions if named else None, unsorted=self._adapter.unsorted)

    def _prepare(self, X: Any, loss: Any, noise_var: Any, lengths: Any) -> tuple[Table, Decider, PerRow | None]:
        table, (decider,) = self._read(X, noise_var, lengths)
        if loss is None and not self._solution.attributes["_needs_loss"]:
            return table, decider, None
        checked = self._checked(loss)
        return table, loss_decider(checked, decider.scorers, table, checked.actions), checked.per_row


def decide(posteriors: RowsLike, loss: ByLabel, *, out: Output | None = None, verbose: bool = False) -> Array:
    """The number of the action of least risk, for posteriors from anywhere. An exact tie goes to the first.

    Parameters
    ----------
    posteriors : array of shape (rows, classes), or (classes,) for one row
    loss : array of shape (classes, actions) or (rows, classes, actions), dict or labelled frame
        `loss[true class, action]`. Labels refer to the columns of `posteriors`.

    Returns
    -------
    array of shape (rows,)

    Examples
    --------
    >>> fb.decide([[0.95, 0.05], [0.9, 0.1]], loss=[[0, 0.2], [2, 0]])
    array([0, 1])
    """
    return _OnPosteriors().decide(posteriors, loss, out=out, verbose=verbose)


def conditional_risk(posteriors: RowsLike, loss: ByLabel, *, out: Output | None = None, verbose: bool = False) -> Array:
    """The expected loss of each action, posteriors @ loss.

    The arguments are as for `decide`; the loss is `loss[true class, action]`.

    Parameters
    ----------
    loss : as for `decide`

    Returns
    -------
    array of shape (rows, actions)

    Examples
    --------
    >>> fb.conditional_risk([[0.9, 0.1]], loss=[[0, 0.2], [2, 0]])
    array([[0.2 , 0.18]])
    """
    return _OnPosteriors().risks(posteriors, loss, out=out, verbose=verbose)


class _OnPosteriors(TakesRows):
    @rowwise
    def decide(self, posteriors: Any, loss: Any) -> Array:
        return self._applied(Decider.decide, posteriors, loss)

    @rowwise
    def risks(self, posteriors: Any, loss: Any) -> Array:
        return self._applied(Decider.risks, posteriors, loss)

    @staticmethod
    def _applied(method: Callable[..., Array], posteriors: Any, loss: Any) -> Array:
        if single := len(shape_of(posteriors)) == 1 and column_names(unwrapped_rows(posteriors)) is None:
            posteriors = by_label(posteriors) or as_array(posteriors, "posteriors")[None]
        single = single or (isinstance(posteriors, Mapping) and not any(map(is_column, posteriors.values())))
        table = as_table(posteriors, argument="posteriors")
        if table.n_columns == 0:
            raise ValueError("posteriors must have a column for each class; got none.")
        labelled = table.names is not None and loss_entries(loss) is not None
        classes = distinct_labels(table.names or (), "posteriors") if labelled else np.arange(table.n_columns)
        checked, scorers = check_loss(loss, classes), Scorers(GivenPosteriors(classes.size), np.zeros(classes.size))
        result = method(loss_decider(checked, scorers, table, np.arange(checked.actions.size)), table, checked.per_row)
        return result[0] if single else result
